"""The records of uncompressed TFRecord files, by index."""

import contextlib
import os
from collections.abc import Callable

import numpy as np

from feedline import _kernels
from feedline._kernels import ByteStrings
from feedline.errors import DataLossError
from feedline.formats.record_offsets import FileVersion, record_offsets
from feedline.formats.tfrecord_reader import ReadOptions, RecordFile
from feedline.spec.dtypes import Indices

_FRAME_BYTES = 16


class RecordTable:
    """Has the positions of a sequential read: damage that costs a file's rest takes one."""

    def __init__(
        self, paths: tuple[str, ...], options: ReadOptions, check_stop: Callable[[], None]
    ) -> None:
        self._paths = paths
        self._encoded_paths = list(map(os.fsencode, paths))
        self._options = options
        self._versions = list(map(FileVersion.of, paths))
        self.cut_short: list[str] = []
        bounds = [np.empty(0, np.int64)]
        for path, version in zip(paths, self._versions, strict=True):
            offsets = record_offsets(path, version, options, check_stop)
            if offsets[-1] != version.size:
                # An unreadable rest is a record of no bytes, which the gathering kernel misses.
                offsets = np.append(offsets, offsets[-1])
                self.cut_short.append(path)
            bounds.append(offsets)
        # Each file has one bound more than records, so record i of file f starts at bound i + f.
        self._bounds = np.concatenate(bounds)
        self._firsts = np.cumsum([0, *(len(part) - 1 for part in bounds[1:])])
        self.length = int(self._firsts[-1])
        total_bytes = sum(version.size for version in self._versions)
        self.mean_record_bytes = total_bytes // max(self.length, 1)

    def is_current(self) -> bool:
        return self._versions == list(map(FileVersion.of, self._paths))

    def read(self, indices: Indices) -> tuple[ByteStrings, dict[int, DataLossError]]:
        """The records, and the errors among them by place."""
        order = np.argsort(indices)  # so that each file is opened once, and read forwards
        rising = indices[order]
        files = np.searchsorted(self._firsts, rising, side="right") - 1
        numbers = rising - self._firsts[files]
        offsets = self._bounds[rising + files]
        sizes = self._bounds[rising + files + 1] - offsets
        allowed = np.where(sizes - _FRAME_BYTES > self._options.max_record_bytes, 0, sizes)
        records, missed = _kernels.gather_records(
            self._encoded_paths, files, numbers, offsets, allowed
        )
        errors = {
            int(order[at]): self._explain(int(files[at]), int(offsets[at]), int(numbers[at]))
            for at in missed
        }
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return records.take(places), errors

    def _explain(self, number: int, offset: int, record: int) -> DataLossError:
        """Reads the record again the slow way. Raises OSError if it is not the data's fault."""
        path = self._paths[number]
        if FileVersion.of(path) != self._versions[number]:
            raise OSError(
                f"{path!r} changed while it was being read by index; start a new iterator"
            )
        with contextlib.closing(RecordFile(path, self._options, offset, record)) as file:
            errors = file.scan(1, None, 1)[2]
        if not errors:
            raise OSError(f"record {record} of {path!r} could not be read at first; try again")
        return errors[0]
