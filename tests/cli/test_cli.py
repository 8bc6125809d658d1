"""The command line: what it detects, and `inspect`, `head`, `count` and `verify`."""

import base64
import collections
import gzip
import io
import json
import os
import re
import shlex
import sys
import zipfile
from pathlib import Path

import fsspec
import ml_dtypes
import numpy as np
import pytest
from command_line import (
    COMMANDS,
    FRAME_BYTES,
    damage,
    examples,
    run,
    snapshot,
    weights,
    write_records,
    write_shards,
)
from PIL import Image
from tfds_by_hand import numbered

import feedline as fl
from feedline.formats.proto.protobuf import delimited

LINE = '{"features": {"feature": {"n": {"int64List": {"value": ["%d"]}}}}}\n'


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def png(color, size=(12, 10)):
    encoded = io.BytesIO()
    Image.new("RGB", size, color).save(encoded, "PNG")
    return encoded.getvalue()


def pasted(path, *flags):
    """The names that the code at the end of `inspect`'s text defines."""
    names = {"fl": fl}
    exec(run("inspect", path, *flags).out.rpartition("\n\n")[2], names)
    return names


# Detection


def make_everything():
    """Under names that mislead."""
    for name, compression in (("plain.gz", None), ("gzip.json", "GZIP"), ("zlib.index", "ZLIB")):
        write_records(name, examples(12), compression)
    write_records("raw.safetensors", [b"one", b"\xff"])
    write_records("sequences", [fl.serialize_sequence_example({"a": 1}, {"b": [[1], [2]]})] * 3)
    write_records("empty", [])
    write_records("empty-gzip", [], "GZIP")
    write_shards()
    lines = "".join(LINE % n for n in range(4))
    Path("lines.tfrecord").write_text(lines)
    Path("lines-gzip").write_bytes(gzip.compress(lines.encode()))
    Path("lines-wide").write_bytes(lines.replace("\n", "\r\n\r\n").encode("utf-16"))
    fl.Dataset.range(9).save("saved", "SNAPPY", shard_func=lambda n: n % 2)
    numbered(Path("tfds/toy/1.0.0"))
    fl.checkpoint.save("v1.tfrecord", weights(), "v1")
    fl.checkpoint.save("safe.bin", weights(), "safetensors")
    for prefix in ("run/model-1", "run/model-2", "exported/variables/variables"):
        fl.checkpoint.save(prefix, weights())
    Path("run/checkpoint").write_text('model_checkpoint_path: "model-2"\n')
    Path("run/model-2.meta").write_bytes(b"\n\x80\x01")
    Path("exported/saved_model.pb").write_bytes(b"\x08\x01")
    write_records("run/events.out.tfevents.1.host", [b"\x09"])


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("everything"))
        make_everything()
    return folder


KINDS = {
    "plain.gz": ("tfrecord", 12),
    "gzip.json": ("tfrecord", 12),
    "zlib.index": ("tfrecord", 12),
    "raw.safetensors": ("tfrecord", 2),
    "sequences": ("tfrecord", 3),
    "empty": ("tfrecord", 0),
    "empty-gzip": ("tfrecord", 0),
    "plain.gz gzip.json empty": ("tfrecord", 24),
    "data": ("tfrecord", 12),
    "data plain.gz": ("tfrecord", 24),
    "data/train": ("tfrecord", 12),
    "data/train@3": ("tfrecord", 12),
    "data/train-*": ("tfrecord", 12),
    "data/train-00001-of-00003": ("tfrecord", 3),
    "run/events*": ("tfrecord", 1),
    "lines.tfrecord": ("jsonl", 4),
    "lines-gzip": ("jsonl", 4),
    "lines-wide": ("jsonl", 4),
    "saved": ("saved_dataset", 9),
    "saved/*": ("saved_dataset", 9),
    "saved/snapshot.metadata": ("saved_dataset", 9),
    "tfds": ("tfds", 12),
    "tfds/toy/*": ("tfds", 12),
    "tfds/toy/1.0.0/": ("tfds", 12),
    "tfds/toy/1.0.0/*": ("tfds", 12),
    "tfds/toy/1.0.0/*-test.*": ("tfrecord", 2),
    "v1.tfrecord": ("checkpoint", 3),
    "safe.bin": ("checkpoint", 3),
    "run": ("checkpoint", 3),
    "run/checkpoint": ("checkpoint", 3),
    "run/model-1": ("checkpoint", 3),
    "run/model-1.index": ("checkpoint", 3),
    "run/model-1.data-00000-of-00001": ("checkpoint", 3),
    "run/model-2.meta": ("checkpoint", 3),
    "run/model-2*": ("checkpoint", 3),
    "exported": ("checkpoint", 3),
    "exported/*": ("checkpoint", 3),
}


