"""The parametric bootstrap, on the frozen design."""

from __future__ import annotations

import io
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from mixedrec.errors import ConvergenceError, MixedrecError, MixedrecWarning
from mixedrec.inference.contrasts import require_level
from mixedrec.inference.fit import MixedFit
from mixedrec.inference.refits import Simulator
from mixedrec.inference.variances import sd_names
from mixedrec.memory import available_memory, require_memory
from mixedrec.progress import progress_bar
from mixedrec.solver import Array, blas_threads, cores

_TRIAL_DRAWS = 20  # At most this many are timed here, before the rest are shared out.
_SECONDS_WORTH_WORKERS = 2.5  # Less work than this is done before new processes have imported the solver.
_SECONDS_PER_BATCH = 0.2
_BATCHES_PER_ROUND = 10
_WORKER_BYTES_PER_CELL = 48  # A worker's peak memory for each number in the design and its factorisation.


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """The estimates of refits to simulated responses.

    Attributes
    ----------
    draws : DataFrame
        A row per draw, with the names of ``profile_ci``: SDs and correlations, sigma, coefficients.
        A generalized model has no sigma, and ends with its thresholds or dispersion.
        A correlation is NaN where an SD is zero, and a whole row is NaN where the refit failed.
    n_failed : int
    """

    draws: pd.DataFrame
    n_failed: int

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return percentile intervals, ``lower`` and ``upper``."""
        require_level(alpha)
        return self.draws.quantile([alpha / 2, 1 - alpha / 2]).set_axis(["lower", "upper"]).T

    @property
    def bse(self) -> pd.Series:
        """The standard deviation of each column of the draws."""
        return self.draws.std()

    def __repr__(self) -> str:
        return f"Parametric bootstrap: {len(self.draws):,} draws, {self.n_failed:,} failed\n{self.conf_int()}"


def bootstrap(fit: MixedFit, count: int, seed: Any, n_jobs: int | None) -> Bootstrap:
    problem, spec = fit.problem, fit.design.spec
    parameters = problem.parameters
    if not isinstance(count, Integral) or count < 1:
        raise MixedrecError(f"The number of draws must be a positive integer, not {count!r}.")
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and (n_jobs > 0 or n_jobs == -1)):
        raise MixedrecError(f"n_jobs must be a positive integer, or -1 for all cores, not {n_jobs!r}.")
    if not problem.rows.local:
        raise MixedrecError("bootstrap needs the rows in one process, and cannot run on Dask.")
    names = sd_names(spec, parameters)[:-1] + fit.drawn_names
    require_memory(32 * count * len(names), f"Keeping {count:,} draws", "Ask for fewer.")
    simulator = fit.simulator(int(np.random.default_rng(seed).integers(2**63)))
    names += simulator.extra_names
    batches = []
    with progress_bar(desc="Bootstrap", total=count) as bar:
        for batch in _batches(simulator, count, n_jobs):
            batches.append(batch)
            bar.update(len(batch))
    draws = np.concatenate(batches)
    n_failed = int(np.isnan(draws[:, 0]).sum())
    if n_failed == count:
        raise ConvergenceError("No bootstrap refit converged. Simplify the model.")
    if n_failed:
        message = f"{n_failed:,} of {count:,} bootstrap refits failed. Their rows of draws are NaN."
        warnings.warn(message, MixedrecWarning, stacklevel=3)
    sds = np.sqrt(np.maximum(draws[:, parameters.on_diagonal], 0))
    products = sds[:, parameters.rows] * sds[:, parameters.columns]
    theta = draws[:, : parameters.size]
    theta[:] = np.clip(theta / np.where(products > 0, products, np.nan), -1, 1)
    theta[:, parameters.on_diagonal] = sds
    return Bootstrap(pd.DataFrame(draws, columns=names), n_failed)


def _batches(simulator: Simulator, count: int, n_jobs: int | None) -> Iterator[Array]:
    """Run a few draws here to learn their cost, and the rest wherever is quickest."""
    started, done = time.perf_counter(), 0
    while not done or (
        done < min(count, _TRIAL_DRAWS) and time.perf_counter() - started < _SECONDS_PER_BATCH
    ):
        yield simulator(range(done, done + 1))
        done += 1
    seconds, left = (time.perf_counter() - started) / done, count - done
    workers = min(_workers(simulator, n_jobs, seconds * left), left)
    # Each batch sends the design to its worker, so a batch holds several draws even if they are slow.
    size = max(int(_SECONDS_PER_BATCH / seconds), 4 if workers > 1 else 1)
    size = min(size, left // max(workers, 1) + 1)
    ranges = [range(start, min(start + size, count)) for start in range(done, count, size)]
    if workers <= 1:
        yield from map(simulator, ranges)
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
            yield from parallel(map(delayed(simulator), ranges[start : start + step]))


def _workers(simulator: Simulator, n_jobs: int | None, seconds: float) -> int:
    if n_jobs is not None:
        return cores() if n_jobs == -1 else n_jobs
    if seconds < _SECONDS_WORTH_WORKERS:
        return 1
    problem = simulator.problem
    cells = problem.n_rows * (problem.n_fixed + problem.parameters.width + 2)
    if problem.coupling is not None and simulator.estimates.probing is None:
        cells += problem.layout.n_cells
    return min(cores(), available_memory() // (_WORKER_BYTES_PER_CELL * cells + 2**27))
