"""Whether extra cores help: feedline alone, confined to 1, 2, 4 and more of this machine's."""

import os
import sys
from pathlib import Path

from racing import print_table, race

ROWS = ["clicks", "clicks-gzip", "tokens", "blobs", "json", "csv", "jpeg-opencv", "arrays"]


def confine(count: int) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])


def measure(root: Path) -> None:
    if not hasattr(os, "sched_setaffinity"):
        print("cores: skipped, since only Linux can confine a process", file=sys.stderr)
        return
    most = len(os.sched_getaffinity(0))
    counts = sorted({1 << power for power in range(most.bit_length())} | {most})
    rows = []
    for name in ROWS:
        sides = {str(count): [name, "feedline", "--cores", count] for count in counts}
        alone, *others = (run["seconds"] for run in race(root, sides).values())
        rows.append([name, f"{alone:.3f}", *(f"{s:.3f} (**{alone / s:.1f}x**)" for s in others)])
    print_table(" | ".join(["workload", *(f"s on {count}" for count in counts)]), rows)
