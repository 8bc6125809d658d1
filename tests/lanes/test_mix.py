"""`mix`, and what `progress` says of it."""

import itertools
import pickle
from collections import Counter

import numpy as np
import pytest
from common import through_json

import feedline as fl
from feedline.engine.cursors.sizing import block_sizes_from
from feedline.testing import check_resume

R, mix = fl.Dataset.range, fl.Dataset.mix
WEIGHTS = {"web": 0.7, "code": 0.2, "math": 0.1}


def sources(length=100, repeat=-1):
    """The thousands of an element say which source it is from."""
    return {
        name: R(1000 * at, 1000 * at + length).repeat(repeat) for at, name in enumerate(WEIGHTS)
    }


def name_of(element):
    return list(WEIGHTS)[np.ravel(element)[0] // 1000]


def documents(**arguments):
    def document(n):
        return np.full(1 + (n * 7919) % (5 + 10 * (n // 1000)), n)

    return {name: each.map(document) for name, each in sources(**arguments).items()}


def first(dataset, count):
    return list(itertools.islice(dataset, count))


def test_the_shares_of_the_elements_are_exact_all_along():
    counts = Counter()
    for total, element in enumerate(first(mix(sources(), WEIGHTS), 1000), start=1):
        assert element % 1000 == counts[name_of(element)] % 100
        counts[name_of(element)] += 1
        assert all(abs(counts[name] - share * total) < 1 for name, share in WEIGHTS.items())


def test_the_shares_of_the_sizes_are_off_by_one_element_at_most():
    sizes = Counter()
    for element in first(mix(documents(), WEIGHTS, by=len), 2000):
        sizes[name_of(element)] += len(element)
        assert all(
            abs(sizes[name] - share * sizes.total()) <= 25 for name, share in WEIGHTS.items()
        )


def test_neither_the_order_of_the_dicts_nor_the_scale_of_the_weights_counts():
    other = mix(dict(reversed(sources().items())), {"math": 1, "web": 7, "code": np.int64(2)})
    iterator = iter(mix(sources(), WEIGHTS))
    assert first(iterator, 50) == first(other, 50)
    resumed = iter(other)
    resumed.load_state_dict(iterator.state_dict())
    assert first(resumed, 50) == first(iterator, 50)


def test_it_ends_when_a_source_that_is_due_has_ended():
    ds = mix({"a": R(3), "b": R(100, 200), "unused": R(0)}, {"a": 1, "b": 2, "unused": 0})
    assert list(ds) == [100, 0, 101, 102, 1, 103, 104, 2, 105, 106]
    assert ds.cardinality() == fl.UNKNOWN_CARDINALITY
    assert mix(sources(), WEIGHTS).cardinality() == fl.INFINITE_CARDINALITY


@pytest.mark.parametrize("skipped", [0, 5000])
def test_an_empty_source_is_an_error_at_once_however_small_its_share(skipped):
    hidden = R(5).filter(lambda n: False).repeat()
    ds = mix({"a": R(9).repeat(), "rare": hidden}, {"a": 1000, "rare": 1})
    with pytest.raises(ValueError, match="mix: the source 'rare' has no elements"):
        next(iter(ds.skip(skipped).ignore_errors()))
    with pytest.raises(ValueError, match="mix: the source 'b' has no elements"):
        mix({"a": R(9), "b": R(0)}, {"a": 1, "b": 1})


@pytest.mark.parametrize(
    ("datasets", "weights", "error", "message"),
    [
        ([R(1)], [1], TypeError, "a dict by name"),
        ({}, {}, ValueError, "is empty"),
        ({"a": [1]}, {"a": 1}, TypeError, r"datasets\['a'\] must be a Dataset"),
        ({"a": R(1)}, [1], TypeError, "weights must be a dict"),
        ({"a": R(1), "b": R(1)}, {"a": 1}, ValueError, "no entry for 'b'"),
        ({"a": R(1)}, {"a": 1, "c": 1}, ValueError, "weights names 'c'"),
        ({"a": R(1)}, {"a": -1}, ValueError, "not negative"),
        ({"a": R(1)}, {"a": float("nan")}, ValueError, "finite"),
        ({"a": R(1)}, {"a": "1"}, TypeError, "must be a number"),
        ({"a": R(1)}, {"a": 0}, ValueError, "positive number"),
    ],
)
def test_wrong_arguments_are_refused(datasets, weights, error, message):
    with pytest.raises(error, match=f"mix: .*{message}"):
        mix(datasets, weights)


def test_an_element_with_no_size_fails_alone():
    def size(n):
        return {2: -1, 3: "many"}.get(n, 0.5) if n != 4 else 1 // 0

    iterator = iter(mix({"a": R(6)}, {"a": 1}, by=size))
    assert first(iterator, 2) == [0, 1]
    for kind, text in [(ValueError, "'a'.*not -1"), (ValueError, "many"), (ZeroDivisionError, "")]:
        with pytest.raises(kind, match=text or None):
            next(iterator)
    assert list(iterator) == [5]
    assert iterator.progress() == {"a": {"elements": 6, "size": 1.5, "passes": 0}}
    with pytest.raises(TypeError, match="by=len would count the fields"):
        next(iter(mix({"a": R(3).map(lambda n: {"tokens": [n]})}, {"a": 1}, by=len)))


PIPELINES = {
    "finite": lambda: mix(sources(9, 2), WEIGHTS),
    "jumping": lambda: mix(sources(7), WEIGHTS).shard(5, 3).take(30),
    "floats": lambda: mix(sources(9, 3), WEIGHTS, by=lambda n: 0.1 + n % 7 / 3).prefetch(3),
    "packed": lambda: mix(documents(length=9, repeat=3), WEIGHTS, by=len).pack(16).batch(2),
    "shuffled": lambda: mix(sources(9, 2), WEIGHTS).shuffle(5, seed=0).repeat(2),
    "nested": lambda: mix({"in": mix(sources(), WEIGHTS), "x": R(-9, 0)}, {"in": 3, "x": 1}),
    "in a function": lambda: R(2).flat_map(lambda _: mix(sources(5, 1), WEIGHTS)),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_it_resumes_after_every_element(name):
    check_resume(PIPELINES[name])
    assert len(list(pickle.loads(pickle.dumps(PIPELINES[name]())))) > 3


def test_ranks_skip_the_others_elements_without_making_them():
    made = []
    noted = {name: each.map(lambda n: made.append(n) or n) for name, each in sources().items()}
    batches = first(mix(noted, WEIGHTS).sharded_batch(40, 2, 4), 10)
    whole = np.reshape(first(mix(sources(), WEIGHTS), 400), (10, 40))
    assert np.array_equal(batches, whole[:, 20:30])
    assert len(made) == 100


def test_each_source_has_its_own_random_numbers_which_a_new_source_leaves_alone():
    def draws(*names):
        noise = R(5).random_map(lambda n, rng: rng.random(), seed=0)
        tagged = {name: noise.map(lambda x, name=name: (name, x)) for name in names}
        found = list(mix(tagged, dict.fromkeys(names, 1)))
        return {name: [x for own, x in found if own == name] for name in names}

    two, three = draws("b", "c"), draws("a", "b", "c")
    assert two["b"] == three["b"] != two["c"] == three["c"]


def tally(elements):
    found = {name: {"elements": 0, "size": 0, "passes": 0} for name in WEIGHTS}
    for element in elements:
        own = found[name_of(element)]
        own.update(passes=own["elements"] // 10, size=own["size"] + len(element))
        own["elements"] += 1
    return found


@pytest.mark.parametrize("block_size", [1, 7, 64])
@pytest.mark.parametrize(
    "rest", [lambda ds: ds, lambda ds: ds.map(lambda x: x, 2).prefetch(9).filter(lambda x: True)]
)
def test_progress_is_exact_at_every_element_and_survives_a_restore(block_size, rest):
    ds = rest(mix(documents(length=10), WEIGHTS, by=len))
    iterator, seen = iter(ds), []
    with block_sizes_from(lambda: block_size):
        for _ in range(60):
            assert iterator.progress() == tally(seen)
            state = through_json(iterator.state_dict())
            assert not seen or iterator.progress(state) == tally(seen)
            iterator = iter(ds) if len(seen) % 7 == 0 else iterator
            if len(seen) % 7 == 0:
                iterator.load_state_dict(state)
                assert iterator.progress() == tally(seen)
            seen.append(next(iterator))


def test_progress_counts_what_a_shuffle_holds_and_outlasts_the_end():
    ds = mix({"a": R(10), "b": R(20)}, {"a": 1, "b": 2}).shuffle(6, seed=0).batch(4)
    iterator = iter(ds)
    first(iterator, 3)
    assert [each["elements"] for each in iterator.progress().values()] == [6, 12]
    assert len(list(iterator)) == 5
    resumed = iter(ds)
    resumed.load_state_dict(through_json(iterator.state_dict()))
    for each in (iterator, resumed):
        assert [own["elements"] for own in each.progress().values()] == [10, 20]
    assert iter(R(3)).progress() == {}


def test_progress_names_the_sources_of_an_inner_mixture_by_their_path():
    iterator = iter(PIPELINES["nested"]())
    first(iterator, 20)
    counts = {name: each["elements"] for name, each in iterator.progress().items()}
    assert counts == {"in": 15, "in/code": 3, "in/math": 1, "in/web": 11, "x": 5}


def test_the_ranks_states_merge_though_a_parallel_map_has_run_ahead_by_unlike_amounts():
    def run(*place):
        sources = {"a": R(99).repeat(), "b": R(99).repeat()}
        return fl.Dataset.mix(sources, {"a": 1, "b": 2}).map(int, 2).sharded_batch(4, *place)

    states = []
    for rank, size in enumerate([1, 16]):
        with block_sizes_from(lambda size=size: size), iter(run(rank, 2)) as iterator:
            assert len(list(itertools.islice(iterator, 7))) == 7
            states.append(iterator.state_dict())
    resumed = iter(run(0, 1))
    resumed.load_state_dict(fl.merge_states(states[::-1]))
    assert next(resumed).tolist() == list(run(0, 1).take(8))[-1].tolist()
    fl.merge_states([resumed.state_dict(consumed=0), *states])
