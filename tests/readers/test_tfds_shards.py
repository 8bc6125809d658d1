"""What dataset_info.json says of a TFDS split's shards, against the files that are there."""

import json

import fsspec
import pytest
from common import values
from tfds_by_hand import numbered

import feedline as fl
from feedline.cli import main

THERE = r"has 3 file\(s\) named like 'toy-train.tfrecord-00000-of-00003'"


def declaring(folder, info=(), **train):
    """A folder of 4, 3 and 3 training records, and 2 for tests, with other metadata."""
    splits = [{"name": "train", **train}, {"name": "test", "shardLengths": ["2"]}]
    path = numbered(folder) / "dataset_info.json"
    path.write_text(json.dumps({"name": "toy", "splits": splits, **dict(info)}))
    return folder


def numbers(*arguments, **options):
    return values(fl.load_tfds(*arguments, **options).map(lambda element: element["n"]))


def rename(folder, new_name):
    for at, path in enumerate(sorted(folder.glob("toy-train.*"))):
        path.rename(folder / new_name(at))


def test_tfrecords_as_an_alternative_format(tmp_path):
    info = {"fileFormat": "array_record", "alternativeFileFormats": ["parquet", "tfrecord"]}
    assert numbers(declaring(tmp_path, info, shardLengths=[4, 3, 3])) == list(range(10))
    rename(tmp_path, lambda at: f"toy-train.array_record-0000{at}-of-00003")
    with pytest.raises(FileNotFoundError, match=r"3 file.* 'toy-train.array_record-00000-of-"):
        fl.load_tfds(tmp_path)


def test_no_format_is_tfrecord(tmp_path):
    info = {"fileFormat": "riegeli", "alternativeFileFormats": ["parquet"]}
    with pytest.raises(ValueError, match=r"'riegeli' and 'parquet' files.*convert_format"):
        fl.load_tfds(declaring(tmp_path, info))


@pytest.mark.parametrize(
    "train", [{"shard_lengths": ["4", 3, 3.0]}, {"numShards": "3"}, {"num_shards": 3}]
)
def test_other_spellings_of_the_shards(tmp_path, train):
    assert numbers(declaring(tmp_path, **train), "train[3:8]") == [3, 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("train", "flaw"),
    [
        ({}, "no shardLengths"),
        ({"shardLengths": [], "numBytes": "90"}, "no shardLengths"),
        ({"numShards": "-3"}, "'-3' as numShards"),
        ({"numShards": 10**12}, "1000000000000 as numShards"),
        ({"shardLengths": "433"}, "'433', which are no list"),
        ({"shardLengths": ["4", "-3", "3"]}, "'-3' for shard 1"),
        ({"shardLengths": [4, 3, "three"]}, "'three' for shard 2"),
        ({"shardLengths": [4.5, 3, 3]}, "4.5 for shard 0"),
        ({"shardLengths": [4, None, 3]}, "None for shard 1"),
        ({"shardLengths": [True, 3, 3]}, "True for shard 0"),
        ({"shardLengths": [2**63, 3, 3]}, "for shard 0"),
    ],
)
def test_missing_or_odd_lengths(tmp_path, train, flaw):
    folder = declaring(tmp_path / "[a]", **train)
    with pytest.raises(fl.DataLossError, match=f"{flaw}.*{THERE}.*check_counts=False"):
        fl.load_tfds(folder)
    assert numbers(folder, "test") == [10, 11]
    assert numbers(folder, check_counts=False) == list(range(10))
    assert numbers(folder, "train[50%:]", check_counts=False) == [5, 6, 7, 8, 9]
    (folder / "features.json").unlink()
    (folder / "toy-test.tfrecord-00000-of-00001").unlink()
    assert numbers(folder, check_counts=False) == list(range(10))


def test_missing_lengths_behind_a_url(tmp_path):
    url = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put(str(declaring(tmp_path)), url, recursive=True)
    with pytest.raises(fl.DataLossError, match=THERE):
        fl.load_tfds(url)
    assert numbers(url, check_counts=False) == list(range(10))


