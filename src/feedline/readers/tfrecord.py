"""The records of TFRecord files, in order or by index."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from dataclasses import replace

from feedline._kernels import ByteStrings
from feedline.engine.data.block import Block
from feedline.engine.data.columns import Objects, Strings
from feedline.engine.plan.capabilities import Rows
from feedline.engine.plan.context import Loss, OpenContext
from feedline.engine.plan.node import node
from feedline.engine.state.marks import START, Mark
from feedline.formats.records.record_file import OpenRecords, ReadOptions
from feedline.formats.records.record_index import Index, require_fresh
from feedline.formats.records.record_offsets import record_offsets
from feedline.formats.records.record_table import RecordTable
from feedline.formats.records.tfrecord_reader import TFRecordFile
from feedline.io.passes import PassStorage, in_current_pass
from feedline.io.stores.store import CONCURRENT_REQUESTS, never_stop
from feedline.readers.by_index import IndexedFiles
from feedline.spec.dtypes import Indices


@node("TFRecordFiles", op="TFRecordDataset")
class TFRecordFiles(IndexedFiles):
    """The records of TFRecord files.

    Subclasses may write `open_file` and `to_block`, to give other elements than the records. For
    access by index they then write `records_per_position` and `gathered_block` to match.
    """

    def open_file(self, number: int, options: ReadOptions, place: Mark) -> TFRecordFile:
        return TFRecordFile(self.paths[number], options, place)

    def may_have_counts(self) -> bool:
        return True

    def may_have_index(self) -> bool:
        return True

    def counts(self, options: ReadOptions) -> list[tuple[int, bool]] | None:
        entries = _index_in(options).entries(self.paths) or []
        if any(options.compression not in (None, entry.compression) for entry in entries):
            return None
        return [(entry.records, bool(entry.compression)) for entry in entries] or None

    def record_at(self, number: int, position: int) -> int:
        """The number of the record with which a position of a file starts."""
        return position

    def place_of(self, number: int, options: ReadOptions, start: int, stop: int | None) -> Mark:
        path, index = self.paths[number], _index_in(options)
        records = [self.record_at(number, at) for at in (start, stop) if at is not None]
        if (found := index.some_offsets(path, records)) is None:
            if (offsets := index.offsets(path)) is None:
                if not start or self._cannot_seek(number, options):
                    return START
                version = options.storage.file(path).version
                offsets = record_offsets(path, version, options, never_stop)
            found = [int(offsets[record]) for record in records if record < len(offsets)]
        if not found:
            return START  # the file has fewer records than it should, which reading it will show
        place = {"offset": found[0], "record": records[0], "at": start, "plain": True}
        return {**place, "stop": found[1]} if len(found) > 1 else place

    def end_check(
        self, number: int, options: ReadOptions, place: Mark, stop: int | None
    ) -> Callable[[OpenRecords], None] | None:
        def check(file: OpenRecords) -> None:
            assert file.window
            is_astray = "stop" in place and (file.offset, file.window.at) != (place["stop"], stop)
            if (is_astray or file.early_end) and not file.compression:
                require_fresh(self.paths[number], options, _index_in(options))

        return check

    def file_bounds(self, context: OpenContext) -> Indices:
        return self._table_for(context).firsts

    def _cannot_seek(self, number: int, options: ReadOptions) -> bool:
        look = self.for_a_look(in_current_pass(options.storage))
        with contextlib.closing(self.open_file(number, look, START)) as file:
            # A saved dataset's missing file opens as an empty one.
            return bool(file.compression) or not look.storage.are_files([self.paths[number]])[0]

    def compression_of(self, number: int, options: ReadOptions) -> str | None:
        with contextlib.closing(TFRecordFile(self.paths[number], options)) as file:
            return file.compression

    def records_per_position(self) -> int:
        return 1

    def gathered_block(self, records: ByteStrings, failures: dict[int, Exception]) -> Block:
        """The elements of the records that `rows` has read."""
        return Block.of_columns(Strings(records), len(records), failures)

    def rows(self, context: OpenContext) -> Rows:
        table = self._table_for(context)

        def make(indices: Indices) -> Block:
            records, errors = table.read(indices)
            failures = {at: self.label_error(error) for at, error in errors.items()}
            if not self.options.keyed:
                return self.gathered_block(records, failures)
            columns = Objects(table.keys(indices)), Strings(records)
            return Block.of_columns(columns, len(records), failures)

        least_request = 4 * CONCURRENT_REQUESTS if table.is_remote else 1
        return Rows(table.length, make, table.mean_record_bytes, least_request)

    def _table_for(self, context: OpenContext) -> RecordTable:
        """The table of record offsets, fixed for one pass, and reused if no file changes."""
        table: RecordTable | None = context.files.findings.get(self.logical)
        if table is None:
            storage = PassStorage(self.storage, context.files)
            storage.statuses(self.paths)
            files = list(map(storage.file, self.paths))
            table = _tables.get(self.logical)
            if not (table and table.versions == [file.version for file in files]):
                options = replace(self.options, storage=storage)
                width = self.records_per_position()
                table = RecordTable(files, options, context.scope.check, width)
                _tables[self.logical] = table
            context.files.findings[self.logical] = table
            for path in table.cut_short if self.purpose.shard_follows else ():
                self.warn_of_loss(f"the rest of {path!r} cannot be read")
        if table.cut_short:
            context.report(Loss())
        return table


def _index_in(options: ReadOptions) -> Index:
    return Index(in_current_pass(options.storage))


_tables: weakref.WeakKeyDictionary[TFRecordFiles, RecordTable] = weakref.WeakKeyDictionary()
