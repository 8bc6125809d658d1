"""The `feedline` command. docs/cli.md is its manual."""

from __future__ import annotations

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator, Sequence

from feedline.cli.failures import describe, status_of
from feedline.cli.render import output


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status. Nothing escapes as a traceback."""
    try:
        with _signals_as_exits(), output.attached():
            return _run(sys.argv[1:] if arguments is None else list(arguments))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except SystemExit as ending:
        return ending.code if isinstance(ending.code, int) else 1
    except Exception as error:  # even saying what went wrong has failed
        return status_of(error)


def _run(arguments: list[str]) -> int:
    try:
        from feedline.cli.commands.app import parse

        status = parse(arguments)()
        output.flush()
        return status
    except BrokenPipeError:
        raise
    except Exception as error:
        failure = describe(error)
        output.warn(failure.message)
        # Each line that `head` prints is a record.
        if "--json" in arguments and arguments[0] != "head":
            output.print_json({"error": failure.to_json()})
        return status_of(error)


@contextlib.contextmanager
def _signals_as_exits() -> Iterator[None]:
    """Turns SIGTERM and SIGHUP into exits, so that `kill` removes unfinished files too."""
    numbers = []
    if threading.current_thread() is threading.main_thread():
        wanted = (signal.SIGTERM, signal.SIGHUP)
        numbers = [number for number in wanted if signal.getsignal(number) is signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
