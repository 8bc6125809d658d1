"""Tar files: samples, odd members, damage and indexes."""

import bz2
import gzip
import lzma
import os
import shutil
import subprocess
import tarfile

import numpy as np
import pytest
from common import check_every_break, flip, outcomes, values, write
from shard_writers import tar_of, write_tar

import feedline as fl
from feedline.io.errors import FileChangedError

LONG = "d" * 120 + "/" + "é" * 70
MEMBERS = [
    ("a/1.JPG", b"jpeg"),
    ("a/._1.json", b"macOS wrote this"),
    ("a/1.seg.png", b"png"),
    ("README", b"no extension"),
    ("__meta__/1.json", b"no sample"),
    ("b.v2/1.jpg", b""),
    (f"{LONG}.txt", b"x" * 512),
    (f"{LONG}.cls", b"7"),
]
SAMPLES = [
    {"__key__": b"a/1", "jpg": b"jpeg", "seg.png": b"png"},
    {"__key__": b"b.v2/1", "jpg": b""},
    {"__key__": LONG.encode(), "txt": b"x" * 512, "cls": b"7"},
]
PAIRS = [(f"{n}.{end}", b"%d" % n * 300) for n in range(4) for end in "ab"]


def keys(dataset):
    return values(dataset.map(lambda sample: sample["__key__"]))


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_members_are_grouped_into_samples(tmp_path, format, compress):
    dataset = fl.WebDataset(write(tmp_path / "f", compress(tar_of(MEMBERS, format))))
    assert list(dataset) == SAMPLES
    fl.testing.check_source(dataset)


@pytest.mark.skipif(not shutil.which("tar"), reason="needs tar")
@pytest.mark.parametrize("format", ["gnu", "posix"])
def test_what_the_tar_program_writes(tmp_path, format):
    if b"GNU" not in subprocess.check_output(["tar", "--version"]):
        pytest.skip("needs GNU tar")
    (folder := tmp_path / "in" / ("x" * 110)).mkdir(parents=True)
    write(folder / "0.txt", b"text")
    with open(folder / "0.bin", "wb") as sparse:
        sparse.seek(1 << 20)
        sparse.write(b"end")
    write(folder / "1.txt", b"more")
    command = ["tar", "-cSf", "../f", f"--format={format}", "--sort=name", "."]
    subprocess.run(command, cwd=tmp_path / "in", check=True)
    key = b"./" + b"x" * 110
    assert list(fl.WebDataset(tmp_path / "f")) == [
        {"__key__": key + b"/0", "bin": bytes(1 << 20) + b"end", "txt": b"text"},
        {"__key__": key + b"/1", "txt": b"more"},
    ]


