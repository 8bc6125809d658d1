"""Operators that read one input after another: `repeat` and `concatenate`."""

from __future__ import annotations

import functools
import itertools
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.engine.cursors.cursor import Cursor, Picked
from feedline.engine.cursors.unary import NO_INPUT, UnaryCursor
from feedline.engine.data.block import Block, concatenate
from feedline.engine.execute.indexed import ENDLESS, IndexedCursor
from feedline.engine.execute.specs import common_spec_of, known_spec
from feedline.engine.plan.capabilities import ChangeableCount, RandomAccess, Rows
from feedline.engine.plan.context import OpenContext, PassBegun, Upcoming
from feedline.engine.plan.node import (
    INFINITE_CARDINALITY,
    UNKNOWN_CARDINALITY,
    CountOf,
    Plan,
    SpecOf,
    Unary,
    node,
)
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.traits import Drains, Selects, Trait
from feedline.engine.plan.tree import cardinality_of, has, has_own_start, seeds_of, summary_of
from feedline.engine.state.marks import START, Mark, advanced, dicts_in
from feedline.engine.state.seeds import Seed
from feedline.sources.memory import OneElement
from feedline.spec.compare import common_spec
from feedline.spec.dtypes import Indices

_REMEMBERED_PASSES = 1024


@node(selects=Selects.BY_POSITION, drains=Drains.ALWAYS, traits=Trait.PASSES_COLUMNS)
class _Chain(Plan):
    """The base of the nodes that read one pass after another.

    Subclasses write `open_pass` and `ordering`. They get a cursor that skips and picks across
    passes.
    """

    @abstractmethod
    def open_pass(self, context: OpenContext, number: int, mark: Mark) -> Cursor | None:
        """The cursor of a pass, or None if there is no such pass."""

    def is_endless(self) -> bool:
        return False

    def passes_like(self, number: int, length: int) -> int:
        """How many passes after this one, which had `length` elements, are known to be as long."""
        return 0

    def input_purpose(self, purpose: Purpose) -> Purpose:
        return purpose.in_fixed_order(purpose.awaited)

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        keeps_source = has_own_start(self) and not context.status.watcher
        return (_SourceKeepingCursor if keeps_source else _ChainCursor)(self, context, mark)


@node("Repeat", op="repeat")
class Repeat(_Chain, Unary, ChangeableCount, RandomAccess):
    count: int  # -1 for ever
    counts_passes = True

    def open_pass(self, context: OpenContext, number: int, mark: Mark) -> Cursor | None:
        if number == self.count:
            return None
        if PassBegun in context.listeners:
            context.report(PassBegun(number))
            context = context.deaf_to(PassBegun)  # only the outermost `repeat` counts
        return context.in_pass(number).open(self.source, mark)

    def recounted(self, mark: Mark, saved_count: int) -> Mark | None:
        begun = mark["index"] if "index" in mark else mark.get("pass", 0) + mark.get("yielded", 0)
        return None if mark.get("ended") or 0 <= self.count < begun else mark

    def is_endless(self) -> bool:
        return self.count < 0

    def passes_like(self, number: int, length: int) -> int:
        if has(self.source, Trait.LIVE) or cardinality_of(self.source) != length:
            return 0
        return ENDLESS if self.count < 0 else self.count - number - 1

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        if not isinstance(self.source, OneElement):
            return super().open(context, mark)
        # A constant, which would otherwise cost a cursor for each element.
        _, make, *hints = context.rows(self.source)
        length = ENDLESS if self.count < 0 else self.count
        return IndexedCursor(Rows(length, lambda at: make(np.zeros_like(at)), *hints), mark)

    def rows(self, context: OpenContext) -> Rows:
        first = context.in_pass(0).rows(self.source)
        each = first.length
        length = min(each * (ENDLESS if self.count < 0 else self.count), ENDLESS)
        if not has(self.source, Trait.SEEDED):
            return first._replace(length=length, make=lambda indices: first.make(indices % each))

        # Each pass has random numbers of its own.
        @functools.lru_cache(_REMEMBERED_PASSES)
        def rows_of(number: int) -> Rows:
            return context.in_pass(number).rows(self.source) if number else first

        def make(indices: Indices) -> Block:
            return _gather(*np.divmod(indices, each), rows_of)

        return first._replace(length=length, make=make)

    def ordering(self) -> dict[str, Any]:
        return {"count": self.count}

    def cardinality(self, of: CountOf) -> int:
        if not (self.count and (each := of(self.source))):
            return 0
        if self.count < 0:
            return INFINITE_CARDINALITY
        return each if each < 0 else each * self.count


