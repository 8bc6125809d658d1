"""`global_shuffle`: a computed permutation of a plan that has its elements by index."""

from typing import Any

from feedline import _kernels
from feedline.engine.cursors.buffered import LotReader
from feedline.engine.cursors.cursor import Cursor
from feedline.engine.execute.indexed import Indexed, IndexedCursor
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import (
    INFINITE_CARDINALITY,
    CountOf,
    Rows,
    Unary,
    cardinality_of,
    plan_node,
)
from feedline.engine.state.marks import Mark
from feedline.engine.state.seeds import Seed
from feedline.runtime.workers import Scope


@plan_node
class GlobalShuffle(Indexed, Unary):
    op = "global_shuffle"

    seed: Seed
    reshuffle: bool

    def __post_init__(self) -> None:
        for node in reversed(self.source.walk()):
            if reason := node.why_not_indexed():
                raise ValueError(
                    f"it needs each element by its index, but {reason}, or use shuffle()"
                )
        if cardinality_of(self.source) == INFINITE_CARDINALITY:
            raise ValueError("the input is endless; take() a part of it, or use shuffle()")

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        context = context.in_new_scope()
        rows = self.rows(context)
        cursor = _ScopedCursor(rows, context.scope, mark)
        return cursor if rows.lot == 1 or context.status.probing else LotReader(cursor, rows.lot)

    def rows(self, context: OpenContext) -> Rows:
        length, make, *hints = context.rows(self.source)
        key = context.random_key(self.seed, self.reshuffle)
        return Rows(length, lambda places: make(_kernels.permute(key, length, places)), *hints)

    def ordering(self) -> dict[str, Any]:
        return {"seed": self.seed.given, "reshuffle_each_iteration": self.reshuffle}

    def cardinality(self, of: CountOf) -> int:
        return of(self.source)


class _ScopedCursor(IndexedCursor):
    """Ends the threads that the input's rows are made on."""

    def __init__(self, rows: Rows, scope: Scope, mark: Mark) -> None:
        super().__init__(rows, mark)
        self._scope = scope

    def close(self) -> None:
        self._scope.stop()
