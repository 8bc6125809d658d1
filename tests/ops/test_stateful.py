"""Operators that remember: `scan`, `reduce`, `unique`, windows and groups; and long chains."""

import collections
import functools
import json
import sys
import threading

import numpy as np
import pytest
from common import check_every_break, outcomes, values

import feedline as fl
from feedline.testing import assert_same, check_not_saveable, check_resume

D = fl.Dataset
Totals = collections.namedtuple("Totals", "count items")


def test_a_state_may_grow_and_be_changed_in_place():
    def step(state, x):
        state.count["n"] += 1
        return Totals(state.count, np.append(state.items, np.nan if x == 2 else x)), state

    def make():
        return D.range(6).scan(Totals({"n": np.zeros(1, "uint8"), "text": b"\xff"}, []), step)

    dataset = make()
    for _ in range(2):
        assert [(x.count["n"][0], len(x.items)) for x in dataset] == [(n + 1, n) for n in range(6)]
    check_resume(make, 6)


def test_a_failed_step_leaves_the_state_alone():
    results = [lambda s: (s + 1, s), lambda s: (s / 2, s), lambda s: s, lambda s: (7, s)]
    dataset = D.range(5).scan(np.int8(0), lambda state, x: results[x % 4](state))
    assert values(dataset) == [0, TypeError, TypeError, 1, 7]
    assert "must return a pair" in str(outcomes(dataset)[2])


@pytest.mark.parametrize("opaque", [threading.Lock, threading.Event, object])
def test_a_state_that_is_no_data_cannot_be_saved(opaque):
    def make():
        return D.range(3).scan(opaque(), lambda state, x: (state, x), name="guard")

    check_not_saveable(make)
    iterator = iter(make())
    next(iterator)
    with pytest.raises(fl.StateError, match="scan 'guard'"):
        iterator.state_dict()


def test_reduce_get_single_element_and_apply():
    pairs = D.range(4).map(lambda x: (x, x))
    assert_same(pairs.reduce({"sum": 0}, lambda s, pair: {"sum": s["sum"] + pair[1]}), {"sum": 6})
    with pytest.raises(TypeError, match="should be int64, but is float64"):
        pairs.reduce(0, lambda s, pair: s + 0.5)
    assert pairs.skip(3).apply(lambda d: d.map(np.add)).get_single_element() == 6
    for dataset, message in ((D.range(0), "is empty"), (D.counter(), "more than one")):
        with pytest.raises(ValueError, match=message):
            dataset.get_single_element()
    with pytest.raises(TypeError, match="must be a Dataset"):
        pairs.apply(len)


def reducer(reduce_func, init_func=lambda key: np.zeros(0, "int64")):
    return fl.Reducer(init_func, reduce_func, lambda state: state)


def test_reduced_groups_come_in_key_order_and_may_change_shape():
    def make():
        return D.range(7).group_by_reducer(lambda x: 1 - int(x) % 3, reducer(np.append))

    assert values(make()) == [[2, 5], [1, 4], [0, 3, 6]]
    check_resume(make, 3)


@pytest.mark.parametrize("key", [1.0, True, [1], np.arange(1), "a", None, 1 << 63])
def test_a_key_must_be_an_integer_scalar(key):
    for grouped in (
        D.range(1).group_by_reducer(lambda _: key, reducer(np.append)),
        D.range(1).group_by_window(lambda _: key, lambda _, window: window, 1),
    ):
        with pytest.raises(ValueError, match="the key"):
            list(grouped)


@pytest.mark.parametrize(
    "new", [np.zeros(1), (np.arange(1),), fl.SparseTensor([[0]], [1], [1]), {"a": 1}, "text"]
)
def test_a_state_must_keep_its_dtype_kind_and_nesting(new):
    with pytest.raises(TypeError, match="the new state must be like the initial one"):
        list(D.range(1).group_by_reducer(lambda _: 0, reducer(lambda *_: new)))


def test_windows_can_be_read_again_and_share_nothing():
    for source in (D.from_tensor_slices(np.zeros((3, 1))), D.range(3).map(lambda _: np.zeros(1))):
        for window in list(source.window(2, 1)) * 2:
            for row in window:
                assert row == 0
                row += 1


