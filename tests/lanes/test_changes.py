"""`load_state_dict(state, allow_changes=True)`."""

import itertools
import json
from collections import Counter

import pytest
from common import through_json
from lane_jobs import Job

import feedline as fl
from feedline.engine.cursors.sizing import block_sizes_from

R = fl.Dataset.range
STARTS = {"web": 0, "code": 10_000, "math": 20_000}


def mixture(weights, each=lambda ds: ds, by=None):
    sources = {name: each(R(STARTS[name], STARTS[name] + 10_000)) for name in weights}
    return fl.Dataset.mix(sources, weights, by)


def plain(elements):
    return [element.tolist() for element in elements]


def state_after(dataset, count, state=None):
    iterator = iter(dataset) if state is None else changed(dataset, state)
    return plain(itertools.islice(iterator, count)), through_json(iterator.state_dict())


def changed(dataset, state):
    iterator = iter(dataset)
    iterator.load_state_dict(state, allow_changes=True)
    return iterator


def names(elements):
    return Counter(list(STARTS)[element // 10_000] for element in elements)


def test_new_weights_and_sources_count_from_the_very_next_element():
    before, state = state_after(mixture({"web": 3, "code": 1}), 101)
    after, state = state_after(mixture({"web": 1, "code": 0, "math": 3}), 40, state)
    assert names(after) == {"web": 10, "math": 30}
    last, _ = state_after(mixture({"code": 1, "math": 1}), 20, state)
    for name, count in {"web": 86, "code": 35, "math": 40}.items():
        own = [n for n in before + after + last if n // 10_000 == STARTS[name] // 10_000]
        assert own == list(range(STARTS[name], STARTS[name] + count))


def test_without_the_flag_the_error_says_what_changed_and_that_the_flag_accepts_it():
    _, state = state_after(mixture({"web": 3, "code": 1}).take(50).batch(2), 5)
    iterator = iter(mixture({"web": 1, "math": 1}).take(60).batch(4))
    with pytest.raises(fl.StateError) as caught:
        iterator.load_state_dict(state)
    for words in ["'math' is new", "'code' is gone", "count=50", "batch_size=2", "allow_changes"]:
        assert words in str(caught.value)
    assert next(iterator).tolist() == [20_000, 0, 20_001, 1]


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (mixture({"web": 1, "code": 1}, lambda ds: ds.skip(1)), "the source 'code' was saved from"),
        (mixture({"web": 1, "code": 1}, by=lambda n: 1), "saved without by="),
    ],
)
def test_the_flag_accepts_no_change_to_the_past(dataset, message):
    _, state = state_after(mixture({"web": 1, "code": 1}), 5)
    with pytest.raises(fl.StateError, match=message) as caught:
        changed(dataset, state)
    assert "allow_changes" not in str(caught.value)


def test_a_source_can_be_removed_once_no_buffer_holds_its_elements():
    def shuffled(weights):
        return mixture(weights).shuffle(10, seed=0)

    first, state = state_after(shuffled({"web": 1, "code": 1}), 50)
    with pytest.raises(fl.StateError, match=r"source 'code', but still needs it.* weight 0"):
        changed(shuffled({"web": 1}), state)
    second, state = state_after(shuffled({"web": 1, "code": 0}), 200, state)
    third, _ = state_after(shuffled({"web": 1}), 200, state)
    seen = first + second + third
    assert len(set(seen)) == 450
    assert set(seen) >= {*range(300), *range(10_000, 10_030)}


def test_a_state_forgets_old_weights_once_no_replay_needs_them():
    state, sizes = None, []
    for turn in range(12):
        ds = mixture({"web": 1 + turn % 2, "code": 1}).shuffle(5, seed=0)
        _, state = state_after(ds, 100, state)
        sizes.append(len(json.dumps(state)))
    assert "eras" not in state["shared"]
    assert sizes[-1] < sizes[1] + 30


def test_an_unseeded_source_keeps_its_seed_when_another_is_added():
    def unseeded(weights):
        return mixture(weights, lambda ds: ds.take(30).shuffle(30))

    iterator = iter(unseeded({"web": 1}))
    next(iterator)
    resumed = changed(unseeded({"code": 1, "web": 9}), through_json(iterator.state_dict()))
    assert [n for n in resumed if n < 30] == list(iterator)


@pytest.mark.parametrize(
    "rest",
    [
        lambda ds: ds.filter(lambda n: n % 7 < 2),
        lambda ds: (
            ds.filter(lambda n: n % 7 < 2).map(lambda n: n, 2).batch(3).unbatch().prefetch(5)
        ),
        lambda ds: ds.take(9).repeat().shuffle(12, seed=0).filter(lambda n: n % 2 == 0),
        lambda ds: fl.Dataset.mix(
            {"in": ds.filter(lambda n: n % 7 < 2), "x": R(99)}, {"in": 1, "x": 3}
        ),
    ],
)
def test_where_new_weights_start_does_not_depend_on_where_a_mark_lay(rest):
    for count in range(0, 24, 5):
        futures = []
        for size in (1, 4, 50):
            with block_sizes_from(lambda size=size: size):
                _, state = state_after(rest(mixture({"web": 1, "code": 1})), count)
                futures.append(state_after(rest(mixture({"web": 1, "code": 4})), 30, state)[0])
        assert futures[0] == futures[1] == futures[2]


@pytest.mark.parametrize("taken", [0, 3, 5])
@pytest.mark.parametrize("count", [5, 9, -1])
def test_a_take_can_change_until_it_has_been_passed(taken, count):
    rows = R(12).shuffle(4, seed=0, reshuffle_each_iteration=False)
    iterator = iter(rows.take(5).prefetch(3))
    seen = list(itertools.islice(iterator, taken if taken < 5 else 99))
    assert seen + list(changed(rows.take(count), iterator.state_dict())) == list(rows.take(count))


def test_a_finished_run_goes_on_for_more_passes():
    def passes(count):
        return R(6).shuffle(6, seed=0).repeat(count).batch(3)

    iterator = iter(passes(2))
    seen = plain(iterator)
    assert seen + plain(changed(passes(4), iterator.state_dict())) == plain(passes(4))
    assert list(changed(passes(1), state_after(passes(2), 2)[1])) == []


def test_a_count_can_change_under_a_shuffle_and_in_a_phase_that_is_still_to_come():
    def phases(first, second):
        return R(99).take(first).concatenate(R(100, 199).take(second)).shuffle(5, seed=0)

    seen, state = state_after(phases(30, 10), 20)
    assert seen + list(changed(phases(40, 20), state)) == list(phases(40, 20))


def test_a_count_can_change_behind_a_mark_that_was_taken_before_its_shuffle_was_refilled():
    def rows(count):
        return R(99).take(count).shuffle(4, seed=0).batch(3).unbatch()

    seen, state = state_after(rows(30), 8)
    assert seen + list(changed(rows(40), state)) == list(rows(40))


def test_a_finished_take_goes_on_after_changes_before_it():
    def steps(size, count):
        return R(20).batch(size).prefetch(8).take(count)

    with block_sizes_from(lambda: 8):
        _, state = state_after(steps(2, 3), 9)
    assert plain(changed(steps(5, 4), state)) == [[6, 7, 8, 9, 10]]
    first, state = state_after(mixture({"web": 1, "code": 1}).shuffle(9, seed=0).take(20), 99)
    reweighted = mixture({"web": 1, "code": 4}).shuffle(9, seed=0)
    _, state = state_after(reweighted.take(20), 99, state)
    seen = first + list(changed(reweighted.take(400), state))
    assert len(set(seen)) == 400
    assert set(seen) >= {*range(40), *range(10_000, 10_200)}


@pytest.mark.parametrize(
    ("build", "taken", "then", "now", "reason"),
    [
        (lambda n: R(99).take(n), 6, 9, 5, "already passed"),
        (lambda n: R(3).repeat(n), 7, 5, 2, "already passed"),
        (lambda n: R(99).take(n).shuffle(5, seed=0), 4, 20, 8, "already passed"),
        (lambda n: R(99).take(n).shuffle(5, seed=0), 7, 9, 20, "already seen it end"),
        (lambda n: R(4).repeat(n).shuffle(5, seed=0), 99, 2, 3, "already seen it end"),
        (lambda n: R(99).take(n).batch(4), 3, 9, 20, "already seen it end"),
        (lambda n: R(9).take(n).concatenate(R(9)), 5, 2, 7, "already seen it end"),
        (lambda n: R(99).batch(n).shuffle(3, seed=0), 2, 4, 8, "shuffle after it may hold"),
    ],
)
def test_a_change_that_would_alter_the_past_is_refused(build, taken, then, now, reason):
    _, state = state_after(build(then), taken)
    with pytest.raises(fl.StateError, match=f"allow_changes cannot accept.*{reason}"):
        changed(build(now), state)


@pytest.mark.parametrize("size", [1, 5])
def test_another_batch_size_goes_on_at_the_next_element(size):
    def sharded(size):
        rows = R(60).filter(lambda n: n % 5 > 0)
        return lambda *place: rows.sharded_batch(size, *place).prefetch(4)

    with block_sizes_from(lambda: size):
        job = Job(sharded(4), 2)
        seen = job.steps(3) + Job(sharded(9), 3, job.states()[1], allow_changes=True).steps()
        _, state = state_after(R(20).batch(2).map(lambda x: x, 2), 3)
    assert list(itertools.chain(*seen)) == [n for n in range(60) if n % 5]
    assert plain(changed(R(20).batch(7), state)) == [list(range(6, 13)), list(range(13, 20))]


def test_lanes_go_on_for_longer_with_a_larger_batch():
    def run(passes, size, steps):
        def lane(index):
            return R(10 * index, 10 * index + 4).repeat(passes)

        return lambda *place: fl.Dataset.from_lanes(lane, 2, size, *place).take(steps)

    job = Job(run(1, 4, 2), 2)
    assert job.steps() == [[0, 1, 10, 11], [2, 3, 12, 13]]
    for state in (job.merged(), job.states()[1]):
        resumed = Job(run(3, 6, 9), 3, state, allow_changes=True)
        assert resumed.steps() == [[0, 1, 2, 10, 11, 12], [3, 0, 1, 13, 10, 11]]
    with pytest.raises(fl.StateError, match=r"global_batch_size=4.* \(repeat\) of lane 0"):
        Job(run(3, 6, 2), 1, job.merged())


@pytest.mark.filterwarnings("ignore:.*state lacks")
def test_a_missing_lane_is_refused_if_its_earlier_weights_cannot_be_known():
    def run(weight):
        def lane(index):
            return mixture({"web": weight + index, "code": 1})

        return lambda *place: fl.Dataset.from_lanes(lane, 2, 2, *place)

    job = Job(run(1), 2)
    job.steps(3)
    job = Job(run(5), 2, job.merged(), allow_changes=True)
    job.steps(3)
    with pytest.raises(fl.StateError, match="lacks lane 1, whose earlier weights cannot be"):
        Job(run(5), 1, job.states()[0])
    assert Job(run(5), 1, job.merged()).steps(9) == job.steps(9)


@pytest.mark.parametrize(
    "build", [lambda n: mixture({"web": 1, "code": n}), lambda n: R(99).batch(n)]
)
def test_weights_and_sizes_cannot_change_before_a_shard(build):
    _, state = state_after(build(1).shard(4, 1), 3)
    with pytest.raises(fl.StateError, match="shards would overlap"):
        changed(build(3).shard(4, 1), state)


@pytest.mark.parametrize(
    ("lane", "remainder", "reason"),
    [
        (lambda n: R(48).batch(n), "drop", "inside a lane"),
        (lambda n: R(9).take(n).repeat(), "drop", "repeat may have passed"),
        (lambda n: R(2).repeat(n), "pad", "may already have padded"),
    ],
)
def test_a_change_that_would_renumber_a_lanes_rows_is_refused(lane, remainder, reason):
    def run(n):
        return lambda *place: fl.Dataset.from_lanes(lambda _: lane(n), 2, 2, *place, remainder)

    job = Job(run(2), 2)
    job.steps(3)
    with pytest.raises(fl.StateError, match=reason):
        Job(run(6), 2, job.merged(), allow_changes=True)


@pytest.mark.filterwarnings("ignore:.*state lacks")
def test_weights_can_change_while_a_lane_is_padded():
    def run(weight):
        def lane(index):
            return mixture({"web": 1, "code": weight}, fl.Dataset.repeat).take(2 + 4 * index)

        return lambda *place: fl.Dataset.from_lanes(lane, 2, 2, *place, "pad")

    job = Job(run(1), 2)
    job.steps(4)
    for state in (job.merged(), *job.states()):
        assert Job(run(0), 1, state, allow_changes=True).steps() == [[None, 2], [None, 3]]


@pytest.mark.filterwarnings("ignore:.*state lacks")
def test_a_missing_lane_is_refused_once_a_source_has_been_removed():
    def run(*names):
        lane = mixture(dict.fromkeys(names, 1))
        return lambda *place: fl.Dataset.from_lanes(lambda _: lane, 2, 2, *place)

    job = None
    for build in (run("web", "code"), run("web"), run("web", "code")):
        job = Job(build, 2, job and job.merged(), allow_changes=True)
        job.steps(4)
    with pytest.raises(fl.StateError, match=r"a source was removed.*merge_states"):
        Job(build, 1, job.states()[0])


@pytest.mark.parametrize("name", ["mixed", "drawn"])
def test_a_source_may_be_named_like_a_key_of_a_mark(name):
    def run(weight):
        lane = fl.Dataset.mix({name: R(99), "z": R(99)}, {name: weight, "z": 1}).shuffle(4, seed=0)
        return fl.Dataset.from_lanes(lambda _: lane, 2, 2, 0, 1)

    iterator = changed(run(3), state_after(run(1), 2)[1])
    assert iterator.progress()[name]["elements"] == 6


def test_a_mixture_that_a_source_has_ended_goes_on_with_more_passes_of_it():
    def run(passes):
        sources = {"recount": R(3).repeat(passes), "lanes_of": R(100, 200)}
        return fl.Dataset.mix(sources, dict.fromkeys(sources, 1))

    with block_sizes_from(lambda: 50):
        seen, state = state_after(run(2), 99)
    assert seen + list(changed(run(4), state)) == list(run(4))


def test_lanes_that_are_used_twice_cannot_change():
    def twice(weight):
        ds = fl.Dataset.from_lanes(lambda _: mixture({"web": weight, "code": 1}), 2, 2, 0, 1)
        return ds.take(2).concatenate(ds)

    with pytest.raises(fl.StateError, match="uses one from_lanes twice"):
        changed(twice(2), state_after(twice(1), 1)[1])
