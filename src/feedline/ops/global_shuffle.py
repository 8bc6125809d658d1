"""`global_shuffle`: a computed permutation of a plan that has its elements by index."""

from dataclasses import replace
from typing import Any

from feedline import _kernels
from feedline.engine.indexed import Indexed
from feedline.engine.plan import (
    INFINITE_CARDINALITY,
    CountOf,
    OneToOne,
    Plan,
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

    def rows(self, run: Run) -> Rows:
        length, make, row_bytes = self.source.rows(run)
        key = run.random_key(self.seed, self.reshuffle)
        return Rows(length, lambda places: make(_kernels.permute(key, length, places)), row_bytes)

    def ordering(self) -> dict[str, Any]:
        return {"seed": self.seed.given, "reshuffle_each_iteration": self.reshuffle}

    def cardinality(self, of: CountOf) -> int:
        return of(self.source)


def global_shuffle(source: Plan, seed: Seed, reshuffle: bool, name: str | None) -> Plan:
    if isinstance(source, OneToOne):
        # It gives the same elements after the shuffle, where it keeps its threads.
        return replace(source, source=global_shuffle(source.source, seed, reshuffle, name))
    for node in reversed(source.walk()):
        if reason := node.why_not_indexed():
            raise ValueError(f"it needs each element by its index, but {reason}, or use shuffle()")
    if cardinality_of(source) == INFINITE_CARDINALITY:
        raise ValueError("the input is endless; take() a part of it, or use shuffle()")
    return GlobalShuffle(source, seed, reshuffle, name=name)
