"""One-to-one operators: each output is made from one input, in this thread or on a pool."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from time import perf_counter
from typing import Any, NamedTuple, TypeAlias

from feedline.engine.cursors.buffered import AheadCursor, PeekingCursor
from feedline.engine.cursors.cursor import Cursor, Picked, read_fully
from feedline.engine.cursors.meters import current_meter
from feedline.engine.cursors.sizing import LARGEST_REQUEST_BYTES, BlockSizer, ByteLimit
from feedline.engine.data.block import Block, concatenate
from feedline.engine.execute.calls import BlockFull
from feedline.engine.plan.capabilities import Probeable, RandomAccess, Rows
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import CountOf, Plan, SpecOf, Unary, node, set_by_lowering
from feedline.engine.plan.options import Options
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.traits import Drains, Selects, Trait
from feedline.engine.state.marks import Mark, advanced
from feedline.runtime.background import result_of
from feedline.runtime.cores import AUTOTUNE, usable_cores
from feedline.runtime.scope import Scope
from feedline.runtime.sharing import WorkSharing
from feedline.runtime.threads import Runtime, TaskQueue
from feedline.spec.dtypes import Indices
from feedline.spec.specs import NeedsData

# A kernel works through less than this in the time that it takes to wake a thread.
_BYTES_WORTH_A_THREAD = 32 << 10

Apply: TypeAlias = Callable[[Block, Scope], Block]


class PartlyDone(Exception):
    """Raised by a task that made the outputs `done`, then met an error that fills no position."""

    def __init__(self, done: Block, error: Exception) -> None:
        self.done = done
        self.error = error


@node(selects=Selects.ONE_TO_ONE, drains=Drains.ALWAYS)
class OneToOne(Unary, RandomAccess):
    """The base of the nodes that give one output for each input, and add nothing to a state.

    Subclasses write `open`, which hands its mark to the input unchanged. They get the input's
    cardinality and its access by index.
    """

    def ordering(self) -> None:
        return None

    def cardinality(self, of: CountOf) -> int:
        return of(self.source)

    def input_purpose(self, purpose: Purpose) -> Purpose:
        return purpose

    def rows(self, context: OpenContext) -> Rows:
        return context.rows(self.source)


@node()
class Transform(OneToOne, Probeable):
    """The base of the operators that make one output from each input.

    Subclasses write `apply`, which skipped inputs never reach, and `spec` if they know it. They get
    threads, skipping, states and access by index.
    """

    workers: int | None  # None works in the consumer's thread, and never ahead
    # Each task gets a multiple of so many inputs, so that its outputs are whole batches.
    task_multiple: int = set_by_lowering(default=1)

    @abstractmethod
    def apply(self, block: Block, scope: Scope) -> Block:
        """The outputs for `block`. Failed positions stay failed. It may raise `BlockFull`."""

    def task(self, sharing: WorkSharing) -> Apply:
        """The function that one cursor calls on each block; by default `apply`."""
        return self.apply

    def is_vectorized(self) -> bool:
        """Whether the work is so cheap for one element that a whole request should be one task."""
        return False

    def is_heavy(self) -> bool:
        """Whether kernels make large outputs, with no `BlockFull`, and share a task's work.

        Blocks are then bounded by the size of earlier outputs, and a few tasks fill all threads.
        """
        return False

    def autotuned_workers(self) -> int:
        return usable_cores()

    def new_queue(self, runtime: Runtime, size: int) -> TaskQueue:
        """The queue for this node's tasks. Only `AUTOTUNE` shares the CPU pool.

        A user's function may block, so a number of workers that was asked for is honoured.
        """
        return runtime.queue(size, runtime.cpu if self.workers == AUTOTUNE else None)

    def bytes_ahead(self, context: OpenContext, workers: int) -> int:
        enough = max(context.buffer_bytes, 2 * workers * LARGEST_REQUEST_BYTES)
        return context.options.buffer_bytes or enough

    def new_sizer(self, context: OpenContext) -> BlockSizer:
        """The `BlockSizer` that chooses how many elements each task gets."""
        return BlockSizer.for_buffer(context.buffer_bytes, self.is_native())

    def is_native(self) -> bool:
        """Whether kernels alone do this node's work, without the GIL."""
        return self.is_vectorized() and not self.traits() & Trait.CALLS_USER

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        source = context.open(self.source, mark)
        if self.workers is None:
            return _SerialCursor(self, source, context.scope)
        return _ParallelCursor(self, source, context.in_new_scope(), self.workers)

    def spec(self, of: SpecOf) -> Any:
        raise NeedsData

    def rows(self, context: OpenContext) -> Rows:
        rows, scope = context.rows(self.source), context.scope
        if self.workers is None:
            task = self.task(WorkSharing(scope))
            return rows._replace(make=lambda at: apply_to_all(task, rows.make(at), scope))
        pool = TransformPool(self, scope, self.workers)
        return rows._replace(make=lambda indices: pool.apply_together(rows.make(indices)))

    def for_probe(self) -> Plan:
        return self.rewritten(workers=None)

    def notes(self, options: Options) -> list[str]:
        if self.workers is None:
            return []
        size = self.autotuned_workers() if self.workers == AUTOTUNE else self.workers
        return [f"parallel, {size} at once"]


