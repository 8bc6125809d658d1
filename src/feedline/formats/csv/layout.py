"""Finding a CSV file's delimiter, title and header from its first rows.

What is found decides which rows are data, so it is part of a state's order: a change that reads any
file differently breaks the states that were saved over it.
"""

from __future__ import annotations

import itertools
import re
import sys
from collections import Counter
from typing import NamedTuple

from feedline import _kernels
from feedline._kernels import ByteStrings, RecordReader
from feedline.errors import ParseError
from feedline.formats.csv.dialect import CsvOptions, show
from feedline.formats.csv.header import Cell, Expected, HeaderClassifier, Verdict
from feedline.formats.records.text_reader import Head, line_error
from feedline.io.streams import MemoryFile

_DELIMITERS = "\t,;|"  # a tie goes to the first
_SAMPLED_ROWS = 64
_MOST_TITLE_ROWS = 32
MOST_HEAD_BYTES = 16 << 20
# A line that does not end within a full head is judged by so many bytes, and so many more cells.
_KEPT_OF_A_CUT_LINE, _MOST_CUT_CELLS = 16 << 10, 1 << 14
# How far down a row is suspected of being the real header.
_SUSPECTED_ROWS = 8
# More like a column's name than like a title.
_IDENTIFIER = re.compile(rb"[a-z][a-z0-9_]*")


class DroppedRow(NamedTuple):
    """A row that a guess, and no argument, made a title or the header."""

    line: int
    cells: list[bytes]
    record: ByteStrings  # the row alone, for a parser
    labels: frozenset[int]  # the fields in which a header has words above values


class Layout(NamedTuple):
    delimiter: str
    header: list[bytes] | None
    width: int  # 0 if there is no row
    has_last_delimiter: bool  # whether each row, the header too, ends in one
    # Where the data starts: its offset, and the lines before it.
    offset: int
    lines: int
    header_line: int = 0
    # Left empty if the header is needed for its names, which leaves nothing to doubt.
    dropped: tuple[DroppedRow, ...] = ()


class _Row(NamedTuple):
    text: bytes
    cells: list[bytes]  # none if its quotes are wrong
    line: int
    end: tuple[int, int]  # the offset and the lines after it


