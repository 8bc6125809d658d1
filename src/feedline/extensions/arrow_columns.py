"""From Arrow's arrays to the columns that a `FileReader` returns. Importing it imports pyarrow."""

from __future__ import annotations

import json
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import feedline as fl
from feedline.extensions.column_names import Path, Selection, spell_default
from feedline.extensions.defaults import as_value, unfit

try:
    import pyarrow as pa
    from pyarrow import parquet
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "this needs pyarrow. Run `pip install pyarrow`, or, in a clone of feedline, "
        "`pip install '.[parquet]'`",
        name=error.name,
    ) from error

__all__ = ["Fault", "converter_for", "leaves_of", "pa", "parquet"]

_STRINGS = ("string", "large_string", "string_view", "binary", "large_binary", "binary_view")
# The fields in which Hugging Face stores an image or a sound. Its path is null if it had no file.
_FILE_FIELDS = ["bytes", "path"]
# Hugging Face's Array2D to Array5D are stored as lists of lists, under a name that starts so.
_ARRAY_FEATURE = b"datasets.features.features.Array"
_LISTS = (list, tuple, np.ndarray)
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
    is_list: bool = False  # whether the null stands for a whole list


class _Wanted(NamedTuple):
    """What is wanted of one column, or of a field or the items in it.

    Attributes:
        default: The user's value for a null, or None.
        spec: The dataset's spec for it, or None. It gives a type to nulls that have none.
        fields: The paths within it that are wanted. The empty path stands for all.
        sizes: The fixed sizes of its nested lists, where only metadata gives them.
    """

    path: Path
    default: Any
    spec: Any
    fields: list[Path]
    sizes: tuple[int | None, ...] = ()

    def names(self, stored: Iterable[str]) -> list[str]:
        """The wanted fields of a struct that has these."""
        names = [*(stored if () in self.fields else ()), *(p[0] for p in self.fields if p)]
        return list(dict.fromkeys(names))

    def field(self, name: str, stored: pa.Field | None = None) -> _Wanted:
        default, spec = (
            each.get(name) if isinstance(each, Mapping) else None
            for each in (self.default, self.spec)
        )
        fields = [path[1:] for path in self.fields if path[:1] in ((), (name,))]
        return _Wanted((*self.path, name), default, spec, fields, _sizes_of(stored))

    def items(self, stored: pa.Field | None = None) -> _Wanted:
        def of_item(spec: Any) -> Any:
            return fl.TensorSpec(spec.shape[1:], spec.dtype) if spec and spec.shape else None

        return self._replace(
            default=None if isinstance(self.default, _LISTS) else self.default,
            spec=_each_leaf(of_item, self.spec),
            sizes=self.sizes[1:] or _sizes_of(stored),
        )


class Converter:
    """Turns the batches of one file into dicts of columns.

    Attributes:
        spec: The spec of a row.
        has_untyped: Whether the file lacks a wanted field, or has one of Arrow's type null.
        decided: `spec`, with None for each such field that `known` has no type for either.
    """

    def __init__(
        self, schema: pa.Schema, selection: Selection, defaults: Mapping[str, Any], known: Any
    ) -> None:
        """`schema` has the columns that are read, and `known` is the dataset's spec, or None."""
        for name in (each for each in schema.names if schema.names.count(each) > 1):
            raise fl.ParseError(f"it has two columns named {name!r}. Leave that out of columns")
        row, stored = _Wanted((), defaults, known, selection.paths), {f.name: f for f in schema}
        self._columns = {name: row.field(name, stored.get(name)) for name in row.names(stored)}
        empty = [pa.nulls(0, field.type) for field in schema]
        self.spec = _each_leaf(_spec_of, self.convert(pa.record_batch(empty, schema.names))[0])
        untyped = {path for path, kind in leaves_of(schema) if pa.types.is_null(kind)}
        untyped.update(selection.absent)
        self.has_untyped = bool(untyped)

        def decided(spec: Any, wanted: _Wanted) -> Any:
            if wanted.path in untyped:
                return wanted.spec
            if isinstance(spec, dict):
                return {name: decided(each, wanted.field(name)) for name, each in spec.items()}
            return spec

        self.decided = decided(self.spec, row)

    def convert(self, batch: pa.RecordBatch) -> tuple[dict[str, Any], list[Fault]]:
        arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
        faults: list[Fault] = []
        return {
            name: _convert(arrays[name] if name in arrays else pa.nulls(len(batch)), wanted, faults)
            for name, wanted in self._columns.items()
        }, faults


