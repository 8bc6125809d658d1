"""What ported code relies on beside the operators, with TensorFlow as the oracle."""

import functools
import pickle

import numpy as np
import pytest
import tensorflow as tf
from common import outcomes, to_plain, write
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl


@pytest.mark.parametrize(
    "case",
    [
        "D.sample_from_datasets([endless, endless]).take(9)",
        "D.sample_from_datasets([endless, short], [0.5, 0.5])",
        "D.sample_from_datasets([endless, endless], D.from_tensors([0.5, 0.5]).repeat())",
        "D.sample_from_datasets([short, short])",
        "D.choose_from_datasets([endless, endless], D.range(2).repeat())",
        "D.choose_from_datasets([endless, short], D.range(2).repeat(), False)",
        "endless.interleave(lambda n: short, 2, num_parallel_calls=2).take(9)",
        "endless.interleave(lambda n: short, 2)",
        "short.interleave(lambda n: short, 2, num_parallel_calls=2)",
        "endless.group_by_window(lambda n: n % 2, lambda key, window: window, 2)",
        "endless.bucket_by_sequence_length(lambda n: 1, [2], [2, 2]).take(9)",
        "short.map(lambda n: n).batch(2, True).shuffle(2).prefetch(1).unbatch()",
    ],
)
def test_cardinalities(case):
    ours, theirs = (
        eval(case, {"D": D, "endless": D.range(3).repeat(), "short": D.range(5)}).cardinality()
        for D in (fl.Dataset, tf.data.Dataset)
    )
    assert ours == theirs


@pytest.mark.parametrize("values", [(np.int64(-1), None), (None, {"s": np.int64(7), "t": None})])
def test_none_pads_a_whole_nest(values):
    element = np.array([1]), {"s": np.array([2]), "t": (np.array([3]), np.array([b"x"], object))}
    shapes = 2, {"s": (2,), "t": (tf.TensorShape([2]), tf.constant([2], tf.int64))}
    ours, theirs = (
        outcomes(D.from_tensors(element).padded_batch(1, shapes, values))
        for D in (fl.Dataset, tf.data.Dataset)
    )
    assert ours == theirs


RECORD = fl.serialize_example(
    dict.fromkeys("nabcd", np.arange(4))
    | {"two": [2, 2], "k": [1, 3], "at": [3, 0, 2, 1], "s": b"x"}
)
RAGGED = tf.io.RaggedFeature
FEATURES = {
    "n": tf.io.FixedLenFeature(tf.TensorShape([2, 2]), tf.int64),
    "s": tf.io.FixedLenSequenceFeature([], tf.string, True, "-"),
    "two": tf.io.VarLenFeature(tf.int64),
    "absent": tf.io.FixedLenFeature([2], tf.float32, tf.constant([1.5, 2])),
    "text": tf.io.FixedLenFeature((), tf.string, ""),
    "sparse": tf.io.SparseFeature(["at"], "a", tf.int64, [5]),
    "plain": RAGGED(tf.int64, "b"),
    "rows": RAGGED(tf.int64, "c", [RAGGED.RowLengths("k")], tf.int64),
    "pairs": RAGGED(tf.int64, "d", [RAGGED.UniformRowLength(2)]),
}


def test_tensorflows_features_in_each_parser():
    single, batch = (to_plain(tf.io.parse_example(x, FEATURES)) for x in (RECORD, [RECORD] * 2))
    assert to_plain(fl.parse_single_example(RECORD, FEATURES)) == single
    assert to_plain(fl.parse_example([RECORD] * 2, FEATURES)) == batch
    batches = fl.Dataset.from_tensors(RECORD).repeat(2).batch(2)
    assert outcomes(batches.map(functools.partial(fl.parse_example, features=FEATURES))) == [batch]
    parsed = batches.parse_example(FEATURES)
    assert outcomes(fl.Dataset.from_variant(parsed.to_variant())) == [batch]
    assert b"tensorflow" not in pickle.dumps(parsed)


def test_tensorflows_features_in_a_sequence_example():
    record = fl.serialize_sequence_example({"n": 1}, {"a": [[1], [2]], "b": [[1.5], [2.0, 3.0]]})
    context = {"n": tf.io.FixedLenFeature([], tf.int64)}
    lists = {"a": tf.io.FixedLenSequenceFeature([], tf.int64), "b": RAGGED(tf.float32)}
    ours, theirs = (io.parse_sequence_example([record], context, lists) for io in (fl, tf.io))
    assert to_plain(ours) == to_plain(theirs)


def test_partitions_that_tensorflow_calls_equal_stay_apart():
    record = fl.serialize_example({"n": [1, 2], "k": [0, 2]})
    for kind in ("RowSplits", "RowLengths", "RowStarts", "RowLimits"):
        partitions = (getattr(RAGGED, kind)("k"),)
        expected = tf.io.parse_single_example(record, {"n": RAGGED(tf.int64, None, partitions)})
        for feature in (RAGGED, fl.RaggedFeature):
            found = fl.parse_single_example(record, {"n": feature(tf.int64, None, partitions)})
            assert found["n"].to_list() == expected["n"].to_list()


def test_a_wrong_feature_of_tensorflows_is_named():
    with pytest.raises(ValueError, match=r"feature 'a': an Example holds only .* not 'int32'"):
        fl.parse_single_example(RECORD, {"a": tf.io.FixedLenFeature([], tf.int32)})


