"""Cursors that hold elements which their consumer has not taken yet."""

from feedline.engine.cursors.cursor import Cursor, Picked, pick_from
from feedline.engine.data.block import Block
from feedline.engine.state.marks import Mark, advanced
from feedline.spec.dtypes import Indices


class Lookahead(Cursor):
    """Holds one block of `source`. Its mark is the source's, where the consumer stands.

    Subclasses that work further ahead override `_fetch` and `_is_ahead`.
    """

    def __init__(self, source: Cursor) -> None:
        self._source = source
        self._block: Block | None = None
        self._used = 0
        self._before = self._after = source.mark()

    def start(self) -> None:
        """Begins to work ahead, if this cursor does that."""

    def is_ready(self) -> bool:
        """Whether `stock` would not wait for another thread."""
        return True

    def stock(self, n: int) -> int:
        """How many elements are at hand, after fetching about `n` if none were."""
        if self._block is None and (fetched := self._fetch(n)):
            self._before, self._used = self._after, 0
            self._block, self._after = fetched
        return len(self._block) - self._used if self._block else 0

    def peek(self, n: int) -> Block | None:
        """What `read` would return. It must not be changed."""
        count = min(n, self.stock(n))
        return self._block and self._block.slice(self._used, self._used + count)

    def read(self, n: int) -> Block | None:
        if block := self.peek(n):
            self._use(len(block))
        return block

    def skip(self, n: int) -> int:
        passed = 0
        while passed < n and (self._block or self._is_ahead()):
            count = min(n - passed, self.stock(0))
            if not count:
                return passed
            self._use(count)
            passed += count
        if passed < n:
            passed += self._source.skip(n - passed)
            self._after = self._source.mark()
        return passed

    def pick(self, positions: Indices) -> Picked:
        if self._block or self._is_ahead():
            self.stock(0)
            return pick_from(self.read(int(positions[-1]) + 1), positions)
        block, passed = self._source.pick(positions)
        self._after = self._source.mark()
        return block and self._finish(block), passed

    def mark(self) -> Mark:
        return advanced(self._before, self._used) if self._block else self._after

    def close(self) -> None:
        self._source.close()

    def _use(self, count: int) -> None:
        self._used += count
        if self._block and self._used == len(self._block):
            self._block = None

    def _fetch(self, n: int) -> tuple[Block, Mark] | None:
        """The next block and the mark after it. With `n` of 0, it begins no new work."""
        block = self._source.read(n)
        return (block, self._source.mark()) if block else None

    def _is_ahead(self) -> bool:
        """Whether `source` may have moved past the held block."""
        return False

    def _finish(self, block: Block) -> Block:
        """What a block that was picked straight from `source` still needs."""
        return block


class LotReader(Lookahead):
    """Asks for many at once, where a read costs too much for requests to grow by themselves."""

    def __init__(self, source: Cursor, lot: int) -> None:
        super().__init__(source)
        self._lot = lot

    def _fetch(self, n: int) -> tuple[Block, Mark] | None:
        return super()._fetch(max(n, self._lot))
