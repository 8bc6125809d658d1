"""Finding a CSV file's delimiter, title and header from its first rows.

What is found decides which rows are data, so it is part of a state's order: a change that reads any
file differently breaks the states that were saved over it.
"""

from __future__ import annotations

import enum
import re
import sys
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from feedline import _kernels
from feedline._kernels import RecordReader
from feedline.formats.csv.dialect import CsvOptions, Spelling, show
from feedline.formats.open_file import MemoryFile
from feedline.formats.text_reader import Head, line_error

_DELIMITERS = "\t,;|"  # a tie goes to the first
_SAMPLED_ROWS = 64
_MOST_TITLE_ROWS = 32
# Numbers, and what else no header is made of: dates, times, amounts and truth values.
_VALUE = re.compile(rb"[$+-]*\d[\d\s.,:/+\-TZ%]*|(?i:true|false)")
_NO_VALUE = {b"", b"na", b"n/a", b"#n/a", b"null", b"none", b"\\n", b"?", b"-"}


@dataclass(frozen=True)
class Expected:
    """What is known about the columns beforehand."""

    width: int | None = None
    numeric: frozenset[int] = frozenset()  # the fields with a declared type other than string
    names: frozenset[str] = frozenset()
    needs_names: bool = False  # whether a first row of words is a header, with no more evidence
    is_typed: bool = False  # whether a first row that is no data would fail by its types


class Layout(NamedTuple):
    delimiter: str
    header: list[bytes] | None
    width: int  # 0 if there is no row
    has_last_delimiter: bool  # whether each row, the header too, ends in one
    # Where the data starts: its offset, and the lines before it.
    offset: int
    lines: int


class _Row(NamedTuple):
    cells: list[bytes]  # none if its quotes are wrong
    line: int
    end: tuple[int, int]  # the offset and the lines after it


class _Cell(enum.Enum):
    NOTHING = enum.auto()
    VALUE = enum.auto()
    WORDS = enum.auto()


class _Verdict(enum.Enum):
    """What a first row is."""

    HEADER = enum.auto()
    DATA = enum.auto()
    ONLY_WORDS = enum.auto()  # above more words, so it could be either
    MIXED = enum.auto()  # like a header in some columns, and like data in others


def find_layout(path: str, head: Head, options: CsvOptions, expected: Expected) -> Layout:
    """Raises ParseError where the rows allow two readings."""
    start = _pass_lines(head, options.skip_rows or 0)
    table = _choose_table(path, head, start, options, expected)
    if not table.rows:
        if options.header and head.is_whole:
            raise line_error(path, 1, "the file has no header, but header=True; it is empty")
        return Layout(table.delimiter, None, 0, False, *start)
    first = table.rows[table.first]
    if not table.has_header(path):
        return Layout(table.delimiter, None, table.width, False, *start)
    if options.skip_rows is None and table.has_second_header():
        problem = (
            "it has gaps, and the line below is like a header too. If that one names the columns, "
            f"pass skip_rows={first.end[1]}, and if this one does, skip_rows={first.line - 1}"
        )
        raise line_error(path, first.line, problem)
    has_last_delimiter = table.width > 1 and not any(
        row.cells[-1].strip() for row in table.rows[table.first :] if len(row.cells) == table.width
    )
    return Layout(table.delimiter, first.cells, table.width, has_last_delimiter, *first.end)


