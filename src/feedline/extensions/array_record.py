"""ArrayRecord files, read by the array-record package."""

from __future__ import annotations

import contextlib
import functools
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import feedline as fl
from feedline.extend import FileDataset, FileReader, InputFile

# feedline reads ahead itself, and says exactly which records it wants.
_OPTIONS = "readahead_buffer_size:0,max_parallelism:0"
_BUFFER_BYTES = 1 << 10
# How much of a remote file's end is fetched at first, in the hope that it holds the footer.
_FIRST_TAIL_BYTES = 256 << 10
# From this many records in a group on, reading only a few of them wastes much.
_LARGE_GROUP = 256


class ArrayRecordDataset(FileDataset):
    """The records of ArrayRecord files, as `bytes`. Their checksums are verified.

    It has a `len()`, and `global_shuffle` reads it in batches. That is fast only for files that
    were written with `group_size:1`. The array-record package reads only from a disk, so a file
    behind a URL is copied to the temporary folder while it is in use.

    Args:
        keyed: Whether an element is `(b"<path>:<record number from 0>", record)`.

    The other arguments are those of `TFRecordDataset`.
    """

    def __init__(
        self,
        filenames: Any,
        *,
        num_parallel_reads: int | None = None,
        name: str | None = None,
        keyed: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(
            ArrayRecordReader,
            filenames,
            num_parallel_reads=num_parallel_reads,
            name=name,
            keyed=keyed,
            storage_options=storage_options,
        )


class ArrayRecordReader(FileReader):
    """A position is a record's number."""

    format_name = "ArrayRecordDataset"
    releases_gil = True

    def __init__(self, file: InputFile, position: int | None) -> None:
        self._file = file
        self._row = position or 0
        self._reader = _open(file)
        self._count: int = self._reader.num_records()
        found = re.search(r"group_size:(\d+)", self._reader.writer_options_string() or "")
        self._group_size = max(int(found[1]), 1) if found else 1

    def read(self, count: int) -> list[bytes] | None:
        if (start := self._row) >= self._count:
            return None
        # A group is decompressed whole, so all of its records are returned.
        stop = min(start + count + -(start + count) % self._group_size, self._count)
        records = self._records(start, stop)
        self._row = stop
        return records

    def position(self) -> int:
        return self._row

    def skip(self, count: int) -> int:
        count = min(count, self._count - self._row)
        self._row += count
        return count

    def count(self) -> int:
        return self._count

    def cuts(self) -> Sequence[int] | None:
        return range(0, self._count, self._group_size) if self._group_size >= _LARGE_GROUP else None

    def take(self, indices: Any) -> list[bytes]:
        if self._group_size >= _LARGE_GROUP and len(indices) > 1:
            _warn_of_groups(self._group_size)
        return self._records(indices.tolist())

    def spec(self) -> fl.TensorSpec:
        return fl.TensorSpec((), "string")

    def close(self) -> None:
        self._reader.close()

    def _records(self, *which: Any) -> list[bytes]:
        self._file.local_path()  # which fetches the rest of a remote file
        with _explained(self._file):
            records: list[bytes] = self._reader.read(*which)
        return records


def _open(file: InputFile) -> Any:
    """The package's reader. Of a remote file it has only the end, which is enough for a count."""
    try:
        from array_record.python.array_record_module import ArrayRecordReader as Reader
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "this needs array-record. Run `pip install array-record`, or, in a clone of feedline, "
            "`pip install '.[array-record]'`",
            name=error.name,
        ) from error
    tail = _FIRST_TAIL_BYTES
    while True:
        reader = Reader(file.local_path(tail), _OPTIONS, file_reader_buffer_size=_BUFFER_BYTES)
        if reader.ok():
            return reader
        if tail >= file.size or not file.is_remote:
            with _explained(file, "it is cut short, damaged or no ArrayRecord file"):
                reader.close()  # which raises what went wrong
        tail *= 4


@contextlib.contextmanager
def _explained(file: InputFile, problem: str = "its data is damaged") -> Iterator[None]:
    """The package raises RuntimeError both for damage and for a system call that has failed."""
    try:
        yield
    except RuntimeError as error:
        if re.search(r"\w\(\) failed", str(error)):
            raise OSError(f"cannot read {file.path!r}: {error}") from None
        raise fl.DataLossError(f"{problem} ({error})") from None


@functools.cache
def _warn_of_groups(size: int) -> None:
    logging.getLogger("feedline").warning(
        "ArrayRecordDataset: reading scattered records is slow, since the files have groups of %d, "
        "which are decompressed whole. Write them with the option 'group_size:1'.",
        size,
    )
