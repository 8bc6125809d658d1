"""Reading a plan on a thread of its own."""

import sys
from functools import partial
from queue import SimpleQueue
from typing import TypeAlias, TypeVar

from feedline.engine.cursors.buffered import Lookahead
from feedline.engine.cursors.meters import current_meter
from feedline.engine.cursors.sizing import BlockSizer
from feedline.engine.data.block import Block
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import Plan
from feedline.engine.state.marks import Mark
from feedline.runtime.background import next_in
from feedline.runtime.workers import AUTOTUNE

# With AUTOTUNE. A block is about a millisecond's work, or one element.
_AUTOTUNED_BLOCKS = 4


# A block with the mark after it and its bytes, the error that stopped the thread, or None.
Outcome: TypeAlias = tuple[Block, Mark, int] | BaseException | None

_Item = TypeVar("_Item")


def wait_on(queue: SimpleQueue[_Item]) -> _Item:
    """The next item from threads that work ahead. The wait is theirs, and not this stage's time."""
    return current_meter().waits.call(next_in, queue)


class Prefetcher(Lookahead):
    """Keeps up to `limit` elements and `max_bytes` of `plan` ready; always room for two blocks.

    The thread starts on the first read, so that skipping before it does no work. While no thread
    is to be had, the consumer does the reading.
    """

    def __init__(
        self, plan: Plan, context: OpenContext, mark: Mark, limit: int, max_bytes: int
    ) -> None:
        self._context = context.in_new_scope()
        super().__init__(self._context.open(plan, mark))
        self._limit = sys.maxsize if limit == AUTOTUNE else limit
        self._max_blocks = _AUTOTUNED_BLOCKS if limit == AUTOTUNE else limit
        # At most half the limit, so that one block is read while another waits.
        self._largest_read = max(1, self._limit // 2)
        self._max_bytes = max_bytes
        self._started = self._ended = False
        self._ready: SimpleQueue[Outcome] = SimpleQueue()
        # The blocks, elements and bytes that no longer count as ahead, or None to stop.
        self._taken: SimpleQueue[tuple[int, int, int] | None] = SimpleQueue()
        self._context.scope.on_stop(partial(self._taken.put, None))

    def start(self) -> None:
        if self._started or self._context.status.restoring or self._context.status.probing:
            return
        self._started = True  # first, so that an interrupt cannot leave the source two users
        self._started = self._context.scope.spawn("prefetch", self._produce)

    def is_ready(self) -> bool:
        return bool(self._block) or not self._started or self._ended or not self._ready.empty()

    def close(self) -> None:
        self._context.scope.stop()
        if not self._started:
            self._source.close()

    def _is_ahead(self) -> bool:
        return self._started

    def _fetch(self, n: int) -> tuple[Block, Mark] | None:
        self.start()
        if not self._started:
            return super()._fetch(n)
        ready = self._ready.qsize()
        item = None if self._ended else wait_on(self._ready)
        if isinstance(item, tuple):
            block, mark, nbytes = item
            room = min(self._max_blocks, self._limit / len(block), self._max_bytes / (nbytes or 1))
            current_meter().note_fill(ready / max(room, ready, 1))
            self._release(block, nbytes)
            return block, mark
        self._ended = True
        if item is not None:
            raise item
        return None

    def _release(self, block: Block, nbytes: int) -> None:
        self._taken.put((1, len(block), nbytes))

    def _read_ahead(self, sizer: BlockSizer, room: int) -> tuple[Block | None, int]:
        return sizer.read(self._source.read, room)

    def _publish(self, outcome: Outcome) -> None:
        self._ready.put(outcome)

    def _produce(self) -> None:
        outcome = None
        try:
            self._fill_until_the_end()
        except BaseException as error:
            outcome = error
        finally:
            self._publish(outcome)
            del outcome  # its traceback refers to this frame
            self._source.close()

    def _fill_until_the_end(self) -> None:
        sizer = BlockSizer.for_buffer(self._max_bytes)
        blocks = elements = nbytes = 0
        while True:
            self._context.scope.check()
            full = elements >= self._limit or blocks >= self._max_blocks
            if full or (blocks >= 2 and nbytes >= self._max_bytes) or not self._taken.empty():
                if taken := self._taken.get():
                    blocks -= taken[0]
                    elements -= taken[1]
                    nbytes -= taken[2]
                continue
            block, size = self._read_ahead(sizer, min(self._limit - elements, self._largest_read))
            if block is None:
                return
            blocks, elements, nbytes = blocks + 1, elements + len(block), nbytes + size
            self._publish((block, self._source.mark(), size))
            del block