def test_tensorflows_specs():
    spec = tf.data.Dataset.from_tensors((1, None)).element_spec
    assert fl.spec.to_spec(spec) == (fl.TensorSpec([], "int32"), None)
    assert list(fl.Dataset.from_elements([[1, None]], spec)) == [(1, None)]
    assert fl.spec.to_spec(tf.TensorSpec([], tf.int32, "age")).name == "age"
    with pytest.raises(TypeError, match="TensorFlow's OptionalSpec"):
        fl.spec.to_spec(tf.OptionalSpec(spec[0]))


def raggeds(lib):
    rows = lib.RaggedTensor.from_row_lengths
    return [
        rows(np.arange(6), np.array([3, 0, 1, 2])),
        rows(np.arange(12.0).reshape(6, 2), np.int32([3, 0, 3])),
        rows(rows(np.arange(7), np.array([1, 0, 4, 2])), np.array([2, 0, 2])),
    ]


BOUNDS = st.none() | st.integers(-4, 4)
SLICES = st.builds(slice, BOUNDS, BOUNDS, st.sampled_from([None, 1, 2, -1, -2]))


@settings(max_examples=100)
@given(st.integers(0, 2), st.lists(SLICES | st.integers(-3, 2), min_size=1, max_size=3))
def test_ragged_indexing(which, keys):
    ours, theirs = raggeds(fl)[which], raggeds(tf)[which]
    keys = tuple(keys[: len(ours.shape)])
    try:
        expected = theirs[keys]
    except (ValueError, IndexError, tf.errors.InvalidArgumentError):
        with pytest.raises((ValueError, IndexError)):
            ours[keys]
    else:
        assert to_plain(ours[keys]) == to_plain(expected)


@pytest.mark.parametrize(
    "member",
    [
        "tuple(x)",
        "x[..., :1]",
        "x.flat_values",
        "x.nested_row_splits",
        "x.nested_row_lengths()",
        "(x.row_lengths(), x.row_lengths(-1), x.row_starts(), x.row_limits(), x.value_rowids())",
        "(x.bounding_shape(), x.bounding_shape(1), x.bounding_shape([1, 0]))",
        "(x.to_tensor(), x.to_tensor(9), x.to_tensor(shape=[5, 2, None][: len(x.shape)]))",
        "x.to_sparse().with_values(x.to_sparse().values + 1)",
        "(x.merge_dims(0, 1), x.merge_dims(0, -1), x.merge_dims(1, -1), x.merge_dims(1, 1))",
        "(x.with_flat_values(x.flat_values * 2), x.with_values(x.value_rowids()))",
        "type(x).from_value_rowids(x.values, x.value_rowids(), 6)",
        "type(x).from_row_splits(x.values, x.row_splits)",
        "type(x).from_tensor(x.to_tensor(), padding=x.to_tensor()[1, 0])",
        "type(x).from_tensor(x.to_tensor(), np.array([9, -1, 1, 1][: x.shape[0]]))",
    ],
)
def test_ragged_members(member):
    for ours, theirs in zip(raggeds(fl), raggeds(tf), strict=True):
        assert (ours.shape, ours.ragged_rank) == (tuple(theirs.shape), theirs.ragged_rank)
        found, expected = (eval(member, {"x": x, "np": np}) for x in (ours, theirs))
        assert to_plain(found) == to_plain(expected)


CELLS = [
    "",
    "1",
    " -2 ",
    "+3",
    "0.5",
    "1e50",
    "nan",
    "0x1F",
    "NA",
    '"4"',
    '""',
    '"a,""b"',
    'c"',
    "é",
]
DEFAULTS = [np.int32([7]), np.int64([]), np.float32(1.5), np.float64([]), ["-"], tf.constant([""])]


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.sampled_from(CELLS), st.sampled_from(DEFAULTS)), min_size=2, max_size=3),
    st.sampled_from([(), (2,), (1, 2), (0,)]),
    st.sampled_from([{}, {"use_quote_delim": False}, {"na_value": "NA"}, {"field_delim": "\t"}]),
    st.sampled_from([None, [0], [1]]),
)
def test_decode_csv(columns, shape, options, selected):
    cells, defaults = zip(*columns, strict=True)
    records = np.full(shape, options.get("field_delim", ",").join(cells).encode(), object)
    defaults = list(defaults[:1] if selected else defaults)
    try:
        expected = tf.io.decode_csv(records, defaults, select_cols=selected, **options)
    except tf.errors.InvalidArgumentError:
        with pytest.raises(fl.ParseError):
            fl.decode_csv(records, defaults, select_cols=selected, **options)
    else:
        found = fl.decode_csv(records, defaults, select_cols=selected, **options)
        assert to_plain(found) == to_plain(tuple(expected))


def test_files_of_csv_in_a_map_without_the_missing_one(tmp_path):
    paths = [write(tmp_path / "a", b"1,x"), str(tmp_path / "none"), write(tmp_path / "b", b",y")]
    defaults = [np.int32([7]), [""]]

    def pipeline(lib, io):
        files = lib.Dataset.from_tensor_slices(paths).map(io.read_file).ignore_errors()
        return files.map(lambda line: io.decode_csv(line, defaults)).batch(2)

    assert outcomes(pipeline(fl, fl)) == outcomes(pipeline(tf.data, tf.io))
