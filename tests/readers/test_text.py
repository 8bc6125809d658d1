"""Lines of text, and records of one length."""

import codecs
import gzip
import zlib

import numpy as np
import pytest
from common import check_every_break, frame, outcomes, through_json, values, write
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl

LINES = [b"first", b"", "caf\N{LATIN SMALL LETTER E WITH ACUTE} ".encode(), b"\tlast"]
CLEAN = b"\n".join(LINES) + b"\n"


@pytest.mark.parametrize("buffer_size", [None, 1, 3])
@pytest.mark.parametrize(
    "data",
    [
        pytest.param(CLEAN, id="clean"),
        pytest.param(CLEAN[:-1], id="no last newline"),
        pytest.param(CLEAN.replace(b"\n", b"\r\n"), id="CRLF"),
        pytest.param(CLEAN.replace(b"\n", b"\r\n", 2), id="mixed endings"),
        pytest.param(CLEAN.replace(b"\n", b"\r"), id="CR"),
        pytest.param(codecs.BOM_UTF8 + CLEAN, id="BOM"),
        pytest.param(gzip.compress(codecs.BOM_UTF8 + CLEAN, mtime=0), id="gzip"),
        pytest.param(gzip.compress(CLEAN[:3], mtime=0) + gzip.compress(CLEAN[3:]), id="members"),
        pytest.param(zlib.compress(CLEAN), id="zlib"),
    ],
)
def test_lines_however_they_were_saved(tmp_path, data, buffer_size):
    path = write(tmp_path / "f", data)
    assert list(fl.TextLineDataset(path, buffer_size=buffer_size)) == LINES


@pytest.mark.parametrize(
    "name", ["my notes.txt", "run [1]/a (copy).txt", "donn\u00e9es/\u6587.txt"]
)
def test_paths_with_spaces_brackets_and_accents(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    path = write(tmp_path / name, CLEAN)
    assert list(fl.TextLineDataset(path)) == LINES
    assert list(fl.TextLineDataset(path[:-3] + "*")) == LINES


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"", []),
        (codecs.BOM_UTF8, []),
        (b"\n", [b""]),
        (b"a\rb\nc\n", [b"a\rb", b"c"]),
        (b"caf\xe9\n", [b"caf\xe9"]),
        (b'"a\nb"\n', [b'"a', b'b"']),
        (b"x^2 + y\nxy\n", [b"x^2 + y", b"xy"]),  # "x^" is also a zlib header
    ],
)
def test_a_lines_bytes_are_kept(tmp_path, data, expected):
    assert list(fl.TextLineDataset(write(tmp_path / "f", data))) == expected


@settings(max_examples=200)
@given(st.lists(st.text("ab \t\r", max_size=9)), st.booleans(), st.integers(1, 9), st.booleans())
def test_lines_and_keys_at_any_buffer_size(tmp_path_factory, lines, blank, size, is_gzip):
    data = "".join(line + "\n" for line in lines).encode()
    path = write(tmp_path_factory.mktemp("f") / "f", gzip.compress(data) if is_gzip else data)
    expected = [
        (f"{path}:{number}".encode(), line.removesuffix("\r").encode())
        for number, line in enumerate(lines, start=1)
        if line.strip() or not blank
    ]
    dataset = fl.TextLineDataset(path, buffer_size=size, skip_blank=blank, keyed=True)
    assert list(dataset) == expected
    assert list(dataset.skip(2)) == expected[2:]
    assert list(dataset.shard(3, 1)) == expected[1::3]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_wide_encoding_is_named_and_then_read(tmp_path, encoding):
    path = write(tmp_path / "f", CLEAN.decode().encode(encoding))
    [error] = outcomes(fl.TextLineDataset(path))
    assert isinstance(error, fl.ParseError)
    assert f"line 1 of {path!r}" in str(error)
    assert f"encoding={encoding!r}" in str(error)
    assert list(fl.TextLineDataset(path, encoding=encoding)) == LINES


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["\u0434\u0430 \u0436\n\u044f\n", "\u4e0a\u6d77\n\u6587\n"])
def test_utf_16_with_no_mark_and_no_latin_letter(tmp_path, text, encoding):
    with pytest.raises(fl.ParseError, match=f"encoding={encoding!r}"):
        list(fl.TextLineDataset(write(tmp_path / "f", text.encode(encoding))))


