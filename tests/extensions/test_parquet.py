"""Parquet's types, nulls and row groups."""

import datetime
import decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from common import check_every_break, flip, outcomes, values
from shard_writers import write_parquet

import feedline as fl
from feedline.testing import assert_same

NOON = datetime.datetime(2024, 1, 2, 12)


def strings(*items):
    return np.array(items, object)


def ragged(values, *splits):
    for each in reversed(splits):
        values = fl.RaggedTensor(values, np.array(each))
    return values


def read(tmp_path, array, **options):
    return fl.ParquetDataset(write_parquet(tmp_path / "f", {"x": array}), **options)


TYPES = {
    "int8": (pa.array([1, -2], pa.int8()), np.int8([1, -2])),
    "uint64": (pa.array([1, 2**64 - 1], pa.uint64()), np.uint64([1, 2**64 - 1])),
    "float16": (pa.array(np.float16([1.5, 2])), np.float16([1.5, 2])),
    "bool": (pa.array([True, False]), np.array([True, False])),
    "string": (pa.array(["é", ""]), strings("é".encode(), b"")),
    "large binary": (pa.array([b"\0a\0", b"\xff"], pa.large_binary()), strings(b"\0a\0", b"\xff")),
    "fixed binary": (pa.array([b"a\0", b"cd"], pa.binary(2)), strings(b"a\0", b"cd")),
    "dictionary": (pa.array(["b", "a", "b"]).dictionary_encode(), strings(b"b", b"a", b"b")),
    "dictionary of numbers": (pa.array([7, 5, 7]).dictionary_encode(), np.int64([7, 5, 7])),
    "timestamp": (pa.array([NOON], pa.timestamp("ms")), np.array([NOON], "M8[ms]")),
    "zoned timestamp": (pa.array([5], pa.timestamp("ns", "Asia/Tokyo")), np.array([5], "M8[ns]")),
    "date": (pa.array([NOON.date()]), np.array(["2024-01-02"], "M8[D]")),
    "time": (pa.array([NOON.time()]), np.array([12 * 3600 * 10**6], "m8[us]")),
    "duration": (pa.array([3], pa.duration("s")), np.array([3], "m8[s]")),
    "decimal": (pa.array([decimal.Decimal("12345.67")]), np.array([12345.67])),
    "whole decimal": (pa.array([2**62 + 1], pa.decimal128(38, 0)), np.int64([2**62 + 1])),
    "list": (pa.array([[1, 2], [], [3]]), ragged(np.int64([1, 2, 3]), [0, 2, 2, 3])),
    "large list of strings": (
        pa.array([["a"], ["b", "c"]], pa.large_list(pa.string())),
        ragged(strings(b"a", b"b", b"c"), [0, 1, 3]),
    ),
    "list of lists": (
        pa.array([[[1], []], [[2, 3]]]),
        ragged(np.int64([1, 2, 3]), [0, 2, 3], [0, 1, 1, 3]),
    ),
    "fixed list": (pa.array([[1, 2], [3, 4]], pa.list_(pa.int32(), 2)), np.int32([[1, 2], [3, 4]])),
    "list of fixed lists": (
        pa.array([[[1, 2]], []], pa.list_(pa.list_(pa.float32(), 2))),
        ragged(np.float32([[1, 2]]), [0, 1, 1]),
    ),
    "tensor": (
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12).reshape(2, 2, 3)),
        np.arange(12).reshape(2, 2, 3),
    ),
    "struct": (
        pa.array([{"b": 1, "a": {"c": "x"}}]),
        {"b": np.int64([1]), "a": {"c": strings(b"x")}},
    ),
    "list of structs": (
        pa.array([[{"a": 1}, {"a": 2}], []]),
        {"a": ragged(np.int64([1, 2]), [0, 2, 2])},
    ),
    "map": (
        pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
        {"key": ragged(strings(b"k"), [0, 1]), "value": ragged(np.int8([1]), [0, 1])},
    ),
}


@pytest.mark.parametrize("name", TYPES)
def test_each_type(tmp_path, name):
    array, expected = TYPES[name]
    dataset = read(tmp_path, array)
    assert_same(dataset.batch(9).get_single_element(), {"x": expected})
    # These go through the rows one at a time, or start inside a batch.
    assert_same(dataset.filter(lambda row: True).batch(9), dataset.batch(9))
    assert_same(list(dataset.skip(1)), list(dataset)[1:])
    fl.testing.check_source(dataset)


