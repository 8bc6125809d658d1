"""The ids of `fl.strings` are TensorFlow's, bit for bit."""

import numpy as np
import pytest
import tensorflow as tf
from common import to_plain
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl

texts = st.binary(max_size=3) | st.binary(max_size=80) | st.text(max_size=9).map(str.encode)
integers = st.integers(-3, 3) | st.integers(-(2**63), 2**63 - 1)
buckets = st.integers(1, 1000) | st.integers(1, 2**62)


def as_array(items, kind):
    return np.array(items, object if kind is texts else np.int64)


def test_hashes_of_every_length():
    rng = np.random.default_rng(0)
    strings = [rng.bytes(length) for length in [*range(600), 4096, 100_001] for _ in range(4)]
    for count in (1, 7, 2**32, 10**6, 2**63 - 1):
        theirs = tf.strings.to_hash_bucket_fast(strings, count)
        assert to_plain(fl.strings.to_hash_bucket_fast(strings, count)) == to_plain(theirs)


@settings(max_examples=150)
@given(st.data(), st.sampled_from([texts, integers]), st.just(0) | buckets, integers)
def test_vocabularies(data, kind, oov, default):
    words = data.draw(st.lists(kind, min_size=1, unique=True))
    asked = as_array(data.draw(st.lists(kind | st.sampled_from(words), min_size=1)), kind)
    start = tf.lookup.KeyValueTensorInitializer(as_array(words, kind), np.arange(len(words)))
    if oov:
        table = tf.lookup.StaticVocabularyTable(start, oov)
    else:
        table = tf.lookup.StaticHashTable(start, default)
    ours = fl.strings.Vocabulary(words, oov, default)(asked)
    assert to_plain(ours) == to_plain(table.lookup(tf.constant(asked)))


def test_tensorflows_own_values():
    assert fl.strings.Vocabulary(tf.constant(["a", "b"]))(tf.constant(["b"])).tolist() == [1]
    assert fl.strings.Vocabulary(tf.constant([5, 7]))(7) == 1
    step, x = fl.strings.HashBucket(99), tf.ragged.constant([["a", "b"], []])
    for theirs in (x, x.to_sparse()):
        with pytest.raises(TypeError, match=f"TensorFlow's; pass fl.{type(theirs).__name__}"):
            step(theirs)
    ids = step(fl.RaggedTensor(x.values, x.row_splits))
    assert ids.to_list() == tf.strings.to_hash_bucket_fast(x, 99).to_list()


@st.composite
def column(draw, rows):
    """The same column for feedline and for TensorFlow."""
    kind = draw(st.sampled_from([texts, integers]))
    form = draw(st.sampled_from(["dense", "sparse", "ragged"]))
    lengths = [draw(st.integers(0, 3)) for _ in range(rows)]
    lengths = lengths[:1] * rows if form == "dense" else lengths
    flat = as_array([draw(kind) for _ in range(sum(lengths))], kind)
    theirs = tf.constant(flat, tf.string if kind is texts else tf.int64)
    if form == "dense":
        return flat.reshape(rows, lengths[0]), tf.reshape(theirs, (rows, lengths[0]))
    # TensorFlow aborts if the splits of its ragged inputs differ in dtype.
    splits = np.cumsum([0, *lengths]).astype("int32" if rows % 2 else "int64")
    ragged = tf.RaggedTensor.from_row_splits(theirs, splits)
    if form == "ragged":
        return fl.RaggedTensor(flat, splits), ragged
    sparse = ragged.to_sparse()
    return fl.SparseTensor(sparse.indices.numpy(), flat, sparse.dense_shape.numpy()), sparse


@settings(max_examples=300)
@given(
    st.integers(1, 4).flatmap(lambda rows: st.lists(column(rows), min_size=1, max_size=4)),
    st.just(0) | buckets,
    st.none() | integers,
)
def test_crosses(columns, count, key):
    ours, theirs = map(list, zip(*columns, strict=True))
    if any(isinstance(each, fl.RaggedTensor) for each in ours):
        expected = tf.ragged.cross_hashed(theirs, count, key)
    else:
        expected = tf.sparse.cross_hashed(theirs, count, key)
        if all(isinstance(each, np.ndarray) for each in ours):
            expected = tf.sparse.to_dense(expected)
    assert to_plain(fl.strings.cross_hashed(ours, count, key)) == to_plain(expected)


def test_a_pipeline_from_the_file_to_the_ids(tmp_path):
    rng = np.random.default_rng(0)
    words = [rng.bytes(length) for length in range(100)]
    path = str(tmp_path / "a")
    with fl.TFRecordWriter(path) as writer:
        for first, count in rng.integers(1, 90, (700, 2)).tolist():
            values = {"one": words[first], "many": words[first : first + 1 + count % 5]}
            writer.write(fl.serialize_example(values))

    def features(io):
        return {"one": io.FixedLenFeature([], "string"), "many": io.RaggedFeature("string")}

    start = tf.lookup.KeyValueTensorInitializer(words[::2], np.arange(50))
    table = tf.lookup.StaticVocabularyTable(start, 9)

    def prepare(records):
        one, many = map(tf.io.parse_example(records, features(tf.io)).get, ["one", "many"])
        return {"one": table.lookup(one), "many": tf.strings.to_hash_bucket_fast(many, 999)}

    expected = list(map(to_plain, tf.data.TFRecordDataset(path).batch(300).map(prepare)))
    steps = {"one": fl.strings.Vocabulary(words[::2], 9), "many": fl.strings.HashBucket(999)}
    records = fl.TFRecordDataset(path)
    for ours in (
        records.batch(300).parse_example(features(fl)).map_fields(steps),
        records.parse_example(features(fl)).batch(300).map_fields(steps),
        records.parse_example(features(fl)).map_fields(steps).batch(300),
    ):
        assert list(map(to_plain, ours)) == expected
