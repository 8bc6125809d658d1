"""Skipping fetches little wherever positions can be computed."""

import random

import numpy as np
import pytest
from common import through_json, values
from compositions import random_block_sizes

import feedline as fl

D = fl.Dataset


def counted(calls, dataset):
    return dataset.map(lambda x: calls.append(int(x)) or x)


@pytest.mark.parametrize("seed", range(60))
def test_a_shuffle_skips_to_where_reading_would_stand(seed):
    rng = random.Random(seed)
    length, size = rng.choice([0, 1, 5, 60, 300]), rng.choice([1, 2, 7, 20, 10**12])

    def make():
        inner = D.range(length).map(lambda x: 1 // int(x % 11) * 0 + x)
        return (inner.shuffle(3, 1) if seed % 2 else inner).shuffle(size, seed)

    expected, iterator, at = values(make()), iter(make()), 0
    with random_block_sizes(seed):
        for _ in range(6):
            count = rng.choice([0, 1, 3, 15, 45, 200, 2**70])
            assert iterator.skip(count) == min(count, length - at)
            at = min(at + count, length)
            if rng.random() < 0.5:
                state, iterator = through_json(iterator.state_dict()), iter(make())
                iterator.load_state_dict(state)
            assert values(iterator, 2) == expected[at : at + 2]
            at = min(at + 2, length)
        assert values(make()) == expected


def test_a_long_skip_through_a_shuffle_maps_one_buffer():
    calls = []
    dataset = counted(calls, D.range(10**12)).shuffle(100, 0).skip(10**11).take(1)
    assert abs(int(dataset.get_single_element()) - 10**11) < 2000
    assert len(calls) == 101


def test_a_state_after_a_long_skip_goes_back_only_a_few_buffers():
    iterator = iter(D.range(10**9).shuffle(10, 0))
    iterator.skip(10**8)
    assert '"first":9999' in iterator.state_dict()["position"]


def test_a_restore_maps_only_what_is_left(tmp_path):
    calls, paths = [], D.range(5000).map(lambda n: b"%d" % n).write_tfrecords(tmp_path / "part")

    def make():
        return counted(calls, fl.TFRecordDataset(paths)).shuffle(50, seed=0)

    iterator = iter(make())
    expected = values(make())[4900:]
    values(iterator, 4900)
    state, iterator = iterator.state_dict(), iter(make())
    calls.clear()
    iterator.load_state_dict(state)
    assert values(iterator) == expected
    assert len(calls) == 100


@pytest.mark.parametrize("count", [None, 10**15])
def test_a_repeat_passes_whole_passes_at_once(count):
    dataset = D.range(10).shuffle(10, 0).repeat(count)
    assert values(dataset.skip(95), 20) == values(dataset.iterator(0), 115)[95:]
    assert sorted(values(dataset.skip(10**15), 10)) == list(range(10))
    assert count is None or iter(dataset).skip(10**17) == 10**16


def test_a_repeat_does_not_trust_a_wrong_length():
    dataset = D.range(5).filter(bool).assert_cardinality(2).repeat(9)
    assert values(dataset.skip(20)) == values(dataset)[20:]


def test_a_rank_fetches_only_its_rows_of_a_mixture():
    def mixture(calls):
        parts = [counted(calls, D.range(at, at + 10**5)).global_shuffle(1) for at in (0, 10**6)]
        return D.sample_from_datasets([part.repeat() for part in parts], [3, 1], seed=0)

    calls = []
    mine = values(mixture(calls).sharded_batch(512, 0, 256).take(20))
    assert mine == [batch[:2] for batch in values(mixture([]).batch(512).take(20))]
    assert sorted(calls) == sorted(np.ravel(mine))


@pytest.mark.parametrize("stop", [False, True])
@pytest.mark.parametrize("second", [D.range(50, 57), D.range(3).filter(lambda _: False)])
def test_a_mixture_skips_and_shards_as_it_reads_even_if_an_endless_input_is_empty(second, stop):
    choices = D.range(400).map(lambda n: 9 if n == 250 else n // 30 % 2)
    dataset = D.choose_from_datasets([D.range(9).repeat(), second.repeat()], choices, stop)
    expected = values(dataset)
    for count in (3, 100, 300, 500):
        assert values(dataset.skip(count)) == expected[count:]
        assert values(dataset.shard(count, 2)) == expected[2::count]


def test_an_iterator_skips_what_it_has_fetched_and_what_it_has_not():
    calls = []
    iterator = iter(counted(calls, D.range(10**6)).map(lambda x: 1 // int(x != 101) * x))
    assert values(iterator, 100) == list(range(100))
    assert (iterator.skip(0), iterator.skip(3), next(iterator)) == (0, 3, 103)
    assert (iterator.skip(500_000), next(iterator)) == (500_000, 500_104)
    assert len(calls) < 10_000
    assert (iterator.skip(10**7), iterator.skip(1), list(iterator)) == (499_895, 0, [])


def test_a_state_can_go_back_into_what_was_skipped():
    iterator, other = iter(D.range(100)), iter(D.range(100))
    iterator.skip(50)
    other.load_state_dict(iterator.state_dict(consumed=40))
    assert next(other) == 40


def test_skipping_refuses_a_bad_count_and_a_closed_iterator():
    with iter(D.range(3)) as iterator, pytest.raises(ValueError, match="skip: count must be at"):
        iterator.skip(-1)
    with pytest.raises(ValueError, match="closed"):
        iterator.skip(1)
