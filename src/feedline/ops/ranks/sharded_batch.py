"""`sharded_batch`: a rank's share of the elements, taken as early as it can be, then `batch`."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from feedline.engine.cursors.cursor import Cursor, LotCursor, Picked, pick_fully, read_fully
from feedline.engine.data.block import Block, concatenate
from feedline.engine.data.columns import Objects
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import CountOf, Plan, SpecOf, Unary, before_one_to_one, plan_node
from feedline.engine.state.marks import START, Mark, advanced
from feedline.errors import is_loss
from feedline.ops.batch.batch import Batch, log_dropped_error
from feedline.ops.ranks.fillers import Mender, first_sound_row, reopened
from feedline.ops.ranks.shard import Shard, require_shared_order
from feedline.spec.dtypes import Indices
from feedline.spec.specs import TensorSpec

_LARGEST_LOT = 1 << 16


@plan_node
class ShardedBatch(Unary):
    """Its marks count global batches and say nothing of the rank, so any rank can open them."""

    op = "sharded_batch"
    _is_per_rank = True

    size: int  # of a global batch
    rank: int
    world_size: int
    pads: bool
    masks_errors: bool = False  # which moves no position, and so is no part of a state

    def __post_init__(self) -> None:
        if self.rank >= self.world_size:
            raise ValueError(f"rank must be below world_size, {self.world_size}, not {self.rank}")
        if self.size % self.world_size:
            raise ValueError(
                f"global_batch_size, {self.size}, must be a multiple of world_size, "
                f"{self.world_size}"
            )
        require_shared_order(self.source, "the ranks would repeat and miss records")

    def looks_split_twice(self) -> bool:
        places = [(node.count, node.index) for node in self.walk() if isinstance(node, Shard)]
        return self.world_size > 1 and (self.world_size, self.rank) in places

    @property
    def local_size(self) -> int:
        return self.size // self.world_size

    @property
    def has_mask(self) -> bool:
        return self.pads or self.masks_errors

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        padding = _Padding()
        count = self.local_size
        split = _Split(self.size, self.rank * count, count, self.pads, self.label, self.source)
        share = before_one_to_one(self.source, partial(_Share, split=split, padding=padding))
        mender = Mender(context, self.source, count, self.label) if self.masks_errors else None
        batches = _LocalBatch(share, count, False, mender, name=self.name)
        at = mark if mark.get("ended") else {"source": mark}
        return _ShardedCursor(self, context.open(batches, at), padding, mender)

    def ordering(self) -> dict[str, Any]:
        return {"global_batch_size": self.size, "remainder": "pad" if self.pads else "drop"}

    def spec(self, of: SpecOf) -> Any:
        batch = Batch(self.source, self.local_size, True).spec(of)
        return (batch, TensorSpec((self.local_size,), np.bool_)) if self.has_mask else batch

    def cardinality(self, of: CountOf) -> int:
        return Batch(self.source, self.size, not self.pads).cardinality(of)

    def salt(self) -> int:
        return self.rank


@plan_node
class _LocalBatch(Batch):
    op = ShardedBatch.op

    mender: Mender | None

    def cutter(self, context: OpenContext) -> Callable[[Block], Block]:
        cut = super().cutter(context)
        return partial(self.mender.cut, cut) if self.mender else cut


@dataclass
class _Padding:
    """What a share tells the cursor that batches it, before it gives out the padded batch."""

    batch: int = -1  # counted from where they were opened
    real_rows: int = 0


@dataclass
class _ShardedCursor(Cursor):
    plan: ShardedBatch
    batches: Cursor
    padding: _Padding
    mender: Mender | None
    passed: int = 0

    def read(self, n: int) -> Block | None:
        block = self.batches.read(n)
        return self._masked(block, np.arange(len(block or ())), len(block or ()))

    def skip(self, n: int) -> int:
        passed = self.batches.skip(n)
        self.passed += passed
        return passed

    def pick(self, positions: Indices) -> Picked:
        block, passed = self.batches.pick(positions)
        return self._masked(block, positions, passed), passed

    def mark(self) -> Mark:
        mark = self.batches.mark()
        share: Mark = mark.get("source", mark)
        return (
            {**share, "skip": share["skip"] // self.plan.local_size} if "skip" in share else share
        )

    def close(self) -> None:
        self.batches.close()

    def _masked(self, block: Block | None, positions: Indices, passed: int) -> Block | None:
        padded, size = self.padding.batch - self.passed, self.plan.local_size
        self.passed += passed
        if not (block and self.plan.has_mask):
            return block
        masks = [
            np.arange(size) < (self.padding.real_rows if at == padded else size)
            for at in positions[: len(block)].tolist()
        ]
        if self.mender:
            masks = [mask & self.mender.sound.popleft() for mask in masks]
        columns = block.nested_columns(), Objects(masks)
        return Block.of_columns(columns, len(block), block.failures)


@dataclass(frozen=True)
class _Split:
    """Of every `size` elements, a rank has `count` from `start` on."""

    size: int
    start: int
    count: int
    pads: bool
    label: str
    finished: Plan  # the input with its last one-to-one operators, in which a record may still fail

    def positions(self, batches: int) -> Indices:
        starts = np.arange(batches) * self.size + self.start
        return (starts[:, None] + np.arange(self.count)).reshape(-1)


@plan_node
class _Share(Unary):
    """A rank's elements of each global batch, given out once that batch is known to count."""

    op = ShardedBatch.op

    split: _Split
    padding: _Padding

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _ShareCursor(self, context, mark)

    def ordering(self) -> None:
        return None


