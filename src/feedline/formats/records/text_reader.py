"""Reading text files by the line."""

from __future__ import annotations

import codecs
import contextlib
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from feedline._kernels import RecordFault, RecordReader
from feedline.errors import Cure, DataLossError, Explanation, FeedlineError, ParseError, make_error
from feedline.formats.encodings import UTF8, Transcoder, guess_wide_encoding
from feedline.formats.records.record_file import NO_POSITIONS, ReadOptions, RecordFile, damage_error
from feedline.io.names import base_name, lines_from
from feedline.io.signatures import COMPRESSIONS, HEAD_BYTES, POINTER, TFRECORD, identify, is_text
from feedline.io.streams import ByteStream, FileStream, RewoundStream, read_up_to

if TYPE_CHECKING:
    from feedline._kernels import _Damage, _Input

_TEXT_HEAD_BYTES = 64 << 10
_SHORT_HEAD_BYTES = 1 << 10
# Some of these, such as Brotli and Hadoop's LZ4, have no signature.
_PACKED_ENDING = re.compile(r"\.(br|bz2|deflate|gz|lz4|lzma|lzo|lzo_deflate|snappy|xz|zst)\Z")


class Head(NamedTuple):
    """The first bytes of a text."""

    data: bytes
    is_whole: bool

    @property
    def start(self) -> int:
        """The offset after any byte-order mark."""
        return len(codecs.BOM_UTF8) if self.data.startswith(codecs.BOM_UTF8) else 0


def is_named_as_packed(path: str) -> bool:
    return bool(_PACKED_ENDING.search(base_name(path)))


def line_error(
    path: str, line: int, problem: str, column: str | None = None, cures: tuple[str, ...] = ()
) -> ParseError:
    explanation = Explanation(f"line {line} of {path!r}: {problem}", cures, ".")
    return make_error(ParseError, explanation, column, path, line - 1)


class TextFile(RecordFile):
    """The base of files of lines and of CSV. Offsets count the text's bytes in UTF-8.

    A subclass writes `_make_reader`, and an `_inspect` that calls `_read_head`. It gets encodings,
    and errors that name the line.
    """

    # The stream that the head came from, which spares inflating the file's start twice.
    _rewound: ByteStream | None = None

    def __init__(
        self, path: str, options: ReadOptions, place: Mapping[str, Any], encoding: str | None
    ) -> None:
        self._encoding = encoding
        super().__init__(path, options, place)

    def _open_stream(self) -> ByteStream | None:
        if stream := self._rewound:
            self._rewound = None
            return stream
        stream = super()._open_stream()
        if self._encoding in (None, UTF8):
            return stream
        return Transcoder(stream or FileStream(self._opened), str(self._encoding))

    def _read_head(self, size: int = _TEXT_HEAD_BYTES) -> Head:
        """Reads the text's start. It refuses a file that is no text, unless given an encoding."""
        self._stream = self._open_stream()
        data = read_up_to(self._stream or FileStream(self._opened), size)
        self._rewound = self._stream and RewoundStream(data, self._stream)
        if self._encoding is None:
            self._require_text(data[:HEAD_BYTES])
        return Head(data, len(data) < size and not self._stream_damage)

    def _require_text(self, head: bytes) -> None:
        found = identify(head)
        if is_text(head) and found.name != POINTER:
            return
        if not found.description and (wide := guess_wide_encoding(head)):
            problem = f"the text seems to be in {wide.upper()}; pass encoding={wide!r}"
            raise line_error(self.path, 1, problem)
        looks, cures = found.description, list[str]([Cure.TAKE_AS_UTF8])
        if found.name == TFRECORD:
            cures.insert(0, Cure.READ_AS_TFRECORDS)
        elif found.name in COMPRESSIONS:
            cure = "decompress it once" if self.compression else "leave compression_type at None"
            cures.insert(0, cure)
        elif not looks and not self.compression and is_named_as_packed(self.path):
            looks = "compressed data, by its name, of a kind that is unknown or damaged"
        if looks:
            problem = f"this is no text, but looks like {looks}"
            raise line_error(self.path, 1, problem, cures=tuple(cures))

    def _explain(self, damage: _Damage) -> FeedlineError:
        fault, offset, record, length = damage
        limit = self._options.max_record_bytes
        lost = "The rest of the file cannot be read"
        if fault is RecordFault.OPEN_QUOTE:
            return line_error(
                self.path,
                record + 1,
                f"a quoted field starts there and is never closed. {lost}. Close it or, if quotes "
                "are plain text in this file, pass use_quote_delim=False",
            )
        line = f"line {record + 1} of {self.path!r}"
        if "from" in self.form:
            line = f"line {record + 1} after byte {self.form['from']} of {self.path!r}"
        if fault is RecordFault.OVER_LIMIT and length:
            problem = f"it has {length} bytes, over the limit of {limit}. Raise max_record_bytes"
        elif fault is RecordFault.OVER_LIMIT:
            problem = (
                f"the record does not end within {limit} bytes. {lost}. Look for a quote that is "
                "never closed, or raise max_record_bytes"
            )
        else:
            cause = self._stream_damage or "the file was cut short while it was being read"
            return damage_error(f"{line}: {cause}. {lost}", self.path, offset, record)
        return DataLossError(f"{line}: {problem}.", self.path, offset, record)


