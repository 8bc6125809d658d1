"""The runtime, which starts every thread of feedline, and the queues that hand it work.

An operator submits tasks to a `TaskQueue` of its own. Queues that size themselves share one of two
pools, so threads follow the cores and not the number of operators. A queue with tasks always has a
thread, even if its pool is full. So a task may wait for another queue's, and a user's function that
blocks in one stage cannot stall another.
"""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from queue import Empty, SimpleQueue
from typing import TypeAlias

from feedline.runtime.cores import usable_cores

# A task must not raise.
Task: TypeAlias = Callable[[], object]

# A thread that is stuck in a user's function is left behind after this long.
_JOIN_SECONDS = 2.0
# A thread ends if it has had no task for this long.
_IDLE_SECONDS = 2.0
_FEWEST_STORAGE_THREADS = 64


class Stopped(BaseException):
    """Unwinds work that has been told to stop. It never reaches a user."""


@dataclass(eq=False)
class Pool:
    """A number of threads that several queues share."""

    size: int
    running: int = 0
    # The queues that have tasks waiting, in the order of their turns.
    waiting: dict[TaskQueue, None] = field(default_factory=dict)


class Runtime:
    """The threads of one iteration, or of one piece of work on files.

    They start as they are needed, serve any queue, and end when idle or stopped. They are daemons,
    since the standard library's pool waits at exit for a function that may be stuck.
    """

    def __init__(self, max_threads: int | None = None) -> None:
        self.is_capped = max_threads is not None
        self._max_threads = sys.maxsize if max_threads is None else max_threads
        self._stopped = False
        self._lock = threading.Lock()
        self._threads: set[threading.Thread] = set()
        self._idle = 0
        self._inbox: SimpleQueue[tuple[TaskQueue, Task] | None] = SimpleQueue()

    @cached_property
    def cpu(self) -> Pool:
        """The pool for work that computes."""
        return Pool(usable_cores())

    @cached_property
    def storage(self) -> Pool:
        """The pool for work that may wait for a disk or a server."""
        return Pool(max(_FEWEST_STORAGE_THREADS, 2 * self.cpu.size))

    def queue(self, limit: int, pool: Pool | None = None) -> TaskQueue:
        """A queue that runs up to `limit` tasks at once; fewer while its `pool` is full."""
        return TaskQueue(self, limit, pool or Pool(sys.maxsize))

    def stop(self) -> None:
        """Lets the threads end after the submitted tasks.

        It takes no lock, because the garbage collector may call it from anywhere.
        """
        self._stopped = True
        self._inbox.put(None)

    def join(self) -> None:
        """After `stop`, waits a short time for the threads, unless one of them is the caller."""
        if threading.current_thread() in self._threads:
            return
        deadline = time.monotonic() + _JOIN_SECONDS
        while self._threads:
            # A new thread may run the garbage collector, and so this, before it is listed.
            if (thread := self._threads.pop()) is not threading.current_thread():
                thread.join(max(0.0, deadline - time.monotonic()))

    def _dispatch(self, queue: TaskQueue, task: Task) -> bool:
        """Gives the task to an idle or a new thread, if there is one. The caller has the lock."""
        if self._idle:
            self._idle -= 1
            self._inbox.put((queue, task))
        elif len(self._threads) < self._max_threads:
            job = [(queue, task)]  # which the thread empties, so that it does not keep the task
            thread = threading.Thread(target=self._serve, args=[job], name="feedline", daemon=True)
            thread.start()
            self._threads.add(thread)
        else:
            return False
        queue._count(1)
        return True

    def _serve(self, first: list[tuple[TaskQueue, Task]]) -> None:
        job: tuple[TaskQueue, Task] | None = first.pop()
        while job:
            queue, task = job
            task()
            del job, task
            with self._lock:
                queue._count(-1)
                job = queue._next_job()
                self._idle += job is None
            del queue
            job = job or self._wait_for_job()

    def _wait_for_job(self) -> tuple[TaskQueue, Task] | None:
        """An idle thread's next job, or None if the thread is to end."""
        while True:
            try:
                if not (job := self._inbox.get(timeout=_IDLE_SECONDS)):
                    self._inbox.put(None)  # for the next thread
                return job
            except Empty:
                with self._lock:
                    if self._idle:  # or else a job for this thread is in the inbox by now
                        self._idle -= 1
                        self._threads.discard(threading.current_thread())
                        return None


class TaskQueue:
    """One operator's tasks, which begin in the order that they were submitted."""

    def __init__(self, runtime: Runtime, limit: int, pool: Pool) -> None:
        self._runtime = runtime
        self._limit = limit
        self._pool = pool
        self._running = 0
        self._waiting: deque[Task] = deque()

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def submit(self, task: Task) -> bool:
        """Queues a task. Returns False if `max_threads` leaves no thread; the caller runs it."""
        runtime = self._runtime
        if runtime._stopped:
            raise Stopped
        with runtime._lock:
            if self._waiting or not (self._has_room() and runtime._dispatch(self, task)):
                if not self._running:
                    return False
                self._waiting.append(task)
                self._pool.waiting[self] = None
        if runtime._stopped:  # a task that is behind the stop signal would never run
            raise Stopped
        return True

    def widen(self, change: int) -> None:
        """Adds a thread to the queue and its pool, or takes it back, for a task that keeps one."""
        with self._runtime._lock:
            self._limit += change
            self._pool.size += change
            can_start = self._waiting and self._has_room() and not self._runtime._stopped
            if can_start and self._runtime._dispatch(self, self._waiting[0]):
                self._take()

    def _has_room(self) -> bool:
        pool = self._pool
        return not self._running or (self._running < self._limit and pool.running < pool.size)

    def _count(self, change: int) -> None:
        self._running += change
        self._pool.running += change

    def _take(self) -> Task:
        """The first waiting task. The queue then goes to the back of its pool's turns."""
        task = self._waiting.popleft()
        del self._pool.waiting[self]
        if self._waiting:
            self._pool.waiting[self] = None
        return task

    def _next_job(self) -> tuple[TaskQueue, Task] | None:
        """What a thread that has finished one of this queue's tasks does next."""
        starved = self._waiting and not self._running
        for queue in [self] if starved else self._pool.waiting:
            if queue._has_room():
                queue._count(1)
                return queue, queue._take()
        return None
