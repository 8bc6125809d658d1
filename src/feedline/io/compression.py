"""Writing compressed files, and checking a user's choice of compression."""

import importlib
import struct
from collections.abc import Sequence
from typing import Any

from feedline.io import snappy
from feedline.io.decompression import ZSTD_MODULE
from feedline.io.signatures import COMPRESSIONS, GZIP, PLAIN, SNAPPY, ZLIB, ZSTD, zlib_ng
from feedline.io.streams import Bytes
from feedline.runtime.background import concurrently
from feedline.runtime.cores import usable_cores

# The compressions of TFRecord files that can be written. A saved dataset may also have SNAPPY.
WRITABLE = (GZIP, ZLIB, ZSTD)

_HEADERS = {GZIP: bytes.fromhex("1f8b08000000000000ff"), ZLIB: bytes.fromhex("789c")}
_LAST_BLOCK = b"\x03\x00"
_PIECE_BYTES = 512 << 10


def check_compression(compression_type: Any, allowed: Sequence[str] = COMPRESSIONS) -> str | None:
    if compression_type is None:
        return None
    if not isinstance(compression_type, str):
        raise TypeError(f"compression_type must be a str or None, not {compression_type!r}")
    if compression_type.upper() not in (PLAIN, *allowed):
        choices = ", ".join(map(repr, allowed))
        raise ValueError(
            f"compression_type must be {choices}, '' or None, not {compression_type!r}"
        )
    return compression_type.upper()


class Compressor:
    """Makes one stream out of pieces that are each compressed alone.

    So it holds no memory between calls, and a long call runs on all cores. ZSTD is the exception:
    it keeps one frame open until `rest`, since some programs read only a file's first frame.

    Attributes:
        checksum: The CRC-32 of all the input.
    """

    def __init__(self, compression: str) -> None:
        self.checksum = 0
        self._compression = compression
        self._header = _HEADERS.get(compression, b"")
        self._adler = 1
        self._size = 0
        self._frame: Any = None

    def compress(self, data: Bytes | bytearray, last: bool = False) -> Bytes:
        view, kind = memoryview(data), self._compression
        self.checksum = zlib_ng.crc32(view, self.checksum)
        self._size += len(view)
        if kind == PLAIN:
            return view
        if kind == ZSTD:
            self._frame = self._frame or _new_frame()
            return bytes(self._frame.compress(view)) + (self.rest() if last else b"")
        if kind == ZLIB:
            self._adler = zlib_ng.adler32(view, self._adler)
        header, self._header = self._header, b""
        pack, step = (
            (snappy.pack, snappy.BLOCK_BYTES) if kind == SNAPPY else (_deflate, _PIECE_BYTES)
        )
        pieces = [view[at : at + step] for at in range(0, len(view), step)]
        packed = concurrently(pack, pieces, usable_cores())
        return b"".join([header, *packed, self._trailer() if last else b""])

    def rest(self) -> bytes:
        """Frees its memory until the next call. Returns bytes that must be stored."""
        frame, self._frame = self._frame, None
        return bytes(frame.flush()) if frame else b""

    def _trailer(self) -> bytes:
        if self._compression == GZIP:
            return _LAST_BLOCK + struct.pack("<II", self.checksum, self._size % (1 << 32))
        return _LAST_BLOCK + struct.pack(">I", self._adler) if self._compression == ZLIB else b""


def _deflate(piece: memoryview) -> bytes:
    """Compresses a piece into whole deflate blocks, none of which is marked as the last."""
    deflater = zlib_ng.compressobj(wbits=-15)
    return b"".join([deflater.compress(piece), deflater.flush(zlib_ng.Z_SYNC_FLUSH)])


def _new_frame() -> Any:
    zstd = importlib.import_module(ZSTD_MODULE)
    return zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: True})
