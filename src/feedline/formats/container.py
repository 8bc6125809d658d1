"""JSON data under a checksum, alone or in a file with raw blobs. docs/formats.md has the layout."""

import json
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from feedline import _kernels
from feedline.io.signatures import zlib_ng
from feedline.io.streams import Bytes

VERSION = 1

_MAGIC = b"FEEDLINE"
# The magic, the version and the JSON's length.
_START = struct.Struct("<8sII")
_CHECKSUM = struct.Struct("<I")
_ALIGNMENT = 16

_to_sorted_json = json.JSONEncoder(sort_keys=True).encode


def checksum_of(data: Any) -> int:
    # 31 bits survive libraries that store integers as int32.
    return _kernels.crc32c(_to_sorted_json(data).encode()) >> 1


def seal(contents: dict[str, Any], blobs: Sequence[Bytes]) -> Iterator[Bytes]:
    """Yields the pieces of a file with these contents and blobs. No blob is copied."""
    header = {**contents, "blobs": list(map(len, blobs))}
    text = json.dumps(header, separators=(",", ":")).encode()
    checksum = 0
    for part in (_START.pack(_MAGIC, VERSION, len(text)) + text, *blobs):
        for piece in (part, bytes(-len(part) % _ALIGNMENT)):
            checksum = zlib_ng.crc32(piece, checksum)
            yield piece
    yield _CHECKSUM.pack(checksum)


def unseal(data: Bytes) -> tuple[dict[str, Any], list[memoryview]]:
    """Returns a file's contents and blobs. A ValueError's text is worded to follow its name."""
    view = memoryview(data)
    if not view or not _MAGIC.startswith(view[: len(_MAGIC)]):
        raise ValueError("is not from feedline's Iterator.save or to_variant")
    body, stored = view[: -_CHECKSUM.size], view[-_CHECKSUM.size :]
    is_whole = len(body) >= _START.size and _CHECKSUM.pack(zlib_ng.crc32(body)) == stored
    _, version, size = _START.unpack_from(view) if len(view) >= _START.size else (0, VERSION, 0)
    if version != VERSION:
        raise ValueError(
            f"has format version {version}, and this feedline reads version {VERSION}. Upgrade "
            f"feedline{'' if is_whole else ', unless the file is damaged'}"
        )
    if not is_whole:
        raise ValueError("is damaged or cut short: it does not match its checksum")
    end = _START.size + size
    try:
        contents = json.loads(bytes(body[_START.size : end]))
        blobs = []
        for length in contents.pop("blobs"):
            start = end + -end % _ALIGNMENT
            blobs.append(body[start : (end := start + length)])
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ValueError(f"is malformed ({error!r})") from None
    return contents, blobs
