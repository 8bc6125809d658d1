"""The names and types of CSV files' columns, from a sample of their rows."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline import _kernels
from feedline._kernels import ByteStrings
from feedline.formats.csv.dialect import CsvOptions, Spelling, show
from feedline.formats.csv.header import Expected
from feedline.formats.csv.odd_cells import warn_of_odd_cells
from feedline.formats.csv.reader import CsvFile, CsvRows
from feedline.formats.csv.schema import (
    CsvColumn,
    CsvSchema,
    as_cell_dtype,
    as_list,
    check_one_selection,
)
from feedline.formats.csv.survey import ColumnSurvey, Sample, dtype_for
from feedline.formats.records.record_file import ReadOptions
from feedline.formats.records.text_reader import line_error
from feedline.io.paths import spread
from feedline.spec.arguments import integer
from feedline.spec.dtypes import STRING, DType

_SAMPLED_FILES = 8
_SAMPLED_BYTES = 4 << 20  # over all the sampled files


def infer_schema(
    paths: Sequence[str],
    options: ReadOptions,
    csv: CsvOptions,
    column_names: Any,
    dtypes: Any,
    select_cols: Any,
    exclude_cols: Any,
) -> CsvSchema:
    """Infers the columns' names and types. It reads no file if the arguments give them all."""
    if column_names is None:
        names, by_header = _find_names(paths, options.for_a_look(), csv)
    else:
        names, by_header = _check_names(column_names), False
    places = {name: field for field, name in enumerate(names)}
    fields = _select(places, select_cols, exclude_cols)
    given = _check_dtypes(dtypes, places, fields)
    as_text = tuple(CsvColumn(field, STRING, b"") for field in fields)
    schema = CsvSchema(as_text, len(names), names=names, is_named_by_header=by_header)
    found = _survey(paths, options, csv, schema) if len(given) < len(fields) else {}
    guessed = {names[field]: found[field] for field in fields if field not in given}
    if csv.decimal is None:
        for name, column in guessed.items():
            _refuse_commas(column, name)
    warn_of_odd_cells(guessed)
    columns = []
    for field in fields:
        dtype = given[field] if field in given else dtype_for(found[field].spellings)
        filler = np.array(np.nan, dtype).tobytes() if dtype.kind == "f" else None
        columns.append(
            CsvColumn(field, dtype, b"" if dtype == STRING else filler, field not in given)
        )
    return replace(schema, columns=tuple(columns))


def _find_names(
    paths: Sequence[str], options: ReadOptions, csv: CsvOptions
) -> tuple[tuple[str, ...], bool]:
    """The first file's names, and whether a header gave them."""
    for path in _required(paths):
        rows = CsvRows(path, options, {}, csv, Expected(needs_names=True))
        with contextlib.closing(rows):
            if (layout := rows.layout) and (layout.width or layout.header is not None):
                return rows.header_names(layout), layout.header is not None
            scan = rows.scan(1, None, 1)
            if scan.errors:
                raise scan.errors[0]
            if origin := scan.passed and scan.records.origin(0):
                raise rows.quote_error(origin[1] + 1, _kernels.CsvFault.STRAY_QUOTE)
    raise ValueError(
        f"{paths[0]!r} is empty, so its columns are unknown; pass column_names= or record_defaults="
    )


