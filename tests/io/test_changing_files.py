"""A pass reads one version of each local file."""

import contextlib
import gzip
import os
import zipfile

import numpy as np
import pytest
from common import frame, write

import feedline as fl
from feedline.engine.cursors.sizing import block_sizes_from
from feedline.formats.records.tfrecord_reader import TFRecordFile
from feedline.io.stores.local import LocalStore

RECORDS = [b"old,%05d" % n + b"0" * 91 for n in range(3000)]
TEXT = b"".join(record + b"\n" for record in RECORDS)
SMALL = {"buffer_size": 1000}


def lines_in(data, reader):
    return data, lambda paths: reader(paths, **SMALL)


# Each is a file's contents, and its reader.
READERS = {
    "TFRecord": lines_in(frame(*RECORDS), fl.TFRecordDataset),
    "gzip": lines_in(gzip.compress(TEXT, 0), fl.TextLineDataset),
    "lines": lines_in(TEXT, fl.TextLineDataset),
    "fixed": (TEXT, lambda paths: fl.FixedLengthRecordDataset(paths, 101, **SMALL)),
    "CSV": (TEXT, lambda paths: fl.CsvDataset(paths, ["", ""], header=False, **SMALL)),
    "one at a time": (TEXT, lambda paths: fl.TextLineDataset(paths, num_parallel_reads=1)),
    "flat_map": (
        TEXT,
        lambda paths: fl.Dataset.list_files(paths, False).flat_map(fl.TextLineDataset),
    ),
    "global_shuffle": (frame(*RECORDS), lambda paths: fl.TFRecordDataset(paths).global_shuffle(0)),
}


def replace(path, data):
    os.replace(write(path.with_name("new"), data), path)


def write_over(path, data):
    before = path.stat().st_mtime_ns
    with open(path, "r+b") as file:
        file.write(data)
    os.utime(path, ns=(before, before + 1))  # the clock may not have ticked


def touch(path):
    os.utime(path, (1, 1))
    path.chmod(0o600)
    os.link(path, path.with_name(f"{path.name}.link"))


@pytest.fixture(params=READERS)
def two_files(request, tmp_path):
    """Two files' paths, their contents, and a dataset of them."""
    (data, reader), paths = READERS[request.param], [tmp_path / "a", tmp_path / "b"]
    return paths, data, reader([write(path, data) for path in paths]).ignore_errors()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda path, data: replace(path, data.replace(b"old", b"new")), "another file"),
        (lambda path, data: os.truncate(path, 0), "and has 0"),
        (lambda path, data: path.unlink(), "No (such file|files match)"),
    ],
)
def test_a_file_that_changes_before_its_turn(two_files, change, cause):
    paths, data, dataset = two_files
    expected, iterator = list(dataset.iterator(epoch=0)), dataset.iterator(epoch=0)
    seen = [next(iterator)]
    change(paths[1], data)
    for _ in range(2):
        with pytest.raises(OSError, match=cause) as raised:
            seen.extend(iterator)
        assert str(paths[1]) in str(raised.value)
    assert seen == expected[: len(seen)]


@pytest.mark.parametrize("more", [b"", b"\n" * 202])
def test_a_file_that_is_written_over_while_it_is_read(two_files, more):
    paths, data, dataset = two_files
    expected, iterator = list(dataset.iterator(epoch=0)), dataset.iterator(epoch=0)
    seen = [next(iterator)]
    write_over(paths[0], data.replace(b"old", b"new") + more)
    with pytest.raises(OSError, match="a' changed while it was being read: it was written over"):
        seen.extend(iterator)
    assert seen == expected[: len(seen)]


def interrupted(dataset, at):
    """An iterator whose cursors an interrupt has ended, and the elements that it gave."""
    calls = iter(range(1 << 30))

    def interrupt(*element):
        if next(calls) == at:
            raise KeyboardInterrupt
        return element[0] if len(element) == 1 else element

    iterator, seen = iter(dataset.map(interrupt)), []
    with contextlib.suppress(KeyboardInterrupt):
        seen.extend(iterator)
    return iterator, seen


def test_a_retry_finds_the_same_file_or_none(two_files):
    paths, data, dataset = two_files
    dataset = dataset.repeat(2)
    expected = list(dataset.iterator(epoch=0))
    iterator, seen = interrupted(dataset, 6500)
    os.rename(paths[0], paths[0].with_name("kept"))
    write(paths[0], data)
    with pytest.raises(OSError, match="another file"):
        seen.extend(iterator)
    os.replace(paths[0].with_name("kept"), paths[0])
    seen.extend(iterator)
    assert sorted(seen) == sorted(expected)


def test_a_touch_is_no_change(two_files):
    paths, _, dataset = two_files
    iterator, seen = interrupted(dataset, 500)
    touch(paths[0])
    seen.append(next(iterator))
    for path in paths:
        os.utime(path, (2, 2))
    assert sorted([*seen, *iterator]) == sorted(dataset)


