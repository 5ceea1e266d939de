"""The one interface through which the solver reaches rows, and its implementation on threads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from mixedrec.solver.parallel.threads import cores, in_threads
from mixedrec.solver.rows import Codes, Rows

_ROWS_WORTH_A_THREAD = 150_000
# Rows that are moved whole are reweighted many times, with far more work for each.
_SWEPT_ROWS_WORTH_A_THREAD = 25_000
_MOST_ROWS_PER_SHARD = 8_000_000
_CELLS_PER_PIECE = 2**17

Each = Sequence[tuple] | None


class Shards(Protocol):
    """Pieces of data that stay where they are.

    Every method calls ``function(shard, *each[i], *shared)`` on each shard i. The functions are pure,
    so a lost shard can be rebuilt and asked again.
    """

    def map(self, function: Callable[..., Any], *shared: Any, each: Each = None) -> list[Any]:
        """Return the results, in shard order."""

    def sum(self, function: Callable[..., Any], *shared: Any, each: Each = None) -> Any:
        """Return the results combined by `add`, in shard order."""

    def derive(self, function: Callable[..., Any], *shared: Any, each: Each = None) -> Shards:
        """Keep the results where they are made, as new shards."""


class RowShards(Shards, Protocol):
    """Shards that are `Rows`. ``local`` says whether arrays that grow with the rows may be gathered."""

    local: bool

    def by_level(self, factor: int, counts: Codes, whole: bool = False) -> tuple[Shards, list[int]]:
        """Return shards and bounds: shard i has at least the rows with codes in [bounds[i], bounds[i+1]).

        Unless ``whole``, only their Z and weights may be used.
        """


def add(left: Any, right: Any) -> Any:
    """Add numbers, arrays, or lists and tuples of them entry by entry."""
    if isinstance(left, list | tuple):
        return [add(a, b) for a, b in zip(left, right, strict=True)]
    return left + right


def level_bounds(counts: Codes, parts: int) -> list[int]:
    """Cut the levels into at most ``parts`` ranges with about equal numbers of rows."""
    if parts == 1:
        return [0, len(counts)]
    total = np.cumsum(counts)
    cuts = np.searchsorted(total, total[-1] * np.arange(1, parts) / parts)
    return sorted({0, *cuts.tolist(), len(counts)})


def pieces(rows: Rows) -> Iterator[Rows]:
    """Walk the rows in views small enough for their temporaries to stay in cache."""
    step = max(_CELLS_PER_PIECE // (rows.x.shape[1] + 1), 8 * rows.x.shape[1], 4096)
    if 0 < len(rows) <= step:
        yield rows
    else:
        yield from (rows[start : start + step] for start in range(0, len(rows), step))


class ThreadShards:
    """Shards in this process. NumPy's and SciPy's loops release the GIL, so threads suffice."""

    def __init__(self, items: Sequence[Any]) -> None:
        self.items = items

    def _run(self, function: Callable[..., Any], shared: tuple, each: Each) -> Iterable[Any]:
        own = each or [()] * len(self.items)
        return in_threads(lambda i: function(self.items[i], *own[i], *shared), range(len(self.items)))

    def map(self, function: Callable[..., Any], *shared: Any, each: Each = None) -> list[Any]:
        return list(self._run(function, shared, each))

    def sum(self, function: Callable[..., Any], *shared: Any, each: Each = None) -> Any:
        return reduce(add, self._run(function, shared, each))

    def derive(self, function: Callable[..., Any], *shared: Any, each: Each = None) -> ThreadShards:
        return ThreadShards(self.map(function, *shared, each=each))


def _threads_for(rows: Rows, worthwhile: int) -> int:
    return max(min(cores(), len(rows) // worthwhile), 1)


class LocalRows(ThreadShards):
    """Rows in memory, as one view per core."""

    local = True

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        parts = _threads_for(rows, _ROWS_WORTH_A_THREAD)
        cuts = [len(rows) * part // parts for part in range(parts + 1)]
        super().__init__([rows] if parts == 1 else [rows[a:b] for a, b in pairwise(cuts)])

    def __reduce__(self) -> tuple:
        return LocalRows, (self.rows,)

    def by_level(self, factor: int, counts: Codes, whole: bool = False) -> tuple[Shards, list[int]]:
        threads = _threads_for(self.rows, _SWEPT_ROWS_WORTH_A_THREAD) if whole else len(self.items)
        bounds = level_bounds(counts, threads * -(-len(self.rows) // (threads * _MOST_ROWS_PER_SHARD)))
        return ThreadShards([self.rows] * (len(bounds) - 1)), bounds


class PlacedRows:
    """Rows, here or on a cluster, whose shards already hold one range each of the eliminated levels."""

    def __init__(self, shards: Shards, bounds: list[int], local: bool) -> None:
        self.shards, self.bounds, self.local = shards, bounds, local
        self.map, self.sum, self.derive = shards.map, shards.sum, shards.derive

    def by_level(self, factor: int, counts: Codes, whole: bool = False) -> tuple[Shards, list[int]]:
        return self.shards, self.bounds
