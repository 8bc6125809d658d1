"""Descriptions of the features to parse from an Example."""

import functools
import math
from collections.abc import Mapping
from typing import Any, TypeAlias, get_args

import numpy as np

from feedline import _kernels
from feedline.formats.example.partitions import (
    Partition,
    RowLengths,
    RowLimits,
    RowSplits,
    RowStarts,
    UniformRowLength,
    ValueRowIds,
)
from feedline.formats.example.serializer import to_feature_values
from feedline.memo import Memo
from feedline.spec.arguments import flag, integer, tensorflow_classes
from feedline.spec.arrays import is_foreign_array, to_array
from feedline.spec.dtypes import STRING, DType, as_dtype, dtype_name

KINDS: dict[DType, _kernels.Kind] = {
    STRING: _kernels.Kind.BYTES,
    np.dtype(np.float32): _kernels.Kind.FLOAT,
    np.dtype(np.int64): _kernels.Kind.INT64,
}

# Far more than a record holds, and few enough that the size of a batch does not overflow.
_MOST_VALUES = 1 << 40


class _Feature:
    """The base of the descriptions: immutable, and equal if they parse the same way.

    A subclass sets `dtype`, `_identity` and its arguments through `vars(self)`, and gets equality,
    a hash and a repr.

    Programs often build these inside a mapped function, so they are kept cheap to make and to hash.
    """

    dtype: DType
    _identity: tuple[Any, ...]

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed; make a new one")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        fields = (
            f"{name}={dtype_name(value) if isinstance(value, np.dtype) else value!r}"
            for name, value in vars(self).items()
            if not name.startswith("_") and value is not None and (name != "partitions" or value)
        )
        return f"{type(self).__name__}({', '.join(fields)})"


class FixedLenFeature(_Feature):
    """A feature with the same number of values in every Example; parsed to an array.

    Args:
        shape: The shape of one Example's values. `[]` is a scalar.
        dtype: `"float32"`, `"int64"` or `"string"`.
        default_value: What a missing feature becomes; it is reshaped, not broadcast. Without
            one, a missing feature is a `ParseError`. An empty list does not count as missing.
    """

    shape: tuple[int, ...]
    default_value: Any
    _filler: bytes | None

    def __init__(self, shape: Any, dtype: Any, default_value: Any = None) -> None:
        shape, dtype = _check_dense_shape(shape), _check_dtype(dtype)
        filler = _encode_default(default_value, dtype, math.prod(shape))
        vars(self).update(
            shape=shape,
            dtype=dtype,
            default_value=default_value,
            _filler=filler,
            _identity=(shape, dtype, filler),
        )


class FixedLenSequenceFeature(_Feature):
    """A feature with any number of steps of one shape; a batch is padded to its longest.

    Args:
        shape: The shape of one step. `[]` is a scalar.
        dtype: `"float32"`, `"int64"` or `"string"`.
        allow_missing: Whether a missing feature has no steps, or is an error. It must be True to
            parse an Example, as in TensorFlow.
        default_value: The scalar that pads; by default 0 or `b""`. A feature list takes none.
    """

    shape: tuple[int, ...]
    allow_missing: bool
    default_value: Any
    _filler: bytes | None

    def __init__(
        self, shape: Any, dtype: Any, allow_missing: bool = False, default_value: Any = None
    ) -> None:
        shape, dtype = _check_dense_shape(shape), _check_dtype(dtype)
        allow_missing = flag(allow_missing, "allow_missing")
        filler = _encode_default(default_value, dtype, 1)
        vars(self).update(
            shape=shape,
            dtype=dtype,
            allow_missing=allow_missing,
            default_value=default_value,
            _filler=filler,
            _identity=(shape, dtype, allow_missing, filler),
        )


class VarLenFeature(_Feature):
    """A feature with any number of values; parsed to a `SparseTensor`.

    Args:
        dtype: `"float32"`, `"int64"` or `"string"`.
    """

    def __init__(self, dtype: Any) -> None:
        dtype = _check_dtype(dtype)
        vars(self).update(dtype=dtype, _identity=(dtype,))


class RaggedFeature(_Feature):
    """A feature with any number of values: a vector in one Example, a `RaggedTensor` in a batch.

    Args:
        dtype: `"float32"`, `"int64"` or `"string"`.
        value_key: The key to read, if it differs from the name in the result.
        partitions: Each cuts the values into rows, and so adds an axis; the outermost comes first.
            `RowSplits`, `RowLengths`, `RowStarts`, `RowLimits` and `ValueRowIds` name an int64
            feature, and `UniformRowLength` takes a number. All are attributes of this class.
        row_splits_dtype: `"int32"` or `"int64"`.
        validate: Has no effect; a partition that does not fit the values is always a `ParseError`.
    """

    RowSplits = RowSplits
    RowLengths = RowLengths
    RowStarts = RowStarts
    RowLimits = RowLimits
    ValueRowIds = ValueRowIds
    UniformRowLength = UniformRowLength

    value_key: str | None
    partitions: tuple[Partition, ...]
    row_splits_dtype: DType
    _validate = False

    def __init__(
        self,
        dtype: Any,
        value_key: str | None = None,
        partitions: Any = (),
        row_splits_dtype: Any = "int32",
        validate: bool = False,
    ) -> None:
        dtype, splits_dtype = _check_dtype(dtype), as_dtype(row_splits_dtype)
        if value_key is not None and not isinstance(value_key, str):
            raise TypeError(f"value_key must be a str, not {value_key!r}")
        own = [] if isinstance(partitions, Partition) else list(map(as_own, partitions))
        if isinstance(partitions, Partition) or not all(isinstance(p, Partition) for p in own):
            raise ValueError(
                "partitions must be a list of RaggedFeature.RowLengths(key) and its like, not "
                f"{partitions!r}"
            )
        if splits_dtype not in (np.int32, np.int64):
            raise ValueError(f"row_splits_dtype must be int32 or int64, not {splits_dtype}")
        flag(validate, "validate")
        vars(self).update(
            dtype=dtype,
            value_key=value_key,
            partitions=tuple(own),
            row_splits_dtype=splits_dtype,
            _identity=(dtype, value_key, tuple(own), splits_dtype),
        )


