"""One side of one row, in a process of its own.

It runs once for each line on its standard input, and answers with a line of JSON.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import checkpoints
import cores
import data
import gpu
import numpy as np
import peers
import robots
import saving
import shards
import text
import workers
from racing import peak_megabytes
from workloads import ON_FILES, ROWS, Library


def consume(dataset: Any, expected: list[int], checksum: Any = None) -> None:
    count, labels = 0, []
    for item in getattr(dataset, "as_numpy_iterator", dataset.__iter__)():
        if checksum:
            size, total = checksum(item)
            count += size
            labels.append(total)
        elif type(item) is dict:
            count += len(item["label"])
            labels.append(item["label"].sum())
        elif type(item) is tuple:
            count += len(item[0])
            labels.append(item[0].sum())
        elif type(item) is np.ndarray:
            count += len(item)
            labels.append(len(item[-1]))
        else:
            count += 1
            labels.append(item)
    if [count, sum(labels)] != expected:
        sys.exit(f"got {count} elements that sum to {sum(labels)}, but expected {expected}")


def read_bare(paths: list[str]) -> None:
    buffer = bytearray(256 << 10)
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def prepare(args: argparse.Namespace) -> Callable[[], None]:
    workload = ROWS[args.row].alternative if args.alternative else ROWS[args.row].workload
    if isinstance(workload, ON_FILES):
        paths = data.files_of(args.root, workload.files) * args.copies
        if args.side == "bare":
            return lambda: read_bare(paths)
        dataset = workload.build(Library.load(args.side), paths, args.parallel_reads)
        expected = [total * args.copies for total in data.totals_of(args.root, workload.files)]
    else:
        dataset, expected = workload(Library.load(args.side))
    return lambda: consume(dataset, expected, ROWS[args.row].checksum)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    others = [text.ROW, robots.ROW, "gpu"]
    tables = (ROWS, saving.ROWS, checkpoints.ROWS, workers.ROWS, shards.ROWS, others)
    parser.add_argument("row", choices=[row for table in tables for row in table])
    parser.add_argument("side", choices=["tensorflow", *shards.SIDES])
    parser.add_argument("--parallel-reads", type=int)
    parser.add_argument("--alternative", action="store_true", help="the row's other spelling")
    parser.add_argument("--copies", type=int, default=1, help="take this many times the data")
    parser.add_argument("--sync", action="store_true", help="leave a save its fsync")
    parser.add_argument(
        "--spelling", choices=checkpoints.SPELLINGS, help="how to read a checkpoint"
    )
    parser.add_argument("--workers", type=int, default=0, help="how many processes")
    parser.add_argument("--loops", type=int, help="how long a Python function works")
    parser.add_argument("--cores", type=int, help="run on only this many")
    args = parser.parse_args()
    if args.cores:
        cores.confine(args.cores)
    if args.row in workers.ROWS:
        run, tidy = workers.prepare(args), lambda: None
    elif args.row in peers.ROWS and args.side in ("grain", "torch"):
        run, tidy = peers.prepare(args, consume), lambda: None
    elif args.row in shards.ROWS:
        run, tidy = shards.prepare(args, consume), lambda: None
    elif args.row == text.ROW:
        run, tidy = text.prepare(args), lambda: None
    elif args.row == robots.ROW:
        run, tidy = robots.prepare(args), lambda: None
    elif args.row == "gpu":
        run, tidy = gpu.prepare(args), lambda: None
    elif args.row in checkpoints.ROWS:
        run, tidy = checkpoints.prepare(args.root, args.row, args.side, args.spelling, args.sync)
    elif args.row in saving.ROWS:
        run, tidy = saving.prepare(args.root, args.row, args.side, args.copies, args.sync, consume)
    else:
        run, tidy = prepare(args), lambda: None
    idle = peak_megabytes()
    for _ in sys.stdin:
        wall, cpu = time.perf_counter(), time.process_time()
        run()
        figures = {"seconds": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
        tidy()
        print(json.dumps({**figures, "peak": peak_megabytes(), "idle": idle}), flush=True)


if __name__ == "__main__":
    main()
