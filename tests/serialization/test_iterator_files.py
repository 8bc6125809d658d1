"""`Iterator.save` and `restore`, empty iterators, variants and pickles."""

import collections
import copy
import functools
import pathlib
import pickle
import struct
import sys
import threading
import zlib

import ml_dtypes
import numpy as np
import pytest
from common import flip, outcomes, run_python, values, write
from saved_samples import Pair, element

import feedline as fl

D = fl.Dataset


@pytest.fixture
def file(tmp_path):
    return tmp_path / "iterator"


def save_after(dataset, count, file):
    """Returns the rest."""
    with iter(dataset) as iterator:
        values(iterator, count)
        iterator.save(file)
        return values(iterator)


def resealed(data, old, new):
    assert old in data
    body = data[:-4].replace(old, new)
    return body + struct.pack("<I", zlib.crc32(body))


@pytest.mark.parametrize(
    "make_iterator",
    [
        lambda: iter(D.range(20).shuffle(20).batch(2)),
        lambda: iter(D.range(3).map(lambda n: [n, n, n])),
        lambda: fl.Iterator.from_structure(("int64", [None])),
    ],
    ids=["the same pipeline", "another", "empty"],
)
def test_any_iterator_continues_the_saved_pipeline(file, make_iterator):
    dataset = D.range(20).shuffle(20).batch(2)
    list(dataset)
    rest, iterator = save_after(dataset, 3, file), make_iterator()
    iterator.restore(file)
    assert values(iterator) == rest == values(fl.Iterator.load(file))
    iterator.reset()
    assert values(iterator) == values(dataset.iterator(epoch=1))
    assert values(iterator.dataset) == values(dataset)


def test_a_restore_moves_the_same_pipeline_to_its_next_epoch(file):
    first, second = D.range(20).shuffle(20), D.range(20).shuffle(20)
    list(first)
    save_after(first, 3, file)
    iter(second).restore(file)
    assert values(second) == values(first)
    other = D.range(20).shuffle(20).map(abs)
    before = values(other.iterator(epoch=0))
    iter(other).restore(file)
    assert values(other.iterator(epoch=0)) == before


def test_comparing_specs_does_not_touch_the_restored_function(file):
    rng = np.random.default_rng(0)
    rest = save_after(D.range(4).map(lambda n: rng.integers(99)), 0, file)
    iterator = fl.Iterator.from_structure("int64")
    iterator.restore(file, allow_code=True)
    assert values(iterator) == rest


def test_an_iterator_keeps_its_first_spec():
    iterator = iter(D.range(9).batch(4))
    for size in (8, 4):
        iterator.reset(D.range(16).batch(size, drop_remainder=True))
        assert len(next(iterator)) == size
    assert iterator.element_spec == fl.TensorSpec([None], "int64")


def test_a_moved_dataset_is_said_to_be_gone(tmp_path, file):
    D.range(5).save(tmp_path / "a")
    save_after(D.load(tmp_path / "a"), 1, file)
    (tmp_path / "a").rename(tmp_path / "b")
    with pytest.raises(FileNotFoundError, match="has been moved"):
        fl.Iterator.load(file)


def test_what_a_script_defines_stays_its_own(file):
    code = """
        import pickle, sys, threading, feedline as fl
        LOCK, SCALE = threading.Lock(), 1
        def locked(n):
            with LOCK:
                return n
        class Scale:
            def __call__(self, n):
                return n * SCALE
        copy = pickle.loads(pickle.dumps(fl.Dataset.range(3).map(locked).map(Scale())))
        iter(fl.Dataset.range(3).map(Scale())).save(sys.argv[1])
        fl.Iterator.load(sys.argv[1], allow_code=True)
        SCALE = 10
        print(Scale()(1), *copy)
    """
    assert run_python(code, file) == "10 0 10 20\n"
    other = "import sys, feedline as fl; print(*fl.Iterator.load(sys.argv[1], allow_code=True))"
    assert run_python(other, file) == "0 1 2\n"


def test_a_process_without_the_code_continues(file):
    offset = np.arange(3)
    rest = save_after(D.range(9).shuffle(4).map(lambda n: n + offset).prefetch(2), 4, file)
    code = """
        import sys, feedline as fl
        print([row.tolist() for row in fl.Iterator.load(sys.argv[1], allow_code=True)])
    """
    assert run_python(code, file) == f"{rest}\n"