@pytest.mark.parametrize("given", KINDS)
def test_every_command_detects_every_kind(given, everything, monkeypatch):
    monkeypatch.chdir(everything)
    kind, count = KINDS[given]
    as_typed = given.split()
    expanded = sorted(map(str, Path().glob(given))) if "*" in given else None
    as_urls = [f"file://{everything}/{path}" for path in as_typed]
    for paths in filter(None, (as_typed, expanded, as_urls)):
        for command in ("inspect", "count", "verify"):
            report = run(command, *paths, "--json").json
            assert (report["kind"], report["count"], report["problems"]) == (kind, count, [])
        assert len(run("head", *paths, "--json").lines) == min(count, 5)
    assert run("count", *as_typed) == (0, f"{count}\n", "")
    assert run("verify", *as_typed).out.splitlines()[-1].startswith("ok: ")
    assert run("inspect", *as_typed).out.startswith("kind: ")
    assert bool(run("head", *as_typed).out) == bool(count)


MISUSES = {
    "count nothing": "No files match 'nothing'",
    "count data/none-*": "No files match 'data/none-*'",
    "count data/train@4": "a shard of 'data/train@4'",
    "verify data/train@4": "a shard of 'data/train@4'",
    "count -": "only files are read",
    "count /dev/null": "a pipe or a device",
    "count run/checkpoint --split train": "--split is for TFDS folders",
    "count tfds --split dev": "has no split 'dev'",
    "count run/model-*": "several checkpoints",
    "count plain.gz v1.tfrecord": "name one kind at a time",
    "count plain.gz lines-gzip": "looks like Examples in JSON Lines, but other files",
    "count data saved": "'saved' is a saved dataset; name it alone",
    "count .": "both TFRecords and a checkpoint",
    "count tfds/toy/1.0.0/features.json plain.gz": "name only those",
    "count nowhere://a/b": "nowhere",
    "count data --storage-option anon": "KEY=VALUE",
    "head run --images a.png": "this is a checkpoint",
    "head data -n -1": "See `feedline head --help`",
    "inspect": "Missing argument",
    "peek data": "No such command 'peek'",
}


@pytest.mark.parametrize("line", MISUSES)
def test_wrong_use_exits_with_2_and_says_why(line, everything, monkeypatch):
    monkeypatch.chdir(everything)
    result = run(*line.split(), status=2)
    assert result.out == ""
    assert MISUSES[line] in result.err


def test_help_and_version():
    assert run("--version").out == f"feedline {fl.__version__}\n"
    assert run(status=2).out == run("--help").out
    assert "--skip-damaged" in run("convert", "-h").out


def test_a_failure_is_json_too_except_among_heads_records():
    assert "No files match" in run("count", "none", "--json", status=2).json["error"]["message"]
    assert run("head", "none", "--json", status=2).out == ""


@pytest.mark.parametrize(
    ("data", "status", "words"),
    [
        (b"a,b\n1,2\n", 2, "looks like text"),
        (gzip.compress(b"a,b\n1,2\n", mtime=0), 2, "looks like text"),
        (b"PAR1\x00\x01", 1, "no Parquet file"),
        (b"version https://git-lfs.github.com/spec/v1\n", 2, "git lfs pull"),
        (b'{"label": 1}\n', 1, "the field 'label' is unknown"),
        (bytes(100), 1, "zeros"),
        (bytes(range(100, 250)), 1, "does not match its checksum"),
        (b"\x1f\x8b\x08", 1, "cut short"),
    ],
    ids=["csv", "gzip csv", "parquet", "pointer", "json", "zeros", "noise", "cut gzip"],
)
def test_other_contents_are_named(data, status, words):
    Path("file").write_bytes(data)
    for command in COMMANDS:
        assert words in run(command, "file", status=status).err


