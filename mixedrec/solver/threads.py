"""One pool of threads, and control of BLAS's own so that the two do not fight for the cores."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the controller looks for it)
from threadpoolctl import ThreadpoolController

# The size of dense matrix from which a factorisation gains from BLAS's threads.
SMALLEST_FOR_THREADS = 400


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def cores() -> int:
    """How many threads to use: as many as BLAS, so that ``OMP_NUM_THREADS`` limits both."""
    return max((library["num_threads"] for library in _blas().info()), default=os.cpu_count() or 1)


def blas_threads(parallel: bool) -> AbstractContextManager:
    """Run BLAS on all cores or on one. Its idle threads spin, which slows all other work."""
    available = cores()
    return _blas().limit(limits=available if parallel else 1)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    # Keyed by process, since a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(cores(), thread_name_prefix="mixedrec")


def in_threads(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterable[Any]:
    """Map ``function`` over ``items`` on the pool, in order. It must not use the pool itself."""
    if len(items) == 1 or cores() == 1:
        return map(function, items)
    return _pool(os.getpid()).map(function, items)
