"""Telling a CSV file's header from a row of data. Like layout.py, it is part of a state's order."""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass

from feedline import _kernels
from feedline.formats.csv.dialect import CsvOptions, Spelling

# Numbers, and what else no header is made of: dates, times, amounts and truth values.
_VALUE = re.compile(rb"[$+-]*\d[\d\s.,:/+\-TZ%]*|(?i:true|false)")
_NO_VALUE = re.compile(rb"(?i)\W*(n/?a|null|none|nil|\\n|missing|unknown|undefined)\W*|[?.\-*]*")
_DATE = re.compile(rb"\d+([-/.]\d+){1,2}")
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


class Judge:
    def __init__(self, options: CsvOptions, delimiter: str, expected: Expected) -> None:
        self._dialect = options.dialect(delimiter)
        self._expected = expected

    def verdict(self, cells: list[bytes], rows_below: list[list[bytes]]) -> Verdict:
        expected = self._expected
        if cells and {cell.strip().decode(errors="replace") for cell in cells} <= expected.names:
            return Verdict.HEADER
        below = [row for row in rows_below if len(row) == len(cells) and row != cells]
        labels = values = doubts = recurs = has_value = False
        for field, cell in enumerate(cells):
            kind = self.kind(cell)
            has_value |= kind is Cell.VALUE
            column = [row[field] for row in below]
            if field not in expected.numeric and not self._are_values(column):
                recurs |= kind is Cell.WORDS and cell in column
            elif kind is Cell.WORDS and _is_id_among(cell, column):
                doubts = True
            else:
                labels |= kind is Cell.WORDS
                values |= kind is Cell.VALUE
        if labels:
            return Verdict.MIXED if values or recurs else Verdict.HEADER
        if values and self._is_axis(cells, below):
            return Verdict.AXIS
        if has_value or not cells or ((recurs or doubts) and not expected.needs_names):
            return Verdict.DATA
        return Verdict.MIXED if recurs or doubts else Verdict.ONLY_WORDS

    def kind(self, cell: bytes) -> Cell:
        spelling = _kernels.spelling_of(cell, self._dialect)
        if spelling != Spelling.TEXT:
            return Cell.NOTHING if spelling == Spelling.EMPTY else Cell.VALUE
        if _NO_VALUE.fullmatch(text := cell.strip()):
            return Cell.NOTHING
        return Cell.VALUE if _VALUE.fullmatch(text) else Cell.WORDS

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
        """As in `country,2019,2020`, `town,1/22/20`, or pandas' `,0,1`."""
        start = [self.kind(cell) for cell in cells].index(Cell.VALUE)
        ticks = [cell.strip() for cell in cells[start:]]
        under = [cell.strip() for row in below for cell in row[start:] if cell.strip()]
        if not start or not under or not all(map(self.is_number, under)):
            return False
        if all(_DATE.fullmatch(tick) and not self.is_number(tick) for tick in ticks):
            return True
        if all(map(_YEAR.fullmatch, ticks)):
            # One number among others like it is no evidence.
            stands_out = len(ticks) > 1 or not any(map(bytes.isdigit, under))
            return stands_out and sum(map(bool, map(_YEAR.fullmatch, under))) < len(under) / 2
        return cells[:start] == [b""] and ticks == [b"%d" % at for at in range(len(ticks))]


def _is_id_among(cell: bytes, column: list[bytes]) -> bool:
    """As C536379 is, above 536380."""
    digits = re.search(rb"\d{5,}", cell)
    return bool(
        digits and any(len(other) == len(digits[0]) and other.isdigit() for other in column)
    )
