"""One-to-one operators: each output is made from one input, in this thread or in a pool."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from time import perf_counter
from typing import Any, ClassVar, NamedTuple

from feedline.engine.cursors.buffered import Lookahead
from feedline.engine.cursors.cursor import Cursor, Picked
from feedline.engine.cursors.meters import current_meter
from feedline.engine.cursors.sizing import BlockSizer
from feedline.engine.data.block import Block, concatenate
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import OneToOne, Rows, SpecOf, plan_node
from feedline.engine.state.marks import Mark, advanced
from feedline.runtime.background import result_of, usable_cores
from feedline.runtime.workers import AUTOTUNE, Pool, Scope
from feedline.spec.dtypes import Indices
from feedline.spec.specs import NeedsData


class PartlyDone(Exception):
    """A pool's task met an error that is no element, after it had made `done`."""

    def __init__(self, done: Block, error: Exception) -> None:
        self.done = done
        self.error = error


@plan_node
class Transform(OneToOne):
    """Does no work for what is skipped."""

    workers: int | None  # None works in the consumer's thread, and never ahead
    # Whether the work is so cheap for one element that a whole request should be one task.
    vectorized: ClassVar[bool] = False

    @abstractmethod
    def apply(self, block: Block, scope: Scope) -> Block:
        """The outputs for `block`. Failed positions stay failed."""

    def task(self, context: OpenContext) -> Callable[[Block, Scope], Block]:
        """What this run does with a block."""
        return self.apply

    def autotuned_workers(self) -> int:
        return usable_cores()

    def bytes_ahead(self, context: OpenContext, workers: int) -> int:
        return context.buffer_bytes

    def new_sizer(self, context: OpenContext) -> BlockSizer:
        """What sizes the pool's tasks."""
        return BlockSizer.for_buffer(context.buffer_bytes)

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        source = context.open(self.source, mark)
        if self.workers is None:
            return _SerialCursor(self.task(context), source, context.scope)
        return _ParallelCursor(self, source, context.in_new_scope(), self.workers)

    def spec(self, of: SpecOf) -> Any:
        raise NeedsData

    def rows(self, context: OpenContext) -> Rows:
        rows = context.rows(self.source)
        if self.workers is None:
            task = self.task(context)
            return rows._replace(make=lambda indices: task(rows.make(indices), context.scope))
        pool = TransformPool(self, context, self.workers)
        return rows._replace(make=lambda indices: pool.apply_together(rows.make(indices)))


@dataclass
class _SerialCursor(Cursor):
    task: Callable[[Block, Scope], Block]
    source: Cursor
    scope: Scope

    def read(self, n: int) -> Block | None:
        block = self.source.read(n)
        return block and self.task(block, self.scope)

    def skip(self, n: int) -> int:
        return self.source.skip(n)

    def pick(self, positions: Indices) -> Picked:
        block, passed = self.source.pick(positions)
        return block and self.task(block, self.scope), passed

    def mark(self) -> Mark:
        return self.source.mark()

    def close(self) -> None:
        self.source.close()


class TransformPool:
    """The threads of one transform."""

    def __init__(self, plan: Transform, context: OpenContext, workers: int) -> None:
        self.size = plan.autotuned_workers() if workers == AUTOTUNE else workers
        self._task = plan.task(context)
        self._scope = context.scope
        self._pool = Pool(context.scope, self.size, plan.op)
        self.meter = current_meter()
        self.meter.workers = self.size

    def submit(self, block: Block) -> Future[tuple[Block, float]]:
        """The outputs, and the seconds that they took."""
        task, scope, watch = self._task, self._scope, self.meter.pool

        def work() -> tuple[Block, float]:
            start = perf_counter()
            return watch.call(task, block, scope), perf_counter() - start

        return self._pool.submit(work)

    def result_of(self, submitted: Future[tuple[Block, float]]) -> tuple[Block, float]:
        return self.meter.waits.call(result_of, submitted)

    def apply_together(self, block: Block) -> Block:
        share = -(-len(block) // self.size)
        starts = range(0, len(block), share)
        results = [self.submit(block.slice(at, min(at + share, len(block)))) for at in starts]
        try:
            return concatenate([self.result_of(result)[0] for result in results])
        except PartlyDone as partly:
            error = partly.error
        raise error


class _Task(NamedTuple):
    result: Future[tuple[Block, float]]
    mark_after: Mark
    request: int
    nbytes: int


class _ParallelCursor(Lookahead):
    """Reads its source in the consumer's thread, and hands the blocks to a pool."""

    def __init__(self, plan: Transform, source: Cursor, context: OpenContext, workers: int) -> None:
        super().__init__(source)
        self._plan = plan
        self._scope = context.scope
        self._pool = TransformPool(plan, context, workers)
        self._max_bytes = plan.bytes_ahead(context, self._pool.size)
        # A count that the user chose is honoured, however large the elements are.
        self._fewest_tasks = 2 if workers == AUTOTUNE else workers
        self._sizer = plan.new_sizer(context)
        self._tasks: deque[_Task] = deque()
        self._smallest_task = 1
        self._submitted = 0
        self._output_row_bytes = 0
        self._source_ended = False
        self._source_error: Exception | None = None

    def close(self) -> None:
        self._scope.stop()
        super().close()

    def _is_ahead(self) -> bool:
        return bool(self._tasks or self._source_error)

    def _fetch(self, n: int) -> tuple[Block, Mark] | None:
        if self._plan.vectorized:
            self._smallest_task = max(self._smallest_task, n)
        # A result that is ready waits for two reads at most: enough to refill the window over time.
        submitted = 0
        while n and self._has_room() and (submitted < 2 or not self._tasks[0].result.done()):
            self._submit_next()
            submitted += 1
        if not self._tasks:
            if self._source_error:
                raise self._source_error
            return None
        done = sum([task.result.done() for task in self._tasks])
        self._pool.meter.note_fill(done / len(self._tasks))
        task = self._tasks.popleft()
        try:
            block, seconds = self._pool.result_of(task.result)
        except PartlyDone as partly:
            self._tasks.clear()
            self._source_ended, self._source_error = True, partly.error
            return partly.done, advanced(self._after, len(partly.done))
        nbytes = block.nbytes()
        self._sizer.record(task.request, max(nbytes, task.nbytes), seconds)
        self._output_row_bytes = nbytes // len(block)
        return block, task.mark_after

    def _has_room(self) -> bool:
        count = len(self._tasks)
        if self._source_ended or count > self._pool.size + self._pool.size // 2:
            return False
        return count <= self._fewest_tasks or sum(t.nbytes for t in self._tasks) < self._max_bytes

    def _submit_next(self) -> None:
        smallest = self._smallest_task
        # Tasks end where the consumer's requests do, so that it need not join parts of two.
        request = max(smallest, self._sizer.size // smallest * smallest)
        try:
            block = self._source.read(request - self._submitted % smallest)
        except Exception as error:
            block, self._source_error = None, error  # raised after the results before it
        if block is None:
            self._source_ended = True
            return
        self._submitted += len(block)
        nbytes = max(block.nbytes(), self._output_row_bytes * len(block))
        self._tasks.append(_Task(self._pool.submit(block), self._source.mark(), request, nbytes))

    def _finish(self, block: Block) -> Block:
        return self._pool.apply_together(block)
