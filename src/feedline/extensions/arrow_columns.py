"""From Arrow's arrays to the columns that a `FileReader` returns. Importing it imports pyarrow."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import feedline as fl

try:
    import pyarrow as pa
    from pyarrow import parquet
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "this needs pyarrow. Run `pip install pyarrow`, or, in a clone of feedline, "
        "`pip install '.[parquet]'`",
        name=error.name,
    ) from error

__all__ = ["Fault", "converter_for", "pa", "parquet"]

Path = tuple[str, ...]

_STRINGS = ("string", "large_string", "string_view", "binary", "large_binary", "binary_view")
# The fields in which Hugging Face stores an image or a sound. Its path is null if it had no file.
_FILE_FIELDS = ["bytes", "path"]
_MOST_NAMES = 30
_NUMBERS = {
    pa.from_numpy_dtype(dtype).id: dtype
    for dtype in map(np.dtype, ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"])
}


class Fault(NamedTuple):
    """The rows whose value of one field cannot be given, and why."""

    path: Path
    rows: NDArray[np.intp]
    problem: str
    is_null: bool = True


class Converter:
    """Turns the batches of one file into dicts of columns.

    Attributes:
        spec: The spec of a row.
    """

    def __init__(
        self,
        schema: pa.Schema,
        absent: Sequence[str],
        defaults: Mapping[str, Any],
        all_names: Sequence[str],
        order: Sequence[str] | None,
    ) -> None:
        """`schema` has the columns that are read, and `absent` those that the file lacks."""
        shown = f"{list(all_names[:_MOST_NAMES])}{' and more' * (len(all_names) > _MOST_NAMES)}"
        for name in absent:
            if name not in defaults:
                raise fl.ParseError(
                    f"it has no column {name!r}, only {shown}. If only some files lack it, pass "
                    f"defaults={{{name!r}: ...}}",
                    name,
                )
        for name in defaults.keys() - {*all_names, *absent}:
            raise fl.ParseError(
                f"defaults names {name!r}, but its columns are {shown}. For a struct's field, "
                "nest a dict; for a column that only some files have, name it in columns too",
                name,
            )
        for name in (each for each in schema.names if schema.names.count(each) > 1):
            raise fl.ParseError(f"it has two columns named {name!r}. Leave that out of columns")
        self._absent, self._defaults = absent, defaults
        names = [*schema.names, *absent]
        asked = (name if name in names else name.partition(".")[0] for name in order or ())
        self._names = list(dict.fromkeys([*(name for name in asked if name in names), *names]))
        empty = [pa.nulls(0, field.type) for field in schema]
        self.spec = _each_leaf(_spec_of, self.convert(pa.record_batch(empty, schema.names))[0])

    def convert(self, batch: pa.RecordBatch) -> tuple[dict[str, Any], list[Fault]]:
        arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
        arrays |= {name: pa.nulls(len(batch)) for name in self._absent}
        faults: list[Fault] = []
        defaults = self._defaults
        return {n: _convert(arrays[n], defaults.get(n), (n,), faults) for n in self._names}, faults


def converter_for(schema: pa.Schema, *arguments: Any) -> Converter:
    """A `Converter`. The files of one dataset share theirs, since making it takes milliseconds."""
    key = repr(arguments)
    for known_schema, known_key, converter in tuple(_converters):
        if key == known_key and schema.equals(known_schema):
            return converter
    _converters.append((schema, key, converter := Converter(schema, *arguments)))
    return converter


_converters: deque[tuple[pa.Schema, str, Converter]] = deque(maxlen=16)


def _convert(array: pa.Array, default: Any, path: Path, faults: list[Fault]) -> Any:
    """An array, a RaggedTensor or a dict of them. What it cannot give is added to `faults`."""
    kind, types = array.type, pa.types
    if (dtype := _NUMBERS.get(kind.id)) is not None and not array.null_count and len(array):
        # Unlike `to_numpy`, this keeps the GIL, which would have to be waited for again.
        return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    if isinstance(kind, pa.BaseExtensionType):
        values = _convert(array.storage, default, path, faults)
        if isinstance(kind, pa.FixedShapeTensorType):
            values = values.reshape(len(array), *kind.shape)
            return (
                values.transpose(0, *(1 + np.array(kind.permutation)))
                if kind.permutation
                else values
            )
        return values
    if types.is_struct(kind):
        return _from_struct(array, default, path, faults)
    if types.is_map(kind):
        array = array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
    if hasattr(array, "value_lengths") or types.is_fixed_size_list(kind):
        return _from_lists(array, default, path, faults)
    if types.is_dictionary(kind) and not _is_string(kind.value_type):
        return _convert(array.dictionary_decode(), default, path, faults)
    if types.is_null(kind) and default is not None:
        filler = pa.array([default]) if isinstance(default, list | Mapping) else None
        kind = _type_for(default) if filler is None else filler.type
        return _convert(pa.nulls(len(array), kind), default, path, faults)
    values = _from_scalars(array, path, faults)
    filler = None if default is None else _as_value(default, values.dtype, path)
    if array.null_count and (filler is not None or values.dtype.kind != "f"):
        rows = _null_rows(array)
        values = values.copy()
        if filler is None:
            faults.append(_null(path, rows))
        values[rows] = filler if filler is not None else b"" if values.dtype == object else 0
    return values


def _from_scalars(array: pa.Array, path: Path, faults: list[Fault]) -> NDArray[Any]:
    """The values, with NaN for a null float, and anything for another null."""
    kind, types = array.type, pa.types
    values: NDArray[Any]
    if types.is_dictionary(kind):
        indices = array.indices.fill_null(0).to_numpy() if len(array.dictionary) else None
        if indices is None or len(array.dictionary) > len(array):
            return _from_scalars(array.dictionary_decode(), path, faults)
        values = _from_scalars(array.dictionary, path, faults).take(indices)
    elif _is_string(kind):
        values = array.cast(pa.large_binary()).to_numpy(zero_copy_only=False)
    elif types.is_null(kind):
        values = np.full(len(array), b"", object)
    elif types.is_decimal(kind):
        values = _from_decimals(array, path, faults)
    elif types.is_time(kind):
        ticks = array.view(pa.int32() if kind.bit_width == 32 else pa.int64())
        values = ticks.fill_null(0).to_numpy().astype(f"timedelta64[{kind.unit}]")
    elif types.is_integer(kind) or types.is_boolean(kind):
        zero = False if types.is_boolean(kind) else 0
        values = (array.fill_null(zero) if array.null_count else array).to_numpy(False)
    elif types.is_primitive(kind) and not types.is_interval(kind):
        values = array.to_numpy(zero_copy_only=False)
    else:
        name = ".".join(path)
        raise fl.ParseError(
            f"NumPy has no dtype for {name!r}, a {kind}. Leave it out of columns", name
        )
    return values


def _from_decimals(array: pa.Array, path: Path, faults: list[Fault]) -> NDArray[Any]:
    """Whole decimals are often ids, which a float would round. So they become int64."""
    values: NDArray[Any]
    if array.type.scale > 0:
        # Arrow's own cast to a float may miss the nearest one.
        values = array.cast(pa.string()).cast(pa.float64()).to_numpy(zero_copy_only=False)
        return values
    whole = array.cast(pa.int64(), safe=False).fill_null(0)
    values = whole.to_numpy()
    rounded = array.cast(pa.float64()).fill_null(0.0).to_numpy()
    if len(rows := np.flatnonzero(np.abs(rounded - values) > 2.0**62)):
        problem = f"{'.'.join(path)!r} is too large for int64. Leave it out of columns"
        faults.append(Fault(path, rows, problem, is_null=False))
    return values


def _from_struct(array: pa.Array, default: Any, path: Path, faults: list[Fault]) -> dict[str, Any]:
    names = [field.name for field in array.type]
    if not isinstance(default, Mapping | None):
        raise _unfit(default, path, f"a dict for its fields {names}")
    defaults = dict(default or {})
    if set(names) <= set(_FILE_FIELDS):
        defaults.setdefault("path", b"")
    # `flatten` makes each field of a null struct null.
    fields = zip(names, array.flatten(), strict=True)
    return {
        name: _convert(each, defaults.get(name), (*path, name), faults) for name, each in fields
    }


def _from_lists(array: pa.Array, default: Any, path: Path, faults: list[Fault]) -> Any:
    kind = array.type
    if isinstance(default, list | tuple | np.ndarray):
        try:
            filler = pa.scalar(list(default)).cast(kind)
        except (pa.ArrowException, TypeError, OverflowError):
            raise _unfit(default, path, f"a {kind}") from None
        array, default = array.fill_null(filler) if array.null_count else array, None
    if array.null_count and default is None:
        faults.append(_null(path, _null_rows(array), "[]"))
    rows = len(array)
    if is_fixed := pa.types.is_fixed_size_list(kind):
        size = kind.list_size
        splits = np.arange(rows + 1) * size
        items = array.values.slice(array.offset * size, rows * size)
    else:
        splits, lengths = np.zeros(rows + 1, np.int64), array.value_lengths()
        np.cumsum(_convert(lengths, 0, path, faults), out=splits[1:])
        items = array.flatten()
    inner: list[Fault] = []
    values = _convert(items, default, path, inner)
    for fault in inner:
        owners = np.searchsorted(splits, fault.rows, side="right") - 1
        faults.append(fault._replace(rows=np.unique(owners)))

    def as_rows(leaf: Any) -> Any:
        if is_fixed and isinstance(leaf, np.ndarray):
            return leaf.reshape(rows, size, *leaf.shape[1:])
        return fl.RaggedTensor(leaf, splits)

    return _each_leaf(as_rows, values)


def _as_value(default: Any, dtype: np.dtype[Any], path: Path) -> Any:
    """The default as a value of the dtype. Only a float may be rounded."""
    if dtype.hasobject:
        if isinstance(default, str | bytes):
            return default.encode() if isinstance(default, str) else bytes(default)
        raise _unfit(default, path, "a string")
    try:
        given = np.asarray(default)
        value = given.astype(dtype)
        is_number = given.dtype.kind in "biuf"
        fits = dtype.kind in "mM" or (is_number and (dtype.kind == "f" or value == given))
        if fits and not given.ndim:
            return value
    except (TypeError, ValueError, OverflowError):
        pass
    raise _unfit(default, path, f"a value of {dtype}")


def _type_for(default: Any) -> pa.DataType:
    """The type of a column of which nothing is known but its default."""
    is_string = isinstance(default, str | bytes)
    return pa.binary() if is_string else pa.scalar(default).type


def _null(path: Path, rows: NDArray[np.intp], example: str = "...") -> Fault:
    for name in reversed(path):
        example = f"{{{name!r}: {example}}}"
    problem = (
        f"{'.'.join(path)!r} holds a null. Fill it with defaults={example}, leave it out of "
        "columns, or drop such rows with ignore_errors()"
    )
    return Fault(path, rows, problem)


def _unfit(default: Any, path: Path, wanted: str) -> fl.ParseError:
    name = ".".join(path)
    return fl.ParseError(f"the default for {name!r} must be {wanted}, not {default!r}", name)


def _null_rows(array: pa.Array) -> NDArray[np.intp]:
    return np.flatnonzero(array.is_null().to_numpy(zero_copy_only=False))


def _is_string(kind: pa.DataType) -> bool:
    return str(kind) in _STRINGS or pa.types.is_fixed_size_binary(kind)


def _each_leaf(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _each_leaf(function, each) for name, each in value.items()}
    return function(value)


def _spec_of(column: Any) -> Any:
    if isinstance(column, np.ndarray):
        return fl.TensorSpec(column.shape[1:], column.dtype)
    rank, flat = column.ragged_rank, column.flat_values
    return fl.RaggedTensorSpec((None,) * rank + flat.shape[1:], flat.dtype, rank - 1)
