"""Scopes: how a subtree of cursors, and the work that it has begun, is told to stop."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

from feedline.runtime.threads import Runtime, Stopped, TaskQueue

_Result = TypeVar("_Result")
_Kept = TypeVar("_Kept")


class Scope:
    """The lifetime of a subtree of cursors. Stopping it stops the scopes inside it.

    Attributes:
        runtime: The threads of the whole tree, which end when the root scope stops.
    """

    def __init__(self, parent: Scope | None = None, max_threads: int | None = None) -> None:
        self.stopped = False
        self.runtime: Runtime = parent.runtime if parent else Runtime(max_threads)
        self._parent = parent
        self._listeners: set[Callable[[], object]] = set()
        if parent:
            parent.on_stop(self.stop)
        else:
            self._kept: dict[Hashable, Any] = {}
            self._keeping = threading.Lock()

    def on_stop(self, listener: Callable[[], object]) -> None:
        """Calls `listener` when the scope stops. It must not block, and may be called twice."""
        self._listeners.add(listener)
        if self.stopped:
            listener()

    def check(self) -> None:
        """Raises `Stopped` if the scope has stopped. A loop that can run long calls this."""
        if self.stopped:
            raise Stopped

    def stop(self) -> None:
        """Stops this scope and those inside it, with no lock: the garbage collector may call it."""
        self.stopped = True
        if self._parent:
            self._parent._listeners.discard(self.stop)
        for listener in list(self._listeners):
            listener()
        self._listeners.clear()
        if not self._parent:
            self.runtime.stop()

    def submit(self, queue: TaskQueue | None, work: Callable[[], _Result]) -> Future[_Result]:
        """Runs `work` on the queue unless the scope stops first; or at once, without a thread."""
        future: Future[_Result] = Future()

        def task() -> None:
            try:
                self.check()
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

        if not (queue and queue.submit(task)):
            task()
        return future

    def keep(self, key: Hashable, make: Callable[[Scope], _Kept]) -> _Kept:
        """The object that the whole tree shares under `key`. `join` closes it."""
        if self._parent:
            return self._parent.keep(key, make)
        with self._keeping:
            self.check()
            if key not in self._kept:
                self._kept[key] = make(self)
            kept: _Kept = self._kept[key]
            return kept

    def join(self) -> None:
        """For a root scope that has stopped: waits for its threads, and closes what it kept."""
        try:
            self.runtime.join()
        finally:
            while self._kept:
                self._kept.popitem()[1].close()
