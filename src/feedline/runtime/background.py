"""Threads that live for one piece of work on files, and waiting for any thread."""

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

# Python misses a Ctrl-C that comes just as it begins to wait, until the wait ends.
_WAKE_SECONDS = 0.5

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def result_of(future: Future[_Result]) -> _Result:
    wait_for(future)
    return future.result()


def wait_for(future: Future[Any]) -> None:
    while not future.done():
        with contextlib.suppress(TimeoutError):
            future.exception(_WAKE_SECONDS)


def next_in(queue: SimpleQueue[_Item]) -> _Item:
    while True:
        try:
            return queue.get(timeout=_WAKE_SECONDS)
        except Empty:
            continue


def concurrently(
    work: Callable[[_Item], _Result], items: Sequence[_Item], threads: int, patient: bool = False
) -> list[_Result]:
    """`work` on each item, on up to so many threads.

    If `patient`, even Ctrl-C waits for the items that have begun.
    """
    if min(threads, len(items)) < 2:
        return list(map(work, items))
    results: list[Any] = [None] * len(items)
    waiting = list(range(len(items)))[::-1]

    def serve() -> None:
        try:
            while True:
                try:
                    at = waiting.pop()
                except IndexError:
                    return
                results[at] = work(items[at])
        finally:
            waiting.clear()  # after a failure, the others stop too

    servers: list[Future[None]] = []
    try:
        servers.extend(in_background(serve) for _ in items[:threads])
        for server in servers:
            wait_for(server)
    finally:
        waiting.clear()
        for server in servers if patient else ():
            wait_for(server)
    for server in servers:
        server.result()
    return results


def in_background(work: Callable[[], _Result]) -> Future[_Result]:
    """On a daemon thread, so that a stalled request cannot hang the interpreter's exit."""
    future: Future[_Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="feedline-io", daemon=True).start()
    return future
