"""A socket and shared memory between two processes that take turns."""

from __future__ import annotations

import itertools
import mmap
import os
import pickle
import socket
import struct
import tempfile
import weakref
from typing import Any, TypeAlias

import numpy as np

from feedline import _kernels
from feedline.executors.wire import LARGE_BYTES, Packed
from feedline.spec.dtypes import Array

_LENGTH = struct.Struct("<Q")
_ALIGNMENT = 64
# Only pages that are written take memory.
_FIRST_BYTES = 64 << 20
NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)


_Span: TypeAlias = tuple[int, int]


def nameless_file() -> int:
    """It vanishes with the last process that has it open, however that ends."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("feedline")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Channel:
    """Only sizes and small pickles go through the socket.

    The memory is used again for each message, since new pages cost more than a copy. A received
    message keeps its place there for as long as anything refers to its buffers.
    """

    def __init__(self, connection: socket.socket, memory_file: int) -> None:
        self.connection = connection
        self._file = open(memory_file, "r+b", buffering=0)  # noqa: SIM115
        self._memory: mmap.mmap | None = None
        self._received: list[tuple[_Span, weakref.ref[Array]]] = []
        self._held_by_peer: list[_Span] = []

    def send(self, packed: Packed) -> None:
        data, buffers = packed
        if len(data) >= 4 * LARGE_BYTES:
            data, buffers = b"", [np.frombuffer(data, np.uint8), *buffers]
        self._received = [each for each in self._received if each[1]() is not None]
        held = [span for span, _ in self._received]
        sizes = list(map(len, buffers))
        start = _first_gap(held + self._held_by_peer, sum(map(_aligned, sizes)))
        for buffer, place in zip(buffers, self._places(start, sizes), strict=True):
            _kernels.concatenate_rows([buffer], place)
        message = pickle.dumps((data, start, sizes, held))
        self.connection.sendall(_LENGTH.pack(len(message)) + message, NO_SIGNAL)

    def receive(self) -> Packed:
        """Raises EOFError if the other side has gone."""
        message = bytearray()
        while len(message) < 8 or len(message) < 8 + _LENGTH.unpack_from(message)[0]:
            if not (piece := self.connection.recv(4 * LARGE_BYTES)):
                raise EOFError
            message += piece
        data, start, sizes, self._held_by_peer = pickle.loads(message[8:])
        if buffers := self._places(start, sizes):
            whole: Any = buffers[0].base
            self._received.append(((start, start + len(whole)), weakref.ref(whole)))
        return Packed(data or buffers.pop(0), buffers)

    def close(self) -> None:
        self.connection.close()
        self._file.close()
        self._memory = None

    def _places(self, start: int, sizes: list[int]) -> list[Array]:
        """Views of one array, which lives as long as any view of them does."""
        if not sizes:
            return []
        *starts, total = 0, *itertools.accumulate(map(_aligned, sizes))
        if self._memory is None or start + total > len(self._memory):
            file = self._file.fileno()
            if os.fstat(file).st_size < start + total:
                os.ftruncate(file, max(2 * (start + total), _FIRST_BYTES))
            self._memory = mmap.mmap(file, 0)
        whole = np.frombuffer(self._memory, np.uint8, total, start)
        return [whole[at : at + size] for at, size in zip(starts, sizes, strict=True)]


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def _first_gap(taken: list[_Span], size: int) -> int:
    at = 0
    for start, stop in sorted(taken):
        if start - at >= size:
            break
        at = max(at, stop)
    return at
