"""How many cores this process may keep busy. Inside a container, that isn't the host's number."""

import math
import os
from pathlib import Path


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