def find_layout(
    path: str, head: Head, start: tuple[int, int], options: CsvOptions, expected: Expected
) -> Layout:
    """Finds a file's layout from the rows after `start`, an offset in `head` and a count of lines.

    Raises ParseError if the rows allow two readings.
    """
    if is_full := not head.is_whole and len(head.data) >= MOST_HEAD_BYTES:
        head = _abridged(head, options)
    table = _choose_table(path, head, start, options, expected)
    if not table.rows:
        if options.header and head.is_whole:
            raise line_error(path, 1, "the file has no header, but header=True; it is empty")
        return Layout(table.delimiter, None, 0, False, *start)
    first = table.rows[table.first]
    table.check_title(path)
    has_header = table.has_header(path)
    is_cut = is_full and first.end[0] == len(head.data)
    if is_cut and (has_header or (expected.needs_names and table.width >= _MOST_CUT_CELLS)):
        problem = (
            f"it does not end within {MOST_HEAD_BYTES} bytes, so it cannot name the columns. Check "
            "that this is a CSV file or, if the line is data, pass column_names= and header=False"
        )
        raise line_error(path, first.line, problem)
    if not has_header:
        return Layout(table.delimiter, None, table.width, False, *start)
    has_last_delimiter = table.width > 1 and not any(
        row.cells[-1].strip() for row in table.rows[table.first :] if len(row.cells) == table.width
    )
    dropped = () if expected.needs_names else table.dropped_rows()
    return Layout(
        table.delimiter,
        first.cells,
        table.width,
        has_last_delimiter,
        *first.end,
        first.line,
        dropped,
    )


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
        if spaced.width > 1 and spaced.fit == 1 and spaced.holds_only_numbers():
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
        return fits, table.fit, -table.first, not splits_numbers, table.share_of_values()

    best, second = sorted(wide, key=rank, reverse=True)[:2]
    if rank(best) == rank(second) and (best.delimiter, second.delimiter) == (",", ";"):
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
        self._classifier = HeaderClassifier(options, delimiter, expected)
        self._may_have_title = options.skip_rows is None and options.header is not False
        self._filled = [sum(map(bool, map(bytes.strip, row.cells))) for row in rows]
        self.first = self._count_title_rows() if self._may_have_title else 0
        widths = [len(row.cells) for row in rows[self.first :]]
        self.width = widths[0] if rows else 0
        self.fit = widths.count(self.width) / max(len(widths), 1)

    def check_title(self, path: str) -> None:
        """Raises if the header could lie on another line."""
        if self.first and self._may_be_a_header_above(self.first):
            raise self._two_headers(path, self.first - 1, self.first)
        if self._may_have_title and not self._expected.is_typed:
            for at in range(self.first + 1, min(self.first + _SUSPECTED_ROWS, len(self.rows))):
                if self._is_a_better_header(at):
                    raise self._two_headers(path, self.first, at)

    def has_header(self, path: str) -> bool:
        if self._options.header is not None:
            return self._options.header
        verdict = self._verdict(self.first)
        if verdict is Verdict.AXIS or (verdict is Verdict.MIXED and not self._expected.is_typed):
            raise line_error(
                path,
                self.rows[self.first].line,
                f"{self._show(self.first)} is like a header in some ways and like data in others; "
                "pass header=True or header=False",
            )
        return verdict is Verdict.HEADER or (
            verdict is Verdict.ONLY_WORDS and self._expected.needs_names
        )

    def dropped_rows(self) -> tuple[DroppedRow, ...]:
        """The title's rows, and the header unless the user declared it. There must be a header."""
        found = []
        for at, row in enumerate(self.rows[: self.first + (self._options.header is None)]):
            below = [each.cells for each in self.rows[at + 1 :]]
            labels = self._classifier.labels(row.cells, below) if at == self.first else frozenset()
            reader = _open_lines(
                Head(row.text, True), (0, 0), ord(self.delimiter), self._options.quoted
            )
            found.append(DroppedRow(row.line, row.cells, reader.scan(1, None, 1)[0], labels))
        return tuple(found)

    def share_of_values(self) -> float:
        cells = [cell for row in self.rows[self.first :] for cell in row.cells]
        return sum(self._classifier.kind(cell) is Cell.VALUE for cell in cells) / max(len(cells), 1)

    def holds_only_numbers(self) -> bool:
        """Whether every cell below the first row is a number."""
        cells = [cell for row in self.rows[self.first + 1 :] for cell in row.cells]
        return bool(cells) and all(map(self._classifier.is_number, cells))

    def _count_title_rows(self) -> int:
        """Counts the title's rows. Only rows above a header count, so damaged data never does."""
        rows, filled, found = self.rows, self._filled, 0
        for at in range(1, min(len(rows), _MOST_TITLE_ROWS)):
            if filled[at - 1] > 1 and self._classifier.kind(rows[at - 1].cells[0]) is Cell.VALUE:
                break
            width = len(rows[at].cells)
            is_usual = Counter(len(row.cells) for row in rows[at:]).most_common(1)[0][0] == width
            if is_usual and filled[at] >= min(2, width) > 0 and self._follows_title(at, width):
                found = at
                if not self._has_gap(at, 1):  # or it may be the title's last line
                    break
        return found

    def _follows_title(self, at: int, width: int) -> bool:
        rows, above, has_gap = self.rows, self.rows[:at], self._has_gap(at, -1)
        as_wide = [row for row in range(at) if len(above[row].cells) == width]
        if rivals := [above[row].cells for row in as_wide if self._filled[row] >= min(2, width)]:
            # Rows this wide could belong to the table, so only the strongest evidence will do.
            is_title = at == 1 if width == 1 else all(_is_prose(r, rows[at].cells) for r in rivals)
            return is_title and self._starts_a_block(at) and self._verdict(at) is Verdict.HEADER
        if width == 2 and not has_gap and at - 1 in as_wide and not above[-1].cells[0].strip():
            return False  # the row above is a header whose index column has no name
        verdict, expected = self._verdict(at), self._expected
        # tf.data's header=True passes one row of any width, but fails at a blank line.
        wants_one = expected.needs_names or bool(
            self._options.header and (has_gap or not expected.is_typed)
        )
        is_set_apart = has_gap or max(self._filled[:at]) <= 1
        return verdict is Verdict.HEADER or (
            verdict is not Verdict.DATA and is_set_apart and wants_one
        )

    def _has_gap(self, at: int, side: int) -> bool:
        """Whether a blank line or an empty row lies above a row (-1), or below it (1)."""
        if (other := at + side) == len(self.rows):
            return False
        is_empty = bool(self.rows[other].cells) and not self._filled[other]
        return is_empty or self.rows[max(at, other)].line > self.rows[min(at, other)].end[1] + 1

    def _starts_a_block(self, at: int) -> bool:
        return self._has_gap(at, -1) and not self._has_gap(at, 1)

    def _may_be_a_header_above(self, at: int) -> bool:
        """Whether the title's last row could name a column, or the one column."""
        if self._has_gap(at, -1) or self._verdict(at) is Verdict.HEADER:
            return False
        cells = self.rows[at - 1].cells
        may_hold_lists = len(cells) == 1 and self.delimiter == "|" and not self._options.delimiter
        return may_hold_lists or bool(cells and _IDENTIFIER.fullmatch(cells[0]))

    def _is_a_better_header(self, at: int) -> bool:
        """Whether row `at` is a likelier header than the first.

        A row of words could be bad data, so it counts only below an unlikely header.
        """
        first, cells = self.rows[self.first].cells, self.rows[at].cells
        if len(cells) != self.width or cells == first:
            return False
        if any(self._classifier.kind(cell) is not Cell.WORDS for cell in cells):
            return False
        if self.width == 1:
            return at == self.first + 1 and self._verdict(at) is Verdict.HEADER
        is_whole = all(self._classifier.kind(cell) is Cell.WORDS for cell in first[1:])
        if is_whole and not _is_prose(first, cells):
            return False
        verdict = self._verdict(at)
        return verdict is Verdict.HEADER or (
            verdict is Verdict.ONLY_WORDS and self._starts_a_block(at)
        )

    def _two_headers(self, path: str, upper: int, lower: int) -> ParseError:
        line, later = self.rows[upper].line, self.rows[lower].line
        return line_error(
            path,
            line,
            f"{self._show(upper)} could start the table, or be a title above line {later}, which "
            f"is like a header too. Pass skip_rows={line - 1} for the first reading, or "
            f"skip_rows={later - 1} for the second",
        )

    def _verdict(self, at: int) -> Verdict:
        return self._classifier.verdict(
            self.rows[at].cells, [row.cells for row in self.rows[at + 1 :]]
        )

    def _show(self, at: int) -> str:
        return show(self.delimiter.encode().join(self.rows[at].cells))


