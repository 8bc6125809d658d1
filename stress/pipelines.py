"""The soak's pipelines: the tests' random steps, on files of every sort."""

import gzip
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from common import flip
from compositions import STEPS, Library, apply_steps

import feedline as fl

FEATURES = {"id": fl.FixedLenFeature([], "int64"), "padding": fl.FixedLenFeature([], "string")}
FILES = 24
MOST_ELEMENTS = 600


def write_files(folder: Path) -> None:
    """Records and lines with distinct numbers. Some files are gzipped, damaged or empty."""
    rng = random.Random(0)
    for number in range(FILES):
        ids = range(1000 * number, 1000 * number + rng.choice([0, 3, 40, 150, 300]))
        path = folder / f"{number:02}.tfrecord"
        with fl.TFRecordWriter(path) as writer:
            for id in ids:
                # Large records have buffers of their own, and small ones share them.
                padding = bytes(rng.choices([0, 300, 40_000], [10, 10, 1])[0])
                writer.write(fl.serialize_example({"id": id, "padding": padding}))
        records = path.read_bytes()
        if records and number % 4 == 1:
            records = flip(records, len(records) // 2) if number % 8 == 1 else records[:-5]
        store = gzip.compress if number % 3 == 0 else bytes
        path.write_bytes(store(records))
        path.with_suffix(".txt").write_bytes(store(b"".join(b"%d\n" % id for id in ids)))


@dataclass(frozen=True)
class Pipeline:
    """The seed fixes the elements, in any process."""

    folder: Path
    seed: int

    def build(self, tuning: int) -> fl.Dataset:
        """`tuning` chooses threads, executors and buffers, none of which may change the order."""
        rng, lib = random.Random(self.seed), Library(tuning)
        executor = "process" if tuning % 8 == 0 else "thread"
        source = rng.choice([numbers, lines, records, records, interleaved_records])
        steps = [
            (rng.choice(sorted(STEPS)), *rng.choices(range(1, 5), k=3), rng.random() < 0.5)
            for _ in range(rng.randint(0, 5))
        ]
        dataset = source(self.folder, rng, lib, executor)
        dataset = apply_steps(lib, dataset, steps, MOST_ELEMENTS)
        if rng.random() < 0.2:
            dataset = dataset.shuffle(20)  # whose seed only the states know
        dataset = dataset.repeat(rng.choice([1, 1, 3])).take(MOST_ELEMENTS)
        return dataset.prefetch(size) if (size := lib.workers) else dataset


def numbers(folder, rng, lib, executor):
    return fl.Dataset.range(rng.randrange(500)).map(np.abs, 2, executor=executor)


def lines(folder, rng, lib, executor):
    texts = fl.TextLineDataset(some_paths(folder, rng, "txt"), num_parallel_reads=cycle(rng))
    return texts.map(lambda line: np.int64(int(line)), 2, executor=executor)


def records(folder, rng, lib, executor):
    paths = some_paths(folder, rng, "tfrecord")
    dataset = parsed(fl.TFRecordDataset(paths, num_parallel_reads=cycle(rng)), rng, lib)
    return dataset.map(np.abs, 2, executor=executor)


def interleaved_records(folder, rng, lib, executor):
    paths = fl.Dataset.list_files(some_paths(folder, rng, "tfrecord"), seed=1)
    lengths = rng.randint(1, 4), rng.randint(1, 3)
    return parsed(paths.interleave(fl.TFRecordDataset, *lengths, 2, executor=executor), rng, lib)


def parsed(dataset, rng, lib):
    if rng.random() < 0.5:
        dataset = dataset.shuffle(rng.choice([2, 30, 400]), seed=1)
    if rng.random() < 0.5:
        dataset = dataset.batch(rng.choice([2, 32])).parse_example(FEATURES, lib.workers).unbatch()
    else:
        dataset = dataset.parse_example(FEATURES, lib.workers)
    return dataset.map(lambda example: example["id"] + len(example["padding"]))


def some_paths(folder, rng, suffix):
    return [folder / f"{n:02}.{suffix}" for n in rng.sample(range(FILES), rng.randint(1, 6))]


def cycle(rng):
    return rng.choice([None, 1, 2, 4])
