"""Resuming through an iterable that keeps its state itself, as Hugging Face's datasets do."""

from __future__ import annotations

import contextlib
import copy
import logging
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from feedline.engine.plan.context import Run
from feedline.engine.state.codec import encode
from feedline.errors import StateError
from feedline.sources.source_use import use_of
from feedline.tags import stored

_END = object()


def has_state(value: Any) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def stand_in_for_probe(source: Any) -> Any:
    """What a search for a spec reads: a copy, if an iterator is in the middle of the source."""
    if _is_hugging_face(source):
        return copy.copy(source)  # each iteration makes itself a new state
    with (use := use_of(source)).lock:
        if use.is_midway and use.reader():
            try:
                return copy.deepcopy(source)
            except Exception as error:
                _warn_of_probe(f"it is being read, and copying it raised {error!r}")
    return source


def _warn_of_probe(reason: str) -> None:
    logging.getLogger("feedline").warning(
        "from_generator: finding the element spec may take items from the source, since %s. "
        "Pass output_signature=",
        reason,
    )


def _is_hugging_face(source: Any) -> bool:
    return any(kind.__module__.startswith("datasets.") for kind in type(source).__mro__)


@stored("GivenIterable")
@dataclass(frozen=True)
class Given:
    """The function that returns an iterable which was given in a function's place."""

    iterable: Any

    def __call__(self) -> Any:
        return self.iterable


class SourceIterator:
    """An iterator with `state_dict` and `load_state_dict`, made of those of its iterable.

    Before its first item, a source's state may still be that of an earlier iteration. So the start
    is described by the states before and after the first item, which is read early for that.
    """

    def __init__(self, source: Any, iterator: Iterator[Any], run: Run) -> None:
        self._source, self._iterator = source, iterator
        self._run, self._use = run, use_of(source)
        self._before: Any = None  # the source's state when this iteration began
        self._to_load: dict[str, Any] | None = None
        self._start: dict[str, Any] | None = None
        self._first: list[tuple[Any, Exception | None]] = []  # the item or error, until it is given
        self._has_read = self._is_disturbed = False

    def __iter__(self) -> SourceIterator:
        return self

    def __next__(self) -> Any:
        with self._use.turn(self._run):
            if not self._has_read:
                self._prepare()
            if state := self._to_load:
                self._resume(state)
                self._to_load = None
            item, error = self._first.pop() if self._first else self._read()
        if error:
            raise error
        if item is _END:
            raise StopIteration
        return item

    def state_dict(self) -> dict[str, Any]:
        if self._to_load:
            return self._to_load
        with self._use.turn(self._run):
            if not self._has_read:
                self._prepare()
                self._before = self._state()
                self._start = {"before": self._before, "after_first": self._read_first()}
            if self._first and self._start:
                return self._start
            if self._is_disturbed or self._use.reader() is not self:
                raise StateError(
                    "another iterator has read the same object meanwhile, so its state is no "
                    "longer this one's. Make the object inside the function"
                )
            return {"source": self._state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The source is left alone until the next item, as an older iteration may still use it."""
        self._to_load = state
        if self._run.number >= self._use.unused[0]:
            self._use.unused = self._run.number, state.get("source", state.get("before"))

    def undo(self) -> None:
        """Takes back what a search for a spec has read."""
        with self._use.lock:
            if self._before is not None and self._use.reader() is self and not self._is_disturbed:
                try:
                    self._go_back(self._before)
                except Exception as error:
                    _warn_of_probe(f"going back raised {error!r}")

    def _state(self) -> Any:
        return copy.deepcopy(self._source.state_dict())

    def _prepare(self) -> None:
        """Before the first item, puts the source where a restore or a reset needs it.

        A state that was saved between two passes has nothing for the next pass to load. That pass
        starts where the state's own pass stopped, or else where the source last was at rest.
        """
        use, run = self._use, self._run
        if use.at_rest is None:
            with contextlib.suppress(Exception):  # a source can be read without a state
                use.at_rest = self._state()
        if run.goes_back and use.owner < run.number and not self._to_load:
            number, unused = use.unused
            state = unused if number == run.number else use.at_rest if use.is_midway else None
            try:
                if state is not None:
                    self._go_back(state)
                    self._iterator = iter(self._source)
            except Exception as error:
                raise StateError(f"cannot go back: the source raised {error!r}") from error
            use.owner = run.number

    def _go_back(self, state: Any) -> None:
        """Loads `state` if the source is one that goes on where its last iteration stopped.

        Any other source starts anew by itself, and a state would cut its next pass short. Only
        trying tells the two apart.
        """
        source = self._source

        def step(iterator: Iterator[Any]) -> Any:
            try:
                has_ended = next(iterator, _END) is _END
            except Exception:  # the item's failure, which the real pass reports
                has_ended = False
            return has_ended, encode(source.state_dict())

        if _is_hugging_face(source) or step(iter(source)) == step(iter(source)):
            return
        source.load_state_dict(copy.deepcopy(state))
        iterator = iter(source)
        in_one = step(iterator), step(iterator)
        source.load_state_dict(copy.deepcopy(state))
        in_two = step(iter(source)), step(iter(source))
        if in_one == in_two:
            source.load_state_dict(copy.deepcopy(state))

    def _read(self) -> tuple[Any, Exception | None]:
        use = self._use
        if (other := use.reader()) is not self:
            if self._has_read:
                self._is_disturbed = True
                if other:
                    other._is_disturbed = True
            use.reader = weakref.ref(self)
        self._has_read = use.is_midway = True
        try:
            item = next(self._iterator, _END)
        except Exception as error:
            return None, error
        if item is _END:
            use.is_midway, use.at_rest = False, None  # the next iteration notes the state
        return item, None

    def _read_first(self) -> Any:
        """Reads an iteration's first item early, and returns the source's state after it."""
        self._first = [self._read()]
        return self._state()

    def _resume(self, state: dict[str, Any]) -> None:
        self._start, self._use.owner = None, self._run.number
        try:
            if "source" in state:
                self._begin(state["source"], state["source"])
                return
            # A source either starts anew with each iteration, or goes on from its state.
            for loaded in (None, state["before"]):
                if encode(self._begin(loaded, state["after_first"])) == encode(
                    state["after_first"]
                ):
                    return
        except Exception as error:
            raise StateError(f"cannot resume: the source refused its state: {error!r}") from error
        raise StateError(
            "cannot resume: the source does not start as it did when the state was saved. Build it "
            "in the same way, or start without the state."
        )

    def _begin(self, loaded: Any, expected: Any) -> Any:
        """Iterates anew, from the state `loaded` if there is one. Returns as `_read_first` does."""
        source = self._source
        # Hugging Face ignores a state of another epoch, and applies any other to every iteration.
        is_hugging_face = _is_hugging_face(source)
        if is_hugging_face and "epoch" in expected:
            source.set_epoch(expected["epoch"])
        if loaded is not None:
            source.load_state_dict(copy.deepcopy(loaded))
        self._iterator, self._has_read, self._is_disturbed = iter(source), False, False
        after = self._read_first()
        if is_hugging_face and loaded is not None:
            source.load_state_dict({})
        return after
