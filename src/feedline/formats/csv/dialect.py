"""How a CSV file is written, and what its cells look like."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from feedline.formats.encodings import check_encoding
from feedline.spec.arguments import flag, integer

if TYPE_CHECKING:
    from feedline._kernels import _Dialect


class Spelling(enum.IntFlag):
    """The ways in which a cell can be written. They must match src/kernels/csv_cells.h."""

    EMPTY = 1
    INTEGER = 2
    LONG_INTEGER = 4
    FRACTION = 8
    BARE_EXPONENT = 16
    NON_FINITE = 32
    CODE = 64
    OTHER_POINT = 128
    TEXT = 256


@dataclass(frozen=True)
class CsvOptions:
    """The user's options. None leaves an option to be detected."""

    header: bool | None
    delimiter: str | None
    quoted: bool
    missing: bytes
    decimal: str | None
    skip_rows: int | None
    encoding: str | None

    @staticmethod
    def checked(
        header: Any,
        field_delim: Any,
        use_quote_delim: Any,
        na_value: Any,
        decimal: Any,
        skip_rows: Any,
        encoding: Any,
    ) -> CsvOptions:
        quoted = flag(use_quote_delim, "use_quote_delim")
        delimiter = field_delim.decode("latin-1") if isinstance(field_delim, bytes) else field_delim
        if not isinstance(delimiter, str | None):
            raise TypeError(f"field_delim must be a str or None, not {field_delim!r}")
        if delimiter is not None and (
            len(delimiter.encode()) != 1 or delimiter in "\r\n" + '"' * quoted
        ):
            raise ValueError(
                f"field_delim must be one ASCII character, and no quote or line end, not "
                f"{field_delim!r}"
            )
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.', ',' or None, not {decimal!r}")
        if not isinstance(na_value, str | bytes):
            raise TypeError(f"na_value must be a str, not {na_value!r}")
        return CsvOptions(
            None if header is None else flag(header, "header"),
            delimiter,
            quoted,
            na_value.encode() if isinstance(na_value, str) else na_value,
            decimal,
            None if skip_rows is None else integer(skip_rows, "skip_rows", 0),
            check_encoding(encoding),
        )

    def dialect(self, delimiter: str) -> _Dialect:
        return ord(delimiter), self.quoted, ord(self.decimal or "."), self.missing


def show(cell: bytes) -> str:
    """Spells a cell for an error message."""
    text = cell.decode(errors="replace")
    return repr(text if len(text) <= 40 else text[:40] + "...")
