"""Sharing one large task with the threads that its queue has to spare."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from feedline.runtime.scope import Scope
from feedline.runtime.threads import TaskQueue

Part = Callable[[], object]


class WorkSharing:
    """Runs the parts of a task on the calling thread, and on any threads that become free.

    The caller never waits for a helper that has not begun, so a full queue cannot deadlock.
    Without a queue, the caller does all the work.

    Attributes:
        threads: The most threads that can work on one task.
    """

    def __init__(
        self,
        scope: Scope | None = None,
        queue: TaskQueue | None = None,
        threads: int = 1,
        timed: Callable[[Part], Any] = lambda part: part(),
    ) -> None:
        """A helper makes its call through `timed`, so that its time counts for the right stage."""
        self.threads = threads
        self._scope = scope
        self._queue = queue
        self._timed = timed

    def run(self, parts: Iterable[Part]) -> None:
        """Returns when all parts are done, or raises the first error once none is running."""
        work = _SharedWork(parts, self._scope)
        try:
            for _ in range(min(self.threads, len(work.waiting)) - 1):
                if not (self._queue and self._queue.submit(partial(self._timed, work.help))):
                    break
            work.help()
        finally:
            work.finish()


class _SharedWork:
    def __init__(self, parts: Iterable[Part], scope: Scope | None) -> None:
        self.waiting = deque(parts)
        self._scope = scope
        self._changed = threading.Condition()
        self._running = 0
        self._errors: list[BaseException] = []

    def help(self) -> None:
        while part := self._take():
            try:
                if self._scope:
                    self._scope.check()
                part()
            except BaseException as error:
                self._errors.append(error)
            finally:
                del part  # which would keep the task's outputs alive
                with self._changed:
                    self._running -= 1
                    self._changed.notify()

    def finish(self) -> None:
        with self._changed:
            self.waiting.clear()
            self._changed.wait_for(lambda: not self._running)
        if self._errors:
            raise self._errors.pop(0)

    def _take(self) -> Part | None:
        with self._changed:
            if self._errors or not self.waiting:
                return None
            self._running += 1
            return self.waiting.popleft()
