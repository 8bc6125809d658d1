"""The records of a TFDS split: spans of its shards."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from feedline.engine.data.block import Block
from feedline.engine.plan.capabilities import ExplainsIndex, Rows
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import UNKNOWN_CARDINALITY, CountOf, Plan, SpecOf, node
from feedline.engine.state.marks import Mark
from feedline.engine.state.seeds import Seed
from feedline.formats.records.record_file import ReadOptions
from feedline.formats.tfds.splits import ShardSpan, SpanFile
from feedline.ops.combine.interleave import Interleave
from feedline.ops.select.shuffle import Shuffle
from feedline.readers.files import Dealable, Dealt, fingerprint
from feedline.readers.tfrecord import TFRecordFiles
from feedline.sources.numbers import Range
from feedline.spec.dtypes import Indices
from feedline.spec.values import splits_of
from feedline.tags import stored


@node("TfdsShards", op="load_tfds")
class Shards(TFRecordFiles):
    spans: tuple[ShardSpan, ...]

    def open_file(self, number: int, options: ReadOptions, place: Mark) -> SpanFile:
        return SpanFile(self.paths[number], options, place, self.spans[number])

    def framing(self) -> dict[str, Any]:
        return {"split": fingerprint(span[:2] for span in self.spans)}

    def cardinality(self, of: CountOf) -> int:
        if any(span.declared is None for span in self.spans):
            return UNKNOWN_CARDINALITY
        return sum((span.end or 0) - span.start for span in self.spans)

    def dealing_key(self) -> Hashable:
        return self.op, self.paths, self.spans, repr(self.storage.options)

    def counts(self, options: ReadOptions) -> list[tuple[int, bool]] | None:
        if any(span.declared is None for span in self.spans):
            return None
        return [((span.end or 0) - span.start, False) for span in self.spans]

    def record_at(self, number: int, position: int) -> int:
        return self.spans[number].start + position

    def only(self, numbers: Sequence[int]) -> Self:
        return replace(super().only(numbers), spans=tuple(self.spans[at] for at in numbers))

    def file_bounds(self, context: OpenContext) -> Indices:
        return self._layout(context)[0]

    def rows(self, context: OpenContext) -> Rows:
        whole, (bounds, shifts) = super().rows(context), self._layout(context)

        def make(indices: Indices) -> Block:
            return whole.make(indices + shifts[np.searchsorted(bounds, indices, side="right") - 1])

        return whole._replace(length=int(bounds[-1]), make=make)

    def _layout(self, context: OpenContext) -> tuple[Indices, Indices]:
        """The spans' bounds among the elements, and how far each lies from its records' indices."""
        firsts = self._table_for(context).firsts
        starts, lengths = [], []
        for path, span, first, count in zip(
            self.paths, self.spans, firsts[:-1].tolist(), np.diff(firsts).tolist(), strict=True
        ):
            stop = count if span.stop is None else min(count, span.stop)
            if (
                stop != span.stop
                and (error := span.miscount(path, count))
                and not self.purpose.is_probe
            ):
                raise self.label_error(error)
            starts.append(first + span.start)
            lengths.append(max(stop - span.start, 0))
        bounds = splits_of(lengths)
        return bounds, np.array(starts) - bounds[:-1]

    def shuffled(self, seed: Seed) -> Plan:
        """The shards in a new order for each epoch."""
        numbers = Range(range(len(self.paths)), np.dtype(np.int64))
        order = _ShardOrder(numbers, max(len(self.paths), 1), seed, True)
        return _ShuffledShards(order, _ShardAt(self), also_checked=self)


@stored("TfdsShardAt")
@dataclass(frozen=True)
class _ShardAt:
    shards: Shards

    def __call__(self, number: int) -> Shards:
        return self.shards.only([number])


@node("TfdsShardOrder", op=Shards.op)
class _ShardOrder(Shuffle):
    pass


@node("TfdsShuffledShards")
class _ShuffledShards(Interleave, ExplainsIndex, Dealable):
    source: _ShardOrder
    make_child: _ShardAt

    def dealt(self) -> Dealt:
        return Dealt(self.make_child.shards.rewritten(purpose=self.purpose), order=self.source.seed)

    def spec(self, of: SpecOf) -> Any:
        return of(self.make_child.shards)

    def cardinality(self, of: CountOf) -> int:
        return of(self.make_child.shards)

    def why_not_indexed(self) -> str:
        return "load_tfds has no index with shuffle_files=True. Leave that out"
