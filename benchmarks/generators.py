"""What each item of a generator costs on its way through an operator."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from racing import REPEATS, print_table, require

ITEMS = 40_000
MOST_MICROSECONDS = 8


def count_to(stop: int) -> Iterator[int]:
    yield from range(stop)


def pipelines() -> dict[str, Any]:
    import feedline as fl

    def quarter(_: Any) -> Any:
        return fl.Dataset.from_generator(count_to, args=[ITEMS // 4])

    items, four = fl.Dataset.from_generator(count_to, args=[ITEMS]), fl.Dataset.range(4)
    return {
        "map": items.map(abs),
        "shuffle": items.shuffle(1000),
        "interleave": four.interleave(quarter, 4),
        "parallel interleave": four.interleave(quarter, 4, num_parallel_calls=fl.AUTOTUNE),
    }


def microseconds(dataset: Any) -> float:
    def seconds() -> float:
        start = time.perf_counter()
        for _ in dataset:
            pass
        return time.perf_counter() - start

    return 1e6 * min(seconds() for _ in range(REPEATS)) / ITEMS


def measure(_: Path) -> None:
    rows = []
    for name, dataset in pipelines().items():
        batched = microseconds(dataset.batch(256))
        missed = require(batched <= MOST_MICROSECONDS, f"a generator behind {name}")
        rows.append([name, f"**{batched:.1f}**{missed}", f"{microseconds(dataset):.0f}"])
    print_table("a generator behind | µs for each item, before `batch(256)` | with no batch", rows)
