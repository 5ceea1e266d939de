"""Adding up rows by the pair of levels that they fall in."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mixedrec.solver.linalg.blocks import add_at, by_level, times
from mixedrec.solver.rows import Array, Codes, FactorRows, Membership, entries

_PAIRS_PER_PIECE = 2**15


@dataclass(frozen=True)
class Pattern:
    """The distinct pairs, as the index arrays of a CSR matrix.

    ``order`` sorts the rows by pair, and is None where they are sorted already or are only to be counted.
    ``starts`` then marks each pair's first row, and is None where no pair repeats.
    """

    shape: tuple[int, int]
    indices: Codes
    indptr: Codes
    n_rows: int
    order: Codes | None
    starts: Codes | None

    def sum(self, values: Array | None) -> Array:
        """Add up ``values`` (n, ...), or count the rows, for each pair."""
        if values is None:
            return (
                np.ones(self.n_rows)
                if self.starts is None
                else np.diff(self.starts, append=self.n_rows) * 1.0
            )
        if self.order is not None:
            values = values.take(self.order, axis=0)
        return values if self.starts is None else np.add.reduceat(values, self.starts)


def pair_keys(first: Codes, second: Codes, shape: tuple[int, int]) -> Codes:
    """Number the pairs row by row, in as few bytes as will do."""
    keys: Codes = first.astype(np.uint32 if int(shape[0]) * int(shape[1]) < 2**32 else np.int64)
    keys *= int(shape[1])
    return np.add(keys, second, out=keys, casting="unsafe")


def find_pattern(first: Codes, second: Codes, shape: tuple[int, int], counts_only: bool = False) -> Pattern:
    """With ``counts_only`` the rows' order is not kept, which makes the sort several times as fast."""
    keys, order, starts = pair_keys(first, second, shape), None, None
    if counts_only:
        keys.sort()
    elif (keys[1:] < keys[:-1]).any():
        order = keys.argsort()
        keys = keys[order]
    repeated = keys[1:] == keys[:-1]
    if repeated.any():
        starts = np.flatnonzero(np.concatenate([[True], ~repeated]))
        keys = keys[starts]
    index = np.int32 if len(keys) < 2**31 else np.int64
    row_keys = np.arange(shape[0] + 1, dtype=keys.dtype) * int(shape[1])
    indptr: Codes = keys.searchsorted(row_keys).astype(index)
    keys -= row_keys[:-1].repeat(np.diff(indptr))
    return Pattern((int(shape[0]), int(shape[1])), keys.astype(index), indptr, len(first), order, starts)


def count_pairs(first: Codes, second: Codes, shape: tuple[int, int]) -> sparse.csr_array:
    """Return the number of rows on each pair of levels."""
    return cross(Membership(first), Membership(second), None, shape).matrix


@dataclass(frozen=True)
class Pairs:
    """Za'W Zb for two factors. ``all_ones`` says that its entries are, and ``summed`` holds their blocks."""

    matrix: sparse.csr_array
    all_ones: bool = False
    summed: tuple[Array, Pattern] | None = None

    @cached_property
    def transposed(self) -> sparse.csc_array:
        return self.matrix.T

    @cached_property
    def squared(self) -> sparse.csc_array:
        """The transpose, with each entry squared."""
        own = self.transposed
        return own if self.all_ones else sparse.csc_array((own.data**2, own.indices, own.indptr), own.shape)

    @cached_property
    def blocks(self) -> tuple[Array, Codes, Codes]:
        """Where either factor has slopes: the entries (pairs, ka, kb), and the two levels of each pair."""
        assert self.summed is not None
        data, pattern = self.summed
        return by_level(data), np.arange(pattern.shape[0]).repeat(np.diff(pattern.indptr)), pattern.indices

    def sandwich(self, stack: Array, onto_left: bool) -> Array:
        """With M the matrix and K block diagonal, return the diagonal blocks of M K M', or else of M'K M."""
        if self.summed is None:
            return ((self.squared.T if onto_left else self.squared) @ stack.ravel())[:, None, None]
        data, sources, targets = self.blocks
        if onto_left:
            data, sources, targets = data.mT, targets, sources
        k = data.shape[2]
        total = np.zeros((k, k, self.matrix.shape[not onto_left] // k))
        for start in range(0, len(sources), _PAIRS_PER_PIECE):
            piece = slice(start, start + _PAIRS_PER_PIECE)
            own = stack.transpose(1, 2, 0).take(sources[piece], axis=2).transpose(2, 0, 1)
            products, places = times(data[piece].mT, times(own, data[piece])), targets[piece].astype(np.intp)
            for a, b in zip(*np.tril_indices(k), strict=True):
                add_at(total[a, b], places, products[:, a, b])
        for a, b in zip(*np.tril_indices(k, -1), strict=True):
            total[b, a] = total[a, b]
        return total.transpose(2, 0, 1)


def pattern_of(
    left: Membership, right: FactorRows, shape: tuple[int, int], counts_only: bool = False
) -> Pattern:
    at, levels, _ = entries(right)
    return find_pattern(left.codes[at], levels, shape, counts_only)


def cross(
    left: Membership,
    right: FactorRows,
    weights: Array | None,
    shape: tuple[int, int],
    known: Pattern | None = None,
) -> Pairs:
    """Return Za'W Zb with an entry wherever two levels share a row, even one that comes to zero."""
    at, _, values = entries(right)
    own = left.values
    if weights is not None:
        own = weights[:, None] if own is None else own * weights[:, None]
    products: Any = None if own is None else own[at, :, None]
    if values is not None:
        products = values[:, None, :] if products is None else products * values[:, None, :]
    pattern = known or pattern_of(left, right, shape, counts_only=products is None)
    data, places = pattern.sum(products), (pattern.indices, pattern.indptr)
    if data.shape[1:] in ((), (1, 1)):
        matrix = sparse.csr_array((data.ravel(), *places), shape=pattern.shape)
        return Pairs(matrix, products is None and pattern.starts is None)
    matrix = sparse.bsr_array((data, *places), np.multiply(pattern.shape, data.shape[1:]))
    return Pairs(matrix.tocsr(), summed=(data, pattern))


def cross_several(left: sparse.csr_array, right: sparse.csr_array, weights: Array | None) -> Pairs:
    """As `cross`, where both factors put a row in several levels. A factor with itself gives one triangle."""
    matrix = (abs(left).T @ abs(right)).tocsr()
    if left is right:
        matrix = sparse.triu(matrix, 1, format="csr")
    if matrix.nnz:
        weighted = right if weights is None else sparse.diags_array(weights) @ right
        matrix.data = (left.T @ weighted).tocsr()[matrix.tocoo().coords]
    return Pairs(matrix)
