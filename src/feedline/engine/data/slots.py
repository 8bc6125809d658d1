"""Numbered places that each hold an element for a long time, as a shuffle buffer's do."""

from typing import Any

import numpy as np

from feedline import _kernels
from feedline._kernels import ByteStrings, StringSlots
from feedline.engine.data.block import NO_FAILURES, Block, Failures, align, concatenate
from feedline.spec.dtypes import Array, Indices


class Slots:
    """Holds elements by column while the blocks are alike, and as objects once they differ."""

    def __init__(self) -> None:
        self.size = 0
        self._model = Block.of([])  # no rows, but the columns' kinds
        self._stores: list[Any] = []
        self._failures: dict[int, Exception] = {}

    def append(self, block: Block) -> None:
        """Puts each element in a new slot."""
        if self.size:
            block = self._make_alike(block)
        packed = [column.pack() for column in block.columns]
        if not self.size:
            self._model = block.take(np.empty(0, np.int64))
            self._stores = [
                StringSlots() if isinstance(rows, ByteStrings) else _RowSlots() for rows in packed
            ]
        for store, rows in zip(self._stores, packed, strict=True):
            store.append(rows)
        self._failures.update((self.size + at, error) for at, error in block.failures.items())
        self.size += len(block)

    def exchange(self, places: Indices, block: Block) -> Block:
        """For each i in turn, gives out the element in slot `places[i]` and puts element i in."""
        block = self._make_alike(block)
        outgoing = [
            store.exchange(places, column.pack())
            for store, column in zip(self._stores, block.columns, strict=True)
        ]
        return self._unpack(outgoing, len(places), self._exchange_failures(places, block.failures))

    def remove(self, places: Indices) -> Block:
        """Gives out the elements in these slots, which must not be used again."""
        outgoing = [store.remove(places) for store in self._stores]
        return self._unpack(outgoing, len(places), self._exchange_failures(places, NO_FAILURES))

    def _unpack(self, packed: list[Any], size: int, failures: Failures) -> Block:
        model = self._model
        columns = [kind.unpack(rows) for kind, rows in zip(model.columns, packed, strict=True)]
        return Block(columns, size, model.structure, failures)

    def _exchange_failures(self, places: Indices, incoming: Failures) -> Failures:
        held = self._failures
        if not held and not incoming:
            return NO_FAILURES
        outgoing = {}
        for at, place in enumerate(places.tolist()):
            if place in held:
                outgoing[at] = held.pop(place)
            if at in incoming:
                held[place] = incoming[at]
        return outgoing

    def _make_alike(self, block: Block) -> Block:
        if self._model.joins(block):
            return block
        if len(self._failures) < self.size and len(block.failures) < len(block):
            structure, by_leaf = align([self._model, block])
            aligned = Block([leaf[1] for leaf in by_leaf], len(block), structure, block.failures)
            if self._model.joins(aligned):
                return aligned
        size = self.size
        everything = concatenate([self.remove(np.arange(size)), block])
        self.size = 0
        self.append(everything.slice(0, size))
        return everything.slice(size, len(everything))


class _RowSlots:
    """`StringSlots` for the rows of an array."""

    def __init__(self) -> None:
        self._parts: list[Array] = []
        self._table: Array | None = None

    def append(self, rows: Array) -> None:
        self._parts.append(rows)

    def exchange(self, places: Indices, incoming: Array) -> Array:
        return _kernels.exchange_rows(self._whole(), places, incoming)

    def remove(self, places: Indices) -> Array:
        table = self._whole()
        rows = _kernels.take_rows(table, places)
        if table.dtype == object:
            table[places] = None
        return rows

    def _whole(self) -> Array:
        if self._parts or self._table is None:
            earlier = [] if self._table is None else [self._table]
            self._table = _kernels.concatenate_rows(earlier + self._parts)
            self._parts = []
        return self._table