class SparseFeature(_Feature):
    """A `SparseTensor` whose indices and values are features of their own.

    Args:
        index_key: The int64 feature that holds each value's index, or a list of one for each axis.
        value_key: The feature that holds the values.
        dtype: `"float32"`, `"int64"` or `"string"`.
        size: The length of the axis, or a list of them. Indices are not checked against it.
        already_sorted: If False, the values are sorted by index.
    """

    index_key: str | list[str]
    value_key: str
    size: int | list[int]
    already_sorted: bool
    _index_keys: tuple[str, ...]
    _shape: tuple[int, ...]

    def __init__(
        self, index_key: Any, value_key: str, dtype: Any, size: Any, already_sorted: bool = False
    ) -> None:
        keys = tuple(index_key) if isinstance(index_key, list | tuple) else (index_key,)
        if not all(isinstance(key, str) for key in (*keys, value_key)):
            raise TypeError(f"the keys must be strings, not {index_key!r} and {value_key!r}")
        shape, dtype = _check_shape(size), _check_dtype(dtype)
        if not keys or len(keys) != len(shape):
            raise ValueError(f"size must have a length for each of {list(keys)}, but is {size!r}")
        already_sorted = flag(already_sorted, "already_sorted")
        vars(self).update(
            index_key=index_key,
            value_key=value_key,
            dtype=dtype,
            size=size,
            already_sorted=already_sorted,
            _index_keys=keys,
            _shape=shape,
            _identity=(keys, value_key, dtype, shape, already_sorted),
        )


Feature: TypeAlias = (
    FixedLenFeature | FixedLenSequenceFeature | VarLenFeature | RaggedFeature | SparseFeature
)
# TensorFlow's descriptions are namedtuples.
Features: TypeAlias = Mapping[str, Feature | tuple[Any, ...]]

# TensorFlow's classes have the same names, and their fields are these constructors' arguments.
_BY_NAME: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *get_args(Feature),
        *(RowLengths, RowLimits, RowSplits, RowStarts, UniformRowLength, ValueRowIds),
    )
}
# By the id of one of TensorFlow's descriptions: itself, which keeps the id in use, and ours.
# Equality would not do, since its `RowSplits("a")` equals its `RowLengths("a")`.
_converted: Memo[int, tuple[Any, Any]] = Memo(4096)


def as_own(description: Any) -> Any:
    """feedline's equal of TensorFlow's feature or partition. Anything else is returned as it is."""
    if not isinstance(description, tuple):
        return description
    if known := _converted.get(id(description)):
        return known[1]
    if (kind := _own_class(type(description))) is None:
        return description
    # A tensor as a default would make stored pipelines need TensorFlow.
    own = kind(*[to_array(each) if is_foreign_array(each) else each for each in description])
    _converted[id(description)] = description, own
    return own


@functools.lru_cache(maxsize=64)
def _own_class(theirs: type) -> Any:
    return next(filter(None, map(_BY_NAME.get, tensorflow_classes(theirs))), None)


def _check_dtype(value: Any) -> DType:
    dtype = as_dtype(value)
    if dtype not in KINDS:
        raise ValueError(
            f"an Example holds only 'float32', 'int64' and 'string', not {dtype_name(dtype)!r}; "
            "parse one of those and convert it afterwards"
        )
    return dtype


def _check_shape(shape: Any) -> tuple[int, ...]:
    lengths = tuple(shape) if hasattr(shape, "__iter__") else (shape,)
    if not lengths:
        return ()
    if None in lengths or -1 in lengths:
        raise ValueError(
            f"a feature's shape must be fully known, not {shape!r}; for an unknown number of "
            "values use FixedLenSequenceFeature, VarLenFeature or RaggedFeature"
        )
    return tuple(integer(length, "each length in a feature's shape", 0) for length in lengths)


def _check_dense_shape(shape: Any) -> tuple[int, ...]:
    lengths = _check_shape(shape)
    if lengths and math.prod(filter(None, lengths)) > _MOST_VALUES:
        raise ValueError(f"no record can hold the shape {list(lengths)}; correct the shape")
    return lengths


def _encode_default(value: Any, dtype: DType, count: int) -> bytes | None:
    if value is None:
        return None
    array = to_array(value)
    if array.size != count:
        raise ValueError(f"default_value must have {count} value(s), not {array.size}: {value!r}")
    allowed = "O" if dtype == STRING else "biuf" if dtype == np.float32 else "biu"
    if count and array.dtype.kind not in allowed:
        raise TypeError(f"default_value {value!r} is not of the dtype {dtype_name(dtype)!r}")
    if not count or dtype == np.float32:
        array = array.astype(np.float64 if dtype == np.float32 else dtype)
    return _kernels.encode_feature(to_feature_values(array, "default_value"))
