"""Encodes one leaf of many elements as the columns from which the kernel makes records."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from feedline._kernels import ByteStrings, TensorColumn, Wrapping
from feedline.formats.proto.data_types import code_of_dtype
from feedline.formats.records.record_file import MAX_RECORD_BYTES
from feedline.formats.saved.leaves import wrapping_of
from feedline.spec import nest
from feedline.spec.arrays import is_foreign_array, to_array
from feedline.spec.compare import common_shape
from feedline.spec.dtypes import STRING, Array, DType, dtype_name
from feedline.spec.specs import (
    ArraySpec,
    Shape,
    SparseTensorSpec,
    TensorSpec,
    is_ragged_row,
)
from feedline.spec.values import RaggedTensor, SparseTensor

_INT64 = np.dtype(np.int64)
_ARRAY_LIKE = (np.ndarray, np.generic, bytes, str, list, int, float, complex)
_MAKE_ALIKE = "Make all elements alike, as output_signature= on a map does"
_STORABLE = "Only numbers, strings, and dense, sparse and ragged arrays of them can be saved"


def is_untyped(value: Any) -> bool:
    """Whether a value may have been an empty list, which is float64 only for want of an item."""
    while isinstance(value, SparseTensor | RaggedTensor):
        value = value.values
    return isinstance(value, np.ndarray) and not value.size and value.dtype == np.float64


class LeafEncoder:
    """Encodes one leaf. Its methods raise TypeError or ValueError for what cannot be stored.

    Attributes:
        spec: A spec that covers every row so far.
        is_text: Whether the strings are `str`; None until one has come.
    """

    def __init__(self, path: nest.Path, spec: Any) -> None:
        self._place = nest.describe_path(path)
        if not isinstance(spec, ArraySpec):
            raise TypeError(f"{self._place} is a dataset. {_STORABLE}; batch() it in a flat_map")
        self.spec: Any = replace(spec, dtype=spec.dtype.newbyteorder("="))
        self.is_text: bool | None = None
        try:
            code_of_dtype(self.spec.dtype)
        except TypeError:
            raise TypeError(f"{self._place} has the dtype {spec.dtype}. {_STORABLE}") from None

    def encode(self, rows: Any) -> tuple[Wrapping, list[TensorColumn]]:
        """Encodes the leaf's `rows`, which are an array, a `ByteStrings` or a list."""
        if isinstance(self.spec, TensorSpec) or is_ragged_row(self.spec):
            columns = [self._column(rows, self.spec.dtype)]
            shape = columns[0].shape
        elif isinstance(self.spec, SparseTensorSpec):
            columns, shape = self._encode_sparse(rows)
        else:
            columns, shape = self._encode_ragged(rows)
        if sum(column.largest for column in columns) >= MAX_RECORD_BYTES - 1024:
            raise ValueError(f"{self._place} has over 2 GiB, which no record holds. Split it")
        self.spec = self.spec.with_shape(common_shape(self.spec.shape, shape))
        return wrapping_of(self.spec), columns

    def _encode_sparse(self, rows: Any) -> tuple[list[TensorColumn], Shape]:
        self._require_all(rows, SparseTensor)
        shapes = [row.dense_shape for row in rows]
        columns = [
            self._column([row.indices for row in rows], _INT64),
            self._column([row.values for row in rows], self.spec.dtype),
            self._column(shapes, _INT64),
        ]
        if None in (columns[2].shape or (None,)):
            return columns, None
        return columns, tuple(map(_shared_size, np.array(shapes).T.tolist()))

    def _encode_ragged(self, rows: Any) -> tuple[list[TensorColumn], Shape]:
        spec, columns, outer = self.spec, [], rows
        for _ in range(spec.ragged_rank):
            self._require_all(rows, RaggedTensor)
            columns.append(self._column([row.row_splits for row in rows], spec.row_splits_dtype))
            rows = [row.values for row in rows]
        columns.append(self._column(rows, spec.dtype))
        if spec.shape is None or not (inner := columns[-1].shape):
            return columns, None
        count = _shared_size(list(map(len, outer)))
        return columns, (count, *spec.shape[1 : spec.ragged_rank + 1], *inner[1:])

    def _require_all(self, rows: Any, kind: type) -> None:
        if not isinstance(rows, list) or not all(isinstance(row, kind) for row in rows):
            raise TypeError(f"{self._place} should be a {self.spec}, but is not. {_MAKE_ALIKE}")

    def _column(self, rows: Any, dtype: DType) -> TensorColumn:
        column = TensorColumn(code_of_dtype(dtype), dtype, rows)
        if not column.fits:
            items = rows.to_array() if isinstance(rows, ByteStrings) else rows
            arrays = [self._to_array(item, dtype) for item in items]
            column = TensorColumn(code_of_dtype(dtype), dtype, arrays)
        for is_text in [False] * column.has_bytes + [True] * column.has_text:
            if self.is_text not in (None, is_text):
                raise TypeError(f"{self._place} holds both bytes and str. Use one of them")
            self.is_text = is_text
        return column

    def _to_array(self, value: Any, dtype: DType) -> Array:
        if isinstance(value, SparseTensor | RaggedTensor) or nest.is_nest(value):
            raise TypeError(
                f"{self._place} should be a {self.spec}, but is {nest.describe(value)}. "
                f"{_MAKE_ALIKE}"
            )
        is_array_like = isinstance(value, _ARRAY_LIKE) or is_foreign_array(value)
        if not is_array_like or isinstance(value, np.ma.MaskedArray):
            raise TypeError(f"{self._place} is a {type(value).__name__}. {_STORABLE}")
        array = to_array(value)
        for item in array.flat if array.dtype == STRING else ():
            if not isinstance(item, bytes | str):
                raise TypeError(f"{self._place} holds a {type(item).__name__}. {_STORABLE}")
        if array.dtype.newbyteorder("=") != dtype and not is_untyped(array):
            raise TypeError(
                f"{self._place} should be {dtype_name(dtype)}, but is {dtype_name(array.dtype)}. "
                f"{_MAKE_ALIKE}"
            )
        return np.require(array, dtype, ["C", "A", "E"])


def _shared_size(sizes: list[int]) -> int | None:
    return sizes[0] if len(set(sizes)) == 1 else None
