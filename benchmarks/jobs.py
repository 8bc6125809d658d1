"""The four jobs of examples/, each against all the peers that can do it, in one race."""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import images
import recommender
import robots
import text
from peers import WORKERS
from racing import print_table, race, ratios, require


class Job(NamedTuple):
    row: str
    count: int  # of `unit`s in a run
    unit: str
    # For each library, the arguments of each way to run it. The fastest way counts.
    ways: dict[str, list[list[Any]]]
    repeats: int = 3


def _with_workers(side: str) -> list[list[Any]]:
    return [[side, "--workers", workers] for workers in (0, WORKERS)]


_PLAIN = {"feedline": [["feedline"]], "tf.data": [["tensorflow"]]}
JOBS = {
    "Image classification": Job(
        "imagenet-antialias",
        images.PHOTOS,
        "images",
        _PLAIN | {"Grain": _with_workers("grain"), "DataLoader": _with_workers("torch")},
    ),
    "Robot frames": Job(robots.ROW, robots.STEPS * robots.BATCH, "frames", _PLAIN),
    "Pretraining": Job(
        text.ROW,
        text.STEPS * text.BATCH * text.LENGTH,
        "tokens",
        {"feedline": _with_workers("feedline"), "Grain": _with_workers("grain")},
        repeats=9,  # the sides are close, and a machine's speed drifts within each long run
    ),
    "Recommender": Job(
        "recommender",
        recommender.RECORDS,
        "rows",
        _PLAIN | {"tf.data": [["tensorflow"], ["tensorflow", "--alternative"]]},
    ),
}
FILES = ["imagenet", "recommender"]
LEAST_FOR_A_CPU_SECOND = {robots.ROW: 1.8}


def race_rows(root: Path) -> None:
    robots.write_missing(root)
    text.write_corpora(root / text.ROW)
    rows = []
    for name, job in JOBS.items():
        print(f"racing {name}", file=sys.stderr)
        sides = {
            f"{library} {number}": [job.row, *way]
            for library, ways in job.ways.items()
            for number, way in enumerate(ways)
        }
        results = race(root, sides, job.repeats)
        ours, *theirs = (
            min((results[f"{library} {at}"] for at in range(len(ways))), key=lambda r: r["seconds"])
            for library, ways in job.ways.items()
        )
        for peer, run in zip(list(job.ways)[1:], theirs, strict=True):
            ratio = ratios[name][peer] = run["seconds"] / ours["seconds"]
            notes = require(ratio >= 1, f"{name}: {peer}")
            if least := LEAST_FOR_A_CPU_SECOND.get(job.row):
                by_cpu = run["cpu"] / ours["cpu"]
                notes += f"; {by_cpu:.1f}x for a CPU second (must: {least})"
                notes += require(by_cpu >= least, f"{name}: CPU time")
            rates = [f"{job.count / each['seconds']:,.0f}" for each in (ours, run)]
            peaks = " / ".join(f"{each['peak']:.0f}" for each in (ours, run))
            rows.append([name, peer, f"**{ratio:.2f}x**{notes}", job.unit, *rates, peaks])
    print_table(
        "job | peer | ratio (must: 1) | unit | feedline, each s | the peer, each s | "
        "peak MB of the main processes",
        rows,
    )
