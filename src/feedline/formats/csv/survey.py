"""How the cells of a column are spelled in a sample of rows, and the dtype that suits them."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from feedline import _kernels
from feedline._kernels import ByteStrings
from feedline.formats.csv.dialect import Spelling
from feedline.spec.dtypes import STRING, DType

if TYPE_CHECKING:
    from feedline._kernels import _Dialect

_INTEGERS = Spelling.INTEGER | Spelling.LONG_INTEGER
_TOP_ROWS = 64


def dtype_for(found: Spelling) -> DType:
    """The narrowest of int64, float64 and string that loses nothing of such cells."""
    kinds = found & ~Spelling.EMPTY
    if not kinds or kinds & (Spelling.TEXT | Spelling.CODE | Spelling.OTHER_POINT):
        return STRING
    if found in _INTEGERS:
        return np.dtype(np.int64)
    may_be_ids = Spelling.BARE_EXPONENT in kinds and Spelling.FRACTION not in kinds
    return STRING if may_be_ids or Spelling.LONG_INTEGER in kinds else np.dtype(np.float64)


class Sample(NamedTuple):
    """The first rows of one file."""

    path: str
    records: ByteStrings
    dialect: _Dialect

    def cells(self, row: int) -> list[bytes]:
        [record] = self.records.slice(row, row + 1).to_array()
        return _kernels.split_csv(record, self.dialect) or []


class SampledCell(NamedTuple):
    path: str
    line: int
    text: bytes
    spelling: Spelling


class ColumnSurvey:
    """The spellings of one column's cells, over the samples of several files."""

    def __init__(self) -> None:
        self.spellings = Spelling(0)
        # For each file: its sample, the column's field there, and each spelling's count and row.
        self._files: list[tuple[Sample, int, dict[Spelling, tuple[int, int]]]] = []

    def add(self, sample: Sample, field: int, tally: list[tuple[int, int]]) -> None:
        """Takes what `survey_csv` found in one file."""
        found = {Spelling(1 << bit): each for bit, each in enumerate(tally) if each[0]}
        self.spellings |= sum(found)
        self._files.append((sample, field, found))

    def count(self, spellings: Spelling) -> int:
        return sum(
            count
            for *_, found in self._files
            for spelling, (count, _) in found.items()
            if spelling in spellings
        )

    def first(self, spellings: Spelling) -> SampledCell:
        """The first cell that has one of these spellings. There must be one."""
        number, row, spelling = min(
            (number, row, spelling)
            for number, (*_, found) in enumerate(self._files)
            for spelling, (_, row) in found.items()
            if spelling in spellings
        )
        sample, field, _ = self._files[number]
        _, lines, _ = sample.records.origin(row) or (b"", 0, True)
        return SampledCell(sample.path, lines + 1, sample.cells(row)[field], spelling)

    def top_cells(self) -> list[bytes]:
        """The column's cells in the first rows of each file."""
        return [
            cell
            for sample, field, _ in self._files
            for row in range(min(len(sample.records), _TOP_ROWS))
            for cell in sample.cells(row)[field : field + 1]
        ]
