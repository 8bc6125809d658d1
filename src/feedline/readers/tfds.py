"""The records of a TFDS split: spans of its shards."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from feedline.engine.data.block import Block
from feedline.engine.plan.capabilities import ExplainsIndex, Rows
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import UNKNOWN_CARDINALITY, CountOf, Plan, SpecOf, node
from feedline.engine.state.marks import START, Mark
from feedline.engine.state.seeds import Seed
from feedline.formats.example.discovery import SAMPLED_RECORDS, Seen, Survey
from feedline.formats.records.record_file import OpenRecords, ReadOptions
from feedline.formats.tfds.features import Sampler
from feedline.formats.tfds.folder import TFRECORD, Folder
from feedline.formats.tfds.shards import SplitShards
from feedline.formats.tfds.splits import ShardSpan, SpanFile
from feedline.io.signatures import ARRAY_RECORD, PLAIN
from feedline.ops.combine.interleave import Interleave
from feedline.ops.select.shuffle import Shuffle
from feedline.readers.by_index import IndexedFiles
from feedline.readers.custom.api import FileReader
from feedline.readers.custom.custom_file import Format, RecordsFile
from feedline.readers.custom.files import CustomFiles
from feedline.readers.custom.input_file import InputFile
from feedline.readers.custom.known import reader_of
from feedline.readers.files import Dealable, Dealt, fingerprint
from feedline.readers.tfrecord import TFRecordFiles
from feedline.sources.numbers import Range
from feedline.spec.dtypes import Indices
from feedline.spec.specs import TensorSpec
from feedline.spec.values import splits_of
from feedline.tags import stored, stored_function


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
        return _declared_counts(self.spans)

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


class SpanReader(FileReader):
    """Gives a span of an ArrayRecord shard as if it were a whole file."""

    format_name = Shards.op

    def __init__(self, file: InputFile, position: int | None, span: ShardSpan) -> None:
        self._shard = shard = reader_of(ARRAY_RECORD)(file, span.start + (position or 0))
        if error := span.miscount(file.path, shard.count()):
            shard.close()
            raise error
        stop = shard.count() if span.stop is None else min(span.stop, shard.count())
        self._start, self._count = span.start, max(stop - span.start, 0)
        self._row = position or 0

    def read(self, count: int) -> list[bytes] | None:
        if not (left := self._count - self._row):
            return None
        records: list[bytes] = self._shard.read(min(count, left))[:left]
        self._row += len(records)
        return records

    def position(self) -> int:
        return self._row

    def skip(self, count: int) -> int:
        passed = self._shard.skip(min(count, self._count - self._row))
        self._row += passed
        return passed

    def count(self) -> int:
        return self._count

    def take(self, indices: Indices) -> Any:
        return self._shard.take(indices + self._start)

    def close(self) -> None:
        self._shard.close()


@node("TfdsArrayRecordShards")
class ArrayRecordShards(CustomFiles):
    """`Shards` for a folder in the format "array_record"."""

    shard_spans: tuple[ShardSpan, ...] = ()

    def format_of(self, number: int) -> Format:
        return Format(self.reader, {"span": self.shard_spans[number]})

    def framing(self) -> dict[str, Any]:
        return {"split": fingerprint(span[:2] for span in self.shard_spans)}

    def dealing_key(self) -> Hashable:
        return super().dealing_key(), self.shard_spans

    def counts(self, options: ReadOptions) -> list[tuple[int, bool]] | None:
        return _declared_counts(self.shard_spans) or super().counts(options)

    def cuts(self, options: ReadOptions) -> None:
        return None  # so that `part` need not open the shards

    def only(self, numbers: Sequence[int]) -> Self:
        spans = tuple(self.shard_spans[at] for at in numbers)
        return replace(super().only(numbers), shard_spans=spans)


stored_function("TfdsSpanReader")(SpanReader)


def shards_of(
    folder: Folder, spans: Sequence[tuple[str, ShardSpan]], order: Seed | None, keyed: bool = False
) -> Plan:
    """The records of these spans. With `order`, the shards come in a new order in each epoch.

    With `keyed`, each comes after a key that says where in its file it lies.
    """
    paths, own = tuple(path for path, _ in spans), tuple(span for _, span in spans)
    storage = folder.storage
    shards: IndexedFiles
    if folder.file_format == TFRECORD:
        shards = Shards(paths, ReadOptions(storage, keyed=keyed), own, storage=storage)
    else:
        options = ReadOptions(storage, PLAIN)
        records = TensorSpec((), "string")
        shards = ArrayRecordShards(paths, options, SpanReader, {}, records, own, storage=storage)
    if keyed and (reason := _why_not_in_place(folder, shards)):
        raise ValueError(
            f'decode_images="reference" reads images where they lie, but {reason}, or pass '
            "decode_images=False"
        )
    if order is None:
        return shards
    numbers = Range(range(len(paths)), np.dtype(np.int64))
    shuffled = _ShardOrder(numbers, max(len(paths), 1), order, True)
    return _ShuffledShards(shuffled, _ShardAt(shards), also_checked=shards)


def _why_not_in_place(folder: Folder, shards: IndexedFiles) -> str | None:
    if folder.file_format == TFRECORD:
        return shards.why_not_indexed()
    return "ArrayRecord files pack their records together. Prepare the dataset as TFRecords"


def open_shard(folder: Folder, path: str, span: ShardSpan, options: ReadOptions) -> OpenRecords:
    """One span's records, outside any pipeline."""
    if folder.file_format == TFRECORD:
        return SpanFile(path, options, START, span)
    return RecordsFile(path, options, START, Format(SpanReader, {"span": span}))


def sampler_of(folder: Folder, listed: Sequence[str]) -> Sampler:
    """Samples all the splits, so that all of them, and all the ranks, get the same features.

    `listed` has further shards, which without `check_counts` may be known only from a listing.
    """

    @functools.cache
    def sample() -> tuple[dict[str, Seen], int]:
        splits = [SplitShards(folder, name) for name in folder.split_names]
        paths = [shard.path for each in splits for shard in each.declared()]
        declared = set(paths)
        paths += dict.fromkeys(path for path in listed if path not in declared)
        survey = Survey(
            list(itertools.compress(paths, folder.storage.are_files(paths))),
            ReadOptions(folder.storage),
            SAMPLED_RECORDS,
            lambda path, look: open_shard(folder, path, ShardSpan(0, None, None), look),
        )
        return survey.features, survey.records

    return sample


def _declared_counts(spans: Sequence[ShardSpan]) -> list[tuple[int, bool]] | None:
    if any(span.declared is None for span in spans):
        return None
    return [((span.end or 0) - span.start, False) for span in spans]


@stored("TfdsShardAt")
@dataclass(frozen=True)
class _ShardAt:
    shards: IndexedFiles

    def __call__(self, number: int) -> IndexedFiles:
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
