"""The same calls, to feedline and to TensorFlow."""

import random

import numpy as np
import pytest
import tensorflow as tf
from common import frame, outcomes, to_plain, write
from hypothesis import given, settings
from hypothesis import strategies as st
from protobuf_by_hand import KEYS, VALUES, build_features, parse_cases

import feedline as fl


def attempt(parse, errors, *args):
    try:
        return list(to_plain(parse(*args)).items())
    except errors:
        return "refused"


@settings(max_examples=400)
@given(parse_cases())
def test_the_parser(case):
    described, records = case
    ours, theirs = build_features(fl, described), build_features(tf.io, described)
    for name, serialized in (("parse_example", records), ("parse_single_example", records[0])):
        expected = attempt(getattr(tf.io, name), tf.errors.InvalidArgumentError, serialized, theirs)
        assert attempt(getattr(fl, name), fl.ParseError, serialized, ours) == expected


@settings(max_examples=100)
@given(st.dictionaries(KEYS, st.one_of([st.lists(v, min_size=1) for v in VALUES.values()])))
def test_tensorflow_reads_serialized_examples(features):
    stored = tf.train.Example.FromString(fl.serialize_example(features)).features.feature
    read = {key: list(getattr(f, f.WhichOneof("kind")).value) for key, f in stored.items()}
    assert read == features


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_each_reads_the_others_files(tmp_path, compression):
    rng = np.random.default_rng(0)
    records = [rng.bytes(size) for size in (0, 1, 500, 3_000_000, 7)]
    for writing, reading in ((fl, tf.data), (tf.io, fl)):
        with writing.TFRecordWriter(str(tmp_path / "f"), compression) as writer:
            for record in records:
                writer.write(record)
        dataset = reading.TFRecordDataset(str(tmp_path / "f"), compression)
        assert list(dataset.as_numpy_iterator()) == records


@pytest.mark.parametrize("seed", range(20))
def test_the_order_of_parallel_reads(tmp_path, seed):
    rng = random.Random(seed)
    paths = [
        write(tmp_path / str(n), frame(*[b"%d.%d" % (n, i) for i in range(rng.randrange(8))]))
        for n in range(rng.randint(1, 9))
    ]
    cycle = rng.choice([None, 1, 2, 3, 5, 12])
    expected = outcomes(tf.data.TFRecordDataset(paths, num_parallel_reads=cycle))
    assert outcomes(fl.TFRecordDataset(paths, num_parallel_reads=cycle)) == expected
    named = fl.Dataset.from_tensor_slices(paths)
    assert outcomes(fl.TFRecordDataset(named, num_parallel_reads=cycle)) == expected


@pytest.mark.parametrize("seed", range(40))
def test_random_pipelines(seed):
    def build(data):
        rng = random.Random(seed)
        dataset = data.Dataset.range(rng.randint(-5, 5), rng.randint(0, 40), rng.randint(1, 3))
        for _ in range(rng.randint(1, 5)):
            n = rng.randint(-1, 6)
            name, argument = rng.choice(
                [
                    ("take", n * 3),
                    ("skip", n),
                    ("repeat", abs(n) % 3),
                    ("prefetch", n),
                    ("map", lambda x: x * 2 + 1),
                    ("filter", lambda x: x % 3 != 0),
                ]
            )
            dataset = getattr(dataset, name)(argument)
        return dataset.map(lambda x: (x, {"y": -x})).batch(rng.randint(1, 5), rng.random() < 0.5)

    assert outcomes(build(fl)) == outcomes(build(tf.data))


@pytest.mark.parametrize("size", [1, 2, 3])
def test_batches_of_sparse_and_ragged_values(size):
    def build(library, data, ragged):
        sparse = library.SparseTensor([[0, 1], [2, 0], [2, 3]], np.arange(3), [3, 4])
        inner = ragged(np.arange(4.0), np.array([0, 1, 1, 4]))
        nested = ragged(inner, np.array([0, 2, 2, 3]))
        return data.Dataset.from_tensor_slices((sparse, inner, nested)).batch(size)

    expected = outcomes(build(tf, tf.data, tf.RaggedTensor.from_row_splits))
    assert outcomes(build(fl, fl, fl.RaggedTensor)) == expected


def test_tensorflows_dtypes_and_shapes_are_understood():
    assert fl.FixedLenFeature(tf.TensorShape([2]), tf.string) == fl.FixedLenFeature([2], "string")
    assert fl.VarLenFeature(tf.float32) == fl.VarLenFeature(np.float32)
    assert next(iter(fl.Dataset.range(1, output_type=tf.int32))).dtype == np.int32
