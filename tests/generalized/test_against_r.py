import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mixedrec as mr
from tests.generalized.conftest import stored_model
from tests.reference import datasets, stored
from tests.reference.generalized_cases import GENERALIZED


def reference(name):
    case = stored.read("generalized")["cases"][name]
    return case, pd.Series(case["estimates"]), pd.Series(case["se"])


@pytest.mark.parametrize("name", [name for name in GENERALIZED if name != "verbagg"])
def test_one_factor_agrees_with_25_nodes(name):
    fit, (case, estimates, se) = stored_model(name), reference(name)
    ((group, variance),) = case["variances"].items()
    assert fit.approximation == "quadrature"
    assert set(fit.params.index) == {*estimates.index, f"{group} Var"}
    assert abs((fit.params - estimates) / se).max() < 0.01
    assert_allclose(fit.bse[se.index], se, rtol=0.01)
    assert abs(fit.params.iloc[-1] - variance) < 0.01 * fit.bse.iloc[-1]
    assert fit.llf == pytest.approx(case["llf"], abs=2e-3)
    assert fit.aic == pytest.approx(2 * len(fit.params) - 2 * case["llf"], abs=4e-3)


@pytest.mark.parametrize("name", [name for name, case in GENERALIZED.items() if case["means"]])
def test_marginal_means_agree_with_emmeans(name):
    for scale, wanted in reference(name)[0]["means"].items():
        means = stored_model(name).marginal_means(GENERALIZED[name]["means"], scale=scale)
        parts = [(means.table, wanted["table"])] + [(means.pairs(), wanted["pairs"])] * (
            scale != "probability"
        )
        for ours, theirs in parts:
            assert abs((ours.iloc[:, 0].to_numpy() - theirs["estimate"]) / theirs["se"]).max() < 0.01
            assert_allclose(ours["se"], theirs["se"], rtol=0.01)
            if "p" in ours:
                assert_allclose(ours["p"], theirs["p"], atol=3e-3)


def test_verbagg_agrees_with_glmmtmb():
    fit, (_, estimates, se) = stored_model("verbagg"), reference("verbagg")
    assert abs((fit.fe_params[estimates.index] - estimates) / se).max() < 0.1
    assert_allclose(fit.bse_fe[se.index], se, rtol=0.03)
    sparse = mr.glmm(fit.spec.formula, datasets.load("verbagg"), "binomial").fit(solver="iterative")
    assert abs((sparse.params - fit.params) / fit.bse).max() < 0.05


def test_guimmun_has_the_sds_of_maximum_likelihood():
    """Laplace's approximation gives about half of these."""
    fixed = "kid2p + mom25p + ord + ethn + momEd + husEd + momWork + rural + pcInd81"
    fit = mr.glmm(f"immun ~ {fixed} + (1 | mom) + (1 | comm)", datasets.load("guimmun"), "binomial").fit()
    assert_allclose(np.sqrt(fit.params[["mom Var", "comm Var"]]), [2.32, 1.03], rtol=0.08)
