"""Cursors: the positions in a plan's output that an iteration moves."""

from abc import abstractmethod
from functools import cached_property
from typing import TypeAlias

import numpy as np

from feedline.engine.cursors.sizing import BlockSizer
from feedline.engine.data.block import Block, concatenate
from feedline.engine.state.marks import Mark
from feedline.spec.dtypes import Indices

# The wanted elements among those passed, if any, and how many were passed.
Picked: TypeAlias = tuple[Block | None, int]


class Cursor:
    """A position in a plan's output. One thread uses it at a time.

    Subclasses write `read`, `skip`, `mark` and `close`; most start from `UnaryCursor` or
    `BufferedCursor`. A failed element fills a position like any other. If a method raises, the
    cursor is closed and never used again; the iterator opens a new one from its last mark.
    """

    @abstractmethod
    def read(self, n: int) -> Block | None:
        """The next 1 to `n` elements, or None at the end and ever after."""

    @abstractmethod
    def skip(self, n: int) -> int:
        """Passes `n` elements, or fewer at the end, with as little work as it can."""

    def pick(self, positions: Indices) -> Picked:
        """Passes some elements, and returns those among them at the rising `positions`.

        Positions count from the cursor. It passes none only at the end, and none after the last
        position. Override this where many scattered elements can be had in one call.
        """
        gap = int(positions[0])
        passed = self.skip(gap) if gap else 0
        if passed < gap:
            return None, passed
        adjacent = np.searchsorted(positions - np.arange(len(positions)), gap, side="right")
        block = self.read(int(adjacent))
        return block, passed + len(block or ())

    @abstractmethod
    def mark(self) -> Mark:
        """Where the cursor stands, as a value from which its node opens an equal cursor."""

    @abstractmethod
    def close(self) -> None:
        """Closes files and tells threads to end. It may be called twice."""


class ReadingCursor(Cursor):
    """The base of the cursors that cannot know what they pass without reading it.

    Subclasses get `skip` and `pick`, which call their `read`.
    """

    @cached_property
    def _skip_sizer(self) -> BlockSizer:
        return BlockSizer()

    def skip(self, n: int) -> int:
        passed = 0
        while passed < n and (block := self._skip_sizer.read(self.read, n - passed)[0]):
            passed += len(block)
        return passed

    def pick(self, positions: Indices) -> Picked:
        return pick_from(self._skip_sizer.read(self.read, int(positions[-1]) + 1)[0], positions)


def read_fully(cursor: Cursor, n: int) -> list[Block]:
    """The next `n` elements, or fewer at the end."""
    parts = []
    while n and (block := cursor.read(n)):
        parts.append(block)
        n -= len(block)
    return parts


def pick_fully(cursor: Cursor, positions: Indices, count: int) -> Picked:
    """Like `pick`, but passes `count` elements unless the cursor ends."""
    positions = positions[positions < count]
    blocks, passed = [], 0
    while len(positions):
        block, step = cursor.pick(positions - passed)
        if not step:
            break
        passed += step
        if block:
            blocks.append(block)
            positions = positions[len(block) :]
    else:
        passed += cursor.skip(count - passed) if passed < count else 0
    return (concatenate(blocks) if blocks else None), passed


def pick_from(block: Block | None, positions: Indices) -> Picked:
    """What `pick` returns when it has read `block`."""
    if block is None:
        return None, 0
    wanted = positions[: np.searchsorted(positions, len(block))]
    return (block.take(wanted) if len(wanted) else None), len(block)
