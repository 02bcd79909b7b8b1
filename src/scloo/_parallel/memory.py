"""Memory limits of the current process."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import psutil

_PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# The limit file for each controller named in `_PROCESS_CGROUP_FILE`. In cgroup v2 the name is empty.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def _read_cgroup_limits() -> list[int]:
    """Return the memory limits, in bytes, of this process's cgroups and their ancestors, which psutil ignores."""
    limits = []
    with suppress(OSError):
        for line in _PROCESS_CGROUP_FILE.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            for controller in _LIMIT_FILES.keys() & controllers.split(","):
                for group in (process_group := Path(path.lstrip("/")), *process_group.parents):
                    with suppress(OSError, ValueError):
                        limits.append(int((_CGROUP_ROOT / controller / group / _LIMIT_FILES[controller]).read_text()))
    return limits


def get_memory_limit() -> int:
    """Return the bytes that this process could allocate in physical memory if no other process ran."""
    limit = min([psutil.virtual_memory().total, *_read_cgroup_limits()])
    return int(limit - psutil.Process().memory_info().rss)


def get_available_memory() -> int:
    """Return the bytes that this process can allocate now without swapping."""
    return min(int(psutil.virtual_memory().available), get_memory_limit())
