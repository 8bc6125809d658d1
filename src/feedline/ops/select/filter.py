"""Operators that drop elements by their content: `filter`, `ignore_errors` and `take_while`."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.engine.cursors import sizing
from feedline.engine.cursors.cursor import Cursor, ReadingCursor
from feedline.engine.cursors.unary import UnaryCursor
from feedline.engine.data.block import Block
from feedline.engine.execute.calls import as_verdict, call_on_each
from feedline.engine.execute.ignored import note_ignored
from feedline.engine.plan.capabilities import ChecksRanks
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import Unary, node
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.ranks import MAY_HANG
from feedline.engine.plan.traits import Drains, Selects, Trait, Work
from feedline.engine.state.marks import Mark
from feedline.spec.dtypes import Indices


@node(selects=Selects.BY_CONTENT, drains=Drains.ALWAYS, traits=Trait.READS_SKIPPED)
class _Filter(Unary):
    """The base of the nodes that keep some inputs. Subclasses write `choose`, and get a cursor."""

    @abstractmethod
    def choose(self, block: Block, context: OpenContext) -> Indices | None:
        """The positions to keep, or None for all. It may mark more of them as failed."""

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _FilterCursor(self, context, mark)

    def input_purpose(self, purpose: Purpose) -> Purpose:
        return purpose.in_fixed_order(purpose.awaited)  # it needs at least as many as it gives

    def ordering(self) -> dict[str, Any]:
        return {}


@node("Filter", op="filter", work=Work.SERIAL_FUNCTION, traits=Trait.CALLS_USER)
class Filter(_Filter):
    predicate: Callable[..., Any]

    def choose(self, block: Block, context: OpenContext) -> Indices:
        verdicts, failures = call_on_each(
            self.predicate, block, context.scope, self.label, adopt=False
        )
        if not set(map(type, verdicts)) <= {bool, np.bool_}:
            for at, verdict in enumerate(verdicts):
                try:
                    verdicts[at] = at in failures or as_verdict(verdict)
                except ValueError as error:
                    verdicts[at], failures[at] = True, self.label_error(error.with_traceback(None))
        block.failures = failures
        return np.flatnonzero(np.fromiter(verdicts, bool, len(verdicts)))


@node("IgnoreErrors", op="ignore_errors", traits=Trait.PASSES_COLUMNS)
class IgnoreErrors(_Filter, ChecksRanks):
    log_all: bool

    def why_out_of_step(self) -> str:
        return f'{MAY_HANG}. Pass sharded_batch on_error="mask", or put it before sharded_batch'

    def choose(self, block: Block, context: OpenContext) -> Indices | None:
        if not block.failures:
            return None
        for at in sorted(block.failures):
            note_ignored(block.failures[at], context.status, self.label, "dropped", self.log_all)
        return np.delete(np.arange(len(block)), list(block.failures))


class _FilterCursor(UnaryCursor, ReadingCursor):
    def __init__(self, plan: _Filter, context: OpenContext, mark: Mark) -> None:
        super().__init__(context.open_input(plan.source, mark))
        self._plan = plan
        self._context = context
        # The inputs up to the last one kept, and those dropped since. Only the first of the two is
        # the same for all block sizes.
        self._seen: int = mark.get("seen", 0)
        self._dropped: int = mark.get("dropped", 0)

    def read(self, n: int) -> Block | None:
        start = sizing.clock()
        while block := self.source.read(n):
            kept = self._plan.choose(block, self._context)
            if kept is None or len(kept):
                return self._keep(block, kept)
            self._dropped += len(block)
            self._context.scope.check()
            # Time spent on rejected elements does not count, or a selective filter would shrink
            # its blocks to one element.
            sizing.excuse(sizing.clock() - start)
        return None

    def position(self) -> Mark:
        return {"source": self.source.mark(), "seen": self._seen, "dropped": self._dropped}

    def _keep(self, block: Block, kept: Indices | None) -> Block:
        through = len(block) if kept is None else int(kept[-1]) + 1
        dropped_before, self._dropped = self._dropped, len(block) - through
        self._seen += dropped_before + through
        if kept is not None and len(kept) < len(block):
            return block.take(kept).compacted()
        return block.compacted() if dropped_before else block


@node(
    "TakeWhile",
    op="take_while",
    selects=Selects.BY_CONTENT,
    drains=Drains.NOT_ALWAYS,
    work=Work.SERIAL_FUNCTION,
    traits=Trait.CALLS_USER | Trait.READS_SKIPPED,
)
class TakeWhile(Unary):
    predicate: Callable[..., Any]

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _TakeWhileCursor(self, context, mark)

    def ordering(self) -> dict[str, Any]:
        return {}


class _TakeWhileCursor(UnaryCursor, ReadingCursor):
    def __init__(self, plan: TakeWhile, context: OpenContext, mark: Mark) -> None:
        super().__init__(context.open_input(plan.source, mark))
        self._plan = plan
        self._scope = context.scope
        self._holds = True

    def read(self, n: int) -> Block | None:
        if not (block := self.source.read(n)):
            return None
        label = self._plan.label
        verdicts, block.failures = call_on_each(self._test, block, self._scope, label, adopt=False)
        if self._holds:
            return block
        self.end()
        return block.slice(0, verdicts.index(False)) or None

    def _test(self, *element: Any) -> bool:
        self._holds = self._holds and as_verdict(self._plan.predicate(*element))
        return self._holds