class LineFile(TextFile):
    """A text file with a record on each line. A subclass may convert the lines in `scan`.

    If its `form` has "from", lines are numbered from that byte, since those before were not read.
    """

    def __init__(
        self,
        path: str,
        options: ReadOptions,
        place: Mapping[str, Any],
        encoding: str | None,
        skip_blank: bool,
    ) -> None:
        self._skip_blank = skip_blank
        super().__init__(path, options, place, encoding)

    def _inspect(self) -> tuple[int, int]:
        head = self._read_head(_SHORT_HEAD_BYTES)
        if b"\n" not in head.data and not head.is_whole:
            head = self._read_head()
        # A lone CR ends a line only in a file with no LF.
        if b"\n" not in head.data and head.data.count(b"\r") >= 2:
            self.form["cr"] = True
        return head.start, 0

    def _make_reader(self, source: _Input) -> RecordReader:
        return RecordReader.of_lines(source, self._skip_blank, "cr" in self.form, -1, False)

    def _make_input(self) -> _Input:
        source, size, path, *rest = super()._make_input()
        if "from" in self.form:
            path = os.fsencode(lines_from(self.path, self.form["from"]))
        return source, size, path, *rest  # type: ignore[return-value]


class PlainText(NamedTuple):
    """An uncompressed text in UTF-8, in which a line's start can be found from any byte."""

    path: str
    options: ReadOptions
    start: int  # after any byte-order mark
    form: dict[str, Any]
    skip_blank: bool

    def line_at(self, offset: int) -> int:
        """The first offset from `offset` on at which a line starts, or the file ends."""
        offset = min(offset, self.options.storage.file(self.path).size)  # it may have shrunk
        return self.start if offset <= self.start else self._pass(offset - 1, 1, None).offset

    def after_record(self, offset: int) -> int | None:
        """Where the first record from the line at `offset` ends; None if there is none."""
        with self._open(max(offset, self.start), None, self.skip_blank) as file:
            return file.offset if file.scan(1, NO_POSITIONS, 1).passed else None

    def lines_before(self, offset: int, options: ReadOptions) -> int:
        """Counts the lines before the one at `offset`, by reading them all with these options."""
        file = self._replace(options=options)._pass(self.start, sys.maxsize, offset)
        return int(file.place()["record"])

    def _pass(self, offset: int, count: int, stop: int | None) -> LineFile:
        with self._open(offset, stop, False) as file:
            while count and not file.ended:
                count -= file.scan(count, NO_POSITIONS, sys.maxsize).passed
        return file

    def _open(
        self, offset: int, stop: int | None, skip_blank: bool
    ) -> contextlib.closing[LineFile]:
        # Under a limit of no bytes, the kernel passes a line without holding it, blank or not.
        options = self.options if skip_blank else replace(self.options, max_record_bytes=0)
        place = {"offset": offset, "form": self.form, "stop": sys.maxsize if stop is None else stop}
        return contextlib.closing(LineFile(self.path, options, place, None, skip_blank))
