"""Files with an Example on each line, in protobuf's JSON form."""

from __future__ import annotations

import binascii
import contextlib
import functools
import json
import math

import orjson

from feedline import _kernels
from feedline.formats.discovery import is_entry
from feedline.formats.json_example import decode_json
from feedline.formats.parse_errors import error_in_record
from feedline.formats.record_file import ReadOptions, Scan
from feedline.formats.text_reader import LineFile
from feedline.spec.dtypes import Array, Indices

# Readers parse a float64 and round it, which takes these shortest digits to the next float32.
_ROUNDED_TWICE, _ROUNDED_ONCE = b"7.038531e-26", b"7.0385307e-26"


class JsonLinesFile(LineFile):
    """Its records are serialized Examples. A bad line is an error in its place."""

    def __init__(self, path: str, options: ReadOptions, encoding: str | None = None) -> None:
        super().__init__(path, options, {}, encoding, skip_blank=True)

    def scan(self, count: int, positions: Indices | None, max_bytes: int) -> Scan:
        lines = super().scan(count, positions, max_bytes)
        examples, problems = decode_json(lines.records)
        errors = {problem.row: error_in_record(problem, lines.records) for problem in problems}
        return lines._replace(records=examples, errors={**errors, **lines.errors})


def encode_json_line(record: bytes) -> bytes:
    """With its line end. Raises ValueError, which says what the record is if it is no Example."""
    if (decoded := _kernels.decode_whole_example(record)) is None:
        raise ValueError("it is no Example")
    if decoded[1]:
        is_nested = any(map(is_entry, decoded[1]))
        raise ValueError("it is no Example" if is_nested else "it is a SequenceExample")
    if not decoded[0]:
        return b'{"features":{}}\n' if record else b"{}\n"
    entries = [_key(name) + _feature(values) for name, values in decoded[0].items()]
    return b'{"features":{"feature":{%b}}}\n' % b",".join(entries)


def spell_non_finite(number: float) -> str:
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


@functools.lru_cache(maxsize=4096)
def _key(name: bytes) -> bytes:
    with contextlib.suppress(UnicodeDecodeError):
        if not is_entry(name):
            return json.dumps(name.decode()).encode() + b":"
    raise ValueError("it is no Example")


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
