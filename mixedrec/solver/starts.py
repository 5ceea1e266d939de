"""Where the search begins."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mixedrec.solver.criterion import Point
from mixedrec.solver.problem import Problem
from mixedrec.solver.rows import Array

# A variance this many standard errors from zero rests on too many levels for a rival peak.
_WELL_DETERMINED = 4.0
_ALWAYS_SEARCHED_LEVELS = 150
_RANDOM_STARTS = 4


def moment_start(problem: Problem) -> Array:
    """Return a diagonal G from a one-way analysis of variance for each effect."""
    sums, n = problem.sums, problem.n_rows
    total = sums.tt[-1, -1] / n
    variances = []
    for zz, zt in zip(sums.zz[: len(problem.factors)], sums.zt, strict=False):
        weight = zz.diagonal(axis1=1, axis2=2)
        used = weight > 1e-9 * weight.max()
        between = (zt[:, :, -1] ** 2 / np.where(used, weight, np.inf)).sum(axis=0)
        levels = used.sum(axis=0)
        variances.append((between - levels * total) / np.maximum(n - levels, 1))
    variance = np.maximum(np.concatenate(variances), 0)
    residual = max(total - variance.sum(), total / 8)
    return np.diag(np.maximum(variance / residual, 0.1 / problem.level_weight))


def may_have_rival_peak(point: Point) -> bool:
    """Whether the data are uneven, and either few or too few to pin down some variance."""
    problem = point.problem
    if all(np.ptp(zz, axis=0).max() <= 1e-9 * zz.max() for zz in problem.sums.zz):
        return False
    if sum(factor.n_levels for factor in problem.factors) <= _ALWAYS_SEARCHED_LEVELS:
        return True
    values, axes = problem.parameters.eigen(point.relative)
    pieces = problem.parameters.pack(axes.T[:, :, None] * axes.T[:, None, :]) * values[:, None]
    return np.vecdot(pieces @ point.information, pieces).min() / 2 < _WELL_DETERMINED**2


def other_starts(problem: Problem, found: Array) -> Iterator[Array]:
    """Yield starts spread over the sizes and directions at which other peaks turn up."""
    parameters = problem.parameters
    heaviest = np.concatenate([zz.diagonal(axis1=1, axis2=2).max(axis=0) for zz in problem.sums.zz])
    small = 0.05 / heaviest[: parameters.width]
    large = 4 * np.maximum(found.diagonal(), 1)
    yield np.diag(small)
    yield np.diag(large)
    if parameters.width == 1:
        return
    for index in range(parameters.width):
        yield np.diag(np.where(np.arange(parameters.width) == index, large, small))
    rng = np.random.default_rng(0)
    for _ in range(_RANDOM_STARTS if parameters.size > parameters.width else 0):
        root = np.tril(parameters.matrix(rng.normal(size=parameters.size)))
        root *= np.sqrt(small * (large / small) ** rng.uniform(size=parameters.width))
        yield root @ root.T
