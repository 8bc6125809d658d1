"""Marks: the small JSON values from which a plan node opens an equal cursor.

A mark is never changed once made. These keys mean the same in every operator's:

    skip    Open the rest of the mark, then pass this many elements.
    source  The mark of the input, where the input stands now.
    seen    How many inputs it took to give the outputs so far, if their contents decide that.
    mixed   A mixture's place, which is `Advancing` until it has been through JSON.
"""

import copy
import json
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from feedline.engine.state.codec import decode, encode
from feedline.errors import StateError

Mark: TypeAlias = dict[str, Any]

START: Mark = {}
# The mark of a cursor that has ended, and so needs its input no more.
ENDED: Mark = {"ended": True}


@dataclass(frozen=True, slots=True)
class Deferred:
    """A part of a mark that is worked out, and made JSON, only if a state is taken.

    `get` may be called at any later time, from any thread, and must always give the same value.
    """

    label: str
    get: Callable[[], Any]

    def to_json(self) -> Any:
        try:
            return encode(self.get())
        except TypeError as error:
            raise StateError(f"cannot save the state of {self.label}: {error}") from None


class Lazy:
    """A part of a mark that stands for plain JSON data, which is worked out only when needed."""

    @abstractmethod
    def to_json(self) -> Any:
        """The data, which may hold further marks. It is the same on every call, in any thread."""


class Advancing(Lazy):
    """A place that knows the places after it, so that `advanced` needs no `skip` to reach them."""

    @abstractmethod
    def after(self, count: int) -> Self | None:
        """The place `count` elements on; None if that is not known."""


def plain(part: Any) -> Any:
    """The data of a part that may be `Lazy`."""
    return part.to_json() if isinstance(part, Lazy) else part


def snapshot(label: str, value: Any) -> Deferred:
    """`value` as it is now, though a user's function may change it later."""
    try:
        copied = copy.deepcopy(value)
    except (TypeError, copy.Error) as error:
        return unsaveable(label, f"it cannot be copied ({error})")
    return Deferred(label, lambda: copied)


def unsaveable(label: str, reason: str) -> Deferred:
    return refusal(label, f"cannot save the state of {label}: {reason}")


def refusal(label: str, message: str) -> Deferred:
    """A part of a mark that raises StateError if a state is taken."""

    def refuse() -> Any:
        raise StateError(message)

    return Deferred(label, refuse)


def recall(part: Any) -> Any:
    """A copy of the value that was deferred, whether or not it has been through JSON."""
    return copy.deepcopy(part.get()) if isinstance(part, Deferred) else decode(part)


def to_json(data: Any) -> Any:
    """A copy that shares nothing, with what was deferred worked out."""
    return json.loads(json.dumps(data, default=lambda part: part.to_json()))


def advanced(mark: Mark, count: int) -> Mark:
    """The position `count` elements after `mark`."""
    if not count:
        return mark
    if "mixed" in mark and len(mark) == 1:
        place = mark["mixed"]
        if isinstance(place, Advancing) and (later := place.after(count)):
            return {"mixed": later}
    return {**mark, "skip": mark.get("skip", 0) + count}


def without(mark: Mark, *keys: str) -> Mark:
    return {key: value for key, value in mark.items() if key not in keys}


def dicts_in(data: Any) -> Iterator[dict[str, Any]]:
    """Every dict in some JSON data, each before those inside it. The caller may change them."""
    if isinstance(data, dict):
        yield data
    if isinstance(data, dict | list):
        for part in list(data.values()) if isinstance(data, dict) else data:
            yield from dicts_in(part)


def inputs_consumed(mark: Mark) -> int | None:
    """How many inputs a filter had taken at `mark`, if it says so. A replay must find as many."""
    while "skip" not in mark:
        if "seen" in mark:
            return int(mark["seen"])
        if "source" not in mark:
            break
        mark = mark["source"]
    return None
