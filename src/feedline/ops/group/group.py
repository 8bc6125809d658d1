"""`group_by_window`, as a `flat_map` over the windows that `Group` collects."""

from __future__ import annotations

import bisect
import itertools
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from feedline.engine.cursors.buffered import BufferedCursor
from feedline.engine.cursors.cursor import Cursor
from feedline.engine.data.block import Block, concatenate
from feedline.engine.execute.calls import as_integer, as_key, call_on_each
from feedline.engine.execute.held import HeldInput
from feedline.engine.execute.specs import known_spec
from feedline.engine.plan.context import OpenContext, replay_error
from feedline.engine.plan.node import CountOf, Plan, infinite_or_unknown, node
from feedline.engine.plan.traits import Drains, Selects, Trait, Work
from feedline.engine.state.marks import START, Deferred, Mark, recall
from feedline.ops.combine.interleave import FlatMap
from feedline.sources.memory import Stored


@node(
    "Group",
    op="group_by_window",
    selects=Selects.BY_CONTENT,
    drains=Drains.ALWAYS,
    inputs=("source",),
    work=Work.SERIAL_FUNCTION,
    traits=Trait.CALLS_USER | Trait.READS_SKIPPED,
)
class Group(Plan):
    """Gives `(key, dataset)` as each key's window fills, and the rest at the end, by key.

    An input that failed, or whose key did, fills a position of its own.
    """

    source: Plan
    key_of: Callable[..., Any]
    size_of: int | Callable[[Any], Any]
    wrap: Callable[[Plan], Any]  # makes a user's dataset of a plan

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _GroupCursor(self, context, mark)

    def ordering(self) -> dict[str, Any]:
        return {"window_size": None if callable(self.size_of) else self.size_of}

    def cardinality(self, of: CountOf) -> int:
        return infinite_or_unknown(of(self.source))


@node("ReduceWindows", op=Group.op)
class ReduceWindows(FlatMap):
    def ordering(self) -> None:
        return None

    def cardinality(self, of: CountOf) -> int:
        return infinite_or_unknown(of(self.source))


@dataclass(slots=True)
class _Window:
    key: int
    size: int
    indices: list[int] = field(default_factory=list)  # of its inputs; only ever appended to
    parts: list[Block] = field(default_factory=list)


class _GroupCursor(BufferedCursor):
    def __init__(self, plan: Group, context: OpenContext, mark: Mark) -> None:
        self._plan = plan
        self._scope = context.scope
        self._spec = known_spec(plan.source)
        self._windows: OrderedDict[int, _Window] = OrderedDict()  # the oldest first
        # The indices and size of each open window, and of some closed ones. It is only appended to
        # or replaced, so a mark needs no copy of it.
        self._opened: list[tuple[list[int], int]] = []
        self._smallest_size = 0
        self._input = HeldInput(plan.source, context, mark.get("input", START), spacing=1)
        if mark:
            held = np.cumsum(recall(mark["gaps"]), dtype=np.int64)
            done = 0
            for block in self._input.replay(held):
                if self._sort(block, held[done : done + len(block)].tolist()):
                    raise replay_error(plan, "gave other keys than before")
                done += len(block)

    def close(self) -> None:
        self._input.close()

    def _fill(self, n: int) -> Block | None:
        # A window's worth at a time: about what one more output takes.
        if block := self._input.read(self._smallest_size or 1):
            count = self._input.count
            outcomes = self._sort(block, list(range(count - len(block), count)))
        elif self._windows:
            outcomes = [self._close(self._windows[key]) for key in sorted(self._windows)]
        else:
            return None
        if not block or len(self._opened) > 2 * len(self._windows):
            self._opened = [(window.indices, window.size) for window in self._windows.values()]
        oldest = next(iter(self._windows.values()), None)
        self._input.release_before(oldest.indices[0] if oldest else self._input.count)
        return Block.of_outcomes(outcomes)

    def _mark_between_blocks(self) -> Mark:
        gaps = partial(_gaps_between_held, self._opened, self._input.count)
        return {"input": self._input.mark(), "gaps": Deferred(self._plan.label, gaps)}

    def _sort(self, block: Block, indices: list[int]) -> list[Any]:
        """Puts the inputs into their windows. Returns the full windows and the failures."""
        keys, failures = call_on_each(self._key_of, block, self._scope, self._plan.label, False)
        outcomes: list[Any] = []
        places: dict[int, list[int]] = {}  # in the block, by key
        for at, key in enumerate(keys):
            window = failures[at] if key is None else self._windows.get(key) or self._open(key)
            if isinstance(window, Exception):
                outcomes.append(window)
                continue
            window.indices.append(indices[at])
            places.setdefault(key, []).append(at)
            if len(window.indices) == window.size:
                window.parts.append(block.take(np.array(places.pop(key))))
                outcomes.append(self._close(window))
        for key, rest in places.items():
            self._windows[key].parts.append(block.take(np.array(rest)).compacted())
        return outcomes

    def _key_of(self, *element: Any) -> int:
        return as_key(self._plan.key_of(*element))

    def _open(self, key: int) -> _Window | Exception:
        argument = Block.of([key])
        [size], failures = call_on_each(
            self._size_of, argument, self._scope, self._plan.label, False
        )
        if failures:
            return failures[0]
        window = self._windows[key] = _Window(key, size)
        self._opened.append((window.indices, size))
        self._smallest_size = min(self._smallest_size or size, size)
        return window

    def _size_of(self, key: int) -> int:
        if not callable(size_of := self._plan.size_of):
            return size_of
        size = as_integer(size_of(np.int64(key)), "the window's size")
        if size < 1:
            raise ValueError(
                f"the window's size must be at least 1, but is {size} for the key {key}"
            )
        return size

    def _close(self, window: _Window) -> tuple[np.int64, Any]:
        del self._windows[window.key]
        return np.int64(window.key), self._plan.wrap(Stored(concatenate(window.parts), self._spec))


def _gaps_between_held(opened: list[tuple[list[int], int]], count: int) -> list[int]:
    """The steps between the indices of the inputs that were held when `count` had been read."""
    held: list[int] = []
    for indices, size in list(opened):
        if (filled := bisect.bisect_left(indices, count)) < size:
            held += indices[:filled]
    return [after - before for before, after in itertools.pairwise([0, *sorted(held)])]