@node("Concatenate", op="concatenate", inputs=("sources",))
class Concatenate(_Chain, RandomAccess):
    """Reads its inputs in turn. A chain of calls makes one such node, and no deep tree."""

    sources: tuple[Plan, ...]
    derived: Any  # the spec, if no function hides it

    @staticmethod
    def of(first: Plan, second: Plan, name: str | None) -> Concatenate:
        """Joins two plans in constant time, since `sources` is put together on first use."""
        specs, traits, depth = [], 0, 0
        for part in (first, second):
            is_chain, (its_traits, its_depth) = isinstance(part, Concatenate), summary_of(part)
            specs.append(part.derived if isinstance(part, Concatenate) else known_spec(part))
            traits, depth = traits | its_traits, max(depth, its_depth + (not is_chain))
        derived = None if any(spec is None for spec in specs) else common_spec(*specs)
        joined = Concatenate.__new__(Concatenate)
        vars(joined).update(
            name=name, derived=derived, _halves=(first, second), summary=(traits, depth)
        )
        return joined

    def __getattr__(self, name: str) -> tuple[Plan, ...]:
        if name != "sources":
            raise AttributeError(name)
        sources: list[Plan] = []
        waiting: list[Plan] = [self]
        while waiting:
            if not isinstance(part := waiting.pop(), Concatenate):
                sources.append(part)
            elif "sources" in vars(part):
                sources += part.sources
            else:
                waiting += reversed(vars(part)["_halves"])
        return vars(self).setdefault("sources", tuple(sources))  # type: ignore[no-any-return]

    def open_pass(self, context: OpenContext, number: int, mark: Mark) -> Cursor | None:
        if number == len(self.sources):
            return None
        if context.status.watcher:
            context.report(Upcoming(self.sources[number + 1 :]))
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

    def rows(self, context: OpenContext) -> Rows:
        parts = [
            self._context_for(context, at).rows(source) for at, source in enumerate(self.sources)
        ]
        starts = [0, *itertools.accumulate(part.length for part in parts)]
        bounds = np.array([min(start, ENDLESS) for start in starts])

        def make(indices: Indices) -> Block:
            owners = np.searchsorted(bounds, indices, side="right") - 1
            return _gather(owners, indices - bounds[owners], parts.__getitem__)

        row_bytes = max(part.row_bytes for part in parts)
        least_request = max(part.least_request for part in parts)
        return Rows(int(bounds[-1]), make, row_bytes, least_request)

    def _context_for(self, context: OpenContext, number: int) -> OpenContext:
        context = context.branch(number)
        return context.in_pass(number) if number in self._second_uses else context

    @functools.cached_property
    def _second_uses(self) -> set[int]:
        """The inputs that share a random operator with an earlier input, and so reshuffle."""
        seen: set[Seed] = set()
        numbers = set()
        for number, source in enumerate(self.sources):
            if not seen.isdisjoint(seeds := seeds_of(source)):
                numbers.add(number)
            seen.update(seeds)
        return numbers


def _gather(owners: Indices, indices: Indices, rows_of: Callable[[int], Rows]) -> Block:
    """The block whose element i is the row `indices[i]` of the pass `owners[i]`."""
    blocks = [rows_of(at).make(indices[owners == at]) for at in np.unique(owners).tolist()]
    return concatenate(blocks).take(np.argsort(np.argsort(owners, kind="stable")))


class _ChainCursor(UnaryCursor):
    def __init__(self, plan: _Chain, context: OpenContext, mark: Mark) -> None:
        self._plan = plan
        self._context = context
        self._pass: int = mark.get("pass", 0)
        self._yielded: bool = mark.get("yielded", False)
        super().__init__(NO_INPUT if mark.get("ended") else self._open(mark.get("source", START)))

    def read(self, n: int) -> Block | None:
        while not self.has_ended:
            if block := self.source.read(n):
                self._yielded = True
                return block
            self._end_pass()
        return None

    def skip(self, n: int) -> int:
        passed = 0
        while passed < n and not self.has_ended:
            is_at_start = not self._yielded
            count = self.source.skip(n - passed)
            self._yielded |= count > 0
            passed += count
            if passed < n:
                # A whole pass has confirmed the length, so later ones need not be opened.
                alike = self._plan.passes_like(self._pass, count) if is_at_start and count else 0
                jumped = alike and min(alike, (n - passed) // count)
                self._pass += jumped
                passed += jumped * count
                self._end_pass()
        return passed

    def pick(self, positions: Indices) -> Picked:
        while not self.has_ended:
            block, passed = self.source.pick(positions)
            if passed:
                self._yielded = True
                return block, passed
            self._end_pass()
        return None, 0

    def position(self) -> Mark:
        return {"source": self.source.mark(), "pass": self._pass, "yielded": self._yielded}

    def _open(self, mark: Mark) -> Cursor:
        return self._plan.open_pass(self._context, self._pass, mark) or NO_INPUT

    def _end_pass(self) -> None:
        self.end()
        self._context.scope.check()
        if self._yielded or not self._plan.is_endless():
            self._pass += 1
            self._yielded = False
            self.source = self._open(START)


class _SourceKeepingCursor(_ChainCursor):
    """For a generator with a state, since the next pass may go on where this one leaves it."""

    def _open(self, mark: Mark) -> Cursor:
        cursor = super()._open(mark)
        return cursor if cursor is NO_INPUT else _Pass(cursor, mark or cursor.mark())


class _Pass(Cursor):
    """A pass whose last mark still holds its generator's state.

    An operator that has ended forgets its input. So in place of such a mark, this gives the latest
    that held a state, plus the elements since. A restore replays those, and the source follows.
    """

    def __init__(self, source: Cursor, mark: Mark) -> None:
        self._source = source
        self._kept, self._since = mark if _holds_state(mark) else None, 0

    def read(self, n: int) -> Block | None:
        block = self._source.read(n)
        self._since += len(block or ())
        return block

    def skip(self, n: int) -> int:
        self._since += (passed := self._source.skip(n))
        return passed

    def pick(self, positions: Indices) -> Picked:
        _, passed = picked = self._source.pick(positions)
        self._since += passed
        return picked

    def mark(self) -> Mark:
        if _holds_state(mark := self._source.mark()):
            self._kept, self._since = mark, 0
        elif self._kept and any(part.get("ended") for part in dicts_in(mark)):
            return advanced(self._kept, self._since)
        return mark

    def close(self) -> None:
        self._source.close()


def _holds_state(mark: Mark) -> bool:
    """Whether a generator's own mark, which has just one of these keys, is in it."""
    return any(part.keys() - {"skip"} in ({"state"}, {"start"}) for part in dicts_in(mark))
