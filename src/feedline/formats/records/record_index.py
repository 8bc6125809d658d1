"""The index beside a folder's files: their records' counts and offsets. docs/formats.md has it.

It is a hidden folder, which no wildcard matches. One file in it lists all the counts, so finding
that a dataset has no index takes one look-up.
"""

from __future__ import annotations

import contextlib
import json
import logging
import struct
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from feedline import _kernels
from feedline.formats.container import checksum_of
from feedline.formats.records.record_file import OpenRecords, ReadOptions
from feedline.formats.records.record_offsets import (
    decode_entry,
    encode_entry,
    ends_in,
    header_for,
    record_offsets,
)
from feedline.formats.records.tfrecord_reader import FRAME_BYTES, TFRecordFile
from feedline.io.atomic import write_atomic
from feedline.io.errors import FileChangedError, own_failure
from feedline.io.file import File
from feedline.io.names import is_url, split_archive, split_query
from feedline.io.passes import PassStorage
from feedline.io.storage import Storage, threads_for
from feedline.io.stores.retries import has_outlasted_retries
from feedline.io.stores.store import FileVersion, never_stop
from feedline.memo import Memo
from feedline.redaction import redact_path
from feedline.runtime.background import concurrently
from feedline.runtime.cores import usable_cores
from feedline.spec.dtypes import Indices

VERSION = 1

_FOLDER = ".feedline-index"
_COUNTS = "counts.json"
_SAMPLE_BYTES = 4 << 10
_FEW_RECORDS = 4096
# Each remote file that is being indexed holds two ranges in memory.
_REMOTE_FILES_AT_ONCE = 8
_CURE = "Run `feedline index` on the files again"

# The samples' checksums of copied files, by path and version, so that each is read once.
_samples: Memo[tuple[str, FileVersion], int] = Memo(1 << 16)


class Entry(NamedTuple):
    """What an index says of one file.

    Attributes:
        sample: The CRC32C of the file's first and last bytes, by which a copy is known.
        stamp: A checksum of the version that was indexed, which spares reading those bytes.
        offsets: The CRC32C of the offsets, which a compressed file does not have.
    """

    size: int
    records: int
    compression: str
    sample: int
    stamp: int
    offsets: int

    @property
    def header(self) -> bytes:
        return header_for(self.size, self.sample, self.records, self.offsets)


