"""Where the records of an uncompressed TFRecord file start, kept in the user's cache folder.

An entry is `_HEADER`, then the int64 offsets, then the CRC32C of both. It is named after the file's
path, and is used only while the file's size and version are those in its header.
"""

import contextlib
import hashlib
import os
import struct
from collections.abc import Callable

import numpy as np

from feedline import _kernels
from feedline.formats.records.record_file import ReadOptions
from feedline.formats.records.tfrecord_reader import TFRecordFile
from feedline.io.atomic import write_atomic
from feedline.io.names import full_name, is_url
from feedline.io.storage import Storage
from feedline.io.stores.store import FileVersion
from feedline.spec.dtypes import Indices

_MAGIC = b"fl-offs1"  # its last byte is the format's version
_HEADER = struct.Struct("<8sQQqq")
_RECORDS_PER_CALL = 1 << 16


def record_offsets(
    path: str, version: FileVersion, options: ReadOptions, check_stop: Callable[[], None]
) -> Indices:
    """Each record's offset, and last the end of the last record that can be found."""
    size, identity, modified, changed, _ = version
    # For a URL, `modified` is a hash that covers the identity.
    facts = (modified, 0, 0) if isinstance(identity, str) else (identity, modified, changed)
    header = _HEADER.pack(_MAGIC, size, *facts)
    entry = _entry_for(path)
    if (offsets := _load(entry, header)) is not None:
        return offsets
    parts = [np.zeros(1, np.int64)]
    with contextlib.closing(TFRecordFile(path, options)) as file:
        while len(ends := file.find_ends(_RECORDS_PER_CALL)):
            parts.append(ends)
            check_stop()
    offsets = np.concatenate(parts)
    with contextlib.suppress(OSError):  # without a cache, the next process finds them again
        _store(entry, header + offsets.tobytes())
    return offsets


def _entry_for(path: str) -> str:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    name = hashlib.sha256(
        os.fsencode(full_name(path) if is_url(path) else os.path.realpath(path))
    ).hexdigest()[:32]
    return os.path.join(caches, "feedline", "record-offsets", name)


def _load(entry: str, header: bytes) -> Indices | None:
    try:
        with open(entry, "rb") as file:
            data = file.read()
    except OSError:
        return None
    if not data.startswith(header) or data[-4:] != _checksum(memoryview(data)[:-4]):
        return None
    return np.frombuffer(memoryview(data)[len(header) : -4], np.int64)


def _store(entry: str, data: bytes) -> None:
    os.makedirs(os.path.dirname(entry), exist_ok=True)
    write_atomic(os.path.realpath(entry), [data, _checksum(data)], Storage())  # never a URL


def _checksum(data: bytes | memoryview) -> bytes:
    return _kernels.crc32c(data).to_bytes(4, "little")
