"""`decode_csv`: records of CSV that the user already has, as columns."""

import functools
from typing import Any

import numpy as np

from feedline import _kernels
from feedline._kernels import CsvFault
from feedline.errors import ParseError, add_label
from feedline.formats.csv.dialect import CsvOptions, show
from feedline.formats.csv.schema import as_list, schema_of_defaults
from feedline.formats.serialized import as_strings
from feedline.spec.arrays import is_foreign_array, to_array
from feedline.spec.dtypes import dtype_name

_FLOATS = frozenset({float, np.float32, np.float64})
_OTHER_SCALARS = frozenset({int, str, bytes, np.int32, np.int64})


def decode_csv(
    records: Any,
    record_defaults: Any,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Any = None,
    name: str | None = None,
) -> tuple[Any, ...]:
    """Parses records of CSV into columns, as `tf.io.decode_csv` does.

    It is far quicker after `batch` than before, and releases the GIL for a batch of 32 KiB or more.

    Args:
        records: One record, or a list or an array of any shape. Line ends around one are dropped.
        record_defaults: For each column, the value of an empty cell, which also gives the dtype.
            A dtype or an empty array makes the column required. As in `CsvDataset`, Python's
            numbers give int64 and float64.
        field_delim: The character between fields.
        use_quote_delim: Whether quotes enclose fields, or are plain text.
        na_value: A text that counts as an empty cell.
        select_cols: The rising indices of the fields to parse; by default all.
        name: A name for this call, for errors.

    Returns:
        A tuple with an array of the shape of `records` for each column, or for one record a
        scalar. Strings are `bytes`. Returned from `map`, the columns are the element's parts.

    Raises:
        ParseError: A record does not fit. The message names the first such, and the field.
    """
    defaults = _Defaults(as_list(record_defaults, "record_defaults"))
    selected = None if select_cols is None else tuple(as_list(select_cols, "select_cols"))
    try:
        decoder = _decoder_for(defaults, field_delim, use_quote_delim, na_value, selected)
    except TypeError:
        decoder = None
    # The cache refuses an argument that has no hash, but only `_Decoder` says which one is wrong.
    decoder = decoder or _Decoder(defaults, field_delim, use_quote_delim, na_value, selected)
    strings, shape = ((records,), ()) if type(records) is bytes else as_strings(records, "a record")
    try:
        return decoder.decode(strings, shape)
    except ParseError as error:
        add_label(error, name)
        raise


class _Defaults:
    """`record_defaults` as a key of the cache, in which 0, 0.0 and False must differ."""

    def __init__(self, given: list[Any]) -> None:
        self.given = given
        self._key = tuple(map(_key_of, given))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Defaults) and self._key == other._key

    def __hash__(self) -> int:
        return len(self._key)  # programs have few, and a wrong default may have no hash


def _key_of(default: Any) -> Any:
    # A scalar in a list needs no second call, since this runs for each column of each record.
    kind = type(default)
    value = default[0] if kind is list and len(default) == 1 else default
    if (inner := type(value)) in _OTHER_SCALARS:
        return kind, inner, value
    if inner in _FLOATS:  # as numbers, NaN would equal nothing, and -0.0 would equal 0.0
        return kind, inner, float(value).hex()
    if kind is list or kind is tuple:
        return [_key_of(each) for each in default]
    if isinstance(default, np.ndarray) or is_foreign_array(default):
        array = to_array(default)
        return kind, array.dtype, _key_of(array.tolist())
    return kind, default


class _Decoder:
    def __init__(
        self, defaults: _Defaults, field_delim: Any, quoted: Any, na_value: Any, selected: Any
    ) -> None:
        options = CsvOptions.checked(False, field_delim, quoted, na_value, None, None, None)
        self._dialect = options.dialect(options.delimiter or ",")
        self._schema = schema = schema_of_defaults(defaults.given, selected, None)
        requests = [(each.field, each.dtype, False, each.filler) for each in schema.columns]
        self._parser = _kernels.CsvParser(self._dialect, requests, schema.width, schema.most_fields)

    def decode(self, records: tuple[bytes, ...], shape: tuple[int, ...]) -> tuple[Any, ...]:
        result = self._parser.decode(records, shape, self._schema.allows_more_fields)
        if isinstance(result, tuple):
            return result
        row, fault, field = result
        index = ", ".join(str(at) for at in np.unravel_index(row, shape)) if shape else ""
        place = f"record [{index}]" if shape else "the record"
        problem = self._explain(records[row].strip(b"\r\n"), fault, field)
        raise ParseError(f"{place}, {show(records[row])}: {problem}")

    def _explain(self, record: bytes, fault: CsvFault, field: int) -> str:
        if not record.strip() and self._schema.width > 1:
            return "it is blank. Drop such lines first, as TextLineDataset(skip_blank=True) does"
        if fault in (CsvFault.STRAY_QUOTE, CsvFault.TEXT_AFTER_QUOTE):
            return (
                f"field {field} has a quote out of place, or one that is never closed. If quotes "
                "are plain text, pass use_quote_delim=False; if fields span lines, use CsvDataset"
            )
        schema, cells = self._schema, _kernels.split_csv(record, self._dialect)
        if cells and not schema.width <= len(cells) <= schema.most_fields:
            return (
                f"it has {len(cells)} field(s), but {schema.width} were expected. Check "
                f"record_defaults, and that field_delim is {chr(self._dialect[0])!r}"
            )
        if fault is CsvFault.MISSING:
            return f"field {field} is empty, but is required. Give it a default in record_defaults"
        [dtype] = [dtype_name(each.dtype) for each in schema.columns if each.field == field]
        cell = show(cells[field]) if cells else "a value"
        if fault is CsvFault.OUT_OF_RANGE:
            return f"field {field} holds {cell}, which does not fit {dtype}. Give it a wider dtype"
        return (
            f"field {field} holds {cell}, which is not {dtype}. Skip a header, pass na_value if "
            "that stands for a missing value, or change the field's type in record_defaults"
        )


_decoder_for = functools.lru_cache(maxsize=32)(_Decoder)
