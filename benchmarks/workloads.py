"""The benchmark's rows: one pipeline each, spelled so that either library can build it."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import data
import images
import numpy as np
import recommender


@dataclass(frozen=True)
class Library:
    """The names that differ between feedline and TensorFlow."""

    is_tensorflow: bool
    data: Any
    io: Any
    shape: Callable[[Any], Any]

    @staticmethod
    def load(name: str) -> "Library":
        if name == "feedline":
            import feedline as fl

            return Library(False, fl, fl, operator.attrgetter("shape"))
        import tensorflow as tf

        return Library(True, tf.data, tf.io, tf.shape)


def click_features(io: Any) -> dict[str, Any]:
    return {key: io.FixedLenFeature([], "float32") for key in data.CLICK_FLOATS} | {
        key: io.FixedLenFeature([], "int64") for key in data.CLICK_INTS
    }


def token_features(io: Any) -> dict[str, Any]:
    ids = io.FixedLenSequenceFeature([], "int64", allow_missing=True)
    return {"ids": ids, "label": io.FixedLenFeature([], "int64")}


def blob_features(io: Any) -> dict[str, Any]:
    return {"image": io.FixedLenFeature([], "string"), "label": io.FixedLenFeature([], "int64")}


def batch_then_parse(lib: Library, records: Any, size: int, features: Any) -> Any:
    """tf.data at its best, which every feedline spelling of a row is compared with."""
    if not lib.is_tensorflow:
        return records.batch(size).parse_example(features)
    return records.batch(size).map(
        lambda batch: lib.io.parse_example(batch, features), num_parallel_calls=lib.data.AUTOTUNE
    )


def parse_then_batch(lib: Library, records: Any, size: int, features: Any) -> Any:
    return records.parse_example(features).batch(size)


def batch_then_map(lib: Library, records: Any, size: int, features: Any) -> Any:
    return records.batch(size).map(lambda batch: lib.io.parse_example(batch, features))


def batch_then_partial(lib: Library, records: Any, size: int, features: Any) -> Any:
    return records.batch(size).map(partial(lib.io.parse_example, features=features))


def partial_then_batch(lib: Library, records: Any, size: int, features: Any) -> Any:
    return records.map(partial(lib.io.parse_single_example, features=features)).batch(size)


def map_then_batch(lib: Library, records: Any, size: int, features: Any) -> Any:
    return records.map(lambda record: lib.io.parse_single_example(record, features)).batch(size)


def parse_by_batch(lib: Library, records: Any, features: Any) -> Any:
    """Single sequences, which tf.data parses by the batch and then takes apart."""
    if not lib.is_tensorflow:
        return records.parse_example(features)
    ragged = {**features, "ids": lib.io.RaggedFeature("int64")}
    rows = batch_then_parse(lib, records, 256, ragged).unbatch()
    return rows.map(lambda row: row)  # turns each ragged row into a plain vector


def parse_singly(lib: Library, records: Any, features: Any) -> Any:
    return records.map(
        lambda record: lib.io.parse_single_example(record, features),
        num_parallel_calls=lib.data.AUTOTUNE,
    )


def padded(parse: Callable[..., Any], lib: Library, records: Any, size: int, features: Any) -> Any:
    return parse(lib, records, features).padded_batch(size)


def bucketed(
    parse: Callable[..., Any], lib: Library, records: Any, size: int, features: Any
) -> Any:
    return parse(lib, records, features).bucket_by_sequence_length(
        lambda example: lib.shape(example["ids"])[0], list(range(128, 1024, 128)), [size] * 8
    )


def read_listed(lib: Library, paths: list[str], compression: str, parallel: int | None) -> Any:
    return lib.data.TFRecordDataset(paths, compression, num_parallel_reads=parallel)


def read_interleaved(lib: Library, paths: list[str], compression: str, parallel: int | None) -> Any:
    files = lib.data.Dataset.list_files(paths, seed=0)
    return files.interleave(
        lib.data.TFRecordDataset, cycle_length=8, num_parallel_calls=lib.data.AUTOTUNE
    )


@dataclass(frozen=True)
class FileWorkload:
    files: str
    features: Callable[[Any], dict[str, Any]]
    shuffle: int | None  # None shuffles globally
    batch: int
    spelling: Callable[..., Any] = batch_then_parse
    reading: Callable[..., Any] = read_listed

    def build(self, lib: Library, paths: list[str], parallel_reads: int | None) -> Any:
        compression = data.SETS[self.files][2]
        records = self.reading(lib, paths, compression, parallel_reads)
        records = records.shuffle(self.shuffle, 0) if self.shuffle else records.global_shuffle(0)
        batches = self.spelling(lib, records, self.batch, self.features(lib.io))
        return batches.prefetch(lib.data.AUTOTUNE)


@dataclass(frozen=True)
class ReaderWorkload:
    files: str
    pipeline: Callable[[Library, list[str]], Any]

    def build(self, lib: Library, paths: list[str], parallel_reads: int | None) -> Any:
        return self.pipeline(lib, paths)


def text_lines(lib: Library, paths: list[str]) -> Any:
    return lib.data.TextLineDataset(paths).batch(data.TEXT_BATCH).prefetch(lib.data.AUTOTUNE)


def json_examples(lib: Library, paths: list[str]) -> Any:
    batches = lib.data.TextLineDataset(paths).batch(256)
    features, tuned = click_features(lib.io), lib.data.AUTOTUNE
    if lib.is_tensorflow:
        decode, parse = lib.io.decode_json_example, lib.io.parse_example
        return batches.map(lambda lines: parse(decode(lines), features), tuned).prefetch(tuned)
    return batches.map(lib.io.decode_json_example, tuned).parse_example(features).prefetch(tuned)


def csv_defaults() -> list[Any]:
    return [b"" if kind == "string" else np.zeros((), kind) for kind in data.CSV_COLUMNS.values()]


def typed_csv(lib: Library, paths: list[str]) -> Any:
    defaults, tuned = csv_defaults(), lib.data.AUTOTUNE
    kind = (lib.data.experimental if lib.is_tensorflow else lib.data).CsvDataset
    return kind(paths, defaults, header=True).batch(data.TEXT_BATCH).prefetch(tuned)


def decoded_csv(lib: Library, paths: list[str]) -> Any:
    """tf.data's other way, which parses batches of lines on all cores, but no quoted line ends."""
    defaults, tuned = csv_defaults(), lib.data.AUTOTUNE
    files = lib.data.Dataset.from_tensor_slices(paths)
    lines = files.flat_map(lambda path: lib.data.TextLineDataset(path).skip(1))
    batches = lines.batch(data.TEXT_BATCH)
    return batches.map(lambda batch: lib.io.decode_csv(batch, defaults), tuned).prefetch(tuned)


