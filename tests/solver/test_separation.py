"""Data without a finite estimate is refused, and data that only comes close is fitted."""

from dataclasses import replace

import numpy as np
import pytest

from mixedrec import MixedrecError
from mixedrec.solver import SeparationError
from tests.solver.discrete import simulate

each_design = pytest.mark.parametrize("levels", [[30], [30, 8]], ids=["quadrature", "ep"])


def start(family, levels, rows=300):
    """Return a model whose last column marks a tenth of the rows, and the marks."""
    rng = np.random.default_rng(1)
    model, marked = simulate(family, [rng.integers(n, size=rows) for n in levels]), np.arange(rows) % 10 == 0
    return changed(model, x=np.c_[model.rows.x, marked]), marked


def changed(model, **arrays):
    return replace(model, rows=replace(model.rows, **arrays))


def separating(model, **options):
    with pytest.raises(SeparationError) as caught:
        model.fit(**options)
    return set(caught.value.columns) - {0}


@each_design
@pytest.mark.parametrize("family", ["logit", "probit", "cloglog"])
def test_complete_separation(family, levels):
    model = start(family, levels)[0]
    assert separating(changed(model, y=(model.rows.x[:, 1] > 0.7) * 1.0)) == {1}


@each_design
@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize(
    ("family", "value"),
    [
        ("logit", 1),
        ("probit", 0),
        ("cloglog", 1),
        ("ordinal", 5),
        ("ordinal probit", 1),
        ("poisson", 0),
        ("negative binomial", 0),
    ],
)
def test_a_fixed_level_with_only_an_extreme_response(family, value, levels, quick):
    model, marked = start(family, levels)
    assert separating(changed(model, y=np.where(marked, value, model.rows.y)), quick=quick) == {2}


@each_design
@pytest.mark.parametrize("family", ["ordinal", "ordinal probit"])
def test_a_column_that_splits_the_categories_at_an_inner_threshold(family, levels):
    model = start(family, levels)[0]
    assert separating(changed(model, x=np.c_[model.rows.x, model.rows.y > 2])) == {3}


def test_separation_by_a_combination_of_unscaled_columns():
    model = start("logit", [30])[0]
    x, other = model.rows.x, np.random.default_rng(2).normal(size=300)
    model = changed(model, x=np.c_[x, 1e6 * other + 1e9], y=(x[:, 1] + 2 * other > 0) * 1.0)
    assert separating(model) == {1, 3}


@pytest.mark.parametrize("family", ["logit", "poisson"])
def test_three_separated_rows_in_large_data(family):
    model, marked = start(family, [2000, 300], 40_000)[0], np.arange(40_000) < 3
    model = changed(model, x=np.c_[model.rows.x, marked], y=np.where(marked, 0, model.rows.y))
    assert separating(model, solver="iterative") == {3}


def assert_usable(estimates):
    assert estimates.converged and np.isfinite(estimates.llf)
    assert abs(estimates.beta).max() < 12 and estimates.cov_beta.diagonal().max() < 9


@each_design
@pytest.mark.parametrize(
    ("family", "usual", "other"), [("logit", 1, 0), ("ordinal", 2, 2), ("poisson", 0, 1)]
)
def test_one_exception_or_an_inner_category_is_no_separation(family, usual, other, levels):
    model, marked = start(family, levels)
    assert_usable(changed(model, y=np.r_[other, np.where(marked, usual, model.rows.y)[1:]]).fit())


@each_design
def test_rare_events_are_no_separation(levels):
    model = start("logit", levels, 6000)[0]
    assert_usable(changed(model, y=np.isin(np.arange(6000), [0, 11, 22, 33, 44]) * 1.0).fit())


@each_design
@pytest.mark.parametrize("family", ["logit", "probit", "cloglog", "ordinal"])
@pytest.mark.parametrize("size", [1e3, 1e6])
def test_an_outlying_covariate_that_agrees_with_its_response_changes_nothing(family, levels, size):
    model = start(family, levels)[0]
    x, y = model.rows.x.copy(), model.rows.y.copy()
    x[0, 1], y[0] = size, y.max()
    ours, without = changed(model, x=x, y=y).fit(), replace(model, rows=model.rows[1:]).fit()
    assert_usable(ours)
    np.testing.assert_allclose(ours.beta, without.beta, atol=0.005)
    np.testing.assert_allclose(ours.cov_beta.diagonal(), without.cov_beta.diagonal(), rtol=0.02)


@each_design
def test_a_random_level_that_is_always_liked_is_fine(levels):
    model = start("logit", levels)[0]
    estimates = changed(model, y=np.where(model.rows.z[0].codes == 0, 1, model.rows.y)).fit()
    assert_usable(estimates)
    assert 0.5 < estimates.effects[0][0, 0] < 4


@each_design
def test_a_response_that_never_varies_within_a_level(levels):
    model = start("logit", levels)[0]
    with pytest.raises(MixedrecError, match="g0"):
        changed(model, y=model.rows.z[0].codes % 2 * 1.0).fit()
