"""Threads, and the signal that ends them."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, Final, TypeVar

AUTOTUNE: Final = -1
"""Lets feedline choose a number of workers or a buffer's size."""

# How far one operator may run ahead of its consumer, unless the options say.
BUFFER_BYTES = 32 << 20
# A thread that is stuck in a user's function is left behind after this long.
_JOIN_SECONDS = 2.0

_Result = TypeVar("_Result")
_Kept = TypeVar("_Kept")


class Stopped(BaseException):
    """Unwinds work whose scope has stopped. It never reaches a user."""


class Scope:
    """The lifetime of a subtree of cursors. Stopping it stops the scopes inside it."""

    def __init__(self, parent: Scope | None = None, max_threads: int | None = None) -> None:
        self.stopped = False
        self._parent = parent
        self._listeners: set[Callable[[], object]] = set()
        self._threads: set[threading.Thread] = parent._threads if parent else set()
        self._max_threads: int = parent._max_threads if parent else max_threads or sys.maxsize
        self._spawning: threading.Lock = parent._spawning if parent else threading.Lock()
        self._kept: dict[Hashable, Any] = {}
        if parent:
            parent.on_stop(self.stop)

    def on_stop(self, listener: Callable[[], object]) -> None:
        """`listener` must not block, and may be called twice."""
        self._listeners.add(listener)
        if self.stopped:
            listener()

    def check(self) -> None:
        if self.stopped:
            raise Stopped

    def stop(self) -> None:
        """Takes no lock, because the garbage collector may call it from anywhere."""
        self.stopped = True
        if self._parent:
            self._parent._listeners.discard(self.stop)
        for listener in list(self._listeners):
            listener()
        self._listeners.clear()

    def spawn(self, name: str, work: Callable[[], None]) -> bool:
        """Starts a thread, unless the whole tree has its most; the caller then does the work."""
        with self._spawning:
            self._threads.difference_update([t for t in list(self._threads) if not t.is_alive()])
            if len(self._threads) >= self._max_threads:
                return False
            thread = threading.Thread(target=work, name=f"feedline-{name}", daemon=True)
            thread.start()
            self._threads.add(thread)
            return True

    def keep(self, key: Hashable, make: Callable[[Scope], _Kept]) -> _Kept:
        """What the whole tree shares under `key`: made from its root, and closed by `join`."""
        if self._parent:
            return self._parent.keep(key, make)
        with self._spawning:
            self.check()
            if key not in self._kept:
                self._kept[key] = make(self)
            kept: _Kept = self._kept[key]
            return kept

    def join(self) -> None:
        """After `stop`, waits for the threads of the whole tree, and closes what it kept."""
        try:
            self._join_threads()
        finally:
            while self._kept:
                self._kept.popitem()[1].close()

    def _join_threads(self) -> None:
        if threading.current_thread() in self._threads:
            return
        deadline = time.monotonic() + _JOIN_SECONDS
        while self._threads:
            # A new thread may run the garbage collector, and so this, before it is listed.
            if (thread := self._threads.pop()) is not threading.current_thread():
                thread.join(max(0.0, deadline - time.monotonic()))


class Pool:
    """Up to `size` threads, started as they are needed. Its tasks must not wait on each other.

    The standard library's pool is joined without a limit at exit, where a stuck function would
    hang the interpreter.
    """

    def __init__(self, scope: Scope, size: int, name: str) -> None:
        self._scope = scope
        self._name = name
        self._unstarted = self._size = size
        self._idle = threading.Semaphore(0)
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        scope.on_stop(partial(self._tasks.put, None))

    def submit(self, work: Callable[[], _Result]) -> Future[_Result]:
        future: Future[_Result] = Future()
        if self._unstarted and not self._idle.acquire(blocking=False):
            self._unstarted -= self._scope.spawn(self._name, self._serve)
        if self._unstarted == self._size:
            future.set_result(work())
            return future
        self._tasks.put((future, work))
        # After the put: a task that is queued behind the stop signal would never finish.
        self._scope.check()
        return future

    def _serve(self) -> None:
        while task := self._tasks.get():
            try:
                self._scope.check()
                task[0].set_result(task[1]())
            except BaseException as error:
                task[0].set_exception(error)
            del task
            if self._unstarted:
                self._idle.release()
        self._tasks.put(None)
