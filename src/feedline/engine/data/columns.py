"""Columns: one leaf of consecutive elements, stored together."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from feedline import _kernels
from feedline._kernels import ByteStrings, estimate_bytes
from feedline.spec.arrays import object_array
from feedline.spec.dtypes import Array, DType, Indices
from feedline.spec.lists import ListStyle, RaggedStyle
from feedline.spec.stack import stack
from feedline.spec.values import RaggedTensor, splits_of

# From a shape and a dtype to an array, or to None for one from the usual memory.
Allocate: TypeAlias = Callable[[tuple[int, ...], DType], Array | None]

_STRING_OVERHEAD = estimate_bytes(b"")


class Column(ABC):
    """The base of the ways to store one leaf of a block's elements.

    Subclasses write `nbytes`, `slice`, `take`, `concatenate`, `rows`, `pack` and `unpack`. They get
    defaults for the rest, which suit a column that puts off no work and shares no memory.
    """

    __slots__ = ()

    @abstractmethod
    def nbytes(self) -> int:
        """About how much memory the rows take."""

    @abstractmethod
    def slice(self, start: int, stop: int) -> Column: ...

    @abstractmethod
    def take(self, indices: Indices) -> Column: ...

    def joins(self, other: Column) -> bool:
        """Whether `other` can be concatenated to this."""
        return type(other) is type(self)

    @abstractmethod
    def concatenate(self, others: Sequence[Self]) -> Column: ...

    @abstractmethod
    def rows(self) -> list[Any]:
        """The leaves, as a user gets them."""

    def views(self) -> list[Any]:
        """The leaves, for a function that only looks at them. They may pin the whole column."""
        return self.rows()

    def loaded(self) -> Column:
        """The same rows, with any copying that was put off done."""
        return self

    def gathered(self, allocate: Allocate) -> Column:
        """`loaded`, with rows that lie apart copied straight into an array from `allocate`."""
        return self.loaded()

    def compacted(self) -> Column:
        """The same rows, not pinning much more memory than they take."""
        return self

    def stack(self, start: int, stop: int) -> Any:
        """These rows of a `loaded` column as one leaf of a batch."""
        return stack(self.slice(start, stop).rows())

    @abstractmethod
    def pack(self) -> Array | ByteStrings:
        """The rows in a form that slots can hold, and that pins no other rows' memory."""

    @abstractmethod
    def unpack(self, packed: Any) -> Column:
        """The column, of this one's kind, that `pack` turned into `packed`."""


class Dense(Column):
    """A contiguous array whose first axis runs over the rows."""

    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array = array

    def nbytes(self) -> int:
        return estimate_bytes(self.array)

    def slice(self, start: int, stop: int) -> Dense:
        return Dense(self.array[start:stop])

    def take(self, indices: Indices) -> Dense:
        return Dense(_kernels.take_rows(self.array, indices))

    def joins(self, other: Column) -> bool:
        return type(other) is Dense and _have_like_rows(self.array, other.array)

    def concatenate(self, others: Sequence[Dense]) -> Dense:
        return Dense(_kernels.concatenate_rows([self.array, *[other.array for other in others]]))

    def rows(self) -> list[Any]:
        return list(self.array)

    def stack(self, start: int, stop: int) -> Any:
        return self.array if stop - start == len(self.array) else self.array[start:stop]

    def pack(self) -> Array:
        return self.array

    def unpack(self, packed: Array) -> Dense:
        return Dense(packed)


class Objects(Column):
    """A column that is a list of any objects: the fallback where no other kind fits."""

    __slots__ = ("items",)

    def __init__(self, items: list[Any]) -> None:
        self.items = items

    def nbytes(self) -> int:
        return estimate_bytes(self.items)

    def slice(self, start: int, stop: int) -> Self:
        return type(self)(self.items[start:stop])

    def take(self, indices: Indices) -> Self:
        return type(self)([self.items[index] for index in indices.tolist()])

    def concatenate(self, others: Sequence[Objects]) -> Self:
        return type(self)(list(itertools.chain(self.items, *[other.items for other in others])))

    def rows(self) -> list[Any]:
        return self.items

    def gathered(self, allocate: Allocate) -> Column:
        first = self.items[0]
        if type(first) is not np.ndarray or first.dtype.hasobject:
            return self
        for item in self.items:
            is_plain = type(item) is np.ndarray and item.flags.c_contiguous
            if not (is_plain and item.shape == first.shape and item.dtype == first.dtype):
                return self
        out = allocate((len(self.items), *first.shape), first.dtype)
        return Dense(_kernels.concatenate_rows([item[None] for item in self.items], out))

    def compacted(self) -> Self:
        return type(self)(_kernels.unpinned(self.items))

    def pack(self) -> Array:
        return object_array(_kernels.unpinned(self.items))

    def unpack(self, packed: Array) -> Self:
        return type(self)(packed.tolist())


