"""The index beside TFRecord files."""

import gzip
import shutil

import pytest
from command_line import run
from common import flip, frame, values, write
from stores import Server
from tfds_by_hand import numbered

import feedline as fl

RECORDS = [b"%d" % n * (n % 7 + 1) for n in range(30)]


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "data").mkdir()
    for number in range(3):
        write(folder / f"t-{number}", frame(*RECORDS[10 * number :][:10]))
    return folder


def written(path, records):
    with fl.TFRecordWriter(path) as writer:
        for record in records:
            writer.write(record)
    return path


def test_an_index_gives_a_length_and_survives_a_copy(folder, tmp_path):
    write(folder / "z.gz", gzip.compress(frame(b"a", b"b")))
    write(folder / "z-empty", b"")
    assert fl.TFRecordDataset(folder / "*").cardinality() == fl.UNKNOWN_CARDINALITY
    assert fl.write_index(folder / "t-*") == 30
    assert fl.TFRecordDataset(folder / "*").cardinality() == fl.UNKNOWN_CARDINALITY
    assert fl.write_index(folder / "z*") == 2
    shutil.copytree(folder, tmp_path / "copy", copy_function=shutil.copyfile)
    for place in (folder / "*", tmp_path / "copy" / "**"):
        dataset = fl.TFRecordDataset(place)
        assert len(dataset) == 32 and list(dataset) == [*RECORDS, b"a", b"b"]
    assert len(fl.Dataset.list_files(folder / "*")) == 5


def test_a_global_shuffle_does_not_read_indexed_files_through(tmp_path):
    written(tmp_path / "a", [b"%04d" % n * 1000 for n in range(500)])
    url, options = f"watched://{tmp_path}/a", {"server": (server := Server())}
    assert fl.write_index(url, storage_options=options) == 500
    server.requests.clear()
    shuffled = fl.TFRecordDataset(url, storage_options=options).global_shuffle(0).take(3)
    first = list(shuffled)
    assert sum(stop - start for start, stop in server.requests) < 700_000
    shutil.rmtree(tmp_path / ".feedline-index")
    assert first == list(fl.TFRecordDataset(tmp_path / "a").global_shuffle(0).take(3))


def test_a_part_seeks_in_many_offsets_and_checks_those_that_it_takes(tmp_path):
    fl.write_index(written(tmp_path / "a", records := [b"%d" % n for n in range(8000)]))
    options = {"server": (server := Server())}
    part = fl.TFRecordDataset(f"watched://{tmp_path}/a", storage_options=options).part(8, 3)
    assert list(part) == records[3000:4000]
    assert sum(stop - start for start, stop in server.requests) < 30_000
    offsets = tmp_path / ".feedline-index" / "a.offsets"
    write(offsets, flip(offsets.read_bytes(), 40 + 8 * 3000))
    assert list(part) == records[3000:4000]


def test_indexing_again_reads_only_what_has_changed(folder):
    url, options = f"watched://{folder}/*", {"server": (server := Server())}
    fl.write_index(url, storage_options=options)
    size = len(data := frame(b"new" * 5000))
    write(folder / "t-1", data)
    server.requests.clear()
    assert fl.write_index(url, storage_options=options) == 21
    sizes = {size, *((folder / name).stat().st_size for name in ("t-0", "t-2"))}
    assert sizes & {stop for _, stop in server.requests} == {size}


@pytest.mark.parametrize("change", ["grown", "same size", "counts", "offsets", "version"])
def test_a_stale_or_damaged_index_is_not_used(change, folder, caplog):
    fl.write_index(folder / "*")
    counts, expected = folder / ".feedline-index" / "counts.json", RECORDS
    if change in ("grown", "same size"):
        new = [*RECORDS[:10], b"more"] if change == "grown" else RECORDS[9::-1]
        write(folder / "t-0", frame(*new))
        expected = new + RECORDS[10:]
    elif change == "offsets":
        offsets = counts.with_name("t-1.offsets")
        write(offsets, flip(offsets.read_bytes(), 60))
    else:
        old, new = ('"records": 10', '"records": 11') if change == "counts" else (": 1,", ": 2,")
        counts.write_text(counts.read_text().replace(old, new, 1))
    dataset = fl.TFRecordDataset(folder / "*")
    assert dataset.cardinality() == (30 if change == "offsets" else fl.UNKNOWN_CARDINALITY)
    assert sorted(x for at in range(4) for x in dataset.part(4, at)) == sorted(expected)
    assert sorted(dataset.global_shuffle(0)) == sorted(expected)
    assert caplog.text.count("so it is not used") == 1
    if change == "version":
        with pytest.raises(ValueError, match="has format version 2"):
            fl.write_index(folder / "*")
    else:
        assert fl.write_index(folder / "*") == len(dataset) == len(expected)


