"""A compressed file's contents, read at any offset."""

import sys
from collections import deque

from feedline.errors import DataLossError
from feedline.io.decompression import decompressed
from feedline.io.streams import Bytes, OpenFile

_PIECE_BYTES = 1 << 20
# How far back a read may go without making the file be inflated again from its start.
_HISTORY_BYTES = 128 << 10


class Inflated:
    """Inflates a file as far as is read. Reading forwards, or a little back, repeats no work."""

    def __init__(self, file: OpenFile, compression: str, small_steps: bool, path: str) -> None:
        self._file, self._path = file, path
        self._arguments = compression, small_steps
        self._start_again()

    def read_at(self, offset: int, size: int) -> Bytes:
        """Up to `size` bytes; none at the end. Raises DataLossError if damage ends the data."""
        if offset < self._start:
            self._start_again()
        while offset >= self._end:
            if not self._inflate():
                return b""
        start = self._start
        for piece in self._pieces:
            if offset < start + len(piece):
                break
            start += len(piece)
        return piece[offset - start :][:size]

    def length(self) -> int:
        """Inflates the rest, which also verifies the stream's checksum."""
        self.read_at(sys.maxsize, 1)
        return self._end

    def _start_again(self) -> None:
        stream = decompressed(self._file, *self._arguments)
        assert stream
        self._stream = stream
        self._pieces: deque[memoryview] = deque()
        self._start = self._end = 0

    def _inflate(self) -> bool:
        if not (piece := self._stream.read(_PIECE_BYTES)):
            if damage := self._stream.damage:
                problem = f"{damage}, after {self._end} bytes of uncompressed data"
                raise DataLossError(problem, self._path, self._end)
            return False
        while self._pieces and self._end - self._start - len(self._pieces[0]) >= _HISTORY_BYTES:
            self._start += len(self._pieces.popleft())
        self._pieces.append(memoryview(piece))
        self._end += len(piece)
        return True
