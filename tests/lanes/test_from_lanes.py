"""`from_lanes`, and the states of lanes."""

import itertools
import pickle
import threading
import warnings

import numpy as np
import pytest
from lane_jobs import Job, rows_of

import feedline as fl
from feedline.testing import check_resume

R = fl.Dataset.range


def job_of(lane, lanes, size, rest=lambda ds: ds, **options):
    return lambda rank, ranks: rest(
        fl.Dataset.from_lanes(lane, lanes, size, rank, ranks, **options)
    )


def counting(index):
    return R(1000 * index, 1000 * index + 50).repeat()


def busy(index):
    shuffled = counting(index).shuffle(7, seed=0).filter(lambda n: n % 3 > 0)
    return shuffled.random_map(lambda n, rng: n + rng.random(), seed=0)


@pytest.mark.parametrize("world_size", [1, 2, 3, 4, 6, 12])
def test_a_global_batch_has_each_lanes_next_rows_at_any_world_size(world_size):
    steps = Job(job_of(counting, 4, 12), world_size).steps(5)
    assert steps == [
        [1000 * lane + 3 * step + at for lane in range(4) for at in range(3)] for step in range(5)
    ]
    assert Job(job_of(busy, 4, 12), world_size).steps(9) == Job(job_of(busy, 4, 12), 1).steps(9)


def test_a_rank_builds_only_its_lanes_and_maps_only_its_rows():
    built, mapped = [], []

    def lane(index):
        built.append(index)
        return counting(index).map(lambda n: mapped.append(n) or n)

    batches = list(itertools.islice(fl.Dataset.from_lanes(lane, 4, 12, 1, 3), 5))
    assert built == [1, 2]
    assert sorted(mapped) == sorted(np.ravel(batches))


def test_one_lane_is_sharded_batch():
    rows = R(30).shuffle(9, seed=1).filter(lambda n: n != 4)
    lanes = Job(job_of(lambda _: rows, 1, 6, remainder="pad"), 3)
    assert lanes.steps() == Job(lambda *place: rows.sharded_batch(6, *place, "pad"), 3).steps()


def test_lanes_share_no_draws_but_all_find_the_same_order_before_a_shard():
    def same(_):
        return R(40).shuffle(40, seed=0).random_map(lambda n, rng: [n, rng.random()], seed=0)

    [step] = Job(job_of(same, 3, 120), 1).steps()
    by_lane = np.reshape(step, (3, 40, 2))
    assert len({tuple(lane[:, 0]) for lane in by_lane}) == 3
    assert len(set(by_lane[..., 1].flat)) == 120
    for whole in (R(60).shuffle(60, seed=0), R(60).global_shuffle(seed=0)):
        epochs = job_of(lambda index, whole=whole: whole.shard(3, index), 3, 6)(0, 1)
        orders = [np.ravel(list(epochs)).tolist() for _ in range(2)]
        assert sorted(orders[0]) == sorted(orders[1]) == list(range(60))
        assert orders[0] != orders[1]


def uneven(index):
    return R(100 * index, 100 * index + [5, 7, 0, 4][index])


@pytest.mark.parametrize("world_size", [1, 2, 8])
@pytest.mark.parametrize("executor", ["thread", "process"])
def test_padding_goes_on_to_the_end_of_the_longest_lane(world_size, executor):
    build = job_of(uneven, 4, 8, remainder="pad", executor=executor)
    steps = Job(build, world_size).steps()
    assert len(steps) == len(build(0, world_size)) == 4
    for index, rows in enumerate(np.reshape(steps, (4, 4, 2)).swapaxes(0, 1).reshape(4, 8)):
        own = list(uneven(index))
        assert rows.tolist() == own + [None] * (8 - len(own))
    assert list(build(0, 1))[-1][0].tolist() == [0, 0, 106, 100, 0, 0, 300, 300]


def test_dropping_ends_with_the_shortest_lane_and_warns_if_that_loses_much():
    assert Job(job_of(lambda index: R(5 + index), 2, 4), 2).steps() == [[0, 1, 0, 1], [2, 3, 2, 3]]
    with pytest.warns(UserWarning, match=r"from 2 to 9 rows.* 7 rows are dropped"):
        assert len(fl.Dataset.from_lanes(lambda index: R(2 + 7 * index), 2, 2, 0, 2)) == 2


