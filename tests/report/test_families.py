"""Reports, figures and commands for ordinal, binomial and count responses."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import mixedrec as mr
from mixedrec.cli import main
from mixedrec.ratings import scales
from mixedrec.solver import Ordinal

WORDS = ["bad", "poor", "fair", "good"]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    user, item = np.divmod(rng.choice(120 * 12, 800, replace=False), 12)
    eta = rng.normal(0, 1, 120)[user] + rng.normal(0, 1, 12)[item]
    rating = np.searchsorted([-2, -1.7, 0.5], eta + rng.logistic(size=800)) + 1
    columns = {
        "rating": rating,
        "word": np.array(WORDS)[rating - 1],
        "liked": np.where(rating > 3, "yes", "no"),
    }
    return pd.DataFrame({"user": user, "item": item, "plays": rng.poisson(np.exp(eta / 2))} | columns)


def text_of(report):
    blocks = [*report.findings, *report.blocks]
    return " ".join(str(getattr(b, part, "")) for b in blocks for part in ("lead", "text", "caption"))


@pytest.mark.parametrize(
    ("response", "family", "phrase"),
    [
        ("rating", "ordinal", "gives better probabilities"),
        ("liked", "binomial", "probability of liked being 'yes'"),
        ("plays", "poisson", "expected count"),
    ],
)
def test_a_report_speaks_of_its_own_family(data, response, family, phrase):
    report = mr.report(f"{response} ~ 1 + (1 | user) + (1 | item)", data, family=family, folds=2)
    text = text_of(report)
    assert phrase in text and "All 3 cross-checks passed" in text and "latent scale" in text
    assert not any(word in text for word in ("REML", "oments", "Satterthwaite", "linear mixed"))
    if family == "ordinal":
        assert all(chart.draw().axes for chart in report.charts)


def test_a_wrong_likelihood_fails_the_checks(data, monkeypatch):
    monkeypatch.setattr(Ordinal, "log_constant", lambda *_: 0.01)
    assert len(mr.report("rating ~ 1 + (1 | item)", data, family="ordinal", folds=2).failed_checks) == 2


def test_the_gaussian_report_tries_the_ordinal_model_on_a_stated_sample(data, monkeypatch):
    monkeypatch.setattr(scales, "MOST_ROWS", 750)
    report = mr.report(None, data, folds=2)
    tested = report.results["scale_validation"].predictions
    assert 700 < len(tested) <= 750 and f"a sample of {len(tested)} ratings, all those of" in text_of(report)
    assert data.user.isin(data.user[tested.index]).sum() == len(tested)
    assert "gives better probabilities" in str(report)


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def test_the_commands_take_a_family(data, tmp_path):
    file, model = tmp_path / "rows.csv", tmp_path / "model.zip"
    data.drop(columns="rating").to_csv(file, index=False)
    words = (file, "--rating", "word", "--family", "ordinal", "--order", ",".join(WORDS))
    facts = json.loads(run("fit", *words, "--json", "--save", model).stdout)
    fit = mr.glmm("rating ~ 1 + (1 | user) + (1 | item)", data, "ordinal").fit()
    assert np.allclose(list(facts["family_params"].values()), fit.thresholds, atol=1e-3)
    table = pd.read_csv(io.StringIO(run("predict", model, file).stdout))
    assert np.allclose(table[[f"p_{word}" for word in WORDS]], fit.predict_proba(data), atol=1e-3)
    likes = (file, "--rating", "liked", "--family", "binomial")
    for command in (["rank"], ["recommend"]):
        assert pd.read_csv(io.StringIO(run(*command, *likes).stdout)).score.between(0, 1).all()
    assert "glmm" in run("evaluate", *likes, "--folds", 2).stdout
    assert "latent scale" in run("reliability", *likes).stderr
    assert "p_yes" in run("intervals", *likes, "--new", file).stdout
    for arguments, message in [
        (("fit", file, "--rating", "liked"), "--family binomial"),
        (("rank", file, "--rating", "word", "--family", "ordinal"), "--order"),
        (("fit", *words[:-1], "bad,poor,fair"), "--order lacks 'good'"),
        (("fit", *likes, "--method", "moments"), "for Gaussian models"),
        (("predict", model, file, "--family", "poisson"), "of the ordinal family"),
    ]:
        result = run(*arguments)
        assert result.exit_code == 2 and message in result.stderr


def test_the_lesson_shows_what_it_claims():
    found = mr.teaching.stars().results
    assert found["agreement"].min() > 0.9 and found["scores"].log_loss.idxmin() == "glmm"
    assert found["tests"].loc["p", "numbers"] < 0.001 and found["tests"].loc["p", "categories"] > 0.05
