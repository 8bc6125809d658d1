"""Random pipelines over int64 scalars, spelled so that feedline and TensorFlow can both build them.

A step is a function of a `Library`, a dataset, three small numbers and a flag. It ends on scalars
again, through a sum that tells apart the order and the padding of what it was given. Stored states
name the steps, so add new ones and never change these.
"""

import contextlib
import random

import numpy as np
from hypothesis import strategies as st

import feedline as fl
from feedline.engine.cursors import sizing

# Steps can multiply the elements, so each is cut off after this many.
MOST_ELEMENTS = 40


class Library:
    """feedline's spelling. `workers` changes from one build to the next, and must not matter."""

    Dataset = fl.Dataset
    Reducer = fl.Reducer
    arange = staticmethod(np.arange)

    def __init__(self, seed=0):
        self._rng = random.Random(seed)

    @property
    def workers(self):
        return self._rng.choice([None, None, 1, 3, fl.AUTOTUNE])

    def length(self, array):
        return len(array)

    def digest(self, array):
        flat = np.ravel(array)
        return ((flat + 1) * np.arange(1, len(flat) + 1)).sum() % 101

    def dense(self, value):
        return value.to_dense()

    def experimental(self, dataset, name, *args):
        return getattr(dataset, name)(*args)


def sequences(lib, dataset, a):
    return dataset.map(lambda x: lib.arange(x % (a + 2)) + x)


def children(lib, a):
    return lambda x: lib.Dataset.range(x, x + x % (a + 2))


def window(lib, d, a, b, c, flag):
    return d.window(a, b, c % 3 + 1, flag).flat_map(lambda w: w.batch(9)).map(lib.digest)


def nested_window(lib, d, a, b, c, flag):
    windows = d.map(lambda x: (x, {"y": x * 2})).window(a, b, drop_remainder=flag)
    pairs = windows.flat_map(lambda x, rest: lib.Dataset.zip(x, rest["y"]).batch(9))
    return pairs.map(lambda x, y: lib.digest(x + y))


def bucket(lib, d, a, b, c, flag):
    buckets = sequences(lib, d, 3).bucket_by_sequence_length(
        lib.length, [2, 5], [a, b, c], pad_to_bucket_boundary=a > 2, drop_remainder=flag
    )
    return buckets.map(lib.digest)


def group(lib, d, a, b, c, flag):
    size = {"window_size": b} if flag else {"window_size_func": lambda key: key + c}
    return d.group_by_window(
        lambda x: x % a, lambda key, w: w.batch(2).map(lambda x: lib.digest(x) + key), **size
    )


def reducer(lib, d, a, b, c, flag):
    sums = lib.Reducer(
        lambda key: (key, key), lambda s, x: (s[0] * 2 % 97 + x, s[1]), lambda s, k: s + k
    )
    return lib.experimental(d, "group_by_reducer", lambda x: -x % (a + b), sums)


