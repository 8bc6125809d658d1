"""Uneven batches, `unbatch` and `pack`, where tf.data cannot be the judge."""

import numpy as np
import pytest
from common import outcomes, summarize, values
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.testing import assert_same, check_resume

D = fl.Dataset
LISTS = [[1], [], [2, 3, 4], [5, 6]]


def parsed(feature):
    records = [fl.serialize_example({"a": np.array(row, np.int64)}) for row in LISTS]
    return D.from_tensor_slices(records).parse_example({"a": feature}).map(lambda d: d["a"])


# The same vectors, in each way that a block can store them.
VECTORS = {
    "objects": D.from_elements(LISTS),
    "ragged rows": D.from_tensor_slices(fl.RaggedTensor(np.arange(1, 7), [0, 1, 1, 4, 6])),
    "mapped lists": D.range(4).map(LISTS.__getitem__),
    "parsed": parsed(fl.FixedLenSequenceFeature([], "int64", allow_missing=True)),
    "mixed": D.from_tensor_slices([[1]]).concatenate(D.from_elements(LISTS[1:])),
}


@pytest.mark.parametrize("vectors", VECTORS.values(), ids=VECTORS)
def test_uneven_batches_of_vectors(vectors):
    padded = vectors.padded_batch(3, padding_values=-1)
    assert_same(list(padded), [[[1, -1, -1], [-1, -1, -1], [2, 3, 4]], [[5, 6]]])
    assert_same(list(vectors.ragged_batch(4)), [fl.RaggedTensor(np.arange(1, 7), [0, 1, 1, 4, 6])])
    sparse = vectors.sparse_batch(4, [None]).get_single_element()
    assert_same(sparse.to_dense(), vectors.padded_batch(4).get_single_element())
    assert values(vectors.padded_batch(2, [2])) == [[[1, 0], [0, 0]], ValueError]


def test_strings_are_padded_with_their_own_kind():
    assert values(D.from_elements([["a"], []]).padded_batch(2)) == [[["a"], [""]]]
    assert values(D.from_elements([[b"a"], []]).padded_batch(2, None, "-")) == [[[b"a"], [b"-"]]]


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda d: d.padded_batch(2, {"a": [1, 1]}), ValueError, r"element\['a'\] has the rank 1"),
        (lambda d: d.padded_batch(2, {"a": [1]}), ValueError, "length 2 on axis 0"),
        (lambda d: d.padded_batch(2, [3]), TypeError, "padded_shapes must be nested"),
        (lambda d: d.padded_batch(2, {"a": [3]}, 0.5), TypeError, r"padding of element\['a'\]"),
        (lambda d: d.sparse_batch(2, [3]), TypeError, "one array, not a dict"),
        (lambda d: d.unbatch().unbatch(), ValueError, r"element\['a'\] has no rows"),
        (lambda d: d.unbatch().pack(3), TypeError, "must be an array of tokens"),
        (lambda d: D.zip(d, D.range(3).batch(3, True)).unbatch(), ValueError, "equally many rows"),
    ],
)
def test_a_mismatch_is_refused_when_built_or_else_when_read(build, error, message):
    dataset = D.from_tensors({"a": [1, 2]})
    with pytest.raises(error, match=message):
        build(dataset)
    hidden = build(dataset.map(lambda element: element))
    with pytest.raises(error, match=message):
        list(hidden)


SPARSE = fl.SparseTensor([[0, 1], [2, 0], [3, 1]], [1.0, 2.0, 3.0], [4, 2])
RAGGED = fl.RaggedTensor(fl.RaggedTensor(np.arange(5), [0, 2, 2, 5]), [0, 1, 1, 2, 3])


