"""The base of the cursors that hold elements which their consumer has not taken yet."""

from abc import abstractmethod

from feedline.engine.cursors.cursor import Cursor, Picked, ReadingCursor, pick_from
from feedline.engine.data.block import Block, concatenate
from feedline.engine.state.marks import START, Mark, advanced
from feedline.spec.dtypes import Indices


class BufferedCursor(ReadingCursor):
    """The base of the cursors that make a block at a time, and give it out in parts.

    Subclasses write `_fill`, `_mark_between_blocks` and `close`. They get `read`, `peek`, `mark`,
    and a `skip` that reads. Inside a block, the mark is the one before that block plus a count.
    """

    _block: Block | None = None
    _used = 0
    _before = START

    @abstractmethod
    def _fill(self, n: int) -> Block | None:
        """The next block of about `n` elements, which may be empty; None at the end."""

    @abstractmethod
    def _mark_between_blocks(self) -> Mark:
        """The position after all that `_fill` has returned."""

    def stock(self, n: int) -> int:
        """How many elements are at hand, after fetching about `n` if there were none."""
        while not (block := self._block):
            self._before, self._used = self._mark_between_blocks(), 0
            self._block = self._fill(n)
            if self._block is None:
                return 0
        return len(block) - self._used

    def peek(self, n: int) -> Block | None:
        """What `read` would return. The caller must not change it."""
        count = min(n, self.stock(n))
        return self._block and self._block.slice(self._used, self._used + count)

    def read(self, n: int) -> Block | None:
        if block := self.peek(n):
            self._use(len(block))
        return block

    def mark(self) -> Mark:
        return advanced(self._before, self._used) if self._block else self._mark_between_blocks()

    def _use(self, count: int) -> None:
        self._used += count
        if self._block and self._used == len(self._block):
            self._block = None

    def _put_back(self, elements: Block) -> None:
        """Undoes the end of the last `read`, which gave these elements."""
        later = [self._block.slice(self._used, len(self._block))] if self._block else []
        self._before = advanced(self._before, self._used - len(elements))
        self._block, self._used = concatenate([elements, *later]), 0


class PeekingCursor(BufferedCursor):
    """Wraps a cursor to add `peek` and `stock`, and keeps its marks and its cheap skipping.

    It asks for at least `least_request` elements, for a source whose reads cost too much for
    requests to grow by themselves.
    """

    def __init__(self, source: Cursor, least_request: int = 1) -> None:
        self._source = source
        self._least_request = least_request

    def skip(self, n: int) -> int:
        passed = 0
        while passed < n and (self._block or self._is_ahead()):
            count = min(n - passed, self.stock(0))
            if not count:
                return passed
            self._use(count)
            passed += count
        return passed + self._source.skip(n - passed) if passed < n else passed

    def pick(self, positions: Indices) -> Picked:
        if self._block or self._is_ahead():
            self.stock(0)
            return pick_from(self.read(int(positions[-1]) + 1), positions)
        return self._pick_from_source(positions)

    def close(self) -> None:
        self._source.close()

    def _fill(self, n: int) -> Block | None:
        return self._source.read(max(n, self._least_request))

    def _mark_between_blocks(self) -> Mark:
        return self._source.mark()

    def _is_ahead(self) -> bool:
        return False

    def _pick_from_source(self, positions: Indices) -> Picked:
        return self._source.pick(positions)


class AheadCursor(PeekingCursor):
    """The base of the cursors whose source runs ahead of their consumer, on other threads.

    Subclasses write `_fill` and `_is_ahead`. `_fill` must set `_after` to the source's mark after
    the block that it returns, and begin no new work if `n` is 0. They get `read`, `skip`, `pick`,
    and a `mark` that says where the consumer stands.
    """

    _after = START

    @abstractmethod
    def _is_ahead(self) -> bool:
        """Whether the source may have moved past the last block that `_fill` returned."""

    def _mark_between_blocks(self) -> Mark:
        return self._after if self._is_ahead() else self._source.mark()
