"""`from_generator` over an iterable that has `state_dict` itself."""

import pytest
from common import check_every_break, through_json, values

import feedline as fl


class Restarting:
    """Starts anew with each iteration, unless a state has just been loaded."""

    def __init__(self):
        self.at = self.start = self.made = 0

    def __iter__(self):
        self.at, self.start = self.start, 0
        while self.at < 6:
            self.at += 1
            self.made += 1
            yield self.at - 1

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.start = state["at"]


class Continuing:
    """Goes on from its state, which has an epoch that decides the items."""

    def __init__(self):
        self.at = self.epoch = 0

    def __iter__(self):
        while self.at < 6:
            self.at += 1
            yield 100 * self.epoch + self.at
        self.at, self.epoch = 0, self.epoch + 1

    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, state):
        vars(self).update(state)


@pytest.mark.parametrize("kind", [Restarting, Continuing])
@pytest.mark.parametrize(
    "use",
    [
        lambda items: items,
        lambda items: items.repeat(3).batch(4),
        lambda items: items.repeat(3).shuffle(5, seed=1).prefetch(2),
    ],
)
def test_it_resumes_at_every_element(kind, use):
    def make():
        return use(fl.Dataset.from_generator(kind()))

    assert len(check_every_break(make)) == len(list(make())) >= 5


def test_a_restore_makes_no_earlier_item():
    with iter(fl.Dataset.from_generator(Restarting)) as iterator:
        values(iterator, 4)
        state = through_json(iterator.state_dict())
    source = Restarting()
    with iter(fl.Dataset.from_generator(lambda: source)) as iterator:
        iterator.load_state_dict(state)
        assert values(iterator) == [4, 5]
    assert source.made <= 3


def test_replayable_leaves_the_state_alone():
    class Refusing(Restarting):
        def state_dict(self):
            raise AssertionError

    check_every_break(lambda: fl.Dataset.from_generator(Refusing(), replayable=True))


def test_two_iterators_over_one_source_have_no_state():
    items = fl.Dataset.from_generator(Restarting())
    with iter(fl.Dataset.zip(items, items)) as iterator:
        values(iterator, 2)
        with pytest.raises(fl.StateError, match="another iterator has read the same object"):
            iterator.state_dict()
