"""`interleave`: tf.data's round robin over the datasets made from each input."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from feedline import _kernels
from feedline.engine.cursors.buffered import Lookahead
from feedline.engine.cursors.cursor import Cursor, Picked, pick_from
from feedline.engine.data.block import Block, concatenate
from feedline.engine.data.columns import Strings
from feedline.engine.execute.held import HeldInput
from feedline.engine.execute.prefetcher import wait_on
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import Plan, plan_node
from feedline.engine.state.marks import START, Mark
from feedline.engine.state.seeds import Seed, SeedAndEpoch
from feedline.executors import THREAD
from feedline.ops.combine.children import Child, ChildReader
from feedline.runtime.workers import AUTOTUNE, Scope
from feedline.spec.dtypes import Indices

if TYPE_CHECKING:
    from feedline.ops.combine.remote_children import ChildWorkers

# Files are read in full to skip records smaller than this.
_SMALL_RECORD_BYTES = 16 << 10


@dataclass(frozen=True)
class Parallelism:
    """How children are read ahead, each on a thread of its own."""

    workers: int = AUTOTUNE  # how many are read at once; AUTOTUNE for all
    deterministic: bool | None = None  # None leaves it to the options
    elements_ahead: int = AUTOTUNE  # in each child
    children_ahead: int = 0  # that are read before their turn has come
    executor: str = THREAD  # with another, each thread only fetches from one of `workers`


@plan_node
class Interleave(Plan):
    op = "interleave"
    allows_sloppy_input = True  # so that it learns whether it may be sloppy itself

    source: Plan
    make_child: Callable[..., Any]
    cycle_length: int = 1
    block_length: int = 1
    parallelism: Parallelism | None = None
    seed: Seed | None = None  # for the random operators in the children, if they can have any
    also_checked: Plan | None = None  # what else a state must find unchanged

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _InterleaveCursor(self, context, mark)

    def ordering(self) -> dict[str, Any] | None:
        return {"cycle_length": self.cycle_length, "block_length": self.block_length}

    def where_it_runs(self) -> str:
        return self.parallelism.executor if self.parallelism else THREAD

    def is_sloppy(self, context: OpenContext) -> bool:
        if not (self.parallelism and context.grain):
            return False
        own = self.parallelism.deterministic
        return (context.options.deterministic if own is None else own) is False


@plan_node
class FlatMap(Interleave):
    op = "flat_map"

    def ordering(self) -> dict[str, Any] | None:
        return {}


@dataclass(slots=True)
class _Member:
    index: int  # of the input that it was made from
    cursor: Lookahead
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


class _InterleaveCursor(Cursor):
    """Moves as many turns at once as the children have elements for.

    In a sloppy order, a child that has nothing ready loses its turn.
    """

    def __init__(self, plan: Interleave, context: OpenContext, mark: Mark) -> None:
        self._plan = plan
        self._grain = context.grain if plan.is_sloppy(context) else 0
        self._given = 0  # by `read`; the consumer's elements end at each multiple of the grain
        context = context._replace(grain=0)
        self._context = context._replace(salts=(*context.salts, *plan.source.salts()))
        self._draw = context.draws[plan.seed] if plan.seed else None
        if self._draw and context.sharded:
            self._draw = SeedAndEpoch(0, self._draw.epoch)  # all processes must find the same order
        self._turn: int = mark.get("turn", 0)
        self._used: int = mark.get("used", 0)
        self._members: dict[int, _Member] = {}  # by slot
        self._waiting: deque[_Member] = deque()  # for a slot; they are the latest inputs
        self._reads_small_records = False
        self._gate: AbstractContextManager[Any] = contextlib.nullcontext()
        self._hosts: ChildWorkers | None = None
        if (parallelism := plan.parallelism) and parallelism.executor != THREAD:
            from feedline.ops.combine import remote_children  # slow to import

            self._hosts = remote_children.ChildWorkers(plan, parallelism, context.scope)
        elif parallelism and parallelism.workers != AUTOTUNE:
            self._gate = threading.Semaphore(parallelism.workers)
        self._news: SimpleQueue[None] = SimpleQueue()
        self._input = HeldInput(plan.source, context, mark.get("input", START), spacing=1)
        if mark:
            self._reopen_members(mark)

    def read(self, n: int) -> Block | None:
        if self._grain:
            n = min(n, self._grain - self._given % self._grain)
        if self._plan.cycle_length == 1 and not self._plan.parallelism:
            return self._read_in_sequence(n)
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
        children = [
            {"slot": slot, "index": member.index, **member.cursor.mark()}
            for slot, member in self._members.items()
        ]
        mark = {
            "input": self._input.mark(),
            "turn": self._turn,
            "used": self._used,
            "children": children,
        }
        return {**mark, "waiting": len(self._waiting)} if self._waiting else mark

    def close(self) -> None:
        for member in (*self._members.values(), *self._waiting):
            member.cursor.close()
        self._input.close()
        if self._hosts:
            self._hosts.close()

    def _read_in_sequence(self, n: int) -> Block | None:
        """What `_deal` would come to, without its cost for each of many small children."""
        while self._open_ring():
            if block := self._members[0].cursor.read(n):
                return block
            self._retire(0)
        return None

    def _deal(
        self, n: int, find_ring: Callable[[], list[int]], stock: Callable[[_Member, int, bool], int]
    ) -> tuple[int, list[tuple[_Member, int]]]:
        """Moves over 1 to `n` positions, as far as the children's `stock` reaches.

        Returns how much of the first turn was used before, and each child's share in turn order.
        """
        while ring := find_ring():
            robin = _RoundRobin(len(ring), self._plan.block_length, self._used)
            count = n
            for place, slot in enumerate(ring):
                if not (share := robin.share(place, count)):
                    break
                member = self._members.get(slot)
                at_hand = stock(member, share, not place) if member else 0
                if at_hand < share:
                    count = robin.position(place, at_hand)
            if not count:
                self._retire(ring[0])
                continue
            turns, self._used = divmod(count + robin.used, robin.length)
            self._turn = ring[turns % len(ring)]
            shares = ((slot, robin.share(place, count)) for place, slot in enumerate(ring))
            return robin.used, [(self._members[slot], share) for slot, share in shares if share]
        return 0, []

    @staticmethod
    def _stock_to_read(member: _Member, share: int, is_first: bool) -> int:
        """Waits only for the first, so that no element is held back by a later one."""
        return member.cursor.stock(share) if is_first or member.cursor.is_ready() else 0

    def _ring_to_read(self) -> list[int]:
        ring = self._open_ring()
        if self._plan.parallelism:
            for member in (*[self._members[slot] for slot in ring], *self._waiting):
                member.cursor.start()
        if not (self._grain and ring):
            return ring
        while True:
            while not self._news.empty():
                self._news.get()
            if ready := [slot for slot in ring if self._members[slot].cursor.is_ready()]:
                break
            self._wait_for_news()
        if ready[0] != ring[0]:
            self._used = 0
        return ready

    def _wait_for_news(self) -> None:
        scope = Scope(self._context.scope)
        scope.on_stop(partial(self._news.put, None))
        try:
            wait_on(self._news)
            scope.check()
        finally:
            scope.stop()

    def _open_ring(self) -> list[int]:
        """Opens the children that are due. Returns the live slots, from the one in turn."""
        self._context.scope.check()
        parallelism = self._plan.parallelism
        ring = [*range(self._turn, self._plan.cycle_length), *range(self._turn)]
        # Slots are refilled in the order they come up, so opening early changes no order.
        for slot in ring if parallelism else ring[:1]:
            if slot not in self._members and (self._waiting or self._read_input()):
                self._members[slot] = self._waiting.popleft()
        while (
            parallelism and len(self._waiting) < parallelism.children_ahead and self._read_input()
        ):
            pass
        if self._waiting or not self._input.ended:
            return ring
        return [slot for slot in ring if slot in self._members]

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
                self._members[child["slot"]] = member
            else:
                self._waiting.append(member)

    def _open_member(self, block: Block, index: int, mark: Mark) -> _Member:
        plan, context = self._plan, self._context.child(index)
        child = Child(plan.make_child, block, index, plan.label, self._draw, bool(plan.parallelism))
        if not (parallelism := plan.parallelism):
            return _Member(index, Lookahead(context.open(child, mark)))
        max_bytes = context.buffer_bytes // (plan.cycle_length + parallelism.children_ahead)
        ring = partial(self._news.put, None) if self._grain else _do_nothing
        limit = parallelism.elements_ahead
        if self._hosts and not block.failures:
            return _Member(index, self._hosts.read(child, context, mark, max_bytes, ring))
        return _Member(index, ChildReader(child, context, mark, limit, max_bytes, self._gate, ring))

    def _retire(self, slot: int) -> None:
        self._members.pop(slot).cursor.close()
        self._turn, self._used = (slot + 1) % self._plan.cycle_length, 0
        indices = [member.index for member in self._members.values()]
        self._input.release_before(min(indices, default=self._input.count - len(self._waiting)))


def _do_nothing() -> None:
    pass
