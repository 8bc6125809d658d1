"""The commands on Parquet, tar and ArrayRecord files."""

import datetime
import os
from pathlib import Path

import pyarrow as pa
import pytest
from command_line import COMMANDS, damage, examples, run
from pyarrow import parquet
from shard_writers import FORMATS, write_array_record, write_numbered, write_parquet, write_tar
from tfds_by_hand import numbered

import feedline as fl


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=FORMATS)
def format(request):
    os.mkdir("data")
    Path("data/README.md").write_text("About these files")
    write_numbered(request.param, Path("data"))
    return request.param


def test_each_command_takes_a_folder(format):
    assert run("count", "data").out == run("count", "--quick", "data/part-*").out == "30\n"
    assert run("verify", "data").out.splitlines()[-1].startswith("ok: 30 ")
    report = run("inspect", "data", "--json").json
    assert (report["kind"], report["count"]) == (format, 30)
    assert len(run("head", "data", "-n", 11, "--json").lines) == 11
    assert "30" in run("inspect", "data").out and run("head", "data").out
    run("convert", "data", "out@2")
    assert [len(list(fl.TFRecordDataset(f"out-0000{n}-*"))) for n in range(2)] == [15, 15]


@pytest.mark.parametrize("size", [0, 700])
def test_a_cut_file_is_damage(format, size):
    os.truncate(path := f"data/part-0.{format}", size)
    for command in COMMANDS:
        assert path in run(command, "data", status=1).err
        run(command, path, status=1)
    assert run("verify", "data", "--json", status=1).json["count"] == 21
    assert "Nothing was written" in run("convert", "data", "out", status=1).err
    assert "wrote 21 " in run("convert", "data", "out", "--skip-damaged").out


def test_only_tars_need_an_index(format):
    if format != "tar":
        assert "need no index" in run("index", "data", status=2).err
        return
    assert run("index", "data").out == "indexed 30 samples in 4 files\n"
    assert len(fl.WebDataset("data/*.tar")) == 30


@pytest.fixture
def rich():
    day = datetime.date(1970, 1, 3)
    table = {
        "n": pa.array([1, None], pa.int16()),
        "x": [0.5, 0.1],
        "day": [day, day],
        "image": [{"bytes": b"\xff", "path": None}] * 2,
        "lists": [[[1, 2], [3]], None],
    }
    return write_parquet("rich", table)


def test_nulls_are_shown_and_are_no_damage(rich):
    first, second = run("head", rich, "--json").lines
    image = {"bytes": {"base64": "/w=="}, "path": ""}
    assert first == {"n": 1, "x": 0.5, "day": "1970-01-03", "image": image, "lists": [[1, 2], [3]]}
    assert (second["n"], second["lists"]) == (None, None)
    run("verify", rich)
    shown = " ".join(run("inspect", rich).out.split())
    assert "n int16 [] 50.0% (1)" in shown and "nulls in 'n', 'lists'" in shown
    assert "dataset = fl.ParquetDataset('rich')" in shown


def test_rows_become_examples(rich):
    assert "'x' and the like are rounded" in run("convert", rich, "out").err
    first, second = (
        {name: values.tolist() for name, values in fl.decode_example(record).items()}
        for record in fl.TFRecordDataset("out")
    )
    assert first == {
        "n": [1],
        "x": [0.5],
        "day": [2],
        "image/bytes": [b"\xff"],
        "image/path": [b""],
        "lists/ragged_flat_values": [1, 2, 3],
        "lists/ragged_row_lengths_0": [2, 1],
    }
    assert second.keys() == {"x", "day", "image/bytes", "image/path"}


def test_a_row_that_no_example_can_hold_is_named():
    path = write_parquet("big", {"n": pa.array([1, 2**63], pa.uint64())})
    assert "row 1 of 'big': feature 'n' holds" in run("convert", path, "out", status=1).err


