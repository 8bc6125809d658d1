"""Checking that a source keeps the rules of `feedline.extend`."""

from __future__ import annotations

import contextlib
import itertools
import json
import traceback
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.dataset import Dataset
from feedline.dataset.custom import IndexedDataset
from feedline.engine.data.block import Block
from feedline.engine.state.marks import START
from feedline.formats.records.record_file import NO_POSITIONS
from feedline.io.paths import spread
from feedline.io.storage import Storage
from feedline.io.streams import OpenFile
from feedline.readers.custom.api import FileReader, IndexedSource, writes
from feedline.readers.custom.files import CustomFiles, files_of
from feedline.readers.custom.input_file import open_input
from feedline.readers.custom.results import BrokenRule, as_count, through_json, to_block
from feedline.readers.sequence import source_of
from feedline.spec.conform import conform
from feedline.spec.specs import to_spec
from feedline.testing.compare import Raised, find_difference
from feedline.testing.resume import check_resume

_FILES = 3
_ROWS = 300
_POSITIONS = 12
_LARGEST_POSITION = 1000


def check_source(source: Dataset | IndexedSource) -> None:
    """Asserts that a source of your own keeps the rules that feedline relies on.

    It compares each way to reach a row with plain reading, on the first 300 rows of up to three
    files, and then resumes the dataset. Those files are read to their ends, so give it small, sound
    ones, with several rows each.

    Args:
        source: A `FileDataset` or an `IndexedDataset` that no operator follows, or an
            `IndexedSource`.

    Raises:
        AssertionError: A rule is broken. The message names the rule, the file and the row.
    """
    dataset = IndexedDataset(source) if isinstance(source, IndexedSource) else source
    plan = dataset._plan if isinstance(dataset, Dataset) else None
    if plan and (files := files_of(plan)):
        numbers = spread(range(len(files.paths)), _FILES)
        rows = sum(_FileCheck(files, number).run() for number in numbers)
    elif plan and (indexed := source_of(plan)) is not None:
        rows = _check_indexed(indexed)
    else:
        raise TypeError(
            "check_source takes a FileDataset or an IndexedDataset that no operator follows, or an "
            f"IndexedSource, not {source!r:.80}"
        )
    if not rows:
        raise AssertionError("check_source: the source gave no row, so nothing could be checked")
    with _rule("a pipeline must resume where it stopped"):
        check_resume(lambda: dataset.take(_ROWS))


class _Finding(AssertionError):
    """A broken rule that the check itself has found, so that a traceback would add nothing."""


@contextlib.contextmanager
def _rule(rule: str, where: str = "") -> Iterator[None]:
    try:
        yield
    except (_Finding, BrokenRule) as error:
        raise AssertionError(f"check_source: {rule}. {where}{error}") from None
    except Exception as error:
        # An assertion may be the source's own, whose traceback its author needs.
        said = str(error) if isinstance(error, AssertionError) else ""
        last = traceback.extract_tb(error.__traceback__)[-1]
        problem = said or f"it raised {error!r} in {last.name}, at {last.filename}:{last.lineno}"
        raise AssertionError(f"check_source: {rule}. {where}{problem}") from error


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise _Finding(otherwise)


def _outcomes_in(block: Block) -> list[Any]:
    failed = block.failures
    return [Raised(failed[at]) if at in failed else row for at, row in enumerate(block.elements())]


def _compare(found: list[Any], expected: list[Any], numbers: Any, how: str) -> None:
    for row, other, number in zip(found, expected, numbers, strict=False):
        if difference := find_difference(row, other, "the row"):
            raise _Finding(
                f"{how}, it gave {row!s:.100} as row {number}, but plain reading gives "
                f"{other!s:.100} ({difference})"
            )
    _require(len(found) == len(expected), f"{how}, it gave {len(found)} rows, not {len(expected)}")


def _check_indexed(source: IndexedSource) -> int:
    def take(indices: Any) -> list[Any]:
        indices = np.array(indices, np.int64)
        return _outcomes_in(to_block(source.take(indices), "take", len(indices)))

    with _rule("take must return columns with one row for each index"):
        some = np.unique(np.linspace(0, len(source) - 1, min(len(source), _ROWS)).astype(int))
        rows = {index: take([index])[0] for index in some.tolist()}
    random = np.random.default_rng(0)
    orders: dict[str, list[Any]] = {
        "an index must always give the same row": [[index] for index in some[::-1]],
        "a row must not depend on the others that are taken with it": [some],
        "take must keep the order of the indices": [random.permutation(some)],
        "take must allow an index more than once": [np.repeat(some[:4], 2)],
    }
    for rule, requests in orders.items() if rows else ():
        with _rule(rule):
            for indices in requests:
                expected = [rows[index] for index in indices]
                _compare(take(indices), expected, indices, f"With {len(indices)} indices")
    return len(rows)