def test_files_stand_in_for_lengths_only_as_one_whole_set(tmp_path):
    (declaring(tmp_path) / "toy-train.tfrecord-00001-of-00003").unlink()
    with pytest.raises(fl.DataLossError, match=r"has 2 file\(s\)") as raised:
        fl.load_tfds(tmp_path, check_counts=False)
    assert "check_counts" not in str(raised.value)
    (declaring(tmp_path) / "toy-train.tfrecord-00000-of-00001").touch()
    with pytest.raises(fl.DataLossError, match=r"of-00001' and 3 file\(s\)"):
        fl.load_tfds(tmp_path, check_counts=False)


def test_a_split_with_neither_lengths_nor_files(tmp_path, capsys):
    rename(declaring(tmp_path), lambda at: f"other{at}")
    with pytest.raises(fl.DataLossError, match=r"no shardLengths for 'train'.*no file"):
        fl.load_tfds(tmp_path)
    assert numbers(tmp_path, "all") == [10, 11]
    assert (main(["count", str(tmp_path)]), capsys.readouterr().out) == (0, "2\n")
    rename(declaring(tmp_path, numBytes="90"), lambda at: f"other{at}")
    with pytest.raises(fl.DataLossError, match="has no file named like"):
        fl.load_tfds(tmp_path, "all")


@pytest.mark.parametrize("lengths", [[10], [4, 3, 2, 1]])
def test_another_number_of_lengths_than_of_files(tmp_path, lengths):
    with pytest.raises(FileNotFoundError, match=rf"{len(lengths)} TFRecord shard.*{THERE}"):
        fl.load_tfds(declaring(tmp_path, shardLengths=lengths))
    with pytest.raises(FileNotFoundError, match=THERE):
        fl.load_tfds(declaring(tmp_path, numShards=len(lengths)), "train[:50%]")


@pytest.mark.parametrize("train", [{}, {"shardLengths": [10]}])
@pytest.mark.parametrize("command", ["count", "verify", "inspect"])
def test_the_command_line_says_what_is_there(tmp_path, capsys, command, train):
    assert main([command, str(declaring(tmp_path, **train))])
    said = " ".join("".join(capsys.readouterr()).split())
    assert "has 3 file(s)" in said
    assert "check_counts" not in said


def test_more_files_than_lengths_under_names_with_no_total(tmp_path):
    template = "{SPLIT}.{SHARD_INDEX}"
    rename(
        declaring(tmp_path, shardLengths=[4, 3], filepathTemplate=template), "train.{:05}".format
    )
    with pytest.raises(fl.DataLossError, match=r"2 shard\(s\).*3 file\(s\) .* 'train.00000'"):
        fl.load_tfds(tmp_path)
    declaring(tmp_path, shardLengths=[4, 3, 3], filepathTemplate=template)
    assert numbers(tmp_path) == list(range(10))


def test_one_name_for_several_shards(tmp_path):
    name = "toy-train.tfrecord-00001-of-00003"
    with pytest.raises(fl.DataLossError, match="2 shards, but one name for all"):
        fl.load_tfds(declaring(tmp_path, shardLengths=[3, 3], filepathTemplate=name))


def test_a_shard_that_is_declared_empty(tmp_path):
    folder = declaring(tmp_path, shardLengths=[4, 0, 3])
    with pytest.raises(fl.DataLossError, match=r"has 3 records, but .* declares 0"):
        list(fl.load_tfds(folder))
    (folder / "toy-train.tfrecord-00001-of-00003").unlink()
    assert numbers(folder) == [0, 1, 2, 3, 7, 8, 9]
    assert numbers(folder, "train[2shard]") == [7, 8, 9]


def test_all_as_a_term_of_a_sum(tmp_path):
    assert numbers(numbered(tmp_path), "train[:1]+all") == [0, 10, 11, *range(10)]
