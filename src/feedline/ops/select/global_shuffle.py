"""`global_shuffle`: a computed permutation of a plan that has its elements by index."""

from typing import Any

from feedline import _kernels
from feedline.engine.cursors.buffered import PeekingCursor
from feedline.engine.cursors.cursor import Cursor, Picked
from feedline.engine.cursors.sizing import ByteLimit
from feedline.engine.data.block import Block
from feedline.engine.execute.indexed import IndexedCursor
from feedline.engine.plan.capabilities import (
    ExplainsIndex,
    KeepsElements,
    Probeable,
    RandomAccess,
    Rows,
)
from feedline.engine.plan.context import CacheIndexed, OpenContext
from feedline.engine.plan.node import (
    INFINITE_CARDINALITY,
    CountOf,
    Plan,
    Unary,
    node,
    set_by_lowering,
)
from feedline.engine.plan.traits import Drains, Selects, Trait
from feedline.engine.plan.tree import cardinality_of, has, walk
from feedline.engine.state.marks import Mark
from feedline.engine.state.seeds import Seed
from feedline.errors import StateError
from feedline.runtime.scope import Scope
from feedline.spec.dtypes import Indices

# However large the rows are, a parallel map before the shuffle gets so many to share out.
_FEWEST_ROWS = 16


@node(
    "GlobalShuffle",
    op="global_shuffle",
    selects=Selects.BY_POSITION,
    drains=Drains.ALWAYS,
    seed="seed",
    traits=Trait.MOVES_UPSTREAM | Trait.PASSES_COLUMNS | Trait.READS_BY_INDEX,
)
class GlobalShuffle(Unary, RandomAccess, Probeable):
    seed: Seed
    reshuffle: bool
    # Whether it asks for as many rows at once as the input finds worthwhile.
    reads_ahead: bool = set_by_lowering(default=True)

    def __post_init__(self) -> None:
        require_index(self.source, self.op, "each element by its index", "shuffle()")

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return open_rows(self, context, mark, self.reads_ahead)

    def for_probe(self) -> Plan:
        if has(self.source, Trait.COMMITS_AT_END):
            return self.source  # since an index would fill the cache
        return self.rewritten(reads_ahead=False)

    def rows(self, context: OpenContext) -> Rows:
        length, make, *hints = context.rows(self.source)
        key = context.random_key(self.seed, self.reshuffle)
        return Rows(length, lambda places: make(_kernels.permute(key, length, places)), *hints)

    def ordering(self) -> dict[str, Any]:
        return {"seed": self.seed.given, "reshuffle_each_iteration": self.reshuffle}

    def cardinality(self, of: CountOf) -> int:
        return of(self.source)


def require_index(plan: Plan, op: str, need: str, other_way: str) -> None:
    """Raises ValueError unless the plan is finite and has its elements by index, as `op` needs."""
    for each in reversed(walk(plan, KeepsElements)):
        if reason := _why_not_indexed(each, op):
            raise ValueError(f"it needs {need}, but {reason}, or use {other_way}")
    if cardinality_of(plan) == INFINITE_CARDINALITY:
        raise ValueError(f"the input is endless; take() a part of it, or use {other_way}")


def open_rows(plan: RandomAccess, context: OpenContext, mark: Mark, reads_ahead: bool) -> Cursor:
    """A cursor over the rows of a node that asks its input for indices."""
    context = context.in_new_scope()
    # A state identifies files and arrays, but not what a cache was filled with.
    caches: dict[CacheIndexed, None] = {}
    rows = plan.rows(context.listening(CacheIndexed, caches.setdefault))
    lengths = [cache.length for cache in caches]
    if (saved := mark.get("cached", lengths)) != lengths:
        then, now = (" and ".join(map(str, each)) for each in (saved, lengths))
        raise StateError(
            f"cannot resume: the cache before {plan.label} had {then} elements when the state was "
            f"saved, but has been filled again and now has {now}, so the order would differ. "
            "Restore the cache, or start without the state."
        )
    notes = {"cached": lengths} if lengths else {}
    cursor = _PermutedCursor(rows, context.scope, mark, has(plan, Trait.CALLS_USER), notes)
    reads_ahead = reads_ahead and rows.least_request > 1
    return PeekingCursor(cursor, rows.least_request) if reads_ahead else cursor


def _why_not_indexed(plan: Plan, op: str) -> str | None:
    if isinstance(plan, ExplainsIndex):
        return plan.why_not_indexed()
    cure = f"Put {op} before it, or a cache(path) after it"
    return f"{plan.label} can only give its elements in order. {cure}"


class _PermutedCursor(IndexedCursor):
    """Reads the permuted rows. It stops their work on `close`, since they have no cursors."""

    def __init__(
        self, rows: Rows, scope: Scope, mark: Mark, is_size_unknown: bool, notes: Mark
    ) -> None:
        super().__init__(rows, mark)
        self._scope, self._notes = scope, notes
        self._limit = ByteLimit() if is_size_unknown else None

    def read(self, n: int) -> Block | None:
        if not self._limit:
            return super().read(n)
        block = super().read(min(n, max(self._limit.most, _FEWEST_ROWS)))
        self._limit.record(block)
        return block

    def pick(self, positions: Indices) -> Picked:
        if not self._limit:
            return super().pick(positions)
        block, passed = super().pick(positions[: max(self._limit.most, _FEWEST_ROWS)])
        self._limit.record(block)
        return block, passed

    def mark(self) -> Mark:
        return super().mark() | self._notes

    def close(self) -> None:
        self._scope.stop()
