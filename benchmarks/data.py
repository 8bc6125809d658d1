"""The benchmarks' files, which are written once: TFRecords and JSON by TensorFlow."""

import json
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import images
import numpy as np
import recommender

SHARDS = 8
CLICK_FLOATS = [f"float_{i}" for i in range(13)]
CLICK_INTS = ["label", *(f"int_{i}" for i in range(26))]
CSV_COLUMNS = {
    **dict.fromkeys(["label", "a", "b", "c"], "int64"),
    **dict.fromkeys(["w", "x", "y", "z"], "float64"),
    **dict.fromkeys(["city", "user", "grade", "day"], "string"),
}
TEXT_BATCH = 1024
# The key of what a record adds to its files' total, if that is more than its label.
CHECKSUM = "checksum"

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


def recommendations(rng: np.random.Generator, count: int) -> Iterator[Values]:
    for row, total in recommender.rows(rng, count):
        yield {key: [value] for key, value in row.items()} | {CHECKSUM: total}


def lines(rng: np.random.Generator, count: int) -> Iterator[tuple[str, int]]:
    """Each with its label, which for the last line of a batch is its length."""
    words = ["".join(rng.choice(list("etaoinshrdlu"), size)) for size in rng.integers(2, 10, 5000)]
    for number, length in enumerate(rng.integers(4, 24, count), start=1):
        line = " ".join([words[index] for index in rng.integers(0, len(words), length).tolist()])
        yield line, 0 if number % TEXT_BATCH else len(line)


def json_lines(rng: np.random.Generator, count: int) -> Iterator[tuple[str, int]]:
    from google.protobuf import json_format

    for values in clicks(rng, count):
        yield json.dumps(json_format.MessageToDict(to_example(values))), values["label"][0]


def csv_rows(rng: np.random.Generator, count: int) -> Iterator[tuple[str, int]]:
    yield ",".join(CSV_COLUMNS), 0
    ids = (10 ** rng.uniform(0, 9, (count, 4))).astype(np.int64)
    ids[:, 0] = rng.integers(0, 2, count)
    reals = (100 * rng.standard_normal((count, 4))).round(4).tolist()
    cities = ["Oslo", "Lima", "Buenos Aires", '"Washington, D.C."', "Accra", "Ho Chi Minh City"]
    for integers, numbers, pick in zip(
        ids.tolist(), reals, rng.integers(0, 1 << 32, count).tolist(), strict=True
    ):
        words = [
            cities[pick % 6],
            f"user-{pick:08x}",
            "ABC"[pick % 3],
            f"2024-03-{pick % 28 + 1:02}",
        ]
        yield ",".join(map(str, integers + numbers + words)), integers[0]


# Generator and lines.
TEXT_SETS: dict[str, tuple[Callable[..., Iterator[tuple[str, int]]], int]] = {
    "lines": (lines, 256 * SHARDS * TEXT_BATCH),
    "json": (json_lines, 40_000),
    "csv": (csv_rows, 800_000),
    "recommender-tsv": (recommender.lines, recommender.RECORDS),
}
# Generator, records, compression.
SETS: dict[str, tuple[Callable[..., Iterator[Values]], int, str]] = {
    "clicks": (clicks, 400_000, ""),
    "clicks-gzip": (clicks, 400_000, "GZIP"),
    "recommender": (recommendations, recommender.RECORDS, ""),
    "tokens": (tokens, 120_000, ""),
    "blobs": (blobs, 8_000, ""),
    "imagenet": (images.photos, images.PHOTOS, ""),
    "frames": (images.episodes, images.EPISODES, ""),
}


def files_of(root: Path, name: str) -> list[str]:
    return [str(root / name / f"part-{shard:05}-of-{SHARDS:05}") for shard in range(SHARDS)]


def totals_of(root: Path, name: str) -> list[int]:
    """How many records were written, and the sum of their labels."""
    return json.loads((root / name / "totals.json").read_text())


def to_example(values: Values) -> Any:
    import tensorflow as tf

    example = tf.train.Example()
    lists = {float: "float_list", int: "int64_list", bytes: "bytes_list"}
    for key, value in values.items():
        getattr(example.features.feature[key], lists[type(value[0])]).value.extend(value)
    return example


def write_records(path: str, name: str, rng: np.random.Generator) -> int:
    import tensorflow as tf

    generate, count, compression = SETS[name]
    labels = 0
    with tf.io.TFRecordWriter(path, compression) as writer:
        for values in generate(rng, count // SHARDS):
            labels += values.pop(CHECKSUM, values["label"][0])
            writer.write(to_example(values).SerializeToString())
    return labels


def write_text(path: str, name: str, rng: np.random.Generator) -> int:
    generate, count = TEXT_SETS[name]
    texts, labels = zip(*generate(rng, count // SHARDS), strict=True)
    Path(path).write_text("\n".join(texts) + "\n")
    return sum(labels)


def write(root: Path, name: str) -> None:
    shutil.rmtree(root / name, ignore_errors=True)
    (root / name).mkdir(parents=True)
    rng, write_file = np.random.default_rng(0), write_records if name in SETS else write_text
    labels = sum(write_file(path, name, rng) for path in files_of(root, name))
    (root / name / "totals.json").write_text(json.dumps([(SETS | TEXT_SETS)[name][1], labels]))


if __name__ == "__main__":
    write(Path(sys.argv[1]), sys.argv[2])
