"""New weights refill a problem's values, and give what a problem built from them gives."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from mixedrec.solver.likelihood.fit import fit_gaussian
from mixedrec.solver.parallel import shards
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.rows import Factor, Membership, Rows
from tests.solver.models import SHAPES, build


def assert_same_fit(problem, rows, seed, solver="exact"):
    rng = np.random.default_rng(seed)
    weights, y = rng.uniform(0.2, 5, len(rows)), rows.y + rng.normal(size=len(rows))
    refilled = problem.reweighted(np.ones(len(rows))).reweighted(weights, y)
    anew = Problem(replace(rows, y=y, weights=weights), problem.factors)
    found, expected = (fit_gaussian(own, solver=solver, search=False) for own in (refilled, anew))
    tolerance = 1e-4 if solver == "exact" else 0.05
    assert_allclose(found.llf, expected.llf, atol=tolerance + 4 * expected.llf_se)
    assert_allclose(found.beta, expected.beta, atol=10 * tolerance * np.sqrt(expected.cov_beta.max()))
    assert_allclose(found.scale, expected.scale, rtol=10 * tolerance)
    return refilled


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.sampled_from(list(SHAPES)), st.integers(0, 99), st.booleans())
def test_a_reweighted_problem_fits_as_a_new_one(name, seed, weighted):
    problem, rows, _ = build(name, seed, weighted)
    refilled = assert_same_fit(problem, rows, seed)
    assert refilled.scaling is problem.scaling
    assert problem.coupling is None or refilled.layout is problem.layout


@pytest.mark.parametrize("solver", ["exact", "iterative"])
def test_reweighting_spans_several_shards(solver, monkeypatch):
    monkeypatch.setattr(shards, "_MOST_ROWS_PER_SHARD", 70)
    problem, rows, _ = build("three factors")
    assert len(assert_same_fit(problem, rows, 0, solver).coupling.shards.items) > 2


def test_entries_that_cancel_under_the_first_weights_keep_their_place():
    rng = np.random.default_rng(0)
    home, away = np.tile([np.arange(70), np.roll(np.arange(70), 1)], 4)
    signs = np.c_[np.ones(280), np.repeat([1, -1, 1, -1], 70)].ravel()
    z = sparse.csr_array((signs, np.c_[home, away].ravel(), np.arange(281) * 2), shape=(280, 70))
    z.sort_indices()
    rows = Rows(z @ rng.normal(size=70) + rng.normal(size=280), np.ones((280, 1)), (z,))
    assert_same_fit(Problem(rows, [Factor("team", 70)]), rows, 0)
    crossed = replace(rows, z=(z, Membership(rng.integers(5, size=280))))
    assert_same_fit(Problem(crossed, [Factor("team", 70), Factor("g", 5)]), crossed, 0)


def test_an_offset_is_taken_from_the_response():
    problem, rows, _ = build("crossed")
    offset = np.random.default_rng(0).normal(size=len(rows))
    shifted = Problem(replace(rows, y=rows.y + offset, offset=offset), problem.factors)
    assert_allclose(fit_gaussian(shifted).llf, fit_gaussian(problem).llf)
    assert_allclose(fit_gaussian(shifted.reweighted(np.ones(len(rows)))).beta, fit_gaussian(problem).beta)
