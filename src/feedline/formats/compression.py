"""GZIP and ZLIB streams."""

import contextlib
from typing import Any

from zlib_ng import zlib_ng as _zlib_ng

from feedline.formats.lookalikes import HEAD_BYTES, is_text
from feedline.formats.open_file import Bytes, Stream, read_up_to

zlib_ng: Any = _zlib_ng  # its type stubs lack `copy`, and mistype `error`

PLAIN, GZIP, ZLIB = "", "GZIP", "ZLIB"
_WINDOW_BITS = {GZIP: 31, ZLIB: 15}

# Fixed, so that how much of a broken stream is recovered depends on the file alone.
_INPUT_BYTES = 128 << 10
_OUTPUT_BYTES = 1 << 20


def check_compression(compression_type: Any) -> str | None:
    if compression_type is None:
        return None
    if not isinstance(compression_type, str):
        raise TypeError(f"compression_type must be a str or None, not {compression_type!r}")
    if compression_type.upper() not in (PLAIN, GZIP, ZLIB):
        raise ValueError(
            f"compression_type must be 'GZIP', 'ZLIB', '' or None, not {compression_type!r}"
        )
    return compression_type.upper()


def guess_compression(head: bytes) -> str:
    if head.startswith(b"\x1f\x8b"):
        return GZIP
    if len(head) >= 2 and head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0:
        return ZLIB
    return PLAIN


def sniff_compression(head: bytes) -> str:
    """`guess_compression` for a file that may start with any bytes, a ZLIB header's among them."""
    guess = guess_compression(head)
    if guess == GZIP:
        return GZIP if head[2:3] in (b"", b"\x08") and head[3:4] < b"\x20" else PLAIN
    if guess == ZLIB and not is_text(head):
        trial = zlib_ng.decompressobj(_WINDOW_BITS[ZLIB])
        with contextlib.suppress(zlib_ng.error):
            trial.decompress(head)
            return ZLIB if trial.eof or head[0] == 0x78 else PLAIN
    return PLAIN


def new_compressor(compression: str) -> Any:
    return zlib_ng.compressobj(wbits=_WINDOW_BITS[compression])


class Inflater:
    """Reads a file of concatenated GZIP members or ZLIB streams.

    Damage ends the output, after all that can be recovered before it, and is kept in `damage`.
    """

    def __init__(self, file: Stream, compression: str) -> None:
        self.damage: str | None = None
        self.head = b""
        self._file = file
        self._compression = compression
        self._member: Any = None
        self._input: Bytes = b""
        self._output = memoryview(b"")

    def read(self, size: int, /) -> memoryview:
        """Up to `size` bytes; none at the end."""
        while not self._output and self.damage is None:
            self._input = self._input or read_up_to(self._file, _INPUT_BYTES)
            if not self._input and self._member is None:
                break
            self._output = memoryview(self._inflate())
            self.head = self.head or bytes(self._output[:HEAD_BYTES])
        piece, self._output = self._output[:size], self._output[size:]
        return piece

    def _inflate(self) -> bytes:
        member = self._member or zlib_ng.decompressobj(_WINDOW_BITS[self._compression])
        before = member.copy()
        try:
            output: bytes = member.decompress(self._input, _OUTPUT_BYTES)
        except zlib_ng.error as error:
            reason = str(error).rpartition(": ")[2]
            self.damage = f"the {self._compression} stream is broken ({reason})"
            return _salvage(before, self._input)
        if not (output or self._input or member.eof):
            self.damage = f"the {self._compression} stream is cut short"
        self._input = member.unused_data if member.eof else member.unconsumed_tail
        self._member = None if member.eof else member
        return output


def _salvage(member: Any, data: Bytes) -> bytes:
    """The output of the longest prefix that inflates: a failing call returns none of its own."""
    output, good, bad = b"", -1, len(data)
    while bad - good > 1:
        middle = (good + bad) // 2
        try:
            output, good = member.copy().decompress(data[:middle], _OUTPUT_BYTES), middle
        except zlib_ng.error:
            bad = middle
    return output
