"""TensorFlow's SNAPPY streams: blocks of raw Snappy, each after its big-endian size."""

import contextlib

from feedline.io.open_file import Bytes, FileStream, OpenFile, read_up_to

# TensorFlow loads no larger block, though it writes them.
BLOCK_BYTES = 256 << 10
# A Snappy tag of 3 bytes unpacks to 64 bytes at most.
LARGEST_RATIO = 22


def pack(piece: memoryview) -> bytes:
    import cramjam

    block = cramjam.snappy.compress_raw(piece)
    return len(block).to_bytes(4) + bytes(block)


def unpack(block: Bytes) -> memoryview:
    """Decompresses one block of raw Snappy. Raises ValueError if the block is broken."""
    import cramjam

    with contextlib.suppress(cramjam.DecompressionError):
        if block and cramjam.snappy.decompress_raw_len(block) <= LARGEST_RATIO * len(block):
            return memoryview(cramjam.snappy.decompress_raw(block))
    raise ValueError("its Snappy data is broken")


def starts_with_block(head: bytes, file_size: int) -> bool:
    return 0 < int.from_bytes(head[:4]) <= file_size - 4


class Unpacker:
    """Reads a SNAPPY file. Damage ends the output after the last whole block, and sets `damage`."""

    def __init__(self, file: OpenFile) -> None:
        self.damage: str | None = None
        self._stream = FileStream(file)
        self._left = file.size
        self._output = memoryview(b"")

    def read(self, size: int, /) -> memoryview:
        while not self._output and self._left and self.damage is None:
            self._unpack_block()
        piece, self._output = self._output[:size], self._output[size:]
        return piece

    def _unpack_block(self) -> None:
        size = int.from_bytes(read_up_to(self._stream, 4))
        self._left -= 4 + size
        if self._left < 0 or len(block := read_up_to(self._stream, size)) < size:
            self.damage = "the SNAPPY stream is cut short"
            return
        try:
            self._output = unpack(block)
        except ValueError:
            self.damage = "the SNAPPY stream is broken"
