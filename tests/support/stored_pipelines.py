"""Pipelines that use all of the catalog, and what a release stores of them.

Their paths are relative and their functions importable, so any folder and any Python can load them.
To store a new format version, run this file with the name of a new archive.
"""

import functools
import importlib.util
import json
import operator
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import outcomes, write
from saved_samples import COMPRESSIONS, Pair, our_samples
from shard_writers import FORMATS, write_array_record, write_numbered
from tfds_by_hand import describe, node, numbered, prepare, tensor

import feedline as fl

D = fl.Dataset
HAS_TORCH = bool(importlib.util.find_spec("torch"))
ODD = functools.partial(operator.and_, 1)


def cached():
    return D.range(5).shuffle(5).map(operator.neg).cache("cache", version="a")


def image_steps():
    """One of each, so that the archives also fix how the random ones draw."""
    image = fl.image
    return [
        *(image.Decode(), image.RandomCrop(7, 1), image.RandomResizedCrop(5), image.RandomFlip()),
        *(image.ColorJitter(0.3, 0.3, 0.3, 0.1), image.Resize(4), image.CenterCrop(2)),
        image.Normalize(0.5, 0.25),
    ]


def without_code():
    dicts = D.from_tensor_slices({"n": np.arange(6), "k": np.int64([[1]] * 6)})
    [records] = dicts.write_tfrecords("t")
    os.mkdir("indexed")
    fl.write_index(indexed := dicts.write_tfrecords("indexed/t", 3))
    text, table = write(Path("a.txt"), b"1\n2\n3\n4\n"), write(Path("a.csv"), b"a,b\n1,x\n2,y\n3,z")
    lines = write(
        Path("a.json"), b'{"features":{"feature":{"n":{"int64List":{"value":[1]}}}}}\n' * 3
    )
    for compression in COMPRESSIONS:
        our_samples(3).save(f"samples-{compression}", compression)
    D.range(7).map(lambda n: Pair(n, str(n))).save("shards", shard_func=lambda pair: pair[0] % 3)
    shutil.copytree("shards", "theirs", ignore=shutil.ignore_patterns("feedline.json"))
    steps = {"steps": node("Dataset", feature={"a": tensor("int64")})}
    episodes = fl.load_tfds(prepare(Path("rlds"), steps, {"train": [[{"steps/a": [1, 2, 3]}] * 2]}))
    rows = D.from_tensor_slices(fl.RaggedTensor(np.arange(6), [0, 1, 1, 4, 6]))
    sparse, numbers, ragged = fl.SparseTensor([[0, 1]], [1.5], [3, 2]), D.range(9), fl.RaggedFeature
    features = {
        "n": fl.FixedLenFeature([], "int64", 0),
        "k": fl.FixedLenSequenceFeature([], "int64", True),
        "v": fl.VarLenFeature("string"),
        "s": fl.SparseFeature("k", "n", "int64", 2),
        "limits": ragged("int64", "n", [ragged.RowLimits("k"), ragged.UniformRowLength(1)]),
        "lengths": ragged("int64", "n", [ragged.RowLengths("k")]),
        "ids": ragged("int64", "n", [ragged.ValueRowIds("k")]),
        "splits": ragged("int64", "x", [ragged.RowSplits("y")]),
        "starts": ragged("int64", "x", [ragged.RowStarts("y")]),
    }
    return {
        "counting": numbers.skip(1).take(7).repeat(2).shard(2, 1).assert_cardinality(7).unique(),
        "random": D.zip(D.random(), numbers.global_shuffle()).shuffle(4).enumerate().prefetch(2),
        "batches": dicts.batch(4).rebatch([1, 2]).unbatch().with_options(fl.Options(False, 2)),
        "uneven": D.zip(
            rows.ragged_batch(2),
            rows.pack(3),
            D.from_elements([[1], [2, 3], [4]]).padded_batch(2, [4], -1),
            D.from_elements([[1], [2, 3], [4]]).sparse_batch(2, [4]),
        ),
        "best fit": D.from_elements(
            [{"ids": [n] * (n * n % 7), "id": n} for n in range(1, 40)]
        ).pack(7, split=False, bins=3, carry="id"),
        "offsets": D.from_elements([[1, 1, 2], [1, 0, 0]]).map(fl.cu_seqlens),
        "strings": D.zip(fl.TextLineDataset(text), fl.TextLineDataset(text), numbers).map_fields(
            {
                0: fl.strings.HashBucket(1000),
                1: fl.strings.Vocabulary(["3", b"1"], 5),
                2: fl.strings.Vocabulary([2, 1], default_value=9),
            }
        ),
        "png": D.from_tensor_slices(np.arange(36, dtype=np.uint8).reshape(6, 1, 2, 3))
        .map(fl.encode_png)
        .map(fl.decode_png),
        "images": D.from_tensor_slices(np.arange(864).astype(np.uint8).reshape(4, 8, 9, 3))
        .map(fl.encode_png)
        .map_fields({(): image_steps()}, seed=3),
        "jpeg": D.from_tensors(np.zeros((2, 3, 1), np.uint8))
        .repeat(3)
        .map(fl.encode_jpeg)
        .map(fl.decode_jpeg),
        "sparse": D.zip(D.from_sparse_tensor_slices(sparse), D.from_tensor_slices(sparse)),
        "mixed": D.sample_from_datasets(
            [
                D.sample_from_datasets(
                    [numbers, D.from_tensors(9)], D.from_tensors([1, 2]).repeat()
                ),
                D.choose_from_datasets([numbers, numbers], D.range(2)).concatenate(numbers),
            ]
        ),
        "sequence": D.from_sequence([Pair(1, "a"), Pair(2, "b")]).ignore_errors().cache(),
        "windows": numbers.window(4)
        .flat_map(D.from_tensors)
        .take(1)
        .concatenate(D.from_tensors(next(iter(numbers.window(3))))),
        "nested": D.from_elements([numbers, numbers], fl.DatasetSpec("int64")),
        "declared": numbers.interleave(D.range, 2, 1, 2, output_signature="int64"),
        "records": fl.TFRecordDataset([records] * 2, num_parallel_reads=2).parse_example(features),
        "text": D.zip(
            fl.TextLineDataset(D.from_tensor_slices([text])),
            D.list_files("*.txt").interleave(fl.TextLineDataset),
            fl.FixedLengthRecordDataset(text, 2),
            fl.CsvDataset(table),
        ),
        "reader": fl.read_keyed_batch_features(
            lines,
            1,
            {"n": features["n"]},
            fl.TextLineDataset,
            True,
            1,
            parse_fn=fl.decode_json_example,
        ),
        "decode_csv": fl.TextLineDataset(text).map(
            functools.partial(fl.decode_csv, record_defaults=[[0]])
        ),
        "queue": fl.queue_parsed_features(dicts),
        "TFDS": fl.load_tfds(numbered(Path("tfds")), "train[1:]", shuffle_files=True),
        "episodes": episodes,
        "steps": next(iter(episodes))["steps"],
        "shards": D.load("shards"),
        "without a side file": D.load("theirs"),
        "cache": numbers.cache("unfilled"),
        "ranks": numbers.shuffle(4, 0).sharded_batch(4, 1, 2, "pad"),
        "mix": D.mix({"a": numbers.shuffle(3, 0), "b": D.range(9, 20)}, {"a": 0.3, "b": 0.5}),
        "lanes": D.from_lanes(D.range, 4, 4, 1, 2, "pad"),
        "part by index": numbers.part(2, 1, seed=1),
        "part of lines": fl.TextLineDataset([text, lines]).part(2, 1, seed=1),
        "part by turns": fl.TFRecordDataset(records).part(2, 1),
        "part by counts": fl.TFRecordDataset(indexed).part(2, 1, seed=1),
        "part of names": D.list_files([text, table, lines], seed=2).part(2, 0, seed=1),
        "claims": fl.FileQueue("claims.sqlite", [text, table, lines], 2, True).dataset("a"),
        "claiming reader": fl.read_keyed_batch_examples_shared_queue(
            text, 1, fl.TextLineDataset, False, 2, queue="reader.sqlite"
        ),
        "processes": numbers.interleave(D.range, 2, executor="process"),
    } | {f"samples-{each}": D.load(f"samples-{each}") for each in COMPRESSIONS}


