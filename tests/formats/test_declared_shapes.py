"""A shape that a feature declares takes no memory until a record has it."""

import numpy as np
import pytest
from common import frame, values, write
from peaks import growth_of
from tfds_by_hand import prepare, tensor

import feedline as fl

ONE = fl.serialize_example({"a": [1]})


@pytest.mark.parametrize("dtype", ["int64", "float32", "string"])
def test_a_shape_that_no_record_has(dtype):
    features = {"a": fl.FixedLenFeature([10**6, 10**6], dtype)}
    records = fl.Dataset.from_tensor_slices([ONE] * 3)
    for parse in (
        lambda: fl.parse_example([ONE] * 64, features),
        lambda: fl.parse_single_example(ONE, features),
        lambda: fl.parse_sequence_example([ONE], features),
        lambda: list(records.batch(2).parse_example(features)),
    ):
        with pytest.raises(fl.ParseError, match="feature 'a'"):
            parse()
    assert values(records.parse_example(features).shuffle(2).batch(2)) == [fl.ParseError] * 2


def test_a_shape_that_no_record_can_have():
    with pytest.raises(ValueError, match="no record can hold"):
        fl.FixedLenFeature([2**40, 2**40], "int64")


def test_a_large_default_is_not_repeated_for_a_batch_that_fails():
    features = "{'a': fl.FixedLenFeature([10**5], 'int64', np.zeros(10**5, int))}"
    growth, outcome = growth_of(f"fl.parse_example([b''] * 500 + [{ONE}], {features})")
    assert growth < 30
    assert "record 500" in outcome


@pytest.mark.parametrize("default", [None, np.full(5000, 7)], ids=["required", "default"])
def test_large_features_survive_among_bad_records(tmp_path, default):
    good = fl.serialize_example({"a": np.arange(5000), "ids": [1, 2]})
    records = [ONE] * 100 + [good, b"", good] + [ONE] * 100
    features = {"a": fl.FixedLenFeature([5000], "int64", default), "ids": fl.RaggedFeature("int64")}
    files = fl.TFRecordDataset(write(tmp_path / "f", frame(*records)))
    for source in (files, fl.Dataset.from_tensor_slices(records)):
        [batch] = source.parse_example(features).ignore_errors().batch(1000)
        assert batch["a"][:, -1].tolist() == ([4999, 4999] if default is None else [4999, 7, 4999])
        assert batch["ids"].to_list()[-1] == [1, 2]
    if default is not None:
        assert (fl.parse_example([b""] * 9, features)["a"] == 7).all()


def test_a_tfds_shape_that_no_record_has(tmp_path):
    folder = prepare(tmp_path, {"a": tensor("uint8", 10**6, 10**6)}, {"train": [[{"a": 1}] * 3]})
    assert values(fl.load_tfds(folder)) == [fl.ParseError] * 3


def test_huge_steps_of_which_there_are_none():
    features = {"a": fl.FixedLenSequenceFeature([10**12], "int64", allow_missing=True)}
    assert fl.parse_example([b""] * 2, features)["a"].shape == (2, 0, 10**12)
    assert fl.parse_sequence_example([b""] * 2, None, features)[1]["a"].shape == (2, 0, 10**12)


def test_a_row_id_has_a_limit(tmp_path):
    def features(**limit):
        ids = fl.RaggedFeature.ValueRowIds("at", **limit)
        return {"a": fl.RaggedFeature("int64", partitions=[ids])}

    record = fl.serialize_example({"a": [1], "at": [99]})
    assert len(fl.parse_single_example(record, features(max_row_id=99))["a"]) == 100
    with pytest.raises(fl.ParseError, match="raise max_row_id from 98"):
        fl.parse_single_example(record, features(max_row_id=98))
    no_values = fl.serialize_example({"at": [2**39]})
    with pytest.raises(fl.ParseError, match="does not cut into rows"):
        fl.parse_single_example(no_values, features(max_row_id=2**39))
