"""How long `next()` blocks while the training loop runs pure Python, and so holds the GIL."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import data
import workloads
from racing import ask, print_table, require

ROWS = ["clicks", "tokens", "blobs"]
STEP_SECONDS = 0.002
MOST_OF_PEERS = 1 / 2
_EPOCHS = 3


def blocked_milliseconds(dataset: Any) -> float:
    """The mean for each step of one epoch, with the filling of the shuffle buffer."""
    iterator, steps, blocked = dataset.as_numpy_iterator(), 0, 0.0
    while True:
        asked = time.perf_counter()
        batch = next(iterator, None)
        given = time.perf_counter()
        blocked += given - asked
        if batch is None:
            return 1000 * blocked / steps
        steps += 1
        while time.perf_counter() < given + STEP_SECONDS:
            pass


def measure(root: Path) -> None:
    rows = []
    for name in ROWS:
        ours, theirs = (ask("waiting.py", root, name, side) for side in ("feedline", "tensorflow"))
        missed = require(ours <= MOST_OF_PEERS * theirs, f"{name}: time blocked")
        rows.append([name, f"{ours:.2f}", f"{theirs:.2f}", f"**{ours / theirs:.2f}**{missed}"])
    print_table("workload | feedline ms blocked for each step | tf.data | ratio", rows)


def main(root: Path, name: str, side: str) -> None:
    workload = workloads.ROWS[name].workload
    paths = data.files_of(root, workload.files)
    dataset = workload.build(workloads.Library.load(side), paths, None)
    print(json.dumps(min(blocked_milliseconds(dataset) for _ in range(_EPOCHS))))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
