"""Second derivatives at an optimum, for inference. The optimiser's average information is too rough.

With s the residual variance, W_ij = a'E_i Z'PZ E_j a and h_i = a'E_i a, the deviance has

    d2/dtheta2 = 2 W / s - F,    d2/dtheta ds = h / s^2,    d2/ds2 = nu / s^2,

where F_ij = tr(P V_i P V_j) is the expected information (V^-1 in place of P for ML). F is minus the
derivative of the traces that every evaluation yields, so differences give it with no n x n matrix.
Where the effects are few, it comes directly from Z'PZ.
"""

from __future__ import annotations

from itertools import chain, combinations_with_replacement

import numpy as np

from mixedrec.solver.likelihood.criterion import Point
from mixedrec.solver.likelihood.newton import Chart, errors_from_zero
from mixedrec.solver.linalg.blocks import flat
from mixedrec.solver.parallel.threads import blas_threads
from mixedrec.solver.rows import Array

_SECOND_ORDER_ROWS = 5000
# Up to this many effects, forming Z'PZ is quicker than differences: with up to two variances, and with more.
_MOST_DENSE_EFFECTS = 150, 400
# For a variance this many standard errors from zero, W / s is within a few percent of F, as probes would be.
_ERRORS_FOR_AVERAGE = 20.0


def expected_information(point: Point) -> Array:
    """Return F, in theta."""
    problem, criterion = point.problem, point.criterion
    parameters = problem.parameters
    effects = sum(factor.n_levels * factor.width for factor in problem.factors)
    if criterion.probing is None and effects <= _MOST_DENSE_EFFECTS[parameters.size > 2]:
        with blas_threads(False):
            return _dense_information(point)
    values, axes = parameters.eigen(point.relative)
    axes = axes * np.sqrt(np.maximum(values, 0) + 1 / problem.level_weight)
    # Rank-one additions keep G positive semidefinite, so the differences also work at a boundary.
    vectors = (axes[:, parameters.rows] + axes[:, parameters.columns]).T / 2
    directions = vectors[:, :, None] * vectors[:, None, :]
    if criterion.probing is not None:
        step, weights = 5e-3, [-1.0, 1.0]
    elif problem.n_rows <= _SECOND_ORDER_ROWS:
        step, weights = 5e-4, [-1.5, 2.0, -0.5]
    else:
        step, weights = 2e-5, [-1.0, 1.0]
    moves = parameters.pack(directions)
    with blas_threads(False):
        changes = np.zeros_like(moves)
        certain = np.zeros(len(moves), dtype=bool)
        if criterion.probing is not None:
            far = errors_from_zero(point, parameters) > _ERRORS_FOR_AVERAGE
            certain = far[parameters.rows] & far[parameters.columns]
            changes[certain] = moves[certain] @ point.solution.products / point.scale
        for row in np.flatnonzero(~certain):
            moved = (criterion(point.relative + i * step * directions[row]) for i in range(1, len(weights)))
            traces = np.tensordot(weights, [own.traces for own in chain([point], moved)], 1)
            changes[row] = parameters.contract(traces) / -step
    information = np.linalg.solve(moves, changes)
    return (information + information.T) / 2


def _dense_information(point: Point) -> Array:
    """Return F_ij = tr(S E_i S E_j), from all of S = Z'PZ."""
    solution, factors, parameters = point.solution, point.problem.factors, point.problem.parameters
    sizes = [factor.n_levels * factor.width for factor in factors]
    units = [np.eye(size).reshape(-1, f.width, size) for size, f in zip(sizes, factors, strict=True)]
    s = solution.system.gram(units, 0.0)
    if point.criterion.reml:
        fixed = np.concatenate([flat(u) for u in solution.fixed_scores])
        s -= fixed @ fixed.T
    edges, information = np.cumsum([0, *sizes]), np.empty((parameters.size,) * 2)
    for i, j in combinations_with_replacement(range(len(factors)), 2):
        left, right = factors[i], factors[j]
        block = s[edges[i] : edges[i + 1], edges[j] : edges[j + 1]]
        block = block.reshape(left.n_levels, left.width, right.n_levels, right.width)
        products = np.tensordot(block, block, ([0, 2], [0, 2]))
        own = np.einsum("iac,abcd->ibd", parameters.bases[i], products).reshape(len(parameters.bases[i]), -1)
        own = own @ parameters.bases[j].reshape(len(parameters.bases[j]), -1).T
        information[parameters.of_factor[i], parameters.of_factor[j]] = own
        information[parameters.of_factor[j], parameters.of_factor[i]] = own.T
    return information


def variance_covariance(point: Point, expected: Array) -> Array:
    """Return the large-sample covariance of (theta, s) from the observed Hessian, in the solver's units.

    As in lmerTest, the Hessian is taken in Cholesky factors, so a variance at zero counts as known.
    """
    parameters, scale = point.problem.parameters, point.scale
    products = point.solution.products
    chart = Chart.at(point, parameters)
    hessian = np.empty((parameters.size + 1,) * 2)
    hessian[:-1, :-1] = chart.jacobian.T @ (2 * products / scale - expected) @ chart.jacobian + chart.bending
    hessian[-1, :-1] = hessian[:-1, -1] = (
        parameters.contract(point.solution.squares) @ chart.jacobian / scale**2
    )
    hessian[-1, -1] = point.df / scale**2
    root = covariance_root(hessian)
    root[:-1] = chart.jacobian @ root[:-1]
    return root @ root.T


def covariance_root(hessian: Array) -> Array:
    """Return R with R R' the covariance, given the deviance's Hessian. Flat directions count as known."""
    units = (abs(hessian.diagonal()) + 1e-300) ** -0.5
    values, vectors = np.linalg.eigh(hessian * units * units[:, None])
    curved = values > 1e-7
    return units[:, None] * vectors[:, curved] * np.sqrt(2 / values[curved])
