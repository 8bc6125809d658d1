"""Streams of raw Snappy blocks, each after its big-endian size.

That is TensorFlow's layout. Hadoop's groups the blocks, each group after its unpacked size.
"""

import contextlib

from feedline.io.streams import Bytes, FileStream, OpenFile, read_up_to

# TensorFlow loads no larger block, though it writes them.
BLOCK_BYTES = 256 << 10
# A Snappy tag of 3 bytes unpacks to 64 bytes at most.
LARGEST_RATIO = 22
# Hadoop's groups are seldom above 256 KiB. Four bytes of text would make a larger number than this.
_LARGEST_GROUP_BYTES = 128 << 20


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


def starts_as_hadoop(head: bytes) -> bool:
    """Whether the two sizes at the start agree with the one inside the first block."""
    total, stored = int.from_bytes(head[:4]), int.from_bytes(head[4:8])
    if len(head) > 8 and 0 < stored <= 32 + total * 7 // 6 and total <= _LARGEST_GROUP_BYTES:
        import cramjam

        with contextlib.suppress(cramjam.DecompressionError):
            size = cramjam.snappy.decompress_raw_len(head[8:])
            return 0 < size <= min(total, LARGEST_RATIO * stored) and stored <= 32 + size * 7 // 6
    return False


class Unpacker:
    """Reads a SNAPPY file. Damage ends the output after the last whole block, and sets `damage`."""

    def __init__(self, file: OpenFile) -> None:
        self.damage: str | None = None
        self._stream = FileStream(file)
        self._left = file.size
        self._output = memoryview(b"")
        self._is_hadoop = starts_as_hadoop(read_up_to(FileStream(file), 16))
        self._group_left = 0

    def read(self, size: int, /) -> memoryview:
        while not self._output and (self._left or self._group_left) and self.damage is None:
            self._unpack_block()
        piece, self._output = self._output[:size], self._output[size:]
        return piece

    def _unpack_block(self) -> None:
        size = int.from_bytes(self._take(4))
        if self._is_hadoop and not self._group_left:
            self._group_left = size
        elif (block := self._take(size)) or not self.damage:
            try:
                output = unpack(block)
                if self._is_hadoop and len(output) > self._group_left:
                    raise ValueError
            except ValueError:
                self.damage = "the SNAPPY stream is broken"
                return
            self._output = output
            self._group_left -= len(output) * self._is_hadoop

    def _take(self, size: int) -> bytes:
        if size > self._left or len(data := read_up_to(self._stream, size)) < size:
            self.damage = "the SNAPPY stream is cut short"
            return b""
        self._left -= size
        return data
