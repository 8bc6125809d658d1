"""Text in other encodings, as UTF-8."""

import codecs
from typing import Any

from feedline.io.streams import ByteStream, read_up_to

UTF8 = "utf-8"
_INPUT_BYTES = 64 << 10


def check_encoding(encoding: Any) -> str | None:
    if encoding is None:
        return None
    if not isinstance(encoding, str):
        raise TypeError(f"encoding must be a str or None, not {encoding!r}")
    try:
        "".encode(encoding)  # which, unlike a look-up, refuses codecs such as "hex"
        name = codecs.lookup(encoding).name
    except LookupError:
        raise ValueError(f"encoding {encoding!r} is not one of Python's text encodings") from None
    return UTF8 if name.startswith(UTF8) else name


def guess_wide_encoding(head: bytes) -> str | None:
    """The kind of UTF-16 or UTF-32 that a text with this start seems to have."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    for name, high, low in (
        ("utf-16-le", head[1::2], head[::2]),
        ("utf-16-be", head[::2], head[1::2]),
    ):
        is_latin = len(head) >= 4 and high.count(0) > 0.7 * len(high) and not low.count(0)
        if is_latin or _has_lines_in(name, head):
            return name
    return None


def _has_lines_in(encoding: str, head: bytes) -> bool:
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(head)
    except UnicodeError:
        return False
    return "\n" in text and "".join(text.split()).isprintable()


class Transcoder:
    """Converts a stream's text to UTF-8. Bytes that do not decode end it, and set `damage`."""

    def __init__(self, stream: ByteStream, encoding: str) -> None:
        self.damage: str | None = None
        self._stream = stream
        self._encoding = encoding
        self._decoder = codecs.getincrementaldecoder(encoding)()
        self._output = memoryview(b"")
        self._ended = False

    def read(self, size: int, /) -> memoryview:
        while not self._output and not self._ended:
            self._output = memoryview(self._decode(read_up_to(self._stream, _INPUT_BYTES)).encode())
        piece, self._output = self._output[:size], self._output[size:]
        return piece

    def _decode(self, data: bytes) -> str:
        if not data:
            self._ended, self.damage = True, self._stream.damage
        before = self._decoder.getstate()
        try:
            return self._decoder.decode(data, final=not data)
        except UnicodeError as error:
            reason = getattr(error, "reason", error)
            self._ended = True
            self.damage = (
                self.damage or f"the text is not in encoding={self._encoding!r} ({reason})"
            )
        # A failing call returns none of the text before the fault.
        self._decoder.setstate(before)
        text = []
        try:
            for at in range(len(data)):
                text.append(self._decoder.decode(data[at : at + 1]))
        except UnicodeError:
            pass
        return "".join(text)
