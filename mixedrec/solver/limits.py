"""Refusing work that cannot fit in memory, before it starts."""

import sys
from contextlib import suppress
from pathlib import Path

import psutil

from mixedrec.errors import MixedrecError

_GIB = 2**30
_NEVER_REFUSED = 2**27
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_memory() -> int:
    """Bytes this process may still take: free memory, within any container or ``ulimit`` cap."""
    used = psutil.Process().memory_info()
    room = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            cap = psutil.Process().rlimit(kind)[0]
            if cap != psutil.RLIM_INFINITY:
                room.append(cap - taken)
        for path in _CONTAINER_LIMITS:
            with suppress(OSError, ValueError):  # absent, or "max"
                room.append(int(Path(path).read_text()) - used.rss)
    return max(min(room), 0)


def require_memory(n_bytes: float, what: str, way_out: str) -> None:
    """Raise a `MixedrecError` with the size and the way out unless ``n_bytes`` are available."""
    if n_bytes > _NEVER_REFUSED and n_bytes > (room := available_memory()):
        raise MixedrecError(
            f"{what} would need about {n_bytes / _GIB:,.1f} GiB of memory, "
            f"and {room / _GIB:,.1f} GiB is available. {way_out}"
        )