@pytest.mark.parametrize("spec", ["int32", ("int64", [2]), {"a": "int64"}])
def test_an_incompatible_spec_is_refused(file, spec):
    save_after(D.range(5), 1, file)
    with pytest.raises(fl.StateError, match="does not fit this iterator's spec: element should"):
        fl.Iterator.from_structure(spec).restore(file)
    with pytest.raises(fl.StateError, match="does not fit element_spec"):
        D.from_variant(D.range(5).to_variant(), spec)
    with pytest.raises((TypeError, ValueError), match="does not fit this iterator's spec"):
        fl.Iterator.from_structure(spec).reset(D.range(5))


def test_a_failed_restore_leaves_the_iterator(tmp_path, file):
    iterator = iter(D.range(5).map(lambda n: b"%d" % n))
    next(iterator)
    save_after(D.range(5), 1, file)
    with pytest.raises(fl.StateError, match="does not fit"):
        iterator.restore(file)
    save_after(fl.TextLineDataset(write(tmp_path / "f", b"a\nb")), 1, file)
    write(tmp_path / "f", b"changed")
    with pytest.raises(fl.StateError, match="changed file"):
        iterator.restore(file)
    with pytest.raises(FileNotFoundError):
        iterator.restore(tmp_path / "nothing")
    assert next(iterator) == b"1"


def test_an_empty_iterator_switches_between_datasets(file):
    iterator = fl.Iterator.from_structure(("int64", [None]))
    calls = [next, fl.Iterator.state_dict, lambda it: it.save(file), lambda it: it.dataset]
    for call in calls * 2:
        with pytest.raises(fl.StateError, match=r"no dataset yet.*reset\(dataset\)"):
            call(iterator)
    training, validation = D.range(20).shuffle(20, 1).batch(4, True), D.range(3).batch(3, True)
    for epoch in range(2):
        iterator.reset(training)
        assert values(iterator, 4) == values(training.iterator(epoch), 4)
        iterator.reset(validation)
        state = iterator.state_dict()
        assert values(iterator) == [[0, 1, 2]]
    assert iterator.element_spec == fl.TensorSpec([None], "int64")
    iterator.reset(training)
    with pytest.raises(fl.StateError, match="was saved from range -> batch"):
        iterator.load_state_dict(state)


class Tripwire:
    unpickled = 0

    def __call__(self, n):
        return n

    def __reduce__(self):
        return trip, ()


def trip():
    Tripwire.unpickled += 1
    return Tripwire()


def test_code_is_unpickled_only_if_allowed(file, monkeypatch):
    monkeypatch.setattr(Tripwire, "unpickled", 0)
    save_after(dataset := D.range(3).map(Tripwire(), name="mine"), 1, file)
    for load in (
        lambda **allowed: fl.Iterator.load(file, **allowed),
        lambda **allowed: iter(dataset).restore(file, **allowed),
        lambda **allowed: D.from_variant(dataset.to_variant(), **allowed),
    ):
        before = Tripwire.unpickled
        with pytest.raises(fl.StateError, match=r"Tripwire in map 'mine'.*allow_code=True"):
            load()
        assert Tripwire.unpickled == before
        load(allow_code=True)
        assert Tripwire.unpickled > before


@pytest.mark.parametrize(
    "value",
    [
        element(3),
        collections.OrderedDict(b=Pair(1.5, None), a=("é", b"\0" * 99, 1j, 2**70)),
        np.zeros(2, [("a", "<i2"), ("b", "<f8", (2,))]),
        np.arange(6).reshape(2, 3).T,
        (np.datetime64("2020-01-02"), np.array(["a", "bc"]), np.str_(""), np.float32("nan")),
        np.ones(2, ml_dtypes.bfloat16),
        pathlib.Path("a/b"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_are_data(value):
    dataset = D.from_tensors(value)
    rebuilt = D.from_variant(dataset.to_variant())
    assert outcomes(rebuilt) == outcomes(dataset)
    assert repr(rebuilt.element_spec) == repr(dataset.element_spec)
    assert type(rebuilt.get_single_element()) is type(value)


def test_feedlines_own_functions_are_data():
    parse = functools.partial(fl.parse_single_example, features={"a": fl.VarLenFeature("int64")})
    dataset = D.from_tensors({"a": [1, 2]}).map(fl.serialize_example).map(parse)
    assert outcomes(D.from_variant(dataset.to_variant())) == outcomes(dataset)

    @functools.wraps(fl.serialize_example)
    def impostor(features):
        return b"other"

    data = D.from_tensors({"a": 1}).map(impostor).to_variant()
    assert list(D.from_variant(data, allow_code=True)) == [b"other"]


def test_a_variant_keeps_seeds_epochs_and_what_is_shared():
    shuffled = D.range(30).shuffle(30)
    list(dataset := D.zip(shuffled, shuffled))
    rebuilt = D.from_variant(dataset.to_variant(), ("int64", "int64"))
    assert values(rebuilt) == values(dataset)
    state, iterator = iter(dataset).state_dict(), iter(rebuilt)
    iterator.load_state_dict(state)
    assert values(iterator) == values(dataset.iterator(epoch=2))


def endless():
    while True:
        yield 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: D.range(5).map(int).filter(lambda n, lock=threading.Lock(): True, "mine"),  # noqa: B008
            "cannot save filter 'mine': <lambda> cannot be pickled.*lock",
        ),
        (lambda: D.from_generator(endless), "replayable=True"),
    ],
)
def test_what_cannot_be_saved_harms_nothing(file, make, message):
    save_after(D.range(3), 1, file)
    before, iterator = file.read_bytes(), iter(make())
    next(iterator)
    with pytest.raises(fl.StateError, match=message):
        iterator.save(file)
    assert (file.read_bytes(), list(file.parent.iterdir())) == (before, [file])
    assert values(iterator, 1) == values(make(), 2)[1:]


