"""Ragged values as sequences of rows, and as the single leaves that they remain."""

from collections.abc import Iterable

import numpy as np
import pytest
from common import values

import feedline as fl

RAGGED = fl.RaggedTensor(np.array([1, 2, 3, 4]), [0, 1, 1, 4])


def test_rows_and_slices():
    assert ([row.tolist() for row in RAGGED], RAGGED.shape) == ([[1], [], [2, 3, 4]], (3, None))
    assert (RAGGED[-1].tolist(), RAGGED[np.int64(2), 1]) == ([2, 3, 4], 3)
    assert RAGGED[::-2, -2:].to_list() == [[3, 4], [1]]
    assert RAGGED[2:1].to_list() == RAGGED[2:1, :1].to_list() == []
    assert RAGGED[:, : 1 << 70 : 1 << 70].to_list() == [[1], [], [2]]
    assert RAGGED.to_tensor(-1, shape=[None, 2]).tolist() == [[1, -1], [-1, -1], [2, 3]]


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (3, IndexError, "3 rows has no row 3"),
        ((0, 0, 0), IndexError, "2 axes cannot take 3"),
        ((slice(None), 0), ValueError, "ragged axis"),
        ([0, 1], TypeError, "integers, slices"),
        ("a", TypeError, "integers, slices"),
    ],
)
def test_wrong_indices(key, error, message):
    with pytest.raises(error, match=message):
        RAGGED[key]


@pytest.mark.parametrize("ragged", [RAGGED, fl.RaggedTensor([1, 2], [0, 1, 2])])
def test_it_stays_one_object(ragged):
    assert np.asarray(ragged).shape == ()
    assert np.asarray(ragged).item() is ragged
    assert np.array([ragged, ragged]).tolist() == [ragged, ragged]
    assert np.array([ragged, ragged], object).tolist() == [ragged, ragged]
    assert not isinstance(ragged, Iterable)
    assert ragged
    assert not ragged[:0]
    listed = fl.Dataset.from_tensor_slices([ragged, ragged])
    assert [each.to_list() for each in listed] == [ragged.to_list()] * 2


def test_a_slice_that_a_function_returns_is_the_users_own():
    ragged = fl.RaggedTensor(np.arange(4), [0, 1, 4])
    for part in fl.Dataset.range(2).map(lambda n: ragged[n:]):
        part.values[:] = -1
    assert ragged.to_list() == [[0], [1, 2, 3]]


def test_its_rows_are_no_length_to_pad_to_a_boundary():
    pairs = fl.Dataset.range(1).map(lambda n: (np.arange(2), RAGGED))
    buckets = pairs.bucket_by_sequence_length(lambda *_: 2, [4], [1, 1], None, None, True)
    assert values(buckets.map(lambda padded, _: padded)) == [[[0, 1, 0]]]
