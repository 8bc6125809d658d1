"""Reading CSV files."""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from feedline import _kernels
from feedline._kernels import ByteStrings, CsvFault, RecordReader
from feedline.errors import ParseError
from feedline.formats.csv.dialect import CsvOptions, Spelling, show
from feedline.formats.csv.dropped_rows import warn_of_dropped_row
from feedline.formats.csv.header import Expected
from feedline.formats.csv.layout import MOST_HEAD_BYTES, Layout, find_layout, pass_lines
from feedline.formats.csv.schema import CsvColumn, CsvSchema
from feedline.formats.records.record_file import NO_POSITIONS, ReadOptions
from feedline.formats.records.text_reader import Head, TextFile, line_error
from feedline.io.streams import FileStream, read_up_to
from feedline.spec.dtypes import Array, dtype_name

if TYPE_CHECKING:
    from feedline._kernels import _Dialect, _Input

# The head that a layout is found from grows until it has this many lines, or MOST_HEAD_BYTES.
_HEAD_LINES = 16


class CsvRows(TextFile):
    """A CSV file's records, unparsed. `CsvFile` adds the parsing, and gets the layout from here.

    Attributes:
        layout: What the file's start showed, if it was opened there and not refused.
    """

    layout: Layout | None = None
    _keeps_blank_lines = False

    def __init__(
        self,
        path: str,
        options: ReadOptions,
        place: Mapping[str, Any],
        csv: CsvOptions,
        expected: Expected,
    ) -> None:
        self._csv = csv
        self._expected = expected
        super().__init__(path, options, place, csv.encoding)

    @property
    def dialect(self) -> _Dialect:
        return self._csv.dialect(self._csv.delimiter or self.form.get("delimiter", ","))

    def header_names(self, layout: Layout) -> tuple[str, ...]:
        """Returns a unique name for each field of the header."""
        if layout.header == []:
            raise self.quote_error(layout.lines, CsvFault.STRAY_QUOTE)
        cells = layout.header or [b""] * layout.width
        names: dict[str, None] = {}
        for field, cell in enumerate(cells[: layout.width - layout.has_last_delimiter]):
            try:
                name = unique = cell.decode().strip() or f"column_{field}"
            except UnicodeDecodeError:
                raise self.encoding_error(layout.lines, cell) from None
            copies = 0
            while unique in names:
                unique = f"{name}.{(copies := copies + 1)}"
            names[unique] = None
        return tuple(names)

    def encoding_error(self, line: int, text: bytes) -> ParseError:
        problem = f"{show(text)} is not UTF-8; pass the file's encoding, such as encoding='cp1252'"
        return line_error(self.path, line, problem)

    def quote_error(self, line: int, fault: CsvFault) -> ParseError:
        problem = "a quote stands inside a field that does not start with one"
        if fault is CsvFault.TEXT_AFTER_QUOTE:
            problem = "text follows a field's closing quote"
        return line_error(
            self.path,
            line,
            f"{problem}. Put the whole field in quotes and double those inside or, if quotes are "
            "plain text in this file, pass use_quote_delim=False",
        )

    def _inspect(self) -> tuple[int, int]:
        head, passed, start = self._find_head()
        layout = find_layout(self.path, head, start, self._csv, self._expected)
        self.layout = layout = layout._replace(offset=passed + layout.offset)
        if layout.delimiter != (self._csv.delimiter or ","):
            self.form["delimiter"] = layout.delimiter
        return layout.offset, layout.lines

    def _find_head(self) -> tuple[Head, int, tuple[int, int]]:
        """Returns the head, its offset in the text, and where in it the lines to skip end."""
        head, skipped = self._read_head(), self._csv.skip_rows or 0
        while (
            not (head.is_whole or self._stream_damage)
            and max(head.data.count(b"\n"), head.data.count(b"\r")) < skipped + _HEAD_LINES
        ):
            if len(head.data) < MOST_HEAD_BYTES:
                head = self._read_head(4 * len(head.data))
            elif skipped:
                start = head.start
                del head
                return self._head_below(start, skipped)
            else:
                break
        return head, 0, pass_lines(head, skipped)

    def _head_below(self, start: int, skipped: int) -> tuple[Head, int, tuple[int, int]]:
        """`_find_head` for lines to skip that are too many, or too long, to hold."""
        source, size, path, read_bytes, *_ = self._make_input()
        # Under a limit of no bytes, the reader passes each line without holding it.
        reader = RecordReader.of_lines(
            (source, size, path, read_bytes, 0, False), False, True, -1, False
        )
        reader.start_at(start, 0)
        reader.scan(skipped, NO_POSITIONS, sys.maxsize)
        offset, lines = reader.offset, reader.record
        self._stream = self._open_stream()
        stream, left = self._stream or FileStream(self._opened), offset
        while left and (piece := stream.read(min(left, 1 << 20))):
            left -= len(piece)
        data = read_up_to(stream, MOST_HEAD_BYTES)
        is_whole = len(data) < MOST_HEAD_BYTES and not self._stream_damage
        return Head(data, is_whole), offset, (0, lines)

    def _make_reader(self, source: _Input) -> RecordReader:
        delimiter, quoted, *_ = self.dialect
        return RecordReader.of_lines(source, not self._keeps_blank_lines, True, delimiter, quoted)


