"""Threads follow the cores and what the user asked for, not the number of operators or children."""

import sqlite3
import threading
import time

import pytest
from common import PATIENCE, values

import feedline as fl
from feedline.runtime import threads

D = fl.Dataset


def most_threads(dataset, count):
    before = threading.active_count()
    with iter(dataset) as iterator:
        return (
            max(threading.active_count() for _ in zip(range(count), iterator, strict=False))
            - before
        )


@pytest.mark.parametrize(("workers", "most"), [(2, 2), (fl.AUTOTUNE, 64)])
def test_threads_do_not_follow_the_cycle(monkeypatch, workers, most):
    monkeypatch.setattr(threads, "usable_cores", lambda: 4)
    dataset = D.range(500).interleave(lambda n: D.range(10**6).map(abs), 500, 1, workers)
    assert 0 < most_threads(dataset, 2000) <= most


def test_the_children_of_an_interleave_share_the_cores(monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: 32)
    monkeypatch.setattr("feedline.executors.capacity.usable_cores", lambda: 32)

    def child(_):
        return D.range(3000).map(lambda n: time.sleep(0.002), fl.AUTOTUNE)

    dataset = D.range(16).interleave(child, num_parallel_calls=fl.AUTOTUNE)
    # The pool, and for each child its reader and one thread that it is always granted.
    assert 32 < most_threads(dataset, 1500) <= 32 + 2 * 16


def test_a_number_of_calls_that_was_asked_for_is_honoured():
    together = threading.Barrier(40)
    assert len(list(D.range(40).map(lambda _: together.wait(PATIENCE), 40))) == 40


def test_a_stage_whose_calls_block_does_not_stall_the_next(monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: 1)
    release = threading.Event()
    first = D.range(9).map(lambda n: n == 0 or release.wait(PATIENCE), fl.AUTOTUNE).prefetch(1)
    dataset = D.zip(first, D.range(9).map(abs, fl.AUTOTUNE))
    with iter(dataset) as iterator:
        assert next(iterator) == (True, 0)
        release.set()
        assert len(list(iterator)) == 8


@pytest.mark.parametrize("max_threads", [None, 3])
def test_a_generator_stays_on_the_thread_that_started_it(max_threads):
    def rows(connection):
        for n in range(30):
            yield connection.execute("select ?", [n]).fetchone()[0]

    def child(_):
        return D.from_generator(lambda: rows(sqlite3.connect(":memory:")))

    dataset = (
        D.range(3).interleave(child, 3, 1, 2).with_options(fl.Options(max_threads=max_threads))
    )
    assert values(dataset) == [n // 3 for n in range(90)]


def test_idle_threads_end_and_others_take_their_place(monkeypatch):
    monkeypatch.setattr(threads, "_IDLE_SECONDS", 0.001)
    runtime, ran = threads.Runtime(max_threads=1), []
    for _ in range(3):
        done = threading.Event()
        assert runtime.queue(1).submit(
            lambda done=done: (ran.append(threading.current_thread()), done.set())
        )
        assert done.wait(PATIENCE)
        ran[-1].join(PATIENCE)
        assert not ran[-1].is_alive()
