"""`fl.spec`, and the specs of datasets."""

import collections
import json

import numpy as np
import pytest
from common import values

import feedline as fl
from feedline import DatasetSpec, RaggedTensorSpec, SparseTensorSpec, TensorSpec
from feedline.spec import bind, is_assignable, spec_of, to_spec, unbind
from feedline.testing import assert_same

D = fl.Dataset
Point = collections.namedtuple("Point", "x y")
INT, SCALAR = np.dtype("int32"), TensorSpec([], "int32")
SPARSE = fl.SparseTensor([[0, 1]], [2.5], [2, 3])
RAGGED = fl.RaggedTensor([1, 2, 3], np.array([0, 1, 3], np.int32))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("int32", SCALAR),
        (np.int32, SCALAR),
        (("int32", ()), SCALAR),
        (("int32", [None, 3]), TensorSpec((None, 3), INT)),
        (("string", None), TensorSpec(None, object)),
        (("int32", "bool"), (SCALAR, TensorSpec([], bool))),
        (("int32", ("int32", "int32")), (SCALAR, (SCALAR, SCALAR))),
        ({"a": ("int32", [2]), "b": SCALAR}, {"a": TensorSpec([2], INT), "b": SCALAR}),
        (Point("int32", (INT, [1])), Point(SCALAR, TensorSpec([1], INT))),
        (DatasetSpec(("int32", [])), DatasetSpec(SCALAR)),
    ],
)
def test_to_spec(given, expected):
    assert to_spec(given) == expected
    assert type(to_spec(given)) is type(expected)


def test_bfloat16():
    [value] = D.from_elements([[1.5, 2]], ("bfloat16", [2]))
    assert (value.dtype.name, value.astype(float).tolist()) == ("bfloat16", [1.5, 2])


def test_an_ordered_dict_keeps_its_order():
    spec = to_spec(collections.OrderedDict(z="int32", a="bool"))
    assert (type(spec), list(spec)) == (collections.OrderedDict, ["z", "a"])


@pytest.mark.parametrize("given", [None, 3, "int33", ["int32"], {"a": ("int32", ["x"])}])
def test_what_is_no_spec(given):
    with pytest.raises(TypeError, match="dtype"):
        to_spec(given)


def test_specs_are_values():
    assert TensorSpec([2], "int32", name="a") == TensorSpec((2,), np.int32)
    assert len({SCALAR, SparseTensorSpec([], INT), DatasetSpec({"a": INT}), to_spec(INT)}) == 3
    ragged = RaggedTensorSpec([None, None, 2], "string", 1, "int32")
    assert eval(repr(DatasetSpec((ragged, SCALAR)))) == DatasetSpec((ragged, SCALAR))
    with pytest.raises(ValueError, match="at least 0"):
        TensorSpec([-1], INT)


def test_dtypes_and_shapes_and_their_inverse():
    spec = to_spec({"a": ("int32", [None, 2]), "b": Point("string", ("bool", None))})
    dtypes, shapes = fl.spec.dtypes_and_shapes(spec)
    assert dtypes == {"a": INT, "b": Point(np.dtype(object), np.dtype(bool))}
    assert shapes == {"a": (None, 2), "b": Point((), None)}
    assert fl.spec.from_dtypes_and_shapes(dtypes, shapes) == spec
    with pytest.raises(TypeError, match=r"element\[0\]"):
        fl.spec.dtypes_and_shapes((SparseTensorSpec([2], INT),))


def test_spec_of():
    assert spec_of((1, [[2.0]], b"x", SPARSE, RAGGED, {"d": D.range(2)})) == (
        TensorSpec([], "int64"),
        TensorSpec([1, 1], "float64"),
        TensorSpec([], "string"),
        SparseTensorSpec([2, 3], "float64"),
        RaggedTensorSpec([2, None], "int64", 1, "int32"),
        {"d": DatasetSpec("int64")},
    )


@pytest.mark.parametrize(
    ("target", "source", "expected"),
    [
        ((INT, [None]), (INT, [3]), True),
        ((INT, [3]), (INT, [None]), False),
        ((INT, None), (INT, [3, 2]), True),
        ((INT, [None]), (INT, None), False),
        ((INT, [None]), (INT, []), False),
        ("int64", "int32", False),
        (SparseTensorSpec([2], INT), (INT, [2]), False),
        ({"a": INT}, collections.OrderedDict(a=INT), True),
        ({"a": INT}, {"b": INT}, False),
        ((INT,), INT, False),
        (INT, (INT,), False),
        (DatasetSpec((INT, [None])), DatasetSpec((INT, [1])), True),
        (DatasetSpec((INT, [1])), DatasetSpec((INT, [None])), False),
    ],
)
def test_is_assignable(target, source, expected):
    assert is_assignable(target, source) is expected


