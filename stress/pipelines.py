"""The soak's pipelines: the tests' random steps, on files of every sort."""

import gzip
import random
import shutil
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from common import flip
from compositions import STEPS, Library, apply_steps
from tfds_by_hand import node, prepare, tensor

import feedline as fl

FEATURES = {"id": fl.FixedLenFeature([], "int64"), "padding": fl.FixedLenFeature([], "string")}
FILES = 24
MOST_ELEMENTS = 600
# These have seeds and keep a length, as the steps of a lane must.
LANE_STEPS = ["map_fields", "random_map", "shuffle"]
IMAGE_SHAPE = (24, 32, 3)
RANDOM_IMAGE_STEPS = [
    fl.image.RandomCrop(16, padding=2),
    fl.image.RandomResizedCrop(20),
    fl.image.RandomFlip(),
    fl.image.ColorJitter(0.4, 0.4, 0.4, 0.1),
]


def write_files(folder: Path) -> None:
    """Files of distinct numbers, and images. Some files are gzipped, damaged or empty."""
    from shard_writers import FORMATS  # slow to import, and no consumer or worker needs it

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
        for format in "parquet", "tar":
            FORMATS[format][0](path.with_suffix(f".{format}"), ids)
    write_episodes(folder / "episodes")


def write_episodes(folder: Path) -> None:
    """A TFDS folder of PNGs and JPEGs. One image cannot be decoded, and one record is damaged."""
    rng = np.random.default_rng(0)

    def image(id):
        encode = fl.encode_png if id % 2 else fl.encode_jpeg
        data = encode(rng.integers(0, 256, IMAGE_SHAPE, np.uint8))
        return data[:30] if id == 17 else data

    def episode(id):
        return {"id": id, "cover": image(id), "steps/image": [image(n) for n in range(1 + id % 4)]}

    feature = node("Image", shape=list(IMAGE_SHAPE), dtype="uint8")
    steps = node("Dataset", feature={"image": feature})
    shards = [[episode(id) for id in range(first, first + 20)] for first in range(0, 80, 20)]
    prepare(folder, {"id": tensor("int64"), "cover": feature, "steps": steps}, {"train": shards})
    path = folder / "toy-train.tfrecord-00002-of-00004"
    path.write_bytes(flip(path.read_bytes(), 100))


@dataclass(frozen=True)
class Pipeline:
    """The seed fixes the elements, in any process."""

    folder: Path
    seed: int

    @property
    def source(self) -> str:
        """The name of the function that the pipeline starts with."""
        return random.Random(self.seed).choice(SOURCES).__name__

    def remove_caches(self) -> None:
        """So that the next run has to fill them."""
        shutil.rmtree(self.folder / "caches", ignore_errors=True)

    def build(self, tuning: int) -> fl.Dataset:
        """`tuning` chooses threads, executors and buffers, none of which may change the order."""
        rng, lib = random.Random(self.seed), Library(tuning)
        executor = "process" if tuning % 8 == 0 else "thread"
        source = rng.choice(SOURCES)
        dataset = source(self.folder, rng, lib, executor)
        if source is not lanes:  # after which a step that may put the ranks out of step is refused
            dataset = apply_steps(lib, dataset, random_steps(rng, STEPS, 5), MOST_ELEMENTS)
            if rng.random() < 0.2:
                dataset = dataset.shuffle(20)  # whose seed only the states know
        dataset = dataset.repeat(rng.choice([1, 1, 3])).take(MOST_ELEMENTS)
        return dataset.prefetch(size) if (size := lib.workers) else dataset


def random_steps(rng, names, most):
    return [
        (rng.choice(sorted(names)), *rng.choices(range(1, 5), k=3), rng.random() < 0.5)
        for _ in range(rng.randint(0, most))
    ]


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


def parquet_rows(folder, rng, lib, executor):
    rows = fl.ParquetDataset(some_paths(folder, rng, "parquet"), num_parallel_reads=cycle(rng))
    return rows.map(lambda row: row["n"], 2, executor=executor)


def tar_samples(folder, rng, lib, executor):
    samples = fl.WebDataset(some_paths(folder, rng, "tar"), num_parallel_reads=cycle(rng))
    return samples.map(lambda sample: np.int64(int(sample["n"])), 2, executor=executor)


def images(folder, rng, lib, executor):
    return augmented(frames(folder, rng, decode_images=False), [], rng, lib, executor)


def image_references(folder, rng, lib, executor):
    dataset = frames(folder, rng, decode_images="reference")
    if rng.random() < 0.5:
        dataset = cached(dataset, folder, rng).global_shuffle(1)
    return augmented(dataset, [fl.Fetch(folder / "episodes")], rng, lib, executor)


def shuffled_cache(folder, rng, lib, executor):
    source = rng.choice([lines, records, parquet_rows, tar_samples])
    dataset = cached(source(folder, rng, lib, executor), folder, rng)
    if rng.random() < 0.3:
        dataset = dataset.part(3, rng.randrange(3), seed=1)
    return dataset.global_shuffle(1)


