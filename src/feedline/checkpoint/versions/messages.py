"""What both versions write alike: names, slices and their keys, and the version."""

import functools

from feedline.checkpoint.errors import VersionError
from feedline.checkpoint.tensors.slices import Extents
from feedline.formats.proto.protobuf import (
    by_number,
    delimited,
    number_field,
    number_in,
    read_varint,
)

_VERSION, _OLDEST_PRODUCER = 1, 0
_PRODUCER, _OLDEST_CONSUMER, _BAD_CONSUMERS = 1, 2, 3

HEADER_KEY = b""
SLICE_KEY_START = b"\0"
WRITTEN_VERSION = number_field(_PRODUCER, _VERSION)


def encode_name(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def decode_name(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def encode_slice(extents: Extents) -> bytes:
    return b"".join(delimited(1, _encode_extent(*pair) if pair else b"") for pair in extents)


def slice_key(name: str, extents: Extents) -> bytes:
    """Returns a slice's key in TensorFlow's ordered code, in which keys sort as their parts do."""
    escaped = encode_name(name)
    if 0 in escaped or 0xFF in escaped:
        parts = escaped.split(b"\0")
        escaped = b"\0\xff".join(part.replace(b"\xff", b"\xff\0") for part in parts)
    return SLICE_KEY_START + escaped + _key_ending(extents)


@functools.lru_cache(maxsize=64)  # most slices are whole tensors
def _key_ending(extents: Extents) -> bytes:
    rank = bytes([1, len(extents)]) if extents else b"\0"
    numbers = (_ordered(number) for pair in extents for number in pair or (0, -1))
    return b"".join([b"\0\1", rank, *numbers])


def check_version(message: memoryview, path: str) -> None:
    fields = by_number(message)
    producer = _int32(number_in(fields, _PRODUCER))
    oldest_consumer = _int32(number_in(fields, _OLDEST_CONSUMER))
    if producer < _OLDEST_PRODUCER:
        raise VersionError(
            f"Checkpoint producer version {producer} below min producer {_OLDEST_PRODUCER} "
            f"supported by TensorFlow and feedline: {path!r} must be written again"
        )
    if oldest_consumer > _VERSION:
        raise VersionError(
            f"Checkpoint min consumer version {oldest_consumer} above current version {_VERSION} "
            f"for TensorFlow and feedline: {path!r} needs a newer reader"
        )
    for run in fields[_BAD_CONSUMERS]:
        at = 0
        while at < len(run):
            number, at = read_varint(run, at)
            if _int32(number) == _VERSION:
                raise VersionError(
                    f"Checkpoint disallows consumer version {_VERSION}.  That is feedline's, so "
                    f"{path!r} needs a newer reader"
                )


def _encode_extent(start: int, length: int) -> bytes:
    return number_field(1, start) + (number_field(2, length) or b"\x10\0")


def _ordered(number: int) -> bytes:
    size = max(number, ~number).bit_length() // 7 + 1
    top_bits = (1 << size) - 1 << 7 * size
    return (number % (1 << 8 * size) ^ top_bits).to_bytes(size)


def _int32(number: int) -> int:
    return (number + 2**31) % 2**32 - 2**31
