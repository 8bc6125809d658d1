"""CSV files: their layouts, their types, and what is wrong with them."""

import codecs
import csv
import gzip
import io
import math

import numpy as np
import pytest
from common import check_every_break, outcomes, through_json, values, write
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl

TABLE = [["id", "city", "score"], [1, "Oslo", 0.5], [2, "S\u00e3o Paulo", -1.25], [3, "a\nb", 3.0]]
COLUMNS = {
    "id": [1, 2, 3],
    "city": [b"Oslo", "S\u00e3o Paulo".encode(), b"a\nb"],
    "score": [0.5, -1.25, 3.0],
}


def spell(rows=TABLE, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue().encode()


def columns_of(dataset):
    [batch] = dataset.batch(1 << 20)
    if isinstance(batch, dict):
        return {name: column.tolist() for name, column in batch.items()}
    return [column.tolist() for column in batch]


@pytest.fixture
def read(tmp_path):
    return lambda data, *args, **options: fl.CsvDataset(
        write(tmp_path / "t.csv", data), *args, **options
    )


SAVED = {
    "clean": spell(),
    "CRLF": spell(lineterminator="\r\n"),
    "CR": spell(lineterminator="\r", quoting=csv.QUOTE_NONNUMERIC),
    "BOM": codecs.BOM_UTF8 + spell(),
    "BOM before a quote": codecs.BOM_UTF8 + spell(quoting=csv.QUOTE_ALL),
    "no last newline": spell()[:-1],
    "blank lines": b"\n" + spell(lineterminator="\n\n") + b"  \r\n",
    "semicolons": spell(delimiter=";"),
    "tabs": spell(delimiter="\t"),
    "bars": spell(delimiter="|"),
    "a title": b"Scores by city\n" + spell(),
    "a title with a comma": b"Scores, by city\nExported 2024-01-05\n\n" + spell(),
    "a padded title": b"Scores;;\n;;\n" + spell(delimiter=";"),
    "a title as wide as the table": b"Scores, by city, 2024\n\n" + spell(),
    "a padded title of two lines": b"Scores,,\nMade:,2024-01-05,\n,,\n" + spell(),
    "a comment": b"# made by a script\n" + spell(),
    "a separator hint": b"sep=;\r\n" + spell(delimiter=";"),
    "gzip": gzip.compress(spell(), mtime=0),
}


@pytest.mark.parametrize("kind", SAVED)
def test_a_table_however_it_was_saved(read, kind):
    assert columns_of(read(SAVED[kind])) == COLUMNS
    assert columns_of(read(SAVED[kind], [0, "", 0.0], buffer_size=2)) == list(COLUMNS.values())


def test_a_delimiter_at_the_end_of_each_row(read):
    assert columns_of(read(spell([[*row, ""] for row in TABLE]))) == COLUMNS
    assert values(read(b"a,b,\n" + b"1,2,\n" * 70 + b"1,2,3\n"))[-1] is fl.ParseError


def test_spaces_are_kept_only_around_strings(read):
    assert columns_of(read(b"a, b, c\n1, 2.5 , x\n")) == {"a": [1], "b": [2.5], "c": [b" x"]}


@settings(max_examples=200)
@given(
    st.lists(st.tuples(st.text('a,;" \n\r', max_size=6), st.integers(-(2**63), 2**63 - 1))),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(1, 9),
)
def test_what_pythons_csv_module_writes(tmp_path_factory, rows, delimiter, ending, size):
    data = spell(rows, delimiter=delimiter, lineterminator=ending, quoting=csv.QUOTE_NONNUMERIC)
    path = write(tmp_path_factory.mktemp("f") / "f", data)
    dataset = fl.CsvDataset(path, ["", 0], None, size, False, delimiter)
    expected = [(text.encode(), number) for text, number in rows]
    assert list(dataset) == expected
    assert list(dataset.shard(2, 1)) == expected[1::2]


@settings(max_examples=300)
@given(st.lists(st.floats(allow_nan=False), min_size=1), st.sampled_from(["r", ".3f", ".25e"]))
def test_reals_are_rounded_as_python_rounds_them(tmp_path_factory, numbers, form):
    cells = [repr(number) if form == "r" else format(number, form) for number in numbers]
    path = write(tmp_path_factory.mktemp("f") / "f", "\n".join(cells).encode())
    assert columns_of(fl.CsvDataset(path, [0.0], header=False)) == [list(map(float, cells))]


@pytest.mark.parametrize(
    ("cells", "dtype"),
    [
        (["1", "-2", "0", "9223372036854775807"], "int64"),
        (["1", "2.5", "1e-3", "-inf"], "float64"),
        (["1", "00123"], "string"),
        (["68e51234", "12345678"], "string"),
        (["12e3", "5"], "string"),
        (["12345678901234567890", "1"], "string"),
        (["9007199254740993", "0.5"], "string"),
        (["9007199254740993", ""], "string"),
        (["+4930123", "+4489"], "string"),
        (["0x10", "1"], "string"),
        (["2024-01-05", "2024-01-06"], "string"),
        (["1", "NA"], "string"),
        (["1,234.25", "(3.5)", "3.5-", "\N{MINUS SIGN}3", "#DIV/0!"], "string"),
        (["1.0", "2.0"], "float64"),
        (["", ""], "string"),
    ],
)
def test_inference_loses_nothing(read, cells, dtype):
    dataset = read(spell([["n", "x"], *enumerate(cells)]))
    assert dataset.element_spec["x"] == fl.TensorSpec([], dtype)
    convert = {"int64": int, "float64": float, "string": str.encode}[dtype]
    assert columns_of(dataset)["x"] == list(map(convert, cells))


def test_empty_cells(read):
    columns = columns_of(read(b'n,s\n1,x\n,\nNA,""\n', na_value="NA"))
    assert np.array_equal(columns["n"], [1, math.nan, math.nan], equal_nan=True)
    assert columns["s"] == [b"x", b"", b""]
    assert list(read(b"1,x\n,\n", [7, "none"])) == [(1, b"x"), (7, b"none")]
    assert list(read(b"1\n\n3\n", [7])) == [(1,), (7,), (3,)]
    with pytest.raises(fl.ParseError, match=r"line 2 of .* field 0 is empty, but is required"):
        list(read(b"1,x\n,y\n", [np.int32, ""]))


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"1,2\n3,4\n", {"column_0": [1, 3], "column_1": [2, 4]}),
        (b"1,x\n3,y\n", {"column_0": [1, 3], "column_1": [b"x", b"y"]}),
        (b"1.5\n2\n", {"column_0": [1.5, 2]}),
        (b"name\nAda\n", {"name": [b"Ada"]}),
        (b"en,fr\ncat,chat\n", {"en": [b"cat"], "fr": [b"chat"]}),
        (b",a,a\n0,1,2\n", {"column_0": [0], "a": [1], "a.1": [2]}),
        (b",city\nal,rome\nbo,oslo\n", {"column_0": [b"al", b"bo"], "city": [b"rome", b"oslo"]}),
        (b"Towns\nname,city\nbo,oslo\n", {"name": [b"bo"], "city": [b"oslo"]}),
        (b"Towns\nname;city\nbo;oslo\n", {"name": [b"bo"], "city": [b"oslo"]}),
        (b"Sales\n\namount\n1\n2\n", {"amount": [1, 2]}),
        (b"a,n\nx,many\ny,2\n", {"a": [b"x", b"y"], "n": [b"many", b"2"]}),
        (b"a,n\n\nx,many\n\ny,2\n", {"a": [b"x", b"y"], "n": [b"many", b"2"]}),
        (b"town,sales_2023\nx,1234\n", {"town": [b"x"], "sales_2023": [1234]}),
        (b"al,2019\nbo,150\n", {"column_0": [b"al", b"bo"], "column_1": [2019, 150]}),
        (b"start time\n2020-01-01 10:00\n", {"start time": [b"2020-01-01 10:00"]}),
        (b"x y\n1 2\n3 4\n", {"x": [1, 3], "y": [2, 4]}),
        (b"text\tn\na, b\t1\nc, d\t2\n", {"text": [b"a, b", b"c, d"], "n": [1, 2]}),
    ],
)
def test_headers_and_names(read, data, expected):
    assert columns_of(read(data)) == expected


