"""`from_generator`."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from feedline.engine.block import Block
from feedline.engine.calls import call_on_each
from feedline.engine.cursor import Cursor
from feedline.engine.marks import START, Mark, advanced, recall, snapshot, unsaveable
from feedline.engine.plan import Plan, Run, SpecOf, plan_node
from feedline.errors import StateError
from feedline.spec.conform import conform
from feedline.spec.copies import copy_element

_END = object()


class Starter:
    """Calls the user's generator, and learns whether its iterators have states."""

    def __init__(self, generator: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._generator = generator
        self._args = copy_element(args)
        self._has_states = False if inspect.isgeneratorfunction(generator) else None
        self._unused: list[Iterator[Any]] = []

    def start(self) -> Iterator[Any]:
        with contextlib.suppress(IndexError):
            return self._unused.pop()
        iterator: Iterator[Any] = iter(self._generator(*copy_element(self._args)))
        self._has_states = _has_state(iterator)
        return iterator

    def lacks_states(self) -> bool:
        if self._has_states is None:
            # Kept for the first read, which also reports a failure, so that this adds no call.
            with contextlib.suppress(Exception):
                self._unused.append(self.start())
        return self._has_states is False


@plan_node
class Generated(Plan):
    """Reads one element at a time, since the next may be long in coming."""

    op = "from_generator"

    starter: Starter
    signature: Any
    replayable: bool

    def open(self, run: Run, mark: Mark) -> Cursor:
        cursor = _GeneratorCursor(self, run, ended=mark.get("ended", False))
        if "state" in mark:
            cursor.load(recall(mark["state"]))
        return cursor

    def ordering(self) -> dict[str, Any]:
        return {}

    def spec(self, of: SpecOf) -> Any:
        return super().spec(of) if self.signature is None else self.signature

    def why_unsaveable(self) -> str | None:
        if self.replayable or not self.starter.lacks_states():
            return None
        return (
            f"{self.label} cannot go back to a position. Pass replayable=True if the generator "
            "gives the same elements each time, or have it return an iterator with state_dict() "
            "and load_state_dict()"
        )


@dataclass
class _GeneratorCursor(Cursor):
    plan: Generated
    run: Run
    ended: bool
    iterator: Any = None
    count: int = 0
    # The user's state may be costly to get, so it is asked for once at each position.
    last_mark: tuple[int, Mark] = field(default=(0, START))

    def load(self, state: Any) -> None:
        try:
            self.iterator = self.plan.starter.start()
            self.iterator.load_state_dict(state)
        except Exception as error:
            raise StateError(
                f"cannot resume: the iterator of {self.plan.label} refused its state: {error!r}"
            ) from error
        self.last_mark = -1, START

    def read(self, n: int) -> Block | None:
        return self._step(self._next_element)

    def skip(self, n: int) -> int:
        passed = 0
        while passed < n and self._step(self._pass_item):
            passed += 1
        return passed

    def mark(self) -> Mark:
        if self.ended:
            return {"ended": True}
        if self.last_mark[0] != self.count:
            self.last_mark = self.count, self._new_mark()
        return self.last_mark[1]

    def close(self) -> None:
        self.iterator = None  # not closed: the user may have handed out the same one again

    def _new_mark(self) -> Mark:
        if not _has_state(self.iterator):
            return advanced(START, self.count)
        try:
            return {"state": snapshot(self.plan.label, self.iterator.state_dict())}
        except Exception as error:
            return {"state": unsaveable(self.plan.label, f"its state_dict() raised {error!r}")}

    def _step(self, get: Callable[[], Any]) -> Block | None:
        if self.ended:
            return None
        no_arguments = Block.of([()])
        results, failures = call_on_each(get, no_arguments, self.run.scope, self.plan.label, True)
        if results[0] is _END:
            self.ended, self.iterator = True, None
            return None
        self.count += 1
        return Block.of(results, failures)

    def _next_item(self) -> Any:
        if self.iterator is None:
            self.ended = True  # after one failure, if it cannot even start
            self.iterator = self.plan.starter.start()
            self.ended = False
            self.run.status.unsaveable = self.run.status.unsaveable or self.plan.why_unsaveable()
        return next(self.iterator, _END)

    def _pass_item(self) -> Any:
        return _END if self._next_item() is _END else None

    def _next_element(self) -> Any:
        item = self._next_item()
        if item is _END or self.plan.signature is None:
            return item
        return conform(self.plan.signature, item, cast_arrays=True)


def _has_state(iterator: Any) -> bool:
    return hasattr(iterator, "state_dict") and hasattr(iterator, "load_state_dict")
