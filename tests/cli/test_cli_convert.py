"""`feedline convert`."""

import errno
import gzip
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from command_line import (
    FRAME_BYTES,
    damage,
    examples,
    run,
    snapshot,
    weights,
    write_records,
    write_shards,
)
from tfds_by_hand import numbered

import feedline as fl
from feedline.formats.proto.protobuf import delimited
from feedline.io.atomic import AtomicFile

FORMATS = ("v1", "v2", "safetensors")


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def records_in(pattern, compression=None):
    return list(fl.TFRecordDataset(pattern, compression))


def refused(*arguments, status=2):
    """The message of a conversion that must change nothing."""
    before = snapshot()
    result = run("convert", *arguments, status=status)
    assert snapshot() == before
    return result.err


@pytest.mark.parametrize("shards", [1, 2, 5, 15])
def test_resharding_keeps_the_order_in_even_runs(shards):
    write_shards(compression="GZIP")
    report = run("convert", "data", "new/out", "--shards", shards, "--json").json
    paths = [f"new/out-{at:05}-of-{shards:05}" for at in range(shards)]
    assert report["files"] == [{"path": p, "bytes": os.path.getsize(p)} for p in paths]
    assert (report["count"], sorted(map(str, Path("new").iterdir()))) == (12, paths)
    runs = [records_in(path, "") for path in paths]
    assert [record for each in runs for record in each] == examples(12)
    assert list(map(len, runs)) == list(map(len, np.array_split(range(12), shards)))


def test_runs_cross_the_blocks_in_which_files_are_read():
    random = np.random.default_rng(0)
    records = [random.bytes(size) for size in random.integers(0, 40_000, 200)]
    run("convert", write_records("a", records), "b@3.gz")
    assert records_in("b@3.gz", "GZIP") == records


@pytest.mark.parametrize(
    ("arguments", "compression"),
    [
        ("out", ""),
        ("out.gz", "GZIP"),
        ("out.zz", "ZLIB"),
        ("out --compression GZIP", "GZIP"),
        ("out.gz --compression none", ""),
        ("out.jsonl --to tfrecord --compression zlib", "ZLIB"),
    ],
)
def test_recompressing(arguments, compression):
    run("convert", *write_shards(compression="ZLIB"), *arguments.split())
    assert records_in(arguments.split()[0], compression) == examples(12)


def test_json_is_protobufs_and_comes_back_exactly():
    random = np.random.default_rng(0)
    floats = random.integers(0, 2**32, 20_000, dtype="uint32").view("float32")
    limits = np.finfo("float32")
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, limits.max, limits.smallest_subnormal]
    edges += [7.0385307e-26, -7.0385307e-26, 7.0385313e-26]
    features = [
        {"n": -1, "x": np.float32(0.1), "b": b"\xff\xfe", "é": np.empty(0, "int64"), "none": None},
        {"floats": floats[~np.isnan(floats)], "edges": np.array(edges, "float32")},
        {"ints": [-(2**63), 2**63 - 1, 2**53 + 1], "bytes": [b"", bytes(range(256))]},
        {"no floats": np.empty(0, "float32"), "no bytes": np.empty(0, object), '"\n': 1},
        {},
    ]
    records = list(map(fl.serialize_example, features))
    run("convert", write_records("a", records), "a.jsonl.gz")
    lines = gzip.decompress(Path("a.jsonl.gz").read_bytes()).decode("ascii").splitlines()
    assert json.loads(lines[0])["features"]["feature"] == {
        "n": {"int64List": {"value": ["-1"]}},
        "x": {"floatList": {"value": [0.1]}},
        "b": {"bytesList": {"value": ["//4="]}},
        "é": {"int64List": {}},
        "none": {},
    }
    assert '"Infinity","-Infinity","NaN"' in lines[1]
    run("convert", "a.jsonl.gz", "back")
    assert records_in("back") == records


def test_json_of_many_records_with_the_same_names():
    random = np.random.default_rng(0)
    floats = np.array([0.1, np.nan, -np.inf, 7.0385307e-26], "float32")

    def features(n):
        found = {
            "100%b": int(random.integers(-(2**63), 2**63)),
            "float": floats[n % 4],
            "bytes": random.bytes(n % 3),
            "uneven": np.arange(n % 3),
            "mixed": 1 if n % 2 else np.float32(1),
            "gappy": n if n % 5 else None,
        }
        return {name: found[name] for name in list(found)[n % 7 == 0 :]} if n != 30 else {}

    records = [fl.serialize_example(features(n)) for n in range(300)]
    run("convert", write_records("a", records), "a.jsonl")
    run("convert", "a.jsonl", "back")
    assert records_in("back") == records


def test_only_examples_become_json():
    write_records("raw", [*examples(200), b"\xff"])
    write_records("sequences", [fl.serialize_sequence_example({}, {"a": [[1]]})])
    assert "record 200 of 'raw' in JSON Lines" in refused("raw", "out.jsonl")
    write_records("lists", [*examples(1), delimited(1, examples(1)[0])])
    assert "record 1 of 'lists' in JSON Lines" in refused("lists", "out.jsonl")
    assert "it is a SequenceExample" in refused("sequences", "out.jsonl")