def test_with_record_defaults_a_row_of_words_is_data_unless_a_column_is_numeric(read):
    assert list(read(b"en,fr\ncat,chat\n", ["", ""])) == [(b"en", b"fr"), (b"cat", b"chat")]
    assert list(read(b"en,fr\ncat,chat\n", ["", ""], header=True)) == [(b"cat", b"chat")]
    assert values(read(b"a,b\n1,2\n", [0, 0], header=False)) == [fl.ParseError, (1, 2)]


@pytest.mark.parametrize("first", [b"C536379,pen", b"<NA>,pen", b".,pen"])
def test_a_first_row_of_data_is_not_taken_for_a_header(read, first):
    data = first + b"\n536380,ink\n536381,mug\n"
    assert len(list(read(data, ["", ""]))) == 3
    assert len(list(read(data, column_names=["invoice", "item"]))) == 3
    assert values(read(data, [0, ""]))[0] is fl.ParseError


def test_record_defaults_settle_no_ambiguous_layout(read):
    assert list(read(b"Towns\n\nname,city\nbo,oslo\n", ["", ""], header=True)) == [(b"bo", b"oslo")]
    with pytest.raises(fl.ParseError, match="field_delim="):
        list(read(b"Smith;1,5\nDoe;2,5\n", ["", 0.0]))
    with pytest.raises(fl.ParseError, match="header=True"):
        list(read(b"country,2019,2020\nPeru,1.5,2\n", ["", 0.0, 0.0]))
    assert len(list(read(b"Ann,2000\nBob,2500.5\n", ["", 0.0]))) == 2


