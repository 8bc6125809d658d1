"""What the iterations over one iterable with a state must know of each other."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from feedline.engine.plan.context import Run
from feedline.errors import StateError


class TakenOver(StateError):
    """A later run has moved the source, so an earlier run can read no further."""


@dataclass
class Use:
    """The record of one source object. It lives as long as the source, and must not refer to it.

    Attributes:
        reader: Returns the iterator that has read last, whose position the source's state thus is.
        is_midway: Whether that iterator has not seen the end.
        at_rest: The source's state when it last ended, or else when it was first read.
        owner: The number of the latest run that has moved the source back.
        unused: A run's number, and the state that it was given and has not loaded yet.
    """

    reader: Callable[[], Any] = field(default_factory=lambda: lambda: None)
    is_midway: bool = False
    at_rest: Any = None
    owner: int = -1
    unused: tuple[int, Any] = (-1, None)
    lock: threading.RLock = field(default_factory=threading.RLock)

    @contextlib.contextmanager
    def turn(self, run: Run) -> Iterator[None]:
        """Keeps others off the source. During a restore, the old run's threads still read."""
        with self.lock:
            if run.number < self.owner:
                raise TakenOver(
                    "from_generator: another iterator has been restored or reset over the same "
                    "object, which has moved it. Make the object inside the function"
                )
            yield


_uses: weakref.WeakValueDictionary[int, Use] = weakref.WeakValueDictionary()  # by the source's id
os.register_at_fork(after_in_child=_uses.clear)  # a lock may belong to a thread that is gone


def use_of(source: Any) -> Use:
    if (use := _uses.setdefault(id(source), new := Use())) is new:
        with contextlib.suppress(TypeError):  # without weak references, it lasts while it is read
            weakref.finalize(source, _forget, id(source), use)
    return use


def _forget(key: int, _: Use) -> None:
    _uses.pop(key, None)
