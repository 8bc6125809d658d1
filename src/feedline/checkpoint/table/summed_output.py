"""Appends to a file, and sums the bytes on the way."""

from collections.abc import Iterable
from functools import partial

from feedline import _kernels
from feedline.io.atomic import AtomicFile
from feedline.io.streams import Bytes
from feedline.runtime.background import in_background, result_of

_BUFFER_BYTES = 256 << 10
_BYTES_WORTH_A_THREAD = 2 << 20


class SummedOutput:
    def __init__(self, file: AtomicFile) -> None:
        self.size = 0
        self._file = file
        self._buffer = bytearray()

    def write(self, chunks: Iterable[Bytes], crc: int = 0) -> int:
        """Returns `crc`, extended by the bytes."""
        for chunk in chunks:
            if len(chunk) >= _BYTES_WORTH_A_THREAD:
                summing = in_background(partial(_kernels.crc32c, chunk, crc))
                self.append(chunk)
                crc = result_of(summing)
            else:
                crc = _kernels.crc32c(chunk, crc)
                self.append(chunk)
        return crc

    def flush(self) -> None:
        if self._buffer:
            data, self._buffer = self._buffer, bytearray()
            self._file.write(data)

    def append(self, chunk: Bytes) -> None:
        """Writes bytes that need no sum."""
        self.size += (size := len(chunk))
        if len(self._buffer) + size > _BUFFER_BYTES:
            self.flush()
            if size > _BUFFER_BYTES:
                self._file.write(chunk)
                return
        self._buffer += chunk