@pytest.mark.parametrize(
    "data",
    [
        b"sample,conc\nA1,0.5\nA2,0.7\n\nB1,ND\nB2,0.4\n",
        b"name,score\nAnn,1\n\nname,score\nCy,3\nDi,4\n",
        b"name,score\n\nAnn,absent\nBob,2\nCy,3\nDi,4\n",
        b"title\nAlien\nHeat\n\nJaws\n1917\n",
    ],
)
def test_rows_above_a_blank_line_are_no_title(read, data):
    assert len(list(read(data))) == 4


@pytest.mark.parametrize("label", [b"sales_202401", b"SRR103950"])
def test_a_name_with_digits_is_no_id(read, label):
    data = b"store,%s\nA,123456\n" % label
    assert columns_of(read(data, column_names=["a", "b"])) == {"a": [b"A"], "b": [123456]}


def test_a_word_for_no_value_may_name_a_column(read):
    data = b"column,missing\nage,3\n"
    assert columns_of(read(data)) == {"column": [b"age"], "missing": [3]}
    with pytest.raises(fl.ParseError, match="header=True or header=False"):
        read(data, column_names=["a", "b"]).get_single_element()


LATE = b"n,x\n" + b"1,2\n" * 1_200_000


@pytest.mark.parametrize(
    ("data", "line", "cause", "cure", "last"),
    [
        (spell().decode().encode("utf-16"), 1, "UTF-16", {"encoding": "utf-16"}, 3.0),
        (spell().decode().encode("cp1252"), 3, "not UTF-8", {"encoding": "cp1252"}, 3.0),
        (b"n;x\n1;2\n2;3,5\n", 3, "'3,5'", {"decimal": ","}, 3.5),
        (b'n,x\n1,"1,234"\n', 2, "group digits", {"dtypes": {"x": "string"}}, b"1,234"),
        (b"n,2023\n1,5\n2,6\n", 1, "like a header", {"header": True}, 6),
        (b"Who,,How many\nfirst,last,n\na,b,3\n", 1, "header too", {"skip_rows": 1}, 3),
        (b"Sales, 2024\nname,n\na,1\n", 1, "header too", {"skip_rows": 1}, 1),
        (b"Towns, 2024\n\nname,city\nbo,oslo\n", 1, "header too", {"skip_rows": 2}, b"oslo"),
        (b"Sales\namount\n1\n2\n", 1, "header too", {"skip_rows": 1}, 2),
        (b"name,\nal,rome\nbo,oslo\n", 1, "header too", {"skip_rows": 0}, b"oslo"),
        (b"tags\na|b\nc|d\n", 1, "header too", {"skip_rows": 1}, b"d"),
        (b"country,2019,2020\nPeru,1,2\n", 1, "like a header", {"header": True}, 2),
        (b"land,1960,1961,\nA,NA,1,\nB,2,3,\n", 1, "like a header", {"header": True}, 3),
        (b"region,0-14,65+\nA,1,2\n", 1, "like a header", {"header": True}, 2),
        (b"qid,,\nq1,a,b\nq2,c,d\n", 1, "header too", {"skip_rows": 0}, b"d"),
        (b"country,1/22/20\nPeru,1\n", 1, "like a header", {"header": True}, 1),
        (b",0,1\n0,0.5,7\n", 1, "like a header", {"header": True}, 7),
        (b'n,x\n1,5" disk\n', 2, "quote", {"use_quote_delim": False}, b'5" disk'),
        (b'n,x\n1,a\n2,"b\n3,c\n', 3, "never closed", {"use_quote_delim": False}, b"c"),
        (LATE + b"1,2.5\n", 1_200_002, "'2.5'", {"dtypes": {"x": "float64"}}, 2.5),
        (LATE + b"1,007\n", 1_200_002, "'007'", {"dtypes": {"x": "string"}}, b"007"),
    ],
    ids=lambda value: "data" if isinstance(value, bytes) else None,
)
def test_an_ambiguous_file_names_its_line_and_the_argument(read, data, line, cause, cure, last):
    with pytest.raises(fl.ParseError, match=rf"line {line} of '.*t\.csv'") as caught:
        list(read(data).batch(10_000))
    [(argument, value)] = cure.items()
    assert cause in str(caught.value)
    assert f"{argument}={value!r}" in str(caught.value)
    dataset = read(data, **cure).skip(max(data.count(b"\n") - 9, 0))
    assert list(columns_of(dataset).values())[-1][-1] == last