def _choose_table(
    path: str, head: Head, start: tuple[int, int], options: CsvOptions, expected: Expected
) -> _Table:
    def table_for(delimiter: str) -> _Table:
        return _Table(_read_rows(head, start, options, delimiter), delimiter, options, expected)

    fallback = ";" if options.decimal == "," else ","
    if options.delimiter or expected.width == 1:
        return table_for(options.delimiter or fallback)
    tables = [table_for(delimiter) for delimiter in _DELIMITERS if delimiter.encode() in head.data]
    wide = [table for table in tables if table.width > 1]
    if not wide:
        spaced = table_for(" ")
        if spaced.width > 1 and spaced.fit == 1 and spaced.share_of_values(1) == 1:
            return spaced
        if not expected.is_typed:
            _refuse_narrow_first_row(
                path, [t for t in tables if t.delimiter not in ("|", options.decimal)]
            )
        return table_for(fallback)
    if len(wide) == 1:
        return wide[0]

    def rank(table: _Table) -> tuple[float, ...]:
        fits = table.width == expected.width
        splits_numbers = table.delimiter == options.decimal
        return fits, table.fit, -table.first, not splits_numbers, table.share_of_values(0)

    best, second = sorted(wide, key=rank, reverse=True)[:2]
    is_tie = rank(best) == rank(second) and (best.delimiter, second.delimiter) == (",", ";")
    if is_tie and not expected.is_typed:
        problem = "both ',' and ';' could separate the fields; pass one as field_delim="
        raise line_error(path, best.rows[best.first].line, problem)
    return best


