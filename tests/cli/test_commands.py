import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import mixedrec as mr
from mixedrec.cli import main

DATA = mr.simulate(users=30, items=20, ratings=300)
F = "rating ~ 1 + (1 | user) + (1 | item)"


@pytest.fixture(autouse=True)
def ratings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("r.csv", index=False)


def run(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


@pytest.mark.parametrize("method", ["reml", "moments", "ols"])
def test_fit_save_predict(method):
    models = {"reml": (mr.mixedlm, F), "moments": (mr.moments, F), "ols": (mr.ols, "rating ~ user + item")}
    fit = models[method][0](models[method][1], DATA).fit()
    assert json.loads(run(f"fit r.csv --method {method} --json --save m"))["scale"] == pytest.approx(
        fit.scale
    )
    assert "Intercept" in run(f"fit r.csv --method {method}")
    np.testing.assert_allclose(pd.read_csv(io.StringIO(run("predict m r.csv"))).prediction, fit.predict(DATA))


@pytest.mark.parametrize(
    ("line", "column"),
    [
        ("evaluate r.csv --folds 2", "rmse"),
        ("rank r.csv --label item", "rank_upper"),
        (f"recommend r.csv --for {DATA.user.iloc[0]}", "score"),
        ("reliability r.csv", "lower"),
        ("intervals r.csv --new r.csv", "obs_ci_lower"),
    ],
)
def test_tables(line, column):
    assert pd.read_csv(io.StringIO(run(line)))[column].notna().any()


@pytest.mark.parametrize("line", ["report r.csv --folds 2", "teach dummies"])
def test_documents(line):
    run(f"{line} -o page.html")
    assert "</html>" in Path("page.html").read_text()


def test_report_prints_its_findings_as_sentences_and_uses_titles():
    DATA.assign(Title="Film " + DATA.item.astype(str)).to_csv("r.csv", index=False)
    assert "\n- All 8 cross-checks passed. Numbers" in run("report r.csv --folds 2 -o page.html")
    assert "Film 1" in Path("page.html").read_text()


def test_the_demo_credits_its_data():
    run("report --example movielens")
    assert "GroupLens" in Path("report.html").read_text()


def test_teach():
    run("teach dummies")
    assert "</html>" in Path("dummies.html").read_text()


def test_rank_finds_raters_by_role():
    DATA.rename(columns={"user": "Judge ID"}).to_csv("r.csv", index=False)
    found = pd.read_csv(io.StringIO(run("rank r.csv --group user --worst --min-n 10 -n 3")), index_col=0)
    expected = mr.leaderboard(mr.mixedlm(F, DATA).fit(), "user", 3, worst=True, min_n=10)
    assert found.index.name == "Judge ID"
    np.testing.assert_allclose(found, expected)


def test_evaluate_finds_a_date_column_and_says_what_it_leaves_out():
    data = DATA.assign(Date=pd.date_range("2020-01-01", periods=300)[::-1], x=np.sin(np.arange(300)))
    data.to_csv("r.csv", index=False)
    formula = "rating~(x|user)+(1|item)"
    done = CliRunner().invoke(main, f"evaluate r.csv --by time --holdout 0.2 --formula {formula}".split())
    expected = mr.cross_validate(formula, data, by="time", holdout=0.2).summary
    np.testing.assert_allclose(pd.read_csv(io.StringIO(done.stdout)).rmse, expected.rmse)
    assert "moments is left out" in done.stderr


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, 130), (MemoryError, 2)])
def test_an_interrupted_fit_leaves_an_earlier_model_whole(error, status, monkeypatch):
    def interrupt(*args, **kwargs):
        raise error

    run("fit r.csv --save m")
    saved = Path("m").read_bytes()
    monkeypatch.setattr(np, "save", interrupt)
    assert "Traceback" not in run("fit r.csv --method moments --save m", status)
    assert Path("m").read_bytes() == saved
    assert sorted(path.name for path in Path().iterdir()) == ["m", "r.csv"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit no.csv", "no.csv"),
        ("rank r.csv -o best.xlsx", "not written as .xlsx"),
        ("rank r.csv -o r.csv", "also an input"),
        ("predict r.csv r.csv", "not a model"),
    ],
)
def test_bad_input(line, cause):
    assert cause in run(line, 2)


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "mixedrec", "--help"], capture_output=True
    )
    assert b"recommend" in done.stdout and b"numpy" not in done.stderr


def test_fold_in_learns_a_new_user():
    new = DATA.head(5).assign(user="new", rating=9.0)
    new.to_csv("new.csv", index=False)
    run("fit r.csv --save m")
    table = pd.read_csv(io.StringIO(run("predict m new.csv --fold-in new.csv --bounds -inf inf")))
    np.testing.assert_allclose(table.prediction, mr.fold_in(mr.mixedlm(F, DATA).fit(), new).predict(new))


def test_labels_in_c_stay_as_written():
    Path("g.csv").write_text("g,y\n007,1\n007,2\n7,5\n7,6\n")
    facts = json.loads(run("fit g.csv --method ols --formula y~C(g)-1 --json"))
    assert facts["fe_params"] == pytest.approx({"C(g)[007]": 1.5, "C(g)[7]": 5.5})
