"""What a process and its descendants hold, from Linux's /proc."""

import contextlib
import ctypes
import gc
import os
import sys
from collections import Counter
from pathlib import Path

# How far each may rise and still count as flat. Resident memory includes what each thread's arena
# has freed but keeps, so it is the next two that show a small leak.
LEEWAY = {
    "memory, MB": 64,
    "malloc in use, MB": 8,
    "Python allocations": 5000,
    "threads": 0,
    "file descriptors": 0,
    "child processes": 0,
    "shared mappings": 0,
}
LIBC = ctypes.CDLL(None)


class MallocInfo(ctypes.Structure):
    _fields_ = [("fields", ctypes.c_size_t * 10)]


def read_gauges() -> Counter:
    gc.collect()
    gauges = Counter({"Python allocations": sys.getallocatedblocks()})
    gauges["malloc in use, MB"] = malloc_in_use() / 1e6
    family = [os.getpid()]
    for pid in family:
        folder = Path(f"/proc/{pid}")
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            gauges["memory, MB"] += megabytes("RssAnon", pid)
            gauges["file descriptors"] += len(os.listdir(folder / "fd"))
            maps = (folder / "maps").read_text().splitlines()
            gauges["shared mappings"] += sum(line.split()[1][3] == "s" for line in maps)
            gauges["threads"] += len(os.listdir(folder / "task"))
        family += children_of(pid)
    gauges["child processes"] = len(family) - 1
    return gauges


def malloc_in_use() -> int:
    """This process's bytes. Only glibc 2.33 and later can say."""
    if not (mallinfo := getattr(LIBC, "mallinfo2", None)):
        return 0
    mallinfo.restype = MallocInfo
    fields = mallinfo().fields
    return fields[4] + fields[7]  # hblkhd and uordblks: in mappings of their own, and in arenas


def megabytes(field: str, pid: int | str = "self") -> float:
    """A size in a process's status. A zombie has none."""
    _, found, rest = Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")
    return int(rest.split()[0]) * 1024 / 1e6 if found else 0


def children_of(pid: int) -> list[int]:
    children = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == pid:
                children.append(int(name))
    return children
