"""The datasets that read files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from feedline.dataset import Dataset
from feedline.dataset.arguments import as_buffer_size, as_cycle_length, as_seed
from feedline.engine.plan.node import Plan, label_of
from feedline.engine.plan.tree import walk
from feedline.formats.csv.dialect import CsvOptions
from feedline.formats.csv.inference import infer_schema
from feedline.formats.csv.schema import schema_of_defaults
from feedline.formats.encodings import check_encoding
from feedline.formats.records import record_index
from feedline.formats.records.fixed_reader import FixedLayout
from feedline.formats.records.record_file import MAX_RECORD_BYTES, ReadOptions
from feedline.io.compression import check_compression
from feedline.io.heads import heads_of
from feedline.io.names import base_name
from feedline.io.passes import PassStorage
from feedline.io.paths import find_files
from feedline.io.signatures import TFRECORD, format_by_name, identify
from feedline.io.storage import Storage
from feedline.readers.custom.files import files_in, files_of
from feedline.readers.custom.known import READERS
from feedline.readers.files import CandidateFiles, ListedFiles
from feedline.readers.fixed import FixedFiles
from feedline.readers.records import with_keys
from feedline.readers.text import CsvFiles, LineFiles
from feedline.readers.tfrecord import TFRecordFiles
from feedline.spec.arguments import checking, flag, integer
from feedline.tags import stored_function


@stored_function("TFRecordDataset")
class TFRecordDataset(Dataset):
    """The records of TFRecord files, as `bytes`. Both checksums of each are verified.

    Args:
        filenames: A path or URL, a glob, `name@8` (for `name-00000-of-00008` and the rest),
            `name-{000..127}`, a list of these, or a dataset of paths. A path that exists is never
            read as a pattern, and a glob's matches are sorted.
        compression_type: `"GZIP"`, `"ZLIB"`, `"ZSTD"`, `"BZIP2"`, `"LZ4"`, `"SNAPPY"`, `"XZ"` or
            `""`. None detects it for each file.
        buffer_size: How many bytes to read at a time.
        num_parallel_reads: How many files to read at once, a record from each in turn. `AUTOTUNE`
            is 16. None gives one file after another, and may read ahead on other threads.
        name: A name for errors.
        max_record_bytes: A longer record is a `DataLossError`.
        keyed: Whether an element is `(b"<path>:<byte offset>", record)`.
        storage_options: For fsspec, if the paths are URLs. `retry_seconds` (60) and `stall_seconds`
            (30) in it say how long a failing request is retried, and a silent one awaited.

    Raises:
        FileNotFoundError: No files match a pattern.
    """

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
        *,
        max_record_bytes: int = MAX_RECORD_BYTES,
        keyed: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        with checking(label_of("TFRecordDataset", name)):
            options = read_options(
                storage_options, compression_type, buffer_size, keyed, max_record_bytes
            )
            cycle = as_cycle(num_parallel_reads)
            model = TFRecordFiles((), options, storage=options.storage, name=name)
            super().__init__(model.read_from(as_paths(filenames, options), cycle))


@stored_function("TextLineDataset")
class TextLineDataset(Dataset):
    """The lines of text files, as `bytes`, without their LF or CRLF or a byte-order mark.

    Args:
        skip_blank: Whether to pass over lines of only spaces and tabs, as JSON Lines need.
        encoding: The files' encoding, from which lines are converted to UTF-8. With None, their
            bytes stay as they are, and UTF-16 or a known binary format is a `ParseError`.
        keyed: Whether an element is `(b"<path>:<line number from 1>", line)`.

    The other arguments are those of `TFRecordDataset`.
    """

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
        *,
        skip_blank: bool = False,
        encoding: str | None = None,
        max_record_bytes: int = MAX_RECORD_BYTES,
        keyed: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        with checking(label_of("TextLineDataset", name)):
            options = read_options(
                storage_options, compression_type, buffer_size, keyed, max_record_bytes
            )
            cycle = as_cycle(num_parallel_reads)
            framing = check_encoding(encoding), flag(skip_blank, "skip_blank")
            model = LineFiles((), options, *framing, storage=options.storage, name=name)
            super().__init__(model.read_from(as_paths(filenames, options), cycle))


@stored_function("FixedLengthRecordDataset")
class FixedLengthRecordDataset(Dataset):
    """The records of files in which all have one length, as `bytes`.

    Args:
        record_bytes: The length of a record.
        header_bytes: How many bytes to pass over at the start of each file.
        footer_bytes: The same at its end.
        keyed: Whether an element is `(b"<path>:<record number from 0>", record)`.

    The other arguments are those of `TFRecordDataset`.
    """

    def __init__(
        self,
        filenames: Any,
        record_bytes: int,
        header_bytes: int | None = None,
        footer_bytes: int | None = None,
        buffer_size: int | None = None,
        compression_type: str | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
        *,
        keyed: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        with checking(label_of("FixedLengthRecordDataset", name)):
            options = read_options(storage_options, compression_type, buffer_size, keyed)
            cycle = as_cycle(num_parallel_reads)
            layout = FixedLayout(
                integer(record_bytes, "record_bytes", 1),
                0 if header_bytes is None else integer(header_bytes, "header_bytes", 0),
                0 if footer_bytes is None else integer(footer_bytes, "footer_bytes", 0),
            )
            if max(layout) >= 1 << 62:
                raise ValueError(f"no file has {max(layout)} bytes")
            model = FixedFiles((), options, layout, storage=options.storage, name=name)
            super().__init__(model.read_from(as_paths(filenames, options), cycle))


@stored_function("CsvDataset")
class CsvDataset(Dataset):
    """The rows of CSV files: tuples with `record_defaults`, and else dicts by column name.

    Without `record_defaults`, the names come from the first file's header, and each type is
    inferred now from a sample of rows, as the narrowest of int64, float64 and string that loses
    nothing. An empty cell is then NaN or `b""`. Strings are `bytes`.

    The "feedline" logger warns once if a guessed header or title fits the declared types, and once
    if a few cells keep a column of numbers as `bytes`.

    Args:
        record_defaults: For each column to read, the value of an empty cell, which also gives the
            dtype; or just a dtype, for a column that may not be empty.
        header: Whether each file starts with one. None detects it, and passes over a title above.
        field_delim: One character. None detects a comma, a semicolon, a tab or `|`.
        use_quote_delim: If False, a double quote is a character like any other.
        na_value: A text that stands for an empty cell.
        select_cols: The columns to read, by index or, without `record_defaults`, by name.
        exclude_cols: The columns not to read.
        column_names: A name for each column of the files, in place of a header's.
        dtypes: A dict from columns to dtypes, a list of one for each selected column, or one dtype.
        decimal: `","` for decimal commas, or `"."`. With None, a number with a comma is an error.
        skip_rows: How many lines lie above the header or the data. None detects a title.
        encoding: As for `TextLineDataset`.
        keyed: Whether an element is `(b"<path>:<line number from 1>", row)`.

    The other arguments are those of `TFRecordDataset`.

    Raises:
        ParseError: The first rows allow two readings. It names the argument that settles it.
    """

    def __init__(
        self,
        filenames: Any,
        record_defaults: Sequence[Any] | None = None,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        header: bool | None = None,
        field_delim: str | None = None,
        use_quote_delim: bool = True,
        na_value: str = "",
        select_cols: Sequence[int | str] | None = None,
        exclude_cols: Sequence[int | str] | None = None,
        *,
        column_names: Sequence[str] | None = None,
        dtypes: Any = None,
        decimal: str | None = None,
        skip_rows: int | None = None,
        encoding: str | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
        max_record_bytes: int = MAX_RECORD_BYTES,
        keyed: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        with checking(label_of("CsvDataset", name)):
            options = read_options(
                storage_options, compression_type, buffer_size, keyed, max_record_bytes
            )
            cycle, paths = as_cycle(num_parallel_reads), as_paths(filenames, options)
            csv = CsvOptions.checked(
                header, field_delim, use_quote_delim, na_value, decimal, skip_rows, encoding
            )
            selection = select_cols, exclude_cols
            if record_defaults is None:
                known = known_files(paths, options.storage)
                schema = infer_schema(known, options, csv, column_names, dtypes, *selection)
            elif column_names is None and dtypes is None:
                schema = schema_of_defaults(record_defaults, *selection)
            else:
                raise ValueError("column_names and dtypes are for use without record_defaults")
            model = CsvFiles((), options, csv, schema, storage=options.storage, name=name)
            super().__init__(model.read_from(paths, cycle))


def write_index(filenames: Any, *, storage_options: Mapping[str, Any] | None = None) -> int:
    """Stores the counts and offsets of files' records beside them, and returns the total count.

    With an index, `len()` of a `TFRecordDataset` or a `WebDataset` is known, `part` cuts evenly,
    and `global_shuffle` need not read the files through. It lies in the hidden folder
    `.feedline-index`, and may be copied with the files. A file that has not changed since it was
    indexed is not read again.

    Args:
        filenames: Paths, URLs or patterns of TFRecord or tar files; or a `FileDataset`, such as a
            `WebDataset`, whose files are then indexed for its reader.
        storage_options: For fsspec, if the paths are URLs.

    Raises:
        DataLossError: A file is cut short, or a record's length is damaged.
    """
    with checking("write_index"):
        if isinstance(filenames, Dataset):
            if not (files := files_of(filenames._plan)):
                raise TypeError("it takes paths, or a FileDataset that no operator follows")
            return sum(files.write_index())
        storage = Storage(storage_options)
        paths = find_files(filenames, storage)
        if (format := _format_among(paths, storage)) in READERS:
            return sum(files_in(format, paths, storage).write_index())
    return sum(record_index.write_index(paths, storage))


def _format_among(paths: Sequence[str], storage: Storage) -> str:
    """The format of the first file whose contents, or else whose name, tell one."""
    if paths and record_index.Index(PassStorage(storage)).is_current(paths[0]):
        return TFRECORD  # an unchanged file is not read again
    for path in paths:
        if (found := identify(heads_of(path, storage).contents).name) in (TFRECORD, *READERS):
            return found
        if named := format_by_name(base_name(path)):
            return named
    return TFRECORD


def files_in_order(
    file_pattern: Any, shuffle: bool, seed: Any, name: str | None, storage_options: Any
) -> Dataset:
    """`list_files`, but of the files that a reader would take, and in its order."""
    files, order = ListedFiles.matching(file_pattern, Storage(storage_options), name), as_seed(seed)
    return Dataset(files.shuffled(order) if shuffle else files)


def keyed_records(records: Dataset) -> Dataset | None:
    """The dataset as `keyed=True` would have made it; None if its reader cannot give keys."""
    plan = with_keys(records._plan)
    return None if plan is None else Dataset(plan)


def read_options(
    storage_options: Any,
    compression_type: Any,
    buffer_size: Any,
    keyed: Any,
    max_record_bytes: Any = MAX_RECORD_BYTES,
) -> ReadOptions:
    return ReadOptions(
        Storage(storage_options),
        check_compression(compression_type),
        as_buffer_size(buffer_size),
        integer(max_record_bytes, "max_record_bytes", 0),
        flag(keyed, "keyed"),
    )


def as_cycle(num_parallel_reads: Any) -> int | None:
    if num_parallel_reads is None:
        return None
    return as_cycle_length(num_parallel_reads, "num_parallel_reads")


def as_paths(filenames: Any, options: ReadOptions) -> Plan | tuple[str, ...]:
    if isinstance(filenames, Dataset):
        return filenames._plan
    return find_files(filenames, options.storage)


def known_files(paths: Plan | tuple[str, ...], storage: Storage) -> Sequence[str]:
    """The files that can be named without running a dataset of paths."""
    if not isinstance(paths, Plan):
        return paths
    source = CandidateFiles.behind(paths, storage, None) or walk(paths)[0]
    names = source.paths if isinstance(source, CandidateFiles) else ()
    return [path for path, is_file in zip(names, storage.are_files(names), strict=True) if is_file]
