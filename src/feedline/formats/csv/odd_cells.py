"""Warning of a few cells that keep a column of numbers as bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from feedline.formats.csv.dialect import Spelling, show
from feedline.formats.csv.header import means_no_value
from feedline.formats.csv.notices import warn_once
from feedline.formats.csv.survey import ColumnSurvey, SampledCell, dtype_for
from feedline.spec.dtypes import STRING

_NO_NUMBERS = Spelling.TEXT | Spelling.CODE | Spelling.OTHER_POINT
# The spellings that may be to blame. Large integers and `12e3` are numbers only in some company.
_SUSPECTS = (
    _NO_NUMBERS,
    _NO_NUMBERS | Spelling.BARE_EXPONENT,
    _NO_NUMBERS | Spelling.LONG_INTEGER | Spelling.BARE_EXPONENT,
    ~(Spelling.INTEGER | Spelling.LONG_INTEGER),
)
# Cells are few if they are at most so many, or if there are so many numbers for each.
_FEW_CELLS, _NUMBERS_FOR_EACH = 3, 10
_MOST_NAMED = 8


class _Finding(NamedTuple):
    name: str
    dtype: str  # that the other cells have
    numbers: int
    odd: int
    first: SampledCell


def warn_of_odd_cells(columns: dict[str, ColumnSurvey]) -> None:
    """Logs one warning for all the columns that have such cells."""
    findings = [found for item in columns.items() if (found := _examine(*item))]
    if findings:
        name, *_, first = findings[0]
        warn_once(first.path, first.line, _describe(findings), name, first.text)


def _examine(name: str, column: ColumnSurvey) -> _Finding | None:
    found = column.spellings
    if dtype_for(found) != STRING or column.count(Spelling.TEXT) > column.count(~Spelling.TEXT):
        return None
    to_blame = [each for each in _SUSPECTS if dtype_for(found & ~each) != STRING]
    if not to_blame:
        return None
    suspects = min(to_blame, key=column.count)
    odd, numbers = column.count(suspects), column.count(~(suspects | Spelling.EMPTY))
    first = column.first(suspects)
    is_few = (odd <= _FEW_CELLS and odd < numbers) or odd * _NUMBERS_FOR_EACH <= numbers
    are_gaps = first.spelling == Spelling.TEXT and means_no_value(first.text) and odd <= numbers
    if not (is_few or are_gaps) or _are_codes(column, first):
        return None
    return _Finding(name, dtype_for(found & ~suspects).name, numbers, odd, first)


def _are_codes(column: ColumnSurvey, first: SampledCell) -> bool:
    """Whether the cells are digits of one length, as zip codes are, so that bytes are right."""
    if column.spellings & ~Spelling.EMPTY != Spelling.CODE | Spelling.INTEGER:
        return False
    return {len(cell.strip()) for cell in column.top_cells()} <= {0, len(first.text.strip())}


def _describe(findings: Sequence[_Finding]) -> str:
    name, dtype, numbers, odd, first = findings[0]
    problem = (
        f"column {name!r} is read as bytes because of {odd} cell(s) such as {show(first.text)}, "
        f"beside {numbers} numbers in the sample. To keep bytes, pass dtypes={{{name!r}: 'string'}}"
        f". For numbers, pass dtypes={{{name!r}: {dtype!r}}}, and drop the rows that do not fit by "
        "ignore_errors()"
    )
    if first.spelling == Spelling.TEXT:
        problem += f" or, if that stands for a missing value, pass na_value={show(first.text)}"
    if others := [finding.name for finding in findings[1:]]:
        more = f" and {len(others) - _MOST_NAMED} more" * (len(others) > _MOST_NAMED)
        problem += f". The same goes for {others[:_MOST_NAMED]}{more}"
    return problem
