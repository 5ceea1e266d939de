import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import mixedrec as mr
from benchmarks.screening import study
from benchmarks.votes import simulate_votes
from mixedrec.cli import main

VOTES = simulate_votes(600, 5, 4, 0.5, 0.4)[0]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def scores(line):
    return pd.read_csv(io.StringIO(run(line).stdout)).score


def test_rank_recognises_votes_and_their_prompts():
    words = {"left": "model_a", "right": "model_b", "tie": "tie (bothbad)"}
    VOTES.rename(columns=words).replace({"winner": words}).to_csv("v.csv", index=False)
    for option, by in (("", "prompt"), ("--by none", None)):
        wanted = mr.leaderboard(mr.pairwise(VOTES, "left", "right", "winner", by=by).fit())
        np.testing.assert_allclose(scores(f"rank v.csv {option}"), wanted.score, atol=1e-6)
    assert "--folds is for ratings" in run("report v.csv --folds 3", 2).stderr


def test_unusual_columns_and_codes_are_named():
    data = VOTES.rename(columns={"left": "p", "right": "q"}).query("winner != 'tie'")
    data = data.assign(y=(data.winner == "left") * 1, u=data.prompt, v=1).drop(columns=["winner", "prompt"])
    data.to_csv("v.csv", index=False)
    line = "rank v.csv --sides p q --winner y --covariate u,v"
    assert "--outcome" in run(line, 2).stderr
    fit = mr.pairwise(data, "p", "q", "y", covariates=("u", "v"), outcomes={1: "first", 0: "second"}).fit()
    found = scores(f"{line} --outcome 1=first --outcome 0=second")
    np.testing.assert_allclose(found, mr.leaderboard(fit).score, atol=1e-6)


def test_the_report_on_votes_keeps_names_as_text(tmp_path):
    votes = VOTES.assign(**{side: "<b>$" + VOTES[side].astype(str) for side in ("left", "right")})
    votes.to_csv("v.csv", index=False)
    assert run("report v.csv").stdout.strip() == str(mr.report(None, votes)).strip()
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Win probabilities" in page and "Rank interval" in page and "<b>$" not in page


def test_raters():
    data = study(np.random.default_rng(0), 1, 30, 0.75)
    data.to_csv("r.csv", index=False)
    result = run("raters r.csv")
    table = pd.read_csv(io.StringIO(result.stdout))
    assert set(table.rater[table.flagged]) == set(range(24, 30))
    assert "6 of 30" in result.stderr and "With the unflagged: ICC(2,1)" in result.stderr


def test_fit_saves_a_model_of_votes_for_predict():
    VOTES.to_csv("v.csv", index=False)
    assert "Pairwise Comparison Results" in run("fit v.csv --by none --save v.zip").stdout
    chances = pd.read_csv(io.StringIO(run("predict v.zip v.csv").stdout))[["p_right", "p_tie", "p_left"]]
    wanted = mr.pairwise(VOTES, "left", "right", "winner").fit().predict_proba()
    np.testing.assert_allclose(chances, wanted, atol=1e-6)
    assert "a saved model, not data" in run("report v.zip", 2).stderr
    ranked = run("rank v.csv")
    assert "being the highest" in ranked.stderr
    assert pd.read_csv(io.StringIO(ranked.stdout)).p_top.sum() == pytest.approx(1)
    assert "--method is for ratings" in run("fit v.csv --method ols", 2).stderr


@pytest.mark.parametrize(
    ("words", "options"),
    [
        (["no", "yes"], "--family binomial"),
        ([False, True], "--family binomial"),
        (["poor", "fair", "good"], "--family ordinal --order poor,fair,good"),
    ],
)
def test_a_wide_sheet_of_words_reads_as_its_numbers_do(words, options):
    rng = np.random.default_rng(0)
    codes = np.digitize(rng.normal(size=(30, 1)) + rng.normal(size=(30, 4)), [-0.3, 0.6][: len(words) - 1])
    numbers = pd.DataFrame(codes, columns=["Ann", "Bo", "Cy", "Di"]).mask(rng.random((30, 4)) < 0.1)
    for name, sheet in (("n", numbers), ("w", numbers.map(dict(enumerate(words)).get))):
        sheet.assign(topic=["art", "law"] * 15).to_csv(f"{name}.csv", index_label="Case")
    wanted, found = (mr.read_ratings(f"{name}.csv", wide="users") for name in "nw")
    assert (wanted.user.nunique(), wanted.item.nunique()) == (4, 30)
    pd.testing.assert_frame_equal(found.assign(rating=found.rating.map(words.index) * 1.0), wanted)
    icc = mr.reliability(
        mr.glmm("rating ~ (1 | user) + (1 | item)", wanted, options.split()[1]).fit()
    ).table.icc
    shown = pd.read_csv(io.StringIO(run(f"reliability w.csv --wide users {options}").stdout))
    np.testing.assert_allclose(shown.icc, icc, atol=0.005)
    if words == ["no", "yes"]:
        np.testing.assert_allclose(mr.reliability(found).table.icc, icc, atol=0.005)
