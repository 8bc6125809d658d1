"""`zip`."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from feedline.engine.cursors.buffered import PeekingCursor
from feedline.engine.cursors.cursor import Cursor, Picked, pick_fully
from feedline.engine.cursors.sizing import excuse_columns
from feedline.engine.data.block import Block
from feedline.engine.plan.capabilities import RandomAccess, Rows
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import (
    INFINITE_CARDINALITY,
    UNKNOWN_CARDINALITY,
    CountOf,
    FieldPaths,
    Plan,
    SpecOf,
    fields_under,
    node,
)
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.traits import Drains, Selects, Trait
from feedline.engine.plan.tree import has
from feedline.engine.state.marks import ENDED, START, Mark
from feedline.spec import nest
from feedline.spec.dtypes import Indices

_FIRST_SKIP = 4096


@node(
    "Zip", op="zip", selects=Selects.BY_POSITION, drains=Drains.SHORTEST_INPUT, inputs=("sources",)
)
class Zip(RandomAccess):
    """Joins an element of each input. A position is one error if it failed in any input."""

    sources: tuple[Plan, ...]
    structure: nest.Structure

    @classmethod
    def pair(cls, first: Plan, second: Plan, name: str | None = None) -> Self:
        return cls((first, second), nest.flatten((0, 0))[1], name=name)

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        if mark.get("ended"):
            return _ZipCursor(self, [])
        marks = zip(self.sources, mark.get("inputs", [START] * len(self.sources)), strict=True)
        return _ZipCursor(self, [PeekingCursor(context.open(source, at)) for source, at in marks])

    def input_purpose(self, purpose: Purpose) -> Purpose:
        return purpose.among(len(self.sources))

    def input_spans(self, number: int, wanted: FieldPaths) -> FieldPaths:
        return fields_under(self.structure.paths()[number], wanted) if wanted else wanted

    def ordering(self) -> dict[str, Any] | None:
        return {"inputs": len(self.sources)}

    def spec(self, of: SpecOf) -> Any:
        return self.structure.unflatten([of(source) for source in self.sources])

    def cardinality(self, of: CountOf) -> int:
        counts = [of(source) for source in self.sources]
        if UNKNOWN_CARDINALITY in counts:
            return UNKNOWN_CARDINALITY
        return min((count for count in counts if count >= 0), default=INFINITE_CARDINALITY)

    def rows(self, context: OpenContext) -> Rows:
        parts = [context.rows(source) for source in self.sources]
        return Rows(
            min(part.length for part in parts),
            lambda indices: self.join([part.make(indices) for part in parts]),
            sum(part.row_bytes for part in parts),
        )

    def join(self, blocks: list[Block]) -> Block:
        failures = {at: error for block in blocks[::-1] for at, error in block.failures.items()}
        columns = self.structure.unflatten([block.nested_columns() for block in blocks])
        return Block.of_columns(columns, len(blocks[0]), failures)


@dataclass
class _ZipCursor(Cursor):
    plan: Zip
    inputs: list[PeekingCursor]  # none once one has ended

    def read(self, n: int) -> Block | None:
        excuse_columns(len(self.inputs))
        for cursor in self.inputs:
            n = n and min(n, cursor.stock(n))
        if not (n and self.inputs):
            for source, cursor in zip(self.plan.sources, self.inputs, strict=False):
                if has(source, Trait.COMMITS_AT_END):
                    cursor.stock(1)
            self._end()
            return None
        return self.plan.join([block for cursor in self.inputs if (block := cursor.read(n))])

    def skip(self, n: int) -> int:
        passed = 0
        while passed < n and self.inputs:
            # In growing steps, since one input may be endless and another short.
            count = step = min(n - passed, passed + _FIRST_SKIP)
            for cursor in self.inputs:
                count = count and cursor.skip(count)
            passed += count
            if count < step:
                self._end()
        return passed

    def pick(self, positions: Indices) -> Picked:
        if not self.inputs:
            return None, 0
        first, passed = self.inputs[0].pick(positions)
        parts = [first]
        reach = passed
        for cursor in self.inputs[1:]:
            part, reach = pick_fully(cursor, positions, reach)
            parts.append(part)
        if not reach or reach < passed:
            self._end()
        count = int(np.searchsorted(positions, reach))
        blocks = [part.slice(0, count) for part in parts if part]
        return (self.plan.join(blocks) if count else None), reach

    def mark(self) -> Mark:
        return {"inputs": [cursor.mark() for cursor in self.inputs]} if self.inputs else ENDED

    def close(self) -> None:
        for cursor in self.inputs:
            cursor.close()

    def _end(self) -> None:
        self.close()
        self.inputs = []
