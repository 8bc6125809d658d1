"""The part of a row's CPU time that cannot run on two threads at once.

A sample is parallel if its thread does not hold the GIL, and is in a task of a queue that runs
several at once. All else is serial, also what only runs beside another stage, as a prefetch does.
Run as a script, it measures one row in this process.
"""

import ctypes
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import data
from workloads import ON_FILES, ROWS, Library

_SECONDS = 20  # enough samples to tell 3% from 4%


def load_sampler() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder, "sampler.so"), Path(__file__).with_name("sampler.c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        return ctypes.PyDLL(str(library))


def shares_of(work: Callable[[], object], seconds: float = _SECONDS) -> dict[str, float]:
    """The shares of the CPU time that are under the GIL, and that are serial in all."""
    from feedline.runtime.threads import TaskQueue

    sampler, submit = load_sampler(), TaskQueue.submit

    def submit_flagged(queue: Any, task: Callable[[], object]) -> bool:
        def flagged() -> None:
            sampler.set_in_parallel_task(queue._limit > 1)
            task()
            sampler.set_in_parallel_task(False)

        return submit(queue, flagged)

    work()
    with mock.patch.object(TaskQueue, "submit", submit_flagged):
        sampler.start()
        end = time.process_time() + seconds
        while time.process_time() < end:
            work()
        sampler.stop()
    gil, serial, parallel = map(sampler.samples, range(3))
    total = gil + serial + parallel
    return {"gil": gil / total, "serial": (gil + serial) / total}


def main(root: Path, name: str) -> None:
    from measure import consume

    workload, library = ROWS[name].workload, Library.load("feedline")
    if isinstance(workload, ON_FILES):
        dataset = workload.build(library, data.files_of(root, workload.files), None)
        expected = data.totals_of(root, workload.files)
    else:
        dataset, expected = workload(library)
    print(json.dumps(shares_of(lambda: consume(dataset, expected, ROWS[name].checksum))))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
