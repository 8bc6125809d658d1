"""ArrayRecord files, alone and in a TFDS folder."""

import json
import os
import resource
from pathlib import Path

import numpy as np
import pytest
from common import check_every_break, flip, outcomes, values
from shard_writers import write_array_record
from tfds_by_hand import numbered

import feedline as fl

RECORDS = [b"record %03d" % n for n in range(600)]


@pytest.mark.parametrize(
    "options", ["group_size:1", "group_size:7,brotli", "group_size:256,uncompressed"]
)
def test_groups_of_any_size(tmp_path, options, caplog):
    dataset = fl.ArrayRecordDataset(write_array_record(tmp_path / "f", RECORDS, options))
    assert list(dataset) == RECORDS
    assert list(dataset.global_shuffle(0)) == [
        RECORDS[n] for n in fl.Dataset.range(600).global_shuffle(0)
    ]
    assert ("group_size:1" in caplog.text) == ("256" in options)
    assert list(dataset.shard(50, 3)) == RECORDS[3::50]
    fl.testing.check_source(dataset)


@pytest.mark.parametrize("group", [1, 4, 256])
def test_damage_costs_one_group(tmp_path, group):
    path = Path(write_array_record(tmp_path / "f", RECORDS, f"group_size:{group},uncompressed"))
    path.write_bytes(flip(path.read_bytes(), path.read_bytes().index(b"record 256")))
    expected = [*RECORDS[:256], *[fl.DataLossError] * group, *RECORDS[256 + group :]]
    dataset = fl.ArrayRecordDataset(path)
    assert values(dataset) == expected
    assert values(dataset.shard(8, 0)) == expected[::8]
    if group < 256:
        order = values(fl.Dataset.range(600).global_shuffle(0))
        assert values(dataset.global_shuffle(0)) == [expected[at] for at in order]
    check_every_break(lambda: dataset.skip(254).take(8))


def test_a_parse_error_names_the_record(tmp_path):
    records = [fl.serialize_example({"n": n}) for n in range(5)]
    path = write_array_record(tmp_path / "f", [*records, b"\xff", *records])
    batches = fl.ArrayRecordDataset(path).global_shuffle(1).batch(4)
    parsed = outcomes(batches.parse_example({"n": fl.FixedLenFeature([], "int64")}))
    assert [(each.path, each.record) for each in parsed if isinstance(each, Exception)] == [
        (path, 5)
    ]


def test_a_remote_length_fetches_only_the_footer(tmp_path, server):
    records = [np.random.default_rng(n).bytes(100_000) for n in range(30)]
    path = write_array_record(tmp_path / "f", records)
    dataset = fl.ArrayRecordDataset(f"watched://{path}", storage_options={"server": server})
    assert len(dataset) == 30
    assert sum(end - start for start, end in server.requests) < os.path.getsize(path) / 4
    assert list(dataset) == records


def test_more_files_than_descriptors(tmp_path):
    data = Path(write_array_record(tmp_path / "f", RECORDS[:2])).read_bytes()
    for at in range(150):
        (tmp_path / f"f-{at}").write_bytes(data)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 100, limits[1]))
    try:
        assert len(list(fl.ArrayRecordDataset(tmp_path / "f-*").global_shuffle(0))) == 300
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.fixture
def folders(tmp_path):
    """The same dataset as TFRecords and as ArrayRecords."""
    first, second = numbered(tmp_path / "tfrecord"), numbered(tmp_path / "array_record")
    for path in second.glob("*.tfrecord-*"):
        name = path.name.replace("tfrecord", "array_record")
        write_array_record(second / name, list(fl.TFRecordDataset(path)))
        path.unlink()
    info = json.loads((second / "dataset_info.json").read_text())
    (second / "dataset_info.json").write_text(json.dumps(info | {"fileFormat": "array_record"}))
    return first, second


@pytest.mark.parametrize("split", ["train", "train[3:8]", "train[:2]+train[-2:]+test", "all"])
@pytest.mark.parametrize(
    "use",
    [
        fl.load_tfds,
        lambda *given: fl.load_tfds(*given, shuffle_files=True, seed=1),
        lambda *given: fl.load_tfds(*given, check_counts=False),
        lambda *given: fl.load_tfds(*given).global_shuffle(1),
        lambda *given: fl.load_tfds(*given).part(3, 1, seed=2),
        lambda *given: fl.load_tfds(*given).part(2, 1).global_shuffle(1),
    ],
)
def test_a_tfds_folder_reads_as_one_of_tfrecords_does(folders, split, use):
    found = check_every_break(lambda: use(folders[1], split), stride=3)
    assert found == outcomes(use(folders[0], split)) != []


def test_a_tfds_folder_without_features_or_with_a_short_shard(folders):
    folder = folders[1]
    assert len(fl.load_tfds(folder)) == 10
    (folder / "features.json").unlink()
    assert values(fl.load_tfds(folder, "test")) == [{"n": 10}, {"n": 11}]
    write_array_record(next(folder.glob("toy-test.*")), [fl.serialize_example({"n": 1})])
    with pytest.raises(fl.DataLossError, match=r"has 1 records, but .* declares 2.*check_counts"):
        list(fl.load_tfds(folder, "test"))
    assert values(fl.load_tfds(folder, "test", check_counts=False)) == [{"n": 1}]
