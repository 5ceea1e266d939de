"""From a problem with two crossed intercepts to the estimates of the model with a low-rank term."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from mixedrec.memory import require_memory
from mixedrec.progress import progress_bar
from mixedrec.solver.latent.averages import Averages
from mixedrec.solver.latent.chain import Chain
from mixedrec.solver.latent.prior import Prior
from mixedrec.solver.latent.sides import N_PATTERNS, Side, rating_patterns, standardised
from mixedrec.solver.latent.start import additive_start
from mixedrec.solver.latent.taste import NORMAL_LIMITS, Taste
from mixedrec.solver.latent.wild import WildRows
from mixedrec.solver.linalg.blocks import square_root
from mixedrec.solver.parallel.threads import blas_threads
from mixedrec.solver.problem.identifiability import check_identified
from mixedrec.solver.problem.problem import Problem
from mixedrec.solver.rows import Array, Codes, Rows, entries, random_part

_WARM_UP_SHARE = 0.15
# The residuals' shape is read from at most this many rows, and counts as much as the normal's at the second.
_MOST_FOR_SHAPE, _EVEN_FOR_SHAPE = 100_000, 2000


@dataclass(frozen=True, eq=False)
class LatentEstimates:
    """Posterior means and errors, in the user's units. Tuples have an entry for each factor.

    Attributes
    ----------
    beta, fixed_root
        For the columns of X in ``problem.scaling.kept``; R R' is the covariance of beta.
    scale, variances
        The residual variance at weight 1, and that of each factor's effects.
    effects, counts, own_variances, shared
        By level. With standard normal s, beta has the error R s[:p], and an effect `shared` s plus its own.
    """

    beta: Array
    fixed_root: Array
    scale: float
    variances: tuple[float, ...]
    effects: tuple[Array, ...]
    counts: tuple[Codes, ...]
    own_variances: tuple[Array, ...]
    shared: tuple[Array, ...]
    taste: Taste
    sweeps: int


def default_rank(n_rows: int, sizes: Sequence[int]) -> int:
    """Spare dimensions cost only time, since the prior shrinks them. Many rows per level can fill more."""
    # With the bias and the response, these make 16 and 32 columns, which BLAS multiplies fastest.
    return min(30 if n_rows >= max(500_000, 50 * sum(sizes)) else 14, min(sizes) - 1)


def default_sweeps(n_rows: int) -> int:
    """Small data get more, since they cost little and leave more in doubt."""
    return int(np.clip(2e6 / n_rows, 90, 400))


def fit_latent(
    problem: Problem, rows: Rows, rank: int | None = None, sweeps: int | None = None, seed: int = 0
) -> LatentEstimates:
    """Sample the posterior. `rows` are the problem's, and X must begin with the intercept."""
    check_identified(problem)
    n, sizes, scaling = len(rows), [factor.n_levels for factor in problem.factors], problem.scaling
    rank = default_rank(n, sizes) if rank is None else min(rank, min(sizes) - 1)
    sweeps = default_sweeps(n) if sweeps is None else sweeps
    needed = (60 + 12 * problem.n_fixed) * n + sum(sizes) * (60 * rank + 30 * N_PATTERNS) + 2000 * rank**2
    require_memory(needed, "The latent factors", "Lower rank=, or fit fewer rows.")
    with blas_threads(False):
        codes, weights = [entries(z)[1] for z in rows.z], scaling.weights(rows)
        sides = [Side.of(codes[s], sizes[s], codes[1 - s], weights) for s in (0, 1)]
        traits = [_Traits.of(rows.x, scaling.kept, side) for side in sides]
        patterns = rating_patterns(sides[0], sides[1], np.random.default_rng(seed))
        priors = [
            Prior([standardised(own), standardised(np.log1p(side.counts)[:, None]), standardised(t.basis)])
            for own, side, t in zip(patterns, sides, traits, strict=True)
        ]
        columns = (scaling.columns(rows) * np.sqrt(n)).astype(np.float32)
        y = columns[-1] * (1 if scaling.triangle[-1, -1] > 0 else -1)
        tied = float(np.mean(rows.y == np.median(rows.y)))
        wild = WildRows(sides, codes, y, None if weights is None else np.sqrt(weights), tied)
        chain = Chain(sides, priors, wild, columns[: -1 if problem.n_fixed > 1 else 0], rank, seed)
        averages = Averages(chain, [own.basis for own in traits])
        for sweep in progress_bar(range(sweeps), desc="Sampling", unit="sweep"):
            chain.sweep()
            if sweep >= _WARM_UP_SHARE * sweeps:
                averages.add()
        found = _estimates(problem, wild.sd, averages, traits, tuple(side.counts for side in sides), sweeps)
        if (excess := wild.sd * wild.excess).any():
            found = _with_excess(found, problem, sides, codes, columns[:-1], excess, weights)
        limits = _error_limits(found, rows[:: -(-n // _MOST_FOR_SHAPE)], scaling.kept)
    return replace(found, taste=replace(found.taste, error_limits=limits))


def _with_excess(
    found: LatentEstimates,
    problem: Problem,
    sides: Sequence[Side],
    codes: Sequence[Codes],
    x: Array,
    excess: Array,
    weights: Array | None,
) -> LatentEstimates:
    """Add an additive fit of the wild rows' excess, so a skewed response keeps its means and variance."""
    scaling, n = problem.scaling, problem.n_rows
    unit = abs(scaling.triangle[-1, -1]) / np.sqrt(n)
    slopes = x @ (excess if weights is None else excess * weights) / n
    left = excess - slopes @ x
    spread = float(np.sqrt(np.average(left**2, weights=weights)))
    sd, biases = additive_start(sides, codes, (left / spread).astype(np.float32))
    noise, effects = unit * spread * sd, [unit * spread * sd * own for own in biases]
    mixing = scaling.mixing[scaling.kept, :-1]
    root = np.linalg.cholesky(found.fixed_root @ found.fixed_root.T + noise**2 * mixing @ mixing.T)
    return replace(
        found,
        beta=found.beta + unit * np.sqrt(n) * mixing @ slopes,
        fixed_root=root * np.where(found.fixed_root.diagonal() < 0, -1, 1),  # the signs that `shared` has
        scale=found.scale + float(noise**2 * scaling.mean_weight),
        effects=tuple(old + new for old, new in zip(found.effects, effects, strict=True)),
        variances=tuple(
            old + float(np.mean(new * (new + 2 * own)))
            for old, own, new in zip(found.variances, found.effects, effects, strict=True)
        ),
    )


def _error_limits(found: LatentEstimates, rows: Rows, kept: Codes) -> Array:
    """Ratings have a few values and two ends, so normal limits can miss their coverage by a few points."""
    residuals = rows.y_less_offset - rows.x[:, kept] @ found.beta - found.taste.linear(rows)
    for z, effects in zip(rows.z, found.effects, strict=True):
        residuals -= random_part(z, effects[:, None])
    sizes = abs(residuals) * (1.0 if rows.weights is None else np.sqrt(rows.weights))
    own = np.quantile(sizes / np.sqrt(np.mean(sizes**2)), special.erf(NORMAL_LIMITS / np.sqrt(2)))
    # A new rating's error also holds the unresolved taste, which is about normal.
    noise = found.scale / (1.0 if rows.weights is None else rows.weights.mean())
    trust = noise / (noise + found.taste.unresolved) * len(rows) / (len(rows) + _EVEN_FOR_SHAPE)
    return NORMAL_LIMITS + trust * (own - NORMAL_LIMITS)


@dataclass(frozen=True, eq=False)
class _Traits:
    """The columns of X that never vary within a level: a `basis` (levels, m), and its map to beta (p, m)."""

    basis: Array
    to_beta: Array

    @classmethod
    def of(cls, x: Array, kept: Codes, side: Side) -> _Traits:
        firsts = side.order[np.minimum(side.starts[:-1], len(side.order) - 1)]
        own = [0] + [
            place
            for place, column in enumerate(kept[1:], 1)
            if np.array_equal(x[firsts, column].repeat(side.counts), x[side.order, column])
        ]
        basis, triangle = np.linalg.qr(x[firsts][:, kept[own]])
        return cls(basis, np.eye(len(kept))[:, own] @ np.linalg.inv(triangle))


def _estimates(
    problem: Problem,
    sd: float,
    averages: Averages,
    traits: Sequence[_Traits],
    counts: tuple[Codes, ...],
    sweeps: int,
) -> LatentEstimates:
    scaling, p, count = problem.scaling, problem.n_fixed, averages.count
    spread, mixing = scaling.triangle[-1, -1], scaling.mixing[scaling.kept]
    unit = sd * abs(spread) / np.sqrt(problem.n_rows)
    to_beta = np.hstack(
        [sd * abs(spread) * mixing[:, : p if p > 1 else 0], *(unit * own.to_beta for own in traits)]
    )
    effects = [unit * own[0] / count for own in averages.biases]
    squares = [unit**2 * own[1] / count for own in averages.biases]
    own_variances = [np.maximum(square - mean**2, 0) for square, mean in zip(squares, effects, strict=True)]
    variances = [
        float(own.sum() / max(len(own) - t.basis.shape[1], 1)) for own, t in zip(squares, traits, strict=True)
    ]

    # The levels are a sample, which adds to the error of beta what it takes from that of their effects.
    drawn = np.cov(averages.drawn, rowvar=False)
    loadings = [to_beta @ square_root(drawn[None])[0]]
    loadings += [np.sqrt(variance) * own.to_beta for variance, own in zip(variances, traits, strict=True)]
    turn, triangle = np.linalg.qr(np.hstack(loadings).T, "complete")
    turns = np.split(turn, np.cumsum([own.shape[1] for own in loadings[:-1]]))[1:]
    shared = [-np.sqrt(variances[s]) * traits[s].basis @ turns[s] for s in (0, 1)]
    return LatentEstimates(
        beta=to_beta @ np.mean(averages.expected, axis=0) - spread * mixing[:, -1],
        fixed_root=triangle[:p].T,
        scale=float(unit**2 * averages.noise / count * scaling.mean_weight),
        variances=tuple(variances),
        effects=tuple(effects),
        counts=counts,
        own_variances=tuple(own_variances),
        shared=tuple(shared),
        taste=_taste(averages, unit, effects, own_variances, counts),
        sweeps=sweeps,
    )


def _taste(
    averages: Averages,
    unit: float,
    effects: Sequence[Array],
    doubts: Sequence[Array],
    counts: Sequence[Codes],
) -> Taste:
    means, variances, unseen_effects, unseen_covariances = [], [], [], []
    for s in (0, 1):
        mean = averages.means[s].astype(float) * np.sqrt(unit) / averages.count
        variance = np.maximum(averages.squares[s].astype(float) * unit / averages.count - mean**2, 0)
        # A level that the data missed is most like those that they nearly missed.
        likeness = 1 / np.maximum(counts[s], 1)
        likeness /= likeness.sum()
        vectors = np.c_[effects[s], mean]
        centre = likeness @ vectors
        covariance = np.cov(vectors, rowvar=False, aweights=likeness, ddof=0)
        covariance += np.diag(likeness @ np.c_[doubts[s], variance])
        means.append(np.vstack([mean, centre[1:]]))
        variances.append(np.vstack([variance, covariance.diagonal()[1:]]))
        unseen_effects.append(float(centre[0]))
        unseen_covariances.append(covariance)
    spreads = [(mean[:-1].T * n / n.sum()) @ mean[:-1] for mean, n in zip(means, counts, strict=True)]
    explained, whole = float(np.vdot(*spreads)), float(unit**2 * averages.taste / averages.count)
    parts = tuple(means), tuple(variances), tuple(unseen_effects), tuple(unseen_covariances)
    none_folded = tuple(own[None][:0] for own in unseen_covariances)
    return Taste(*parts, none_folded, explained, max(whole - explained, 0.0), NORMAL_LIMITS)
