"""Where the records of an uncompressed TFRecord file start.

An entry is `_HEADER`, then the int64 offsets, then the CRC32C of both. It lies in an index beside
the file, or else in the user's cache folder, where it is named after the file's path. It is used
only while its header has the file's size and facts: in the cache, those of the file's version.
"""

import contextlib
import hashlib
import os
import struct
from collections.abc import Callable, Iterator

import numpy as np

from feedline import _kernels
from feedline.formats.records.record_file import OpenRecords, ReadOptions
from feedline.formats.records.tfrecord_reader import TFRecordFile
from feedline.io.atomic import write_atomic
from feedline.io.names import full_name, is_url
from feedline.io.storage import Storage
from feedline.io.stores.store import FileVersion
from feedline.io.streams import Bytes
from feedline.spec.dtypes import Indices

_MAGIC = b"fl-offs1"  # its last byte is the format's version
_HEADER = struct.Struct("<8sQQqq")
_OFFSET = np.dtype("<i8")
_RECORDS_PER_CALL = 1 << 16


def record_offsets(
    path: str, version: FileVersion, options: ReadOptions, check_stop: Callable[[], None]
) -> Indices:
    """Each record's offset, and last the end of the last record that can be found."""
    size, identity, modified, changed, _ = version
    # For a URL, `modified` is a hash that covers the identity.
    facts = (modified, 0, 0) if isinstance(identity, str) else (identity, modified, changed)
    header, entry = header_for(size, *facts), _entry_for(path)
    with contextlib.suppress(OSError), open(entry, "rb") as cached:
        if (offsets := decode_entry(cached.read(), header)) is not None:
            return offsets
    with contextlib.closing(TFRecordFile(path, options)) as file:
        offsets = np.concatenate([[0], *ends_in(file, check_stop)])
    with contextlib.suppress(OSError):  # without a cache, the next process finds them again
        os.makedirs(os.path.dirname(entry), exist_ok=True)
        # The real path is never a URL.
        write_atomic(os.path.realpath(entry), encode_entry(header, offsets), Storage())
    return offsets


def ends_in(file: OpenRecords, check_stop: Callable[[], None]) -> Iterator[Indices]:
    """Passes all the records that can be found, and yields the offsets after them."""
    while len(ends := file.find_ends(_RECORDS_PER_CALL)):
        yield ends
        check_stop()


def header_for(size: int, first: int, second: int, third: int) -> bytes:
    """The header of the entry for a file of this size, with three facts that identify it."""
    return _HEADER.pack(_MAGIC, size, first, second, third)


def encode_entry(header: bytes, offsets: Indices) -> list[bytes]:
    data = header + offsets.astype(_OFFSET, copy=False).tobytes()
    return [data, _checksum(data)]


def decode_entry(data: bytes | bytearray, header: bytes) -> Indices | None:
    """The offsets in an entry; None if it is damaged or has another header."""
    view = memoryview(data)
    if not data.startswith(header) or data[-4:] != _checksum(view[:-4]) or len(data) % 8 != 4:
        return None
    return np.frombuffer(view[len(header) : -4], _OFFSET)


def _entry_for(path: str) -> str:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    name = hashlib.sha256(
        os.fsencode(full_name(path) if is_url(path) else os.path.realpath(path))
    ).hexdigest()[:32]
    return os.path.join(caches, "feedline", "record-offsets", name)


def _checksum(data: Bytes) -> bytes:
    return _kernels.crc32c(data).to_bytes(4, "little")
