"""The command line where a real process matters: pipes, terminals, locales and signals."""

import contextlib
import os
import pty
import signal
import sys

import pytest
from command_line import examples, run, snapshot, start, write_records
from common import PATIENCE, run_python, start_python

import feedline as fl
from feedline.cli import main


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def finish(process):
    with process:
        out, err = process.communicate(timeout=PATIENCE)
    return process.returncode, out, err


def test_a_reader_that_leaves_ends_it_quietly():
    write_records("a", [b"x" * 1000] * 1000)
    process = start("head", "a", "-n", 1000, "--json")
    assert process.stdout.readline().startswith(b'"xxx')
    process.stdout.close()
    with process:
        assert (process.stderr.read(), process.wait(PATIENCE)) == (b"", 128 + signal.SIGPIPE)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it needs /dev/full")
def test_an_output_that_is_full():
    with open("/dev/full", "wb") as full:
        status, _, err = finish(start("count", write_records("a", []), "--json", stdout=full))
    assert (status, err) == (2, b"feedline: cannot write the output: No space left on device\n")


def test_an_ascii_locale_prints_code_that_still_pastes():
    path = write_records("données", [fl.serialize_example({"größe ✓": 1})])
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": ""}
    status, out, err = finish(start("inspect", path, env=env))
    assert (status, err) == (0, b"")
    exec(out.decode("ascii").rpartition("\n\n")[2], names := {"fl": fl})
    assert list(names["features"]) == ["größe ✓"]


@contextlib.contextmanager
def terminal(monkeypatch, stream):
    """Gives a function that returns all that was shown."""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    screen, device = pty.openpty()
    with open(screen, "rb", 0) as shown, open(device, "w", encoding="utf-8") as file:

        def read():
            print("\0", file=file, flush=True)
            data = b""
            while b"\0" not in data:
                data += shown.read(1 << 16)
            return data.decode()

        with monkeypatch.context() as patch:
            patch.setattr(sys, stream, file)
            yield read


def test_tables_are_drawn_on_a_terminal_without_markup(monkeypatch):
    write_records("a", [fl.serialize_example({"[/red]:smile:\x1b[2J": "[bold]x"})])
    with terminal(monkeypatch, "stdout") as read:
        for command in ("inspect", "head"):
            assert main([command, "a"]) == 0
            shown = read()
            assert "│ [/red]:smile:\\x1b[2J │" in shown and "\x1b[2J" not in shown
        assert "'[bold]x'" in shown
    assert "│" not in run("inspect", "a").out


def test_progress_shows_only_on_a_terminal(monkeypatch):
    monkeypatch.setattr("feedline.sinks.progress._QUIET_SECONDS", 0)
    write_records("a", examples(3))
    assert run("verify", "a").err == ""
    with terminal(monkeypatch, "stderr") as read:
        assert main(["verify", "a"]) == 0
        assert "Verifying records" in read()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["interrupt", "kill"])
def test_a_signal_ends_a_conversion_and_leaves_nothing(number):
    write_records("a", examples(3))
    before = snapshot()
    code = """
        import signal, sys, threading
        from feedline.cli import main
        from feedline.formats.records.shard_writer import ShardWriter

        def stall(*arguments):
            print("writing", flush=True)
            while True:
                threading.Event().wait(0.1)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        ShardWriter.write = stall
        sys.exit(main(["convert", "a", "new/b@2"]))
    """
    process = start_python(code)
    assert process.stdout.readline() == "writing\n"
    assert len(os.listdir("new")) == 2
    process.send_signal(number)
    assert finish(process) == (128 + number, "", "")
    assert snapshot() == before


def test_counting_loads_nothing_heavy():
    write_records("a", examples(3))
    code = """
        import sys
        from feedline.cli import main

        main(["count", "a"])
        heavy = {"rich", "PIL", "fsspec", "orjson", "ml_dtypes", "optree", "feedline.checkpoint"}
        print(*heavy & set(sys.modules))
    """
    assert run_python(code) == "3\n\n"
