"""Memory and work grow no faster than the job needs. Work is counted in calls, not timed."""

import sys

import numpy as np
import pytest
from common import check_every_break, run_python, values

import feedline as fl
from feedline.engine.plan.tree import MAX_DEPTH

D = fl.Dataset


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(
    "pipeline",
    [
        "large.map(shrink).shuffle(1000)",
        "large.map(shrink).batch(1000)",
        "D.range(1000).map(lambda n: grow(n)[:100]).shuffle(1000)",
        "D.from_tensor_slices(np.zeros((20_000, 1), 'u1')).concatenate(large)",
        "D.range(-30_000, 1000).map(grow)",
        "D.range(-30_000, 1000).map(grow, 2)",
        "D.range(1000).scan(0, lambda s, n: (s, grow(n))).map(shrink).batch(1000)",
        "D.from_generator(lambda: map(grow, range(1000))).map(shrink).batch(1000)",
        "D.from_generator(lambda: map(grow, range(-3000, 1000))).map(shrink).batch(1000)",
        "D.from_generator(lambda: map(record, range(-3000, 1000)))"
        ".parse_example({'n': fl.FixedLenFeature([], 'int64')}).batch(1000)",
        "D.zip(large, large).global_shuffle(0).map(lambda a, b: shrink(a)).batch(1000)",
        "D.zip(large, large).shard(2, 0).map(lambda a, b: shrink(a)).batch(1000)",
        "D.range(1000).map(lambda n: grow(n).reshape(500, -1)).unbatch().batch(2)"
        ".filter(lambda _, c=itertools.count(): next(c) % 250 == 0).shuffle(1000)",
    ],
)
def test_large_intermediates_are_not_held(pipeline):
    code = f"""
        import itertools, re, feedline as fl, numpy as np
        D = fl.Dataset
        grow = lambda n: np.ones(500_000 if n >= 0 else 1, "u1")
        shrink = lambda x: x[:100].copy()
        record = lambda n: fl.serialize_example(dict(n=n, unread=grow(n).tobytes()))
        large = D.range(1000).map(grow)
        for _ in {pipeline}:
            pass
        print(int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) // 1024)
    """
    assert int(run_python(code)) < 200  # of 500 MB


@pytest.mark.parametrize("workers", [None, 2])
def test_a_map_that_fills_a_block_early_keeps_its_failures_and_positions(monkeypatch, workers):
    monkeypatch.setattr("feedline.ops.elementwise.map.BLOCK_BYTES", 1000)

    def wide(n):
        return dict.fromkeys("abcd", n + 0 // int(n != 50))

    def make():
        numbers = D.range(200).map(lambda n: n + 0 // int(n != 45))
        return numbers.map(wide, workers).batch(40).map(lambda batch: batch["a"].sum())

    assert values(make()) == [780, ZeroDivisionError, 3980, 5580, 7180]
    check_every_break(make)
    check_every_break(lambda: D.range(150).map(wide, workers), stride=11)


def calls_in(work):
    """How many functions this thread calls during `work`."""
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += event in ("call", "c_call")

    sys.setprofile(count)
    try:
        work()
    finally:
        sys.setprofile(None)
    return calls


def chain(count):
    dataset = D.range(1).map(abs)
    for _ in range(count):
        dataset = dataset.concatenate(D.range(1))
    return dataset


@pytest.mark.parametrize(
    "work",
    [
        lambda n, _: list(chain(n)),
        lambda n, _: list(D.sample_from_datasets([D.range(5)] * n, seed=0)),
        lambda n, _: list(D.zip(*[D.range(1)] * n)),
        lambda n, _: list(D.range(n).interleave(lambda _: D.range(5), n)),
        lambda n, path: D.from_tensors({str(at): at for at in range(n)}).save(path / str(n)),
    ],
    ids=["concatenate", "sample", "zip", "interleave", "save"],
)
def test_work_is_linear_in_the_number_of_inputs(work, tmp_path):
    few, many = (calls_in(lambda n=n: work(n, tmp_path)) for n in (100, 800))
    assert many < 12 * few


def test_blocks_grow_though_each_read_of_a_wide_zip_is_slow():
    short, long = (
        calls_in(lambda n=n: list(D.zip(*[D.range(n)] * 70).map(lambda *x: 0))) for n in (8, 800)
    )
    assert long < 30 * short


def test_the_last_input_of_a_mixture_needs_no_draws():
    dataset = D.sample_from_datasets([D.range(10), D.range(10, 40)], [1, 1e-15], seed=0)
    assert check_every_break(lambda: dataset.take(99), stride=7) and values(dataset) == [*range(40)]


@pytest.mark.parametrize(
    "step",
    [
        lambda d: d.map(abs),
        lambda d: d.shuffle(1, 0),
        lambda d: d.flat_map(D.from_tensors),
        lambda d: d.shard(1, 0),
    ],
)
def test_a_chain_runs_up_to_the_limit_and_is_refused_past_it(step):
    dataset, limit = D.range(2), sys.getrecursionlimit()
    for _ in range(MAX_DEPTH - 1):
        dataset = step(dataset)
    try:
        iterator, resumed = iter(dataset), iter(dataset)
        assert next(iterator) == 0
        resumed.load_state_dict(iterator.state_dict())
        assert values(resumed) == [1]
        assert dataset.element_spec == fl.TensorSpec([], np.int64)
    finally:
        iterator = resumed = None
        sys.setrecursionlimit(limit)
    for use in (iter, D.cardinality, D.explain, lambda d: d.element_spec):
        with pytest.raises(ValueError, match=f"401 operators, over the limit of {MAX_DEPTH}"):
            use(step(dataset))
