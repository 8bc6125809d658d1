"""Writes TensorFlow's sorted tables."""

import sys
from collections.abc import Iterable
from itertools import chain
from operator import itemgetter

from feedline import _kernels
from feedline.checkpoint.table.reader import (
    BLOCK_BYTES,
    HANDLES_BYTES,
    MAGIC,
    ONE_RESTART,
    TRAILER_BYTES,
)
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
        head, start = b"\0" + varint(len(key)) + varint(size) + key, self._output.size
        crc = self._output.write(chain([head], chunks, [ONE_RESTART]))
        if self._output.size - start != len(head) + size + len(ONE_RESTART):
            raise RuntimeError("the data changed while it was written")
        self._output.append(_kernels.mask_crc32c(crc).to_bytes(4, "little"))
        handle = _kernels.encode_handle(start, self._output.size - start - TRAILER_BYTES)
        self._index.append((key, handle))

    def add_small(self, key: bytes, value: bytes) -> None:
        """Like `add`, for a value that is cheap to copy."""
        block, _ = _kernels.encode_block([(key, value)], 0, 1, 0)
        self._index.append((key, self._write_block(block)))

    def add_sorted(self, entries: Iterable[tuple[bytes, bytes]]) -> None:
        """Writes small values into shared blocks. No other key may sort between their keys."""
        pairs, done = list(entries), 0
        while done < len(pairs):
            block, done = _kernels.encode_block(pairs, done, _RESTART_INTERVAL, BLOCK_BYTES)
            self._index.append((pairs[done - 1][0], self._write_block(block)))

    def finish(self) -> None:
        self._index.sort(key=itemgetter(0))
        handles = b"".join(
            self._write_block(_kernels.encode_block(entries, 0, 1, sys.maxsize)[0])
            for entries in ([], self._index)
        )
        self._output.append(handles.ljust(HANDLES_BYTES, b"\0") + MAGIC)
        self._output.flush()

    def _write_block(self, block: bytes) -> bytes:
        handle = _kernels.encode_handle(self._output.size, len(block) - TRAILER_BYTES)
        self._output.append(block)
        return handle
