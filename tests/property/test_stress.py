"""The checks of `make soak` and `make scale` pass on a short run, and each of them can fail."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from common import PATIENCE

TESTS = Path(__file__).parents[1]

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]


def run(program, arguments, sabotage=""):
    """Runs a program of `stress/` after some sabotage. Returns its status and all that it wrote."""
    code = f"import feedline as fl, {program}\n{textwrap.dedent(sabotage)}\n{program}.main()"
    path = [str(TESTS / "support"), str(TESTS.parent / "stress"), os.environ.get("PYTHONPATH")]
    ended = subprocess.run(
        [sys.executable, "-c", code, *arguments.split()],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, path))},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    return ended.returncode, ended.stdout + ended.stderr


def test_a_short_soak_passes():
    status, output = run("soak", "--seed 84 --rounds 1")
    assert status == 0, output
    assert output.startswith("seed 84\n")
    assert " kills" in output


def test_the_soak_notices_each_kind_of_leak():
    sabotage = """
        import mmap, os, subprocess, threading
        kept = []
        def leak(*_):
            threading.Thread(target=threading.Event().wait, daemon=True).start()
            kept.append(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
            kept.append((b"x" * 40_000_000, [[] for _ in range(5000)], mmap.mmap(-1, 1)))
            return 0
        soak.play_round = leak
    """
    status, output = run("soak", "--rounds 5", sabotage)
    assert (status, output.splitlines()[-1]) == (
        1,
        "These did not stay flat: memory, MB; malloc in use, MB; Python allocations; threads; "
        "file descriptors; child processes; shared mappings",
    )


def test_the_soak_notices_an_element_that_a_restore_repeats():
    sabotage = """
        take_state, first = fl.Iterator.state_dict, {}
        fl.Iterator.state_dict = lambda self: first.setdefault("state", take_state(self))
    """
    status, output = run("soak", "--seed 84 --rounds 1", sabotage)
    assert status == 1
    assert "Failure: after a restore" in output
    assert "--seed 84 --rounds 1" in output


def test_the_soak_notices_an_element_that_a_killed_consumer_loses():
    sabotage = """
        import sys, trials
        trials.CONSUMER = [sys.executable, "-c", '''if True:
            import consumer, feedline as fl
            load = fl.Iterator.load_state_dict
            fl.Iterator.load_state_dict = lambda self, state: (load(self, state), next(self))
            consumer.main()
        ''']
    """
    status, output = run("soak", "--seed 84 --rounds 1", sabotage)
    assert status == 1
    assert "Failure: after a kill" in output


def test_a_small_scale_run_passes():
    status, output = run("scale", "shuffle --shrink 1000")
    assert status == 0, output
    assert "| shuffle: 16-byte records | 10,000 |" in output


def test_the_scale_run_notices_quadratic_time_and_a_copy():
    sabotage = """
        scale.measure_steps = lambda job, size: [scale.Cost(size, (size / 1e6) ** 2, size / 5e3)]
    """
    status, output = run("scale", "shuffle", sabotage)
    assert status == 1
    assert "10 times the job took 100 times as long" in output
    assert "size 10,000,000 took 2000 MB, over" in output
