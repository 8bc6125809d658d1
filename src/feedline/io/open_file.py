"""What local and remote files have in common."""

from __future__ import annotations

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple, Protocol, TypeAlias

Bytes: TypeAlias = bytes | memoryview

_OWN = "_is_feedlines_own"


class FileVersion(NamedTuple):
    """The facts about a file that differ after it has changed."""

    size: int
    identity: int  # the inode, or a hash of what a server says about the contents
    modified: int = 0
    changed: int = 0  # the ctime, which no program can set back, unlike `modified`


class FileStatus(NamedTuple):
    is_folder: bool
    version: FileVersion


class ByteStream(Protocol):
    """Bytes that are read in sequence. Damage ends them after the last that can be recovered."""

    @property
    def damage(self) -> str | None: ...

    def read(self, size: int, /) -> Bytes:
        """Up to `size` bytes; none at the end."""


class OpenFile(ABC):
    """A file that is read at any offset.

    A subclass sets `size`, and writes `read_at` and `close`. Every reader of records then takes it.
    """

    size: int
    descriptor: int | None = None  # with one, kernels can read without the GIL

    @abstractmethod
    def read_at(self, offset: int, size: int, /) -> Bytes:
        """Up to `size` bytes; none only at the end."""

    @abstractmethod
    def close(self) -> None: ...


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


def hidden_beside(path: str) -> str:
    """A new name for a file that is to be renamed to `path`."""
    folder, slash, name = path.rpartition("/")
    return f"{folder}{slash}.{name[:48]}.{os.urandom(6).hex()}.tmp"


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


@contextlib.contextmanager
def as_own_failure() -> Iterator[None]:
    """Marks I/O failures as feedline's own, which never fill a position.

    The mark holds even if the error passes through a user's function.
    """
    try:
        yield
    except (OSError, ImportError) as error:
        setattr(error, _OWN, True)
        raise


def is_own_failure(error: Exception) -> bool:
    return hasattr(error, _OWN)
