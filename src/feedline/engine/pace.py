"""How many elements to ask for at a time."""

from collections.abc import Callable
from time import perf_counter

from feedline.engine.block import BLOCK_BYTES, Block

_QUICK_SECONDS = 0.001
# Well over the 5 ms that each wait for the GIL can take, which smaller requests would not save.
_SLOW_SECONDS = 0.05
_LARGEST_REQUEST = 1 << 14


class Pace:
    """Starts at one element, doubles while requests are quick and small, and halves if not."""

    def __init__(self, max_bytes: int = BLOCK_BYTES) -> None:
        self.size = 1
        self._max_bytes = max_bytes

    def read(self, read: Callable[[int], Block | None], limit: int) -> tuple[Block | None, int]:
        """Calls `read` for up to `limit` elements. Returns the block and its bytes."""
        start = perf_counter()
        request = min(self.size, limit)
        block = read(request)
        if block is None:
            return None, 0
        nbytes = block.nbytes()
        self.record(request, nbytes, perf_counter() - start)
        return block, nbytes

    def record(self, request: int, nbytes: int, seconds: float) -> None:
        if seconds > _SLOW_SECONDS or nbytes > 2 * self._max_bytes:
            self.size = max(1, min(self.size, request // 2))
        elif request >= self.size and seconds < _QUICK_SECONDS and 2 * nbytes <= self._max_bytes:
            self.size = min(2 * self.size, _LARGEST_REQUEST)
