"""`interleave`: tf.data's round robin over the datasets made from each input."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline import _kernels
from feedline.engine.block import Block, concatenate
from feedline.engine.calls import call_on_each
from feedline.engine.columns import Strings
from feedline.engine.held import HeldInput
from feedline.engine.indexed import IndexedCursor
from feedline.engine.lookahead import Lookahead
from feedline.engine.marks import START, Mark
from feedline.engine.plan import Cursor, Picked, Plan, Run, pick_from
from feedline.engine.prefetcher import Prefetcher
from feedline.engine.state import Outline
from feedline.engine.workers import AUTOTUNE, BUFFER_BYTES
from feedline.errors import StateError
from feedline.spec.dtypes import Indices

# Where tf.data would take the number of cores, which would tie the order to the machine.
AUTOTUNED_CYCLE = 16
# Files are read in full to skip records smaller than this.
_SMALL_RECORD_BYTES = 16 << 10


@dataclass(frozen=True, eq=False)
class Interleave(Plan):
    op = "interleave"

    source: Plan
    make_child: Callable[..., Plan]
    cycle_length: int
    block_length: int
    parallel: bool  # whether each child is read ahead, on a thread of its own
    also_checked: Plan | None = None  # what else a state must find unchanged

    def open(self, run: Run, mark: Mark) -> Cursor:
        return _InterleaveCursor(self, run, mark)

    def ordering(self) -> dict[str, Any]:
        return {"cycle_length": self.cycle_length, "block_length": self.block_length}


@dataclass(frozen=True, eq=False)
class _Failure(Plan):
    """The child of a failed input: one position, which holds the error."""

    op = "failure"

    error: Exception

    def open(self, run: Run, mark: Mark) -> Cursor:
        return IndexedCursor(mark, 1, lambda _: Block.of([None], {0: self.error}))

    def ordering(self) -> dict[str, Any]:
        return {}


@dataclass
class _Child:
    index: int  # of the input that it was made from
    digest: int
    cursor: Lookahead
    # Elements that a `skip` under way has passed in the child but not yet counted.
    credit: int = 0


class _Rota(NamedTuple):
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
    """Moves as many turns at once as the children have elements for."""

    def __init__(self, plan: Interleave, run: Run, mark: Mark) -> None:
        self._plan = plan
        self._run = run
        self._turn: int = mark.get("turn", 0)
        self._used: int = mark.get("used", 0)
        self._children: dict[int, _Child] = {}  # by slot
        self._reads_small_records = False
        self._input = HeldInput(plan.source, run, mark.get("input", START), spacing=1)
        saved = sorted(mark.get("children", []), key=lambda child: child["index"])
        blocks = list(self._input.replay(np.array([child["index"] for child in saved], np.int64)))
        plans = [child for block in blocks for child in self._make_plans(block)]
        for then, child_plan in zip(saved, plans, strict=True):
            self._open_child(then["slot"], then["index"], child_plan, then)

    def read(self, n: int) -> Block | None:
        self._open_ring()
        for child in self._children.values():
            child.cursor.start()
        used, shares = self._deal(n, lambda child, share: child.cursor.stock(share))
        parts = [block for child, share in shares if (block := child.cursor.read(share))]
        if len(parts) <= 1:
            return parts[0] if parts else None
        order = _kernels.weave_order(list(map(len, parts)), self._plan.block_length, used)
        return concatenate(parts).take(order)

    def skip(self, n: int) -> int:
        # A child that ends forfeits turns, so the others' shares of `n` only grow: skipping a share
        # before knowing where each child ends never skips too far.
        def stock(child: _Child, share: int) -> int:
            if child.credit < share:
                child.credit += child.cursor.skip(share - child.credit)
            return child.credit

        passed = 0
        while passed < n and (shares := self._deal(n - passed, stock)[1]):
            for child, share in shares:
                child.credit -= share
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
            {"slot": slot, "index": child.index, "digest": child.digest, "at": child.cursor.mark()}
            for slot, child in self._children.items()
        ]
        fields = {"turn": self._turn, "used": self._used, "children": children}
        return {"input": self._input.mark(), **fields}

    def close(self) -> None:
        for child in self._children.values():
            child.cursor.close()
        self._input.close()

    def _deal(
        self, n: int, stock: Callable[[_Child, int], int]
    ) -> tuple[int, list[tuple[_Child, int]]]:
        """Moves over 1 to `n` positions, as far as the children's `stock` reaches.

        Returns how much of the first turn was used before, and each child's share in turn order.
        """
        while ring := self._open_ring():
            rota = _Rota(len(ring), self._plan.block_length, self._used)
            count = n
            for member, slot in enumerate(ring):
                if not (share := rota.share(member, count)):
                    break
                at_hand = stock(self._children[slot], share) if slot in self._children else 0
                if at_hand < share:
                    count = rota.position(member, at_hand)
            if not count:
                self._retire(ring[0])
                continue
            turns, self._used = divmod(count + rota.used, rota.length)
            self._turn = ring[turns % len(ring)]
            shares = ((slot, rota.share(member, count)) for member, slot in enumerate(ring))
            return rota.used, [(self._children[slot], share) for slot, share in shares if share]
        return 0, []

    def _open_ring(self) -> list[int]:
        """Opens the children that are due. Returns the live slots, from the one in turn."""
        self._run.scope.check()
        ring = [*range(self._turn, self._plan.cycle_length), *range(self._turn)]
        # Slots are refilled in the order they come up, so opening early changes no order.
        for slot in ring if self._plan.parallel else ring[:1]:
            if slot not in self._children and (block := self._input.read(1)):
                self._open_child(slot, self._input.count - 1, self._make_plans(block)[0], None)
        return [slot for slot in ring if slot in self._children or not self._input.ended]

    def _make_plans(self, block: Block) -> list[Plan]:
        plan = self._plan
        plans, failed = call_on_each(plan.make_child, block, self._run.scope, plan.label, False)
        return [_Failure(failed[at]) if at in failed else child for at, child in enumerate(plans)]

    def _open_child(self, slot: int, index: int, plan: Plan, saved: Mark | None) -> None:
        digest = Outline(plan).digest()
        if saved and saved["digest"] != digest:
            raise StateError(
                f"cannot resume: input {index} of {self._plan.label}, {plan.walk()[0].summary()}, "
                "has changed since the state was saved. Restore it, or start without the state."
            )
        run, mark = self._run.child(index), saved["at"] if saved else START
        if self._plan.parallel:
            max_bytes = BUFFER_BYTES // self._plan.cycle_length
            cursor: Lookahead = Prefetcher(plan, run, mark, AUTOTUNE, max_bytes)
        else:
            cursor = Lookahead(run.open(plan, mark))
        self._children[slot] = _Child(index, digest, cursor)

    def _retire(self, slot: int) -> None:
        self._children.pop(slot).cursor.close()
        self._turn, self._used = (slot + 1) % self._plan.cycle_length, 0
        indices = [child.index for child in self._children.values()]
        self._input.release_before(min(indices, default=self._input.count))
