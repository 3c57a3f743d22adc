"""Counts the cores that this process may use, and tells the machine's faults from a file's."""

import errno
import math
import os
import re
from pathlib import Path

from ..errors import MachineFault

_NO_MEMORY = "The machine ran out of memory."
_FILES_OWN = (
    errno.ENOENT,
    errno.ENOTDIR,
    errno.EISDIR,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.EACCES,
    errno.EPERM,
    errno.EINVAL,
)
# Decoders and pydicom pass on a failed allocation only as text.
_ALLOCATION = re.compile(
    r"MemoryError|out of memory|bad_alloc|(unable|failed) to allocate"
    r"|(not enough|insufficient) memory",
    re.IGNORECASE,
)


def in_words(error: OSError | MemoryError) -> str:
    """Without Python's `[Errno 28]`."""
    if isinstance(error, MemoryError):
        return _NO_MEMORY
    cause = error.strerror or str(error)
    return f"{error.filename}: {cause}" if error.filename else cause


def blame_the_machine(error: BaseException) -> None:
    """Raises `MachineFault` if that is what the error, or one that led to it, comes to."""
    link: BaseException | None = error
    while link is not None:
        if isinstance(link, MemoryError) or _ALLOCATION.search(str(link)):
            raise MachineFault(_NO_MEMORY) from error
        if isinstance(link, OSError) and link.errno and link.errno not in _FILES_OWN:
            raise MachineFault(f"The machine or its storage failed: {link.strerror}.") from error
        link = link.__cause__


def _quota(cgroup: Path) -> float:
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # v2, v1
        try:
            time, period = (int(n) for file in files for n in (cgroup / file).read_text().split())
        except (OSError, ValueError):  # v2 writes "max" for no limit, and v1 writes -1
            continue
        if time > 0:
            return time / period
    return math.inf


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(allowed or 1, _quota(cgroup)))
