"""Data that a source holds in memory, and the column that refers to it by index."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline import _kernels
from feedline.engine.columns import Column, Dense, Lists, Objects
from feedline.spec.dtypes import Array, Indices
from feedline.spec.values import RaggedTensor, SparseTensor


class Table(ABC):
    """A source's rows, which users get only copies of."""

    row_bytes: int

    @abstractmethod
    def copy_rows(self, indices: Indices) -> Column: ...


class ArrayTable(Table):
    def __init__(self, array: Array) -> None:
        self._array = array
        self.row_bytes = _kernels.estimate_bytes(array) // max(len(array), 1)

    def copy_rows(self, indices: Indices) -> Column:
        if self._array.flags.c_contiguous:
            return Dense(_kernels.take_rows(self._array, indices))
        return Dense(np.ascontiguousarray(self._array[indices]))


class ListTable(Table):
    def __init__(self, lists: Lists) -> None:
        self._lists = lists
        self.row_bytes = lists.nbytes() // len(lists.splits)

    def copy_rows(self, indices: Indices) -> Column:
        return self._lists.take(indices)


class ObjectTable(Table):
    def __init__(self, items: list[Any]) -> None:
        self._items = items
        self.row_bytes = _kernels.estimate_bytes(items) // max(len(items), 1)

    def copy_rows(self, indices: Indices) -> Column:
        items = [self._items[index] for index in indices.tolist()]
        mutable = (np.ndarray, SparseTensor, RaggedTensor, list, dict, tuple, set, bytearray)
        return Objects([copy.deepcopy(x) if isinstance(x, mutable) else x for x in items])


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

    def rows(self) -> list[Any]:
        return self.loaded().rows()

    def pack(self) -> Array:
        return self.indices

    def unpack(self, packed: Array) -> Selection:
        return Selection(self.table, packed)
