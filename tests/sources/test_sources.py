"""The sources other than files of records."""

import collections
import gc
import logging
import operator
import sqlite3
import sys
import threading

import numpy as np
import pytest
from common import PATIENCE, check_every_break, outcomes, through_json, values, write

import feedline as fl
from feedline.testing import assert_same, check_not_saveable, check_resume

D = fl.Dataset


class Countdown:
    """An iterator with a state, which records what it is asked for."""

    def __init__(self, log=None):
        self.left, self.log = np.array([6]), [] if log is None else log

    def __iter__(self):
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        self.left -= 1
        self.log.append(self.left[0])
        return self.left

    def state_dict(self):
        return {"left": self.left, "unused": (b"\xff", float("nan"), 1 << 70, {1})}

    def load_state_dict(self, state):
        self.left = state["left"]


class Tensor:
    """What torch's and JAX's tensors look like from outside."""

    def __init__(self, value):
        self.value = value

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.value, "float32")

    __dlpack__ = None


@pytest.mark.parametrize(
    "make",
    [
        lambda: D.from_tensors({"a": [1, 2], "b": (b"x", None)}),
        lambda: D.from_tensors([1, 2]).repeat(5),
        lambda: D.from_tensors(D.range(3)).repeat(2).flat_map(lambda inner: inner),
        lambda: D.from_elements([[1], [], [2, 3]]),
        lambda: D.from_sparse_tensor_slices(fl.SparseTensor([[0, 1], [2, 0]], [1, 2], [3, 2])),
        lambda: D.from_sequence("abcdef", 2),
        lambda: D.from_generator(lambda: range(9), replayable=True).shuffle(4),
        lambda: D.from_generator(lambda: (1 // n for n in (1, 1, 0)), replayable=True).repeat(2),
        lambda: D.from_generator(Countdown).shuffle(3).batch(2, True).prefetch(2),
        lambda: D.from_generator(lambda: iter(D.range(9).shuffle(4, 0))),
        lambda: D.counter(5, -2).take(9),
        lambda: D.random().take(4).repeat(2),
        lambda: D.random(3, True).take(4).repeat(2),
        lambda: D.list_files(__file__.replace("sources", "s*")).repeat(2),
    ],
)
def test_each_source_resumes(make):
    check_resume(make)
    assert check_every_break(make)


def test_sources_give_copies_of_what_they_were_given():
    array = np.zeros(2)
    sources = [D.from_tensors({"a": array}).repeat(2), D.from_elements([{"a": array}] * 2)]
    array += 1
    for source in sources * 2:
        for element in source:
            assert element["a"].tolist() == [0, 0]
            element["a"] += 1


def test_an_array_of_objects_is_not_searched_for_its_spec():
    rows = np.array([np.ones(1), np.ones(2), [1, [2]]], object)
    dataset = D.from_tensor_slices(rows)
    assert dataset.element_spec == fl.TensorSpec([None], "float64")
    assert values(dataset.take(2).batch(1)) == [[[1]], [[1, 1]]]


def test_from_elements_converts_pythons_values():
    spec = {"x": ("float32", [None, 2]), "y": "uint8"}
    dataset = D.from_elements([{"x": [[1, 2]], "y": 3}, {"x": [], "y": np.uint8(4)}], spec)
    expected = [
        {"x": np.array([[1, 2]], "float32"), "y": np.uint8(3)},
        {"x": np.empty((0, 2), "float32"), "y": np.uint8(4)},
    ]
    assert_same(list(dataset), expected)
    assert dataset.element_spec == fl.spec.to_spec(spec)
    empty = D.from_elements([], spec)
    assert (list(empty), empty.element_spec) == ([], dataset.element_spec)


@pytest.mark.parametrize(
    ("elements", "spec"),
    [
        ([[], [1, 2]], ("int64", [None])),
        ([1, 2.5], "float64"),
        ([[1, 2], np.ones(2, "int8")], ("int8", [2])),
        ([np.ones((3, 2)), np.ones((1, 2))], ("float64", [None, 2])),
        (["a"], "string"),
    ],
)
def test_from_elements_finds_a_spec(elements, spec):
    assert D.from_elements(elements).element_spec == fl.spec.to_spec(spec)


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        ({"a": np.zeros(2)}, TypeError, r"element\['a'\] should be int8, but is float64"),
        ({"a": [1.5, 1]}, TypeError, r"element\['a'\] should be int8"),
        ({"a": [300, 1]}, TypeError, r"element\['a'\] should be int8"),
        ({"a": ["1", "2"]}, TypeError, r"element\['a'\] should be int8"),
        ({"a": (1, 2)}, TypeError, r"element\['a'\] should be .* a tuple"),
        ({"b": [1, 2]}, TypeError, r"element should be a dict with the keys \['a'\]"),
        ({"a": [1, 2, 3]}, ValueError, r"element\['a'\] should have the shape \(2,\)"),
    ],
)
def test_from_elements_names_the_element_and_the_leaf(bad, error, message):
    with pytest.raises(error, match=f"from_elements: element 1: {message}"):
        D.from_elements([{"a": [1, 2]}, bad], {"a": ("int8", [2])})


