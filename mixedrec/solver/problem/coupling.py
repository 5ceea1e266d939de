"""The cross-products that grow with the rows, held in shards.

Z1 is the eliminated factor and Zr the rest, with q columns in all. N = Z1'W Zr has a block for each pair
of levels that share a row; for two intercepts it is the matrix of counts. The links are Zr'W Zr without
its per-level diagonal blocks. A shard holds both for a range of Z1's levels, so a product with either
is a sum over shards.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations_with_replacement, pairwise

import numpy as np
from scipy import sparse

from mixedrec.solver.linalg.blocks import flat, times
from mixedrec.solver.parallel.shards import RowShards
from mixedrec.solver.problem.pairs import Pairs, Pattern, cross, cross_several, pair_keys, pattern_of
from mixedrec.solver.problem.scaling import Scaling
from mixedrec.solver.rows import Array, Codes, Factor, FactorRows, Membership, Rows, entries


@dataclass(frozen=True, kw_only=True)
class SortedRows(Rows):
    """One shard's rows in the order of N's entries, with the patterns that spare any further sorting.

    They are those of the eliminated levels in ``levels``. ``source`` is their place among the rows
    that the shard was cut from, which in one process are all the model's.
    """

    levels: range
    patterns: dict[tuple[int, int], Pattern]
    source: Codes


@dataclass(frozen=True)
class Shard:
    """N and the links for the eliminated levels from ``first`` on.

    ``spans`` places each part in Zr. A link holds one of two mirrored blocks, by the factors' places in Zr.
    """

    first: int
    parts: tuple[Pairs, ...]
    spans: tuple[slice, ...]
    links: dict[tuple[int, int], Pairs]

    def __sizeof__(self) -> int:
        return sum(
            pairs.matrix.data.nbytes + pairs.matrix.indices.nbytes
            for pairs in (*self.parts, *self.links.values())
        )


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
        self.width, self._eliminated = factors[eliminated].width, eliminated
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

    def forward_diagonal(self, stacks: Sequence[Array]) -> Array:
        """Return the diagonal blocks of N K N', for a block-diagonal K on Zr."""
        return np.concatenate(self.shards.map(_forward_diagonal, stacks))

    def lookup(self, rows: Codes, columns: Codes) -> Array:
        """Return N[rows, columns], entry by entry."""
        return self.shards.sum(_lookup, rows, columns, self.width)

    def squared_margins(self) -> dict[tuple[int, int], Array]:
        """For each ordered pair of intercepts, the squares of Za'W Zb summed for each level of the first."""
        found = {}
        for at, factor in enumerate(self.rest):
            rows, columns = zip(*self.shards.map(_squared_margins, at), strict=True)
            found[self._eliminated, factor], found[factor, self._eliminated] = (
                np.concatenate(rows),
                np.sum(columns, axis=0),
            )
        for (a, b), link in self._links().items():
            squares = link.power(2)
            found[self.rest[a], self.rest[b]], found[self.rest[b], self.rest[a]] = (
                squares.sum(1),
                squares.sum(0),
            )
        return found

    def _links(self) -> dict[tuple[int, int], sparse.csr_array]:
        each = self.shards.map(_link_matrices)
        return {place: sum((own[place] for own in each[1:]), each[0][place]) for place in each[0]}

    def gather(self) -> tuple[sparse.csr_array, sparse.coo_array | None]:
        """Return N and the links whole, zeros included. The links may repeat a cell, once for each shard."""
        matrices, links = zip(*self.shards.map(_whole), strict=True)
        matrix = matrices[0] if len(matrices) == 1 else sparse.vstack(matrices, format="csr")
        if not links[0]:
            return matrix, None
        data, rows, columns = map(np.concatenate, zip(*(link for own in links for link in own), strict=True))
        both = (
            np.concatenate([data, data]),
            (np.concatenate([rows, columns]), np.concatenate([columns, rows])),
        )
        return matrix, sparse.coo_array(both, shape=(self.size, self.size))

    def _each(self, stack: Array) -> list[tuple]:
        return [(stack[a:b],) for a, b in self._ranges]


def _rows_in_range(rows: Rows, factor: int, first: int, last: int) -> slice | Codes:
    z = rows.z[factor]
    assert isinstance(z, Membership)
    if isinstance(rows, SortedRows):
        return slice(None)
    inside = z.codes < last
    if first:
        inside &= z.codes >= first
    return slice(None) if inside.all() else np.flatnonzero(inside)


def _crossings(
    z: Sequence[FactorRows], factors: Sequence[Factor], eliminated: int, levels: range
) -> Iterator[tuple[tuple[int, int], FactorRows, FactorRows, tuple[int, int]]]:
    """For each block of Z'WZ to hold, yield its factors' places in Zr (-1 for Z1), their Z and its shape."""
    own = z[eliminated]
    assert isinstance(own, Membership)
    sides: dict[int, tuple[FactorRows, int]] = {
        -1: (Membership(own.codes - levels.start if levels.start else own.codes, own.values), len(levels))
    }
    sides |= enumerate((z[i], factor.n_levels) for i, factor in enumerate(factors) if i != eliminated)
    for a, b in combinations_with_replacement(sides, 2):
        if not isinstance(sides[a][0], Membership):
            a, b = b, a
        if a != b or not isinstance(sides[a][0], Membership):
            yield (a, b), sides[a][0], sides[b][0], (sides[a][1], sides[b][1])


