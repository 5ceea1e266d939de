"""The cross-products that grow with the rows, held in shards.

Z1 is the eliminated factor and Zr the rest, with q columns in all. N = Z1'W Zr has a block for each pair
of levels that share a row; for two intercepts it is the matrix of counts. The links are Zr'W Zr without
its per-level diagonal blocks. A shard holds both for a range of Z1's levels, so a product with either
is a sum over shards.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import sparse

from mixedrec.solver.blocks import by_level, flat, times
from mixedrec.solver.rows import Array, Codes, Factor, FactorRows, Membership, Rows, as_matrix, entries
from mixedrec.solver.scaling import Scaling
from mixedrec.solver.shards import RowShards

_PAIRS_PER_PIECE = 2**16


@dataclass(frozen=True)
class Pairs:
    """One factor's part of N in one shard, and its transpose.

    For `Coupling.diagonal`, scalar entries also come ``squared``. Otherwise ``blocks`` holds the entries
    (pairs, k1, k), and the two levels of each pair.
    """

    matrix: sparse.csr_array
    transposed: sparse.csc_array
    squared: sparse.csc_array | None = None
    blocks: tuple[Array, Codes, Codes] | None = None


@dataclass(frozen=True)
class Shard:
    """N and the links for the eliminated levels from ``first`` on. ``spans`` places each part in Zr."""

    first: int
    parts: tuple[Pairs, ...]
    spans: tuple[slice, ...]
    links: sparse.csr_array | None


class Coupling:
    """Products with N and the links. Arrays on Z1 are (levels, k, c), and those on Zr are (q, c)."""

    def __init__(
        self, rows: RowShards, factors: Sequence[Factor], scaling: Scaling, eliminated: int, counts: Codes
    ) -> None:
        self.rest = [index for index in range(len(factors)) if index != eliminated]
        self.shapes = [(factors[index].n_levels, factors[index].width) for index in self.rest]
        edges = list(accumulate((levels * k for levels, k in self.shapes), initial=0))
        self.spans = tuple(slice(a, b) for a, b in pairwise(edges))
        self.size = edges[-1]
        self.width = factors[eliminated].width
        placed, bounds = rows.by_level(eliminated, counts)
        self._ranges = list(pairwise(bounds))
        self.shards = placed.derive(_build, factors, scaling, eliminated, self.spans, each=self._ranges)
        self.n_entries = self.shards.sum(_count_entries)

    def split(self, columns: Array) -> list[Array]:
        """View an array on Zr as one (levels, k, c) stack per factor."""
        c = columns.shape[1]
        return [columns[span].reshape(*shape, c) for span, shape in zip(self.spans, self.shapes, strict=True)]

    @staticmethod
    def join(stacks: Sequence[Array]) -> Array:
        return flat(stacks[0]) if len(stacks) == 1 else np.concatenate([flat(stack) for stack in stacks])

    def times(self, stacks: Sequence[Array], columns: Array) -> Array:
        """Multiply an array on Zr by a block-diagonal matrix."""
        return self.join([times(a, b) for a, b in zip(stacks, self.split(columns), strict=True)])

    def forward(self, v: Array) -> Array:
        """Return N v."""
        return np.concatenate(self.shards.map(_forward, np.ascontiguousarray(v))).reshape(
            -1, self.width, v.shape[1]
        )

    def backward(self, w: Array, v: Array | None = None) -> Array:
        """Return N'w, plus links v if given."""
        return self.shards.sum(_backward, v, each=self._each(w))

    def through(self, shrink: Array, v: Array) -> Array:
        """Return (links - N'KN) v, for K = ``shrink``."""
        return self.shards.sum(_through, v, each=self._each(shrink))

    def diagonal(self, shrink: Array) -> list[Array]:
        """Return the per-level diagonal blocks of N'KN for each factor."""
        return self.shards.sum(_diagonal, each=self._each(shrink))

    def lookup(self, rows: Codes, columns: Codes) -> Array:
        """Return N[rows, columns], entry by entry."""
        return self.shards.sum(_lookup, rows, columns, self.width)

    def gather(self) -> tuple[sparse.csr_array, sparse.coo_array | None]:
        """Return N and the links whole. The k rows of a level have the same pattern, zeros included."""
        matrices, links = zip(*self.shards.map(_whole), strict=True)
        matrix = matrices[0] if len(matrices) == 1 else sparse.vstack(matrices, format="csr")
        return matrix, None if links[0] is None else sum(links[1:], links[0]).tocoo()

    def _each(self, stack: Array) -> list[tuple]:
        return [(stack[a:b],) for a, b in self._ranges]


