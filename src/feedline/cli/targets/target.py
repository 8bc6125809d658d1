"""The targets that the commands work on: files of records, checkpoints and iterator files."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from feedline._kernels import ByteStrings
from feedline.errors import DataLossError, mark_as_loss
from feedline.formats.records.record_file import NO_POSITIONS, OpenRecords, ReadOptions, ScanResult
from feedline.io import signatures
from feedline.io.storage import Storage

if TYPE_CHECKING:
    from feedline.checkpoint.audit import Audit
    from feedline.formats.saved.folder import SavedFolder
    from feedline.formats.tfds.folder import Folder

TFRECORD, JSONL, TFDS, SAVED = "tfrecord", "jsonl", "tfds", "saved_dataset"
CHECKPOINT, ITERATOR = "checkpoint", "iterator"
PARQUET, TAR, ARRAY_RECORD = signatures.PARQUET, signatures.TAR, signatures.ARRAY_RECORD
# The kinds of files of records, in the order in which one is chosen for a folder that has several.
RECORD_KINDS = (TFRECORD, JSONL, ARRAY_RECORD, PARQUET, TAR)
NAMES = {
    ARRAY_RECORD: "ArrayRecord files",
    PARQUET: "Parquet files",
    TAR: "WebDataset tar files",
    TFRECORD: "TFRecords",
    JSONL: "Examples in JSON Lines",
    TFDS: "a TFDS folder",
    SAVED: "a saved dataset",
    CHECKPOINT: "a checkpoint",
    ITERATOR: "an iterator file",
}

_SCAN_RECORDS = 8192
_SCAN_BYTES = 1 << 20
_LOOK_BYTES = 256 << 10


class Part(NamedTuple):
    """One file of records."""

    path: str
    open: Callable[[ReadOptions], OpenRecords]
    split: str | None = None


@dataclass
class Records:
    """A target whose files of records are read one after another.

    A subclass adds what describes its folder, and may set `unit` or wrap `scans`.

    Attributes:
        absent: The shards that are missing, going by the other shards' names.
    """

    kind: str
    storage: Storage
    parts: list[Part]
    absent: list[str] = field(default_factory=list, kw_only=True)

    unit = "records"

    def open(self, part: Part, briefly: bool = False) -> OpenRecords:
        # Records may have any size: a length has its own checksum, and no flag raises a limit.
        options = ReadOptions(self.storage, max_record_bytes=sys.maxsize)
        return part.open(options.for_a_look(_LOOK_BYTES) if briefly else options)

    def scans(self, part: Part, quick: bool = False, briefly: bool = False) -> Iterator[ScanResult]:
        """Reads a file to its end. Damage, or a missing file, is among a scan's `errors`.

        If `quick`, the records are passed over: their data is neither checked nor given.
        """
        try:
            file = self.open(part, briefly)
        except FileNotFoundError:
            yield ScanResult(ByteStrings.blank(), 1, {0: missing(part.path)}, None)
            return
        positions, nbytes = (
            NO_POSITIONS if quick else None,
            _LOOK_BYTES if briefly else _SCAN_BYTES,
        )
        with contextlib.closing(file):
            while not file.ended:
                scan = file.scan(_SCAN_RECORDS, positions, nbytes)
                if file.ended and file.early_end:  # which a quick scan does not report
                    scan = scan._replace(errors={0: file.early_end})
                yield scan


@dataclass
class Tfds(Records):
    folder: Folder


@dataclass
class Saved(Records):
    """A saved dataset. Its scans count elements, each of which has several records."""

    folder: SavedFolder

    unit = "elements"


@dataclass
class Checkpoint:
    paths: list[str]
    storage: Storage

    kind = CHECKPOINT
    unit = "tensors"

    @cached_property
    def remains(self) -> Audit:
        """A reader of the files that can be opened."""
        from feedline.checkpoint.audit import Audit

        return Audit(self.paths, self.storage.options)

    @property
    def reader(self) -> Audit:
        if self.remains.losses:
            raise self.remains.losses[0]
        return self.remains


@dataclass
class IteratorFile:
    """A file from `Iterator.save`, or a variant, which has no position."""

    path: str
    storage: Storage

    kind = ITERATOR

    @cached_property
    def contents(self) -> dict[str, Any]:
        """The file's JSON, with its checksums checked. Nothing is built, unpickled or run."""
        from feedline.engine.state.layout import verified
        from feedline.formats.container import unseal

        try:
            contents, _ = unseal(memoryview(self.storage.read(self.path)))
        except ValueError as error:
            raise DataLossError(f"{self.path!r} {error}.", self.path) from None
        if "state" in contents:
            verified(contents["state"])
        return contents


Target: TypeAlias = Records | Checkpoint | IteratorFile


def missing(path: str) -> DataLossError:
    error = DataLossError(f"{path!r} is missing.", path)
    mark_as_loss(error)
    return error


def sound_records(scan: ScanResult) -> ByteStrings:
    records: ByteStrings = scan.records
    if not scan.errors:
        return records
    return records.take(np.delete(np.arange(len(records)), list(scan.errors)))


def errors_of(scan: ScanResult) -> list[Exception]:
    return [scan.errors[row] for row in sorted(scan.errors)]