@pytest.mark.parametrize(
    "operator",
    [
        lambda d: d.padded_batch(3).unbatch(),
        lambda d: d.ragged_batch(3).unbatch(),
        lambda d: d.batch(3).rebatch([0, 1, 2]).unbatch(),
        lambda d: d.bucket_by_sequence_length(lambda *_: 1, [2], [3, 3]).unbatch(),
        lambda d: d.window(3).flat_map(D.zip),
        lambda d: d.group_by_window(lambda *_: 0, lambda _, window: window, 3),
        lambda d: d.scan(fl.SparseTensor([], np.zeros(0), [2]), lambda state, x: (x[0], x)),
        lambda d: d.repeat(2).unique(),
        lambda d: d.enumerate().shard(1, 0).map(lambda _, x: x),
        lambda d: d.take(1).concatenate(d.skip(1)).take_while(lambda *_: True),
        lambda d: D.choose_from_datasets([d, d], D.from_tensors(1).repeat()),
        lambda d: d.interleave(lambda *x: D.from_tensors(x), 2, 1, 2),
        lambda d: D.from_elements(list(d), d.element_spec),
    ],
)
def test_sparse_and_ragged_values_pass_through(operator):
    rows = D.from_tensor_slices((SPARSE, RAGGED))
    assert_same(operator(rows), rows)
    check_resume(lambda: operator(rows), 4)


