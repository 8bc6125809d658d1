"""GZIP, ZLIB and SNAPPY streams."""

import contextlib
import struct
from typing import Any

from zlib_ng import zlib_ng as _zlib_ng

from feedline.io import snappy
from feedline.io.lookalikes import HEAD_BYTES, is_text
from feedline.io.open_file import Bytes, ByteStream, FileStream, OpenFile, read_up_to
from feedline.runtime.background import concurrently
from feedline.runtime.cores import usable_cores

zlib_ng: Any = _zlib_ng  # its type stubs lack `copy`, and mistype `error`

PLAIN, GZIP, ZLIB = "", "GZIP", "ZLIB"
SNAPPY = "SNAPPY"  # only in saved datasets
_WINDOW_BITS = {GZIP: 31, ZLIB: 15}
_HEADERS = {GZIP: bytes.fromhex("1f8b08000000000000ff"), ZLIB: bytes.fromhex("789c")}
_LAST_BLOCK = b"\x03\x00"
_PIECE_BYTES = 512 << 10

# Fixed, so that how much of a broken stream is recovered depends on the file alone.
_INPUT_BYTES = 128 << 10
_OUTPUT_BYTES = 1 << 20
_LARGEST_READ_BYTES = 4 * _INPUT_BYTES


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
    """Like `guess_compression`, for a file whose plain data may start like a ZLIB header."""
    guess = guess_compression(head)
    if guess == GZIP:
        return GZIP if head[2:3] in (b"", b"\x08") and head[3:4] < b"\x20" else PLAIN
    if guess == ZLIB and not is_text(head):
        trial = zlib_ng.decompressobj(_WINDOW_BITS[ZLIB])
        with contextlib.suppress(zlib_ng.error):
            trial.decompress(head)
            return ZLIB if trial.eof or head[0] == 0x78 else PLAIN
    return PLAIN


class Compressor:
    """Makes one stream out of pieces that are each compressed alone.

    So it holds no memory between calls, and a long call runs on all cores.

    Attributes:
        checksum: The CRC-32 of all the input.
    """

    def __init__(self, compression: str) -> None:
        self.checksum = 0
        self._compression = compression
        self._header = _HEADERS.get(compression, b"")
        self._adler = 1
        self._size = 0

    def compress(self, data: Bytes | bytearray, last: bool = False) -> Bytes:
        view, kind = memoryview(data), self._compression
        self.checksum = zlib_ng.crc32(view, self.checksum)
        self._size += len(view)
        if kind == PLAIN:
            return view
        if kind == ZLIB:
            self._adler = zlib_ng.adler32(view, self._adler)
        header, self._header = self._header, b""
        pack, step = (
            (snappy.pack, snappy.BLOCK_BYTES) if kind == SNAPPY else (_deflate, _PIECE_BYTES)
        )
        pieces = [view[at : at + step] for at in range(0, len(view), step)]
        packed = concurrently(pack, pieces, usable_cores())
        return b"".join([header, *packed, self._trailer() if last else b""])

    def _trailer(self) -> bytes:
        if self._compression == GZIP:
            return _LAST_BLOCK + struct.pack("<II", self.checksum, self._size % (1 << 32))
        return _LAST_BLOCK + struct.pack(">I", self._adler) if self._compression == ZLIB else b""


def _deflate(piece: memoryview) -> bytes:
    """Compresses a piece into whole deflate blocks, none of which is marked as the last."""
    deflater = zlib_ng.compressobj(wbits=-15)
    return b"".join([deflater.compress(piece), deflater.flush(zlib_ng.Z_SYNC_FLUSH)])


def decompressed(file: OpenFile, compression: str) -> ByteStream | None:
    """Returns a stream of the file's decompressed contents, or None if it is not compressed."""
    if compression == SNAPPY:
        return snappy.Unpacker(file)
    return Inflater(FileStream(file), compression) if compression else None


class Inflater:
    """Reads a file of concatenated GZIP members or ZLIB streams.

    Damage ends the output, after all that can be recovered before it, and is kept in `damage`.
    """

    def __init__(self, file: ByteStream, compression: str) -> None:
        self.damage: str | None = None
        self.head = b""
        self._file = file
        self._compression = compression
        self._member: Any = None
        self._input: Bytes = b""
        self._stored = memoryview(b"")  # read from the file, and not yet input
        self._read_bytes = _INPUT_BYTES
        self._output = memoryview(b"")

    def read(self, size: int, /) -> memoryview:
        """Up to `size` bytes; none at the end."""
        while not self._output and self.damage is None:
            self._input = self._input or self._next_input()
            if not self._input and self._member is None:
                break
            self._output = memoryview(self._inflate())
            self.head = self.head or bytes(self._output[:HEAD_BYTES])
        piece, self._output = self._output[:size], self._output[size:]
        return piece

    def _next_input(self) -> memoryview:
        if not self._stored:
            # Reads grow, since each may have to wait for the GIL afterwards.
            self._stored = memoryview(read_up_to(self._file, self._read_bytes))
            self._read_bytes = min(2 * self._read_bytes, _LARGEST_READ_BYTES)
        piece, self._stored = self._stored[:_INPUT_BYTES], self._stored[_INPUT_BYTES:]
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
    """Inflates the longest prefix that is sound, since a call that fails returns no output."""
    output, good, bad = b"", -1, len(data)
    while bad - good > 1:
        middle = (good + bad) // 2
        try:
            output, good = member.copy().decompress(data[:middle], _OUTPUT_BYTES), middle
        except zlib_ng.error:
            bad = middle
    return output
