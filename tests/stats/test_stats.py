"""`Iterator.stats`. The slow stages are slower than the rest by orders of magnitude."""

import gc
import threading
import time
import weakref

import numpy as np
import pytest
from common import PATIENCE, frame, outcomes, run_python, write

import feedline as fl
from feedline.engine.cursors import meters
from feedline.engine.cursors.sizing import block_sizes_from
from feedline.engine.plan.traits import Work
from feedline.stats import advice
from feedline.stats.blame import Load, blamed_stages

R = fl.Dataset.range


def hold_the_gil(x, seconds=0.004):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(200))
    return x


def wait_for_a_server(x):
    time.sleep(0.01)
    return x


def stats_after(dataset):
    iterator = iter(dataset)
    outcomes(iterator)
    return iterator.stats()


def table(stats):
    return [("  " * stage.depth + stage.name, stage.elements) for stage in stats.stages]


def test_each_stage_counts_what_it_gave(tmp_path):
    path = write(tmp_path / "a", frame(*[fl.serialize_example({"n": n}) for n in range(100)]))
    parsed = fl.TFRecordDataset(path).parse_example({"n": fl.FixedLenFeature([], "int64")})
    even = parsed.filter(lambda example: example["n"] % 2 == 0, name="even")
    stats = stats_after(even.batch(8).repeat(2).prefetch(2))
    assert table(stats) == [
        ("TFRecordDataset", 200),
        ("parse_example", 200),
        ("filter 'even'", 100),
        ("batch", 14),
        ("repeat", 14),
        ("prefetch", 14),
        ("iterator", 14),
    ]
    buffered = [stage.name for stage in stats.stages if stage.buffer_fill is not None]
    assert buffered == ["parse_example", "prefetch"]
    assert sum(stage.share for stage in stats.stages) == pytest.approx(1)
    assert 0 < stats.waited_seconds <= stats.elapsed_seconds


def test_the_children_of_an_interleave_share_their_rows_and_are_not_kept():
    children = []

    def make(n):
        children.append(weakref.ref((child := R(n).map(lambda x: x))._plan))
        return child

    iterator = iter(R(40).interleave(make, 3, num_parallel_calls=2))
    assert len(list(iterator)) == 780
    expected = [("range", 40), ("  range", 780), ("  map", 780), ("interleave", 780)]
    assert table(iterator.stats())[:-1] == expected
    gc.collect()
    assert not any(child() for child in children)


def test_very_many_tiny_datasets_count_as_the_stage_that_opens_them(monkeypatch):
    monkeypatch.setattr(meters, "_SECONDS_WORTH_TIMING", 1.0)  # however busy the machine is
    stats = stats_after(R(200).map(abs).flat_map(lambda _: R(3).map(abs)).repeat(2))
    assert table(stats)[:-2] == [("range", 400), ("map", 400), ("flat_map", 1200)]
    assert table(stats_after(R(3).repeat(500)))[:-1] == [("repeat", 1500)]


def test_inputs_of_one_kind_have_a_row_each_unless_they_are_many():
    zipped = fl.Dataset.zip(R(5).map(hold_the_gil), R(5).map(abs))
    stats = stats_after(zipped)
    assert [name for name, _ in table(stats)[:-1]] == ["  range", "  map"] * 2 + ["zip"]
    assert stats.stages[1].seconds >= 0.02

    joined = R(2)
    for _ in range(99):
        joined = joined.concatenate(R(2))
    assert table(stats_after(joined))[:-1] == [("range", 200), ("concatenate", 200)]


def test_own_time_leaves_out_the_inputs():
    stats = stats_after(R(20).map(wait_for_a_server).map(abs).batch(2))
    _, slow, *others = stats.stages
    assert slow.seconds >= 0.2
    assert sum(stage.seconds for stage in others) < slow.seconds / 2
    assert sum(stage.seconds for stage in stats.stages) == pytest.approx(stats.waited_seconds)


GIL_BOUND = {
    "serial": lambda: R(60).map(hold_the_gil, name="slow").batch(4),
    "prefetched": lambda: R(60).map(hold_the_gil, name="slow").batch(4).prefetch(2),
    "threads": lambda: R(60).map(hold_the_gil, 4, name="slow").map(abs).batch(4),
    "by index": lambda: R(60).map(hold_the_gil, name="slow").take(59).global_shuffle(0),
    "in children": lambda: (
        R(6)
        .interleave(lambda _: R(10).map(hold_the_gil, name="slow"), 3, num_parallel_calls=3)
        .enumerate()
    ),
}


@pytest.mark.parametrize("case", GIL_BOUND)
def test_a_map_that_holds_the_gil_is_named_with_its_cure(case):
    stats = stats_after(GIL_BOUND[case]())
    assert stats.bottleneck.name == "map 'slow'"
    assert 'executor="process"' in stats.advice
    assert "Bottleneck: map 'slow'." in str(stats)


