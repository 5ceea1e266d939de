"""Shards on a dask.distributed cluster.

Each call is one small task graph. Arguments travel inside it and are never scattered, so the scheduler
can rebuild whatever a lost worker held, from the source on. Results are combined in a tree whose shape
depends only on the number of shards, so a rebuilt shard changes no digit of the answer.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import cycle, pairwise
from operator import getitem
from typing import Any, NoReturn
from uuid import uuid4

import dask
import numpy as np
from dask.task_spec import Task, TaskRef
from distributed import Client, Future

from mixedrec.errors import MixedrecError
from mixedrec.solver.parallel.shards import Each, add, level_bounds
from mixedrec.solver.rows import Codes, Membership, Rows, entries

_MOST_ROWS_PER_SHARD = 16_000_000
_ROWS_PER_LEVEL = 4
_FAN_IN = 4
_FAN_OUT = 32
# Solver vectors are megabytes long. Dask's advice, to scatter them, would lose them with a worker.
_NO_SIZE_WARNING = {"distributed.admin.large-graph-warning-threshold": "1 PB"}


class Graph:
    """Tasks that are sent together. Their keys are random, so that no argument is ever hashed."""

    def __init__(self, client: Client) -> None:
        if client.status != "running":
            raise MixedrecError(
                "This needs the rows, and the Dask client that held them is closed. Call remove_data() or "
                "save() on the results before closing it."
            )
        self._client, self._token = client, uuid4().hex
        self.tasks: dict[Any, Task] = {}
        self._homes: dict[Any, list[str]] = defaultdict(list)

    def add(self, name: str, function: Callable[..., Any], *args: Any, home: str | None = None) -> TaskRef:
        key = (f"mixedrec{name}-{self._token}", len(self.tasks))
        self.tasks[key] = Task(key, function, *args)
        if home is not None:
            self._homes[key] = [home]
        return TaskRef(key)

    def submit(self, wanted: Sequence[TaskRef]) -> list[Future]:
        # A home is only a wish, so that another worker can stand in for a lost one.
        wishes = {"workers": self._homes.__getitem__, "allow_other_workers": True} if self._homes else {}
        with dask.config.set(_NO_SIZE_WARNING), dask.annotate(**wishes):
            return self._client.get(self.tasks, [ref.key for ref in wanted], sync=False)

    def gather(self, wanted: Sequence[TaskRef]) -> list[Any]:
        return self._client.gather(self.submit(wanted))


class ClusterShards:
    """Shards held by workers until this object is dropped. ``homes`` are the workers meant to hold them."""

    def __init__(self, client: Client, futures: Sequence[Future], homes: Sequence[Any] | None = None) -> None:
        self.client, self.futures = client, futures
        self.homes = homes or [None] * len(futures)

    def __reduce__(self) -> NoReturn:
        raise MixedrecError(
            "A model whose rows are on a Dask cluster cannot be pickled or copied. Use save(), or call "
            "remove_data() on the results first."
        )

    def _calls(self, function: Callable[..., Any], shared: tuple, each: Each) -> tuple[Graph, list[TaskRef]]:
        graph = Graph(self.client)
        common: Any = shared
        if shared and len(self.futures) > _FAN_IN:
            # The scheduler then sends it once, and the workers fetch it from each other.
            common = graph.add("_shared", tuple, shared)
        places = zip(self.futures, each or [()] * len(self.futures), self.homes, strict=True)
        name = getattr(function, "__name__", "")
        return graph, [
            graph.add(name, _call, function, TaskRef(future.key), own, common, home=home)
            for future, own, home in places
        ]

    def map(self, function: Callable[..., Any], *shared: Any, each: Each = None) -> list[Any]:
        graph, results = self._calls(function, shared, each)
        return graph.gather(results)

    def sum(self, function: Callable[..., Any], *shared: Any, each: Each = None) -> Any:
        return self.fold(_total, function, *shared, each=each)

    def fold(
        self, merge: Callable[..., Any], function: Callable[..., Any], *shared: Any, each: Each = None
    ) -> Any:
        """Return the results combined by ``merge(*neighbours)``, which runs on workers if there are many."""
        graph, results = self._calls(function, shared, each)
        while len(results) > _FAN_IN:
            results = [graph.add("_merge", merge, *batch) for batch in _batches(results, _FAN_IN)]
        return merge(*graph.gather(results))

    def derive(self, function: Callable[..., Any], *shared: Any, each: Each = None) -> ClusterShards:
        graph, results = self._calls(function, shared, each)
        return ClusterShards(self.client, graph.submit(results), self.homes)


class ClusterRows(ClusterShards):
    """`Rows` in any order, whose factors are all `Membership`."""

    local = False

    def __init__(self, parts: ClusterShards, sizes: Sequence[int], n_levels: int) -> None:
        """Join neighbouring parts that are small beside the levels: a pass returns all levels for each."""
        graph, threads = Graph(parts.client), max(sum(parts.client.nthreads().values()), 1)
        wanted = min(_ROWS_PER_LEVEL * n_levels, _MOST_ROWS_PER_SHARD, sum(sizes) // threads + 1)
        runs = np.unique((np.cumsum(sizes) - sizes) // wanted, return_index=True)[1]
        refs = [TaskRef(future.key) for future in parts.futures]
        joined = [graph.add("_rows", _join, *refs[a:b]) for a, b in pairwise([*runs, len(refs)])]
        super().__init__(parts.client, parts.futures if len(joined) == len(refs) else graph.submit(joined))

    def by_level(self, factor: int, counts: Codes, whole: bool = False) -> tuple[ClusterShards, list[int]]:
        """Move the rows into shards of equal size, as many for each thread; y and X only if ``whole``."""
        graph = Graph(self.client)
        threads = sorted(
            (i, worker) for worker, count in self.client.nthreads().items() for i in range(count)
        )
        slots = [worker for _, worker in threads] or [None]
        rounds = -(-int(counts.sum()) // (len(slots) * _MOST_ROWS_PER_SHARD))
        bounds = level_bounds(counts, len(slots) * rounds)
        homes = [worker for worker, _ in zip(cycle(slots), bounds[1:], strict=False)]
        parts = [TaskRef(future.key) for future in self.futures]
        if not whole:
            parts = [graph.add("_random", _random_part_only, part) for part in parts]
        return ClusterShards(
            self.client, graph.submit(_route(graph, parts, factor, bounds, homes)), homes
        ), bounds


def _route(graph: Graph, parts: list[TaskRef], factor: int, bounds: list[int], homes: list) -> list[TaskRef]:
    """Send rows to the shard of their level; in stages, where one task per part and shard is too many."""
    if len(homes) == 1:
        return [graph.add("_shard", _join, *parts, home=homes[0])]
    step = -(-len(homes) // _FAN_OUT)
    splits = [graph.add("_split", _split, part, factor, bounds[step:-1:step]) for part in parts]
    shards = []
    for index, first in enumerate(range(0, len(homes), step)):
        pieces = [graph.add("_piece", getitem, split, index) for split in splits]
        if step > 1:
            pieces = [graph.add("_join", _join, *batch) for batch in _batches(pieces, _FAN_OUT)]
        shards += _route(graph, pieces, factor, bounds[first : first + step + 1], homes[first : first + step])
    return shards


def _batches(items: list[TaskRef], size: int) -> list[list[TaskRef]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _call(function: Callable[..., Any], shard: Any, own: tuple, shared: tuple) -> Any:
    return function(shard, *own, *shared)


def _total(*results: Any) -> Any:
    return reduce(add, results)


def _random_part_only(rows: Rows) -> Rows:
    return Rows(np.broadcast_to(np.nan, len(rows)), np.empty((len(rows), 0)), rows.z, rows.weights)


def _split(rows: Rows, factor: int, cuts: list[int]) -> list[Rows]:
    codes = entries(rows.z[factor])[1]
    targets = np.zeros(len(codes), dtype=np.uint8)
    for cut in cuts:
        targets += codes >= cut
    return [rows[np.flatnonzero(targets == target)] for target in range(len(cuts) + 1)]


def _join(*parts: Rows) -> Rows:
    def joined(arrays: Sequence[Any]) -> Any:
        filled = [array for array in arrays if array is not None and len(array)]
        if len(filled) < 2:
            return (filled or arrays)[0]
        if all(array.strides[0] == 0 for array in filled):  # the same constant in every part
            return np.broadcast_to(filled[0][0], (sum(map(len, filled)), *filled[0].shape[1:]))
        return np.concatenate(filled)

    z = tuple(
        Membership(joined([own.codes for own in side]), joined([own.values for own in side]))
        for side in zip(*(part.z for part in parts), strict=True)
    )
    others = {
        name: joined([getattr(part, name) for part in parts])
        for name in ("y", "x", "weights", "offset", "trials")
    }
    return Rows(z=z, **others)
