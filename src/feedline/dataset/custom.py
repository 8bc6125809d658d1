"""The datasets of the sources that are written against `feedline.extend`."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from feedline.dataset import Dataset
from feedline.dataset.arguments import as_workers
from feedline.dataset.files import as_cycle, as_paths, known_files, read_options
from feedline.engine.plan.node import label_of
from feedline.formats.records.record_file import MAX_RECORD_BYTES
from feedline.readers.custom.api import FileReader, IndexedSource, name_of
from feedline.readers.custom.files import CustomFiles
from feedline.readers.sequence import from_source
from feedline.spec.arguments import checking


class FileDataset(Dataset):
    """The rows that a `FileReader` finds in files.

    A state knows the files by their names and sizes, and the reader by its name and `arguments`.

    Args:
        reader: A subclass of `FileReader`.
        filenames: Paths, URLs or patterns, or a dataset of paths.
        arguments: Keywords for the reader's `__init__`.
        keyed: Whether an element is `(b"<path>:<row number from 0>", row)`.
        max_record_bytes: A limit for the reader to keep to, as `InputFile.max_record_bytes`.

    The other arguments are those of `TFRecordDataset`.
    """

    def __init__(
        self,
        reader: type[FileReader],
        filenames: Any,
        arguments: Mapping[str, Any] | None = None,
        *,
        compression_type: str | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
        max_record_bytes: int = MAX_RECORD_BYTES,
        keyed: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        with checking(label_of("FileDataset", name)):
            keywords = _checked_arguments(reader, {} if arguments is None else arguments)
        with checking(label_of(name_of(reader), name)):
            options = read_options(storage_options, compression_type, None, keyed, max_record_bytes)
            cycle, paths = as_cycle(num_parallel_reads), as_paths(filenames, options)
            model = CustomFiles((), options, reader, keywords, storage=options.storage, name=name)
            model = model.with_spec_of(lambda: known_files(paths, options.storage))
            super().__init__(model.read_from(paths, cycle))


class IndexedDataset(Dataset):
    """The rows of an `IndexedSource`. Only the rows that are wanted are fetched.

    It has a `len()`, resumes at once, and can be followed by `global_shuffle` and `part`.

    Args:
        num_parallel_calls: How many calls of `take` may be under way at once.
    """

    def __init__(
        self, source: IndexedSource, num_parallel_calls: int | None = None, name: str | None = None
    ) -> None:
        with checking(label_of("IndexedDataset", name)):
            super().__init__(from_source(source, as_workers(num_parallel_calls), name))


def _checked_arguments(reader: Any, arguments: Any) -> dict[str, Any]:
    """Raises now what would otherwise fail every file."""
    if not (isinstance(reader, type) and issubclass(reader, FileReader)):
        raise TypeError(f"reader must be a subclass of FileReader, not {reader!r:.80}")
    if inspect.isabstract(reader):
        missing = " and ".join(sorted(reader.__abstractmethods__))
        raise TypeError(f"{reader.__name__} must have its own {missing}")
    if not isinstance(arguments, Mapping):
        raise TypeError(f"arguments must be a dict of keywords, not {arguments!r:.80}")
    with checking(f"cannot call {reader.__name__}(file, position, **arguments)"):
        inspect.signature(reader).bind(None, None, **arguments)
    return dict(arguments)
