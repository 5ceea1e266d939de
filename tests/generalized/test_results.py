import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import mixedrec as mr
from tests.generalized.conftest import CROSSED, crossed, simulated, stored_model
from tests.reference import datasets

Z = np.linspace(-7, 7, 701)
NORMAL = special.softmax(-(Z**2) / 2)


def test_an_unseen_level_gets_the_mean_of_the_population(family):
    fit, new = crossed(family), pd.DataFrame({"g": [-1], "h": -1, "x": 1.0, "arm": "a", "o": 2.0})
    linear = fit.fe_params.get("Intercept", 0) + fit.fe_params["x"] + 2
    eta = linear + np.sqrt(fit.params["g Var"] + fit.params["h Var"]) * Z
    if family == "ordinal":
        means = special.expit(eta[:, None] - fit.thresholds.to_numpy()).sum(axis=1)
    else:
        means = special.expit(eta) if family == "binomial" else np.exp(eta)
    assert_allclose(fit.predict(new, which="linear"), linear)
    assert_allclose(fit.predict(new), NORMAL @ means, rtol=1e-3)
    assert_allclose(fit.predict(new, random=False), means[len(Z) // 2])


def test_limits_for_a_new_count_are_its_quantiles():
    fit = crossed("negative_binomial")
    new = pd.DataFrame({"g": [0, -1], "h": [0, -1], "x": 1.0, "arm": "a", "o": [2.0, 3.0]})
    found, r = fit.get_prediction(new), fit.dispersion
    for linear, variance, limits in zip(found.linear, found.var_pred_mean, found.conf_int(True), strict=True):
        chances = r / (r + np.exp(linear + np.sqrt(variance) * Z))
        below = stats.nbinom.cdf(np.arange(limits[1] + 50)[:, None], r, chances) @ NORMAL
        assert_allclose(limits, below.searchsorted([0.025, 0.975]), rtol=0.01)


def test_limits_for_a_share_use_its_trials():
    fit, data = stored_model("cbpp"), datasets.load("cbpp").head(1)
    assert fit.get_prediction(data[["herd", "period"]]).conf_int(True).tolist() == [[0, 1]]
    assert_allclose(fit.get_prediction(data).conf_int(True), fit.get_prediction().conf_int(True)[:1])
    many = fit.get_prediction(data, weights=100_000)
    assert_allclose(many.conf_int(True), many.conf_int(), rtol=0.02)


def test_saved_and_pickled_models_answer_the_same(family, tmp_path):
    fit, new = crossed(family), simulated(family, n=30, levels=30, seed=1)
    new.loc[3, "x"] = np.nan
    fit.save(tmp_path / "model")
    assert fit.predict(new).isna().tolist() == [row == 3 for row in range(30)]
    pickled, bare = (pickle.loads(pickle.dumps(fit)) for _ in range(2))
    bare.remove_data()
    assert str(bare.summary()) == str(fit.summary()) and bare.conf_int().equals(fit.conf_int())
    assert len(pickle.dumps(bare)) < len(pickle.dumps(pickled)) - 8 * 4 * fit.nobs
    for other in (mr.load(tmp_path / "model"), pickled, bare):
        pd.testing.assert_series_equal(other.fe_params, fit.fe_params)
        assert (other.dispersion, other.approximation, other.llf) == (fit.dispersion, "ep", fit.llf)
        assert_allclose(other.predict(new), fit.predict(new))
        pd.testing.assert_frame_equal(*(own.get_prediction(new).summary_frame() for own in (other, fit)))
        pd.testing.assert_frame_equal(mr.leaderboard(other, "g"), mr.leaderboard(fit, "g"))
        assert family.replace("_", " ") in str(other.summary())
        if family in ("binomial", "ordinal"):
            assert_allclose(other.predict_proba(new), fit.predict_proba(new))


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.floats(-1000, 1000), st.integers(-1, 24))
def test_probabilities_make_up_the_mean(x, level):
    fit, new = crossed("ordinal"), pd.DataFrame({"g": [level], "h": 0, "x": x, "arm": "b", "o": 0.0})
    chances = fit.predict_proba(new)
    assert chances.min(axis=None) >= 0
    assert_allclose(chances.sum(axis=1), 1)
    assert_allclose(chances @ chances.columns.to_numpy(), fit.predict(new))


def test_two_ordered_categories_are_a_binomial():
    data, binomial = simulated("binomial"), crossed("binomial")
    fit = mr.glmm(CROSSED, data, "ordinal").fit()
    assert "Intercept" not in [*fit.params.index, *fit.coef_table().index, *fit.wald_test_terms().table.index]
    assert fit.thresholds["0|1"] == pytest.approx(-binomial.fe_params["Intercept"], abs=2e-3)
    assert fit.aic == pytest.approx(binomial.aic, abs=1e-3)
    for part in (
        lambda f: f.coef_table().loc["x"],
        lambda f: f.anova(),
        lambda f: f.wald_test("x = 0, arm[T.b] = 0").statistic,
        lambda f: f.t_test_pairwise("arm").result_frame["z"],
        lambda f: f.marginal_means("arm").table["se"],
        lambda f: f.get_prediction(data.head()).summary_frame().astype(float),
    ):
        assert_allclose(part(fit), part(binomial), rtol=5e-3, atol=2e-3)


def test_shares_and_ratios():
    fit = crossed("binomial")
    g, h, x = fit.params["g Var"], fit.params["h Var"], simulated("binomial")
    fixed = (fit.predict(x, which="linear", random=False) - x.o).var()
    assert_allclose(fit.icc(), np.array([g, h]) / (g + h + np.pi**2 / 3))
    assert_allclose(fit.r2(), np.array([fixed, fixed + g + h]) / (fixed + g + h + np.pi**2 / 3))
    assert_allclose(fit.coef_table()["odds_ratio"], np.exp(fit.fe_params))
    assert_allclose(np.diag(fit.cov_params()), fit.bse**2)
    assert (fit.conf_int().loc["h Var"] > 0).all()
    assert crossed("poisson").scale == pytest.approx(np.log1p(1 / simulated("poisson").y.mean()))


def test_weights_count_rows(family):
    data = simulated(family, n=150, levels=10).assign(w=np.arange(150) % 3 + 1, twin=lambda d: d.arm)
    formula = "y ~ x + arm + twin + (1 | g)"
    weighted = mr.glmm(formula, data, family, weights="w").fit()
    repeated = mr.glmm(formula, data.loc[data.index.repeat(data.w)], family).fit()
    assert_allclose(weighted.params, repeated.params, atol=5e-3)
    assert weighted.llf == pytest.approx(repeated.llf, abs=1e-3)
    assert weighted.marginal_means("arm").table["estimable"].all()
    smaller = mr.glmm("y ~ x + (1 | g)", data, family, weights="w").fit()
    assert mr.anova(smaller, weighted)["df"].iloc[1] == 2
    if family != "binomial":
        assert_allclose(weighted.bootstrap(2).draws["x"], repeated.bootstrap(2).draws["x"], atol=0.01)


def test_bootstrap_keeps_offsets_and_trials():
    data = simulated("poisson").assign(o=lambda d: d.o + 5 + d.x)
    for fit in (stored_model("cbpp"), mr.glmm("y ~ x + offset(o) + (1 | g)", data, "poisson").fit()):
        draws = fit.bootstrap(30, n_jobs=1).draws
        assert "sigma" not in draws
        assert abs((draws.mean() - fit.fe_params) / fit.bse_fe).max() < 0.7
        assert_allclose(draws.std()[fit.bse_fe.index], fit.bse_fe, rtol=0.45)


def test_bootstrap_survives_a_rare_category():
    data = simulated("ordinal", n=150).astype({"y": float})
    data.loc[0, "y"] = 1.5
    found = mr.glmm("y ~ x + (1 | g)", data, "ordinal").fit().bootstrap(10, n_jobs=1)
    gaps = found.draws["1.5|2"] - found.draws["1|1.5"]
    assert (found.n_failed, gaps.min()) == (0, 0) and gaps.max() > 0


def test_anova_compares_like_with_like():
    data, large = simulated("binomial"), crossed("binomial")
    model = mr.glmm(CROSSED.removesuffix(" + (1 | h)"), data, "binomial")
    table = mr.anova(model.fit(), large)
    gain = 2 * (large.llf - model.fit(approximation="ep").llf)
    assert table["chisq"].iloc[1] == pytest.approx(gain, abs=1e-3)
    assert "refitted by EP" in table.attrs["notes"][-1]
    sparse = mr.anova(model.fit(), mr.glmm(CROSSED, data, "binomial").fit(solver="iterative")).iloc[1]
    assert abs(sparse["chisq"] - gain) < 4 * sparse["chisq_se"] + 0.05
    assert mr.anova(model.fit(), mr.glmm(CROSSED, data, "binomial", "probit").fit())["p"].isna().all()
    with pytest.raises(mr.MixedrecError, match="density"):
        mr.anova(large, mr.mixedlm(CROSSED, data).fit())


def test_overdispersion_is_a_boundary_test():
    poisson = mr.glmm(CROSSED, simulated("negative_binomial"), "poisson").fit()
    wider = crossed("negative_binomial")
    p = stats.chi2.sf(2 * (wider.llf - poisson.llf), 1) / 2
    assert_allclose([mr.anova(poisson, wider)["p"].iloc[1], poisson.overdispersion()["p"]], p, rtol=0.01)
    assert "counts are overdispersed" in str(poisson.summary())
    assert "No evidence of overdispersion" in str(crossed("poisson").summary())


def test_table_shows_thresholds_and_no_intercept():
    text = mr.table([stored_model("wine"), stored_model("wine_probit")], p_values=True)
    assert "Threshold 1" in text and "ordinal (probit)" in text
    assert "| Intercept" not in text and "Residual" not in text


def test_families_of_statsmodels():
    data = simulated("binomial")
    probit = sm.families.Binomial(sm.families.links.Probit())
    assert mr.glmm(CROSSED, data, probit).family == ("binomial", "probit")
    assert mr.glmm(CROSSED, data, sm.families.NegativeBinomial).family == ("negative_binomial", "log")
    assert mr.glmm(CROSSED, data, "gaussian").fit().llf == mr.mixedlm(CROSSED, data).fit().llf


def test_unseen_members_widen_intervals():
    data = simulated("poisson").assign(rival=lambda d: (d.g + d.h + 1) % 25)
    fit = mr.mixedlm("y ~ 1 + (1 | vs(g, rival))", data).fit()
    found = fit.get_prediction(pd.DataFrame({"g": [0, 99], "rival": 98})).summary_frame()
    assert found.iloc[:, -1].all()
    variance = next(iter(fit.varcorr.values())).iloc[0, 0]
    assert found["mean_se"][1] ** 2 == pytest.approx(2 * variance + fit.bse_fe.iloc[0] ** 2)
