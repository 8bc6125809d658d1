"""What a cursor knows about the iteration that it is opened in."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from feedline.engine.cursors.cursor import Cursor
from feedline.engine.cursors.meters import meter_for_input
from feedline.engine.cursors.unary import NO_INPUT
from feedline.engine.plan.capabilities import Files, RandomAccess, Rows
from feedline.engine.plan.node import Plan
from feedline.engine.plan.options import Options
from feedline.engine.state.marks import START, Mark, without
from feedline.engine.state.past import Past
from feedline.engine.state.progress import Closed
from feedline.engine.state.seeds import Seed, SeedAndEpoch, derive_key
from feedline.errors import StateError
from feedline.io.passes import PassFiles
from feedline.runtime.scope import Scope

# How far one operator may run ahead of its consumer, unless the options say.
_BUFFER_BYTES = 32 << 20

_Event = TypeVar("_Event")


class Loss:
    """The event of meeting an error that costs many records (`is_loss`), even if it is skipped."""


class FilesOpened(NamedTuple):
    """The event of opening a dataset that a function made, with the files that it reads."""

    files: Files


class CacheIndexed(NamedTuple):
    """The event of a cache giving its elements by index, with their number."""

    length: int


class PutOff(NamedTuple):
    """The event of putting work off, during a restore, until all skipping is over."""

    work: Callable[[], object]


class PassBegun(NamedTuple):
    """The event of a `repeat` opening a pass, which it counts from 0."""

    number: int


class Upcoming(NamedTuple):
    """The event of opening one input, with the inputs that will only be opened after it."""

    inputs: Sequence[Plan]


class Run(NamedTuple):
    """One tree of cursors. `CursorTree` sets it, and a source that outlives a tree reads it."""

    number: int = 0  # a later tree has a higher one
    goes_back: bool = False  # whether it follows a restore, a retry or a reset


@dataclass
class Status:
    """What all the cursors of one iterator share."""

    # While a mark is being opened, nothing reads ahead and nothing is reported a second time.
    restoring: bool = False
    run: Run = field(default_factory=Run)
    # While a state is carried over to a changed pipeline, this opens every cursor. All marks must
    # then be taken anew, so a node opens all its inputs at once, and keeps no mark as it was given.
    watcher: Callable[[OpenContext, Plan, Mark], Cursor] | None = None
    past: Past = field(default_factory=Past)
    errors_ignored: int = 0
    # For each `sample_from_datasets`, the inputs that need no more warning of being empty.
    warned: dict[str, set[int]] = field(default_factory=dict)
    # How many records a `sharded_batch` found in a last, smaller global batch, dropped or padded.
    remainder: int = 0
    # The reason, once a source has been read that cannot be opened from a mark.
    unsaveable: str | None = None
    # The versions of the files that the iteration has seen, which a retry must find again.
    files: PassFiles = field(default_factory=PassFiles)


class OpenContext(NamedTuple):
    """What a node gets to open a cursor with, and opens its inputs through.

    It holds only what differs from one iteration or pass to the next. What follows from the plan
    itself is worked out by `lower`.
    """

    draws: Mapping[Seed, SeedAndEpoch]
    scope: Scope
    status: Status
    options: Options
    files: PassFiles
    # Tells apart the passes of a `repeat` and the children of an `interleave`.
    key: int = 0
    # The salts of the pipeline that made this child, which a `random_map` in it cannot see.
    salts: tuple[int, ...] = ()
    # The index of the lane that this cursor belongs to. Each lane has random numbers of its own.
    lane: int = 0
    # Like `key`, but the same in all the children of an `interleave`.
    pass_key: int = 0
    # What a logical node needs of the state besides its mark: a mixture's eras, or lanes' address.
    past: Mapping[Plan, Any] = MappingProxyType({})
    # For each type of event, the function of a later cursor that wants to hear of it.
    listeners: Mapping[type, Callable[[Any], object]] = MappingProxyType({})

    @property
    def buffer_bytes(self) -> int:
        return self.options.buffer_bytes or _BUFFER_BYTES

    @property
    def place(self) -> int:
        """Tells apart the passes and the branches in which one node is opened."""
        return derive_key(self.key, *self.salts) >> 16  # 48 bits survive any JSON reader

    def open(self, plan: Plan, mark: Mark = START) -> Cursor:
        """A cursor of a lowered plan, which is timed from outside."""
        if self.status.watcher:
            return self.status.watcher(self, plan, mark)
        opening = _open_and_skip if "skip" in mark else type(plan).open
        if meter := meter_for_input(plan):
            return meter.watch(meter.call(opening, plan, self, mark))
        return opening(plan, self, mark)

    def restore(self, plan: Plan, mark: Mark) -> Cursor:
        """`open`, and then the work that the cursors have put off."""
        put_off: list[PutOff] = []
        cursor = self.listening(PutOff, put_off.append).open(plan, mark)
        try:
            while put_off:
                put_off.pop().work()
        except BaseException:
            cursor.close()
            raise
        return cursor

    def open_input(self, plan: Plan, mark: Mark, key: str = "source") -> Cursor:
        """The input of a `UnaryCursor` that stood at `mark`, and keeps the input's under `key`."""
        return NO_INPUT if mark.get("ended") else self.open(plan, mark.get(key, START))

    def rows(self, plan: Plan) -> Rows:
        """An input's elements by index."""
        assert isinstance(plan, RandomAccess)
        if not (meter := meter_for_input(plan)):
            return plan.rows(self)
        length, make, *hints = meter.call(plan.rows, self)
        return Rows(length, partial(meter.call_and_count, make), *hints)

    def child(self, index: int) -> OpenContext:
        """The context of one child of an `interleave`."""
        draws, scope, status, options, files, key, salts, *others = self
        key = derive_key(key, index)
        files = PassFiles(files, (key, salts))
        return OpenContext(draws, scope, status, options, files, key, salts, *others)  # type: ignore[arg-type]

    def in_pass(self, number: int) -> OpenContext:
        """The context of one pass of a `repeat`."""
        return self.child(number)._replace(pass_key=derive_key(self.pass_key, number))

    def branch(self, number: int) -> OpenContext:
        """The context of one of several inputs whose elements are merged into one dataset."""
        # Below -1, so unlike any operator's salt.
        return self._replace(salts=(*self.salts, -1 - number)) if number else self

    def for_all_lanes(self) -> OpenContext:
        """The context of an input that the lanes divide between them, and so must find alike."""
        return self._replace(lane=0) if self.lane else self

    def for_all_parts(self) -> OpenContext:
        """The context of a deal, which lanes and an `interleave`'s children must all find alike."""
        return self._replace(lane=0, key=self.pass_key)

    def in_new_scope(self) -> OpenContext:
        return self._replace(scope=Scope(self.scope))

    def replaying(self) -> OpenContext:
        """The context of a second cursor, which reads nothing ahead and reports nothing again."""
        status = Status(restoring=True, watcher=self.status.watcher, past=self.status.past)
        return self._replace(status=status).deaf_to(PutOff, PassBegun, Closed)

    def listening(self, kind: type[_Event], listener: Callable[[_Event], object]) -> OpenContext:
        """A context whose cursors report the events of this type to `listener`."""
        return self._replace(listeners={**self.listeners, kind: listener})

    def deaf_to(self, *kinds: type) -> OpenContext:
        """A context whose cursors report the events of these types to no later cursor."""
        if not self.listeners or self.listeners.keys().isdisjoint(kinds):
            return self
        return self._replace(listeners={k: v for k, v in self.listeners.items() if k not in kinds})

    def report(self, event: object) -> None:
        if listener := self.listeners.get(type(event)):
            listener(event)

    def close(self, cursor: Cursor | None) -> None:
        """Ends a whole tree of cursors, and waits for its threads."""
        self.scope.stop()
        if cursor:
            cursor.close()
        self.scope.join()

    def random_key(self, seed: Seed, each_epoch: bool) -> int:
        """The key of a random operator. With `each_epoch`, each epoch and pass has its own."""
        value, epoch = self.draws[seed]
        return derive_key(self.lane, value, *((epoch, self.key) if each_epoch else (0, 0)))


def _open_and_skip(plan: Plan, context: OpenContext, mark: Mark) -> Cursor:
    return skipped_on(plan.open(context, without(mark, "skip")), plan, mark["skip"])


def skipped_on(cursor: Cursor, plan: Plan, count: int) -> Cursor:
    """The cursor of `plan`, after so many elements that it is known to have."""
    if count and cursor.skip(count) < count:
        cursor.close()
        raise replay_error(plan, "ended before the saved position")
    return cursor


def replay_error(plan: Plan, what: str) -> StateError:
    return StateError(
        f"cannot resume: when replayed, {plan.label} {what}. Either its data has changed, or a "
        "function in it does not decide the same way twice, such as a filter on global randomness. "
        "Make it repeatable, or start without the state."
    )
