"""SequenceExamples, and features that are composed of several keys."""

import numpy as np
import pytest
from common import frame, outcomes, to_plain, write
from protobuf_by_hand import entry, feature, field

import feedline as fl

Ragged = fl.RaggedFeature
RECORDS = [
    fl.serialize_sequence_example(
        {"id": 7}, {"xy": [[1, 2], [3, 4]], "words": [["a"], ["b", "c"]]}
    ),
    fl.serialize_sequence_example({"id": 8}, {"xy": np.array([[5, 6]]), "words": [[]]}),
]
CONTEXT = {"id": fl.FixedLenFeature([], "int64")}
LISTS = {
    "xy": fl.FixedLenSequenceFeature([2], "int64"),
    "words": fl.VarLenFeature("string"),
    "rows": Ragged("string", "words"),
    "absent": fl.FixedLenSequenceFeature([], "float32", allow_missing=True),
}


def test_the_bytes_of_a_sequence_example():
    steps = field(1, feature("int64", [1])) + field(1, feature("int64", [2, 3]))
    expected = field(1, entry("c", feature("string", [b"x"]))) + field(2, entry("s", steps))
    assert fl.serialize_sequence_example({"c": "x"}, {"s": [1, [2, 3]]}) == expected


def test_a_batch():
    context, lists, lengths = fl.parse_sequence_example(RECORDS, CONTEXT, LISTS)
    assert context["id"].tolist() == [7, 8]
    assert lists["xy"].tolist() == [[[1, 2], [3, 4]], [[5, 6], [0, 0]]]
    assert lists["words"].indices.tolist() == [[0, 0, 0], [0, 1, 0], [0, 1, 1]]
    assert lists["words"].dense_shape.tolist() == [2, 2, 2]
    assert lists["rows"].to_list() == [[[b"a"], [b"b", b"c"]], [[]]]
    assert lists["absent"].shape == (2, 0)
    assert {name: n.tolist() for name, n in lengths.items()} == {"xy": [2, 1], "absent": [0, 0]}


def test_a_single_record():
    context, lists = fl.parse_single_sequence_example(RECORDS[0], CONTEXT, LISTS)
    assert context == {"id": 7}
    assert lists["xy"].tolist() == [[1, 2], [3, 4]]
    assert lists["words"].to_dense().tolist() == [[b"a", b""], [b"b", b"c"]]
    assert lists["rows"].to_list() == [[b"a"], [b"b", b"c"]]


def test_in_a_pipeline(tmp_path):
    path = write(tmp_path / "f", frame(*RECORDS * 4))

    def make():
        batches = fl.TFRecordDataset(path).shuffle(4, seed=1).batch(3)
        return batches.map(lambda records: fl.parse_sequence_example(records, CONTEXT, LISTS))

    fl.testing.check_resume(make, 3)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (fl.serialize_sequence_example(None, {"xy": [[1, 2], [3]]}), "'xy'.*step 1 has 1 value"),
        (fl.serialize_sequence_example(None, {"xy": [[0.5, 1]]}), "'xy'.*step 0 .*float32"),
        (fl.serialize_sequence_example({"xy": [1, 2]}), "'xy'.*allow_missing=True"),
        (RECORDS[0][:-1], "not a serialized tf.train.SequenceExample"),
    ],
)
def test_a_record_that_does_not_fit(record, message):
    with pytest.raises(fl.ParseError, match=f"second.*{message}|{message}.*second"):
        fl.parse_sequence_example([RECORDS[0], record], None, LISTS, ["first", "second"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fl.parse_sequence_example(RECORDS), "at least one"),
        (lambda: fl.parse_sequence_example(RECORDS, None, CONTEXT), "not by FixedLenFeature"),
        (lambda: fl.serialize_sequence_example(None, {"s": 1}), "'s' must be a list of steps"),
        (lambda: fl.serialize_sequence_example(None, {"s": [1, "a"]}), "'s' has steps of strings"),
        (lambda: Ragged("int64", partitions=["lengths"]), "RowLengths"),
        (lambda: fl.SparseFeature(["i", "j"], "v", "int64", 3), "a length for each"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (Ragged.RowLengths, [2, 0, 1], [[2], [2, 2], [4, -1], [2**62] * 4 + [3]]),
        (Ragged.RowSplits, [0, 2, 2, 3], [[0, 2], [1, 3], [0, 3, 2, 3], [3]]),
        (Ragged.RowStarts, [0, 2, 2], [[1, 2], [0, 4], [0, 2, 1]]),
        (Ragged.RowLimits, [2, 2, 3], [[2], [2, 1, 3], [4]]),
        (Ragged.ValueRowIds, [0, 0, 2], [[0, 0], [1, 0, 1], [-1, 0, 0], [0, 0, 2**40]]),
    ],
)
def test_a_partition_must_cover_the_values(tmp_path, kind, good, bad):
    features = {"r": Ragged("int64", "v", [kind("p")])}
    records = [fl.serialize_example({"v": [1, 2, 3], "p": p}) for p in (good, *bad, [], good)]
    rows = [[1, 2], [], [3]]
    assert fl.parse_single_example(records[0], features)["r"].to_list() == rows
    assert fl.parse_example([records[0], b""] * 2, features)["r"].to_list() == [rows, []] * 2

    dataset = fl.TFRecordDataset(write(tmp_path / "f", frame(*records))).parse_example(features)
    first, *errors, last = outcomes(dataset, convert=lambda parsed: parsed["r"].to_list())
    assert first == last == rows
    assert [(error.feature, error.record) for error in errors] == [
        ("r", at) for at in range(1, len(bad) + 2)
    ]


def test_a_sparse_feature():
    features = {"s": fl.SparseFeature(["row", "column"], "v", "string", [3, 4])}
    record = fl.serialize_example({"row": [2, 0, 0], "column": [1, 3, 2], "v": ["a", "b", "c"]})
    batch = fl.parse_example([b"", record], features)["s"]
    assert batch.indices.tolist() == [[1, 0, 2], [1, 0, 3], [1, 2, 1]]
    assert batch.values.tolist() == [b"c", b"b", b"a"]
    assert batch.dense_shape.tolist() == [2, 3, 4]
    with pytest.raises(fl.ParseError, match=r"'s'.*1 value.*0 indices in 'column'"):
        fl.parse_single_example(fl.serialize_example({"row": 1, "v": "a"}), features)


def test_composed_features_are_the_same_parsed_before_or_after_a_batch(tmp_path):
    features = {
        "pairs": Ragged("int64", "v", [Ragged.UniformRowLength(2)]),
        "rows": Ragged("int64", "v", [Ragged.RowLengths("n"), Ragged.UniformRowLength(2)]),
        "sparse": fl.SparseFeature("v", "v", "int64", 20),
    }
    records = [fl.serialize_example({"v": np.arange(2 * n), "n": [0, n]}) for n in range(5)]
    dataset = fl.TFRecordDataset(write(tmp_path / "f", frame(*records)))
    expected = [to_plain(fl.parse_example(records, features))]
    parsed = dataset.batch(5).parse_example(features)
    assert outcomes(parsed) == expected
    singles = [to_plain(fl.parse_single_example(record, features)) for record in records]
    assert outcomes(dataset.parse_example(features)) == singles
    assert parsed.element_spec["rows"] == fl.RaggedTensorSpec([None] * 3 + [2], "int64", 2, "int32")
    fl.testing.check_resume(lambda: dataset.parse_example(features).shuffle(3, seed=1), 5)
