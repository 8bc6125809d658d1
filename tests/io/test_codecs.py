"""Each compression, as its usual programs write it."""

import bz2
import gzip
import importlib
import json
import lzma
import struct

import cramjam
import lz4.frame
import numpy as np
import pytest
from common import check_every_break, flip, frame, outcomes, write

import feedline as fl
from feedline.cli import main
from feedline.io.decompression import ZSTD_MODULE

zstd = importlib.import_module(ZSTD_MODULE)
RECORDS = [b"%d,%d" % (n, n * 7919 % 100003) * 20 for n in range(3000)]
FRAMED = frame(*RECORDS)


def hadoop_snappy(data, group=100_000, block=40_000):
    parts = []
    for start in range(0, len(data), group):
        parts.append(struct.pack(">I", len(part := data[start : start + group])))
        for at in range(0, len(part), block):
            packed = bytes(cramjam.snappy.compress_raw(part[at : at + block]))
            parts += [struct.pack(">I", len(packed)), packed]
    return b"".join(parts)


def pzstd(data):
    packed = bytes(cramjam.zstd.compress(data))
    return b"\x50\x2a\x4d\x18" + struct.pack("<II", 4, len(packed)) + packed


CODECS = {
    "ZSTD": lambda data: zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1}),
    "BZIP2": lambda data: bz2.compress(data, 1),
    "LZ4": lambda data: lz4.frame.compress(data, content_checksum=True),
    "SNAPPY": hadoop_snappy,
    "XZ": lambda data: lzma.compress(data, preset=0),
    "GZIP": gzip.compress,
}


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("form", ["one", "concatenated", "padded", "named"])
def test_files_are_read_whole(tmp_path, codec, form):
    def stored(data):
        pack = CODECS[codec]
        whole = (
            pack(data[:999]) + pack(b"") + pack(data[999:])
            if form == "concatenated"
            else pack(data)
        )
        return write(tmp_path / "f", whole + bytes(300_000 if form == "padded" else 0))

    kind = codec.lower() if form == "named" else None
    assert list(fl.TFRecordDataset(stored(FRAMED), kind)) == RECORDS
    assert list(fl.TextLineDataset(stored(b"\r\n".join(RECORDS)), kind)) == RECORDS
    rows = fl.CsvDataset(stored(b"a,b\n" + b"1,x\n" * 500), compression_type=kind)
    assert list(rows) == [{"a": 1, "b": b"x"}] * 500
    fixed = fl.FixedLengthRecordDataset(stored(FRAMED[:5000]), 50, compression_type=kind)
    assert b"".join(fixed) == FRAMED[:5000]


def test_pzstd_and_data_that_packs_very_well(tmp_path):
    assert list(fl.TFRecordDataset(write(tmp_path / "f", pzstd(FRAMED) * 2))) == RECORDS * 2
    for pack in CODECS.values():
        path = write(tmp_path / "f", pack((b"a" * 9999 + b"\n") * 500))
        assert list(fl.TextLineDataset(path)) == [b"a" * 9999] * 500


@pytest.mark.parametrize("codec", CODECS)
def test_a_resume_and_the_command_line(tmp_path, codec, capsys):
    path = write(tmp_path / "f", CODECS[codec](FRAMED))
    check_every_break(lambda: fl.TFRecordDataset(path).batch(1000))
    assert main(["inspect", "--json", path]) == 0
    assert json.loads(capsys.readouterr().out)["compression"] == codec.lower()


@pytest.mark.parametrize("codec", CODECS)
def test_a_cut_or_a_hole_is_an_error_after_what_is_sound(tmp_path, codec):
    pack, text = CODECS[codec], b"\n".join(RECORDS)
    whole = pack(text)
    damaged = [whole[:size] for size in (20, len(whole) // 2, len(whole) - 1)]
    if codec != "SNAPPY":  # whose empty groups are zeros
        damaged += [pack(text[:82]) + bytes(100) + whole, whole + b"junk"]
    for data in damaged:
        *good, error = outcomes(fl.TextLineDataset(write(tmp_path / "f.snappy", data)), None, bytes)
        assert isinstance(error, fl.DataLossError) and codec in str(error)
        assert good == RECORDS[: len(good)]


@pytest.mark.parametrize("codec", ["ZSTD", "BZIP2", "LZ4"])
def test_a_flipped_bit_is_noticed(tmp_path, codec):
    whole = CODECS[codec](b"\n".join(RECORDS))
    results = outcomes(fl.TextLineDataset(write(tmp_path / "f", flip(whole, 5000))), None, bytes)
    assert isinstance(results[-1], fl.FeedlineError)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("f", lzma.compress(FRAMED, lzma.FORMAT_ALONE), "LZMA data"),
        ("f", bytes(cramjam.snappy.compress(FRAMED)), "framed Snappy"),
        ("f.br", bytes(cramjam.brotli.compress(FRAMED, 1)), "by its name"),
    ],
    ids=["LZMA", "framed Snappy", "Brotli"],
)
def test_other_compressions_are_not_taken_for_text(tmp_path, name, data, cause):
    with pytest.raises(fl.ParseError, match=cause):
        list(fl.TextLineDataset(write(tmp_path / name, data)))


def test_numbers_that_start_like_hadoops_snappy_stay_as_they_are(tmp_path):
    data = struct.pack(">II", 60000, 784) + b"\xff\x07" + bytes(range(256)) * 40
    assert b"".join(fl.FixedLengthRecordDataset(write(tmp_path / "f", data), 10)) == data


def test_every_writer_writes_zstd(tmp_path):
    records = [np.random.default_rng(n).bytes(50_000) for n in range(80)]
    with fl.TFRecordWriter(tmp_path / "one", "ZSTD") as writer:
        for record in records:
            writer.write(record)
    one_frame = zstd.ZstdDecompressor()
    assert len(one_frame.decompress((tmp_path / "one").read_bytes())) == 80 * 50_016
    assert one_frame.eof and not one_frame.unused_data

    dataset = fl.TFRecordDataset(tmp_path / "one")
    assert list(dataset) == records
    for count in (2, 100):
        paths = dataset.write_tfrecords(tmp_path / f"in{count}", count, "ZSTD")
        assert sorted(fl.TFRecordDataset(paths, "ZSTD")) == sorted(records)
    dataset.save(tmp_path / "saved", "ZSTD")
    assert list(fl.Dataset.load(tmp_path / "saved")) == records
    assert main(["convert", str(tmp_path / "one"), str(tmp_path / "copy.zst")]) == 0
    assert list(fl.TFRecordDataset(tmp_path / "copy.zst", "ZSTD")) == records


def test_zstd_with_a_long_window_after_a_skipped_frame(tmp_path):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 28})
    data = compressor.compress(b"a\nb\n") + compressor.flush()
    for start in (b"", b"\x5e\x2a\x4d\x18\x01\0\0\0!"):
        assert list(fl.TextLineDataset(write(tmp_path / "f", start + data))) == [b"a", b"b"]
