import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mixedrec as mr
from benchmarks.intervals import coverage
from mixedrec.estimators.uncertainty import t_quantile
from tests.reference.dense import Model, Term

FORMULA = "rating ~ x + (x | user) + (1 | item)"


def parts(frame):
    x = np.c_[np.ones(len(frame)), frame.x]
    return x, [Term(frame.user, x), Term(frame.item)]


@pytest.mark.parametrize("solver", ["exact", "iterative"])
def test_intervals_match_the_dense_model(data, solver):
    fit = mr.mixedlm(FORMULA, data, weights="w").fit(solver=solver)
    new = data[:8].assign(user=[1, 2, 99, 99, 5, 6, 7, 8], item=[3, 99, 4, 99, 5, 6, 7, 8])
    dense = Model(data.rating, *parts(data), weights=data.w).at(fit.record.covariances, fit.scale)
    mean, variance = dense.predict(*parts(new))
    found = fit.get_prediction(new).summary_frame(0.1)
    np.testing.assert_allclose(found["mean"], mean, atol=1e-4)
    np.testing.assert_allclose(found.mean_se, variance**0.5, rtol=2e-3)
    half = 1.644854 * np.sqrt(variance + fit.scale / new.w)
    assert ((found.obs_ci_upper - found["mean"]) / half).between(1.002, 1.01).all()
    assert list(found.unseen_user[:4]) == [False, False, True, True]
    assert list(found.unseen_item[:4]) == [False, True, False, True]


def test_options(data):
    fit = mr.mixedlm(FORMULA, data).fit()
    strangers = fit.get_prediction(data[:3].assign(user=99, item=99)).summary_frame()
    fixed = fit.get_prediction(data[["x"]][:3], random=False).summary_frame()
    np.testing.assert_allclose(fixed.obs_ci_lower, strangers.obs_ci_lower)
    assert (fixed.mean_se < strangers.mean_se).all()
    assert fit.get_prediction(bounds=(2, 4)).summary_frame().obs_ci_upper.max() == 4
    gap = fit.get_prediction(data[:2].assign(x=[np.nan, 1])).summary_frame()
    assert list(gap.mean_se.isna()) == [True, False]
    with pytest.raises(mr.MixedrecError, match="weights"):
        fit.get_prediction(data, weights=0)


@pytest.mark.parametrize("groups", [["user"], ["user", "item"]])
def test_moments_intervals_match_the_linear_map(data, groups):
    data = data.iloc[np.r_[:320, :9]].reset_index(drop=True)
    fit = mr.moments("rating ~ x + " + " + ".join(f"(1 | {g})" for g in groups), data, weights="w").fit()
    new = data[:5].assign(user=[99, 99, 2, *data.user[3:5]], item=[99, 1, 99, *data.item[3:5]])
    x, w = parts(data)[0], data.w.to_numpy()
    to_beta = np.linalg.solve(x.T * w @ x, x.T * w)
    c = parts(new)[0] @ to_beta
    for g in groups:
        own = (new[[g]].to_numpy() == data[g].to_numpy()) * w
        c += own / np.maximum(own.sum(axis=1, keepdims=True), 1e-9) @ (np.eye(len(x)) - x @ to_beta)
    variance = fit.scale * (c**2 / w).sum(axis=1)
    for g in groups:
        variance += fit.varcorr[g].iloc[0, 0] * np.square(c @ np.eye(100)[data[g]] - np.eye(100)[new[g]]).sum(
            1
        )
    found = fit.get_prediction(new).summary_frame()
    np.testing.assert_allclose(found[["mean", "mean_se"]], np.c_[c @ data.rating, variance**0.5])


def sites(k, sd, seed=0):
    rng, site = np.random.default_rng(seed), np.repeat(np.arange(k), 10)
    return pd.DataFrame({"site": site, "y": sd * rng.normal(size=k)[site] + rng.normal(size=10 * k)})


