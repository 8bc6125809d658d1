"""Errors are elements; interruptions are not."""

import dataclasses
import logging
import traceback

import numpy as np
import pytest
from common import flip, frame, outcomes, run_python, values, write

import feedline as fl
from feedline.engine.execute.failures import copy_error

numbers = fl.Dataset.range


def fail_at(*bad):
    def check(n):
        if n in bad:
            raise KeyError(int(n))
        return n

    return check


@pytest.mark.parametrize("workers", [None, 3])
def test_an_error_comes_at_its_place_with_its_type_and_traceback(workers):
    results = outcomes(numbers(500).map(fail_at(300), workers, name="look").prefetch(7), None, int)
    error = results.pop(300)
    assert results == [*range(300), *range(301, 500)]
    assert (type(error), error.args) == (KeyError, (300,))
    assert "in check" in "".join(traceback.format_exception(error))
    assert error.__notes__ == ["Raised in feedline's operator map 'look'."]


def test_an_error_fills_one_position():
    failing = numbers(6).map(fail_at(2))
    assert values(failing.take(4)) == [0, 1, KeyError, 3]
    assert values(failing.skip(3)) == [3, 4, 5]
    assert values(failing.filter(lambda n: n > 3)) == [KeyError, 4, 5]
    assert values(failing.batch(2)) == [[0, 1], KeyError, [4, 5]]
    shuffled = values(numbers(6).shuffle(3, seed=0))
    assert values(failing.shuffle(3, seed=0)) == [KeyError if n == 2 else n for n in shuffled]


def test_damage_is_not_dropped_with_a_remainder(tmp_path):
    path = write(tmp_path / "f", flip(frame(b"a", b"b", b"c", b"d", b"e", b"f"), 17 * 2))
    batches = fl.TFRecordDataset(path).batch(2, drop_remainder=True)
    assert values(batches) == [[b"a", b"b"], fl.DataLossError]
    assert values(batches.repeat(2).skip(2)) == values(batches)


def test_elements_that_cannot_be_stacked_fail_their_batch():
    dataset = numbers(6).map(lambda n: {"x": (np.zeros(1 + (n == 3)),)}).batch(2, name="b")
    _, error, _ = outcomes(dataset)
    assert str(error).startswith("batch 'b': cannot stack element['x'][0]: its shape is (1,)")
    for odd in ("text", (1,), None, np.array("text")):
        assert values(numbers(2).map(lambda n, odd=odd: odd if n else n).batch(2)) == [ValueError]


def test_stop_iteration_in_a_function_does_not_end_the_data():
    assert values(numbers(3).map(lambda n: next(iter([])) if n == 1 else n)) == [0, RuntimeError, 2]


@pytest.mark.parametrize("verdict", [None, 1, np.array([True, False])])
def test_a_predicate_must_return_one_bool(verdict):
    assert values(numbers(2).filter(lambda n: verdict if n else np.array(True))) == [0, ValueError]


def test_ignored_errors_are_counted_and_the_first_are_logged(caplog):
    failing = numbers(20).map(fail_at(*range(0, 16, 2)))
    for log_warning, lines in ((False, 5), (True, 8)):
        caplog.clear()
        with caplog.at_level(logging.WARNING, "feedline"):
            iterator = iter(failing.ignore_errors(log_warning, name="lenient"))
            assert values(iterator) == [*range(1, 16, 2), 16, 17, 18, 19]
        assert (iterator.errors_ignored, len(caplog.records)) == (8, lines)
        assert caplog.messages[0] == "ignore_errors 'lenient' dropped KeyError: 0"


@pytest.mark.parametrize("interruption", [KeyboardInterrupt, MemoryError, fl.StateError])
@pytest.mark.parametrize("workers", [None, 2])
def test_an_interruption_is_never_ignored_and_loses_nothing(interruption, workers):
    pending = {40, 300}

    def interrupt_once(n):
        if n in pending:
            pending.remove(n)
            raise interruption("once")
        return n

    def build(function):
        dataset = numbers(400).map(function, workers).shuffle(16, seed=0).ignore_errors().batch(7)
        return dataset.prefetch(2) if workers else dataset

    expected, iterator, got = values(build(int)), iter(build(interrupt_once)), []
    interruptions = 0
    while len(got) < len(expected):
        try:
            got.append(next(iterator).tolist())
        except interruption:
            interruptions += 1
            resumed = iter(build(int))
            resumed.load_state_dict(iterator.state_dict())
            assert got + values(resumed) == expected
    assert (got, interruptions) == (expected, 2)


