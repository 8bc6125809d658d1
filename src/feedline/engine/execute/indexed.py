"""Plans that can make any of their elements from an index."""

import numpy as np

from feedline.engine.cursors.cursor import Cursor, Picked
from feedline.engine.data.block import BLOCK_BYTES, Block
from feedline.engine.plan.capabilities import RandomAccess, Rows
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import Source, node
from feedline.engine.state.marks import Mark
from feedline.spec.dtypes import Indices

# The length of an endless plan's rows.
ENDLESS = 1 << 62


@node()
class Indexed(Source, RandomAccess):
    """The base of the sources that make any element from its index.

    Subclasses write `rows` and `ordering`. They get a cursor that skips at no cost, marks, and
    `global_shuffle`.
    """

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return IndexedCursor(self.rows(context), mark)


class IndexedCursor(Cursor):
    """Reads `Rows` in order. Its mark is an index, so skipping costs nothing."""

    def __init__(self, rows: Rows, mark: Mark) -> None:
        self._index: int = mark.get("index", 0)
        self._length, self._make, row_bytes, _ = rows
        self._largest_block = max(1, BLOCK_BYTES // max(row_bytes, 8))

    def read(self, n: int) -> Block | None:
        if (start := self._index) == self._length:
            return None
        self._index = min(start + n, start + self._largest_block, self._length)
        return self._make(np.arange(start, self._index))

    def skip(self, n: int) -> int:
        count = min(n, self._length - self._index)
        self._index += count
        return count

    def pick(self, positions: Indices) -> Picked:
        start, positions = self._index, positions[: self._largest_block]
        passed = self.skip(int(positions[-1]) + 1)
        wanted = positions[: np.searchsorted(positions, passed)]
        return (self._make(wanted + start) if len(wanted) else None), passed

    def mark(self) -> Mark:
        return {"index": self._index}

    def close(self) -> None:
        pass
