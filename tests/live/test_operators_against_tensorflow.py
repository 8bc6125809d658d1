"""The same pipelines, in feedline and in tf.data."""

import numpy as np
import pytest
import tensorflow as tf
from common import outcomes, to_plain
from compositions import FIXED_STEPS, Library, build, compositions, random_block_sizes
from hypothesis import assume, given, settings

import feedline as fl


class TensorFlow(Library):
    Dataset = tf.data.Dataset
    Reducer = tf.data.experimental.Reducer
    arange = staticmethod(tf.range)

    def length(self, array):
        return tf.shape(array)[0]

    def digest(self, array):
        flat = tf.reshape(array, [-1])
        return tf.reduce_sum((flat + 1) * tf.range(1, tf.size(flat, tf.int64) + 1)) % 101

    def dense(self, value):
        return (
            value.to_tensor() if isinstance(value, tf.RaggedTensor) else tf.sparse.to_dense(value)
        )

    def experimental(self, dataset, name, *args):
        if name == "parallel_interleave" and args[2] > 1:
            # Its last turns differ from interleave's; docs/from-tf-data.md says how.
            return dataset.interleave(*args)
        return dataset.apply(getattr(tf.data.experimental, name)(*args))


def assert_alike(composition):
    ours, theirs = build(Library(), composition), build(TensorFlow(), composition)
    with random_block_sizes(0):
        assert outcomes(ours) == (expected := outcomes(theirs))
    assert ours.cardinality() in (theirs.cardinality(), len(expected))  # it may know more


@pytest.mark.parametrize("name", FIXED_STEPS)
@pytest.mark.parametrize("arguments", [(3, 2, 4, False), (2, 3, 1, True)])
def test_each_operator(name, arguments):
    assert_alike((20, [(name, *arguments)]))


@settings(max_examples=120)
@given(compositions(FIXED_STEPS))
def test_random_compositions(composition):
    # After a function, feedline gives no empty batch once the rows have run out.
    assume(not any(name == "rebatch" and a % 2 and c == 1 for name, a, _, c, _ in composition[1]))
    assert_alike(composition)


def uneven(lib, *inner):
    """Arrays of the lengths 0 to 4 in each axis that is None, with a declared spec."""
    arrays = [
        np.full([n if size is None else size for size in inner], n, np.int32) for n in range(5)
    ]
    spec = lib.TensorSpec(inner, "int32")
    return getattr(lib, "data", lib).Dataset.from_generator(lambda: arrays, output_signature=spec)


def sparse(lib):
    return lib.SparseTensor([[0, 1], [2, 0], [2, 3], [4, 1]], np.arange(4), [5, 4])


def ragged(lib):
    make = lib.RaggedTensor if lib is fl else lib.RaggedTensor.from_row_splits
    return make(make(np.arange(6.0), np.array([0, 1, 1, 4, 6])), np.array([0, 2, 2, 3, 3, 4]))


