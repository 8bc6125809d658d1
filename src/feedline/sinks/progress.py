"""A progress bar for long writes."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from feedline.redaction import redact

_QUIET_SECONDS = 1.0


@contextlib.contextmanager
def progress_bar(label: str, total: int | None, wanted: bool) -> Iterator[Callable[[int], None]]:
    """Gives the function that counts elements. The bar shows only on a terminal, after a while."""
    isatty = getattr(sys.stderr, "isatty", None)
    start = time.monotonic() + _QUIET_SECONDS if wanted and isatty and isatty() else None
    bar: Any = None
    done = 0

    def advance(count: int) -> None:
        nonlocal bar, done
        done += count
        if bar:
            bar.update(bar.task_ids[0], completed=done)
        elif start is not None and time.monotonic() >= start:
            bar = _new_bar()
            bar.add_task(redact(label), total=total, completed=done)
            bar.start()

    try:
        yield advance
    finally:
        if bar:
            bar.stop()


def _new_bar() -> Any:
    from rich import console, progress  # slow to import

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),
    )
