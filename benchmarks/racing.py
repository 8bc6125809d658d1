"""Running the sides of a race in turns, and reporting."""

import contextlib
import importlib
import json
import os
import resource
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
REPEATS = 5
ENVIRONMENT = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3"}

Figures = dict[str, float]
missed: list[str] = []
# For the chart: by job and peer, how many times as fast feedline was.
ratios: defaultdict[str, dict[str, float]] = defaultdict(dict)


def command(script: str, *args: Any) -> list[str]:
    return [sys.executable, str(HERE / script), *map(str, args)]


def ask(script: str, *args: Any) -> Any:
    output = subprocess.check_output(command(script, *args), env=ENVIRONMENT)
    return json.loads(output)


def example(name: str) -> Any:
    """A module of examples/. It imports feedline, so only feedline's side may ask for one."""
    if str(HERE.parent) not in sys.path:
        sys.path.append(str(HERE.parent))
    return importlib.import_module(f"examples.{name}")


def peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # Linux's ru_maxrss starts at the parent's
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def race(
    root: Path, sides: dict[str, list[Any]], repeats: int = REPEATS, streak: int = 1
) -> dict[str, Figures]:
    """Each side's best run after a warm-up. They take turns, so a slow minute hits them all.

    A turn is `streak` runs.
    """
    runs: dict[str, list[Figures]] = {name: [] for name in sides}
    with contextlib.ExitStack() as stack:
        processes = {}
        for turn in range(1 + repeats):
            for name, args in sides.items():
                if not turn:
                    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
                    process = subprocess.Popen(
                        command("measure.py", root, *args), env=ENVIRONMENT, **pipes
                    )
                    processes[name] = stack.enter_context(process)
                for _ in range(streak):
                    print(file=processes[name].stdin, flush=True)
                    if not (answer := processes[name].stdout.readline()):
                        sys.exit(f"the run of {name} failed")
                    runs[name].append(json.loads(answer))
    return {
        name: {**min(figures[1:], key=lambda run: run["seconds"]), "peak": figures[-1]["peak"]}
        for name, figures in runs.items()
    }


def require(held: bool, what: str) -> str:
    if not held:
        missed.append(what)
    return "" if held else " MISSED"


def print_table(header: str, rows: list[list[str]]) -> None:
    print(f"\n| {header} |\n|{'---|' * (header.count('|') + 1)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
