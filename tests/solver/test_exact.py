import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from mixedrec.solver.inverse import exact
from mixedrec.solver.inverse.system import Probing
from mixedrec.solver.likelihood.criterion import Criterion
from mixedrec.solver.likelihood.estimates import estimates_at
from mixedrec.solver.likelihood.fit import fit_gaussian
from mixedrec.solver.likelihood.posterior import Posterior
from mixedrec.solver.parallel import shards
from mixedrec.solver.problem import border, layout
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.rows import Factor, Membership, Rows, as_matrix, random_part
from tests.reference import dense
from tests.solver.models import SHAPES, build, dense_at


def random_covariance(problem, seed, rank_deficient=False):
    parameters = problem.parameters
    root = np.tril(parameters.matrix(np.random.default_rng(seed).normal(size=parameters.size)))
    if rank_deficient:
        root[:, [term.stop - 1 for term in parameters.terms]] = 0
    return root @ root.T


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.sampled_from(list(SHAPES)), st.integers(0, 99), st.booleans(), st.booleans(), st.booleans())
def test_criterion_matches_the_dense_formula(name, seed, weighted, reml, singular):
    problem, _, model = build(name, seed, weighted, reml)
    point = Criterion(problem, reml)(random_covariance(problem, seed, singular))
    ours = estimates_at(point, point.deviance, 0.0, "exact", True, 0)
    expected = dense_at(model, problem, ours)
    assert_allclose(ours.llf, expected.llf, rtol=1e-10)
    assert_allclose(ours.beta, expected.beta, rtol=1e-7)
    assert_allclose(ours.cov_beta, expected.cov_beta, rtol=1e-7, atol=1e-12)
    modes = np.concatenate([column for mode in expected.modes for column in mode.T])
    assert_allclose(np.concatenate([effects.T.ravel() for effects in ours.effects]), modes, atol=1e-8)


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize(("reml", "singular"), [(True, False), (False, True)])
def test_slope_is_the_derivative_of_the_deviance(name, reml, singular):
    problem, _, _ = build(name, weighted=True)
    criterion, relative = Criterion(problem, reml), random_covariance(problem, 1, singular)
    direction = random_covariance(problem, 2)
    values = [criterion(relative + step * 1e-6 * direction).deviance for step in range(3)]
    numerical = (-3 * values[0] + 4 * values[1] - values[2]) / 2e-6
    assert_allclose(criterion(relative).gradient @ problem.parameters.pack(direction), numerical, rtol=1e-4)


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("iterative", [False, True])
def test_gram_matches_the_dense_formula(name, iterative):
    problem, rows, _ = build(name, weighted=True)
    probing = Probing((999,) * len(rows.z), tolerance=1e-9) if iterative else None
    relative = random_covariance(problem, 3)
    rng = np.random.default_rng(0)
    directions = [rng.normal(size=(f.n_levels, f.width, 2)) for f in problem.factors]
    zs = [problem.scaling.whiten(index, z) for index, z in enumerate(rows.z)]
    v = np.diag(1 / problem.scaling.weights(rows))
    for z, factor, g in zip(zs, problem.factors, problem.parameters.split(relative), strict=True):
        matrix = as_matrix(z, factor.n_levels).toarray()
        v += matrix @ np.kron(np.eye(factor.n_levels), g) @ matrix.T
    columns = np.hstack([random_part(z, d) for z, d in zip(zs, directions, strict=True)])
    point = Criterion(problem, True, probing)(relative)
    assert_allclose(
        point.solution.system.gram(directions, 1e-9), columns.T @ np.linalg.solve(v, columns), atol=1e-5
    )
    assert_allclose(point.gradient, Criterion(problem, True)(relative).gradient, atol=1e-5)


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("solver", ["exact", "iterative"])
def test_posterior_matches_the_dense_formula(name, solver):
    problem, rows, model = build(name, weighted=True)
    estimates = fit_gaussian(problem, solver=solver, search=False)
    expected, posterior = dense_at(model, problem, estimates), Posterior(problem, estimates)
    tolerance = 1e-6 if solver == "exact" else 0.03
    assert estimates.converged
    assert abs(estimates.llf - expected.llf) < 1e-4 + 4 * estimates.llf_se
    variances = [posterior.level_covariances(i).diagonal(axis1=1, axis2=2) for i in range(len(rows.z))]
    wanted = [c.diagonal(axis1=1, axis2=2).T.ravel() for c in expected.conditional_covs]
    assert_allclose(np.concatenate([v.T.ravel() for v in variances]), np.concatenate(wanted), rtol=tolerance)

    rng = np.random.default_rng(1)
    codes = [np.where(rng.random(len(rows)) < 0.2, -1, rng.permutation(z.codes)) for z in rows.z]
    codes = [np.r_[z.codes[:40], c[40:]] for z, c in zip(rows.z, codes, strict=True)]
    new = Rows(rows.y, rows.x, tuple(Membership(c, z.values) for c, z in zip(codes, rows.z, strict=True)))
    groups = [c for c, factor in zip(codes, problem.factors, strict=True) for _ in factor.terms]
    terms = [dense.Term(c, term.z) for c, term in zip(groups, model.terms, strict=True)]
    assert_allclose(posterior.prediction_variance(new), expected.predict(rows.x, terms)[1], rtol=tolerance)