def test_a_file_that_is_replaced_between_passes(two_files):
    paths, data, dataset = two_files
    iterator = iter(dataset.repeat(2))
    assert iterator.skip(6000) == 6000
    for path in paths:
        other = data.replace(b"old", b"new")
        replace(path, gzip.compress(TEXT.replace(b"old", b"new")) if data[0] == 0x1F else other)
        if data == frame(*RECORDS):
            replace(path, frame(*(record.replace(b"old", b"new") for record in RECORDS)))
    second = list(iterator)
    assert len(second) == 6000 and "old" not in str(second)
    assert sorted(dataset) == sorted(second)


def test_names_that_repeat_before_an_interleave_are_looked_at_again(tmp_path):
    write(tmp_path / "a", b"old\n")
    iterator = iter(fl.Dataset.list_files(tmp_path / "a").repeat(2).flat_map(fl.TextLineDataset))
    assert next(iterator) == b"old"
    replace(tmp_path / "a", b"a\n")
    assert list(iterator) == [b"a"]


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_files_that_grow_are_read_up_to_their_size_when_opened(tmp_path, scheme):
    paths = [write(tmp_path / name, TEXT) for name in "ab"]
    iterator = iter(fl.TextLineDataset([scheme + path for path in paths], buffer_size=1 << 16))
    seen = [next(iterator)]
    for path in paths:
        with open(path, "ab") as file:
            file.write(b"more\n")
    assert [*seen, *iterator] == [*RECORDS, *RECORDS, b"more"]


def test_where_inodes_are_unstable_only_contents_count(tmp_path, monkeypatch):
    assert LocalStore().keeps_identities(str(tmp_path))
    monkeypatch.setattr(LocalStore, "keeps_identities", lambda *_: False)
    dataset = fl.TextLineDataset(write(tmp_path / "a", TEXT))
    iterator, seen = interrupted(dataset, 500)
    replace(tmp_path / "a", TEXT)
    assert [*seen, *iterator] == RECORDS
    iterator, _ = interrupted(dataset, 500)
    replace(tmp_path / "a", TEXT.upper())
    with pytest.raises(OSError, match="written over"):
        list(iterator)


@pytest.mark.parametrize("format", ["v1", "v2", "safetensors"])
def test_a_checkpoint_may_be_touched_but_not_written_over(tmp_path, format):
    tensors = {name: np.zeros(100_000) for name in "abc"}
    fl.checkpoint.save(tmp_path / "model", tensors, format)
    fl.checkpoint.save(tmp_path / "later" / "model", tensors | {"b": np.ones(100_000)}, format)
    reader = fl.checkpoint.open(tmp_path / "model")
    for path in tmp_path.glob("model*"):
        os.utime(path, (1, 1))
    assert not reader["b"].any()
    for path in tmp_path.glob("model*"):
        write_over(path, (tmp_path / "later" / path.name).read_bytes())
    with pytest.raises(fl.DataLossError, match="was changed"):
        reader["b"]


def test_an_endless_run_does_not_remember_every_pass(tmp_path):
    iterator = iter(fl.TextLineDataset(write(tmp_path / "a", b"line\n")).repeat())
    assert iterator.skip(6000) == 6000
    assert len(iterator._iteration.status.files._family.alive) < 5000


@pytest.mark.parametrize(
    "arrange",
    [
        lambda lines: lines.repeat(2).concatenate(lines.repeat(2)),
        lambda lines: (
            fl.Dataset.zip(lines.repeat().batch(2), lines.repeat()).take(4).map(lambda _, b: b)
        ),
    ],
)
def test_two_repeats_of_one_file_are_separate_passes(tmp_path, arrange):
    with block_sizes_from(lambda: 1):
        iterator = iter(arrange(fl.TextLineDataset(write(tmp_path / "a", b"old\n"))))
        assert [next(iterator), next(iterator)] == [b"old"] * 2
        replace(tmp_path / "a", b"new\n")
        assert list(iterator) == [b"new"] * 2


def test_a_global_shuffle_of_a_file_that_grows_while_it_is_indexed(tmp_path, monkeypatch):
    path, find_ends = write(tmp_path / "a", frame(b"a", b"b")), TFRecordFile.find_ends

    def growing(file, count):
        with open(path, "ab") as end:
            end.write(frame(b"later"))
        return find_ends(file, count)

    monkeypatch.setattr(TFRecordFile, "find_ends", growing)
    assert sorted(fl.TFRecordDataset(path).global_shuffle(0)) == [b"a", b"b"]


@pytest.mark.parametrize("arrange", [lambda ds: ds, lambda ds: ds.global_shuffle(0)])
def test_an_archive_that_is_replaced_between_passes(tmp_path, arrange):
    def put(record):
        with zipfile.ZipFile(tmp_path / "new", "w") as archive:
            archive.writestr("part", frame(record, record))
        os.replace(tmp_path / "new", tmp_path / "all.zip")

    put(b"old")
    dataset = arrange(fl.TFRecordDataset(f"zip://*::{tmp_path}/all.zip"))
    unfinished = iter(dataset)
    assert next(unfinished) == b"old"
    put(b"new")
    assert list(dataset) == [b"new"] * 2
