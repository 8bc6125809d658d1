"""The benchmarks' files. TensorFlow writes them, once."""

import json
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

SHARDS = 8
CLICK_FLOATS = [f"float_{i}" for i in range(13)]
CLICK_INTS = ["label", *(f"int_{i}" for i in range(26))]

Values = dict[str, Any]


def clicks(rng: np.random.Generator, count: int) -> Iterator[Values]:
    floats = rng.standard_normal((count, len(CLICK_FLOATS))).tolist()
    # Ids of every magnitude, so that the varints' lengths cannot be predicted.
    ids = (10 ** rng.uniform(0, 9, (count, len(CLICK_INTS)))).astype(np.int64)
    ids[:, 0] = rng.integers(0, 2, count)
    for reals, integers in zip(floats, ids.tolist(), strict=True):
        values = zip(CLICK_FLOATS + CLICK_INTS, reals + integers, strict=True)
        yield {key: [value] for key, value in values}


def tokens(rng: np.random.Generator, count: int) -> Iterator[Values]:
    for length in rng.integers(64, 1025, count):
        yield {"ids": rng.integers(0, 50_000, length).tolist(), "label": [int(rng.integers(10))]}


def blobs(rng: np.random.Generator, count: int) -> Iterator[Values]:
    for size in rng.integers(90_000, 130_000, count):
        yield {"image": [rng.bytes(size)], "label": [int(rng.integers(1000))]}


# Generator, records, compression.
SETS: dict[str, tuple[Callable[..., Iterator[Values]], int, str]] = {
    "clicks": (clicks, 400_000, ""),
    "clicks-gzip": (clicks, 400_000, "GZIP"),
    "tokens": (tokens, 120_000, ""),
    "blobs": (blobs, 8_000, ""),
}


def files_of(root: Path, name: str) -> list[str]:
    return [str(root / name / f"part-{shard:05}-of-{SHARDS:05}") for shard in range(SHARDS)]


def totals_of(root: Path, name: str) -> list[int]:
    """How many records were written, and the sum of their labels."""
    return json.loads((root / name / "totals.json").read_text())


def write(root: Path, name: str) -> None:
    import tensorflow as tf

    generate, count, compression = SETS[name]
    shutil.rmtree(root / name, ignore_errors=True)
    (root / name).mkdir(parents=True)
    lists = {float: "float_list", int: "int64_list", bytes: "bytes_list"}
    rng, labels = np.random.default_rng(0), 0
    for path in files_of(root, name):
        with tf.io.TFRecordWriter(path, compression) as writer:
            for values in generate(rng, count // SHARDS):
                example = tf.train.Example()
                features = example.features.feature
                for key, value in values.items():
                    getattr(features[key], lists[type(value[0])]).value.extend(value)
                writer.write(example.SerializeToString())
                labels += values["label"][0]
    (root / name / "totals.json").write_text(json.dumps([count, labels]))


if __name__ == "__main__":
    write(Path(sys.argv[1]), sys.argv[2])