class _ShareCursor(LotCursor):
    def __init__(self, plan: _Share, context: OpenContext, mark: Mark) -> None:
        super().__init__()
        self._plan, self._split = plan, plan.split
        self._context = context._replace(sharded=True)
        self._batches = 0
        self._spare: Block | None = None  # a row to pad with, if the input cannot start again
        # Unless this is set, the remainder cannot hide a loss, and need not be read to find out.
        self._loss = threading.Event()
        watched = self._context._replace(note_loss=self._loss.set)
        self._source = (
            None if mark.get("ended") else watched.open(plan.source, mark.get("input", START))
        )

    def skip(self, n: int) -> int:
        count, passed = self._split.count, 0
        while passed < n:
            if not self._lot and self._source and n - passed >= count:
                passed += self._skip_batches(self._source, (n - passed) // count) * count
            elif block := self.read(min(n - passed, count)):
                passed += len(block)
            else:
                break
        return passed

    def pick(self, positions: Indices) -> Picked:
        return Cursor.pick(self, positions)  # which skips the gaps

    def close(self) -> None:
        if self._source:
            self._source.close()

    def _mark_between_lots(self) -> Mark:
        return {"input": self._source.mark()} if self._source else {"ended": True}

    def _make_lot(self, n: int) -> Block | None:
        if not (source := self._source):
            return None
        split, before = self._split, source.mark()
        positions = split.positions(-(-min(n, _LARGEST_LOT) // split.count))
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
        cut = whole * split.count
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
        self._plan.padding.batch, self._plan.padding.real_rows = self._batches, len(real)
        if not (missing := self._split.count - len(real)):
            return [real]
        filler = self._spare or self._first_record()
        return [real, filler.copy_rows(np.zeros(missing, np.int64))]

    def _first_record(self) -> Block:
        """Padding that later functions can work on, and that is the same at any world size."""
        if found := first_sound_row(self._context, self._split.finished):
            with reopened(self._context, self._plan.source) as source:
                if block := pick_fully(source, np.array([found[0]]), found[0] + 1)[0]:
                    return block
        return Block.of_outcomes([ValueError(f"{self._split.label}: found no record to pad with")])

    def _dropped(self, mine: Block, start: Mark) -> list[Block]:
        """Nothing; or a last, failed step on every rank, if the remainder hides a greater loss."""
        if (error := self._lost_in_remainder(start)) is not None:
            return [Block.of_outcomes([error] * self._split.count)]
        if mine.failures and not self._context.status.restoring:
            log_dropped_error(self._split.label, mine.failures[min(mine.failures)])
        return []

    def _lost_in_remainder(self, start: Mark) -> Exception | None:
        if not self._loss.is_set() or self._context.status.unsaveable:
            return None
        with reopened(self._context, self._plan.source, start) as source:
            failures = concatenate(read_fully(source, self._split.size)).failures
        return next((failures[at] for at in sorted(failures) if is_loss(failures[at])), None)

    def _end(self) -> None:
        self.close()
        self._source = None