@pytest.mark.parametrize("executor", ["thread", "process"])
def test_a_lane_of_unknown_length_that_ends_is_an_error_that_no_step_passes(executor):
    def lane(index):
        return R(7 if index == 2 else 99).filter(lambda n: True)

    iterator = iter(fl.Dataset.from_lanes(lane, 4, 8, 0, 1, executor=executor).prefetch(2))
    assert len(list(itertools.islice(iterator, 3))) == 3
    for _ in range(2):
        with pytest.raises(ValueError, match=r"from_lanes: lane 2 ended after 7 rows.*repeat\(\)"):
            next(iterator)


@pytest.mark.parametrize("is_indexed_again", [False, True])
def test_a_file_that_has_grown_since_the_lanes_were_built_is_an_error(tmp_path, is_indexed_again):
    def write(count):
        with fl.TFRecordWriter(tmp_path / "a") as writer:
            for _ in range(count):
                writer.write(b"record")

    write(20)
    fl.write_index(tmp_path / "a")
    ds = fl.Dataset.from_lanes(
        lambda at: fl.TFRecordDataset(tmp_path / "a").part(2, at), 2, 4, 0, 1
    )
    assert len(list(ds)) == 5
    write(40)
    if is_indexed_again:
        fl.write_index(tmp_path / "a")
    with pytest.raises(ValueError, match=r"from_lanes, lane .: its length is no longer 10"):
        list(ds)


def test_a_failed_row_fails_or_is_masked_on_its_own_rank():
    def lane(index):
        return R(4).map(lambda n: 12 // int(n + index))

    iterator = iter(fl.Dataset.from_lanes(lane, 2, 4, 0, 2))
    with pytest.raises(ZeroDivisionError):
        next(iterator)
    assert next(iterator).tolist() == [6, 4]
    for world_size in (1, 4):
        job = Job(job_of(lane, 2, 4, on_error="mask"), world_size)
        assert job.steps() == [[None, 12, 12, 6], [6, 4, 4, 3]]
        assert job.ranks[0].errors_ignored == 1


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((counting, 4, 6, 0, 1), ValueError, "6, must be a multiple of num_lanes, 4"),
        ((counting, 2, 6, 0, 4), ValueError, "multiple of world_size"),
        ((counting, 0, 6, 0, 1), ValueError, "num_lanes"),
        ((R(3), 2, 6, 0, 1), TypeError, "make_lane"),
        ((lambda i: [i], 2, 6, 1, 2), TypeError, r"make_lane\(1\) must return a Dataset"),
        ((lambda i: R(9).shuffle(3), 2, 6, 0, 1), ValueError, "lane 0: shuffle .* has no seed"),
        ((lambda i: R(9).sharded_batch(1, 0, 1), 2, 6, 0, 1), ValueError, "split twice"),
        ((lambda i: R(9).repeat(1 - 2 * i), 2, 6, 0, 2), ValueError, "but lane 1 has none"),
        ((counting, 2, 6, 0, 1, "keep"), ValueError, "remainder"),
        ((counting, 2, 6, 0, 1, "drop", "raise", "gpu"), ValueError, "executor"),
    ],
)
def test_wrong_arguments_are_refused(arguments, error, message):
    with pytest.raises(error, match=f"from_lanes: .*{message}"):
        fl.Dataset.from_lanes(*arguments)


def test_what_could_put_the_ranks_out_of_step_cannot_follow():
    with pytest.raises(ValueError, match=r"cannot follow from_lanes.*inside each lane"):
        job_of(counting, 2, 4)(0, 2).filter(lambda batch: True)


AFTERWARDS = {
    "prefetch": lambda ds: ds.map(lambda x: x, 2).prefetch(3).take(12),
    "repeat": lambda ds: ds.take(3).repeat(4),
    "shuffle": lambda ds: ds.shuffle(3, seed=0).take(12),
    "twice": lambda ds: ds.take(5).concatenate(ds.skip(1).take(7)),
}