def other_formats():
    os.mkdir("formats")
    files = {name: write_numbered(name, Path("formats")) for name in FORMATS}
    fl.write_index(files["tar"])
    os.mkdir("packed")
    records = [fl.serialize_example({"n": n}) for n in range(5)]
    write_array_record("packed/toy-train.array_record-00000-of-00001", records)
    splits = [{"name": "train", "shardLengths": ["5"]}]
    info = {"name": "toy", "splits": splits, "fileFormat": "array_record"}
    Path("packed/dataset_info.json").write_text(json.dumps(info))
    Path("packed/features.json").write_text(json.dumps(describe({"n": tensor("int64")}, "current")))
    return {
        "Parquet": fl.ParquetDataset(files["parquet"], ["n"], defaults={"n": 0}).part(2, 1, seed=1),
        "tar in order": fl.WebDataset(files["tar"], num_parallel_reads=2),
        "tar by index": fl.WebDataset(files["tar"]).global_shuffle(1),
        "ArrayRecord": fl.ArrayRecordDataset(files["array_record"]).shuffle(4, 0),
        "TFDS in ArrayRecords": fl.load_tfds("packed", "train[1:]"),
        "batches by index": D.range(9).batch(2).repeat(2).global_shuffle(1),
    }


def references():
    """Their values are outputs and lie in a saved dataset, so the archives fix their format."""
    pixels = np.arange(72, dtype=np.uint8).reshape(6, 2, 2, 3)
    shards = [[{"image": fl.encode_png(each)} for each in half] for half in np.split(pixels, 2)]
    folder = prepare(Path("pictures"), {"image": node("Image")}, {"train": shards})
    referring = fl.load_tfds(folder, decode_images="reference")
    referring.save("references")
    steps = {"image": [fl.Fetch(folder), fl.image.Decode()]}
    return {
        "references": referring,
        "saved references": D.load("references").map_fields(steps),
        "cache by index": D.zip(D.range(9).unique(), D.range(9))
        .cache("by index")
        .global_shuffle(1),
    }


