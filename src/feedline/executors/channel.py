"""A socket and shared memory between two processes that take turns."""

from __future__ import annotations

import mmap
import os
import pickle
import socket
import struct
import tempfile

import numpy as np

from feedline import _kernels
from feedline.executors.wire import LARGE_BYTES, Packed
from feedline.spec.dtypes import Array

_LENGTH = struct.Struct("<Q")
_ALIGNMENT = 64
NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)


def nameless_file() -> int:
    """It vanishes with the last process that has it open, however that ends."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("feedline")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Channel:
    """Only sizes and small pickles go through the socket.

    Both sides use the same memory again for each message, since new pages cost more than a copy.
    """

    def __init__(self, connection: socket.socket, memory_file: int) -> None:
        self.connection = connection
        self._file = open(memory_file, "r+b", buffering=0)  # noqa: SIM115
        self._memory: Array = np.empty(0, np.uint8)

    def send(self, packed: Packed) -> None:
        data, buffers = packed
        if len(data) >= 4 * LARGE_BYTES:
            data, buffers = b"", [np.frombuffer(data, np.uint8), *buffers]
        sizes = list(map(len, buffers))
        for buffer, place in zip(buffers, self._places(sizes), strict=True):
            _kernels.concatenate_rows([buffer], place)
        message = pickle.dumps((data, sizes))
        self.connection.sendall(_LENGTH.pack(len(message)) + message, NO_SIGNAL)

    def receive(self) -> Packed:
        """It is valid until the next `send`. Raises EOFError if the other side has gone."""
        message = bytearray()
        while len(message) < 8 or len(message) < 8 + _LENGTH.unpack_from(message)[0]:
            if not (piece := self.connection.recv(4 * LARGE_BYTES)):
                raise EOFError
            message += piece
        data, sizes = pickle.loads(message[8:])
        buffers = self._places(sizes)
        return Packed(data or buffers.pop(0), buffers)

    def close(self) -> None:
        self.connection.close()
        self._file.close()
        self._memory = np.empty(0, np.uint8)

    def _places(self, sizes: list[int]) -> list[Array]:
        starts, end = [], 0
        for size in sizes:
            starts.append(end)
            end += size + -size % _ALIGNMENT
        if end > len(self._memory):
            file = self._file.fileno()
            if os.fstat(file).st_size < end:
                os.ftruncate(file, 2 * end)
            self._memory = np.frombuffer(mmap.mmap(file, 0), np.uint8)
        return [self._memory[at : at + size] for at, size in zip(starts, sizes, strict=True)]
