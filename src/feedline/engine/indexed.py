"""The cursor of a source that can make any of its elements from an index."""

from collections.abc import Callable

import numpy as np

from feedline.engine.block import BLOCK_BYTES, Block
from feedline.engine.marks import Mark
from feedline.engine.plan import Cursor, Picked
from feedline.spec.dtypes import Indices


class IndexedCursor(Cursor):
    def __init__(
        self, mark: Mark, length: int, make: Callable[[Indices], Block], row_bytes: int = 8
    ) -> None:
        self._index: int = mark.get("index", 0)
        self._length = length
        self._make = make
        self._largest_block = max(1, BLOCK_BYTES // max(row_bytes, 8))

    def read(self, n: int) -> Block | None:
        start = self._index
        count = self.skip(min(n, self._largest_block))
        return self._make(np.arange(start, start + count)) if count else None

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
