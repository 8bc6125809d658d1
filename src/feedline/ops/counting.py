"""Operators that only count elements: `take`, `skip` and `repeat`."""

import sys
from dataclasses import dataclass
from typing import Any

from feedline.engine.block import Block
from feedline.engine.marks import START, Mark
from feedline.engine.plan import Cursor, Picked, Plan, Run
from feedline.spec.dtypes import Indices


@dataclass(frozen=True, eq=False)
class _Counted(Plan):
    source: Plan
    count: int  # -1 for all, or for ever

    def ordering(self) -> dict[str, Any]:
        return {"count": self.count}


@dataclass(frozen=True, eq=False)
class Take(_Counted):
    op = "take"

    def open(self, run: Run, mark: Mark) -> Cursor:
        if self.count < 0:
            return run.open(self.source, mark)
        left = mark.get("left", self.count)
        return _TakeCursor(run.open(self.source, mark.get("source", START)), left)


@dataclass
class _TakeCursor(Cursor):
    source: Cursor
    left: int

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
        return {"source": self.source.mark(), "left": self.left} if self.left else {"left": 0}

    def close(self) -> None:
        self.source.close()

    def _count(self, passed: int) -> int:
        self.left -= passed
        if not self.left:
            self.source.close()  # nothing upstream should keep working ahead
        return passed


@dataclass(frozen=True, eq=False)
class Skip(_Counted):
    op = "skip"

    def open(self, run: Run, mark: Mark) -> Cursor:
        left = mark.get("left", sys.maxsize if self.count < 0 else self.count)
        return _SkipCursor(run.open(self.source, mark.get("source", START)), left)


@dataclass
class _SkipCursor(Cursor):
    source: Cursor
    left: int

    def read(self, n: int) -> Block | None:
        return self._rest().read(n)

    def skip(self, n: int) -> int:
        return self._rest().skip(n)

    def pick(self, positions: Indices) -> Picked:
        return self._rest().pick(positions)

    def mark(self) -> Mark:
        # A mark from before the skipping has no source, so that it offers no witness either.
        return START if self.left else {"source": self.source.mark(), "left": 0}

    def close(self) -> None:
        self.source.close()

    def _rest(self) -> Cursor:
        if self.left:
            self.source.skip(self.left)
            self.left = 0
        return self.source


@dataclass(frozen=True, eq=False)
class Repeat(_Counted):
    op = "repeat"

    def open(self, run: Run, mark: Mark) -> Cursor:
        return _RepeatCursor(self, run, mark)


class _RepeatCursor(Cursor):
    def __init__(self, plan: Repeat, run: Run, mark: Mark) -> None:
        self._plan = plan
        self._run = run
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
        if self._pass == self._plan.count:
            return None
        return self._run.child(self._pass).open(self._plan.source, mark)

    def _end_pass(self, source: Cursor) -> None:
        source.close()
        self._run.scope.check()
        endless_and_empty = self._plan.count < 0 and not self._yielded
        self._pass += 1
        self._yielded = False
        self._source = None if endless_and_empty else self._open(START)
