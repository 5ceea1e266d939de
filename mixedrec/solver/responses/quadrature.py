"""Adaptive Gauss-Hermite quadrature, where one factor with a few effects makes the levels independent.

With G = L L' and a level's effects b = L u, the grid in u is centred and scaled by the working Gaussian
model. Each row's new site has the mean slope and curvature of its log-likelihood over the grid, so the next
solve is a Newton step for beta on the true likelihood. The slope of the deviance in G is

    L^-T (sum over levels of I - E[u u']) L^-1.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from mixedrec.solver.likelihood.solution import Solution
from mixedrec.solver.linalg.blocks import identity, invert, times, times_shared
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.responses.discrete import Discrete
from mixedrec.solver.responses.nodes import normal_grids
from mixedrec.solver.responses.sites import Piece, Totals
from mixedrec.solver.rows import Array, entries

# Nodes along each axis, by the number of effects. A level takes the next grid once the variance of a row's
# eta passes one of `_VARIANCES`, since the wider a posterior is, the less it is normal.
_NODES = {1: (5, 9, 17, 31, 61), 2: (4, 6, 9, 13, 19), 3: (3, 4, 6, 8, 10)}
_VARIANCES = (0.02, 0.15, 0.6, 2.5)
# The information is a small difference of large terms, and with fewer nodes a level's skew distorts it.
_FEWEST_FOR_INFORMATION = 6
# A zero variance is raised to this share of the noise in a level's mean, so that L has an inverse.
_LEAST_SIGNAL = 1e-8


def suits_quadrature(problem: Problem) -> bool:
    return len(problem.all_factors) == 1 and problem.factors[0].width in _NODES


class Quadrature:
    """``with_information`` also adds up the information about beta, at G and the extras as they are."""

    def __init__(self, solution: Solution, level_weight: Array, with_information: bool = False) -> None:
        problem = solution.problem
        values, axes = problem.parameters.eigen(solution.relative)
        self._root = root = axes * np.sqrt(np.maximum(values, _LEAST_SIGNAL / level_weight))
        own = times_shared(times_shared(problem.sums.zz[0], root).mT, root)
        covariances, self.log_determinant = invert(own + identity(len(root)))
        self._spreads = np.sqrt(covariances) if len(root) == 1 else np.linalg.cholesky(covariances)
        self._centres = solution.residual_scores[0][:, :, 0] @ root
        self._nodes = tuple(
            max(count, _FEWEST_FOR_INFORMATION * with_information) for count in _NODES[len(root)]
        )
        self._to_fixed = problem.scaling.mixing[:-1, : problem.n_fixed * with_information]

    def empty_totals(self) -> list[Array]:
        return [np.zeros((size, size)) for size in (len(self._root), self._to_fixed.shape[1])]

    def renew(
        self, piece: Piece, memory: Any, family: Discrete, damping: float, totals: Totals
    ) -> tuple[float, Any]:
        from mixedrec.solver.responses.kernels import integrate_levels

        _, codes, values = entries(piece.z[0])
        starts = np.flatnonzero(np.diff(codes, prepend=-1, append=-1)) if memory is None else memory
        loadings = self._root if values is None else values @ self._root
        loadings = np.ascontiguousarray(times(loadings[:, None], self._spreads[codes])[:, 0])
        widest = np.maximum.reduceat(np.vecdot(loadings, loadings), starts[:-1])
        own = (np.ascontiguousarray(each[codes[starts[:-1]]]) for each in (self._centres, self._spreads))
        levels = starts, np.searchsorted(_VARIANCES, widest), loadings, *own
        grids = normal_grids(self._nodes, len(self._root))
        sums = totals.scores, *totals.own
        return integrate_levels(
            *family.table, piece.rows, levels, grids, piece.x @ self._to_fixed, damping, sums
        ), starts

    def slope(self, totals: Totals) -> Array:
        """Return the derivative of the deviance in G."""
        inverse = np.linalg.inv(self._root)
        return inverse.T @ (len(self._centres) * identity(len(inverse)) - totals.own[0]) @ inverse
