"""`TFRecordWriter` and `serialize_example`."""

import gzip
import os
import tracemalloc
import zlib

import numpy as np
import pytest
from common import frame, run_python, start_python
from protobuf_by_hand import entry, example, feature

import feedline as fl
from feedline import _kernels


@pytest.mark.parametrize(
    ("compression", "inflate"),
    [(None, bytes), ("GZIP", gzip.decompress), ("ZLIB", zlib.decompress)],
)
def test_the_file_appears_whole_on_close(tmp_path, compression, inflate):
    with fl.TFRecordWriter(tmp_path / "f", compression) as writer:
        for record in (b"a", bytearray(b""), memoryview(b"cc"), "é"):
            writer.write(record)
        writer.flush()
        assert not (tmp_path / "f").exists()
    writer.close()
    assert inflate((tmp_path / "f").read_bytes()) == frame(b"a", b"", b"cc", "é".encode())
    assert os.listdir(tmp_path) == ["f"]
    with pytest.raises(ValueError, match="closed"):
        writer.write(b"late")


@pytest.mark.parametrize(("compression", "inflate"), [(None, bytes), ("GZIP", gzip.decompress)])
def test_a_large_record_is_written_without_a_copy(tmp_path, compression, inflate):
    records = [b"before", bytes(range(251)) * 70_000, b"after"]
    with fl.TFRecordWriter(tmp_path / "f", compression) as writer:
        tracemalloc.start()
        try:
            for record in records:
                writer.write(record)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert inflate((tmp_path / "f").read_bytes()) == b"".join(map(_kernels.frame_record, records))
    assert peak < len(records[1]) * 0.9


def test_an_exception_keeps_the_earlier_file(tmp_path):
    (tmp_path / "f").write_bytes(b"earlier")
    with (
        pytest.raises(TypeError, match="serialize_example"),
        fl.TFRecordWriter(tmp_path / "f") as w,
    ):
        w.write(bytes(3 << 20))
        w.write({"a": 1})
    assert os.listdir(tmp_path) == ["f"]
    assert (tmp_path / "f").read_bytes() == b"earlier"


def test_a_killed_writer_leaves_nothing_that_a_glob_finds(tmp_path):
    code = """
        import sys, feedline as fl
        writer = fl.TFRecordWriter(sys.argv[1])
        writer.write(bytes(3 << 20))
        print("written", flush=True)
        sys.stdin.read()
    """
    with start_python(code, tmp_path / "f") as process:
        assert process.stdout.readline() == "written\n"
        process.kill()
    with pytest.raises(FileNotFoundError):
        fl.TFRecordDataset(tmp_path / "*")


def test_a_failed_write_cannot_be_committed(tmp_path):
    code = """
        import resource, sys, feedline as fl
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        writer = fl.TFRecordWriter(sys.argv[1])
        for step in (lambda: writer.write(bytes(3 << 20)), writer.close):
            try:
                step()
            except OSError as error:
                print(sys.argv[1] in str(error))
    """
    assert run_python(code, tmp_path / "f") == "True\nTrue\n"
    assert os.listdir(tmp_path) == []


def test_a_dropped_writer_warns(tmp_path):
    with pytest.warns(RuntimeWarning, match="never closed"):
        fl.TFRecordWriter(tmp_path / "f").write(b"x")
    assert os.listdir(tmp_path) == []


def test_links_and_modes_are_kept(tmp_path):
    (tmp_path / "target").touch(0o600)
    (tmp_path / "link").symlink_to("target")
    with fl.TFRecordWriter(tmp_path / "link") as writer:
        writer.write(b"x")
    assert (tmp_path / "target").read_bytes() == frame(b"x")
    assert (tmp_path / "target").stat().st_mode & 0o777 == 0o600


def test_bad_destinations_fail_at_once(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing/f'"):
        fl.TFRecordWriter(tmp_path / "missing" / "f")
    with pytest.raises(IsADirectoryError):
        fl.TFRecordWriter(tmp_path)
    with pytest.raises(ValueError, match="'GZIP', 'ZLIB'"):
        fl.TFRecordWriter(tmp_path / "f", "lz4")


@pytest.mark.parametrize(
    ("value", "dtype", "stored"),
    [
        (-3, "int64", [-3]),
        (True, "int64", [1]),
        ((2**63 - 1, 0), "int64", [2**63 - 1, 0]),
        (np.arange(6, dtype=">u2").reshape(2, 3).T, "int64", [0, 3, 1, 4, 2, 5]),
        (np.zeros(0, np.int32), "int64", []),
        (0.5, "float32", [0.5]),
        ([1, 2.5, float("inf")], "float32", [1, 2.5, float("inf")]),
        (np.float16(2), "float32", [2]),
        ("é", "string", ["é".encode()]),
        ([b"a\0", "b"], "string", [b"a\0", b"b"]),
        ([[b"a\0"], [b""]], "string", [b"a\0", b""]),
        (np.array(["x", "yz"]), "string", [b"x", b"yz"]),
        (b"x" * 300, "string", [b"x" * 300]),
    ],
)
def test_values_are_serialized(value, dtype, stored):
    assert fl.serialize_example({"k": value}) == example(entry("k", feature(dtype, stored)))


def test_keys_are_sorted_and_untyped_values_have_no_kind():
    assert fl.serialize_example({"b": [], "a": None}) == example(entry("a", b""), entry("b", b""))


@pytest.mark.parametrize(
    "value",
    [2**63, 2**70, [2**63, -1], 1e39, 1j, [1, "a"], ["a", 1], [[1], [1, 2]], {"x": 1}, object()],
)
def test_values_that_would_be_lost_are_refused(value):
    with pytest.raises((TypeError, ValueError), match="feature 'k'"):
        fl.serialize_example({"k": value})


def test_a_with_block_ends_by_a_subclasss_close(tmp_path):
    class WithFooter(fl.TFRecordWriter):
        def close(self):
            self.write(b"footer")
            super().close()

    with WithFooter(tmp_path / "f") as writer:
        writer.write(b"a")
    assert list(fl.TFRecordDataset(tmp_path / "f")) == [b"a", b"footer"]


def test_a_url_of_a_folder_is_refused(tmp_path):
    with pytest.raises(IsADirectoryError), fl.TFRecordWriter(f"file://{tmp_path}") as writer:
        writer.write(b"a")
    assert not list(tmp_path.iterdir())
