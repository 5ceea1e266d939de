"""Many refits of one model, shared among processes where that is quicker."""

from __future__ import annotations

import io
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from mixedrec.errors import MixedrecError
from mixedrec.inference.fit import MixedFit
from mixedrec.memory import available_memory
from mixedrec.progress import progress_bar
from mixedrec.solver import Array, Problem, blas_threads, cores

_TRIAL_DRAWS = 20  # At most this many are timed here, before the rest are shared out.
_SECONDS_WORTH_WORKERS = 2.5  # Less work than this is done before new processes have imported the solver.
_SECONDS_PER_BATCH = 0.2
_BATCHES_PER_ROUND = 10
_WORKER_BYTES_PER_CELL = 48  # A worker's peak memory for each number in the design and its factorisation.

# Returns a row for each of the numbered draws, the same in whichever process it runs.
Job = Callable[[range], Array]


def require_count(count: Any, what: str, least: int = 1) -> None:
    if not isinstance(count, Integral) or int(count) < least:
        wanted = "a positive integer" if least == 1 else f"an integer of at least {least}"
        raise MixedrecError(f"{what} must be {wanted}, not {count!r}.")


def require_local(problem: Problem, what: str) -> None:
    if not problem.rows.local:
        raise MixedrecError(f"{what} needs the rows in one process, and cannot run on Dask.")


def entropy_of(seed: Any) -> int:
    try:
        return int(np.random.default_rng(seed).integers(2**63))
    except (TypeError, ValueError):
        raise MixedrecError(f"seed must be a whole number from 0, or a Generator, not {seed!r}.") from None


def run_draws(job: Job, fit: MixedFit, count: int, n_jobs: int | None, title: str) -> Array:
    """Return the rows of all draws. Each is about as costly as ``fit``."""
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and (n_jobs > 0 or n_jobs == -1)):
        raise MixedrecError(f"n_jobs must be a positive integer, or -1 for all cores, not {n_jobs!r}.")
    batches = []
    with progress_bar(desc=title, total=count) as bar:
        for batch in _batches(partial(_on_one_thread, job), fit, count, n_jobs):
            batches.append(batch)
            bar.update(len(batch))
    return np.concatenate(batches)


def _on_one_thread(job: Job, draws: range) -> Array:
    with blas_threads(False):
        return job(draws)


def _batches(job: Job, fit: MixedFit, count: int, n_jobs: int | None) -> Iterator[Array]:
    """Run a few draws here to learn their cost, and the rest wherever is quickest."""
    started, done = time.perf_counter(), 0
    while not done or (
        done < min(count, _TRIAL_DRAWS) and time.perf_counter() - started < _SECONDS_PER_BATCH
    ):
        yield job(range(done, done + 1))
        done += 1
    seconds, left = (time.perf_counter() - started) / done, count - done
    workers = min(_workers(fit, n_jobs, seconds * left), left)
    # Each batch sends the design to its worker, so a batch holds several draws even if they are slow.
    size = max(int(_SECONDS_PER_BATCH / seconds), 4 if workers > 1 else 1)
    size = min(size, left // max(workers, 1) + 1)
    ranges = [range(start, min(start + size, count)) for start in range(done, count, size)]
    if workers <= 1:
        yield from map(job, ranges)
        return
    from joblib import Parallel, delayed

    with (
        # joblib flushes both streams as it starts a process, and pythonw has neither.
        redirect_stdout(sys.stdout or io.StringIO()),
        redirect_stderr(sys.stderr or io.StringIO()),
        # Workers that are threads would each restore BLAS's threads, in any order.
        blas_threads(False),
        # Without max_nbytes=None, joblib would write the user's rows to temporary files.
        Parallel(workers, max_nbytes=None) as parallel,
    ):
        # Not every backend can hand over results as they come, so the bar moves once a round.
        step = _BATCHES_PER_ROUND * workers
        for start in range(0, len(ranges), step):
            yield from parallel(map(delayed(job), ranges[start : start + step]))


def _workers(fit: MixedFit, n_jobs: int | None, seconds: float) -> int:
    if n_jobs is not None:
        return cores() if n_jobs == -1 else n_jobs
    if seconds < _SECONDS_WORTH_WORKERS:
        return 1
    problem = fit.problem
    cells = problem.n_rows * (problem.n_fixed + problem.parameters.width + 2)
    if problem.coupling is not None and fit.estimates.probing is None:
        cells += problem.layout.n_cells
    return min(cores(), available_memory() // (_WORKER_BYTES_PER_CELL * cells + 2**27))
