"""Telling a CSV file's header from a row of data. Like layout.py, it is part of a state's order."""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass

from feedline import _kernels
from feedline.formats.csv.dialect import CsvOptions, Spelling

# Numbers, and what else no header is made of: dates, times, amounts and truth values.
_VALUE = re.compile(rb"[$+-]*\d[\d\s.,:/+\-TZ%]*|(?i:true|false)")
_NO_VALUE = re.compile(rb"(?i)\W*(n/?a|null|none|nil|\\n)\W*|[?.\-*]*")
# These stand for no value, but can name a column too.
_NAME_OR_NO_VALUE = {b"missing", b"unknown", b"undefined"}
_YEAR = re.compile(rb"(18|19|20)\d\d")


@dataclass(frozen=True)
class Expected:
    """What is known about the columns beforehand."""

    width: int | None = None
    numeric: frozenset[int] = frozenset()  # the fields with a declared type other than string
    names: frozenset[str] = frozenset()
    needs_names: bool = False  # whether a first row of words is a header, with no more evidence
    is_typed: bool = False  # whether a first row that is no data would fail by its types


class Cell(enum.Enum):
    NOTHING = enum.auto()
    VALUE = enum.auto()
    WORDS = enum.auto()


class Verdict(enum.Enum):
    """What a first row is."""

    HEADER = enum.auto()
    DATA = enum.auto()
    ONLY_WORDS = enum.auto()  # above more words, so it could be either
    MIXED = enum.auto()  # like a header in some columns, and like data in others
    AXIS = enum.auto()  # years, dates or a count, which may well name the columns


def means_no_value(cell: bytes) -> bool:
    """Whether a cell is `NA`, `null`, `?` or their like."""
    return bool(_NO_VALUE.fullmatch(text := cell.strip())) or text.lower() in _NAME_OR_NO_VALUE


class HeaderClassifier:
    """Decides whether a row is a header, by comparing its cells with the rows below."""

    def __init__(self, options: CsvOptions, delimiter: str, expected: Expected) -> None:
        self._dialect = options.dialect(delimiter)
        self._expected = expected

    def verdict(self, cells: list[bytes], rows_below: list[list[bytes]]) -> Verdict:
        expected = self._expected
        if cells and {cell.strip().decode(errors="replace") for cell in cells} <= expected.names:
            return Verdict.HEADER
        below = [row for row in rows_below if len(row) == len(cells) and row != cells]
        labels = values = doubts = gaps = recurs = has_value = False
        for field, cell in enumerate(cells):
            kind = self.kind(cell)
            has_value |= kind is Cell.VALUE
            column = [row[field] for row in below]
            if field not in expected.numeric and not self._are_values(column):
                recurs |= kind is Cell.WORDS and cell in column
            elif kind is Cell.WORDS and _is_id_among(cell, column):
                doubts = True
            elif cell.lower() in _NAME_OR_NO_VALUE:
                gaps = True
            else:
                labels |= kind is Cell.WORDS
                values |= kind is Cell.VALUE
        if labels:
            return Verdict.MIXED if values or recurs else Verdict.HEADER
        if values and self._is_axis(cells, below):
            return Verdict.AXIS
        if has_value or not cells or ((recurs or doubts) and not expected.needs_names):
            return Verdict.DATA
        is_unclear = recurs or doubts or (gaps and not expected.needs_names)
        return Verdict.MIXED if is_unclear else Verdict.ONLY_WORDS

    def labels(self, cells: list[bytes], rows_below: list[list[bytes]]) -> frozenset[int]:
        """The fields in which a row has words above values, which make it look like a header."""
        below = [row for row in rows_below if len(row) == len(cells) and row != cells]
        return frozenset(
            field
            for field, cell in enumerate(cells)
            if self.kind(cell) is Cell.WORDS and self._are_values([row[field] for row in below])
        )

    def kind(self, cell: bytes) -> Cell:
        spelling = _kernels.spelling_of(cell, self._dialect)
        if spelling != Spelling.TEXT:
            return Cell.NOTHING if spelling == Spelling.EMPTY else Cell.VALUE
        if means_no_value(cell):
            return Cell.NOTHING
        return Cell.VALUE if _VALUE.fullmatch(cell.strip()) else Cell.WORDS

    def is_number(self, cell: bytes) -> bool:
        spelling = _kernels.spelling_of(cell, self._dialect)
        return spelling not in (Spelling.EMPTY, Spelling.CODE, Spelling.TEXT)

    def _are_values(self, column: list[bytes]) -> bool:
        seen = False
        for kind in map(self.kind, column):
            if kind is Cell.WORDS:
                return False
            seen |= kind is Cell.VALUE
        return seen

    def _is_axis(self, cells: list[bytes], below: list[list[bytes]]) -> bool:
        """Whether a row labels an axis, as `country,2019,2020`, `town,1/22/20` or `,0,1` do."""
        start = [self.kind(cell) for cell in cells].index(Cell.VALUE)
        ticks = [cell.strip() for cell in cells[start:] if cell.strip()]
        under = [
            c.strip() for row in below for c in row[start:] if self.kind(c) is not Cell.NOTHING
        ]
        if not start or not under or not all(map(self.is_number, under)):
            return False
        if all(_kernels.spelling_of(tick, self._dialect) == Spelling.TEXT for tick in ticks):
            return True
        # One number among others like it is no evidence.
        if len(ticks) == 1 and (not self._expected.needs_names or any(map(bytes.isdigit, under))):
            return False
        if all(map(_YEAR.fullmatch, ticks)):
            years = list(map(int, ticks))
            is_run = years == sorted(set(years)) or len(years) > 2
            return is_run and sum(map(bool, map(_YEAR.fullmatch, under))) < len(under) / 2
        return cells[:start] == [b""] and ticks == [b"%d" % at for at in range(len(ticks))]


def _is_id_among(cell: bytes, column: list[bytes]) -> bool:
    """Whether a cell is an id like those in its column, as C536379 is above 536380."""
    found = re.fullmatch(rb"[A-Z]{0,2}(\d{5,})[A-Z]{0,2}", cell)
    return bool(found and column and all(len(other) == len(found[1]) for other in column))