def test_a_bad_row_costs_only_itself(read):
    data = b'a,b\n1,x\n2\n3,y,z\nfour,w\n5,"u"v\n99999999999999999999,t\n7,s\n'
    first, *errors, last = outcomes(read(data, [0, ""]), convert=tuple)
    assert (first, last) == ((1, b"x"), (7, b"s"))
    causes = ["1 field(s), but 2", "3 field(s)", "'four'", "closing quote", "does not fit int64"]
    for line, (error, cause) in enumerate(zip(errors, causes, strict=True), start=3):
        assert f"line {line} of" in str(error)
        assert cause in str(error)


def test_a_damaged_first_row_is_not_taken_for_a_title(read):
    assert values(read(b"1\n2,3\n4,5\n", [0, 0])) == [fl.ParseError, (2, 3), (4, 5)]


def test_choosing_columns_and_types(read):
    data = spell()
    assert columns_of(read(data, select_cols=["score", 0])) == {
        name: COLUMNS[name] for name in ("score", "id")
    }
    assert list(columns_of(read(data, exclude_cols=["city"]))) == ["id", "score"]
    assert columns_of(read(data, [0.0], select_cols=[2])) == [COLUMNS["score"]]
    assert columns_of(read(data, [0, ""], exclude_cols=[2])) == [COLUMNS["id"], COLUMNS["city"]]
    renamed = read(data, column_names=["a", "b", "c"], dtypes={"a": "uint8", "c": np.float32})
    assert columns_of(renamed) == dict(zip("abc", COLUMNS.values(), strict=True))
    assert [renamed.element_spec[name].dtype for name in "ac"] == [np.uint8, np.float32]
    assert columns_of(read(b"a\ntrue\nFalse\n", dtypes="bool")) == {"a": [True, False]}
    assert values(read(b"255\n256\n-1\n", [np.uint8])) == [(255,), fl.ParseError, fl.ParseError]


