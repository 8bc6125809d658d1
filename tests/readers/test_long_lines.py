"""An endless line is refused within little more memory than the limit."""

import gzip

import pytest
from common import outcomes, write
from peaks import growth_of

import feedline as fl

MIB = 1 << 20
TEXT, CSV = "fl.TextLineDataset(path", "fl.CsvDataset(path, ['', '']"


@pytest.mark.parametrize("is_packed", [False, True], ids=["plain", "gzip"])
@pytest.mark.parametrize(
    ("reader", "start", "piece"),
    [
        (TEXT, b"", b"x"),
        (CSV, b'a,b\n1,"', b"x\n"),
        (CSV, b"", b"1,"),
        (CSV + ", skip_rows=1", b"title\n", b"x"),
    ],
    ids=["text", "open quote", "cells", "skip_rows"],
)
def test_an_endless_line_takes_little_more_than_the_limit(
    tmp_path, is_packed, reader, start, piece
):
    pack = gzip.compress if is_packed else bytes
    with open(tmp_path / "f", "wb") as file:
        file.writelines([pack(start), *[pack(piece * (MIB // len(piece)))] * 90])
    statement = f"list({reader}, max_record_bytes=70 << 20))"
    growth, outcome = growth_of(statement, tmp_path / "f")
    (tmp_path / "f").unlink()
    assert growth < 70 + 45
    assert "max_record_bytes" in outcome


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 1)])
def test_long_lines_up_to_the_limit_are_whole(tmp_path, pack):
    lines = [b"a", b"0123456" * MIB, b"b", b"xyz" * MIB, b"c" * (7 * MIB + 1), b"de" * 2 * MIB]
    path = write(tmp_path / "f", pack(b"\r\n".join(lines)))
    found = outcomes(fl.TextLineDataset(path, max_record_bytes=7 * MIB), convert=bytes)
    assert isinstance(found.pop(4), fl.DataLossError)
    assert found == lines[:4] + lines[5:]


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 1)])
def test_skipped_lines_are_not_held(tmp_path, pack):
    path = write(tmp_path / "f", pack(b"x" * 70 * MIB + b"\r\n\na;b\n1;2\n"))
    [(key, row)] = fl.CsvDataset(path, skip_rows=2, keyed=True)
    assert (key[-2:], row) == (b":4", {"a": 1, "b": 2})
    assert growth_of("list(fl.CsvDataset(path, skip_rows=2))", path)[0] < 60


@pytest.mark.parametrize("piece", [b"xx", b"1,"])
def test_an_endless_line_names_no_columns(tmp_path, piece):
    with pytest.raises(fl.ParseError, match=r"line 1 of .* does not end within"):
        fl.CsvDataset(write(tmp_path / "f", piece * 9 * MIB))


def test_a_first_row_longer_than_the_head_is_still_data(tmp_path):
    path = write(tmp_path / "f", b"x" * MIB + b";1;" + b"y" * 16 * MIB + b"\na;2;b\n")
    assert [n for _, n, _ in fl.CsvDataset(path, ["", 0, ""], header=False)] == [1, 2]
