"""Random pipelines, with random block sizes, against a model on plain lists and across resumes."""

import functools
import gzip
import random

import pytest
from common import check_every_break, flip, frame, values, write
from compositions import random_block_sizes

import feedline as fl
from feedline import _kernels
from feedline.engine.state.seeds import derive_key

FAILED = fl.DataLossError


def fail_on_sevens(n):
    if n % 7 == 3:
        raise fl.DataLossError("a seven")
    return n + 1


def model_shuffle(items, size, key):
    buffer, rest, order = items[:size], items[size:], []
    while buffer:
        slot = _kernels.random_at(key, len(order)) * len(buffer) >> 64
        order.append(buffer[slot])
        buffer[slot] = rest.pop(0) if rest else buffer[-1]
        del buffer[len(items) - len(order) :]
    return order


def model_interleave(children, cycle, length):
    waiting, slots, order = [list(child) for child in children], [None] * cycle, []
    while waiting or any(slot is not None for slot in slots):
        for at in range(cycle):
            if slots[at] is None and waiting:
                slots[at] = waiting.pop(0)
            if slots[at] is not None:
                turn, slots[at] = slots[at][:length], slots[at][length:]
                order += turn
                if len(turn) < length:
                    slots[at] = None
    return order


def model_batch(items, size, drop):
    batches = [items[at : at + size] for at in range(0, len(items), size)]
    return [
        FAILED if FAILED in batch else sum(batch)
        for batch in batches
        if FAILED in batch or len(batch) == size or not drop
    ]


def each(function, items):
    return [item if item is FAILED else function(item) for item in items]


def random_source(rng, folder):
    """A function that builds a dataset of numbers, and one from a run's key to its elements."""
    if rng.random() < 0.3:
        count = rng.randrange(30)
        return lambda: fl.Dataset.range(count), lambda key: list(range(count))
    paths, files = [], []
    for number in range(rng.randint(1, 5)):
        items = [10 * number + at for at in range(rng.randrange(10))]
        data = frame(*[b"%2d" % item for item in items])
        if items and rng.random() < 0.4:
            at = rng.randrange(len(items))
            in_length = rng.random() < 0.5
            data = flip(data, 18 * at + (3 if in_length else 12))
            items[at:] = [FAILED] + ([] if in_length else items[at + 1 :])
        paths.append(write(folder / str(number), rng.choice([bytes, gzip.compress])(data)))
        files.append(items)
    cycle = rng.choice([None, 1, 2, 3])
    named = rng.choice([list, fl.Dataset.from_tensor_slices])
    return (
        lambda: fl.TFRecordDataset(named(paths), num_parallel_reads=cycle).map(int),
        lambda key: model_interleave(files, cycle or 1, 1),
    )


def random_operator(rng, model):
    """A function that adds an operator to a dataset, and the model of the result."""
    n, flag, workers = rng.randint(1, 6), rng.random() < 0.5, rng.choice([None, None, 2])
    cycle, length = rng.randint(1, 4), rng.randint(1, 3)

    def interleave(dataset):
        def child(x):
            return fl.Dataset.range(x, x + x % 5)

        return dataset.interleave(child, cycle, length, 2 if flag else None).take(60)

    def children(key):
        return [[FAILED] if x is FAILED else range(x, x + x % 5) for x in model(key)]

    shuffle = (
        lambda d: d.shuffle(n * 2 - flag, seed=n),
        lambda key: model_shuffle(model(key), n * 2 - flag, derive_key(0, n, 0, key)),
    )
    return rng.choice(
        [
            shuffle,
            shuffle,
            (lambda d: d.prefetch(n if flag else fl.AUTOTUNE), model),
            (lambda d: d.take(n * 5), lambda key: model(key)[: n * 5]),
            (lambda d: d.skip(n), lambda key: model(key)[n:]),
            (lambda d: d.ignore_errors(), lambda key: [x for x in model(key) if x is not FAILED]),
            (
                lambda d: d.map(fail_on_sevens, workers),
                lambda key: each(lambda x: FAILED if x % 7 == 3 else x + 1, model(key)),
            ),
            (
                lambda d: d.filter(lambda x: x % (n + 1) != 0),
                lambda key: [x for x in model(key) if x is FAILED or x % (n + 1)],
            ),
            (
                lambda d: d.batch(length + 1, flag).map(lambda batch: batch.sum(), workers),
                lambda key: model_batch(model(key), length + 1, flag),
            ),
            (
                lambda d: d.repeat(2),
                lambda key: model(derive_key(key, 0)) + model(derive_key(key, 1)),
            ),
            (interleave, lambda key: model_interleave(children(key), cycle, length)[:60]),
        ]
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(250))
def test_a_random_pipeline(seed, tmp_path):
    rng = random.Random(seed)
    source, model = random_source(rng, tmp_path)
    steps = []
    for _ in range(rng.randint(1, 6)):
        step, model = random_operator(rng, model)
        steps.append(step)

    def make():
        return functools.reduce(lambda dataset, step: step(dataset), steps, source())

    expected = model(0)
    with random_block_sizes(seed):
        assert values(make()) == expected
        check_every_break(make, stride=1 + len(expected) // 15)
