"""The records of TFRecord files, in order or by index."""

from __future__ import annotations

import contextlib
import weakref

from feedline.engine.block import Block
from feedline.engine.columns import Objects, Strings
from feedline.engine.marks import START, Mark
from feedline.engine.plan import Rows, plan_node
from feedline.engine.run import Run
from feedline.formats.background import concurrently
from feedline.formats.record_table import RecordTable
from feedline.formats.remote import CONCURRENT_REQUESTS
from feedline.formats.storage import threads_for
from feedline.formats.tfrecord_reader import TFRecordFile
from feedline.sources.records import RecordFiles
from feedline.spec.dtypes import Indices


@plan_node
class TFRecordFiles(RecordFiles):
    op = "TFRecordDataset"

    def open_file(self, number: int, place: Mark = START) -> TFRecordFile:
        return TFRecordFile(self.paths[number], self.options, place)

    def why_not_indexed(self) -> str | None:
        def reason_for(path: str) -> str | None:
            with contextlib.closing(TFRecordFile(path, self.options.for_a_look())) as file:
                return file.compression and (
                    f"{path!r} is {file.compression}-compressed, so it can only be read from its "
                    "start. Store it uncompressed"
                )

        reasons = concurrently(reason_for, self.paths, threads_for(self.paths))
        return next(filter(None, reasons), None)

    def rows(self, run: Run) -> Rows:
        table = self._table_for(run)

        def make(indices: Indices) -> Block:
            records, errors = table.read(indices)
            failures = {at: self.sign(error) for at, error in errors.items()}
            column = Strings(records)
            keyed = self.options.keyed
            columns = (Objects(table.keys(indices)), column) if keyed else column
            return Block.of_columns(columns, len(records), failures)

        lot = 4 * CONCURRENT_REQUESTS if table.is_remote else 1
        return Rows(table.length, make, table.mean_record_bytes, lot)

    def _table_for(self, run: Run) -> RecordTable:
        """One iteration keeps to one table. The next takes it too, if the files are the same."""
        table: RecordTable | None = run.status.findings.get(self)
        if table is None:
            table = _tables.get(self)
            if not (table and table.is_current()):
                table = _tables[self] = RecordTable(self.paths, self.options, run.scope.check)
            run.status.findings[self] = table
            for path in table.cut_short if run.sharded else ():
                self.warn_of_loss(f"the rest of {path!r} cannot be read")
        if table.cut_short:
            run.note_loss()
        return table


_tables: weakref.WeakKeyDictionary[TFRecordFiles, RecordTable] = weakref.WeakKeyDictionary()
