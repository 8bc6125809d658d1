"""Resuming through an iterable that keeps its state itself, as Hugging Face's datasets do."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from feedline.engine.state.codec import encode
from feedline.errors import StateError
from feedline.tags import stored

_END = object()

# By each source's id, the iteration that has read it last, and whose position its state thus is.
_readers: weakref.WeakValueDictionary[int, SourceIterator] = weakref.WeakValueDictionary()


def has_state(value: Any) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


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

    def __init__(self, source: Any, iterator: Iterator[Any]) -> None:
        self._source, self._iterator = source, iterator
        self._to_load: dict[str, Any] | None = None
        self._start: dict[str, Any] | None = None
        self._first: list[tuple[Any, Exception | None]] = []  # the item or error, until it is given
        self._has_read = self._is_disturbed = False

    def __iter__(self) -> SourceIterator:
        return self

    def __next__(self) -> Any:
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
        if not self._has_read:
            before = copy.deepcopy(self._source.state_dict())
            self._start = {"before": before, "after_first": self._read_first()}
        if self._first and self._start:
            return self._start
        if self._is_disturbed or _readers.get(id(self._source)) is not self:
            raise StateError(
                "another iterator has read the same object meanwhile, so its state is no longer "
                "this one's. Make the object inside the function"
            )
        return {"source": self._source.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The source is left alone until the next item, as an older iteration may still use it."""
        self._to_load = state

    def _read(self) -> tuple[Any, Exception | None]:
        if (other := _readers.get(id(self._source))) is not self:
            if self._has_read:
                self._is_disturbed = True
                if other:
                    other._is_disturbed = True
            _readers[id(self._source)] = self
        self._has_read = True
        try:
            return next(self._iterator, _END), None
        except Exception as error:
            return None, error

    def _read_first(self) -> Any:
        """Reads an iteration's first item early, and returns the source's state after it."""
        self._first = [self._read()]
        return copy.deepcopy(self._source.state_dict())

    def _resume(self, state: dict[str, Any]) -> None:
        self._start = None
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
        is_hugging_face = any(
            kind.__module__.startswith("datasets.") for kind in type(source).__mro__
        )
        if is_hugging_face and "epoch" in expected:
            source.set_epoch(expected["epoch"])
        if loaded is not None:
            source.load_state_dict(copy.deepcopy(loaded))
        self._iterator, self._has_read, self._is_disturbed = iter(source), False, False
        after = self._read_first()
        if is_hugging_face and loaded is not None:
            source.load_state_dict({})
        return after