def test_a_map_that_waits_is_given_threads():
    stats = stats_after(R(40).map(wait_for_a_server, 2).batch(4))
    assert stats.bottleneck.name == "map"
    assert "more than 2 threads" in stats.advice
    assert stats.bottleneck.seconds >= 0.4  # summed over its threads


def test_a_map_in_processes_is_not_sent_there_again():
    stats = stats_after(R(8).map(lambda x: x, 1, executor="process"))
    assert stats.bottleneck.name == "map"
    assert "process workers" in stats.advice


def test_a_busy_stage_behind_a_full_buffer_is_not_to_blame():
    done = threading.Event()

    def early(x):
        wait_for_a_server(x)
        if x == 39:
            done.set()
        return x

    def late(x):
        assert done.is_set() or not x
        return wait_for_a_server(x) if x % 2 else x

    iterator = iter(R(40).map(early, name="early").prefetch(40).map(late, name="late"))
    next(iterator)
    assert done.wait(PATIENCE)
    assert len(list(iterator)) == 39
    stats = iterator.stats()
    assert stats.stages[1].seconds >= 0.4
    assert stats.bottleneck.name == "map 'late'"
    assert stats.stages[2].buffer_fill > 0.25


def test_a_function_that_computes_is_not_blamed_for_a_slower_one_that_waits():
    fetched = R(25).map(lambda x: time.sleep(0.02), name="fetch").prefetch(4)
    stats = stats_after(fetched.map(lambda x: hold_the_gil(x, 0.003), name="decode").batch(5))
    assert stats.bottleneck.name == "map 'fetch'"


def test_a_wait_that_is_under_way_counts():
    stuck, free = threading.Event(), threading.Event()

    def stall(x):
        stuck.set()
        assert free.wait(PATIENCE)

    iterator = iter(R(1).map(stall))
    consumer = threading.Thread(target=list, args=[iterator])
    consumer.start()
    assert stuck.wait(PATIENCE)
    hold_the_gil(None, 0.1)
    stats = iterator.stats()
    free.set()
    consumer.join()
    assert stats.waited_seconds >= 0.1
    assert stats.bottleneck.name == "map"


def test_a_slow_consumer_is_its_own_bottleneck():
    iterator = iter(R(2))
    for x in iterator:
        hold_the_gil(x, 0.25)
    stats = iterator.stats()
    assert stats.bottleneck is None
    assert "keeps up" in str(stats)


def test_a_pipeline_inside_a_function_counts_as_that_function():
    stats = stats_after(R(2).map(lambda _: sum(R(10).map(wait_for_a_server))))
    assert table(stats) == [("range", 2), ("map", 2), ("iterator", 2)]
    assert stats.stages[1].seconds >= 0.2


def test_the_figures_start_again_at_a_reset_or_a_restore_and_outlive_close():
    iterator = iter(R(1000).filter(lambda x: True))
    assert iterator.stats().stages == ()
    assert "Nothing has been read" in str(iterator.stats())
    outcomes(iterator, 100)
    assert iterator.stats().stages[-1].elements == 100
    iterator.load_state_dict(iterator.state_dict())
    assert iterator.stats().stages == ()
    outcomes(iterator)
    assert table(iterator.stats()) == [("range", 900), ("filter", 900), ("iterator", 900)]
    iterator.reset()
    with block_sizes_from(lambda: 8):  # so that closing drops some that were fetched
        outcomes(iterator, 3)
    iterator.close()
    assert iterator.stats().stages[-1].elements == 3


def test_failed_elements_count_and_an_interrupt_leaves_the_clocks_sound():
    interrupts = [KeyboardInterrupt()]

    def fail(x):
        if x == 3 and interrupts:
            raise interrupts.pop()
        return 1 // (int(x) % 2)

    iterator = iter(R(10).map(fail))
    with pytest.raises(KeyboardInterrupt):
        outcomes(iterator)
    outcomes(iterator)
    stats = iterator.stats()
    assert stats.stages[-1].elements == 10
    assert sum(stage.seconds for stage in stats.stages) == pytest.approx(stats.waited_seconds)


def test_it_prints_as_a_table():
    lines = str(stats_after(fl.Dataset.from_tensor_slices(np.arange(2000)).batch(2))).splitlines()
    assert lines[0].split() == ["stage", "elements", "own", "time", "share", "of", "wait", "buffer"]
    assert [line.split()[:2] for line in lines[1:4]] == [
        ["from_tensor_slices", "2,000"],
        ["batch", "1,000"],
        ["iterator", "1,000"],
    ]
    assert lines[5].startswith("The consumer waited")


