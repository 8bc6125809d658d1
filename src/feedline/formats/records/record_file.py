"""One open file of records, whatever frames them."""

from __future__ import annotations

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from feedline._kernels import ByteStrings, RecordFault, RecordReader
from feedline.errors import (
    Cure,
    DataLossError,
    Explanation,
    FeedlineError,
    StateError,
    make_error,
    mark_as_loss,
)
from feedline.io.decompression import compression_in_store, decompressed, detect_compression
from feedline.io.names import key_prefix
from feedline.io.signatures import HEAD_BYTES, PLAIN
from feedline.io.storage import Storage
from feedline.io.streams import ByteStream, FileStream, OpenFile, read_up_to
from feedline.redaction import redact_path
from feedline.spec.dtypes import Indices

if TYPE_CHECKING:
    from feedline._kernels import _Damage, _Input, _Scan
    from feedline.formats.records.windows import Window

MAX_RECORD_BYTES = 2 << 30
# The positions for a scan that only passes over records, and keeps none.
NO_POSITIONS = np.empty(0, np.int64)
# Small enough to be still in the CPU's cache when its checksums are computed.
_READ_BYTES = 256 << 10
_MOST_READ_BYTES = 64 << 20
_SMALLEST_RANGE_BYTES = 64 << 10


@dataclass(frozen=True)
class ReadOptions:
    storage: Storage
    compression: str | None = None  # None detects it
    buffer_size: int = 0  # the user's argument; 0 or less takes the default
    max_record_bytes: int = MAX_RECORD_BYTES
    keyed: bool = False
    # Whether files are inflated in small steps. It decides how much of a broken one is recovered,
    # so it follows from the operators alone: `part` sets it.
    small_steps: bool = False

    @property
    def read_bytes(self) -> int:
        return min(self.buffer_size, _MOST_READ_BYTES) if self.buffer_size > 0 else _READ_BYTES

    @property
    def range_bytes(self) -> int | None:
        return max(self.buffer_size, _SMALLEST_RANGE_BYTES) if self.buffer_size > 0 else None

    def for_a_look(self, nbytes: int = 1) -> ReadOptions:
        """Returns options for reading only about `nbytes` of each file."""
        return replace(self, buffer_size=nbytes, keyed=False)


class ScanResult(NamedTuple):
    """What one `RecordFile.scan` gave: the records that it kept, and how many it passed."""

    records: Any  # a `ByteStrings`, or a `FileReader`'s rows, which have a length and `nbytes` too
    passed: int
    errors: dict[int, Exception]  # by their index among the records
    keys: ByteStrings | None


def damage_error(
    problem: str, path: str, offset: int | None = None, record: int | None = None
) -> DataLossError:
    """The error for damage that restoring the file cures, and that `ignore_errors` passes over."""
    explanation = Explanation(problem, (Cure.RESTORE_OR_IGNORE,), ".")
    return make_error(DataLossError, explanation, path, offset, record)


