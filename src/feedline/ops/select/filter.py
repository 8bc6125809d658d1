"""Operators that drop elements by their content: `filter`, `ignore_errors` and `take_while`."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.engine.cursors import sizing as sizer
from feedline.engine.cursors.cursor import Cursor, ReadingCursor
from feedline.engine.data.block import Block
from feedline.engine.execute.calls import as_verdict, call_on_each
from feedline.engine.execute.ignored import note_ignored
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import Unary, plan_node
from feedline.engine.state.marks import START, Mark
from feedline.spec.dtypes import Indices


@plan_node
class _Filter(Unary):
    @abstractmethod
    def choose(self, block: Block, context: OpenContext) -> Indices | None:
        """The positions to keep, or None for all. It may mark more of them as failed."""

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _FilterCursor(self, context, mark)

    def ordering(self) -> dict[str, Any]:
        return {}


@plan_node
class Filter(_Filter):
    op = "filter"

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


@plan_node
class IgnoreErrors(_Filter):
    op = "ignore_errors"

    log_all: bool

    def choose(self, block: Block, context: OpenContext) -> Indices | None:
        if not block.failures:
            return None
        for at in sorted(block.failures):
            note_ignored(block.failures[at], context.status, self.label, "dropped", self.log_all)
        return np.delete(np.arange(len(block)), list(block.failures))


class _FilterCursor(ReadingCursor):
    def __init__(self, plan: _Filter, context: OpenContext, mark: Mark) -> None:
        super().__init__()
        self._plan = plan
        self._context = context
        self._source = context.open(plan.source, mark.get("source", START))
        # The inputs up to the last one kept, and those dropped since. Only the first of the two is
        # the same for all block sizes.
        self._seen: int = mark.get("seen", 0)
        self._dropped: int = mark.get("dropped", 0)

    def read(self, n: int) -> Block | None:
        start = sizer.clock()
        while block := self._source.read(n):
            kept = self._plan.choose(block, self._context)
            if kept is None or len(kept):
                return self._keep(block, kept)
            self._dropped += len(block)
            self._context.scope.check()
            # Or a rare match would hold requests at one element, the slowest way to find it.
            sizer.excuse(sizer.clock() - start)
        return None

    def mark(self) -> Mark:
        return {"source": self._source.mark(), "seen": self._seen, "dropped": self._dropped}

    def close(self) -> None:
        self._source.close()

    def _keep(self, block: Block, kept: Indices | None) -> Block:
        through = len(block) if kept is None else int(kept[-1]) + 1
        dropped_before, self._dropped = self._dropped, len(block) - through
        self._seen += dropped_before + through
        if kept is not None and len(kept) < len(block):
            return block.take(kept).compacted()
        return block.compacted() if dropped_before else block


@plan_node
class TakeWhile(Unary):
    op = "take_while"

    predicate: Callable[..., Any]

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _TakeWhileCursor(self, context, mark)

    def ordering(self) -> dict[str, Any]:
        return {}


class _TakeWhileCursor(ReadingCursor):
    def __init__(self, plan: TakeWhile, context: OpenContext, mark: Mark) -> None:
        super().__init__()
        self._plan = plan
        self._scope = context.scope
        self._ended: bool = mark.get("ended", False)
        self._source = context.open(plan.source, mark.get("source", START))

    def read(self, n: int) -> Block | None:
        if self._ended or not (block := self._source.read(n)):
            return None
        label = self._plan.label
        verdicts, block.failures = call_on_each(self._holds, block, self._scope, label, adopt=False)
        if not self._ended:
            return block
        self.close()
        return block.slice(0, verdicts.index(False)) or None

    def mark(self) -> Mark:
        return {"ended": True} if self._ended else {"source": self._source.mark()}

    def close(self) -> None:
        self._source.close()

    def _holds(self, *element: Any) -> bool:
        self._ended = self._ended or not as_verdict(self._plan.predicate(*element))
        return not self._ended