@pytest.mark.parametrize("rest", AFTERWARDS)
def test_merged_states_resume_at_every_step_on_any_world_size(rest):
    build = job_of(busy, 4, 12, AFTERWARDS[rest])
    expected, job = Job(build, 1).steps(), Job(build, 3)
    for step, world_size in zip(range(13), itertools.cycle([2, 6, 1, 3])):
        assert Job(build, world_size, job.merged()).steps() == expected[step:]
        job.steps(1)
    check_resume(lambda: build(1, 3))


def test_a_checkpointer_may_take_each_key_from_any_rank():
    build = job_of(busy, 4, 12, AFTERWARDS["shuffle"])
    job = Job(build, 3)
    fresh = [state["lanes"].keys() for state in job.states()]
    job.steps(7)
    states = job.states()
    assert [list(state["lanes"]) for state in states] == [["0", "1"], ["1", "2"], ["2", "3"]]
    assert [state["lanes"].keys() for state in states] == fresh
    union = {**states[2], "lanes": states[2]["lanes"] | states[1]["lanes"] | states[0]["lanes"]}
    assert Job(build, 2, union).steps() == job.steps()


def test_a_restore_from_merged_states_does_not_grow_with_the_step():
    calls = []

    def lane(index):
        return counting(index).shuffle(7, seed=0).filter(lambda n: calls.append(n) is None)

    job = Job(job_of(lane, 4, 40), 2)
    job.steps(50)
    state, calls[:] = job.merged(), []
    Job(job_of(lane, 4, 40), 4, state).steps(1)
    assert len(calls) == 40


def test_one_ranks_state_loads_by_skipping_and_warns_if_that_is_slow():
    for lane, warns in [(busy, True), (counting, False)]:
        job = Job(job_of(lane, 4, 12), 4)
        job.steps(6)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            resumed = Job(job_of(lane, 4, 12), 2, job.states()[0])
        assert resumed.steps(4) == job.steps(4)
        assert [("merge_states" in str(each.message)) for each in caught] == [True] * 2 * warns


def test_a_changed_lane_is_refused_even_if_the_state_has_only_another_ranks():
    job = Job(job_of(lambda i: counting(i).shuffle(5, seed=0), 4, 4), 4)
    job.steps(2)
    changed = job_of(lambda i: counting(i).shuffle(5, seed=1), 4, 4)
    with pytest.raises(fl.StateError, match=r"\(shuffle\) of lane 3 was saved with seed=0"):
        iter(changed(0, 4)).load_state_dict(job.states()[3], allow_changes=True)
    with pytest.raises(fl.StateError, match="num_lanes=4"):
        Job(job_of(counting, 2, 4), 1, job.merged(), allow_changes=True)


def test_states_that_do_not_belong_together_are_refused():
    build = job_of(counting, 2, 4)
    job = Job(build, 2)
    job.steps(2)
    early = job.states()
    job.steps(1)
    late = job.states()
    for states, message in [
        ([early[0], late[1]], "steps: state 0 is at 2, but state 1 is at 3"),
        ([late[0], build(1, 2).iterator(1).state_dict()], "different epochs"),
        ([late[0], iter(R(3)).state_dict()], "different pipelines"),
        ([late[0], {**late[1], "lanes": {"1": late[1]["lanes"]["1"][:-8]}}], "lane 1 was edited"),
        ([{**late[0], "lanes": {"1": late[0]["lanes"]["0"]}}], "lane 1 was edited"),
        ([{**late[0], "shared": late[0]["shared"][:-9]}], "state was edited"),
    ]:
        with pytest.raises(fl.StateError, match=message):
            fl.merge_states(states)
    with pytest.raises(fl.StateError, match="lanes of a later step"):
        Job(build, 1, {**early[0], "lanes": early[0]["lanes"] | late[1]["lanes"]})
    with pytest.raises(TypeError, match="must be a list"):
        fl.merge_states(late[0])


def mixed(index):
    sources = {"a": R(10).repeat(), "b": R(100, 105).repeat()}
    return fl.Dataset.mix(sources, {"a": 3, "b": 1})


