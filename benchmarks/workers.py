"""A Python function that holds the GIL: in one thread, in processes, and in torch's DataLoader."""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from racing import print_table, race, require

# The bytes of each element. A steady row's function takes a millisecond of CPU time however fast
# its core is just then, which takes the neighbours on a shared machine out of the ratios.
_BYTES = {"process-small": 64, "process-large": 224 * 224 * 3 * 4}
ROWS = _BYTES | {f"{name}-steady": nbytes for name, nbytes in _BYTES.items()}
ELEMENTS = 4096
BATCH = 32
WORKERS = 2
MUST = 1.7


@dataclass
class Items:
    """A map-style dataset, whose `__getitem__` is also the mapped function."""

    loops: int
    nbytes: int
    is_steady: bool = False

    def __len__(self) -> int:
        return ELEMENTS

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        total, end = 0, time.thread_time() + 0.001
        if self.is_steady:
            while time.thread_time() < end:
                total = self._count(self.loops // 50)
        else:
            total = self._count(self.loops)
        return np.full(self.nbytes // 4, total, np.float32), index

    @staticmethod
    def _count(loops: int) -> int:
        total = 0
        for n in range(loops):
            total += n & 3
        return total


def call_in_forks(items: Items) -> None:
    """The calls alone, with nothing sent back or stacked: what these cores can do at once."""
    children = []
    for worker in range(WORKERS):
        if not (pid := os.fork()):
            for index in range(worker, ELEMENTS, WORKERS):
                items[index]
            os._exit(0)
        children.append(pid)
    for pid in children:
        os.waitpid(pid, 0)


def prepare(args: argparse.Namespace) -> Callable[[], None]:
    # Until glibc has freed a large block, it faults each batch's memory in again. feedline's
    # workers see to that, so the other sides get it too.
    np.empty(30 << 20, np.uint8)
    items = Items(args.loops, ROWS[args.row], args.row.endswith("steady"))
    if args.side == "bare":
        return lambda: call_in_forks(items)
    if args.side == "torch":
        from torch.utils.data import DataLoader

        batches = DataLoader(
            items, BATCH, num_workers=args.workers, persistent_workers=args.alternative
        )
    else:
        import feedline as fl

        how = {"num_parallel_calls": args.workers, "executor": "process"} if args.workers else {}
        batches = fl.Dataset.range(ELEMENTS).map(items.__getitem__, **how).batch(BATCH)

    def run() -> None:
        if sum(int(indices.sum()) for _, indices in batches) != sum(range(ELEMENTS)):
            sys.exit("the elements are not all there")

    return run


def loops_in_a_millisecond() -> int:
    def seconds() -> float:
        start = time.perf_counter()
        Items(100_000, 4)[0]
        return time.perf_counter() - start

    return round(100 / statistics.median(seconds() for _ in range(200)))


def race_rows(root: Path, names: list[str]) -> None:
    rows, loops = [], ["--loops", loops_in_a_millisecond()]
    for name in names:
        print(f"racing {name}", file=sys.stderr)
        parallel = [*loops, "--workers", WORKERS]
        sides = {
            "processes": [name, "feedline", *parallel],
            "thread": [name, "feedline", *loops],
            "bare": [name, "bare", *loops],
            "torch": [name, "torch", *parallel],
            "persistent": [name, "torch", *parallel, "--alternative"],
        }
        ours, thread, bare, *theirs = (run["seconds"] for run in race(root, sides).values())
        rows.append(
            [
                name,
                f"**{thread / ours:.2f}x**" + require(thread / ours >= MUST, f"{name}: one thread"),
                f"**{min(theirs) / ours:.2f}x**" + require(ours < min(theirs), f"{name}: torch"),
                f"{ours:.2f}",
                f"{thread:.2f}",
                " / ".join(f"{seconds:.2f}" for seconds in theirs),
                f"{bare:.2f}",
            ]
        )
    print_table(
        f"workload | to one thread (must: {MUST}) | to DataLoader (must: 1) | processes s | "
        "one thread s | DataLoader s: plain / persistent workers | bare calls in two forks s",
        rows,
    )
