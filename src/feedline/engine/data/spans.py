"""Columns of parsed strings that still lie in their records.

A parser makes them only for the fields that a later `map_fields` reads: see `engine.lower.spans`.
Each pairs the strings, end to end, with a *frame*: the same rows with a placeholder for each
string. So slicing and stacking are the frame's, and a step puts its results where the placeholders
are.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline._kernels import ByteStrings, SpanArray
from feedline.engine.data.columns import Column, Dense, Lists, Objects, Strings
from feedline.spec.arrays import object_array
from feedline.spec.dtypes import Array, Indices
from feedline.spec.lists import ListStyle
from feedline.spec.values import splits_of, with_flat_values


def placeholders(shape: tuple[int, ...]) -> Array:
    return np.empty(shape, np.uint8)


class Spans(Column):
    """Rows that are each a string, an array of strings, or a list of them."""

    __slots__ = ("frame", "strings")

    def __init__(self, strings: ByteStrings, frame: Dense | Lists) -> None:
        self.strings = strings
        self.frame = frame

    @staticmethod
    def of_scalars(strings: ByteStrings) -> Spans:
        return Spans(strings, Dense(placeholders((len(strings),))))

    @staticmethod
    def of_array(parsed: SpanArray) -> Spans:
        return Spans(parsed.strings, Dense(placeholders(parsed.shape)))

    @staticmethod
    def of_lists(parsed: SpanArray, splits: Indices, style: ListStyle) -> Spans:
        return Spans(parsed.strings, Lists(placeholders(parsed.shape), splits, style))

    def filled(self, values: Array) -> Dense | Lists:
        """The column that has one of `values`, a vector, in the place of each string."""
        frame, values = self.frame, values.reshape(self._placeholders.shape)
        return (
            Dense(values) if isinstance(frame, Dense) else Lists(values, frame.splits, frame.style)
        )

    def nbytes(self) -> int:
        return Strings(self.strings).nbytes() + self.frame.nbytes()

    def slice(self, start: int, stop: int) -> Spans:
        return Spans(self.strings_in(start, stop), self.frame.slice(start, stop))

    def strings_in(self, start: int, stop: int) -> ByteStrings:
        """The strings of these rows."""
        if isinstance(frame := self.frame, Lists):
            start, stop = frame.splits.item(start), frame.splits.item(stop)
        if stop - start == len(self._placeholders):
            return self.strings
        return self.strings.slice(start * self._width, stop * self._width)

    def take(self, indices: Indices) -> Spans:
        places = indices
        if not self._has_one_string_each:
            taken = self.filled(np.arange(len(self.strings))).take(indices)
            places = (taken.array if isinstance(taken, Dense) else taken.values).reshape(-1)
        return Spans(self.strings.take(places), self.frame.take(indices))

    def joins(self, other: Column) -> bool:
        return type(other) is Spans and self.frame.joins(other.frame)

    def concatenate(self, others: Sequence[Spans]) -> Spans:
        frames: list[Any] = [other.frame for other in others]
        strings = ByteStrings.join([self.strings, *[other.strings for other in others]])
        return Spans(strings, self.frame.concatenate(frames))

    def rows(self) -> list[Any]:
        return self.filled(self.strings.to_array()).rows()

    def stack(self, start: int, stop: int) -> Any:
        part = self.slice(start, stop)
        return part.filled(part.strings.to_array()).stack(0, stop - start)

    def compacted(self) -> Spans:
        return Spans(self.strings.compacted(), self.frame)

    def pack(self) -> Array | ByteStrings:
        if self._has_one_string_each:
            return self.strings
        frame = self.frame
        bounds = frame.splits if isinstance(frame, Lists) else np.arange(len(frame.array) + 1)
        pairs = itertools.pairwise((bounds * self._width).tolist())
        return object_array([self.strings.slice(*pair).compacted() for pair in pairs])

    def unpack(self, packed: Any) -> Spans:
        inner, frame = self._placeholders.shape[1:], self.frame
        strings = packed if self._has_one_string_each else ByteStrings.join(packed.tolist())
        if isinstance(frame, Dense):
            return Spans(strings, Dense(placeholders((len(packed), *inner))))
        splits = splits_of([len(row) // max(self._width, 1) for row in packed])
        return Spans(strings, Lists(placeholders((splits[-1], *inner)), splits, frame.style))

    @property
    def _placeholders(self) -> Array:
        return self.frame.array if isinstance(self.frame, Dense) else self.frame.values

    @property
    def _width(self) -> int:
        """How many strings there are in a dense row, or in one step of a list."""
        return math.prod(self._placeholders.shape[1:])

    @property
    def _has_one_string_each(self) -> bool:
        return isinstance(self.frame, Dense) and self._width == 1


class SpanBatch(NamedTuple):
    """One batch of a field. Its frame is an array, a SparseTensor or a RaggedTensor."""

    strings: ByteStrings
    frame: Any

    def filled(self, values: Array) -> Any:
        """The batch that has one of `values`, a vector, in the place of each string."""
        return with_flat_values(self.frame, values)


class SpanBatches(Objects):
    """A `SpanBatch` for each row, or None where the row has failed."""

    __slots__ = ()

    def nbytes(self) -> int:
        return sum(Strings(row.strings).nbytes() + row.frame.nbytes for row in self.items if row)

    def rows(self) -> list[Any]:
        return [row and row.filled(row.strings.to_array()) for row in self.items]

    def compacted(self) -> SpanBatches:
        rows = [row and SpanBatch(row.strings.compacted(), row.frame) for row in self.items]
        return SpanBatches(rows)

    def pack(self) -> Array:
        return object_array(self.compacted().items)
