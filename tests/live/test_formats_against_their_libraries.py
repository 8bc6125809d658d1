"""Parquet, tar and ArrayRecord files give what the libraries that wrote them read."""

import itertools
from pathlib import Path

import datasets
import numpy as np
import PIL.Image
import pytest
import torch
import webdataset
from array_record.python.array_record_data_source import ArrayRecordDataSource
from common import check_every_break, through_json, values
from servers import on_stores, once
from shard_writers import FORMATS, write_array_record, write_numbered, write_tar

import feedline as fl


def as_python(value):
    if isinstance(value, dict):
        return {key: as_python(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | fl.RaggedTensor):
        return [as_python(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value.item()


def test_hugging_faces_parquet(tmp_path):
    features = {
        "text": datasets.Value("string"),
        "label": datasets.ClassLabel(names=["no", "yes"]),
        "ids": datasets.List(datasets.Value("int32")),
        "box": datasets.List(datasets.Value("float32"), length=2),
        "grid": datasets.Array2D((2, 2), "int16"),
        "answers": {"start": datasets.List(datasets.Value("int64"))},
    }
    rows = [
        {
            "text": "é" * n,
            "label": n % 2,
            "ids": list(range(n)),
            "box": [n, 0.5],
            "grid": [[n, 1], [2, 3]],
            "answers": {"start": [n] * (n % 3)},
        }
        for n in range(25)
    ]
    theirs = datasets.Dataset.from_list(rows, datasets.Features(features))
    theirs.to_parquet(tmp_path / "f.parquet", batch_size=10)
    assert list(map(as_python, fl.ParquetDataset(tmp_path / "f.parquet"))) == theirs.to_list()


def test_hugging_faces_images(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 6, 8, 3), np.uint8)
    theirs = datasets.Dataset.from_dict({"image": list(map(PIL.Image.fromarray, pixels))})
    theirs.to_parquet(tmp_path / "f.parquet")
    ours = fl.ParquetDataset(tmp_path / "f.parquet").map_fields(
        {("image", "bytes"): fl.image.Decode()}
    )
    assert (ours.batch(5).get_single_element()["image"]["bytes"] == pixels).all()


def read_by_webdataset(urls):
    return [
        {"__key__": sample["__key__"].encode()}
        | {name: data for name, data in sample.items() if not name.startswith("__")}
        for sample in webdataset.WebDataset(urls, shardshuffle=False)
    ]


@pytest.mark.parametrize("ending", ["tar", "tar.gz"])
def test_webdatasets_shards(tmp_path, ending):
    with webdataset.ShardWriter(f"{tmp_path}/s-%03d.{ending}", maxcount=7, verbose=0) as writer:
        for n in range(20):
            sample = {"__key__": f"{'long/' * n * 2}é{n}", "cls": n, "json": {"n": n}}
            writer.write(sample | ({"a.npy": np.arange(n)} if n % 3 else {}))
    urls = f"{tmp_path}/s-{{000..002}}.{ending}"
    assert list(fl.WebDataset(urls)) == read_by_webdataset(urls) != []


def test_names_are_split_as_webdataset_does(tmp_path):
    folders = ["", "./", "d/", "a.b/", "a.b/c/", "__x__/", "d/__x__/", "___/", "/"]
    names = ["k.a", "k.B.c", "k", "k.", ".h", "..a", "__k__", "__k.a__", "__k__.a", "k k.a"]
    paths = map("".join, itertools.product(folders, names))
    path = write_tar(tmp_path / "f.tar", [(name, name.encode()) for name in paths])
    assert list(fl.WebDataset(path)) == read_by_webdataset(path)


def test_array_records_data_source(tmp_path):
    random = np.random.default_rng(0)
    paths = [
        write_array_record(
            tmp_path / f"f{n}", [random.bytes(size) for size in range(0, 90_000, 999)]
        )
        for n in range(2)
    ]
    theirs = ArrayRecordDataSource(paths)
    order = values(fl.Dataset.range(len(theirs)).global_shuffle(1))
    assert list(fl.ArrayRecordDataset(paths).global_shuffle(1)) == [theirs[at] for at in order]


@on_stores()
@pytest.mark.parametrize("format", FORMATS)
def test_each_format_on_a_store_that_is_busy_once(store, format, tmp_path, no_pauses):
    for path in write_numbered(format, tmp_path):
        store.put(Path(path).name, Path(path).read_bytes())
    _, make, number = FORMATS[format]
    dataset = make(f"{store.url}/part-{{0..3}}.{format}", storage_options=store.options).map(number)
    store.fault = once("busy", lambda request: "part-2" in request)
    with iter(dataset) as first, iter(dataset) as second:
        assert values(first, 12) == list(range(12))
        second.load_state_dict(through_json(first.state_dict()))
        assert values(second) == list(range(12, 30))


@pytest.mark.parametrize("format", FORMATS)
def test_each_format_in_forked_workers(format, tmp_path):
    _, make, number = FORMATS[format]
    dataset = make(write_numbered(format, tmp_path)).map(number)
    assert values(dataset) == list(range(30))  # which starts the library's threads, if any
    loader = torch.utils.data.DataLoader(
        dataset.to_torch(), batch_size=None, num_workers=2, multiprocessing_context="fork"
    )
    assert sorted(map(int, loader)) == list(range(30))


def iterable_dataset():
    rows = datasets.Dataset.from_dict({"n": range(9)}).to_iterable_dataset(num_shards=3)
    return rows.map(lambda row: {"square": row["n"] ** 2})


@pytest.mark.parametrize(
    "use", [lambda rows: rows, lambda rows: rows.repeat(2).shuffle(4, seed=0).batch(2)]
)
def test_hugging_faces_iterable_dataset_resumes(use):
    assert len(check_every_break(lambda: use(fl.Dataset.from_generator(iterable_dataset())))) == 9


def test_hugging_faces_iterable_dataset_adopts_the_epoch_and_then_starts_anew():
    def make(epoch):
        theirs = iterable_dataset().shuffle(seed=0, buffer_size=1)
        theirs.set_epoch(epoch)
        return fl.Dataset.from_generator(lambda: theirs).map(lambda row: row["n"])

    expected = values(make(3))
    assert expected != values(make(0))
    with iter(make(3)) as first, iter(resumed := make(0)) as second:
        values(first, 4)
        second.load_state_dict(through_json(first.state_dict()))
        assert values(second) == expected[4:]
    assert values(resumed) == expected


def test_the_spec_of_hugging_faces_iterable_dataset_leaves_its_state_alone():
    rows = fl.Dataset.from_generator(iterable_dataset()).map(lambda row: row["n"])
    with iter(rows) as iterator:
        values(iterator, 2)
        assert rows.element_spec.shape == ()
        next(iterator)
        iterator.load_state_dict(iterator.state_dict())
        assert values(iterator) == list(range(3, 9))


def test_getitems_of_torch_and_hugging_face():
    rows = datasets.Dataset.from_dict({"n": range(9), "ids": [[n] * 2 for n in range(9)]})
    for sequence in (rows, torch.utils.data.Subset(rows, [7, 2, 5])):
        singly = [sequence[at] for at in range(len(sequence))]
        fl.testing.assert_same(list(fl.Dataset.from_sequence(sequence)), singly)
