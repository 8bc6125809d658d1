"""`load`: the elements of a saved dataset's shards."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from feedline import _kernels
from feedline._kernels import ByteStrings
from feedline.engine.cursors.buffered import PeekingCursor
from feedline.engine.cursors.cursor import Cursor
from feedline.engine.data.block import Block
from feedline.engine.data.columns import Column, Dense, Lists, Objects, Strings
from feedline.engine.execute.indexed import Indexed
from feedline.engine.plan.capabilities import ExplainsIndex, Files, ReadsFiles, Rows
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import NOT_STORED, UNKNOWN_CARDINALITY, CountOf, Plan, SpecOf, node
from feedline.engine.state.marks import START, Mark
from feedline.errors import DataLossError
from feedline.formats.records.record_file import NO_POSITIONS, ReadOptions, ScanResult, damage_error
from feedline.formats.saved.folder import SavedFolder
from feedline.formats.saved.manifest import METADATA
from feedline.formats.saved.shard_file import ShardFile, miscount
from feedline.io.storage import threads_for
from feedline.memo import Memo
from feedline.ops.combine.interleave import Interleave
from feedline.ops.select.counting import AssertCardinality
from feedline.readers.files import Dealable, Dealt
from feedline.readers.tfrecord import TFRecordFiles
from feedline.redaction import redact_path
from feedline.runtime.background import concurrently
from feedline.spec import nest
from feedline.spec.dtypes import Indices
from feedline.spec.lists import RaggedStyle
from feedline.spec.specs import DatasetSpec, is_ragged_row
from feedline.spec.values import splits_of
from feedline.tags import stored_function

_OP = "load"
# How many shards take turns. tf.data takes the number of cores, so its order varies.
_CYCLE_LENGTH = 16
# A shard among others is read so far ahead, since each of its turns is short.
_AHEAD_BYTES = 256 << 10
_MOST_AHEAD = 4096
# A guess, since a snapshot has no count. Blocks are bounded in bytes anyway.
_SNAPSHOT_ELEMENT_BYTES = 1 << 10
_COUNTED_AT_ONCE = 1 << 16

# The counts that `part` has found by reading, so that a new epoch need not read the files again.
_counted: Memo[Hashable, list[tuple[int, bool]]] = Memo(1024)


def elements_of(folder: SavedFolder) -> Plan:
    """The plan of a saved dataset's elements, which takes one from each shard in turn."""
    if len(folder.shards) == 1 and folder.shards[0].length is not None:
        return SavedShard.of(folder, 0)
    # A snapshot dealt its numbered elements to all shards in turn, so this restores their order.
    cycle = max(len(folder.shards), 1) if folder.is_numbered else _CYCLE_LENGTH
    shards = _MixedShards(ShardList(folder, None), _itself, cycle)
    is_counted = all(shard.length is not None for shard in folder.shards)
    return shards if is_counted or folder.length is None else _Counted(shards, folder.length)


@node(op=_OP)
class _Saved(ReadsFiles):
    """The base of the nodes that read a saved dataset.

    Subclasses get `files`, and an `ordering` by which a state knows the dataset by its contents
    alone.
    """

    folder: SavedFolder

    def ordering(self) -> dict[str, Any]:
        return {"contents": self.folder.identity}

    def explain_change(self, saved: Mapping[str, Any], current: Mapping[str, Any]) -> str | None:
        return (
            f"reads other elements from {self.folder.path!r} than when the state was saved. Load "
            "the same dataset to continue that run"
        )

    def files(self) -> Files:
        return {os.path.join(self.folder.path, METADATA): self.folder.storage}


