"""What a state costs: its size, the time to take it, and the time to the batch after a restore.

With arguments, this is one measurement in a process of its own, which prints JSON.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import data
import numpy as np
from racing import REPEATS, ask, print_table, require
from workloads import Library, batch_then_parse, blob_features, click_features

# The files are listed this many times, so that a state can lie many buffers into an epoch.
COPIES = 10

# Files, features, shuffle buffer, batch size, parallel reads, and whether a filter comes first.
CASES = {
    "blobs": ("blobs", blob_features, 5_000, 64, None, False),
    "blobs, 8 parallel reads": ("blobs", blob_features, 5_000, 64, 8, False),
    "blobs, filter first": ("blobs", blob_features, 5_000, 64, None, True),
    "clicks": ("clicks", click_features, 10_000, 1024, None, False),
    "clicks-gzip": ("clicks-gzip", click_features, 10_000, 1024, None, False),
}
FILES = [case[0] for case in CASES.values()]
# How far into the epoch states are taken. The last lies in the buffer's drain, for blobs.
FRACTIONS = (0.01, 0.47, 0.9, 0.97)


def build(lib: Library, root: Path, case: str) -> Any:
    files, features, buffer, batch, parallel_reads, filtered = CASES[case]
    paths = data.files_of(root, files) * COPIES
    records = lib.data.TFRecordDataset(paths, num_parallel_reads=parallel_reads)
    if filtered:
        records = records.filter(lambda record: len(record) % 10 != 0)
    batches = batch_then_parse(lib, records.shuffle(buffer, seed=0), batch, features(lib.io))
    return batches.prefetch(lib.data.AUTOTUNE)


def save(root: Path, case: str) -> list[dict[str, Any]]:
    """States from across the epoch, each with the labels of the batch that follows it."""
    files, _, _, batch, _, filtered = CASES[case]
    batches = data.SETS[files][1] * COPIES * (0.9 if filtered else 1) / batch
    wanted, saved = {int(fraction * batches) for fraction in FRACTIONS}, []
    with iter(build(Library.load("feedline"), root, case)) as iterator:
        for step in range(max(wanted) + 1):
            start = time.perf_counter()
            state = iterator.state_dict()
            seconds = time.perf_counter() - start
            labels = next(iterator)["label"].tolist()
            if step in wanted:
                saved.append({"state": state, "seconds": seconds, "labels": labels})
    return saved


def first_batch(root: Path, case: str, saved: dict[str, Any] | None) -> float:
    """Seconds from nothing to a batch: the first, or the one after a state."""
    dataset = build(Library.load("feedline"), root, case)
    start = time.perf_counter()
    with iter(dataset) as iterator:
        if saved:
            iterator.load_state_dict(saved["state"])
        labels = next(iterator)["label"]
        seconds = time.perf_counter() - start
    if saved and not np.array_equal(labels, saved["labels"]):
        sys.exit(f"{case}: the restored iterator gave another batch")
    return seconds


def tensorflow_state(root: Path, case: str) -> dict[str, float]:
    import tensorflow as tf

    iterator = iter(build(Library.load("tensorflow"), root, case))
    next(iterator)
    with tempfile.TemporaryDirectory(dir=root) as folder:
        start = time.perf_counter()
        tf.train.Checkpoint(iterator=iterator).write(f"{folder}/state")
        seconds = time.perf_counter() - start
        return {"seconds": seconds, "bytes": sum(f.stat().st_size for f in Path(folder).iterdir())}


def measure(root: Path) -> None:
    def best_time(case: str, saved: Any) -> float:
        args = ["first_batch", root, case, json.dumps(saved)]
        return min(ask("resume.py", *args) for _ in range(REPEATS))

    rows = []
    for case in CASES:
        print(f"resuming {case}", file=sys.stderr)
        states = ask("resume.py", "save", root, case)
        size = max(len(json.dumps(saved["state"])) for saved in states)
        seconds = max(saved["seconds"] for saved in states)
        cold = best_time(case, None)
        restores = [best_time(case, saved) for saved in states]
        held = case != "blobs" or (size < 2000 and seconds < 0.001 and max(restores) < 3 * cold)
        rows.append(
            [
                case + require(held, f"{case}: resume"),
                str(size),
                f"{seconds * 1000:.2f}",
                f"{cold:.3f}",
                " / ".join(f"{restore:.3f}" for restore in restores),
                f"{max(restores) / cold:.1f}x",
            ]
        )
    places = " / ".join(f"{fraction:.0%}" for fraction in FRACTIONS)
    print_table(
        f"pipeline | state bytes | save ms | cold first batch s | restore s, at {places} | worst",
        rows,
    )
    theirs = ask("resume.py", "tensorflow_state", root, "blobs")
    print(f"\ntf.data's state for blobs: {theirs['bytes'] / 1e6:.0f} MB, {theirs['seconds']:.1f} s")


if __name__ == "__main__":
    task, root, case, *rest = sys.argv[1:]
    tasks = {"save": save, "first_batch": first_batch, "tensorflow_state": tensorflow_state}
    print(json.dumps(tasks[task](Path(root), case, *map(json.loads, rest))))
