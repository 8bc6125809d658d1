"""How many elements to ask for at a time."""

import threading
from collections.abc import Callable
from time import perf_counter

from feedline.engine.data.block import Block

# Requests do not grow past this size, so that the blocks in flight stay near the cache.
_LARGEST_BYTES = 4 << 20

_QUICK_SECONDS = 0.001
# Well over the 5 ms that each wait for the GIL can take, which smaller requests would not save.
_SLOW_SECONDS = 0.05
_LARGEST_REQUEST = 1 << 12


class _Excused(threading.local):
    seconds = 0.0


_excused = _Excused()


def excuse(seconds: float) -> None:
    """Leaves time out of this thread's paces, because a larger request would have saved it."""
    _excused.seconds += seconds


def clock() -> float:
    """This thread's time, without what was excused."""
    return perf_counter() - _excused.seconds


class BlockSizer:
    """Starts at one element, doubles while requests are quick and small, and halves if not."""

    def __init__(
        self, max_bytes: int = _LARGEST_BYTES, quick_seconds: float = _QUICK_SECONDS
    ) -> None:
        self.size = 1
        self._quick_seconds = quick_seconds
        self._max_bytes = max_bytes

    @staticmethod
    def for_buffer(buffer_bytes: int) -> "BlockSizer":
        """A sizer whose blocks fit such a buffer several times."""
        return BlockSizer(min(_LARGEST_BYTES, buffer_bytes // 4))

    def read(self, read: Callable[[int], Block | None], limit: int) -> tuple[Block | None, int]:
        """Calls `read` for up to `limit` elements. Returns the block and its bytes."""
        start = clock()
        request = min(self.size, limit)
        block = read(request)
        if block is None:
            return None, 0
        nbytes = block.nbytes()
        self.record(request, nbytes, clock() - start)
        return block, nbytes

    def record(self, request: int, nbytes: int, seconds: float) -> None:
        if seconds > max(_SLOW_SECONDS, 8 * self._quick_seconds) or nbytes > 2 * self._max_bytes:
            self.size = max(1, min(self.size, request // 2))
        elif (
            request >= self.size and seconds < self._quick_seconds and 2 * nbytes <= self._max_bytes
        ):
            self.size = min(2 * self.size, _LARGEST_REQUEST)