def test_a_folders_bystanders_are_passed_over_but_not_its_damaged_shards():
    paths = write_shards()
    Path("data/README").write_text("Some data.")
    Path("data/_SUCCESS").touch()
    Path("data/stats.pb").write_bytes(b"\x08\x96\x01")
    Path(f"{paths[0]}.index").write_text("0 48\n")
    os.mkfifo("data/pipe")
    result = run("count", "data")
    assert result.out == "12\n"
    assert "'README', '_SUCCESS', 'stats.pb' and 1 more" in result.err
    assert run("count", paths[0]).out == "4\n"

    damage(paths[0], 3)
    Path(paths[1]).write_text("<html>Access denied</html>")
    problems = run("verify", "data", "--json", status=1).json["problems"]
    assert [problem["path"] for problem in problems] == paths[:2]


def test_archives_and_stores(s3):
    write_shards()
    with zipfile.ZipFile("all.zip", "w") as archive:
        for path in Path("data").iterdir():
            archive.write(path)
    for url in ("zip://data/train-*::all.zip", "zip://data::all.zip"):
        assert run("count", url).out == "12\n"

    flags = [f"--storage-option={key}={value}" for key, value in s3.items()]
    run("convert", "data", "s3://data/cli/part@2.gz", *flags)
    assert run("count", "s3://data/cli", *flags).out == "12\n"
    assert "exists" in run("convert", "data", "s3://data/cli/part@2.gz", *flags, status=2).err
    fsspec.filesystem("s3", **s3).rm("data/cli/part-00001-of-00002.gz")
    assert "is missing" in run("verify", "s3://data/cli/part-*", *flags, status=1).out


# inspect


def test_inspect_gives_figures_and_a_dict_that_parses_the_file():
    odd = "it's \"[bold]é\\\x1b"
    records = [
        {"label": n, "box": np.ones(4, "float32"), "ids": np.arange(n % 3), odd: b"x"}
        | ({"rare": "yes"} if n == 3 else {})
        for n in range(8)
    ]
    path = write_records("a", map(fl.serialize_example, records), "GZIP")
    report = run("inspect", path, "--json").json
    assert (report["compression"], report["bytes"]) == ("gzip", os.path.getsize(path))
    assert (report["payload"], report["sampled"], report["count"]) == ("example", 8, 8)
    assert [list(feature.values()) for feature in report["features"]] == [
        ["box", "float32", [4], 4, 4, 8],
        ["ids", "int64", [None], 0, 2, 8],
        [odd, "string", [], 1, 1, 8],
        ["label", "int64", [], 1, 1, 8],
        ["rare", "string", [], 1, 1, 1],
    ]
    text = run("inspect", path).out
    assert "Features, in all 8 records:" in text
    assert "rare\tstring\t[]\t1\t12.5% (1)\n" in text

    features = pasted(path)["features"]
    assert features == fl.infer_features(path)
    [batch] = fl.TFRecordDataset(path).batch(8).parse_example(features)
    assert batch["label"].tolist() == list(range(8))


def test_the_dict_also_fits_the_records_after_the_sample(monkeypatch):
    records = [{"same": 1, "goes": 1, "grows": 1, "turns": 1}] * 20
    records.append({"same": 1, "grows": [1, 2], "turns": "text", "new": 1})
    path = write_records("a", map(fl.serialize_example, records))
    assert pasted(path, "-n", 10)["features"] == {
        "same": fl.FixedLenFeature([], "int64"),
        "goes": fl.VarLenFeature("int64"),
        "grows": fl.VarLenFeature("int64"),
    }
    assert "Features, in 10 records:" in run("inspect", path, "-n", 10).out

    monkeypatch.setattr("feedline.cli.commands.inspecting._SMALL_BYTES", {False: 0})
    report = run("inspect", path, "-n", 10, "--json").json
    assert (report["sampled"], report["count"]) == (10, None)
    report = run("inspect", path, "--all", "--json").json
    assert (report["sampled"], report["count"]) == (21, 21)
    dtypes = {feature["name"]: feature["dtype"] for feature in report["features"]}
    assert (dtypes["new"], dtypes["turns"]) == ("int64", "int64|string")
    assert "turns" not in report["code"]