def sort_rows(rows: Rows, first: int, last: int, factors: Sequence[Factor], eliminated: int) -> SortedRows:
    """Return the rows of some eliminated levels, sorted by level and then by the next largest factor's."""
    source: Codes = np.arange(len(rows), dtype=np.uint32 if len(rows) < 2**32 else np.int64)
    source = source[_rows_in_range(rows, eliminated, first, last)]
    grouped = {i: z for i, z in enumerate(rows.z) if isinstance(z, Membership)}
    keys = grouped.pop(eliminated).codes[source] - first
    if grouped:
        second = max(grouped, key=lambda i: factors[i].n_levels)
        keys = pair_keys(keys, grouped[second].codes[source], (last - first, factors[second].n_levels))
    source = source[keys.argsort()]
    own, levels = rows[source], range(first, last)
    patterns = {
        place: pattern_of(left, right, shape)
        for place, left, right, shape in _crossings(own.z, factors, eliminated, levels)
        if isinstance(left, Membership)
    }
    return SortedRows(**vars(own), levels=levels, patterns=patterns, source=source)


def _build(
    rows: Rows,
    first: int,
    last: int,
    factors: Sequence[Factor],
    scaling: Scaling,
    eliminated: int,
    spans: tuple[slice, ...],
) -> Shard:
    inside = _rows_in_range(rows, eliminated, first, last)
    weights = scaling.weights(rows, inside)
    z = [scaling.whiten(index, own[inside]) for index, own in enumerate(rows.z)]
    del inside
    known = rows.patterns if isinstance(rows, SortedRows) else {}
    blocks = {
        place: cross(left, right, weights, shape, known.get(place))
        if isinstance(left, Membership)
        else cross_several(left, right, weights)
        for place, left, right, shape in _crossings(z, factors, eliminated, range(first, last))
    }
    return Shard(first, tuple(blocks.pop((-1, at)) for at in range(len(spans))), spans, blocks)


def _count_entries(shard: Shard) -> int:
    links = sum(link.matrix.nnz for link in shard.links.values())
    return sum(part.matrix.nnz for part in shard.parts) + 2 * links


def _forward(shard: Shard, v: Array) -> Array:
    total = shard.parts[0].matrix @ v[shard.spans[0]]
    for part, span in zip(shard.parts[1:], shard.spans[1:], strict=True):
        total += part.matrix @ v[span]
    return total


def _backward(shard: Shard, w: Array, v: Array | None) -> Array:
    columns = np.ascontiguousarray(flat(w))
    totals = [part.transposed @ columns for part in shard.parts]
    total = totals[0] if len(totals) == 1 else np.concatenate(totals)
    if v is not None:
        for (a, b), link in shard.links.items():
            total[shard.spans[a]] += link.matrix @ v[shard.spans[b]]
            total[shard.spans[b]] += link.transposed @ v[shard.spans[a]]
    return total


def _through(shard: Shard, shrink: Array, v: Array) -> Array:
    return _backward(shard, times(-shrink, _forward(shard, v).reshape(*shrink.shape[:2], v.shape[1])), v)


def _diagonal(shard: Shard, shrink: Array) -> list[Array]:
    return [part.sandwich(shrink, onto_left=False) for part in shard.parts]


def _forward_diagonal(shard: Shard, stacks: Sequence[Array]) -> Array:
    return np.sum(
        [part.sandwich(own, onto_left=True) for part, own in zip(shard.parts, stacks, strict=True)], axis=0
    )


def _squared_margins(shard: Shard, at: int) -> tuple[Array, Array]:
    squared = shard.parts[at].squared
    return np.ones(squared.shape[0]) @ squared, squared @ np.ones(squared.shape[1])


def _link_matrices(shard: Shard) -> dict[tuple[int, int], sparse.csr_array]:
    return {place: link.matrix for place, link in shard.links.items()}


def _whole(shard: Shard) -> tuple[sparse.csr_array, list[tuple[Array, Codes, Codes]]]:
    parts, links = [part.matrix for part in shard.parts], []
    for (a, b), link in shard.links.items():
        rows, columns, _ = entries(link.matrix)
        links.append((link.matrix.data, rows + shard.spans[a].start, columns + shard.spans[b].start))
    return parts[0] if len(parts) == 1 else sparse.hstack(parts, format="csr"), links


def _lookup(shard: Shard, rows: Codes, columns: Codes, width: int) -> Array:
    rows, found = rows - shard.first * width, np.zeros(len(rows))
    owned = (rows >= 0) & (rows < shard.parts[0].matrix.shape[0])
    for part, span in zip(shard.parts, shard.spans, strict=True):
        if len(inside := np.flatnonzero(owned & (columns >= span.start) & (columns < span.stop))):
            found[inside] = part.matrix[rows[inside], columns[inside] - span.start]
    return found
