"""Operators that read one input after another: `repeat` and `concatenate`."""

from __future__ import annotations

import functools
import itertools
from abc import abstractmethod
from typing import Any

import numpy as np

from feedline.engine.cursors.cursor import Cursor, Picked
from feedline.engine.data.block import Block, concatenate
from feedline.engine.execute.indexed import ENDLESS, IndexedCursor
from feedline.engine.execute.specs import common_spec_of, known_spec
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import (
    INFINITE_CARDINALITY,
    UNKNOWN_CARDINALITY,
    CountOf,
    Plan,
    Rows,
    SpecOf,
    Unary,
    plan_node,
)
from feedline.engine.state.marks import START, Mark
from feedline.engine.state.seeds import Seed
from feedline.sources.memory import OneElement
from feedline.spec.compare import common_spec
from feedline.spec.dtypes import Indices


@plan_node
class _Chain(Plan):
    @abstractmethod
    def open_pass(self, context: OpenContext, number: int, mark: Mark) -> Cursor | None:
        """None if there is no such pass."""

    def is_endless(self) -> bool:
        return False

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _ChainCursor(self, context, mark)


@plan_node
class Repeat(_Chain, Unary):
    op = "repeat"

    count: int  # -1 for ever

    def open_pass(self, context: OpenContext, number: int, mark: Mark) -> Cursor | None:
        return None if number == self.count else context.child(number).open(self.source, mark)

    def is_endless(self) -> bool:
        return self.count < 0

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        if not isinstance(self.source, OneElement):
            return super().open(context, mark)
        # A constant, which would otherwise cost a cursor for each element.
        _, make, *hints = context.rows(self.source)
        length = ENDLESS if self.count < 0 else self.count
        return IndexedCursor(Rows(length, lambda at: make(np.zeros_like(at)), *hints), mark)

    def ordering(self) -> dict[str, Any]:
        return {"count": self.count}

    def cardinality(self, of: CountOf) -> int:
        if not (self.count and (each := of(self.source))):
            return 0
        if self.count < 0:
            return INFINITE_CARDINALITY
        return each if each < 0 else each * self.count


@plan_node
class Concatenate(_Chain):
    """Never an input of its own kind, so that a long chain of calls makes no deep tree."""

    op = "concatenate"

    sources: tuple[Plan, ...]
    derived: Any  # the spec, if no function hides it

    @staticmethod
    def of(first: Plan, second: Plan, name: str | None) -> Concatenate:
        specs = known_spec(first), known_spec(second)
        derived = None if any(spec is None for spec in specs) else common_spec(*specs)
        return Concatenate(_sources_of(first) + _sources_of(second), derived, name=name)

    def open_pass(self, context: OpenContext, number: int, mark: Mark) -> Cursor | None:
        if number == len(self.sources):
            return None
        return self._context_for(context, number).open(self.sources[number], mark)

    def ordering(self) -> dict[str, Any]:
        return {"inputs": len(self.sources)}

    def spec(self, of: SpecOf) -> Any:
        return common_spec_of(self.sources, of) if self.derived is None else self.derived

    def cardinality(self, of: CountOf) -> int:
        counts = [of(source) for source in self.sources]
        for special in (INFINITE_CARDINALITY, UNKNOWN_CARDINALITY):
            if special in counts:
                return special
        return sum(counts)

    def why_not_indexed(self) -> None:
        return None

    def rows(self, context: OpenContext) -> Rows:
        parts = [
            self._context_for(context, at).rows(source) for at, source in enumerate(self.sources)
        ]
        starts = [0, *itertools.accumulate(part.length for part in parts)]
        bounds = np.array([min(start, ENDLESS) for start in starts])

        def make(indices: Indices) -> Block:
            owners = np.searchsorted(bounds, indices, side="right") - 1
            present = np.unique(owners).tolist()
            blocks = [parts[at].make(indices[owners == at] - bounds[at]) for at in present]
            return concatenate(blocks).take(np.argsort(np.argsort(owners, kind="stable")))

        row_bytes, lot = max(part.row_bytes for part in parts), max(part.lot for part in parts)
        return Rows(int(bounds[-1]), make, row_bytes, lot)

    def _context_for(self, context: OpenContext, number: int) -> OpenContext:
        context = context.branch(number)
        return context.child(number) if number in self._second_uses else context

    @functools.cached_property
    def _second_uses(self) -> set[int]:
        """The inputs with a random operator that an earlier one has too. They reshuffle."""
        seen: set[Seed] = set()
        numbers = set()
        for number, source in enumerate(self.sources):
            if not seen.isdisjoint(seeds := source.seeds()):
                numbers.add(number)
            seen.update(seeds)
        return numbers


def _sources_of(plan: Plan) -> tuple[Plan, ...]:
    return plan.sources if isinstance(plan, Concatenate) else (plan,)


class _ChainCursor(Cursor):
    def __init__(self, plan: _Chain, context: OpenContext, mark: Mark) -> None:
        self._plan = plan
        self._context = context
        self._pass: int = mark.get("pass", 0)
        self._yielded: bool = mark.get("yielded", False)
        self._source = None if mark.get("ended") else self._open(mark.get("source", START))

    def read(self, n: int) -> Block | None:
        while self._source:
            if block := self._source.read(n):
                self._yielded = True
                return block
            self._end_pass(self._source)
        return None

    def skip(self, n: int) -> int:
        passed = 0
        while passed < n and self._source:
            count = self._source.skip(n - passed)
            self._yielded |= count > 0
            passed += count
            if passed < n:
                self._end_pass(self._source)
        return passed

    def pick(self, positions: Indices) -> Picked:
        while self._source:
            block, passed = self._source.pick(positions)
            if passed:
                self._yielded = True
                return block, passed
            self._end_pass(self._source)
        return None, 0

    def mark(self) -> Mark:
        if not self._source:
            return {"ended": True}
        return {"source": self._source.mark(), "pass": self._pass, "yielded": self._yielded}

    def close(self) -> None:
        if self._source:
            self._source.close()

    def _open(self, mark: Mark) -> Cursor | None:
        return self._plan.open_pass(self._context, self._pass, mark)

    def _end_pass(self, source: Cursor) -> None:
        source.close()
        self._context.scope.check()
        endless_and_empty = self._plan.is_endless() and not self._yielded
        self._pass += 1
        self._yielded = False
        self._source = None if endless_and_empty else self._open(START)
