"""How many cores this process may keep busy."""

import contextlib
import functools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Final

AUTOTUNE: Final = -1
"""Lets feedline choose a number of workers or a buffer's size."""

# How many ranks share this host, as torchrun, Open MPI and srun say it.
_LOCAL_RANK_COUNTS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE")


def usable_cores() -> int:
    """The least of the CPU affinity, and this rank's share of the host or of its cgroup's quota."""
    host = os.cpu_count() or 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else host
    ranks, quota = _local_ranks(), cgroup_quota()
    if ranks > 1:
        # A launcher that pins each rank to cores of its own has divided the affinity already.
        quota = min(quota, host) / ranks
    return max(1, math.ceil(min(cores, quota)))


@functools.cache
def cgroup_quota(root: Path = Path("/")) -> float:
    """How many cores' time the cgroups around this process allow; infinite if there is no limit."""
    quota = math.inf
    for folder in _cgroup_folders(root):
        # Version 2 keeps both numbers in one file, and version 1 has a file for each.
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):  # "max" stands for no limit
                text = " ".join((folder / name).read_text() for name in names)
                time, period = map(int, text.split())
                quota = min(quota, time / period if time > 0 else math.inf)
    return quota


def _cgroup_folders(root: Path) -> Iterator[Path]:
    """The folders of this process's CPU cgroup and of its ancestors, whose limits also hold."""
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                inner = Path(group.lstrip("/"))
                mount = root / "sys/fs/cgroup" / controllers
                yield from (mount / each for each in (inner, *inner.parents))


def _local_ranks() -> int:
    for name in _LOCAL_RANK_COUNTS:
        if count := re.match(r"\d+", os.environ.get(name, "")):
            return int(count[0])
    return 1