def test_each_file_has_its_own_layout(tmp_path):
    write(tmp_path / "0", b"")
    write(tmp_path / "1", b"a,b\n1,x\n")
    write(tmp_path / "2", b"Title\nb;a\ny;2.5\n")
    write(tmp_path / "3", b"a,b\n")
    expected = {"a": [1, 2.5], "b": [b"x", b"y"]}
    assert columns_of(fl.CsvDataset(tmp_path / "*")) == expected
    listed = fl.Dataset.list_files(tmp_path / "*", shuffle=False)
    assert columns_of(fl.CsvDataset(listed)) == expected
    write(tmp_path / "4", b"a,c\n1,2\n")
    with pytest.raises(fl.ParseError, match=r"line 1 of .*4'.* lacks \['b'\] and adds \['c'\]"):
        list(fl.CsvDataset(tmp_path / "*"))
    assert columns_of(fl.CsvDataset(tmp_path / "*", select_cols=["a"])) == {"a": [1, 2.5, 1]}


def test_a_key_is_the_line_on_which_its_row_starts(read, tmp_path):
    keys = [key for key, _ in read(b'Title\n\na,b\n1,"x\ny"\n\n2,z\n', keyed=True)]
    assert keys == [f"{tmp_path / 't.csv'}:{line}".encode() for line in (4, 7)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("options", [{}, {"keyed": True, "num_parallel_reads": 2}])
def test_rows_resume(tmp_path, pack, options):
    write(tmp_path / "a", pack(SAVED["a padded title"] + b"bad\n4;x;1\n"))
    write(tmp_path / "b", pack(spell([[*row[::-1], ""] for row in TABLE], delimiter="\t")))

    def make():
        return fl.CsvDataset(tmp_path / "*", **options)

    assert len(check_every_break(make)) == 8
    fl.testing.check_resume(lambda: make().ignore_errors().shuffle(4, seed=1).repeat(2).batch(3), 5)


def test_batches_of_rows_pass_through_later_operators(read):
    rows = read(spell([["n", "s"], *[[n, f"s{n}"] for n in range(9)], ["bad"]]), [0, ""])
    expected = [(n, b"s%d" % n) for n in range(9)]
    batches = rows.batch(3).ignore_errors()
    assert sorted(batches.shuffle(2, seed=1).prefetch(1).unbatch()) == expected
    assert list(batches.rebatch(2).unbatch()) == expected
    assert columns_of(batches)[1][2] == [b"s6", b"s7", b"s8"]
    assert values(rows.batch(4).map(lambda n, s: len(s))) == [4, 4, fl.ParseError]


def test_a_state_is_refused_for_other_columns(read):
    iterator = iter(read(spell()))
    next(iterator)
    state = through_json(iterator.state_dict())
    with pytest.raises(fl.StateError, match="other columns"):
        iter(read(spell(), select_cols=["id"])).load_state_dict(state)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"field_delim": ",,"}, "one ASCII character"),
        ({"decimal": ";"}, "decimal must be"),
        ({"select_cols": ["citty"]}, r"nearest are \['city'"),
        ({"select_cols": [0], "exclude_cols": [1]}, "not both"),
        ({"dtypes": ["int64"]}, "1 entries for 3 columns"),
        ({"dtypes": "complex64"}, "not complex64"),
        ({"column_names": ["a", "a", "b"]}, "each column once"),
        ({"record_defaults": []}, "is empty"),
        ({"record_defaults": [[1, 2]]}, r"record_defaults\[0\]"),
        ({"record_defaults": [0, 0], "select_cols": [1, 0]}, "increase strictly"),
        ({"record_defaults": [0], "dtypes": "int64"}, "without record_defaults"),
    ],
)
def test_bad_arguments(read, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        read(spell(), **options)


def test_an_empty_file_has_no_columns_to_infer(read):
    with pytest.raises(ValueError, match="is empty, so its columns are unknown"):
        read(b"")
    assert list(read(b"", [0])) == []


def test_a_hexadecimal_float32_is_rounded_once(read):
    # As a float64 it lies exactly between two float32s. TensorFlow gives this one.
    assert columns_of(read(b"0X26222220000001\n", ["float32"], header=False)) == [
        [float.fromhex("0x1.311112p+53")]
    ]
