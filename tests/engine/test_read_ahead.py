"""States for a consumer that has read ahead of what it has used."""

import json

import pytest
from common import through_json, values

import feedline as fl

numbers = fl.Dataset.range
PIPELINES = {
    "long blocks": lambda: numbers(500).shuffle(20, 0),
    "blocks of one": lambda: numbers(200).filter(lambda n: n % 7 > 0).batch(2).prefetch(3),
    "epochs": lambda: numbers(30).shuffle(30, 0).repeat(3),
    "scan": lambda: numbers(90).scan(0, lambda total, n: (total + n, total)),
    "children": lambda: numbers(9).interleave(lambda n: numbers(n * 10, n * 11), 3),
}


def rest_from(dataset, state):
    iterator = iter(dataset)
    iterator.load_state_dict(through_json(state))
    return iterator


@pytest.mark.parametrize("make", PIPELINES.values(), ids=PIPELINES)
@pytest.mark.parametrize("ahead", [0, 1, 32])
def test_a_state_resumes_after_the_elements_consumed(make, ahead):
    expected, iterator = values(make()), iter(make())
    for taken in range(len(expected) + 1):
        consumed = max(0, taken - ahead)
        assert values(rest_from(make(), iterator.state_dict(consumed))) == expected[consumed:]
        next(iterator, None)
    assert values(rest_from(make(), iterator.state_dict(len(expected) - 1))) == expected[-1:]


def test_failures_are_not_counted_and_come_again_after_the_position():
    dataset = numbers(40).map(lambda n: n if n % 5 > 1 else 1 // 0)
    iterator = iter(dataset)
    expected = values(iterator)
    assert expected == [n if n % 5 > 1 else ZeroDivisionError for n in range(40)]
    stops = [
        0,
        *(at + 1 for at, outcome in enumerate(expected) if outcome is not ZeroDivisionError),
    ]
    for consumed, stop in enumerate(stops):
        assert values(rest_from(dataset, iterator.state_dict(consumed))) == expected[stop:]


def test_the_count_starts_again_at_a_load_and_outlasts_close():
    dataset = numbers(100)
    first = iter(dataset)
    values(first, 50)
    with rest_from(dataset, first.state_dict()) as second:
        values(second, 5)
    assert values(rest_from(dataset, second.state_dict(2)), 1) == [52]
    with pytest.raises(ValueError, match="consumed is 6, but must be from 0 to 5"):
        second.state_dict(6)


def test_a_count_beyond_the_history_is_refused():
    iterator = iter(numbers(100))
    values(iterator, 50)
    with pytest.raises(ValueError, match=r"consumed is 17, but must be from 18 to 50.*at most 32"):
        iterator.state_dict(17)


def test_a_queue_worker_keeps_its_name_in_a_state_from_before_its_first_element(tmp_path):
    queue = fl.FileQueue(tmp_path / "queue", [__file__, fl.__file__])
    iterator = iter(queue.dataset())
    first = next(iterator)
    assert next(rest_from(queue.dataset(), iterator.state_dict(0))) == first


@pytest.mark.parametrize("make", PIPELINES.values(), ids=PIPELINES)
def test_a_state_has_the_same_structure_at_every_position(make):
    def structure(state):
        return json.loads(json.dumps(state), parse_int=lambda _: 0) | {"position": ""}

    iterator = iter(make())
    fresh = iterator.state_dict()
    for _ in iterator:
        state = iterator.state_dict()
        assert structure(state) == structure(fresh)
        assert isinstance(state["position"], str)