def test_samples_with_missing_members():
    path = write_tar("f", [("0.jpg", b"a"), ("0.txt", b"b"), ("1.jpg", b"c")])
    assert "some samples lack 'txt'" in run("inspect", path).out
    run("convert", path, "out.jsonl")
    assert [sorted(row) for row in run("head", "out.jsonl", "--json").lines] == [
        ["__key__", "jpg", "txt"],
        ["__key__", "jpg"],
    ]


def test_examples_in_array_records():
    path = write_array_record("f", examples(40), "group_size:1,uncompressed")
    report = run("inspect", path, "--json").json
    assert ([each["name"] for each in report["features"]], report["sampled"]) == (["n", "text"], 40)
    damage(path, Path(path).read_bytes().index(b"0007"))
    [problem] = run("verify", path, "--json", status=1).json["problems"]
    assert problem["record"] == 7


def test_a_tar_beside_a_tfds_dataset_does_not_hide_it():
    numbered(Path("all/toy/1.0.0"))
    write_tar("all/download.tar", [("0.a", b"")])
    assert run("count", "all").out == "12\n"


@pytest.mark.parametrize(
    ("column", "name"),
    [
        ([[1, None], [4], None], "c"),
        ([[[1], None], [[2]], None], "c"),
        ([[{"a": "x", "b": None}], [], None], "c/b"),
        (pa.array([[1, None], [3, 4], None], pa.list_(pa.int8(), 2)), "c"),
    ],
)
def test_a_null_item_is_never_dropped_silently(column, name):
    path = write_parquet("f", {"c": column})
    error = run("convert", path, "out", status=1).err
    assert f"row 0 of 'f': the list {name!r} holds a null" in error
    assert "wrote 2 " in run("convert", path, "out", "--skip-damaged").out
    assert run("head", path).out.count("a list that holds a null") == 1
    assert "holds a null" in run("head", path, "--json").out
    assert "nulls in" in run("inspect", path).out
    run("verify", path)


def test_two_fields_of_one_name_are_refused():
    path = write_parquet("f", {"a/b": [1], "a": [{"b": 7}]})
    assert "both become the feature 'a/b'" in run("convert", path, "out", status=1).err
    assert "several fields have the path 'a/b'" in run("inspect", path).out


def test_sparks_extra_files_are_no_data():
    os.makedirs("data/y=1")
    for name in ("_metadata", "_common_metadata"):
        parquet.write_metadata(pa.schema([("x", pa.int64())]), f"data/{name}")
    Path("data/_SUCCESS").touch()
    write_parquet("data/y=1/a.parquet", {"x": [1]})
    assert "Parquet" in run("count", "data", status=2).err
    assert run("count", "data/**").out == "1\n"
    write_parquet("data/b.parquet", {"x": [1]})
    assert [each["path"] for each in run("verify", "data", "--json").json["files"]] == [
        "data/b.parquet"
    ]


@pytest.mark.parametrize("command", ["verify", "inspect"])
def test_files_that_differ_are_noted(command):
    paths = write_parquet("a", {"x": [1]}), write_parquet("b", {"x": ["s"], "y": [2]})
    shown = run(command, *paths).out
    assert "'x' is int64 in 'a' but string in 'b'" in shown
    assert "'y' is int64 in 'b' but missing in 'a'" in shown and "nulls" not in shown


@pytest.mark.parametrize("first", ["empty.tar", "empty"])
def test_write_index_looks_past_an_empty_tar(first):
    paths = [write_tar(first, []), write_tar("full", [("0.a", b"")])]
    assert fl.write_index(paths) == len(fl.WebDataset(paths)) == 1


def test_write_index_knows_a_v7_tar_by_its_name():
    data = bytearray(Path(write_tar("old.tar", [("0.a", b"")])).read_bytes())
    data[257:265], data[148:156] = bytes(8), b" " * 8
    data[148:155] = b"%06o\0" % sum(data[:512])
    Path("old.tar").write_bytes(data)
    assert fl.write_index("old.tar") == 1
