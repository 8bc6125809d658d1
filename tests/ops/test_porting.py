"""Lengths, nests and names that pipelines from tf.data rely on."""

import numpy as np
import pytest
from common import check_every_break, to_plain

import feedline as fl

D = fl.Dataset
ENDLESS, SHORT = D.range(3).repeat(), D.range(10, 13)


@pytest.mark.parametrize(
    "make",
    [
        lambda: D.sample_from_datasets([ENDLESS, ENDLESS], seed=0).take(9),
        lambda: D.sample_from_datasets([ENDLESS, SHORT], seed=0).take(9),
        lambda: D.sample_from_datasets([ENDLESS, ENDLESS], D.from_tensors([1, 2]).repeat(9), 0),
        lambda: D.choose_from_datasets([ENDLESS, ENDLESS], D.range(3).repeat(3)),
        lambda: (
            D.sample_from_datasets(
                [
                    D.sample_from_datasets([SHORT, ENDLESS], seed=1),
                    ENDLESS.interleave(D.range, 2, num_parallel_calls=2),
                    ENDLESS.group_by_window(lambda n: n % 2, lambda _, window: window, 2),
                ],
                seed=0,
            )
            .skip(20)
            .take(9)
        ),
        lambda: D.range(10).map(abs).batch(3, True).prefetch(1).unbatch(),
    ],
)
def test_a_known_length_is_true(make):
    assert len(make()) == len(check_every_break(make, stride=4)) == 9


def test_a_mixture_that_can_end_has_no_length():
    for mixture in (
        D.sample_from_datasets([ENDLESS, SHORT], stop_on_empty_dataset=True),
        D.choose_from_datasets([ENDLESS, SHORT], D.range(2).repeat()),
        D.choose_from_datasets([ENDLESS, SHORT], D.range(2).repeat(9), False),
    ):
        assert mixture.cardinality() == fl.UNKNOWN_CARDINALITY


@pytest.mark.parametrize(("given", "padding"), [(None, 0), (7, 7)])
def test_one_value_pads_a_whole_nest(given, padding):
    rows = D.from_tensors(([1], {"a": [2], "b": ([3],)}))
    shapes, fill = ([2], {"a": [2], "b": None}), (-1, given)
    expected = to_plain(
        (np.array([[1, -1]]), {"a": np.array([[2, padding]]), "b": (np.array([[3]]),)})
    )
    assert to_plain(rows.padded_batch(1, shapes, fill).get_single_element()) == expected
    buckets = rows.bucket_by_sequence_length(lambda *_: 1, [], [1], shapes, fill)
    assert to_plain(buckets.get_single_element()) == expected
    first, rest = rows.pack(2, padding_value=fill).get_single_element()["tokens"]
    assert (first[1], rest["a"][1], rest["b"][0][1]) == (-1, padding, padding)


def test_a_list_binds_wherever_a_spec_has_a_tuple():
    spec = {"a": ("bool", (fl.TensorSpec([2], "int32"), "string"))}
    value = {"a": [True, [[1, 2], "x"]]}
    expected = to_plain({"a": (np.True_, (np.int32([1, 2]), "x"))})
    for dataset in (
        D.from_elements([value], spec),
        D.from_generator(lambda: [value], output_signature=spec),
        D.from_sequence([value], output_signature=spec),
        D.range(1).map(lambda _: value, output_signature=spec),
        D.range(1).random_map(lambda *_: value, output_signature=spec),
    ):
        assert to_plain(dataset.get_single_element()) == expected
    assert D.range(3).reduce((0, 0.5), lambda state, n: [state[0] + n, state[1]]) == (3, 0.5)
    with pytest.raises(TypeError, match="should be a tuple of 2, but is a tuple of 3"):
        D.from_elements([[1, 2, 3]], ("int32", "int32"))


def test_get_next():
    iterator = iter(D.range(3).map(lambda n: None if n else n))
    assert (iterator.get_next(), iterator.get_next()) == (0, None)
    last, end = iterator.get_next_as_optional(), iterator.get_next_as_optional()
    assert (last.has_value(), last.get_value(), end.has_value()) == (True, None, False)
    with pytest.raises(ValueError, match="empty"):
        end.get_value()
    with pytest.raises(StopIteration):
        iterator.get_next()
