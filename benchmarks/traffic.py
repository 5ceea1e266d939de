"""Count what a fit on Dask sends: ``python -m benchmarks.traffic [WORKLOAD [WORKERS]]``.

A round trip is one task graph whose results the client waits for. Bytes are the pickled sizes of those
graphs and results, without Dask's own messages. Nothing is timed, so the counts hold on any machine.
"""

import pickle
import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

from dask.dataframe import read_parquet
from distributed import Client

import mixedrec as mr
from benchmarks.workloads import CACHE, WORKLOADS, prepare
from mixedrec.solver.inverse import iterative
from mixedrec.solver.likelihood import fit
from mixedrec.solver.likelihood.criterion import Criterion
from mixedrec.solver.parallel import cluster

SET_UP, STEP, ITERATION, FINISH = "set-up", "Newton step", "CG iteration", "log-determinant"


class Meter:
    """Counts by phase. A conjugate-gradient iteration also counts towards the phase around it."""

    def __init__(self) -> None:
        self.counts: dict[str, Counter] = defaultdict(Counter)
        self.phases = [SET_UP]

    def add(self, **counts: int) -> None:
        for phase in self.phases:
            self.counts[phase].update(counts)

    def submit(self, plain: Callable) -> Callable:
        def counted(graph: Any, wanted: list) -> Any:
            self.add(sent=len(pickle.dumps(graph.tasks, 5)), tasks=len(graph.tasks))
            return plain(graph, wanted)

        return counted

    def gather(self, plain: Callable) -> Callable:
        def counted(graph: Any, wanted: list) -> Any:
            results = plain(graph, wanted)
            self.add(received=len(pickle.dumps(results, 5)), trips=1)
            return results

        return counted

    def starts(self, phase: str, plain: Callable) -> Callable:
        def counted(*args: Any, **options: Any) -> Any:
            self.phases = [phase]
            self.counts[phase].update(times=1)
            return plain(*args, **options)

        return counted

    def solve(self, plain: Callable) -> Callable:
        def counted(product: Callable, *args: Any, **options: Any) -> Any:
            def iteration(v: Any) -> Any:
                self.phases.append(ITERATION)
                self.counts[ITERATION].update(times=1)
                self.add(iterations=1, columns=v.shape[1])
                image = product(v)
                self.phases.pop()
                return image

            return plain(iteration, *args, **options)

        return counted


def _received_from_peers(dask_worker: Any) -> int:
    return sum(transfer["total"] for transfer in dask_worker.transfer_incoming_log)


def main(name: str = "1m", workers: str = "2") -> None:
    prepare(f"{name}.parquet")
    meter, graph = Meter(), cluster.Graph
    with (
        Client(
            n_workers=int(workers), threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as client,
        patch.object(graph, "submit", meter.submit(graph.submit)),
        patch.object(graph, "gather", meter.gather(graph.gather)),
        patch.object(Criterion, "__call__", meter.starts(STEP, Criterion.__call__)),
        patch.object(fit, "log_determinant", meter.starts(FINISH, fit.log_determinant)),
        patch.object(iterative, "conjugate_gradients", meter.solve(iterative.conjugate_gradients)),
    ):
        data = read_parquet(CACHE / f"{name}.parquet", split_row_groups=True)
        results = mr.mixedlm(WORKLOADS[name].formula, data).fit()
        between = sum(client.run(_received_from_peers).values())
    levels = " and ".join(f"{len(f.levels):,} levels of {f.name}" for f in results.record.spec.random)
    print(f"{results.nobs:,} rows in {data.npartitions} partitions, {levels}, {workers} workers\n")
    print("| Each | Times | Round trips | Tasks | CG iterations | CG columns | MB sent | MB received |")
    print("|---" * 8 + "|")
    for phase in (SET_UP, STEP, FINISH, ITERATION):
        counts = meter.counts[phase]
        times = max(counts["times"], 1)
        each = [f"{counts[key] / times:.1f}" for key in ("trips", "tasks", "iterations", "columns")]
        each += [f"{counts[key] / times / 1e6:.2f}" for key in ("sent", "received")]
        print(f"| {phase} | {times} | {' | '.join(each)} |")
    print(f"\nBetween workers, in all: {between / 1e6:.1f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
