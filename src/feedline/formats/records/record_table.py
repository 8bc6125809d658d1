"""The records of uncompressed TFRecord files, by index."""

import contextlib
import os
from collections.abc import Callable, Sequence

import numpy as np

from feedline import _kernels
from feedline._kernels import ByteStrings
from feedline.formats.records.record_file import ReadOptions, damage_error
from feedline.formats.records.record_index import Index, require_fresh, write_index
from feedline.formats.records.record_offsets import record_offsets
from feedline.formats.records.tfrecord_reader import FRAME_BYTES, TFRecordFile
from feedline.io.file import File
from feedline.io.names import is_url, key_prefix
from feedline.io.passes import PassStorage, in_current_pass
from feedline.io.paths import spread
from feedline.io.storage import Storage, threads_for
from feedline.io.stores.store import FileVersion
from feedline.redaction import redact_path
from feedline.runtime.background import concurrently
from feedline.spec.dtypes import Indices

_HELD_STORES = 4


class RecordTable:
    """Reads records by the positions that a sequential read gives them.

    Damage that loses the rest of a file takes one position. A position may hold several records,
    as a saved element does, and the table then keeps only the offset of the first.
    """

    def __init__(
        self,
        files: Sequence[File],
        options: ReadOptions,
        check_stop: Callable[[], None],
        width: int = 1,
    ) -> None:
        """`options` must open the same versions as `files`. `width` counts a position's records."""
        self._files, self._options, self._width = files, options, width
        self._paths = paths = [file.path for file in files]
        self._encoded_paths = [os.fsencode(redact_path(path)) for path in paths]
        self.is_remote = any(file.is_remote for file in files)
        self.cut_short: list[str] = []
        self._found_fresh: set[int] = set()  # the files whose damage is not their index's fault
        # An archive stays open while its store is held. Opening it again reads its whole index.
        some = spread([path for path in paths if is_url(path)], _HELD_STORES)
        self._held = [options.storage.locate(path)[0] for path in some]

        self._index = Index(in_current_pass(options.storage))
        by_position = Index(in_current_pass(options.storage), _index_kind(width))

        def offsets_of(file: File) -> tuple[FileVersion, Indices]:
            file.sample(2)
            version = file.version  # before reading, which moves it on if the file has grown
            if width > 1 and (offsets := by_position.offsets(file.path)) is not None:
                return version, offsets
            if (offsets := self._index.offsets(file.path)) is None:
                offsets = record_offsets(file.path, version, options, check_stop)
            return version, offsets[::width]

        bounds = [np.empty(0, np.int64)]
        found = concurrently(offsets_of, files, threads_for(paths))
        self.versions = [version for version, _ in found]
        self._stamps = np.array([_stamp_of(file) for file in files], np.uint64).reshape(-1, 3)
        for path, (version, offsets) in zip(paths, found, strict=True):
            if offsets[-1] < version.size:  # it is larger if the file has grown meanwhile
                # An unreadable rest is a record of no bytes, which the gathering kernel misses.
                offsets = np.append(offsets, offsets[-1])
                self.cut_short.append(path)
            bounds.append(offsets)
        # Each file has one bound more than records, so record i of file f starts at bound i + f.
        self._bounds = np.concatenate(bounds)
        # The index of each file's first record, and last the count of all.
        self.firsts = np.cumsum([0, *(len(part) - 1 for part in bounds[1:])])
        self.length = int(self.firsts[-1])
        total_bytes = sum(version.size for version in self.versions)
        self.mean_record_bytes = total_bytes // max(self.length, 1)

    def read(self, indices: Indices) -> tuple[ByteStrings, dict[int, Exception]]:
        """Returns the records at these positions, and the errors by their places in `indices`."""
        order = np.argsort(indices)  # so that each file is opened once, and read forwards
        rising = indices[order]
        files = np.searchsorted(self.firsts, rising, side="right") - 1
        numbers = (rising - self.firsts[files]) * self._width
        offsets = self._bounds[rising + files]
        sizes = self._bounds[rising + files + 1] - offsets
        allowed = np.where(
            sizes // self._width - FRAME_BYTES > self._options.max_record_bytes, 0, sizes
        )
        touched = np.unique(files)
        fetched = self._fetch(touched, files, offsets, allowed) if self.is_remote else ()
        records, missed, stamps = _kernels.gather_records(
            self._encoded_paths, files, numbers, offsets, allowed, fetched, self._width
        )
        self._check(touched, stamps)
        for number in np.unique(files[missed]).tolist() if missed else ():
            if number not in self._found_fresh:
                require_fresh(self._paths[number], self._options, self._index)
                self._found_fresh.add(number)
        errors = {
            int(order[at]): self._explain(int(files[at]), int(offsets[at]), int(numbers[at]))
            for at in missed
        }
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return records.take(records_of(places, self._width)), errors

    def keys(self, indices: Indices) -> list[bytes]:
        files = np.searchsorted(self.firsts, indices, side="right") - 1
        places = zip(files.tolist(), self._bounds[indices + files].tolist(), strict=True)
        return [b"%s%d" % (key_prefix(self._paths[file]), offset) for file, offset in places]

    def _fetch(
        self, touched: Indices, files: Indices, offsets: Indices, sizes: Indices
    ) -> tuple[bytes, ...]:
        places = list(zip(files.tolist(), offsets.tolist(), sizes.tolist(), strict=True))
        storage = self._options.storage
        # The stores are held meanwhile, or an archive would be opened for each record.
        stores = [storage.locate(self._paths[number])[0] for number in touched.tolist()]
        threads = max((store.threads for store in stores), default=1)
        return tuple(
            concurrently(lambda at: bytes(self._files[at[0]].fetch(*at[1:])), places, threads)
        )

    def _check(self, numbers: Indices, stamps: list[int]) -> None:
        """Raises if one of the files that were just read has changed. `stamps` are the kernel's."""
        if self.is_remote:
            for number in numbers.tolist():
                self._files[number].check_fetched()
            return
        found = np.array(stamps, np.uint64).reshape(-1, 3)
        for number in numbers[(found != self._stamps[numbers]).any(axis=1)].tolist():
            self._files[number].check()
            self._stamps[number] = _stamp_of(self._files[number])

    def _explain(self, number: int, offset: int, record: int) -> Exception:
        """Reads the record again the slow way. Raises OSError if it is not the data's fault."""
        path = self._paths[number]
        place = {"offset": offset, "record": record, "plain": True}
        with contextlib.closing(TFRecordFile(path, self._options, place)) as file:
            for passed in range(self._width):
                scan = file.scan(1, None, 1)
                if scan.errors:
                    return scan.errors[0]
                if passed and not scan.passed:
                    problem = f"{file.path!r} is cut short inside element {record // self._width}"
                    return damage_error(problem, path, offset, record)
        raise OSError(
            f"record {record} of {redact_path(path)!r} could not be read at first; try again"
        )


def records_of(positions: Indices, width: int) -> Indices:
    """The numbers of the records at these positions, each of which holds `width`."""
    return positions if width == 1 else (positions[:, None] * width + np.arange(width)).ravel()


def index_positions(paths: Sequence[str], storage: Storage, width: int) -> None:
    """Writes an index with one offset for each position, which a table of this width then uses."""

    class Grouped(TFRecordFile):
        def find_ends(self, count: int) -> Indices:
            return super().find_ends(max(count // width, 1) * width)[width - 1 :: width].copy()

    write_index(paths, storage, Grouped, kind=_index_kind(width))


def has_position_index(paths: Sequence[str], storage: Storage, width: int) -> bool:
    return Index(PassStorage(storage), _index_kind(width)).entries(paths) is not None


def _index_kind(width: int) -> str:
    return f"by-{width}" if width > 1 else ""


def _stamp_of(file: File) -> list[int]:
    """What `gather_records` reports of a local file that has not changed."""
    size, inode, modified, *_ = file.version
    return [size, inode, modified % (1 << 64)] if isinstance(inode, int) else [0, 0, 0]
