"""Refusing work that cannot fit in memory, before it starts."""

import sys
from contextlib import suppress
from pathlib import Path

import psutil

from mixedrec.errors import MixedrecError

_GIB = 2**30
_NEVER_REFUSED = 2**27
_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# By controller: version 2 of cgroups lists none, and version 1 lists "memory".
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def _cgroup_limits() -> list[int]:
    """Return the memory limits of this process's control group and of all above it, as Slurm nests them."""
    limits = []
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            for controller in _LIMIT_FILES.keys() & controllers.split(","):
                for folder in (group, *group.parents):
                    with suppress(OSError, ValueError):  # absent, or "max"
                        file = _CGROUP_ROOT / controller / folder / _LIMIT_FILES[controller]
                        limits.append(int(file.read_text()))
    return limits


def available_memory() -> int:
    """Bytes this process may still take: free memory, within any container or ``ulimit`` cap."""
    used = psutil.Process().memory_info()
    room = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            cap = psutil.Process().rlimit(kind)[0]
            if cap != psutil.RLIM_INFINITY:
                room.append(cap - taken)
        room += [limit - used.rss for limit in _cgroup_limits()]
    return max(min(room), 0)


def require_memory(n_bytes: float, what: str, way_out: str) -> None:
    """Raise a `MixedrecError` with the size and the way out unless ``n_bytes`` are available."""
    if n_bytes > _NEVER_REFUSED and n_bytes > (room := available_memory()):
        raise MixedrecError(
            f"{what} would need about {n_bytes / _GIB:,.1f} GiB of memory, "
            f"and {room / _GIB:,.1f} GiB is available. {way_out}"
        )