def test_a_tfds_split():
    numbered(Path("tfds"))
    assert "'train', 'test'" in refused("tfds", "out")
    assert "belongs to the source" in refused(
        "tfds", "tfds/features.json", "--split=all", "--force"
    )
    run("convert", "tfds", "out@2", "--split", "train[2:7]")
    assert [fl.decode_example(record)["n"][0] for record in records_in("out@2")] == [2, 3, 4, 5, 6]


def test_salvage_keeps_what_is_sound_and_says_what_was_lost():
    paths = write_shards(counts=(4, 4, 4, 4))
    damage(paths[0], FRAME_BYTES + 20)
    damage(paths[1], 2 * FRAME_BYTES)
    message = refused("data", "new/deep/out@2", status=1)
    os.unlink(paths[2])
    assert f"record 1 of {paths[0]!r}, at byte 48" in message and "--skip-damaged" in message

    result = run("convert", "data/train@4", "out@2", "--skip-damaged")
    assert records_in("out@2") == [examples(16)[n] for n in (0, 2, 3, 4, 5, 12, 13, 14, 15)]
    loss = "lost 1 record, and the rest of 1 file, and 1 whole file"
    assert result.out.endswith(f"and 1 more; {loss}\n")
    assert all(path in result.err for path in paths[:3])
    report = run("convert", "data", "again", "--skip-damaged", "--json").json
    lost = {(problem["path"], problem["record"]) for problem in report["problems"]}
    assert lost == {(paths[0], 1), (paths[1], 2), (paths[2], None)}


def test_resync_finds_the_records_after_a_bad_length(monkeypatch):
    monkeypatch.setattr("feedline.formats.records.resync._WINDOW_BYTES", 7)
    data = bytearray(Path(write_records("a", examples(20))).read_bytes())
    data[0] ^= 1
    data[5 * FRAME_BYTES - 2 : 8 * FRAME_BYTES + 3] = bytes(3 * FRAME_BYTES + 5)
    Path("a").write_bytes(data[:-1])
    result = run("convert", "a", "out@2", "--resync")
    assert records_in("out@2") == [examples(20)[n] for n in (1, 2, 3, *range(9, 19))]
    assert "the 192 bytes from byte 240 of 'a'" in result.err
    assert result.out.endswith("1 record, and the records in 2 gaps, and the rest of 1 file\n")

    Path("b").write_bytes(gzip.compress(data[FRAME_BYTES:], compresslevel=0))
    assert run("convert", "b", "c", "--resync", "--json").json["count"] == 3


def test_salvage_of_json_lines():
    run("convert", write_records("a", examples(3)), "a.jsonl")
    Path("b").write_text("oops\n\n" + Path("a.jsonl").read_text()[:-5])
    assert "line 1 of 'b'" in refused("b", "out", status=1)
    assert "line 5 of 'b'" in run("convert", "b", "out", "--skip-damaged").err
    assert records_in("out") == examples(2)


def test_nothing_is_overwritten_without_force():
    write_shards()
    fl.checkpoint.save("model", weights())
    for taken, source, *target in (
        ("a", "data", "a"),
        ("b-00001-of-00002", "data", "b@2"),
        ("c.index", "model", "c"),
        ("d.data-00000-of-00001", "model", "d.index"),
        ("e", "model", "e"),
        ("f.data-00001-of-00002", "model", "f", "--to", "v1"),
        ("g.safetensors", "model", "g.safetensors"),
    ):
        Path(taken).write_text("precious")
        assert f"{taken!r} exists; pass --force" in refused(source, *target)
        run("convert", source, *target, "--force")
        assert run("count", target[0]).out == run("count", source).out
        assert b"precious" not in snapshot().values()
    os.symlink("nowhere", "link")
    assert "exists" in refused("data", "link")
    assert "another set of shards" in run("convert", "data", "b@3").err


def test_the_source_is_never_destroyed():
    paths = write_shards()
    fl.checkpoint.save("model", weights())
    fl.checkpoint.save("single", weights(), "v1")
    os.symlink("data", "alias")
    for arguments in (
        (paths[0], paths[0]),
        (paths[0], paths[0].replace("data", "alias")),
        (paths[0], f"file://{os.path.abspath(paths[0])}"),
        (f"simplecache::file://{os.path.abspath(paths[0])}", paths[0]),
        ("data", "data/train@3"),
        paths,  # a glob, with the destination forgotten
        ("model", "model"),
        ("model.index", "./model", "--to", "v1"),
        ("model", "model.data-00000-of-00001", "--to", "safetensors"),
        ("single", "single"),
    ):
        assert "belongs to the source" in refused(*arguments, "--force")


