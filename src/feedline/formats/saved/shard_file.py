"""One file of a saved dataset, read by the element: a record for each leaf."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from feedline import _kernels
from feedline._kernels import ByteStrings, RecordReader
from feedline.errors import DataLossError, FeedlineError
from feedline.formats.records.record_file import NO_POSITIONS, ReadOptions, damage_error
from feedline.formats.records.record_table import records_of
from feedline.formats.records.tfrecord_reader import TFRecordFile
from feedline.formats.saved.folder import SavedFolder
from feedline.io import snappy
from feedline.io.errors import as_own_failure
from feedline.io.signatures import GZIP, PLAIN, SNAPPY, ZSTD
from feedline.io.streams import MemoryFile, OpenFile
from feedline.spec.dtypes import Indices

if TYPE_CHECKING:
    from feedline._kernels import _Scan

_MOST_ELEMENTS = 1 << 40


def miscount(place: str, found: object, saved: int) -> DataLossError:
    return damage_error(f"{place!r} has {found} elements, but was saved with {saved}", place)


def require_compression(folder: SavedFolder, given: str) -> None:
    found = folder.compression
    if found is None and folder.shards:
        path, options = folder.paths_of(folder.shards[0])[0], ReadOptions(folder.storage)
        with contextlib.closing(ShardFile(path, options.for_a_look(), {}, folder, None)) as file:
            found = file.compression
    if found not in (None, given):
        raise ValueError(
            f"the dataset in {folder.path!r} has {found or 'no'} compression, not "
            f"{given or 'none'}; leave compression at None, which detects it"
        )


class ShardFile(TFRecordFile):
    """One file of a saved dataset. Its scans count elements, and give all the records of each."""

    def __init__(
        self,
        path: str,
        options: ReadOptions,
        place: Mapping[str, Any],
        folder: SavedFolder,
        length: int | None,
        tallies: bool = False,
    ) -> None:
        """With `tallies`, a file of no known `length` is checked together with all the others."""
        self._tallies = tallies
        self._folder = folder
        self._width = len(folder.leaves)
        self._length = length
        self._is_missing = False
        self._is_resumed = bool(place.get("offset"))
        super().__init__(path, options, place)

    @property
    def elements_passed(self) -> int:
        return self._reader.record // self._width if self._reader else 0

    def _open_file(self, path: str) -> OpenFile:
        try:
            return super()._open_file(path)
        except FileNotFoundError:
            if not self._folder.is_current():
                with as_own_failure():
                    raise FileNotFoundError(
                        f"the dataset in {self._folder.path!r} has been moved, removed or saved "
                        "over since it was loaded; load it again"
                    ) from None
            if self._is_resumed:
                raise
            self._is_missing = True
            return MemoryFile(b"")

    def _detect_compression(self) -> str:
        head = self._stored_head
        if _kernels.starts_with_record(head):
            return PLAIN
        guess = super()._detect_compression()
        is_snappy = guess not in (GZIP, ZSTD) and snappy.starts_with_block(head, self._opened.size)
        return SNAPPY if is_snappy else guess

    def _lookalike(self) -> None:
        return None

    def _pass(
        self, reader: RecordReader, count: int, positions: Indices | None, max_bytes: int
    ) -> _Scan:
        width = self._width
        wanted = None if positions is None else records_of(positions, width)
        records, passed, damaged, keys = reader.scan(
            min(count, _MOST_ELEMENTS) * width, wanted, max_bytes
        )
        if rest := -passed % width:  # the byte limit fell inside an element
            is_wanted = len(records) % width > 0
            more = reader.scan(rest, None if is_wanted else NO_POSITIONS, sys.maxsize)
            damaged |= {len(records) + at: damage for at, damage in more[2].items()}
            records, passed = ByteStrings.join([records, more[0]]), passed + more[1]
            records = records.slice(0, len(records) - len(records) % width)
        failed = {at // width: damage for at, damage in damaged.items() if at < len(records)}
        return records, passed // width, failed, keys

    def _judge_end(self, reader: RecordReader) -> FeedlineError | None:
        if self._is_missing:
            return damage_error(f"{self.path!r} is missing", self.path)
        if error := super()._judge_end(reader):
            return error
        if reader.record % self._width:
            problem = f"{self.path!r} is cut short inside element {self.elements_passed}"
            return damage_error(problem, self.path, reader.offset, reader.record)
        folder, found = self._folder, self.elements_passed
        if self._length is not None:
            return None if found == self._length else miscount(self.path, found, self._length)
        if folder.length is None or not self._tallies:
            return None
        total = folder.tally(self.path, found)
        return (
            None if total in (None, folder.length) else miscount(folder.path, total, folder.length)
        )
