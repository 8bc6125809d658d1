"""Blocks: consecutive elements, which cursors pass to each other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np

from feedline.engine.data.columns import Column, Lists, Objects, alike
from feedline.spec import nest
from feedline.spec.copies import copy_element
from feedline.spec.dtypes import Indices
from feedline.spec.nest import Structure
from feedline.spec.stack import require_same, stack

Failures: TypeAlias = Mapping[int, Exception]

NO_FAILURES: Failures = MappingProxyType({})
# Sources stop filling a block at about this size.
BLOCK_BYTES = 8 << 20


class Block:
    """Elements stored by column. Whoever reads a block from a cursor owns it.

    Attributes:
        columns: One for each leaf.
        structure: The nest around the leaves, or None if the one column holds whole elements.
        failures: The error at each failed position. The row there is filler, so that one bad
            record does not force its neighbours out of their columns.
    """

    __slots__ = ("_size", "columns", "failures", "structure")

    def __init__(
        self,
        columns: list[Column],
        size: int,
        structure: Structure | None = None,
        failures: Failures = NO_FAILURES,
    ) -> None:
        self.columns = columns
        self.structure = structure
        self.failures = failures
        self._size = size

    @staticmethod
    def of(elements: list[Any], failures: Failures = NO_FAILURES) -> Block:
        return Block([Objects(elements)], len(elements), None, failures)

    @staticmethod
    def of_columns(nested: Any, size: int, failures: Failures = NO_FAILURES) -> Block:
        """The block whose elements are nested like these columns."""
        if isinstance(nested, Column):
            return Block([nested], size, None, failures)
        columns, structure = nest.flatten(nested)
        return Block(columns, size, structure, failures)

    @staticmethod
    def of_outcomes(outcomes: list[Any]) -> Block:
        """The block in which each exception is a failure."""
        failures = {at: item for at, item in enumerate(outcomes) if isinstance(item, Exception)}
        for at in failures:
            outcomes[at] = None
        return Block.of(outcomes, failures)

    def __len__(self) -> int:
        return self._size

    def nbytes(self) -> int:
        return sum([column.nbytes() for column in self.columns])

    def sole_column(self) -> Column | None:
        """The column, if an element is not a nest of several."""
        return self.columns[0] if self.structure is None else None

    def nested_columns(self) -> Any:
        """The inverse of `of_columns`."""
        return self.columns[0] if self.structure is None else self.structure.unflatten(self.columns)

    def columns_by_leaf(self) -> Any:
        """Like `nested_columns`, but loaded, and with no nests inside a column.

        The block must have elements, and no failures. Raises ValueError if their nesting differs.
        """
        return nest.map_leaves(_split_nests, self.loaded().nested_columns())

    def first_failure(self) -> Exception | None:
        return self.failures[min(self.failures)] if self.failures else None

    def elements(self, views: bool = False) -> list[Any]:
        """The elements as a user gets them, with filler at the failed positions."""
        if self.structure is None:
            return self.columns[0].views() if views else self.columns[0].rows()
        leaves = [column.views() if views else column.rows() for column in self.columns]
        rows = zip(*leaves, strict=True) if leaves else [()] * self._size
        return list(map(self.structure.unflatten, rows))

    def stack(self, start: int, stop: int) -> Any:
        """These elements as one batch."""
        if self.structure is None:
            return self.columns[0].stack(start, stop)
        try:
            return self.structure.unflatten([column.stack(start, stop) for column in self.columns])
        except ValueError:
            if any(type(column) is Lists for column in self.columns):
                raise  # which names its feature
        # Whole elements fail too, but with the name of the leaf.
        return stack(self.slice(start, stop).elements())

    def slice(self, start: int, stop: int) -> Block:
        if stop - start == self._size:
            return self
        failures = self.failures and {
            at - start: error for at, error in self.failures.items() if start <= at < stop
        }
        columns = [column.slice(start, stop) for column in self.columns]
        return Block(columns, stop - start, self.structure, failures)

    def take(self, indices: Indices) -> Block:
        failures = self.failures and {
            at: self.failures[index]
            for at, index in enumerate(indices.tolist())
            if index in self.failures
        }
        columns = [column.take(indices) for column in self.columns]
        return Block(columns, len(indices), self.structure, failures)

    def copy_rows(self, indices: Indices) -> Block:
        """`take`, sharing nothing that can be changed in place."""
        taken = self.take(indices)
        for column in taken.columns:
            if isinstance(column, Objects):  # whose `take` alone copies nothing
                column.items = list(map(copy_element, column.items))
        return taken

    def is_nested_like(self, other: Block) -> bool:
        return self.structure is other.structure or self.structure == other.structure

    def joins(self, other: Block) -> bool:
        """Whether `other` stores its elements the same way, so that the columns can be joined."""
        return self.is_nested_like(other) and all(
            mine.joins(theirs) for mine, theirs in zip(self.columns, other.columns, strict=True)
        )

    def loaded(self) -> Block:
        columns = [column.loaded() for column in self.columns]
        return Block(columns, self._size, self.structure, self.failures)

    def compacted(self) -> Block:
        columns = [column.compacted() for column in self.columns]
        return Block(columns, self._size, self.structure, self.failures)

    def as_objects(self) -> Block:
        return Block.of(self.elements(), self.failures)


def concatenate(blocks: Sequence[Block]) -> Block:
    """Joins blocks into one. A leaf that they store in different ways becomes `Objects`."""
    if len(blocks) == 1:
        return blocks[0]
    model = next((block for block in blocks if len(block.failures) < len(block)), blocks[0])
    parts = [
        # Where all have failed, any filler will do.
        model.take(np.zeros(len(block), np.int64)) if len(block.failures) == len(block) else block
        for block in blocks
    ]
    failures: dict[int, Exception] = {}
    size = 0
    for block in blocks:
        if block.failures:
            failures.update((size + at, error) for at, error in block.failures.items())
        size += len(block)
    structure, by_leaf = align(parts)
    return Block([leaf[0].concatenate(leaf[1:]) for leaf in by_leaf], size, structure, failures)


def align(blocks: Sequence[Block]) -> tuple[Structure | None, list[Sequence[Column]]]:
    """A structure that suits all the blocks, and for each leaf their columns, ready to join."""
    if not all(map(blocks[0].is_nested_like, blocks)):
        blocks = [block.as_objects() for block in blocks]
    by_leaf = zip(*[block.columns for block in blocks], strict=True)
    return blocks[0].structure, [alike(leaf) for leaf in by_leaf]


def _split_nests(path: nest.Path, column: Column) -> Any:
    if type(column) is not Objects or not nest.is_nest(first := column.items[0]):
        return column
    require_same(column.items, nest.layout, "nesting", path)
    parts = [
        _split_nests((*path, key), Objects([item[key] for item in column.items]))
        for key in nest.keys_of(first)
    ]
    return nest.rebuild(first, parts)