def mixture(folder, rng, lib, executor):
    """A source may be empty, which `mix` refuses, so each has one more element."""
    sources = [numbers, lines, records, parquet_rows, tar_samples, images, shuffled_cache]
    datasets = {
        source.__name__: source(folder, rng, lib, executor)
        .concatenate(fl.Dataset.range(1))
        .repeat(rng.choice([1, 3, None]))
        for source in rng.sample(sources, rng.randint(1, 3))
    }
    return mixed(datasets, rng).take(MOST_ELEMENTS)  # some steps read their input to its end


def mixed(datasets, rng):
    weights = {name: rng.choice([0.5, 1, 3]) for name in datasets}
    return fl.Dataset.mix(datasets, weights, by=rng.choice([None, lambda n: 1 + int(n) % 7]))


def lanes(folder, rng, lib, executor):
    """One rank's batches. The lanes either all have a length, or all go on for ever."""
    count, world_size = rng.choice([1, 2, 3, 4]), rng.choice([1, 1, 2, 3])
    seed, is_endless = rng.getrandbits(32), rng.random() < 0.6
    remainder = "drop" if is_endless else rng.choice(["drop", "pad"])

    def lane(index):
        rng = random.Random(seed)  # the same for each lane, so that their parts are disjoint
        parts = [indexed_part, parquet_part]
        if is_endless:  # these have no length
            parts += [cached_part, records_part, images_part]
        chosen = rng.sample(parts, rng.randint(1, 2) if is_endless else 1)
        datasets = {part.__name__: part(folder, rng, lib, count, index) for part in chosen}
        if is_endless:
            dataset = mixed({name: each.repeat() for name, each in datasets.items()}, rng)
        else:
            [dataset] = datasets.values()
        return apply_steps(lib, dataset, random_steps(rng, LANE_STEPS, 3))

    size, rank = count * world_size * rng.randint(1, 3), rng.randrange(world_size)
    dataset = fl.Dataset.from_lanes(
        lane, count, size, rank, world_size, remainder, executor=executor
    )
    return dataset.take(MOST_ELEMENTS // size)


def indexed_part(folder, rng, lib, count, index):
    ids = fl.Dataset.range(rng.randrange(10, 300))
    return ids.part(count, index, rng.choice([None, 1])).global_shuffle(1)


def parquet_part(folder, rng, lib, count, index):
    rows = fl.ParquetDataset(sorted(folder.glob("*.parquet")))
    return rows.part(count, index, rng.choice([None, 1])).map(lambda row: row["n"], lib.workers)


def cached_part(folder, rng, lib, count, index):
    """The lanes share one cache, which the first of them to get there fills."""
    ids = fl.Dataset.range(rng.randrange(30, 300)).filter(lambda n: n % 3 > 0)
    return cached(ids, folder, rng).part(count, index, seed=1).global_shuffle(1)


def records_part(folder, rng, lib, count, index):
    part = fl.TFRecordDataset(sorted(folder.glob("*.tfrecord"))).part(count, index, seed=1)
    return parsed(part, rng, lib).ignore_errors()


def images_part(folder, rng, lib, count, index):
    references = frames(folder, rng, decode_images="reference")
    part = cached(references, folder, rng).part(count, index, seed=1).global_shuffle(1)
    fetch = fl.Fetch(folder / "episodes")
    return augmented(part, [fetch], rng, lib, "thread").ignore_errors()


SOURCES = [
    numbers,
    lines,
    records,
    records,
    interleaved_records,
    parquet_rows,
    tar_samples,
    images,
    image_references,
    shuffled_cache,
    mixture,
    lanes,
    lanes,
]


def frames(folder, rng, decode_images):
    """Dicts with an image, and a history of two."""

    def of_episode(episode):
        images = episode["steps"]["image"]
        past = (np.arange(len(images))[:, None] + [-1, 0]).clip(min=0)
        return {"image": np.array([episode["cover"]] * len(images), object), "past": images[past]}

    split = rng.choice(["train", "train[:10]", "train[15:45]"])
    episodes = fl.load_tfds(
        folder / "episodes", split, rng.random() < 0.5, 1, None, decode_images, steps="arrays"
    )
    return episodes.map(of_episode).unbatch()


def augmented(dataset, first_steps, rng, lib, executor):
    """A checksum of each element's pixels, so that any other draw or image shows."""
    steps = [*first_steps, fl.image.Decode(), *rng.sample(RANDOM_IMAGE_STEPS, rng.randint(1, 3))]
    if is_batched := rng.random() < 0.5:
        dataset = dataset.batch(rng.choice([2, 16]))
    share_draws = rng.random() < 0.5
    dataset = dataset.map_fields({"image": steps, "past": steps}, 1, share_draws, lib.workers)
    return (dataset.unbatch() if is_batched else dataset).map(checksum, 2, executor=executor)


def checksum(frame):
    return np.int64(zlib.crc32(frame["image"].tobytes() + frame["past"].tobytes()) % 100_000)


def cached(dataset, folder, rng):
    """Each cache has its own folder. One that meets an error could not be filled."""
    return dataset.ignore_errors().cache(folder / "caches" / str(rng.getrandbits(64)))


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
