"""The fluent API: each method checks its arguments and builds a plan node."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any

from feedline.engine.plan import Plan, label_of
from feedline.engine.seeds import Seed
from feedline.engine.stream import Stream
from feedline.engine.workers import AUTOTUNE
from feedline.formats.compression import check_compression
from feedline.formats.example_parser import ExampleParser
from feedline.formats.features import Features
from feedline.formats.paths import find_files
from feedline.formats.tfrecord_reader import MAX_RECORD_BYTES, ReadOptions
from feedline.iterator import Iterator
from feedline.ops.batch import Batch
from feedline.ops.counting import Repeat, Skip, Take
from feedline.ops.filter import Filter, IgnoreErrors
from feedline.ops.interleave import AUTOTUNED_CYCLE, Interleave
from feedline.ops.map import Map
from feedline.ops.parse import ParseExample
from feedline.ops.prefetch import Prefetch
from feedline.ops.shuffle import Shuffle
from feedline.sources.files import CandidateFiles, FileNames
from feedline.sources.memory import Range, Slices
from feedline.sources.tfrecord import RecordFileAt, RecordFiles
from feedline.spec.arguments import checking, flag, function, integer
from feedline.spec.dtypes import as_dtype

# What tf.data takes as a shuffle buffer for the whole dataset.
_UNKNOWN_CARDINALITY = -2


class Dataset:
    """An immutable description of a sequence of elements. Methods return new datasets.

    Start from `TFRecordDataset`, `Dataset.range` or `Dataset.from_tensor_slices`. Every operator
    takes a `name`, which its errors use.
    """

    def __init__(self, plan: Plan) -> None:
        if not isinstance(plan, Plan):
            raise TypeError("make a Dataset with a source, such as Dataset.from_tensor_slices")
        self._plan = plan

    @staticmethod
    def range(*args: int, output_type: Any = "int64", name: str | None = None) -> Dataset:
        """The numbers of Python's `range(*args)`, as NumPy scalars of `output_type`."""
        with checking(label_of("range", name)):
            numbers = builtins.range(*[integer(number, "each bound") for number in args])
            return Dataset(Range(numbers, as_dtype(output_type), name=name))

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> Dataset:
        """The rows of an array, or of a nest of equally long arrays.

        Lists, `SparseTensor`s and `RaggedTensor`s count as arrays. The data is copied, unless it
        is read-only or a `np.memmap`.
        """
        with checking(label_of("from_tensor_slices", name)):
            return Dataset(Slices.of(tensors, name))

    def shuffle(
        self,
        buffer_size: int,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
    ) -> Dataset:
        """Draws each element at random from a buffer of the next `buffer_size`.

        Args:
            buffer_size: One as large as the dataset, or -2, shuffles it fully.
            seed: With the epoch, it fixes the order. None draws one, which states keep.
            reshuffle_each_iteration: Whether each epoch, and each pass of a later `repeat`, gets
                an order of its own.
        """
        with checking(label_of("shuffle", name)):
            whole = integer(buffer_size, "buffer_size") == _UNKNOWN_CARDINALITY
            size = 1 << 53 if whole else integer(buffer_size, "buffer_size", 1)
            given = None if seed is None else integer(seed, "seed")
            reshuffle = _optional_flag(reshuffle_each_iteration, "reshuffle_each_iteration", True)
        return Dataset(Shuffle(self._plan, size, Seed(given), reshuffle, name=name))

    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Stacks `batch_size` elements along a new first axis, sparse and ragged values too.

        A batch that covers a failed element is one error, its first.

        Args:
            batch_size: How many elements make a batch.
            drop_remainder: Whether to drop a last, smaller batch. An error in it is still raised.
            num_parallel_calls: Has no effect; use `prefetch` to stack in the background.
            deterministic: Has no effect; the order is always the fixed one.
        """
        with checking(label_of("batch", name)):
            size = integer(batch_size, "batch_size", 1)
            drop = flag(drop_remainder, "drop_remainder")
            _workers(num_parallel_calls, deterministic)
        return Dataset(Batch(self._plan, size, drop, name=name))

    def repeat(self, count: int | None = None, name: str | None = None) -> Dataset:
        """The elements `count` times over; for ever if it is None or -1, unless there are none."""
        with checking(label_of("repeat", name)):
            return Dataset(Repeat(self._plan, -1 if count is None else _count(count), name=name))

    def take(self, count: int, name: str | None = None) -> Dataset:
        """The first `count` elements; all if it is -1."""
        with checking(label_of("take", name)):
            return Dataset(Take(self._plan, _count(count), name=name))

    def skip(self, count: int, name: str | None = None) -> Dataset:
        """All but the first `count` elements; none if it is -1.

        Skipped elements are not mapped or parsed, and their errors are skipped with them.
        """
        with checking(label_of("skip", name)):
            return Dataset(Skip(self._plan, _count(count), name=name))

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        synchronous: bool | None = None,
        use_unbounded_threadpool: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """Calls a Python function on each element. A tuple is unpacked into its arguments.

        Lists and Python numbers in a result become NumPy arrays and scalars. An exception takes
        the element's place, and is raised when that place is reached.

        Args:
            map_func: The function.
            num_parallel_calls: How many threads call it, or `AUTOTUNE` for one on each core. They
                help when it releases the GIL, as NumPy, image decoders and I/O do.
            deterministic: Has no effect; the order is always the fixed one.
            synchronous: Has no effect; a map without `num_parallel_calls` always is.
            use_unbounded_threadpool: Has no effect; each map has threads of its own.
        """
        with checking(label_of("map", name)):
            workers = _workers(num_parallel_calls, deterministic)
            flag(use_unbounded_threadpool, "use_unbounded_threadpool")
            if _optional_flag(synchronous, "synchronous", False) and workers is not None:
                raise ValueError("synchronous=True cannot be combined with num_parallel_calls")
            return Dataset(Map(self._plan, workers, function(map_func, "map_func"), name=name))

    def filter(self, predicate: Callable[..., Any], name: str | None = None) -> Dataset:
        """The elements for which `predicate` returns True. A tuple is unpacked into its arguments.

        To resume exactly, it must decide the same way each time it sees an element.
        """
        with checking(label_of("filter", name)):
            return Dataset(Filter(self._plan, function(predicate, "predicate"), name=name))

    def parse_example(
        self,
        features: Features,
        num_parallel_calls: int | None = AUTOTUNE,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Parses serialized Examples, or batches of them, into dicts.

        It is as fast before `batch` as after. Before, a bad record fails alone; after, it fails
        its batch, and a `FixedLenSequenceFeature` is padded.

        Args:
            features: A description of each feature to return, by name.
            num_parallel_calls: How many threads parse; by default one on each core. None parses
                in the consumer's thread.
            deterministic: Has no effect; the order is always the fixed one.
        """
        with checking(label_of("parse_example", name)):
            workers = _workers(num_parallel_calls, deterministic)
            return Dataset(ParseExample(self._plan, workers, ExampleParser(features), name=name))

    def prefetch(self, buffer_size: int | None, name: str | None = None) -> Dataset:
        """Makes up to `buffer_size` elements ahead of time, on another thread.

        `AUTOTUNE` or None chooses the size. Beyond two elements, it stops at about 32 MiB.
        """
        with checking(label_of("prefetch", name)):
            size = _buffer_size(buffer_size)
        return Dataset(Prefetch(self._plan, size, name=name))

    def ignore_errors(self, log_warning: bool = False, name: str | None = None) -> Dataset:
        """Drops the elements that failed: damaged records, parse errors and functions' errors.

        They are counted in `Iterator.errors_ignored`. The first five are logged to the `feedline`
        logger, or all with `log_warning`. I/O failures are never dropped.
        """
        with checking(label_of("ignore_errors", name)):
            return Dataset(IgnoreErrors(self._plan, flag(log_warning, "log_warning"), name=name))

    def iterator(self, epoch: int | None = None) -> Iterator:
        """An iterator over the given epoch, from 0. By default, over the next, like `iter()`.

        Naming an epoch does not change which one comes next.
        """
        return Iterator(Stream(self._plan, None if epoch is None else integer(epoch, "epoch", 0)))

    def __iter__(self) -> Iterator:
        return self.iterator()

    def as_numpy_iterator(self) -> Iterator:
        """The same as `iter(dataset)`: elements are NumPy values already."""
        return self.iterator()

    def __repr__(self) -> str:
        return f"<Dataset: {' -> '.join(node.label for node in self._plan.walk())}>"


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
                _buffer_size(buffer_size),
                integer(max_record_bytes, "max_record_bytes", 0),
            )
            cycle = None
            if num_parallel_reads is not None:
                cycle = _or_autotune(num_parallel_reads, "num_parallel_reads", 1)
            paths = filenames._plan if isinstance(filenames, Dataset) else find_files(filenames)
        super().__init__(_read_records(paths, options, cycle, name))


