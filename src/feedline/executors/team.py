"""An iterator's workers, as its consumer sees them, whichever executor runs them."""

from __future__ import annotations

import itertools
import logging
import sys
import sysconfig
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import cloudpickle

from feedline.engine.workers import Scope
from feedline.errors import WorkerError
from feedline.executors import RAY
from feedline.executors.service import Reply, Request
from feedline.executors.wire import Packed, Unsendable, pack, unpack

# How often one piece of work is tried, if its worker dies each time.
ATTEMPTS = 3

_Unpack: TypeAlias = Callable[[Packed], Reply]

_numbers = itertools.count()


class WorkerDied(Exception):
    """Its message says how."""


class Link(ABC):
    """The connection to one running `Service`."""

    @abstractmethod
    def greet(self) -> None:
        """Waits until it has started. Raises WorkerDied if it does not."""

    @abstractmethod
    def exchange(self, request: Packed) -> Packed:
        """The reply. Raises WorkerDied if there is none."""

    def note_torch(self) -> None:  # noqa: B027
        """Hears that the worker has imported torch, which takes seconds."""

    @abstractmethod
    def stop(self) -> None:
        """Ends any wait in another thread. It must not block."""

    @abstractmethod
    def close(self) -> None:
        """Ends the worker. It may be called twice."""


class Resident:
    """An object of which each worker keeps a copy, from its first use there until this dies."""

    def __init__(self, value: Any, what: str) -> None:
        self.number = next(_numbers)
        self._value = value
        self._what = what
        self._packed: Packed | None = None

    def packed(self, anew: bool) -> Packed:
        if anew or self._packed is None:
            try:
                self._packed = pack(self._value)
            except Unsendable as error:
                raise TypeError(
                    f"{self._what} {error}, so it cannot reach a worker. Make what it refers to "
                    "inside it, or use executor='thread'"
                ) from error.__cause__
        return self._packed


class Worker:
    """Takes one call at a time. After a death, the next call starts a replacement."""

    def __init__(self, team: Team) -> None:
        self._team = team
        self._lock = threading.Lock()
        self._link: Link | None = None
        self._known: dict[int, weakref.ref[Resident]] = {}

    def call(
        self, residents: list[Resident], method: str, *arguments: Any, unpack: _Unpack = unpack
    ) -> Any:
        """Calls a method of the first resident, with the others before the arguments."""
        exchange = partial(self._exchange, residents, method, arguments, unpack)
        with self._lock:
            reply, tried = exchange(anew=False), set()
            while (
                missing := getattr(reply.error, "missing_module", None)
            ) and missing not in tried:
                tried.add(missing)
                _send_by_value(missing)
                reply = exchange(anew=True)
        for level, message in reply.log:
            logging.getLogger("feedline").log(level, "%s", message)
        if reply.error is not None:
            try:
                raise reply.error
            finally:
                del reply  # the traceback refers to this frame
        return reply.result

    def _exchange(
        self,
        residents: list[Resident],
        method: str,
        arguments: tuple[Any, ...],
        unpack: _Unpack,
        anew: bool,
    ) -> Reply:
        known = self._known
        forgotten = [number for number, resident in known.items() if resident() is None]
        new = {each.number: each.packed(anew) for each in residents if each.number not in known}
        numbers = [each.number for each in residents]
        request = pack(Request(forgotten, new, numbers, method, arguments))
        link = self._link = self._link or self._team.start_link()
        try:
            packed = link.exchange(request)
        except BaseException:
            self._link, self._known = None, {}
            self._team.end_link(link)
            raise
        reply = unpack(packed)
        if reply.has_torch:
            link.note_torch()
        if reply.error is None:
            for number in forgotten:
                del known[number]
            known.update((each.number, weakref.ref(each)) for each in residents)
        return reply


class Team:
    """Operators borrow its workers, so that each pass of a `repeat` need not start new ones."""

    def __init__(self, executor: str, scope: Scope) -> None:
        self._executor = executor
        self._scope = scope
        self._idle: list[Worker] = []
        self._links: set[Link] = set()
        self._residents: weakref.WeakKeyDictionary[Any, Resident] = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()
        scope.on_stop(self._stop)

    @staticmethod
    def of(executor: str, scope: Scope) -> Team:
        return scope.keep(executor, lambda root: Team(executor, root))

    def resident(self, owner: Any, value: Any, what: str) -> Resident:
        """The same one for as long as `owner` lives."""
        with self._lock:
            return self._residents.setdefault(owner, Resident(value, what))

    def borrow(self) -> Worker:
        try:
            return self._idle.pop()
        except IndexError:
            return Worker(self)

    def give_back(self, worker: Worker) -> None:
        self._idle.append(worker)

    def start_link(self) -> Link:
        for _ in range(ATTEMPTS):
            self._scope.check()
            with self._lock:
                link = self._new_link()
                self._links.add(link)
            try:
                self._scope.check()  # or a stop before the link was listed would miss it
                link.greet()
                return link
            except BaseException as error:
                self.end_link(link)
                if not isinstance(error, WorkerDied):
                    raise
                cause = str(error)
        raise WorkerError(f"cannot start a worker for executor={self._executor!r}: {cause}")

    def end_link(self, link: Link) -> None:
        """Raises Stopped if the iterator's end is what broke it."""
        self._links.discard(link)
        link.close()
        self._scope.check()

    def close(self) -> None:
        self._idle.clear()
        self._residents.clear()
        while self._links:
            self._links.pop().close()

    def _stop(self) -> None:
        for link in list(self._links):
            link.stop()

    def _new_link(self) -> Link:
        if self._executor == RAY:
            from feedline.executors.ray import RayLink

            return RayLink(self._links)
        from feedline.executors.process import ProcessLink

        return ProcessLink()


def _send_by_value(name: str) -> None:
    """For the user's own modules, which a worker cannot import: from a notebook, say."""
    installed = tuple(sysconfig.get_paths()[kind] for kind in ("stdlib", "purelib", "platlib"))
    for each, module in list(sys.modules.items()):
        place = getattr(module, "__dict__", {}).get("__file__") or ""
        if (each == name or each.startswith(f"{name}.")) and not place.startswith(installed):
            cloudpickle.register_pickle_by_value(module)