def converter_for(schema: pa.Schema, *arguments: Any) -> Converter:
    """A `Converter`. The files of one dataset share theirs, since making it takes milliseconds."""
    schema = schema.remove_metadata()  # which leaves that of the fields
    try:
        key = pickle.dumps(arguments)
    except (pickle.PicklingError, TypeError, AttributeError):
        return Converter(schema, *arguments)
    for known_schema, known_key, converter in tuple(_converters):
        if key == known_key and schema.equals(known_schema, check_metadata=True):
            return converter
    _converters.append((schema, key, converter := Converter(schema, *arguments)))
    return converter


_converters: deque[tuple[pa.Schema, bytes, Converter]] = deque(maxlen=16)


def leaves_of(fields: Iterable[pa.Field], path: Path = ()) -> Iterator[tuple[Path, pa.DataType]]:
    """The path and the type of each column that Parquet stores for these fields, in its order."""
    for field in fields:
        kind = field.type
        while not pa.types.is_struct(kind):
            if isinstance(kind, pa.BaseExtensionType):
                kind = kind.storage_type
            elif kind.num_fields:  # a list or a map
                kind = kind.field(0).type
            else:
                yield (*path, field.name), kind
                break
        else:
            yield from leaves_of(kind, (*path, field.name))


def _convert(array: pa.Array, wanted: _Wanted, faults: list[Fault]) -> Any:
    """An array, a RaggedTensor or a dict of them. What it cannot give is added to `faults`."""
    kind, types = array.type, pa.types
    if (dtype := _NUMBERS.get(kind.id)) is not None and not array.null_count and len(array):
        # Unlike `to_numpy`, this keeps the GIL, which would have to be waited for again.
        return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    path, default = wanted.path, wanted.default
    if isinstance(kind, pa.BaseExtensionType):
        values = _convert(array.storage, wanted, faults)
        if isinstance(kind, pa.FixedShapeTensorType):
            values = values.reshape(len(array), *kind.shape)
            return (
                values.transpose(0, *(1 + np.array(kind.permutation)))
                if kind.permutation
                else values
            )
        return values
    if types.is_struct(kind):
        return _from_struct(array, wanted, faults)
    if types.is_map(kind):
        array = array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
    if hasattr(array, "value_lengths") or types.is_fixed_size_list(kind):
        return _from_lists(array, wanted, faults)
    if types.is_dictionary(kind) and not _is_string(kind.value_type):
        return _convert(array.dictionary_decode(), wanted, faults)
    if types.is_null(kind) and not types.is_null(kind := _type_for(wanted)):
        return _convert(pa.nulls(len(array), kind), wanted, faults)
    values = _from_scalars(array, path, faults)
    filler = None if default is None else as_value(default, values.dtype, path)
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


def _from_struct(array: pa.Array, wanted: _Wanted, faults: list[Fault]) -> dict[str, Any]:
    stored = {field.name: field for field in array.type}
    names = wanted.names(stored)
    if not isinstance(wanted.default, Mapping | None):
        raise unfit(wanted.default, wanted.path, f"a dict for its fields {names}")
    if set(names) <= set(_FILE_FIELDS):
        wanted = wanted._replace(default={"path": b"", **(wanted.default or {})})
    # `flatten` makes each field of a null struct null.
    arrays = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
    arrays |= {name: pa.nulls(len(array)) for name in names if name not in arrays}
    return {n: _convert(arrays[n], wanted.field(n, stored.get(n)), faults) for n in names}