def sum_pairs(
    first: Codes, second: Codes, shape: tuple[int, int], values: Array | None
) -> tuple[Array, Codes, Codes]:
    """Add up ``values`` (n, ...), or count rows, for each distinct pair of codes; return CSR's arrays."""
    shape = int(shape[0]), int(shape[1])
    keys: Codes = first.astype(np.uint32 if shape[0] * shape[1] < 2**32 else np.int64)
    keys *= shape[1]
    np.add(keys, second, out=keys, casting="unsafe")
    if values is None:
        keys.sort()
    else:
        order = keys.argsort()
        keys, values = keys[order], values[order]
    repeated = keys[1:] == keys[:-1]
    if repeated.any():
        starts = np.flatnonzero(np.concatenate([[True], ~repeated]))
        values = (
            np.diff(starts, append=len(keys)) * 1.0 if values is None else np.add.reduceat(values, starts)
        )
        keys = keys[starts]
    index = np.int32 if len(keys) < 2**31 else np.int64
    row_keys = np.arange(shape[0] + 1, dtype=keys.dtype) * shape[1]
    indptr: Codes = keys.searchsorted(row_keys).astype(index)
    keys -= row_keys[:-1].repeat(np.diff(indptr))
    indices: Codes = keys.astype(index)
    del keys
    return np.ones(len(indices)) if values is None else values, indices, indptr


def rows_in_range(z: FactorRows, first: int, last: int) -> slice | Any:
    """Select the rows whose level lies in [first, last)."""
    assert isinstance(z, Membership)
    inside = z.codes < last
    if first:
        inside &= z.codes >= first
    return slice(None) if inside.all() else np.flatnonzero(inside)


def _build(
    rows: Rows,
    first: int,
    last: int,
    factors: Sequence[Factor],
    scaling: Scaling,
    eliminated: int,
    spans: tuple[slice, ...],
) -> Shard:
    inside = rows_in_range(rows.z[eliminated], first, last)
    weights = None if rows.weights is None else rows.weights[inside] / scaling.mean_weight
    rest = [scaling.whiten(index, z[inside]) for index, z in enumerate(rows.z)]
    del inside
    others = list(factors)
    _, codes, own = entries(rest.pop(eliminated))
    del others[eliminated]
    if first:
        codes = codes - first
    if weights is not None:
        own = weights[:, None] if own is None else own * weights[:, None]
    parts = tuple(
        _pairs(codes, own, z, (last - first, f.n_levels)) for z, f in zip(rest, others, strict=True)
    )
    linked = len(rest) > 1 or not isinstance(rest[0], Membership)
    return Shard(first, parts, spans, _links(rest, others, weights) if linked else None)


def _pairs(codes: Codes, own: Array | None, z: FactorRows, shape: tuple[int, int]) -> Pairs:
    at, levels, values = entries(z)
    products: Any = None
    if own is not None or values is not None:
        products = (1.0 if own is None else own[at, :, None]) * (
            1.0 if values is None else values[:, None, :]
        )
    data, indices, indptr = sum_pairs(codes[at], levels, shape, products)
    if data.shape[1:] in ((), (1, 1)):
        matrix = sparse.csr_array((data.ravel(), indices, indptr), shape=shape)
        transposed = matrix.T
        unit = products is None and len(indices) == len(levels)
        squared = transposed if unit else sparse.csc_array((data.ravel() ** 2, indices, indptr), shape[::-1])
        return Pairs(matrix, transposed, squared)
    matrix = sparse.bsr_array((data, indices, indptr), (shape[0] * data.shape[1], shape[1] * data.shape[2]))
    matrix = matrix.tocsr()
    return Pairs(
        matrix, matrix.T, blocks=(by_level(data), np.arange(shape[0]).repeat(np.diff(indptr)), indices)
    )


