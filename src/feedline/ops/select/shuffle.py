"""`shuffle`: tf.data's sliding buffer, rebuilt from positions when it resumes."""

from typing import Any

import numpy as np

from feedline import _kernels
from feedline.engine.cursors.cursor import Cursor, ReadingCursor
from feedline.engine.data.block import BLOCK_BYTES, Block
from feedline.engine.data.slots import Slots
from feedline.engine.execute.held import HeldInput
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import CountOf, Unary, plan_node
from feedline.engine.state.marks import START, Mark
from feedline.engine.state.seeds import Seed
from feedline.spec.dtypes import Indices


@plan_node
class Shuffle(Unary):
    op = "shuffle"

    capacity: int
    seed: Seed
    reshuffle: bool

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _ShuffleCursor(self, context, context.random_key(self.seed, self.reshuffle), mark)

    def cardinality(self, of: CountOf) -> int:
        return of(self.source)

    def ordering(self) -> dict[str, Any]:
        return {
            "buffer_size": self.capacity,
            "seed": self.seed.given,
            "reshuffle_each_iteration": self.reshuffle,
        }


class _ShuffleCursor(ReadingCursor):
    """A step gives out a random slot. The next input refills it, or else the last slot."""

    def __init__(self, plan: Shuffle, context: OpenContext, key: int, mark: Mark) -> None:
        super().__init__()
        self._capacity = plan.capacity
        self._scope = context.scope
        self._key = key
        self._step: int = mark.get("step", 0)
        self._released_at = self._step
        self._slots = Slots()
        self._row_bytes = 1
        # Where in `_slots` each slot of the order lies; None until the buffer has been filled.
        self._places: Indices | None = None
        self._input = HeldInput(
            plan.source, context, mark.get("input", START), spacing=max(1, plan.capacity // 4)
        )
        if mark.get("ended"):
            self._places, self._input.ended = np.arange(0), True
        elif "step" in mark:
            self._refill(mark["input"]["count"])

    def read(self, n: int) -> Block | None:
        if self._places is None:
            self._places = self._fill()
        places, step = self._places, self._step
        if block := self._input.read(n):
            self._step += len(block)
            self._release_old_marks(len(places))
            chosen = _kernels.choose_slots(self._key, step, places, len(block))
            return self._slots.exchange(chosen, block)
        count = min(n, len(places), max(1, BLOCK_BYTES // self._row_bytes))
        if not count:
            return None
        chosen = _kernels.drain_slots(self._key, step, places, count)
        self._step += count
        self._places = places[: len(places) - count]
        return self._slots.remove(chosen)

    def mark(self) -> Mark:
        if self._places is None:
            return {"input": self._input.mark()}
        if not len(self._places):
            return {"ended": True}
        return {"input": self._input.mark(), "step": self._step}

    def close(self) -> None:
        self._input.close()

    def _fill(self) -> Indices:
        while (room := self._capacity - self._slots.size) and (block := self._input.read(room)):
            self._hold(block)
        return np.arange(self._slots.size)

    def _refill(self, inputs: int) -> None:
        """Works out from the random numbers which inputs the buffer held, and reads those."""
        size = min(self._capacity, inputs)
        refills = inputs - size
        held = _kernels.held_inputs(self._key, refills, size)
        drained = self._step - refills
        _kernels.drain_slots(self._key, refills, held, drained)
        held = held[: size - drained]
        order = np.argsort(held)
        for block in self._input.replay(held[order]):
            self._hold(block)
        self._input.release_before(int(held[order[0]]))
        self._places = np.empty_like(order)
        self._places[order] = np.arange(len(order))

    def _hold(self, block: Block) -> None:
        self._scope.check()
        self._row_bytes = max(1, block.nbytes() // len(block))
        self._slots.append(block)

    def _release_old_marks(self, size: int) -> None:
        # Finding the oldest held input takes size * ln(size) steps, so it is done once a buffer.
        if self._step - self._released_at >= size:
            self._released_at = self._step
            self._input.release_before(_kernels.oldest_held_input(self._key, self._step, size))