class OpenRecords(ABC):
    """An open file of records. Damage takes the place of a record, for skipping as for reading.

    Subclasses write `scan_all`, `place`, `offset`, `is_remote` and `close`. The cursors over files
    and `part` need nothing else of a format.

    Attributes:
        path: The file's path or URL, without secrets.
        early_end: The error that lost the rest of the file.
        window: The only records that `scan` passes, if the file is shared with other parts.
    """

    compression: str | None = None
    window: Window | None = None

    def __init__(self, path: str) -> None:
        self.path = redact_path(path)
        self.ended = False
        self.early_end: Exception | None = None

    def scan(self, count: int, positions: Indices | None, max_bytes: int) -> ScanResult:
        """Passes up to `count` records, and keeps those at `positions` (all, if None).

        Once `ended` is set, there is nothing more.
        """
        if self.window:
            return self.window.scan(self, count, positions, max_bytes)
        return self.scan_all(count, positions, max_bytes)

    @abstractmethod
    def scan_all(self, count: int, positions: Indices | None, max_bytes: int) -> ScanResult:
        """Like `scan`, but counts every record, whatever the `window`."""

    @abstractmethod
    def place(self) -> dict[str, Any]:
        """Returns the position as JSON. Call it after a `scan` that did not end the file."""

    @property
    @abstractmethod
    def offset(self) -> int:
        """How far the file has been read, in any unit. It is 0 only at the start."""

    @property
    @abstractmethod
    def is_remote(self) -> bool:
        """Whether the file is read in sequence from a URL, so that fetching ahead pays."""

    @property
    def gains_from_a_thread(self) -> bool:
        """Whether a thread should read the whole file ahead, in place of `read_ahead`'s tasks."""
        return bool(self.compression)

    def read_ahead(self, nbytes: int) -> list[Callable[[], None]]:
        """Tasks for any threads, which read and check about the next `nbytes`; perhaps none."""
        return []

    def find_ends(self, count: int) -> Indices:
        """For an index: passes up to `count` records, and returns the offset after each."""
        raise NotImplementedError

    @abstractmethod
    def close(self) -> None: ...

    def __del__(self) -> None:
        self.close()

    def _end(self, positions: Indices | None) -> bool:
        """Ends the file. Returns whether a scan for these positions must give `early_end`."""
        self.ended = True
        if not self.early_end:
            return False
        mark_as_loss(self.early_end)
        return positions is None or bool(len(positions) and positions[0] == 0)