def inferred_csv(lib: Library, paths: list[str]) -> Any:
    return lib.data.CsvDataset(paths).batch(data.TEXT_BATCH).prefetch(lib.data.AUTOTUNE)


def one_call(lib: Library, paths: list[str]) -> Any:
    return lib.data.read_batch_record_features(paths, 1024, click_features(lib.io), num_epochs=1)


ON_FILES = (FileWorkload, ReaderWorkload)

ARRAY_ROWS = 500_000
ELEMENTS = 100_000
CHILDREN = 20_000


def array_data() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.random((ARRAY_ROWS, 64), np.float32), rng.integers(0, 10, ARRAY_ROWS)


def arrays(lib: Library) -> tuple[Any, list[int]]:
    rows, labels = array_data()
    dataset = lib.data.Dataset.from_tensor_slices({"x": rows, "label": labels})
    dataset = dataset.shuffle(ARRAY_ROWS, seed=0).batch(256).prefetch(lib.data.AUTOTUNE)
    return dataset, [ARRAY_ROWS, int(labels.sum())]


def elements(lib: Library) -> tuple[Any, list[int]]:
    dataset = lib.data.Dataset.range(ELEMENTS).map(lambda x: x * 3).filter(lambda x: x % 2 == 0)
    kept = range(0, 3 * ELEMENTS, 6)
    return dataset, [len(kept), sum(kept)]


def _labelled(dataset: Any) -> Any:
    return dataset.batch(256).map(lambda batch: {"label": batch})


def short_rows(lib: Library) -> tuple[Any, list[int]]:
    rows = np.arange(10 * CHILDREN).reshape(CHILDREN, 10)
    slices = lib.data.Dataset.from_tensor_slices
    return _labelled(slices(rows).flat_map(slices)), [rows.size, int(rows.sum())]


def windows(lib: Library) -> tuple[Any, list[int]]:
    sliding = lib.data.Dataset.range(CHILDREN + 9).window(10, 1, drop_remainder=True)
    dataset = _labelled(sliding.flat_map(lambda window: window.batch(10)))
    return dataset, [CHILDREN, 10 * sum(range(CHILDREN)) + 45 * CHILDREN]