def test_interrupts_at_arbitrary_moments_lose_nothing():
    # list.extend runs no Python code, so an interrupt that it lets out was raised inside feedline.
    code = """
        import signal, feedline as fl
        def interrupt(_, frame):
            if frame.f_globals["__name__"].endswith((".dataset.iterator", ".execute.iteration")):
                if frame.f_code.co_name in ("__next__", "refill", "_fetch", "_close_session"):
                    raise KeyboardInterrupt
        signal.signal(signal.SIGALRM, interrupt)
        iterator, got, interrupts = iter(fl.Dataset.range(10**6)), [], 0
        signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003)
        while True:
            try:
                got.extend(iterator)
                break
            except KeyboardInterrupt:
                interrupts += 1
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(got == list(range(10**6)), interrupts > 0)
    """
    assert run_python(code) == "True True\n"


def test_an_immutable_exception_is_an_element_too():
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        pass

    def fail(_):
        raise Frozen

    assert values(numbers(2).map(fail).ignore_errors()) == []


def test_an_error_is_counted_once_when_a_remainder_is_read_again():
    iterator = iter(numbers(11).map(fail_at(0)).ignore_errors().batch(4, True).skip(5))
    assert (values(iterator), iterator.errors_ignored) == ([], 1)


class Particular(OSError):
    __slots__ = ("place", "unset")

    def __init__(self, *, place):
        super().__init__(5, "broken")
        self.place, self.extra = place, [place]


@dataclasses.dataclass(frozen=True)
class Immutable(Exception):
    code: int


@pytest.mark.parametrize(
    "error",
    [
        KeyError(1),
        Particular(place=3),
        Immutable(4),
        FileNotFoundError(2, "No such file", "path"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        SyntaxError("bad", ("file", 1, 2, "text")),
        AttributeError("none", name="x", obj=1),
        ExceptionGroup("both", [KeyError(1), ValueError(2)]),
        fl.DataLossError("damaged", "path", 1, 2),
    ],
    ids=lambda error: type(error).__name__,
)
def test_a_copy_of_an_error_has_all_its_parts(error):
    def parts(error):
        names = (name for name in dir(error) if name == "__dict__" or not name.startswith("_"))
        found = {name: getattr(error, name, "unset") for name in names}
        return {name: part for name, part in found.items() if not callable(part)}

    with pytest.raises(type(error)):
        raise error from ValueError("the cause")
    vars(error)["__notes__"] = ["a note"]
    copy = copy_error(error)
    assert copy is not error
    assert (type(copy), parts(copy)) == (type(error), parts(error))
    assert traceback.format_exception(copy) == traceback.format_exception(error)
    copy.add_note("another")
    assert error.__notes__ == ["a note"]


class Unhelpful(Exception):
    def __getattr__(self, name):
        raise KeyError(name)


@pytest.mark.parametrize("kind", [KeyError, Immutable, Unhelpful])
def test_a_new_exception_arrives_with_nothing_but_a_note_added(kind):
    def fail(x):
        error = kind(1)
        raise error

    [error] = errors_of(numbers(1).map(fail).prefetch(1))
    assert type(error) is kind
    assert set(vars(error)) - {"__notes__"} == set(vars(kind(1)))


@pytest.mark.parametrize("origin", ["made", "immutable", "caught"])
def test_an_exception_that_the_user_keeps_is_raised_itself(origin):
    [caught] = errors_of(numbers(1).map(lambda x: {}[x]))
    kept = {"made": KeyError("mine"), "immutable": Immutable(1), "caught": caught}[origin]

    def fail(x):
        raise kept

    raised = [
        outcome
        for ds in (numbers(2).map(fail), numbers(2).map(fail, 2).prefetch(2))
        for outcome in errors_of(ds)
    ]
    assert [error is kept for error in raised] == [True] * 4


def errors_of(dataset):
    iterator = iter(dataset)
    for _ in range(len(dataset)):
        try:
            next(iterator)
        except Exception as error:
            yield error