def test_a_sequence_is_read_only_where_it_is_needed():
    read = []

    class Squares:
        def __len__(self):
            return 1 << 40

        def __getitem__(self, index):
            read.append(index)
            return Tensor([index] * (index % 3)), index**2

    dataset = D.from_sequence(Squares()).skip(1).shard(3, 0).take(2).batch(2)
    assert_same(dataset.get_single_element(), (np.array([[1], [4]], "float32"), [1, 16]))
    assert [(type(index), index) for index in read] == [(int, 1), (int, 4)]
    padded = D.from_sequence(Squares()).padded_batch(3)
    assert next(iter(padded))[0].tolist() == [[0, 0], [1, 0], [2, 2]]


def test_random_numbers():
    numbers = np.array(values(D.random(1).take(4000)))
    assert 0 <= numbers.min() < 1 << 24 < (1 << 32) - (1 << 24) < numbers.max() < 1 << 32
    fixed, varying = D.random().take(3), D.random(1, True).take(3)
    assert values(fixed) == values(fixed) != values(D.random().take(3))
    assert values(varying) != values(varying)


def test_listed_files(tmp_path, caplog):
    paths = [write(tmp_path / f"{n:02}", b"").encode() for n in range(20)]
    files = D.list_files(tmp_path / "*", seed=1)
    first, second = list(files), list(files)
    assert paths == sorted(first) == sorted(second) != first != second
    assert first == list(D.list_files(tmp_path / "*", seed=1))
    with caplog.at_level(logging.WARNING):
        assert len(D.list_files([tmp_path / "*", tmp_path / "typo*"])) == 20
    assert "typo" in caplog.text
    with pytest.raises(FileNotFoundError, match="No files match"):
        D.list_files(tmp_path / "typo*")

    state = iter(files).state_dict()
    write(tmp_path / "07", b"longer")
    with pytest.raises(fl.StateError, match=r"list_files.*07.*another size"):
        iter(files).load_state_dict(state)


def plain_generator():
    yield from range(7)


@pytest.mark.parametrize(
    "make",
    [
        lambda: D.from_generator(plain_generator),
        lambda: D.from_generator(lambda: iter(range(7))).batch(2, True).shard(2, 0).prefetch(1),
        lambda: D.range(3).flat_map(lambda _: D.from_generator(plain_generator)),
    ],
)
def test_a_plain_generator_has_no_state_and_goes_on(make):
    check_not_saveable(make)
    iterator = iter(make())
    first = values(iterator, 1)
    with pytest.raises(fl.StateError, match=r"from_generator.*replayable=True"):
        iterator.state_dict()
    assert first + values(iterator) == values(make())


def test_asking_for_a_state_loses_no_item():
    shared = plain_generator()
    dataset = D.from_generator(lambda: shared)
    iterator = iter(dataset.take(3))
    with pytest.raises(fl.StateError):
        iterator.state_dict()
    assert (values(iterator), values(dataset)) == ([0, 1, 2], [3, 4, 5, 6])


def test_an_iterators_own_state_is_used_instead_of_a_replay():
    log = []
    first = iter(D.from_generator(Countdown))
    assert values(first, 4) == [[5], [4], [3], [2]]
    second = iter(D.from_generator(lambda: Countdown(log)))
    second.load_state_dict(through_json(first.state_dict()))
    assert (values(second), log) == ([[1], [0]], [1, 0])


def test_a_generator_is_never_read_ahead_and_may_reuse_its_buffer():
    log = []
    iterator, kept = iter(D.from_generator(lambda: Countdown(log))), []
    for count in range(1, 7):
        kept.append(next(iterator))
        assert len(log) == count
    assert np.concatenate(kept).tolist() == log


@pytest.mark.parametrize("size", [1, 4, 1500])
def test_a_batch_takes_no_more_of_a_generator_than_it_needs(size):
    log = []
    iterator = iter(D.from_generator(lambda: (log.append(n) or n for n in range(9**9))).batch(size))
    for count in range(1, 30):
        assert next(iterator).tolist() == log[-size:]
        assert len(log) == count * size


def test_a_map_gets_each_item_before_the_generator_goes_on(tmp_path):
    def open_files():
        for n in range(200):
            with open(write(tmp_path / "file", b"%d" % n)) as file:
                yield file

    batches = D.from_generator(open_files).map(lambda file: int(file.read())).batch(50)
    assert np.concatenate(list(batches)).tolist() == list(range(200))


