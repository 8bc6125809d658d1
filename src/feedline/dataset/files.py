"""The datasets that read files."""

from __future__ import annotations

from typing import Any

from feedline.dataset import Dataset
from feedline.dataset.arguments import (
    as_buffer_size,
    as_cycle_length,
)
from feedline.engine.plan import label_of
from feedline.formats.compression import check_compression
from feedline.formats.paths import find_files
from feedline.formats.tfrecord_reader import MAX_RECORD_BYTES, ReadOptions
from feedline.sources.tfrecord import read_records
from feedline.spec.arguments import checking, integer


class TFRecordDataset(Dataset):
    """The records of TFRecord files, as `bytes`. Both checksums of each are verified.

    Args:
        filenames: A path, a glob, `name@8` (for `name-00000-of-00008` and the rest), a list of
            these, or a dataset of paths. A path that exists is never read as a glob, and a glob's
            matches are sorted.
        compression_type: `"GZIP"`, `"ZLIB"` or `""`. None detects it for each file.
        buffer_size: How many bytes to read at a time.
        num_parallel_reads: How many files to read at once, a record from each in turn. `AUTOTUNE`
            is 16. None reads one file after another.
        name: A name for errors.
        max_record_bytes: A longer record is a `DataLossError`.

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
    ) -> None:
        with checking(label_of("TFRecordDataset", name)):
            options = ReadOptions.of(
                check_compression(compression_type),
                as_buffer_size(buffer_size),
                integer(max_record_bytes, "max_record_bytes", 0),
            )
            cycle = None
            if num_parallel_reads is not None:
                cycle = as_cycle_length(num_parallel_reads, "num_parallel_reads")
            paths = filenames._plan if isinstance(filenames, Dataset) else find_files(filenames)
        super().__init__(read_records(paths, options, cycle, name))
