"""Threads and files end with their iterator; signals, forks and exit never hang."""

import contextlib
import gc
import os
import signal
import threading

import pytest
from common import PATIENCE, frame, run_python, start_python, values, write

import feedline as fl


def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("feedline")]


def open_files():
    return len(os.listdir("/dev/fd"))


@pytest.fixture
def busy(tmp_path):
    path = write(tmp_path / "f", frame(b"1") * 100_000)
    records = fl.TFRecordDataset([path] * 6, num_parallel_reads=3)
    return records.map(int, 2).prefetch(4).shuffle(10).batch(1000).map(sum, 2).prefetch(2)


@pytest.mark.parametrize("ending", ["close", "drop", "exhaust", "reset"])
def test_threads_and_files_end_with_the_iterator(busy, ending):
    before = open_files()
    iterator = iter(busy.take(20))
    assert not workers()
    next(iterator)
    assert workers()
    if ending == "drop":
        del iterator
    elif ending == "exhaust":
        list(iterator)
    else:
        getattr(iterator, ending)()
    assert (workers(), open_files()) == ([], before)


def test_a_temporary_iterator_leaves_nothing_running(busy):
    assert busy.as_numpy_iterator().next() == 1000
    assert not workers()


def test_an_iterator_that_raised_is_freed_without_the_collector():
    code = """
        import gc, threading, feedline as fl
        gc.disable()
        try:
            list(fl.Dataset.range(10**9).map(lambda n: {}[n], 2).prefetch(2))
        except KeyError:
            pass
        print(threading.active_count())
    """
    assert run_python(code) == "1\n"


def test_closing_stops_a_long_batch_between_elements():
    started, calls = threading.Event(), []

    def note(n):
        calls.append(n)
        started.set()
        return n

    endless = fl.Dataset.range(2**60).map(note).filter(lambda n: n == 0).prefetch(2)
    with iter(endless) as iterator:
        next(iterator)
        assert started.wait(PATIENCE)
    assert not workers()


def test_closing_from_another_thread_ends_a_waiting_next():
    started = threading.Event()
    iterator = iter(fl.Dataset.range(2**60).filter(lambda _: bool(started.set())).prefetch(1))
    closer = threading.Thread(target=lambda: started.wait(PATIENCE) and iterator.close())
    closer.start()
    with pytest.raises(ValueError, match="closed"):
        next(iterator)
    closer.join()


def test_threads_can_share_an_iterator():
    iterator, shares = iter(fl.Dataset.range(50_000).shuffle(9).prefetch(50)), [[], [], []]
    threads = [threading.Thread(target=share.extend, args=(iterator,)) for share in shares]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(n for share in shares for n in share) == list(range(50_000))


def test_a_state_can_be_taken_in_a_signal_handler_during_next():
    states = []
    dataset = fl.Dataset.range(9).map(
        lambda n: (n == 0 and signal.raise_signal(signal.SIGUSR1), n)[1]
    )
    iterator = iter(dataset)
    previous = signal.signal(signal.SIGUSR1, lambda *_: states.append(iterator.state_dict()))
    try:
        assert values(iterator) == list(range(9))
        iterator.load_state_dict(states[0])
        assert values(iterator) == list(range(9))
    finally:
        signal.signal(signal.SIGUSR1, previous)


@pytest.mark.parametrize("pipeline", ["map(stuck).prefetch(1)", "map(stuck, 2)"])
def test_ctrl_c_and_exit_with_a_stuck_function(pipeline):
    code = f"""
        import signal, threading, feedline as fl
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def stuck(n):
            if n == 0:
                print("stuck", flush=True)
            threading.Event().wait()
        next(iter(fl.Dataset.range(9).{pipeline}))
    """
    with start_python(code) as process:
        try:
            assert process.stdout.readline() == "stuck\n"
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=PATIENCE)[1]
        finally:
            process.kill()


def test_exit_with_running_iterators(tmp_path):
    code = """
        import sys, threading, feedline as fl
        records = fl.TFRecordDataset([sys.argv[1]] * 2, num_parallel_reads=2).repeat()
        dataset = records.shuffle(99).batch(9999).parse_example({"x": fl.VarLenFeature("int64")})
        iterator = iter(dataset.prefetch(10**6))
        next(iterator)
        threading.Thread(target=lambda: [None for _ in dataset], daemon=True).start()
    """
    assert run_python(code, write(tmp_path / "f", frame(b"") * 100_000)) == ""


def test_a_forked_child_starts_new_iterators_and_refuses_running_ones():
    code = """
        import os, warnings, feedline as fl
        warnings.simplefilter("ignore")
        dataset = fl.Dataset.range(1000).map(int, 2).prefetch(4)
        running, unstarted = iter(dataset), iter(dataset)
        for _ in range(100):
            next(running)
        if os.fork() == 0:
            try:
                next(running)
            except RuntimeError as error:
                print("forked" in str(error))
            unstarted.load_state_dict(running.state_dict())
            print(next(unstarted), len(list(dataset)))
        else:
            os.wait()
            print(len(list(running)))
    """
    assert run_python(code) == "True\n100 1000\n900\n"


def raise_by_name(x):
    error = ZeroDivisionError()
    raise error


@pytest.mark.parametrize("fail", [lambda x: 1 // int(x % 2), raise_by_name])
@pytest.mark.parametrize("holder", ["prefetch", "cache"])
def test_a_failure_does_not_keep_a_dropped_iterator_alive(holder, fail):
    def consume():
        dataset = fl.Dataset.range(100).map(fail).shuffle(20, seed=0)
        iterator = iter((dataset.cache() if holder == "cache" else dataset).repeat().prefetch(4))
        for _ in range(10):
            with contextlib.suppress(ZeroDivisionError):
                next(iterator)

    before = set(workers())
    consume()
    gc.collect()
    assert set(workers()) <= before
