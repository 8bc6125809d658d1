"""Reads TensorFlow's sorted tables. Damage raises ValueError, for the caller to say where."""

from __future__ import annotations

import operator
import struct
import threading
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from feedline import _kernels
from feedline.formats.proto.protobuf import read_varint
from feedline.io import snappy
from feedline.io.file import File
from feedline.io.ranges import CheckedRange, MemorySource, Source

MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
HANDLES_BYTES = 40
TRAILER_BYTES = 5
_PLAIN, _SNAPPY = 0, 1
# What follows the entry of a block that has only one, up to the checksum.
ONE_RESTART = struct.pack("<IIB", 0, 1, _PLAIN)
# TensorFlow ends a block with the entry that takes it past this size.
BLOCK_BYTES = 256 << 10

_FOOTER_BYTES = HANDLES_BYTES + len(MAGIC)
# TensorFlow gives a larger value a block of its own, which is read straight into its place.
_LARGE_VALUE_BYTES = 2 * BLOCK_BYTES
_HEAD_BYTES = 4 << 10
_LONGEST_ENTRY_HEAD = 11  # a zero, and the sizes of a key and a value
_RECENT_BLOCKS = 4
_LARGEST_RECENT_BYTES = 4 * BLOCK_BYTES


class Handle(NamedTuple):
    offset: int
    size: int


class _Block:
    def __init__(self, data: memoryview) -> None:
        self.data = data
        self._places: dict[bytes, tuple[int, int]] | None = None

    def place_of(self, key: bytes) -> tuple[int, int] | None:
        """Returns where a key's value starts and ends in `data`."""
        if not key:  # it can only come first, so the thousands after it need not be split
            return _kernels.split_block(self.data[:_HEAD_BYTES], len(self.data)).get(key)
        if self._places is None:
            self._places = _kernels.split_block(self.data, len(self.data))
        return self._places.get(key)


class _Recent(threading.local):
    """Each thread's latest blocks. Small values share a block, and are mostly read in turn."""

    def __init__(self) -> None:
        self.blocks: dict[tuple[SortedTable, Handle], _Block] = {}


_recent = _Recent()


def is_table(file: File) -> bool:
    return file.size >= _FOOTER_BYTES and file.read(file.size - len(MAGIC), len(MAGIC)) == MAGIC


class SortedTable:
    """A table file, which threads can share. Opening reads its footer and its index."""

    def __init__(self, file: File) -> None:
        self.file = file
        footer = file.read(file.size - _FOOTER_BYTES, HANDLES_BYTES)
        unused, at = self._handle_in(footer, 0)
        index, at = self._handle_in(footer, at)
        if any(footer[at:]):
            raise ValueError("its footer is broken")
        self._entries_in(unused, file)  # so that no byte of the file can change unnoticed
        self._keys, offsets, sizes = _kernels.split_index(self._entries_in(index, file))
        self._handles = list(map(Handle, offsets, sizes))
        if ends := list(map(operator.add, offsets, sizes)):
            self._check_room(self._handles[ends.index(max(ends))])
        if sum(sizes) > file.size:
            raise ValueError("its blocks overlap")

    def block_of(self, key: bytes) -> Handle | None:
        """The one block that can have the key."""
        at = bisect_left(self._keys, key)
        return self._handles[at] if at < len(self._keys) else None

    def can_hold(self, handle: Handle, size: int) -> bool:
        return size <= handle.size or (
            size <= snappy.LARGEST_RATIO * handle.size
            and self.file.read(handle.offset + handle.size, 1)[0] == _SNAPPY
        )

    def find(self, key: bytes, fetched: Source | None = None) -> CheckedRange | None:
        """Returns the range of a key's value. `fetched` has its block, if that was read already."""
        if (handle := self.block_of(key)) is None:
            return None
        if not (block := _recent.blocks.get((self, handle))):
            is_large = not fetched and handle.size > _LARGE_VALUE_BYTES
            if is_large and (span := self._find_alone(key, handle)):
                return span
            block = _Block(self._entries_in(handle, fetched or self.file))
        if not (place := block.place_of(key)):
            return None
        start, end = place
        is_shared = end < len(block.data) or start > len(key) + _LONGEST_ENTRY_HEAD
        if is_shared and len(block.data) <= _LARGEST_RECENT_BYTES:
            _recent.blocks[self, handle] = block
            if len(_recent.blocks) > _RECENT_BLOCKS:
                del _recent.blocks[next(iter(_recent.blocks))]
        return CheckedRange(MemorySource(block.data), start, end - start)

    def blocks(self) -> Iterator[memoryview]:
        """Yields the entries of each block, as they are stored."""
        for handle in self._handles:
            block = _recent.blocks.pop((self, handle), None)
            yield block.data if block else self._entries_in(handle, self.file)

    def _handle_in(self, data: memoryview, at: int) -> tuple[Handle, int]:
        offset, at = read_varint(data, at)
        size, at = read_varint(data, at)
        self._check_room(handle := Handle(offset, size))
        return handle, at

    def _check_room(self, handle: Handle) -> None:
        offset, size = handle
        if offset + size + TRAILER_BYTES + _FOOTER_BYTES > self.file.size:
            raise ValueError(f"it has no room for a block of {size} bytes at byte {offset}")

    def _entries_in(self, handle: Handle, source: Source) -> memoryview:
        stored = source.read(handle.offset, handle.size + TRAILER_BYTES)
        _check_sum(handle, _kernels.crc32c(stored[:-4]), stored)
        data, kind = stored[:-TRAILER_BYTES], stored[-TRAILER_BYTES]
        if kind == _SNAPPY:
            data = snappy.unpack(data)
        elif kind != _PLAIN:
            raise ValueError(f"the block at byte {handle.offset} has an unknown compression")
        return data[: -_restart_bytes(data)]

    def _find_alone(self, key: bytes, handle: Handle) -> CheckedRange | None:
        """Returns the value's range in the file, unread, if its block holds nothing else."""
        size = handle.size - (len(ONE_RESTART) - 1)
        tail = self.file.read(handle.offset + size, len(ONE_RESTART) + 4)
        head = self.file.read(handle.offset, min(size, len(key) + _HEAD_BYTES))
        try:
            places = _kernels.split_block(head, size)
        except ValueError:  # it may be compressed
            return None
        start, end = places.get(key, (0, 0))
        if len(places) != 1 or end != size or bytes(tail[:-4]) != ONE_RESTART:
            return None

        def check(crc: int) -> None:
            _check_sum(handle, _kernels.crc32c(ONE_RESTART, crc), tail)

        return CheckedRange(self.file, handle.offset, size, check).after(head[:start])


def _check_sum(handle: Handle, crc: int, ending: memoryview) -> None:
    if _kernels.mask_crc32c(crc) != int.from_bytes(ending[-4:], "little"):
        raise ValueError(f"the block at byte {handle.offset} fails its checksum")


def _restart_bytes(block: memoryview) -> int:
    """Returns the size of the list of restarts that ends a block. Only a binary search needs it."""
    size = 4 * (int.from_bytes(block[-4:], "little") + 1)
    if size > len(block):
        raise ValueError("a block has more restarts than bytes")
    return size
