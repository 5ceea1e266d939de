"""Where the search begins."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mixedrec.solver.criterion import Point
from mixedrec.solver.problem import Problem
from mixedrec.solver.rows import Array

# Rival peaks turn up where a factor has few levels. With slopes they also do where a variance is within a few
# standard errors of zero, or the heaviest level outweighs the median one several times.
# `python -m benchmarks.peaks` counts what these rules and the scan miss.
_WELL_DETERMINED = 2.5
_FEW_LEVELS = 12
_LOPSIDED = 10.0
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
    """Whether the data are uneven, and either of a kind that has rival peaks or show a second dip."""
    problem = point.problem
    if all(np.ptp(zz, axis=0).max() <= 1e-9 * zz.max() for zz in problem.sums.zz):
        return False
    if min(factor.n_levels for factor in problem.factors) < _FEW_LEVELS:
        return True
    if problem.parameters.width > len(problem.factors):
        lopsided = any(counts.max() > _LOPSIDED * np.median(counts) for counts in problem.sums.counts)
        if point.clarity < (_BEYOND_DOUBT if lopsided else _WELL_DETERMINED):
            return True
    parameters = problem.parameters
    values, axes = parameters.eigen(point.relative)
    return any(
        _second_dip(point, factor, axes[span, index], values[index], point.eigenvalue_precisions[index])
        for factor, span in enumerate(parameters.factors)
        for index in range(span.start, span.stop)
    )


def _second_dip(point: Point, factor: int, axis: Array, here: float, precision: float) -> bool:
    """Scan the variance along one axis as if the factor's levels were independent: that takes no solve.

    Adding d to the variance of a level with information m and scores s adds log(1 + d m) to log|V|, and
    takes d s s' / (1 + d m) from T'V^-1 T. With one factor that is exact.
    """
    if here * precision > _BEYOND_DOUBT:
        return False
    information = np.einsum("lab,a,b->l", point.system.levels(factor).information, axis, axis)
    grid = np.geomspace(0.02 / point.problem.sums.zz[factor].max(), 100 * max(here, 1), _SCAN_POINTS)
    changes = np.unique([0, here, *grid]) - here
    growth = np.maximum(1 + changes[:, None] * information, 1e-12)
    scores = np.einsum("lac,a->cl", point.scores[factor], axis, order="C")
    grams = np.array([point.gram - (scores * shares) @ scores.T for shares in changes[:, None] / growth])
    whole, fixed = np.linalg.slogdet(grams)[1], np.linalg.slogdet(grams[:, :-1, :-1])[1]
    rise = np.log(growth).sum(axis=1) + point.df * (whole - fixed - np.log(point.penalised_rss))
    rise += point.criterion.reml * (fixed - point.fixed_log_determinant)
    dips = np.diff(np.sign(np.diff(rise, prepend=np.inf, append=np.inf))) == 2
    # With more factors the scan is rough: its one dip may be misplaced, or one at zero may not show.
    doubtful = rise.min() < -2 or (here * precision > 0.5 and rise[0] < 0.25)
    return bool(doubtful or np.count_nonzero(dips & (rise < _RIVAL_REACH)) > 1)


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
    values, axes = parameters.eigen(found)
    for term in parameters.terms:
        if term.stop - term.start > 1 and values[term.stop - 1] > small[term].max():
            faintest = axes[:, term.stop - 1]
            yield found - 0.999 * values[term.stop - 1] * np.outer(faintest, faintest)
    for index in range(parameters.width):
        yield np.diag(np.where(np.arange(parameters.width) == index, large, small))
    rng = np.random.default_rng(0)
    for _ in range(_RANDOM_STARTS if parameters.size > parameters.width else 0):
        root = np.tril(parameters.matrix(rng.normal(size=parameters.size)))
        root *= np.sqrt(small * (large / small) ** rng.uniform(size=parameters.width))
        yield root @ root.T
