"""Reading compressed files, as streams."""

import importlib
import sys
from abc import ABC, abstractmethod
from typing import Any

from feedline.io import snappy
from feedline.io.errors import own_failure
from feedline.io.signatures import (
    BZIP2,
    COMPRESSIONS,
    GZIP,
    LZ4,
    PLAIN,
    SNAPPY,
    XZ,
    ZLIB,
    ZSTD,
    identify,
    zlib_ng,
)
from feedline.io.streams import Bytes, ByteStream, FileStream, OpenFile, read_up_to
from feedline.redaction import redact_path

ZSTD_MODULE = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"

_WINDOW_BITS = {GZIP: 31, ZLIB: 15}
# The module and the class of each decompressor that works as the standard library's `bz2` does.
_DECOMPRESSORS = {
    ZSTD: (ZSTD_MODULE, "ZstdDecompressor"),
    BZIP2: ("bz2", "BZ2Decompressor"),
    LZ4: ("lz4.frame", "LZ4FrameDecompressor"),
    XZ: ("lzma", "LZMADecompressor"),
}
_BY_CONTENT_ENCODING = {"gzip": GZIP, "deflate": ZLIB, "zstd": ZSTD}

# Fixed, so that how much of a broken stream is recovered depends on the file alone.
# Each pair is the most input and the most output of one step.
_LARGE_STEP = 128 << 10, 1 << 20
_SMALL_STEP = 32 << 10, 128 << 10
_LARGEST_READ_BYTES = 512 << 10


def detect_compression(file: OpenFile, head: bytes, path: str) -> str:
    """Returns the compression of a file that starts with `head`."""
    if (name := identify(head).name) in COMPRESSIONS:
        return name
    # Snappy has no signature. If its first block is damaged, only the file's name tells.
    if snappy.starts_as_hadoop(head) and (
        redact_path(path).endswith(".snappy") or snappy.Unpacker(file).read(1)
    ):
        return SNAPPY
    return PLAIN


def compression_in_store(file: OpenFile, path: str) -> str:
    """Returns the compression that the file's `Content-Encoding` declares."""
    if file.encoding and file.encoding not in _BY_CONTENT_ENCODING:
        problem = f"is stored with Content-Encoding: {file.encoding}, which feedline cannot decode"
        raise own_failure(OSError(f"{redact_path(path)!r} {problem}; download it first"))
    return _BY_CONTENT_ENCODING.get(file.encoding, PLAIN)


def decompressed(file: OpenFile, compression: str, small_steps: bool = False) -> ByteStream | None:
    """Returns a stream of the file's decompressed contents, or None if it is not compressed.

    With `small_steps` it holds less memory, and may recover more of a broken stream.
    """
    if compression == SNAPPY:
        return snappy.Unpacker(file)
    if compression in _WINDOW_BITS:
        return _Inflater(file, compression, small_steps)
    return _LibraryDecompressor(file, compression, small_steps) if compression else None


class _Decompressor(ABC):
    """Reads a file of concatenated members, such as GZIP's, and any zeros that pad its end.

    Damage ends the output, after all that can be recovered before it, and is kept in `damage`.
    """

    def __init__(self, file: OpenFile, compression: str, small_steps: bool) -> None:
        self.damage: str | None = None
        self._file = FileStream(file)
        self._input_bytes, self._output_bytes = _SMALL_STEP if small_steps else _LARGE_STEP
        self._largest_read = (
            self._input_bytes if small_steps or file.is_light else _LARGEST_READ_BYTES
        )
        self._compression = compression
        self._member: Any = None  # None between two members
        self._has_begun = False
        self._input: Bytes = b""
        self._stored = memoryview(b"")  # read from the file, and not yet input
        self._read_bytes = self._input_bytes
        self._output = memoryview(b"")

    def read(self, size: int, /) -> memoryview:
        """Up to `size` bytes; none at the end."""
        while not self._output and self.damage is None:
            if self._member is None:
                self._input = self._input or self._next_input()
                if not self._input or (self._has_begun and self._pass_padding()):
                    break
                self._member, self._has_begun = self._new_member(), True
            self._output = memoryview(self._step())
        piece, self._output = self._output[:size], self._output[size:]
        return piece

    @abstractmethod
    def _new_member(self) -> Any:
        """Returns a decompressor for one member."""

    @abstractmethod
    def _step(self) -> bytes:
        """Returns some more output, perhaps none. At a member's end, it sets `_member` to None."""

    def _pass_padding(self) -> bool:
        """Whether zeros come next, as on a tape or a block device. They must last to the end."""
        if self._input[0]:
            return False
        while self._input and not bytes(self._input).strip(b"\0"):
            self._input = self._next_input()
        if self._input:
            self._fail("broken (there is data after zeros)")
        return True

    def _fail(self, how: str) -> None:
        self.damage = f"the {self._compression} stream is {how}"

    def _next_input(self) -> memoryview:
        if not self._stored:
            # Reads grow, since each may have to wait for the GIL afterwards.
            self._stored = memoryview(read_up_to(self._file, self._read_bytes))
            self._read_bytes = min(2 * self._read_bytes, self._largest_read)
        piece, self._stored = self._stored[: self._input_bytes], self._stored[self._input_bytes :]
        return piece


class _Inflater(_Decompressor):
    def _new_member(self) -> Any:
        return zlib_ng.decompressobj(_WINDOW_BITS[self._compression])

    def _step(self) -> bytes:
        member, self._input = self._member, self._input or self._next_input()
        before = member.copy()
        try:
            output: bytes = member.decompress(self._input, self._output_bytes)
        except zlib_ng.error as error:
            self._fail(f"broken ({str(error).rpartition(': ')[2]})")
            return _salvage(before, self._input, self._output_bytes)
        if not (output or self._input or member.eof):
            self._fail("cut short")
        self._input = member.unused_data if member.eof else member.unconsumed_tail
        self._member = None if member.eof else member
        return output


class _LibraryDecompressor(_Decompressor):
    """These libraries cannot copy their state, so damage also costs the output of that step."""

    def _new_member(self) -> Any:
        module, name = _DECOMPRESSORS[self._compression]
        library = importlib.import_module(module)
        if self._compression == ZSTD:  # whose default refuses what `zstd --long` writes
            window = library.DecompressionParameter.window_log_max
            return library.ZstdDecompressor(options={window: window.bounds()[1]})
        return getattr(library, name)()

    def _step(self) -> bytes:
        member, data = self._member, b""
        if is_hungry := member.needs_input:
            data, self._input = bytes(self._input or self._next_input()), b""
        try:
            output: bytes = member.decompress(data, self._output_bytes)
        except MemoryError:
            raise
        except Exception as error:  # each library has its own kind
            self._fail(f"broken ({str(error).rpartition(': ')[2]})")
            return b""
        if member.eof:
            self._input, self._member = member.unused_data or b"", None
        elif is_hungry and not (data or output):
            self._fail("cut short")
        return output


def _salvage(member: Any, data: Bytes, most: int) -> bytes:
    """Inflates the longest prefix that is sound, since a call that fails returns no output."""
    output, good, bad = b"", -1, len(data)
    while bad - good > 1:
        middle = (good + bad) // 2
        try:
            output, good = member.copy().decompress(data[:middle], most), middle
        except zlib_ng.error:
            bad = middle
    return output
