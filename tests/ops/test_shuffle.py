"""Shuffled orders, seeds and epochs."""

import collections

import numpy as np
import pytest
from common import frame, values, write

import feedline as fl

numbers = fl.Dataset.range


def test_an_element_comes_at_most_a_buffer_early():
    order = values(numbers(5000).shuffle(10, seed=1))
    assert sorted(order) == list(range(5000))
    assert max(number - at for at, number in enumerate(order)) == 9


def test_a_full_shuffle_is_uniform():
    passes = numbers(4).shuffle(-2, seed=0).batch(4).repeat(4800)
    counts = np.array(list(collections.Counter(map(tuple, passes)).values()))
    assert len(counts) == 24
    assert ((counts - 200) ** 2 / 200).sum() < 49.7  # chi-squared, 23 degrees, p = 0.001


def test_the_order_does_not_depend_on_how_elements_are_stored_or_moved(tmp_path):
    path = write(tmp_path / "f", frame(*[b"%d" % n for n in range(3000)]))
    expected = values(numbers(3000).shuffle(100, seed=5))
    for source in (
        fl.TFRecordDataset(path),
        fl.TFRecordDataset(path).prefetch(3),
        fl.Dataset.from_tensor_slices(np.arange(3000)),
        numbers(3000).map(lambda n: n, num_parallel_calls=3),
    ):
        assert values(source.shuffle(100, seed=5).map(int)) == expected
        assert (
            np.concatenate(list(source.shuffle(100, 5).batch(77))).astype(int).tolist() == expected
        )


@pytest.mark.parametrize("seed", [None, 3])
def test_each_iteration_is_the_next_epoch(seed):
    dataset = numbers(50).shuffle(50, seed)
    epochs = [values(dataset.iterator(epoch=epoch)) for epoch in range(4)]
    assert len({tuple(order) for order in epochs}) == 4
    assert values(dataset) == epochs[0]
    assert values(dataset.take(10)) == epochs[1][:10]  # a derived dataset shares the counter
    assert values(dataset.as_numpy_iterator()) == epochs[2]


def test_passes_differ_unless_reshuffling_is_off():
    passes = values(numbers(50).shuffle(50, 0).batch(50).repeat(2).repeat(2))
    assert len({tuple(order) for order in passes}) == 4
    fixed = numbers(50).shuffle(50, reshuffle_each_iteration=False)
    assert values(fixed.repeat(2)) == values(fixed) * 2 != list(range(50)) * 2


def test_unseeded_shuffles_differ():
    assert values(numbers(50).shuffle(50)) != values(numbers(50).shuffle(50))
