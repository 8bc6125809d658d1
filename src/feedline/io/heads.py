"""Reading the start of a file, from which `signatures` tells its format."""

import contextlib
from typing import NamedTuple

from feedline.io.decompression import compression_in_store, decompressed, detect_compression
from feedline.io.storage import Storage
from feedline.io.streams import FileStream, read_up_to

_HEAD_BYTES = 4 << 10
_BLOCK_BYTES = 256 << 10


class Heads(NamedTuple):
    """A file's first bytes: as they are stored, and decompressed as far as that works."""

    stored: bytes
    contents: bytes
    is_broken: bool = False


def heads_of(path: str, storage: Storage) -> Heads:
    with contextlib.closing(storage.open(path, _HEAD_BYTES)) as file:
        stored = read_up_to(FileStream(file), _HEAD_BYTES)
        compression = compression_in_store(file, path) or detect_compression(file, stored, path)
    if not compression:
        return Heads(stored, stored)
    # Some compressions give nothing until they have a whole block, of up to a few MB.
    with contextlib.closing(storage.open(path, _BLOCK_BYTES)) as file:
        stream = decompressed(file, compression) or FileStream(file)
        return Heads(stored, read_up_to(stream, _HEAD_BYTES), bool(stream.damage))