def test_an_empty_batch_after_a_function_is_like_the_next_row():
    only_once = iter([np.ones((2, 3))] * 2)
    batches = D.from_generator(lambda: only_once).rebatch([2, 0])
    assert [batch.shape for batch in batches] == [(2, 3), (0, 3), (2, 3)]
    assert values(D.range(1).map(lambda _: 1 // 0).rebatch([0, 2])) == [ZeroDivisionError]


def test_records_survive_unbatch_and_a_failed_batch_fills_one_position():
    batches = D.range(6).map(lambda x: 1 // 0 if x == 2 else b"%d" % x).batch(2)
    assert values(batches.unbatch()) == [b"0", b"1", ZeroDivisionError, b"4", b"5"]


def test_buckets_pad_only_the_first_axis_to_the_boundary_after_a_function():
    frames = D.range(1, 6).map(lambda n: np.ones((n, 7)))
    buckets = frames.bucket_by_sequence_length(len, [3, 5], [2, 2, 2], pad_to_bucket_boundary=True)
    *shapes, error = outcomes(buckets, convert=np.shape)
    assert shapes == [(2, 2, 7), (2, 4, 7)]
    assert "one is 5" in str(error)


def test_buckets_do_not_guess_which_arrays_to_pad_to_the_boundary():
    def first(shapes):
        labelled = D.from_elements([[1, 2, 3]]).map(lambda ids: (ids, [1, 1]))
        buckets = labelled.bucket_by_sequence_length(
            lambda x, _: len(x), [5], [1, 1], shapes, None, True
        )
        return buckets.get_single_element()

    with pytest.raises(ValueError, match=r"lengths \[2, 3\].*padded_shapes"):
        first(None)
    assert_same(first(([None], [2])), (np.array([[1, 2, 3, 0]]), np.array([[1, 1]])))


@pytest.mark.parametrize(
    "operator",
    [
        lambda d: D.range(1).flat_map(lambda _: d),
        lambda d: D.range(1).flat_map(lambda _: d, output_signature=d.element_spec),
        lambda d: d.map(abs, output_signature=d.element_spec),
        lambda d: D.from_elements(LISTS, d.element_spec),
        lambda d: D.from_tensors([1]).concatenate(d.skip(1)),
    ],
)
def test_rows_of_a_ragged_value_batch_as_their_spec_says(operator):
    rows = VECTORS["ragged rows"]
    assert_same(operator(rows).batch(1), rows.batch(1))
    assert_same(operator(rows).batch(3), rows.batch(3))
    assert operator(rows).batch(3).element_spec == rows.batch(3).element_spec


def test_each_packed_leaf_may_have_its_own_padding():
    pairs = D.from_elements([{"ids": [1], "labels": [2]}])
    row = pairs.pack(2, padding_value={"ids": 0, "labels": -100}).get_single_element()
    assert_same(row["tokens"], {"ids": np.array([1, 0]), "labels": np.array([2, -100])})
    with pytest.raises(ValueError, match=r"no value for element\['labels'\]"):
        pairs.pack(2, padding_value={"ids": 0})


def test_packed_rows():
    sequences = D.from_elements([[1, 2, 3], [], [4, 5], [6]])

    def rows(*args, **kwargs):
        return [[part.tolist() for part in row.values()] for row in sequences.pack(*args, **kwargs)]

    assert rows(4) == [
        [[1, 2, 3, 4], [1, 1, 1, 2], [0, 1, 2, 0]],
        [[5, 6, 0, 0], [1, 2, 0, 0], [0, 0, 0, 0]],
    ]
    assert rows(4, split=False, padding_value=-1) == [
        [[1, 2, 3, -1], [1, 1, 1, 0], [0, 1, 2, 0]],
        [[4, 5, 6, -1], [1, 1, 2, 0], [0, 1, 0, 0]],
    ]
    assert rows(4, drop_remainder=True) == rows(4)[:1]
    assert rows(3, drop_remainder=True) == rows(3)
    row = next(iter(sequences.pack(4)))
    assert fl.spec.spec_of(row) == sequences.pack(4).element_spec


def test_a_sequence_that_cannot_be_packed_fails_in_its_place():
    rows = D.from_elements([[1], [2, 3, 4], [5]]).pack(2, split=False).map(lambda r: r["tokens"])
    assert values(rows) == [[1, 0], ValueError, [5, 0]]
    assert "split=True" in str(outcomes(rows)[1])


@given(st.lists(st.integers(0, 6), max_size=12), st.integers(6, 9), st.booleans())
def test_packing_keeps_every_token_in_order(lengths, length, split):
    length = length - 5 if split else length
    dataset = D.from_elements(lengths, "int64").enumerate(1)
    dataset = dataset.map(lambda n, size: {"n": np.full(size, n), "at": np.arange(size)})
    rows = list(dataset.pack(length, split))
    tokens = [
        (n, at)
        for row in rows
        for n, at, segment in zip(
            row["tokens"]["n"], row["tokens"]["at"], row["segment_ids"], strict=True
        )
        if segment
    ]
    assert tokens == [(n, at) for n, size in enumerate(lengths, 1) for at in range(size)]
    if split:
        assert len(rows) == -(-sum(lengths) // length)
    else:
        assert all((row["positions"] == row["tokens"]["at"]).all() for row in rows)


def wide(n, **changes):
    """Enough numbers for a map before a batch to store its results by column."""
    numbers = {"a": n, "b": np.float32(n / 2), "c": n / 4, "d": -n, "e": 7}
    return {"text": b"%d" % n, **numbers, "row": np.full(3, n), **changes}


def fail(n):
    raise ZeroDivisionError


ODD_ONES = {
    "none": wide,
    "another dtype": lambda n: wide(n, a=np.float32(1.5)),
    "another shape": lambda n: wide(n, row=np.zeros(2, int)),
    "a string": lambda n: wide(n, text="text"),
    "another key": lambda n: wide(n, f=1),
    "another order": lambda n: dict(reversed(wide(n).items())),
    "a nest": lambda n: wide(n, e={"x": 1}),
    "no dict": lambda n: None,
    "an error": fail,
}


@pytest.mark.parametrize("workers", [None, 2])
@pytest.mark.parametrize("odd", ODD_ONES)
@pytest.mark.parametrize("at", [0, 700, 705])
def test_dicts_of_many_numbers_batch_as_others_do(odd, at, workers):
    made = fl.Dataset.range(1050).map(lambda n: (ODD_ONES[odd] if n == at else wide)(n), workers)
    # An operator between the two keeps the dicts whole.
    expected = summarize(made.skip(0).batch(100))
    assert len(expected) == 11
    assert summarize(made.batch(100)) == expected
