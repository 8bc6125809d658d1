"""Reads that take only a slice's bytes, and so check no checksum."""

import os
import pickle
import shutil
import sys

import numpy as np
import pytest
from checkpoints_by_hand import same, sample, v2_entry, v2_header, write_bundle
from common import flip
from protobuf_by_hand import varint

import feedline as fl
from feedline import checkpoint as ck

FORMATS = ["v1", "v2", "safetensors"]
TABLE = sample("float32", (200, 20_000))


def on_url(path, server):
    reader = ck.open(f"watched://{path}", verify=False, storage_options={"server": server})
    server.requests.clear()
    return reader


def fetched(server):
    return sum(end - start for start, end in server.requests)


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize(
    ("format", "kind"),
    [*((format, "float32") for format in FORMATS), ("v1", "int16"), ("v2", "string")],
)
def test_any_slice_is_as_in_numpy(tmp_path, server, format, kind, is_remote):
    array = sample(kind, (3, 700, 20 if kind == "string" else 600))
    ck.save(tmp_path / "c", {"w": array}, format)
    reader = on_url(tmp_path / "c", server) if is_remote else ck.open(tmp_path / "c", verify=False)
    for index in [
        *(np.s_[:], np.s_[0], np.s_[1, 2, 3], np.s_[1:, 300:], np.s_[..., 7], np.s_[:, 5:5]),
        *(np.s_[::-1], np.s_[:, 3::8], np.s_[..., ::2], np.s_[::-2, 650:20:-90, 1:15]),
    ]:
        expected = np.asarray(array[index], array.dtype)
        assert same(reader.read("w", index), expected)
        out = np.zeros(expected.shape[::-1], array.dtype).T
        assert reader.read("w", index, out) is out and same(out.copy(), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("index", [np.s_[50:60], np.s_[3::8], np.s_[:, 100:200]])
def test_a_disk_gives_only_the_slice(tmp_path, format, index):
    def bytes_read():
        with open("/proc/self/io") as figures:
            return int(figures.readline().split()[1])

    ck.save(tmp_path / "c", {"w": TABLE}, format)
    reader = ck.open(tmp_path / "c")
    reader.read("w", (0, 0), verify=False)  # which takes samples of a data file
    before = bytes_read()
    found = reader.read("w", index, verify=format == "safetensors")  # which has no checksums
    assert bytes_read() - before < found.nbytes + 20_000
    assert same(found, TABLE[index])


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("index", "requests", "size"),
    [
        (np.s_[50:60], 1, 800_000),
        (np.s_[::8], 25, 2_000_000),
        (np.s_[:10, ::2], 2, 800_000),
        (np.s_[:40, ::1000], 1, 3_200_000),
    ],
)
def test_a_url_gives_near_runs_together(tmp_path, server, format, index, requests, size):
    ck.save(tmp_path / "c", {"w": TABLE}, format)
    assert same(on_url(tmp_path / "c", server).read("w", index), TABLE[index])
    assert len(server.requests) <= requests + 3 * (format == "v1")  # which first finds the values
    assert fetched(server) < size + 10_000


def test_only_the_wanted_strings_and_the_first_varints_are_fetched(tmp_path, server):
    strings = np.array([bytes([n]) * 100_000 * (n % 3) for n in range(50)], object)
    ck.save(tmp_path / "v2", {"w": strings})
    assert same(on_url(tmp_path / "v2", server).read("w", np.s_[::20]), strings[::20])
    assert fetched(server) < 301_000
    ck.save(tmp_path / "v1", {"w": np.ones(2**24, np.int8)}, "v1")
    assert on_url(tmp_path / "v1", server).read("w", 5) == 1
    assert fetched(server) < 2**23


@pytest.mark.parametrize("lengths", [[3, 1], [-1, 4, 0], [2**63 - 1, 2**63 - 1, 5]])
def test_false_lengths_of_strings_are_noticed(tmp_path, lengths):
    data = b"".join(varint(n % 2**64) for n in lengths) + b"sum:abc"
    write_bundle(tmp_path / "c", [v2_header(), (b"s", v2_entry(7, [len(lengths)], data))], data)
    with pytest.raises(fl.DataLossError, match=r"'s'.*damaged"):
        ck.open(tmp_path / "c").read("s", 1, verify=False)


def test_the_other_byte_order(tmp_path):
    data = np.arange(12, dtype=">i4").tobytes()
    entries = [v2_header(is_big_endian=1), (b"w", v2_entry(3, (3, 4), data))]
    reader = ck.open(write_bundle(tmp_path / "c", entries, data), verify=False)
    assert reader.read("w", np.s_[::2, 1:3]).tolist() == [[1, 2], [9, 10]]


@pytest.mark.parametrize("format", ["v1", "v2"])
def test_the_reader_has_a_default_that_a_read_overrides(tmp_path, format):
    ck.save(tmp_path / "c", {"w": TABLE}, format)
    file = max(tmp_path.iterdir(), key=os.path.getsize)
    file.write_bytes(flip(file.read_bytes(), 3_000_000))
    reader = pickle.loads(pickle.dumps(ck.TensorSliceReader(tmp_path / "c", verify=False)))
    assert same(reader.read("w", 0), TABLE[0])
    assert same(ck.load(tmp_path / "c", verify=False)["w"][0], TABLE[0])
    with pytest.raises(fl.DataLossError, match="checksum"):
        reader.read("w", 0, verify=True)
    with pytest.raises(TypeError, match="verify must be True or False"):
        reader.read("w", verify="no")


@pytest.mark.parametrize("index", [None, np.s_[::8]])
@pytest.mark.parametrize("change", ["cut", "replaced", "written over"])
def test_a_data_file_that_changed_is_noticed(tmp_path, index, change):
    ck.save(tmp_path / "c", {"w": TABLE})
    ck.save(tmp_path / "other", {"w": -TABLE})
    reader, data = ck.open(tmp_path / "c", verify=False), tmp_path / "c.data-00000-of-00001"
    reader.read("w", 0)
    if change == "cut":
        os.truncate(data, 100_000)
    elif change == "written over":
        shutil.copyfile(tmp_path / "other.data-00000-of-00001", data)
        os.utime(data, (1, 1))  # the clock may not have ticked since the save
    else:
        shutil.move(tmp_path / "other.data-00000-of-00001", data)
    with pytest.raises(fl.DataLossError, match=r"'w'.*c\.data.* was changed"):
        reader.read("w", index)
