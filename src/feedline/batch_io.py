"""One call from file patterns to batches, composed of the operators."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from feedline.dataset import Dataset
from feedline.dataset.arguments import as_signature
from feedline.dataset.files import (
    CsvDataset,
    TextLineDataset,
    TFRecordDataset,
    files_in_order,
    keyed_records,
)
from feedline.distributed.file_queue import FileQueue
from feedline.formats.example.features import Features
from feedline.formats.example.json_example import decode_json_example
from feedline.io.names import Path
from feedline.ops.elementwise.map import Declared, only_rearranges
from feedline.ops.scheduling import OnDemand
from feedline.readers.queue import own_address
from feedline.runtime.cores import AUTOTUNE
from feedline.spec import nest
from feedline.spec.arguments import checking, flag, function, integer
from feedline.spec.specs import TensorSpec

TFRecordReader = TFRecordDataset
TextLineReader = TextLineDataset

Reader: TypeAlias = Callable[..., Dataset]
Function: TypeAlias = Callable[..., Any]
StorageOptions: TypeAlias = Mapping[str, Any] | None


def read_batch_examples(
    file_pattern: Any,
    batch_size: int,
    reader: Reader,
    randomize_input: bool = True,
    num_epochs: int | None = None,
    queue_capacity: int = 10000,
    num_threads: int = 1,
    read_batch_size: int = 1,
    parse_fn: Function | None = None,
    filter_fn: Function | None = None,
    seed: int | None = None,
    name: str | None = None,
    *,
    output_signature: Any = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Batches of the records of some files.

    Args:
        file_pattern: A path, URL or glob, or a list of them. Each must match.
        batch_size: How many records make a batch. It must be below `queue_capacity`.
        reader: `TFRecordDataset`, `TextLineDataset`, or a function from a `str` path to a dataset.
        randomize_input: Whether to shuffle the files in each epoch, and the records through a
            buffer. If False, the order is that of the patterns, each one's matches sorted.
        num_epochs: How many times to read the files; the last batch may then be short. With None
            the stream is endless, and the spec's batch dimension is `batch_size`.
        queue_capacity: The size of the shuffle buffer.
        num_threads: How many threads call `parse_fn` and `filter_fn`. It changes no order.
        read_batch_size: How many records `filter_fn` gets at most.
        parse_fn: Is called on each record, and its results are batched.
        filter_fn: `filter_fn(keys, records)` gets two arrays, and returns a bool for each record:
            whether to keep it. Batches are filled from what remains.
        seed: For the shuffles.
        name: A name for errors.
        output_signature: The spec of one result of `parse_fn`, or without one of a record. Python's
            values are converted to it. Without it, the spec after a function has unknown sizes.
        storage_options: For fsspec. A `reader` that is a function must pass them on itself.

    Raises:
        ValueError: "No files match", or "Invalid" and an argument's name.
    """
    return _Recipe(**locals()).batches(keyed=False).prefetch(AUTOTUNE)


