"""Operators that only count elements: `take`, `skip` and `assert_cardinality`."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.engine.cursors.cursor import Cursor, Picked
from feedline.engine.cursors.unary import NO_INPUT, UnaryCursor
from feedline.engine.data.block import Block
from feedline.engine.execute.indexed import ENDLESS
from feedline.engine.plan.capabilities import ChangeableCount, Probeable, RandomAccess, Rows
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import INFINITE_CARDINALITY, CountOf, Plan, Unary, node
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.traits import Drains, Selects, Trait
from feedline.engine.plan.tree import has_own_start
from feedline.engine.state.marks import START, Mark, advanced
from feedline.spec.dtypes import Indices


@node(selects=Selects.BY_POSITION, traits=Trait.PASSES_COLUMNS)
class _Counted(Unary, RandomAccess):
    """The base of the nodes whose only argument is a count. Subclasses write `open` and `rows`."""

    count: int  # -1 for all, or for ever

    def input_purpose(self, purpose: Purpose) -> Purpose:
        return purpose.in_fixed_order(purpose.awaited)

    def ordering(self) -> dict[str, Any]:
        return {"count": self.count}


@node("Take", op="take", drains=Drains.NOT_ALWAYS)
class Take(_Counted, ChangeableCount):
    """The first `count` elements of `source`."""

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        if self.count < 0:
            return context.open(self.source, mark)
        left, is_watched = mark.get("left", self.count), bool(context.status.watcher)
        if not (left or is_watched):
            if "source" in mark and has_own_start(self.source):
                # A generator learns its state from this, and a later pass may go on from there.
                context.open(self.source, mark["source"]).close()
            return _TakeCursor(NO_INPUT, 0, last=mark.get("source"))
        # In a state of version 1, a `take` that has given all its elements has no input mark.
        source = context.open(self.source, mark.get("source", advanced(START, self.count - left)))
        return _TakeCursor(source, left, keeps_input=is_watched)

    def can_change_from(self, saved: Mapping[str, Any]) -> bool:
        return bool(saved["count"] >= 0)  # or else its marks do not say how many it has given

    def recounted(self, mark: Mark, saved_count: int) -> Mark | None:
        taken, source = saved_count - mark["left"], mark["source"]
        if self.count < 0:
            return dict(source)
        return {"source": source, "left": self.count - taken} if taken <= self.count else None

    def cardinality(self, of: CountOf) -> int:
        count = of(self.source)
        if self.count < 0:
            return count
        return self.count if count == INFINITE_CARDINALITY else min(count, self.count)

    def rows(self, context: OpenContext) -> Rows:
        rows = context.rows(self.source)
        return rows if self.count < 0 else rows._replace(length=min(rows.length, self.count))


@dataclass
class _TakeCursor(UnaryCursor):
    source: Cursor
    left: int
    last: Mark | None = None  # where the input stood after the last element, for a larger count
    keeps_input: bool = False

    def read(self, n: int) -> Block | None:
        block = self.source.read(min(n, self.left)) if self.left else None
        self._count(len(block or ()))
        return block

    def skip(self, n: int) -> int:
        return self._count(self.source.skip(min(n, self.left)) if self.left else 0)

    def pick(self, positions: Indices) -> Picked:
        if positions[0] >= self.left:
            return None, self.skip(self.left)
        block, passed = self.source.pick(positions[positions < self.left])
        return block, self._count(passed)

    def mark(self) -> Mark:
        if not self.has_ended:
            return {"source": self.source.mark(), "left": self.left}
        return {"left": 0} if self.last is None else {"source": self.last, "left": 0}

    def _count(self, passed: int) -> int:
        self.left -= passed
        if passed and not (self.left or self.keeps_input):
            self.last = self.source.mark()
            self.end()
        return passed


@node("Skip", op="skip", drains=Drains.ALWAYS)
class Skip(_Counted):
    """All but the first `count` elements of `source`."""

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        left = mark.get("left", sys.maxsize if self.count < 0 else self.count)
        return _SkipCursor(
            context.open(self.source, mark.get("source") or mark.get("input", START)), left
        )

    def cardinality(self, of: CountOf) -> int:
        count = of(self.source)
        return count if count < 0 else self._left_of(count)

    def rows(self, context: OpenContext) -> Rows:
        length, make, *hints = context.rows(self.source)
        return Rows(self._left_of(length), lambda indices: make(indices + self.count), *hints)

    def _left_of(self, length: int) -> int:
        return 0 if self.count < 0 else max(0, length - self.count)


@dataclass
class _SkipCursor(UnaryCursor):
    source: Cursor
    left: int

    def read(self, n: int) -> Block | None:
        return self._rest().read(n)

    def skip(self, n: int) -> int:
        return self._rest().skip(n)

    def pick(self, positions: Indices) -> Picked:
        return self._rest().pick(positions)

    def position(self) -> Mark:
        # Before the skipping, the input does not stand where the outputs so far say.
        mark = self.source.mark()
        return {"input": mark} if self.left else {"source": mark, "left": 0}

    def _rest(self) -> Cursor:
        if self.left:
            self.source.skip(self.left)
            self.left = 0
        return self.source


@node("AssertCardinality", op="assert_cardinality", drains=Drains.NOT_ALWAYS)
class AssertCardinality(_Counted, Probeable):
    """Declares a length. If the input has another, one error takes the place of the rest."""

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _AssertingCursor(context.open_input(self.source, mark), self, mark.get("passed", 0))

    def cardinality(self, of: CountOf) -> int:
        return self.count

    def rows(self, context: OpenContext) -> Rows:
        rows = context.rows(self.source)
        if rows.length != (ENDLESS if self.count < 0 else self.count):
            raise self.mismatch(str(rows.length))
        return rows

    def for_probe(self) -> Plan:
        return self.source

    def mismatch(self, found: str) -> Exception:
        should = "be endless" if self.count < 0 else f"have {self.count} elements"
        return self.label_error(ValueError(f"the input should {should}, but has {found}"))


@dataclass
class _AssertingCursor(UnaryCursor):
    source: Cursor
    plan: AssertCardinality
    passed: int

    def read(self, n: int) -> Block | None:
        if (room := self._room(n)) and (block := self.source.read(room)):
            self.passed += len(block)
            return block
        return self._error_at_end()

    def skip(self, n: int) -> int:
        count = self.source.skip(room) if (room := self._room(n)) else 0
        self.passed += count
        return count if count == n else count + bool(self._error_at_end())

    def pick(self, positions: Indices) -> Picked:
        within = positions[: np.searchsorted(positions, self._room(int(positions[-1]) + 1))]
        block, passed = self.source.pick(within) if len(within) else (None, 0)
        self.passed += passed
        return (block, passed) if passed else super().pick(positions)

    def position(self) -> Mark:
        return {"source": self.source.mark(), "passed": self.passed}

    def _room(self, n: int) -> int:
        return n if self.plan.count < 0 else min(n, self.plan.count - self.passed)

    def _error_at_end(self) -> Block | None:
        if self.has_ended:
            return None
        expected = self.plan.count
        right = self.passed == expected and not self.source.skip(1)
        self.end()
        if right:
            return None
        found = "more" if self.passed == expected else f"only {self.passed}"
        return Block.of_outcomes([self.plan.mismatch(found)])