class RecordFile(OpenRecords):
    """An open file whose records a kernel frames. Its `offset` counts uncompressed bytes.

    A subclass writes `_make_reader` and `_explain`, and `_inspect` if the file's start matters. It
    gets compression, URLs, keys, `scan`, and resuming from a `place`. `__init__` calls these hooks,
    so a subclass sets its own attributes first.

    Attributes:
        form: What the file's start showed about how to read it, as JSON. A `place` holds it, so
            that a resume need not read the start again.
    """

    _file: OpenFile | None = None
    _reader: RecordReader | None = None

    def __init__(
        self, path: str, options: ReadOptions, place: Mapping[str, Any] | None = None
    ) -> None:
        """A `place` with a "stop" is one in an uncompressed file, which is read up to that byte."""
        place = place or {}
        super().__init__(path)
        self.form: dict[str, Any] = dict(place.get("form", {}))
        self._options = options
        self._file = self._opened = self._open_file(path)
        self._stop: int | None = place.get("stop")
        if self._stop is not None:
            self._opened.size = min(self._opened.size, self._stop)
        self.compression = compression_in_store(self._opened, path) or options.compression
        if self.compression is None:
            is_plain = place.get("plain") or self._stop is not None
            self.compression = PLAIN if is_plain else self._detect_compression()
        self._stream: ByteStream | None = None
        offset, record = place.get("offset", 0), place.get("record", 0)
        try:
            start = (offset, record) if offset or self._stop is not None else self._inspect()
        except FeedlineError as refusal:
            self._opened.check()
            self.early_end = refusal.with_traceback(None)
            return
        self._reader = self._make_reader(self._make_input())
        if not self._stream:
            self._opened.expect(start[0])
        if self._reader.start_at(*start):
            return
        self._opened.check()
        if offset:
            raise StateError(
                f"cannot resume at byte {offset} of {path!r}: its data ends before that, so the "
                "file has changed. Restore the file, or start without the state."
            )
        self._reader, self.early_end = None, self._explain((RecordFault.CUT_HEADER, 0, 0, 0))

    @abstractmethod
    def _make_reader(self, source: _Input) -> RecordReader:
        """Returns the kernel that frames this format's records in `source`."""

    @abstractmethod
    def _explain(self, damage: _Damage) -> FeedlineError:
        """Returns the error for damage that the kernel has reported."""

    def _open_file(self, path: str) -> OpenFile:
        return self._options.storage.open(path, self._options.range_bytes)

    def _inspect(self) -> tuple[int, int]:
        """Sets `form`, and returns the first record's offset and number.

        It refuses the file by raising a FeedlineError. A resume skips this hook.
        """
        return 0, 0

    def _detect_compression(self) -> str:
        return detect_compression(self._opened, self._stored_head, self.path)

    def _open_stream(self) -> ByteStream | None:
        return decompressed(self._opened, self.compression or PLAIN, self._options.small_steps)

    @property
    def is_remote(self) -> bool:
        return self._opened.is_remote

    def place(self) -> dict[str, Any]:
        assert self._reader
        place: dict[str, Any] = {"offset": self._reader.offset, "record": self._reader.record}
        if self.window:
            place["at"] = self.window.at
        if self._stop is not None:
            place["stop"] = self._stop
        elif not self.compression and self.is_remote:
            place["plain"] = True  # which saves a request for the file's start
        return {**place, "form": self.form} if self.form else place

    def scan_all(self, count: int, positions: Indices | None, max_bytes: int) -> ScanResult:
        if reader := self._reader:
            try:
                records, passed, damaged, numbers = self._pass(reader, count, positions, max_bytes)
            except OSError as error:
                raise self._named(error) from error.__cause__
            self._opened.check()
            if passed:
                keyed = self._options.keyed
                keys = ByteStrings.numbered(key_prefix(self.path), numbers) if keyed else None
                errors = {index: self._explain(what) for index, what in damaged.items()}
                return ScanResult(records, passed, dict(errors), keys)
            self.early_end = self._judge_end(reader)
        failed = {0: self.early_end} if self._end(positions) and self.early_end else {}
        filler = ByteStrings.blank().slice(0, len(failed))
        keys = filler if self._options.keyed else None
        return ScanResult(filler, int(self.early_end is not None), dict(failed), keys)

    @property
    def offset(self) -> int:
        return self._reader.offset if self._reader else 0

    def read_ahead(self, nbytes: int) -> list[Callable[[], None]]:
        count, ahead = self._reader.read_ahead(nbytes) if self._reader else (0, None)
        return [ahead.work] * count if ahead else []

    def close(self) -> None:
        if self._reader:
            self._reader.stop_reading_ahead()
        if self._file:
            self._file.close()

    def _pass(
        self, reader: RecordReader, count: int, positions: Indices | None, max_bytes: int
    ) -> _Scan:
        """Runs the kernel for one `scan`. A subclass may limit or regroup the records."""
        return reader.scan(count, positions, max_bytes)

    def _judge_end(self, reader: RecordReader) -> FeedlineError | None:
        """Returns the error, if any, for a file whose records end where `reader` stands."""
        return self._explain(reader.fatal_damage) if reader.fatal_damage else None

    @cached_property
    def _stored_head(self) -> bytes:
        return read_up_to(FileStream(self._opened), HEAD_BYTES)

    @property
    def _stream_damage(self) -> str | None:
        return self._stream.damage if self._stream else None

    def _make_input(self) -> _Input:
        file, options = self._opened, self._options
        self._stream = self._open_stream()
        source = self._stream or (file if file.descriptor is None else file.descriptor)
        size = None if self._stream else file.size
        limit = min(options.max_record_bytes, sys.maxsize)
        return source, size, os.fsencode(self.path), options.read_bytes, limit, options.keyed

    def _named(self, error: OSError) -> OSError:
        if error.errno:
            error.filename = self.path
        return error

    def _data_loss(self, damage: _Damage, problem: str, cure: str) -> DataLossError:
        _, offset, record, _ = damage
        byte = f"byte {offset}" + (" of the uncompressed data" if self.compression else "")
        place = f"record {record} of {self.path!r}, at {byte}"
        explanation = Explanation(problem, (cure,), ".", place)
        return make_error(DataLossError, explanation, self.path, offset, record)