def test_nothing_is_extracted_and_links_are_reported(tmp_path, monkeypatch, caplog):
    link = tarfile.TarInfo("../x.lnk")
    link.type, link.linkname = tarfile.SYMTYPE, "/etc/passwd"
    (tmp_path / "in").mkdir()
    monkeypatch.chdir(tmp_path / "in")
    path = write_tar(tmp_path / "in" / "f", [("../x.txt", b"a"), link])
    assert list(fl.WebDataset(path)) == [{"__key__": b"../x", "txt": b"a"}]
    assert [each.name for each in tmp_path.rglob("*")] == ["in", "f"]
    assert "holds links" in caplog.text


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_a_cut_anywhere_is_an_error_and_gives_no_partial_sample(tmp_path, format):
    whole = tar_of([*PAIRS[:4], *MEMBERS[-2:]], format)
    samples = list(fl.WebDataset(write(tmp_path / "whole", whole)))
    end = -(-len(whole.rstrip(b"\0")) // 512) * 512
    for size in range(0, end + 512, 256):
        dataset = fl.WebDataset(write(tmp_path / f"f{size}", whole[:size]))
        *sound, error = found = values(dataset)
        assert error is fl.DataLossError and sound == samples[: len(sound)] != samples, size
        assert values(dataset.skip(len(sound))) == found[-1:], size


@pytest.mark.parametrize(
    ("damage", "message", "sound"),
    [
        (lambda tar: flip(tar, 4 * 1024 + 3), "header at byte 4096 is damaged", 1),
        (lambda tar: tar[:4096] + bytes(512) + tar[4608:], "more data follows the end", 1),
        (lambda tar: tar + tar, "joined with `cat`", 3),
        (lambda tar: gzip.compress(tar)[:-3], "GZIP stream is cut short", 3),
        (lambda tar: b"<html>Not found</html>", "no tar, but starts with b'<html>", 0),
    ],
)
def test_damage(tmp_path, damage, message, sound):
    path = write(tmp_path / "f", damage(tar_of(PAIRS, tarfile.GNU_FORMAT)))
    *samples, error = outcomes(fl.WebDataset(path))
    assert isinstance(error, fl.DataLossError) and message in str(error)
    assert (len(samples), error.path) == (sound, path)
    check_every_break(lambda: fl.WebDataset([path, path]))


def test_a_size_that_a_header_claims_takes_no_memory(tmp_path):
    for kind, size in ((tarfile.REGTYPE, 1 << 30), (tarfile.XHDTYPE, 1 << 50), (b"L", -512)):
        info = tarfile.TarInfo("0.a")
        info.type, info.size = kind, size
        for compress in (bytes, gzip.compress):
            path = write(tmp_path / "f", compress(info.tobuf(tarfile.GNU_FORMAT) + bytes(2048)))
            assert values(fl.WebDataset(path)) == [fl.DataLossError]


def test_a_repeated_or_long_member_fails_its_sample_alone(tmp_path):
    path = write_tar(tmp_path / "f", [("0.a", b""), ("0.A", b""), ("1.a", b"long"), ("2.a", b"")])
    assert keys(fl.WebDataset(path, max_record_bytes=3)) == [fl.ParseError, fl.DataLossError, b"2"]
    with pytest.raises(fl.ParseError, match=r"row 0 of .* two members for 'a'"):
        list(fl.WebDataset(path))


def test_a_broken_image_is_named_after_a_shuffle(tmp_path):
    png = fl.encode_png(np.zeros((2, 2, 3), np.uint8))
    path = write_tar(
        tmp_path / "f", [(f"{n}.png", png[: 20 if n == 5 else None]) for n in range(9)]
    )
    decoded = fl.WebDataset(path).shuffle(4).map_fields({"png": fl.image.Decode()})
    [error] = [each for each in outcomes(decoded) if isinstance(each, Exception)]
    assert (error.path, error.record) == (path, 5)


def test_an_index_is_needed_and_must_be_fresh(tmp_path):
    path = write_tar(tmp_path / "f", PAIRS)
    assert fl.WebDataset(path).cardinality() == fl.UNKNOWN_CARDINALITY
    with pytest.raises(ValueError, match=r"have no index\. Write one with `feedline index`"):
        fl.WebDataset(path).global_shuffle()
    assert fl.write_index(fl.WebDataset(path)) == len(fl.WebDataset(path)) == 4
    assert fl.TFRecordDataset(path).cardinality() == fl.UNKNOWN_CARDINALITY
    write_tar(tmp_path / "f", PAIRS * 9)
    assert fl.WebDataset(path).cardinality() == fl.UNKNOWN_CARDINALITY


def test_an_index_that_only_seems_to_fit_is_noticed(tmp_path):
    ends = [("a.a", bytes(5000))], [("z.a", bytes(5000))]
    path = write_tar(tmp_path / "f", [*ends[0], ("1.a", b""), ("1.b", b""), ("2.a", b""), *ends[1]])
    fl.write_index(path)
    write_tar(path, [*ends[0], ("1.a", b""), ("2.b", b""), ("2.a", b""), *ends[1]])
    os.utime(path, (1, 1))
    for dataset in (fl.WebDataset(path).global_shuffle(0), fl.WebDataset(path).part(2, 0)):
        with pytest.raises(FileChangedError, match="do not lie where its index says"):
            list(dataset.ignore_errors())


def test_a_compressed_tar_gets_a_length_but_no_global_shuffle(tmp_path):
    fl.write_index(path := write(tmp_path / "f", gzip.compress(tar_of(PAIRS))))
    assert len(fl.WebDataset(path)) == 4
    with pytest.raises(ValueError, match="GZIP-compressed"):
        fl.WebDataset(path).global_shuffle()


def test_an_indexed_part_fetches_little_else(tmp_path, server):
    fl.write_index(
        path := write_tar(tmp_path / "f", [(f"{n}.a", bytes(200_000)) for n in range(40)])
    )
    dataset = fl.WebDataset(f"watched://{path}", storage_options={"server": server})
    for part in (dataset.part(4, 1), dataset.part(4, 1).global_shuffle(0)):
        server.requests.clear()
        assert sorted(map(int, keys(part))) == list(range(10, 20))
        assert sum(end - start for start, end in server.requests) < 1.15 * os.path.getsize(path) / 4


def test_a_damaged_header_where_an_index_points_is_a_data_loss(tmp_path):
    sound = tar_of([(f"{n}.a", b"x") for n in range(8)], tarfile.USTAR_FORMAT)
    fl.write_index(path := write(tmp_path / "f", sound))
    before = os.stat(path)
    write(tmp_path / "f", flip(sound, 4 * 1024 + 2))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    shuffled = fl.WebDataset(path).global_shuffle(seed=1)
    assert keys(shuffled).count(fl.DataLossError) == 2  # the sample before it has no known end
    assert sorted(map(int, keys(shuffled.ignore_errors()))) == [0, 1, 2, 5, 6, 7]
    assert keys(fl.WebDataset(path).part(2, 1)) == [fl.DataLossError]
    check_every_break(lambda: fl.WebDataset(path).global_shuffle(seed=1))
    check_every_break(lambda: fl.WebDataset(path).part(2, 1))