@pytest.mark.parametrize("step", ["write", "sync", "commit"])
@pytest.mark.parametrize("line", ["data new/out@3", "data old", "model new/out", "model saved"])
def test_a_full_disk_leaves_everything_as_it_was(line, step, monkeypatch):
    write_shards()
    write_records("old", [b"old"])
    fl.checkpoint.save("model", weights())
    fl.checkpoint.save("saved", {"old": 1})
    real = getattr(AtomicFile, step)

    def fail(file, *arguments):
        if "-00000-of-00003" in file._path:  # so that one shard gets through
            return real(file, *arguments)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), file._path)

    monkeypatch.setattr(AtomicFile, step, fail)
    assert "No space left on device" in refused(*line.split(), "--force")


WRONG = {
    "data data": "is a folder",
    "data out/": "is a folder",
    "data -": "writes only files",
    "data model.index/out": "is a file, where a folder is needed",
    "data out --to v2": "is for checkpoints",
    "data out.bz2": "pass --to",
    "data out@2 --shards 3": "asks for 2 shards",
    "data out@100000": "99,999 at most",
    "data out --shards 0": "--shards",
    "data out --compression lz4": "lz4",
    "data out --skip-unsupported": "is for checkpoints",
    "model out --to jsonl": "is for records",
    "model out --shards 2": "are for records",
    "model data.index --force": "is a folder",
    "model out.pt": "pass --to",
    "model out.safetensors --to v1": "would hold v1",
    "saved out": "this is a saved dataset",
    "data": "Missing argument",
}


def test_wrong_use():
    write_shards()
    fl.checkpoint.save("model", weights())
    fl.Dataset.range(2).save("saved")
    for line, words in WRONG.items():
        assert words in refused(*line.split()), line


@pytest.mark.parametrize("target", FORMATS)
@pytest.mark.parametrize("source", FORMATS)
def test_checkpoints(source, target):
    fl.checkpoint.save("a", weights(), source)
    assert run("convert", "a", "new/b", "--to", target, "--json").json["count"] == 3
    assert run("inspect", "new/b", "--json").json["format"] == target
    fl.testing.assert_same(fl.checkpoint.load("new/b"), weights())


def test_what_a_format_cannot_hold_is_left_out_only_when_asked(monkeypatch):
    bookkeeping = {"_CHECKPOINTABLE_OBJECT_GRAPH": b"graph"}
    fl.checkpoint.save("plain", weights() | bookkeeping)
    fl.checkpoint.save("wordy", weights() | {"words": [b"a"]})
    result = run("convert", "plain", "a.safetensors", "--json")
    assert result.json["left_out"] == list(bookkeeping) and "left out" in result.err
    assert "string tensor 'words'" in refused("wordy", "b.safetensors")
    run("convert", "wordy", "b.safetensors", "--skip-unsupported")
    fl.testing.assert_same(fl.checkpoint.load("b.safetensors"), weights())

    monkeypatch.setitem(sys.modules, "safetensors", None)
    assert "in a clone" in refused("plain", "c.safetensors")


def test_salvage_of_a_checkpoint():
    fl.checkpoint.save("model", weights())
    damage("model.data-00000-of-00001", 50)
    assert "--skip-damaged" in refused("model", "new/out", status=1)
    result = run("convert", "model", "out", "--skip-damaged")
    assert "'dense/kernel'" in result.err and result.out.endswith("; lost 1 tensor\n")
    assert list(fl.checkpoint.load("out")) == ["dense/bias", "step"]
    damage("model.index", 5)
    assert "no tensor can be read" in refused("model", "other", "--skip-damaged", status=1)


def test_a_missing_shard_is_damage():
    paths = write_shards("gap/train", [2, 2, 2, 2])
    os.remove(paths[3])
    for source in ("gap", "gap/train@4"):
        assert "is missing" in run("convert", source, "out", status=1).err
        assert not Path("out").exists()
    assert json.loads(run("convert", "gap", "out", "--skip-damaged", "--json").out)["count"] == 6


def test_a_salvage_of_nothing_replaces_nothing():
    Path("bad").write_bytes(bytes(range(256)))
    Path("keep").write_bytes(b"precious")
    result = run("convert", "bad", "keep", "--skip-damaged", "--force", status=1)
    assert "no record is sound" in result.err and "--resync" not in result.err
    assert Path("keep").read_bytes() == b"precious"


def test_resync_is_suggested_only_where_it_helps():
    damage(write_records("a", examples(3)), 0)
    assert "--resync" in refused("a", "out", "--skip-damaged", status=1)
    os.truncate(write_records("b", examples(3)), FRAME_BYTES - 9)
    assert "--resync" not in refused("b", "out", "--skip-damaged", status=1)


def test_subfolders_are_not_passed_over_in_silence():
    write_shards("nest/top", [2])
    write_shards("nest/more/inner", [3])
    assert "passing over 1 folder in 'nest'" in run("convert", "nest", "out").err
    assert run("count", "nest/**").out == "5\n"
