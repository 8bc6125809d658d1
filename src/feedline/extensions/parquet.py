"""Parquet files, read by pyarrow."""

from __future__ import annotations

import contextlib
import io
import itertools
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import feedline as fl
from feedline.extend import FileDataset, FileReader, InputFile, WithErrors

# A row group is decoded in batches of about this size. It follows from the file alone, so damage
# always costs the same rows.
_BATCH_BYTES = 4 << 20
_MOST_BATCH_ROWS = 1 << 15
# How much of a column is read at a time from a disk, and from a URL.
_BUFFER_BYTES = {False: 256 << 10, True: 4 << 20}
# A remote row group of up to this size is fetched at once, by parallel requests.
_MOST_FETCHED_BYTES = 256 << 20
_REQUEST_BYTES = 8 << 20
# Writers stop adding to a column's dictionary at about this size.
_DICTIONARY_BYTES = 1 << 20


class ParquetDataset(FileDataset):
    """The rows of Parquet files, as dicts by column name.

    Strings are `bytes`, a struct is a dict, and a timestamp is a `datetime64`. A list is an array,
    which `batch` makes a `RaggedTensor` unless its type has a fixed size. The dataset has a
    `len()`, and skips and is cut into parts by row groups.

    A null is never silently a number. `defaults` fills it, or else a float becomes NaN, and any
    other null makes its row a `ParseError`.

    Args:
        columns: The names of the columns to read, or all. `"a.b"` is the field b of the struct a.
        defaults: For some columns, the value of a null: a dict for a struct, and for a list either
            a list, or the value of a null item, with which a null list is empty. It also fills a
            column that `columns` names and a file lacks.
        keyed: Whether an element is `(b"<path>:<row number from 0>", row)`.

    The other arguments are those of `TFRecordDataset`.

    Raises:
        ParseError: The first file lacks a column, or a default does not fit its column.
    """

    def __init__(
        self,
        filenames: Any,
        columns: Sequence[str] | None = None,
        *,
        defaults: Mapping[str, Any] | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
        keyed: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        names = None if columns is None or isinstance(columns, str) else list(columns)
        if columns is not None and not (names and all(isinstance(each, str) for each in names)):
            raise TypeError(f"ParquetDataset: columns must be a list of names, not {columns!r}")
        if not isinstance(defaults, Mapping | None):
            raise TypeError(f"ParquetDataset: defaults must be a dict by column, not {defaults!r}")
        if isinstance(columns, set | frozenset):
            names = sorted(columns)  # a set's order differs between processes
        super().__init__(
            ParquetReader,
            filenames,
            {
                "columns": names and list(dict.fromkeys(map(str, names))),
                "defaults": dict(defaults or {}),
            },
            num_parallel_reads=num_parallel_reads,
            name=name,
            keyed=keyed,
            storage_options=storage_options,
        )


class ParquetReader(FileReader):
    """A position is a row's number."""

    format_name = "ParquetDataset"

    def __init__(
        self,
        file: InputFile,
        position: int | None,
        columns: Sequence[str] | None = None,
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        from feedline.extensions.arrow_columns import Converter, parquet

        self._file, self._source = file, _Source(file)
        self._row = position or 0
        with _explained("it is cut short, damaged or no Parquet file"):
            whole = parquet.ParquetFile(self._source, pre_buffer=False)
            self._metadata = metadata = whole.metadata
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            self._starts = [0, *itertools.accumulate(max(group.num_rows, 0) for group in groups)]
            paths = [metadata.schema.column(at).path for at in range(metadata.num_columns)]
            self._selected = columns and [c for c in columns if any(_within(p, c) for p in paths)]
            schema = whole.read_row_groups([], self._selected, use_threads=False).schema
        self._leaves = [
            at
            for at, path in enumerate(paths)
            if columns is None or any(_within(path, name) for name in columns)
        ]
        absent = [name for name in columns or () if name not in (self._selected or ())]
        self._converter = Converter(
            schema, absent, defaults or {}, whole.schema_arrow.names, columns
        )
        # The batches of the row group that is being read, and the row with which the next starts.
        self._batches: Iterator[Any] = iter(())
        self._group, self._batch_start = -1, 0

    def read(self, count: int) -> Any:
        if (row := self._row) >= self.count():
            return None
        group = bisect_right(self._starts, row) - 1
        with _explained(f"the row group {group} is damaged, and the rest of it is lost"):
            if group != self._group:
                self._batches = self._batches_of(group)
                self._group, self._batch_start = group, self._starts[group]
            while self._batch_start <= row:
                batch: Any = next(self._batches, ())
                if not 0 < len(batch) <= self._starts[group + 1] - self._batch_start:
                    raise ValueError("it has another number of rows than the footer says")
                start, self._batch_start = self._batch_start, self._batch_start + len(batch)
            columns, faults = self._converter.convert(batch.slice(row - start))
        self._row = self._batch_start
        return self.with_faults(columns, faults) if faults else columns

    def with_faults(self, columns: dict[str, Any], faults: Sequence[Any]) -> Any:
        """Fails each row that has a value which cannot be given, such as a null."""
        errors = {
            row: fl.ParseError(fault.problem, ".".join(fault.path))
            for fault in reversed(faults)
            for row in fault.rows.tolist()
        }
        return WithErrors(columns, errors)

    def position(self) -> int:
        return self._row

    def skip(self, count: int) -> int:
        count = min(count, self.count() - self._row)
        self._row += count
        return count

    def count(self) -> int:
        return self._starts[-1]

    def cuts(self) -> Sequence[int]:
        return self._starts[:-1]

    def spec(self) -> Any:
        return self._converter.spec

    def _batches_of(self, group: int) -> Iterator[Any]:
        from feedline.extensions.arrow_columns import parquet

        described = self._metadata.row_group(group)
        chunks = list(map(described.column, self._leaves))
        if self._file.is_remote:
            self._source.fetch([(_start_of(each), each.total_compressed_size) for each in chunks])
        # A value takes some bytes in memory, however few it has in the file.
        nbytes = sum(max(each.total_uncompressed_size, 8 * each.num_values) for each in chunks)
        rows = max(1, min(_BATCH_BYTES * described.num_rows // max(nbytes, 1), _MOST_BATCH_ROWS))
        reader = parquet.ParquetFile(
            self._source,
            metadata=self._metadata,
            # Rows then share their strings, of which a short column could hold gigabytes.
            read_dictionary=[each.path_in_schema for each in chunks if _repeats_strings(each)],
            buffer_size=_BUFFER_BYTES[self._file.is_remote],
            pre_buffer=False,
            page_checksum_verification=True,
        )
        batches: Iterator[Any] = reader.iter_batches(
            rows, [group], self._selected, use_threads=False
        )
        return batches


class _Source(io.RawIOBase):
    """The file as pyarrow reads it. From a URL it fetches only what pyarrow asks for."""

    def __init__(self, file: InputFile) -> None:
        self._file = file
        self._offset = 0
        self._starts: list[int] = []
        self._fetched: list[bytes] = []

    def fetch(self, ranges: list[tuple[int, int]]) -> None:
        """Fetches the ranges that will be read next, and drops the earlier ones."""
        self._starts, self._fetched = [], []
        if not 0 < sum(size for _, size in ranges) <= _MOST_FETCHED_BYTES:
            return
        runs: list[list[int]] = []
        for start, size in sorted(ranges):
            if runs and start <= runs[-1][1]:
                runs[-1][1] = max(runs[-1][1], start + size)
            else:
                runs.append([start, start + size])
        requests = [
            (at, min(_REQUEST_BYTES, stop - at))
            for start, stop in runs
            for at in range(start, min(stop, self._file.size), _REQUEST_BYTES)
        ]
        starts = [start for start, _ in requests]
        self._fetched = self._file.read_ranges(starts, [size for _, size in requests])
        self._starts = starts

    def read(self, size: int = -1, /) -> bytes:
        size = self._file.size if size < 0 else size
        pieces: list[bytes] = []
        while size:
            piece, at = b"", bisect_right(self._starts, self._offset) - 1
            if at >= 0:
                start = self._offset - self._starts[at]
                piece = self._fetched[at][start : start + size]
            if not (piece := piece or self._file.read_at(self._offset, size)):
                break
            pieces.append(piece)
            self._offset, size = self._offset + len(piece), size - len(piece)
        return b"".join(pieces)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        if whence != io.SEEK_SET:
            offset += self._offset if whence == io.SEEK_CUR else self._file.size
        self._offset = offset
        return offset

    def tell(self) -> int:
        return self._offset

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


@contextlib.contextmanager
def _explained(problem: str) -> Iterator[None]:
    """pyarrow raises OSError for most damage. feedline itself notices a true failure to read."""
    try:
        yield
    except fl.FeedlineError:
        raise
    except NotImplementedError as error:
        raise fl.ParseError(f"pyarrow cannot read it: {error}") from None
    except (OSError, ValueError, LookupError, OverflowError) as error:
        raise fl.DataLossError(f"{problem} ({' '.join(str(error).split()).rstrip('.')})") from None


def _within(path: str, name: str) -> bool:
    return path == name or path.startswith(f"{name}.")


def _start_of(chunk: Any) -> int:
    """Where a column's part of a row group starts. Some writers give 0 for no dictionary."""
    offsets = chunk.dictionary_page_offset, chunk.data_page_offset
    return int(min(filter(None, offsets), default=0))


def _repeats_strings(chunk: Any) -> bool:
    """Whether a column's strings are nearly all stored as indices into its dictionary."""
    if chunk.physical_type != "BYTE_ARRAY" or not any("DICTIONARY" in e for e in chunk.encodings):
        return False
    return bool(chunk.total_uncompressed_size <= 2 * _DICTIONARY_BYTES + 2 * chunk.num_values)