def test_inspect_describes_sequence_examples():
    records = [
        fl.serialize_sequence_example({"id": n}, {"xy": np.ones((n + 1, 2)), "id": [[1], [1, 2]]})
        for n in range(3)
    ]
    names = pasted(write_records("a", records))
    context, lists, _ = fl.parse_sequence_example(
        records, names["context_features"], names["sequence_features"]
    )
    assert (context["id"].tolist(), lists["xy"].shape) == ([0, 1, 2], (3, 3, 2))
    assert run("head", "a", "--json").lines[0] == {
        "id": [0],
        "feature_lists/id": [[1], [1, 2]],
        "xy": [[1.0, 1.0]],
    }


def test_other_messages_are_raw_records():
    list_of_examples = delimited(1, examples(1)[0]) * 2
    report = run("inspect", write_records("a", [b"\xffabc", list_of_examples]), "--json").json
    assert (report["payload"], report["code"], report["min_record_bytes"]) == ("raw", None, 4)
    report = run("inspect", write_records("b", [*examples(3), b"\xff"]), "--json").json
    assert (report["payload"], report["not_examples"]) == ("example", 1)


def test_inspect_shows_what_it_can_of_a_damaged_file():
    damage(write_records("a", examples(5)), 2 * FRAME_BYTES + 20)
    result = run("inspect", "a", status=1)
    assert "features = {" in result.out
    assert result.err.count("record 2 of 'a', at byte 96") == 1


def test_inspect_lists_tensors_splits_and_leaves(everything, monkeypatch):
    monkeypatch.chdir(everything)
    for path, format in (("run", "v2"), ("v1.tfrecord", "v1"), ("safe.bin", "safetensors")):
        report = run("inspect", path, "--json").json
        assert (report["format"], report["values"]) == (format, 26)
        assert "dense/kernel\tfloat32\t[4, 5]\n" in run("inspect", path).out
    assert run("inspect", "run", "--json").json["files"][0]["path"].endswith("model-2.index")
    assert "model-2.index" in run("verify", "run").out

    assert run("inspect", "tfds", "--json").json["splits"] == [
        {"name": "train", "shards": 3, "declared": 10},
        {"name": "test", "shards": 1, "declared": 2},
    ]
    assert run("count", "tfds", "--json").json["splits"] == {"train": 10, "test": 2}
    assert run("head", "tfds", "--split", "train[3:5]", "--json").lines == [{"n": [3]}, {"n": [4]}]

    report = run("inspect", "saved", "--json").json
    assert report["compression"] == "snappy"
    assert report["leaves"] == [{"name": "", "dtype": "int64", "shape": [], "layout": "dense"}]
    assert len(pasted("saved")["dataset"]) == 9


# head


def test_head_cuts_long_values_and_its_json_is_whole():
    noise = np.random.default_rng(0).bytes(5000)
    floats = np.array([0.1, np.nan, np.inf, -np.inf, 7.0385307e-26], "float32")
    record = {
        "ids": np.arange(1000),
        "text": "é" * 1000,
        "blobs": [noise, b"NaN"],
        "floats": floats,
        "edge": [-(2**63), 2**63 - 1],
        "image": png("red"),
    }
    path = write_records("a", [fl.serialize_example(record), b"plain", b"\xff"])
    text = run("head", path).out
    assert "ids\tint64[1000]\t[0, 1, 2, 3, 4, 5, 6, 7, ... 992 more]\n" in text
    assert "(1,000 characters)" in text and "(5,000 bytes)" in text and "<PNG image, " in text
    assert len(text) < 800

    whole, *raw = run("head", path, "--json").lines
    assert raw == ["plain", {"base64": "/w=="}]
    assert (whole["ids"], whole["text"]) == (list(range(1000)), ["é" * 1000])
    assert whole["blobs"] == [{"base64": base64.b64encode(noise).decode()}, "NaN"]
    assert whole["edge"] == record["edge"]
    assert whole["floats"][:4] == [0.1, *({"float": x} for x in ("NaN", "Infinity", "-Infinity"))]
    assert np.float32(whole["floats"][4]) == floats[4]


