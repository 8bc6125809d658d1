"""`window`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.engine.cursors.buffered import BufferedCursor
from feedline.engine.cursors.cursor import Cursor
from feedline.engine.data.block import Block, concatenate
from feedline.engine.data.columns import Dense
from feedline.engine.execute.held import HeldInput
from feedline.engine.execute.specs import known_spec
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import CountOf, Plan, SpecOf, Unary, node
from feedline.engine.plan.traits import Drains, Selects, Trait, Work
from feedline.engine.plan.tree import has
from feedline.engine.state.marks import START, Mark
from feedline.ops.batch.batch import may_drop
from feedline.sources.memory import Stored
from feedline.spec import nest
from feedline.spec.specs import DatasetSpec

_INPUTS_AHEAD = 64


@node(
    "Window",
    op="window",
    selects=Selects.BY_POSITION,
    drains=Drains.ALWAYS,
    work=Work.WINDOWS,
    traits=Trait.READS_SKIPPED,
)
class Window(Unary):
    """Gives sliding windows. One that covers a failed element is that error, and is not dropped."""

    size: int
    shift: int
    stride: int
    drop_remainder: bool
    wrap: Callable[[Plan], Any]  # makes a user's dataset of a plan

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _WindowCursor(self, context, mark)

    def ordering(self) -> dict[str, Any]:
        steps = {"size": self.size, "shift": self.shift, "stride": self.stride}
        return {**steps, "drop_remainder": self.drop_remainder}

    def spec(self, of: SpecOf) -> Any:
        return nest.map_leaves(lambda _, leaf: DatasetSpec(leaf), of(self.source))

    def cardinality(self, of: CountOf) -> int:
        if (count := of(self.source)) < 0:
            return count
        return len(range(0, count - (self.span - 1 if self.drop_remainder else 0), self.shift))

    @property
    def span(self) -> int:
        """How many inputs lie from a window's first to its last."""
        return (self.size - 1) * self.stride + 1


class _WindowCursor(BufferedCursor):
    def __init__(self, plan: Window, context: OpenContext, mark: Mark) -> None:
        self._plan = plan
        self._scope = context.scope
        self._spec = known_spec(plan.source)
        # A `flat_map` asks for one window at a time. If nobody can tell, several are made at once.
        self._fewest = (
            1 if has(plan.source, Trait.HAS_EFFECTS) else max(1, _INPUTS_AHEAD // plan.shift)
        )
        self._start: int = mark.get("start", 0)  # the index of the next window's first input
        self._input = HeldInput(plan.source, context, mark.get("input", START), spacing=1)
        # The inputs from `_start` on that have been read.
        self._held: list[Block] = []
        if mark:
            self._held += self._input.replay(np.arange(self._start, mark["input"]["count"]))

    def close(self) -> None:
        self._input.close()

    def _fill(self, n: int) -> Block | None:
        plan, span, n = self._plan, self._plan.span, max(n, self._fewest)
        end = self._start + span
        wanted = end + (n - 1) * plan.shift
        while self._input.count < end and (block := self._input.read(wanted - self._input.count)):
            self._scope.check()
            if (useful := min(len(block), self._input.count - self._start)) > 0:
                self._held.append(block.slice(len(block) - useful, len(block)))
        if not self._held:
            return None
        held = concatenate(self._held)
        length, windows = len(held), []
        starts = range(0, length - (0 if self._input.ended else span - 1), plan.shift)[:n]
        for at in starts:
            part = held.slice(at, min(at + span, length))
            if plan.stride > 1:
                part = part.take(np.arange(0, len(part), plan.stride))
            if not (at + span > length and plan.drop_remainder and may_drop(plan, [part])):
                windows.append(self._make_window(part))
        used = len(starts) * plan.shift
        self._start += used
        self._held = [held.slice(used, length)] if used < length else []
        self._input.release_before(self._start)
        return Block.of_outcomes(windows)

    def _mark_between_blocks(self) -> Mark:
        return {"input": self._input.mark(), "start": self._start}

    def _make_window(self, part: Block) -> Any:
        if part.failures:
            return part.first_failure()
        if type(part.sole_column()) is Dense:
            return self._plan.wrap(Stored(part, self._spec))

        def to_dataset(_: nest.Path, column: Any, spec: Any = None) -> Any:
            return self._plan.wrap(Stored(Block([column], len(part)), spec))

        try:
            specs = () if self._spec is None else (self._spec,)
            return nest.map_leaves(to_dataset, part.compacted().columns_by_leaf(), *specs)
        except ValueError as error:
            return self._plan.label_error(error.with_traceback(None))
