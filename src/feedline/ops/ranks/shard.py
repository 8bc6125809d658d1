"""`shard`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.engine.cursors.cursor import Cursor, Picked
from feedline.engine.cursors.unary import UnaryCursor
from feedline.engine.data.block import Block
from feedline.engine.plan.capabilities import Probeable, RandomAccess, Rows, Salted
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import NOT_STORED, CountOf, Plan, Unary, node
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.ranks import require_shared_order
from feedline.engine.plan.traits import Drains, Selects, Trait
from feedline.engine.state.marks import START, Mark
from feedline.spec.dtypes import Indices

_LARGEST_READ = 1 << 16


@node(
    "Shard",
    op="shard",
    selects=Selects.BY_POSITION,
    drains=Drains.ALWAYS,
    traits=Trait.SPLITS | Trait.MOVES_UPSTREAM | Trait.PASSES_COLUMNS,
)
class Shard(Unary, RandomAccess, Probeable, Salted):
    """Takes every `count`-th element. It skips the others, so no `map` before it works on them."""

    count: int
    index: int

    def __post_init__(self) -> None:
        if self.index >= self.count:
            raise ValueError(f"index must be below num_shards, {self.count}, not {self.index}")
        require_shared_order(self.source, "the shards would overlap", ", or shard first")

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        source = context.for_all_lanes().open_input(self.source, mark, "input")
        return _ShardCursor(source, self.count, mark.get("gap", self.index))

    def input_purpose(self, purpose: Purpose) -> Purpose:
        return purpose.for_all_ranks()

    def for_probe(self) -> Plan:
        return self.source  # an empty shard has the others' spec

    def ordering(self) -> dict[str, Any]:
        return {"num_shards": self.count, "index": self.index}

    def cardinality(self, of: CountOf) -> int:
        count = of(self.source)
        return count if count < 0 else self._share_of(count)

    def rows(self, context: OpenContext) -> Rows:
        length, make, *hints = context.for_all_lanes().rows(self.source)
        return Rows(self._share_of(length), lambda at: make(at * self.count + self.index), *hints)

    def salt(self) -> int:
        return self.index

    def _share_of(self, length: int) -> int:
        return (length + self.count - 1 - self.index) // self.count


@node(
    NOT_STORED,
    op="DataLoader worker",
    traits=Trait.MOVES_UPSTREAM,
    selects=Selects.BY_POSITION,
    drains=Drains.ALWAYS,
)
class Turns(Unary):
    """One DataLoader worker's turns through a pipeline that all workers run with the same seeds.

    Unlike `Shard` it changes no draw and is no stage of a state, so the turns make up that very
    pipeline, and can start from its state.
    """

    count: int
    index: int

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        source = context.open(self.source, mark.get("input", START))
        return _ShardCursor(source, self.count, mark.get("gap", self.index))

    def ordering(self) -> None:
        return None


@dataclass
class _ShardCursor(UnaryCursor):
    source: Cursor
    stride: int
    gap: int  # how many of the others' elements come before our next

    def read(self, n: int) -> Block | None:
        positions = np.arange(min(n, _LARGEST_READ))
        return self.pick(positions)[0]

    def skip(self, n: int) -> int:
        return self._count(self.source.skip(self.gap + (n - 1) * self.stride + 1)) if n else 0

    def pick(self, positions: Indices) -> Picked:
        while True:
            block, passed = self.source.pick(self.gap + positions * self.stride)
            if (ours := self._count(passed)) or not passed:
                return block, ours

    def position(self) -> Mark:
        return {"input": self.source.mark(), "gap": self.gap}

    def _count(self, passed: int) -> int:
        """How many of the inputs that were just passed were ours."""
        ours = (passed - self.gap + self.stride - 1) // self.stride
        self.gap += ours * self.stride - passed
        return ours