class CsvFile(CsvRows):
    """A CSV file's records, parsed by a schema that other files share."""

    def __init__(
        self,
        path: str,
        options: ReadOptions,
        place: Mapping[str, Any],
        csv: CsvOptions,
        schema: CsvSchema,
        *,
        has_final_types: bool = True,
        hashed: Sequence[tuple[int, int]] = (),
    ) -> None:
        """`hashed` pairs the number of a column of strings with a count of hash buckets."""
        self._schema = schema
        self._hashed = hashed
        self._has_final_types = has_final_types
        # In a file of one column, a blank line is an empty cell, for which there is a default.
        self._keeps_blank_lines = (
            schema.names is None
            and schema.most_fields == 1
            and schema.columns[0].filler is not None
        )
        super().__init__(path, options, place, csv, schema.expected())

    @property
    def fields(self) -> list[int]:
        """Where each of the schema's columns is in this file."""
        return self.form.get("fields") or [column.field for column in self._schema.columns]

    @property
    def width(self) -> int:
        return int(self.form.get("width", self._schema.width))

    def parse(self, records: ByteStrings) -> tuple[list[Array | ByteStrings], dict[int, Exception]]:
        """The columns, and each bad record's error."""
        columns, failures = self._parser.parse(records)
        return columns, {
            row: self._parse_error(records.slice(row, row + 1), fault, field)
            for row, fault, field in failures
        }

    def _inspect(self) -> tuple[int, int]:
        start = super()._inspect()
        schema, layout = self._schema, self.layout
        if schema.names and schema.is_named_by_header and layout and layout.header is not None:
            self._place_columns(schema.names, layout)
        if layout and layout.dropped and self._has_final_types:
            warn_of_dropped_row(self.path, layout, schema, self.dialect)
        return start

    def _place_columns(self, wanted: tuple[str, ...], layout: Layout) -> None:
        found = {name: field for field, name in enumerate(self.header_names(layout))}
        names = [wanted[column.field] for column in self._schema.columns]
        missing = [name for name in names if name not in found]
        extra = sorted(found.keys() - set(wanted)) if len(names) == len(wanted) else []
        if missing or extra:
            differences = [f"lacks {missing}"] * bool(missing) + [f"adds {extra}"] * bool(extra)
            raise line_error(
                self.path,
                layout.lines,
                f"compared with the first file's, the header {' and '.join(differences)}. Pass "
                "select_cols= for the columns that all files have, or column_names= to take them "
                "by position",
            )
        if (fields := [found[name] for name in names]) != self.fields:
            self.form["fields"] = fields
        if layout.width != self.width:
            self.form["width"] = layout.width
        if layout.has_last_delimiter:
            self.form["last_is_empty"] = True

    @functools.cached_property
    def _parser(self) -> _kernels.CsvParser:
        requests: list[tuple[int, Any, bool, bytes | None]] = [
            (field, column.dtype, column.is_inferred, column.filler)
            for field, column in zip(self.fields, self._schema.columns, strict=True)
        ]
        if "last_is_empty" in self.form:
            requests.append((self.width - 1, None, False, None))
        most = sys.maxsize if self._schema.allows_more_fields else self.width
        return _kernels.CsvParser(self.dialect, requests, self.width, most, self._hashed)

    def _parse_error(self, record: ByteStrings, fault: CsvFault, field: int) -> ParseError:
        origin = record.origin(0)
        line = origin[1] + 1 if origin else 0
        cells = _kernels.split_csv(record.to_array()[0], self.dialect)
        if cells is None:
            return self.quote_error(line, fault)
        is_first = bool(
            self.layout and self.layout.header is None and line == self.layout.lines + 1
        )
        hint = ". If this line is a header, pass header=True; if a title, skip_rows=" * is_first
        too_many = len(cells) > self.width and not self._schema.allows_more_fields
        if too_many or len(cells) < self.width or field not in self.fields:
            count = self.width - (field not in self.fields and len(cells) == self.width)
            problem = (
                f"it has {len(cells)} field(s), but {count} were expected. Correct the line, check "
                f"that field_delim is {chr(self.dialect[0])!r}, or drop it by ignore_errors(){hint}"
            )
            return line_error(self.path, line, problem)
        column = self._schema.columns[self.fields.index(field)]
        name = self._schema.names[column.field] if self._schema.names else None
        which = f"field {field}" if name is None else f"column {name!r}"
        problem = self._explain_cell(cells[field], fault, column, name)
        return line_error(self.path, line, f"{which} {problem}{hint}", name)

    def _explain_cell(
        self, cell: bytes, fault: CsvFault, column: CsvColumn, name: str | None
    ) -> str:
        dtype = dtype_name(column.dtype)
        if column.is_inferred:
            dtype += ", as the first rows suggested"
        spelling = _kernels.spelling_of(cell, self.dialect)
        is_real = spelling in (Spelling.EMPTY, Spelling.FRACTION, Spelling.NON_FINITE)
        wider = "float64" if is_real else "string"
        cure = f"Pass dtypes={{{name!r}: {wider!r}}}"
        if name is None:
            cure = f"Give it a {wider} in record_defaults"
        if fault is CsvFault.MISSING and name is None:
            return "is empty, but is required. Give it a default in record_defaults"
        if fault is CsvFault.MISSING:
            return f"is empty, but is {dtype}. {cure}, which makes that NaN"
        if spelling == Spelling.OTHER_POINT:
            other = "." if self._csv.decimal == "," else ","
            cure += f" or, if the decimal point is {other!r}, pass decimal={other!r}"
        elif spelling == Spelling.TEXT:
            cure += f" or, if that stands for a missing value, pass na_value={show(cell)}"
        verb = "does not fit" if fault is CsvFault.OUT_OF_RANGE else "is not"
        return f"holds {show(cell)}, which {verb} {dtype}. {cure}"
