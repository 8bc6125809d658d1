"""The records of TFRecord files, in order or by index."""

from __future__ import annotations

import contextlib
import weakref
from dataclasses import replace

from feedline.engine.data.block import Block
from feedline.engine.data.columns import Objects, Strings
from feedline.engine.plan.capabilities import RandomAccess, Rows
from feedline.engine.plan.context import Loss, OpenContext
from feedline.engine.plan.node import node
from feedline.engine.state.marks import Mark
from feedline.formats.records.record_file import ReadOptions
from feedline.formats.records.record_table import RecordTable
from feedline.formats.records.tfrecord_reader import TFRecordFile
from feedline.io.passes import PassStorage, in_current_pass
from feedline.io.storage import threads_for
from feedline.io.stores.store import CONCURRENT_REQUESTS
from feedline.readers.records import RecordFiles
from feedline.runtime.background import concurrently
from feedline.spec.dtypes import Indices


@node("TFRecordFiles", op="TFRecordDataset")
class TFRecordFiles(RecordFiles, RandomAccess):
    """The records of TFRecord files.

    Subclasses may write `open_file` and `to_block`, to give other elements than the records. They
    get access by index, and wrap `rows` to match.
    """

    def open_file(self, number: int, options: ReadOptions, place: Mark) -> TFRecordFile:
        return TFRecordFile(self.paths[number], options, place)

    def why_not_indexed(self) -> str | None:
        options = replace(self.options.for_a_look(), storage=in_current_pass(self.storage))
        options.storage.statuses(self.paths)  # all at once, which takes one listing

        def reason_for(path: str) -> str | None:
            with contextlib.closing(TFRecordFile(path, options)) as file:
                return file.compression and (
                    f"{file.path!r} is {file.compression}-compressed, so it can only be read from "
                    "its start. Store it uncompressed"
                )

        reasons = concurrently(reason_for, self.paths, threads_for(self.paths))
        return next(filter(None, reasons), None)

    def rows(self, context: OpenContext) -> Rows:
        table = self._table_for(context)

        def make(indices: Indices) -> Block:
            records, errors = table.read(indices)
            failures = {at: self.label_error(error) for at, error in errors.items()}
            column = Strings(records)
            keyed = self.options.keyed
            columns = (Objects(table.keys(indices)), column) if keyed else column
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
                table = _tables[self.logical] = RecordTable(files, options, context.scope.check)
            context.files.findings[self.logical] = table
            for path in table.cut_short if self.purpose.shard_follows else ():
                self.warn_of_loss(f"the rest of {path!r} cannot be read")
        if table.cut_short:
            context.report(Loss())
        return table


_tables: weakref.WeakKeyDictionary[TFRecordFiles, RecordTable] = weakref.WeakKeyDictionary()