def _from_lists(array: pa.Array, wanted: _Wanted, faults: list[Fault]) -> Any:
    kind, path, default = array.type, wanted.path, wanted.default
    if isinstance(default, _LISTS):
        try:
            if len(default) and pa.types.is_null(kind.value_type):
                array = array.cast(kind := _type_for(wanted))
            filler = _as_list(default, kind)
        except (pa.ArrowException, TypeError, OverflowError):
            raise unfit(default, path, f"a {kind}") from None
        array, default = array.fill_null(filler) if array.null_count else array, None
    if wanted.sizes and wanted.sizes[0] is not None:
        array = array.cast(kind := pa.list_(kind.value_field, wanted.sizes[0]))
    if array.null_count and default is None:
        faults.append(_null(path, _null_rows(array), "[]")._replace(is_list=True))
    rows = len(array)
    if is_fixed := pa.types.is_fixed_size_list(kind):
        size = kind.list_size
        splits = np.arange(rows + 1) * size
        items = array.values.slice(array.offset * size, rows * size)
    else:
        splits, lengths = np.zeros(rows + 1, np.int64), array.value_lengths()
        np.cumsum(_convert(lengths, _Wanted(path, 0, None, []), faults), out=splits[1:])
        items = array.flatten()
    inner: list[Fault] = []
    values = _convert(items, wanted.items(kind.field(0)), inner)
    for fault in inner:
        owners = np.searchsorted(splits, fault.rows, side="right") - 1
        faults.append(fault._replace(rows=np.unique(owners)))

    def as_rows(leaf: Any) -> Any:
        if is_fixed and isinstance(leaf, np.ndarray):
            return leaf.reshape(rows, size, *leaf.shape[1:])
        return fl.RaggedTensor(leaf, splits)

    return _each_leaf(as_rows, values)


def _as_list(default: Any, kind: pa.DataType) -> pa.Scalar:
    """The default as a list of the type. Arrow's cast alone would parse text, and make -1 True."""
    given = pa.scalar(list(default))
    found = dict(leaves_of([pa.field("", given.type)]))
    for path, wanted in leaves_of([pa.field("", kind)]):
        own = found.get(path, wanted)
        is_number = wanted.id in _NUMBERS
        if (is_number and _is_string(own)) or (wanted == pa.bool_() and own.id in _NUMBERS):
            raise TypeError(f"{own} is no {wanted}")
    return given.cast(kind)


def _type_for(wanted: _Wanted) -> pa.DataType:
    """The type for nulls that have none: the dataset's, or else a guess from their default."""
    default, spec = wanted.default, wanted.spec
    if spec is not None and not isinstance(spec, dict):
        kind = pa.from_numpy_dtype(spec.dtype) if spec.dtype != object else pa.binary()
        for size in reversed(spec.shape):
            kind = pa.list_(kind, -1 if size is None else size)
        return kind
    names = wanted.names(spec or (default if isinstance(default, Mapping) else ()))
    if names and not isinstance(default, _LISTS):
        return pa.struct([(name, _type_for(wanted.field(name))) for name in names])
    if names and spec and all(spec.values()):  # a list of structs
        return pa.list_(_type_for(wanted.items()))
    if isinstance(default, str | bytes):
        return pa.binary()
    if isinstance(default, np.datetime64 | np.timedelta64):  # Arrow has only some of their units
        return pa.timestamp("ns") if default.dtype.kind == "M" else pa.duration("ns")
    try:
        is_nested = isinstance(default, np.ndarray) and default.ndim != 1
        return pa.array([default.tolist() if is_nested else default]).type
    except OverflowError:
        return pa.uint64()
    except (pa.ArrowException, TypeError):
        raise unfit(default, wanted.path, "a number, a string, a time or a list") from None


def _sizes_of(field: pa.Field | None) -> tuple[int | None, ...]:
    """The shape of one of Hugging Face's arrays; nothing for any other field."""
    if field is None:
        return ()
    if isinstance(kind := field.type, pa.ExtensionType):  # `datasets` has been imported
        name, details = kind.extension_name.encode(), kind.__arrow_ext_serialize__()
    else:
        metadata = field.metadata or {}
        name = metadata.get(b"ARROW:extension:name", b"")
        details = metadata.get(b"ARROW:extension:metadata", b"")
    return tuple(json.loads(details)[0]) if name.startswith(_ARRAY_FEATURE) else ()


def _null(path: Path, rows: NDArray[np.intp], value: str = "...") -> Fault:
    example = spell_default(path, value)
    problem = (
        f"{'.'.join(path)!r} holds a null. Fill it with defaults={example}, leave it out of "
        "columns, or drop such rows with ignore_errors()"
    )
    return Fault(path, rows, problem)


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
