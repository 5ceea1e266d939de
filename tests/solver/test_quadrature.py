"""Fits by adaptive quadrature against brute-force integration."""

from dataclasses import replace

import numpy as np
import pytest

from tests.solver.discrete import FAMILIES, assert_maximises, integrated, simulate


def check(model, nodes, **tolerances):
    estimates = model.fit()
    assert estimates.approximation == "quadrature" and not any(estimates.singular)
    assert_maximises(integrated(model, model.vector(estimates), nodes), model, estimates, **tolerances)


def uneven(levels, rows):
    return np.random.default_rng(1).integers(levels, size=rows)


@pytest.mark.parametrize("family", FAMILIES)
def test_one_effect_with_weights_and_offsets(family):
    check(
        simulate(family, [uneven(40, 200)], offset=True, weighted=True), 40, llf=1e-3, step=0.01, errors=0.02
    )


@pytest.mark.parametrize("family", ["logit", "probit", "cloglog"])
def test_trials(family):
    check(simulate(family, [uneven(40, 80)], trials=30, weighted=True), 40, llf=5e-3, step=0.01, errors=0.02)


@pytest.mark.parametrize("family", ["logit", "ordinal", "poisson"])
def test_a_large_variance_and_few_rows_in_a_level(family):
    check(simulate(family, [uneven(120, 300)], sd=2.5), 80, llf=1e-3, step=0.01, errors=0.02)


@pytest.mark.parametrize(
    ("family", "width", "nodes"),
    [("logit", 2, 14), ("ordinal probit", 2, 10), ("negative binomial", 2, 10), ("poisson", 3, 7)],
)
def test_slopes(family, width, nodes):
    model = simulate(
        family, [uneven(25, 300)], widths=[width], offset=True, sd=1.3 if family == "logit" else 0.8
    )
    check(model, nodes, llf=0.01, step=0.01, errors=0.03)


@pytest.mark.parametrize("family", ["logit", "ordinal", "negative binomial"])
def test_weights_are_repeated_rows(family):
    model = simulate(family, [uneven(30, 150)], weighted=True, offset=True)
    picks = np.arange(150).repeat(model.rows.weights.astype(int))
    repeated = replace(model, rows=replace(model.rows[picks], weights=None))
    ours, theirs = model.fit(), repeated.fit()
    se = np.sqrt(theirs.covariance.diagonal())
    assert ours.llf == pytest.approx(theirs.llf, abs=1e-4)
    assert (abs(model.vector(ours) - model.vector(theirs)) < 0.005 * se).all()
    np.testing.assert_allclose(np.sqrt(ours.covariance.diagonal()), se, rtol=0.005)
