"""`sharded_batch`: a rank's share of the elements, taken as early as it can be, then `batch`."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.engine.cursors.buffered import BufferedCursor
from feedline.engine.cursors.cursor import Cursor, Picked, pick_fully, read_fully
from feedline.engine.cursors.unary import NO_INPUT
from feedline.engine.data.block import Block, concatenate
from feedline.engine.plan.context import Loss, OpenContext
from feedline.engine.plan.node import (
    NOT_STORED,
    CountOf,
    Plan,
    SpecOf,
    Unary,
    node,
)
from feedline.engine.plan.options import Options
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.ranks import require_shared_order
from feedline.engine.plan.traits import Drains, Selects, Trait
from feedline.engine.plan.tree import walk
from feedline.engine.state.marks import ENDED, Mark, advanced
from feedline.errors import is_loss
from feedline.ops.batch.batch import Batch, log_dropped_error
from feedline.ops.ranks.fillers import first_sound_row, reopened
from feedline.ops.ranks.part import Part
from feedline.ops.ranks.rank_batches import Padded, RankBatches
from feedline.ops.ranks.shard import Shard
from feedline.spec.dtypes import Indices

_LARGEST_SHARE = 1 << 16


@node("ShardedBatch", op="sharded_batch")
class ShardedBatch(RankBatches, Unary):
    """A rank's batches of one stream. Its marks count global batches, so any rank can open them."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_shared_order(self.source, "the ranks would repeat and miss records")

    def looks_split_twice(self) -> bool:
        places = [(node.count, node.index) for node in walk(self) if isinstance(node, Shard | Part)]
        return self.world_size > 1 and (self.world_size, self.rank) in places

    def own_rows(self) -> Plan:
        return _Share(self.source, self.logical, name=self.name)

    def first_row(self, context: OpenContext) -> Block | None:
        found = first_sound_row(context, self.source)
        return found[1] if found else None

    def as_saved(self, saved: Mapping[str, Any]) -> Plan:
        return replace(self, size=saved["global_batch_size"], rank=0, world_size=1)

    def spec(self, of: SpecOf) -> Any:
        return self.batch_spec(self.source, of)

    def cardinality(self, of: CountOf) -> int:
        return Batch(self.source, self.size, not self.pads).cardinality(of)


@node(
    NOT_STORED,
    op=ShardedBatch.op,
    selects=Selects.BY_POSITION,
    drains=Drains.ALWAYS,
    traits=Trait.SPLITS | Trait.MOVES_UPSTREAM | Trait.PASSES_COLUMNS,
)
class _Share(Unary):
    """A rank's elements of each global batch, given out once that batch is known to count."""

    # The logical node, whose input still has the one-to-one operators in which a record may fail.
    whole: ShardedBatch

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _ShareCursor(self, context, mark)

    def input_purpose(self, purpose: Purpose) -> Purpose:
        return purpose.for_all_ranks()

    def ordering(self) -> None:
        return None

    def notes(self, options: Options) -> list[str]:
        whole = self.whole
        return [f"takes rank {whole.rank}'s {whole.local_size} of every {whole.size} elements"]

    def positions(self, batches: int) -> Indices:
        """Where the rank's elements are in so many global batches."""
        count = self.whole.local_size
        starts = np.arange(batches) * self.whole.size + self.whole.rank * count
        return (starts[:, None] + np.arange(count)).reshape(-1)


