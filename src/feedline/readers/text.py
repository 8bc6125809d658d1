"""The lines of text files, the rows of CSV files, and records of one length."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from feedline._kernels import ByteStrings
from feedline.engine.data.columns import Dense, Strings
from feedline.engine.plan.node import node
from feedline.engine.state.marks import START, Mark
from feedline.formats.csv.dialect import CsvOptions
from feedline.formats.csv.reader import CsvFile
from feedline.formats.csv.schema import Schema
from feedline.formats.records.fixed_reader import FixedFile, FixedLayout
from feedline.formats.records.record_file import Scan
from feedline.formats.records.text_reader import LineFile
from feedline.readers.records import RecordFiles


@node("LineFiles", op="TextLineDataset")
class LineFiles(RecordFiles):
    encoding: str | None
    skip_blank: bool

    def open_file(self, number: int, place: Mark = START) -> LineFile:
        return LineFile(self.paths[number], self.options, place, self.encoding, self.skip_blank)

    def framing(self) -> dict[str, Any]:
        return {"encoding": self.encoding, "skip_blank": self.skip_blank}


@node("CsvFiles", op="CsvDataset")
class CsvFiles(RecordFiles):
    csv: CsvOptions
    schema: Schema

    def open_file(self, number: int, place: Mark = START) -> CsvFile:
        return CsvFile(self.paths[number], self.options, place, self.csv, self.schema)

    def to_columns(self, file: CsvFile, scan: Scan) -> tuple[Any, dict[int, Exception]]:
        parsed, errors = file.parse(scan.records)
        columns = [Strings(c) if isinstance(c, ByteStrings) else Dense(c) for c in parsed]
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
            # A mark says where in its file each of them is.
            "columns": self.schema.digest(),
        }


@node("FixedFiles", op="FixedLengthRecordDataset")
class FixedFiles(RecordFiles):
    layout: FixedLayout

    def open_file(self, number: int, place: Mark = START) -> FixedFile:
        return FixedFile(self.paths[number], self.options, place, self.layout)

    def framing(self) -> dict[str, Any]:
        return self.layout._asdict()