def choose(lib, d, a, b, c, flag):
    choices = lib.Dataset.range(50).map(lambda x: x * x // a % 3)
    others = [lib.Dataset.range(b * 3), lib.Dataset.range(100, 100 + c)]
    return lib.Dataset.choose_from_datasets([d, *others], choices, flag)


def step(function):
    """Gives a step that needs few of the arguments all of them."""
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    every = ["lib", "d", "a", "b", "c", "flag"]
    return lambda *args: function(*[args[every.index(name)] for name in names])


FIXED_STEPS = {
    "map": step(lambda lib, d, a: d.map(lambda x: x * a % 53, lib.workers)),
    "filter": step(lambda d, a: d.filter(lambda x: x % (a + 1) != 0)),
    "take": step(lambda d, a, b: d.take(a * b * 2)),
    "skip": step(lambda d, a: d.skip(a)),
    "repeat": step(lambda d, a: d.repeat(a % 3 + 1)),
    "prefetch": step(lambda lib, d: d.prefetch(lib.workers or 2)),
    "batch": step(lambda lib, d, a, flag: d.batch(a, flag).map(lib.digest)),
    "concatenate": step(
        lambda lib, d, a: lib.Dataset.range(a).concatenate(d).concatenate(d.take(a))
    ),
    "zip": step(lambda lib, d, a: lib.Dataset.zip(d, d.skip(a)).map(lambda x, y: x * 2 + y)),
    "enumerate": step(lambda d, a: d.enumerate(a).map(lambda index, x: index + x)),
    "shard": step(lambda d, a, b: d.shard(a, b % a)),
    "take_while": step(lambda d, a: d.take_while(lambda x: x % 37 != 30 + a)),
    "unique": step(lambda d, a: d.map(lambda x: x % (7 * a)).unique()),
    "scan": step(lambda d, a: d.scan(np.int64(a), lambda s, x: ((s + x) % 89, s))),
    "unbatch": step(lambda lib, d, a: sequences(lib, d, a).unbatch()),
    "rebatch": step(
        lambda lib, d, a, b, c, flag: (
            d.batch(a).rebatch([b, c - 1] if a % 2 else b, flag).map(lib.digest)
        )
    ),
    "padded_batch": step(
        lambda lib, d, a, b, flag: (
            sequences(lib, d, a).padded_batch(b, drop_remainder=flag).map(lib.digest)
        )
    ),
    "ragged_batch": step(
        lambda lib, d, a, b: (
            sequences(lib, d, a).ragged_batch(b).map(lambda r: lib.digest(lib.dense(r)))
        )
    ),
    "sparse_batch": step(
        lambda lib, d, a, b: (
            sequences(lib, d, a).sparse_batch(b, [7]).map(lambda s: lib.digest(lib.dense(s)))
        )
    ),
    "map_and_batch": step(
        lambda lib, d, a: lib.experimental(d, "map_and_batch", lambda x: x + 1, a).map(lib.digest)
    ),
    "flat_map": step(lambda lib, d, a: d.flat_map(children(lib, a))),
    "interleave": step(
        lambda lib, d, a, b, c: d.interleave(children(lib, a), b, c, lib.workers and fl.AUTOTUNE)
    ),
    "parallel_interleave": step(
        lambda lib, d, a, b, c: lib.experimental(d, "parallel_interleave", children(lib, a), b, c)
    ),
    "window": window,
    "nested window": nested_window,
    "bucket_by_sequence_length": bucket,
    "group_by_window": group,
    "group_by_reducer": reducer,
    "choose_from_datasets": choose,
}


def fail_sometimes(x):
    if x % 7 == 3:
        raise KeyError(x)
    return x


def pack(lib, d, a, b, c, flag):
    rows = sequences(lib, d, a).pack(b + 2, flag, drop_remainder=c > 2)
    return rows.map(lambda row: lib.digest(sum(row.values())))


def pack_in_bins(lib, d, a, b, c, flag):
    pairs = sequences(lib, d, a).map(lambda x: (x, x.sum()))
    rows = pairs.pack(a + b, False, drop_remainder=flag, bins=c, carry=1)
    return rows.map(lambda row: lib.digest(sum(row["tokens"]) + row["segment_ids"]))


def sample(lib, d, a, b, c, flag):
    return lib.Dataset.sample_from_datasets([d, lib.Dataset.range(c * 3)], [a, b], c, flag, a > 2)


def mix(lib, d, a, b, c, flag):
    sources = {
        "own": d.concatenate(lib.Dataset.range(1)),
        "other": lib.Dataset.range(c + 1).repeat(),
    }
    return lib.Dataset.mix(sources, {"own": a, "other": b}, (lambda x: 1 + x % 3) if flag else None)


def random_crops(lib, d, a):
    """Adds 0, 1 or 2 to each number, by cropping an image of one row."""
    rows = d.map(lambda x: np.int64([[x, x + 1, x + 2]]))
    crops = rows.map_fields({(): fl.image.RandomCrop(1)}, a, num_parallel_calls=lib.workers)
    return crops.map(np.sum)


def random_children(lib, d, a, b, c, flag):
    def child(x):
        return lib.Dataset.range(x % 5).shuffle(3, a if flag else None).random_map(draw)

    return d.interleave(child, b, c, lib.workers)


def draw(x, rng):
    return x + rng.integers(20)


def part(lib, d, a, b, c, flag):
    numbers = lib.Dataset.range(30 * a).map(lambda x: x % 17, lib.workers)
    return lib.Dataset.zip(d, numbers.part(a, b % a, c if flag else None).repeat(2)).map(np.add)


def options(lib, d):
    return d.with_options(fl.Options(max_threads=abs(lib.workers or 9), buffer_bytes=100))


# What tf.data has not, or does by other random numbers or other rules for errors.
OWN_STEPS = {
    "shuffle": step(lambda d, a, b: d.shuffle(a * b, a)),
    "random_map": step(lambda lib, d, a: d.random_map(draw, a, lib.workers)),
    "map_fields": step(random_crops),
    "global_shuffle": step(
        lambda lib, d, a: lib.Dataset.zip(d, lib.Dataset.range(50).global_shuffle(a)).map(np.add)
    ),
    "sample_from_datasets": sample,
    "random children": random_children,
    "mix": mix,
    "pack": pack,
    "pack in bins": pack_in_bins,
    "part": part,
    "failures": step(lambda lib, d: d.map(fail_sometimes, lib.workers)),
    "ignore_errors": step(lambda d: d.ignore_errors()),
    "assert_cardinality": step(lambda d, a, b: d.assert_cardinality(a * b * 2)),
    "with_options": step(options),
    "cache": step(lambda d, a: d.cache().repeat(a % 2 + 1)),
}
STEPS = FIXED_STEPS | OWN_STEPS


def compositions(names):
    small = st.integers(1, 4)
    one_step = st.tuples(st.sampled_from(sorted(names)), small, small, small, st.booleans())
    return st.tuples(st.sampled_from([0, 1, 7, 20, 33]), st.lists(one_step, min_size=1, max_size=6))


def build(lib, composition):
    length, steps = composition
    return apply_steps(lib, lib.Dataset.range(length), steps)


def apply_steps(lib, dataset, steps, most_elements=MOST_ELEMENTS):
    for name, *arguments in steps:
        dataset = STEPS[name](lib, dataset, *arguments)
        if (
            name in ("repeat", "concatenate", "unbatch", "flat_map", "cache")
            or "interleave" in name
        ):
            dataset = dataset.take(most_elements)
    return dataset


@contextlib.contextmanager
def random_block_sizes(seed):
    """Gives every read a random size, and fails if the engine never asks for one."""
    rng, sizes = random.Random(seed), []

    def choose():
        sizes.append(rng.choice([1, 2, 3, 7, 50]))
        return sizes[-1]

    with sizing.block_sizes_from(choose):
        yield
    assert sizes
