"""Work on files outside any iteration, and waiting for a thread without missing Ctrl-C."""

import contextlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from feedline.runtime.scope import Scope

# Python misses a Ctrl-C that comes just as it begins to wait, until the wait ends.
_WAKE_SECONDS = 0.5

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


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
    """The results of `work` on each item, computed on up to so many threads.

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
    """Runs `work` on a runtime of its own, whose thread ends with it."""
    runtime = (scope := Scope()).runtime
    try:
        return scope.submit(runtime.queue(1), work)
    finally:
        runtime.stop()
