"""An iterator's workers, as its consumer sees them, whichever executor runs them."""

from __future__ import annotations

import itertools
import logging
import sys
import sysconfig
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import cloudpickle

from feedline.errors import WorkerError
from feedline.executors import RAY
from feedline.executors.connection import WorkerConnection, WorkerDied
from feedline.executors.service import Reply, Request
from feedline.executors.wire import Packed, Unsendable, pack, unpack
from feedline.runtime.scope import Scope

# How often one piece of work is tried, if its worker dies each time.
ATTEMPTS = 3

_Unpack: TypeAlias = Callable[[Packed], Reply]

_numbers = itertools.count()


class RemoteObject:
    """A value of which each worker keeps a copy, from its first use until this handle dies."""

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
    """The handle of one worker, for one call at a time. After a death, a call starts another."""

    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool
        self._lock = threading.Lock()
        self._connection: WorkerConnection | None = None
        self._known: dict[int, weakref.ref[RemoteObject]] = {}

    def call(
        self,
        remote_objects: list[RemoteObject],
        method: str,
        *arguments: Any,
        unpack: _Unpack = unpack,
    ) -> Any:
        """Calls a method of the first remote object, with the others before the arguments."""
        exchange = partial(self._exchange, remote_objects, method, arguments, unpack)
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
        remote_objects: list[RemoteObject],
        method: str,
        arguments: tuple[Any, ...],
        unpack: _Unpack,
        anew: bool,
    ) -> Reply:
        known = self._known
        forgotten = [number for number, remote_object in known.items() if remote_object() is None]
        new = {
            each.number: each.packed(anew) for each in remote_objects if each.number not in known
        }
        numbers = [each.number for each in remote_objects]
        request = pack(Request(forgotten, new, numbers, method, arguments))
        connection = self._connection = self._connection or self._pool.connect()
        try:
            packed = connection.exchange(request)
        except BaseException:
            self._connection, self._known = None, {}
            self._pool.disconnect(connection)
            raise
        reply = unpack(packed)
        if reply.has_torch:
            connection.note_torch()
        if reply.error is None:
            for number in forgotten:
                del known[number]
            known.update((each.number, weakref.ref(each)) for each in remote_objects)
        return reply


class WorkerPool:
    """An iteration's workers. Operators borrow them, so the passes of a `repeat` share them."""

    def __init__(self, executor: str, scope: Scope) -> None:
        self._executor = executor
        self._scope = scope
        self._idle: list[Worker] = []
        self._connections: set[WorkerConnection] = set()
        self._remote_objects: weakref.WeakKeyDictionary[Any, RemoteObject] = (
            weakref.WeakKeyDictionary()
        )
        self._lock = threading.Lock()
        scope.on_stop(self._stop)

    @staticmethod
    def of(executor: str, scope: Scope) -> WorkerPool:
        return scope.keep(executor, lambda root: WorkerPool(executor, root))

    def remote_object(self, owner: Any, value: Any, what: str) -> RemoteObject:
        """The `RemoteObject` for `value`, which stays the same for as long as `owner` lives."""
        with self._lock:
            return self._remote_objects.setdefault(owner, RemoteObject(value, what))

    def borrow(self) -> Worker:
        try:
            return self._idle.pop()
        except IndexError:
            return Worker(self)

    def give_back(self, worker: Worker) -> None:
        self._idle.append(worker)

    def connect(self) -> WorkerConnection:
        for _ in range(ATTEMPTS):
            self._scope.check()
            with self._lock:
                connection = self._new_connection()
                self._connections.add(connection)
            try:
                self._scope.check()  # or a stop before the connection was listed would miss it
                connection.greet()
                return connection
            except BaseException as error:
                self.disconnect(connection)
                if not isinstance(error, WorkerDied):
                    raise
                cause = str(error)
        raise WorkerError(f"cannot start a worker for executor={self._executor!r}: {cause}")

    def disconnect(self, connection: WorkerConnection) -> None:
        """Closes a connection. Raises Stopped if the iterator's end is what broke it."""
        self._connections.discard(connection)
        connection.close()
        self._scope.check()

    def close(self) -> None:
        self._idle.clear()
        self._remote_objects.clear()
        while self._connections:
            self._connections.pop().close()

    def _stop(self) -> None:
        for connection in list(self._connections):
            connection.stop()

    def _new_connection(self) -> WorkerConnection:
        if self._executor == RAY:
            from feedline.executors.ray import RayConnection

            return RayConnection(self._connections)
        from feedline.executors.process import ProcessConnection

        return ProcessConnection()


def _send_by_value(name: str) -> None:
    """Has a user's module pickled by value, since a worker could not import it."""
    installed = tuple(sysconfig.get_paths()[kind] for kind in ("stdlib", "purelib", "platlib"))
    for each, module in list(sys.modules.items()):
        place = getattr(module, "__dict__", {}).get("__file__") or ""
        if (each == name or each.startswith(f"{name}.")) and not place.startswith(installed):
            cloudpickle.register_pickle_by_value(module)
