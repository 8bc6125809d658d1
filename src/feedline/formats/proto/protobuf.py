"""Protobuf's wire format, for the small messages that need no kernel."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeAlias

Fields: TypeAlias = defaultdict[int, list[memoryview]]

_FIXED_SIZES = {1: 8, 5: 4}
_VARINT, _DELIMITED, _FIXED32 = 0, 2, 5


def varint(number: int) -> bytes:
    if 0 <= number < 0x80:
        return number.to_bytes()
    number &= (1 << 64) - 1
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def number_field(field: int, number: int) -> bytes:
    """Encodes a varint field, or nothing for 0, which is the default."""
    return varint(field << 3 | _VARINT) + varint(number) if number else b""


def delimited(field: int, contents: bytes) -> bytes:
    return delimiter(field, len(contents)) + contents


def delimiter(field: int, size: int) -> bytes:
    """What comes before a delimited field's contents."""
    return varint(field << 3 | _DELIMITED) + varint(size)


def fixed32_field(field: int, number: int) -> bytes:
    return varint(field << 3 | _FIXED32) + number.to_bytes(4, "little")


def read_varint(data: memoryview, at: int = 0) -> tuple[int, int]:
    """Returns an unsigned varint and the offset after it. Raises ValueError if there is none."""
    if at < len(data) and data[at] < 0x80:
        return data[at], at + 1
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


def find_final(head: memoryview, size: int, path: Sequence[int]) -> int | None:
    """Where the contents of a nested field start, given the `head` of a message of `size` bytes.

    None unless they end the message, and only other delimited fields come before them.
    """
    at = 0
    with contextlib.suppress(ValueError):
        for field in path:
            tag = length = 0
            while tag >> 3 != field:
                tag, at = read_varint(head, at + length)
                length, at = read_varint(head, at)
                if tag & 7 != _DELIMITED:
                    return None
            if at + length != size:
                return None
        return at
    return None


def by_number(message: memoryview) -> Fields:
    fields: Fields = defaultdict(list)
    for number, contents in fields_of(message):
        fields[number].append(contents)
    return fields


def number_in(fields: Fields, field: int) -> int:
    return read_varint(fields[field][-1])[0] if fields[field] else 0


def bytes_in(fields: Fields, field: int) -> memoryview:
    return fields[field][-1] if fields[field] else memoryview(b"")
