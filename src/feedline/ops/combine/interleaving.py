"""The cursor of `interleave` and `flat_map`."""

from __future__ import annotations

import bisect
import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from feedline import _kernels
from feedline.engine.cursors.buffered import PeekingCursor
from feedline.engine.cursors.cursor import Cursor, Picked, pick_from
from feedline.engine.data.block import Block, concatenate
from feedline.engine.data.columns import Strings
from feedline.engine.execute.held import HeldInput
from feedline.engine.execute.prefetcher import wait_on
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.traits import Trait
from feedline.engine.plan.tree import has, salts_of
from feedline.engine.state.marks import START, Mark
from feedline.engine.state.seeds import SeedAndEpoch
from feedline.executors import THREAD
from feedline.ops.combine.children import Child, ChildReader, Reading
from feedline.runtime.cores import AUTOTUNE
from feedline.runtime.scope import Scope
from feedline.spec.dtypes import Indices

if TYPE_CHECKING:
    from feedline.ops.combine.interleave import Interleave
    from feedline.ops.combine.remote_children import ChildWorkers

# Files are read in full to skip records smaller than this.
_SMALL_RECORD_BYTES = 16 << 10
_INPUTS_BETWEEN_MARKS = 16


@dataclass(slots=True)
class _Member:
    index: int  # of the input that it was made from
    cursor: Any  # a `PeekingCursor`, unless the children are read one after another
    # Elements that a `skip` under way has passed in the child but not yet counted.
    credit: int = 0


class _RoundRobin(NamedTuple):
    """Turns of `length` elements among `members`, of which the first has `used` some already."""

    members: int
    length: int
    used: int

    def share(self, member: int, count: int) -> int:
        """How many of the next `count` elements are this member's."""
        rounds, rest = divmod(count + self.used, self.members * self.length)
        share = rounds * self.length + min(max(rest - member * self.length, 0), self.length)
        return share if member else share - self.used

    def position(self, member: int, nth: int) -> int:
        """Where the member's `nth` next element comes."""
        rounds, rest = divmod(nth if member else nth + self.used, self.length)
        return (rounds * self.members + member) * self.length + rest - self.used


class _Ring(NamedTuple):
    """The slots that take turns, from the one at `first` round to the one before it."""

    slots: Sequence[int]
    first: int

    def in_turn(self) -> Iterator[int]:
        slots, count = self.slots, len(self.slots)
        return (slots[at % count] for at in range(self.first, self.first + count))


