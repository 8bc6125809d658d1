"""`fl.testing` passes sound pipelines in the other tests. Here it must catch broken ones."""

import collections
import itertools
import random
import types

import numpy as np
import pytest

import feedline as fl
from feedline.testing import assert_same, check_not_saveable, check_resume

D = fl.Dataset


class Forgetful:
    """Counts to 20, with a state that is wrong in one way."""

    def __init__(self, fault):
        self.fault, self.count = fault, 0

    def __iter__(self):
        return self

    def __next__(self):
        if self.count == 20:
            raise StopIteration
        self.count += 1
        return self.count

    def state_dict(self):
        return self.fault(self.count)

    def load_state_dict(self, state):
        self.count = state


def counting_map():
    counter = itertools.count()
    return D.range(20).map(lambda _: next(counter))


def test_a_filter_on_global_randomness_is_caught():
    rng = random.Random(0)
    with pytest.raises(
        AssertionError, match=r"before the first element: at output \d+, element is"
    ):
        check_resume(lambda: D.range(99).filter(lambda _: rng.random() < 0.5))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (counting_map, "ten breaks in one run: at output 1, element is 0 against 1"),
        (
            lambda: D.from_generator(Forgetful, args=[lambda n: n % 20]),
            "before the end is seen: it went on",
        ),
        (
            lambda: D.from_generator(Forgetful, args=[lambda n: max(n, 20 * (n == 9))]),
            "ended after 9",
        ),
        (lambda: D.range(9).shuffle(3, random.getrandbits(62)), "was saved with seed="),
        (lambda: D.from_generator(lambda: range(3)), "an unbroken run: cannot save"),
        (lambda: D.range(3).map(lambda x: x.typo), "every output is an error"),
    ],
)
def test_a_broken_pipeline_is_caught_and_the_case_named(make, message):
    with pytest.raises(AssertionError, match=message):
        check_resume(make)


def test_the_length():
    for count, found in ((4, "there are more"), (6, "there are only 5")):
        with pytest.raises(AssertionError, match=found):
            check_resume(lambda: D.range(5), count)
    check_resume(lambda: D.range(5), 4, verify_exhausted=False)
    check_resume(lambda: D.range(5).shuffle(5).repeat(), 12, verify_exhausted=False)
    with pytest.raises(ValueError, match="verify_exhausted=False"):
        check_resume(D.counter)


def test_an_io_failure_is_raised_as_it_is(tmp_path):
    with pytest.raises(FileNotFoundError):
        check_resume(lambda: fl.TFRecordDataset(D.from_tensors(str(tmp_path / "missing"))))


def test_a_saveable_pipeline_fails_check_not_saveable():
    with pytest.raises(AssertionError, match="returned a state"):
        check_not_saveable(D.counter)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (
            {"a": (1, [2, 3])},
            {"a": (1, np.array([2, 4]))},
            r"value\['a'\]\[1\]\[1\] is 3 against 4",
        ),
        (np.int32(1), 1, "dtype int32 against int64"),
        (np.zeros((0, 2)), np.zeros((0, 3)), "shape"),
        (np.nan, 1.0, "nan against 1.0"),
        (b"a", "a", "bytes"),
        (np.array([b"a"], object), np.array([b"b"], object), r"value\[0\] is b'a'"),
        ({"a": 1}, {"b": 1}, "keys"),
        ((1,), collections.namedtuple("P", "x")(1), "namedtuple"),
        (fl.RaggedTensor([1], [0, 0, 1]), fl.RaggedTensor([1], [0, 1, 1]), "row_splits"),
        (fl.SparseTensor([[0]], [1], [1]), fl.SparseTensor([[0]], [1], [2]), "dense_shape"),
        (D.range(2), D.range(3), "first ends after 2"),
        (D.range(4).window(2), D.range(1, 5).window(2), r"value\[0\]\[0\] is 0 against 1"),
        (types.SimpleNamespace(a=1), types.SimpleNamespace(a=2), "a=1"),
        (Forgetful(1), Forgetful(2), r"vars\(value\)\['fault'\]"),
    ],
)
def test_assert_same_names_the_first_difference(a, b, message):
    assert_same(a, a)
    with pytest.raises(AssertionError, match=message):
        assert_same(a, b)
