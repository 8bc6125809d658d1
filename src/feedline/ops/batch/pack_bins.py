"""The cursor of `pack(bins=n)`, which puts each sequence into the open row that it fits best.

Which row a sequence joins, and when a row is given out, are fixed for good: states rely on both.
"""

from __future__ import annotations

import base64
import zlib
from bisect import bisect_left, insort
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.engine.cursors.buffered import BufferedCursor
from feedline.engine.data.block import Block
from feedline.engine.execute.held import HeldInput
from feedline.engine.plan.context import OpenContext, replay_error
from feedline.engine.plan.node import Plan
from feedline.engine.state.marks import START, Deferred, Mark, recall
from feedline.ops.batch.pack_rows import Demand, RowMaker, Sequence
from feedline.spec.dtypes import Indices

if TYPE_CHECKING:
    from feedline.ops.batch.pack import Pack

# The oldest row is given out once more inputs have come since its first than this many for each
# sequence that is held and for each bin. That bounds a state, and how far back a restore goes.
_PATIENCE = 4


@dataclass(slots=True)
class _Row:
    pieces: list[Sequence]
    indices: list[int]  # of its inputs; only ever appended to, so a mark needs no copy


class BestFitCursor(BufferedCursor):
    """Keeps up to `bins` rows open. A failed input comes at once, and closes no row.

    A mark says which inputs are held, but not in which rows. A sequence's best row among all that
    were open is also its best among those still open, so placing them again gives the same rows.
    """

    def __init__(
        self, plan: Pack, bins: int, sequences: Plan, context: OpenContext, mark: Mark
    ) -> None:
        self._plan = plan
        self._bins = bins
        self._scope = context.scope
        self._maker = RowMaker(plan)
        self._demand = Demand(plan.length)
        # The open rows by the index of their first input, the oldest first.
        self._rows: dict[int, _Row] = {}
        # Each open row's room and key, sorted: the fullest first, and among equals the oldest.
        self._rooms: list[tuple[int, int]] = []
        self._held = 0
        self._input = HeldInput(sequences, context, mark.get("input", START), spacing=1)
        if mark:
            self._replay(_decode(recall(mark["held"]), mark["input"]["count"]))

    def close(self) -> None:
        self._input.close()

    def _mark_between_blocks(self) -> Mark:
        held = partial(_encode, [row.indices for row in self._rows.values()], self._input.count)
        return {"input": self._input.mark(), "held": Deferred(self._plan.label, held)}

    def _replay(self, held: Indices) -> None:
        indices = iter(held.tolist())
        for block in self._input.replay(held):
            if block.failures:
                raise replay_error(self._plan, "failed on a sequence that it had held")
            for sequence in block.elements():
                self._place(sequence, next(indices))
        if self._held < len(held) or self._due(self._input.count) is not None:
            raise replay_error(self._plan, "found sequences of other lengths than before")

    def _fill(self, n: int) -> Block | None:
        self._scope.check()
        tokens = min(n, self._demand.most_rows) * self._plan.length
        outcomes: list[Any] = []
        if block := self._input.read(self._demand.request(tokens)):
            first = self._input.count - len(block)
            for index, item in enumerate(self._demand.items_of(block), first):
                if type(item) is Sequence:
                    self._place(item, index)
                else:
                    outcomes.append(item)
                while (at := self._due(index + 1)) is not None:
                    outcomes.append(self._maker.make(self._remove(at)))
        elif not self._rows:
            return None
        else:
            while self._rows:
                pieces = self._remove(0)
                if not self._plan.drop_remainder:
                    outcomes.append(self._maker.make(pieces))
        self._input.release_before(next(iter(self._rows), self._input.count))
        return Block.of_outcomes(outcomes)

    def _place(self, sequence: Sequence, index: int) -> None:
        """Adds a sequence to the fullest row that has room for it, or else to a new one."""
        if not (size := sequence.size):
            return
        if (at := bisect_left(self._rooms, (size, 0))) < len(self._rooms):
            room, key = self._rooms.pop(at)
            row = self._rows[key]
            row.pieces.append(sequence)
            row.indices.append(index)
        else:
            room, key = self._plan.length, index
            self._rows[key] = _Row([sequence], [index])
        insort(self._rooms, (room - size, key))
        self._held += 1

    def _due(self, count: int) -> int | None:
        """The place in `_rooms` of a row that must go once `count` inputs have come, if any."""
        if not (rooms := self._rooms):
            return None
        if not rooms[0][0] or len(rooms) > self._bins:
            return 0
        oldest = next(iter(self._rows))
        if count - oldest > _PATIENCE * (self._held + self._bins):
            return [key for _, key in rooms].index(oldest)
        return None

    def _remove(self, at: int) -> list[Sequence]:
        pieces = self._rows.pop(self._rooms.pop(at)[1]).pieces
        self._held -= len(pieces)
        return pieces


def _encode(rows: list[list[int]], count: int) -> str:
    """Which inputs these rows held when `count` had been read: a bit for each, the latest first."""
    ages = [count - 1 - index for row in rows for index in row if index < count]
    bits = np.zeros(max(ages, default=-1) + 1, bool)
    bits[ages] = True
    return base64.b64encode(zlib.compress(np.packbits(bits).tobytes(), 9, wbits=-15)).decode()


def _decode(text: str, count: int) -> Indices:
    packed = np.frombuffer(zlib.decompress(base64.b64decode(text), wbits=-15), np.uint8)
    return count - 1 - np.flatnonzero(np.unpackbits(packed))[::-1]
