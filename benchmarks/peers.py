"""The rows that Grain, the `tfrecord` package and torch's DataLoader can do too.

Neither Grain nor `tfrecord` checks a record's checksum, and feedline does.
"""

import argparse
import atexit
import itertools
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import data
import images
import numpy as np
import workloads
from racing import print_table, race, require

WORKERS = 2
# The slowest sides take half a minute for a run.
REPEATS = 2

Batch = dict[str, Any]


def stack_each(examples: list[Batch]) -> Batch:
    return {key: np.concatenate([example[key] for example in examples]) for key in examples[0]}


def pad_ids(examples: list[Batch]) -> Batch:
    ids = np.zeros((len(examples), max(len(example["ids"]) for example in examples)), np.int64)
    for row, example in zip(ids, examples, strict=True):
        row[: len(example["ids"])] = example["ids"]
    return {"ids": ids, "label": np.concatenate([example["label"] for example in examples])}


def list_images(examples: list[Batch]) -> Batch:
    labels = np.concatenate([example["label"] for example in examples])
    return {"image": [example["image"] for example in examples], "label": labels}


def train_on_photos(antialias: bool, examples: list[Batch]) -> Batch:
    batch = list_images(examples)
    decoded = map(images.opencv_decode, batch["image"])
    return {**batch, "image": images.opencv_training(decoded, len(examples), antialias)}


def decode_frames(examples: list[Batch]) -> Batch:
    batch = list_images(examples)
    frames = [[images.opencv_decode(file) for file in files] for files in batch["image"]]
    return {**batch, "image": np.array(frames)}


def train_on_arrays(pixels: np.ndarray, labels: np.ndarray, rows: Any) -> Batch:
    batch = images.opencv_training((pixels[row] for row in rows), len(rows), False)
    return {"image": batch, "label": labels[rows]}


@dataclass(frozen=True)
class Work:
    """A row of `workloads`, for libraries that parse each record with protobuf."""

    files: str
    kinds: dict[str, str]
    shuffle: int
    batch: int
    collate: Callable[[list[Batch]], Batch]


_CLICKS = dict.fromkeys(data.CLICK_FLOATS, "float") | dict.fromkeys(data.CLICK_INTS, "int")
_IMAGES = {"image": "byte", "label": "int"}
_IMAGE_JOB = _IMAGES, images.SHUFFLE, images.BATCH
ON_RECORDS = {
    "clicks": Work("clicks", _CLICKS, 10_000, 1024, stack_each),
    "tokens": Work("tokens", {"ids": "int", "label": "int"}, 10_000, 128, pad_ids),
    "blobs": Work("blobs", _IMAGES, 1_000, 64, list_images),
    "imagenet": Work("imagenet", *_IMAGE_JOB, partial(train_on_photos, False)),
    "imagenet-antialias": Work("imagenet", *_IMAGE_JOB, partial(train_on_photos, True)),
    "frames": Work("frames", *_IMAGE_JOB, decode_frames),
}
ROWS = [*ON_RECORDS, "image-arrays", "arrays"]
MUST_WIN = ["imagenet", "imagenet-antialias", "frames", "image-arrays"]


def parse_batch(work: Work, records: list[bytes]) -> Batch:
    """Grain has no parser. This is quicker than the `tfrecord` package's, having no checks."""
    from tfrecord.example_pb2 import Example

    features = [Example.FromString(record).features.feature for record in records]
    if work.collate is stack_each:
        return {
            key: np.array([each[key].float_list.value[0] for each in features], np.float32)
            if kind == "float"
            else np.array([each[key].int64_list.value[0] for each in features])
            for key, kind in work.kinds.items()
        }
    examples = [
        {
            key: _one_or_all(each[key].bytes_list.value)
            if kind == "byte"
            else np.array(each[key].int64_list.value, np.int64)
            for key, kind in work.kinds.items()
        }
        for each in features
    ]
    return work.collate(examples)


def _one_or_all(strings: Any) -> Any:
    return strings[0] if len(strings) == 1 else list(strings)


def as_it_is(batch: Any) -> Any:
    return batch


def grain_chain(read_file: Callable[[str], Any], paths: list[str]) -> Any:
    """The files one after another. Grain's own interleave costs ten times what its reader does."""
    import grain

    class Chain(grain.IterDataset):
        own = paths

        def set_slice(self, share: slice, sequential_slice: bool = False) -> None:
            self.own = self.own[share]

        def __iter__(self) -> Any:
            return Records(self.own)

    class Records(grain.DatasetIterator):
        def __init__(self, own: list[str]) -> None:
            super().__init__()
            self._own = own
            self.set_state({})

        def __next__(self) -> Any:
            return next(self._records)

        def get_state(self) -> dict[str, Any]:
            return {}

        def set_state(self, state: dict[str, Any]) -> None:
            """Only a repeat calls this, to go back to the start."""
            self._records = itertools.chain.from_iterable(map(read_file, self._own))

    return Chain()


