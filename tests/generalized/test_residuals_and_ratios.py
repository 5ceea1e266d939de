import re

import numpy as np
import pytest

import mixedrec as mr
from tests.generalized.conftest import crossed, simulated, stored_model


def test_a_table_of_ratios_has_those_of_the_coefficients(family, tmp_path):
    fit = crossed(family)
    fit.save(tmp_path / "model")
    text = mr.table([fit, mr.load(tmp_path / "model")], ratios=True, digits=4)
    row = next(line for line in text.splitlines() if line.startswith("| x "))
    expected = fit.coef_table().loc["x"].iloc[-3:].tolist()
    assert list(map(float, re.findall(r"[\d.]+", row))) == pytest.approx(2 * expected, abs=1e-4)
    assert ("odds ratio" if family in ("binomial", "ordinal") else "rate ratio") in text


def test_a_gaussian_fit_has_no_ratios():
    with pytest.raises(mr.MixedrecError, match="logit, log or cloglog"):
        mr.table(mr.mixedlm("x ~ 1 + (1 | g)", simulated("poisson")).fit(), ratios=True)


def test_pearson_residuals_of_the_right_family_have_about_unit_variance(family):
    fit = crossed(family)
    assert np.mean(fit.resid_pearson**2) == pytest.approx(0.95, abs=0.15)
    assert np.array_equal(np.sign(fit.resid_pearson), np.sign(fit.resid))


def test_pearson_residuals_count_the_trials():
    fit = stored_model("cbpp")
    p, n = fit.fittedvalues, fit.design.rows.trials
    assert fit.resid_pearson.tolist() == pytest.approx((n * fit.resid / np.sqrt(n * p * (1 - p))).tolist())


def test_random_effects_are_laid_out_as_for_a_gaussian_fit():
    formula, data = "y ~ x + (x | g)", simulated("poisson")
    fit, gaussian = mr.glmm(formula, data, "poisson").fit(), mr.mixedlm(formula, data).fit()
    assert list(fit.random_effects) == list(gaussian.random_effects)
    assert list(fit.random_effects[3].index) == list(gaussian.random_effects[3].index)
    assert fit.random_effects[3].tolist() == fit.record.effects[0][3].tolist()


@pytest.mark.parametrize("truth", ["poisson", "negative_binomial"])
def test_a_poisson_report_opens_with_overdispersion_if_there_is_any(truth):
    first, *others = findings(
        mr.report("y ~ x + offset(o) + (1 | g) + (1 | h)", simulated(truth), family="poisson")
    )
    assert ("vary more than a Poisson" in first) == (truth != "poisson")
    assert any("no evidence of overdispersion" in line for line in others) == (truth == "poisson")


def findings(report):
    return [line for line in str(report).splitlines() if line.startswith("- ")]


def test_contrasts_are_of_pairs_by_default():
    means = crossed("binomial").marginal_means("arm")
    assert means.contrast().equals(means.pairs())