def test_text_that_is_not_in_the_given_encoding(tmp_path):
    path = write(tmp_path / "f", b"one\ntwo\ncaf\xe9\nfour\n")
    *lines, error = outcomes(fl.TextLineDataset(path, encoding="ascii"), convert=bytes)
    assert lines == [b"one", b"two"]
    assert f"line 3 of {path!r}: the text is not in encoding='ascii'" in str(error)


@pytest.mark.parametrize(
    ("data", "compression", "hint"),
    [(frame(b"abc"), None, "TFRecordDataset"), (gzip.compress(CLEAN), "", "compression_type")],
    ids=["TFRecord", "gzip"],
)
def test_a_file_that_is_no_text(tmp_path, data, compression, hint):
    path = write(tmp_path / "f", data)
    with pytest.raises(fl.ParseError, match=hint):
        list(fl.TextLineDataset(path, compression))
    assert values(fl.TextLineDataset(path, compression, encoding="utf-8"))[0][:3] == data[:3]


@pytest.mark.parametrize(
    "read",
    [
        lambda path: fl.TextLineDataset(path, "GZIP"),
        lambda path: fl.CsvDataset(path, [""], "GZIP", header=False).map(lambda cell: cell),
        lambda path: fl.FixedLengthRecordDataset(path, 5, None, None, None, "GZIP").map(
            bytes.strip
        ),
    ],
    ids=["lines", "CSV", "fixed"],
)
def test_a_gzip_file_cut_anywhere_gives_whole_records_and_then_an_error(tmp_path, read):
    records = [b"%d" % (1111 * n) for n in range(1, 10)]
    data = gzip.compress(b"\n".join(records) + b"\n", 0)
    for size in range(1, len(data)):
        *whole, last = values(read(write(tmp_path / "f", data[:size])))
        assert (whole, last) == (records[: len(whole)], fl.DataLossError), size
    assert len(whole) == len(records)


@pytest.mark.parametrize("buffer_size", [None, 4])
def test_a_line_over_the_limit_costs_only_itself(tmp_path, buffer_size):
    path = write(tmp_path / "f", b"a\n" + b"x" * 50 + b"\r\nb\n")
    dataset = fl.TextLineDataset(path, buffer_size=buffer_size, max_record_bytes=10)
    first, error, last = outcomes(dataset, convert=bytes)
    assert (first, last) == (b"a", b"b")
    assert f"line 2 of {path!r}: it has 50 bytes" in str(error)


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize(
    ("encoding", "ending", "options"),
    [
        ("utf-8-sig", "\r\n", {}),
        ("utf-8", "\r", {"keyed": True}),
        ("utf-8", "\n \n", {"skip_blank": True, "keyed": True, "num_parallel_reads": 2}),
        ("utf-16", "\n", {"encoding": "utf-16"}),
    ],
)
def test_lines_resume(tmp_path, pack, encoding, ending, options):
    for name, count in (("a", 7), ("b", 0), ("c", 12)):
        text = "".join(f"{name}\u00e9{n}{ending}" for n in range(count))
        write(tmp_path / name, pack(text.encode(encoding)))

    def make():
        return fl.TextLineDataset(tmp_path / "*", **options)

    assert len(check_every_break(make)) == 19
    fl.testing.check_resume(lambda: make().shuffle(5, seed=1).repeat(2).batch(3), 13)


def test_a_state_is_refused_if_the_lines_are_counted_otherwise(tmp_path):
    path = write(tmp_path / "f", CLEAN)
    iterator = iter(fl.TextLineDataset(path))
    next(iterator)
    with pytest.raises(fl.StateError, match="skip_blank"):
        iter(fl.TextLineDataset(path, skip_blank=True)).load_state_dict(
            through_json(iterator.state_dict())
        )