class Squares(fl.extend.IndexedSource):
    def __len__(self):
        return 5

    def __getitem__(self, index):
        return index * index

    def __getitems__(self, indices):
        return [self[index] for index in indices]

    def take(self, indices):
        return indices * indices


class Counting:
    """An iterable that keeps its own state."""

    given = 0

    def __iter__(self):
        start, self.start = vars(self).get("start", 0), 0
        for self.given in range(start + 1, 6):
            yield self.given

    def state_dict(self):
        return {"given": self.given}

    def load_state_dict(self, state):
        self.start = self.given = state["given"]


def with_code():
    numbers, rows = D.range(1, 9), D.from_elements([[1], [2, 3], [4], [5, 6, 7]])
    on_device = {"on a device": numbers.map_on_gpu(operator.neg, "cpu")} if HAS_TORCH else {}
    return on_device | {
        "functions": numbers.map(operator.neg).filter(bool).take_while(bool).scan(99, divmod),
        "random_map": numbers.random_map(operator.is_),
        "generator": D.from_generator(range, args=[5], replayable=True),
        "stateful iterable": D.from_generator(Counting()),
        "items in batches": D.from_sequence(Squares()),
        "indexed source": fl.extend.IndexedDataset(Squares()).global_shuffle(1),
        "mix by size": D.mix({"a": numbers, "b": numbers.map(operator.neg)}, {"a": 2, "b": 1}, abs),
        "buckets": rows.bucket_by_sequence_length(len, [2], [2, 2]),
        "groups": numbers.group_by_window(ODD, D.zip, 2).take(0).concatenate(numbers),
        "reducer": numbers.group_by_reducer(ODD, fl.Reducer(abs, operator.add, abs)),
    }


def plain(iterable):
    """Outcomes as JSON data, with each dataset in them read."""

    def read(value):
        if isinstance(value, dict):
            return {key: read(item) for key, item in value.items()}
        return tuple(value) if isinstance(value, D) else value

    return outcomes(map(read, iterable))


def store():
    """Writes iterator files and what they read here, and says what each has left to give."""
    cases = {}
    for allow_code, pipelines in (
        (False, without_code() | other_formats() | references()),
        (True, with_code()),
    ):
        for name, dataset in pipelines.items():
            with iter(dataset) as iterator:
                first = plain([next(iterator)])
                iterator.save(f"{name}.iterator")
                state = iterator.state_dict()
                outputs = first + plain(iterator)
            cases[name] = {"allow_code": allow_code, "state": state, "outputs": outputs}
    shutil.rmtree("unfilled")
    Path("cases.json").write_text(json.dumps({"iterators": cases, "cache": plain(cached())}))


if __name__ == "__main__":
    archive = os.path.abspath(sys.argv[1])
    if os.path.exists(archive):
        sys.exit(f"{archive} exists, and stored data is never written again")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        importlib.import_module("stored_pipelines").store()  # whose classes are pickled by name
        shutil.make_archive(archive.removesuffix(".tar.xz"), "xztar", owner="root", group="root")