def test_head_crosses_files_and_stops_at_damage():
    paths = write_shards()
    assert [line["n"] for line in run("head", "data", "-n", 6, "--json").lines] == [
        [n] for n in range(6)
    ]
    assert run("head", "data", "-n", 0).out == ""
    damage(paths[1], FRAME_BYTES + 20)
    assert len(run("head", "data", "--json").lines) == 5
    result = run("head", "data", "-n", 9, "--json", status=1)
    assert len(result.lines) == 5
    assert f"record 1 of {paths[1]!r}" in result.err


def test_head_of_every_kind_of_leaf():
    Pair = collections.namedtuple("Pair", "left right")
    element = {
        "sparse": fl.SparseTensor([[1]], [2.5], [3]),
        "ragged": fl.RaggedTensor(np.array([1, 2, 3]), [0, 1, 3]),
        "pair": Pair(np.complex64(1 + 2j), (np.float16("inf"), "text")),
        "matrix": np.eye(2, dtype=bool),
    }
    fl.Dataset.from_tensors(element).save("saved")
    assert run("head", "saved", "--json").json == {
        "sparse": {"sparse": {"indices": [[1]], "values": [2.5], "dense_shape": [3]}},
        "ragged": [[1], [2, 3]],
        "pair": {"left": {"complex": [1, 2]}, "right": [{"float": "Infinity"}, "text"]},
        "matrix": [[True, False], [False, True]],
    }
    text = run("head", "saved").out
    assert "ragged\tint64[2, ?]\t[[1], [2, 3]]\n" in text
    assert "pair/right/1\tstring\t'text'\n" in text
    assert "ragged\tragged int64" in run("inspect", "saved").out


def test_head_of_a_checkpoint():
    tensors = {
        "a": np.arange(60).reshape(10, 2, 3),
        "b": np.array([1.5, np.nan], ml_dtypes.bfloat16),
        "c": np.zeros((0, 3)),
        "d": b"text",
    }
    fl.checkpoint.save("model", tensors)
    assert run("head", "model").out.splitlines() == [
        "a\tint64[10, 2, 3]\t[0, 1, 2, 3, 4, 5, 6, 7, ... 52 more]",
        "b\tbfloat16[2]\t[1.5, nan]",
        "c\tfloat64[0, 3]\t[]",
        "d\tstring\t'text'",
    ]
    values = [line["value"] for line in run("head", "model", "--json").lines]
    assert values == [tensors["a"].tolist(), [1.5, {"float": "NaN"}], [], "text"]
    assert run("verify", "model").out == "ok: 4 tensors in 2 files\n"


def colors_in(path):
    with Image.open(path) as sheet:
        return {color for _, color in sheet.getcolors(1 << 16)}


def test_contact_sheets():
    red, green, blue = (255, 0, 0), (0, 255, 0), (0, 0, 255)
    records = [{"image": png(red), "label": 1}, {"image": [png(green), png(blue, (400, 30))]}]
    path = write_records("a", map(fl.serialize_example, records))
    result = run("head", path, "--images", "sheet.png", "--json")
    assert len(result.lines) == 2 and "drew 3 images" in result.err
    assert {red, green, blue} <= colors_in("sheet.png")
    with Image.open("sheet.png") as sheet:
        assert np.asarray(sheet.convert("L"))[200:].min() < 100  # the captions
    run("head", path, "-n", 1, "--images", "sheet.png")
    assert green not in colors_in("sheet.png")

    fl.Dataset.from_tensors(np.full((2, 9, 9, 3), blue, "uint8")).save("saved")
    assert "drew 2 images" in run("head", "saved", "--images", "sheet.png").err
    assert blue in colors_in("sheet.png")

    write_records("cut", [png(red), png(green)[:50]])
    assert "#1" in run("head", "cut", "--images", "sheet.png", status=1).err
    assert red in colors_in("sheet.png")


