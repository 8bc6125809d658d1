"""Reading text files by the line."""

from __future__ import annotations

import codecs
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from feedline._kernels import RecordFault, RecordReader
from feedline.errors import Cure, DataLossError, Explanation, FeedlineError, ParseError, make_error
from feedline.formats.encodings import UTF8, Transcoder, guess_wide_encoding
from feedline.formats.records.record_file import ReadOptions, RecordFile, damage_error
from feedline.io.signatures import COMPRESSIONS, HEAD_BYTES, POINTER, TFRECORD, identify, is_text
from feedline.io.streams import ByteStream, FileStream, read_up_to

if TYPE_CHECKING:
    from feedline._kernels import _Damage, _Input

_TEXT_HEAD_BYTES = 64 << 10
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

    def __init__(
        self, path: str, options: ReadOptions, place: Mapping[str, Any], encoding: str | None
    ) -> None:
        self._encoding = encoding
        super().__init__(path, options, place)

    def _open_stream(self) -> ByteStream | None:
        stream = super()._open_stream()
        if self._encoding in (None, UTF8):
            return stream
        return Transcoder(stream or FileStream(self._opened), str(self._encoding))

    def _read_head(self, size: int = _TEXT_HEAD_BYTES) -> Head:
        """Reads the text's start. It refuses a file that is no text, unless given an encoding."""
        self._stream = self._open_stream()
        data = read_up_to(self._stream or FileStream(self._opened), size)
        if self._encoding is None:
            self._require_text(data[:HEAD_BYTES])
        return Head(data, len(data) < size and not self._stream_damage)

    def _require_text(self, head: bytes) -> None:
        found = identify(head)
        if is_text(head) and found.name != POINTER:
            return
        if not found.name and (wide := guess_wide_encoding(head)):
            problem = f"the text seems to be in {wide.upper()}; pass encoding={wide!r}"
            raise line_error(self.path, 1, problem)
        looks, cures = found.description, list[str]([Cure.TAKE_AS_UTF8])
        if found.name == TFRECORD:
            cures.insert(0, Cure.READ_AS_TFRECORDS)
        elif found.name in COMPRESSIONS:
            cure = "decompress it once" if self.compression else "leave compression_type at None"
            cures.insert(0, cure)
        elif not looks and not self.compression and _PACKED_ENDING.search(self.path):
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
    """A text file with a record on each line. A subclass may convert the lines in `scan`."""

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
        head = self._read_head()
        # A lone CR ends a line only in a file with no LF.
        if b"\n" not in head.data and head.data.count(b"\r") >= 2:
            self.form["cr"] = True
        return head.start, 0

    def _make_reader(self, source: _Input) -> RecordReader:
        return RecordReader.of_lines(source, self._skip_blank, "cr" in self.form, -1, False)
