"""A recommender's job: 13 floats, 26 hashed strings and a vocabulary, from TFRecords and from TSV.

`data` writes its files, and `workloads` lists its rows. The files' totals include every id as
TensorFlow computes it, so each run also checks the ids.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from racing import example

BATCH = 8192
RECORDS = 8 * 6 * BATCH
BUCKETS = 1_000_000
FLOATS = [f"float_{i}" for i in range(13)]
HASHED = [f"category_{i}" for i in range(26)]
WORDS = [b"item-%d" % number for number in range(100_000)]
OOV_BUCKETS = 1000
# The columns of the TSV, each with the value of an empty cell.
COLUMNS = {
    "label": np.int64(0),
    **dict.fromkeys(FLOATS, np.float32(0)),
    **dict.fromkeys([*HASHED, "item"], b""),
}

Batch = dict[str, Any]


def checksum(batch: Batch | tuple[Any, ...]) -> tuple[int, int]:
    """A batch's size, and the sum of its labels and ids."""
    named = batch if isinstance(batch, dict) else dict(zip(COLUMNS, batch, strict=True))
    return len(named["label"]), sum(int(named[key].sum()) for key in ["label", *HASHED, "item"])


def tensorflow_ids() -> Callable[[Batch], Batch]:
    import tensorflow as tf

    start = tf.lookup.KeyValueTensorInitializer(WORDS, tf.range(len(WORDS), dtype=tf.int64))
    table = tf.lookup.StaticVocabularyTable(start, OOV_BUCKETS)

    def to_ids(batch: Batch) -> Batch:
        hashed = {key: tf.strings.to_hash_bucket_fast(batch[key], BUCKETS) for key in HASHED}
        return {**batch, **hashed, "item": table.lookup(batch["item"])}

    return to_ids


def rows(rng: np.random.Generator, count: int) -> Iterator[tuple[Batch, int]]:
    """Each row with its checksum. A category is eight hexadecimal digits."""
    import tensorflow as tf

    def popular(most: int) -> list[int]:
        return (most ** rng.random(count)).astype(np.int64).tolist()

    columns: Batch = {"label": rng.integers(0, 2, count).tolist()}
    columns |= {key: rng.exponential(3, count).round(3).tolist() for key in FLOATS}
    for key, kinds in zip(HASHED, np.geomspace(10, 1e7, len(HASHED)), strict=True):
        columns[key] = [b"%08x" % (rank * 0x9E3779B1 % 2**32) for rank in popular(kinds)]
    columns["item"] = [b"item-%d" % rank for rank in popular(3 * len(WORDS))]
    ids = tensorflow_ids()({key: tf.constant(columns[key]) for key in [*HASHED, "item"]})
    sums = sum(each.numpy() for each in ids.values()) + columns["label"]
    for values, total in zip(zip(*columns.values(), strict=True), sums.tolist(), strict=True):
        yield dict(zip(columns, values, strict=True)), total


def lines(rng: np.random.Generator, count: int) -> Iterator[tuple[str, int]]:
    for row, total in rows(rng, count):
        yield "\t".join(v.decode() if type(v) is bytes else str(v) for v in row.values()), total


def features(io: Any) -> dict[str, Any]:
    return {
        key: io.FixedLenFeature([], "string" if default == b"" else default.dtype.name)
        for key, default in COLUMNS.items()
    }


def from_records(lib: Any, paths: list[str], parallel_reads: int | None = None) -> Any:
    if not lib.is_tensorflow:
        return example("recommender").pipeline(paths, WORDS, BATCH)
    to_ids, wanted, tuned = tensorflow_ids(), features(lib.io), lib.data.AUTOTUNE
    records = lib.data.TFRecordDataset(paths, num_parallel_reads=parallel_reads)
    batches = records.shuffle(10_000, 0).batch(BATCH)
    return batches.map(lambda b: to_ids(lib.io.parse_example(b, wanted)), tuned).prefetch(tuned)


def from_tsv(lib: Any, paths: list[str]) -> Any:
    """tf.data's side uses `decode_csv`, which unlike its `CsvDataset` parses on all cores."""
    defaults, tuned = list(COLUMNS.values()), lib.data.AUTOTUNE
    if not lib.is_tensorflow:
        steps = example("recommender").to_ids(WORDS)
        by_index = {list(COLUMNS).index(key): step for key, step in steps.items()}
        table = lib.data.CsvDataset(
            paths, defaults, header=False, field_delim="\t", use_quote_delim=False
        )
        return table.map_fields(by_index).batch(BATCH).prefetch(tuned)
    to_ids = tensorflow_ids()

    def prepare(batch: Any) -> Batch:
        columns = lib.io.decode_csv(batch, defaults, "\t", use_quote_delim=False)
        return to_ids(dict(zip(COLUMNS, columns, strict=True)))

    return lib.data.TextLineDataset(paths).batch(BATCH).map(prepare, tuned).prefetch(tuned)
