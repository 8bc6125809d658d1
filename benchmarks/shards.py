"""Parquet, WebDataset and ArrayRecord, each beside its usual loader.

The files hold the records of `data`'s clicks, tokens and blobs, and are written once, by each
format's own library. Each peer runs in all the ways listed for it, and its best time counts.
"""

import argparse
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import data
import numpy as np
import peers
from racing import print_table, race, require

Batch = dict[str, Any]
Epoch = Callable[[], Iterable[Batch]]

PLAIN_COPIES = 8


class Row(NamedTuple):
    files: str  # the TFRecords of `data` that its files are made from
    format: str
    shuffle: int
    batch: int
    peers: dict[str, list[list[Any]]]  # for each peer's name, the sides that it runs as
    must: float
    goal: float


_WITH_WORKERS = [["--workers", 0], ["--workers", peers.WORKERS]]
_GRAIN = {"Grain": [["grain", *way] for way in _WITH_WORKERS]}
_ON_PARQUET = _GRAIN | {"datasets": [["datasets", *way] for way in _WITH_WORKERS]}
_BARE = {"iter_batches": [["bare", "--workers", threads] for threads in (0, 1)]}
_WEBDATASET = {"webdataset": [["torch", *way] for way in _WITH_WORKERS]}
ROWS = {
    "parquet-clicks": Row("clicks", "parquet", 10_000, 1024, _ON_PARQUET, 5, 20),
    "parquet-tokens": Row("tokens", "parquet", 10_000, 128, _ON_PARQUET, 5, 20),
    "parquet-in-order": Row("clicks", "parquet", 0, 8192, _BARE, 0.7, 0.9),
    "tar-blobs": Row("blobs", "tar", 1_000, 64, _WEBDATASET, 2.5, 5),
    "array-record-clicks": Row("clicks", "array_record", 0, 1024, _GRAIN, 10, 30),
}


def features_of(files: str) -> dict[str, Any]:
    import feedline as fl

    kinds = {"float": "float32", "int": "int64", "byte": "string"}
    return {
        key: fl.RaggedFeature("int64") if key == "ids" else fl.FixedLenFeature([], kinds[kind])
        for key, kind in peers.ON_RECORDS[files].kinds.items()
    }


def write_parquet(path: str, records: Any, files: str) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    [columns] = records.batch(1 << 30).parse_example(features_of(files))
    if ids := columns.get("ids"):
        columns["ids"] = pa.ListArray.from_arrays(ids.row_splits, ids.values.astype(np.int32))
    pq.write_table(pa.table(columns), path)


def write_tar(path: str, records: Any, files: str) -> None:
    import webdataset

    with webdataset.TarWriter(path) as writer:
        for number, row in enumerate(records.parse_example(features_of(files))):
            writer.write({"__key__": f"{number:08}", "jpg": row["image"], "cls": int(row["label"])})


def write_array_record(path: str, records: Any, files: str) -> None:
    from array_record.python.array_record_module import ArrayRecordWriter

    writer = ArrayRecordWriter(path, "group_size:1")
    for record in records:
        writer.write(record)
    writer.close()


WRITERS = {"parquet": write_parquet, "tar": write_tar, "array_record": write_array_record}


def paths_of(root: Path, row: Row) -> list[str]:
    import feedline as fl

    paths = []
    for source in data.files_of(root, row.files):
        paths.append(path := f"{source}.{row.format}")
        if not os.path.exists(path):
            WRITERS[row.format](f"{path}.part", fl.TFRecordDataset(source), row.files)
            os.rename(f"{path}.part", path)
    return paths


def with_labels(batch: Batch) -> Batch:
    return {"image": batch["jpg"], "label": np.array(list(map(int, batch["cls"])))}


def feedline_epoch(row: Row, paths: list[str], workers: int) -> Epoch:
    import feedline as fl

    if row.format == "array_record":
        records = fl.ArrayRecordDataset(paths).global_shuffle(0).batch(row.batch)
        batches = records.parse_example(features_of(row.files))
    elif row.format == "tar":
        batches = fl.WebDataset(paths).shuffle(row.shuffle, 0).batch(row.batch).map(with_labels)
    else:
        rows = fl.ParquetDataset(paths)
        rows = rows.shuffle(row.shuffle, 0) if row.shuffle else rows
        batches = (rows.padded_batch if row.files == "tokens" else rows.batch)(row.batch)
    return lambda: batches.prefetch(fl.AUTOTUNE)


def bare_epoch(row: Row, paths: list[str], threads: int) -> Epoch:
    """It makes no NumPy array but that of the labels, and has pyarrow's own batch size."""
    import pyarrow.parquet as pq

    def batches() -> Iterator[Batch]:
        for path in paths:
            for batch in pq.ParquetFile(path).iter_batches(use_threads=bool(threads)):
                yield {"label": batch["label"].to_numpy()}

    return batches


def from_arrow(table: Any) -> Batch:
    """Through Arrow, `datasets` shuffles and batches with no Python for a value."""
    batch = {name: table[name].to_numpy() for name in table.column_names}
    return pad_rows(batch["ids"], batch["label"]) if "ids" in batch else batch


