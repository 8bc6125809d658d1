"""The records of TFRecord files."""

import contextlib
import logging
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.engine.block import BLOCK_BYTES, Block
from feedline.engine.columns import Strings
from feedline.engine.cursor import Cursor, Picked
from feedline.engine.marks import Mark
from feedline.engine.plan import Plan, Rows, Run, SpecOf, plan_node
from feedline.formats.paths import as_path
from feedline.formats.record_table import RecordTable
from feedline.formats.tfrecord_reader import ReadOptions, RecordFile
from feedline.ops.interleave import Interleave, Parallelism
from feedline.sources.files import CandidateFiles, FileNames, FileSource
from feedline.spec.dtypes import Indices
from feedline.spec.specs import TensorSpec

_NO_POSITIONS = np.empty(0, np.int64)
_LARGEST_COUNT = 1 << 62


@plan_node
class RecordFiles(FileSource):
    op = "TFRecordDataset"

    options: ReadOptions

    def open(self, run: Run, mark: Mark) -> Cursor:
        return _RecordCursor(self, run, mark)

    def why_not_indexed(self) -> str | None:
        for path in self.paths:
            with contextlib.closing(RecordFile(path, self.options)) as file:
                if file.compression:
                    return (
                        f"{path!r} is {file.compression}-compressed, so it can only be read from "
                        "its start. Store it uncompressed"
                    )
        return None

    def rows(self, run: Run) -> Rows:
        table = self._table_for(run)

        def make(indices: Indices) -> Block:
            records, errors = table.read(indices)
            failures = {at: self.sign(error) for at, error in errors.items()}
            return Block([Strings(records)], len(records), None, failures)

        return Rows(table.length, make, table.mean_record_bytes)

    def warn_of_loss(self, what: str) -> None:
        """For damage that costs many records but fills one position, which may be passed over."""
        logger = logging.getLogger("feedline")
        logger.warning("%s: skip or shard may pass over this error: %s", self.label, what)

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
        return table


_tables: weakref.WeakKeyDictionary[RecordFiles, RecordTable] = weakref.WeakKeyDictionary()


class ParallelRecordFiles(Interleave):
    """The records of the files that a plan names, from several at a time."""

    def spec(self, of: SpecOf) -> Any:
        return TensorSpec((), "string")

    def why_not_indexed(self) -> str:
        return (
            "a TFRecordDataset has no index with num_parallel_reads, or over a dataset of paths. "
            "Give it the paths or patterns alone"
        )


def read_records(
    paths: Plan | tuple[str, ...], options: ReadOptions, cycle: int | None, name: str | None
) -> Plan:
    """`cycle` is how many files to read at once, on threads; None reads one after another."""
    if isinstance(paths, Plan):
        candidates = CandidateFiles.behind(paths, name)
    elif cycle is None:
        return RecordFiles(paths, options, name=name)
    else:
        paths, candidates = FileNames(paths, name=name), None
    return ParallelRecordFiles(
        paths,
        _RecordFileAt(options, name),
        cycle or 1,
        parallelism=None if cycle is None else Parallelism(),
        also_checked=candidates,
        name=name,
    )


@dataclass(frozen=True)
class _RecordFileAt:
    """The function from a path to its records, for `interleave`."""

    options: ReadOptions
    name: str | None

    def __call__(self, *element: Any) -> RecordFiles:
        path = as_path(element[0] if len(element) == 1 else element)
        return RecordFiles((path,), self.options, name=self.name)


class _RecordCursor(Cursor):
    def __init__(self, plan: RecordFiles, run: Run, mark: Mark) -> None:
        self._plan = plan
        self._run = run
        self._number: int = mark.get("file", 0)
        self._file: RecordFile | None = None
        if mark.get("offset"):
            path = plan.paths[self._number]
            self._file = RecordFile(path, plan.options, mark["offset"], mark["record"])

    def read(self, n: int) -> Block | None:
        return self._scan(n, None)[0]

    def skip(self, n: int) -> int:
        passed = 0
        while passed < n and (count := self._scan(n - passed, _NO_POSITIONS)[1]):
            passed += count
        return passed

    def pick(self, positions: Indices) -> Picked:
        return self._scan(int(positions[-1]) + 1, positions)

    def mark(self) -> Mark:
        if not self._file:
            return {"file": self._number}
        return {"file": self._number, "offset": self._file.offset, "record": self._file.record}

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _scan(self, count: int, positions: Indices | None) -> Picked:
        plan = self._plan
        while self._number < len(plan.paths):
            self._run.scope.check()
            file = self._file = self._file or RecordFile(plan.paths[self._number], plan.options)
            records, passed, errors = file.scan(min(count, _LARGEST_COUNT), positions, BLOCK_BYTES)
            may_go_unseen = self._run.sharded or not errors
            if file.early_end and may_go_unseen and not self._run.status.restoring:
                plan.warn_of_loss(str(file.early_end))
            if file.ended:
                file.close()
                self._file = None
                self._number += 1
            if passed:
                failures = {at: plan.sign(error) for at, error in errors.items()}
                block = Block([Strings(records)], len(records), None, failures)
                return block or None, passed
        return None, 0
