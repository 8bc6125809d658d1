"""An interleave's children, made and read in workers.

A worker keeps each child's cursor open between calls. Every reply has its mark, from which a
replacement opens it again.
"""

from __future__ import annotations

import sys
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from feedline.engine.cursors.cursor import Cursor
from feedline.engine.cursors.sizing import BlockSizer
from feedline.engine.data.block import Block, concatenate
from feedline.engine.execute.cursor_tree import root_scope
from feedline.engine.plan.capabilities import Files
from feedline.engine.plan.context import FilesOpened, Loss, OpenContext, Status
from feedline.engine.plan.node import NOT_STORED, Plan, Source, node
from feedline.engine.plan.traits import Work
from feedline.engine.state.marks import Mark, refusal, to_json
from feedline.errors import StateError, WorkerError
from feedline.executors import TASK_SECONDS
from feedline.executors.capacity import capacity_of
from feedline.executors.connection import WorkerDied
from feedline.executors.mapping import lost
from feedline.executors.service import HostedObject
from feedline.executors.wire import Unsendable
from feedline.executors.worker_pool import ATTEMPTS, RemoteObject, Worker, WorkerPool
from feedline.ops.combine.children import Child, ChildReader, Reading
from feedline.runtime.cores import AUTOTUNE
from feedline.runtime.scope import Scope

if TYPE_CHECKING:
    from feedline.ops.combine.interleave import Interleave, Parallelism