def test_bind_names_each_leaf_and_unbind_rebuilds_the_value():
    value = {
        "b": collections.OrderedDict(d=D.range(2), c=Point(1.5, SPARSE)),
        "a": (np.arange(3), RAGGED, None),
        "x/y": b"text",
    }
    binding, flat = bind(value)
    assert list(flat) == ["a/0", "a/1", "b/d", "b/c/x", "b/c/y", "x%2Fy"]
    assert [item["kind"] for item in binding["items"][1]["items"]] == ["sequence", "tuple"]
    rebuilt = unbind(json.loads(json.dumps(binding)), flat)
    assert_same(rebuilt, value)
    assert (list(rebuilt["b"]), rebuilt["b"]["c"].x) == (["d", "c"], 1.5)
    assert_same(unbind(*bind(7)), 7)


def test_unbind_checks_the_leaves_and_the_binding():
    binding, flat = bind({"a": np.arange(3), "d": D.range(2)})
    for change, error, message in [
        ({"a": np.zeros(3)}, TypeError, r"flat\['a'\].*float64"),
        ({"a": np.arange(4)}, ValueError, r"flat\['a'\].*shape"),
        ({"d": np.arange(2)}, TypeError, r"flat\['d'\]"),
        ({"d": D.range(2).batch(2)}, ValueError, r"flat\['d'\].*shape"),
    ]:
        with pytest.raises(error, match=message):
            unbind(binding, flat | change)
    with pytest.raises(ValueError, match="no 'd'"):
        unbind(binding, {"a": flat["a"]})
    with pytest.raises(ValueError, match="format version 2"):
        unbind(binding | {"version": 2}, flat)
    with pytest.raises(ValueError, match="not a binding"):
        unbind({}, flat)


def test_a_function_runs_only_when_its_spec_is_asked_for():
    calls = []

    def function(x):
        calls.append(x)
        return {"a": np.zeros((2, 3), "float32"), "b": 1 // int(x)}

    dataset = D.range(9).map_and_batch(function, 4, drop_remainder=True).padded_batch(2).unbatch()
    assert (calls, dataset.cardinality()) == ([], fl.UNKNOWN_CARDINALITY)
    expected = to_spec({"a": ("float32", [4, None, None]), "b": ("int64", [4])})
    assert dataset.element_spec == dataset.element_spec == iter(dataset).element_spec == expected
    assert calls in ([0, 1], [0, 1, 2])  # once, and past the first, which failed


def test_finding_a_spec_uses_up_no_epoch():
    dataset = D.range(50).shuffle(50, 0).map(abs)
    assert dataset.element_spec == to_spec("int64")
    assert values(dataset) == values(dataset.iterator(epoch=0))


def test_a_spec_that_no_element_shows():
    with pytest.raises(ValueError, match=r"map gives no element.*output_signature"):
        _ = D.range(0).map(abs).element_spec
    with pytest.raises(ZeroDivisionError):
        _ = D.range(3).map(lambda x: 1 // 0).element_spec
    assert D.range(3).map(abs).shard(4, 3).element_spec == to_spec("int64")
    assert D.range(0).map(abs).concatenate(D.range(1)).element_spec == to_spec("int64")


def test_a_declared_spec_converts_and_checks():
    results = [[1, 2], np.ones(2, "float32"), np.ones(2), [1], (1, 2), ["a", "b"]]
    dataset = D.range(6).map(results.__getitem__, output_signature=("float32", [2]))
    assert dataset.element_spec == TensorSpec([2], "float32")
    assert values(dataset) == [[1, 2], [1, 1], TypeError, ValueError, TypeError, TypeError]
    assert next(iter(dataset)).dtype == np.float32
    flat = D.range(3).flat_map(lambda n: D.range(n).batch(2), output_signature=("int64", [2]))
    assert values(flat) == [ValueError, [0, 1]]


@pytest.mark.parametrize("order", ["parse first", "batch first"])
def test_the_spec_of_parsed_features(order):
    features = {
        "a": fl.FixedLenFeature([2], "int64"),
        "b": fl.FixedLenSequenceFeature([], "float32", allow_missing=True),
        "c": fl.VarLenFeature("string"),
        "d": fl.RaggedFeature("int64"),
    }
    records = D.from_tensor_slices([fl.serialize_example({"a": [1, 2], "d": [3]})] * 4)
    if order == "parse first":
        dataset = records.parse_example(features).batch(2, True)
    else:
        dataset = records.batch(2, True).parse_example(features)
    assert dataset.element_spec == {
        "a": TensorSpec([2, 2], "int64"),
        "b": TensorSpec([2, None], "float32"),
        "c": SparseTensorSpec([2, None], "string"),
        "d": RaggedTensorSpec([2, None], "int64", 1, "int32"),
    }
    assert all(is_assignable(dataset.element_spec, spec_of(batch)) for batch in dataset)


def test_len():
    assert (len(D.range(7).batch(2)), bool(D.range(0))) == (4, True)
    with pytest.raises(TypeError, match="infinite"):
        len(D.counter())
    with pytest.raises(TypeError, match="assert_cardinality"):
        len(D.range(3).filter(bool))
    assert len(D.range(3).filter(bool).assert_cardinality(2)) == 2
