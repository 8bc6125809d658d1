"""Protobuf's wire format, for the small messages that need no kernel."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TypeAlias

Fields: TypeAlias = defaultdict[int, list[memoryview]]

_FIXED_SIZES = {1: 8, 5: 4}
_VARINT, _DELIMITED = 0, 2


def varint(number: int) -> bytes:
    number &= (1 << 64) - 1
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def number_field(field: int, number: int) -> bytes:
    """Nothing for 0, which is the default."""
    return varint(field << 3 | _VARINT) + varint(number) if number else b""


def delimited(field: int, contents: bytes) -> bytes:
    return varint(field << 3 | _DELIMITED) + varint(len(contents)) + contents


def read_varint(data: memoryview, at: int = 0) -> tuple[int, int]:
    """The number, unsigned, and the offset after it. Raises ValueError if there is none."""
    number = 0
    for shift, byte in zip(range(0, 64, 7), data[at:], strict=False):
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number & (1 << 64) - 1, at + shift // 7 + 1
    raise ValueError("a number is cut off")


def fields_of(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Each field's number and bytes. Raises ValueError if the message is malformed.

    A number's bytes are those of a packed run of one, so both spellings of a list read alike.
    """
    at = 0
    while at < len(message):
        tag, at = read_varint(message, at)
        if tag & 7 == _VARINT:
            size = read_varint(message, at)[1] - at
        elif tag & 7 == _DELIMITED:
            size, at = read_varint(message, at)
        elif not (size := _FIXED_SIZES.get(tag & 7, 0)):
            raise ValueError("a field is of no known type")
        if tag < 8 or size > len(message) - at:
            raise ValueError("a field is cut off")
        yield tag >> 3, message[at : at + size]
        at += size


def by_number(message: memoryview) -> Fields:
    fields: Fields = defaultdict(list)
    for number, contents in fields_of(message):
        fields[number].append(contents)
    return fields


def number_in(fields: Fields, field: int) -> int:
    return read_varint(fields[field][-1])[0] if fields[field] else 0


def bytes_in(fields: Fields, field: int) -> memoryview:
    return fields[field][-1] if fields[field] else memoryview(b"")
