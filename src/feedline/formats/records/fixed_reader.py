"""Reading files of records that have one length."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from feedline._kernels import RecordFault, RecordReader
from feedline.errors import Cure, DataLossError
from feedline.formats.records.record_file import ReadOptions, RecordFile

if TYPE_CHECKING:
    from feedline._kernels import _Damage, _Input


class FixedLayout(NamedTuple):
    record_bytes: int
    header_bytes: int
    footer_bytes: int


class FixedFile(RecordFile):
    def __init__(
        self, path: str, options: ReadOptions, place: Mapping[str, Any], layout: FixedLayout
    ) -> None:
        self._layout = layout
        super().__init__(path, options, place)

    def _inspect(self) -> tuple[int, int]:
        record, header, footer = self._layout
        body = self._opened.size - header - footer
        # The size is checked first, since a wrong length would make every record wrong.
        if not self.compression and (body < 0 or body % record):
            found = f"leave {body % record} over after {body // record} records of {record}"
            raise DataLossError(
                f"{self.path!r} has {self._opened.size} bytes, which "
                f"{'are too few' if body < 0 else found}, with a header of {header} and a footer "
                f"of {footer}. Correct record_bytes, header_bytes or footer_bytes, or restore the "
                "file.",
                self.path,
                0,
                0,
            )
        return header, 0

    def _make_reader(self, source: _Input) -> RecordReader:
        layout = self._layout
        return RecordReader.of_fixed_records(source, layout.record_bytes, layout.footer_bytes)

    def _explain(self, damage: _Damage) -> DataLossError:
        if self._stream_damage:
            problem = f"{self._stream_damage}. The rest of the file cannot be read"
            return self._data_loss(damage, problem, Cure.RESTORE_OR_IGNORE)
        fault, _, _, rest = damage
        record, header, footer = self._layout
        problem = f"{rest} bytes are left, where a record has {record} and the footer {footer}"
        if fault is RecordFault.CUT_HEADER:
            problem = f"the data ends inside the header of {header} bytes"
        cure = "Correct record_bytes, header_bytes or footer_bytes, or restore the file"
        return self._data_loss(damage, problem, cure)