@pytest.mark.parametrize(
    ("method", "k", "sd"), [("reml", 3, 0.5), ("reml", 5, 0.2), ("ml", 3, 1), ("moments", 4, 0.5)]
)
def test_few_sites_are_covered(method, k, sd):
    assert (coverage(k, 40, sd, replicates=40, method=method).drop("fitted zero") > 0.9).all()


@pytest.mark.parametrize("estimator", [mr.mixedlm, mr.moments])
@pytest.mark.parametrize("k", [3, 5])
def test_a_new_site_gets_the_t_interval_of_the_sites_means(estimator, k):
    data = sites(k, 3)
    found = estimator("y ~ (1 | site)", data).fit().get_prediction({"site": [99]}).conf_int()[0]
    means = data.groupby("site").y.mean()
    np.testing.assert_allclose(
        found, stats.t.interval(0.95, k - 1, means.mean(), means.std() * (1 + 1 / k) ** 0.5), rtol=0.01
    )


def test_a_variance_fitted_as_zero_is_still_uncertain():
    data = sites(3, 0)
    fit = mr.mixedlm("y ~ (1 | site)", data.assign(y=data.y - data.groupby("site").y.transform("mean"))).fit()
    known, new = fit.get_prediction({"site": [0, 99]}).conf_int()[:, 1] / np.sqrt(fit.scale / 10)
    assert fit.is_singular and new == pytest.approx(stats.t.isf(0.025, 2) * (4 / 3) ** 0.5, rel=0.05)
    assert 2 < known < 2.5


def test_degrees_of_freedom_match_differences_of_the_dense_model(data):
    fit, new = (
        mr.mixedlm("rating ~ (1 | user) + (1 | item)", data).fit(),
        data[:2].assign(user=99, item=[1, 99]),
    )
    dense = Model(data.rating, np.ones((320, 1)), [Term(data.user), Term(data.item)])
    at = np.array([*(own[0, 0] for own in fit.record.covariances), fit.scale])

    def variance(v):
        model = dense.at([np.array([[v[0]]]), np.array([[v[1]]])], v[2])
        return model.predict(np.ones((2, 1)), [Term(new.user), Term(new.item)])[1]

    parts = [np.equal.outer(*[data[name].to_numpy()] * 2) for name in ("user", "item")] + [np.eye(320)]
    inverse = np.linalg.inv(sum(v * part for v, part in zip(at, parts, strict=True)))
    projected = [(inverse - np.outer(*[inverse.sum(0)] * 2) / inverse.sum()) @ part for part in parts]
    information = np.array([[np.sum(a * b.T) / 2 for a in projected] for b in projected])
    gradient = np.array([variance(at + 1e-6 * unit) - variance(at) for unit in np.eye(3)]) / 1e-6
    df = 2 * variance(at) ** 2 / np.sum(gradient * np.linalg.solve(information, gradient), axis=0)
    known_item, both_new = fit.get_prediction(new).mean_margin.df / df
    assert both_new == pytest.approx(1, abs=1e-4) and known_item == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("options", [{}, {"reml": False}, {"solver": "iterative"}, {"use_t": False}])
def test_one_mean_has_one_interval(data, options):
    fit = mr.mixedlm("rating ~ genre + (1 | user) + (1 | item)", data).fit(**options)
    found = fit.get_prediction({"genre": list("abc")}, random=False).conf_int(alpha=0.1)
    np.testing.assert_allclose(found, fit.marginal_means("genre", alpha=0.1).table[["lower", "upper"]])


def test_cross_validation_uses_the_same_intervals():
    data = sites(4, 1)
    found = mr.cross_validate("y ~ (1 | site)", data, "site", methods="reml").predictions
    expected = mr.mixedlm("y ~ (1 | site)", data[10:]).fit().get_prediction(data[:10]).conf_int(obs=True)
    np.testing.assert_allclose(found[["reml_lower", "reml_upper"]][:10], expected, rtol=1e-4)


def test_t_quantiles():
    df = np.array([1, 7.5, 1999, 2000, 1e6, np.inf])
    np.testing.assert_allclose(t_quantile(df, 0.01), stats.t.isf(0.005, df), rtol=1e-8)
