"""Writes TensorFlow's sorted tables."""

import struct
from collections.abc import Iterable
from itertools import chain

from feedline import _kernels
from feedline.checkpoint.table.reader import BLOCK_BYTES, HANDLES_BYTES, MAGIC, PLAIN
from feedline.checkpoint.table.summed_output import SummedOutput
from feedline.formats.proto.protobuf import varint
from feedline.io.atomic import AtomicFile
from feedline.io.streams import Bytes

_RESTART_INTERVAL = 16


class TableWriter:
    """Writes a table's blocks in any order, since readers find them by the sorted index."""

    def __init__(self, file: AtomicFile) -> None:
        self._output = SummedOutput(file)
        self._index: list[tuple[bytes, bytes]] = []

    def add(self, key: bytes, size: int, chunks: Iterable[Bytes]) -> None:
        """Writes a block that holds one value, of `size` bytes."""
        head, start = _entry_head(b"", key, size), self._output.size
        handle = self._write_block(chain([head], chunks), [0])
        if handle != _handle(start, len(head) + size + len(_restarts([0]))):
            raise RuntimeError("the data changed while it was written")
        self._index.append((key, handle))

    def add_sorted(self, entries: Iterable[tuple[bytes, bytes]]) -> None:
        """Writes small values into shared blocks. No other key may sort between their keys."""
        block = _Entries(_RESTART_INTERVAL)
        for key, value in entries:
            if len(block.data) >= BLOCK_BYTES:
                self._index.append((block.last_key, self._write_entries(block)))
                block = _Entries(_RESTART_INTERVAL)
            block.add(key, value)
        self._index.append((block.last_key, self._write_entries(block)))

    def finish(self) -> None:
        index = _Entries(1)
        for key, handle in sorted(self._index):
            index.add(key, handle)
        handles = self._write_entries(_Entries(1)) + self._write_entries(index)
        self._output.write([handles.ljust(HANDLES_BYTES, b"\0"), MAGIC])
        self._output.flush()

    def _write_entries(self, block: "_Entries") -> bytes:
        return self._write_block([memoryview(block.data)], block.restarts or [0])

    def _write_block(self, chunks: Iterable[Bytes], restarts: list[int]) -> bytes:
        start = self._output.size
        crc = self._output.write(chain(chunks, [_restarts(restarts), PLAIN.to_bytes()]))
        handle = _handle(start, self._output.size - 1 - start)
        self._output.write([_kernels.mask_crc32c(crc).to_bytes(4, "little")])
        return handle


class _Entries:
    def __init__(self, restart_interval: int) -> None:
        self.data = bytearray()
        self.restarts: list[int] = []
        self.last_key = b""
        self._interval = restart_interval
        self._count = 0

    def add(self, key: bytes, value: bytes) -> None:
        if self._count % self._interval == 0:
            self.restarts.append(len(self.data))
            self.last_key = b""
        self.data += _entry_head(self.last_key, key, len(value)) + value
        self.last_key = key
        self._count += 1


def _entry_head(last_key: bytes, key: bytes, value_size: int) -> bytes:
    shared = min(len(last_key), len(key))
    difference = int.from_bytes(last_key[:shared]) ^ int.from_bytes(key[:shared])
    shared -= (difference.bit_length() + 7) // 8
    return varint(shared) + varint(len(key) - shared) + varint(value_size) + key[shared:]


def _restarts(offsets: list[int]) -> bytes:
    return struct.pack(f"<{len(offsets) + 1}I", *offsets, len(offsets))


def _handle(offset: int, size: int) -> bytes:
    return varint(offset) + varint(size)