def apply_to_all(task: Apply, block: Block, scope: Scope) -> Block:
    """The outputs for the whole block, however large they are."""
    parts: list[Block] = []
    while True:
        try:
            return concatenate([*parts, task(block, scope)])
        except BlockFull as full:
            parts.append(full.done)
            block = full.rest


def _read_task(source: Cursor, n: int, multiple: int) -> Block | None:
    """Up to `n` inputs. It waits for a multiple of `multiple`, unless `n` or the source ends it."""
    if (block := source.read(n)) and (missing := min(-len(block) % multiple, n - len(block))):
        return concatenate([block, *read_fully(source, missing)])
    return block


class _SerialCursor(PeekingCursor):
    """Applies a transform in the consumer's thread. It holds the inputs that `BlockFull` left."""

    def __init__(self, plan: Transform, source: Cursor, scope: Scope) -> None:
        super().__init__(source)
        self._task = plan.task(WorkSharing(scope))
        self._scope = scope
        self._multiple = plan.task_multiple
        self._is_heavy = plan.is_heavy()
        self._may_fill_up = bool(plan.traits() & Trait.CALLS_USER)
        self._limit = ByteLimit()

    def read(self, n: int) -> Block | None:
        if self._is_heavy:
            most = max(1, self._limit.most // self._multiple) * self._multiple
            return self._bounded(_read_task(self._source, min(n, most), self._multiple))
        before = None
        if is_holding := self._block is not None:
            block = super().read(n)
        else:
            # Inputs can be held only if a mark was taken before they were read, which has a cost.
            before = self._source.mark() if n > 1 and self._may_fill_up else None
            block = self._source.read(n)
        try:
            return None if block is None else self._task(block, self._scope)
        except BlockFull as full:
            if before is not None:
                self._before, self._used = before, len(full.done) + len(full.rest)
            elif not is_holding:
                return concatenate([full.done, apply_to_all(self._task, full.rest, self._scope)])
            self._put_back(full.rest)
            return full.done

    def pick(self, positions: Indices) -> Picked:
        if self._block:
            return Cursor.pick(self, positions)
        if self._may_fill_up or self._is_heavy:
            positions = positions[: max(self._limit.most, self._multiple)]
        block, passed = self._source.pick(positions)
        return self._bounded(block), passed

    def _bounded(self, block: Block | None) -> Block | None:
        """The outputs for a block, from whose size the limit for the next is found."""
        block = block and apply_to_all(self._task, block, self._scope)
        self._limit.record(block)
        return block


class TransformPool:
    """Runs one transform's tasks on the runtime's threads, and times them."""

    def __init__(self, plan: Transform, scope: Scope, workers: int) -> None:
        self.size = plan.autotuned_workers() if workers == AUTOTUNE else workers
        self._is_native = plan.is_native()
        self._is_heavy = plan.is_heavy()
        self._scope = scope
        self._queue = plan.new_queue(scope.runtime, self.size)
        self.meter = current_meter()
        self.meter.workers = self.size
        self._task = plan.task(WorkSharing(scope, self._queue, self.size, self.meter.pool.call))

    def submit(self, block: Block, whole: bool = False) -> Future[tuple[Block, float]]:
        """A future of the outputs and their seconds. Unless `whole`, it may raise `BlockFull`."""
        task, scope, watch = self._task, self._scope, self.meter.pool
        arguments = (apply_to_all, task, block, scope) if whole else (task, block, scope)

        def work() -> tuple[Block, float]:
            start = perf_counter()
            return watch.call(*arguments), perf_counter() - start

        return scope.submit(None if self._is_trivial(block) else self._queue, work)

    def _is_trivial(self, block: Block) -> bool:
        return self._is_native and block.nbytes() < _BYTES_WORTH_A_THREAD

    def result_of(self, submitted: Future[tuple[Block, float]]) -> tuple[Block, float]:
        return self.meter.waits.call(result_of, submitted)

    def apply_together(self, block: Block) -> Block:
        """The outputs for one block, which all the workers share."""
        if self._is_trivial(block):
            return apply_to_all(self._task, block, self._scope)
        share = len(block) if self._is_heavy else -(-len(block) // self.size)
        parts = [block.slice(at, min(at + share, len(block))) for at in range(0, len(block), share)]
        results = [self.submit(part, whole=True) for part in parts]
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


class _ParallelCursor(AheadCursor):
    """Reads its source in the consumer's thread, and hands the blocks to a pool."""

    def __init__(self, plan: Transform, source: Cursor, context: OpenContext, workers: int) -> None:
        super().__init__(source)
        self._plan = plan
        self._scope = context.scope
        self._pool = TransformPool(plan, context.scope, workers)
        self._max_bytes = plan.bytes_ahead(context, self._pool.size)
        self._is_vectorized, self._is_heavy = plan.is_vectorized(), plan.is_heavy()
        # A count that the user chose is honoured, however large the elements are.
        self._fewest_tasks = 2 if workers == AUTOTUNE or self._is_heavy else workers
        self._sizer = plan.new_sizer(context)
        self._pick_limit = ByteLimit()
        self._tasks: deque[_Task] = deque()
        self._smallest_task = plan.task_multiple
        self._submitted = 0
        self._output_row_bytes = 0
        self._source_ended = False
        self._source_error: Exception | None = None

    def close(self) -> None:
        self._scope.stop()
        super().close()

    def _is_ahead(self) -> bool:
        return bool(self._tasks or self._source_error)

    def _fill(self, n: int) -> Block | None:
        if self._is_vectorized:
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
            self._after = task.mark_after
        except PartlyDone as partly:
            self._tasks.clear()
            self._source_ended, self._source_error = True, partly.error
            self._after = advanced(self._before, len(partly.done))
            return partly.done
        except BlockFull as full:
            self._tasks.appendleft(task._replace(result=self._pool.submit(full.rest)))
            self._after = advanced(self._before, len(full.done))
            self._sizer.size = max(1, len(full.done) // 2)
            full.__traceback__ = None  # which refers to this frame, and so to the task
            return full.done
        nbytes = block.nbytes()
        self._sizer.record(task.request, max(nbytes, task.nbytes), seconds)
        self._output_row_bytes = nbytes // len(block)
        return block

    def _has_room(self) -> bool:
        count = len(self._tasks)
        if self._source_ended or count > self._pool.size + self._pool.size // 2:
            return False
        if count <= self._fewest_tasks:
            return True
        is_size_known = not self._is_heavy or self._output_row_bytes > 0
        return is_size_known and sum(task.nbytes for task in self._tasks) < self._max_bytes

    def _submit_next(self) -> None:
        smallest = self._smallest_task
        # Tasks end where the consumer's requests do, so that it need not join parts of two.
        request = max(smallest, self._sizer.size // smallest * smallest)
        try:
            wanted = request - self._submitted % smallest
            block = _read_task(self._source, wanted, self._plan.task_multiple)
        except Exception as error:
            block, self._source_error = None, error  # raised after the results before it
        if block is None:
            self._source_ended = True
            return
        self._submitted += len(block)
        nbytes = max(block.nbytes(), self._output_row_bytes * len(block))
        self._tasks.append(_Task(self._pool.submit(block), self._source.mark(), request, nbytes))

    def _pick_from_source(self, positions: Indices) -> Picked:
        if self._is_heavy or self._plan.traits() & Trait.CALLS_USER:
            fewest = max(self._pool.size, self._plan.task_multiple)
            positions = positions[: max(self._pick_limit.most, fewest)]
        block, passed = self._source.pick(positions)
        block = block and self._pool.apply_together(block)
        self._pick_limit.record(block)
        return block, passed
