"""One pool of threads, and control of BLAS's own so that the two do not fight for the cores."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import RLock
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the controller looks for it)
from threadpoolctl import ThreadpoolController

# The size of dense matrix from which a factorisation gains from BLAS's threads.
SMALLEST_FOR_THREADS = 400

_lock = RLock()
# The caller's own limit, once for each open `blas_threads` block, inside which BLAS no longer shows it.
_callers_limit: list[int] = []


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _blas_limit() -> int:
    return max((library.num_threads for library in _blas().lib_controllers), default=os.cpu_count() or 1)


def _limit_blas(count: int) -> None:
    for library in _blas().lib_controllers:
        library.set_num_threads(count)


def cores() -> int:
    """How many threads to use: BLAS's, so that ``OMP_NUM_THREADS`` and ``threadpool_limits`` hold both."""
    with _lock:
        return _callers_limit[0] if _callers_limit else _blas_limit()


@contextmanager
def blas_threads(parallel: bool) -> Iterator[None]:
    """Run BLAS on all cores or on one. Its idle threads spin, which slows all other work."""
    with _lock:
        before, allowed = _blas_limit(), cores()
        _callers_limit.append(allowed)
        _limit_blas(allowed if parallel else 1)
    try:
        yield
    finally:
        with _lock:
            # Blocks in the caller's own threads may close in any order, so the last restores the limit.
            _callers_limit.pop()
            _limit_blas(before if _callers_limit else allowed)


@cache
def _pool(process: int, size: int) -> ThreadPoolExecutor:
    # Keyed by process, since a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(size, thread_name_prefix="mixedrec")


def in_threads(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterable[Any]:
    """Map ``function`` over ``items`` on the pool, in order. It must not use the pool itself."""
    if len(items) == 1 or cores() == 1:
        return map(function, items)
    return _pool(os.getpid(), cores()).map(function, items)
