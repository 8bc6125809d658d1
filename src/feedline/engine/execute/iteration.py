"""One iteration over a plan: its cursors, and where its consumer stands."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

from feedline.engine.cursors.meters import iterator_meter
from feedline.engine.data.block import NO_FAILURES, Block
from feedline.engine.execute.cursor_tree import CursorTree, draw_seeds
from feedline.engine.execute.epochs import Pass
from feedline.engine.execute.states import SavedState, encode_state
from feedline.engine.execute.tracking import is_tracked
from feedline.engine.plan.context import Run, Status
from feedline.engine.plan.fingerprint import Change, Fingerprint
from feedline.engine.plan.node import Plan
from feedline.engine.plan.purpose import ITERATING, Purpose
from feedline.engine.plan.traits import Trait
from feedline.engine.plan.tree import (
    allow_recursion,
    cardinality_of,
    has,
    has_own_start,
    is_per_rank,
    seeds_of,
    walk,
    why_unsaveable,
)
from feedline.engine.state.history import MOST_AHEAD, History, extended, position_after
from feedline.engine.state.marks import START, Mark, advanced
from feedline.engine.state.progress import progress_at
from feedline.engine.state.seeds import SeedAndEpoch
from feedline.errors import StateError
from feedline.io.passes import PassFiles
from feedline.runtime.threads import Stopped

# A read that is stuck in a user's function cleans up by itself when it returns.
_LOCK_SECONDS = 2.0

_End: TypeAlias = Callable[[], Exception]
_CLOSED = partial(ValueError, "the iterator is closed; reset() or load_state_dict() opens it again")
_FORKED = partial(
    RuntimeError,
    "this iterator was running when the process forked, and cannot go on in the child; make a new "
    "one there, and give it this one's state_dict() to continue from the same place",
)


_UNREPEATABLE = partial(
    StateError,
    "this iterator was interrupted while it read a generator or a borrowed iterator that cannot go "
    "back, so going on could lose elements; reset() starts it again",
)


@dataclass(slots=True)
class _Delivery:
    """A block on its way to the consumer, between the marks before and after it."""

    before: Mark
    after: Mark
    elements: list[Any] = field(default_factory=list)
    # The failed positions and their errors, the next one last.
    failures: list[tuple[int, Exception]] = field(default_factory=list)
    # How many positions have been raised or moved to `Iteration.ready`.
    released: int = 0
    history: History = ()
    # How many elements of the history's last block were dropped when the iteration was closed.
    dropped: int = 0


class Iteration:
    """The work behind an iterator.

    The position never depends on the cursors: if a read raises, they are dropped, and the next read
    opens new ones from it. `state` waits for no lock, so a signal handler can call it at any
    moment. Python runs handlers, and switches threads, only at calls and loops; so the statements
    that move the position have neither between them.

    Attributes:
        ready: The next elements, in reverse. The consumer takes them, and calls `refill` if none.
    """

    def __init__(self, plan: Plan, epoch: int | None, purpose: Purpose = ITERATING) -> None:
        allow_recursion(plan)
        self._purpose = purpose
        self.ready: list[Any] = []
        self.status = Status()
        self.plan = plan
        self._tree: CursorTree | None = None
        self._lock = threading.RLock()
        self._fingerprint = _take_fingerprint(plan, self.status)
        self._draws = draw_seeds(plan, epoch)
        self._delivery = _Delivery(START, START)
        # What `refill` raises instead of reading, once the iteration is over.
        self._end: _End | None = None
        # The positions not yet fetched, if that is known and matters to `is_finished`.
        self._left = cardinality_of(plan) if is_per_rank(plan) else -1
        self._pass: Pass | None = None
        self.meter = iterator_meter(plan)
        _iterations.add(self)

    def watch_pass(self) -> None:
        """Notes this as the dataset's next epoch, and warns if the ranks may be out of step."""
        self._pass = Pass(self.plan, self.is_finished)

    def refill(self) -> None:
        """Puts the next elements in `ready`, or raises the failure that comes first."""
        if (failure := self._advance()) is not None:
            try:
                raise failure
            finally:
                del failure  # its traceback refers to this frame

    def pull(self) -> Block | None:
        """The next position, failed or not, for a consumer inside feedline."""
        ready = self.ready
        while not ready:
            try:
                failure = self._advance()
            except StopIteration:
                return None
            if failure is not None:
                return Block.of_outcomes([failure])
        element = ready[-1]  # with no call since the check, so no other thread has taken it
        del ready[-1]
        return Block.of([element])

    def _advance(self) -> Exception | None:
        with self._lock:
            while not self.ready:
                delivery = self._delivery
                start, failures = delivery.released, delivery.failures
                if failures and failures[-1][0] == start:
                    error = failures[-1][1]
                    del failures[-1]
                    delivery.released = start + 1
                    return error
                if start == len(delivery.elements):
                    self.meter.serve(self._fetch)
                    continue
                stop = failures[-1][0] if failures else len(delivery.elements)
                sound = delivery.elements[start:stop][::-1]
                # Only the consumer keeps an element alive from here on.
                delivery.elements[start:stop] = [None] * len(sound)
                delivery.released = stop
                self.ready += sound
        return None

    def skip(self, n: int) -> int:
        """Passes `n` positions, or fewer at the end."""
        with self._lock:
            passed = 0
            # Fetched elements are passed as `next()` would pass them, so the position stays exact.
            while passed < n and not self._is_drained():
                if self.ready:
                    count = min(n - passed, len(self.ready))
                    del self.ready[-count:]
                    passed += count
                else:
                    passed += self._advance() is not None
            if passed < n and not self.has_ended:
                before = self.meter.elements
                self.meter.serve(partial(self._fetch, min(n - passed, sys.maxsize)))
                passed += self.meter.elements - before
            return passed

    def state(self, consumed: int | None = None) -> dict[str, Any]:
        """Where the consumer stands, or where it stood when it had taken `consumed` elements."""
        if reason := self.status.unsaveable or why_unsaveable(self.plan):
            raise StateError(f"cannot save this iterator: {reason}")
        if self._lacks_start(self._position()):
            self._settle_start()
        position = self._position() if consumed is None else self._position_after(consumed)
        return encode_state(self.plan, self._fingerprint, self._draws, position, self.status.past)

    def progress(self, consumed: int | None = None) -> dict[str, dict[str, float]]:
        position = self._position() if consumed is None else self._position_after(consumed)
        return progress_at(position, self._fingerprint.source_names())

    def load(
        self, state: Any, plan: Plan, allow_changes: bool = False, flag_of: str = "load_state_dict"
    ) -> list[Change]:
        """Goes to a state, and returns the changes that it accepted. See `require_unchanged`."""
        if reason := why_unsaveable(plan):
            raise StateError(f"cannot resume: {reason}")
        status = Status(errors_ignored=self.status.errors_ignored)
        fingerprint = _take_fingerprint(plan, status)
        saved = SavedState(state, plan, fingerprint)
        if not allow_changes:
            saved.require_unchanged(flag_of)
        draws, position = saved.draws, saved.position(status)
        tree = CursorTree(plan, draws, status, position)
        meter = iterator_meter(plan)
        try:
            cursor = meter.call(tree.cursor)
            if is_tracked(plan):
                position = cursor.mark()  # which has the lanes, and what has been drawn
        except BaseException:
            tree.close()
            raise
        meter.clear()  # or a replay would outweigh the iteration for long
        # A stored copy of this iteration's own pipeline must move the user's dataset on too.
        moved = [plan, self.plan] if self._is_copy_of_own(plan, fingerprint, draws) else [plan]
        with self._lock:
            self._move_to(position, end=None)
            self.plan, self._fingerprint, self._draws, self._tree = plan, fingerprint, draws, tree
            self.status, self.meter = status, meter
        for each in moved:
            for seed, draw in zip(seeds_of(each), draws, strict=True):
                seed.continue_after(draw)
        return saved.changes

    def reset(self, other: Plan | None) -> None:
        """Starts the same epoch again, or the next epoch of another plan."""
        plan = other or self.plan
        allow_recursion(plan)
        status = Status(errors_ignored=self.status.errors_ignored, run=Run(goes_back=not other))
        fingerprint = _take_fingerprint(plan, status)
        draws = draw_seeds(other, None) if other else self._draws
        with self._lock:
            self._move_to(START, end=None)
            self.plan, self._fingerprint, self._draws = plan, fingerprint, draws
            self.status, self.meter = status, iterator_meter(plan)

    def close(self) -> None:
        self._end = self._end or _CLOSED
        if tree := self._tree:
            tree.scope.stop()  # makes a read in another thread let go of the lock
        if self._lock.acquire(timeout=_LOCK_SECONDS):
            try:
                self._stop_here(self._end)
            finally:
                self._lock.release()

    def drop(self) -> None:
        """Closes an iteration that nobody will use again. The garbage collector may call this."""
        if not sys.is_finalizing():
            if self._pass:
                self._pass.settle()
            self._close_tree()

    @property
    def has_ended(self) -> bool:
        return self._end is StopIteration

    def has_ended_at(self, consumed: int | None) -> bool:
        """Whether the end has been seen, and lies right after the first `consumed` elements."""
        return self.has_ended and consumed in (None, self.elements_taken())

    def is_finished(self) -> bool:
        """Whether the consumer has seen the end, or has taken all that a known length promises."""
        return self.has_ended or (self._is_drained() and not self._left)

    def elements_given(self) -> int:
        """How many positions the consumer has taken since `meter` began."""
        delivery = self._delivery
        waiting = len(delivery.elements) - delivery.released + len(self.ready)
        return self.meter.elements - waiting - delivery.dropped

    def elements_taken(self) -> int:
        """How many elements, without failures, the consumer has taken since the start or `load`."""
        delivery = self._delivery
        waiting = len(delivery.elements) - delivery.released - len(delivery.failures)
        fetched = delivery.history[-1].stop if delivery.history else 0
        return fetched - waiting - len(self.ready) - delivery.dropped

    def _is_drained(self) -> bool:
        return not self.ready and self._delivery.released == len(self._delivery.elements)

    def _lacks_start(self, position: Mark) -> bool:
        return not position and has_own_start(self.plan)

    def _settle_start(self) -> None:
        """Replaces the empty mark by the cursors' own, unless a read is under way."""
        if not self._lock.acquire(blocking=False):
            return
        try:
            if self._tree is None:
                tree = CursorTree(self.plan, self._draws, self.status, START, self._purpose)
                with contextlib.closing(tree):
                    self._move_to(tree.cursor().mark(), self._end)
        finally:
            self._lock.release()

    def _is_copy_of_own(
        self, plan: Plan, fingerprint: Fingerprint, draws: list[SeedAndEpoch]
    ) -> bool:
        return (
            plan is not self.plan
            and fingerprint.stages == self._fingerprint.stages
            and len(draws) == len(self._draws)
            and [node.op for node in walk(plan)] == [node.op for node in walk(self.plan)]
        )

    def _position(self) -> Mark:
        delivery = self._delivery
        given = delivery.released - len(self.ready)
        if given == len(delivery.elements):
            return delivery.after
        return advanced(delivery.before, given)

    def _position_after(self, consumed: int) -> Mark:
        delivery, taken = self._delivery, self.elements_taken()
        if not taken - MOST_AHEAD <= consumed <= taken:
            raise ValueError(
                f"consumed is {consumed}, but must be from {max(0, taken - MOST_AHEAD)} to "
                f"{taken}: {taken} elements have been given out since the start or the last load, "
                f"and a state can go back by at most {MOST_AHEAD}"
            )
        return position_after(delivery.history, consumed) if delivery.history else delivery.after

    def _fetch(self, skipped: int = 0) -> None:
        """Delivers the next block; or, if `skipped` is given, passes so many positions instead."""
        if self._tree and self._tree.has_overrun:
            self._give_up_tree()  # an interrupt arrived while an earlier one was handled
        if self._end:
            raise self._end()
        position = self._delivery.after
        tree = self._tree or CursorTree(
            self.plan, self._draws, self.status, position, self._purpose
        )
        self._tree = tree
        try:
            tree.has_overrun = True
            if self._lacks_start(position):
                position = tree.cursor().mark()
            block = None if skipped else tree.sizer.read(tree.read_elements, sys.maxsize)[0]
            count = tree.cursor().skip(skipped) if skipped else len(block or ())
            tree.scope.check()
            if count:
                failed, after = block.failures if block else NO_FAILURES, tree.cursor().mark()
                history = extended(self._delivery.history, count, sorted(failed), position, after)
                failures, elements = (
                    sorted(failed.items(), reverse=True),
                    block.elements() if block else [],
                )
                self._delivery = _Delivery(position, after, elements, failures, 0, history)
                tree.has_overrun = False
                self._left -= count
                self.meter.elements += count
                if count >= skipped:
                    return
            self._end = StopIteration
        except Stopped:
            pass
        except BaseException:
            self._give_up_tree()
            raise
        self._close_tree()

    def _give_up_tree(self) -> None:
        if self.status.unsaveable:
            self._end = self._end or _UNREPEATABLE
        self.status.files.keep_open_passes()
        self._close_tree()

    def _stop_here(self, end: _End | None) -> None:
        history = self._delivery.history
        dropped = history[-1].stop - self.elements_taken() if history else 0
        self._move_to(self._position(), end, history, dropped)

    def _move_to(
        self, position: Mark, end: _End | None, history: History = (), dropped: int = 0
    ) -> None:
        if self._pass:
            self._pass.settle()
        self._left = -1
        delivery = _Delivery(position, position, history=history, dropped=dropped)
        tree, self._tree = self._tree, None
        self._delivery, self._end = delivery, end
        del self.ready[:]
        if tree:
            tree.close()

    def _close_tree(self) -> None:
        tree, self._tree = self._tree, None
        if tree:
            tree.close()

    def _abandon_after_fork(self) -> None:
        """Drops the cursors in a forked child, where their threads are gone and locks may hang."""
        self._lock = threading.RLock()
        if self._tree:
            self._tree = None
            self._stop_here(_FORKED)


def _take_fingerprint(plan: Plan, status: Status) -> Fingerprint:
    """Its look at the files fixes the versions that the iteration reads."""
    # If nothing opens them, as with a million names of images, their versions only cost memory.
    with status.files if has(plan, Trait.OPENS_FILES) else PassFiles():
        return Fingerprint(plan)


_iterations: weakref.WeakSet[Iteration] = weakref.WeakSet()


@atexit.register
def stop_all() -> None:
    trees = [tree for iteration in list(_iterations) if (tree := iteration._tree)]
    for tree in trees:
        tree.scope.stop()
    for tree in trees:
        tree.scope.join()


def _abandon_all() -> None:
    for iteration in list(_iterations):
        iteration._abandon_after_fork()


os.register_at_fork(after_in_child=_abandon_all)