class Index:
    """The indexes beside files, as far as they fit the versions that `storage` sees."""

    def __init__(self, storage: PassStorage, kind: str = "") -> None:
        """`kind` names the inner folder for the index of a format other than TFRecord."""
        self._storage, self._kind = storage, kind
        self._listings: dict[str, dict[str, Entry]] = {}
        self._lock = threading.Lock()

    def entries(self, paths: Sequence[str]) -> list[Entry] | None:
        """An entry for each file; None unless all have one."""
        if not all(map(self._listed, paths)):
            return None
        self._storage.statuses(paths)  # all at once, which takes one listing
        found = list(filter(None, concurrently(self.entry, paths, threads_for(paths))))
        return found if len(found) == len(paths) else None

    def entry(self, path: str) -> Entry | None:
        if not (entry := self._listed(path)) or not (status := self._storage.statuses([path])[0]):
            return None
        if status.version.size == entry.size and (
            _stamp_of(status.version) == entry.stamp
            or _sample_of(File(path, status.version, self._storage)) == entry.sample
        ):
            return entry
        _warn(
            f"the index in {redact_path(self.folder_of(path))!r} is older than some files beside it"
        )
        return None

    def is_current(self, path: str) -> bool:
        """Whether the file surely has not changed since it was indexed. It reads no file's data."""
        if not (entry := self._listed(path)) or not (status := self._storage.statuses([path])[0]):
            return False
        return _stamp_of(status.version) == entry.stamp

    def offsets(self, path: str) -> Indices | None:
        """Each record's offset, and last the file's size; None if the index does not have them."""
        if not (entry := self.entry(path)) or entry.compression:
            return None
        data = _read_if_there(self.offsets_path(path), self._storage)
        if (offsets := decode_entry(data or b"", entry.header)) is None:
            _warn(f"{redact_path(self.offsets_path(path))!r} is missing or damaged")
        return offsets

    def some_offsets(self, path: str, records: Sequence[int]) -> list[int] | None:
        """Where these records start, if the index has so many offsets that seeking in it pays.

        The checksum needs all the offsets, so each is checked against its record's header instead.
        """
        entry = self.entry(path)
        if not entry or entry.compression or not _FEW_RECORDS < entry.records > max(records):
            return None
        listed = self._storage.as_it_is_now().find(self.offsets_path(path))
        header, file, found = entry.header, self._storage.file(path), []
        if not listed or listed.size != len(header) + 8 * entry.records + 12:
            return None
        for record in records:
            start, end = struct.unpack("<qq", listed.fetch(len(header) + 8 * record, 16))
            if not 0 <= start <= end - FRAME_BYTES < file.size - FRAME_BYTES + 1:
                return None
            head = bytes(file.fetch(start, 12))
            length = int.from_bytes(head[:8], "little")
            if not _kernels.starts_with_record(head) or length != end - start - FRAME_BYTES:
                return None
            found.append(start)
        return found if listed.fetch(0, len(header)) == header else None

    def folder_of(self, path: str) -> str:
        folder, slash, _ = path.rpartition("/")
        return f"{folder}{slash}{_FOLDER}/{self._kind}".rstrip("/")

    def offsets_path(self, path: str) -> str:
        return f"{self.folder_of(path)}/{path.rpartition('/')[2]}.offsets"

    def _listed(self, path: str) -> Entry | None:
        if not _can_have_index(path):
            return None
        with self._lock:
            if (folder := self.folder_of(path)) not in self._listings:
                self._listings[folder] = _read_listing(folder, self._storage)
        return self._listings[folder].get(path.rpartition("/")[2])


def require_fresh(path: str, options: ReadOptions, index: Index) -> None:
    """Raises if a file that did not read as its index says is sound, so that the index is wrong."""
    if (listed := index.offsets(path)) is None:
        return
    version = options.storage.file(path).version
    found = record_offsets(path, version, options, never_stop)
    if not np.array_equal(found, listed[: len(found)]):
        raise stale_index(path)


def stale_index(path: str) -> OSError:
    return own_failure(
        FileChangedError(
            f"the records of {redact_path(path)!r} do not lie where its index says, so the "
            f"file has changed since it was indexed. {_CURE}, and start anew"
        )
    )


def write_index(
    paths: Sequence[str],
    storage: Storage,
    open_file: Callable[[str, ReadOptions], OpenRecords] = TFRecordFile,
    on_file: Callable[[], object] = lambda: None,
    kind: str = "",
) -> list[int]:
    """Indexes the files, and returns their counts. It keeps the entries of the folders' others.

    Raises:
        DataLossError: Some records of a file cannot be found. No count is then stored.
    """
    for path in paths:
        if not _can_have_index(path):
            raise ValueError(
                f"no index can lie beside {redact_path(path)!r}, which is in an archive or has a "
                "query. Copy the files to a folder or a bucket"
            )
    view = PassStorage(storage)
    options, index, distinct = ReadOptions(view), Index(view, kind), list(dict.fromkeys(paths))
    view.statuses(distinct)

    def index_file(path: str) -> Entry:
        file, entry = view.file(path), index._listed(path)
        is_current = entry and entry.stamp == _stamp_of(file.version)
        if not (entry and is_current and (entry.compression or index.offsets(path) is not None)):
            with contextlib.closing(open_file(path, options)) as opened:
                entry = _index_file(opened, file, storage, index)
        on_file()
        return entry

    threads = _REMOTE_FILES_AT_ONCE if any(map(is_url, paths)) else usable_cores()
    entries = dict(zip(distinct, concurrently(index_file, distinct, threads), strict=True))
    by_folder: defaultdict[str, dict[str, Entry]] = defaultdict(dict)
    for path, entry in entries.items():
        by_folder[index.folder_of(path)][path.rpartition("/")[2]] = entry
    for folder, new in by_folder.items():
        # It is read again, since another process may have indexed other files meanwhile.
        listing = _read_listing(folder, storage, is_for_writing=True) | new
        files = {name: listing[name]._asdict() for name in sorted(listing)}
        text = json.dumps({"version": VERSION, "files": files, "checksum": checksum_of(files)})
        storage.make_folder(folder)
        write_atomic(f"{folder}/{_COUNTS}", [text.encode()], storage)
    return [entries[path].records for path in paths]


