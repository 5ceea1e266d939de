"""Where the search begins."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mixedrec.solver.likelihood.criterion import Point
from mixedrec.solver.likelihood.newton import eigenvalue_precisions
from mixedrec.solver.likelihood.rehearsal import rehearse
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.rows import Array

# Rival peaks turn up where a factor has few levels. With slopes they also do where a variance is within a few
# standard errors of zero, or the heaviest level outweighs the median one several times.
# `python -m benchmarks.peaks` counts what these rules and the scan miss.
_FEW_LEVELS, _MANY_LEVELS, _MOST_LEVELS_REHEARSED = 12, 50, 20_000
_WELL_DETERMINED, _BEYOND_DOUBT = 2.5, 10.0  # standard errors from zero
_LOPSIDED = 10.0
_RANDOM_STARTS = 4
_SCAN_POINTS = 24
_MOST_LEVELS_SCANNED = 2000
# A scan holds the other variances, so a dip this far above the optimum's deviance may yet end below it.
_RIVAL_REACH = 10.0
# With several factors, a scan may find the optimum's own dip a little aside, and this much too low.
_MISPLACED = -2.0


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


def other_starts(point: Point, widely: bool, stalled: bool) -> Iterator[Array]:
    """Yield starts from which a higher peak than ``point`` may be reached.

    Any dip in a scan of one variance gives one. Data of a kind that has rival peaks, or a ``stalled``
    descent, get many more. With many levels those are rehearsed first. With few, all are yielded, if
    evaluations are cheap enough to search ``widely``.
    """
    problem, parameters = point.problem, point.problem.parameters
    doubtful = stalled
    if not doubtful and all(np.ptp(zz, axis=0).max() <= 1e-9 * zz.max() for zz in problem.sums.zz):
        return
    values, axes, precisions = eigenvalue_precisions(point, parameters)
    certainty = values * precisions
    for factor, span in enumerate(parameters.factors):
        for index in range(span.start, span.stop):
            changes, rise = _scan(point, factor, axes[span, index], values[index])
            dips = np.flatnonzero(np.diff(np.sign(np.diff(rise, prepend=np.inf, append=np.inf))) == 2)
            at = int(np.flatnonzero(changes == 0)[0])
            for dip in dips[rise[dips] < _RIVAL_REACH]:
                if rise[min(at, dip) : max(at, dip) + 1].max() <= 0 and rise[dip] > _MISPLACED:
                    continue  # the optimum's own dip
                doubtful = True
                yield point.relative + 0.999 * changes[dip] * np.outer(axes[:, index], axes[:, index])
            # A rough scan may hide a dip at zero.
            doubtful |= certainty[index] > 0.5 and rise[0] < 0.25
    fewest = min(factor.n_levels for factor in problem.factors)
    doubtful |= fewest < _FEW_LEVELS
    if not doubtful and parameters.width > len(problem.factors):
        lopsided = any(counts.max() > _LOPSIDED * np.median(counts) for counts in problem.sums.counts)
        doubtful = certainty.min() < (_BEYOND_DOUBT if lopsided else _WELL_DETERMINED)
    if doubtful and fewest >= _MANY_LEVELS and not stalled:
        for factor, own in enumerate(problem.factors):
            if own.width > 1 and own.n_levels <= _MOST_LEVELS_REHEARSED:
                yield from rehearse(point, factor, np.array(list(_spread_starts(problem, point.relative))))
    elif doubtful and widely:
        yield from _spread_starts(problem, point.relative)


def _scan(point: Point, factor: int, axis: Array, here: float) -> tuple[Array, Array]:
    """Return changes in one variance and the deviance's rise, were the levels independent.

    Adding d to the variance of a level with information m and scores s adds log(1 + d m) to log|V|, and
    takes d s s' / (1 + d m) from T'V^-1 T. With one factor that is exact.
    """
    solution = point.solution
    information = np.einsum("lab,a,b->l", solution.system.levels(factor).information, axis, axis)
    grid = np.geomspace(0.02 / point.problem.sums.zz[factor].max(), 100 * max(here, 1), _SCAN_POINTS)
    changes = np.unique([0, here, *grid]) - here
    many = len(information) > _MOST_LEVELS_SCANNED
    if many:
        # So many levels fix beta, and those of nearly equal information can go together.
        odds = information / np.maximum(1 - here * information, 1e-12)
        bins = (16 * np.log1p(odds * grid[-1])).astype(np.intp)
        counts: Array = np.bincount(bins) * 1.0
        squares = np.bincount(bins, np.square(solution.residual_scores[factor][:, :, 0] @ axis))
        information = np.bincount(bins, information) / np.maximum(counts, 1)
        scores, gram = np.sqrt(squares)[None], np.array([[solution.penalised_rss]])
    else:
        counts, gram = np.ones(len(information)), solution.gram
        scores = np.einsum("lac,a->cl", solution.scores[factor], axis, order="C")
    if len(point.problem.factors) > 1:
        total = axis @ point.trace_samples[factor].mean(axis=0) @ axis
        information = _diluted(information, counts, here, total)
    growth = np.maximum(1 + changes[:, None] * information, 1e-12)
    grams = np.array([gram - (scores * shares) @ scores.T for shares in changes[:, None] / growth])
    whole, fixed = np.linalg.slogdet(grams)[1], np.linalg.slogdet(grams[:, :-1, :-1])[1]
    noise = (
        point.df * (whole - fixed)
        if point.criterion.held_scale is None
        else np.exp(whole - fixed) / point.scale
    )
    rise = np.log(growth) @ counts + noise + point.criterion.reml * fixed
    return changes, rise - rise[changes == 0]


def _diluted(information: Array, counts: Array, here: float, total: float) -> Array:
    """Return the levels' information as if each kept the same share of its rows, adding up to ``total``.

    It was found with other factors' effects known, and a site whose items vary has much less than that.
    """
    unexplained, share = np.maximum(1 - here * information, 1e-12), 1.0
    for _ in range(8):
        diluted = share * information / (unexplained + share * here * information)
        if (found := counts @ diluted) < total * 1.001:
            break
        slope = counts @ (diluted * (1 - here * diluted)) / found
        share *= max(max(total / found, 0) ** (1 / max(slope, 1e-3)), 0.1)
    return diluted


def _spread_starts(problem: Problem, found: Array) -> Iterator[Array]:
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