class _ShareCursor(BufferedCursor):
    def __init__(self, plan: _Share, context: OpenContext, mark: Mark) -> None:
        self._plan, self._split = plan, plan.whole
        self._context = context
        self._batches = 0
        self._spare: Block | None = None  # a row to pad with, if the input cannot start again
        # Unless a loss has been reported, the remainder hides none, and need not be read again.
        self._losses: deque[Loss] = deque(maxlen=1)
        watched = context.listening(Loss, self._losses.append)
        self._source = watched.open_input(plan.source, mark, "input")

    def skip(self, n: int) -> int:
        count, passed = self._split.local_size, 0
        while passed < n:
            if not self._block and self._source is not NO_INPUT and n - passed >= count:
                passed += self._skip_batches(self._source, (n - passed) // count) * count
            elif block := self.read(min(n - passed, count)):
                passed += len(block)
            else:
                break
        return passed

    def pick(self, positions: Indices) -> Picked:
        return Cursor.pick(self, positions)  # which skips the gaps

    def close(self) -> None:
        self._source.close()

    def _mark_between_blocks(self) -> Mark:
        return ENDED if self._source is NO_INPUT else {"input": self._source.mark()}

    def _fill(self, n: int) -> Block | None:
        if (source := self._source) is NO_INPUT:
            return None
        split, before = self._split, source.mark()
        positions = self._plan.positions(-(-min(n, _LARGEST_SHARE) // split.local_size))
        # One pick is bounded in bytes. The second goes on to the end of that global batch.
        first, passed = source.pick(positions)
        left = positions[len(first or ()) :] - passed
        second, more = pick_fully(source, left, -passed % split.size)
        picked = [block for block in (first, second) if block]
        whole, rest = divmod(passed + more, split.size)
        self._batches += whole
        mine = concatenate(picked) if picked else Block.of([])
        if self._context.status.unsaveable and split.pads and not (self._spare or mine.failures):
            self._spare = mine and mine.copy_rows(np.arange(1)).loaded()
        if passed and not rest:
            return mine
        self._end()
        cut = whole * split.local_size
        self._context.status.remainder = rest or self._context.status.remainder
        parts = [mine.slice(0, cut)]
        if rest and split.pads:
            parts += self._padded(mine.slice(cut, len(mine)))
        elif rest:
            parts += self._dropped(mine.slice(cut, len(mine)), advanced(before, whole * split.size))
        return concatenate([part for part in parts if part] or [Block.of([])])

    def _skip_batches(self, source: Cursor, wanted: int) -> int:
        size, before = self._split.size, source.mark()
        whole, rest = divmod(source.skip(wanted * size), size)
        self._batches += whole
        if whole == wanted:
            return whole
        self._end()
        at = advanced(before, whole * size)
        return whole + bool(rest and (self._split.pads or self._lost_in_remainder(at)))

    def _padded(self, real: Block) -> list[Block]:
        self._context.report(Padded(self._batches, np.arange(self._split.local_size) < len(real)))
        if not (missing := self._split.local_size - len(real)):
            return [real]
        filler = self._spare or self._first_record()
        return [real, filler.copy_rows(np.zeros(missing, np.int64))]

    def _first_record(self) -> Block:
        """The record to pad with: real data for later functions, the same at any world size."""
        if found := first_sound_row(self._context, self._split.source):
            with reopened(self._context, self._plan.source) as source:
                if block := pick_fully(source, np.array([found[0]]), found[0] + 1)[0]:
                    return block
        return Block.of_outcomes([ValueError(f"{self._split.label}: found no record to pad with")])

    def _dropped(self, mine: Block, start: Mark) -> list[Block]:
        """Nothing; or a last, failed step on every rank, if the remainder hides a greater loss."""
        if (error := self._lost_in_remainder(start)) is not None:
            return [Block.of_outcomes([error] * self._split.local_size)]
        if mine.failures and not self._context.status.restoring:
            log_dropped_error(self._split.label, mine.failures[min(mine.failures)])
        return []

    def _lost_in_remainder(self, start: Mark) -> Exception | None:
        if not self._losses or self._context.status.unsaveable:
            return None
        with reopened(self._context, self._plan.source, start) as source:
            failures = concatenate(read_fully(source, self._split.size)).failures
        return next((failures[at] for at in sorted(failures) if is_loss(failures[at])), None)

    def _end(self) -> None:
        self.close()
        self._source = NO_INPUT
