"""The questions about ratings, asked of ordinal, binomial and count fits."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mixedrec as mr
from mixedrec.ratings import diagnose
from mixedrec.ratings.popularity import fit_for_ranking

RANDOM = " ~ 1 + (1 | user) + (1 | item)"
RESPONSES = {"ordinal": "stars", "binomial": "liked", "poisson": "plays", "negative_binomial": "clicks"}
NODES, MASSES = special.roots_hermitenorm(80)
MASSES /= MASSES.sum()


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(3)
    user, item = np.divmod(rng.choice(50 * 30, 900, replace=False), 30)
    eta = rng.normal(0, 1, 50)[user] + rng.normal(0, 0.8, 30)[item]
    latent = eta + rng.logistic(size=900)
    columns = {
        "stars": np.searchsorted([-3, -2.5, -0.5, 0], latent) + 1,
        "liked": np.where(latent > 0, "yes", "no"),
    }
    columns |= {"plays": rng.poisson(np.exp(eta / 2)), "clicks": rng.poisson(rng.gamma(2, np.exp(eta / 2)))}
    return pd.DataFrame({"user": user, "item": item, "hits": rng.binomial(8, special.expit(eta))} | columns)


@pytest.fixture(scope="module")
def fits(data):
    return {family: mr.glmm(name + RANDOM, data, family).fit() for family, name in RESPONSES.items()}


def test_a_gaussian_log_loss_is_that_of_the_rounded_rating(data):
    result = mr.cross_validate("stars" + RANDOM, data, np.arange(900) % 2)
    train, test = data[1::2], data[::2]
    found = mr.mixedlm("stars" + RANDOM, train).fit().get_prediction(test)
    normal = stats.norm(found.predicted_mean, found.se_obs)
    chance = normal.cdf((test.stars + 0.5).replace(5.5, np.inf)) - normal.cdf(
        (test.stars - 0.5).replace(0.5, -np.inf)
    )
    assert np.allclose(result.predictions.reml_log_loss[::2], -np.log(chance), atol=5e-3)
    shares = train.stars.value_counts(normalize=True)
    assert np.allclose(result.predictions.mean_log_loss[::2], -np.log(shares[test.stars]))
    assert result.criterion == "rmse" and np.isnan(result.summary.log_loss["ols"])


def test_the_ordinal_model_wins_on_uneven_stars(data):
    result = mr.cross_validate("stars" + RANDOM, data, np.arange(900) % 2, family="ordinal")
    test = data[::2]
    chances = mr.glmm("stars" + RANDOM, data[1::2], "ordinal").fit().predict_proba(test).to_numpy()
    expected = -np.log(chances[np.arange(450), test.stars - 1]).mean()
    assert result.predictions.glmm_log_loss[::2].mean() == pytest.approx(expected, abs=3e-3)
    summary, table = result.summary, result.calibration("glmm")
    assert (
        result.winner == "glmm" and summary.calibration_error["glmm"] < summary.calibration_error["reml"] / 2
    )
    assert (table.observed * table.n).groupby("category").sum().round().tolist() == np.bincount(data.stars)[
        1:
    ].tolist()


@pytest.mark.parametrize(
    ("response", "family"),
    [*((name, f) for f, name in RESPONSES.items()), ("cbind(hits, 8 - hits)", "binomial")],
)
def test_every_family_beats_its_baseline(data, response, family):
    result = mr.cross_validate(response + RANDOM, data, 2, family=family, methods=["mean", "glmm"])
    assert result.best == "glmm" and result.summary.notna().drop(
        columns=["coverage", "rmse_unseen", "mae_unseen"]
    ).all(axis=None)


def test_a_category_that_training_lacks_has_a_finite_loss(data):
    rare = data.assign(stars=data.stars.mask(data.index == 0, 6))
    assert np.isfinite(mr.cross_validate("stars" + RANDOM, rare, 2, family="ordinal").summary.log_loss).all()


def test_what_cannot_apply_is_refused_by_name(data):
    with pytest.raises(mr.MixedrecError, match="not the ordinal family"):
        mr.compare("stars" + RANDOM, data, family="ordinal")
    with pytest.raises(mr.MixedrecError, match="needs a family"):
        mr.cross_validate("stars" + RANDOM, data, methods="glmm")
    with pytest.raises(mr.MixedrecError, match="cannot fit counts"):
        mr.cross_validate("plays" + RANDOM, data, methods="reml", family="poisson")


@pytest.mark.parametrize("family", RESPONSES)
def test_scores_are_expected_responses_live_and_loaded(data, fits, family, tmp_path):
    fit = fits[family]
    board, lists = mr.leaderboard(fit, top=None), mr.recommend(fit, data, [1, 2], 3)
    eta = fit.fe_params.get("Intercept", 0) + fit.effects("item").estimate[board.index].to_numpy()
    users = NODES * np.sqrt(fit.varcorr["user"].iloc[0, 0])
    assert np.allclose(board.score, fit.family.mean(eta[:, None] + users) @ MASSES, atol=1e-3)
    assert board.score.is_monotonic_decreasing
    assert np.allclose(lists.score, fit.family.mean(fit.predict(lists, which="linear").to_numpy()))
    fit.save(tmp_path / "model.zip")
    loaded = mr.load(tmp_path / "model.zip")
    pd.testing.assert_frame_equal(mr.leaderboard(loaded, top=None), board)
    pd.testing.assert_frame_equal(mr.recommend(loaded, data, [1, 2], 3), lists)


def test_a_raw_share_counts_trials():
    rows = {
        "item": np.repeat(range(6), 2),
        "hits": [1, 9, 0, 50, 1, 20, 0, 70, 1, 30, 1, 90],
        "n": [1, 99] * 6,
    }
    fit = mr.glmm("cbind(hits, n - hits) ~ 1 + (1 | item)", pd.DataFrame(rows), "binomial").fit()
    assert mr.leaderboard(fit, "item").raw_mean[0] == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("family", "answers"),
    [
        ("binomial", ["yes"] * 30),
        ("binomial", ["no"]),
        ("ordinal", [5] * 30),
        ("ordinal", [1, 4, 3]),
        ("poisson", [0] * 10),
        ("negative_binomial", [40, 12]),
    ],
)
def test_fold_in_matches_the_integrated_posterior(fits, family, answers):
    fit = fits[family]
    new = pd.DataFrame({"user": -1, "item": range(len(answers)), RESPONSES[family]: answers})
    y, items = fit.spec.encode(new, response=True).y, fit.effects("item").loc[new["item"]]
    sd = np.sqrt(fit.varcorr["user"].iloc[0, 0])
    grid = np.linspace(-8 * sd, 8 * sd, 401)
    eta, variance = fit.predict(new, which="linear").to_numpy(), items.se.to_numpy() ** 2
    logs = np.array([fit.family.log_density(y, eta + b, variance, None).sum() for b in grid])
    masses = special.softmax(logs - (grid / sd) ** 2 / 2)
    folded = mr.fold_in(fit, new)
    found, mean = folded.effects("user").loc[-1], masses @ grid
    assert found.estimate == pytest.approx(mean, abs=0.01)
    assert found.se == pytest.approx(np.sqrt(masses @ (grid - mean) ** 2), rel=0.04)
    assert hasattr(folded, "predict_proba") and len(mr.leaderboard(folded, "user", None)) == 51


def test_popularity_is_tested_on_the_link_scale():
    rng, n = np.random.default_rng(0), np.arange(4, 64)
    item = np.repeat(range(60), n)
    eta = (np.log(n) - 3 + rng.normal(0, 0.4, 60))[item]
    rows = pd.DataFrame({"item": item, "liked": rng.random(len(item)) < special.expit(eta)})
    found = fit_for_ranking("liked ~ 1 + (1 | item)", rows, "item", family="binomial")
    assert "higher" in found.sentence and "on the logit scale" in found.sentence


@pytest.mark.parametrize("family", RESPONSES)
def test_residuals_of_the_true_family_look_normal(fits, family):
    found = diagnose(fits[family])
    assert stats.kstest(found.residuals.standardised, "norm").statistic < 0.05
    assert abs(found.ratings.observed - found.ratings.simulated).max() < 0.04


def test_reliability_is_on_the_latent_scale(data, fits):
    fit = fits["ordinal"]
    found, (user, item) = mr.reliability(fit), (fit.varcorr[name].iloc[0, 0] for name in ("user", "item"))
    row = found.table.loc["ICC(2,1)"]
    assert row.icc == pytest.approx(item / (item + user + np.pi**2 / 3))
    assert row.lower < 0.64 / (1.64 + np.pi**2 / 3) < row.upper and "latent scale" in repr(found)
    twice = mr.reliability(mr.glmm("stars" + RANDOM, pd.concat([data, data[:300]]), "ordinal").fit())
    assert twice.k == pytest.approx(found.k)
