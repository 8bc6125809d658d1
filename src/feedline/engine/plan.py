"""The protocols: immutable plan nodes, the cursors they open, and the run they are opened in."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeAlias, TypeVar

import numpy as np

from feedline.engine.block import Block
from feedline.engine.marks import START, Mark
from feedline.engine.pace import Pace
from feedline.engine.seeds import Draw, Seed, derive_key
from feedline.engine.workers import Scope
from feedline.errors import StateError, add_label
from feedline.spec.dtypes import Indices

# The wanted elements among those passed, if any, and how many were passed.
Picked: TypeAlias = tuple[Block | None, int]

_Error = TypeVar("_Error", bound=Exception)


class Cursor(ABC):
    """A position in a plan's output. One thread uses it at a time.

    A failed element fills a position like any other. If a method raises, the cursor is closed and
    never used again; the iterator opens a new one from its last mark.
    """

    @abstractmethod
    def read(self, n: int) -> Block | None:
        """The next 1 to `n` elements, or None at the end and ever after."""

    @abstractmethod
    def skip(self, n: int) -> int:
        """Passes `n` elements, or fewer at the end, with as little work as it can."""

    def pick(self, positions: Indices) -> Picked:
        """Passes some elements, and returns those among them at the rising `positions`.

        Positions count from the cursor. It passes none only at the end, and none after the last
        position. Override this where many scattered elements can be had in one call.
        """
        gap = int(positions[0])
        passed = self.skip(gap) if gap else 0
        if passed < gap:
            return None, passed
        adjacent = np.searchsorted(positions - np.arange(len(positions)), gap, side="right")
        block = self.read(int(adjacent))
        return block, passed + len(block or ())

    @abstractmethod
    def mark(self) -> Mark:
        """Where the cursor stands."""

    @abstractmethod
    def close(self) -> None:
        """Closes files and tells threads to end. It may be called twice."""


class ReadingCursor(Cursor):
    """A cursor that cannot know what it passes without reading it."""

    def __init__(self) -> None:
        self._skip_pace = Pace()

    def skip(self, n: int) -> int:
        passed = 0
        while passed < n and (block := self._skip_pace.read(self.read, n - passed)[0]):
            passed += len(block)
        return passed

    def pick(self, positions: Indices) -> Picked:
        return pick_from(self._skip_pace.read(self.read, int(positions[-1]) + 1)[0], positions)


def pick_from(block: Block | None, positions: Indices) -> Picked:
    """What `pick` returns when it has read `block`."""
    if block is None:
        return None, 0
    wanted = positions[: np.searchsorted(positions, len(block))]
    return (block.take(wanted) if len(wanted) else None), len(block)


@dataclass(frozen=True, eq=False)
class Plan(ABC):
    """One node of a pipeline."""

    # The public name of the operator. States hold it, so it never changes.
    op: ClassVar[str]
    name: str | None = field(default=None, kw_only=True)

    @abstractmethod
    def open(self, run: Run, mark: Mark) -> Cursor:
        """A cursor at `mark`, which is empty at the start. Only `Run.open` calls this."""

    @abstractmethod
    def ordering(self) -> dict[str, Any] | None:
        """What about this node fixes the order, as JSON; None if it is one-to-one."""

    def explain_change(self, saved: Mapping[str, Any], current: Mapping[str, Any]) -> str | None:
        """Says how two results of `ordering` differ and what to do; None if it does not matter."""
        key = next(key for key in {**current, **saved} if saved.get(key) != current.get(key))
        return (
            f"was saved with {key}={saved.get(key)!r}, but this pipeline has "
            f"{key}={current.get(key)!r}, so the order would differ. Use {key}={saved.get(key)!r} "
            "to continue that run"
        )

    def parts(self) -> Iterator[Any]:
        return iter(vars(self).values())

    def walk(self) -> list[Plan]:
        """Every node of the tree, inputs before the nodes that read them."""
        nodes, waiting = [], [self]
        while waiting:
            nodes.append(waiting.pop())
            waiting.extend(part for part in nodes[-1].parts() if isinstance(part, Plan))
        return nodes[::-1]

    def seeds(self) -> list[Seed]:
        """The seeds of the tree's random operators."""
        found = (part for node in self.walk() for part in node.parts() if isinstance(part, Seed))
        return list(dict.fromkeys(found))

    @property
    def label(self) -> str:
        return label_of(self.op, self.name)

    def summary(self) -> str:
        """Names the node in an error; a source of files names them."""
        return self.label

    def sign(self, error: _Error) -> _Error:
        """Returns `error`, with this operator's label before its message."""
        add_label(error, self.label)
        return error


def label_of(op: str, name: str | None) -> str:
    if name is not None and not isinstance(name, str):
        raise TypeError(f"{op}: name must be a str, not {name!r}")
    return f"{op} {name!r}" if name else op


@dataclass
class Status:
    """What all the cursors of one iterator share."""

    # While a mark is being opened, nothing reads ahead and nothing is reported a second time.
    restoring: bool = False
    errors_ignored: int = 0


@dataclass(frozen=True)
class Run:
    """What a cursor knows about the iteration that it is part of."""

    draws: Mapping[Seed, Draw]
    scope: Scope
    status: Status
    # Tells apart the passes of a `repeat` and the children of an `interleave`.
    key: int = 0

    def open(self, plan: Plan, mark: Mark = START) -> Cursor:
        count = mark.get("skip", 0)
        if not count:
            return plan.open(self, mark)
        cursor = plan.open(self, {key: value for key, value in mark.items() if key != "skip"})
        if cursor.skip(count) < count:
            cursor.close()
            raise replay_error(plan, "ended before the saved position")
        return cursor

    def child(self, index: int) -> Run:
        return Run(self.draws, self.scope, self.status, derive_key(self.key, index))

    def in_new_scope(self) -> Run:
        return replace(self, scope=Scope(self.scope))


def replay_error(plan: Plan, what: str) -> StateError:
    return StateError(
        f"cannot resume: when replayed, {plan.label} {what}. Either its data has changed, or a "
        "function in it does not decide the same way twice, such as a filter on global randomness. "
        "Make it repeatable, or start without the state."
    )