def _index_file(opened: OpenRecords, file: File, storage: Storage, index: Index) -> Entry:
    version, sample, count, parts = file.version, _sample_of(file), 0, [np.zeros(1, np.int64)]
    for ends in ends_in(opened, never_stop):
        count += len(ends)
        parts += [] if opened.compression else [ends]
    opened.scan(1, None, 1)  # which finds out how the file ends
    if opened.early_end:
        raise opened.early_end
    entry = Entry(version.size, count, opened.compression or "", sample, _stamp_of(version), 0)
    if not entry.compression:
        offsets = np.concatenate(parts)
        entry = entry._replace(offsets=_kernels.crc32c(offsets.astype("<i8").tobytes()))
        storage.make_folder(index.folder_of(file.path))
        write_atomic(index.offsets_path(file.path), encode_entry(entry.header, offsets), storage)
    return entry


def _can_have_index(path: str) -> bool:
    return not is_url(path) or not (split_archive(path)[1] or split_query(path)[1])


def _stamp_of(version: FileVersion) -> int:
    return checksum_of(version)


def _sample_of(file: File) -> int:
    if (sample := _samples.get(key := (file.path, file.version))) is None:
        size = min(file.size, _SAMPLE_BYTES)
        sample = _kernels.crc32c(b"".join(file.fetch(at, size) for at in (0, file.size - size)))
        _samples[key] = sample
    return sample


def _read_if_there(path: str, storage: Storage) -> bytes | None:
    try:
        return bytes(storage.as_it_is_now().read(path))
    except OSError as error:
        # Servers refuse a missing path in many ways. A mere failure must not change a deal.
        is_refusal = is_url(path) and not has_outlasted_retries(error)
        if is_refusal or isinstance(error, FileNotFoundError | PermissionError):
            return None
        raise


def _read_listing(folder: str, storage: Storage, is_for_writing: bool = False) -> dict[str, Entry]:
    if (data := _read_if_there(path := f"{folder}/{_COUNTS}", storage)) is None:
        return {}
    version, listing = _parse_listing(data)
    if version != VERSION:
        problem = f"{redact_path(path)!r} has format version {version}, which is not {VERSION}"
        if is_for_writing:
            raise ValueError(f"{problem}. Upgrade feedline, or remove that index")
        _warn(problem, "Upgrade feedline")
    elif listing is None and not is_for_writing:
        _warn(f"{redact_path(path)!r} is damaged")
    return listing or {}


@lru_cache(maxsize=8)
def _parse_listing(data: bytes) -> tuple[int, dict[str, Entry] | None]:
    """The format version, and the entries if they can be used."""
    with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
        stored = json.loads(data)
        if (version := int(stored["version"])) != VERSION:
            return version, None
        if stored["checksum"] == checksum_of(stored["files"]):
            return version, {name: Entry(**entry) for name, entry in stored["files"].items()}
    return VERSION, None


@lru_cache(maxsize=1024)
def _warn(problem: str, cure: str = _CURE) -> None:
    """Logs each problem once."""
    logging.getLogger("feedline").warning("%s, so it is not used. %s.", problem, cure)