def test_text_has_no_global_shuffle(tmp_path):
    with pytest.raises((TypeError, ValueError), match="Write them to TFRecord files"):
        list(fl.TextLineDataset(write(tmp_path / "f", CLEAN)).global_shuffle(seed=1))


def test_a_tfrecords_key_is_its_byte_offset(tmp_path):
    data = frame(b"a", b"bcd", b"")
    for path in (write(tmp_path / "f", data), write(tmp_path / "f.gz", gzip.compress(data))):
        expected = [(f"{path}:{at}".encode(), r) for at, r in ((0, b"a"), (17, b"bcd"), (36, b""))]
        dataset = fl.TFRecordDataset(path, keyed=True)
        assert list(dataset) == expected
        assert dataset.element_spec == (fl.TensorSpec([], "string"),) * 2
        fl.testing.check_resume(lambda dataset=dataset: dataset.shuffle(2, seed=0), 3)
    shuffled = fl.TFRecordDataset(tmp_path / "f", keyed=True).global_shuffle(seed=2)
    assert sorted(shuffled) == list(fl.TFRecordDataset(tmp_path / "f", keyed=True))


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("layout", [(1, 0, 0), (3, 2, 0), (3, 0, 7), (20_000, 5, 4)])
def test_fixed_length_records(tmp_path, pack, layout):
    size, header, footer = layout
    rng = np.random.default_rng(0)
    records = [rng.bytes(size) for _ in range(9)]
    path = write(tmp_path / "f", pack(b"H" * header + b"".join(records) + b"F" * footer))

    def make():
        return fl.FixedLengthRecordDataset([path, path], *layout, keyed=True)

    expected = [(f"{path}:{n}".encode(), record) for n, record in enumerate(records)] * 2
    assert list(make()) == expected
    assert list(make().skip(11)) == expected[11:]
    assert list(make().shard(4, 2)) == expected[2::4]
    check_every_break(make)
    fl.testing.check_resume(lambda: make().shuffle(4, seed=1).batch(5), 4)


def test_records_that_do_not_fill_their_file(tmp_path):
    data = b"Haabbc"
    [error] = outcomes(fl.FixedLengthRecordDataset(write(tmp_path / "f", data), 2, 1))
    assert isinstance(error, fl.DataLossError)
    assert "leave 1 over after 2 records of 2" in str(error)
    packed = write(tmp_path / "g", gzip.compress(data))
    assert values(fl.FixedLengthRecordDataset(packed, 2, 1)) == [b"aa", b"bb", fl.DataLossError]
    for path in (tmp_path / "f", packed):
        assert values(fl.FixedLengthRecordDataset(path, 2, 9)) == [fl.DataLossError]
        assert values(fl.FixedLengthRecordDataset(path, 2, 0, 9)) == [fl.DataLossError]


@pytest.mark.parametrize("start", [b"\x1f\x8b", b"\x78\x9c", b"\x78\x01\x00", b"\x08\x1d"])
def test_raw_records_that_start_like_compressed_data(tmp_path, start):
    data = start + np.random.default_rng(0).bytes(4000 - len(start))
    path = write(tmp_path / "f", data)
    assert b"".join(fl.FixedLengthRecordDataset(path, 40)) == data


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: fl.TextLineDataset(path, encoding="hex"), "text encodings"),
        (lambda path: fl.TextLineDataset(path, skip_blank="yes"), "skip_blank"),
        (lambda path: fl.TextLineDataset(path, storage_options="x"), "storage_options"),
        (lambda path: fl.FixedLengthRecordDataset(path, 0), "record_bytes"),
        (lambda path: fl.FixedLengthRecordDataset(path, 1, -1), "header_bytes"),
    ],
)
def test_bad_arguments(tmp_path, make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(write(tmp_path / "f", CLEAN))