@pytest.mark.parametrize("solver", ["exact", "iterative"])
def test_joint_draws_have_the_prediction_variance(solver):
    problem, rows, _ = build("crossed slopes")
    posterior = Posterior(problem, fit_gaussian(problem, solver=solver))
    beta, effects = posterior.draw(3000, np.random.default_rng(0), [0, 1])
    errors = rows.x @ beta + sum(random_part(z, b) for z, b in zip(rows.z, effects, strict=True))
    assert_allclose(errors.var(axis=1), posterior.prediction_variance(rows), rtol=0.12)


@pytest.mark.parametrize("name", ["three factors", "nested", "one large block"])
def test_dense_rows_and_shards_change_nothing(name, monkeypatch):
    problem, _, _ = build(name, weighted=True)
    relative = random_covariance(problem, 4)
    plain = Criterion(problem, True)(relative)
    monkeypatch.setattr(layout, "_SECONDS_PER_SCATTER", 1.0)
    monkeypatch.setattr(layout, "_SMALLEST_DENSE", 2)
    monkeypatch.setattr(layout, "SECONDS_PER_FLOP", -0.3)
    monkeypatch.setattr(shards, "_MOST_ROWS_PER_SHARD", 70)
    problem, _, _ = build(name, weighted=True)
    other = Criterion(problem, True)(relative)
    assert problem.layout.panels and len(problem.coupling.shards.items) > 2
    assert_allclose(other.deviance, plain.deviance, rtol=1e-12)
    assert_allclose(other.gradient, plain.gradient, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("name", ["three factors", "one large block", "crossed slopes"])
def test_a_sparse_product_assembles_the_same_matrix(name, monkeypatch):
    monkeypatch.setattr(layout, "ALWAYS_ONE_BLOCK", 10_000)
    problem, _, _ = build(name, weighted=True)
    relative = random_covariance(problem, 4)
    plain = Criterion(problem, True)(relative)
    monkeypatch.setattr(exact, "_BEYOND_CACHE", 1)
    other = Criterion(problem, True)(relative)
    assert "sparse_rows" in vars(problem.filling)
    assert_allclose(other.deviance, plain.deviance, rtol=1e-12)
    assert_allclose(other.gradient, plain.gradient, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("name", ["three factors", "nested", "one large block", "crossed slopes"])
@pytest.mark.parametrize("singular", [False, True])
def test_a_border_changes_nothing(name, singular, monkeypatch):
    def evaluate(problem, rows):
        point = Criterion(problem, True)(random_covariance(problem, 4, singular))
        posterior = Posterior(problem, estimates_at(point, point.deviance, 0.0, "exact", True, 0))
        shuffled = tuple(Membership(np.roll(z.codes, shift), z.values) for shift, z in enumerate(rows.z))
        variances = posterior.prediction_variance(Rows(rows.y, rows.x, shuffled))
        return point.deviance, point.gradient, point.information, variances

    plain = evaluate(*build(name, weighted=True)[:2])
    monkeypatch.setattr(border, "_LARGEST_BLOCK", 5)
    problem, rows, _ = build(name, weighted=True)
    problem.layout._place(problem.layout._bordered_blocks(problem.layout._sparse_graph()))
    assert 0 < len(problem.layout.border) < problem.layout.size
    for found, expected in zip(evaluate(problem, rows), plain, strict=True):
        assert_allclose(found, expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("with_groups", [True, False])
def test_rows_may_belong_to_several_levels(with_groups):
    rng = np.random.default_rng(0)
    z = sparse.random_array((150, 60), density=0.04, rng=rng, format="csr")
    groups = np.arange(150) % 10
    y = z @ rng.normal(size=60) * 2 + rng.normal(size=10)[groups] + rng.normal(size=150)
    zs, factors = (z, Membership(groups)), [Factor("shared", 60), Factor("g", 10)]
    rows = Rows(y, np.ones((150, 1)), zs[: 1 + with_groups])
    problem = Problem(rows, factors[: 1 + with_groups])
    ours = fit_gaussian(problem)
    terms = [dense.Term(np.zeros(150), z.toarray()), dense.Term(groups)][: 1 + with_groups]
    covariances = [ours.covariances[0] * np.eye(60), *ours.covariances[1:]]
    expected = dense.Model(y, rows.x, terms).at(covariances, ours.scale)
    assert ours.converged
    assert_allclose(ours.llf, expected.llf, rtol=1e-10)
    variance = Posterior(problem, ours).prediction_variance(rows)
    assert_allclose(variance, expected.predict(rows.x, terms)[1], rtol=1e-7)
