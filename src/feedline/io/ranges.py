"""Exact ranges of files, read straight into their places and summed on the way.

Damage raises ValueError with its cause, for the caller to say where.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from feedline import _kernels


class Source(ABC):
    """Bytes that can be read at any offset. A subclass writes `read_into`, and gets `read`."""

    @property
    def chunk_bytes(self) -> int:
        """A good size for a read into a buffer that is then copied."""
        return 1 << 20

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
