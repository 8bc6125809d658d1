"""Jobs that are large in one way each. A step takes a folder and a size, and checks its results."""

import itertools
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import frame, through_json

import feedline as fl

FEATURES = {"blob": fl.FixedLenFeature([], "string"), "label": fl.FixedLenFeature([], "int64")}
# Its length is prime, so that a piece of a record in the wrong place shows.
PATTERN = bytes(range(251))
BATCH = 1000


class Step(NamedTuple):
    run: Callable[[Path, int], None]
    bytes_per_unit: float  # the most memory that it may take, which a needless copy would pass
    fixed_megabytes: int = 32


class Job(NamedTuple):
    size: int
    prepare: Callable[[Path, int], None]
    steps: dict[str, Step]


def require(holds: bool, what: str) -> None:
    if not holds:
        raise SystemExit(f"wrong result: {what}")


def resume_in_the_middle(make: Callable[[], fl.Dataset], count: int) -> np.ndarray:
    """Reads the numbers below `count`, the second half of them from a state. Returns the order."""
    order = np.full(count, -1, np.int32)
    batches = iter(np.split(order, range(BATCH, count, BATCH)))
    with iter(make().batch(BATCH)) as iterator:
        for batch in itertools.islice(iterator, count // BATCH // 2):
            next(batches)[:] = batch
        state, following = through_json(iterator.state_dict()), next(iterator)
    require(len(json.dumps(state)) < 4096, "the state is large")
    with iter(make().batch(BATCH)) as iterator:
        iterator.load_state_dict(state)
        for number, (batch, place) in enumerate(zip(iterator, batches, strict=True)):
            require(number or np.array_equal(batch, following), "the restore is not exact")
            place[:] = batch
    seen = np.zeros(count, bool)
    seen[order] = True
    require(seen.all(), "records were lost or repeated")
    return order


def write_files(folder: Path, count: int) -> None:
    for n in range(count):
        (folder / f"{n:06}.tfrecord").write_bytes(frame(b"%d" % (2 * n), b"%d" % (2 * n + 1)))


def read_pattern(folder: Path, count: int) -> None:
    order = resume_in_the_middle(lambda: fl.TFRecordDataset(folder / "*.tfrecord"), 2 * count)
    require(np.array_equal(order, np.arange(2 * count)), "the files are out of order")


def read_in_parallel(folder: Path, count: int) -> None:
    resume_in_the_middle(
        lambda: fl.TFRecordDataset(folder / "*.tfrecord", num_parallel_reads=4), 2 * count
    )


def interleave_files(folder: Path, count: int) -> None:
    resume_in_the_middle(
        lambda: fl.Dataset.list_files(folder / "*.tfrecord", seed=0).interleave(fl.TFRecordDataset),
        2 * count,
    )


def write_record(compression: str) -> Callable[[Path, int], None]:
    def run(folder: Path, size: int) -> None:
        example = fl.serialize_example({"blob": PATTERN * (size // len(PATTERN)), "label": size})
        with fl.TFRecordWriter(folder / f"record{compression}", compression) as writer:
            writer.write(fl.serialize_example({"blob": b"", "label": 0}))
            writer.write(example)
            writer.write(fl.serialize_example({"blob": b"", "label": 1}))

    return run


def require_blob(data: bytes, size: int) -> None:
    require(data.count(PATTERN) == size // len(PATTERN), "the record has changed")


def read_record(compression: str) -> Callable[[Path, int], None]:
    def run(folder: Path, size: int) -> None:
        _, record, _ = fl.TFRecordDataset(folder / f"record{compression}")
        require_blob(record, size)

    return run


def parse_record(folder: Path, size: int) -> None:
    _, example, _ = fl.TFRecordDataset(folder / "record").parse_example(FEATURES)
    require(example["label"] == size, "the label has changed")
    require_blob(example["blob"], size)


def pass_record_on(folder: Path, size: int) -> None:
    records = fl.TFRecordDataset(folder / "record").shuffle(2, seed=0)
    [batch] = records.batch(3).parse_example(FEATURES).prefetch(2)
    require(sorted(batch["label"]) == [0, 1, size], "the labels have changed")
    require_blob(batch["blob"][batch["label"].argmax()], size)


def write_small_records(folder: Path, buffer_size: int) -> None:
    """Twice as many as the buffer holds, so that it is full, and has slid, at the restore."""
    with fl.TFRecordWriter(folder / "records") as writer:
        for n in range(2 * buffer_size):
            writer.write(b"%16d" % n)


def shuffle_records(folder: Path, buffer_size: int) -> None:
    order = resume_in_the_middle(
        lambda: fl.TFRecordDataset(folder / "records").shuffle(buffer_size, seed=0), 2 * buffer_size
    )
    furthest = order[:BATCH].max()
    require(0.9 * buffer_size < furthest < buffer_size + BATCH, "the buffer has another size")


JOBS = {
    "files": Job(
        100_000,
        write_files,
        {
            "one pattern": Step(read_pattern, 1000),
            "num_parallel_reads=4": Step(read_in_parallel, 1000),
            "list_files, interleave": Step(interleave_files, 1000),
        },
    ),
    "record": Job(
        10**9,
        lambda folder, size: None,
        {
            # The blob and its Example are the caller's own.
            "serialize, write": Step(write_record(""), 2.2),
            "serialize, write gzip": Step(write_record("GZIP"), 2.2),
            # One is what was read, and one the caller's `bytes`.
            "read": Step(read_record(""), 2.2),
            # Its buffer grows as the bytes arrive, and the pool keeps the smaller ones.
            "read gzip": Step(read_record("GZIP"), 2.2, fixed_megabytes=128),
            "parse": Step(parse_record, 2.2),
            "shuffle, batch, parse, prefetch": Step(pass_record_on, 2.2),
        },
    ),
    "shuffle": Job(10**7, write_small_records, {"16-byte records": Step(shuffle_records, 150)}),
}
