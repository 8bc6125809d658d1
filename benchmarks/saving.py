"""The rows that save a dataset, and that load and batch it."""

import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from racing import REPEATS, Figures, print_table, race, require
from workloads import Library

Job = Callable[[], None]


def small_elements(count: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    return {
        "label": np.arange(count) % 10,
        "weight": rng.random(count, np.float32),
        "features": rng.random((count, 16), np.float32),
        "name": np.array([b"item-%d" % index for index in range(count)], object),
    }


def large_elements(count: int) -> dict[str, Any]:
    images = np.random.default_rng(0).random((count, 224, 224, 3), np.float32)
    return {"label": np.arange(count) % 10, "image": images}


@dataclass(frozen=True)
class Elements:
    """`distinct` elements in memory, `passes` times over."""

    make: Callable[[int], dict[str, Any]]
    distinct: int
    passes: int
    batch: int
    mapped: bool = False  # whether they come one by one from a function

    def dataset(self, lib: Library, copies: int) -> Any:
        dataset = lib.data.Dataset.from_tensor_slices(self.make(self.distinct))
        dataset = dataset.repeat(self.passes * copies)
        return (
            dataset.map(lambda row: {**row, "label": 9 - row["label"]}) if self.mapped else dataset
        )

    def totals(self, copies: int) -> list[int]:
        count = self.distinct * self.passes * copies
        return [count, count * 9 // 2]


@dataclass(frozen=True)
class SavingRow:
    elements: Elements
    loads: bool
    must: float


SMALL = Elements(small_elements, 200_000, 1, 256)
LARGE = Elements(large_elements, 50, 40, 32)
ROWS = {
    "save-small": SavingRow(SMALL, False, 3),
    "save-small-mapped": SavingRow(Elements(small_elements, 200_000, 1, 256, True), False, 0),
    "load-small": SavingRow(SMALL, True, 5),
    "save-large": SavingRow(LARGE, False, 1),
    "load-large": SavingRow(LARGE, True, 1),
}


def folder_in(root: Path) -> Path:
    return root / "saved"


def prepare(
    root: Path, name: str, side: str, copies: int, syncs: bool, consume: Callable[..., None]
) -> tuple[Job, Job]:
    """What is timed, and what checks and clears up after each run."""
    row, lib = ROWS[name], Library.load(side)
    folder = folder_in(root) / f"{side}-{os.getpid()}"
    dataset = row.elements.dataset(lib, copies)
    if not syncs:
        os.fsync = lambda descriptor: None  # TensorFlow never syncs

    def save() -> None:
        dataset.save(str(folder))

    def load() -> None:
        batches = lib.data.Dataset.load(str(folder)).batch(row.elements.batch)
        consume(batches.prefetch(lib.data.AUTOTUNE), row.elements.totals(copies))

    def check_and_clear() -> None:
        if (count := len(lib.data.Dataset.load(str(folder)))) != row.elements.totals(copies)[0]:
            sys.exit(f"{count} elements were saved")
        shutil.rmtree(folder)
        os.sync()  # so that no run pays for an earlier one's writes

    if not row.loads:
        return save, check_and_clear
    save()
    os.sync()
    return load, lambda: None


def race_rows(root: Path, names: list[str]) -> None:
    def run(sides: dict[str, list[Any]], repeats: int = REPEATS) -> dict[str, Figures]:
        try:
            return race(root, sides, repeats)
        finally:
            shutil.rmtree(folder_in(root), ignore_errors=True)

    rows = []
    for name in names:
        print(f"racing {name}", file=sys.stderr)
        row, sides = ROWS[name], {"ours": [name, "feedline"], "tf": [name, "tensorflow"]}
        results = run(sides if row.loads else sides | {"synced": [name, "feedline", "--sync"]})
        ours, theirs = results["ours"], results["tf"]
        larger = run({name: [name, "feedline", "--copies", 4]}, 1)[name]
        ratio = theirs["seconds"] / ours["seconds"]
        flat = require(larger["peak"] < 1.25 * ours["peak"], f"{name}: flat memory")
        rows.append(
            [
                name,
                f"**{ratio:.1f}x**" + require(ratio >= row.must, f"{name}: speed"),
                f"{row.must:g}" if row.must else "",
                f"{ours['seconds']:.3f} ({ours['cpu']:.2f})",
                "" if row.loads else f"{results['synced']['seconds']:.3f}",
                f"{theirs['seconds']:.2f} ({theirs['cpu']:.2f})",
                f"{ours['peak']:.0f} / {larger['peak']:.0f}{flat}",
                f"{theirs['peak']:.0f}",
            ]
        )
    print_table(
        "workload | ratio | must | feedline s (CPU s) | with fsync | tf.data s (CPU s) | "
        "feedline peak MB / 4x the data | tf.data peak MB",
        rows,
    )
