import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special

import mixedrec as mr
from tests.generalized.conftest import CROSSED, crossed, simulated

ONE = "y ~ x + arm + (1 | g)"


@pytest.mark.parametrize("level", ["a", "c"])
def test_separation_names_the_term_and_level(family, level):
    data = simulated(family)
    data.loc[data.arm == level, "y"] = 0
    with pytest.raises(mr.MixedrecError, match=f"term arm .* always 0 where arm is '{level}' .*Merge"):
        mr.glmm(CROSSED, data, family).fit()


def test_separation_by_a_covariate_names_it():
    data = simulated("binomial").assign(y=lambda d: d.x > 0.2)
    with pytest.raises(mr.MixedrecError, match=r"term x predicts .*\(separation\)"):
        mr.glmm(ONE, data, "binomial").fit()


def test_an_item_that_everyone_liked():
    data = simulated("binomial").assign(y=lambda d: np.where((d.y == 1) | (d.h == 0), "liked", "disliked"))
    fit = mr.glmm(CROSSED, data, "binomial").fit()
    assert fit.converged and fit.effects("h")["estimate"].idxmax() == 0
    assert 0.8 < fit.predict()[data.h == 0].mean() < 1
    assert "The model is for the chance that y is 'liked'." in fit.notes
    assert fit.predict_proba().columns.tolist() == ["disliked", "liked"]


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_counts_in_the_millions(family):
    """Such counts have next to no Poisson noise, so their logs follow a Gaussian model."""
    rng, data = np.random.default_rng(0), simulated("poisson", n=200).rename_axis("row").reset_index()
    data["y"] = rng.poisson(np.exp(15 + 0.3 * data.x + rng.normal(size=25)[data.g] + rng.normal(0, 0.1, 200)))
    fit = mr.glmm("y ~ x + (1 | g)" + " + (1 | row)" * (family == "poisson"), data, family).fit()
    logs = mr.mixedlm("np.log(y) ~ x + (1 | g)", data).fit(reml=False)
    assert abs((fit.fe_params - logs.fe_params) / logs.bse_fe).max() < 0.3
    assert_allclose(fit.bse_fe, logs.bse_fe, rtol=0.03)
    assert fit.llf == pytest.approx(logs.llf - np.log(data.y).sum(), abs=2)
    limits = fit.get_prediction(data.head(5)).summary_frame()
    assert (limits["obs_ci_lower"] < limits["mean"]).all() and (limits["mean"] < limits["obs_ci_upper"]).all()
    assert ("not tested. row has a level for each row" in " ".join(str(fit.summary()).split())) == (
        family == "poisson"
    )


def test_units_of_a_covariate_do_not_matter(family):
    fit = mr.glmm(CROSSED, simulated(family).assign(x=lambda d: 1.7e12 + 1e8 * d.x), family).fit()
    plain = crossed(family)
    assert fit.llf == pytest.approx(plain.llf, abs=1e-3)
    assert_allclose(fit.anova()["F"], plain.anova()["F"], rtol=1e-2)
    assert_allclose(fit.predict(), plain.predict(), rtol=5e-3)
    assert_allclose(*(f.marginal_means("arm").table["se"] for f in (fit, plain)), rtol=1e-2)


def test_one_to_four_binary_rows_per_level():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(200), rng.integers(1, 5, 200))
    y = rng.normal(0, 2, 200)[g] + rng.logistic(size=len(g)) > 0.5
    fit = mr.glmm("y ~ 1 + (1 | g)", pd.DataFrame({"y": y, "g": g}), "binomial").fit()
    z, yes, no = np.linspace(-8, 8, 801), np.bincount(g, y)[:, None], np.bincount(g, ~y)[:, None]

    def llf(intercept, variance):
        p = special.expit(intercept + np.sqrt(variance) * z)
        return np.log((p**yes * (1 - p) ** no) @ special.softmax(-z * z / 2)).sum()

    assert fit.llf == pytest.approx(llf(*fit.params), abs=1e-3)
    for step in 0.05 * np.diag(fit.bse):
        assert max(llf(*(fit.params + step)), llf(*(fit.params - step))) < llf(*fit.params)


def test_an_unused_category_is_named():
    data = simulated("ordinal")
    data["y"] = pd.Categorical(
        data.y.map({0: "bad", 1: "fair", 2: "good", 3: "great"}),
        ["bad", "poor", "fair", "good", "great"],
        ordered=True,
    )
    fit = mr.glmm(CROSSED, data, "ordinal").fit()
    assert fit.thresholds.index.tolist() == ["bad|fair", "fair|good", "good|great"]
    assert_allclose(fit.thresholds, crossed("ordinal").thresholds)
    assert "no row has: 'poor'" in " ".join(fit.notes)


@pytest.mark.parametrize("seed", [7, 9, 16, 137])
def test_poisson_counts_in_pairs_have_a_negative_binomial_fit(seed):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(50), 2)
    x = rng.normal(size=100)
    data = pd.DataFrame({"y": rng.poisson(np.exp(0.3 * x + rng.normal(0, 0.7, 50)[g])), "x": x, "g": g})
    poisson, wider = (mr.glmm("y ~ x + (1 | g)", data, f).fit() for f in ("poisson", "negative_binomial"))
    assert wider.converged and poisson.overdispersion()["p"] == 1
    assert_allclose(wider.bse_fe, poisson.bse_fe, rtol=0.01)


def test_a_negative_binomial_can_be_a_poisson():
    data = simulated("binomial")
    fit = mr.glmm(ONE, data, "negative_binomial").fit()
    assert fit.llf == pytest.approx(mr.glmm(ONE, data, "poisson").fit().llf, abs=0.01)
    assert 'family="poisson"' in " ".join(fit.notes)
    assert np.isnan(fit.bse["dispersion"])


@pytest.mark.parametrize(
    ("family", "y", "message"),
    [
        ("poisson", [1, -1], "whole numbers"),
        ("poisson", [1, 0.5], "whole numbers"),
        ("poisson", [0, 0], "constant"),
        ("binomial", [0, 1, 2, 1], "two values"),
        ("ordinal", ["low", "high"], "no order"),
        ("gamma", [1, 2], "family must be"),
        (None, [1, 2], "family must be"),
        (sm.families.NegativeBinomial(alpha=0.3), [1, 2], "cannot be held"),
        (sm.families.Poisson(sm.families.links.Identity()), [1, 2], "no link 'identity'"),
    ],
)
def test_bad_responses_and_families(family, y, message):
    with pytest.raises(mr.MixedrecError, match=message):
        mr.glmm(ONE, simulated("poisson").assign(y=np.resize(y, 400)), family).fit()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.model.fit(reml=True), "REML is for Gaussian"),
        (lambda fit: fit.model.fit(approximation="laplace"), "approximation must be"),
        (lambda fit: fit.summary(ddf="kenward-roger"), "kenward-roger"),
        (lambda fit: fit.profile_ci(), "profile_ci"),
        (lambda fit: fit.predict_proba(), "predict_proba"),
        (lambda fit: fit.marginal_means("arm", scale="probability"), "scale must be"),
        (lambda fit: fit.wald_test("x = 0", cov_p=np.eye(6)), "cov_p"),
    ],
)
def test_what_cannot_apply_is_refused_by_name(call, message):
    with pytest.raises(mr.MixedrecError, match=message):
        call(crossed("poisson"))
