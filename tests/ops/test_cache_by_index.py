"""`global_shuffle` and `part` after `cache`."""

import gc
import io
import itertools
import sys
import threading

import numpy as np
import pytest
from common import PATIENCE, flip, outcomes, run_python

import feedline as fl
from feedline.formats.records import record_table
from feedline.io.locks import in_turn
from feedline.readers import tfrecord
from feedline.sinks import progress
from feedline.testing import check_resume

R = fl.Dataset.range
calls = []


def rows_of(n):
    calls.append(n)
    return {"n": 3 * n + np.arange(3), "text": np.array([b"x" * n] * 3, object)}


def frames(count=20):
    return R(count).map(rows_of).unbatch()


def numbers(dataset):
    return [int(element["n"]) for element in dataset]


@pytest.fixture(autouse=True)
def no_calls():
    calls.clear()


@pytest.fixture(params=["folder", "memory", "url"])
def place(request, tmp_path):
    return {"folder": tmp_path / "c", "memory": None, "url": f"memory://{tmp_path}"}[request.param]


def test_a_global_shuffle_fills_the_cache_once_and_permutes_it(place):
    shuffled = frames().cache(place).global_shuffle(7)
    assert not calls
    expected = R(60).global_shuffle(7)
    for _ in range(2):
        assert numbers(shuffled) == list(expected)
    assert calls == list(range(20))


def test_parts_are_disjoint_also_after_files(place, tmp_path):
    (tmp_path / "lines").write_text("\n".join(map(str, range(20))))
    cached = fl.TextLineDataset(tmp_path / "lines").map(int).map(rows_of).unbatch().cache(place)
    parts = [numbers(cached.map(dict).part(4, at, seed=1).global_shuffle(0)) for at in range(4)]
    assert [len(part) for part in parts] == [15] * 4
    assert sorted(np.concatenate(parts)) == list(range(60))
    assert len(calls) == 20


def test_it_resumes_at_any_step_and_a_restore_calls_nothing(tmp_path):
    def make():
        sources = {
            name: frames(count).cache(tmp_path / name).global_shuffle(0).repeat()
            for name, count in (("a", 5), ("b", 3))
        }
        return fl.Dataset.mix(sources, {"a": 2, "b": 1}).sharded_batch(6, 1, 2).take(9)

    list(make())
    calls.clear()
    check_resume(make)
    assert set(calls) <= {0}  # which a search for the spec may ask for


def test_lanes_share_one_filling_and_one_table(tmp_path, monkeypatch):
    tables, make = [], record_table.RecordTable.__init__
    monkeypatch.setattr(
        record_table.RecordTable, "__init__", lambda *a: tables.append(a) or make(*a)
    )

    def lane(index):
        return frames().cache(tmp_path).part(6, index, seed=0).repeat()

    batches = fl.Dataset.from_lanes(lane, 6, 12, 0, 1).take(10)
    assert sorted(np.concatenate([batch["n"] for batch in batches])) == sorted([*range(60)] * 2)
    assert len(tables) == 1
    assert [n for n in calls if n] == list(range(1, 20))


def test_a_table_of_offsets_is_freed_with_its_iterator(tmp_path):
    gc.collect()
    before = len(tfrecord._tables)
    list(frames().cache(tmp_path).global_shuffle(0))
    gc.collect()
    assert len(tfrecord._tables) <= before


def test_a_filled_cache_is_not_searched_for_its_offsets(tmp_path, monkeypatch):
    expected = numbers(frames().cache(tmp_path).global_shuffle(0))
    monkeypatch.setattr(record_table, "record_offsets", None)
    assert numbers(frames().cache(tmp_path).global_shuffle(0)) == expected


def test_a_spec_fills_nothing(tmp_path):
    mapped = frames().cache(tmp_path / "c").global_shuffle(0).map(lambda row: row["n"])
    assert mapped.element_spec == fl.TensorSpec((), "int64")
    assert calls == [0]
    assert not (tmp_path / "c").exists()


def test_a_stale_cache_is_filled_again(tmp_path, caplog):
    assert len(numbers(frames(4).cache(tmp_path).global_shuffle(0))) == 12
    assert len(numbers(frames(5).cache(tmp_path).global_shuffle(0))) == 15
    assert caplog.text.count("another pipeline made it") == 1


@pytest.mark.parametrize("steps", [1, 7, 40])
@pytest.mark.parametrize(
    "use",
    [
        lambda cached: cached.global_shuffle(0),
        lambda cached: cached.part(1, 0, seed=0).map(dict, 2).prefetch(2),
        lambda cached: fl.Dataset.mix({"a": cached.global_shuffle(0).repeat()}, {"a": 1}).batch(2),
        # These have as many elements with either cache.
        lambda cached: cached.part(2, 1, seed=0).repeat(),
        lambda cached: cached.batch(20).global_shuffle(0).unbatch(),
        lambda cached: cached.repeat(2).take(60).global_shuffle(0),
    ],
)
def test_a_state_is_refused_if_the_cache_now_has_another_length(tmp_path, use, steps):
    def make(count):
        return use(frames().filter(lambda row: row["n"] < count).cache(tmp_path / str(count)))

    iterator = iter(make(50))
    for _ in range(steps):
        next(iterator)
    with pytest.raises(fl.StateError, match=r"had 50 elements .* now has 51"):
        (restored := iter(make(51))).load_state_dict(iterator.state_dict())
        next(restored)


