"""Open files, which are read at any offset, and streams, which are read in sequence."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from typing import Protocol, TypeAlias

from feedline.errors import DataLossError

Bytes: TypeAlias = bytes | memoryview

_PIECE_BYTES = 8 << 20


class ByteStream(Protocol):
    """Bytes that are read in sequence. Damage ends them after the last that can be recovered."""

    @property
    def damage(self) -> str | None: ...

    def read(self, size: int, /) -> Bytes:
        """Up to `size` bytes; none at the end."""


class OpenFile(ABC):
    """A file that is read at any offset.

    A subclass sets `size`, and writes `read_at` and `close`. Every reader of records then takes it.
    A reader may lower `size`, and nothing beyond it is then fetched.
    """

    size: int
    descriptor: int | None = None  # with one, kernels can read without the GIL
    is_remote = False
    is_light = False  # whether it may be one of very many, whose readers should hold little
    encoding = ""  # the `Content-Encoding` that the bytes are stored with

    @abstractmethod
    def read_at(self, offset: int, size: int, /) -> Bytes:
        """Up to `size` bytes; none only at the end."""

    @abstractmethod
    def close(self) -> None: ...

    def expect(self, offset: int) -> None:  # noqa: B027
        """Says that reading starts there, so that nothing before it is fetched ahead."""

    def check(self) -> None:  # noqa: B027
        """Raises if the file has changed. Whoever reads through `descriptor` calls this after."""


class MemoryFile(OpenFile):
    def __init__(self, data: bytes) -> None:
        self._data = memoryview(data)
        self.size = len(data)

    def read_at(self, offset: int, size: int, /) -> Bytes:
        return self._data[offset : offset + size]

    def close(self) -> None:
        pass


class FileStream:
    """Reads an open file in sequence, from its start."""

    damage = None

    def __init__(self, file: OpenFile) -> None:
        self._file = file
        self._offset = 0

    def read(self, size: int, /) -> Bytes:
        piece = self._file.read_at(self._offset, size)
        self._offset += len(piece)
        return piece


class RewoundStream:
    """A stream whose first bytes, which have been read, come once more."""

    def __init__(self, head: bytes, rest: ByteStream) -> None:
        self._head = memoryview(head)
        self._rest = rest

    @property
    def damage(self) -> str | None:
        return self._rest.damage

    def read(self, size: int, /) -> Bytes:
        if not self._head:
            return self._rest.read(size)
        piece, self._head = self._head[:size], self._head[size:] or memoryview(b"")
        return piece


def nameless_file() -> int:
    """Returns the descriptor of a new file that vanishes with the last process that has it open."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("feedline")
    import tempfile  # slow to import

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def read_up_to(stream: ByteStream, size: int) -> bytes:
    """`size` bytes, or fewer at the end."""
    pieces = []
    while size and (piece := stream.read(size)):
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)


def read_all(stream: ByteStream, limit: int, path: str) -> bytearray:
    """All of a stream, or its first `limit` bytes. Damage is an error that names `path`."""
    data = bytearray()
    while (size := min(limit - len(data), _PIECE_BYTES)) and (piece := stream.read(size)):
        data += piece
    if len(data) < limit and stream.damage:
        raise DataLossError(f"cannot read {path!r}: {stream.damage}", path)
    return data
