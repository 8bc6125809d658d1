"""`cache()`."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable
from dataclasses import field
from typing import Any

import numpy as np

from feedline import _kernels
from feedline.engine.data.block import Block, concatenate
from feedline.engine.data.columns import Column, Dense, Objects
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import NOT_STORED, Plan, node
from feedline.engine.plan.traits import Work
from feedline.ops.cache.cache import Cache, Contents, Filling
from feedline.ops.combine.chain import Concatenate
from feedline.sources.memory import Stored
from feedline.spec import nest
from feedline.tags import stored

# Small blocks are joined up to this size, so that reading them costs little Python.
_CHUNK_BYTES = 4 << 20


@stored("Memory")
class MemoryStore:
    """A cache's contents, which the datasets that derive from it share. A copy of it is empty."""

    contents: Contents | None = None

    def __deepcopy__(self, memo: Any) -> MemoryStore:
        return MemoryStore()


@node("MemoryCache")
class MemoryCache(Cache):
    memory: MemoryStore = field(default_factory=MemoryStore)

    def find(self, context: OpenContext) -> Contents | None:
        return self.memory.contents

    def new_filling(self, seeds: list[int]) -> Filling:
        return _MemoryFilling(self.memory, seeds)

    def store_key(self) -> Hashable:
        return self.memory

    def filled(self, context: OpenContext) -> Contents | None:
        return self.find(context) or self.fill(context, lambda _: None)


@node(NOT_STORED, work=Work.BOOKKEEPING)
class _Chunk(Stored):
    """Some of the contents. In `stats`, its time is the cache's."""


@node(NOT_STORED, work=Work.BOOKKEEPING)
class _Chunks(Concatenate):
    """All of the contents."""


class _MemoryFilling(Filling):
    def __init__(self, memory: MemoryStore, seeds: list[int]) -> None:
        self._memory = memory
        self._seeds = seeds
        self._chunks: list[Plan] = []
        self._blocks: list[Block] = []
        self._nbytes = 0

    def add(self, block: Block) -> None:
        kept = _copy_by_leaf(block.compacted())
        if self._blocks and (self._nbytes >= _CHUNK_BYTES or not kept.joins(self._blocks[0])):
            self._end_chunk()
        self._blocks.append(kept)
        self._nbytes += kept.nbytes()

    def commit(self) -> None:
        if self._blocks:
            self._end_chunk()
        self._memory.contents = Contents(_Chunks(tuple(self._chunks), None), self._seeds)

    def _end_chunk(self) -> None:
        self._chunks.append(_Chunk(concatenate(self._blocks), None))
        self._blocks, self._nbytes = [], 0


def _copy_by_leaf(block: Block) -> Block:
    """A copy, with a function's results in arrays where they are alike."""
    everything = np.arange(len(block))

    def copy(_: nest.Path, column: Column) -> Column:
        items = column.items if type(column) is Objects else []
        is_boxed = bool(items) and type(items[0]) is np.ndarray and not items[0].ndim
        if not is_boxed and (array := _kernels.stack_values(items)) is not None:
            return Dense(array)
        return Block([column], len(block)).copy_rows(everything).columns[0]

    if Objects in map(type, block.columns):
        with contextlib.suppress(ValueError):  # their nesting differs
            copied = Block.of_columns(nest.map_leaves(copy, block.columns_by_leaf()), len(block))
            if all(isinstance(column, Column) for column in copied.columns):
                return copied
    return block.copy_rows(everything)
