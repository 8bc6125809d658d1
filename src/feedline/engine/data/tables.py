"""Data that a source holds in memory, and the column that refers to it by index."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline import _kernels
from feedline.engine.data.columns import Allocate, Column, Dense, Lists, Objects
from feedline.spec.copies import copy_element
from feedline.spec.dtypes import Array, Indices
from feedline.spec.specs import RaggedTensorSpec, TensorSpec
from feedline.spec.values import RaggedTensor


class Table(ABC):
    """The base of the in-memory data of a source, whose rows users get only copies of.

    Subclasses set `row_bytes` and write `copy_rows` and `spec`. A `Selection` can then refer to
    their rows by index.
    """

    row_bytes: int

    @abstractmethod
    def copy_rows(self, indices: Indices) -> Column: ...

    def gathered(self, indices: Indices, allocate: Allocate) -> Column:
        """`copy_rows`, into memory from `allocate` where they make one array."""
        return self.copy_rows(indices)

    def contiguous(self) -> Array | None:
        """All the rows, if they are one contiguous array. The caller must only read it."""
        return None

    @abstractmethod
    def spec(self) -> Any:
        """A row's spec, or None if only looking at them all can tell."""


class ArrayTable(Table):
    def __init__(self, array: Array) -> None:
        self._array = array
        self.row_bytes = _kernels.estimate_bytes(array) // max(len(array), 1)

    def copy_rows(self, indices: Indices) -> Column:
        if self._array.flags.c_contiguous:
            return Dense(_kernels.take_rows(self._array, indices))
        return Dense(np.ascontiguousarray(self._array[indices]))

    def gathered(self, indices: Indices, allocate: Allocate) -> Column:
        array = self._array
        if not array.flags.c_contiguous or array.dtype.hasobject:
            return self.copy_rows(indices)
        out = allocate((len(indices), *array.shape[1:]), array.dtype)
        return Dense(_kernels.take_rows(array, indices, out))

    def contiguous(self) -> Array | None:
        array = self._array
        is_plain = array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
        return array if is_plain else None

    def spec(self) -> Any:
        return TensorSpec(self._array.shape[1:], self._array.dtype)


class ListTable(Table):
    """The rows of a RaggedTensor of one level."""

    def __init__(self, ragged: RaggedTensor) -> None:
        self._lists = lists = Lists.of(copy_element(ragged))
        self._splits_dtype = ragged.row_splits.dtype
        self.row_bytes = lists.nbytes() // len(lists.splits)

    @property
    def ragged(self) -> RaggedTensor:
        return RaggedTensor(self._lists.values, self._lists.splits.astype(self._splits_dtype))

    def copy_rows(self, indices: Indices) -> Column:
        return self._lists.take(indices)

    def spec(self) -> Any:
        values = self._lists.values
        return RaggedTensorSpec((None, *values.shape[1:]), values.dtype, 0, self._splits_dtype)


class ObjectTable(Table):
    def __init__(self, items: list[Any], spec: Any = None) -> None:
        self.items = items
        self._spec = spec
        self.row_bytes = _kernels.estimate_bytes(items) // max(len(items), 1)

    def copy_rows(self, indices: Indices) -> Column:
        return Objects([copy_element(self.items[index]) for index in indices.tolist()])

    def spec(self) -> Any:
        return self._spec


class Selection(Column):
    """Rows of a table by index. Shuffling moves the indices; data is copied once, at the end."""

    __slots__ = ("indices", "table")

    def __init__(self, table: Table, indices: Indices) -> None:
        self.table = table
        self.indices = indices

    def nbytes(self) -> int:
        return self.table.row_bytes * len(self.indices)

    def slice(self, start: int, stop: int) -> Selection:
        return Selection(self.table, self.indices[start:stop])

    def take(self, indices: Indices) -> Selection:
        return Selection(self.table, _kernels.take_rows(self.indices, indices))

    def joins(self, other: Column) -> bool:
        return type(other) is Selection and other.table is self.table

    def concatenate(self, others: Sequence[Selection]) -> Selection:
        parts = [self.indices, *[other.indices for other in others]]
        return Selection(self.table, _kernels.concatenate_rows(parts))

    def loaded(self) -> Column:
        return self.table.copy_rows(self.indices)

    def gathered(self, allocate: Allocate) -> Column:
        return self.table.gathered(self.indices, allocate)

    def rows(self) -> list[Any]:
        return self.loaded().rows()

    def pack(self) -> Array:
        return self.indices

    def unpack(self, packed: Array) -> Selection:
        return Selection(self.table, packed)