def grain_records(work: Work, paths: list[str], workers: int) -> Callable[[], Iterable[Batch]]:
    import grain

    records = grain_chain(grain.experimental.TFRecordIterDataset, paths)
    shares = max(workers, 1)
    if work.shuffle:
        size = work.shuffle // shares
        records = grain.experimental.WindowShuffleIterDataset(records, window_size=size, seed=0)
    batches = records.batch(work.batch, batch_fn=partial(parse_batch, work))
    count = shares * -(-data.SETS[work.files][1] // shares // work.batch)
    return grain_epochs(batches, workers, count)


def grain_arrays(workers: int) -> Callable[[], Iterable[Batch]]:
    import grain

    rows, labels = workloads.array_data()
    indices = grain.MapDataset.range(len(rows)).shuffle(0).batch(256, batch_fn=np.array)
    batches = indices.map(lambda at: {"x": rows[at], "label": labels[at]})
    in_order = batches.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    return grain_epochs(in_order, workers, len(batches))


def grain_images(prepare: Callable[[Any], Batch], workers: int) -> Callable[[], Iterable[Batch]]:
    import grain

    indices = grain.MapDataset.range(images.ARRAYS).shuffle(0).repeat(images.PASSES)
    batches = indices.batch(images.BATCH, batch_fn=prepare)
    in_order = batches.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    return grain_epochs(in_order, workers, len(batches))


def grain_epochs(batches: Any, workers: int, count: int) -> Callable[[], Iterable[Batch]]:
    """Its workers take seconds to start, so they are kept from one epoch to the next."""
    import grain

    if not workers:
        return lambda: batches
    endless = in_grain_workers(grain.experimental.RepeatIterDataset(batches), workers)
    return lambda: itertools.islice(endless, count)


def in_grain_workers(batches: Any, workers: int) -> Iterator[Any]:
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    iterator = iter(batches.mp_prefetch(grain.MultiprocessingOptions(num_workers=workers)))
    atexit.register(_exit_without_closing, iterator)
    return iterator


def _exit_without_closing(iterator: Any) -> None:
    """Closing Grain's iterator in mid-epoch can hang, so it is held until here."""
    for worker in multiprocessing.active_children():
        worker.kill()
    os._exit(0)


def tfrecord_records(work: Work, paths: list[str], workers: int) -> Callable[[], Iterable[Batch]]:
    """The package's reader and shuffle in a DataLoader, with whole files for each worker."""
    import tfrecord
    from torch.utils.data import DataLoader, IterableDataset, get_worker_info

    class Examples(IterableDataset):
        def __iter__(self) -> Iterator[Batch]:
            worker = get_worker_info()
            own = paths[worker.id :: workers] if worker else paths
            files = (tfrecord.tfrecord_loader(path, None, work.kinds) for path in own)
            examples = itertools.chain.from_iterable(files)
            size = work.shuffle // max(workers, 1)
            return tfrecord.iterator_utils.shuffle_iterator(examples, size) if size else examples

    kept = {"num_workers": workers, "persistent_workers": bool(workers)}
    loader = DataLoader(
        Examples(), work.batch, collate_fn=partial(as_tensors, work.collate), **kept
    )
    return lambda: loader


def torch_arrays(workers: int) -> Callable[[], Iterable[Batch]]:
    """With one gather for each batch, which is many times as fast as the default collation."""
    import torch
    from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

    tensors = TensorDataset(*map(torch.from_numpy, workloads.array_data()))
    sampler = BatchSampler(RandomSampler(tensors), 256, drop_last=False)
    kept = {"num_workers": workers, "persistent_workers": bool(workers)}
    loader = DataLoader(tensors, None, sampler=sampler, collate_fn=as_it_is, **kept)
    return lambda: ({"x": x, "label": label.numpy()} for x, label in loader)


def torch_images(prepare: Callable[[Any], Batch], workers: int) -> Callable[[], Iterable[Batch]]:
    from torch.utils.data import DataLoader

    kept = {"num_workers": workers, "persistent_workers": bool(workers)}
    collate = partial(as_tensors, prepare)
    rows = list(range(images.ARRAYS)) * images.PASSES
    loader = DataLoader(rows, images.BATCH, True, collate_fn=collate, **kept)
    return lambda: loader


def as_tensors(collate: Callable[[Any], Batch], examples: Any) -> Batch:
    """A batch whose images leave a worker through shared memory, which is faster than a pipe."""
    import torch

    batch = collate(examples)
    is_array = isinstance(batch.get("image"), np.ndarray)
    return {**batch, "image": torch.from_numpy(batch["image"])} if is_array else batch


def prepare(args: argparse.Namespace, consume: Callable[..., None]) -> Callable[[], None]:
    is_grain = args.side == "grain"
    if args.row == "arrays":
        epoch = (grain_arrays if is_grain else torch_arrays)(args.workers)
        expected = [workloads.ARRAY_ROWS, int(workloads.array_data()[1].sum())]
    elif args.row == "image-arrays":
        pixels, labels = images.array_data()
        make_batch = partial(train_on_arrays, pixels, labels)
        epoch = (grain_images if is_grain else torch_images)(make_batch, args.workers)
        expected = images.array_totals(labels)
    else:
        work = ON_RECORDS[args.row]
        paths, expected = (
            data.files_of(args.root, work.files),
            data.totals_of(args.root, work.files),
        )
        epoch = (grain_records if is_grain else tfrecord_records)(work, paths, args.workers)
    return lambda: consume(epoch(), expected)


def race_rows(root: Path) -> None:
    rows = []
    for name in ROWS:
        print(f"racing {name} against the other loaders", file=sys.stderr)
        sides = {"ours": [name, "feedline"]}
        for side, workers in itertools.product(("grain", "torch"), (0, WORKERS)):
            sides[f"{side} {workers}"] = [name, side, "--workers", workers]
        ours, *theirs = (run["seconds"] for run in race(root, sides, REPEATS).values())
        row = [name, f"{ours:.3f}"]
        for peer, times in (("Grain", theirs[:2]), ("DataLoader", theirs[2:])):
            missed = require(name not in MUST_WIN or ours < min(times), f"{name}: {peer}")
            row += [
                f"**{min(times) / ours:.1f}x**{missed}",
                " / ".join(f"{each:.2f}" for each in times),
            ]
        rows.append(row)
    print_table(
        f"workload | feedline s | to Grain | Grain s: 0 / {WORKERS} workers | to DataLoader | "
        f"DataLoader s: 0 / {WORKERS} workers",
        rows,
    )
