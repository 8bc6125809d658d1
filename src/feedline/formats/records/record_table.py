"""The records of uncompressed TFRecord files, by index."""

import contextlib
import os
from collections.abc import Callable

import numpy as np

from feedline import _kernels
from feedline._kernels import ByteStrings
from feedline.formats.records.record_file import ReadOptions, key_prefix
from feedline.formats.records.record_offsets import record_offsets
from feedline.formats.records.tfrecord_reader import TFRecordFile
from feedline.io.remote import CONCURRENT_REQUESTS, Url
from feedline.io.storage import is_url, threads_for
from feedline.runtime.background import concurrently
from feedline.spec.dtypes import Indices

_FRAME_BYTES = 16


class RecordTable:
    """Reads records by the positions that a sequential read gives them.

    Damage that loses the rest of a file takes one position.
    """

    def __init__(
        self, paths: tuple[str, ...], options: ReadOptions, check_stop: Callable[[], None]
    ) -> None:
        self._paths = paths
        self._encoded_paths = list(map(os.fsencode, paths))
        self._options = options
        self._versions = options.storage.versions(paths)
        self.is_remote = any(map(is_url, paths))
        self.cut_short: list[str] = []
        bounds = [np.empty(0, np.int64)]
        files = list(zip(paths, self._versions, strict=True))
        found = concurrently(
            lambda file: record_offsets(*file, options, check_stop), files, threads_for(paths)
        )
        for (path, version), offsets in zip(files, found, strict=True):
            if offsets[-1] != version.size:
                # An unreadable rest is a record of no bytes, which the gathering kernel misses.
                offsets = np.append(offsets, offsets[-1])
                self.cut_short.append(path)
            bounds.append(offsets)
        # Each file has one bound more than records, so record i of file f starts at bound i + f.
        self._bounds = np.concatenate(bounds)
        # The index of each file's first record, and last the count of all.
        self.firsts = np.cumsum([0, *(len(part) - 1 for part in bounds[1:])])
        self.length = int(self.firsts[-1])
        total_bytes = sum(version.size for version in self._versions)
        self.mean_record_bytes = total_bytes // max(self.length, 1)

    def is_current(self) -> bool:
        return self._versions == self._options.storage.versions(self._paths)

    def read(self, indices: Indices) -> tuple[ByteStrings, dict[int, Exception]]:
        """Returns the records at `indices`, and the errors by their places in `indices`."""
        order = np.argsort(indices)  # so that each file is opened once, and read forwards
        rising = indices[order]
        files = np.searchsorted(self.firsts, rising, side="right") - 1
        numbers = rising - self.firsts[files]
        offsets = self._bounds[rising + files]
        sizes = self._bounds[rising + files + 1] - offsets
        allowed = np.where(sizes - _FRAME_BYTES > self._options.max_record_bytes, 0, sizes)
        fetched = self._fetch(files, offsets, allowed) if self.is_remote else ()
        records, missed = _kernels.gather_records(
            self._encoded_paths, files, numbers, offsets, allowed, fetched
        )
        errors = {
            int(order[at]): self._explain(int(files[at]), int(offsets[at]), int(numbers[at]))
            for at in missed
        }
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return records.take(places), errors

    def keys(self, indices: Indices) -> list[bytes]:
        files = np.searchsorted(self.firsts, indices, side="right") - 1
        places = zip(files.tolist(), self._bounds[indices + files].tolist(), strict=True)
        return [b"%s%d" % (key_prefix(self._paths[file]), offset) for file, offset in places]

    def _fetch(self, files: Indices, offsets: Indices, sizes: Indices) -> tuple[bytes, ...]:
        options = self._options.storage.options
        urls = {
            file: Url(path, options if is_url(path) else {})
            for file in np.unique(files).tolist()
            for path in [self._paths[file]]
        }
        places = list(zip(files.tolist(), offsets.tolist(), sizes.tolist(), strict=True))
        return tuple(
            concurrently(lambda at: urls[at[0]].fetch(*at[1:]), places, CONCURRENT_REQUESTS)
        )

    def _explain(self, number: int, offset: int, record: int) -> Exception:
        """Reads the record again the slow way. Raises OSError if it is not the data's fault."""
        path = self._paths[number]
        if self._options.storage.versions([path]) != [self._versions[number]]:
            raise OSError(
                f"{path!r} changed while it was being read by index; start a new iterator"
            )
        place = {"offset": offset, "record": record, "plain": True}
        with contextlib.closing(TFRecordFile(path, self._options, place)) as file:
            errors = file.scan(1, None, 1).errors
        if not errors:
            raise OSError(f"record {record} of {path!r} could not be read at first; try again")
        return errors[0]
