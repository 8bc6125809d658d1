"""A socket and shared memory between two processes that take turns."""

from __future__ import annotations

import mmap
import os
import pickle
import socket
import struct
import weakref
from typing import TypeAlias

import numpy as np

from feedline.executors.wire import LARGE_BYTES, Packed
from feedline.spec.dtypes import Array

_LENGTH = struct.Struct("<Q")
_ALIGNMENT = 64
# Only pages that are written take memory.
_FIRST_BYTES = 64 << 20
NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)


_Span: TypeAlias = tuple[int, int]  # a start and a size


class Channel:
    """One end of a link to another process: a socket, and shared memory for large buffers.

    Only small pickles, and the buffers' places in that memory, go through the socket.

    The memory is used again for each message, since new pages cost more than a copy. A received
    buffer keeps its place there for as long as anything refers to it.
    """

    def __init__(self, connection: socket.socket, memory_file: int) -> None:
        self.connection = connection
        self._file = open(memory_file, "r+b", buffering=0)  # noqa: SIM115
        self._memory: mmap.mmap | None = None
        self._received: list[tuple[_Span, weakref.ref[Array]]] = []
        self._held_by_peer: list[_Span] = []
        # For the next message: the places that are taken, the last first; where the room before
        # those begins; and each buffer so far, by its id.
        self._taken: list[_Span] | None = None
        self._next = 0
        self._stowed: dict[int, tuple[_Span, Array]] = {}

    def stow(self, array: Array) -> Array:
        """Copies an array into the shared memory, so that the next `send` need not copy it."""
        if self._taken is None:
            self._taken, self._next = sorted(self._held() + self._held_by_peer, reverse=True), 0
        size, taken = array.nbytes, self._taken
        while taken and taken[-1][0] < self._next + size:
            self._next = max(self._next, _aligned(sum(taken.pop())))
        start, self._next = self._next, _aligned(self._next + size)
        place: Array = np.ndarray(array.shape, array.dtype, self._mapped(start + size), start)
        place[...] = array
        self._stowed[id(place)] = (start, size), place
        return place

    def send(self, packed: Packed) -> None:
        data, buffers = packed
        if len(data) >= 4 * LARGE_BYTES:
            data, buffers = b"", [np.frombuffer(data, np.uint8), *buffers]
        spans = [
            (self._stowed.get(id(_exporter(each))) or self._stowed[id(self.stow(each))])[0]
            for each in buffers
        ]
        self._taken, self._stowed = None, {}
        message = pickle.dumps((data, spans, self._held()))
        self.connection.sendall(_LENGTH.pack(len(message)) + message, NO_SIGNAL)

    def receive(self) -> Packed:
        """The next message. Raises EOFError if the other side has gone."""
        message = bytearray()
        while len(message) < 8 or len(message) < 8 + _LENGTH.unpack_from(message)[0]:
            if not (piece := self.connection.recv(4 * LARGE_BYTES)):
                raise EOFError
            message += piece
        data, spans, self._held_by_peer = pickle.loads(message[8:])
        # Each buffer lives as long as any view of it does.
        buffers = [np.frombuffer(self._mapped(at + size), np.uint8, size, at) for at, size in spans]
        self._received += zip(spans, map(weakref.ref, buffers), strict=True)
        return Packed(data or buffers.pop(0), buffers)

    def close(self) -> None:
        self.connection.close()
        self._file.close()
        self._memory = None

    def _held(self) -> list[_Span]:
        self._received = [each for each in self._received if each[1]() is not None]
        return [span for span, _ in self._received]

    def _mapped(self, size: int) -> mmap.mmap:
        if self._memory is None or size > len(self._memory):
            file = self._file.fileno()
            if os.fstat(file).st_size < size:
                os.ftruncate(file, max(2 * size, _FIRST_BYTES))
            self._memory = mmap.mmap(file, 0)
        return self._memory


def _aligned(offset: int) -> int:
    return offset + -offset % _ALIGNMENT


def _exporter(buffer: Array) -> object:
    """The array that `pack` took this buffer from."""
    return buffer.base.obj if isinstance(buffer.base, memoryview) else None
