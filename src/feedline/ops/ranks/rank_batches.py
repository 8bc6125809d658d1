"""What `sharded_batch` and `from_lanes` share: batching a rank's rows, with masks."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from feedline.engine.cursors.cursor import Cursor, Picked
from feedline.engine.cursors.unary import NO_INPUT
from feedline.engine.data.block import Block
from feedline.engine.data.columns import Objects
from feedline.engine.plan.capabilities import ChangeableSize, Expands, Salted
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import (
    NOT_STORED,
    CountOf,
    FieldPaths,
    Plan,
    SpecOf,
    fields_under,
    node,
)
from feedline.engine.plan.options import Options
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.traits import Drains, Selects, Trait
from feedline.engine.state.marks import Mark
from feedline.ops.batch.batch import Batch, BatchCursor
from feedline.ops.ranks.fillers import Mender
from feedline.spec.dtypes import Array, Indices
from feedline.spec.specs import TensorSpec


@node(selects=Selects.BY_POSITION, drains=Drains.ALWAYS, traits=Trait.SPLITS | Trait.PER_RANK)
class RankBatches(Expands, Salted, ChangeableSize):
    """The base of the nodes that give a rank its contiguous slice of each global batch.

    Subclasses write `own_rows`, `first_row`, `as_saved`, `spec` and `cardinality`. They get the
    batching, and the masks for padded and failed rows.
    """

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

    @abstractmethod
    def own_rows(self) -> Plan:
        """The node that gives this rank's rows of each global batch, and reports `Padded`."""

    @abstractmethod
    def first_row(self, context: OpenContext) -> Block | None:
        """A sound row, for a batch in which all have failed."""

    @property
    def local_size(self) -> int:
        return self.size // self.world_size

    @property
    def has_mask(self) -> bool:
        return self.pads or self.masks_errors

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        raise AssertionError(f"{self.op} runs as the nodes that it is expanded to")

    def expanded(self) -> Plan:
        kind = _STACKERS[self.op]
        return kind(self.own_rows(), self.local_size, False, self.logical, name=self.name)

    def ordering(self) -> dict[str, Any]:
        return {"global_batch_size": self.size, "remainder": "pad" if self.pads else "drop"}

    def can_change_from(self, saved: Mapping[str, Any]) -> bool:
        return {**saved, "global_batch_size": self.size} == {"op": self.op, **self.ordering()}

    def batch_spec(self, rows: Plan, of: SpecOf) -> Any:
        batch = Batch(rows, self.local_size, True).spec(of)
        return (batch, TensorSpec((self.local_size,), np.bool_)) if self.has_mask else batch

    def salt(self) -> int:
        return self.rank


@node(NOT_STORED, op="sharded_batch", traits=Trait.PER_RANK)
class _RankBatch(Batch):
    """Batches a rank's rows, and adds the masks."""

    whole: RankBatches

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _RankBatchCursor(self, context, mark)

    def input_purpose(self, purpose: Purpose) -> Purpose:
        return purpose.in_fixed_order()

    def input_spans(self, number: int, wanted: FieldPaths) -> FieldPaths:
        return fields_under((0,), wanted) if self.whole.has_mask else wanted

    def spec(self, of: SpecOf) -> Any:
        return of(self.whole)

    def cardinality(self, of: CountOf) -> int:
        return of(self.whole)

    def notes(self, options: Options) -> list[str]:
        return [f"stacks {self.size} elements", *super().notes(options)]


@node(NOT_STORED, op="from_lanes")
class _LaneBatch(_RankBatch):
    """The same under the other operator's name."""


_STACKERS = {kind.op: kind for kind in (_RankBatch, _LaneBatch)}


class Padded(NamedTuple):
    """The event of padding a rank's batch, which comes before that batch is given out."""

    batch: int  # counted from where the cursors were opened
    is_real: Array


class _RankBatchCursor(Cursor):
    def __init__(self, plan: _RankBatch, context: OpenContext, mark: Mark) -> None:
        self._whole = whole = plan.whole
        self._passed = 0
        padded: dict[int, Array] = {}
        self._padded = padded
        first_row = partial(whole.first_row, context)
        self._mender = (
            Mender(context, first_row, plan.size, whole.label) if whole.masks_errors else None
        )
        watched = context.listening(Padded, lambda event: padded.update([event]))
        share = NO_INPUT if mark.get("ended") else watched.open(plan.source, mark)
        cut = partial(self._mender.cut, plan.cut) if self._mender else plan.cut
        self._batches = BatchCursor(plan, context, share, cut)

    def read(self, n: int) -> Block | None:
        block = self._batches.read(n)
        return self._masked(block, np.arange(len(block or ())), len(block or ()))

    def skip(self, n: int) -> int:
        passed = self._batches.skip(n)
        self._passed += passed
        return passed

    def pick(self, positions: Indices) -> Picked:
        block, passed = self._batches.pick(positions)
        return self._masked(block, positions, passed), passed

    def mark(self) -> Mark:
        share = self._batches.source.mark()
        if "skip" not in share:
            return share
        return {**share, "skip": share["skip"] // self._whole.local_size}

    def close(self) -> None:
        self._batches.close()

    def _masked(self, block: Block | None, positions: Indices, passed: int) -> Block | None:
        first, size = self._passed, self._whole.local_size
        self._passed += passed
        if not (block and self._whole.has_mask):
            return block
        masks = [
            self._padded.pop(first + at, np.ones(size, bool))
            for at in positions[: len(block)].tolist()
        ]
        if self._mender:
            masks = [mask & self._mender.sound.popleft() for mask in masks]
        columns = block.nested_columns(), Objects(masks)
        return Block.of_columns(columns, len(block), block.failures)