class _FileCheck:
    """Calls a reader on one file directly, so that feedline makes up for none of its faults."""

    def __init__(self, files: CustomFiles, number: int) -> None:
        self._files, self._number = files, number
        self._kind = files.reader
        self._rows: list[Any] = []
        self._total = 0
        self._positions: dict[int, Any] = {}  # by the number of the row that follows

    def run(self) -> int:
        """Returns how many rows the file has."""
        checks = [
            ("read must give columns, and then None", self._read_plainly),
            ("the rows must not depend on how many are asked for", self._check_sizes),
            ("a position must be small JSON data, and not name the file", self._check_json),
            (
                "a reader that opens at a position must give the rows after it",
                self._check_reopening,
            ),
            ("two readers must share nothing that changes", self._check_independence),
        ]
        optional = {
            "count": ("count must be the number of rows that read gives", self._check_count),
            "skip": ("skip must pass exactly the rows that read gives", self._check_skip),
            "take": ("take must give the rows that read gives, and not move", self._check_take),
            "cuts": ("cuts must be rising numbers of rows", self._check_cuts),
            "spec": ("each row must fit the spec", self._check_spec),
        }
        checks += [check for method, check in optional.items() if writes(self._kind, method)]
        if writes(self._kind, "skip"):
            checks += [("in a cut file, skip must stop where read does", self._check_cut_file)]
        where = f"In {self._files.paths[self._number]!r}: "
        for rule, check in checks:
            with _rule(rule, where):
                check()
        return self._total

    @contextlib.contextmanager
    def _opened(self, position: Any = None) -> Iterator[FileReader]:
        files = self._files
        with open_input(files.paths[self._number], files.options) as file:
            reader = self._kind(file, through_json(position), **files.arguments)
            if files.signature is not None and writes(self._kind, "adopt_spec"):
                reader.adopt_spec(files.signature)
            yield reader
            reader.close()

    def _read(self, reader: FileReader, count: int) -> list[Any] | None:
        """The next rows, or None at the end. No rows and no move count as the end too."""
        before = through_json(reader.position())
        if (result := reader.read(count)) is None:
            return None
        rows = _outcomes_in(to_block(result, "read"))
        return rows if rows or through_json(reader.position()) != before else None

    def _expect(self, reader: FileReader, row: int, most: int, how: str, size: int = 7) -> None:
        """Reads on from `row`, and compares up to `most` rows, or the end."""
        expected, found = self._rows[row : row + most], list[Any]()
        sees_end = row + len(expected) == self._total
        while len(found) < len(expected) + sees_end:
            if (rows := self._read(reader, size)) is None:
                break
            found += rows
        _compare(found if sees_end else found[: len(expected)], expected, itertools.count(row), how)

    def _read_plainly(self) -> None:
        with self._opened() as reader:
            while (rows := self._read(reader, 1 if self._total < _ROWS else 64)) is not None:
                self._rows += rows[: _ROWS - len(self._rows)]
                self._total += len(rows)
                if self._total <= _ROWS:
                    self._positions[self._total] = through_json(reader.position(), "position")
            last = reader.position() if self._total else None
            self._positions[self._total] = through_json(last)
            _require(self._read(reader, 1) is None, "it gave more rows after the end")

    def _check_sizes(self) -> None:
        for size in (3, _ROWS + 1):
            with self._opened() as reader:
                self._expect(reader, 0, _ROWS, f"With read({size})", size)

    def _check_json(self) -> None:
        for text in map(json.dumps, self._positions.values()):
            _require(len(text) <= _LARGEST_POSITION, f"one has {len(text)} bytes: {text:.200}")
            path = json.dumps(self._files.paths[self._number])[1:-1]
            _require("/" not in path or path not in text, f"the files could not move: {text:.200}")

    def _check_reopening(self) -> None:
        for row in {*spread(list(self._positions), _POSITIONS), self._total}:
            position = self._positions[row]
            with self._opened(position) as reader:
                self._expect(reader, row, 10, f"Opened at {position!r}")
            with self._opened(position) as reader:
                later = row + len(self._read(reader, 2) or ())
                further = reader.position() if later > row else position
            with self._opened(further) as reader:
                self._expect(reader, later, 3, f"Opened at {position!r}, and then at {further!r}")

    def _check_independence(self) -> None:
        with self._opened() as first:
            row = len(self._read(first, 1) or ())
            with self._opened() as second:
                self._expect(second, 0, 5, "In a second reader")
            self._expect(first, row, 5, "After a second reader was used")

    def _check_count(self) -> None:
        for position in (None, self._positions[self._total]):
            with self._opened(position) as reader:
                count = as_count(reader.count(), "count")
                _require(count == self._total, f"count gave {count}, but read {self._total} rows")
        with self._opened() as reader:
            reader.count()
            self._expect(reader, 0, 5, "After count()")

    def _skip(self, reader: FileReader, count: int) -> int:
        passed = 0
        while passed < count and (step := as_count(reader.skip(count - passed), "skip")):
            _require(step <= count - passed, f"skip({count - passed}) returned {step}")
            passed += step
        return passed

    def _check_skip(self) -> None:
        for count in {1, 2, len(self._rows) // 2, len(self._rows) - 1, self._total + 5} - {0, -1}:
            row = min(count, self._total)
            with self._opened() as reader:
                passed = self._skip(reader, count)
                _require(passed == row, f"skipping {count} of {self._total} rows passed {passed}")
                position = through_json(reader.position(), "position") if row else None
                self._expect(reader, row, 5, f"After skip({count})")
            with self._opened(position) as reader:
                self._expect(reader, row, 5, f"Opened at the position after skip({count})")
        with self._opened() as reader:
            row = len(self._read(reader, 1) or ())
            self._expect(reader, row + self._skip(reader, 2), 5, "After read(1) and skip(2)")

    def _check_take(self) -> None:
        _require(writes(self._kind, "count"), "take is used only if there is a count too")
        every = np.arange(len(self._rows))
        with self._opened() as reader:
            for indices in filter(len, (every[-1:], every[::3], every, every[:1])):
                found = _outcomes_in(to_block(reader.take(indices.copy()), "take", len(indices)))
                expected = [self._rows[index] for index in indices]
                _compare(found, expected, indices, f"With {len(indices)} indices")
            self._expect(reader, 0, 5, "After take")

    def _check_cuts(self) -> None:
        _require(writes(self._kind, "count", "skip"), "cuts are used only with count and skip")
        with self._opened() as reader:
            given = reader.cuts()
            cuts = [] if given is None else [as_count(cut, "cuts") for cut in given]
        is_sound = cuts == sorted(cuts) and max(cuts, default=0) <= self._total
        _require(is_sound, f"it gave {cuts!r:.200} for {self._total} rows")

    def _check_spec(self) -> None:
        with self._opened() as reader:
            spec = to_spec(reader.spec())
        for row in self._rows:
            if not isinstance(row, Raised):
                conform(spec, row)

    def _check_cut_file(self) -> None:
        """If they differ, a job that meets such a file does not resume exactly."""
        files = self._files
        size = files.storage.file(files.paths[self._number]).size
        for stop in {size // 2, size - 1} if size else ():
            lengths = []
            for positions in (None, NO_POSITIONS):
                options = replace(files.options, storage=_Cut(files, self._number, stop))
                with contextlib.closing(files.open_file(self._number, options, START)) as file:
                    passed = 0
                    while not file.ended:
                        passed += file.scan(64, positions, 0).passed
                lengths.append(passed)
            _require(
                lengths[0] == lengths[1],
                f"cut at byte {stop}, it has {lengths[0]} rows and errors when it is read, but "
                f"{lengths[1]} when it is skipped. Raise DataLossError at the same row in both",
            )


class _Cut(Storage):
    """A storage in which one file seems to end early."""

    def __init__(self, files: CustomFiles, number: int, size: int) -> None:
        super().__init__(files.storage.options)
        self._path, self._size = files.paths[number], size

    def open(self, path: str, range_bytes: int | None = None) -> OpenFile:
        file = super().open(path, range_bytes)
        file.size = self._size if path == self._path else file.size
        return file
