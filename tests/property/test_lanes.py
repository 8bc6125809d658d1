"""Random lanes, resumed at random steps on random world sizes, against a plain model."""

import itertools
import os
import random
from collections import Counter
from functools import partial

import numpy as np
import pytest
from lane_jobs import Job

import feedline as fl
from feedline.engine.cursors.sizing import block_sizes_from

pytestmark = pytest.mark.filterwarnings("ignore:.*state lacks")

SEEDS = range(int(os.environ.get("FEEDLINE_LANE_SEEDS", "16")))
NAMES = ["a", "b", "c", "d"]
ROW = 8


def first_id(lane, name):
    return 1 + 10**6 * lane + 10**5 * NAMES.index(name)


def tokens_of(number):
    return [int(number)] * (1 + number * 7919 % 11 % ROW)


def is_kept(document):
    return document[0] * 31 % 7 < 4


class Recipe:
    """A random lane: sources of numbered documents, mixed, and made into rows of one length."""

    def __init__(self, rng, shuffles):
        self.lanes = rng.choice([2, 3, 4])
        self.by = rng.choice([None, len])
        self.buffer = rng.choice([0, 4]) * shuffles
        steps = ["filter", "map", "prefetch", "rebatch"] + ["shuffle"] * 2 * shuffles
        self.steps = rng.sample(steps, rng.randrange(4))
        self.ending = rng.choice(["first", "pack"] + ["bins"] * shuffles)

    def lane(self, weights, index):
        def source(name):
            ids = fl.Dataset.range(
                first_id(index, name), first_id(index, name) + 10**5 - 1
            ).repeat()
            return (ids.shuffle(self.buffer, seed=0) if self.buffer else ids).map(tokens_of)

        ds = fl.Dataset.mix({name: source(name) for name in weights}, weights, self.by)
        for step in self.steps:
            ds = {
                "filter": lambda ds: ds.filter(is_kept),
                "map": lambda ds: ds.map(lambda document: document, 2),
                "prefetch": lambda ds: ds.prefetch(3),
                "rebatch": lambda ds: ds.ragged_batch(3).unbatch(),
                "shuffle": lambda ds: ds.shuffle(5, seed=1),
            }[step](ds)
        if self.ending == "first":
            return ds.map(lambda document: document[:1])
        return ds.pack(ROW) if self.ending == "pack" else ds.pack(ROW, split=False, bins=2)

    def job(self, weights, rows, rank, world_size):
        lane = partial(self.lane, weights)
        return fl.Dataset.from_lanes(lane, self.lanes, self.lanes * rows, rank, world_size)

    def most_held(self):
        """How many documents may be in the buffers, though later ones have come."""
        in_pack = {"first": 0, "pack": 1, "bins": 2 * ROW}[self.ending]
        return self.buffer + 5 * self.steps.count("shuffle") + in_pack

    def model(self, weights, index):
        """The rows of a lane that has no shuffle."""
        ids = {name: itertools.count(first_id(index, name)) for name in weights}
        sizes, tokens = Counter(), []
        shares = {name: float(f"{w / sum(weights.values()):.12g}") for name, w in weights.items()}
        order = sorted(filter(weights.get, sorted(weights)), key=lambda name: -shares[name])
        while True:
            name = max(order, key=lambda name: shares[name] * (sizes.total() + 1) - sizes[name])
            document = tokens_of(next(ids[name]))
            sizes[name] += len(document) if self.by else 1
            if "filter" not in self.steps or is_kept(document):
                tokens += document if self.ending == "pack" else document[:1]
            while len(tokens) >= (width := ROW if self.ending == "pack" else 1):
                yield tokens[:width]
                del tokens[:width]


def random_weights(rng, names):
    return {name: rng.choice([0, 1, 2, 5]) for name in names} | {rng.choice(names): 3}


def random_world(rng, size):
    return rng.choice([count for count in range(1, 7) if size % count == 0])


def random_state(rng, job, world_size):
    """Merged states, one rank's state, or each rank's own."""
    states = job.states()
    own = [states] if len(states) == world_size else []
    return rng.choice([job.merged(), rng.choice(states), *own])


@pytest.mark.parametrize("seed", SEEDS)
def test_a_run_that_is_resumed_anywhere_gives_the_models_batches(seed):
    rng = random.Random(seed)
    recipe, weights, rows = Recipe(rng, False), random_weights(rng, NAMES), rng.choice([1, 2, 3])
    models, job = [recipe.model(weights, index) for index in range(recipe.lanes)], None
    with block_sizes_from(partial(random.Random(seed).choice, [1, 3, 20])):
        for _ in range(4):
            rows = rng.choice([rows, rng.choice([1, 2, 3])])
            world_size = random_world(rng, recipe.lanes * rows)
            state = job and random_state(rng, job, world_size)
            job = Job(partial(recipe.job, weights, rows), world_size, state, allow_changes=True)
            for step in job.steps(rng.randrange(6)):
                assert step == [row for model in models for row in itertools.islice(model, rows)]


@pytest.mark.parametrize("seed", SEEDS)
def test_changes_give_one_future_and_no_source_repeats_or_loses_an_element(seed):
    rng = random.Random(seed)
    recipe, names, job, seen = Recipe(rng, True), NAMES[:2], None, []
    weights = random_weights(rng, names)
    with block_sizes_from(partial(random.Random(seed).choice, [1, 3, 20])):
        for count in [*(rng.choice([0, 1, 2, 7]) for _ in range(4)), 30]:
            if job and rng.random() < 0.75:
                names = NAMES[: len(names) + rng.randrange(2)]
                weights = random_weights(rng, names)
            rows = rng.choice([1, 2, 3]) if count < 30 else 6
            build = partial(recipe.job, weights, rows)
            world_size = random_world(rng, recipe.lanes * rows)
            state = job and random_state(rng, job, world_size)
            whole = Job(build, 1, job and job.merged(), allow_changes=True)
            job = Job(build, world_size, state, allow_changes=True)
            steps = job.steps(count)
            assert steps == whole.steps(count)
            seen += np.ravel(steps).tolist()
    counts = Counter(filter(None, seen))
    for lane, name in itertools.product(range(recipe.lanes), names):
        start = first_id(lane, name)
        own = [number for number in counts if start <= number < start + 10**5 - 1]
        due = {
            number: 1 if recipe.ending == "first" else len(tokens_of(number))
            for number in range(start, max(own, default=0) + 1)
            if "filter" not in recipe.steps or is_kept([number])
        }
        assert all(counts[number] <= due[number] for number in own)
        assert sum(counts[number] < due[number] for number in due) <= recipe.most_held()