class Strings(Column):
    """Byte strings that become Python objects only if a user asks for them."""

    __slots__ = ("strings",)

    def __init__(self, strings: ByteStrings) -> None:
        self.strings = strings

    def nbytes(self) -> int:
        return self.strings.nbytes + _STRING_OVERHEAD * len(self.strings)

    def slice(self, start: int, stop: int) -> Strings:
        return Strings(self.strings.slice(start, stop))

    def take(self, indices: Indices) -> Strings:
        return Strings(self.strings.take(indices))

    def concatenate(self, others: Sequence[Strings]) -> Strings:
        return Strings(ByteStrings.join([self.strings, *[other.strings for other in others]]))

    def rows(self) -> list[Any]:
        rows: list[bytes] = self.strings.to_array().tolist()
        return rows

    def stack(self, start: int, stop: int) -> Array:
        return self.strings.slice(start, stop).to_array()

    def compacted(self) -> Strings:
        return Strings(self.strings.compacted())

    def pack(self) -> ByteStrings:
        return self.strings

    def unpack(self, packed: ByteStrings) -> Strings:
        return Strings(packed)


class StringBatches(Objects):
    """A `ByteStrings` for each row, so that records reach a parser after `batch` uncopied."""

    __slots__ = ()

    def nbytes(self) -> int:
        return sum(Strings(batch).nbytes() for batch in self.items)

    def rows(self) -> list[Any]:
        return [batch.to_array() for batch in self.items]

    def pack(self) -> Array:
        return object_array([batch.compacted() for batch in self.items])


class Lists(Column):
    """Rows of different lengths: row i is `values[splits[i]:splits[i + 1]]`."""

    __slots__ = ("splits", "style", "values")

    def __init__(self, values: Array, splits: Indices, style: ListStyle) -> None:
        self.values = values
        self.splits = splits
        self.style = style

    @staticmethod
    def of(ragged: RaggedTensor) -> Lists:
        """The rows of a RaggedTensor of one level."""
        splits = np.ascontiguousarray(ragged.row_splits, np.int64)
        values = np.ascontiguousarray(ragged.values)
        return Lists(values, splits, RaggedStyle(ragged.row_splits.dtype))

    def nbytes(self) -> int:
        return estimate_bytes(self.values) + self.splits.nbytes

    def slice(self, start: int, stop: int) -> Lists:
        if stop - start == len(self.splits) - 1:
            return self
        first, last = self.splits.item(start), self.splits.item(stop)
        splits = _kernels.shift_indices(self.splits[start : stop + 1], -first)
        return Lists(self.values[first:last], splits, self.style)

    def take(self, indices: Indices) -> Lists:
        return Lists(*_kernels.take_lists(self.values, self.splits, indices), self.style)

    def joins(self, other: Column) -> bool:
        return (
            type(other) is Lists
            and self.style == other.style
            and _have_like_rows(self.values, other.values)
        )

    def concatenate(self, others: Sequence[Lists]) -> Lists:
        splits, total = [self.splits], len(self.values)
        for other in others:
            splits.append(_kernels.shift_indices(other.splits[1:], total))
            total += len(other.values)
        values = _kernels.concatenate_rows([self.values, *[other.values for other in others]])
        return Lists(values, _kernels.concatenate_rows(splits), self.style)

    def rows(self) -> list[Any]:
        return list(map(self.style.single, self._copy_rows()))

    def views(self) -> list[Any]:
        return list(map(self.style.single, self._view_rows()))

    def stack(self, start: int, stop: int) -> Any:
        part = self.slice(start, stop)
        return self.style.batch(part.values, part.splits)

    def pack(self) -> Array | ByteStrings:
        if not (step_bytes := self._step_bytes):
            return object_array(self._copy_rows())
        return ByteStrings.of_lists(self.values.reshape(-1).view(np.uint8), self.splits, step_bytes)

    def unpack(self, packed: Array | ByteStrings) -> Lists:
        if isinstance(packed, ByteStrings):
            data, splits = packed.to_lists(self._step_bytes)
            values = data.view(self.values.dtype).reshape(-1, *self.values.shape[1:])
            return Lists(values, splits, self.style)
        rows = packed.tolist()
        values = _kernels.concatenate_rows([self.values[:0], *rows])
        return Lists(values, splits_of([len(row) for row in rows]), self.style)

    @property
    def _step_bytes(self) -> int:
        """The size of one of a list's items; 0 for objects, which cannot be moved as bytes."""
        values = self.values
        return 0 if values.dtype.hasobject else values.itemsize * math.prod(values.shape[1:])

    def _copy_rows(self) -> list[Array]:
        return [row.copy() for row in self._view_rows()]

    def _view_rows(self) -> list[Array]:
        values = self.values
        return [values[start:stop] for start, stop in itertools.pairwise(self.splits.tolist())]


def is_ragged(column: Column) -> bool:
    """Whether a column's rows look like arrays, but make a RaggedTensor when they are stacked."""
    return type(column) is Lists and isinstance(column.style, RaggedStyle)


def alike(columns: Sequence[Column]) -> Sequence[Column]:
    """The same rows in columns that join, changed as little as that takes."""
    if all(map(columns[0].joins, columns)):
        return columns
    loaded = [column.loaded() for column in columns]
    if all(map(loaded[0].joins, loaded)):
        return loaded
    return [Objects(column.rows()) for column in loaded]


def _have_like_rows(first: Array, second: Array) -> bool:
    return first.dtype == second.dtype and first.shape[1:] == second.shape[1:]
