"""The datasets that `interleave` makes from its inputs, and reading them ahead."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import Any, NamedTuple

from feedline.engine.cursors.cursor import Cursor
from feedline.engine.data.block import Block
from feedline.engine.execute.calls import call_on_each
from feedline.engine.execute.indexed import IndexedCursor
from feedline.engine.execute.prefetcher import Outcome, Prefetcher
from feedline.engine.execute.specs import PlanHolder
from feedline.engine.lower import lower
from feedline.engine.plan.capabilities import OutsideSource, ReadsFiles, Rows, TakesPurpose
from feedline.engine.plan.context import FilesOpened, Loss, OpenContext
from feedline.engine.plan.fingerprint import Fingerprint
from feedline.engine.plan.node import NOT_STORED, Plan, Source, node
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.traits import Trait, Work
from feedline.engine.plan.tree import (
    files_of,
    has,
    is_per_rank,
    nodes_of,
    seeds_of,
    walk,
    with_fixed_seeds,
)
from feedline.engine.state.marks import START, Mark
from feedline.engine.state.seeds import SeedAndEpoch, derive_key
from feedline.errors import StateError, mark_as_loss
from feedline.io.errors import NoFilesError, is_own_failure
from feedline.runtime.cores import AUTOTUNE
from feedline.runtime.threads import TaskQueue


@node(NOT_STORED, op="child", work=Work.ONE_CHILD)
class Child(Source):
    """The dataset that an interleave's `function` makes of one input."""

    function: Callable[..., Any]
    input: Block
    index: int
    parent_label: str
    draw: SeedAndEpoch | None  # the parent's, from which the seeds inside are derived
    purpose: Purpose
    # Called with the lowered plan. If it is set, the thread that reads calls `function`.
    on_made: Callable[[Plan], object] | None

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        cursor = _ChildCursor(self, context, mark)
        if mark or not self.on_made:
            cursor.opened()
        return cursor

    def ordering(self) -> None:
        return None

    @property
    def label(self) -> str:
        return f"input {self.index} of {self.parent_label}"

    def describe(self) -> str:
        """How an error in a worker names the child."""
        from feedline.executors.mapping import describe  # slow to import

        return f"the dataset of input {self.index}, {describe(None, self.input)}"

    def make(self, context: OpenContext) -> Plan:
        [made], failures = call_on_each(
            self.function, self.input, context.scope, self.parent_label, False
        )
        if failures:
            if isinstance(failures[0], NoFilesError) or is_own_failure(failures[0]):
                raise failures[0]  # an I/O failure, which `ignore_errors` must not drop
            return _Failure(failures[0])
        if isinstance(made, PlanHolder | Plan):
            plan = made._plan if isinstance(made, PlanHolder) else made
            if is_per_rank(plan):
                op = "from_lanes" if has(plan, Trait.HAS_LANES) else "sharded_batch"
                raise ValueError(
                    f"{self.parent_label}: its function calls {op}, where the operators "
                    f"after it cannot be kept in step. Call {op} on the result instead"
                )
            return plan
        return _Failure(
            TypeError(
                f"{self.parent_label}: the function must return a Dataset, not "
                f"{type(made).__name__}. Dataset.from_tensor_slices makes one of an array"
            )
        )

    def context_for(self, plan: Plan, context: OpenContext) -> OpenContext:
        if self.draw is None or not (seeds := seeds_of(plan)):
            return context
        parent_seed, epoch = self.draw
        draws = {
            seed: SeedAndEpoch(
                derive_key(parent_seed, self.index, at) if seed.given is None else seed.given, epoch
            )
            for at, seed in enumerate(seeds)
        }
        return context._replace(draws=with_fixed_seeds(plan, draws, in_function=True))


@node(NOT_STORED, op="failure")
class _Failure(Source):
    """The child of a failed input: one position, which holds the error."""

    error: Exception

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        mark_as_loss(self.error)
        context.report(Loss())
        return IndexedCursor(Rows(1, lambda _: Block.of_outcomes([self.error])), mark)

    def ordering(self) -> dict[str, Any]:
        return {}