class ChildWorkers:
    """The workers of one node's children. A child goes to the one that has the fewest."""

    def __init__(
        self, plan: Plan, function: Callable[..., Any], executor: str, count: int, scope: Scope
    ) -> None:
        self._pool = pool = WorkerPool.of(executor, scope)
        self.function = pool.remote_object(plan, function, f"{plan.label}: the function")
        self.count = count
        self._children_of: dict[Worker, weakref.WeakSet[Cursor]] = {
            pool.borrow(): weakref.WeakSet() for _ in range(self.count)
        }

    @staticmethod
    def of(plan: Interleave, parallelism: Parallelism, scope: Scope) -> ChildWorkers:
        executor, wanted = parallelism.executor, parallelism.workers
        count = min(capacity_of(executor) if wanted == AUTOTUNE else wanted, plan.cycle_length)
        return ChildWorkers(plan, plan.make_child, executor, count, scope)

    def host(self, child: Child, reply_bytes: int) -> _RemoteChild:
        """The node that opens the child in a worker."""
        worker = min(self._children_of, key=lambda worker: len(self._children_of[worker]))
        return _RemoteChild(child, worker, self.function, self._children_of[worker], reply_bytes)

    def read(self, child: Child, context: OpenContext, mark: Mark, reading: Reading) -> ChildReader:
        plan = self.host(child, reading.max_bytes // 4)
        return _RemoteReader(lambda _: plan, context, mark, reading._replace(limit=AUTOTUNE))

    def close(self) -> None:
        while self._children_of:
            self._pool.give_back(self._children_of.popitem()[0])


class _RemoteReader(ChildReader):
    def _read_ahead(self, room: int) -> tuple[Block | None, int]:
        block = self._source.read(room)  # the worker sizes the blocks
        return block, block.nbytes() if block else 0


@node(NOT_STORED, op=Child.op, work=Work.ONE_CHILD)
class _RemoteChild(Source):
    child: Child
    worker: Worker
    function: RemoteObject
    siblings: weakref.WeakSet[Cursor]  # the children that are open in the same worker
    reply_bytes: int
    opens_late: bool = False  # whether a mark is opened by the first call, which may be `skip(0)`

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _RemoteCursor(self, context, mark)

    def ordering(self) -> None:
        return None

    @property
    def label(self) -> str:
        return self.child.label


@dataclass
class _Report:
    """What a call did, including what a local child would have told its `OpenContext`."""

    block: Block | None = None
    passed: int = 0
    has_ended: bool = False
    mark: Mark | str = ""  # or why it cannot be JSON
    errors_ignored: int = 0
    unsaveable: str | None = None
    files: Files = field(default_factory=dict)
    has_loss: bool = False


class _RemoteCursor(Cursor):
    def __init__(self, plan: _RemoteChild, context: OpenContext, mark: Mark) -> None:
        self._plan, self._context = plan, context
        self._host: RemoteObject | None = self._new_host()
        self._mark: Mark | str = to_json(mark)
        self._can_reopen = True
        self._passed = None if mark else 0
        # The first element comes alone, so that a state inside a block has the child's digest.
        self._largest_read = 1
        self._growth = sys.maxsize
        plan.siblings.add(self)
        if mark and not plan.opens_late:
            self._move(0, reads=False)  # a restore must find out now if the child has changed

    def read(self, n: int) -> Block | None:
        return self._move(n, reads=True).block

    def skip(self, n: int) -> int:
        return self._move(n, reads=False).passed

    def mark(self) -> Mark:
        mark = self._mark
        return {"at": refusal(self._plan.label, mark)} if isinstance(mark, str) else mark

    def close(self) -> None:
        self._host = None  # its worker closes it at the next call
        self._plan.siblings.discard(self)

    def _new_host(self) -> RemoteObject:
        plan = self._plan
        host = _HostedChild(
            replace(plan.child, function=_never_called), self._context, plan.reply_bytes
        )
        return RemoteObject(host, f"{plan.label}: the element")

    def _move(self, n: int, reads: bool) -> _Report:
        if self._host is None:
            return _Report()
        context, report = self._context, self._ask(self._host, n, reads)
        self._mark = report.mark
        self._can_reopen = not (report.unsaveable or isinstance(report.mark, str))
        self._passed = None if self._passed is None else self._passed + report.passed
        context.status.errors_ignored += report.errors_ignored
        context.status.unsaveable = context.status.unsaveable or report.unsaveable
        if report.files:
            context.report(FilesOpened(report.files))
        if report.has_loss:
            context.report(Loss())
        if report.has_ended:
            self.close()
        return report

    def _ask(self, host: RemoteObject, n: int, reads: bool) -> _Report:
        plan, status, deaths = self._plan, self._context.status, 0
        while True:
            self._context.scope.check()
            count = min(n, self._largest_read) if reads else n
            mark = self._mark if self._can_reopen else None
            arguments = mark, count, reads, status.restoring, status.errors_ignored
            try:
                report: _Report = plan.worker.call([host, plan.function], "move", *arguments)
            except Unsendable as error:
                if count == 1 or not (reads and self._can_reopen):
                    raise TypeError(
                        f"{plan.child.parent_label}: the function, or {self._describe(reads)}, "
                        f"{error}. Both must pass between processes; or use executor='thread'"
                    ) from error.__cause__
                host = self._host = self._new_host()  # the old one has moved on
                self._largest_read, self._growth = 1, 2
            except WorkerDied as death:
                # Small reads get as far as the element at fault, if one is.
                deaths += count == 1 or not reads
                self._largest_read, self._growth = 1, 2
                if deaths == ATTEMPTS:
                    raise lost(plan.child.parent_label, self._describe(reads), str(death)) from None
            else:
                self._largest_read = min(self._growth * self._largest_read, sys.maxsize)
                return report

    def _describe(self, reads: bool) -> str:
        place = f"element {self._passed} of " if reads and self._passed is not None else ""
        return place + self._plan.child.describe()


def _never_called() -> None:
    """Stands in for the function, which goes to each worker only once."""


class _HostedChild(HostedObject):
    """One child, in its worker."""

    def __init__(self, child: Child, context: OpenContext, reply_bytes: int) -> None:
        self._child = child
        self._reply_bytes = reply_bytes
        self._options = context.options
        self._place = context.key, context.salts, context.lane, context.pass_key
        self._open: tuple[Cursor, OpenContext] | None = None
        self._sizer = BlockSizer(max(reply_bytes, 1))
        self._report = _Report()
        self._error: Exception | None = None

    def move(
        self,
        function: Callable[..., Any],
        mark: Mark | None,
        count: int,
        reads: bool,
        restoring: bool,
        errors_ignored: int,
    ) -> _Report:
        if self._error:
            raise self._error
        cursor, context = self._open = self._open or self._opened(function, mark)
        status = context.status
        status.restoring, status.errors_ignored = restoring, errors_ignored
        if reads:
            mark = self._read(cursor, count)
        else:
            self._report.passed = cursor.skip(count) if count else 0
            self._report.has_ended, mark = self._report.passed < count, cursor.mark()
        report, self._report = self._report, _Report()
        try:
            report.mark = to_json(mark)
        except StateError as error:
            report.mark = str(error)
        report.errors_ignored = status.errors_ignored - errors_ignored
        report.unsaveable = status.unsaveable
        if report.has_ended:
            self.close()
        return report

    def close(self) -> None:
        if self._open:
            (cursor, context), self._open = self._open, None
            context.close(cursor)

    def _opened(
        self, function: Callable[..., Any], mark: Mark | None
    ) -> tuple[Cursor, OpenContext]:
        if mark is None:
            raise WorkerError(
                f"the worker of {self._child.label} died, and that dataset cannot be replayed, so "
                "its work cannot be done again. A generator needs replayable=True for that"
            )
        scope = root_scope(self._options, self._child.purpose)
        status = Status(restoring=True)
        context = OpenContext({}, scope, status, self._options, status.files, *self._place)
        context = context.listening(
            FilesOpened, lambda event: self._report.files.update(event.files)
        )
        context = context.listening(Loss, lambda _: setattr(self._report, "has_loss", True))
        return context.open(replace(self._child, function=function), mark), context

    def _read(self, cursor: Cursor, count: int) -> Mark:
        """Reads for about a task's time. Returns the mark after the last element."""
        report, deadline = self._report, time.perf_counter() + TASK_SECONDS
        blocks: list[Block] = []
        room = self._reply_bytes
        while True:
            try:
                block, nbytes = self._sizer.read(cursor.read, count - report.passed)
            except Exception as error:
                if not blocks:
                    raise
                self._error = error  # raised after the elements before it
                break
            mark = cursor.mark()
            if block is None:
                report.has_ended = True
                break
            blocks.append(block)
            report.passed, room = report.passed + len(block), room - nbytes
            if report.passed == count or room <= 0 or time.perf_counter() > deadline:
                break
        report.block = concatenate(blocks) if blocks else None
        return mark
