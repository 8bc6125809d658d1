"""`interleave` and its kin: threads, bounds, sloppy orders and the datasets made inside."""

import collections
import json
import random
import threading

import pytest
from common import PATIENCE, frame, outcomes, through_json, values, write

import feedline as fl
from feedline.testing import check_resume

D = fl.Dataset


def tens(x):
    return D.range(10 * x, 10 * x + 10)


@pytest.mark.parametrize(
    "operator",
    [
        lambda d, f: d.flat_map(f),
        lambda d, f: d.interleave(f, 1, num_parallel_calls=2),
        lambda d, f: d.parallel_interleave(f, 1),
    ],
)
def test_a_function_that_fails_or_returns_no_dataset_fills_one_position(operator):
    dataset = operator(D.range(4), lambda x: [D.range(2), [1], None, D.range(1)][x] or 1 // 0)
    assert values(dataset) == [0, 1, TypeError, ZeroDivisionError, 0]
    assert "must return a Dataset, not list" in str(outcomes(dataset)[2])


def test_a_missing_file_is_never_ignored(tmp_path):
    paths = D.from_tensor_slices([write(tmp_path / "a", frame(b"x")), str(tmp_path / "b")])
    with pytest.raises(FileNotFoundError):
        list(paths.interleave(fl.TFRecordDataset).ignore_errors())


def test_the_default_cycle_is_16_with_any_workers():
    expected = values(D.range(20).interleave(tens, 16))
    assert values(D.range(20).interleave(tens)) == expected
    assert values(D.range(20).interleave(tens, fl.AUTOTUNE, num_parallel_calls=3)) == expected


@pytest.mark.parametrize("stalls_in", ["the function", "the dataset"])
@pytest.mark.parametrize(
    "sloppy",
    [
        lambda d, f: d.parallel_interleave(f, 2, sloppy=True),
        lambda d, f: d.interleave(f, 2, deterministic=False).map(abs, 2).prefetch(3),
        lambda d, f: d.interleave(f, 2, 3, 2, False).random_map(lambda x, _: x).batch(1).map(sum),
        lambda d, f: d.with_options(fl.Options(deterministic=False)).interleave(
            f, 2, 1, fl.AUTOTUNE
        ),
    ],
)
def test_a_stalled_input_does_not_hold_up_a_sloppy_order(sloppy, stalls_in):
    go_on = threading.Event()

    def stall(x, place):
        assert x or place != stalls_in or go_on.wait(PATIENCE)
        return x

    def child(x):
        return tens(stall(x, "the function")).map(lambda y: stall(y, "the dataset"))

    iterator = iter(sloppy(D.range(4), child))
    first = values(iterator, 20)
    state = through_json(iterator.state_dict())
    go_on.set()
    assert first == list(range(10, 30))
    assert sorted(first + values(iterator)) == list(range(40))
    iterator.load_state_dict(state)
    assert sorted(first + values(iterator)) == list(range(40))


@pytest.mark.parametrize("seed", range(20))
def test_every_element_of_a_sloppy_order_comes_once_across_resumes(seed):
    rng = random.Random(seed)
    sizes = rng.randint(1, 4), rng.randint(1, 3)

    def make():
        def child(x):
            return tens(x).map(lambda y: y + 0 * sum(range(random.randrange(30_000))))

        dataset = D.range(12).interleave(child, 4, 1 + seed % 3, deterministic=rng.random() < 0.2)
        dataset = dataset.map(abs, rng.choice([None, 2])).batch(sizes[0]).prefetch(rng.randrange(9))
        return dataset.padded_batch(sizes[1], padding_values=-1).prefetch(fl.AUTOTUNE)

    seen, state = [], iter(make()).state_dict()
    while True:
        with iter(make()) as iterator:
            iterator.load_state_dict(through_json(state))
            batches = values(iterator, rng.randint(1, 9))
            state = iterator.state_dict()
        if not batches:
            break
        seen += [x for batch in batches for row in batch for x in row if x >= 0]
    assert sorted(seen) == list(range(120))


def test_the_fixed_order_is_used_where_a_sloppy_one_could_not_resume():
    second_was_read = threading.Event()

    def child(x):
        if x:
            return tens(x).map(lambda y: y if y < 12 else second_was_read.set() or y)
        return tens(x).map(lambda y: second_was_read.wait(PATIENCE) and y)

    dataset = D.range(2).interleave(child, 2, deterministic=False).filter(lambda _: True)
    assert values(dataset) == values(D.range(2).interleave(tens, 2))


def test_an_element_that_is_ready_does_not_wait_for_a_later_child():
    go_on = threading.Event()

    def child(x):
        return D.from_generator(
            lambda: (y for y in range(99) if (x, y) != (1, 50) or go_on.wait(PATIENCE))
        )

    iterator = iter(D.range(2).interleave(child, 2, num_parallel_calls=2))
    assert values(iterator, 101)[-1] == 50
    assert not go_on.is_set()
    go_on.set()
    assert len(values(iterator)) == 97


@pytest.mark.parametrize(
    ("arguments", "elements", "children"),
    [((2, 1), 2, 4), ((2, 3), 6, 4), ((3, 1, False, 1, 0), 1, 0), ((1, 2, False, 40, 1), 40, 1)],
)
def test_parallel_interleave_fills_its_buffers_and_no_more(arguments, elements, children):
    made, given, changed = collections.Counter(), collections.Counter(), threading.Condition()
    lead = collections.Counter()

    def count(x):
        with changed:
            made[x] += 1
            lead[x] = max(lead[x], made[x] - given[x])
            changed.notify()
        return x

    dataset = D.range(99).parallel_interleave(
        lambda x: D.from_tensors(x).repeat().map(count), *arguments
    )
    opened = arguments[0] + children
    with iter(dataset) as iterator:
        for step in range(200):
            x = next(iterator)
            with changed:
                given[x] += 1
                if not step:
                    assert changed.wait_for(lambda: made.total() == opened * elements + 1, PATIENCE)
    assert sorted(made) == list(range(opened))
    assert max(lead.values()) <= elements + 1  # one is on its way out of `next`


def test_num_parallel_calls_is_how_many_children_work_at_once():
    together, lock, active = threading.Barrier(2), threading.Lock(), [0, 0]

    def child(x):
        with lock:
            active[0] += 1
            active[1] = max(active)
        together.wait(PATIENCE)
        with lock:
            active[0] -= 1
        return D.range(1)

    assert values(D.range(6).interleave(child, 6, num_parallel_calls=2)) == [0] * 6
    assert active == [0, 2]


def test_closing_ends_a_wait_for_stalled_children():
    entered, go_on, errors = threading.Event(), threading.Event(), []
    dataset = D.range(1).interleave(
        lambda _: entered.set() or go_on.wait(PATIENCE), deterministic=False
    )
    iterator = iter(dataset)
    consumer = threading.Thread(target=lambda: errors.extend(values(iterator, 1)))
    consumer.start()
    assert entered.wait(PATIENCE)
    closer = threading.Thread(target=iterator.close)
    closer.start()
    consumer.join(PATIENCE)
    assert errors == [ValueError]
    go_on.set()
    closer.join(PATIENCE)


def test_unseeded_children_differ_and_resume():
    def make():
        return D.range(2).flat_map(lambda _: D.range(20).shuffle(20)).batch(20)

    dataset = make()
    orders = values(dataset) + values(dataset) + values(make())
    assert len(set(map(tuple, orders))) == 6
    check_resume(lambda: make().unbatch())


def test_shards_agree_on_the_order_of_unseeded_children():
    def shard(index):
        return values(D.range(3).flat_map(lambda x: tens(x).shuffle(10)).shard(2, index))

    assert sorted(shard(0) + shard(1)) == list(range(30))


def test_three_chained_interleaves_keep_a_small_state():
    def make():
        dataset = D.range(1000)
        for _ in range(3):
            dataset = dataset.interleave(tens, 8, 2)
        return dataset

    iterator = iter(make())
    values(iterator, 20_000)
    assert len(json.dumps(iterator.state_dict())) < 3000
    check_resume(make, 300, verify_exhausted=False)


@pytest.mark.parametrize("most", [1, 3])
def test_max_threads_bounds_the_whole_pipeline(most):
    counts = []

    def note(x):
        counts.append(sum(thread.name.startswith("feedline") for thread in threading.enumerate()))
        return x

    dataset = (
        D.range(9).interleave(lambda x: tens(x).map(note, 2), 4, 1, 4).map(note, 4).prefetch(2)
    )
    expected = values(D.range(9).interleave(tens, 4))
    assert values(dataset.with_options(fl.Options(max_threads=most))) == expected
    assert max(counts) == most


def test_buffer_bytes_bounds_a_prefetch():
    given, lead = [], []

    def make(x):
        lead.append(x - len(given))
        return bytes(1000)

    for element in D.range(300).map(make).prefetch(200).with_options(fl.Options(buffer_bytes=4000)):
        given.append(element)
    assert max(lead) <= 6


def test_options_are_copied_merged_and_checked():
    options = fl.Options(max_threads=2, deterministic=True)
    dataset = D.range(1).with_options(options).with_options(fl.Options(deterministic=False))
    options.max_threads = 5
    assert dataset.options() == fl.Options(deterministic=False, max_threads=2)
    with pytest.raises(ValueError, match="max_threads must be at least 1"):
        options.max_threads = 0
    with pytest.raises(AttributeError):
        options.max_thread = 1
