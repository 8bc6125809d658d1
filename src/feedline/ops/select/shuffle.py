"""`shuffle`: tf.data's sliding buffer, rebuilt from positions when it resumes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from feedline import _kernels
from feedline.engine.cursors.cursor import Cursor, Picked, ReadingCursor
from feedline.engine.data.block import BLOCK_BYTES, Block
from feedline.engine.data.slots import Slots
from feedline.engine.execute.held import HeldInput
from feedline.engine.plan.capabilities import ChecksRanks
from feedline.engine.plan.context import OpenContext, PutOff
from feedline.engine.plan.node import CountOf, Unary, node
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.traits import Drains, Selects, Trait, Work
from feedline.engine.plan.tree import has
from feedline.engine.state.marks import ENDED, START, Mark
from feedline.engine.state.seeds import Seed
from feedline.errors import StateError
from feedline.spec.dtypes import Indices

# No input is so long, and indices past it could overflow.
_LONGEST_JUMP = 1 << 61


@node(
    "Shuffle",
    op="shuffle",
    selects=Selects.BY_POSITION,
    drains=Drains.ALWAYS,
    seed="seed",
    work=Work.SHUFFLING,
    traits=Trait.HOLDS_INPUTS | Trait.PASSES_COLUMNS,
)
class Shuffle(Unary, ChecksRanks):
    """Draws from a sliding buffer. Subclasses only give it another tag and `op`."""

    capacity: int
    seed: Seed
    reshuffle: bool

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _ShuffleCursor(self, context, context.random_key(self.seed, self.reshuffle), mark)

    def input_purpose(self, purpose: Purpose) -> Purpose:
        return purpose.in_fixed_order(purpose.awaited)  # it takes one input for each output

    def why_out_of_step(self) -> str | None:
        if self.seed.given is None:
            return "without a seed, each rank would find another order. Pass seed="
        return None

    def cardinality(self, of: CountOf) -> int:
        return of(self.source)

    def ordering(self) -> dict[str, Any]:
        return {
            "buffer_size": self.capacity,
            "seed": self.seed.given,
            "reshuffle_each_iteration": self.reshuffle,
        }


class _ShuffleCursor(ReadingCursor):
    """Gives out a random slot of the buffer at each step, and refills it with the next input.

    Once the input has ended, the last slot's element moves into the empty one.
    """

    def __init__(self, plan: Shuffle, context: OpenContext, key: int, mark: Mark) -> None:
        self._capacity = plan.capacity
        self._scope = context.scope
        self._key = key
        self._step: int = mark.get("step", 0)
        self._released_at = self._step
        self._slots = Slots()
        self._row_bytes = 1
        # Where in `_slots` each slot of the order lies; None until the buffer has been filled.
        self._places: Indices | None = None
        held = ENDED if mark.get("ended") else mark.get("input", START)
        self._input = HeldInput(plan.source, context, held, spacing=max(1, plan.capacity // 4))
        # Whether it may skip by working out what the buffer holds at the new step.
        self._can_jump = not has(
            plan.source, Trait.READS_SKIPPED | Trait.LIVE | Trait.COMMITS_AT_END
        )
        # The mark that the cursor was opened from, until that mark's buffer has been rebuilt.
        self._saved: Mark | None = mark if "step" in mark else None
        if mark.get("ended"):
            self._places, self._input.ended = np.arange(0), True
        elif self._can_jump and context.status.restoring and not context.status.watcher:
            context.report(PutOff(self._resume))  # a skip may still change the step
        else:
            self._resume()

    def skip(self, n: int) -> int:
        return self._jump(n) if self._is_worth_jumping(n) else super().skip(n)

    def pick(self, positions: Indices) -> Picked:
        if self._is_worth_jumping(gap := int(positions[0])):
            return None, self._jump(gap)
        return super().pick(positions)

    def read(self, n: int) -> Block | None:
        if self._places is None:
            self._resume()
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
        if self._saved:
            return self._saved
        if self._places is None:
            return {"input": self._input.mark()}
        if not len(self._places):
            return ENDED
        return {"input": self._input.mark(), "step": self._step}

    def close(self) -> None:
        self._saved = None
        self._input.close()

    def _fill(self) -> Indices:
        while (room := self._capacity - self._slots.size) and (block := self._input.read(room)):
            self._hold(block)
        return np.arange(self._slots.size)

    def _resume(self) -> None:
        if saved := self._saved:
            self._saved = None
            self._refill(saved["input"]["count"], self._input.replay)

    def _is_worth_jumping(self, n: int) -> bool:
        has_ended = self._places is not None and self._input.ended
        return self._can_jump and not has_ended and n >= (1 if self._saved else 2 * self._capacity)

    def _jump(self, n: int) -> int:
        """Skips by reading only the inputs that the buffer holds `n` steps on."""
        source, start = self._input, self._step
        stood, self._saved = (self._saved or {}).get("input"), None
        if not stood:
            source.skip_to(self._capacity)  # which may be far more than there is
            stood = {"count": source.count, "ended": source.ended}
        self._step = self._released_at = start + min(n, _LONGEST_JUMP)
        length = stood["count"]
        if not stood["ended"]:
            inputs = self._capacity + self._step
            try:
                self._refill(inputs, partial(source.fetch, count=inputs, ended=False))
                return self._step - start
            except StateError:
                if not source.ended or source.count < length:
                    raise
            length = source.count  # the input ends on the way, so the buffer drains
        self._step = min(self._step, length)
        self._refill(length, partial(source.fetch, count=length, ended=True))
        return self._step - start

    def _refill(self, inputs: int, fetch: Callable[[Indices], Iterator[Block]]) -> None:
        """Works out from the random numbers which inputs the buffer holds, and reads those."""
        size = min(self._capacity, inputs)
        refills = inputs - size
        held = _kernels.held_inputs(self._key, refills, size)
        drained = self._step - refills
        _kernels.drain_slots(self._key, refills, held, drained)
        held = held[: size - drained]
        order = np.argsort(held)
        self._slots = Slots()
        for block in fetch(held[order]):
            self._hold(block)
        self._input.release_before(int(held[order[0]]) if len(held) else inputs)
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
