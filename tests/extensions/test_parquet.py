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
    first, error, last = outcomes(read(tmp_path, array), convert=lambda row: row)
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
