"""What runs in a worker: it keeps the objects that it is sent, and calls their methods."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from feedline.executors.wire import Packed, Unsendable, pack, unpack
from feedline.spec.dtypes import Array

Stow: TypeAlias = Callable[[Array], Array]


class Surroundings(NamedTuple):
    """What a worker needs to find the files and the modules that its consumer finds."""

    folder: str | None
    path: list[str]

    @staticmethod
    def here() -> Surroundings:
        try:
            folder = os.getcwd()
        except FileNotFoundError:
            folder = None
        return Surroundings(folder, [entry for entry in sys.path if isinstance(entry, str)])

    def enter_folder(self) -> None:
        with contextlib.suppress(OSError):  # another machine may not have it
            os.chdir(self.folder or ".")


class Request(NamedTuple):
    forgotten: list[int]
    new: dict[int, Packed]
    # The object whose method is called, and those that are its first arguments.
    remote_objects: list[int]
    method: str
    arguments: tuple[Any, ...]


class Reply(NamedTuple):
    result: Any
    error: BaseException | None
    log: list[tuple[int, str]]
    has_torch: bool


class Service(logging.Handler):
    """A worker's server, which answers requests. It also collects the log for the consumer."""

    def __init__(self, stow: Stow | None = None) -> None:
        super().__init__()
        self._stow = stow
        self._remote_objects: dict[int, Any] = {}
        self._log: list[tuple[int, str]] = []
        # Allocates and frees a large block, after which glibc stops returning each task's memory to
        # the system.
        np.empty(30 << 20, np.uint8)
        logger = logging.getLogger("feedline")
        logger.handlers, logger.propagate = [self], False

    def emit(self, record: logging.LogRecord) -> None:
        self._log.append((record.levelno, record.getMessage()))

    def answer(self, packed: Packed) -> Packed:
        result = failure = None
        try:
            result = self._prepare(packed)()
        except BaseException as error:
            failure = error
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()  # a worker ends by being killed
        log, self._log = self._log, []
        try:
            return pack(Reply(result, failure, log, "torch" in sys.modules))
        except (Unsendable, MemoryError) as error:
            return pack(Reply(None, error, log, False))

    def _prepare(self, packed: Packed) -> Callable[[], Any]:
        request: Request = unpack(packed)
        for number in request.forgotten:
            if isinstance(remote_object := self._remote_objects.pop(number, None), HostedObject):
                remote_object.close()
        for number, value in request.new.items():
            remote_object = self._remote_objects[number] = unpack(
                value, lends=True
            )  # a copy already
            if isinstance(remote_object, HostedObject):
                remote_object.stow = self._stow
        target, *others = (self._remote_objects[number] for number in request.remote_objects)
        return lambda: getattr(target, request.method)(*others, *request.arguments)


class HostedObject:
    """The base of the remote objects that need more of their worker than to be kept.

    Subclasses may write `close`, and get `stow`.

    Attributes:
        stow: Copies bytes to where the reply goes, if the worker has such a place.
    """

    stow: Stow | None = None

    def close(self) -> None:
        """Called in the worker once the consumer has forgotten the object."""
