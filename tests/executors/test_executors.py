"""`executor="process"`."""

import contextlib
import json
import os
import select
import signal
import socket
import sys
import threading
import types

import numpy as np
import pytest
from common import (
    PATIENCE,
    check_every_break,
    flip,
    frame,
    run_python,
    start_python,
    values,
    write,
)
from executor_checks import CHECKS

import feedline as fl

D = fl.Dataset
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it looks into /proc")


def pids(count=2):
    return D.range(10_000).map(lambda _: os.getpid(), count, executor="process")


def exists(pid):
    return os.path.exists(f"/proc/{pid}")


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_what_holds_for_every_executor(check, tmp_path):
    check("process", tmp_path)


def test_states_resume_at_every_position():
    def make(executor="process"):
        children = D.range(4).interleave(
            lambda n: D.range(n + 2).shuffle(2).unique(), 2, 1, 2, executor=executor
        )
        return children.map(lambda n: 6 // int(n), 1, executor=executor).batch(2)

    assert len(check_every_break(make, lambda: make("thread"))) == 7
    fl.testing.check_resume(make)


def test_a_sloppy_interleave_gives_each_element_once_across_a_resume():
    dataset = D.range(0, 300, 50).interleave(
        lambda n: D.range(n, n + 50), 3, deterministic=False, executor="process"
    )
    first, second = iter(dataset.batch(7)), iter(dataset.batch(7))
    seen = values(first, 11)
    second.load_state_dict(first.state_dict())
    assert sorted(n for batch in seen + values(second) for n in batch) == list(range(300))


def test_a_childs_errors_are_counted_and_logged_here(tmp_path, caplog):
    path = write(tmp_path / "f", flip(frame(b"a", b"b"), 12))
    children = D.from_tensors(path).interleave(
        lambda path: fl.TFRecordDataset(path).ignore_errors(), executor="process"
    )
    iterator = iter(children)
    assert (list(iterator), iterator.errors_ignored) == ([b"b"], 1)
    assert "ignore_errors dropped DataLossError" in caplog.text


def test_records_keep_their_origin(tmp_path):
    path = write(tmp_path / "f", frame(fl.serialize_example({}), b"junk"))
    records = D.from_tensors(path).interleave(fl.TFRecordDataset, executor="process")
    with pytest.raises(fl.ParseError) as caught:
        list(records.parse_example({"n": fl.VarLenFeature("int64")}))
    assert (caught.value.path, caught.value.record) == (path, 1)
    with pytest.raises(fl.WorkerError, match=r"b'junk' \(record 1 of .*exited with status 3"):
        list(records.map(lambda record: record == b"junk" and os._exit(3), executor="process"))


def test_a_changed_child_and_a_missing_file_are_no_elements(tmp_path):
    path = write(tmp_path / "f", b"a\nb\n")
    dataset = (
        D.from_tensors(path).interleave(fl.TextLineDataset, executor="process").ignore_errors()
    )
    iterator = iter(dataset)
    next(iterator)
    state = iterator.state_dict()
    write(tmp_path / "f", b"a\nb\nc\n")
    with pytest.raises(fl.StateError, match="has changed"):
        iter(dataset).load_state_dict(state)
    os.remove(path)
    with pytest.raises(FileNotFoundError):
        list(dataset)


def test_a_child_that_cannot_be_replayed_has_no_state_and_is_not_read_twice():
    def numbers():
        yield from range(100_000)
        os._exit(1)

    iterator = iter(D.range(1).interleave(lambda _: D.from_generator(numbers), executor="process"))
    next(iterator)
    with pytest.raises(fl.StateError, match="replayable=True"):
        iterator.state_dict()
    with pytest.raises(fl.WorkerError, match="cannot be replayed"):
        list(iterator)


def test_what_cannot_be_pickled_is_named_and_is_no_element():
    lock = threading.Lock()
    with pytest.raises(TypeError, match="map: the function cannot be pickled"):
        list(D.range(3).map(lambda n: lock and n, executor="process").ignore_errors())
    results = D.range(50).map(lambda n: threading.Lock() if n == 37 else n, executor="process")
    iterator = iter(results.ignore_errors())
    assert values(iterator, 37) == list(range(37))
    with pytest.raises(TypeError, match="the element 37 or its result cannot be pickled"):
        next(iterator)
    inside = D.range(50).map(lambda n: threading.Lock() if n == 37 else n)
    iterator = iter(D.range(1).interleave(lambda _: inside, executor="process"))
    assert values(iterator, 37) == list(range(37))
    with pytest.raises(TypeError, match="element 37 of the dataset of input 0, 0, cannot be pick"):
        next(iterator)
    with pytest.raises(ValueError, match="'thread', 'process' or 'ray'"):
        D.range(3).map(abs, executor="fork")


def test_a_module_that_workers_cannot_import_is_sent_along(monkeypatch):
    module = types.ModuleType("made_in_a_notebook")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec("class Box:\n    size = 2\ndef double(n): return n * Box.size, Box()", vars(module))
    [(number, box)] = D.range(4, 5).map(module.double, executor="process")
    assert (number, type(box)) == (8, module.Box)


def test_a_script_needs_no_main_guard_and_runs_once(tmp_path):
    script = write(
        tmp_path / "train.py",
        b"import feedline as fl\n"
        b"print('top', flush=True)\n"
        b"class Scale:\n    by = 3\n"
        b"def scale(n):\n    print(end='call ')\n    return n * Scale.by\n"
        b"print(*fl.Dataset.range(2).map(lambda n: scale(n), executor='process'))\n",
    )
    code = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
    assert run_python(code, script).split() == ["top", "call", "call", "0", "3"]


def test_workers_have_the_consumers_surroundings_and_their_own_randomness(tmp_path, monkeypatch):
    list(pids().take(1))  # the launcher is older than what follows
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEEDLINE_PROBE", "new")
    looks = D.range(1).map(
        lambda _: (os.getcwd(), os.environ["FEEDLINE_PROBE"], np.random.rand()), executor="process"
    )
    [first], [second] = looks, looks
    assert first[:2] == second[:2] == (str(tmp_path), "new")
    assert first[2] != second[2]


def test_large_arrays_do_not_pass_through_the_socket(monkeypatch):
    received, recv = [], socket.socket.recv
    monkeypatch.setattr(
        socket.socket, "recv", lambda *args: received.append(recv(*args)) or received[-1]
    )
    arrays = list(D.range(10).map(lambda n: np.full(1 << 20, n, np.uint8), executor="process"))
    assert [array.mean() for array in arrays] == list(range(10))
    assert 0 < sum(map(len, received)) < 20_000


def test_passes_share_their_workers_and_work_in_flight_is_bounded(tmp_path):
    assert len(set(values(pids().take(20).repeat(10)))) <= 4
    endless = D.counter().map(
        lambda n: (tmp_path / str(n)).touch() or np.zeros(1 << 20), 2, executor="process"
    )
    with iter(endless) as iterator:
        values(iterator, 3)
    assert len(os.listdir(tmp_path)) < 12


@on_linux
@pytest.mark.parametrize("ending", ["end", "close", "drop"])
def test_workers_and_files_end_with_the_iterator(ending):
    list(pids().take(1))
    files, iterator = len(os.listdir("/proc/self/fd")), iter(pids())
    workers = set(values(iterator, 100))
    assert all(map(exists, workers - {os.getpid()}))
    {"end": lambda it: list(it), "close": fl.Iterator.close, "drop": bool}[ending](iterator)
    if ending == "drop":
        del iterator
    assert not any(map(exists, workers))
    assert len(os.listdir("/proc/self/fd")) <= files  # the collector may close older ones


STUCK = """
    import json, os, signal, numpy as np, feedline as fl

    # A background job inherits SIGINT as ignored, and Python then installs no handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def work(n):
        if n:
            print(json.dumps([os.getpid(), os.getppid()]), flush=True)
            sum(range(1 << 60))  # which never lets go of the GIL
        return np.zeros(1 << 20)

    try:
        list(fl.Dataset.range(2).map(work, 1, executor="process"))
    except KeyboardInterrupt:
        pass
"""


@pytest.mark.skipif(not hasattr(os, "pidfd_open"), reason="this Python has no pidfd_open")
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_nothing_outlives_the_consumer(stop):
    with start_python(STUCK) as process, contextlib.ExitStack() as stack:
        stack.callback(process.kill)
        worker, launcher = json.loads(process.stdout.readline())
        with open(f"/proc/{worker}/maps") as maps:
            shared = [line for line in maps if line.split()[1] == "rw-s"]
        assert shared and all(line.endswith("(deleted)\n") for line in shared)
        ends = [os.pidfd_open(pid) for pid in (worker, launcher)]
        process.send_signal(stop)
        for end in ends:
            stack.callback(os.close, end)
            assert select.select([end], [], [], PATIENCE)[0]
        assert process.stderr.read() == ""


def test_a_killed_launcher_is_replaced():
    code = """
        import os, feedline as fl
        parents = fl.Dataset.range(1).map(lambda _: os.getppid(), executor="process")
        [first] = parents
        os.kill(first, 9)
        print(list(parents) != [first])
    """
    assert run_python(code) == "True\n"


def test_a_forked_child_has_its_own_workers_and_leaves_its_parents_alone():
    code = """
        import os, warnings, feedline as fl
        warnings.filterwarnings("ignore", ".*multi-threaded")  # of a fork, from Python 3.12 on
        doubles = fl.Dataset.range(2000).map(lambda n: 2 * n, 2, executor="process")
        iterator = iter(doubles)
        next(iterator)
        if not (pid := os.fork()):
            del iterator
            os._exit(int(sum(doubles) != 3998000))
        print(os.waitpid(pid, 0)[1], sum(iterator))
    """
    assert run_python(code) == "0 3998000\n"


def test_the_executor_changes_no_cache(tmp_path, caplog):
    for executor in ("process", "thread"):
        squares = D.range(4).map(np.square, executor=executor).cache(tmp_path / "cache")
        assert values(squares) == [0, 1, 4, 9]
    assert caplog.text == ""