def _read_records(
    paths: Plan | tuple[str, ...], options: ReadOptions, cycle: int | None, name: str | None
) -> Plan:
    if isinstance(paths, Plan):
        candidates = CandidateFiles.behind(paths, name)
    elif cycle is None:
        return RecordFiles(paths, options, name=name)
    else:
        paths, candidates = FileNames(paths, name=name), None
    length = AUTOTUNED_CYCLE if cycle == AUTOTUNE else cycle or 1
    read_file = RecordFileAt(options, name)
    return Interleave(paths, read_file, length, 1, cycle is not None, candidates, name=name)


def _count(count: Any) -> int:
    return max(integer(count, "count"), -1)  # as in tf.data, any negative count means all


def _or_autotune(value: Any, what: str, minimum: int) -> int:
    number = integer(value, what)
    if number < minimum and number != AUTOTUNE:
        raise ValueError(f"{what} must be at least {minimum}, or AUTOTUNE, not {number}")
    return number


def _buffer_size(value: Any) -> int:
    return AUTOTUNE if value is None else _or_autotune(value, "buffer_size", 0)


def _optional_flag(value: Any, what: str, default: bool) -> bool:
    return default if value is None else flag(value, what)


def _workers(num_parallel_calls: Any, deterministic: Any) -> int | None:
    _optional_flag(deterministic, "deterministic", True)
    if num_parallel_calls is None:
        return None
    return _or_autotune(num_parallel_calls, "num_parallel_calls", 1)