def test_a_contact_sheet_that_cannot_be_drawn_changes_nothing(monkeypatch):
    write_records("data.png", [png("red")])
    write_records("plain", examples(2))
    before = snapshot()
    assert "no image" in run("head", "plain", "--images", "a.png", status=2).err
    assert "no PNG image" in run("head", "data.png", "--images", "data.png", status=2).err
    assert ".png file" in run("head", "data.png", "--images", "plain", status=2).err
    assert "No such file" in run("head", "data.png", "--images", "none/a.png", status=2).err
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert "in a clone" in run("head", "data.png", "--images", "a.png", status=2).err
    assert "<PNG image" in run("head", "data.png").out
    assert snapshot() == before


# Iterator files


class Toucher:
    """Leaves a trace when it is unpickled."""

    def __call__(self, n):
        return n

    def __reduce__(self):
        return eval, ("open('ran', 'w').close() or abs",)


def test_an_iterator_files_code_runs_only_when_allowed():
    with iter(fl.Dataset.range(10).map(Toucher()).batch(2)) as iterator:
        next(iterator)
        iterator.save("job")
        state = iterator.state_dict()
    report = run("inspect", "job", "--json").json
    assert (report["kind"], report["state"]) == ("iterator", state)
    assert [stage["op"] for stage in report["pipeline"]] == ["range", "map", "batch"]
    assert "pickled code: Toucher in map" in run("inspect", "job").out
    assert run("verify", "job").out == "ok: 1 file\n"
    assert "--allow-code" in run("head", "job", status=2).err
    assert "no records" in run("count", "job", status=2).err
    assert "an iterator file" in run("convert", "job", "out", status=2).err
    assert os.listdir() == ["job"]

    assert run("head", "job", "-n", 2, "--json", "--allow-code").lines == [[2, 3], [4, 5]]
    assert Path("ran").exists()
    damage("job", 40)
    for command in ("inspect", "head", "verify"):
        assert "'job' is damaged" in run(command, "job", status=1).err


def test_a_variant_shows_its_files_and_hides_its_credentials():
    records = fl.TFRecordDataset(write_records("a", [b"x"]), storage_options={"key": "hush"})
    Path("variant").write_bytes(records.take(7).to_variant())
    text = run("inspect", "variant").out + run("inspect", "variant", "--json").out
    assert "paths=['a']" in text and "count=7" in text and "hush" not in text
    assert run("head", "variant", "--json").lines == ["x"]


# count and verify


def places(*arguments):
    report = run("verify", *arguments, "--json", status=1).json
    assert not report["ok"]
    return [(p["path"], p["offset"], p["tensor"] or p["record"]) for p in report["problems"]]


def test_verify_goes_on_and_lists_each_damage():
    paths = write_shards(counts=(5,) * 6)
    damage(paths[0], FRAME_BYTES + 20)
    damage(paths[0], 4 * FRAME_BYTES - 1)
    damage(paths[1], 2 * FRAME_BYTES)
    os.truncate(paths[2], 3 * FRAME_BYTES + 5)
    os.unlink(paths[4])
    expected = [
        (paths[0], 48, 1),
        (paths[0], 144, 3),
        (paths[1], 96, 2),
        (paths[2], 144, 3),
        (paths[4], None, None),
    ]
    for given in ("data", "data/train-*", "data/train@6"):
        assert places(given) == expected
    lines = run("verify", "data", status=1).out.splitlines()
    assert lines[1] == f"{paths[0]}\t48\t1\tits data does not match its checksum."
    assert lines[-1] == "damaged: 4 of 6 files; 18 records can be read"
    assert run("verify", paths[3]).out == "ok: 5 records in 1 file\n"


@pytest.mark.parametrize("compression", [None, "GZIP", "ZLIB"])
def test_verify_notices_a_change_or_a_cut_anywhere(compression):
    data = Path(write_records("a", examples(2), compression)).read_bytes()
    # No checksum covers a gzip header's time and system.
    for at in range(10 if compression == "GZIP" else 0, len(data), 5):
        Path("a").write_bytes(data[:at] + bytes([data[at] ^ 0xFF]) + data[at + 1 :])
        run("verify", "a", status=1)
        Path("a").write_bytes(data[: at + 2])
        run("verify", "a", status=0 if at + 2 >= len(data) else 1)


