"""The text file `checkpoint`, in which a training folder names its latest checkpoint."""

import codecs
import os
import re

NAME = "checkpoint"
LARGEST_BYTES = 16 << 20

_STRING = rb""""(?:[^"\\\r\n]|\\.)*"|'(?:[^'\\\r\n]|\\.)*'"""
_LATEST = re.compile(
    rb"(?<![\w\"'])model_checkpoint_path\s*:\s*(%s)|%s|#[^\r\n]*" % (_STRING, _STRING)
)
_ESCAPE = re.compile(rb"\\(?:([0-3][0-7]{2}|[0-7]{1,2})|x([0-9a-fA-F]{1,2})|(.))")
_LETTERS = dict(zip(b"abfnrtv\\'\"?", b"\a\b\f\n\r\t\v\\'\"?", strict=True))


def latest_in(data: bytes) -> list[str]:
    """Returns the ways to read the path in a state file, the proper one first; none if no path."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    quoted = [match[1][1:-1] for match in _LATEST.finditer(data) if match[1]]
    if not quoted or not quoted[-1]:
        return []
    # Whoever types a Windows path into the file seldom doubles its backslashes.
    readings = _ESCAPE.sub(_unescape, quoted[-1]), quoted[-1]
    return list(dict.fromkeys(map(os.fsdecode, readings)))


def _unescape(match: re.Match[bytes]) -> bytes:
    octal, hexadecimal, letter = match.groups()
    if letter is None:
        return bytes([int(octal, 8) if octal else int(hexadecimal, 16)])
    return bytes([_LETTERS[letter[0]]]) if letter[0] in _LETTERS else match[0]
