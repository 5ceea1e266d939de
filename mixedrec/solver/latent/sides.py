"""The rows as each of the two factors sees them, and what is known of a level before its ratings are read."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from mixedrec.solver.rows import Array, Codes

N_PATTERNS = 24
# Added to each count, or the leading patterns are single users' obscure items, whose effects then run wild.
_ADDED_ROWS = 30
_SPARE_PATTERNS, _POWER_STEPS = 8, 4
# A thread's task, counted in rows. It is fixed, so that the random numbers do not depend on the threads.
_WORK_PER_PIECE, _WORK_PER_LEVEL = 2**15, 16


@dataclass(frozen=True, eq=False)
class Side:
    """The rows in the `order` of one factor's levels, each of which begins at its entry of `starts`.

    `others` are the rows' levels of the other factor, and `roots` the roots of their weights, or empty.
    """

    order: Codes
    starts: Codes
    others: Codes
    roots: Array
    counts: Codes

    @classmethod
    def of(cls, codes: Codes, n_levels: int, others: Codes, weights: Array | None) -> Side:
        n = len(codes)
        by_level = sparse.csc_array((np.ones(n, bool), codes, np.arange(n + 1)), (n_levels, n)).tocsr()
        order, starts = by_level.indices, by_level.indptr.astype(np.int64)
        roots = np.empty(0) if weights is None else np.sqrt(weights[order])
        return cls(order, starts, others[order].astype(np.int32), roots.astype(np.float32), np.diff(starts))

    def pieces(self) -> list[slice]:
        """Return runs of levels that take about equally long to draw."""
        work = np.cumsum(self.counts + _WORK_PER_LEVEL)
        count = (
            2 * int(np.clip(work[-1] // (4 * _WORK_PER_PIECE), 1, 32)) if work[-1] > _WORK_PER_PIECE else 1
        )
        cuts = np.unique([0, *work.searchsorted(work[-1] * np.arange(1, count) / count), len(work)])
        return [slice(*ends) for ends in pairwise(cuts)]

    def sums(self, values: Array) -> Array:
        """Return each level's weighted sum of `values`, which are in this side's order."""
        weighted = values * self.roots**2 if len(self.roots) else values
        totals = np.zeros(len(self.counts))
        totals[self.counts > 0] = np.add.reduceat(weighted, self.starts[:-1][self.counts > 0], dtype=float)
        return totals


def rating_patterns(first: Side, second: Side, rng: np.random.Generator) -> list[Array]:
    """Return each side's coordinates in who rated what, by subspace iteration.

    They are the leading singular vectors of the incidence matrix, with rows and columns divided by the root
    of their counts. A level's coordinates are then a shrunken mean of those of the levels that it met.
    """
    scales = [(side.counts + _ADDED_ROWS).astype(np.float32)[:, None] ** -0.5 for side in (first, second)]
    values = scales[0][:, 0].repeat(first.counts) * scales[1][first.others, 0]
    shape = len(first.counts), len(second.counts)
    matrix = sparse.csr_array((values, first.others, first.starts.astype(first.order.dtype)), shape)
    flipped = shape[0] < shape[1]
    tall = matrix.T if flipped else matrix
    basis = rng.standard_normal((min(shape), min(*shape, N_PATTERNS + _SPARE_PATTERNS)), np.float32)
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(tall.T @ (tall @ basis))[0]
    long = tall @ basis
    squares, turn = np.linalg.eigh(long.T.astype(float) @ long)
    # Where all rated all, there is no pattern but rounding.
    leading = np.flatnonzero(squares > 1e-4)[-N_PATTERNS:]
    long = long @ turn[:, leading].astype(np.float32)
    short = tall.T @ long / np.sqrt(squares[leading])
    vectors = (short, long) if flipped else (long, short)
    return [own * scale for own, scale in zip(vectors, scales, strict=True)]


def standardised(columns: Array) -> Array:
    """Return the columns that vary, with mean 0 and variance 1."""
    columns = columns.astype(float)
    spread = columns.std(axis=0)
    varying = spread > 1e-4 * abs(columns).max(axis=0)
    return (columns - columns.mean(axis=0))[:, varying] / spread[varying]
