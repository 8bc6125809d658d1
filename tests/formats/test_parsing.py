"""`parse_example` and `parse_single_example`, as functions and as an operator."""

import json
import pickle

import numpy as np
import pytest
from common import FIXTURES, fixture_features, frame, outcomes, summarize, to_plain, write
from hypothesis import given, settings
from protobuf_by_hand import (
    build_features,
    entry,
    example,
    feature,
    field,
    packed,
    parse_cases,
    unpacked,
)

import feedline as fl

TENSORFLOWS = json.loads((FIXTURES / "parsed.json").read_text())
RECORDS = [bytes.fromhex(record) for record in TENSORFLOWS["records"]]
FEATURES = fixture_features(fl)
UNPADDED = {name: feature for name, feature in FEATURES.items() if name != "e"}
INT = fl.FixedLenFeature([], "int64")


def ints(*numbers):
    return feature("int64", numbers)


def test_results_are_tensorflows(each_instruction_set):
    assert to_plain(fl.parse_example(RECORDS, FEATURES)) == TENSORFLOWS["batch"]
    assert to_plain(fl.parse_single_example(RECORDS[5], FEATURES)) == TENSORFLOWS["single"]
    assert to_plain(fl.parse_example(RECORDS[5], FEATURES)) == TENSORFLOWS["single"]


@pytest.mark.parametrize("workers", [None, 3, fl.AUTOTUNE])
@pytest.mark.parametrize("in_file", [True, False])
def test_every_spelling_gives_the_same_batches(workers, in_file):
    records = fl.Dataset.from_tensor_slices(RECORDS)
    if in_file:
        records = fl.TFRecordDataset(FIXTURES / "plain.tfrecord")
    whole = records.batch(12).parse_example(FEATURES, workers)
    assert outcomes(whole) == [TENSORFLOWS["batch"]]
    assert outcomes(records.parse_example(FEATURES, workers))[5] == TENSORFLOWS["single"]

    records = records.repeat(9)
    expected = outcomes(records.shuffle(7, 0).batch(5).map(lambda s: fl.parse_example(s, UNPADDED)))
    for dataset in (
        records.shuffle(7, 0).batch(5).parse_example(UNPADDED, workers),
        records.shuffle(7, 0).parse_example(UNPADDED, workers).batch(5),
        records.parse_example(UNPADDED, workers).shuffle(7, 0).filter(lambda _: True).batch(5),
    ):
        assert outcomes(dataset) == expected


@settings(max_examples=60)
@given(parse_cases())
def test_single_records_parse_as_the_operator_does(case):
    described, records = case
    features = build_features(fl, described)
    dataset = fl.Dataset.from_tensor_slices(records)
    by_function = dataset.map(lambda record: fl.parse_single_example(record, features))
    assert summarize(dataset.parse_example(features, None)) == summarize(by_function)


def test_sequences_are_padded_only_after_batch():
    features = {"x": fl.FixedLenSequenceFeature([], "int64", allow_missing=True)}
    rows = [[1], [2], [3], [4, 5]]
    records = fl.Dataset.from_tensor_slices([fl.serialize_example({"x": row}) for row in rows])
    after = [batch["x"].tolist() for batch in records.batch(2).parse_example(features)]
    assert after == [[[1], [2]], [[3, 0], [4, 5]]]
    even, error = outcomes(records.parse_example(features).batch(2), convert=lambda b: b["x"])
    assert even.tolist() == [[1], [2]]
    assert "element['x']" in str(error)
    assert "after batch()" in str(error)


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (example(entry("x", feature("int64", [1, -2], unpacked))), [1, -2]),
        (example(entry("x", field(3, packed("int64", [1]), packed("int64", [2])))), [1, 2]),
        (example(entry("x", field(3, unpacked("int64", [1]), packed("int64", [2])))), [1, 2]),
        (example(entry("x", ints(1) + ints(2))), [1, 2]),
        (example(entry("x", feature("string", [b"gone"]) + ints(2))), [2]),
        (example(entry("x", feature("float32", [1])), entry("x", ints(2))), [2]),
        (example(entry("x", ints(1))) + example(entry("x", ints(2))), [2]),
        (example(entry("x", ints(1)), entry("x", b"")), [1]),
        (example(field(1, field(2, ints(3)), field(1, b"x"))), [3]),
        (example(field(1, field(1, b"x"), field(2, ints(3)), field(2, ints(4)))), [3, 4]),
        (example(field(1, field(1, b"x"))), []),
        (field(7, b"?") + example(field(7, b"?"), entry("x", field(7) + ints(5))), [5]),
        (b"", []),
    ],
)
def test_every_legal_spelling_is_read_whole(record, expected):
    assert (
        fl.parse_single_example(record, {"x": fl.RaggedFeature("int64")})["x"].tolist() == expected
    )
    fixed = fl.FixedLenFeature([len(expected)], "int64", default_value=[9] * len(expected))
    assert fl.parse_example([record], {"x": fixed})["x"].tolist() == [expected]


