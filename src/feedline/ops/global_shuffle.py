"""`global_shuffle`: a computed permutation of a plan that has its elements by index."""

from typing import Any

from feedline import _kernels
from feedline.engine.cursor import Cursor
from feedline.engine.indexed import Indexed, IndexedCursor
from feedline.engine.marks import Mark
from feedline.engine.plan import (
    INFINITE_CARDINALITY,
    CountOf,
    Rows,
    Run,
    Unary,
    cardinality_of,
    plan_node,
)
from feedline.engine.seeds import Seed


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

    def open(self, run: Run, mark: Mark) -> Cursor:
        return _ScopedCursor(self, run.in_new_scope(), mark)

    def rows(self, run: Run) -> Rows:
        length, make, row_bytes = self.source.rows(run)
        key = run.random_key(self.seed, self.reshuffle)
        return Rows(length, lambda places: make(_kernels.permute(key, length, places)), row_bytes)

    def ordering(self) -> dict[str, Any]:
        return {"seed": self.seed.given, "reshuffle_each_iteration": self.reshuffle}

    def cardinality(self, of: CountOf) -> int:
        return of(self.source)


class _ScopedCursor(IndexedCursor):
    """Ends the threads that the input's rows are made on."""

    def __init__(self, plan: GlobalShuffle, run: Run, mark: Mark) -> None:
        super().__init__(plan.rows(run), mark)
        self._scope = run.scope

    def close(self) -> None:
        self._scope.stop()