def test_a_failed_filling_is_not_tried_again_on_what_is_left_of_a_generator(tmp_path):
    numbers = iter(range(9))
    inverses = fl.Dataset.from_generator(lambda: numbers).map(lambda n: 1 // int(n - 3))
    iterator = iter(inverses.cache(tmp_path).global_shuffle(0))
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            next(iterator)


class GoesOn:
    """Each iteration goes on where the last one stopped."""

    at = 0

    def __iter__(self):
        while self.at < 100:
            self.at += 1
            yield self.at - 1
        self.at = 0

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.at = state["at"]


@pytest.mark.parametrize("again", ["reset", "new iterator"])
@pytest.mark.parametrize("failure", [KeyboardInterrupt, ValueError])
def test_a_filling_that_stopped_midway_never_leaves_a_short_cache(tmp_path, failure, again):
    failures = [failure()]

    def fail_once(n):
        if n == 50 and failures:
            raise failures.pop()
        return n

    dataset = fl.Dataset.from_generator(GoesOn()).map(fail_once).cache(tmp_path).global_shuffle(0)
    iterator = iter(dataset)
    with pytest.raises(failure):
        next(iterator)
    with pytest.raises(fl.StateError if failure is KeyboardInterrupt else failure):
        next(iterator)
    if again == "reset":
        iterator.reset()
    assert sorted(iterator if again == "reset" else dataset) == list(range(100))


def test_two_pipelines_at_one_path_are_told_so(tmp_path):
    def shuffled(dataset):
        return dataset.cache(tmp_path).global_shuffle(0)

    with pytest.raises(ValueError, match="Give each a path of its own"):
        shuffled(shuffled(R(5)))
    with pytest.raises(ValueError, match="Give each a path of its own"):
        list(fl.Dataset.zip(shuffled(R(5)), shuffled(R(6))))
    next(running := iter(shuffled(R(5)).repeat()))
    list(shuffled(R(6)))
    with pytest.raises(FileNotFoundError, match="filled again from another pipeline"):
        list(itertools.islice(running, 100_000))


def test_stray_bytes_after_a_saved_shard_cost_no_element(tmp_path):
    frames().save(tmp_path)
    [path] = tmp_path.glob("*/*/*.snapshot")
    path.write_bytes(path.read_bytes() + b"xx")
    assert sorted(numbers(fl.Dataset.load(tmp_path).global_shuffle(0))) == list(range(60))


def test_an_empty_input_gives_nothing(place):
    assert list(frames(0).cache(place).global_shuffle(0)) == []
    assert list(R(0).filter(bool).cache(place).part(2, 0)) == []


def test_a_failure_while_filling_is_raised_with_its_cure(place):
    inverses = R(5).map(lambda n: 12 // int(n))
    with pytest.raises(ZeroDivisionError) as caught:
        list(inverses.cache(place).global_shuffle(0).repeat(2).ignore_errors())
    assert "put ignore_errors() before it" in caught.value.__notes__[-1]
    assert sorted(inverses.ignore_errors().cache(place).global_shuffle(0)) == [3, 4, 6, 12]


def test_damage_in_the_cache_costs_one_element_and_names_the_cure(tmp_path):
    shuffled = frames().cache(tmp_path).global_shuffle(0)
    list(shuffled)
    [path] = tmp_path.glob("*/*/*.snapshot")
    data = path.read_bytes()
    path.write_bytes(flip(data, data.index(b"x" * 19)))
    with pytest.raises(fl.DataLossError, match="to have it filled again"):
        list(shuffled)
    assert len(outcomes(shuffled)) == 60
    assert set(range(60)) - set(numbers(shuffled.ignore_errors())) == {57}


def test_inputs_that_cannot_be_filled_alike_are_refused(place):
    with pytest.raises(ValueError, match="shuffle before cache has no seed"):
        R(9).shuffle(3).cache(place).global_shuffle(0)
    with pytest.raises(ValueError, match="endless, so it cannot be filled"):
        R(9).repeat().cache(place).take(3).part(2, 0)


def test_a_process_waits_for_the_one_that_is_filling(tmp_path, caplog):
    waits, found = threading.Event(), []
    caplog.handler.addFilter(lambda record: waits.set() or True)
    reader = threading.Thread(target=lambda: found.extend(frames().cache(tmp_path).part(1, 0)))
    with in_turn(str(tmp_path / ".filling.lock"), print, print):
        reader.start()
        assert waits.wait(PATIENCE)
        list(frames().cache(tmp_path))
    reader.join()
    assert numbers(found) == list(range(60))
    assert calls == list(range(20))
    assert "waiting for another process" in caplog.text


def test_of_several_processes_only_one_fills(tmp_path):
    code = f"""if True:
        import logging, os
        import feedline as fl
        logging.disable()  # a process that has to wait says so
        def noted(n):
            with open({str(tmp_path / "calls")!r}, "a") as file:
                file.write("x")
            return n
        rank = 2 * bool(os.fork()) + bool(os.fork())
        cached = fl.Dataset.range(400).map(noted).filter(bool).cache({str(tmp_path / "c")!r})
        os.write(1, b"%d " % sum(cached.part(4, rank)))
        """
    assert sum(map(int, run_python(code).split())) == sum(range(400))
    assert len((tmp_path / "calls").read_text()) == 400


def test_filling_shows_a_bar_on_a_terminal(tmp_path, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.chdir(tmp_path)
    list(frames().cache("c").global_shuffle(0))
    assert "filling c" in terminal.getvalue()
    assert "60" in terminal.getvalue()