def _refuse_narrow_first_row(path: str, tables: list[_Table]) -> None:
    """One field above rows of several must not be taken for a table of one column."""
    for table in tables:
        widths = {len(row.cells) for row in table.rows[1:][-_SAMPLED_ROWS // 2 :]}
        if table.width == 1 and len(widths) == 1 and (width := widths.pop()) > 1:
            commas = ", if the commas are decimal, pass decimal=','" * (table.delimiter == ",")
            raise line_error(
                path,
                table.rows[0].line,
                f"it has one field, but {table.delimiter!r} splits the lines below into {width}. "
                f"If it is a title, pass skip_rows={commas}, and if there is one column, pass "
                "another field_delim=",
            )


class _Table:
    """The first rows, as one delimiter splits them."""

    def __init__(
        self, rows: list[_Row], delimiter: str, options: CsvOptions, expected: Expected
    ) -> None:
        self.rows = rows
        self.delimiter = delimiter
        self._options = options
        self._expected = expected
        self._dialect = options.dialect(delimiter)
        has_title = options.skip_rows is None and options.header is not False
        self.first = self._count_title_rows() if has_title else 0
        widths = [len(row.cells) for row in rows[self.first :]]
        self.width = widths[0] if rows else 0
        self.fit = widths.count(self.width) / max(len(widths), 1)

    def has_header(self, path: str) -> bool:
        if self._options.header is not None:
            return self._options.header
        verdict = self._judge(self.first)
        if verdict is _Verdict.MIXED and not self._expected.is_typed:
            row = self.rows[self.first]
            raise line_error(
                path,
                row.line,
                f"{show(self.delimiter.encode().join(row.cells))} is like a header in some columns "
                "and like data in others; pass header=True or header=False",
            )
        return verdict is _Verdict.HEADER or (
            verdict is _Verdict.ONLY_WORDS and self._expected.needs_names
        )

    def has_second_header(self) -> bool:
        """As under a spreadsheet's row of headings that each span several columns."""
        rows = self.rows[self.first :][:2]
        if not self._expected.needs_names or len(rows) < 2 or len(rows[1].cells) != self.width:
            return False
        return (
            not all(rows[0].cells[1:])
            and all(self._kind(cell) is _Cell.WORDS for cell in rows[1].cells)
            and self._judge(self.first + 1) is _Verdict.HEADER
        )

    def share_of_values(self, below: int) -> float:
        cells = [cell for row in self.rows[self.first + below :] for cell in row.cells]
        return sum(self._kind(cell) is _Cell.VALUE for cell in cells) / max(len(cells), 1)

    def _count_title_rows(self) -> int:
        """Rows are a title only above a header, so that no damaged row of data is passed over."""
        rows = self.rows
        filled = [sum(bool(cell.strip()) for cell in row.cells) for row in rows[:_MOST_TITLE_ROWS]]
        for at in range(1, len(filled)):
            above = rows[at - 1].cells
            if filled[at - 1] > 1 and self._kind(above[0]) is _Cell.VALUE:
                break
            width = len(rows[at].cells)
            if filled[at] < 2 or any(
                count > 1 and len(row.cells) == width
                for row, count in zip(rows[:at], filled, strict=False)
            ):
                continue
            if Counter(len(row.cells) for row in rows[at:]).most_common(1)[0][0] != width:
                continue
            verdict = self._judge(at)
            is_set_apart = max(filled[:at]) <= 1 or rows[at].line > rows[at - 1].end[1] + 1
            wants_one = self._expected.needs_names or (
                self._options.header and not self._expected.is_typed
            )
            if verdict is _Verdict.HEADER or (
                verdict is not _Verdict.DATA and is_set_apart and wants_one
            ):
                return at
        return 0

    def _judge(self, at: int) -> _Verdict:
        cells, expected = self.rows[at].cells, self._expected
        if cells and {cell.strip().decode(errors="replace") for cell in cells} <= expected.names:
            return _Verdict.HEADER
        below = [
            row.cells
            for row in self.rows[at + 1 :]
            if len(row.cells) == len(cells) and row.cells != cells
        ]
        labels = values = recurs = has_value = False
        for field, cell in enumerate(cells):
            kind = self._kind(cell)
            has_value |= kind is _Cell.VALUE
            column = [row[field] for row in below]
            if field in expected.numeric or self._are_values(column):
                labels |= kind is _Cell.WORDS
                values |= kind is _Cell.VALUE
            else:
                recurs |= kind is _Cell.WORDS and cell in column
        if labels:
            return _Verdict.MIXED if values or recurs else _Verdict.HEADER
        if has_value or not cells or (recurs and not expected.needs_names):
            return _Verdict.DATA
        return _Verdict.MIXED if recurs else _Verdict.ONLY_WORDS

    def _are_values(self, column: list[bytes]) -> bool:
        seen = False
        for kind in map(self._kind, column):
            if kind is _Cell.WORDS:
                return False
            seen |= kind is _Cell.VALUE
        return seen

    def _kind(self, cell: bytes) -> _Cell:
        spelling = _kernels.spelling_of(cell, self._dialect)
        if spelling != Spelling.TEXT:
            return _Cell.NOTHING if spelling == Spelling.EMPTY else _Cell.VALUE
        if (text := cell.strip()).lower() in _NO_VALUE:
            return _Cell.NOTHING
        return _Cell.VALUE if _VALUE.fullmatch(text) else _Cell.WORDS


def _open_lines(head: Head, start: tuple[int, int], delimiter: int, quoted: bool) -> RecordReader:
    """With a delimiter, it passes over blank lines."""
    file = MemoryFile(head.data)
    source = file, file.size, b"", file.size, sys.maxsize, True
    reader = RecordReader.of_lines(source, delimiter >= 0, True, delimiter, quoted)
    reader.start_at(*start)
    return reader


def _pass_lines(head: Head, count: int) -> tuple[int, int]:
    reader = _open_lines(head, (head.start, 0), -1, False)
    reader.scan(count, None, sys.maxsize)
    return reader.offset, reader.record


def _read_rows(
    head: Head, start: tuple[int, int], options: CsvOptions, delimiter: str
) -> list[_Row]:
    reader = _open_lines(head, start, ord(delimiter), options.quoted)
    rows: list[_Row] = []
    while len(rows) < _SAMPLED_ROWS:
        records, passed, _, lines = reader.scan(1, None, 1)
        if not passed or (rows and not head.is_whole and reader.offset == len(head.data)):
            break
        cells = _kernels.split_csv(records.to_array()[0], options.dialect(delimiter))
        rows.append(_Row(cells or [], int(lines[0]), (reader.offset, reader.record)))
    return rows
