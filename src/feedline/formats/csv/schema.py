"""The columns to read from CSV files."""

from __future__ import annotations

import itertools
import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from feedline import _kernels
from feedline.formats.csv.header import Expected
from feedline.spec.arguments import checking, integer
from feedline.spec.arrays import to_array
from feedline.spec.dtypes import STRING, DType, as_dtype, dtype_name
from feedline.spec.specs import TensorSpec

_DTYPE_NAMES = {
    "string",
    "bool",
    "float32",
    "float64",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}


class CsvColumn(NamedTuple):
    field: int
    dtype: DType
    filler: bytes | None  # what an empty cell becomes; None makes it an error
    is_inferred: bool = False


@dataclass(frozen=True)
class CsvSchema:
    columns: tuple[CsvColumn, ...]
    width: int
    allows_more_fields: bool = False
    # The name of every field. With names an element is a dict, and without them a tuple.
    names: tuple[str, ...] | None = None
    # Whether the names came from a header, so that other files' headers say where each column is.
    is_named_by_header: bool = False

    @property
    def most_fields(self) -> int:
        return sys.maxsize if self.allows_more_fields else self.width

    @cached_property
    def logged(self) -> dict[str, object]:
        """The warnings given about the files that share this schema. It is not stored."""
        return {}

    def expected(self) -> Expected:
        if self.names is not None:
            by_header = self.is_named_by_header
            width = None if by_header else self.width
            return Expected(width, names=frozenset(self.names), needs_names=by_header)
        numeric = frozenset(column.field for column in self.columns if column.dtype != STRING)
        return Expected(None if self.allows_more_fields else self.width, numeric, is_typed=True)

    def nest(self, leaves: Sequence[Any]) -> Any:
        """Builds an element from one leaf for each column."""
        if (names := self.names) is None:
            return tuple(leaves)
        return {
            names[column.field]: leaf for column, leaf in zip(self.columns, leaves, strict=True)
        }

    def digest(self) -> int:
        """Returns a checksum of the selected fields and the names."""
        fields = [column.field for column in self.columns]
        return _kernels.crc32c(json.dumps([fields, self.names]).encode()) >> 1

    def spec(self) -> Any:
        return self.nest([TensorSpec((), column.dtype) for column in self.columns])


def as_cell_dtype(value: Any) -> DType:
    dtype = as_dtype(value)
    if dtype_name(dtype) not in _DTYPE_NAMES or not dtype.isnative:
        raise TypeError(
            f"a column holds integers, float32, float64, bool or strings, not {dtype_name(dtype)}"
        )
    return dtype


def as_list(values: Any, what: str) -> list[Any]:
    if isinstance(values, str | bytes | dict) or not isinstance(values, Iterable):
        raise TypeError(f"{what} must be a list, not {values!r}")
    return list(values)


def check_one_selection(select_cols: Any, exclude_cols: Any) -> None:
    if select_cols is not None and exclude_cols is not None:
        raise ValueError("give select_cols or exclude_cols, not both")


def schema_of_defaults(record_defaults: Any, select_cols: Any, exclude_cols: Any) -> CsvSchema:
    defaults = as_list(record_defaults, "record_defaults")
    if not defaults:
        raise ValueError("record_defaults is empty; give one for each column, or None")
    selected, excluded = _rising(select_cols, "select_cols"), _rising(exclude_cols, "exclude_cols")
    check_one_selection(selected or None, excluded or None)
    if selected and len(selected) != len(defaults):
        raise ValueError(
            f"select_cols has {len(selected)} columns, but record_defaults has {len(defaults)}"
        )
    width = selected[-1] + 1 if selected else len(defaults) + len(excluded)
    if excluded and excluded[-1] >= width:
        raise ValueError(f"exclude_cols has {excluded[-1]}, but a row has only {width} fields")
    fields = selected or sorted(set(range(width)) - set(excluded))
    columns = []
    for at, (field, default) in enumerate(zip(fields, defaults, strict=True)):
        with checking(f"record_defaults[{at}]"):
            columns.append(CsvColumn(field, *_read_default(default)))
    return CsvSchema(tuple(columns), width, allows_more_fields=bool(selected))


def _rising(indices: Any, what: str) -> list[int]:
    given = [] if indices is None else as_list(indices, what)
    numbers = [integer(index, f"with record_defaults, each of {what}", 0) for index in given]
    if any(left >= right for left, right in itertools.pairwise(numbers)):
        raise ValueError(f"{what} must increase strictly, but is {numbers}")
    return numbers


def _read_default(default: Any) -> tuple[DType, bytes | None]:
    is_dtype = isinstance(default, type | np.dtype) or type(default).__name__.lower().endswith(
        "dtype"
    )
    if is_dtype or (isinstance(default, str) and default in _DTYPE_NAMES):
        return as_cell_dtype(default), None
    array = to_array(default)
    if array.size > 1 or array.ndim > 1:
        raise ValueError(f"expected one value or none, not {default!r}")
    dtype = as_cell_dtype(array.dtype)
    if not array.size:
        return dtype, None
    if dtype != STRING:
        return dtype, array.tobytes()
    if not isinstance(value := array.item(), str | bytes):
        raise TypeError(f"expected a number, a string or a dtype, not {default!r}")
    return dtype, value.encode() if isinstance(value, str) else value
