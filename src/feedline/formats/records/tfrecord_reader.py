"""Reading TFRecord files."""

from __future__ import annotations

from typing import TYPE_CHECKING

from feedline import _kernels
from feedline._kernels import RecordFault, RecordReader
from feedline.errors import Cure, DataLossError
from feedline.formats.records.record_file import RecordFile
from feedline.io.signatures import (
    COMPRESSIONS,
    GZIP,
    HEAD_BYTES,
    PLAIN,
    TFRECORD,
    ZLIB,
    describe_contents,
    has_zlib_header,
    identify,
)
from feedline.io.streams import read_up_to
from feedline.spec.dtypes import Indices

if TYPE_CHECKING:
    from feedline._kernels import _Damage, _Input

# The length and the two checksums around a record's data.
FRAME_BYTES = 16
HEADER_BYTES = 12  # those before the data


class TFRecordFile(RecordFile):
    """An open TFRecord file.

    A subclass may override `_pass` to limit or group the records, and `_judge_end` to check their
    number.
    """

    def find_ends(self, count: int) -> Indices:
        assert self._reader
        try:
            ends = self._reader.find_ends(count)
        except OSError as error:
            raise self._named(error) from error.__cause__
        self._opened.check()
        return ends

    def _make_reader(self, source: _Input) -> RecordReader:
        return RecordReader.of_tfrecords(source)

    def _detect_compression(self) -> str:
        head = self._stored_head
        if _kernels.starts_with_record(head):
            return PLAIN
        if found := super()._detect_compression():
            return found
        # What is no TFRecord may be compressed data with a damaged start.
        return GZIP if head.startswith(b"\x1f\x8b") else ZLIB if has_zlib_header(head) else PLAIN

    def _explain(self, damage: _Damage) -> DataLossError:
        fault, offset, _, length = damage
        lost = "The rest of the file cannot be read"
        if fault is RecordFault.PAYLOAD_CHECKSUM:
            problem = "its data does not match its checksum"
        elif fault is RecordFault.OVER_LIMIT:
            problem = f"it has {length} bytes, over the limit of {self._options.max_record_bytes}"
        elif fault is RecordFault.LENGTH_CHECKSUM:
            problem = f"its length does not match its checksum. {lost}"
        elif self._stream_damage:
            problem = f"{self._stream_damage}. {lost}"
        elif fault is RecordFault.CUT_HEADER:
            problem = "the file is cut short inside the record's header"
        else:
            problem = f"the file is cut short inside the record, which should have {length} bytes"
        cure: str = Cure.RESTORE_OR_IGNORE
        if fault is RecordFault.OVER_LIMIT:
            cure = "Raise max_record_bytes to read it"
        elif offset == 0 and (lookalike := self._lookalike()):
            problem, cure = "no TFRecord starts there", f"It looks like {lookalike}"
        return self._data_loss(damage, problem, cure)

    def _lookalike(self) -> str | None:
        head = self._stored_head
        inner = read_up_to(stream, HEAD_BYTES) if (stream := self._open_stream()) else head
        if _kernels.starts_with_record(inner):
            return None
        if identify(head).name not in (TFRECORD, *COMPRESSIONS) and (
            found := describe_contents(head)
        ):
            return found
        if self.compression and inner:
            found = describe_contents(inner)
            return found and f"{self.compression}-compressed {found}"
        found = None
        if (detected := self._detect_compression()) == self.compression:
            return None
        if detected:
            found = f"{detected.lower()} data"
        elif _kernels.starts_with_record(head):
            found = "an uncompressed TFRecord file"
        return found and (
            f"{found}, but compression_type is {self.compression!r}; leave that at None, which "
            "detects it"
        )
