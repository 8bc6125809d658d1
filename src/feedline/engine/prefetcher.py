"""Reading a plan on a thread of its own."""

import sys
from functools import partial
from queue import SimpleQueue

from feedline.engine.block import Block
from feedline.engine.lookahead import Lookahead
from feedline.engine.marks import Mark
from feedline.engine.pace import PACED_BYTES, Pace
from feedline.engine.plan import Plan, Run
from feedline.engine.workers import AUTOTUNE, BUFFER_BYTES

# With AUTOTUNE. A block is about a millisecond's work, or one element.
_AUTOTUNED_BLOCKS = 4


class Prefetcher(Lookahead):
    """Keeps up to `limit` elements and `max_bytes` of `plan` ready; always room for two blocks.

    The thread starts on the first read, so that skipping before it does no work.
    """

    def __init__(
        self, plan: Plan, run: Run, mark: Mark, limit: int, max_bytes: int = BUFFER_BYTES
    ) -> None:
        self._run = run.in_new_scope()
        super().__init__(self._run.open(plan, mark))
        self._limit = sys.maxsize if limit == AUTOTUNE else limit
        self._max_blocks = _AUTOTUNED_BLOCKS if limit == AUTOTUNE else limit
        self._max_bytes = max_bytes
        self._started = self._ended = False
        # A block with the mark after it and its bytes, the error that stopped the thread, or None.
        self._ready: SimpleQueue[tuple[Block, Mark, int] | BaseException | None] = SimpleQueue()
        # The elements and bytes of each block that was taken, or None to stop.
        self._taken: SimpleQueue[tuple[int, int] | None] = SimpleQueue()

    def start(self) -> None:
        if self._started or self._run.status.restoring:
            return
        self._run.scope.on_stop(partial(self._taken.put, None))
        self._started = True
        self._run.scope.spawn("prefetch", self._produce)

    def close(self) -> None:
        self._run.scope.stop()
        if not self._started:
            self._source.close()

    def _is_ahead(self) -> bool:
        return self._started

    def _fetch(self, n: int) -> tuple[Block, Mark] | None:
        self.start()
        if not self._started:
            return super()._fetch(n)
        item = None if self._ended else self._ready.get()
        if isinstance(item, tuple):
            block, mark, nbytes = item
            self._taken.put((len(block), nbytes))
            return block, mark
        self._ended = True
        if item is not None:
            raise item
        return None

    def _produce(self) -> None:
        outcome = None
        try:
            self._fill_until_the_end()
        except BaseException as error:
            outcome = error
        finally:
            self._ready.put(outcome)
            del outcome  # its traceback refers to this frame
            self._source.close()

    def _fill_until_the_end(self) -> None:
        pace = Pace(min(PACED_BYTES, self._max_bytes // 4))
        blocks = elements = nbytes = 0
        while True:
            self._run.scope.check()
            full = elements >= self._limit or blocks >= self._max_blocks
            if full or (blocks >= 2 and nbytes >= self._max_bytes) or not self._taken.empty():
                if taken := self._taken.get():
                    blocks, elements, nbytes = blocks - 1, elements - taken[0], nbytes - taken[1]
                continue
            # At most half the limit, so that one block is read while another waits.
            room = min(self._limit - elements, max(1, self._limit // 2))
            block, size = pace.read(self._source.read, room)
            if block is None:
                return
            blocks, elements, nbytes = blocks + 1, elements + len(block), nbytes + size
            self._ready.put((block, self._source.mark(), size))
            del block