def test_the_empty_shape_and_the_empty_batch():
    empty = {"x": fl.FixedLenFeature((0,), "int64")}
    assert fl.parse_example([example(entry("x", ints()))] * 2, empty)["x"].shape == (2, 0)
    with pytest.raises(fl.ParseError, match="has 1 value"):
        fl.parse_example([example(entry("x", ints(1)))], empty)
    parsed = fl.parse_example([], FEATURES)
    assert (parsed["d"].shape, parsed["e"].shape, parsed["g"].shape) == (
        (0, 2, 1),
        (0, 0, 2),
        (0, 0),
    )


def test_one_key_can_be_read_twice():
    features = {"x": INT, "y": fl.RaggedFeature(np.int64, "x", row_splits_dtype="int64")}
    parsed = fl.parse_example([example(entry("x", ints(4)))], features)
    assert (parsed["x"].tolist(), parsed["y"].to_list()) == ([4], [[4]])
    assert parsed["y"].row_splits.dtype == np.int64


@pytest.mark.parametrize(
    ("record", "description", "said"),
    [
        (b"", INT, r"'x' \(int64\) is missing"),
        (example(entry("x", feature("float32", []))), INT, "holds float32 values, but int64"),
        (example(entry("x", ints(1, 2))), INT, r"has 2 value\(s\), but the shape \[\] needs 1"),
        (example(entry("x", ints())), fl.FixedLenFeature([], "int64", 0), "has 0 value"),
        (example(entry("x", ints(1))), fl.VarLenFeature("string"), "holds int64"),
        (example(entry("x", ints(1))), fl.FixedLenSequenceFeature([2], "int64", True), "multiple"),
        (example(entry("x", field(2, field(1, b"abc")))), fl.VarLenFeature("float32"), "not valid"),
        (example(entry("x", ints(1)))[:-1], INT, "not a serialized tf.train.Example"),
        (b"some text", INT, "not a serialized tf.train.Example"),
    ],
)
def test_bad_records_say_what_and_where(tmp_path, record, description, said):
    with pytest.raises(fl.ParseError, match=said):
        fl.parse_single_example(record, {"x": description})
    with pytest.raises(ValueError, match=f"^load: Example 'seven': .*{said}"):
        fl.parse_example([record], {"x": description}, ["seven"], name="load")

    path = write(tmp_path / "f", frame(b"skipped", record))
    records = fl.TFRecordDataset(path).skip(1).shuffle(4)
    for source in (records, records.batch(3)):
        with pytest.raises(
            fl.ParseError, match=f"^parse_example 'p': record 1 of .*{said}"
        ) as caught:
            list(source.parse_example({"x": description}, name="p"))
        assert (caught.value.path, caught.value.record) == (path, 1)
        assert caught.value.feature == (None if "serialized" in said else "x")


