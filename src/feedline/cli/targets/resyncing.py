"""Reads on in a TFRecord file after a damaged length."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial

from feedline._kernels import ByteStrings
from feedline.cli.targets.target import Part, Records
from feedline.errors import DataLossError, is_loss
from feedline.formats.records.record_file import ScanResult
from feedline.formats.records.resync import find_header
from feedline.formats.records.tfrecord_reader import TFRecordFile


class Gap(DataLossError):
    """The error for unreadable bytes that held any number of records, with more after them."""


class Resyncing(Records):
    """TFRecord files that are read on after a gap. Record numbers count a gap as one record."""

    def scans(self, part: Part, quick: bool = False, briefly: bool = False) -> Iterator[ScanResult]:
        while True:
            for scan in super().scans(part, quick, briefly):
                error = scan.errors.get(0)
                if isinstance(error, DataLossError) and (end := self._end_of_gap(part, error)):
                    break
                yield scan
            else:
                return
            message = (
                f"the {end - (error.offset or 0):,} bytes from byte {error.offset} of "
                f"{part.path!r}, which start with record {error.record}."
            )
            gap = Gap(message, part.path, error.offset, error.record)
            yield ScanResult(ByteStrings.blank(), 1, {0: gap}, None)
            place = {"offset": end, "record": (error.record or 0) + 1, "plain": True}
            part = Part(part.path, partial(TFRecordFile, part.path, place=place))

    def _end_of_gap(self, part: Part, error: DataLossError) -> int | None:
        if not is_loss(error) or error.offset is None:
            return None
        with contextlib.closing(self.open(part, briefly=True)) as records:
            if records.compression:
                return None
        with contextlib.closing(self.storage.open(part.path)) as file:
            return find_header(file, error.offset + 1)