def _survey(
    paths: Sequence[str], options: ReadOptions, csv: CsvOptions, schema: CsvSchema
) -> dict[int, ColumnSurvey]:
    """How the cells of each column are spelled. Damage is left to be raised at its place."""
    found = {column.field: ColumnSurvey() for column in schema.columns}
    sampled = spread(_required(paths), _SAMPLED_FILES)
    share = _SAMPLED_BYTES // len(sampled)
    for path in sampled:
        file = CsvFile(path, options.for_a_look(share), {}, csv, schema, has_final_types=False)
        with contextlib.closing(file):
            # Less than the file's share is scanned, so that one request is enough.
            records = file.scan(sys.maxsize, None, share * 3 // 4).records
            if csv.encoding is None:
                _check_utf8(file, records)
            sample = Sample(file.path, records, file.dialect)
            tallies = _kernels.survey_csv(records, file.dialect, file.width)
            for column, place in zip(found.values(), file.fields, strict=True):
                column.add(sample, place, tallies[place])
    return found


def _check_utf8(file: CsvFile, records: ByteStrings) -> None:
    if (row := records.find_invalid_utf8()) is not None and (origin := records.origin(row)):
        record = records.slice(row, row + 1).to_array()[0]
        cells = _kernels.split_csv(record, file.dialect) or [record]
        cell = next((c for c in cells if c.decode(errors="ignore").encode() != c), record)
        raise file.encoding_error(origin[1] + 1, cell)


def _refuse_commas(column: ColumnSurvey, name: str) -> None:
    found = column.spellings
    if found & Spelling.OTHER_POINT and not found & (Spelling.TEXT | Spelling.CODE):
        cell = column.first(Spelling.OTHER_POINT)
        problem = (
            f"column {name!r} holds {show(cell.text)}, in which the comma may be a decimal "
            "point, or may group digits. For a decimal comma pass decimal=','; to keep the "
            f"text, pass dtypes={{{name!r}: 'string'}}"
        )
        raise line_error(cell.path, cell.line, problem, name)


def _required(paths: Sequence[str]) -> Sequence[str]:
    if not paths:
        raise ValueError(
            "no file is known yet to find the columns from. Give the paths themselves, or "
            "record_defaults=, or both column_names= and dtypes="
        )
    return paths


def _check_names(column_names: Any) -> tuple[str, ...]:
    names = tuple(as_list(column_names, "column_names"))
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"column_names must be strings, not {list(names)}")
    if not names or len(set(names)) < len(names):
        raise ValueError(f"column_names must name each column once, but is {list(names)}")
    return tuple(map(str, names))


def _select(names: Mapping[str, int], select_cols: Any, exclude_cols: Any) -> list[int]:
    check_one_selection(select_cols, exclude_cols)
    if select_cols is None:
        listed = [] if exclude_cols is None else as_list(exclude_cols, "exclude_cols")
        excluded = {_field_of(column, names, "exclude_cols") for column in listed}
        fields = [field for field in range(len(names)) if field not in excluded]
    else:
        listed = as_list(select_cols, "select_cols")
        fields = [_field_of(column, names, "select_cols") for column in listed]
    if not fields or len(set(fields)) < len(fields):
        raise ValueError(f"the selection {listed} must leave a column, and name none twice")
    return fields


def _check_dtypes(dtypes: Any, names: Mapping[str, int], fields: list[int]) -> dict[int, DType]:
    if isinstance(dtypes, Mapping):
        given = {_field_of(key, names, "dtypes"): as_cell_dtype(dtypes[key]) for key in dtypes}
        return {field: given[field] for field in fields if field in given}
    if not isinstance(dtypes, list | tuple):
        return {} if dtypes is None else dict.fromkeys(fields, as_cell_dtype(dtypes))
    if len(dtypes) != len(fields):
        raise ValueError(f"dtypes has {len(dtypes)} entries for {len(fields)} columns")
    return dict(zip(fields, map(as_cell_dtype, dtypes), strict=True))


def _field_of(column: Any, names: Mapping[str, int], what: str) -> int:
    if not isinstance(column, str):
        if (field := integer(column, f"a column in {what}", 0)) >= len(names):
            raise ValueError(f"{what} has {field}, but there are only {len(names)} columns")
        return field
    if column not in names:
        import difflib  # slow to import

        nearest = difflib.get_close_matches(column, names, 10, 0)
        raise ValueError(f"{what} has {column!r}, which is no column; the nearest are {nearest}")
    return names[column]