def test_a_bad_record_costs_itself_before_batch_and_its_batch_after():
    records = [b"\xff" if i == 4 else fl.serialize_example({"x": i}) for i in range(9)]
    dataset = fl.Dataset.from_tensor_slices(records)
    before = dataset.parse_example({"x": INT}).ignore_errors().batch(3)
    after = dataset.batch(3).parse_example({"x": INT}).ignore_errors()
    assert [batch["x"].tolist() for batch in before] == [[0, 1, 2], [3, 5, 6], [7, 8]]
    assert [batch["x"].tolist() for batch in after] == [[0, 1, 2], [6, 7, 8]]


def test_a_changed_dict_of_features_is_noticed():
    features, record = {"x": INT}, fl.serialize_example({"x": 1, "y": 2})
    assert fl.parse_single_example(record, features) == {"x": 1}
    features["y"] = INT
    assert fl.parse_single_example(record, features) == {"x": 1, "y": 2}
    features["y"] = fl.FixedLenFeature([1], "int64")
    assert fl.parse_single_example(record, features)["y"].shape == (1,)


def test_results_are_never_overwritten():
    first = fl.parse_single_example(RECORDS[5], FEATURES)
    fl.parse_single_example(RECORDS[7], FEATURES)
    assert to_plain(first) == TENSORFLOWS["single"]
    assert first["d"].flags.writeable


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: fl.FixedLenFeature([], "int32"), "only 'float32', 'int64' and 'string'"),
        (lambda: fl.FixedLenFeature([], "whole"), "not a dtype"),
        (lambda: fl.FixedLenFeature([None], "int64"), "FixedLenSequenceFeature"),
        (lambda: fl.FixedLenFeature([2], "int64", 0), "must have 2 value"),
        (lambda: fl.FixedLenFeature([], "int64", 1.5), "not of the dtype"),
        (lambda: fl.FixedLenFeature([], "string", 0), "not of the dtype"),
        (lambda: fl.RaggedFeature("int64", partitions=[2]), "partitions"),
        (
            lambda: fl.parse_example([], {"x": fl.FixedLenSequenceFeature([], "int64")}),
            "allow_miss",
        ),
        (lambda: fl.parse_example([], {}), "empty"),
        (lambda: fl.parse_example([], {"x": ["int64"]}), "must be described by"),
        (lambda: fl.parse_example([1], {"x": INT}), "must be bytes"),
        (lambda: fl.parse_example(np.array([b"a"]), {"x": INT}), "fixed-width"),
        (lambda: fl.parse_single_example([b""], {"x": INT}), "use parse_example"),
        (lambda: list(fl.Dataset.range(2).parse_example({"x": INT})), "must be bytes, not int64"),
    ],
)
def test_wrong_arguments(make, said):
    with pytest.raises((TypeError, ValueError), match=said):
        make()


def test_a_parsing_pipeline_can_be_pickled():
    dataset = fl.TFRecordDataset(FIXTURES / "plain.tfrecord").batch(12).parse_example(FEATURES)
    assert outcomes(pickle.loads(pickle.dumps(dataset))) == [TENSORFLOWS["batch"]]


def test_descriptions_print_as_code():
    assert eval(repr(FEATURES), vars(fl)) == FEATURES


def test_large_strings_are_copied_whole():
    rng = np.random.default_rng(0)
    blobs = [rng.bytes(size) for size in (2047, 2048, 32767, 32768, *rng.integers(1, 200_000, 40))]
    records = [fl.serialize_example({"x": blob}) for blob in blobs]
    assert fl.parse_example(records, {"x": fl.FixedLenFeature([], "string")})["x"].tolist() == blobs


def test_a_later_parse_changes_no_earlier_result():
    features = {"n": fl.FixedLenFeature([], "int64"), "x": fl.FixedLenFeature([], "float32")}
    kept, views = [], []
    for n in range(12):
        parsed = fl.parse_single_example(fl.serialize_example({"n": n, "x": n / 2}), features)
        assert parsed == {"n": n, "x": n / 2}
        if n % 3 == 0:
            kept.append(parsed["n"])
            views.append(memoryview(parsed["x"]))
        parsed["more"] = parsed.pop("n")
        del parsed
    assert kept == [0, 3, 6, 9]
    assert [view.tolist() for view in views] == [0, 1.5, 3, 4.5]