class _ChildCursor(Cursor):
    def __init__(self, child: Child, context: OpenContext, mark: Mark) -> None:
        self._child = child
        self._context = context
        self._saved = mark
        self._plan: Plan | None = None
        self._cursor: Cursor | None = None

    def opened(self) -> Cursor:
        if self._cursor is None:
            child, context = self._child, self._context
            with context.files:
                self._plan = plan = child.make(context)
                # Files are looked at now, before they are read. Other digests can wait for a mark.
                if self._saved or has(plan, Trait.READS_FILES):
                    self._check(plan)
            lowered = lower(plan, child.purpose)
            if child.on_made:
                child.on_made(lowered)
            self._cursor = child.context_for(plan, context).open(
                lowered, self._saved.get("at", START)
            )
        return self._cursor

    def read(self, n: int) -> Block | None:
        return self.opened().read(n)

    def skip(self, n: int) -> int:
        return self.opened().skip(n)

    def mark(self) -> Mark:
        return {"digest": self._digest, "at": self._cursor.mark()} if self._cursor else START

    def close(self) -> None:
        if self._cursor:
            self._cursor.close()

    @cached_property
    def _digest(self) -> int:
        assert self._plan
        return Fingerprint(self._plan).digest()

    def _check(self, plan: Plan) -> None:
        if self._saved.get("digest", self._digest) != self._digest:
            source = walk(plan)[0]
            what = source.describe_files() if isinstance(source, ReadsFiles) else source.label
            raise StateError(
                f"cannot resume: {self._child.label}, {what}, has changed since the state was "
                "saved. Restore it, or start without the state."
            )
        if FilesOpened in self._context.listeners:
            self._context.report(FilesOpened(files_of(plan)))


class Reading(NamedTuple):
    """How the children of one `interleave` are read ahead.

    Attributes:
        limit: How many elements each may be ahead, exactly; or `AUTOTUNE`.
        gate: What a child holds while it reads, which bounds how many do at once.
        ring: What a child calls whenever it has a block, an error or its end ready.
    """

    limit: int
    max_bytes: int
    queue: TaskQueue
    gate: AbstractContextManager[Any]
    ring: Callable[[], object]


class ChildReader(Prefetcher):
    """Reads one child ahead. With a limit, an element counts until the consumer is done with it."""

    def __init__(
        self,
        child: Callable[[Callable[[Plan], object]], Plan],
        context: OpenContext,
        mark: Mark,
        reading: Reading,
    ) -> None:
        """`child` makes the child's node, given the callback for its `on_made`."""
        made: list[Plan] = []
        opening = partial(OpenContext.open, plan=child(made.append), mark=mark)
        super().__init__(opening, context, reading.limit, reading.max_bytes, reading.queue)
        self._made = made
        self._reading = reading
        self._is_exact = reading.limit != AUTOTUNE
        if self._is_exact:
            # Small reads, so that a stalled element does not hold back those before it.
            self._largest_read = max(1, reading.limit // 8)
        # How many elements the consumer has taken, has come to await, and the reader has read.
        self._given = self._demanded = self._fetched = 0
        self._counted = 0  # the elements at hand that the reader counts as ahead
        self._handed_on = 0  # elements given out that count as ahead until the next `start`

    @property
    def needs_demand(self) -> bool:
        """Whether the child's source gives several elements at once only after `expect`."""
        return bool(self._made) and self._has_waiting_source

    @cached_property
    def _has_waiting_source(self) -> bool:
        live = nodes_of(self._made[0], OutsideSource) if has(self._made[0], Trait.LIVE) else ()
        return any(isinstance(each, TakesPurpose) and each.purpose.awaited > 1 for each in live)

    def expect(self, count: int) -> None:
        """Says that the consumer can do nothing until it has `count` more elements."""
        self._demanded = self._given + count

    def start(self) -> bool:
        """Begins to read ahead, and frees the room of the elements that the consumer has used."""
        if self._handed_on:
            handed_on, self._handed_on = self._handed_on, 0
            self._make_room(0, handed_on, 0)
        return super().start()

    def _received(self, block: Block, nbytes: int) -> None:
        self._counted = len(block) if self._is_exact else 0
        self._make_room(1, len(block) - self._counted, nbytes)

    def _use(self, count: int) -> None:
        super()._use(count)
        self._given += count
        if self._counted and count:
            self._counted -= count
            self._handed_on += count - 1
            self._make_room(0, 1, 0)

    def _must_keep_thread(self) -> bool:
        # A generator's iterator may work only on the thread that made it, as SQLite's cursors do.
        return any(has(plan, Trait.LIVE) for plan in self._made)

    def _read_ahead(self, room: int) -> tuple[Block | None, int]:
        with self._reading.gate:
            self._context.scope.check()
            if not self.needs_demand:
                block, nbytes = super()._read_ahead(room)
            else:  # beyond the demand, an element could be held back by a later one that stalls
                block = self._source.read(max(1, self._demanded - self._fetched))
                nbytes = block.nbytes() if block else 0
        self._fetched += len(block or ())
        return block, nbytes

    def _publish(self, outcome: Outcome) -> None:
        super()._publish(outcome)
        self._reading.ring()
