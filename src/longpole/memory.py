"""The memory of longpole's own processes: using it again, and recognising that it has run out.

The latter shows as a MemoryError only some of the time. Under `ulimit -v` a library fails to load, a
thread fails to start, or C code gives up and exits. Under a cgroup's limit, the kernel kills the
largest process.
"""

from __future__ import annotations

import ctypes
import errno
import mmap
import resource
from pathlib import Path

from longpole.errors import Error

_LIMITS = {resource.RLIMIT_AS: "ulimit -v", resource.RLIMIT_DATA: "ulimit -d"}
_HEADROOM_BYTES = 128 << 20
"""More than a library or a thread needs at once."""

_MALLOC_SETTINGS = {-1: 2**30, -4: 0, -8: 1}
"""glibc's M_TRIM_THRESHOLD, M_MMAP_MAX and M_ARENA_MAX."""


def reuse_what_is_freed() -> None:
    """Arrays come and go by the thousand, and fresh pages for each cost more than filling them.

    It holds for the whole process, so it is for commands, and never for a caller of the library.
    """
    if not limit() and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        for setting, value in _MALLOC_SETTINGS.items():
            mallopt(setting, value)


def limit() -> str | None:
    """The limit on this process's memory in words, if it has one."""
    sizes = ((resource.getrlimit(kind)[0], name) for kind, name in _LIMITS.items())
    size, name = min((pair for pair in sizes if pair[0] != resource.RLIM_INFINITY), default=(0, ""))
    return f"`{name}` allows {size / 1e6:,.0f} MB" if name else None


def caused(error: BaseException) -> bool:
    """Whether the lack of memory is behind an exception. Ask while it is being handled."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, MemoryError) or getattr(cause, "errno", None) == errno.ENOMEM:
            return True
        cause = cause.__context__
    has_other_cause = isinstance(error, Error | ModuleNotFoundError) or getattr(
        error, "errno", None
    )
    return not has_other_cause and not _has_headroom()


def kills_so_far() -> int:
    """How many processes the kernel has killed for memory, on the whole machine."""
    try:
        return int(Path("/proc/vmstat").read_text().partition("oom_kill ")[2].split()[0])
    except (OSError, IndexError):
        return 0


def _has_headroom() -> bool:
    try:
        mmap.mmap(-1, _HEADROOM_BYTES, flags=mmap.MAP_PRIVATE).close()
    except (OSError, MemoryError):
        return False
    return True