@node("SavedShard")
class SavedShard(_Saved, TFRecordFiles):
    number: int
    tallies: bool  # whether nothing after it checks the total

    @staticmethod
    def of(folder: SavedFolder, number: int, tallies: bool = False) -> SavedShard:
        paths, storage = folder.paths_of(folder.shards[number]), folder.storage
        options = ReadOptions(storage, folder.compression)
        return SavedShard(paths, options, folder, number, tallies, storage=storage)

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        folder, cursor = self.folder, super().open(context, mark)
        if len(folder.shards) == 1:
            return cursor
        shard = folder.shards[self.number]
        length = (
            (folder.length or 0) // len(folder.shards) if shard.length is None else shard.length
        )
        length = length or shard.size // _SNAPSHOT_ELEMENT_BYTES
        return PeekingCursor(cursor, min(_AHEAD_BYTES * length // max(shard.size, 1), _MOST_AHEAD))

    def open_file(self, number: int, options: ReadOptions, place: Mark) -> ShardFile:
        path = self.paths[number]
        return ShardFile(path, options, place, self.folder, self._length_of(number), self.tallies)

    def ordering(self) -> dict[str, Any]:
        return {**super().ordering(), "shard": self.number}

    def record_spec(self) -> Any:
        return self.folder.spec

    def cardinality(self, of: CountOf) -> int:
        return UNKNOWN_CARDINALITY if self._length is None else self._length

    def dealing_key(self) -> Hashable:
        return self.op, self.paths, self.folder.identity, repr(self.storage.options)

    def counts(self, options: ReadOptions) -> list[tuple[int, bool]] | None:
        lengths = [self._length_of(number) for number in range(len(self.paths))]
        is_packed = bool(self.folder.compression)
        return None if None in lengths else [(length or 0, is_packed) for length in lengths]

    def record_at(self, number: int, position: int) -> int:
        return position * len(self.folder.leaves)

    def records_per_position(self) -> int:
        return len(self.folder.leaves)

    def to_block(self, file: ShardFile, scan: ScanResult) -> Block:
        if file.ended:
            return Block.of_outcomes([self.label_error(scan.errors[0])])
        return self.gathered_block(
            scan.records, {at: self.label_error(e) for at, e in scan.errors.items()}
        )

    def rows(self, context: OpenContext) -> Rows:
        rows = super().rows(context)
        # A part may have the one file several times, or not at all.
        saved = None if self._length is None else self._length * len(self.paths)
        if saved in (None, rows.length) or self.purpose.is_probe:
            return rows
        whole = rows.length - len(self._table_for(context).cut_short)
        if whole != saved or len(self.paths) > 1:
            raise self.label_error(miscount(self.paths[0], whole, saved or 0))
        return rows._replace(length=whole)  # stray bytes after the last element cost nothing

    @property
    def _length(self) -> int | None:
        return self.folder.shards[self.number].length

    def _length_of(self, number: int) -> int | None:
        """How many elements one of the files has, if that was saved."""
        return self._length

    def gathered_block(self, records: ByteStrings, failures: dict[int, Exception]) -> Block:
        leaves = self.folder.leaves
        rows, problems = self.folder.decoder.decode(records)
        for row in problems.keys() - failures.keys():
            failures[row] = self.label_error(self._misfit(records, row, *problems[row]))
        if self.folder.is_numbered and not failures:
            self._check_numbers(rows[0])
        columns = {
            path: _to_column(each, spec, bool(failures))
            for (path, spec), each in zip(leaves, rows, strict=True)
        }
        nested = nest.map_leaves(lambda path, _: columns[path], self.folder.spec)
        return Block.of_columns(nested, len(records) // len(leaves), failures)

    def _check_numbers(self, numbers: Any) -> None:
        """Raises if a snapshot lacks a shard, which it records nowhere but in these numbers."""
        folder = self.folder
        if (np.asarray(numbers) % len(folder.shards) != self.number).any():
            raise self.label_error(
                DataLossError(
                    f"the snapshot in {folder.path!r} was not dealt to the {len(folder.shards)} "
                    "shard(s) that it has. Copy the missing ones; or, if it was made with a "
                    "shard_func, add its first int64 to element_spec.",
                    folder.path,
                )
            )

    def _misfit(self, records: ByteStrings, row: int, leaf: int, problem: str) -> DataLossError:
        leaves = self.folder.leaves
        encoded_path, record, _ = records.origin(row * len(leaves) + leaf) or (b"", 0, False)
        path, place = os.fsdecode(encoded_path), nest.describe_path(leaves[leaf][0])
        return damage_error(
            f"element {record // len(leaves)} of {path!r}: {place} is no {leaves[leaf][1]}: "
            f"{problem}. Check element_spec, if you gave one",
            path,
            record=record,
        )


@node(NOT_STORED)
class _AllShards(SavedShard):
    """The files of all the shards, one after another, for `part` to deal."""

    shard_numbers: dict[str, int]  # by each file's path, as an open file spells it

    def _length_of(self, number: int) -> int | None:
        return self.folder.shards[self.shard_numbers[redact_path(self.paths[number])]].length

    def counts(self, options: ReadOptions) -> list[tuple[int, bool]] | None:
        """TensorFlow saves only the total, which no part could check. So the files are counted."""
        folder = self.folder
        if (saved := super().counts(options)) is not None or folder.length is None:
            return saved
        if indexed := TFRecordFiles.counts(self, options):
            counts = [(records // len(folder.leaves), is_packed) for records, is_packed in indexed]
        elif not (counts := self._read_counts(replace(self.options, storage=options.storage))):
            return None  # the part that gets the damaged file will report it
        if (total := sum(length for length, _ in counts)) != folder.length:
            raise DataLossError(
                f"{folder.path!r} has {total} elements, but was saved with {folder.length}. Copy "
                "the whole folder again; or, to go on with what is left, use ignore_errors() and "
                "shard() in place of part()",
                folder.path,
            )
        return counts

    def _read_counts(self, options: ReadOptions) -> list[tuple[int, bool]]:
        """Reads the files through, once in each process. Gives no counts if one is damaged."""

        def count(number: int) -> tuple[int, bool] | None:
            with contextlib.closing(self.open_file(number, options, START)) as file:
                while not file.ended:
                    file.scan(_COUNTED_AT_ONCE, NO_POSITIONS, _AHEAD_BYTES)
                return None if file.early_end else (file.elements_passed, bool(file.compression))

        key = self.dealing_key(), tuple(options.storage.statuses(self.paths))
        if (counts := _counted.get(key)) is None:
            logging.getLogger("feedline").warning(
                "part reads all of %r once, to check that no shard is missing, since TensorFlow "
                "saved no count for each. Run `feedline index` on the folder to spare that.",
                redact_path(self.folder.path),
            )
            found = concurrently(count, range(len(self.paths)), threads_for(self.paths))
            counts = _counted[key] = [] if None in found else list(filter(None, found))
        return counts

    def to_block(self, file: ShardFile, scan: ScanResult) -> Block:
        return SavedShard.to_block(self.rewritten(number=self.shard_numbers[file.path]), file, scan)


def _to_column(rows: Any, spec: Any, has_gaps: bool) -> Column:
    if not isinstance(rows, list):
        return Strings(rows) if isinstance(rows, ByteStrings) else Dense(rows)
    if has_gaps or not is_ragged_row(spec) or not spec.shape or None in spec.shape[1:]:
        return Objects(rows)
    splits = splits_of(list(map(len, rows)))
    return Lists(_kernels.concatenate_rows(rows), splits, RaggedStyle(spec.row_splits_dtype))


@node("SavedShardList")
class ShardList(_Saved, Indexed):
    """A dataset for each shard."""

    wrap: Callable[[Plan], Any] | None  # makes a user's dataset of a plan

    def rows(self, context: OpenContext) -> Rows:
        def make(indices: Indices) -> Block:
            plans = [SavedShard.of(self.folder, at, bool(self.wrap)) for at in indices.tolist()]
            return Block.of(list(map(self.wrap or _itself, plans)))

        return Rows(len(self.folder.shards), make)

    def spec(self, of: SpecOf) -> Any:
        return DatasetSpec(self.folder.spec)

    def cardinality(self, of: CountOf) -> int:
        return len(self.folder.shards)


@stored_function("itself")
def _itself(plan: Plan) -> Plan:
    return plan


@node("SavedShardsMixed", op=_OP)
class _MixedShards(Interleave, ExplainsIndex, Dealable):
    source: ShardList

    def dealt(self) -> Dealt:
        return Dealt(self._all_shards.rewritten(purpose=self.purpose))

    @cached_property
    def _all_shards(self) -> _AllShards:
        folder = self.source.folder
        numbers = {
            path: number
            for number, shard in enumerate(folder.shards)
            for path in folder.paths_of(shard)
        }
        options = ReadOptions(folder.storage, folder.compression)
        shown = {redact_path(path): number for path, number in numbers.items()}
        return _AllShards(tuple(numbers), options, folder, 0, False, shown, storage=folder.storage)

    def spec(self, of: SpecOf) -> Any:
        return self.source.folder.spec

    def cardinality(self, of: CountOf) -> int:
        length = self.source.folder.length
        return UNKNOWN_CARDINALITY if length is None else length

    def why_not_indexed(self) -> str:
        return "a saved dataset has no index with several shards. Save it without shard_func"


@node("SavedCount", op=_OP)
class _Counted(AssertCardinality, Dealable):
    """Checks the total count. TensorFlow records no other, so a lost shard shows at the end."""

    source: _MixedShards

    def dealt(self) -> Dealt:
        return self.source.dealt()

    def mismatch(self, found: str) -> Exception:
        return self.label_error(miscount(self.source.source.folder.path, found, self.count))
