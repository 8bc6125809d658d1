"""The run that a plan's cursors are opened in."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from feedline.engine.cursors.cursor import Cursor
from feedline.engine.cursors.meters import meter_for_input
from feedline.engine.plan.node import Files, Plan, Rows
from feedline.engine.plan.options import Options
from feedline.engine.state.marks import START, Mark
from feedline.engine.state.seeds import Seed, SeedAndEpoch, derive_key
from feedline.errors import StateError
from feedline.runtime.workers import BUFFER_BYTES, Scope


@dataclass
class Status:
    """What all the cursors of one iterator share."""

    # While a mark is being opened, nothing reads ahead and nothing is reported a second time.
    restoring: bool = False
    errors_ignored: int = 0
    # How many records a `sharded_batch` found in a last, smaller global batch, dropped or padded.
    remainder: int = 0
    # Set once a source has been read that cannot be opened from a mark; see `why_unsaveable`.
    unsaveable: str | None = None
    # Whether the iteration only looks for an element spec, and so must take nothing from others.
    probing: bool = False
    # What a node found out about its files, and must not find out anew when it is opened again.
    findings: WeakKeyDictionary[Plan, Any] = field(default_factory=WeakKeyDictionary)


class OpenContext(NamedTuple):
    """What a cursor knows about the iteration that it is part of."""

    draws: Mapping[Seed, SeedAndEpoch]
    scope: Scope
    status: Status
    options: Options
    # Tells apart the passes of a `repeat` and the children of an `interleave`.
    key: int = 0
    # The `salts` of what made this child, which a `random_map` in it cannot see.
    salts: tuple[int, ...] = ()
    # Whether a `shard` follows, so that other processes must find the same order.
    sharded: bool = False
    # How many elements here make one of the iterator's, or 0 if the order must be the fixed one.
    # A sloppy order cannot be replayed, so its blocks end at each multiple of this: then every
    # output has a mark of its own, and no state needs a `skip`.
    grain: int = 0
    # Is told the files of each dataset that a function makes, while a cache is being filled.
    note_files: Callable[[Files], None] | None = None
    # The input of the nearest `batch`, which only copies that input's elements; and its size.
    stacked: Plan | None = None
    batch_size: int = 1
    # Whether the `batch` that is opened next leaves its elements for its consumer to stack.
    unstacked: bool = False
    # Is told of each error that `is_loss`, even if it is skipped.
    note_loss: Callable[[], None] = lambda: None
    # The device that a name such as "cuda" stood for when the iteration started.
    devices: Mapping[Any, Any] = MappingProxyType({})

    @property
    def buffer_bytes(self) -> int:
        return self.options.buffer_bytes or BUFFER_BYTES

    def open(self, plan: Plan, mark: Mark = START) -> Cursor:
        context = self._replace(grain=0) if self.grain and not plan.allows_sloppy_input else self
        opening = _open_and_skip if "skip" in mark else type(plan).open
        if meter := meter_for_input(plan):
            return meter.watch(meter.call(opening, plan, context, mark))
        return opening(plan, context, mark)

    def rows(self, plan: Plan) -> Rows:
        """An input's elements by index."""
        if not (meter := meter_for_input(plan)):
            return plan.rows(self)
        length, make, *hints = meter.call(plan.rows, self)
        return Rows(length, partial(meter.call_and_count, make), *hints)

    def child(self, index: int) -> OpenContext:
        return self._replace(key=derive_key(self.key, index))

    def branch(self, number: int) -> OpenContext:
        """The run of one of several inputs whose elements end up in one stream."""
        # Below -1, so unlike any operator's salt.
        return self._replace(salts=(*self.salts, -1 - number)) if number else self

    def in_new_scope(self) -> OpenContext:
        return self._replace(scope=Scope(self.scope))

    def close(self, cursor: Cursor | None) -> None:
        """Ends a whole tree of cursors, and waits for its threads."""
        self.scope.stop()
        if cursor:
            cursor.close()
        self.scope.join()

    def random_key(self, seed: Seed, each_epoch: bool) -> int:
        """The key of a random operator. With `each_epoch`, each epoch and pass has its own."""
        value, epoch = self.draws[seed]
        return derive_key(0, value, *((epoch, self.key) if each_epoch else (0, 0)))


def _open_and_skip(plan: Plan, context: OpenContext, mark: Mark) -> Cursor:
    cursor = plan.open(context, {key: value for key, value in mark.items() if key != "skip"})
    if cursor.skip(mark["skip"]) < mark["skip"]:
        cursor.close()
        raise replay_error(plan, "ended before the saved position")
    return cursor


def replay_error(plan: Plan, what: str) -> StateError:
    return StateError(
        f"cannot resume: when replayed, {plan.label} {what}. Either its data has changed, or a "
        "function in it does not decide the same way twice, such as a filter on global randomness. "
        "Make it repeatable, or start without the state."
    )
