"""GZIP and ZLIB streams."""

from typing import Any, BinaryIO

from zlib_ng import zlib_ng as _zlib_ng

from feedline.formats.lookalikes import HEAD_BYTES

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


def new_compressor(compression: str) -> Any:
    return zlib_ng.compressobj(wbits=_WINDOW_BITS[compression])


class Inflater:
    """Reads a file of concatenated GZIP members or ZLIB streams.

    Damage ends the output, after all that can be recovered before it, and is kept in `damage`.
    """

    def __init__(self, file: BinaryIO, compression: str) -> None:
        self.damage: str | None = None
        self.head = b""
        self._file = file
        self._compression = compression
        self._member: Any = None
        self._input = b""
        self._output = memoryview(b"")

    def read(self, size: int, /) -> memoryview:
        """Up to `size` bytes; none at the end."""
        while not self._output and self.damage is None:
            self._input = self._input or self._file.read(_INPUT_BYTES)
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


def _salvage(member: Any, data: bytes) -> bytes:
    """The output of the longest prefix that inflates: a failing call returns none of its own."""
    output, good, bad = b"", -1, len(data)
    while bad - good > 1:
        middle = (good + bad) // 2
        try:
            output, good = member.copy().decompress(data[:middle], _OUTPUT_BYTES), middle
        except zlib_ng.error:
            bad = middle
    return output