def test_batches_are_writable_and_lists_can_be_padded(tmp_path):
    path = write_parquet(tmp_path / "f", {"n": [1, 2], "tokens": [[5], [6, 7]]})
    [batch] = fl.ParquetDataset(path).padded_batch(2)
    assert batch["tokens"].tolist() == [[5, 0], [6, 7]]
    [batch] = fl.ParquetDataset(path).batch(2)
    assert batch["n"].flags.writeable and batch["tokens"].values.flags.writeable


# An array whose second row holds a null, a default, and that row with it.
NULLS = {
    "int": (pa.array([1, None, 3], pa.int32()), -1, np.int32(-1)),
    "bool": (pa.array([False, None, False]), True, np.True_),
    "string": (pa.array(["a", None, "c"]), "none", b"none"),
    "dictionary": (pa.array(["a", None, "a"]).dictionary_encode(), b"", b""),
    "timestamp": (pa.array([NOON, None, NOON]), NOON, np.datetime64(NOON, "us")),
    "list": (pa.array([[1], None, [3]]), [8, 9], np.int64([8, 9])),
    "list, as empty": (pa.array([[1], None, [3]]), 0, np.int64([])),
    "list of floats": (pa.array([[1.0], None, [3.0]]), [], np.float64([])),
    "item": (pa.array([[1], [2, None], [3]]), 0, np.int64([2, 0])),
    "fixed list": (pa.array([[1], None, [3]], pa.list_(pa.int8(), 1)), 7, np.int8([7])),
    "struct": (pa.array([{"a": 1}, None, {"a": 3}]), {"a": 5}, {"a": np.int64(5)}),
    "field": (pa.array([[{"a": 1}], [{"a": None}], []]), {"a": 5}, {"a": np.int64([5])}),
}


@pytest.mark.parametrize("name", NULLS)
def test_a_null_fails_its_row_unless_it_has_a_default(tmp_path, name):
    array, default, expected = NULLS[name]
    try:
        dataset = read(tmp_path, array)
    except pa.ArrowNotImplementedError:
        pytest.skip("this pyarrow cannot write a null list of a fixed size")
    first, error, last = outcomes(dataset, convert=lambda row: row)
    assert isinstance(error, fl.ParseError)
    assert (error.feature[0], error.path, error.record) == ("x", str(tmp_path / "f"), 1)
    assert "holds a null. Fill it with defaults={'x': " in str(error)
    filled = read(tmp_path, array, defaults={"x": default})
    assert_same(list(filled), [first, {"x": expected}, last])


def test_a_null_float_is_nan(tmp_path):
    array = pa.array([1.5, None], pa.float32())
    assert_same(
        read(tmp_path, array).batch(2).get_single_element(), {"x": np.float32([1.5, np.nan])}
    )
    assert [row["x"] for row in read(tmp_path, array, defaults={"x": 0})] == [1.5, 0]
    assert np.isnan(read(tmp_path, pa.array([[None, 1.0]])).get_single_element()["x"][0])


def test_a_column_of_only_nulls(tmp_path):
    assert values(read(tmp_path, pa.nulls(2))) == [fl.ParseError] * 2
    for default, expected in ((3, np.int64(3)), ("a", b"a"), ([1], np.int64([1]))):
        assert_same(list(read(tmp_path, pa.nulls(1), defaults={"x": default})), [{"x": expected}])


def test_a_decimal_that_int64_cannot_hold_fails_its_row(tmp_path):
    dataset = read(tmp_path, pa.array([1, 2**63, -(2**70)], pa.decimal128(38, 0)))
    assert values(dataset) == [{"x": 1}, fl.ParseError, fl.ParseError]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["y"]}, r"no column 'y', only \['n', 's', 'l'\]"),
        ({"columns": "n"}, "a list of names"),
        ({"columns": []}, "a list of names"),
        ({"defaults": {"y": 1}}, "defaults names 'y'"),
        ({"defaults": {"n": 0.5}}, "'n' must be a value of uint8, not 0.5"),
        ({"defaults": {"n": -1}}, "'n' must be a value of uint8, not -1"),
        ({"defaults": {"n": "1"}}, "'n' must be a value of uint8"),
        ({"defaults": {"s": 0}}, "'s' must be a string"),
        ({"defaults": {"l": ["a"]}}, "'l' must be a list"),
    ],
)
def test_wrong_arguments_are_refused_at_once(tmp_path, options, message):
    path = write_parquet(tmp_path / "f", {"n": np.uint8([1]), "s": ["a"], "l": [[1]]})
    with pytest.raises((ValueError, TypeError), match=message):
        fl.ParquetDataset(path, **options)


