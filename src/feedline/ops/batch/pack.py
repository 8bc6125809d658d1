"""`pack`: sequences of tokens, end to end in rows of one length."""

import math
from typing import Any

import numpy as np

from feedline.engine.cursors.buffered import PeekingCursor
from feedline.engine.cursors.cursor import Cursor, ReadingCursor
from feedline.engine.data.block import Block
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import Plan, SpecOf, node
from feedline.engine.plan.traits import Drains, Selects, Trait
from feedline.engine.state.marks import START, Mark
from feedline.ops.batch.pack_bins import BestFitCursor
from feedline.ops.batch.pack_rows import (
    Demand,
    RowMaker,
    Sequence,
    Sequences,
    carried_keys,
    not_a_sequence,
    not_carriable,
    padding_for,
)
from feedline.runtime.scope import Scope
from feedline.spec import nest
from feedline.spec.specs import NeedsData, TensorSpec, as_dense


@node(
    "Pack",
    op="pack",
    selects=Selects.BY_CONTENT,
    drains=Drains.ALWAYS,
    inputs=("source",),
    traits=Trait.READS_SKIPPED,
)
class Pack(Plan):
    """Packs sequences into rows: in order, or by best fit among `bins` open rows."""

    source: Plan
    length: int
    split: bool
    padding: Any
    drop_remainder: bool
    bins: int | None = None
    # The keys of the fields that have one value for each sequence.
    carry: tuple[Any, ...] | None = None

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        longest = math.inf if self.split else self.length
        sequences = Sequences(self.source, None, longest, self.carry, name=self.name)
        if self.bins:
            return BestFitCursor(self, self.bins, sequences, context, mark)
        source = context.open(sequences, mark.get("input", START))
        return _InOrderCursor(self, source, context.scope, mark.get("offset", 0))

    def ordering(self) -> dict[str, Any]:
        fixed = {"length": self.length, "split": self.split, "drop_remainder": self.drop_remainder}
        # States from before `bins` existed have no such key.
        return {**fixed, "bins": self.bins} if self.bins else fixed

    def spec(self, of: SpecOf) -> Any:
        element = of(self.source)
        keys = carried_keys(self.carry, element)

        def describe(path: nest.Path, leaf: Any) -> TensorSpec:
            is_carried, leaf = bool(path) and path[0] in keys, as_dense(leaf)
            if not isinstance(leaf, TensorSpec) or (leaf.shape == () and not is_carried):
                explain = not_carriable if is_carried else not_a_sequence
                raise TypeError(explain(path, f"a {leaf}"))
            if leaf.shape is None:
                raise NeedsData
            padding_for(self.padding, np.empty(0, leaf.dtype), path, is_carried)
            return leaf.with_shape((self.length, *(leaf.shape if is_carried else leaf.shape[1:])))

        numbers = TensorSpec([self.length], np.int32)
        tokens = nest.map_leaves(describe, element)
        return {"tokens": tokens, "segment_ids": numbers, "positions": numbers}


def as_carry(carry: Any) -> tuple[Any, ...] | None:
    """The keys in a user's `carry`, which is one key or several."""
    if carry is None:
        return None
    keys = tuple(carry) if isinstance(carry, list | tuple) else (carry,)
    if not all(isinstance(key, str | bytes | int) and type(key) is not bool for key in keys):
        raise TypeError(f"carry must be a key or an index, or a list of them, not {carry!r}")
    return keys or None


class _InOrderCursor(ReadingCursor):
    """Fills one row at a time. A failed input ends the row before it, and fills a position."""

    def __init__(self, plan: Pack, source: Cursor, scope: Scope, offset: int) -> None:
        self._plan = plan
        self._source = PeekingCursor(source)
        self._scope = scope
        self._maker = RowMaker(plan)
        self._demand = Demand(plan.length)
        self._offset = offset  # how much of the next sequence is in earlier rows
        # The inputs that were peeked at and are not used up, in reverse; and how many there were.
        self._at_hand: list[Any] = []
        self._peeked = 0

    def read(self, n: int) -> Block | None:
        rows: list[Any] = []
        most = min(n, self._demand.most_rows)
        # A further row is begun only on inputs that are at hand, since the source may block.
        while len(rows) < most and (not rows or self._at_hand):
            if (row := self._next_row(most - len(rows) - 1)) is None:
                break
            rows.append(row)
        return Block.of_outcomes(rows) if rows else None

    def mark(self) -> Mark:
        self._pass_used_inputs()
        return {"input": self._source.mark(), "offset": self._offset}

    def close(self) -> None:
        self._source.close()

    def _next_row(self, later_rows: int) -> Any:
        """A row, a failure, or None at the end."""
        plan, room, at_hand = self._plan, self._plan.length, self._at_hand
        pieces: list[Sequence] = []
        while room:
            if not (at_hand or self._fetch(room + later_rows * plan.length)):
                if not pieces or plan.drop_remainder:
                    return None
                break
            item = at_hand[-1]
            if type(item) is not Sequence:
                if pieces:
                    break
                return at_hand.pop()
            start, size = self._offset, item.size
            if size - start > room:
                if plan.split:
                    self._offset += room
                    pieces.append(item.cut(start, self._offset))
                break
            if size > start:
                pieces.append(item.cut(start, size) if start else item)
                room -= size - start
            self._offset = 0
            at_hand.pop()
        return self._maker.make(pieces)

    def _fetch(self, tokens: int) -> bool:
        self._scope.check()
        self._pass_used_inputs()
        if (block := self._source.peek(self._demand.request(tokens))) is None:
            return False
        self._at_hand += reversed(self._demand.items_of(block))
        self._peeked = len(block)
        return True

    def _pass_used_inputs(self) -> None:
        if used := self._peeked - len(self._at_hand):
            self._source.skip(used)
            self._peeked -= used
