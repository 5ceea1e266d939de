"""What the commands do with the files they are given, and with the rows they hand back."""

import io
import sys
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import mixedrec as mr
from mixedrec.cli import main

DATA = mr.simulate(users=30, items=20, ratings=300, bounds=(1, 5), mean=4.3, user_sd=1, item_sd=1)
FIT = mr.mixedlm("rating ~ 1 + (1 | user) + (1 | item)", DATA).fit()


@pytest.fixture(autouse=True)
def ratings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("r.csv", index=False)
    FIT.save("m")


def run(line, status=0, **options):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else pd.read_csv(io.StringIO(result.stdout), **options)


def test_predict_returns_other_columns_as_they_came_and_marks_unseen_ids():
    Path("n.csv").write_text("user;item;zip;price;x\n1;2;01234;1,50;NA\nnew;2;7;-2,0; a\nnew;99;;1e3;TRUE\n")
    expected = pd.read_csv("n.csv", sep=";", dtype=str, na_filter=False)
    found = run("predict m n.csv", dtype=str, na_filter=False)
    pd.testing.assert_frame_equal(found[list(expected)], expected)
    assert found["unseen"].tolist() == ["", "user", "user, item"]
    assert "not seen the user of data row 2" in run("predict m n.csv --unseen error", 2)


def test_parquet_in_and_out_is_exact():
    orders = pd.array([10**17 + 1, None], dtype="Int64")
    pd.DataFrame({"user": ["@bob", "1"], "item": 2, "order": orders}).to_parquet("n.parquet")
    CliRunner().invoke(main, ["predict", "m", "n.parquet", "-o", "out.parquet"], catch_exceptions=False)
    found = pd.read_parquet("out.parquet")
    assert (found["user"][0], found["order"][0]) == ("@bob", 10**17 + 1)
    assert run("predict m n.parquet", dtype=str)["order"][0] == str(10**17 + 1)


def test_misspelt_ids_are_refused_and_new_ones_are_not():
    DATA.assign(user="u" + DATA.user.astype(str)).to_csv("n.csv", index=False)
    assert "like 'u10' in the file and like '1' in the model" in run("predict m n.csv", 2)
    assert set(run("predict m n.csv --unseen mean")["unseen"]) == {"user"}
    DATA.assign(user=DATA.user.astype(int) + 500).to_csv("n.csv", index=False)
    assert set(run("predict m n.csv")["unseen"]) == {"user"}
    (DATA.astype(int) + 500).to_csv("n.csv", index=False)
    assert "No ID matches" in run("predict m n.csv", 2)


def test_ratings_stay_on_their_scale_and_other_responses_do_not():
    assert FIT.predict(DATA).max() > 5
    assert run("predict m r.csv")["prediction"].max() == 5
    assert run("predict m r.csv --bounds -inf inf")["prediction"].max() > 5
    assert run("intervals r.csv --new r.csv")["obs_ci_upper"].max() == 5
    growth = DATA.assign(day=range(300), weight=DATA.rating + list(range(300)))
    mr.mixedlm("weight ~ day + (1 | user)", growth).fit().save("g")
    Path("n.csv").write_text("user,day\n1,1000\n")
    assert run("predict g n.csv")["prediction"][0] > 990


def test_reading_options_give_the_ranking_of_the_clean_file():
    expected = run("rank r.csv")["score"].tolist()
    DATA[["item", "user", "rating"]].to_csv("bare.csv", index=False, header=False)
    assert run("rank bare.csv --names item,user,rating")["score"].tolist() == expected
    DATA.pivot(index="item", columns="user", values="rating").fillna(-99).to_csv("wide.csv")
    assert "--na-values=-99" in run("rank wide.csv --wide users", 2)
    assert run("rank wide.csv --wide users --na-values -99")["score"].tolist() == pytest.approx(expected)


def test_titles_from_a_second_file():
    Path("u.item").write_text("".join(f"{n}|Film {n} (1995)|0|1\n" for n in range(25, 0, -1)))
    found = run("rank r.csv --labels u.item")
    assert found["title"].tolist() == [f"Film {n} (1995)" for n in found["item"]]
    assert "also an input" in run("rank r.csv --labels u.item -o u.item", 2)
    Path("other.csv").write_text("movieId,title\ntt1,Heat\n")
    assert "'tt1'" in run("rank r.csv --labels other.csv", 2)


def test_a_pipe_gets_utf8_whatever_its_code_page(monkeypatch):
    Path("n.csv").write_text("user,item\nŁódź,2\n", encoding="utf-8")
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n")
    monkeypatch.setattr(sys, "stdout", pipe)
    main(["predict", "m", "n.csv"], standalone_mode=False)
    assert "Łódź".encode() in pipe.buffer.getvalue() and b"\r" not in pipe.buffer.getvalue()