@pytest.mark.parametrize(
    ("names", "lacking"),
    [
        (["a-00001-of-00002.gz", "a-00002-of-00002.gz"], []),
        (["a-00001-of-00003.gz", "a-00003-of-00003.gz"], ["a-00002-of-00003.gz"]),
        (["a-00001-of-00002"], ["a-00000-of-00002"]),
        (["a_00_of_02.tfrec", "b_01_of_02.tfrec"], ["a_01_of_02.tfrec", "b_00_of_02.tfrec"]),
    ],
    ids=["from 1", "from 1 with a gap", "the first", "two sets"],
)
def test_missing_shards(names, lacking):
    for name in names:
        write_records(name, [b"x"])
    report = run("verify", "*", "--json", status=bool(lacking)).json
    assert [problem["path"] for problem in report["problems"]] == lacking
    result = run("count", "*", status=bool(lacking))
    assert result.out == ("" if lacking else f"{len(names)}\n")
    assert ("is missing" in result.err) == bool(lacking)


def test_a_long_list_of_damage_is_cut():
    Path("a").write_text(LINE % 0 + "oops\n" * 150)
    report = run("verify", "a", "--json", status=1).json
    assert (report["count"], len(report["problems"]), report["problem_count"]) == (1, 100, 150)
    assert "line 2 of 'a'" in report["problems"][0]["message"]
    assert "50 more problems" in run("verify", "a", status=1).out


def test_count_prints_no_number_for_damaged_data():
    damage(write_records("a", examples(5)), 20)
    result = run("count", "a", status=1)
    assert result.out == "" and "4 records can be read" in result.err
    assert run("count", "a", "--quick").out == "5\n"
    os.truncate("a", 100)
    assert run("count", "a", "--quick", "--json", status=1).json["count"] == 2


def test_verify_holds_folders_to_what_they_declare():
    numbered(Path("tfds"))
    short, gone = (f"tfds/toy-train.tfrecord-0000{n}-of-00003" for n in (0, 2))
    write_records(short, examples(1))
    os.unlink(gone)
    assert places("tfds") == [(short, None, 1), (gone, None, None)]
    run("verify", "tfds", "--split", "test")
    Path("tfds/features.json").write_text("{")
    assert places("tfds", "--split", "test") == [("tfds/features.json", None, None)]

    fl.Dataset.range(9).save("saved", shard_func=lambda n: n % 3)
    first, second, _ = sorted(map(str, Path().glob("saved/*/*/*.snapshot")))
    damage(first, 14)
    os.unlink(second)
    assert places("saved") == [(first, 0, 0), (second, None, None)]
    assert "is missing" in run("inspect", "saved", status=1).err


def test_verify_counts_the_elements_of_a_folder_that_tensorflow_saved():
    fl.Dataset.range(9).save("saved", shard_func=lambda n: n % 3)
    next(Path().glob("saved/*/feedline.json")).unlink()
    assert run("count", "saved").out == "9\n"
    next(Path().glob("saved/*/*/*.snapshot")).unlink()
    assert "has 6 elements, but was saved with 9" in run("verify", "saved", status=1).out


def test_verify_names_each_damaged_tensor():
    fl.checkpoint.save("model", weights())
    data = os.path.abspath("model.data-00000-of-00001")
    damage(data, 119)  # the kernel's last value
    damage(data, 121)
    assert places("model") == [(data, 40, "dense/kernel"), (data, 120, "step")]
    damage("model.index", 10)
    assert places("model") == [(os.path.abspath("model.index"), None, None)]
    os.truncate("model.index", 10)
    assert places("model") == [(os.path.abspath("model.index"), None, None)]
    os.unlink("model.index")
    assert "its index" in run("verify", "model", status=1).err


@pytest.mark.parametrize("command", ["count", "inspect"])
def test_a_checkpoint_with_too_little_data_is_damaged(command):
    fl.checkpoint.save("model", weights())
    os.truncate("model.data-00000-of-00001", 50)
    assert run(command, "model", status=1).err.count("it is cut short, at 50 bytes") == 1
    os.unlink("model.data-00000-of-00001")
    result = run(command, "model", status=1)
    assert result.err.count("is missing") == 1
    assert "dense/kernel" in result.out if command == "inspect" else not result.out


