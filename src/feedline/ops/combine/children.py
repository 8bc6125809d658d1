"""The datasets that `interleave` makes from its inputs, and reading them ahead."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from feedline.engine.cursors.cursor import Cursor
from feedline.engine.cursors.sizing import BlockSizer
from feedline.engine.data.block import Block
from feedline.engine.execute.calls import call_on_each
from feedline.engine.execute.indexed import IndexedCursor
from feedline.engine.execute.prefetcher import Outcome, Prefetcher
from feedline.engine.execute.specs import PlanHolder
from feedline.engine.execute.states import Fingerprint
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import Plan, Rows, plan_node
from feedline.engine.state.marks import START, Mark
from feedline.engine.state.seeds import SeedAndEpoch, derive_key
from feedline.errors import StateError, mark_as_loss
from feedline.formats.open_file import is_own_failure
from feedline.formats.paths import NoFilesError
from feedline.runtime.workers import AUTOTUNE


@plan_node
class Child(Plan):
    """What `function` makes of one input."""

    op = "child"

    function: Callable[..., Any]
    input: Block
    index: int
    parent_label: str
    draw: SeedAndEpoch | None  # the parent's, from which the seeds inside are derived
    lazy: bool  # whether to leave the call to the thread that reads

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        cursor = _ChildCursor(self, context, mark)
        if mark or not self.lazy:
            cursor.opened()
        return cursor

    def ordering(self) -> None:
        return None

    @property
    def label(self) -> str:
        return f"input {self.index} of {self.parent_label}"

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
            if plan.is_per_rank():
                raise ValueError(
                    f"{self.parent_label}: its function calls sharded_batch, where the operators "
                    "after it cannot be kept in step. Call sharded_batch on the result instead"
                )
            return plan
        return _Failure(
            TypeError(
                f"{self.parent_label}: the function must return a Dataset, not "
                f"{type(made).__name__}. Dataset.from_tensor_slices makes one of an array"
            )
        )

    def context_for(self, plan: Plan, context: OpenContext) -> OpenContext:
        if self.draw is None or not (seeds := plan.seeds()):
            return context
        parent_seed, epoch = self.draw
        draws = {
            seed: SeedAndEpoch(
                derive_key(parent_seed, self.index, at) if seed.given is None else seed.given, epoch
            )
            for at, seed in enumerate(seeds)
        }
        return context._replace(draws=plan.settle(draws, in_function=True))


@plan_node
class _Failure(Plan):
    """The child of a failed input: one position, which holds the error."""

    op = "failure"

    error: Exception

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        mark_as_loss(self.error)
        context.note_loss()
        return IndexedCursor(Rows(1, lambda _: Block.of_outcomes([self.error])), mark)

    def ordering(self) -> dict[str, Any]:
        return {}


class _ChildCursor(Cursor):
    def __init__(self, child: Child, context: OpenContext, mark: Mark) -> None:
        self._child = child
        self._context = context
        self._saved = mark
        self._digest = 0
        self._cursor: Cursor | None = None

    def opened(self) -> Cursor:
        if self._cursor is None:
            child, plan = self._child, self._child.make(self._context)
            self._digest = Fingerprint(plan).digest()
            if self._context.note_files:
                self._context.note_files(plan.all_files())
            if self._saved.get("digest", self._digest) != self._digest:
                raise StateError(
                    f"cannot resume: {child.label}, {plan.walk()[0].summary()}, has changed since "
                    "the state was saved. Restore it, or start without the state."
                )
            self._cursor = child.context_for(plan, self._context).open(
                plan, self._saved.get("at", START)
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


class ChildReader(Prefetcher):
    """Reads a child while it holds `gate`, and calls `ring` whenever there is news.

    A `limit` is exact: an element counts as ahead until the consumer must be done with it.
    """

    def __init__(
        self,
        child: Plan,
        context: OpenContext,
        mark: Mark,
        limit: int,
        max_bytes: int,
        gate: AbstractContextManager[Any],
        ring: Callable[[], object],
    ) -> None:
        super().__init__(child, context, mark, limit, max_bytes)
        self._gate = gate
        self._ring = ring
        self._is_exact = limit != AUTOTUNE
        if self._is_exact:
            # Small reads, so that a stalled element does not hold back those before it.
            self._largest_read = max(1, limit // 8)
        self._counted = 0  # the elements at hand that the thread counts as ahead
        self._handed_on = 0  # those that the consumer may still have to get through

    def start(self) -> None:
        """Also says that the consumer has come back for more."""
        super().start()
        if self._handed_on:
            self._taken.put((0, self._handed_on, 0))
            self._handed_on = 0

    def _release(self, block: Block, nbytes: int) -> None:
        self._counted = len(block) if self._is_exact else 0
        self._taken.put((1, len(block) - self._counted, nbytes))

    def _use(self, count: int) -> None:
        super()._use(count)
        if self._counted and count:
            self._counted -= count
            self._handed_on += count - 1
            self._taken.put((0, 1, 0))

    def _read_ahead(self, sizer: BlockSizer, room: int) -> tuple[Block | None, int]:
        with self._gate:
            self._context.scope.check()
            return super()._read_ahead(sizer, room)

    def _publish(self, outcome: Outcome) -> None:
        super()._publish(outcome)
        self._ring()
