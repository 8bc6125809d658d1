"""Whether extra cores help: feedline confined to 1, 2, 4 and more cores, and its serial share."""

import os
import sys
from pathlib import Path

from racing import ask, print_table, race, require

# For the rows that have targets, the most serial share.
MOST_SERIAL = {
    **dict.fromkeys(["clicks", "clicks-gzip", "tokens", "blobs", "csv"], 1 / 4),
    **dict.fromkeys(["imagenet", "imagenet-antialias", "image-arrays", "frames"], 1 / 30),
}
ROWS = [*MOST_SERIAL, "json", "arrays"]
LEAST_GAIN = 1.6  # from a second core, for the same rows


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
        gains = [f"{seconds:.3f} (**{alone / seconds:.2f}x**)" for seconds in others]
        cells = [name, f"{alone:.3f}", *gains, "", ""]
        if name in MOST_SERIAL and others:
            cells[2] += require(alone / others[0] >= LEAST_GAIN, f"{name}: two cores")
            shares = ask("serial_share.py", root, name)
            missed = require(shares["serial"] <= MOST_SERIAL[name], f"{name}: serial share")
            cells[-2:] = f"{shares['serial']:.1%}{missed}", f"{shares['gil']:.1%}"
        rows.append(cells)
    times = [f"s on {count}" for count in counts]
    print_table(" | ".join(["workload", *times, "serial share", "under the GIL"]), rows)
