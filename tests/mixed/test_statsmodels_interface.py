"""Our model against stock statsmodels, attribute by attribute."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.regression import mixed_linear_model as upstream
from statsmodels.tools.numdiff import approx_fprime

import mixedrec as mr

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")

NESTED = {"groups": "g", "re_formula": "1 + x", "vc_formula": {"unit": "0 + C(unit)"}}
SPELLINGS = [
    ("y ~ x + arm", NESTED),
    ("y ~ x + (1 | g)", {}),
    ("y ~ x + (x || g)", {}),
    ("y ~ x + (x | g) + (1 | unit)", {}),
    ("y ~ x + (1 | g) + (1 | rater)", {"weights": "w"}),
    ("y ~ x", {"vc_formula": {"g": "0 + C(g)", "rater": "0 + C(rater)"}}),
]
CROSSED_SLOPES = ("y ~ x + (x | g) + (x | rater) + (1 | unit)", {})


@pytest.fixture(scope="module")
def pair(growth):
    ours = mr.mixedlm("y ~ x + arm", growth, **NESTED).fit()
    return ours, smf.mixedlm("y ~ x + arm", growth, **NESTED).fit(start_params=ours.params_object)


def test_classes_are_true_subclasses(pair):
    ours, _ = pair
    assert isinstance(ours.model, upstream.MixedLM)
    assert isinstance(ours, upstream.MixedLMResultsWrapper)
    assert isinstance(ours._results, upstream.MixedLMResults)


@pytest.mark.parametrize(
    "name", ["params", "fe_params", "cov_re", "cov_re_unscaled", "fittedvalues", "resid"]
)
def test_labelled_results_match(pair, name):
    ours, theirs = (getattr(fit, name) for fit in pair)
    assert list(ours.index) == list(theirs.index)
    assert_allclose(ours, theirs, atol=1e-5)


def test_effects_and_their_covariances_match(pair):
    ours, theirs = pair
    assert list(ours.random_effects) == list(theirs.random_effects)
    for group, effects in theirs.random_effects.items():
        pd.testing.assert_series_equal(ours.random_effects[group], effects, atol=1e-5)
        pd.testing.assert_frame_equal(
            ours.random_effects_cov[group], theirs.random_effects_cov[group], atol=1e-5
        )


def test_likelihood_and_derivatives_match_away_from_the_optimum(pair):
    ours, theirs = (fit.model for fit in pair)
    cov_re, vcomp, beta = np.array([[2, 0.3], [0.3, 1]]), np.array([0.2]), np.array([1.0, 0, 2, 1])
    params = upstream.MixedLMParams.from_components(beta, cov_re, vcomp=vcomp)
    for profile in (True, False):
        assert_allclose(ours.loglike(params, profile), theirs.loglike(params, profile), rtol=1e-11)
        assert_allclose(ours.score(params, profile), theirs.score(params.copy(), profile), rtol=1e-8)
    assert_allclose(ours.get_fe_params(cov_re, vcomp)[0], theirs.get_fe_params(cov_re, vcomp)[0])
    assert_allclose(ours.get_scale(beta, cov_re, vcomp), theirs.get_scale(beta, cov_re, vcomp))
    assert ours.exog_vc.colnames == theirs.exog_vc.colnames
    assert_allclose(ours.exog_vc.mats[0][3], theirs.exog_vc.mats[0][3])


def test_predict_keeps_statsmodels_meaning_with_groups(pair, growth):
    ours, theirs = pair
    pd.testing.assert_series_equal(ours.predict(growth), theirs.predict(growth), atol=1e-5)
    assert_allclose(ours.predict(growth, random=True), theirs.fittedvalues, atol=1e-5)


@pytest.mark.parametrize(("formula", "options"), SPELLINGS)
@pytest.mark.parametrize("reml", [True, False])
def test_stock_solver_fits_the_same_model(growth, formula, options, reml):
    model = mr.mixedlm(formula, growth, **options)
    ours = model.fit(reml=reml)
    theirs = model.fit(reml=reml, solver="statsmodels", start_params=ours.params_object)
    assert (ours.solver, theirs.solver) == ("exact", "statsmodels")
    assert_allclose(theirs.llf, ours.llf, atol=1e-6)
    assert_allclose(theirs.params, ours.params, atol=1e-4)
    assert_allclose(theirs.fittedvalues, ours.fittedvalues, atol=1e-4)


def test_stock_solver_refuses_what_it_cannot_express(growth):
    with pytest.raises(mr.MixedrecError, match="only on one factor"):
        mr.mixedlm(CROSSED_SLOPES[0], growth).fit(solver="statsmodels")


def test_a_stock_fit_that_stops_short_is_not_converged(growth):
    with pytest.warns(UserWarning, match="not an optimum"):
        fit = mr.mixedlm("y ~ x + (x | g)", growth).fit(solver="statsmodels", gtol=1.0)
    assert not fit.converged


@pytest.mark.parametrize(("formula", "options"), [*SPELLINGS, CROSSED_SLOPES])
def test_score_and_hessian_are_derivatives(growth, formula, options):
    model = mr.mixedlm(formula, growth, use_sqrt=False, **options)
    at = model.fit().params.to_numpy().copy()
    at[model.k_fe :][[name.endswith("Var") for name in model.data.variance_names]] += 0.2
    at[0] += 0.3
    numerical = approx_fprime(at, lambda p: model.loglike(p, profile_fe=False), centered=True)
    assert_allclose(model.score(at, profile_fe=False), numerical, atol=1e-4)
    numerical = approx_fprime(at, lambda p: model.score(p, profile_fe=False), centered=True)
    assert_allclose(model.hessian(at)[0], numerical, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("reml", [True, False])
def test_group_scores_add_up_and_give_sandwich_errors(growth, reml):
    fit = mr.mixedlm("y ~ x + (x | g) + (1 | unit)", growth, weights="w").fit(reml=reml)
    assert fit.score_obsv.shape == (25, len(fit.params))
    assert_allclose(fit.score_obsv.sum(axis=0), 0, atol=1e-3)
    assert_allclose(fit.bsejhj, fit.bse, rtol=0.45)
    assert_allclose(fit.bsejac[:2], fit.bse_fe, rtol=0.45)


@pytest.mark.parametrize(("formula", "options"), [SPELLINGS[0], SPELLINGS[4], CROSSED_SLOPES])
def test_every_public_attribute_works_or_says_why_not(growth, formula, options):
    fit = mr.mixedlm(formula, growth, **options).fit()
    refused = set()
    for owner, names in ((fit, dir(fit)), (fit.model, dir(fit.model))):
        for name in (name for name in names if not name.startswith("_")):
            try:
                getattr(owner, name)
            except mr.MixedrecError:
                refused.add(name)
    crossed = "rater" in formula
    by_group = {"score_obsv", "covjac", "covjhj", "bsejac", "bsejhj"} if crossed else set()
    assert refused == {"noise_params", *by_group}


def test_both_spellings_of_a_crossed_model_agree(growth):
    bars = mr.mixedlm("y ~ x + (1 | rater) + (1 | g)", growth).fit()
    components = mr.mixedlm("y ~ x", growth, **SPELLINGS[5][1]).fit()
    constant = mr.mixedlm("y ~ x", growth, groups=np.ones(len(growth)), **SPELLINGS[5][1]).fit()
    for other in (components, constant):
        pd.testing.assert_series_equal(other.params, bars.params, atol=1e-6)
        pd.testing.assert_frame_equal(other.effects("g"), bars.effects("g"), atol=1e-6)
    assert_allclose(components.predict(growth), bars.fittedvalues, atol=1e-6)
    assert components.random_effects[0].index[0] == "g[C(g)[0]]"


def test_refitting_leaves_an_earlier_result_alone(growth):
    model = mr.mixedlm("y ~ x + (x | g)", growth)
    first = model.fit()
    model.fit(reml=False)
    fresh = mr.mixedlm("y ~ x + (x | g)", growth).fit()
    assert (first.llf, first.method) == (fresh.llf, "REML")
    assert_allclose(first.bse, fresh.bse)
    assert_allclose(first.hessv, fresh.hessv)


def test_upstream_faults_are_absent(growth):
    half = growth.x > 0
    model = mr.mixedlm("y ~ x", growth, subset=half, use_sparse=True, **NESTED)
    assert model.nobs == half.sum()
    assert np.isfinite(model.loglike(np.array([1.0, 0, 1, 1])))
    assert model.fit(do_cg=False).converged
    small, large = (mr.mixedlm(f"I({k} * y) ~ x", growth, **NESTED).fit() for k in (1, 10))
    assert_allclose(large.bse_re, 100 * small.bse_re, rtol=1e-4)
    duplicated = mr.mixedlm("y ~ x", growth.set_index(np.zeros(len(growth))), **NESTED).fit()
    assert_allclose(duplicated.params, small.params)
    only = mr.mixedlm("y ~ 1", growth, groups="g", vc_formula={"unit": "0 + C(unit)"}).fit()
    draws = only.model.get_distribution(only.params, only.scale, None).rvs(0, rng=1)
    assert_allclose(draws.var(), growth.y.var(), rtol=0.3)


def test_remove_data_keeps_what_needs_no_rows(growth):
    model = mr.mixedlm("y ~ x + (x | g)", growth)
    fit, twin = model.fit(), model.fit()
    fit.remove_data()
    assert str(fit.summary()) == str(twin.summary())
    pd.testing.assert_frame_equal(fit.effects("g"), twin.effects("g"))
    pd.testing.assert_series_equal(fit.predict(growth), twin.fittedvalues)
    pd.testing.assert_series_equal(fit.bse, twin.bse)
    assert growth.y.to_numpy()[:4].tobytes() not in pickle.dumps(fit)
    with pytest.raises(mr.MixedrecError, match="remove_data"):
        _ = fit.resid


def test_results_survive_pickle_and_deepcopy(growth):
    fit = mr.mixedlm("y ~ center(x) + (1 | g) + (1 | rater)", growth).fit()
    expected = fit.effects("g")
    for twin in (pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit)):
        pd.testing.assert_frame_equal(twin.effects("g"), expected)
        pd.testing.assert_frame_equal(twin.conf_int(), fit.conf_int())
        assert_allclose(twin.predict(growth), fit.fittedvalues)


def test_a_slope_constant_within_levels_is_flagged(growth):
    with pytest.warns(mr.MixedrecWarning, match="cannot determine all variances"):
        fit = mr.mixedlm("y ~ odd + (odd | g)", growth.assign(odd=growth.g % 2)).fit()
    identified = mr.mixedlm("y ~ odd + (0 + C(odd) || g)", growth.assign(odd=growth.g % 2)).fit()
    assert fit.converged
    assert_allclose(fit.llf, identified.llf, atol=1e-6)


def test_a_model_without_fixed_effects(growth):
    fit = mr.mixedlm("y ~ 0 + (1 | g) + (1 | rater)", growth).fit()
    assert fit.fe_params.empty
    assert_allclose(fit.llf, fit.model.fit(reml=False).llf)
    assert_allclose(fit.predict(growth), fit.fittedvalues)
