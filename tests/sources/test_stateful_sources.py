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


@pytest.mark.parametrize("kind", [Restarting, Continuing])
@pytest.mark.parametrize(
    "use", [lambda items: items.shuffle(2, seed=0), lambda items: items.take(4)]
)
def test_going_back_to_the_end_of_a_pass_loses_nothing(kind, use):
    def make():
        return use(fl.Dataset.from_generator(kind())).repeat(2)

    expected = values(make())
    for at in range(len(expected)):
        with iter(make()) as iterator:
            values(iterator, at)
            state = through_json(iterator.state_dict())
            values(iterator, 1)
            iterator.load_state_dict(state)
            assert values(iterator) == expected[at:]


@pytest.mark.parametrize("kind", [Restarting, Continuing])
@pytest.mark.parametrize(
    "use",
    [
        lambda items: items.take(4),
        lambda items: items.take(4).prefetch(2),
        lambda items: items.take(2).concatenate(items),
        lambda items: items.shuffle(3, seed=0).map(abs),
        lambda items: items.batch(4),
        lambda items: fl.Dataset.zip(fl.Dataset.range(4), items),
    ],
)
def test_each_pass_resumes_in_a_new_source(kind, use):
    check_every_break(lambda: use(fl.Dataset.from_generator(kind())).repeat(3))


@pytest.mark.parametrize("kind", [Restarting, Continuing])
@pytest.mark.parametrize("before", [0, 2])
def test_the_spec_takes_no_item(kind, before):
    items = fl.Dataset.from_generator(kind())
    with iter(items) as iterator:
        found = values(iterator, before)
        assert items.element_spec.shape == ()
        found += values(iterator, 1)
        iterator.state_dict()
        assert found + values(iterator) == list(kind())


@pytest.mark.parametrize("kind", [Restarting, Continuing])
def test_reset_starts_again(kind):
    with iter(fl.Dataset.from_generator(kind())) as iterator:
        values(iterator, 2)
        iterator.reset()
        assert values(iterator) == list(kind())


def test_an_older_reader_cannot_move_a_restored_source():
    items = fl.Dataset.from_generator(Continuing())
    with iter(items) as old, iter(items) as new:
        values(old, 2)
        new.load_state_dict(old.state_dict())
        assert values(new, 1) == [3]
        with pytest.raises(fl.StateError, match="has been restored or reset"):
            next(old)
        assert values(new) == [4, 5, 6]
