"""`from_generator`."""

from __future__ import annotations

import contextlib
import copy
import inspect
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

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
        # Iterators that were only looked at. They are used first, so that looking loses nothing.
        self.unused: deque[Iterator[Any]] = deque()

    def start(self) -> Iterator[Any]:
        with contextlib.suppress(IndexError):
            return self.unused.popleft()
        iterator: Iterator[Any] = iter(self._generator(*copy_element(self._args)))
        self._has_states = _has_state(iterator)
        return iterator

    def has_states(self) -> bool | None:
        """None if the generator fails, which the first read reports."""
        if self._has_states is None:
            with contextlib.suppress(Exception):
                self.unused.append(self.start())
        return self._has_states


class _Rewindable:
    """An iterator that is read only to find a spec, and then gives those items again."""

    def __init__(self, iterator: Any) -> None:
        self._iterator = iterator
        self._start = copy.deepcopy(iterator.state_dict()) if _has_state(iterator) else None
        self._outcomes: deque[tuple[Any, Exception | None]] = deque()
        self._rewound = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._rewound and not self._outcomes:
            return next(self._iterator)
        if self._rewound:
            item, error = self._outcomes.popleft()
        else:
            try:
                item, error = next(self._iterator), None
            except Exception as raised:
                item, error = None, raised
            self._outcomes.append((copy_element(item), error))
        if error is not None:
            raise error
        return item

    def rewind(self) -> Any:
        if _has_state(self._iterator):
            self._iterator.load_state_dict(self._start)
            return self._iterator
        self._rewound = True
        return self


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

    def has_own_start(self) -> bool:
        return bool(self.starter.has_states())

    def why_unsaveable(self) -> str | None:
        if self.replayable or self.starter.has_states() is not False:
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
    last_mark: tuple[int, Mark] | None = None

    def load(self, state: Any) -> None:
        try:
            self.iterator = self.plan.starter.start()
            self.iterator.load_state_dict(state)
        except Exception as error:
            raise StateError(
                f"cannot resume: the iterator of {self.plan.label} refused its state: {error!r}"
            ) from error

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
        if self.iterator is None and self.plan.has_own_start():
            with contextlib.suppress(Exception):  # the first read reports it
                self._start()
        if not self.last_mark or self.last_mark[0] != self.count:
            self.last_mark = self.count, self._new_mark()
        return self.last_mark[1]

    def close(self) -> None:
        # It is dropped and not closed: the user may hand out the same one again.
        iterator, self.iterator, self.ended = self.iterator, None, True
        if self.run.status.probing and isinstance(iterator, _Rewindable):
            self.plan.starter.unused.append(iterator.rewind())

    def _start(self) -> None:
        iterator = self.plan.starter.start()
        self.iterator = _Rewindable(iterator) if self.run.status.probing else iterator
        self.run.status.unsaveable = self.run.status.unsaveable or self.plan.why_unsaveable()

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
            self.close()
            return None
        self.count += 1
        return Block.of(results, failures)

    def _next_item(self) -> Any:
        if self.iterator is None:
            self.ended = True  # after one failure, if it cannot even start
            self._start()
            self.ended = False
        return next(self.iterator, _END)

    def _pass_item(self) -> Any:
        return _END if self._next_item() is _END else None

    def _next_element(self) -> Any:
        item = self._next_item()
        if item is _END or self.plan.signature is None:
            return item
        return conform(self.plan.signature, item, lenient=True)


def _has_state(iterator: Any) -> bool:
    return hasattr(iterator, "state_dict") and hasattr(iterator, "load_state_dict")