def test_columns_come_in_the_order_asked_for(tmp_path):
    path = write_parquet(tmp_path / "f", {"a": [1], "a.b": [2], "s": [{"x": 3, "y": None}]})
    row = fl.ParquetDataset(path, ["s.x", "a.b"]).get_single_element()
    assert list(row.items()) == [("s", {"x": 3}), ("a.b", 2)]


def test_files_that_differ(tmp_path):
    tables = [{"a": [1], "b": [2]}, {"b": [4], "a": [3]}, {"a": [5]}, {"a": [1.5], "b": [0]}]
    paths = [write_parquet(tmp_path / f"f{at}", table) for at, table in enumerate(tables)]
    *rows, lacking, other = outcomes(fl.ParquetDataset(paths), convert=dict)
    assert rows == [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    assert lacking.path == paths[2] and "differ from the first file's" in str(lacking)
    assert "float64" in str(other)
    filled = fl.ParquetDataset(paths[:3], ["b"], defaults={"b": -1})
    assert values(filled.map(lambda row: row["b"])) == [2, 4, -1]


def files(tmp_path, *tables):
    return [write_parquet(tmp_path / f"f{at}", table) for at, table in enumerate(tables)]


# A column, a default, and the value of a row that lacks the column.
LACKING = {
    "float32": (np.float32([1.5]), 0.0, np.float32(0)),
    "float64": ([1.5], 0, np.float64(0)),
    "int32": (np.int32([1]), -1, np.int32(-1)),
    "timestamp": (pa.array([1], pa.timestamp("ms")), 0, np.datetime64(0, "ms")),
    "no time": (
        pa.array([1], pa.timestamp("ms")),
        np.datetime64("NaT"),
        np.datetime64("NaT", "ms"),
    ),
    "date": ([NOON.date()], "2020-01-01", np.datetime64("2020-01-01")),
    "string": (["a"], "", b""),
    "list": (pa.array([[1]], pa.list_(pa.int8())), [], np.int8([])),
    "filled list": (pa.array([[1]], pa.list_(pa.int8())), [7], np.int8([7])),
    "items": ([[1]], 0, np.int64([])),
    "fixed list": (pa.array([[1, 2]], pa.list_(pa.int8(), 2)), 7, np.int8([7, 7])),
    "struct": ([{"a": 1.5}], {"a": 0}, {"a": np.float64(0)}),
    "list of structs": ([[{"a": 1.5}]], [], {"a": np.float64([])}),
}


@pytest.mark.parametrize("name", LACKING)
def test_a_default_takes_its_columns_type_whichever_file_is_first(tmp_path, name):
    column, default, expected = LACKING[name]
    typed, *others = files(tmp_path, {"x": column}, {"other": [0]}, {"x": [None]})
    spec = fl.ParquetDataset(typed).element_spec
    for paths in ([typed, *others], [*others, typed]):
        dataset = fl.ParquetDataset(paths, ["x"], defaults={"x": default})
        assert dataset.element_spec == spec
        filled = [row["x"] for path, row in zip(paths, dataset, strict=True) if path != typed]
        assert_same(filled, [expected] * 2)
    fl.testing.check_source(dataset)


def test_columns_of_nulls_fit_any_type(tmp_path):
    first = {"f": [None], "l": [[]], "m": [[]], "n": [[1]]}
    second = {"f": np.float32([2]), "l": [[3]], "m": [[{"a": True}]], "n": [[]]}
    assert_same(
        fl.ParquetDataset(files(tmp_path, first, second)).batch(2).get_single_element(),
        {
            "f": np.float32([np.nan, 2]),
            "l": ragged(np.int64([3]), [0, 0, 1]),
            "m": {"a": ragged(np.array([True]), [0, 0, 1])},
            "n": ragged(np.int64([1]), [0, 1, 1]),
        },
    )


@pytest.mark.parametrize("columns", [None, ["x"]])
def test_a_file_with_no_rows_neither_sets_nor_fails_the_spec(tmp_path, columns):
    full, *empty = files(tmp_path, {"x": [1]}, {}, {"x": pa.nulls(0)}, {"x": np.float32([])})
    dataset = fl.ParquetDataset([*empty * 3, full, *empty], columns)
    assert len(dataset) == 1 and values(dataset) == [{"x": 1}]
    assert fl.ParquetDataset(empty[2]).element_spec == {"x": fl.TensorSpec((), "float32")}


def test_a_field_that_a_file_lacks(tmp_path):
    both = {"x": 1, "y": 2.5}
    paths = files(
        tmp_path, {"s": [both], "m": [[both]]}, {"s": [{"x": 3}], "m": [[{"x": 3}] * 2]}, {"n": [0]}
    )
    with pytest.raises(fl.ParseError, match=r"pass defaults=\{'s': \{'y': \.\.\.\}\}"):
        list(fl.ParquetDataset(paths, ["s.x", "s.y"]))
    defaults = {"s": {"x": 0, "y": -1}, "m": {"y": -1}}
    expected = {
        "s": {"x": np.int64([1, 3, 0]), "y": np.float64([2.5, -1, -1])},
        "m": {"y": ragged(np.float64([2.5, -1, -1]), [0, 1, 3, 3])},
    }
    dataset = fl.ParquetDataset(paths, ["s.x", "s.y", "m.y"], defaults=defaults)
    assert_same(dataset.batch(3).get_single_element(), expected)
    backwards = fl.ParquetDataset(paths[::-1], ["s.x", "s.y", "m.y"], defaults=defaults)
    assert_same(list(backwards), list(dataset)[::-1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["user"]}, "no column 'user'"),
        ({"columns": ["s.z"]}, r"no column 's.z', only \['s.x'\]"),
        ({"defaults": {"s": {"z": 0}}}, "defaults names 's.z'"),
        ({"defaults": {"t": 1.5}}, "'t' must be a value of datetime64"),
        ({"defaults": {"t": NOON.replace(microsecond=1)}}, "'t' must be a value of datetime64"),
    ],
)
def test_wrong_fields_and_inexact_times_are_refused_at_once(tmp_path, options, message):
    table = {"user.id": [1], "s": [{"x": 1}], "t": pa.array([1], pa.timestamp("ms"))}
    with pytest.raises(fl.ParseError, match=message):
        fl.ParquetDataset(files(tmp_path, table), **options)