def test_failures_among_windows_and_groups():
    source = D.range(6).map(lambda x: 1 // 0 if x == 2 else x)
    windows = source.window(2, 1).map(list)
    assert values(windows) == [[0, 1], ZeroDivisionError, ZeroDivisionError, [3, 4], [4, 5], [5]]
    groups = source.group_by_window(lambda x: x % 2, lambda _, w: w.batch(9), None, lambda k: 2 * k)
    assert values(groups) == [ValueError, ZeroDivisionError, [1, 3], ValueError, [5]]


def test_a_groups_state_holds_positions_and_not_elements():
    blobs = D.range(10_000).map(lambda x: np.full(1000, x))
    iterator = iter(blobs.group_by_window(lambda x: x[0] % 7, lambda _, w: w.batch(9), 9))
    values(iterator, 500)
    assert len(json.dumps(iterator.state_dict())) < 1000


def test_an_old_mark_does_not_keep_every_later_window_alive():
    batches = D.counter().group_by_window(lambda _: 0, lambda _, w: w.batch(8), 8)
    iterator = iter(batches.group_by_window(lambda b: int(b[0] == 0), lambda _, w: w, 4))
    blocks = []
    for _ in range(2):
        for _ in range(3000):
            next(iterator)
        blocks.append(sys.getallocatedblocks())
    assert blocks[1] - blocks[0] < 15_000  # a window's indices take ten


def test_unique_tells_elements_apart_by_value():
    items = [b"a", b"a\0", b"a", b"", b""]
    assert values(D.from_tensor_slices(items).unique()) == [b"a", b"a\0", b""]
    nests = [{"a": [1], "b": [2]}, {"b": [2], "a": [1]}, {"a": [1, 2], "b": []}]
    assert len(check_every_break(lambda: D.from_elements(nests).unique())) == 2


def test_take_while_stops_calling_its_predicate():
    seen = []
    assert len(values(D.counter().take_while(lambda x: seen.append(x) or x < 100))) == 100
    assert seen == list(range(101))


def test_a_wrong_cardinality_is_one_error():
    assert values(D.counter().assert_cardinality(2)) == [0, 1, ValueError]
    *_, error = outcomes(D.range(2).assert_cardinality(3))
    assert "should have 3 elements, but has only 2" in str(error)


def test_a_repeat_of_nothing_ends():
    for nothing in (D.range(3).filter(lambda _: False), D.range(3).flat_map(lambda _: D.range(0))):
        check_resume(lambda nothing=nothing: nothing.repeat().batch(2), 0)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_thousand_concatenations(side):
    def make(changed=None):
        parts = [D.range(n, n + 1 + (n == changed)) for n in range(1000)]
        if side == "left":
            return functools.reduce(D.concatenate, parts)
        return functools.reduce(lambda rest, part: part.concatenate(rest), parts[::-1])

    dataset = make()
    assert (len(dataset), dataset.element_spec) == (1000, fl.TensorSpec([], "int64"))
    iterator, resumed = iter(dataset), iter(make())
    first = values(iterator, 700)
    state = iterator.state_dict()
    assert len(json.dumps(state)) < 2000
    resumed.load_state_dict(state)
    assert first + values(resumed) == list(range(1000))
    with pytest.raises(fl.StateError, match="has changed"):
        iter(make(changed=500)).load_state_dict(state)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda d: d.concatenate(d.enumerate()), TypeError, "concatenate: element should be"),
        (lambda d: d.concatenate([1]), TypeError, "must be a Dataset"),
        (lambda d: D.zip([d, d]), TypeError, "use a tuple"),
        (lambda d: D.zip(), TypeError, "at least one"),
        (lambda d: d.shard(2, 2), ValueError, "index must be below"),
        (lambda d: d.window(2, 0), ValueError, "shift must be at least 1"),
        (lambda d: d.interleave(D.range, 0), ValueError, "cycle_length"),
        (lambda d: d.parallel_interleave(D.range, 1, 1, False, 0), ValueError, "buffer_output"),
        (lambda d: d.group_by_window(abs, abs), ValueError, "either window_size"),
        (lambda d: d.group_by_reducer(abs, abs), TypeError, "Reducer"),
        (lambda d: d.bucket_by_sequence_length(abs, [1], [1]), ValueError, "need 2"),
        (lambda d: d.bucket_by_sequence_length(abs, [2, 1], [1] * 3), ValueError, "must rise"),
        (lambda d: d.batch(2).rebatch([0]), ValueError, "positive"),
        (lambda d: D.sample_from_datasets([d, d], [1]), ValueError, "each of 2"),
        (lambda d: D.sample_from_datasets([d, d], [1, -1]), ValueError, "not negative"),
        (lambda d: D.sample_from_datasets([d, d.enumerate()]), TypeError, "should be"),
        (lambda d: D.choose_from_datasets([], d), ValueError, "empty"),
        (lambda d: D.from_sequence(iter([])), TypeError, "from_generator"),
        (lambda d: D.from_elements([]), ValueError, "pass element_spec"),
        (lambda d: d.with_options({}), TypeError, "Options"),
    ],
)
def test_wrong_arguments(build, error, message):
    with pytest.raises(error, match=message):
        build(D.range(3))
