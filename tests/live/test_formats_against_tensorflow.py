"""Text, CSV, JSON, SequenceExamples, tensors and images, read by feedline and by TensorFlow."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from common import outcomes, to_plain, write
from google.protobuf import json_format
from hypothesis import given, settings
from hypothesis import strategies as st
from protobuf_by_hand import KEYS, VALUES

import feedline as fl


def attempt(call, *args):
    try:
        return to_plain(call(*args))
    except (fl.ParseError, tf.errors.InvalidArgumentError):
        return "refused"


def until_an_error(dataset):
    results = outcomes(dataset, 50)
    errors = [at for at, result in enumerate(results) if isinstance(result, Exception)]
    return [*results[: errors[0]], "error"] if errors else results


@pytest.mark.parametrize("cycle", [None, 2])
def test_lines_and_fixed_length_records(tmp_path, cycle):
    contents = [b"one\r\n\n two\t\n\xff", b"\n\n\n\n", b"0123456789"]
    paths = [write(tmp_path / str(at), data) for at, data in enumerate(contents)]
    for name, arguments in (("TextLineDataset", ()), ("FixedLengthRecordDataset", (3, 1, 3))):
        ours, theirs = (
            until_an_error(getattr(data, name)(paths, *arguments, num_parallel_reads=cycle))
            for data in (fl, tf.data)
        )
        assert ours == theirs
        assert len(ours) >= 5


CELLS = ["", "1", "-7", " 2 ", "+3", "007", "2.5", "1e3", ".5", "nan", "-inf", "1e99", "x", "NA"]
CELLS += ['""', '"4"', '"a,b"', '"a\nb"', '"q""q"', '"NA"', "3000000000", "1.", "-", "1 2"]
DEFAULTS = [tf.constant(9, dtype) for dtype in ("int32", "int64", "float32", "float64")]
DEFAULTS += ["none", [b"none"], tf.constant([], "int64"), tf.float32, tf.string]


@settings(max_examples=300)
@given(st.data(), st.booleans(), st.booleans(), st.sampled_from(["", "NA"]), st.integers(0, 2))
def test_csv(tmp_path_factory, data, header, quoted, missing, selection):
    width = data.draw(st.integers(2, 4))
    row = st.lists(st.sampled_from(CELLS), min_size=width, max_size=width).map(",".join)
    rows = ["a,b,c,d"[: 2 * width - 1]] * header + data.draw(st.lists(row, max_size=3))
    ending = data.draw(st.sampled_from(["\n", "\r\n", "\r"]))
    text = ending.join(rows) + ending * (bool(rows) and data.draw(st.booleans()))
    path = write(tmp_path_factory.mktemp("f") / "f", text.encode())
    defaults = [
        data.draw(st.sampled_from(DEFAULTS)) for _ in range([width, 1, width - 1][selection])
    ]
    chosen = [(None, None), ([1], None), (None, [0])][selection]
    arguments = path, defaults, None, None, header, ",", quoted, missing, *chosen
    expected = until_an_error(tf.data.experimental.CsvDataset(*arguments))
    assert until_an_error(fl.CsvDataset(*arguments, skip_rows=0)) == expected


@settings(max_examples=100)
@given(
    st.dictionaries(KEYS, st.one_of([st.lists(v, min_size=1) for v in VALUES.values()])),
    st.booleans(),
)
def test_json(features, is_snake_case):
    message = tf.train.Example.FromString(fl.serialize_example(features))
    text = json_format.MessageToJson(message, preserving_proto_field_name=is_snake_case)
    assert tf.train.Example.FromString(fl.decode_json_example(text)) == message


@st.composite
def sequence_cases(draw):
    described, records = {}, []
    for key in draw(st.lists(KEYS, min_size=1, max_size=4, unique=True)):
        dtype = draw(st.sampled_from(sorted(VALUES)))
        shape = draw(st.sampled_from([[], [2], [1, 2]]))
        described[key] = draw(
            st.sampled_from(
                [
                    ("FixedLenSequenceFeature", shape, dtype, False),
                    ("FixedLenSequenceFeature", shape, dtype, True),
                    ("VarLenFeature", dtype),
                    ("RaggedFeature", dtype),
                ]
            )
        )
    for n in range(draw(st.integers(1, 3))):
        lists = {}
        for key, (name, *arguments) in described.items():
            is_fixed, accident = name == "FixedLenSequenceFeature", draw(st.integers(0, 11))
            low, high = [1 + bool(arguments[0])] * 2 if is_fixed and accident != 10 else (0, 3)
            step = st.lists(VALUES[arguments[is_fixed]], min_size=low, max_size=high)
            if accident != 11:
                lists[key] = draw(st.lists(step, max_size=3))
        records.append(fl.serialize_sequence_example({"n": n}, lists))
    return described, records


def check_sequences(records, context, lists):
    """The descriptions are functions of the library."""
    for name, serialized in (
        ("parse_sequence_example", records),
        ("parse_single_sequence_example", records[0]),
    ):
        ours, theirs = (
            attempt(getattr(io, name), serialized, context(io), lists(io)) for io in (fl, tf.io)
        )
        assert ours == theirs
    return ours


@settings(max_examples=200)
@given(sequence_cases())
def test_sequence_examples(case):
    described, records = case
    check_sequences(
        records,
        lambda io: {"n": io.FixedLenFeature([], "int64"), "absent": io.VarLenFeature("string")},
        lambda io: {key: getattr(io, name)(*rest) for key, (name, *rest) in described.items()},
    )


@pytest.mark.skipif("FEEDLINE_CORPUS" not in os.environ, reason="FEEDLINE_CORPUS is not set")
def test_the_sequence_examples_of_the_corpus():
    corpus = Path(os.environ["FEEDLINE_CORPUS"])
    manifest = json.loads((corpus / "manifest.json").read_text())
    paths = [e["path"] for e in manifest if e["expect"].get("payload") == "sequence_example"]
    assert paths
    for path in paths:
        records = list(fl.TFRecordDataset(corpus / path))
        context, lists = (fl.infer_features(corpus / path, feature_lists=f) for f in (False, True))
        messages = list(map(tf.train.SequenceExample.FromString, records))
        assert set(lists) == {key for m in messages for key in m.feature_lists.feature_list}
        for kind in (None, "VarLenFeature", "RaggedFeature"):
            described = [respelled(context, kind), respelled(lists, kind)]
            assert check_sequences(records, *described) != "refused"


def respelled(features, kind):
    def describe(io, feature):
        dtype = "string" if feature.dtype == object else feature.dtype.name
        if kind or isinstance(feature, fl.VarLenFeature):
            return getattr(io, kind or "VarLenFeature")(dtype)
        missing = [feature.allow_missing] if hasattr(feature, "allow_missing") else []
        return getattr(io, type(feature).__name__)(feature.shape, dtype, *missing)

    return lambda io: {name: describe(io, feature) for name, feature in features.items()}


PARTITIONS = {
    "RowLengths": lambda lengths: lengths,
    "RowSplits": lambda lengths: np.cumsum([0, *lengths]),
    "RowStarts": lambda lengths: np.cumsum([0, *lengths])[:-1],
    "RowLimits": np.cumsum,
    "ValueRowIds": lambda lengths: np.repeat(np.arange(len(lengths)), lengths),
}


@pytest.mark.parametrize("inner", [*PARTITIONS, None])
@pytest.mark.parametrize("outer", [*PARTITIONS, None])
def test_partitions(outer, inner):
    def stored(rng):
        rows = [*rng.integers(0, 3, rng.integers(0, 3)), 2] if outer else [2, 2]
        lengths = [*rng.integers(0, 3, sum(rows) - 1), 1] if inner else [2] * sum(rows)
        keys = {"o": (outer, rows), "i": (inner, lengths)}
        cuts = {key: PARTITIONS[kind](np.int64(of)) for key, (kind, of) in keys.items() if kind}
        return {"v": rng.integers(0, 99, sum(lengths)), **cuts}

    def features(io):
        partitions = [
            getattr(io.RaggedFeature, kind)(key) if kind else io.RaggedFeature.UniformRowLength(2)
            for kind, key in ((outer, "o"), (inner, "i"))
        ]
        return {"r": io.RaggedFeature("int64", "v", partitions)}

    examples = [stored(np.random.default_rng(seed)) for seed in range(3)]
    records = list(map(fl.serialize_example, examples))
    for name, serialized in (("parse_example", records), ("parse_single_example", records[0])):
        expected = to_plain(getattr(tf.io, name)(serialized, features(tf.io)))
        assert to_plain(getattr(fl, name)(serialized, features(fl))) == expected
    lists = [{key: [e[key] for e in examples[at:]] for key in examples[0]} for at in (0, 2)]
    sequences = [fl.serialize_sequence_example(None, steps) for steps in lists]
    assert check_sequences(sequences, lambda io: None, features) != "refused"


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize(("keys", "size"), [("i", 9), (["i", "j"], [9, 2])])
def test_sparse_features(keys, size, is_sorted):
    stored = [{"i": [5, 1, 12], "j": [0, 1, 0], "v": [0.5, 1, 2]}, {}, {"i": 0, "j": 1, "v": 3.0}]
    records = list(map(fl.serialize_example, stored))
    for name, serialized in (("parse_example", records), ("parse_single_example", records[0])):
        ours, theirs = (
            getattr(io, name)(
                serialized, {"s": io.SparseFeature(keys, "v", tf.float32, size, is_sorted)}
            )
            for io in (fl, tf.io)
        )
        assert to_plain(ours) == to_plain(theirs)


NUMBERS = ["bool", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"]
NUMBERS += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.mark.parametrize("dtype", [*NUMBERS, "string"])
def test_tensors(dtype):
    grid = np.array([[0, 1, 127], [2, 2, 2]])
    array = grid.astype("S").astype(object) if dtype == "string" else grid.astype(dtype)
    for value in (array, array[:, :0], array[0, 2:].reshape(())):
        tensor = tf.constant(value, dtype)
        assert fl.serialize_tensor(value) == tf.io.serialize_tensor(tensor).numpy()
        for data in (
            fl.serialize_tensor(value),
            tf.make_tensor_proto(value, dtype).SerializeToString(),
        ):
            assert to_plain(fl.parse_tensor(data, dtype)) == to_plain(tensor)


@pytest.mark.parametrize("dtype", sorted(set(NUMBERS) - {"bool", "uint32", "uint64"}))
@pytest.mark.parametrize("little_endian", [True, False])
def test_decode_raw(dtype, little_endian):
    strings = [bytes(range(32)), bytes(range(32, 64))]
    for data in (strings, strings[0]):
        expected = to_plain(tf.io.decode_raw(data, dtype, little_endian))
        assert to_plain(fl.decode_raw(data, dtype, little_endian)) == expected


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_images(channels):
    pixels = np.random.default_rng(0).integers(0, 256, (16, 24, channels), np.uint8)
    assert np.array_equal(fl.decode_image(tf.io.encode_png(pixels).numpy()), pixels)
    if channels % 2:
        jpeg = tf.io.encode_jpeg(pixels).numpy()
        expected = tf.io.decode_jpeg(jpeg, 3, dct_method="INTEGER_ACCURATE").numpy()
        assert np.abs(fl.decode_image(jpeg, 3).astype(int) - expected).max() <= 1
