"""One open file of a `FileReader`'s format, as the cursors over files scan it."""

from __future__ import annotations

import contextlib
import os
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from feedline._kernels import ByteStrings
from feedline.engine.cursors.sizing import ByteLimit
from feedline.engine.data.block import Block
from feedline.engine.execute.failures import copy_error
from feedline.errors import (
    DataLossError,
    ParseError,
    StateError,
)
from feedline.formats.records.record_file import NO_POSITIONS, OpenRecords, ReadOptions, ScanResult
from feedline.io.names import key_prefix
from feedline.io.signatures import PLAIN
from feedline.readers.custom.api import FileReader, name_of, writes
from feedline.readers.custom.input_file import open_input
from feedline.readers.custom.results import (
    BrokenRule,
    as_count,
    is_element,
    located,
    take_apart,
    through_json,
    to_block,
)
from feedline.spec.compare import require_fit
from feedline.spec.dtypes import Indices
from feedline.spec.specs import to_spec

# A gap between wanted rows is skipped if it has so many bytes, and else read through.
_BYTES_WORTH_A_SKIP = 64 << 10
# A reader that has no count may need time for each row that it skips.
_LONGEST_SKIP = 4096
# A place has the sizes of so many files that were opened beside, so that it stays small.
_MOST_BESIDE = 16


class Format(NamedTuple):
    """A reader's class, its arguments, and the spec that each file must fit, if there is one."""

    reader: type[FileReader]
    arguments: Mapping[str, Any]
    spec: Any = None


@dataclass
class NumberedRows:
    """Some rows of a file, and their numbers in it."""

    block: Block
    numbers: Indices

    def __len__(self) -> int:
        return len(self.block)

    @property
    def nbytes(self) -> int:
        return self.block.nbytes()


_NO_ROWS = NumberedRows(Block.of([]), NO_POSITIONS)