@pytest.mark.parametrize(
    ("kind", "default"),
    [
        (pa.timestamp("ns"), datetime.datetime(9999, 1, 1)),
        (pa.timestamp("ns"), datetime.datetime.min),
        (pa.timestamp("ns"), "9999-01-01"),
        (pa.duration("ns"), datetime.timedelta(days=200_000)),
        (pa.float32(), 1e300),
        (pa.int64(), decimal.Decimal("0.5")),
        (pa.list_(pa.int32()), ["1"]),
        (pa.list_(pa.bool_()), [-1]),
    ],
)
def test_a_default_that_would_become_another_value_is_refused(tmp_path, kind, default):
    with pytest.raises(fl.ParseError, match="the default for 'x' must be"):
        read(tmp_path, pa.nulls(1, kind), defaults={"x": default})


class WithNanoseconds(datetime.datetime):
    """pandas' Timestamp is such a datetime."""

    asm8 = np.datetime64("2024-01-02T00:00:00.000000123")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("kind", "default", "expected"),
    [
        (pa.timestamp("ns"), WithNanoseconds(2024, 1, 2), WithNanoseconds.asm8),
        (
            pa.timestamp("us", "UTC"),
            datetime.datetime.fromisoformat("2024-01-02T13:00+01:00"),
            np.datetime64(NOON),
        ),
        (pa.time32("ms"), datetime.time(0, 1), np.timedelta64(60_000, "ms")),
        (pa.decimal128(5, 2), decimal.Decimal("0.5"), np.float64(0.5)),
        (pa.decimal128(18, 0), decimal.Decimal(2**53 + 1), np.int64(2**53 + 1)),
        (pa.float32(), float("inf"), np.float32("inf")),
    ],
)
def test_a_default_may_have_the_python_type_of_its_column(tmp_path, kind, default, expected):
    assert_same(list(read(tmp_path, pa.nulls(1, kind), defaults={"x": default})), [{"x": expected}])


def test_long_defaults_that_differ_in_the_middle(tmp_path):
    for default in (np.zeros(2000, int), np.eye(1, 2000, 1000, int)[0]):
        _, row = read(tmp_path, pa.array([[1], None]), defaults={"x": default})
        assert_same(row["x"], default)


def test_hugging_faces_arrays_are_dense(tmp_path):
    def field(name, shape):
        metadata = {
            "ARROW:extension:name": "datasets.features.features.Array2DExtensionType",
            "ARROW:extension:metadata": f'[{shape}, "int64"]',
        }
        return pa.field(name, pa.list_(pa.list_(pa.int64())), metadata=metadata)

    rows = np.arange(12).reshape(2, 2, 3)
    schema = pa.schema([field("x", "[2, 3]"), field("y", "[null, 3]")])
    column = [*rows.tolist(), None]
    paths = files(tmp_path, pa.table([column, column], schema=schema))
    assert_same(
        fl.ParquetDataset(paths).ignore_errors().batch(3).get_single_element(),
        {"x": rows, "y": ragged(rows.reshape(4, 3), [0, 2, 4])},
    )


