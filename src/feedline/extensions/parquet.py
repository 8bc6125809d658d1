"""Parquet files, read by pyarrow."""

from __future__ import annotations

import contextlib
import io
import itertools
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import feedline as fl
from feedline.extend import FileDataset, FileReader, InputFile, WithErrors
from feedline.extensions.column_names import select

# A row group is decoded in whole steps of about this size. A step follows from the file alone, so
# damage always costs the same rows.
_STEP_BYTES = 256 << 10
# A batch has up to so many steps, and up to so many times the rows that were asked for.
_MOST_STEPS = 64
_MOST_AHEAD = 16
# A batch of fewer steps is not worth pyarrow's threads.
_STEPS_FOR_THREADS = 8
# How much of a column is read at a time from a disk, and from a URL.
_BUFFER_BYTES = {False: 1 << 20, True: 4 << 20}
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
        columns: The names of the columns to read, or all. `"a.b"` is the field b of the struct a,
            or of the structs in the list a.
        defaults: For some columns, the value of a null: a dict for a struct, and for a list either
            a list, or the value of a null item, with which a null list is empty. It also fills a
            column or a field that `columns` names and a file lacks.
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
    releases_gil = True

    def __init__(
        self,
        file: InputFile,
        position: int | None,
        columns: Sequence[str] | None = None,
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        from feedline.extensions.arrow_columns import converter_for, leaves_of, pa, parquet

        self._file = file
        self._source: Any
        try:  # so that pyarrow needs no GIL to read
            self._source = pa.OSFile(f"/dev/fd/{file.fileno()}")
        except OSError:
            self._source = _Source(file)
        self._row = position or 0
        with _explained("it is cut short, damaged or no Parquet file"):
            whole = parquet.ParquetFile(self._source, pre_buffer=False)
            self._metadata = metadata = whole.metadata
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            self._starts = [0, *itertools.accumulate(max(group.num_rows, 0) for group in groups)]
            schema = whole.schema_arrow
            stored = [path for path, _ in leaves_of(schema)]
        self._group: _RowGroup | None = None
        self._converter: Any = None
        try:
            selection = select(stored, columns, defaults or {})
            self._leaves = selection.leaves
            self._selected = None
            if columns:
                with _explained("its footer is damaged"):
                    self._selected = [metadata.schema.column(at).path for at in self._leaves]
                names = {stored[at][0] for at in self._leaves}
                schema = pa.schema([field for field in schema if field.name in names])
            self._converter_for = partial(converter_for, schema, selection, defaults or {})
            self._converter = self._converter_for(None)
        except fl.ParseError:
            if self.count():  # a file with no rows often has no columns, or no types
                raise

    def read(self, count: int) -> Any:
        if (row := self._row) >= self.count():
            return None
        number = bisect_right(self._starts, row) - 1
        with _explained(f"the row group {number} is damaged, and the rest of it is lost"):
            if not (self._group and self._group.number == number):
                self._group = self._open_group(number)
            batch = self._group.batch_from(row - self._starts[number], count)
            columns, faults = self._converter.convert(batch)
        self._row += len(batch)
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
        return self._converter.spec if self._converter else {}

    def adopt_spec(self, known: Any) -> Any:
        if not self.count():
            return known
        if self._converter.has_untyped:
            self._converter = self._converter_for(known)
        return self._converter.decided

    def close(self) -> None:
        self._source.close()

    def _open_group(self, number: int) -> _RowGroup:
        from feedline.extensions.arrow_columns import parquet

        described = self._metadata.row_group(number)
        chunks = list(map(described.column, self._leaves))
        if self._file.is_remote:
            self._source.fetch([(_start_of(each), each.total_compressed_size) for each in chunks])
        # A value takes some bytes in memory, however few it has in the file.
        nbytes = sum(max(each.total_uncompressed_size, 8 * each.num_values) for each in chunks)
        # A power of two, so that the usual sizes of batches need no rows from two steps.
        step = 1 << max((_STEP_BYTES * described.num_rows // max(nbytes, 1)).bit_length() - 1, 0)
        reader = parquet.ParquetFile(
            self._source,
            metadata=self._metadata,
            # Rows then share their strings, of which a short column could hold gigabytes.
            read_dictionary=[each.path_in_schema for each in chunks if _repeats_strings(each)],
            buffer_size=_BUFFER_BYTES[self._file.is_remote],
            pre_buffer=False,
            page_checksum_verification=True,
        )
        batches = reader.iter_batches(step, [number], self._selected, use_threads=False)
        return _RowGroup(number, described.num_rows, step, reader.reader, batches)


@dataclass
class _RowGroup:
    """A row group that is being decoded. Its rows count from its own start."""

    number: int
    rows: int
    step: int
    reader: Any
    batches: Iterator[Any]
    decoded: int = 0

    def batch_from(self, row: int, count: int) -> Any:
        """At least one row from `row` on, for a request of `count`."""
        while True:
            # feedline asks for single rows when it looks for the first that damage has cost.
            wanted = max(row - self.decoded, _MOST_AHEAD * count if count > 1 else 0)
            steps = max(1, min(wanted // self.step, _MOST_STEPS))
            if self.decoded:  # the first batch is as `iter_batches` was told
                self.reader.set_batch_size(steps * self.step)
                self.reader.set_use_threads(steps >= _STEPS_FOR_THREADS)
            batch: Any = next(self.batches, ())
            if not 0 < len(batch) <= self.rows - self.decoded:
                raise ValueError("it has another number of rows than the footer says")
            start, self.decoded = self.decoded, self.decoded + len(batch)
            if self.decoded > row:
                return batch.slice(row - start)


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
        if not self._starts:
            data = self._file.read_at(self._offset, size)
            self._offset += len(data)
            return data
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
    """pyarrow raises OSError for most damage, but gives that no `errno`."""
    try:
        yield
    except fl.FeedlineError:
        raise
    except NotImplementedError as error:
        raise fl.ParseError(f"pyarrow cannot read it: {error}") from None
    except (OSError, ValueError, LookupError, OverflowError) as error:
        if getattr(error, "errno", None):
            raise
        raise fl.DataLossError(f"{problem} ({' '.join(str(error).split()).rstrip('.')})") from None


def _start_of(chunk: Any) -> int:
    """Where a column's part of a row group starts. Some writers give 0 for no dictionary."""
    offsets = chunk.dictionary_page_offset, chunk.data_page_offset
    return int(min(filter(None, offsets), default=0))


def _repeats_strings(chunk: Any) -> bool:
    """Whether a column's strings are nearly all stored as indices into its dictionary."""
    if chunk.physical_type != "BYTE_ARRAY" or not any("DICTIONARY" in e for e in chunk.encodings):
        return False
    return bool(chunk.total_uncompressed_size <= 2 * _DICTIONARY_BYTES + 2 * chunk.num_values)
