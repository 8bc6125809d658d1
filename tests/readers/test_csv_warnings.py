"""A guess about a CSV file that may be wrong is logged once, and an ordinary file is not."""

import pytest
from common import write

import feedline as fl

CODES = b"first,K1A\nsecond,10115\nthird,80331\n"
NAMES = {"column_names": ["a", "b"]}


@pytest.fixture
def warnings_of(tmp_path, caplog):
    def read(data, **options):
        caplog.clear()
        list(fl.CsvDataset(write(tmp_path / "t.csv", data), **options).ignore_errors())
        return [message for message in caplog.messages if message.startswith("CsvDataset")]

    return read


def column_of(cells):
    return "".join(f"{n},{cell}\n" for n, cell in [("n", "x"), *enumerate(cells)]).encode()


@pytest.mark.parametrize(
    "options",
    [
        {"record_defaults": ["", ""]},
        {"record_defaults": [""], "select_cols": [0]},
        {**NAMES, "dtypes": "string"},
        {**NAMES, "dtypes": {"b": "string"}},
        NAMES,
    ],
)
def test_a_dropped_row_that_fits(warnings_of, options):
    [message] = warnings_of(CODES, **options)
    assert all(part in message for part in ("line 1 of", "t.csv", "'first,K1A'", "header=False"))


@pytest.mark.parametrize("header", [None, True])
def test_a_dropped_title_that_fits(warnings_of, header):
    data = b"\nSales, 2024\n\nname,n\na,1\nb,2\n"
    [message] = warnings_of(data, record_defaults=["", 0], header=header)
    assert all(part in message for part in ("line 2 of", "a title", "skip_rows=3"))


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (CODES, {"record_defaults": ["", ""], "header": True}),
        (CODES, {"record_defaults": ["", ""], "header": False}),
        (b"Sales, 2024\n\nname,n\na,1\n", {"record_defaults": ["", 0], "skip_rows": 2}),
        (b"Sales\n\nname,n\na,1\n", {"record_defaults": ["", 0]}),
        (b"name,price\na,1.5\n", {"record_defaults": ["", 0.0]}),
        (b"name,price\na,1.5\n", {"record_defaults": [""], "select_cols": [0]}),
        (b"name,price\na,1.5\n", NAMES),
        (b"name,price\na,1.5\n", {"dtypes": "string"}),
        (b"town,zip\na,01067\n", NAMES),
        (b"Town,ZIP\na,01067\n", {"column_names": ["town", "zip"], "dtypes": "string"}),
    ],
)
def test_a_plain_header_or_title_is_dropped_quietly(warnings_of, data, options):
    assert not warnings_of(data, **options)


def test_one_warning_for_all_files_epochs_and_resumes(tmp_path, caplog):
    for n in range(3):
        (tmp_path / str(n)).mkdir()
        write(tmp_path / str(n) / "t.csv", b"%dst" % n + CODES)

    dataset = fl.CsvDataset(tmp_path / "*" / "t.csv", ["", ""], num_parallel_reads=2)
    state = iter(dataset).state_dict()
    assert len(list(dataset.repeat(2))) == 12
    resumed = iter(dataset)
    resumed.load_state_dict(state)
    assert len(list(resumed)) == 6
    assert len(caplog.messages) == 1


def test_a_dataset_for_each_file_repeats_no_warning(tmp_path, caplog):
    paths = [write(tmp_path / str(n), column_of([1, 2, 3, "Total"])) for n in range(4)]
    files = fl.Dataset.from_tensor_slices(paths).repeat(2)
    list(files.flat_map(fl.CsvDataset))
    list(files.flat_map(lambda path: fl.CsvDataset(path, ["", ""])))
    assert len(caplog.messages) == 2


@pytest.mark.parametrize(
    ("cells", "line", "odd", "dtype"),
    [
        ([*range(50), "Total"], 52, "Total", "int64"),
        ([1, 2.5, "oops", 4], 4, "oops", "float64"),
        (["?", 1, 2] * 100, 2, "?", "int64"),
        ([*range(50), "007"], 52, "007", "int64"),
        ([*range(50), "12e3"], 52, "12e3", "int64"),
        ([*[0.5] * 50, 2**60], 52, str(2**60), "float64"),
        ([*[2**60] * 50, ""], 52, "", "int64"),
    ],
)
def test_a_few_cells_that_keep_numbers_as_bytes(warnings_of, cells, line, odd, dtype):
    assert not warnings_of(column_of(cells), dtypes={"x": "string"})
    assert not warnings_of(column_of(cells), select_cols=["n"])
    [message] = warnings_of(column_of(cells))
    assert all(part in message for part in (f"line {line} of", repr(odd), f"{{'x': '{dtype}'}}"))


@pytest.mark.parametrize(
    "cells",
    [
        ["01067", "01069", "04109"],
        [*range(10115, 10215), "01067"],
        ["Alien", "Heat", "1917"],
        [*range(30), *[f"A/{n}" for n in range(10)]],
        [*["word"] * 100, *range(5000)],
        ["2024-01-05"] * 9,
        ["", ""],
    ],
)
def test_a_column_of_text_or_codes_is_bytes_quietly(warnings_of, cells):
    assert not warnings_of(column_of(cells))


def test_one_warning_names_all_the_columns(warnings_of):
    [message] = warnings_of(b"a,b,c\n" + b"1,2,3\n" * 9 + b"Total,-,27\n")
    assert "column 'a'" in message
    assert "['b']" in message