CASES = [
    "D.from_tensors((np.int32(1), {'a': np.ones((2, 3)), 'b': b'x'}))",
    "D.from_tensors(sparse(lib)).concatenate(D.from_tensors(sparse(lib)))",
    "D.counter(3, -2, 'int32').take(4)",
    "D.zip({'a': D.range(3), 'b': (D.range(5).batch(2), D.counter())})",
    "D.zip((D.range(3),))",
    "D.range(3).batch(2, True).concatenate(D.range(3).batch(3, True))",
    "D.range(3).batch(2, True).concatenate(D.range(2))",
    "D.range(7).batch(2).enumerate(5)",
    "D.range(8).batch(4, True).unbatch()",
    "D.range(8).batch(4, True).rebatch(2)",
    "D.range(8).batch(4, True).rebatch([1, 3])",
    "D.range(8).batch(4).rebatch([0, 3])",
    "D.range(8).batch(4).rebatch(3, True)",
    "uneven(lib, 2, None).take(1).rebatch([2, 0, 0])",
    "D.range(7).window(3, 1, 2)",
    "D.zip(D.range(4), {'a': D.range(8).batch(2)}).window(3, drop_remainder=True)",
    "D.from_tensor_slices([D.range(2), D.range(1)])",
    "D.range(6).batch(2).repeat(2).unique()",
    "D.from_tensor_slices([b'a', b'', b'a', b'b']).unique()",
    "D.from_tensor_slices((sparse(lib), ragged(lib))).batch(2).unbatch().batch(3)",
    "D.from_tensor_slices((sparse(lib), ragged(lib))).batch(2).rebatch(3)",
    "D.from_tensor_slices(sparse(lib)).window(2)",
    "D.from_generator(lambda n: range(n), 'int32', args=(3,))",
    "D.from_generator(lambda: [([1, 2], 3)], ('float32', 'int8'), ([None], []))",
    "D.from_generator(lambda: [np.zeros(2)], output_signature=lib.TensorSpec([2], 'float32'))",
    "uneven(lib, None).padded_batch(3)",
    "uneven(lib, None).padded_batch(3, 6, np.int32(-1), True)",
    "uneven(lib, None, 2).padded_batch(2, [None, 3])",
    "uneven(lib, 2, None).padded_batch(3, [-1, -1], np.int32(7))",
    "D.zip(uneven(lib, None), D.range(5)).padded_batch(2, ([5], []), (np.int32(9), None))",
    "D.from_tensor_slices([b'a', b'b', b'c']).batch(2).padded_batch(2, padding_values='-')",
    "uneven(lib, None).ragged_batch(3, row_splits_dtype=lib.TensorSpec([], 'int32').dtype)",
    "uneven(lib, None, 2).ragged_batch(3)",
    "uneven(lib, 2, None).ragged_batch(3)",
    "uneven(lib, None, None).ragged_batch(2, True)",
    "D.zip(uneven(lib, 2), D.range(5)).ragged_batch(3)",
    "uneven(lib, None).ragged_batch(2).ragged_batch(2)",
    "uneven(lib, None).ragged_batch(3).unbatch().batch(2)",
    "uneven(lib, None).sparse_batch(3, [4])",
    "uneven(lib, None, 2).sparse_batch(3, [None, 3])",
    "D.range(3).sparse_batch(2, [])",
    "uneven(lib, None, 2).bucket_by_sequence_length(length, [2, 6], [2, 2, 2], None, None, True)",
    "uneven(lib, 2).bucket_by_sequence_length(length, [1], [2, 2], no_padding=True)",
    "uneven(lib, None).bucket_by_sequence_length(length, [3], [2, 2], drop_remainder=True)",
    "D.sample_from_datasets([D.range(2), D.range(10, 15)], [1.0, 0.0])",
    "D.choose_from_datasets([D.range(2), D.range(10, 13)], D.range(2).repeat(), False)",
    "D.list_files([f'{folder}/*', f'{folder}/a', f'{folder}/none*'], shuffle=False)",
]


def unpacked(value):
    if isinstance(value, tuple | dict):
        return tf.nest.map_structure(unpacked, value)
    return tuple(map(unpacked, value)) if isinstance(value, fl.Dataset | tf.data.Dataset) else value


@pytest.mark.parametrize("case", CASES)
def test_elements_specs_and_cardinalities(case, tmp_path):
    for name in "ba":
        (tmp_path / name).touch()
    (tmp_path / "c").mkdir()
    names = {**globals(), "folder": tmp_path}
    ours = eval(case, {**names, "lib": fl, "D": fl.Dataset, "length": len})
    theirs = eval(case, {**names, "lib": tf, "D": tf.data.Dataset, "length": TensorFlow().length})
    assert [to_plain(unpacked(x)) for x in ours] == [to_plain(unpacked(x)) for x in theirs]
    assert ours.element_spec == fl.spec.to_spec(theirs.element_spec)
    assert ours.cardinality() == theirs.cardinality()


def test_sparse_slices():
    ours = fl.Dataset.from_sparse_tensor_slices(sparse(fl))
    theirs = tf.compat.v1.data.Dataset.from_sparse_tensor_slices(sparse(tf))
    assert outcomes(ours) == outcomes(theirs)
    assert ours.element_spec == fl.spec.to_spec(theirs.element_spec)
