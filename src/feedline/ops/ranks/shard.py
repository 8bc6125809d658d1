"""`shard`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.engine.cursors.cursor import Cursor, Picked
from feedline.engine.data.block import Block
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import UNKNOWN_CARDINALITY, CountOf, Plan, Rows, Unary, plan_node
from feedline.engine.state.marks import START, Mark
from feedline.engine.state.seeds import Seed
from feedline.ops.combine.interleave import Interleave
from feedline.ops.elementwise.random_map import PositionKeys
from feedline.spec.dtypes import Indices

_LARGEST_READ = 1 << 16


@plan_node
class Shard(Unary):
    """Skips the other shards' elements, so no one-to-one operator before it works on them."""

    op = "shard"

    count: int
    index: int

    def __post_init__(self) -> None:
        if self.index >= self.count:
            raise ValueError(f"index must be below num_shards, {self.count}, not {self.index}")
        require_shared_order(self.source, "the shards would overlap", ", or shard first")

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        if context.status.probing:
            return context.open(self.source, mark)  # an empty shard has the others' spec
        source = context._replace(sharded=True).open(self.source, mark.get("input", START))
        return _ShardCursor(source, self.count, mark.get("gap", self.index))

    def ordering(self) -> dict[str, Any]:
        return {"num_shards": self.count, "index": self.index}

    def cardinality(self, of: CountOf) -> int:
        count = of(self.source)
        return count if count < 0 else self._share_of(count)

    def why_not_indexed(self) -> None:
        return None

    def rows(self, context: OpenContext) -> Rows:
        if context.status.probing:
            return context.rows(self.source)
        length, make, *hints = context._replace(sharded=True).rows(self.source)
        return Rows(self._share_of(length), lambda at: make(at * self.count + self.index), *hints)

    def salt(self) -> int:
        return self.index

    def _share_of(self, length: int) -> int:
        return (length + self.count - 1 - self.index) // self.count


@plan_node
class Turns(Unary):
    """One of several readers' turns through a pipeline of which all have the same draws.

    Unlike `Shard` it changes no draw and is no stage of a state, so the turns make up that very
    pipeline, and can start from its state.
    """

    op = "DataLoader worker"

    count: int
    index: int

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        source = context.open(self.source, mark.get("input", START))
        return _ShardCursor(source, self.count, mark.get("gap", self.index))

    def ordering(self) -> None:
        return None


def require_shared_order(plan: Plan, harm: str, other_cure: str = "", values: bool = False) -> None:
    """Raises ValueError unless every process finds the same elements in the same order.

    With `values`, a `random_map` must also draw the same in every process.
    """
    for node in plan.walk():
        if reason := node.why_not_shared():
            raise ValueError(reason)
    if unseeded := _unseeded_order(plan, values):
        other = ", or shuffle=False" if unseeded.op == "list_files" else ""
        raise ValueError(
            f"{unseeded.label} before it has no seed, so each process would find another order "
            f"and {harm}. Pass the same seed= to {unseeded.op} in every process{other}{other_cure}"
        )


def _unseeded_order(plan: Plan, content_decides: bool = False) -> Plan | None:
    """A node whose drawn seed decides which element comes where."""
    # The datasets that an interleave's function makes are seeded alike before a shard.
    harmless = isinstance(plan, Interleave) or (
        isinstance(plan, PositionKeys) and not content_decides
    )
    if not harmless and any(type(part) is Seed and part.given is None for part in plan.parts()):
        return plan
    content_decides |= plan.cardinality(lambda _: 1) == UNKNOWN_CARDINALITY
    return next(
        filter(None, (_unseeded_order(node, content_decides) for node in plan.inputs())), None
    )


@dataclass
class _ShardCursor(Cursor):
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

    def mark(self) -> Mark:
        return {"input": self.source.mark(), "gap": self.gap}

    def close(self) -> None:
        self.source.close()

    def _count(self, passed: int) -> int:
        """How many of the inputs that were just passed were ours."""
        ours = (passed - self.gap + self.stride - 1) // self.stride
        self.gap += ours * self.stride - passed
        return ours