def test_a_cut_checkpoint_is_measured_by_its_last_values():
    fl.checkpoint.save("model", {"y": np.arange(10), "z": np.arange(90), "empty": np.zeros(0)})
    os.truncate("model.data-00000-of-00001", 50)
    [problem] = run("inspect", "model", "--json", status=1).json["problems"]
    assert (problem["tensor"], problem["offset"]) == ("z", 80)
    assert "at 50 bytes of 800" in problem["message"]


def test_verify_goes_on_past_a_missing_v1_shard():
    for shard in (0, 2):
        with fl.checkpoint.TensorSliceWriter(f"m-0000{shard}-of-00003") as writer:
            writer.add("split", [3], f"{shard},1", [1.0])
            writer.add(f"whole{shard}", [2], None, [1, 2])
    report = run("verify", "m", "--json", status=1).json
    assert report["count"] == 2
    gone, hole = (problem["message"] for problem in report["problems"])
    assert "m-00001-of-00003' is missing" in gone and "was not saved" in hole
    assert "is missing" in run("count", "m", status=1).err


# Untrusted text


def test_control_characters_never_reach_the_output():
    nasty = "\x1b[2J\x07\x7f\x9b\u202e\r[/bold]"
    record = fl.serialize_example({nasty: nasty})
    write_records(nasty.replace("/", ""), [record])
    write_records(os.fsdecode(b"\xff\n"), [record, nasty.encode()])
    damage(write_records("\x1b]0;cut", [record]), 20)
    fl.checkpoint.save("models/\x1b[1m", {nasty: nasty})
    for paths in (["[!m]*"], ["models"], [nasty], [f"-{nasty}"]):
        for command in COMMANDS:
            for flags in ([], ["--json"], ["-n", 9] * (command == "head")):
                result = run(command, *paths, *flags, status=None)
                assert re.sub("[\t\n]", "", result.out + result.err).isprintable()
    assert "\\x1b[2J\\x07\\x7f\\x9b\\u202e\\r[/bold]\tstring" in run("inspect", "models").out
    assert run("head", "models", "--json").json["name"] == nasty


# The manual, and real files


def test_the_manuals_examples_run():
    manual = (Path(__file__).parents[2] / "docs" / "cli.md").read_text()
    blocks = re.findall(r"```(python|sh|text)\n(.*?)```", manual, re.DOTALL)
    assert len(blocks) > 5
    for language, block in blocks:
        if language == "python":
            exec(block, {})
        elif language == "sh":
            printed = ""
            for line in block.splitlines():
                program, *arguments = shlex.split(line, comments=True)
                assert program == "feedline"
                printed = run(*arguments, status=int("# exits with 1" in line)).out
        else:
            assert block.split() == printed.split()


CORPUS = Path(os.environ.get("FEEDLINE_CORPUS", os.devnull))
MANIFEST = json.loads((CORPUS / "manifest.json").read_text()) if CORPUS.is_dir() else []


@pytest.mark.parametrize("entry", MANIFEST, ids=[entry["name"] for entry in MANIFEST])
def test_real_files(entry):
    path, kind, expected = CORPUS / entry["path"], entry["kind"], entry["expect"]
    if kind == "csv":
        for command in COMMANDS:
            assert "looks like text" in run(command, path, status=2).err
        return
    count = expected.get("records") or expected.get("count") or sum(expected["splits"].values())
    status = int(entry["name"] == "octo-bridge")  # its shards were cut short
    for command in ("count", "verify", "inspect"):
        report = run(command, path, "--json", status=status).json
        assert (report["kind"], report["count"]) == (kind.partition("_")[0], count)
    assert len(run("head", path, "-n", 1, "--json").lines) == 1
    assert run("head", path, "-n", 1).out
    if kind == "tfrecord":
        assert report["payload"] == expected["payload"].replace("other", "raw")
    if expected.get("payload") == "example":
        assert list(fl.TFRecordDataset(path).batch(count).parse_example(pasted(path)["features"]))
        run("convert", path, "a.jsonl")
        run("convert", "a.jsonl", "back")
        assert run("head", "back", "-n", count, "--json") == run(
            "head", path, "-n", count, "--json"
        )