class CustomFile(OpenRecords):
    """Calls a `FileReader`, and makes what it gives independent of how many rows are asked for.

    If the reader raises, it is opened again and asked for one row at a time, to find the row that
    fails. In a file with a count, each lost row then fills its own position, so that skipping,
    reading and `len()` agree. In any other, one error stands for the rest.

    Attributes:
        row: The number of the next row.
        total: The reader's count, if it has one.
        position: The reader's latest position, or None at the start.
    """

    reader: FileReader | None = None
    _input = None

    def __init__(
        self, path: str, options: ReadOptions, place: Mapping[str, Any], format: Format
    ) -> None:
        """A place has the next row as its "offset". Its "position" is that of the row "from"."""
        super().__init__(path)
        self._format, self._keyed = format, options.keyed
        self._can_skip = writes(format.reader, "skip")
        if place.get("plain"):
            options = replace(options, compression=PLAIN)
        self._input = self._file = open_input(path, options)
        self.contents = self._file.raw
        self.compression = self.contents.compression
        # The position at which a piece of the file ends, if an index has said so.
        self._end_of_piece: int | None = place.get("end")
        if self._end_of_piece is not None:
            self.contents.expect_end(self._end_of_piece)
        self.total: int | None = None
        self.position: Any = place.get("position")
        start: int = place.get("offset", 0)
        self.row = 0 if self.position is None else place.get("from", start)
        # What the reader has returned beyond `row`, and the position and the row before that.
        self._held, self._used, self._before = _NO_ROWS.block, 0, (self.position, self.row)
        self._limit, self._row_bytes = ByteLimit(), _BYTES_WORTH_A_SKIP
        self._careful_until = self._lost_until = 0
        self._loss: Exception | None = None
        self._check_beside(place.get("beside", ()))
        try:
            self._open_and_count()
        except Exception as error:
            row = None if self.position is None else self.row
            self.early_end = self._located(self._as_element(error), row)
            self._drop_reader()
        while self.row < start and not self.ended:
            self.scan_all(start - self.row, NO_POSITIONS, 0)
        # Damage at the row `start` is that row's error. But a file that has lost its count would
        # fill fewer positions than it did.
        if self.row < start or (start and self.early_end and writes(format.reader, "count")):
            cause = str(self.early_end or "it has fewer rows").rstrip(".")
            raise StateError(
                f"cannot resume at row {start} of {self.path!r}, so the file has changed "
                f"({cause}). Restore the file, or start without the state."
            )
        self.contents.check()

    @property
    def is_remote(self) -> bool:
        return self.contents.file.is_remote and self.contents.has_streamed

    @property
    def gains_from_a_thread(self) -> bool:
        is_waiting = bool(self.compression) or self.contents.file.is_remote
        return is_waiting or self._format.reader.releases_gil

    @property
    def offset(self) -> int:
        return self.row

    def place(self) -> dict[str, Any]:
        position, row = self._before if self._held else (self.position, self.row)
        place: dict[str, Any] = {"offset": self.row}
        if position is not None:
            place |= {"position": position} | ({} if row == self.row else {"from": row})
        if self.window:
            place["at"] = self.window.at
        if self._end_of_piece is not None:
            place["end"] = self._end_of_piece
        if sizes := self.contents.sizes_beside():
            place["beside"] = [list(each) for each in islice(sizes.items(), _MOST_BESIDE)]
        return (
            place | {"plain": True}
            if self.contents.file.is_remote and not self.compression
            else place
        )

    def scan_all(self, count: int, positions: Indices | None, max_bytes: int) -> ScanResult:
        first, block = self.row, None
        if not self.early_end:
            block = self._step(count, positions)
            self.contents.check()
        if passed := self.row - first:
            numbers = first + (np.arange(passed) if positions is None else positions)
            return self._result(block, numbers[: len(block or ())], passed)
        is_wanted = self._end(positions)
        block = Block.of_outcomes([self.early_end]) if is_wanted else None
        return self._result(block, np.array([first]), int(self.early_end is not None))

    def take(self, rows: Indices) -> ScanResult:
        """The rows with these rising numbers, by the reader's `take`."""
        if self.early_end:
            refusals = Block.of_outcomes([self.early_end] * len(rows))
            return self._result(refusals, rows, len(rows))

        def take(some: Indices) -> Block:
            if not self.reader:
                self._open()
            return self._checked(self._reader.take(some.copy()), "take", len(some))

        def fail(error: Exception) -> Exception:
            failure = self._as_element(error)
            self._drop_reader()
            return failure

        block = take_apart(take, rows, fail)
        self.contents.check()
        return self._result(block, rows, len(rows))

    def cuts(self) -> Sequence[int] | None:
        """Where a part may start without waste; None for anywhere."""
        if self.compression or not (self.reader and self._can_skip):
            return ()
        cuts = self.reader.cuts()
        return None if cuts is None else sorted(as_count(cut, "cuts") for cut in cuts)

    def find_ends(self, count: int) -> Indices:
        """Passes up to `count` rows, and returns the position after each, for an index."""
        ends: list[int] = []
        while len(ends) < count and self.scan_all(1, NO_POSITIONS, 0).passed and not self.ended:
            if not self.compression and (self._held or type(self.position) is not int):
                raise ValueError(
                    f"{name_of(self._format.reader)} cannot have an index, which needs a position "
                    "for each row that is an integer, such as a byte offset"
                )
            ends.append(0 if self.compression else self.position)
        return np.array(ends, np.int64)

    def close(self) -> None:
        self._drop_reader()
        if self._input:
            self._input.close()

    @property
    def _reader(self) -> FileReader:
        assert self.reader is not None
        return self.reader

    @cached_property
    def _takes_as_it_reads(self) -> bool:
        """Whether `take` may stand in for `read`. With cuts, damage could cost `read` more rows."""
        return writes(self._format.reader, "count", "take") and self.cuts() is None

    def _check_beside(self, saved: Sequence[tuple[str, int]]) -> None:
        for name, size in saved:
            if (now := self._file.open_beside(name).raw.file.size) != size:
                raise StateError(
                    f"cannot resume in {self.path!r}: the file {name!r} beside it had {size} bytes "
                    f"when the state was saved, but now has {now}. Restore that file, or start "
                    "without the state."
                )

    def _open_and_count(self) -> None:
        has_count = writes(self._format.reader, "count")
        position, failed = self.position, False
        try:
            self._open()
        except Exception as error:
            if position is None or not has_count:
                raise
            # Perhaps only the row at the position is damaged, which `_step` will then find.
            self._as_element(error)
            self.position, failed = None, True
            self._open()
            self.position = position
        if has_count:
            self.total = as_count(self._reader.count(), "count")
        if self._format.spec is not None and self.total != 0:
            self._check_spec()
        if failed:
            self._drop_reader()

    def _open(self) -> None:
        reader, arguments, spec = self._format
        self._file.seek(0)
        self.reader = reader(self._file, through_json(self.position), **arguments)
        if spec is not None and writes(reader, "adopt_spec"):
            self.reader.adopt_spec(spec)

    def _drop_reader(self) -> None:
        reader, self.reader = self.reader, None
        if reader is not None:
            with contextlib.suppress(Exception):  # it may still be in the state in which it failed
                reader.close()

    def _check_spec(self) -> None:
        spec = to_spec(self._reader.spec())
        try:
            require_fit(self._format.spec, spec)
        except (TypeError, ValueError) as error:
            raise ParseError(
                f"its rows differ from the first file's: {error}. Read only what the files share, "
                "or make a dataset of each kind of file"
            ) from None

    def _step(self, count: int, positions: Indices | None) -> Block | None:
        """Passes up to `count` rows, and returns the wanted ones. It passes none at the end."""
        while not self.early_end:
            if self._held:
                return self._use_held(count, positions)
            if self.row < self._lost_until:
                return self._use_lost(count, positions)
            if self.total is not None:
                count = max(1, min(count, self.total - self.row))
            most = 1 if self.row < self._careful_until else count
            try:
                if not self.reader and not self._reopen():
                    return None
                first = self.row
                block = self._advance(most, positions)
                if self.row > first or not self._held:
                    return block
            except Exception as error:
                failure = self._as_element(error)
                self._drop_reader()
                if most > 1:
                    self._careful_until = self.row + min(most, max(self._limit.most, _LONGEST_SKIP))
                else:
                    self._lose(failure)
        return None

    def _reopen(self) -> bool:
        """Opens the reader at `row`, after it has failed. Returns False if no row is left."""
        if self.row == self.total:
            return False
        self._open()
        left = self.row if self.position is None else 0
        while left and (passed := self._skip(left)):
            left -= passed
        return True

    def _advance(self, count: int, positions: Indices | None) -> Block | None:
        """Skips, takes or reads, whichever is least work. What it reads is left in `_held`."""
        if positions is not None and self.row != self.total:
            positions = positions[: np.searchsorted(positions, count)]
            gap = int(positions[0]) if len(positions) else count
            is_long = gap == count or gap * self._row_bytes >= _BYTES_WORTH_A_SKIP
            if self._can_skip and gap and is_long:
                self._move(self._skip(gap))
                return None
            if self._can_skip and len(positions):
                if 2 * len(positions) < positions[-1] and self._takes_as_it_reads:
                    return self._take_and_skip(positions[: self._limit.most])
                is_far = (
                    np.diff(positions) * self._row_bytes > _BYTES_WORTH_A_SKIP + self._row_bytes
                )
                count = int(positions[is_far.argmax() if is_far.any() else -1]) + 1
        result = self._reader.read(min(count, self._limit.most))
        while result is not None and not (block := self._checked(result, "read")):
            # With no rows, only a position that has moved says that the file goes on.
            before, self.position = self.position, through_json(self._reader.position())
            result = None if self.position == before else self._reader.read(1)
        if result is None:
            self._check_end()
        elif self.total is not None and self.row + len(block) > self.total:
            raise BrokenRule(f"read gave more than the {self.total} rows that count gave")
        else:
            self._before = self.position, self.row
            self.position = through_json(self._reader.position(), "position")
            self._held, self._used = block, 0
        return None

    def _take_and_skip(self, positions: Indices) -> Block:
        block = self._checked(self._reader.take(self.row + positions), "take", len(positions))
        passed, span = 0, int(positions[-1]) + 1
        while passed < span:
            passed += self._skip(span - passed)
        self._move(passed)
        return block

    def _skip(self, count: int) -> int:
        count = min(count, _LONGEST_SKIP) if self.total is None else count
        if (passed := as_count(self._reader.skip(count), "skip")) > count:
            raise BrokenRule(f"skip passed {passed} rows, though it was asked for {count}")
        if not passed:
            self._check_end()
        return passed

    def _move(self, passed: int) -> None:
        if passed:
            self.position = through_json(self._reader.position(), "position")
            self.row += passed

    def _checked(self, result: Any, method: str, expected: int | None = None) -> Block:
        block = to_block(result, method, expected)
        if block:
            self._limit.record(block)
            self._row_bytes = max(1, block.nbytes() // len(block))
        return block

    def _check_end(self) -> None:
        if self.total is not None and self.row < self.total:
            raise DataLossError(f"the rows end before the {self.total} that the file should have")
        self.contents.length()  # a compressed stream's checksum comes last

    def _use_held(self, count: int, positions: Indices | None) -> Block | None:
        held, start = self._held, self._used
        count = min(count, len(held) - start)
        self._used += count
        self.row += count
        if self._used == len(held):
            self._held = _NO_ROWS.block
        if positions is None:
            return held.slice(start, start + count)
        wanted = positions[: np.searchsorted(positions, count)]
        return held.take(wanted + start) if len(wanted) else None

    def _lose(self, failure: Exception) -> None:
        """Gives up the rows from the one that has failed to the next that can be reached."""
        if self.total is None or self.row == self.total:
            self.early_end = self._located(failure, self.row)
            return
        self._loss, self._lost_until, self.position = failure, self.total, None
        try:
            self._open()
            cuts = self.cuts()
        except Exception as error:
            self._as_element(error)
            cuts = ()
        self._drop_reader()
        if cuts is None:
            self._lost_until = self.row + 1
        elif (following := bisect_right(cuts, self.row)) < len(cuts):
            self._lost_until = min(cuts[following], self.total)

    def _use_lost(self, count: int, positions: Indices | None) -> Block | None:
        assert self._loss
        count = min(count, self._lost_until - self.row, _LONGEST_SKIP)
        self.row += count
        wanted = count if positions is None else int(np.searchsorted(positions, count))
        return Block.of_outcomes([self._loss] * wanted) or None

    def _as_element(self, error: Exception) -> Exception:
        """Returns the reader's exception if it takes the place of an element, or else raises."""
        self.contents.check()
        if isinstance(error, BrokenRule):
            raise BrokenRule(
                f"{name_of(self._format.reader)}, reading {self.path!r}: {error}. "
                "feedline.testing.check_source checks all the rules"
            ) from None
        if not is_element(error):
            raise error
        return error

    def _located(self, error: Exception, row: int | None) -> Exception:
        return located(error, name_of(self._format.reader), self.path, row)

    def _result(self, block: Block | None, numbers: Indices, passed: int) -> ScanResult:
        if not block:
            return ScanResult(_NO_ROWS, passed, {}, None)
        block.failures = errors = {
            at: copy_error(error)
            if error is self.early_end
            else self._located(error, int(numbers[at]))
            for at, error in block.failures.items()
        }
        keys = ByteStrings.numbered(key_prefix(self.path), numbers) if self._keyed else None
        return ScanResult(NumberedRows(block, numbers), passed, errors, keys)


class RecordsFile(CustomFile):
    """A file whose rows are `bytes`, and whose scans give `ByteStrings` as a TFRecord file's do."""

    def scan_all(self, count: int, positions: Indices | None, max_bytes: int) -> ScanResult:
        if not self.row:  # a sample makes only one scan
            self._limit.most = max(
                1, max_bytes * (self.total or 0) // (self.contents.file.size or 1)
            )
        scan = super().scan_all(count, positions, max_bytes)
        records = tuple(record or b"" for record in scan.records.block.elements())
        strings = ByteStrings.of_records(records, os.fsencode(self.path), scan.records.numbers)
        return scan._replace(records=strings)
