"""Warning of a row that was guessed to be a header or a title, but could well be data."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from feedline._kernels import CsvParser
from feedline.formats.csv.dialect import show
from feedline.formats.csv.layout import DroppedRow, Layout
from feedline.formats.csv.notices import warn_once
from feedline.formats.csv.schema import CsvSchema

if TYPE_CHECKING:
    from feedline._kernels import _Dialect

# Capitals and digits, as in K1A or SW1A 1AA.
_CODE = re.compile(rb"(?=.*\d)[A-Z\d -]+")


def warn_of_dropped_row(path: str, layout: Layout, schema: CsvSchema, dialect: _Dialect) -> None:
    """Logs the first such row of all the files that share `schema`."""
    if schema.logged or _spells_names(layout.header, schema.names):
        return
    for row in layout.dropped:
        if not any(map(bytes.strip, row.cells)) or not _fits(row, schema, dialect):
            continue
        is_title = row.line < layout.header_line
        kind, cure = "the header", "header=True"
        if is_title:
            kind, cure = "a title", f"skip_rows={layout.header_line - 1} and header=True"
        text = layout.delimiter.encode().join(row.cells)
        problem = (
            f"{show(text)} was taken for {kind} and dropped, but it fits the columns' types. If it "
            f"is data, pass header=False; if not, pass {cure}"
        )
        if (
            schema.logged.setdefault("dropped row", token := object()) is token
        ):  # in one thread only
            warn_once(path, row.line, problem, (schema.digest(), "dropped row"), text)
        return


def _spells_names(header: Sequence[bytes] | None, names: Sequence[str] | None) -> bool:
    """Whether a header repeats the names that the user gave, so that it is no guess."""
    cells = [cell.strip().decode(errors="replace").casefold() for cell in header or ()]
    known = [name.casefold() for name in names or ()]
    return bool(known) and (set(cells) <= set(known) or any(map(str.__eq__, cells, known)))


def _fits(row: DroppedRow, schema: CsvSchema, dialect: _Dialect) -> bool:
    """Whether a row passes for data.

    A column without a declared type takes any cell but a name above numbers, as `price` would be.
    """
    declared = {column.field for column in schema.columns if not column.is_inferred}
    codes = {field for field in row.labels - declared if _CODE.fullmatch(row.cells[field].strip())}
    if row.labels - declared - codes:
        return False
    # Had the row been kept, a code would have made its column one of strings.
    requests = [
        (column.field, column.dtype, column.is_inferred, column.filler)
        for column in schema.columns
        if column.field not in codes
    ]
    _, failures = CsvParser(dialect, requests, schema.width, schema.most_fields).parse(row.record)
    return not failures
