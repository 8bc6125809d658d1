"""`from_generator`."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

from feedline.engine.cursors.cursor import Cursor
from feedline.engine.data.block import BLOCK_BYTES, Block
from feedline.engine.execute.calls import BlockFull, call_on_each
from feedline.engine.plan.capabilities import OutsideSource, TakesPurpose
from feedline.engine.plan.context import OpenContext, Run
from feedline.engine.plan.node import Source, SpecOf, node
from feedline.engine.plan.traits import Trait, Work
from feedline.engine.state.marks import (
    ENDED,
    START,
    Deferred,
    Mark,
    advanced,
    recall,
    snapshot,
    unsaveable,
)
from feedline.errors import StateError
from feedline.faults import is_network_fault
from feedline.io.errors import is_own_failure
from feedline.sources.source_use import TakenOver, use_of
from feedline.sources.stateful import SourceIterator, has_state, stand_in_for_probe
from feedline.spec.conform import conform
from feedline.spec.copies import copy_element
from feedline.tags import stored

_END = object()
_FIRST_BLOCK, _LONGEST_BLOCK = 16, 1024

# Items, or the errors in their places.
_Outcomes: TypeAlias = deque[tuple[Any, Exception | None]]


@stored("Starter")
class Starter:
    """Calls the user's generator, and learns whether its iterators have states."""

    def __init__(self, generator: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._generator = generator
        self._args = copy_element(args)
        self.makes_generators = inspect.isgeneratorfunction(generator)
        self._has_states = False if self.makes_generators else None
        self._put_back: tuple[Any, _Outcomes] = None, deque()

    def start(
        self, run: Run, replays: bool = False, probes: bool = False
    ) -> tuple[Iterator[Any], _Outcomes]:
        """Calls the generator. Returns its iterator, and the items that were put back for it.

        With `replays`, an iterable's own state is not used, since a replay is always exact.
        """
        iterable = self._generator(*copy_element(self._args))
        iterator: Iterator[Any]
        if replays or not has_state(iterable) or isinstance(iterable, Iterator):
            iterator = iter(iterable)
        else:
            iterable = stand_in_for_probe(iterable) if probes else iterable
            with use_of(iterable).turn(run):
                iterator = iter(iterable)
            if not has_state(iterator):
                iterator = SourceIterator(iterable, iterator, run)
        self._has_states = has_state(iterator)
        if self._put_back[0] is not iterator:
            self._put_back = None, deque()
        return iterator, self._put_back[1]

    def put_back(self, iterator: Any, outcomes: _Outcomes) -> None:
        self._put_back = iterator, outcomes

    def has_states(self) -> bool | None:
        """Whether the iterators have states; None if the generator fails, as a read will report."""
        if self._has_states is None:
            with contextlib.suppress(Exception):
                self.start(Run(sys.maxsize))
        return self._has_states


@node(
    "Generated",
    op="from_generator",
    work=Work.PYTHON_SOURCE,
    traits=Trait.LIVE | Trait.CALLS_USER | Trait.READS_SKIPPED,
)
class Generated(Source, OutsideSource, TakesPurpose):
    """A generator's items, read one at a time since the next may be long in coming.

    It returns more at once only if a later `batch` must wait for all of them: see `Purpose`.

    The generator is called by the thread that reads, since its iterator may work only there.
    """

    starter: Starter
    signature: Any
    replayable: bool

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        kind = _ProbingCursor if self.purpose.is_probe else _GeneratorCursor
        cursor = kind(self, context, context.status.run, ended=mark.get("ended", False))
        for state in [recall(mark["state"])] if "state" in mark else recall(mark.get("start", [])):
            cursor.load(state)
        return cursor

    def ordering(self) -> dict[str, Any]:
        return {}

    def spec(self, of: SpecOf) -> Any:
        return super().spec(of) if self.signature is None else self.signature

    def has_own_start(self) -> bool:
        return not (self.replayable or self.starter.makes_generators)

    def why_unsaveable(self) -> str | None:
        if self.replayable or self.starter.has_states() is not False:
            return None
        return (
            f"{self.label} cannot go back to a position. Pass replayable=True if the generator "
            "gives the same elements each time, or have it return an object with state_dict() "
            "and load_state_dict()"
        )

    def state_of(self, iterator: Any) -> Deferred:
        try:
            return snapshot(self.label, iterator.state_dict())
        except Exception as error:
            return unsaveable(self.label, f"its state_dict() raised {error!r}")

    def starting_state(self, settled: dict[str, Deferred], run: Run) -> list[Any]:
        """The state that a cursor starts from, if any. The first call stores it in `settled`."""
        if not settled and self.starter.has_states():
            settled.setdefault("start", self.state_of(self.starter.start(run)[0]))
        return [state.get() for state in settled.values()]


@dataclass
class _GeneratorCursor(Cursor):
    plan: Generated
    context: OpenContext
    run: Run
    ended: bool
    iterator: Any = None
    put_back: _Outcomes = field(default_factory=deque)
    count: int = 0
    settled: dict[str, Deferred] = field(default_factory=dict)  # see `starting_state`
    # The user's state may be costly to get, so it is asked for once at each position.
    last_mark: tuple[int, Mark] | None = None
    # An I/O failure is no element: the generator has died of it, and a retry must replay it.
    outage: Exception | None = None

    def load(self, state: Any) -> None:
        try:
            if self.iterator is None:
                self.iterator, _ = self.plan.starter.start(self.run, self.plan.replayable)
            self.iterator.load_state_dict(state)
        except Exception as error:
            raise StateError(
                f"cannot resume: the iterator of {self.plan.label} refused its state: {error!r}"
            ) from error

    def read(self, n: int) -> Block | None:
        return self._step(self._next_element, min(n, self.plan.purpose.awaited))

    def skip(self, n: int) -> int:
        passed = 0
        while block := self._step(self._pass_item, n - passed):
            passed += len(block)
        return passed

    def mark(self) -> Mark:
        plan = self.plan
        if self.ended:
            return ENDED
        if self.iterator is None and plan.has_own_start():
            return {
                "start": Deferred(plan.label, partial(plan.starting_state, self.settled, self.run))
            }
        if not has_state(self.iterator):
            return advanced(START, self.count)
        if not self.last_mark or self.last_mark[0] != self.count:
            self.last_mark = self.count, {"state": plan.state_of(self.iterator)}
        return self.last_mark[1]

    def close(self) -> None:
        # It is dropped and not closed: the user may hand out the same one again.
        self.iterator, self.ended = None, True

    def _start(self) -> None:
        self.ended = True  # after one failure, if it cannot even start
        self.iterator, self.put_back = self.plan.starter.start(
            self.run, self.plan.replayable, self.plan.purpose.is_probe
        )
        self.ended = False
        self.context.status.unsaveable = (
            self.context.status.unsaveable or self.plan.why_unsaveable()
        )
        if has_state(self.iterator):
            own = self.plan.state_of(self.iterator)
            if (start := self.settled.setdefault("start", own)) is not own:
                self.load(recall(start))

    def _step(self, get: Callable[[], Any], most: int) -> Block | None:
        if self.ended or not most:
            return None
        # Each place after the end still costs a call, so blocks grow only as items come.
        calls = min(most, _FIRST_BLOCK + self.count, _LONGEST_BLOCK)
        try:
            results, failures = call_on_each(
                get, calls, self.context.scope, self.plan.label, True, max_bytes=BLOCK_BYTES
            )
        except BlockFull as full:
            results, failures = full.done.elements(), dict(full.done.failures)
        if self.outage:
            try:
                raise self.outage
            finally:
                self.outage = None  # its traceback refers to this cursor
        if results[-1] is _END:
            results = [result for result in results if result is not _END]
            self.close()
        self.count += len(results)
        return Block.of(results, failures) if results else None

    def _next_item(self) -> Any:
        if self.ended:
            return _END
        try:
            if self.iterator is None:
                self._start()
            if not self.put_back:
                item = next(self.iterator, _END)
                self.ended = item is _END
                return item
        except Exception as failure:
            if is_network_fault(failure) or is_own_failure(failure) or type(failure) is TakenOver:
                self.outage, self.ended = failure, True
            raise
        item, error = self.put_back.popleft()
        if error is not None:
            raise error
        return item

    def _pass_item(self) -> Any:
        return _END if self._next_item() is _END else None

    def _next_element(self) -> Any:
        item = self._next_item()
        if item is _END or self.plan.signature is None:
            return item
        return conform(self.plan.signature, item, lenient=True)


@dataclass
class _ProbingCursor(_GeneratorCursor):
    """Reads to find a spec, then puts the items back in case they can be read only once."""

    taken: _Outcomes = field(default_factory=deque)

    def close(self) -> None:
        if isinstance(self.iterator, SourceIterator):
            self.iterator.undo()
        elif self.iterator is not None and not self.plan.starter.makes_generators:
            try:
                self.load(recall(self.settled["start"]))
            except (KeyError, StateError):
                self.plan.starter.put_back(self.iterator, self.taken + self.put_back)
        super().close()

    def _next_item(self) -> Any:
        try:
            item = super()._next_item()
        except Exception as error:
            self.taken.append((None, error))
            raise
        if item is not _END:
            self.taken.append((copy_element(item), None))
        return item
