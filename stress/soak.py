"""Random pipelines with kills, restores and abandoned iterators, for minutes in one process.

It fails if an element is lost or repeated, or if what the process holds does not stay flat.
"""

import argparse
import faulthandler
import gc
import itertools
import logging
import random
import sys
import tempfile
import time
from array import array
from collections import Counter
from pathlib import Path

import numpy as np
from gauges import LEEWAY, read_gauges
from pipelines import SOURCES, Pipeline, write_files
from trials import Trial

import feedline as fl
from feedline.memo import Memo

# A consumer is slow to start, so only some of the longer runs have kills.
KILL_EVERY, SHORTEST_KILLED = 6, 30
HUNG_SECONDS = 300
# Bounded caches are kept between most rounds, since a stale entry would be a bug too.
EMPTY_CACHES_EVERY = 10


def warm_up() -> None:
    """Takes at once what feedline keeps for good, and would else take bit by bit."""
    list(fl.Dataset.range(1).map(abs, 1, executor="process"))  # the workers' launcher
    # The pool of buffers keeps a little more than was ever in use. No round uses this much.
    for size in 400_000, 500_000:
        rows = fl.Dataset.from_tensor_slices(np.ones((1, size), np.uint8))
        list(rows.repeat(48_000_000 // size).batch(1))
    gc.freeze()  # so that the collection after each round passes over the modules


def empty_bounded_caches() -> None:
    """Some caches take hours to reach their bounds, and until then would look like a leak."""
    sys._clear_type_cache()  # which keeps the names of attributes alive
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "feedline":
            for value in list(vars(module).values()):
                if isinstance(value, Memo):
                    value.clear()


def play_round(pipeline: Pipeline, tally: Counter) -> int:
    """Returns the length of the pipeline."""
    faulthandler.dump_traceback_later(HUNG_SECONDS, exit=True)
    try:
        trial = Trial(pipeline, tally)
        trial.restore()
        trial.abandon()
        if pipeline.seed % KILL_EVERY == 0 and trial.length >= SHORTEST_KILLED:
            trial.kill()
    except Exception as error:
        error.add_note(f"To repeat this round: --seed {pipeline.seed} --rounds 1")
        raise
    finally:
        faulthandler.cancel_dump_traceback_later()
    tally["rounds"] += 1
    return trial.length


def report_growth(readings: dict[str, array]) -> list[str]:
    """Prints each gauge's floor in the second fifth of the run, and in the last.

    A leak raises the floor, which a thread that is about to end or a bounded cache does not. The
    first fifth fills the pools.
    """
    print("\n| | start | end | most | may rise by |\n|---|--:|--:|--:|--:|")
    grown = []
    for name, values in readings.items():
        fifth = len(values) // 5
        start, end = min(values[fifth : 2 * fifth + 1]), min(values[-fifth - 1 :])
        print(f"| {name} | {start:.0f} | {end:.0f} | {max(values):.0f} | {LEEWAY[name]} |")
        if end - start > LEEWAY[name]:
            grown.append(name)
    return grown


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--rounds", type=int, help="stop after so many, if that is sooner")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9))
    args = parser.parse_args()
    print(f"seed {args.seed}", flush=True)
    logging.getLogger("feedline").setLevel(logging.ERROR)  # the damaged files are meant
    warm_up()
    deadline, tally = time.monotonic() + args.seconds, Counter()
    rounds, elements = Counter(), Counter()  # by source
    readings = {name: array("d") for name in LEEWAY}  # objects would look like a leak
    with tempfile.TemporaryDirectory(prefix="feedline-soak-") as folder:
        write_files(Path(folder))
        for seed in itertools.islice(itertools.count(args.seed), args.rounds):
            pipeline = Pipeline(Path(folder), seed)
            elements[pipeline.source] += play_round(pipeline, tally)
            rounds[pipeline.source] += 1
            if seed % EMPTY_CACHES_EVERY == 0:
                empty_bounded_caches()
            gauges = read_gauges()
            pipeline.remove_caches()  # after the collection, which ends the abandoned iterators
            for name, values in readings.items():
                values.append(gauges[name])
            if time.monotonic() > deadline:
                break
    print(", ".join(f"{count} {what}" for what, count in tally.most_common()))
    print("\n| source | rounds | elements |\n|---|--:|--:|")
    for name in dict.fromkeys(source.__name__ for source in SOURCES):
        print(f"| {name} | {rounds[name]} | {elements[name]} |")
    if grown := report_growth(readings):
        sys.exit(f"These did not stay flat: {'; '.join(grown)}")


if __name__ == "__main__":
    main()
