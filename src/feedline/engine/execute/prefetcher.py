"""Reading a cursor ahead of its consumer, on the runtime's threads."""

import contextlib
import sys
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import TypeAlias, TypeVar

from feedline.engine.cursors.buffered import AheadCursor
from feedline.engine.cursors.cursor import Cursor
from feedline.engine.cursors.meters import current_meter
from feedline.engine.cursors.sizing import BlockSizer
from feedline.engine.data.block import Block
from feedline.engine.plan.context import OpenContext
from feedline.engine.state.marks import Mark
from feedline.runtime.background import next_in
from feedline.runtime.cores import AUTOTUNE
from feedline.runtime.threads import Stopped, TaskQueue

# How many blocks AUTOTUNE keeps ready. A block is about a millisecond's work, or one element.
_AUTOTUNED_BLOCKS = 4

# A block with the mark after it and its bytes, the error that stopped the reading, or None.
Outcome: TypeAlias = tuple[Block, Mark, int] | BaseException | None

_Item = TypeVar("_Item")


def wait_on(queue: SimpleQueue[_Item]) -> _Item:
    """The next item from threads that work ahead. The wait does not count as this stage's time."""
    return current_meter().waits.call(next_in, queue)


class Prefetcher(AheadCursor):
    """Reads a cursor ahead, by up to `limit` elements and `max_bytes`; two blocks may be larger.

    Reading ahead starts with the first read, so that skipping before it does no work. While no
    thread is to be had, the consumer does the reading.

    A prefetcher has a thread of its own, unless it is given a `queue` to share with others. Then it
    gives its thread back whenever its buffer is full, and after each block if others are waiting.

    Subclasses may override `_read_ahead`, `_publish`, `_received` and `_must_keep_thread`.
    """

    def __init__(
        self,
        open_source: Callable[[OpenContext], Cursor],
        context: OpenContext,
        limit: int,
        max_bytes: int,
        queue: TaskQueue | None = None,
        sizer: BlockSizer | None = None,
    ) -> None:
        self._context = context.in_new_scope()
        super().__init__(open_source(self._context))
        self._limit = sys.maxsize if limit == AUTOTUNE else limit
        self._max_blocks = _AUTOTUNED_BLOCKS if limit == AUTOTUNE else limit
        # At most half the limit, so that one block is read while another waits.
        self._largest_read = max(1, self._limit // 2)
        self._max_bytes = max_bytes
        self._sizer = sizer or BlockSizer.for_buffer(max_bytes)
        # A shared queue could be left without a thread if their number is capped.
        self._shared_queue = None if context.scope.runtime.is_capped else queue
        self._started = self._ended = False
        self._ready: SimpleQueue[Outcome] = SimpleQueue()
        # The blocks, elements and bytes that the reader counts as ahead.
        self._blocks = self._elements = self._nbytes = 0
        # The blocks, elements and bytes that the consumer has taken since, or None to stop.
        self._taken: SimpleQueue[tuple[int, int, int] | None] = SimpleQueue()
        # Holds a token while no task has the source. Whoever pops it may use or close the source.
        self._parked = [True]
        self._context.scope.on_stop(partial(self._taken.put, None))
        self._context.scope.on_stop(partial(self._ready.put, Stopped()))

    def start(self) -> bool:
        """Begins to read ahead, unless restoring or without a thread. Returns whether it has."""
        if not (self._started or self._context.status.restoring):
            self._after = self._source.mark()
            queue = self._shared_queue or self._context.scope.runtime.queue(1)
            self._started = self._unpark()
            if self._started and not queue.submit(self._produce):
                self._started, self._parked = False, [True]
        return self._started

    def is_ready(self) -> bool:
        """Whether `stock` would not wait for another thread."""
        return bool(self._block) or not self._started or self._ended or not self._ready.empty()

    def close(self) -> None:
        self._context.scope.stop()
        if self._unpark():
            self._source.close()

    def _is_ahead(self) -> bool:
        return self._started

    def _fill(self, n: int) -> Block | None:
        if not self.start():
            return super()._fill(n)
        ready = self._ready.qsize()
        item = None if self._ended else wait_on(self._ready)
        if isinstance(item, tuple):
            block, self._after, nbytes = item
            room = min(self._max_blocks, self._limit / len(block), self._max_bytes / (nbytes or 1))
            current_meter().note_fill(ready / max(room, ready, 1))
            self._received(block, nbytes)
            return block
        self._ended = True
        if item is not None:
            raise item
        return None

    def _received(self, block: Block, nbytes: int) -> None:
        self._make_room(1, len(block), nbytes)

    def _make_room(self, blocks: int, elements: int, nbytes: int) -> None:
        self._taken.put((blocks, elements, nbytes))
        if self._shared_queue and self._unpark():
            self._shared_queue.submit(self._produce)

    def _unpark(self) -> bool:
        with contextlib.suppress(IndexError):
            return bool(self._parked) and self._parked.pop()
        return False

    # The methods below run on the runtime's threads.

    def _read_ahead(self, room: int) -> tuple[Block | None, int]:
        """The next block of up to `room` elements, and its bytes."""
        return self._sizer.read(self._source.read, room)

    def _publish(self, outcome: Outcome) -> None:
        self._ready.put(outcome)

    def _must_keep_thread(self) -> bool:
        """Whether the source, which has been read, may work only on the thread that read it."""
        return False

    def _produce(self) -> None:
        outcome = None
        try:
            if not self._read_while_there_is_room():
                return
        except BaseException as error:
            outcome = error
        self._publish(outcome)
        del outcome  # its traceback refers to this frame
        self._source.close()

    def _read_while_there_is_room(self) -> bool:
        """Returns whether the source has ended. If not, the thread has been given back."""
        queue = self._shared_queue
        with contextlib.ExitStack() as stack:
            while True:
                self._context.scope.check()
                if not self._taken.empty():
                    self._count_taken()
                elif self._is_full():
                    if not queue:
                        self._count_taken()
                    elif self._park():
                        return False
                elif not self._read_block():
                    return True
                elif queue and self._must_keep_thread():
                    queue.widen(1)
                    stack.callback(queue.widen, -1)
                    queue = None
                elif queue and queue.has_waiting and not self._is_full():
                    with contextlib.suppress(Stopped):  # the new task may have the source by now
                        queue.submit(self._produce)
                    return False

    def _is_full(self) -> bool:
        if self._elements >= self._limit or self._blocks >= self._max_blocks:
            return True
        return self._blocks >= 2 and self._nbytes >= self._max_bytes

    def _count_taken(self) -> None:
        if taken := self._taken.get():
            self._blocks -= taken[0]
            self._elements -= taken[1]
            self._nbytes -= taken[2]

    def _park(self) -> bool:
        """Gives up the source, unless the consumer has made room or stopped meanwhile."""
        self._parked.append(True)
        return self._taken.empty() or not self._unpark()

    def _read_block(self) -> bool:
        block, nbytes = self._read_ahead(min(self._limit - self._elements, self._largest_read))
        if block:
            self._blocks += 1
            self._elements += len(block)
            self._nbytes += nbytes
            self._publish((block, self._source.mark(), nbytes))
        return block is not None
