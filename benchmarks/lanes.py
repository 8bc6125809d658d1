"""What one rank of a job with 256 lanes and five corpora reads, tokenises, holds and restores.

Bytes and calls are counted, so the machine's noise does not matter. It needs Linux's /proc.
"""

import itertools
import json
import random
import resource
import sys
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
from racing import ask, print_table, require

LANES, GLOBAL_BATCH, LENGTH, BUFFER = 256, 512, 4096, 100
WEIGHTS = {"web": 0.4, "code": 0.25, "books": 0.15, "papers": 0.1, "wiki": 0.1}
WORLD_SIZES = (1, 8, 64, 256)
LINES_IN_FILE, WARM_UP, STEPS = 700, 4, 60
DESCRIPTORS = 1024


def write_corpora(folder: Path) -> None:
    """A zstd file for each corpus and lane, of about 1 MB of text in documents of random words."""
    import cramjam

    folder.mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    words = [rng.randbytes(rng.randint(1, 4)).hex() for _ in range(5000)]
    text = " ".join(rng.choices(words, k=2_000_000)).encode()
    for name, number in itertools.product(WEIGHTS, range(LANES)):
        starts = [rng.randrange(len(text) - 3000) for _ in range(LINES_IN_FILE)]
        lines = b"".join(text[at : at + rng.randint(50, 3000)] + b"\n" for at in starts)
        (folder / f"{name}-{number:03}.jsonl.zst").write_bytes(cramjam.zstd.compress(lines, 1))
    (folder / "done").touch()


def from_proc(file: str, key: str) -> int:
    return int(Path("/proc/self", file).read_text().split(f"{key}:")[1].split()[0])


def one_rank(folder: Path, rank: int, world_size: int) -> dict[str, float]:
    import feedline as fl

    calls = itertools.count()

    def tokenize(line: bytes) -> np.ndarray:
        next(calls)
        return np.frombuffer(line, np.uint8).astype(np.int32)

    def lane(index: int) -> fl.Dataset:
        def corpus(name: str) -> fl.Dataset:
            lines = fl.TextLineDataset(folder / f"{name}-*.zst").part(LANES, index, seed=0).repeat()
            return lines.shuffle(BUFFER, seed=0).filter(lambda line: len(line) > 200).map(tokenize)

        return fl.Dataset.mix({name: corpus(name) for name in WEIGHTS}, WEIGHTS, len).pack(LENGTH)

    def work_so_far() -> np.ndarray:
        return np.array([from_proc("io", "rchar"), next(calls), time.perf_counter()])

    def restore(state: dict[str, Any]) -> np.ndarray:
        start = work_so_far()
        with batches.iterator(0) as resumed:
            resumed.load_state_dict(state)
            next(resumed)
            return work_so_far() - start

    resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))
    idle, start = from_proc("status", "VmHWM"), work_so_far()
    batches = fl.Dataset.from_lanes(lane, LANES, GLOBAL_BATCH, rank, world_size)
    with batches.iterator(0) as iterator:
        next(iterator)
        cold = work_so_far() - start
        for _ in range(WARM_UP):
            next(iterator)
        early, start = iterator.state_dict(), work_so_far()
        for _ in range(STEPS):
            next(iterator)
        steady, late = work_so_far() - start, iterator.state_dict()
        threads, peak = threading.active_count() - 1, from_proc("status", "VmHWM")
    return {
        "bytes": steady[0],
        "documents": steady[1],
        "megabytes": (peak - idle) * 1024 / 1e6,
        "threads": threads,
        "state": len(json.dumps(late)) / (LANES // world_size) / len(WEIGHTS),
        "cold": cold[2],
        **dict(zip(["early bytes", "early calls", "early"], restore(early), strict=True)),
        **dict(zip(["late bytes", "late calls", "late"], restore(late), strict=True)),
    }


def measure(root: Path) -> None:
    if not Path("/proc/self/io").exists():
        print("lanes: skipped, since only Linux counts a process's bytes", file=sys.stderr)
        return
    if not ((folder := root / "lanes") / "done").exists():
        write_corpora(folder)
    runs = {size: ask("lanes.py", folder, size // 2, size) for size in WORLD_SIZES}
    rows = []
    for size, run in runs.items():
        shares = [run[key] * size / runs[1][key] for key in ("bytes", "documents")]
        is_flat = run["late calls"] <= 1.5 * run["early calls"]
        rows.append(
            [
                str(size),
                *(
                    f"{each:.2f}" + require(each <= 1.1, f"lanes: share of {size}")
                    for each in shares
                ),
                f"{run['megabytes']:.0f}" + require(run["megabytes"] < 2000, "lanes: memory"),
                str(run["threads"]),
                f"{run['state']:.0f}" + require(run["state"] < 400, "lanes: state"),
                f"{run['early calls']:.0f} / {run['late calls']:.0f}"
                + require(is_flat, "lanes: restore"),
                f"{run['cold']:.2f} / {run['early']:.2f} / {run['late']:.2f}",
            ]
        )
    print_table(
        "world size | bytes read x world size (must: 1.1) | documents tokenised x world size | "
        "MB | threads | state bytes for each lane and source (must: 400) | documents for a "
        "restore and a batch: early / late | s to a batch: cold / early restore / late restore",
        rows,
    )


if __name__ == "__main__":
    print(json.dumps(one_rank(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))))
