"""How many elements to ask for at a time."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from time import perf_counter

from feedline.engine.data.block import BLOCK_BYTES, Block

# Requests do not grow past this size, so that the blocks in flight stay near the cache.
LARGEST_REQUEST_BYTES = 4 << 20

_QUICK_SECONDS = 0.001
_QUICK_NATIVE_SECONDS = 0.006
# A read that takes longer halves the requests. This is well over the 5 ms that each wait for the
# GIL can take, which smaller requests would not save.
_SLOW_SECONDS = 0.05
_LARGEST_REQUEST = 1 << 12
_GROWTH = 8
_FEW_COLUMNS = 64
_COLUMN_SECONDS = 50e-6

_choose_size: Callable[[], int] | None = None


@contextlib.contextmanager
def block_sizes_from(choose: Callable[[], int]) -> Iterator[None]:
    """Makes every `BlockSizer` take its sizes from `choose`, for tests that no size matters."""
    global _choose_size
    before, _choose_size = _choose_size, choose
    try:
        yield
    finally:
        _choose_size = before


class _Clock(threading.local):
    excused_seconds = 0.0


_clock = _Clock()


def clock() -> float:
    """The time by which this thread's reads are judged. `excuse` sets it back."""
    return perf_counter() - _clock.excused_seconds


def excuse(seconds: float) -> None:
    """Leaves time out of this thread's `clock`, so that it does not make requests shrink.

    It is for costs that a smaller request would not have saved.
    """
    _clock.excused_seconds += seconds


def excuse_columns(count: int) -> None:
    """Excuses what very many columns or inputs cost for each block, however small the block is.

    If that cost alone made a read slow, requests would stay at one element for ever.
    """
    if count > _FEW_COLUMNS:
        excuse(count * _COLUMN_SECONDS)


class BlockSizer:
    """Chooses how many elements to request: one at first, then doubling while reads are cheap."""

    def __init__(
        self,
        max_bytes: int = LARGEST_REQUEST_BYTES,
        quick_seconds: float = _QUICK_SECONDS,
        largest: int = _LARGEST_REQUEST,
    ) -> None:
        self.size = 1
        self._largest = largest
        self._quick_seconds = quick_seconds
        self._max_bytes = max_bytes

    @staticmethod
    def for_buffer(
        buffer_bytes: int, is_native: bool = False, largest: int = _LARGEST_REQUEST
    ) -> "BlockSizer":
        """A sizer whose blocks fit such a buffer several times.

        If kernels do all the work, blocks take longer, since each call ends by waiting for the GIL.
        """
        seconds = _QUICK_NATIVE_SECONDS if is_native else _QUICK_SECONDS
        return BlockSizer(min(LARGEST_REQUEST_BYTES, buffer_bytes // 4), seconds, largest)

    def read(self, read: Callable[[int], Block | None], limit: int) -> tuple[Block | None, int]:
        """Calls `read` for up to `limit` elements. Returns the block and its bytes."""
        start = clock()
        request = min(_choose_size() if _choose_size else self.size, limit)
        block = read(request)
        if block is None:
            return None, 0
        nbytes = block.nbytes()
        if len(block.columns) > _FEW_COLUMNS:
            excuse_columns(len(block.columns))
        self.record(request, nbytes, clock() - start)
        return block, nbytes

    def record(self, request: int, nbytes: int, seconds: float) -> None:
        """Learns from a request that gave `nbytes` in `seconds`."""
        if _choose_size:
            self.size = _choose_size()
        elif seconds > max(_SLOW_SECONDS, 8 * self._quick_seconds) or nbytes > 2 * self._max_bytes:
            self.size = max(1, min(self.size, request // 2))
        elif (
            request >= self.size and seconds < self._quick_seconds and 2 * nbytes <= self._max_bytes
        ):
            self.size = min(2 * self.size, self._largest)


class ByteLimit:
    """Bounds the blocks of work that cannot stop halfway, by the size of its latest outputs.

    Attributes:
        most: How many elements the next block may have.
    """

    most = 1

    def record(self, block: Block | None) -> None:
        if block:
            fitting = BLOCK_BYTES * len(block) // max(block.nbytes(), 1)
            self.most = max(1, min(fitting, max(self.most, _GROWTH * len(block))))
