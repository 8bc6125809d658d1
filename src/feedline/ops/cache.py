"""`cache`: a pass is read from what an earlier one kept, if there is that, and else fills it.

Either way it has the same elements, so a mark from one opens in the other by its index.
"""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

from feedline.engine.block import Block
from feedline.engine.cursor import Cursor, Picked
from feedline.engine.lookahead import Lookahead
from feedline.engine.marks import START, Mark, advanced
from feedline.engine.plan import CountOf, Plan, Run, Unary, cardinality_of, plan_node
from feedline.engine.seeds import Draw, Seed
from feedline.ops.interleave import Interleave
from feedline.spec.dtypes import Indices


class Contents(NamedTuple):
    """What a whole pass has kept."""

    plan: Plan
    seeds: str  # those that its input had drawn
    identity: int | None = None  # with one, the plan's marks hold wherever that is the same


class Filling(ABC):
    @abstractmethod
    def add(self, block: Block) -> None:
        """Keeps a copy."""

    @abstractmethod
    def commit(self) -> None: ...

    def watching(self, run: Run) -> Run:
        """The run for the input."""
        return run

    def close(self) -> None:  # noqa: B027
        """Drops what was not committed."""


@plan_node
class Cache(Unary):
    op = "cache"
    needs_its_end = True
    # Whether a new pass takes contents that were made with other drawn seeds than its own.
    takes_other_seeds: ClassVar[bool] = False

    version: str | int | None

    @abstractmethod
    def find(self, run: Run) -> Contents | None: ...

    @abstractmethod
    def new_filling(self, seeds: str) -> Filling: ...

    def open(self, run: Run, mark: Mark) -> Cursor:
        index: int = mark.get("index", 0)
        # An iteration keeps to the seeds that it has taken, even if the contents are gone.
        own = self._own_seeds(run)
        seeds: str = mark.get("seeds", run.status.findings.get(self, own))
        found = self.find(run)
        if found and self.takes_other_seeds and not mark:
            seeds = found.seeds
        if self.takes_other_seeds:
            run.status.findings[self] = seeds
        if found and found.seeds == seeds:
            is_same = "at" in mark and mark["contents"] == found.identity
            cursor = run.open(found.plan, mark["at"] if is_same else advanced(START, index))
            return _CacheCursor(cursor, index, seeds, found)
        run = self._run_for_input(run, seeds, run.sharded and seeds == own)
        if index or run.status.probing or (found and self.takes_other_seeds):
            cursor = run.open(self.source, mark.get("input", advanced(START, index)))
            return _CacheCursor(cursor, index, seeds, None)
        filling = self.new_filling(seeds)
        cursor = filling.watching(run).open(self.source, mark.get("input", START))
        return _FillingCursor(cursor, seeds, filling, cardinality_of(self.source))

    def ordering(self) -> dict[str, Any]:
        return {"version": self.version}

    def cardinality(self, of: CountOf) -> int:
        return of(self.source)

    def has_own_start(self) -> bool:
        return self.takes_other_seeds and bool(self._unseeded())

    def why_not_indexed(self) -> str:
        return f"{self.label} can only give its elements in order. Use save() and load()"

    def _unseeded(self) -> list[Seed]:
        return [seed for seed in self.source.seeds() if seed.given is None]

    def _own_seeds(self, run: Run) -> str:
        """As text, since a derived seed is too long for some JSON readers."""
        nodes = self.source.walk() if run.sharded else []
        # Before a shard, these stand at 0 in every process.
        fixed = [node.seed for node in nodes if isinstance(node, Interleave)]
        values = [0 if seed in fixed else run.draws[seed].seed for seed in self._unseeded()]
        return " ".join(f"{value:x}" for value in values)

    def _run_for_input(self, run: Run, seeds: str, sharded: bool) -> Run:
        """That of epoch 0, with nothing in it that tells which pass or branch is asking."""
        drawn = dict(zip(self._unseeded(), seeds.split(), strict=True))
        draws = {
            seed: Draw(int(drawn[seed], 16) if seed.given is None else seed.given, 0)
            for seed in self.source.seeds()
        }
        return run._replace(draws=draws, key=0, salts=(), sharded=sharded)


class _CacheCursor(Cursor):
    """Reads the contents if it is given them, and else the input."""

    def __init__(self, source: Cursor, index: int, seeds: str, contents: Contents | None) -> None:
        self._source = source
        self._index = index
        self._seeds = seeds
        self._contents = contents

    def read(self, n: int) -> Block | None:
        block = self._source.read(n)
        self._index += len(block or ())
        return block

    def skip(self, n: int) -> int:
        passed = self._source.skip(n)
        self._index += passed
        return passed

    def pick(self, positions: Indices) -> Picked:
        block, passed = self._source.pick(positions)
        self._index += passed
        return block, passed

    def mark(self) -> Mark:
        mark: Mark = {"index": self._index}
        if self._seeds:
            mark["seeds"] = self._seeds
        if self._contents is None:
            mark["input"] = self._source.mark()
        elif self._contents.identity is not None:
            mark |= {"contents": self._contents.identity, "at": self._source.mark()}
        return mark

    def close(self) -> None:
        self._source.close()


class _FillingCursor(_CacheCursor):
    """Commits at the input's end, if it has given out every element and none of them failed."""

    def __init__(self, source: Cursor, seeds: str, filling: Filling, length: int) -> None:
        super().__init__(source, 0, seeds, None)
        self._filling: Filling | None = filling
        self._length = length

    def read(self, n: int) -> Block | None:
        if self._filling is None:
            return super().read(n)
        # A consumer that knows the length may never ask for more, so the last element commits. It
        # comes alone, so that a request which grew past it does not.
        left = self._length - self._index
        block = super().read(min(n, left - 1) if left > 1 else n)
        if block and not block.failures:
            self._filling.add(block)
        if not block or block.failures or self._index == self._length:
            self._stop_filling(is_whole=not block or (not block.failures and self._is_at_end()))
        return block

    def skip(self, n: int) -> int:
        passed = super().skip(n)
        if n:
            self._stop_filling(is_whole=not passed)
        return passed

    def pick(self, positions: Indices) -> Picked:
        if self._filling and positions[-1] == len(positions) - 1:
            block = self.read(len(positions))
            return block, len(block or ())
        block, passed = super().pick(positions)
        self._stop_filling(is_whole=not passed)
        return block, passed

    def close(self) -> None:
        self._stop_filling(is_whole=False)
        super().close()

    def _is_at_end(self) -> bool:
        """An error may follow a known length, as from `assert_cardinality`."""
        self._source = Lookahead(self._source)
        return not self._source.stock(1)

    def _stop_filling(self, is_whole: bool) -> None:
        filling, self._filling = self._filling, None
        if filling:
            with contextlib.closing(filling):
                if is_whole:
                    filling.commit()