@dataclass(frozen=True)
class Row:
    workload: FileWorkload | ReaderWorkload | Callable[[Library], tuple[Any, list[int]]]
    must: float = 0
    goal: float | None = None
    peer: str | None = None  # the row whose tf.data run this one is compared with
    # Another spelling for tf.data, where neither is always the faster.
    alternative: FileWorkload | ReaderWorkload | None = None
    # How many times as long as feedline's own run of the peer it may take.
    overhead: float | None = None
    # From a batch to its size and what it adds to the files' total, if that is not its labels.
    checksum: Callable[[Any], tuple[int, int]] | None = None
    # How much of tf.data's peak memory it may take. Most of that peak is usually TensorFlow itself.
    memory_share: float = 0.5

    @property
    def has_parallel_reads(self) -> bool:
        """Whether it can also run with `num_parallel_reads`."""
        return isinstance(self.workload, FileWorkload) and self.workload.reading is read_listed


def _sequences(batching: Callable[..., Any]) -> Row:
    by_batch, singly = (
        FileWorkload("tokens", token_features, 10_000, 128, partial(batching, parse))
        for parse in (parse_by_batch, parse_singly)
    )
    return Row(by_batch, 2, alternative=singly)


def _clicks(files: str = "clicks", spelling: Any = batch_then_parse) -> FileWorkload:
    return FileWorkload(files, click_features, 10_000, 1024, spelling)


def _imagenet(antialias: bool, must: float, goal: float) -> Row:
    """A batch is 154 MB, so the few that are under way make up most of either side's memory."""
    workload = ReaderWorkload("imagenet", partial(images.imagenet, antialias=antialias))
    return Row(workload, must, goal, memory_share=1)


ROWS = {
    "clicks": Row(_clicks(), 12, 16),
    "clicks-parse-first": Row(_clicks(spelling=parse_then_batch), 5, 10, peer="clicks"),
    "clicks-batch-map": Row(_clicks(spelling=batch_then_map), 4, 8, peer="clicks"),
    "clicks-map-batch": Row(_clicks(spelling=map_then_batch), 1, 3, peer="clicks"),
    "clicks-batch-partial": Row(_clicks(spelling=batch_then_partial), peer="clicks", overhead=1.15),
    "clicks-partial-batch": Row(_clicks(spelling=partial_then_batch), peer="clicks", overhead=1.15),
    "clicks-global": Row(replace(_clicks(), shuffle=None), peer="clicks"),
    "clicks-one-call": Row(ReaderWorkload("clicks", one_call), peer="clicks", overhead=1.2),
    "clicks-interleave": Row(replace(_clicks(), reading=read_interleaved), 4),
    "clicks-gzip": Row(_clicks("clicks-gzip"), 2, 3),
    "tokens": Row(FileWorkload("tokens", token_features, 10_000, 128), 6, 8),
    "tokens-padded": _sequences(padded),
    "tokens-bucketed": _sequences(bucketed),
    "blobs": Row(FileWorkload("blobs", blob_features, 1_000, 64), 4, 5),
    "lines": Row(ReaderWorkload("lines", text_lines), 5),
    "json": Row(ReaderWorkload("json", json_examples), 2, 5),
    "csv": Row(ReaderWorkload("csv", typed_csv), 3, alternative=ReaderWorkload("csv", decoded_csv)),
    "csv-inferred": Row(ReaderWorkload("csv", inferred_csv), 3, peer="csv"),
    "recommender": Row(
        ReaderWorkload("recommender", recommender.from_records),
        4,
        8,
        alternative=ReaderWorkload(
            "recommender", partial(recommender.from_records, parallel_reads=data.SHARDS)
        ),
        checksum=recommender.checksum,
    ),
    "recommender-tsv": Row(
        ReaderWorkload("recommender-tsv", recommender.from_tsv), 4, 8, checksum=recommender.checksum
    ),
    "imagenet": _imagenet(False, 2, 2.7),
    "imagenet-antialias": _imagenet(True, 2.4, 3.3),
    "image-arrays": Row(images.from_arrays, 4, 8),
    "frames": Row(ReaderWorkload("frames", images.frames), 1.8, 2.5),
    "arrays": Row(arrays, 10, 50),
    "elements": Row(elements, 15, 40),
    "short-rows": Row(short_rows, 1, 3),
    "windows": Row(windows, 1, 3),
}
