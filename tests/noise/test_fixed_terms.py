"""Fixed terms of the noise, against nlme, dense formulas and Welch's test."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import mixedrec as mr
from tests.noise.common import F, ratings
from tests.reference import datasets

NLME = json.loads(Path(__file__).with_name("nlme_fits.json").read_text())
CASES = {
    "orthodont": ("distance ~ age * Sex + (1 | Subject)", "~ Sex"),
    "chickweight": ("np.log(weight) ~ Time + (Time | Chick)", "~ Time"),
    "machines": ("score ~ Machine + (1 | Worker / Machine)", "~ Machine"),
    "oats": ("crop ~ nitro + (1 | Block / Variety)", "~ Variety + nitro"),
}


@pytest.mark.parametrize("method", ["REML", "ML"])
@pytest.mark.parametrize("name", CASES)
def test_fits_match_nlme(name, method):
    data, (formula, noise), stored = datasets.load(name), CASES[name], NLME[name][method]
    weights = 1 / (1 + data.nitro) if name == "oats" else None
    fit = mr.mixedlm(formula, data, noise=noise, weights=weights).fit(method=method)
    assert_allclose([fit.llf, fit.aic / 2], [stored["llf"], stored["aic"] / 2], rtol=0, atol=1e-3)
    assert_allclose(np.sort(fit.fe_params), np.sort(stored["fe"]), rtol=1e-3)
    assert_allclose(np.sort(fit.bse_fe), np.sort(stored["se"]), rtol=2e-3)
    sds = np.sqrt(fit.get_prediction().var_resid)
    assert_allclose([sds.min(), sds.max()], stored["sd_range"], rtol=5e-3)


def dense_fit(data, parameters):
    """Return the REML log-likelihood and Cov(beta), given two variances and two noise coefficients."""
    x = np.column_stack([np.ones(len(data)), data.x])
    v = np.diag(np.exp(2 * x @ parameters[2:]) / data.w)
    for name, variance in zip(("user", "item"), parameters, strict=False):
        v += variance * np.equal.outer(data[name].to_numpy(), data[name].to_numpy())
    inverse = np.linalg.inv(v)
    covariance = np.linalg.inv(x.T @ inverse @ x)
    left = data.y.to_numpy() - x @ covariance @ x.T @ inverse @ data.y.to_numpy()
    logs = np.linalg.slogdet(v)[1] - np.linalg.slogdet(covariance)[1] + (len(x) - 2) * np.log(2 * np.pi)
    return -(logs + left @ inverse @ left) / 2, covariance


@pytest.mark.parametrize("seed", range(3))
def test_crossed_fit_is_the_dense_maximum_with_its_curvature(seed):
    data = ratings(seed, 12, 10, 120, shape=1e6, slope=0.4)
    fit = mr.mixedlm(F, data, noise="~ x", weights="w").fit()
    best = np.r_[[own.iloc[0, 0] for own in fit.varcorr.values()], fit.noise_params]
    steps = 1e-3 * np.eye(4)

    def slopes(function, at):
        return np.array([function(at + step) - function(at - step) for step in steps]) / 2e-3

    def score(at):
        return slopes(lambda p: dense_fit(data, p)[0], at)

    llf, covariance = dense_fit(data, best)
    assert_allclose(fit.llf, llf)
    assert_allclose(fit.bse_fe, np.sqrt(covariance.diagonal()))
    assert_allclose(score(best), 0, atol=5e-3)
    errors = np.linalg.inv(-slopes(score, best))
    gradients = slopes(lambda p: dense_fit(data, p)[1].diagonal(), best).T
    df = 2 * covariance.diagonal() ** 2 / np.vecdot(gradients @ errors, gradients)
    assert_allclose(fit.coef_table()["df"], df, rtol=0.05)
    assert_allclose(fit.noise_table()["se"], np.sqrt(errors.diagonal()[2:]), rtol=0.1)


def test_two_groups_give_welchs_test():
    rng = np.random.default_rng(1)
    a, b = rng.normal(0, 4, 6), rng.normal(1, 1, 24)
    # Each block has the same mean, so the blocks' variance is zero and leaves two plain samples.
    a, b = (np.r_[own, own] for own in (a, b))
    data = pd.DataFrame({"y": np.r_[a, b], "arm": np.repeat(["a", "b"], [12, 48])})
    data["block"] = np.repeat([0, 1, 0, 1], [6, 6, 24, 24])
    fit = mr.mixedlm("y ~ arm + (1 | block)", data, noise="~ arm").fit()
    welch, row = stats.ttest_ind(b, a, equal_var=False), fit.coef_table().iloc[1]
    assert_allclose(row[["t", "df", "p"]], [welch.statistic, welch.df, welch.pvalue], rtol=1e-3)
    limits = a.std(ddof=1) * np.sqrt(11 / stats.chi2.ppf([0.975, 0.025], 11))
    assert_allclose(fit.noise_effects("arm").loc["a"], [12, a.std(ddof=1), *limits], rtol=1e-3)


def test_anova_counts_and_tests_the_noise():
    data = ratings(slope=0.2, shape=1e6)
    plain, by_x, by_kind = (mr.mixedlm(F, data, noise=n).fit() for n in (None, "~ x", "~ kind"))
    table = mr.anova(plain, by_x)
    assert table["npar"].tolist() == [5, 6]
    assert_allclose(table["aic"], [plain.aic, by_x.aic])
    assert_allclose(table["p"].iloc[1], stats.chi2.sf(2 * (by_x.llf - plain.llf), 1))
    assert mr.anova(by_x, by_kind)["p"].isna().all()
    by_ml = mr.mixedlm(F, data, noise="~ x").fit(reml=False)
    assert_allclose(mr.anova(plain, by_x, refit=True)["llf"].iloc[1], by_ml.llf)


def test_units_of_a_covariate_do_not_matter():
    data = ratings(slope=0.3).assign(stamp=lambda d: 1.7e12 + 1e7 * d.x)
    small, large = (mr.mixedlm(F, data, noise=noise).fit() for noise in ("~ x", "~ stamp"))
    assert_allclose([large.llf, large.scale], [small.llf, small.scale])
    assert_allclose(large.get_prediction().conf_int(True), small.get_prediction().conf_int(True), atol=1e-5)


def test_a_group_without_noise_is_refused():
    data = ratings().assign(kind=lambda d: d.kind.where(d.index > 5, "flat"))
    data.loc[:5, ["y", "x", "user", "item"]] = [1, 1, 99, 1]
    with pytest.raises(mr.MixedrecError, match="noise has no best fit"):
        mr.mixedlm(F, data, noise="~ kind").fit()


def test_noise_that_the_data_cannot_determine_is_noted():
    data = ratings().assign(kind=lambda d: d.kind.where(d.index > 0, "lone"))
    fit = mr.mixedlm(F + " + kind", data, noise="~ kind").fit()
    assert "cannot determine the noise" in " ".join(fit.notes)
    assert fit.noise_effects().loc["lone", ["lower", "upper"]].tolist() == [0, np.inf]