class InterleaveCursor(Cursor):
    """Takes the children's turns in bulk: as many at once as they have elements at hand for.

    Its work follows the turns that it moves, and not the length of the cycle. In a sloppy order, a
    child that has nothing ready loses its turn.
    """

    def __init__(self, plan: Interleave, context: OpenContext, mark: Mark) -> None:
        self._plan = plan
        self._label = plan.label
        self._purpose = plan.child_purpose(context.options)
        self._sloppy_multiple = plan.sloppy_multiple(context.options)
        self._given = 0  # by `read`; the consumer's elements end at each sloppy multiple
        self._context = context._replace(salts=(*context.salts, *salts_of(plan.logical.source)))
        self._draw = context.draws[plan.seed] if plan.seed else None
        if self._draw and plan.purpose.shard_follows:
            self._draw = SeedAndEpoch(0, self._draw.epoch)  # all processes must find the same order
        self._is_in_sequence = plan.cycle_length == 1 and not plan.parallelism
        self._turn: int = mark.get("turn", 0)
        self._used: int = mark.get("used", 0)
        self._members: dict[int, _Member] = {}  # by slot, the oldest first
        self._waiting: deque[_Member] = deque()  # for a slot; they are the latest inputs
        # All the slots; once there is nothing to refill them with, a list of the filled ones.
        self._slots: Sequence[int] = range(plan.cycle_length)
        # Each member's entry in the mark. Those of the slots in `_moved` are out of date.
        self._entries: dict[int, Mark] = {}
        self._moved: set[int] = set()
        self._to_start: list[_Member] = []  # whose readers need `start` before the next read
        self._reads_small_records = False
        self._news: SimpleQueue[None] = SimpleQueue()
        self._workers: ChildWorkers | None = None
        self._reading = self._plan_reading()
        # A mark for each input is costly, and a restore can skip a few that have no effects.
        spacing = 1 if has(plan.source, Trait.HAS_EFFECTS) else _INPUTS_BETWEEN_MARKS
        self._input = HeldInput(plan.source, context, mark.get("input", START), spacing)
        if mark:
            self._reopen_members(mark)
        # The empty slots that a parallel interleave fills ahead, in the order that they come up.
        ring = _Ring(self._slots, self._turn).in_turn() if self._reading else ()
        self._vacant = deque(slot for slot in ring if slot not in self._members)

    def read(self, n: int) -> Block | None:
        if self._is_in_sequence:
            return self._read_in_sequence(n)
        if self._sloppy_multiple:
            n = min(n, self._sloppy_multiple - self._given % self._sloppy_multiple)
        if self._reading and self._purpose.awaited > 1:
            self._announce(min(n, self._plan.purpose.awaited))
        used, shares = self._deal(n, self._ring_to_read, self._stock_to_read)
        parts = [block for member, share in shares if (block := member.cursor.read(share))]
        counts = list(map(len, parts))
        self._given += sum(counts)
        if len(parts) <= 1:
            return parts[0] if parts else None
        return concatenate(parts).take(_kernels.weave_order(counts, self._plan.block_length, used))

    def skip(self, n: int) -> int:
        # A child that ends forfeits turns, so the others' shares of `n` only grow: skipping a share
        # before knowing where each child ends never skips too far.
        def stock(member: _Member, share: int, _: bool) -> int:
            if member.credit < share:
                member.credit += member.cursor.skip(share - member.credit)
            return member.credit

        passed = 0
        while passed < n and (shares := self._deal(n - passed, self._open_ring, stock)[1]):
            for member, share in shares:
                member.credit -= share
                passed += share
        return passed

    def pick(self, positions: Indices) -> Picked:
        # Which child a position falls to depends on where the others end, so children cannot pick.
        if self._reads_small_records:
            block, passed = pick_from(self.read(int(positions[-1]) + 1), positions)
        else:
            block, passed = super().pick(positions)
        if block:
            self._reads_small_records = isinstance(
                block.sole_column(), Strings
            ) and block.nbytes() < _SMALL_RECORD_BYTES * len(block)
        return block, passed

    def mark(self) -> Mark:
        while self._moved:
            member = self._members[slot := self._moved.pop()]
            self._entries[slot] = {"slot": slot, "index": member.index, **member.cursor.mark()}
        mark = {
            "input": self._input.mark(),
            "turn": self._turn,
            "used": self._used,
            "children": list(self._entries.values()),
        }
        return {**mark, "waiting": len(self._waiting)} if self._waiting else mark

    def close(self) -> None:
        for member in (*self._members.values(), *self._waiting):
            member.cursor.close()
        self._input.close()
        if self._workers:
            self._workers.close()

    def _plan_reading(self) -> Reading | None:
        if not (parallelism := self._plan.parallelism):
            return None
        context, most = self._context, self._plan.cycle_length + parallelism.children_ahead
        runtime = context.scope.runtime
        gate: AbstractContextManager[Any] = contextlib.nullcontext()
        if parallelism.executor != THREAD:
            from feedline.ops.combine import remote_children  # slow to import

            self._workers = remote_children.ChildWorkers.of(self._plan, parallelism, context.scope)
            queue = runtime.queue(4 * self._workers.count)  # so that no worker waits for a thread
        elif parallelism.workers == AUTOTUNE:
            queue = runtime.queue(most, runtime.storage)
        else:
            queue = runtime.queue(parallelism.workers)
            gate = threading.Semaphore(parallelism.workers)  # for children that keep their threads
        ring = partial(self._news.put, None) if self._sloppy_multiple else _do_nothing
        return Reading(parallelism.elements_ahead, context.buffer_bytes // most, queue, gate, ring)

    def _read_in_sequence(self, n: int) -> Block | None:
        """Reads one child after another, without the cost of `_deal` for each small child."""
        members = self._members
        while members or self._open_next():
            if block := members[0].cursor.read(n):
                self._moved.add(0)
                return block  # type: ignore[no-any-return]
            self._retire(0)
        return None

    def _open_next(self) -> bool:
        self._context.scope.check()
        if self._waiting or self._read_input():
            self._seat(0, self._waiting.popleft())
        return bool(self._members)

    def _deal(
        self,
        n: int,
        find_ring: Callable[[], _Ring | None],
        stock: Callable[[_Member, int, bool], int],
    ) -> tuple[int, list[tuple[_Member, int]]]:
        """Moves over 1 to `n` positions, as far as the children's `stock` reaches.

        Returns how much of the first turn was used before, and each child's share in turn order.
        """
        while ring := find_ring():
            robin = _RoundRobin(len(ring.slots), self._plan.block_length, self._used)
            count, reached = n, []
            for place, slot in enumerate(ring.in_turn()):
                if not (share := robin.share(place, count)):
                    break
                reached.append(slot)
                member = self._members.get(slot)
                at_hand = stock(member, share, not place) if member else 0
                if at_hand < share:
                    count = robin.position(place, at_hand)
            if not count:
                self._retire(reached[0])
                continue
            turns, self._used = divmod(count + robin.used, robin.length)
            self._turn = ring.slots[(ring.first + turns) % robin.members]
            shares = [(slot, robin.share(place, count)) for place, slot in enumerate(reached)]
            self._moved.update([slot for slot, share in shares if share])
            dealt = [(self._members[slot], share) for slot, share in shares if share]
            if self._reading and self._reading.limit != AUTOTUNE:
                self._to_start += [member for member, _ in dealt]
            return robin.used, dealt
        return 0, []

    def _announce(self, count: int) -> None:
        """Tells each child that `needs_demand` its share of the next `count` elements."""
        if (ring := self._open_ring()) and self._members[
            ring.slots[ring.first]
        ].cursor.needs_demand:
            robin = _RoundRobin(len(ring.slots), self._plan.block_length, self._used)
            for place, slot in enumerate(ring.in_turn()):
                if not (share := robin.share(place, count)):
                    break
                self._members[slot].cursor.expect(share)

    def _stock_to_read(self, member: _Member, share: int, is_first: bool) -> int:
        """How many elements a member has at hand. Only the first member is waited for.

        So a later member never holds back an earlier one's elements.
        """
        is_ready = is_first or not self._reading or member.cursor.is_ready()
        return member.cursor.stock(share) if is_ready else 0

    def _ring_to_read(self) -> _Ring | None:
        ring = self._open_ring()
        self._to_start = [member for member in self._to_start if not member.cursor.start()]
        if not (self._sloppy_multiple and ring):
            return ring
        while True:
            while not self._news.empty():
                self._news.get()
            if ready := [slot for slot in ring.in_turn() if self._members[slot].cursor.is_ready()]:
                break
            self._wait_for_news()
        if ready[0] != ring.slots[ring.first]:
            self._used = 0
        return _Ring(ready, 0)

    def _wait_for_news(self) -> None:
        scope = Scope(self._context.scope)
        scope.on_stop(partial(self._news.put, None))
        try:
            wait_on(self._news)
            scope.check()
        finally:
            scope.stop()

    def _open_ring(self) -> _Ring | None:
        """Opens the children that are due. Returns the live slots, or None if there are none."""
        self._context.scope.check()
        if parallelism := self._plan.parallelism:
            # Slots are refilled in the order they come up, so opening early changes no order.
            while self._vacant and (self._waiting or self._read_input()):
                self._seat(self._vacant.popleft(), self._waiting.popleft())
            while len(self._waiting) < parallelism.children_ahead and self._read_input():
                pass
        elif self._turn not in self._members and (self._waiting or self._read_input()):
            self._seat(self._turn, self._waiting.popleft())
        if type(self._slots) is range:
            if self._waiting or not self._input.ended:
                return _Ring(self._slots, self._turn)
            self._slots = sorted(self._members)
        if not self._slots:
            return None
        return _Ring(self._slots, bisect.bisect_left(self._slots, self._turn) % len(self._slots))

    def _seat(self, slot: int, member: _Member) -> None:
        self._members[slot] = member
        self._moved.add(slot)

    def _read_input(self) -> bool:
        if block := self._input.read(1):
            self._waiting.append(self._open_member(block, self._input.count - 1, START))
        return bool(block)

    def _reopen_members(self, mark: Mark) -> None:
        count = mark["input"]["count"]
        saved = sorted(mark["children"], key=lambda child: child["index"])
        saved += [{"index": index} for index in range(count - mark.get("waiting", 0), count)]
        blocks = list(self._input.replay(np.array([child["index"] for child in saved], np.int64)))
        inputs = [block.slice(at, at + 1) for block in blocks for at in range(len(block))]
        for child, block in zip(saved, inputs, strict=True):
            position = {key: child[key] for key in child.keys() - {"slot", "index"}}
            member = self._open_member(block, child["index"], position)
            if "slot" in child:
                self._seat(child["slot"], member)
            else:
                self._waiting.append(member)

    def _open_member(self, block: Block, index: int, mark: Mark) -> _Member:
        context = self._context.child(index)
        facts = self._plan.make_child, block, index, self._label, self._draw, self._purpose
        if not self._reading:
            cursor = context.open(Child(*facts, None), mark)
            return _Member(index, cursor if self._is_in_sequence else PeekingCursor(cursor))
        if self._workers and not block.failures:
            reader = self._workers.read(Child(*facts, None), context, mark, self._reading)
        else:
            reader = ChildReader(partial(Child, *facts), context, mark, self._reading)
        self._to_start.append(member := _Member(index, reader))
        return member

    def _retire(self, slot: int) -> None:
        self._members.pop(slot).cursor.close()
        self._entries.pop(slot, None)
        self._moved.discard(slot)
        if isinstance(self._slots, list):
            del self._slots[bisect.bisect_left(self._slots, slot)]
        elif self._reading:
            self._vacant.append(slot)
        self._turn, self._used = (slot + 1) % self._plan.cycle_length, 0
        oldest = next(iter(self._members.values()), None)
        self._input.release_before(
            oldest.index if oldest else self._input.count - len(self._waiting)
        )


def _do_nothing() -> None:
    pass
