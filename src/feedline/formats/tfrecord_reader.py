"""Reading TFRecord files."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO

from feedline import _kernels
from feedline._kernels import ByteStrings, RecordFault
from feedline.errors import DataLossError, StateError
from feedline.formats.compression import GZIP, PLAIN, Inflater, guess_compression
from feedline.formats.lookalikes import HEAD_BYTES, describe_contents
from feedline.formats.paths import check_regular
from feedline.spec.dtypes import Indices

if TYPE_CHECKING:
    from feedline._kernels import _Damage

MAX_RECORD_BYTES = 2 << 30
# Small enough to be still in the CPU's cache when its checksums are computed.
_READ_BYTES = 256 << 10
_MOST_READ_BYTES = 64 << 20


@dataclass(frozen=True)
class ReadOptions:
    compression: str | None  # None detects it
    read_bytes: int
    max_record_bytes: int

    @staticmethod
    def of(compression: str | None, buffer_size: int, max_record_bytes: int) -> ReadOptions:
        read_bytes = min(buffer_size, _MOST_READ_BYTES) if buffer_size > 0 else _READ_BYTES
        return ReadOptions(compression, read_bytes, min(max_record_bytes, sys.maxsize))


class RecordFile:
    """One open file. Damage takes the place of a record, for skipping as for reading."""

    _file: BinaryIO | None = None

    def __init__(self, path: str, options: ReadOptions, offset: int = 0, record: int = 0) -> None:
        self.ended = False
        self.early_end: DataLossError | None = None  # the damage that cost the file's rest
        self._path = path
        self._options = options
        check_regular(path, os.stat(path))  # opening a pipe would block
        self._file = file = open(path, "rb", buffering=0)  # noqa: SIM115
        self._head = os.pread(file.fileno(), HEAD_BYTES, 0)
        self._detected = (
            PLAIN if _kernels.starts_with_record(self._head) else guess_compression(self._head)
        )
        self.compression = self._detected if options.compression is None else options.compression
        self._inflater = Inflater(file, self.compression) if self.compression else None
        self._reader = _kernels.RecordReader(
            self._inflater or file.fileno(),
            os.fstat(file.fileno()).st_size,
            os.fsencode(path),
            options.read_bytes,
            options.max_record_bytes,
        )
        if not self._reader.start_at(offset, record):
            raise StateError(
                f"cannot resume at byte {offset} of {path!r}: its data ends before that, so the "
                "file has changed. Restore the file, or start without the state."
            )

    @property
    def offset(self) -> int:
        return self._reader.offset

    @property
    def record(self) -> int:
        return self._reader.record

    def scan(
        self, count: int, positions: Indices | None, max_bytes: int
    ) -> tuple[ByteStrings, int, dict[int, DataLossError]]:
        """Passes up to `count` records, and keeps those at `positions` (all, if None).

        Returns the kept records, how many were passed, and the errors among the kept by index.
        Once `ended` is set, there is nothing more.
        """
        try:
            records, passed, damaged = self._reader.scan(count, positions, max_bytes)
        except OSError as error:
            raise self._named(error) from None
        if passed:
            return records, passed, {index: self._error(what) for index, what in damaged.items()}
        self.ended = True
        fatal = self._reader.fatal_damage
        if not fatal and not (self._inflater and self._inflater.damage):
            return records, 0, {}
        self.early_end = self._error(fatal or (RecordFault.CUT_HEADER, self.offset, self.record, 0))
        if positions is not None and not (len(positions) and positions[0] == 0):
            return records, 1, {}
        return ByteStrings.blank(), 1, {0: self.early_end}

    def find_ends(self, count: int) -> Indices:
        """Passes up to `count` records, and returns the offset after each."""
        try:
            return self._reader.find_ends(count)
        except OSError as error:
            raise self._named(error) from None

    def close(self) -> None:
        if self._file:
            self._file.close()

    def __del__(self) -> None:
        self.close()

    def _named(self, error: OSError) -> OSError:
        error.filename = self._path
        return error

    def _error(self, damage: _Damage) -> DataLossError:
        fault, offset, record, length = damage
        lost = "The rest of the file cannot be read"
        if fault is RecordFault.PAYLOAD_CHECKSUM:
            problem = "its data does not match its checksum"
        elif fault is RecordFault.OVER_LIMIT:
            problem = f"it has {length} bytes, over the limit of {self._options.max_record_bytes}"
        elif fault is RecordFault.LENGTH_CHECKSUM:
            problem = f"its length does not match its checksum. {lost}"
        elif self._inflater and self._inflater.damage:
            problem = f"{self._inflater.damage}. {lost}"
        elif fault is RecordFault.CUT_HEADER:
            problem = "the file is cut short inside the record's header"
        else:
            problem = f"the file is cut short inside the record, which should have {length} bytes"
        cure = "Restore the file, or go on without the damaged part by ignore_errors()"
        if fault is RecordFault.OVER_LIMIT:
            cure = "Raise max_record_bytes to read it"
        elif offset == 0 and (lookalike := self._lookalike()):
            problem, cure = "no TFRecord starts there", f"It looks like {lookalike}"
        place = f"byte {offset}" + (" of the uncompressed data" if self._inflater else "")
        message = f"record {record} of {self._path!r}, at {place}: {problem}. {cure}."
        return DataLossError(message, self._path, offset, record)

    def _lookalike(self) -> str | None:
        inner = self._inflater.head if self._inflater else self._head
        if _kernels.starts_with_record(inner):
            return None
        if found := describe_contents(self._head):
            return found
        if self._inflater and inner:
            found = "gzip" if guess_compression(inner) == GZIP else describe_contents(inner)
            return found and f"{self.compression}-compressed {found}"
        if self._detected == self.compression:
            return None
        if self._detected:
            found = f"{self._detected.lower()} data"
        elif _kernels.starts_with_record(self._head):
            found = "an uncompressed TFRecord file"
        return found and (
            f"{found}, but compression_type is {self.compression!r}; leave that at None, which "
            "detects it"
        )