def _is_prose(cells: list[bytes], header: list[bytes]) -> bool:
    """Whether a row is prose: `Made:,today`, or `Sales, 2024` above a header with no spaces."""
    is_spaced = all(cell[:1] == b" " for cell in cells[1:]) and header[-1][:1] != b" "
    return is_spaced or cells[0].endswith(b":")


def _open_lines(head: Head, start: tuple[int, int], delimiter: int, quoted: bool) -> RecordReader:
    """Returns a reader of the head's lines. Given a delimiter, it passes over blank lines."""
    file = MemoryFile(head.data)
    source = file, file.size, b"", file.size, sys.maxsize, True
    reader = RecordReader.of_lines(source, delimiter >= 0, True, delimiter, quoted)
    reader.start_at(*start)
    return reader


def pass_lines(head: Head, count: int) -> tuple[int, int]:
    """Returns the offset after the first `count` lines, and how many there were."""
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
        text = records.to_array()[0]
        cells = _kernels.split_csv(text, options.dialect(delimiter))
        rows.append(_Row(text, cells or [], int(lines[0]), (reader.offset, reader.record)))
    return rows


def _abridged(head: Head, options: CsvOptions) -> Head:
    """Shortens the unended last line of a full head, which would be copied many times over.

    It keeps the line's start, and after that only the delimiters and quotes that shape a row.
    """
    data = head.data
    end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1 + _KEPT_OF_A_CUT_LINE
    marks = re.compile(b'["%b]' % re.escape((options.delimiter or _DELIMITERS).encode()))
    rest = itertools.islice(marks.finditer(data, end), _MOST_CUT_CELLS)
    return Head(data[:end] + b"".join(mark[0] for mark in rest), False)