@pytest.mark.parametrize(
    ("load", "cure"),
    [
        (Load(Work.FUNCTION, "thread", 4, 4.0, 1.0, 1.0), "holds the GIL"),
        (Load(Work.FUNCTION, "thread", 4, 4.0, 3.9, 1.0), "num_parallel_calls=fl.AUTOTUNE"),
        (Load(Work.FUNCTION, "thread", 8, 8.0, 7.5, 1.0), "7.5 of 8 cores"),
        (Load(Work.READING, None, 0, 1.0, 0.05, 1.0), "waits for the storage"),
        (Load(Work.READING, None, 0, 1.0, 0.95, 1.0), "compressed"),
        (Load(Work.READING, None, 0, 4.0, 3.5, 1.0, 9, True), "several files at once. If"),
        (Load(Work.HANDING_OVER, None, 0, 0.01, 0.001, 0.01, 4), "starting its thread"),
        (Load(Work.HANDING_OVER, None, 0, 1.0, 1.0, 1.0, 100_000), "after batch"),
        (
            Load(Work.FUNCTION, "thread", 2, 2.0, 0.4, 1.0),
            "often waits. Give it more than 2 threads",
        ),
        (Load(Work.CHILDREN, "thread", 0, 1.0, 1.0, 1.0, 100_000), "unbatch"),
        (Load(Work.CHILDREN, "thread", 0, 1.0, 0.1, 1.0, 100_000), "num_parallel_calls"),
        (Load(Work.CHILDREN, "thread", 0, 1.0, 0.1, 1.0, 100_000, True), "cycle_length"),
    ],
    ids=lambda value: value if isinstance(value, str) else value.work.name,
)
def test_the_advice_follows_how_the_time_was_spent(load, cure, monkeypatch):
    monkeypatch.setattr(advice, "usable_cores", lambda: 8)
    assert cure in advice.advice_for(load, 0.0, False)
    assert "End the pipeline in prefetch" in advice.advice_for(load, 0.5, False)
    assert "End the pipeline in prefetch" not in advice.advice_for(load, 0.5, True)


def test_a_thread_that_wakes_under_a_stopwatch_at_exit_ends_quietly():
    code = """
        import threading, time, feedline as fl
        begun = threading.Event()
        def forever(x):
            begun.set()
            while True:
                time.sleep(0)
        threading.Thread(target=lambda: list(fl.Dataset.range(2).map(forever)), daemon=True).start()
        begun.wait()
    """
    assert run_python(code) == ""


def test_a_random_step_has_one_row():
    pixels = fl.Dataset.from_tensor_slices(np.zeros((5, 4, 4, 3), np.uint8))
    stats = stats_after(pixels.map_fields({(): fl.image.RandomFlip()}, seed=0))
    assert table(stats) == [("from_tensor_slices", 5), ("map_fields", 5), ("iterator", 5)]


def test_a_shuffle_is_told_to_come_earlier_only_after_decoding():
    def advice_for_shuffle(dataset):
        list(iterator := iter(dataset.shuffle(5, 0)))
        stages = blamed_stages(iterator._iteration.meter, 1.0)
        [load] = [stage.load for stage in stages if stage.load.work is Work.SHUFFLING]
        return advice.advice_for(load, 0.0, True)

    assert "before they are decoded" in advice_for_shuffle(R(9).map(abs).take(9))
    assert "decoded" not in advice_for_shuffle(R(9).take(9))


def test_a_large_mixture_prints_only_the_bottlenecks_source_in_full():
    sources = {f"s{n}": R(3).map(wait_for_a_server if n == 7 else abs).repeat() for n in range(30)}
    stats = stats_after(fl.Dataset.mix(sources, dict.fromkeys(sources, 1)).take(900))
    lines = repr(stats).split("\n\n")[0].splitlines()
    assert stats.bottleneck.source == "s7"
    assert len(stats.stages) > 90
    assert len(lines) == 14
    assert lines[6].startswith("24 more sources")
    assert [line.split()[0] for line in lines[7:11]] == ["s7:", "range", "map", "repeat"]


def test_the_stages_that_fill_a_cache_are_said_to_run_once():
    stats = stats_after(R(30).map(wait_for_a_server).cache().global_shuffle(0))
    assert [name for name, _ in table(stats)][:4] == ["range", "map", "cache", "global_shuffle"]
    assert stats.advice.startswith("It runs only until the cache after it is full.")


def test_requests_at_random_places_are_not_taken_for_work(tmp_path):
    waiting = Load(Work.IMAGES, None, 2, seconds=1.0, cpu_seconds=0.05, span_seconds=0.5)
    assert "waits for the storage" in advice.advice_for(waiting, 0.0, True)
    list(iterator := iter(fl.TFRecordDataset(write(tmp_path / "a", frame(b"1"))).global_shuffle()))
    reading = blamed_stages(iterator._iteration.meter, 1.0)[0].load
    assert "from a random place" in advice.advice_for(reading, 0.0, True)