def _links(rest: list[FactorRows], factors: list[Factor], weights: Array | None) -> sparse.csr_array:
    matrices = [as_matrix(z, f.n_levels) for z, f in zip(rest, factors, strict=True)]
    grid: list[list] = [[None] * len(rest) for _ in rest]
    for a, left in enumerate(matrices):
        weighted = (left if weights is None else sparse.diags_array(weights) @ left).T.tocsr()
        grid[a][a] = sparse.csr_array((left.shape[1], left.shape[1]))
        if not isinstance(rest[a], Membership):
            above = sparse.triu(weighted @ left, 1)
            grid[a][a] = above + above.T
        for b in range(a):
            grid[a][b] = weighted @ matrices[b]
            grid[b][a] = grid[a][b].T
    return sparse.block_array(grid, format="csr")


def _count_entries(shard: Shard) -> int:
    return sum(part.matrix.nnz for part in shard.parts) + (0 if shard.links is None else shard.links.nnz)


def _forward(shard: Shard, v: Array) -> Array:
    total = shard.parts[0].matrix @ v[shard.spans[0]]
    for part, span in zip(shard.parts[1:], shard.spans[1:], strict=True):
        total += part.matrix @ v[span]
    return total


def _backward(shard: Shard, w: Array, v: Array | None) -> Array:
    columns = np.ascontiguousarray(flat(w))
    totals = [part.transposed @ columns for part in shard.parts]
    total = totals[0] if len(totals) == 1 else np.concatenate(totals)
    if v is not None and shard.links is not None:
        total += shard.links @ v
    return total


def _through(shard: Shard, shrink: Array, v: Array) -> Array:
    return _backward(shard, times(-shrink, _forward(shard, v).reshape(*shrink.shape[:2], v.shape[1])), v)


def _diagonal(shard: Shard, shrink: Array) -> list[Array]:
    blocks = []
    for part in shard.parts:
        if part.squared is not None:
            blocks.append((part.squared @ shrink.ravel())[:, None, None])
            continue
        assert part.blocks is not None
        data, owners, levels = part.blocks
        k = data.shape[2]
        total = np.zeros((k, k, part.matrix.shape[1] // k))
        for start in range(0, len(owners), _PAIRS_PER_PIECE):
            piece = slice(start, start + _PAIRS_PER_PIECE)
            own = shrink.transpose(1, 2, 0).take(owners[piece], axis=2).transpose(2, 0, 1)
            products = times(data[piece].mT, times(own, data[piece]))
            for a, b in np.ndindex(k, k):
                total[a, b] += np.bincount(levels[piece], products[:, a, b], total.shape[2])
        blocks.append(total.transpose(2, 0, 1))
    return blocks


def _whole(shard: Shard) -> tuple[sparse.csr_array, sparse.csr_array | None]:
    parts = [part.matrix for part in shard.parts]
    return parts[0] if len(parts) == 1 else sparse.hstack(parts, format="csr"), shard.links


def _lookup(shard: Shard, rows: Codes, columns: Codes, width: int) -> Array:
    rows, found = rows - shard.first * width, np.zeros(len(rows))
    owned = (rows >= 0) & (rows < shard.parts[0].matrix.shape[0])
    for part, span in zip(shard.parts, shard.spans, strict=True):
        if len(inside := np.flatnonzero(owned & (columns >= span.start) & (columns < span.stop))):
            found[inside] = part.matrix[rows[inside], columns[inside] - span.start]
    return found
