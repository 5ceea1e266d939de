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
_BEYOND_DOUBT = 10.0
_SCAN_POINTS = 24
_RIVAL_REACH = 10.0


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


def one_step_reach(problem: Problem) -> float:
    """Return the Newton decrement from which one step ends near the optimum.

    The more levels there are, the nearer to quadratic is the deviance.
    """
    return max(8.0, min(factor.n_levels for factor in problem.factors) ** 0.5 / 2)


def may_have_rival_peak(point: Point) -> bool:
    """Whether the data are uneven, and either few or too few to pin down some variance."""
    problem = point.problem
    if all(np.ptp(zz, axis=0).max() <= 1e-9 * zz.max() for zz in problem.sums.zz):
        return False
    if sum(factor.n_levels for factor in problem.factors) <= _ALWAYS_SEARCHED_LEVELS:
        return True
    if problem.parameters.width == len(problem.factors):
        return any(_second_dip(point, factor) for factor in range(len(problem.factors)))
    return point.clarity < _WELL_DETERMINED


def _second_dip(point: Point, factor: int) -> bool:
    """Scan one variance as if the factor's levels were independent, which takes no factorisation.

    Adding d to the variance of a level with information m and score a adds log(1 + d m) to log|V|, and
    takes d a^2 / (1 + d m) from the penalised sum of squares.
    """
    here = point.relative[factor, factor]
    if here**2 * point.information[factor, factor] / 2 > _BEYOND_DOUBT**2:
        return False
    information = point.system.levels(factor).information[:, 0, 0]
    grid = np.geomspace(0.02 / point.problem.sums.zz[factor].max(), 100 * max(here, 1), _SCAN_POINTS)
    changes = np.append(0, grid) - here
    growth = np.maximum(1 + changes[:, None] * information, 1e-12)
    taken = changes * ((1 / growth) @ point.residual_scores[factor][:, 0, 0] ** 2) / point.penalised_rss
    rise = np.log(growth).sum(axis=1) + point.df * np.log(np.maximum(1 - taken, 1e-12))
    # The scan is rough, so a stretch that merely levels off within reach also counts.
    outward = np.where(changes[1:] + changes[:-1] > 0, 1, -1) * np.diff(rise)
    distance = abs(changes[1:] + changes[:-1]) / 2 * np.sqrt(abs(point.information[factor, factor]) / 2)
    within_reach = np.minimum(rise[1:], rise[:-1]) < _RIVAL_REACH
    return bool((within_reach & (distance > 1) & ((outward < 0) | (rise[1:] < 0.25))).any())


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
