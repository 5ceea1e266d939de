"""The shortcuts that large or sparse data take, each against the long way round."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import mixedrec as mr
from benchmarks import shapes
from mixedrec.ratings import popularity, ranking
from mixedrec.ratings.crowd import Crowd
from mixedrec.ratings.taste_trial import TasteTrial
from mixedrec.report import study
from mixedrec.solver import added_covariate_z, fit_from_nearby
from mixedrec.solver.least_squares import absorption


def test_a_crowd_is_counted_as_if_each_level_were_drawn():
    rng = np.random.default_rng(0)
    keys, sd, points = rng.normal(size=3000), rng.uniform(0.2, 1, 3000), np.array([-4.0, -3, -1, 2])
    counted = Crowd(keys, sd).ahead_of(np.tile(points, (2000, 1)), rng)
    drawn = np.array([np.sort(rng.normal(keys, sd)).searchsorted(points) for _ in range(2000)])
    np.testing.assert_allclose(counted.mean(axis=0), drawn.mean(axis=0), rtol=0.01, atol=0.15)
    np.testing.assert_allclose(counted.std(axis=0), drawn.std(axis=0), rtol=0.08)


def test_a_fit_from_nearby_finds_the_same_variances():
    formula, data = shapes.four(60_000, np.random.default_rng(0))
    fit = mr.mixedlm(formula, data.assign(seller=data.index % 5000)[:30_000]).fit()
    found = fit_from_nearby(fit.problem, True, [np.array([[0.5]])] * 4)
    assert np.isnan(found.llf)
    np.testing.assert_allclose(np.ravel(found.covariances), np.ravel(fit.record.covariances), atol=1e-3)


@pytest.mark.parametrize("slope", [0, 0.2])
def test_popularity_is_screened_with_the_z_of_a_refit(slope):
    formula, data = shapes.shop(6000, np.random.default_rng(1))
    data["rating"] += slope * np.log(data.groupby("item").item.transform("size"))
    plain = mr.mixedlm(formula, data).fit()
    richer = mr.mixedlm(f"{formula} + log(count(item))", data).fit()
    z = added_covariate_z(plain.mixed_fit.posterior.point, 1, np.log(plain.record.counts[1]))
    assert z == pytest.approx(richer.tvalues.iloc[1], rel=0.08)
    assert (popularity.fit_for_ranking(formula, data, "item", plain=plain).fit is plain) == (slope == 0)


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
@pytest.mark.parametrize("terms", ["", " + C(school)", " + C(school) + x + birth"])
def test_least_squares_along_a_chain_of_schools(terms, monkeypatch):
    rng = np.random.default_rng(0)
    user = np.arange(200).repeat(4)
    item = user + np.tile([0, 1, 2, 4], 200) + 10 * (user >= 120)
    data = pd.DataFrame({"user": user, "item": item, "school": item // 3, "birth": np.sin(user)})
    data[["x", "y"]] = rng.normal(size=(800, 2))
    formula = f"y ~ C(user) + C(item){terms}"
    monkeypatch.setattr(absorption, "DENSE_SOLVE", 0)
    monkeypatch.setattr(absorption, "conjugate_gradients", None)
    monkeypatch.setattr("mixedrec.solver.least_squares.structure._STEPS", 3)
    ours, theirs = mr.ols(formula, data).fit(), smf.ols(formula, data).fit()
    assert ours.df_resid == theirs.df_resid
    np.testing.assert_allclose(ours.fittedvalues, theirs.fittedvalues, atol=1e-8)


@pytest.mark.parametrize(("shape", "worst"), [(shapes.shop, False), (shapes.pupils, True)])
def test_counting_distant_rivals_leaves_the_ranks_as_they_are(shape, worst, monkeypatch):
    formula, data = shape(4000 if shape is shapes.shop else 8000, np.random.default_rng(0))
    fit, options = mr.mixedlm(formula, data).fit(), {"worst": worst, "k": 50, "draws": 3000}
    whole = mr.leaderboard(fit, "user", 10, **options)
    monkeypatch.setattr(ranking, "_NEAREST", 60)
    counted = mr.leaderboard(fit, "user", 10, **options)
    assert not counted.equals(whole) and not counted.attrs["joint"]
    ends = ["rank_lower", "rank_upper"]
    np.testing.assert_allclose(counted[ends], whole[ends], rtol=0.2, atol=2)
    np.testing.assert_allclose(counted.p_top, whole.p_top, atol=0.04)


def test_taste_is_not_tried_on_raters_with_a_rating_or_two():
    formula, data = shapes.shop(3000, np.random.default_rng(0))
    assert TasteTrial.of(mr.mixedlm(formula, data).design, 0) is None


@pytest.mark.parametrize(("share", "says"), [(0.5, "not estimated again"), (0.005, "with them and")])
def test_a_report_says_when_too_few_flags_spare_a_refit(share, says, monkeypatch):
    monkeypatch.setattr(study, "_MOST_ALWAYS_REFITTED", 0)
    monkeypatch.setattr(study, "_WORTH_A_REFIT", share)
    rng = np.random.default_rng(0)
    user, item = np.indices((12, 40)).reshape(2, -1)
    rating = rng.normal(size=40)[item] * np.where(user == 0, -2, 2) + rng.normal(size=480)
    assert says in str(mr.report(None, pd.DataFrame({"user": user, "item": item, "rating": rating}), folds=2))
