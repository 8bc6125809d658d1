"""Finding and reading TFRecord files, whole and damaged."""

import gzip
import json
import os
import pickle
import zlib

import numpy as np
import pytest
from common import FIXTURES, flip, frame, header, outcomes, run_python, values, write

import feedline as fl

RECORDS = [b"first", b"", b"the third record"]
OFFSETS = [0, 21, 37, 69]
COMPRESSORS = {"": bytes, "GZIP": gzip.compress, "ZLIB": zlib.compress}


def read(*args, **kwargs):
    return outcomes(fl.TFRecordDataset(*args, **kwargs), convert=bytes)


@pytest.mark.parametrize("name", ["plain", "gzip", "zlib"])
def test_files_that_tensorflow_wrote(name):
    expected = [
        bytes.fromhex(r) for r in json.loads((FIXTURES / "parsed.json").read_text())["records"]
    ]
    path = FIXTURES / f"{name}.tfrecord"
    assert read(path) == read(path, "" if name == "plain" else name) == expected


@pytest.mark.parametrize("compression", ["", "GZIP"])
@pytest.mark.parametrize("buffer_size", [None, 1, 100, 1 << 20])
def test_records_of_all_sizes(tmp_path, compression, buffer_size):
    rng = np.random.default_rng(0)
    sizes = [0, 3, 20_000, 5, 16_383, 16_384, 300_000, 300_000, 1, 9_000_000, *[900] * 700, 40_000]
    records = [rng.bytes(size // 50) * 50 + b"x" * (size % 50) for size in sizes]
    with fl.TFRecordWriter(tmp_path / "f", compression) as writer:
        for record in records:
            writer.write(record)
    dataset = fl.TFRecordDataset(tmp_path / "f", buffer_size=buffer_size)
    assert list(dataset) == records
    assert sorted(dataset.shuffle(5)) == sorted(records)
    for count in (1, 3, 7, 10, 500):
        assert next(iter(dataset.skip(count))) == records[count]


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
def test_records_span_members_and_empty_members(tmp_path, compression):
    data = frame(*RECORDS)
    members = [b"", data[:7], b"", data[7:40], data[40:], b""]
    path = write(tmp_path / "f", b"".join(map(COMPRESSORS[compression], members)))
    assert read(path) == RECORDS


@pytest.mark.parametrize("length", [0x8B1F, 0x9C78])
def test_a_plain_file_that_starts_like_a_compressed_one(tmp_path, length):
    assert read(write(tmp_path / "f", frame(b"x" * length))) == [b"x" * length]


@pytest.mark.parametrize("compression", [None, "", "GZIP", "ZLIB"])
def test_an_empty_file_is_an_empty_dataset(tmp_path, compression):
    assert read(write(tmp_path / "f", b""), compression) == []


class TestFilenames:
    @pytest.fixture(autouse=True)
    def files(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        for name in ["b", "a", "[ab]", "s-00000-of-00002", "s-00001-of-00002"]:
            write(tmp_path / name, frame(name.encode(), name.encode().upper()))
        (tmp_path / "c").mkdir()

    def test_globs_are_sorted_and_lists_are_not(self, tmp_path):
        assert read("?") == [b"a", b"A", b"b", b"B"]
        assert (
            read([b"b", tmp_path / "a"]) == read(np.array(["b", "a"])) == [b"b", b"B", b"a", b"A"]
        )
        assert read([]) == []

    def test_an_existing_path_is_no_glob(self):
        assert read("[ab]") == [b"[ab]", b"[AB]"]

    def test_shards(self):
        assert read("s@2") == read("s-*")
        assert len(read("s@2")) == 4
        with pytest.raises(FileNotFoundError, match="No files match 's-00000-of-00003'"):
            read("s@3")

    @pytest.mark.parametrize("pattern", ["missing", "x*", ["a", "missing"]])
    def test_no_match(self, pattern):
        with pytest.raises(FileNotFoundError, match="No files match"):
            fl.TFRecordDataset(pattern)

    def test_folders_and_pipes_are_refused(self):
        with pytest.raises(IsADirectoryError, match=r"c/\*"):
            fl.TFRecordDataset("c")
        os.mkfifo("pipe")
        for pattern in ("pipe", "pip?"):
            with pytest.raises(OSError, match="not a regular file"):
                read(pattern)

    def test_a_dataset_of_paths(self):
        paths = fl.Dataset.from_tensor_slices(["b", "a"])
        assert read(paths) == [b"b", b"B", b"a", b"A"]
        assert read(paths, num_parallel_reads=2) == [b"b", b"a", b"B", b"A"]

    def test_a_path_that_is_none_fills_one_position(self):
        paths = fl.Dataset.range(3).map(lambda i: ["a", None, "b"][i])
        assert values(fl.TFRecordDataset(paths)) == [b"a", b"A", TypeError, b"b", b"B"]

    def test_a_missing_file_is_never_ignored_and_can_be_retried(self):
        paths = fl.Dataset.from_tensor_slices(["a", "late"])
        iterator = iter(fl.TFRecordDataset(paths).ignore_errors().prefetch(2))
        assert values(iterator, 2) == [b"a", b"A"]
        for _ in range(2):
            with pytest.raises(FileNotFoundError, match="late"):
                next(iterator)
        os.rename("b", "late")
        assert list(iterator) == [b"b", b"B"]


def test_parallel_reads_take_a_record_from_each_file_in_turn(tmp_path):
    lengths = [3, 0, 1, 4, 2]
    paths = [
        write(tmp_path / str(n), frame(*[b"%d%d" % (n, i) for i in range(length)]))
        for n, length in enumerate(lengths)
    ]
    assert b" ".join(read(paths, num_parallel_reads=2)) == b"00 01 20 02 30 40 31 41 32 33"
    assert read(paths, num_parallel_reads=fl.AUTOTUNE) == read(paths, num_parallel_reads=16)
    assert read(paths, num_parallel_reads=1) == read(paths)


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_a_cut_anywhere_is_raised_after_the_whole_records(tmp_path, compression):
    other = write(tmp_path / "other", frame(b"next file"))
    for size in set(range(1, OFFSETS[-1])) - set(OFFSETS):
        path = write(tmp_path / "f", COMPRESSORS[compression](frame(*RECORDS)[:size]))
        whole = sum(offset <= size for offset in OFFSETS[1:])
        *good, error, last = read([path, other])
        assert (good, last) == (RECORDS[:whole], b"next file")
        assert isinstance(error, fl.DataLossError)
        assert (error.path, error.offset, error.record) == (path, OFFSETS[whole], whole)
        assert "cut short" in str(error)


def test_a_flipped_bit_costs_its_record_or_the_rest_of_the_file(tmp_path):
    for at in range(OFFSETS[-1]):
        path = write(tmp_path / "f", flip(frame(*RECORDS), at))
        number = sum(offset <= at for offset in OFFSETS[1:])
        results = read(path)
        error = results.pop(number)
        assert (error.path, error.offset, error.record) == (path, OFFSETS[number], number)
        rest = [] if at - OFFSETS[number] < 12 else RECORDS[number + 1 :]
        assert results == RECORDS[:number] + rest


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
def test_a_compressed_stream_cut_anywhere_is_raised(tmp_path, compression):
    data = COMPRESSORS[compression](frame(*RECORDS))
    for size in range(1, len(data)):
        *good, error = read(write(tmp_path / "f", data[:size]))
        assert isinstance(error, fl.DataLossError)
        assert good == RECORDS[: error.record]
    assert good == RECORDS


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
@pytest.mark.parametrize("damage", [lambda d: flip(d, len(d) - 2), lambda d: d + b"junk"])
def test_a_bad_trailer_or_junk_loses_no_record(tmp_path, compression, damage):
    records = [b"%d" % i * 40 for i in range(2000)]
    *good, error = read(write(tmp_path / "f", damage(COMPRESSORS[compression](frame(*records)))))
    assert good == records
    assert f"the {compression} stream is broken" in str(error)


def test_records_before_a_broken_deflate_block_are_kept(tmp_path):
    compressor = zlib.compressobj(wbits=31)
    data = compressor.compress(frame(*RECORDS)) + compressor.flush(zlib.Z_FULL_FLUSH) + b"\xff" * 50
    *good, error = read(write(tmp_path / "f", data))
    assert good == RECORDS
    assert (error.record, error.offset) == (3, OFFSETS[3])


@pytest.mark.parametrize(
    ("data", "compression", "said"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", None, "Git LFS pointer"),
        (gzip.compress(frame(b"x"), mtime=0), "", "gzip data, but compression_type is ''"),
        (zlib.compress(frame(b"x")), "GZIP", "zlib data, but compression_type is 'GZIP'"),
        (frame(b"x"), "GZIP", "an uncompressed TFRecord file"),
        (b"id,label\n1,2\n3,4\n", None, "text, starting 'id,label"),
        (b"x^2 starts like a zlib stream", None, "text"),
        (b"a,b\n", None, "text"),
        (gzip.compress(b"id,label\n1,2\n3,4\n", mtime=0), None, "GZIP-compressed text"),
        (b"PAR1" + bytes(20), None, "Parquet"),
        (bytes(100), None, "zeros"),
    ],
)
def test_a_file_of_another_kind_says_what_it_looks_like(tmp_path, data, compression, said):
    [error] = read(write(tmp_path / "f", data), compression)
    assert isinstance(error, fl.DataLossError)
    assert said in str(error)


def test_a_claimed_length_is_not_allocated(tmp_path):
    for length in (2**31 - 1, 2**40, 2**64 - 1):
        write(tmp_path / f"plain{length}", header(length) + bytes(100))
        write(tmp_path / f"gzip{length}", gzip.compress(header(length) + bytes(100)))
    code = """
        import logging, resource, sys, feedline as fl
        iterator = iter(fl.TFRecordDataset(sys.argv[1] + "/*").ignore_errors())
        logging.getLogger("feedline").disabled = True
        if sys.platform == "linux":
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + 2**29, used + 2**29))
        print(list(iterator), iterator.errors_ignored)
    """
    assert run_python(code, tmp_path) == "[] 6\n"


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_a_record_over_the_limit_costs_only_itself(tmp_path, compression):
    path = write(tmp_path / "f", COMPRESSORS[compression](frame(b"a", b"b" * 101, b"c" * 100)))
    first, error, last = read(path, max_record_bytes=100)
    assert (first, last) == (b"a", b"c" * 100)
    assert "max_record_bytes" in str(error)


def test_a_file_that_shrinks_while_it_is_read(tmp_path):
    path = write(tmp_path / "f", frame(*[b"x" * 84] * 100))
    iterator = iter(fl.TFRecordDataset(path, buffer_size=88).ignore_errors())
    next(iterator)
    os.truncate(path, 5000)
    with pytest.raises(OSError, match="it had 10000 bytes, and has 5000"):
        list(iterator)


def test_errors_are_named_and_survive_pickling(tmp_path):
    [error] = read(write(tmp_path / "f", frame(b"abc")[:-1]), name="train")
    copy = pickle.loads(pickle.dumps(error))
    assert str(copy).startswith("TFRecordDataset 'train': record 0 of")
    assert (copy.path, copy.offset, copy.record) == (error.path, 0, 0)