@pytest.mark.parametrize("executor", ["thread", "process"])
def test_the_ranks_progress_adds_up_to_that_of_their_merged_state(executor):
    build = job_of(mixed, 4, 12, lambda ds: ds.prefetch(4), executor=executor)
    job = Job(build, 3)
    job.steps(8)
    expected = {
        "a": {"elements": 72, "size": 72, "passes": 1},
        "b": {"elements": 24, "size": 24, "passes": 1},
    }
    assert [each.progress()["a"]["elements"] for each in job.ranks] == [36, 18, 18]
    assert job.ranks[0].progress(job.merged()) == expected
    assert Job(build, 1, job.merged()).ranks[0].progress() == expected


def test_lanes_in_processes_give_the_same_batches_and_states():
    here, there = (job_of(busy, 4, 12, executor=name) for name in ("thread", "process"))
    expected, job = Job(here, 1).steps(12), Job(there, 1)
    assert job.steps(3) == expected[:3]
    job = Job(there, 3, job.merged())
    assert [each.skip(2) for each in job.ranks] == [2] * 3
    assert job.steps(2) == expected[5:7]
    assert Job(here, 2, job.merged()).steps(5) == expected[7:]


def test_lanes_run_side_by_side_on_no_more_threads_than_cores(monkeypatch):
    monkeypatch.setattr("feedline.runtime.threads.usable_cores", lambda: 2)
    both, threads = threading.Barrier(2, timeout=60), set()

    def meet(n):
        threads.add(threading.current_thread())
        both.wait()
        return n

    next(iter(fl.Dataset.from_lanes(lambda i: counting(i).map(meet), 64, 64, 0, 1)))
    assert len(threads) == 2


def test_lanes_can_be_pickled_and_saved(tmp_path):
    ds = job_of(busy, 4, 12)(1, 3)
    iterator = ds.iterator(0)
    assert rows_of(next(pickle.loads(pickle.dumps(ds)).iterator(0))) == rows_of(next(iterator))
    iterator.save(tmp_path / "iterator")
    loaded = fl.Iterator.load(tmp_path / "iterator", allow_code=True)
    assert rows_of(next(loaded)) == rows_of(next(iterator))
    assert job_of(counting, 4, 12)(0, 2).element_spec == fl.TensorSpec([6], "int64")


def test_the_advice_for_lanes_in_workers_names_no_argument_that_from_lanes_lacks():
    with iter(job_of(busy, 2, 4, executor="process")(0, 1)) as iterator:
        next(iterator)
        assert 'look again with executor="thread"' in iterator.stats().advice


def test_more_parts_than_lanes_warn_unless_the_lanes_read_the_others_too():
    with pytest.warns(UserWarning, match=r"part\(8, 1\), but there are only 2 lanes"):
        job_of(lambda index: R(16).part(8, index), 2, 2)(0, 1)
    with warnings.catch_warnings(action="error"):
        job_of(lambda at: R(16).part(4, at).concatenate(R(16).part(4, at + 2)), 2, 2)(0, 1)


def test_a_cache_after_lanes_resumes_in_its_first_pass_and_fills_in_the_next():
    def cached():
        return job_of(busy, 2, 4, lambda ds: ds.take(3).cache().repeat(3))(0, 1)

    expected, iterator = list(map(rows_of, cached())), iter(cached())
    assert expected == expected[:3] * 3
    next(iterator)
    resumed = iter(cached())
    resumed.load_state_dict(iterator.state_dict())
    assert list(map(rows_of, resumed)) == expected[1:]


def test_a_folder_cache_after_lanes_sees_that_their_files_have_changed(tmp_path):
    def lane(index):
        return fl.TextLineDataset(tmp_path / f"{index}.txt").repeat()

    for text in (b"old", b"newer"):
        for index in range(2):
            (tmp_path / f"{index}.txt").write_bytes(text)
        cached = job_of(lane, 2, 2)(0, 1).take(1).cache(tmp_path / "cache")
        assert list(map(rows_of, cached)) == [[text, text]]