def pad_rows(rows: Any, labels: Any) -> Batch:
    ids = np.zeros((len(rows), max(map(len, rows))), np.int32)
    for padded, row in zip(ids, rows, strict=True):
        padded[: len(row)] = row
    return {"ids": ids, "label": np.asarray(labels)}


def in_loader(
    batches_of: Callable[[list[str]], Iterable[Batch]], paths: Any, workers: int
) -> Epoch:
    """A DataLoader in which each worker has whole files."""
    from torch.utils.data import DataLoader, IterableDataset, get_worker_info

    class Batches(IterableDataset):
        def __iter__(self) -> Iterator[Batch]:
            worker = get_worker_info()
            return iter(batches_of(paths[worker.id :: workers] if worker else paths))

    kept = {"num_workers": workers, "persistent_workers": bool(workers)}
    loader = DataLoader(Batches(), None, collate_fn=peers.as_it_is, **kept)
    return lambda: loader


def datasets_epoch(row: Row, paths: list[str], workers: int) -> Epoch:
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    import datasets

    datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN = 0  # or each epoch ends with a pause of 5 s

    def batches_of(own: list[str]) -> Iterable[Batch]:
        rows = datasets.IterableDataset.from_parquet(own).with_format("arrow")
        rows = rows.shuffle(0, buffer_size=row.shuffle // max(workers, 1))
        return map(from_arrow, rows.iter(row.batch))

    return in_loader(batches_of, paths, workers)


def webdataset_epoch(row: Row, paths: list[str], workers: int) -> Epoch:
    import webdataset

    def batches_of(own: list[str]) -> Iterable[Batch]:
        samples = webdataset.WebDataset(own, shardshuffle=False, workersplitter=None)
        pairs = samples.shuffle(row.shuffle // max(workers, 1)).to_tuple("jpg", "cls")
        return (with_labels({"jpg": a, "cls": b}) for a, b in pairs.batched(row.batch))

    return in_loader(batches_of, paths, workers)


def collate_rows(rows: list[Batch]) -> Batch:
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    if "ids" in columns:
        return pad_rows(columns["ids"], columns["label"])
    return {key: np.array(values) for key, values in columns.items()}


def grain_epoch(row: Row, paths: list[str], workers: int) -> Epoch:
    import grain

    shares, count = max(workers, 1), data.SETS[row.files][1]
    options = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    if row.format == "array_record":
        records = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(paths)).shuffle(0)
        parse = partial(peers.parse_batch, peers.ON_RECORDS[row.files])
        batches = records.batch(row.batch, batch_fn=parse)
        if not workers:
            return lambda: batches.to_iter_dataset(options)
        endless = peers.in_grain_workers(batches.repeat().to_iter_dataset(options), workers)
        return lambda: itertools.islice(endless, len(batches))
    rows = peers.grain_chain(grain.experimental.ParquetIterDataset, paths)
    rows = grain.experimental.WindowShuffleIterDataset(
        rows, window_size=row.shuffle // shares, seed=0
    )
    batches = rows.batch(row.batch, batch_fn=collate_rows)
    return peers.grain_epochs(batches, workers, shares * -(-count // shares // row.batch))


SIDES = {
    "feedline": feedline_epoch,
    "bare": bare_epoch,
    "datasets": datasets_epoch,
    "torch": webdataset_epoch,
    "grain": grain_epoch,
}


def prepare(args: argparse.Namespace, consume: Callable[..., None]) -> Callable[[], None]:
    row = ROWS[args.row]
    copies = PLAIN_COPIES if row.peers is _BARE else 1
    epoch = SIDES[args.side](row, paths_of(args.root, row) * copies, args.workers)
    expected = [total * copies for total in data.totals_of(args.root, row.files)]
    return lambda: consume(epoch(), expected)


def race_rows(root: Path, names: list[str]) -> None:
    table = []
    for name in names:
        print(f"racing {name}", file=sys.stderr)
        row = ROWS[name]
        sides = {
            f"{peer} {at}": [name, *way]
            for peer, ways in row.peers.items()
            for at, way in enumerate(ways)
        }
        repeats = 7 if row.peers is _BARE else peers.REPEATS
        runs = race(root, {"ours": [name, "feedline"], **sides}, repeats)
        ours = runs["ours"]["seconds"]
        times = {
            peer: [runs[f"{peer} {at}"]["seconds"] for at in range(len(ways))]
            for peer, ways in row.peers.items()
        }
        ratio = min(map(min, times.values())) / ours
        shown = [f"{peer}: {' / '.join(f'{t:.2f}' for t in each)}" for peer, each in times.items()]
        verdict = f"**{ratio:.2f}x**{require(ratio >= row.must, name)}"
        table.append([name, verdict, f"{row.must} / {row.goal}", f"{ours:.3f}", "; ".join(shown)])
    print_table(
        "workload | to the faster peer | must / goal | feedline s | peers' s: alone / in parallel",
        table,
    )
