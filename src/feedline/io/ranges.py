"""Exact ranges of files, read straight into their places and summed on the way.

Nothing stays open between reads, so any thread or forked child can read, from any number of files.
Damage raises ValueError with its cause, for the caller to say where.
"""

from __future__ import annotations

import contextlib
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from feedline import _kernels
from feedline.io.open_file import FileVersion
from feedline.io.remote import Url
from feedline.io.storage import Storage, is_url
from feedline.runtime.cores import usable_cores

# With more threads, copies are bound by memory's speed, and requests hold too much memory.
_MOST_THREADS = 16
# Archives and sessions have one position for all of their readers.
_ONE_REQUEST_AT_A_TIME = threading.Lock()
os.register_at_fork(after_in_child=_ONE_REQUEST_AT_A_TIME._at_fork_reinit)  # type: ignore[attr-defined]


class Source(ABC):
    """Bytes that can be read at any offset. A subclass writes `read_into`, and gets `read`."""

    chunk_bytes = 1 << 20  # a good size for a read into a buffer that is then copied

    @abstractmethod
    def read_into(self, offset: int, buffer: memoryview, crc: int = 0) -> int:
        """Fills the buffer, and returns `crc` extended by its bytes."""

    def read(self, offset: int, size: int) -> memoryview:
        buffer = np.empty(size, np.uint8).data
        self.read_into(offset, buffer)
        return buffer


class MemorySource(Source):
    def __init__(self, data: memoryview) -> None:
        self._data = data

    def read_into(self, offset: int, buffer: memoryview, crc: int = 0) -> int:
        buffer[:] = self.read(offset, len(buffer))
        return _kernels.crc32c(buffer, crc)

    def read(self, offset: int, size: int) -> memoryview:
        return self._data[offset : offset + size]


class RangedFile(Source):
    """A file on a disk, with the version that it had when it was found.

    The subclass for URLs overrides `read_into` and `threads`.
    """

    is_remote = False

    def __init__(self, path: str, version: FileVersion, storage: Storage) -> None:
        self.path, self.version, self.size = path, version, version.size
        self._storage = storage

    @staticmethod
    def find(path: str, storage: Storage) -> RangedFile | None:
        status = storage.status(path)
        if not status or status.is_folder:
            return None
        return (_RemoteFile if is_url(path) else RangedFile)(path, status.version, storage)

    @property
    def threads(self) -> int:
        return min(usable_cores(), _MOST_THREADS)

    def has_changed(self) -> bool:
        status = self._storage.status(self.path)
        # The ctime is left out: a new link or mode moves it, and changes no byte.
        return not status or status.version[:3] != self.version[:3]

    def read_into(self, offset: int, buffer: memoryview, crc: int = 0) -> int:
        descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)  # a pipe would block
        try:
            size, crc = _kernels.read_summed(descriptor, offset, buffer, crc)
        except OSError as error:
            error.filename = self.path
            raise
        finally:
            os.close(descriptor)
        if size < len(buffer):
            raise ValueError(f"it is cut short, before byte {offset + len(buffer)}")
        return crc


class _RemoteFile(RangedFile):
    is_remote = True
    chunk_bytes = 4 << 20

    @property
    def threads(self) -> int:
        return _MOST_THREADS if self._url().is_store else 1

    def read_into(self, offset: int, buffer: memoryview, crc: int = 0) -> int:
        url = self._url()
        for at in range(0, len(buffer), self.chunk_bytes):
            part = buffer[at : at + self.chunk_bytes]
            with contextlib.nullcontext() if url.is_store else _ONE_REQUEST_AT_A_TIME:
                part[:] = url.fetch(offset + at, len(part))
        return _kernels.crc32c(buffer, crc)

    def _url(self) -> Url:
        return Url(self.path, self._storage.options)  # a kept Url would not survive a fork


class CheckedRange(NamedTuple):
    """A range of a source's bytes. `check` is given their CRC, and raises if it is wrong."""

    source: Source
    start: int
    size: int
    check: Callable[[int], None] = lambda crc: None

    def read(self) -> memoryview:
        data = self.source.read(self.start, self.size)
        self.check(_kernels.crc32c(data))
        return data

    def peek(self, size: int) -> memoryview:
        """The first bytes, unchecked."""
        return self.source.read(self.start, min(size, self.size))

    def after(self, head: memoryview) -> CheckedRange:
        """Returns the rest after the first bytes, `head`. Its check covers `head` too."""
        size, head_crc = self.size - len(head), _kernels.crc32c(head)
        return CheckedRange(
            self.source,
            self.start + len(head),
            size,
            lambda crc: self.check(_kernels.join_crc32c(head_crc, crc, size)),
        )
