"""Prints all of the command line's output, and escapes control characters in the data."""

from __future__ import annotations

import contextlib
import errno
import io
import json
import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TextIO

from feedline.io.names import is_url
from feedline.redaction import redact, redact_path
from feedline.sinks.progress import progress_bar


def escape(text: str) -> str:
    """Spells unprintable characters as Python does: controls, bidi marks and stray bytes."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def counted(count: int, things: str) -> str:
    """Spells a count with its noun, as in "1 file" and "1,024 files"."""
    return f"{count:,} {things.removesuffix('s') if count == 1 else things}"


def spell_size(size: int) -> str:
    for power, unit in ((12, "TB"), (9, "GB"), (6, "MB"), (3, "kB")):
        if size >= 10**power:
            return f"{size / 10**power:.1f} {unit}"
    return counted(size, "bytes")


def is_terminal() -> bool:
    return sys.stdout is not None and sys.stdout.isatty()


def say(line: str = "", is_data: bool = False) -> None:
    """Prints a line. Unless it is a file's data, it loses the secrets of its URLs."""
    _write(escape(line if is_data else redact(line)) + "\n")


def warn(message: str) -> None:
    flush()  # so that the warning comes after the output that it is about
    if sys.stderr is not None:
        with contextlib.suppress(OSError):
            print(f"feedline: {escape(redact(message))}", file=sys.stderr, flush=True)


def print_json(value: Any, is_data: bool = False) -> None:
    """Prints the value as one line of ASCII JSON."""
    _write(json.dumps(value if is_data else _redacted(value), allow_nan=False) + "\n")


def _redacted(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _redacted(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_redacted, value))
    if not isinstance(value, str):
        return value
    return redact_path(value) if is_url(value) else redact(value)


def print_facts(facts: Mapping[str, object]) -> None:
    width = max(map(len, facts)) + 1 if is_terminal() else 0
    for name, fact in facts.items():
        if fact is not None:
            say(f"{name + ':':{width}} {_redacted(fact)}")


def print_table(
    header: Sequence[str],
    rows: Sequence[Sequence[object]],
    is_header_obvious: bool = False,
    is_data: bool = False,
) -> None:
    """Draws a table on a terminal, and prints tab-separated cells anywhere else."""
    cells = [[escape("-" if cell is None else str(cell)) for cell in row] for row in rows]
    cells = cells if is_data else _redacted(cells)
    if not is_terminal():
        for row in cells if is_header_obvious else (header, *cells):
            _write("\t".join(row) + "\n")
        return
    from rich import box, console, table, text  # slow to import

    columns = (table.Column(name, overflow="fold") for name in header)
    drawn = table.Table(*columns, box=box.ROUNDED, show_header=not is_header_obvious)
    for row in cells:
        drawn.add_row(*map(text.Text, row))  # which is never read as markup
    screen = console.Console(file=sys.stdout)
    with screen.capture() as captured:
        screen.print(drawn)
    _write(captured.get())


@contextlib.contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Shows a progress bar, and gives a function by which any thread can advance it."""
    lock, is_open = threading.Lock(), True

    def advance(count: int) -> None:
        with lock:
            if is_open:
                advance_bar(count)

    with progress_bar(label, total, wanted=True) as advance_bar:
        try:
            yield advance
        finally:
            with lock:
                is_open = False


def flush() -> None:
    if sys.stdout is not None:
        with _naming_errors():
            sys.stdout.flush()


@contextlib.contextmanager
def attached() -> Iterator[None]:
    """Makes the streams take any text, and sends the libraries' warnings through `warn`."""
    streams = [each for each in (sys.stdout, sys.stderr) if isinstance(each, io.TextIOWrapper)]
    for stream in streams:
        stream.reconfigure(errors="backslashreplace")
    logger, handler = logging.getLogger(), _Warnings(logging.WARNING)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(str(message))
            yield
    finally:
        logger.removeHandler(handler)
        for stream in streams:
            try:
                stream.flush()
            except OSError:
                _abandon(stream)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())


def _write(text: str) -> None:
    if sys.stdout is None:
        raise OSError(errno.EBADF, "the output is closed")
    with _naming_errors():
        sys.stdout.write(text)


@contextlib.contextmanager
def _naming_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        _abandon(sys.stdout)
        raise type(error)(error.errno, f"cannot write the output: {error.strerror}") from None


def _abandon(stream: TextIO) -> None:
    """Points a failed stream at /dev/null, or Python would flush it at exit, and complain."""
    with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
