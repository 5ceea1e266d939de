"""A slice of ``python -m benchmarks.search``: no fit stops below the best of many dense restarts."""

import pytest
from scipy.linalg import block_diag

import mixedrec as mr
from tests.reference import designs

# Designs on which the dense fit ends too low from its first start alone.
TWO_PEAKS = [241, 297, 350, 441, 449, 495, 704, 707]


def fit_design(case):
    return mr.mixedlm(case.formula, case.frame, weights=case.weights).fit(reml=case.reference.reml)


@pytest.mark.parametrize("seed", [*range(80), *TWO_PEAKS])
def test_reaches_the_best_known_optimum(seed):
    fit = fit_design(designs.design(seed))
    assert fit.converged
    assert fit.llf >= designs.stored_optima()[seed] - designs.TOLERANCE


@pytest.mark.parametrize(
    "seed", [163, 224, 242, 257, 274, 1252, 1260, 1557, 3240, 3350, 4748, 9743, 12872, 13694]
)
def test_finds_the_higher_peak_where_heavy_and_light_levels_disagree(seed):
    one_start, default = designs.shortfalls(seed)
    assert default < designs.TOLERANCE < one_start


@pytest.mark.parametrize("seed", range(20))
def test_reported_llf_is_the_dense_llf_at_the_reported_variances(seed):
    case = designs.design(seed)
    fit = fit_design(case)
    whole = block_diag(*(fit.varcorr[group] for group in "gh" if group in fit.varcorr))
    covs, start = [], 0
    for term in case.reference.terms:
        covs.append(whole[start : start + term.k, start : start + term.k])
        start += term.k
    assert fit.llf == pytest.approx(case.reference.at(covs, fit.scale).llf, abs=1e-6)


@pytest.mark.parametrize("seed", [0, 1, 2, 501, 998])
def test_stored_optima_belong_to_these_designs(seed):
    assert designs.best_llf(seed) == pytest.approx(designs.stored_optima()[seed], abs=1e-5)
