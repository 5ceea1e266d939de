"""What a report says and draws is true of the data."""

import pickle

import numpy as np
import pandas as pd
import pytest

import mixedrec as mr
from mixedrec.ratings import diagnose
from mixedrec.ratings.spread import raw_and_predicted

F = "rating ~ 1 + (1 | user) + (1 | item)"


def prose(document):
    blocks = [*document.findings, *document.blocks]
    return " ".join(getattr(block, part, "") for block in blocks for part in ("lead", "text", "caption"))


@pytest.fixture(scope="module")
def popular():
    """Much-rated items are the better ones."""
    rng = np.random.default_rng(0)
    counts = np.geomspace(1, 90, 150).round().astype(int)
    item = np.repeat(np.arange(150), counts)
    user = np.concatenate([rng.choice(100, n, replace=False) for n in counts])
    quality = 0.4 * np.log(counts) + rng.normal(0, 0.2, 150)
    rating = 2 + quality[item] + rng.normal(0, 0.3, 100)[user] + rng.normal(0, 0.7, len(item))
    return pd.DataFrame({"user": user, "item": item, "rating": rating})


def test_rankings_use_popularity_only_where_the_data_support_it(popular):
    document = mr.report(None, popular, folds=2)
    assert "log(count(item))" in prose(document)
    board = mr.leaderboard(mr.mixedlm(F + " + log(count(item))", popular).fit())
    table = next(block for block in document.blocks if getattr(block, "caption", "").startswith("The top"))
    assert [row[1] for row in table.rows] == list(map(str, board.index))
    assert "among the 10 highest of all 150" in table.caption
    assert "count(" not in prose(mr.report(None, mr.simulate(30, 25, 400, skew=0.5), folds=2))


def test_both_series_of_a_figure_are_on_the_rating_scale(popular):
    fit = mr.mixedlm(F, popular).fit()
    for group in ("user", "item"):
        levels = raw_and_predicted(fit, group)
        np.testing.assert_allclose(levels.raw, popular.groupby(group).rating.mean())
        assert np.average(levels.raw - levels.predicted, weights=levels.n) == pytest.approx(0, abs=1e-8)
    assert (levels.raw - levels.predicted)[levels.n > 50].abs().max() < 0.05
    shares = diagnose(fit).ratings
    means = shares.T @ shares.index.to_numpy()
    assert means["simulated"] == pytest.approx(means["observed"], abs=0.02)
    assert (shares.observed - shares.simulated).abs().max() < 0.02


def test_only_known_raters_are_called_lenient():
    data = mr.simulate(8, 12, 96)
    named = data.rename(columns={"user": "judge", "item": "student"})
    text = prose(mr.report("rating ~ (1 | student) + (1 | judge)", named, folds=2))
    assert "All judges, from most lenient" in text and "each student, one judge" in text
    formula, unnamed = "rating ~ (1 | b) + (1 | a)", data.rename(columns={"user": "a", "item": "b"})
    text = prose(mr.report(formula, unnamed, folds=2))
    assert "lenient" not in text and "item=" in text
    assert "All a levels, from most lenient" in prose(mr.report(formula, unnamed, user="a", folds=2))


@pytest.fixture(scope="module")
def trial():
    """The arms' lines cross at the mean time, and are far apart at time 0."""
    rng = np.random.default_rng(1)
    patient, visit = np.indices((20, 5)).reshape(2, -1)
    arm, own = patient % 2, rng.normal(size=10)[patient // 2]
    y = (2 * arm - 1) * (visit - 2) + own * (1 + visit) + rng.normal(0, 0.5, 100)
    data = pd.DataFrame({"patient": patient, "time": visit + 20, "arm": np.array(["a", "b"])[arm], "y": y})
    return mr.report("y ~ np.sqrt(time) * arm + (time | patient)", data, folds=2)


def test_no_effect_is_claimed_from_a_test_outside_the_data(trial):
    fit = trial.results["fit"]
    assert fit.anova().p["arm"] < 0.01 and fit.marginal_means("arm").pairs().p.item() > 0.5
    finding = next(each.text for each in trial.findings if each.lead == "Fixed effects.")
    assert "effect of np.sqrt(time):arm (p" in finding and " arm (p" not in finding


def test_correlated_effects_have_their_share_on_a_row_of_its_own(trial):
    fit = trial.results["fit"]
    shares = fit.summary().tables[2].set_index("Effect")["Share"]
    assert list(shares[:3]) == ["", "", f"{fit.icc()['patient']:.1%}"]
    table = next(block for block in trial.blocks if "Share" in getattr(block, "header", ()))
    assert [row[-1].endswith("%") for row in table.rows] == [False, False, True, True]


def test_reports_and_comparisons_unpickle_whole(trial):
    assert pickle.loads(pickle.dumps(trial)).to_html() == trial.to_html()
    shift, unrelated = 2, (value for value in ())  # noqa: F841  The formula and pickle can see these.
    found = mr.compare(
        "np.exp(rating / shift) ~ center(np.sqrt(x)) + (1 | user)",
        mr.simulate().assign(x=lambda d: d.index % 7),
    )
    again = pickle.loads(pickle.dumps(found))
    for name in ("estimates", "checks", "comparisons"):
        pd.testing.assert_frame_equal(getattr(again, name), getattr(found, name))
