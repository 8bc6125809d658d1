"""Very many file sources that are open at once, as a rank's lanes are."""

import gzip
import os
import random

import pytest
from common import run_python, write
from stores import Server

import feedline as fl
from feedline.io.passes import PassFiles
from feedline.io.stores.local import LocalStore


def test_idle_files_hold_no_descriptors(tmp_path):
    for number in range(300):
        write(tmp_path / f"{number}.gz", gzip.compress(b"%d\n" % number * 3))
    code = """
        import resource, sys, threading
        import feedline as fl
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        lines = fl.TextLineDataset(sys.argv[1])
        iterator = iter(fl.Dataset.zip(*[lines.part(300, n, seed=0).repeat() for n in range(300)]))
        print(len(set(next(iterator))), threading.active_count())
    """
    assert run_python(code, tmp_path / "*") == "300 1\n"


def test_a_file_that_was_replaced_while_it_was_idle_is_noticed(tmp_path):
    path = write(tmp_path / "a", (b"a" * 999 + b"\n") * 200)
    iterator = iter(fl.Dataset.zip(*[fl.TextLineDataset(path)] * 130))
    next(iterator)
    os.replace(write(tmp_path / "b", (b"b" * 999 + b"\n") * 200), path)
    with pytest.raises(OSError, match="changed while it was being read"):
        for lines in iterator:
            assert set(lines) == {b"a" * 999}


def test_little_of_a_remote_file_is_fetched_ahead(tmp_path):
    data = random.Random(0).randbytes(1 << 20).hex().replace("00", "\n").encode()
    write(tmp_path / "a.gz", gzip.compress(data, 1))
    options = {"server": (server := Server())}
    lines = fl.TextLineDataset(f"watched://{tmp_path}/a.gz", storage_options=options).part(1, 0)
    assert len(next(iter(fl.Dataset.zip(*[lines] * 130)))) == 130
    assert server.requests == [(0, 256 << 10)] * 130


def test_lanes_look_at_their_files_once(tmp_path, monkeypatch):
    for number in range(40):
        write(
            tmp_path / f"{number}.gz", gzip.compress(random.Random(0).randbytes(200).hex().encode())
        )
    looks, status, entries = [], LocalStore.status, LocalStore.entries
    monkeypatch.setattr(LocalStore, "status", lambda *given: looks.append(1) or status(*given))
    monkeypatch.setattr(LocalStore, "entries", lambda *given: looks.append(40) or entries(*given))
    with PassFiles():
        lanes = [fl.TextLineDataset(tmp_path / "*").part(40, n, 0).repeat() for n in range(40)]
    assert len(list(fl.Dataset.zip(*lanes).take(3))) == 3
    assert sum(looks) <= 6 * 40