@pytest.mark.unpicklable
def test_check_resume_on_what_cannot_be_saved(caplog):
    lock = threading.Lock()

    def make():
        return D.range(5).map(lambda n: lock and n)

    fl.testing.check_resume(make)
    assert "checked only states" in caplog.text
    with pytest.raises(AssertionError, match=r"Iterator\.save: cannot save map"):
        fl.testing.check_resume(make, make_other=make)
    assert values(copy.deepcopy(make())) == values(copy.copy(make())) == list(range(5))


def test_check_resume_finds_what_a_file_loses():
    class Forgetful:
        def __init__(self, offset=0):
            self.offset = offset

        def __call__(self, n):
            return n + self.offset

        def __reduce__(self):
            return Forgetful, ()

    with pytest.raises(AssertionError, match="into an empty iterator: at output 2"):
        fl.testing.check_resume(lambda: D.range(5).map(Forgetful(1)))
    with pytest.raises(AssertionError, match=r"into make_other\(\)'s iterator: .* does not fit"):
        fl.testing.check_resume(lambda: D.range(5), make_other=lambda: D.from_tensors("text"))


def test_a_borrowed_iterator_has_no_variant():
    lender = iter(D.range(3))
    with pytest.raises(fl.StateError, match="draws from another iterator"):
        D.from_string_handle(lender.string_handle(), "int64").to_variant()


def test_any_damage_is_refused(file):
    save_after(D.from_tensor_slices([1, 2, 3]), 1, file)
    whole = file.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], flip(whole, at)):
            with pytest.raises(fl.StateError, match=r"iterator' .*(damaged|is not from)"):
                fl.Iterator.load(write(file, damaged))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"FEEDLINE\1", b"FEEDLINE\2", "format version 2.* Upgrade feedline"),
        (b'"Range"', b'"Later"', "has no 'Later'. Upgrade feedline"),
        (b'"numbers"', b'"counted"', "has no 'counted'. Upgrade feedline"),
        (sys.implementation.cache_tag.encode(), b"cpython-399", "bytecode for cpython-399"),
    ],
)
def test_a_file_from_the_future(old, new, message):
    data = resealed(D.range(3).map(lambda n: n).to_variant(), old, new)
    with pytest.raises(fl.StateError, match=message):
        D.from_variant(data, allow_code=True)


def test_a_variant_and_an_iterator_file_for_each_other(file):
    save_after(D.range(3), 1, file)
    assert values(D.from_variant(file.read_bytes())) == [0, 1, 2]
    with pytest.raises(fl.StateError, match="no position"):
        fl.Iterator.load(write(file, D.range(3).to_variant()))


def test_datasets_pickle(tmp_path):
    lines = fl.TextLineDataset(write(tmp_path / "f", b"1\n2"))
    assert type(pickle.loads(pickle.dumps(lines))) is fl.TextLineDataset
    inner = D.range(2).map(lambda n: n + 1)
    dataset = lines.flat_map(lambda line: inner.map(lambda n: n * int(line))).cache()
    assert values(dataset) == values(pickle.loads(pickle.dumps(dataset))) == [1, 2, 2, 4]


def test_an_object_that_holds_the_dataset_that_calls_it(file):
    class Trainer:
        def __init__(self):
            self.scale = 3
            self.data = D.range(4).map(self.prepare)

        def prepare(self, n):
            return n * self.scale

    assert save_after(Trainer().data, 2, file) == values(fl.Iterator.load(file, True)) == [6, 9]
    assert values(pickle.loads(pickle.dumps(Trainer().data))) == [0, 3, 6, 9]


def test_a_long_chain():
    dataset = D.range(2)
    for _ in range(2000):
        dataset = dataset.take(5)
    assert repr(D.from_variant(dataset.to_variant())) == repr(dataset)