@pytest.mark.parametrize("before", [lambda d: d, lambda d: d.skip(0).take(200)])
def test_a_generator_may_reuse_the_file_that_it_names(tmp_path, before):
    def paths():
        for n in range(200):
            yield str(write(tmp_path / "scratch", b"%d" % n))

    def read(path):
        with open(path) as file:
            return int(file.read())

    batches = before(D.from_generator(paths)).map(read).batch(10)
    assert np.concatenate(list(batches)).tolist() == list(range(200))


@pytest.mark.parametrize("operator", ["map", "filter"])
def test_a_function_may_add_to_the_generators_work(operator):
    todo = [1]

    def nodes():
        while todo:
            yield todo.pop(0)

    def visit(n):
        todo.extend([2 * n, 2 * n + 1] if n < 32 else [])
        return n if operator == "map" else True

    batches = getattr(D.from_generator(nodes), operator)(visit).batch(8)
    assert np.concatenate(list(batches)).tolist() == list(range(1, 64))


def test_a_batch_does_not_ask_an_iterator_that_has_ended():
    class Resuming:
        def __init__(self):
            self.items = iter([1, 2, None, 3])

        def __iter__(self):
            return self

        def __next__(self):
            if (item := next(self.items)) is None:
                raise StopIteration
            return item

    shared = Resuming()
    batches = D.from_generator(lambda: shared).batch(10**12)
    assert (values(batches), values(batches)) == ([[1, 2]], [[3]])
    assert values(D.from_generator(lambda: 1 // 0).batch(4)) == [ZeroDivisionError]


@pytest.mark.parametrize("size", [2, 3, 4, 5])
@pytest.mark.parametrize("drop_remainder", [False, True])
def test_batches_of_a_generator_resume(size, drop_remainder):
    def failing():
        return map(operator.floordiv, [6] * 11, range(-3, 8))

    for source in (
        lambda: D.from_generator(Countdown),
        lambda: D.from_generator(failing, replayable=True),
    ):
        check_resume(lambda source=source: source().batch(size, drop_remainder).repeat(2))


def test_a_generator_may_reuse_a_bytearray():
    def refilled():
        buffer = bytearray(1)
        for buffer[0] in b"abc":
            yield buffer

    assert list(D.from_generator(refilled)) == [b"a", b"b", b"c"]


def test_a_replay_that_ends_early_is_refused():
    iterator = iter(D.from_generator(plain_generator, replayable=True))
    values(iterator, 5)
    with pytest.raises(fl.StateError, match="ended before"):
        iter(D.from_generator(lambda: range(3), replayable=True)).load_state_dict(
            iterator.state_dict()
        )


def test_an_interrupted_plain_generator_does_not_end_silently():
    def interrupted():
        yield from range(3)
        raise KeyboardInterrupt

    iterator = iter(D.from_generator(interrupted).batch(2))
    next(iterator)
    with pytest.raises(KeyboardInterrupt):
        next(iterator)
    with pytest.raises(fl.StateError, match="could lose elements"):
        next(iterator)
    iterator.reset()
    assert next(iterator).tolist() == [0, 1]


def test_a_generators_failures():
    assert values(D.from_generator(lambda: 1 // 0)) == [ZeroDivisionError]
    assert values(D.from_generator(lambda: [1, 1.5, [2], 3], "int32", [])) == [
        1,
        TypeError,
        ValueError,
        3,
    ]
    with pytest.raises(TypeError, match="lambda"):
        D.from_generator(plain_generator())


def test_a_handle_draws_from_the_live_iterator():
    lender = iter(D.range(9).map(lambda x: 1 // 0 if x == 4 else x))
    dataset = D.from_string_handle(lender.string_handle(), "int64")
    assert (next(lender), values(dataset.take(2)), next(lender)) == (0, [1, 2], 3)
    assert values(dataset, 2) == [ZeroDivisionError, 5]
    check_not_saveable(lambda: dataset)
    with pytest.raises(ValueError, match="output_signature"):
        _ = dataset.map(abs).element_spec
    assert (values(dataset), values(lender)) == ([8], [])


def test_a_dead_handle_and_a_wrong_spec():
    lender = iter(D.range(4).batch(2, True))
    handle = lender.string_handle()
    with pytest.raises(TypeError, match=r"does not fit.*float32.*int64"):
        D.from_string_handle(handle, ("float32", [2]))
    with pytest.raises(ValueError, match=r"does not fit.*shape"):
        D.from_string_handle(handle, ("int64", [3]))
    dataset = D.from_string_handle(handle, ("int64", [None]))
    del lender
    gc.collect()
    for use in (
        lambda: list(dataset.ignore_errors()),
        lambda: D.from_string_handle(handle, "int64"),
    ):
        with pytest.raises(ValueError, match="from_string_handle: no live iterator"):
            use()
    hidden = iter(D.range(1).map(abs))
    [error] = outcomes(D.from_string_handle(hidden.string_handle(), "string"))
    assert "should be string" in str(error)


class Unseeded:
    """Starts somewhere else each time, so only its state can repeat it."""

    def __init__(self):
        self.rng = np.random.default_rng()

    def __iter__(self):
        return self

    def __next__(self):
        return self.rng.integers(1 << 60)

    def state_dict(self):
        return self.rng.bit_generator.state

    def load_state_dict(self, state):
        self.rng.bit_generator.state = state


@pytest.mark.parametrize("position", [0, 1, 9])
@pytest.mark.parametrize(
    "rest",
    [
        lambda d: d,
        lambda d: d.skip(2).shuffle(20, 0).prefetch(4),
        lambda d: d.interleave(lambda x: D.from_tensors(x).repeat(3), 4),
        lambda d: D.zip(D.counter(), d.take(30).shuffle(50, 0)).batch(2),
    ],
)
def test_an_iterators_state_counts_from_its_very_start(rest, position):
    first, second = (iter(rest(D.from_generator(Unseeded))) for _ in range(2))
    outcomes(first, position)
    second.load_state_dict(through_json(first.state_dict()))
    assert outcomes(second, 5) == outcomes(first, 5)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: map(operator.floordiv, [6] * 4, range(4)), [ZeroDivisionError, 6, 3, 2]),
        (Countdown, [[5], [4], [3], [2], [1], [0]]),
    ],
)
def test_finding_a_spec_takes_nothing_from_a_generator(make, expected):
    only_once = make()
    dataset = D.from_generator(lambda: only_once).prefetch(2).map(abs)
    assert dataset.element_spec.dtype == dataset.map(abs).element_spec.dtype == np.int64
    assert values(dataset) == expected


def test_each_epoch_calls_the_generator_anew_on_the_thread_that_reads_it():
    settings = {"n": 1}

    def rows():
        return sqlite3.connect(":memory:").execute("select ? union select 9", [settings["n"]])

    dataset = D.from_generator(rows).prefetch(2).map(abs)
    assert dataset.element_spec == fl.TensorSpec([], "int64")
    settings["n"] = 2
    assert values(dataset) == [2, 9]


def test_an_iterator_whose_state_dict_raises_can_be_read():
    def make():
        return D.from_generator(lambda: iter(D.from_generator(plain_generator)))

    assert (make().element_spec, values(make())) == (fl.TensorSpec([], "int64"), list(range(7)))
    check_not_saveable(make)


def test_conversions_are_exact_and_as_lenient_as_tf_datas():
    assert values(D.from_elements([[2**63 + 1, 1]], ("uint64", [2]))) == [[2**63 + 1, 1]]
    pair = collections.namedtuple("Pair", "a b")
    dataset = D.from_generator(lambda: [pair(1, 2), (2, 2)], ("bool", "int8"))
    assert values(dataset) == [(True, 2), TypeError]


def test_an_iterator_and_its_borrower_share_the_elements():
    def share():
        lender, lent = iter(D.range(3000)), []
        borrower = D.from_string_handle(lender.string_handle(), "int64")
        thread = threading.Thread(target=lambda: lent.extend(borrower))
        thread.start()
        kept = [x for x in lender if sum(range(300))]
        thread.join()
        return sorted(kept + lent)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        assert all(share() == list(range(3000)) for _ in range(10))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize(
    "between",
    [
        lambda d: d.map(abs).filter(lambda n: n % 5 > 0),
        lambda d: d.shuffle(7, 0),
        lambda d: d.repeat().skip(3),
        lambda d: D.range(1).flat_map(lambda _: d),
    ],
)
def test_a_batch_takes_from_a_generator_only_the_items_that_it_must_wait_for(between):
    def count_taken(finish, steps):
        taken = []
        items = D.from_generator(lambda: (taken.append(n) or n for n in range(10**6)))
        with iter(finish(between(items))) as iterator:
            values(iterator, steps)
        return len(taken)

    assert count_taken(lambda d: d.batch(50), 20) == count_taken(lambda d: d, 1000)


def test_a_parallel_interleave_gives_a_batch_though_a_generator_then_stalls():
    release = threading.Event()

    def items(stop):
        yield from range(stop)
        release.wait(PATIENCE)

    def child(n):
        return D.from_generator(items, args=[100]) if n else D.range(7)

    with iter(D.range(3).interleave(child, 2, 1, 2).batch(20)) as iterator:
        assert len(values(iterator, 9)) == 9 and not release.is_set()
        release.set()
