"""The lines of text files, and the rows of CSV files."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from feedline._kernels import ByteStrings
from feedline.engine.data.block import Block
from feedline.engine.data.columns import Column, Dense, Strings
from feedline.engine.data.spans import Spans
from feedline.engine.execute.transform import Transform
from feedline.engine.plan.capabilities import BucketCounts, Fuses, Hashes, LeavesSpans
from feedline.engine.plan.node import (
    NOT_STORED,
    FieldPaths,
    Plan,
    SpecOf,
    node,
    set_by_lowering,
)
from feedline.engine.plan.options import Options
from feedline.engine.plan.traits import Work
from feedline.engine.state.marks import START, Mark
from feedline.formats.csv.dialect import CsvOptions
from feedline.formats.csv.reader import CsvFile
from feedline.formats.csv.schema import CsvSchema
from feedline.formats.encodings import UTF8
from feedline.formats.records.record_file import ReadOptions, ScanResult
from feedline.formats.records.text_reader import LineFile, PlainText
from feedline.readers.records import RecordFiles
from feedline.runtime.cores import AUTOTUNE
from feedline.runtime.scope import Scope
from feedline.spec import nest
from feedline.spec.dtypes import Indices
from feedline.spec.nest import Path

# Parsed rows take several times their text, and should stay in the cache until they are batched.
_CSV_BLOCK_BYTES = 1 << 20


@node("LineFiles", op="TextLineDataset")
class LineFiles(RecordFiles):
    encoding: str | None
    skip_blank: bool

    def open_file(self, number: int, options: ReadOptions, place: Mark) -> LineFile:
        return LineFile(self.paths[number], options, place, self.encoding, self.skip_blank)

    def framing(self) -> dict[str, Any]:
        return {"encoding": self.encoding, "skip_blank": self.skip_blank}

    def may_have_header(self) -> bool:
        return self.skip_blank

    def may_cut_lines(self) -> bool:
        return self.encoding in (None, UTF8) and not self.options.compression

    def plain_text(self, number: int, options: ReadOptions) -> PlainText | None:
        with contextlib.closing(self.open_file(number, options, START)) as file:
            if file.compression or file.early_end:
                return None
            return PlainText(self.paths[number], options, file.offset, file.form, self.skip_blank)


@node("CsvFiles", op="CsvDataset")
class CsvFiles(LeavesSpans, Hashes, RecordFiles, Fuses):
    csv: CsvOptions
    schema: CsvSchema
    # Whether it only frames the rows, and leaves parsing them to the next node.
    leaves_unparsed: bool = set_by_lowering(default=False)

    def fused(self) -> Plan:
        if not self.reads_ahead():
            return self
        return _ParseRows(self.rewritten(leaves_unparsed=True), AUTOTUNE, self, name=self.name)

    def leaving_spans(self, fields: FieldPaths) -> Plan:
        return self.rewritten(spans=frozenset((at,) for at in self._numbers_of(fields).values()))

    def hashing(self, counts: BucketCounts) -> tuple[Plan, FieldPaths]:
        numbers = self._numbers_of(frozenset(counts))
        hashed = {(at,): counts[path] for path, at in numbers.items()}
        return self.rewritten(hashed={**(self.hashed or {}), **hashed}), frozenset(numbers)

    def _numbers_of(self, fields: FieldPaths) -> dict[Path, int]:
        """The column of each field that has one. `spans` and `hashed` hold these numbers."""
        numbers = self.schema.nest(range(len(self.schema.columns)))
        leaves = nest.leaves_of((None, numbers) if self.options.keyed else numbers)
        return {path: at for path, at in leaves if path in fields}

    def may_have_header(self) -> bool:
        return True

    def block_bytes(self) -> int:
        return _CSV_BLOCK_BYTES

    def to_block(self, file: CsvFile, scan: ScanResult) -> Block:
        if not self.leaves_unparsed:
            return super().to_block(file, scan)
        rows = _Unparsed(scan.records, file)
        columns = rows if scan.keys is None else (Strings(scan.keys), rows)
        return Block.of_columns(columns, len(scan.records), scan.errors)

    def open_file(self, number: int, options: ReadOptions, place: Mark) -> CsvFile:
        hashed = [(at, count) for (at,), count in (self.hashed or {}).items()]
        return CsvFile(self.paths[number], options, place, self.csv, self.schema, hashed=hashed)

    def to_columns(self, file: CsvFile, scan: ScanResult) -> tuple[Any, dict[int, Exception]]:
        parsed, errors = file.parse(scan.records)
        columns: list[Column] = []
        for at, values in enumerate(parsed):
            if not isinstance(values, ByteStrings):
                columns.append(Dense(values))
            else:
                columns.append((Spans.of_scalars if (at,) in self.spans else Strings)(values))
        return self.schema.nest(columns), errors

    def record_spec(self) -> Any:
        return self.schema.spec()

    def explain_change(self, saved: Mapping[str, Any], current: Mapping[str, Any]) -> str | None:
        if {**saved, "columns": None} == {**current, "columns": None}:
            return "was saved with other columns. Select the same ones to continue that run"
        return super().explain_change(saved, current)

    def framing(self) -> dict[str, Any]:
        csv = self.csv
        return {
            "encoding": csv.encoding,
            "header": csv.header,
            "field_delim": csv.delimiter,
            "use_quote_delim": csv.quoted,
            "skip_rows": csv.skip_rows,
            # A mark says where in its file each column is.
            "columns": self.schema.digest(),
        }


class _Unparsed(Strings):
    """A column of rows, with the CSV file that can parse them. Only `_ParseRows` gets one."""

    __slots__ = ("file",)

    def __init__(self, rows: ByteStrings, file: CsvFile) -> None:
        super().__init__(rows)
        self.file = file

    def slice(self, start: int, stop: int) -> _Unparsed:
        return _Unparsed(self.strings.slice(start, stop), self.file)

    def take(self, indices: Indices) -> _Unparsed:
        return _Unparsed(self.strings.take(indices), self.file)


@node(NOT_STORED, op=CsvFiles.op, work=Work.READING)
class _ParseRows(LeavesSpans, Hashes, Transform):
    """Parses the rows of `files`. Unlike finding where rows start, that can use many threads."""

    files: CsvFiles

    def hashing(self, counts: BucketCounts) -> tuple[Plan, FieldPaths]:
        assert isinstance(self.source, CsvFiles)  # which opens the files that parse the rows
        source, fields = self.source.hashing(counts)
        return self.rewritten(source=source), fields

    def leaving_spans(self, fields: FieldPaths) -> Plan:
        return self.rewritten(spans=fields, files=self.files.leaving_spans(fields))

    def is_vectorized(self) -> bool:
        return True

    def apply(self, block: Block, scope: Scope) -> Block:
        first, rows = block.columns[0], block.columns[-1]
        assert isinstance(first, Strings) and isinstance(rows, _Unparsed)
        keys = first.strings if self.files.options.keyed else None
        scan = ScanResult(rows.strings, len(block), dict(block.failures), keys)
        block = self.files.to_block(rows.file, scan)
        # The cells become `bytes` while they are still in this core's cache.
        block.columns = [
            Dense(c.strings.to_array()) if type(c) is Strings else c for c in block.columns
        ]
        return block

    def spec(self, of: SpecOf) -> Any:
        return of(self.files)

    def notes(self, options: Options) -> list[str]:
        return ["parses the rows", *super().notes(options)]
