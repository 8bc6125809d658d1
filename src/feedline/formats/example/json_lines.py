"""Files with an Example on each line, in protobuf's JSON form."""

from __future__ import annotations

import binascii
import contextlib
import functools
import json
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import orjson

from feedline import _kernels
from feedline.formats.example.discovery import is_entry
from feedline.formats.example.json_example import decode_json
from feedline.formats.example.parse_errors import error_in_record
from feedline.formats.records.record_file import ReadOptions, ScanResult
from feedline.formats.records.text_reader import LineFile
from feedline.spec.dtypes import Array, Indices

# Readers parse a float64 and round it, which takes these shortest digits to the next float32.
_ROUNDED_TWICE, _ROUNDED_ONCE = b"7.038531e-26", b"7.0385307e-26"
_LINE = b'{"features":{"feature":{%b}}}\n'
_ROWS_WORTH_COLUMNS = 8
# The arrays of more rows fall out of the CPU's cache.
_ROWS_AT_ONCE = 128

_dtype_of = operator.attrgetter("dtype")


class JsonLinesFile(LineFile):
    """A JSON Lines file, read as serialized Examples. A bad line is an error in its place."""

    def __init__(self, path: str, options: ReadOptions, encoding: str | None = None) -> None:
        super().__init__(path, options, {}, encoding, skip_blank=True)

    def scan(self, count: int, positions: Indices | None, max_bytes: int) -> ScanResult:
        lines = super().scan(count, positions, max_bytes)
        examples, problems = decode_json(lines.records)
        errors = {problem.row: error_in_record(problem, lines.records) for problem in problems}
        return lines._replace(records=examples, errors={**errors, **lines.errors})


class NoExample(ValueError):
    def __init__(self, row: int, is_sequence: bool = False) -> None:
        super().__init__("it is a SequenceExample" if is_sequence else "it is no Example")
        self.row = row


def encode_json_lines(records: Sequence[bytes]) -> bytes:
    """Encodes each serialized Example as a line of JSON. Raises NoExample for another record."""
    starts = range(0, len(records), _ROWS_AT_ONCE)
    return b"".join([_encode(records[start : start + _ROWS_AT_ONCE], start) for start in starts])


def _encode(records: Sequence[bytes], first: int) -> bytes:
    """Encodes records as lines. Those with the same feature names go together, by the column."""
    groups: dict[tuple[bytes, ...], dict[int, Iterable[Array | None]]] = {}
    for row, decoded in enumerate(map(_kernels.decode_whole_example, records)):
        if decoded is None or decoded[1]:
            raise NoExample(first + row, decoded is not None and not any(map(is_entry, decoded[1])))
        groups.setdefault(tuple(decoded[0]), {})[row] = decoded[0].values()
    lines = [b'{"features":{}}\n' if record else b"{}\n" for record in records]
    groups.pop((), None)
    for names, rows in groups.items():
        keys = list(map(_key, names))
        if not all(keys):
            raise NoExample(first + min(rows))
        if len(rows) < _ROWS_WORTH_COLUMNS:
            for row, values in rows.items():
                lines[row] = _LINE % b",".join(map(operator.add, keys, map(_feature, values)))
            continue
        forms, columns = zip(*map(_column, zip(*rows.values(), strict=True)), strict=True)
        entries = [key.replace(b"%", b"%%") + form for key, form in zip(keys, forms, strict=True)]
        line = _LINE % b",".join(entries)
        for row, texts in zip(rows, zip(*columns, strict=True), strict=True):
            lines[row] = line % texts
    return b"".join(lines)


def spell_non_finite(number: float) -> str:
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


@functools.lru_cache(maxsize=4096)
def _key(name: bytes) -> bytes:
    """Returns a feature's name as a JSON key, or nothing if no Example can have that name."""
    with contextlib.suppress(UnicodeDecodeError):
        if not is_entry(name):
            return json.dumps(name.decode()).encode() + b":"
    return b""


def _column(features: Sequence[Any]) -> tuple[bytes, list[bytes]]:
    """A template for the Feature, and what each row puts into it."""
    try:
        is_scalar = set(map(len, features)) == {1} and len(set(map(_dtype_of, features))) == 1
    except TypeError:  # a feature has no kind
        is_scalar = False
    if not is_scalar:
        return b"%b", list(map(_feature, features))
    start, _, values = _feature(np.concatenate(features)).partition(b"[")
    return start + b"[%b]}}", values.removesuffix(b"]}}").split(b",")


def _feature(values: Array | None) -> bytes:
    if values is None:
        return b"{}"
    kind, count = values.dtype.kind, len(values)
    if kind == "i" and count == 1:
        return b'{"int64List":{"value":["%d"]}}' % values.item()
    if not count:
        return b'{"%bList":{}}' % {"f": b"float", "i": b"int64", "O": b"bytes"}[kind]
    if kind == "O":
        texts = [binascii.b2a_base64(value, newline=False) for value in values.tolist()]
        return b'{"bytesList":{"value":["%b"]}}' % b'","'.join(texts)
    text = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)
    if kind == "i":
        return b'{"int64List":{"value":["%b"]}}' % text[1:-1].replace(b",", b'","')
    if b"null" in text:
        numbers = zip(text[1:-1].split(b","), values.tolist(), strict=True)
        text = b"[%b]" % b",".join(
            b'"%b"' % spell_non_finite(number).encode() if spelled == b"null" else spelled
            for spelled, number in numbers
        )
    return b'{"floatList":{"value":%b}}' % text.replace(_ROUNDED_TWICE, _ROUNDED_ONCE)
