"""Runs each large job, and a tenth of it, and fails if time or memory grow much faster than it.

Each step has a fresh process. Seconds are the CPU's, which other programs disturb the least, and
memory is the peak over what the process had before the step.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from gauges import megabytes
from jobs import JOBS, Step

GROWTH = 10
# A larger job misses the caches more often. Quadratic work would cost 100 times as much.
MOST_GROWTH = 4 * GROWTH
# A shorter time is mostly noise.
LEAST_SECONDS = 0.05


class Cost(NamedTuple):
    size: int
    seconds: float
    megabytes: float


def measure(job: str, step: str, folder: Path, size: int) -> Cost:
    idle, start = megabytes("VmRSS"), time.process_time()
    JOBS[job].steps[step].run(folder, size)
    return Cost(size, time.process_time() - start, megabytes("VmHWM") - idle)


def measure_steps(job: str, size: int) -> list[Cost]:
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory(prefix="feedline-scale-") as folder,
        ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as fresh,
    ):
        JOBS[job].prepare(Path(folder), size)
        return [
            fresh.submit(measure, job, step, Path(folder), size).result()
            for step in JOBS[job].steps
        ]


def faults_of(step: Step, small: Cost, large: Cost) -> list[str]:
    faults = []
    if large.seconds > MOST_GROWTH * max(small.seconds, LEAST_SECONDS):
        faults.append(
            f"{GROWTH} times the job took {large.seconds / small.seconds:.0f} times as long"
        )
    for cost in small, large:
        if cost.megabytes > (most := step.fixed_megabytes + step.bytes_per_unit * cost.size / 1e6):
            faults.append(f"size {cost.size:,} took {cost.megabytes:.0f} MB, over {most:.0f}")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="job", help=f"of {', '.join(JOBS)}")
    parser.add_argument("--shrink", type=int, default=1, help="divide every size by this")
    args = parser.parse_args()
    if unknown := set(args.jobs) - JOBS.keys():
        parser.error(f"there is no job {unknown.pop()!r}")
    print("| job | size | seconds | peak MB | a tenth: seconds | peak MB |")
    print("|---|--:|--:|--:|--:|--:|")
    faults = []
    for job in args.jobs or JOBS:
        size = JOBS[job].size // args.shrink
        runs = measure_steps(job, size // GROWTH), measure_steps(job, size)
        for (name, step), small, large in zip(JOBS[job].steps.items(), *runs, strict=True):
            cells = (f"{cost.seconds:.2f} | {cost.megabytes:.0f}" for cost in (large, small))
            print(f"| {job}: {name} | {size:,} | {' | '.join(cells)} |", flush=True)
            faults += [f"{job}: {name}: {fault}" for fault in faults_of(step, small, large)]
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
