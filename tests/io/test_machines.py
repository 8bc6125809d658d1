"""Folders that several machines share, and networks that fail under a generator."""

import fcntl
import os
import socket
import urllib.error

import pytest

import feedline as fl


def test_another_machines_unfinished_cache_is_left_alone(tmp_path, monkeypatch, caplog):
    def cached():
        return fl.Dataset.range(2_000_000).batch(100_000).cache(tmp_path)

    first = iter(cached())
    next(first)
    [run] = tmp_path.iterdir()
    with monkeypatch.context() as elsewhere:
        # On a network file system, another machine gets every lock.
        elsewhere.setattr(fcntl, "flock", lambda *_: None)
        elsewhere.setattr(socket, "gethostname", lambda: "another")
        next(iter(cached()))
        assert run.exists() and not caplog.text
        for path in (run, *run.rglob("*")):
            os.utime(path, (1, 1))
        next(iter(cached()))
        assert run.exists() and "unfinished save from another machine" in caplog.text
    assert len(list(first)) == 19
    assert len(fl.Dataset.load(tmp_path)) == 20


class ReadTimeout(Exception):
    """Named as the errors of requests and httpx are, which have other bases than Python's."""


FAILURES = [
    ConnectionResetError(),
    TimeoutError(),
    ReadTimeout(),
    urllib.error.URLError(TimeoutError()),
]


@pytest.mark.parametrize("failure", FAILURES, ids=repr)
@pytest.mark.parametrize(
    "arrange",
    [
        lambda rows: rows.ignore_errors(),
        lambda rows: rows.batch(8).ignore_errors().unbatch(),
        lambda rows: rows.shard(1, 0).prefetch(4).ignore_errors(),
        lambda rows: fl.Dataset.range(1).interleave(lambda _: rows, 2, 1, 2).ignore_errors(),
    ],
)
def test_a_generators_io_failure_is_no_element(failure, arrange):
    left = [failure]

    def rows():
        for n in range(40):
            if n == 10 and left:
                raise left.pop()
            yield n

    iterator, seen = iter(arrange(fl.Dataset.from_generator(rows, replayable=True))), []
    with pytest.raises(type(failure)):
        seen.extend(iterator)
    assert [*seen, *iterator] == list(range(40))


def test_a_generator_that_cannot_go_back_says_so_after_an_io_failure():
    def rows():
        yield 0
        raise ConnectionError

    iterator = iter(fl.Dataset.from_generator(rows).ignore_errors())
    assert next(iterator) == 0
    with pytest.raises(ConnectionError):
        next(iterator)
    with pytest.raises(fl.StateError, match="cannot go back"):
        next(iterator)
