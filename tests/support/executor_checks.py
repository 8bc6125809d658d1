"""What must hold for processes and for Ray alike. Each check takes the executor's name."""

import collections
import mmap
import os
import signal
import traceback
import types

import numpy as np
import pytest
from common import flip, frame, outcomes, summarize, through_json, values, write

import feedline as fl

D = fl.Dataset


def order_errors_and_states_are_those_of_threads(executor, folder):
    for part in range(3):
        data = frame(*[fl.serialize_example({"n": 20 * part + n}) for n in range(20)], b"junk")
        write(folder / f"{part}.tfrecord", flip(data, 50) if part == 1 else data)

    def make(executor):
        def records(path):
            return fl.TFRecordDataset(path).shuffle(4).random_map(lambda record, rng: record)

        files = D.list_files(folder / "*.tfrecord", seed=1)
        return (
            files.interleave(records, 2, 3, 2, executor=executor)
            .parse_example({"n": fl.FixedLenFeature([], "int64")})
            .map(lambda row: 100 // (int(row["n"]) % 13), 2, executor=executor)
            .random_map(lambda n, rng: n + rng.random(), None, 2, executor=executor)
        )

    ours, threads = iter(make(executor)), iter(make("thread"))
    ours.load_state_dict(threads.state_dict())
    expected = summarize(threads)
    assert {"DataLossError", "ParseError", "ZeroDivisionError"} < {each[0] for each in expected}
    assert summarize(ours, 17) == expected[:17]
    threads.load_state_dict(through_json(ours.state_dict()))
    assert summarize(threads, 20) == expected[17:37]
    ours.load_state_dict(through_json(threads.state_dict()))
    assert summarize(ours) == expected[37:]


def elements_of_every_kind_come_back_whole_and_writable(executor, folder):
    Pair = collections.namedtuple("Pair", "left right")

    def make(n):
        return {
            "large": np.full((300, 200), n, np.float32),
            "columns": np.asfortranarray(np.arange(9000).reshape(90, 100) + n),
            "pair": Pair(bytes([n]) * 100_000, "text"),
            "words": [b"a", b"bc"],
            "sparse": fl.SparseTensor([[1]], [n], [3]),
            "ragged": fl.RaggedTensor(np.arange(5000), [0, 1, 5000]),
            "none": None,
        }

    mapped = D.range(20).map(make, 2, executor=executor).map(dict, 2, executor=executor)
    elements = list(mapped)
    assert outcomes(elements) == outcomes(D.range(20).map(make))
    assert type(elements[0]["pair"]) is Pair
    for element in elements:
        element["large"] += 100
    assert [element["large"][0, 0] for element in elements] == list(range(100, 120))


def batches_never_share_a_workers_memory(executor, folder):
    def plain(n):
        return {"x": np.full(20_000, n), "n": n}

    def boxed(n):
        return types.SimpleNamespace(x=np.full(20_000, n))

    for size in (1, 7):
        batches = list(D.range(100).map(plain, 2, executor=executor).batch(size))
        assert outcomes(batches) == outcomes(D.range(100).map(plain).batch(size))
    boxes = np.concatenate(list(D.range(30).map(boxed, 2, executor=executor).batch(4)))
    for n, array in enumerate(box.x for box in boxes):
        assert array.mean() == n and array.flags.writeable
        while isinstance(array, np.ndarray | memoryview):
            array = array.base if isinstance(array, np.ndarray) else array.obj
        assert not isinstance(array, mmap.mmap)


def an_exception_keeps_its_type_attributes_cause_and_traceback(executor, folder):
    class Refusal(OSError):
        def __init__(self, what, *, code):
            super().__init__(5, f"no {what}", "a file")
            self.code, self.handle = code, (n for n in ())

    def refuse(n):
        raise Refusal(n, code=7) from KeyError("why")

    with pytest.raises(Refusal) as caught:
        list(D.range(1).map(refuse, name="mine", executor=executor).map(abs, executor=executor))
    error = caught.value
    assert (type(error), str(error), error.code) == (Refusal, "[Errno 5] no 0: 'a file'", 7)
    assert error.__notes__ == ["Raised in feedline's operator map 'mine'."]
    assert repr(error.__cause__) == "KeyError('why')"
    assert traceback.extract_tb(error.__traceback__)[-1].line.startswith("raise Refusal")


def _dying(folder, victim, times):
    def die(n):
        if n == victim and (deaths := len(os.listdir(folder))) < times:
            (folder / str(deaths)).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return n

    return die


def _with_operator(name, function, executor):
    if name == "map":
        return D.range(60).map(function, 2, executor=executor)
    return D.range(0, 60, 30).interleave(
        lambda start: D.range(start, start + 30).map(function), 1, executor=executor
    )


def a_dead_worker_is_replaced_and_its_work_done_again(executor, folder):
    for name in ("map", "interleave"):
        (deaths := folder / name).mkdir()
        assert values(_with_operator(name, _dying(deaths, 41, 2), executor)) == list(range(60))
        assert len(os.listdir(deaths)) == 2


def an_element_that_always_kills_is_named_and_loses_nothing(executor, folder):
    places = {"map": "the element 41", "interleave": "element 11 of the dataset of input 1, 30"}
    for name, place in places.items():
        (deaths := folder / name).mkdir()
        iterator = iter(_with_operator(name, _dying(deaths, 41, 99), executor).ignore_errors())
        assert values(iterator, 41) == list(range(41))
        with pytest.raises(fl.WorkerError, match=f"{name}: a worker died 3 times on {place};"):
            next(iterator)
        assert len(os.listdir(deaths)) < 12
        for n in range(99):
            (deaths / str(n)).touch()
        assert values(iterator) == list(range(41, 60))


def lanes_give_the_same_batches_and_states_after_a_worker_is_killed(executor, folder):
    def build(executor, function, world_size=1):
        def lane(index):
            def source(first):
                return D.range(first, first + 80).part(4, index, seed=0).repeat().shuffle(5, 0)

            mixture = D.mix({"a": source(0), "b": source(100)}, {"a": 2, "b": 1})
            numbered = mixture.enumerate(1000 * index)
            return numbered.map(lambda at, n: 1000 * int(function(at)) + n)

        return iter(D.from_lanes(lane, 4, 8, 0, world_size, executor=executor))

    expected, iterator = values(build("thread", int), 30), build(executor, _dying(folder, 1017, 1))
    assert values(iterator, 20) == expected[:20]
    assert len(os.listdir(folder)) == 1
    assert sum(each["elements"] for each in iterator.progress().values()) == 160
    for where in ("thread", executor):
        resumed = build(where, int, world_size=2)
        resumed.load_state_dict(iterator.state_dict())
        assert values(resumed, 10) == [batch[:4] for batch in expected[20:]]


CHECKS = [
    order_errors_and_states_are_those_of_threads,
    elements_of_every_kind_come_back_whole_and_writable,
    batches_never_share_a_workers_memory,
    an_exception_keeps_its_type_attributes_cause_and_traceback,
    a_dead_worker_is_replaced_and_its_work_done_again,
    an_element_that_always_kills_is_named_and_loses_nothing,
    lanes_give_the_same_batches_and_states_after_a_worker_is_killed,
]
