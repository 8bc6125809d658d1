"""Sources in memory: `range` and `from_tensor_slices`."""

from __future__ import annotations

import builtins
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.engine.block import Block
from feedline.engine.columns import Column, Dense, Lists
from feedline.engine.indexed import IndexedCursor
from feedline.engine.marks import Mark
from feedline.engine.plan import Cursor, Plan, Run
from feedline.engine.tables import ArrayTable, ListTable, ObjectTable, Selection, Table
from feedline.spec import nest
from feedline.spec.arrays import to_array
from feedline.spec.dtypes import DType, Indices
from feedline.spec.lists import RaggedStyle
from feedline.spec.values import RaggedTensor, SparseTensor, rows_of


@dataclass(frozen=True, eq=False)
class Range(Plan):
    op = "range"

    numbers: builtins.range
    dtype: DType

    def __post_init__(self) -> None:
        if self.dtype.kind not in "iuf":
            raise TypeError(f"output_type must be a number type, not {self.dtype}")
        limits = np.iinfo(np.int64 if self.dtype.kind == "f" else self.dtype)
        for number in (*self.numbers[:1], *self.numbers[-1:]):
            if not limits.min <= number <= limits.max:
                raise ValueError(f"{number} does not fit {limits.dtype}")

    def open(self, run: Run, mark: Mark) -> Cursor:
        numbers = self.numbers
        length = max(0, -((numbers.start - numbers.stop) // numbers.step))  # len() can overflow
        return IndexedCursor(mark, length, self._make)

    def ordering(self) -> dict[str, Any]:
        return {"start": self.numbers.start, "stop": self.numbers.stop, "step": self.numbers.step}

    def _make(self, indices: Indices) -> Block:
        values: Any = indices
        if (self.numbers.start, self.numbers.step) != (0, 1):
            # Unsigned arithmetic wraps, so it is right whenever the result fits.
            start, step = self.numbers.start % (1 << 64), self.numbers.step % (1 << 64)
            values = indices.view(np.uint64) * np.uint64(step) + np.uint64(start)
            values = values if self.dtype.kind == "u" else values.view(np.int64)
        return Block([Dense(values.astype(self.dtype, copy=False))], len(indices))


@dataclass(frozen=True, eq=False)
class Slices(Plan):
    op = "from_tensor_slices"

    tables: tuple[Table, ...]
    structure: nest.Structure | None
    length: int

    @staticmethod
    def of(tensors: Any, name: str | None) -> Slices:
        leaves, structure = nest.flatten(tensors)
        if not leaves:
            raise ValueError(f"there is no array to slice in {tensors!r}")
        places = [nest.describe_path(path) for path in structure.paths()]
        tables: list[Table] = []
        lengths: list[int] = []
        for leaf, place in zip(leaves, places, strict=True):
            try:
                table, length = _to_table(leaf)
            except ValueError as error:
                raise ValueError(f"cannot slice {place}: {error}") from None
            if lengths and length != lengths[0]:
                raise ValueError(
                    f"all arrays must be equally long, but {places[0]} has {lengths[0]} "
                    f"rows and {place} has {length}"
                )
            tables.append(table)
            lengths.append(length)
        return Slices(tuple(tables), None if structure.is_leaf() else structure, length, name=name)

    def open(self, run: Run, mark: Mark) -> Cursor:
        row_bytes = sum(table.row_bytes for table in self.tables)
        return IndexedCursor(mark, self.length, self._make, row_bytes)

    def ordering(self) -> dict[str, Any]:
        return {"length": self.length}

    def _make(self, indices: Indices) -> Block:
        columns: list[Column] = [Selection(table, indices) for table in self.tables]
        return Block(columns, len(indices), self.structure)


def _to_table(leaf: Any) -> tuple[Table, int]:
    if isinstance(leaf, RaggedTensor) and isinstance(leaf.values, np.ndarray):
        style = RaggedStyle(leaf.row_splits.dtype)
        lists = Lists(leaf.values.copy(), leaf.row_splits.astype(np.int64), style)
        return ListTable(lists), len(leaf)
    if isinstance(leaf, RaggedTensor | SparseTensor):
        rows = rows_of(leaf)
        return ObjectTable(rows), len(rows)
    array = to_array(leaf)
    if not array.ndim:
        raise ValueError(f"a {type(leaf).__name__} has no rows; pass an array or a list")
    if array.dtype.hasobject and not all(isinstance(item, bytes | str) for item in array.flat):
        return ObjectTable(list(array.copy())), len(array)
    # Later changes to the caller's array must not change the dataset. One that is read-only or
    # mapped from a file is used where it lies, since it may be larger than memory.
    if array.flags.writeable and not isinstance(leaf, list | np.memmap):
        array = array.copy()
    return ArrayTable(array), len(array)