def test_a_change_that_the_samples_miss_is_an_error_that_cannot_be_ignored(tmp_path):
    edge, middle = [bytes(5000)], [b"a" * 10, b"b" * 90]
    fl.write_index(path := written(tmp_path / "a", edge + middle + edge))
    written(path, edge + middle[::-1] + edge)
    dataset = fl.TFRecordDataset(path)
    for stale in (dataset.part(2, 0), dataset.part(2, 1), dataset.global_shuffle(0)):
        with pytest.raises(OSError, match="do not lie where its index says"):
            list(stale.ignore_errors())


def test_damage_after_indexing_is_reported_as_damage(tmp_path):
    fl.write_index(path := written(tmp_path / "a", [bytes(5000)] * 6))
    write(path, flip(path.read_bytes(), 5016 * 2))
    parts = [values(fl.TFRecordDataset(path).part(3, at)) for at in range(3)]
    assert parts == [[bytes(5000)] * 2, [fl.DataLossError], [bytes(5000)] * 2]
    assert values(fl.TFRecordDataset(path).global_shuffle(0)).count(fl.DataLossError) == 1
    with pytest.raises(fl.DataLossError, match="record 2 of"):
        fl.write_index(path)


def test_a_state_says_that_an_index_has_come_or_gone(folder):
    def state_of(dataset):
        iterator = iter(dataset)
        next(iterator)
        return iterator.state_dict()

    whole = fl.TFRecordDataset(folder / "*")
    part, shuffled = whole.part(2, 0, seed=0), whole.global_shuffle(0)
    without, order, shuffling = state_of(part), list(shuffled.iterator(epoch=0)), state_of(shuffled)
    fl.write_index(folder / "*")
    with pytest.raises(fl.StateError, match="by their sizes, but they now have an index"):
        iter(part).load_state_dict(without)
    (iterator := iter(shuffled)).load_state_dict(shuffling)
    assert list(iterator) == order[1:]
    indexed = state_of(part)
    shutil.rmtree(folder / ".feedline-index")
    with pytest.raises(fl.StateError, match="index, which is now missing"):
        iter(part).load_state_dict(indexed)


def test_an_index_that_appears_does_not_change_a_running_deal(folder):
    part = fl.TFRecordDataset(folder / "*").part(2, 0).repeat(3)
    expected, iterator = list(part), iter(part)
    first = next(iterator)
    fl.write_index(folder / "*")
    assert [first, *iterator] == expected


def test_the_command(folder, tmp_path):
    assert run("index", folder / "t-*").out == "indexed 30 records in 3 files\n"
    assert len(fl.TFRecordDataset(folder / "*")) == 30
    assert [file["count"] for file in run("index", folder, "--json").json["files"]] == [10] * 3
    assert run("count", folder)[1:] == run("count", folder / "**")[1:] == ("30\n", "")
    assert run("verify", folder).err == ""

    write(folder / "t-1", frame(b"cut short")[:-1])
    assert "record 0 of" in run("index", folder, status=1).err
    lines = write(tmp_path / "a.jsonl", b'{"features": {"feature": {}}}\n')
    assert "only TFRecords and tars have an index" in run("index", lines, status=2).err


def test_the_command_indexes_tfds_folders_and_saved_datasets(tmp_path, cache_folder):
    fl.Dataset.range(20).map(lambda n: (n, n)).save(tmp_path / "saved")
    tfds = numbered(tmp_path / "tfds")
    run("index", tmp_path / "saved"), run("index", tfds)
    for dataset in (fl.Dataset.load(tmp_path / "saved"), fl.load_tfds(tfds)):
        parts = [repr(x) for at in range(7) for x in dataset.part(7, at)]
        assert parts == list(map(repr, dataset))
    assert not list(cache_folder.rglob("record-offsets"))
