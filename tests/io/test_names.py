"""Globs, shard names and `~`."""

import errno
import glob
import itertools
import os

import pytest
from common import frame, write

import feedline as fl
from feedline.cli import main
from feedline.io.shard_set import ShardSet
from feedline.io.storage import Storage

PARTS = ["*", "**", "a", "?", "[ab]", ".*", "*.txt", "[[]x]", "link", "..", ""]


def test_local_globs_match_what_pythons_do(tmp_path, monkeypatch):
    for name in ("a/a/1.txt", "a/b", "a/.h/2.txt", "b/a", "[x]/3.txt", ".top", "4.txt"):
        (path := tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    monkeypatch.chdir(tmp_path / "root")
    os.symlink("a", "link")
    os.symlink("nowhere", "a/dangling.txt")
    patterns = ["/".join(p) for n in (1, 2, 3) for p in itertools.product(PARTS, repeat=n)]
    matched = 0
    for pattern in patterns:
        if pattern.startswith(("/", "..")) or "//" in pattern or "../.." in pattern:
            continue
        for spelled in (pattern, f"{os.getcwd()}/{pattern}")[: 1 + bool(pattern)]:
            # Before Python 3.13, `a/**` gives `a/` even if that is no folder.
            expected = sorted(filter(os.path.lexists, glob.glob(spelled, recursive=True)))
            assert sorted(Storage().glob(spelled, True)) == expected, spelled
            matched += bool(expected)
    assert matched > 500


@pytest.mark.parametrize("number", [errno.EACCES, errno.EIO, errno.ESTALE])
@pytest.mark.parametrize("pattern", ["*/*.txt", "**", "*/part.txt"])
def test_a_folder_that_cannot_be_listed(tmp_path, monkeypatch, pattern, number):
    for folder in ("mon", "tue", "lost+found"):
        (tmp_path / folder).mkdir()
    for folder in ("mon", "tue"):
        write(tmp_path / folder / "part.txt", b"line\n")
    broken = {"lost+found/": errno.EACCES}

    def failing(call):
        def wrapper(path, **options):
            for folder, code in broken.items():
                if folder in str(path):
                    raise OSError(code, os.strerror(code), path)
            return call(path, **options)

        return wrapper

    with monkeypatch.context() as patch:
        for name in ("scandir", "stat"):
            patch.setattr(os, name, failing(getattr(os, name)))
        assert len(list(fl.TextLineDataset(tmp_path / pattern))) == 2
        broken["tue/"] = number
        for make in (fl.TextLineDataset, fl.Dataset.list_files):
            with pytest.raises(OSError, match="tue") as raised:
                make(tmp_path / pattern)
            assert raised.value.errno == number


@pytest.mark.parametrize(
    ("given", "missing"),
    [
        (["a-00000-of-00003.gz", "a-00002-of-00003.gz"], ["a-00001-of-00003.gz"]),
        (["a_1_of_3", "a_3_of_3"], ["a_2_of_3"]),
        ([f"a.{n}-of-12" for n in range(12) if n != 3], ["a.3-of-12"]),
        (["m-00001-of-00002.safetensors"], ["m-00002-of-00002.safetensors"]),
    ],
)
def test_the_shards_that_a_set_lacks(tmp_path, monkeypatch, given, missing):
    monkeypatch.chdir(tmp_path)
    for name in given:
        write(tmp_path / name, b"")
    [shards] = ShardSet.all_of(given)
    assert shards.others(given, Storage()) == ([], missing)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(tmp_path)
    with fl.TFRecordWriter("~/one") as writer:
        writer.write(b"a")
    records = fl.TFRecordDataset("~/o*")
    records.write_tfrecords("~/part", 2)
    records.save("~/saved")
    iter(records).save("~/iterator")
    fl.checkpoint.save("~/model", {"step": 1})
    assert main(["convert", "~/one", "~/copy"]) == 0
    assert (home / "copy").read_bytes() == frame(b"a")
    for read in (
        fl.TFRecordDataset("~/part@2"),
        fl.TFRecordDataset(fl.Dataset.from_tensors("~/one")),
        fl.TFRecordDataset(fl.FileQueue("~/queue", "~/one").dataset()),
        fl.Dataset.load("~/saved"),
        fl.Iterator.load("~/iterator"),
        records.cache("~/cache"),
    ):
        assert list(read) == [b"a"]
    for command in ("count ~/saved", "inspect ~/model"):
        assert main(command.split()) == 0
    assert fl.checkpoint.load("~/model") == {"step": 1}
    assert os.listdir(tmp_path) == ["home"]


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_braces_expand_as_in_a_shell(tmp_path, scheme):
    for name in ("a-08", "a-09", "a-10", "b-09", "c{1,2}"):
        (tmp_path / name).write_text(name)

    def read(pattern):
        return b" ".join(fl.TextLineDataset(f"{scheme}{tmp_path}/{pattern}")).decode()

    assert read("a-{08..10}") == "a-08 a-09 a-10"
    assert read("{b,a}-0*") == "b-09 a-08 a-09"
    assert read("c{1,2}") == "c{1,2}"
    with pytest.raises(FileNotFoundError, match="a-11"):
        read("a-{08..11}")
    with pytest.raises(FileNotFoundError, match="stands for over"):
        read("a-{0..99999999999}")
