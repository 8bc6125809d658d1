"""What every user pays: importing feedline, and the stopwatches behind `Iterator.stats`."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import data
import numpy as np
import workloads
from racing import ENVIRONMENT, print_table, require

IMPORT_LIMIT = 0.3
STATS_LIMIT = 0.02
PAIRS = 200


def seconds_to_import(module: str) -> float:
    code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    caching = {**ENVIRONMENT, "PYTHONDONTWRITEBYTECODE": ""}
    runs = [subprocess.check_output([sys.executable, "-c", code], env=caching) for _ in range(15)]
    return statistics.median(map(float, runs))


def pipelines(root: Path) -> dict[str, Any]:
    """Short runs, so that the machine's speed is the same for both of a pair."""
    import feedline as fl

    dataset = fl.Dataset
    records = fl.TFRecordDataset(data.files_of(root, "clicks")[0]).take(20_000)
    features = workloads.click_features(fl)
    rows = np.arange(30_000).reshape(3000, 10)
    return {
        "clicks": records.shuffle(1000, 0).batch(1024).parse_example(features).prefetch(-1),
        "elements": dataset.range(20_000).map(lambda x: x * 3).filter(lambda x: x % 2 == 0),
        "short-rows": dataset.from_tensor_slices(rows).flat_map(dataset.from_tensor_slices),
        "a generator": dataset.from_generator(lambda: iter(range(2000))).map(abs).batch(32),
    }


def cost_of_stats(dataset: Any) -> float:
    """The median of paired runs, against ones whose cursors no stopwatch wraps."""

    def cpu_seconds() -> float:
        start = time.process_time()
        for _ in dataset:
            pass
        return time.process_time() - start

    def unwatched() -> float:
        with mock.patch("feedline.engine.plan.context.meter_for_input", {}.get):
            return cpu_seconds()

    def ratio(first: Callable[[], float], second: Callable[[], float]) -> float:
        return first() / second()

    ratios = [
        ratio(cpu_seconds, unwatched) if pair % 2 else 1 / ratio(unwatched, cpu_seconds)
        for pair in range(PAIRS)
    ]
    return statistics.median(ratios) - 1


def measure(root: Path) -> None:
    ours, numpy = seconds_to_import("feedline"), seconds_to_import("numpy")
    figure = f"{ours:.3f} s, of which NumPy takes {numpy:.3f}"
    rows = [["`import feedline`", figure + require(ours < IMPORT_LIMIT, "import"), "0.3 s"]]
    for name, dataset in pipelines(root).items():
        cost = cost_of_stats(dataset)
        figure = f"{cost:.1%} of the CPU time" + require(cost < STATS_LIMIT, f"stats: {name}")
        rows.append([f"`stats`, on {name}", figure, f"{STATS_LIMIT:.0%}"])
    print_table("what | cost | limit", rows)