def read_keyed_batch_examples(
    file_pattern: Any,
    batch_size: int,
    reader: Reader,
    randomize_input: bool = True,
    num_epochs: int | None = None,
    queue_capacity: int = 10000,
    num_threads: int = 1,
    read_batch_size: int = 1,
    parse_fn: Function | None = None,
    filter_fn: Function | None = None,
    seed: int | None = None,
    name: str | None = None,
    *,
    output_signature: Any = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """`read_batch_examples`, but an element is `(keys, examples)`.

    A key is what `keyed=True` gives. If `reader` returns a dataset that has no such option, it is
    `b"<path>:<n>"` for that dataset's n-th element, from 1.
    """
    return _Recipe(**locals()).batches(keyed=True).prefetch(AUTOTUNE)


def read_keyed_batch_examples_shared_queue(
    file_pattern: Any,
    batch_size: int,
    reader: Reader,
    randomize_input: bool = True,
    num_epochs: int | None = None,
    queue_capacity: int = 10000,
    num_threads: int = 1,
    read_batch_size: int = 1,
    parse_fn: Function | None = None,
    filter_fn: Function | None = None,
    seed: int | None = None,
    name: str | None = None,
    *,
    output_signature: Any = None,
    storage_options: StorageOptions = None,
    queue: Path | None = None,
    worker: str | int | None = None,
) -> Dataset:
    """`read_keyed_batch_examples`, of the files that this worker claims from a `FileQueue`.

    With `randomize_input=False`, a file is claimed only when a batch that was asked for needs it,
    so nothing works ahead on threads.

    Args:
        queue: The queue's path, or `"ray://<name>"`. By default there is one queue for each `name`
            and pattern, which only this process has.
        worker: As for `FileQueue.dataset`.
    """
    recipe = _SharedRecipe(**locals())
    return recipe.ahead(recipe.batches(keyed=True), AUTOTUNE)


def read_batch_features(
    file_pattern: Any,
    batch_size: int,
    features: Features,
    reader: Reader,
    randomize_input: bool = True,
    num_epochs: int | None = None,
    queue_capacity: int = 10000,
    reader_num_threads: int = 1,
    num_enqueue_threads: int = 2,
    parse_fn: Function | None = None,
    *,
    feature_queue_capacity: int = 100,
    read_batch_size: int = 1,
    filter_fn: Function | None = None,
    seed: int | None = None,
    name: str | None = None,
    output_signature: Any = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Batches of parsed Examples, each a dict.

    Args:
        features: A description of each feature to return, by name.
        reader_num_threads: `num_threads` of `read_batch_examples`, which has the other arguments.
        num_enqueue_threads: How many threads parse batches.
        parse_fn: Turns a record into a serialized Example. With `decode_json_example` and
            `TextLineDataset`, blank lines are passed over.
        feature_queue_capacity: How many batches may be made ahead of time.
    """
    return _read_features(keyed=False, **locals())


def read_keyed_batch_features(
    file_pattern: Any,
    batch_size: int,
    features: Features,
    reader: Reader,
    randomize_input: bool = True,
    num_epochs: int | None = None,
    queue_capacity: int = 10000,
    reader_num_threads: int = 1,
    num_enqueue_threads: int = 2,
    parse_fn: Function | None = None,
    *,
    feature_queue_capacity: int = 100,
    read_batch_size: int = 1,
    filter_fn: Function | None = None,
    seed: int | None = None,
    name: str | None = None,
    output_signature: Any = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """`read_batch_features`, but an element is `(keys, features)`."""
    return _read_features(keyed=True, **locals())


def read_keyed_batch_features_shared_queue(
    file_pattern: Any,
    batch_size: int,
    features: Features,
    reader: Reader,
    randomize_input: bool = True,
    num_epochs: int | None = None,
    queue_capacity: int = 10000,
    reader_num_threads: int = 1,
    num_enqueue_threads: int = 2,
    parse_fn: Function | None = None,
    *,
    feature_queue_capacity: int = 100,
    read_batch_size: int = 1,
    filter_fn: Function | None = None,
    seed: int | None = None,
    name: str | None = None,
    output_signature: Any = None,
    storage_options: StorageOptions = None,
    queue: Path | None = None,
    worker: str | int | None = None,
) -> Dataset:
    """`read_keyed_batch_features`, from a queue as in `read_keyed_batch_examples_shared_queue`."""
    return _read_features(keyed=True, kind=_SharedRecipe, **locals())


def read_batch_record_features(
    file_pattern: Any,
    batch_size: int,
    features: Features,
    randomize_input: bool = True,
    num_epochs: int | None = None,
    queue_capacity: int = 10000,
    reader_num_threads: int = 1,
    num_enqueue_threads: int = 2,
    parse_fn: Function | None = None,
    *,
    feature_queue_capacity: int = 100,
    read_batch_size: int = 1,
    filter_fn: Function | None = None,
    seed: int | None = None,
    name: str | None = None,
    output_signature: Any = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """`read_batch_features` for TFRecord files."""
    return _read_features(keyed=False, reader=TFRecordDataset, **locals())


def queue_parsed_features(
    features: Any, keys: Any = None, feature_queue_capacity: int = 100
) -> Dataset:
    """A prefetched dataset of `(keys, features)`.

    Args:
        features: A dataset of dicts or of such pairs, or one dict, which makes one element.
        keys: For a dataset of dicts, a dataset of their keys; for one dict, its keys. Without
            them, an element's keys are None. Two datasets are paired as by `zip`.
        feature_queue_capacity: How many elements may be made ahead of time.
    """
    capacity = _positive(feature_queue_capacity, "feature_queue_capacity")
    if isinstance(features, Mapping) and not isinstance(keys, Dataset):
        pairs = Dataset.from_tensors((keys, dict(features)))
    elif isinstance(features, Dataset) and isinstance(keys, Dataset):
        pairs = Dataset.zip(keys, features)
    elif isinstance(features, Dataset) and keys is None:
        pairs = features.map(_as_pair)
    else:
        raise TypeError(
            "queue_parsed_features takes a dataset with a dataset of keys, or a dict with its "
            f"keys, not a {type(features).__name__} with a {type(keys).__name__}"
        )
    return pairs.prefetch(capacity)


def _read_features(
    keyed: bool,
    features: Features,
    reader_num_threads: int,
    num_enqueue_threads: int,
    feature_queue_capacity: int,
    kind: type[_Recipe] | None = None,
    **reading: Any,
) -> Dataset:
    threads = _positive(num_enqueue_threads, "num_threads", "num_enqueue_threads")
    capacity = _positive(feature_queue_capacity, "feature_queue_capacity")
    recipe = (kind or _Recipe)(num_threads=reader_num_threads, **reading)
    parsed = recipe.batches(keyed).parse_example(
        features, recipe.threads(threads), name=recipe.name
    )
    return recipe.ahead(parsed, capacity)


@dataclass
class _Recipe:
    file_pattern: Any
    batch_size: int
    reader: Reader
    randomize_input: bool
    num_epochs: int | None
    queue_capacity: int
    num_threads: int
    read_batch_size: int
    parse_fn: Function | None
    filter_fn: Function | None
    seed: int | None
    name: str | None
    output_signature: Any
    storage_options: StorageOptions

    def __post_init__(self) -> None:
        capacity = _positive(self.queue_capacity, "queue_capacity")
        if _positive(self.batch_size, "batch_size") >= capacity:
            raise ValueError(
                f"Invalid batch_size {self.batch_size}: it must be below queue_capacity, {capacity}"
            )
        _positive(self.num_threads, "num_threads")
        _positive(self.read_batch_size, "read_batch_size")
        if self.num_epochs is not None:
            _positive(self.num_epochs, "num_epochs")
        flag(self.randomize_input, "randomize_input")
        function(self.reader, "reader")
        for what in ("parse_fn", "filter_fn"):
            if getattr(self, what) is not None:
                function(getattr(self, what), what)

    def batches(self, keyed: bool) -> Dataset:
        name, workers = self.name, self.threads(self.num_threads if self.num_threads > 1 else None)
        records = self._records_of(self.files(), keyed or self.filter_fn is not None)
        if self.filter_fn is not None:
            select = partial(_select, self.filter_fn, keyed)
            chunks = records.batch(self.read_batch_size, name=name)
            records = chunks.map(select, workers, name=name).unbatch(name=name)
        if self.randomize_input:
            records = records.shuffle(self.queue_capacity, self.seed, name=name)
        records = self._parsed(self.for_each_epoch(records), keyed, workers)
        return records.batch(self.batch_size, drop_remainder=self.num_epochs is None, name=name)

    def files(self) -> Dataset:
        return files_in_order(
            self.file_pattern, self.randomize_input, self.seed, self.name, self.storage_options
        )

    def for_each_epoch(self, records: Dataset) -> Dataset:
        return records.repeat(self.num_epochs, name=self.name)

    def threads(self, wanted: int | None) -> int | None:
        return wanted

    def ahead(self, batches: Dataset, count: int) -> Dataset:
        return batches.prefetch(count)

    def _parsed(self, records: Dataset, keyed: bool, workers: int | None) -> Dataset:
        with checking("output_signature"):
            signature = as_signature(self.output_signature)
        if keyed and signature is not None:
            signature = TensorSpec((), "string"), signature
        if self.parse_fn is decode_json_example:
            workers = workers or self.threads(AUTOTUNE)
            records = records.map(decode_json_example, workers, name=self.name)
        elif self.parse_fn is not None:
            parse = partial(_parse_keyed, self.parse_fn) if keyed else self.parse_fn
            return records.map(parse, workers, name=self.name, output_signature=signature)
        return Dataset(Declared.after(records._plan, signature))

    def _records_of(self, files: Dataset, keyed: bool) -> Dataset:
        common: dict[str, Any] = {
            "keyed": keyed,
            "name": self.name,
            "storage_options": self.storage_options,
        }
        if self.reader is TextLineDataset:
            return self.reader(files, skip_blank=self.parse_fn is decode_json_example, **common)
        if self.reader in (TFRecordDataset, CsvDataset):  # one set of types for all CSV files
            return self.reader(files, **common)
        return files.flat_map(partial(_read_file, self.reader, keyed), name=self.name)


@dataclass
class _SharedRecipe(_Recipe):
    """In a fixed order, nothing may read ahead: that would claim files which others could have."""

    queue: Path | None
    worker: str | int | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.randomize_input:
            self.read_batch_size = 1  # a larger batch could reach into the next file

    def files(self) -> Dataset:
        path = own_address(self.name, self.file_pattern) if self.queue is None else self.queue
        settings = self.file_pattern, self.num_epochs, self.randomize_input, self.seed
        queue = FileQueue(path, *settings, storage_options=self.storage_options)
        return queue.dataset(self.worker)

    def for_each_epoch(self, records: Dataset) -> Dataset:
        return records  # the queue has the epochs

    def threads(self, wanted: int | None) -> int | None:
        return wanted if self.randomize_input else None

    def ahead(self, batches: Dataset, count: int) -> Dataset:
        return batches.prefetch(count) if self.randomize_input else Dataset(OnDemand(batches._plan))


def _positive(value: Any, what: str, argument: str | None = None) -> int:
    try:
        return integer(value, argument or "it", 1)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Invalid {what} {value!r}: {error}") from None


def _read_file(reader: Reader, keyed: bool, path: bytes) -> Any:
    records = reader(os.fsdecode(path))
    if not keyed or not isinstance(records, Dataset):
        return records
    numbered = records.enumerate(1).map(lambda n, record: (b"%s:%d" % (path, n), record))
    return keyed_records(records) or numbered


def _select(filter_fn: Function, keyed: bool, keys: Any, records: Any) -> Any:
    mask = np.asarray(filter_fn(keys, records))
    if mask.dtype != np.bool_ or mask.shape != keys.shape:
        raise ValueError(
            f"filter_fn must return {len(keys)} bool(s), one for each record, not {mask.dtype} of "
            f"the shape {mask.shape}"
        )
    kept = nest.map_leaves(lambda _, leaf: leaf[mask], records)
    return (keys[mask], kept) if keyed else kept


def _parse_keyed(parse_fn: Function, key: bytes, record: Any) -> Any:
    try:
        return key, parse_fn(*record) if type(record) is tuple else parse_fn(record)
    except Exception as error:
        error.add_note(f"The record's key is {key!r}.")
        raise


@only_rearranges
def _as_pair(*element: Any) -> Any:
    return element if len(element) == 2 else (None, *element)