def test_other_columns_do_not_resume(tmp_path):
    path = write_parquet(tmp_path / "f", {"a": [1], "b": [2]})
    with pytest.raises(fl.StateError, match="another value of columns"):
        iter(fl.ParquetDataset(path)).load_state_dict(
            iter(fl.ParquetDataset(path, ["a"])).state_dict()
        )


def test_hugging_faces_images(tmp_path):
    pixels = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    images = [{"bytes": data, "path": None} for data in (fl.encode_png(pixels), b"\x89PNG")]
    dataset = read(tmp_path, pa.array(images, kind)).shuffle(1)
    good, bad = outcomes(dataset.map_fields({("x", "bytes"): fl.image.Decode()}), convert=dict)
    assert_same(good, {"x": {"bytes": pixels, "path": b""}})
    assert (bad.path, bad.record) == (str(tmp_path / "f"), 1)
    with pytest.raises(ValueError, match=r"such as \('x', 'bytes'\)"):
        dataset.map_fields({"x": fl.image.Decode()})


@pytest.fixture
def wide(tmp_path):
    """Eight row groups, in which "n" is a small part."""
    random = np.random.default_rng(0)
    table = {"n": np.arange(800), "blob": [random.bytes(1000) for _ in range(800)]}
    return write_parquet(tmp_path / "f", table, 100, write_page_checksum=True)


def test_only_the_columns_and_row_groups_asked_for_are_fetched(wide, server):
    def fetched(make, *columns):
        dataset = make(
            fl.ParquetDataset(f"watched://{wide}", columns, storage_options={"server": server})
        )
        server.requests.clear()
        numbers = values(dataset.map(lambda row: row["n"]))
        return numbers, sum(end - start for start, end in server.requests)

    size, footer = Path(wide).stat().st_size, 70_000
    assert fetched(lambda rows: rows, "n")[1] < size / 50 + footer
    numbers, nbytes = fetched(lambda rows: rows.skip(750), "n", "blob")
    assert numbers == list(range(750, 800)) and nbytes < size / 8 + footer
    numbers, nbytes = fetched(lambda rows: rows.part(4, 1, seed=0), "n", "blob")
    assert len(numbers) == 200 and nbytes < size / 4 + 2 * footer


def test_parts_are_whole_row_groups_while_there_are_enough(wide):
    def part(count, index):
        return values(fl.ParquetDataset(wide, ["n"]).part(count, index).map(lambda row: row["n"]))

    assert sorted(len(part(3, index)) for index in range(3)) == [200, 300, 300]
    assert part(16, 3) == list(range(150, 200))


def test_a_damaged_row_group_fails_each_of_its_rows(wide):
    page = pq.read_metadata(wide).row_group(2).column(1).dictionary_page_offset
    Path(wide).write_bytes(flip(Path(wide).read_bytes(), page + 5000))

    def make():
        return fl.ParquetDataset(wide).map(lambda row: row["n"])

    expected = [*range(200), *[fl.DataLossError] * 100, *range(300, 800)]
    assert values(make()) == expected
    assert values(make().skip(250)) == expected[250:]
    assert values(make().shard(7, 2)) == expected[2::7]
    check_every_break(lambda: make().take(320).skip(180), stride=30)
    with pytest.raises(fl.DataLossError, match=r"row 200 of .* row group 2 is damaged"):
        list(make())


def test_a_string_that_is_repeated_is_held_once(tmp_path):
    column = pa.DictionaryArray.from_arrays(np.zeros(20_000, np.int32), [bytes(500_000)])
    path = write_parquet(tmp_path / "f", {"x": column}, 20_000, store_schema=False)
    first, second = fl.ParquetDataset(path).take(2)
    assert first["x"] is second["x"]


def test_damage_anywhere_is_an_error_or_keeps_the_positions(tmp_path):
    table = {"n": np.arange(12), "s": list("abcabcabcabc"), "l": [[1, 2], [], [3]] * 4}
    sound = Path(write_parquet(tmp_path / "f", table, write_page_checksum=True)).read_bytes()
    for at in range(0, len(sound), 23):
        (path := tmp_path / f"f{at}").write_bytes(flip(sound, at))
        try:
            dataset = fl.ParquetDataset(path)
        except fl.ParseError:
            continue
        found = outcomes(dataset)
        assert len(found) == len(dataset), at
        assert all(isinstance(each, dict | fl.FeedlineError) for each in found), at
