"""The paths that only costly fits take by default."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mixedrec as mr
from mixedrec.solver.inverse import choice
from mixedrec.solver.likelihood import accuracy
from mixedrec.solver.likelihood.criterion import Criterion
from mixedrec.solver.likelihood.driver import optimise
from mixedrec.solver.likelihood.estimates import log_likelihood
from mixedrec.solver.likelihood.fit import fit_gaussian

F = "rating ~ 1 + (1 | user) + (1 | item)"


def exact_llf(problem, relative):
    point = Criterion(problem, True)(relative)
    return log_likelihood(point, point.deviance)


def test_probes_first_and_one_factorisation_last_reach_the_exact_optimum():
    problem = mr.mixedlm(F, mr.simulate(users=1000, items=900, ratings=15_000)).problem
    probed, plain = accuracy.exact_schedules(problem, seed=0)
    assert probed.approach and not plain.approach
    found = fit_gaussian(problem, solver="exact")
    expected = optimise(Criterion(problem, True), np.array([0.3, 0.3]), plain)
    assert (found.solver, found.llf_se, found.probing) == ("exact", 0, None)
    assert_allclose(found.relative, expected.point.relative, rtol=1e-4)
    assert_allclose(found.llf, exact_llf(problem, expected.point.relative), atol=1e-5)


@pytest.mark.parametrize("nested", [False, True])
def test_a_sample_of_the_rows_bounds_the_largest_block_from_below(nested, monkeypatch):
    monkeypatch.setattr(choice, "_SAMPLED_ROWS", 20_000)
    rng = np.random.default_rng(0)
    user = np.sort(rng.integers(6000, size=60_000))
    item = user // 4 if nested else rng.integers(1500, size=60_000)
    problem = mr.mixedlm(F, {"user": user, "item": item, "rating": rng.normal(size=60_000)}).problem
    assert choice._sampled_block(problem) == problem.layout.largest_block == (1 if nested else 1500)


def sites(seed, nested):
    """A few large, alike sites and a few small, odd ones. Nested items add noise to a site's mean."""
    rng = np.random.default_rng(seed)
    large, small = rng.integers(3, 6), rng.integers(1, 6)
    sizes = np.r_[rng.integers(1500, 4000, large), rng.integers(3, 25, small)]
    site = np.repeat(np.arange(len(sizes)), sizes)
    effect = np.r_[rng.normal(size=large) * 0.02, rng.normal(size=small)] * (1 + nested)
    user, item = rng.integers(1500, size=len(site)), rng.integers(700, size=len(site))
    if nested:
        item = site * 1000 + rng.integers(np.maximum(sizes[site] // 15, 1))
    n_items = 1000 * len(sizes) if nested else 700
    y = 0.4 * rng.normal(size=1500)[user] + 0.4 * rng.normal(size=n_items)[item] + effect[site]
    return pd.DataFrame({"user": user, "item": item, "site": site, "rating": y + rng.normal(size=len(site))})


@pytest.mark.parametrize(("seed", "nested"), [(5, False), (10, True)])
@pytest.mark.parametrize("solver", ["exact", "iterative"])
def test_a_costly_fit_finds_the_higher_of_two_peaks(seed, nested, solver):
    problem = mr.mixedlm(F + " + (1 | site)", sites(seed, nested)).problem
    low, high = sorted(
        fit_gaussian(problem, start=np.diag([0.16, 0.16, g]), search=False).llf for g in (1e-4, 1)
    )
    assert high > low + 0.1 and fit_gaussian(problem, search=False).llf < high - 0.1
    assert exact_llf(problem, fit_gaussian(problem, solver=solver).relative) > high - 0.01
