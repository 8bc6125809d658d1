"""Sparse and ragged values."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from feedline._kernels import estimate_bytes
from feedline.spec.arrays import to_array
from feedline.spec.dtypes import Array, Indices


class SparseTensor:
    """A tensor of shape `dense_shape` that holds `values[i]` at `indices[i]`, and nothing else."""

    # The slots are in the constructor's order, on which the kernel that copies results relies.
    __slots__ = ("indices", "values", "dense_shape")  # noqa: RUF023

    def __init__(self, indices: Any, values: Any, dense_shape: Any) -> None:
        self.indices: Indices = _integers(indices, "indices").astype(np.int64, copy=False)
        self.values: Array = to_array(values)
        self.dense_shape: Indices = _integers(dense_shape, "dense_shape").astype(
            np.int64, copy=False
        )
        expected = self.values.shape + self.dense_shape.shape
        if self.indices.shape == (0,) and not self.values.size:
            self.indices = self.indices.reshape(expected)
        if self.values.ndim != 1 or len(expected) != 2 or self.indices.shape != expected:
            raise ValueError(
                "a SparseTensor needs indices of shape (n, rank), values of shape (n,) and a "
                f"dense_shape of shape (rank,), not {self.indices.shape}, {self.values.shape} and "
                f"{self.dense_shape.shape}"
            )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.dense_shape.tolist())

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def nbytes(self) -> int:
        """About how many bytes of memory the tensor takes, strings included."""
        return self.indices.nbytes + estimate_bytes(self.values)

    def to_dense(self, default_value: Any = None) -> Array:
        """The whole tensor, with `default_value` (0 or an empty string) in the gaps."""
        dense = _filled(self.shape, self.values, default_value)
        if len(self.values):
            dense.flat[np.ravel_multi_index(tuple(self.indices.T), self.shape)] = self.values
        return dense

    def __repr__(self) -> str:
        return (
            f"SparseTensor(indices={self.indices!r}, values={self.values!r}, "
            f"dense_shape={self.dense_shape!r})"
        )


class RaggedTensor:
    """Rows of different lengths: row i is `values[row_splits[i]:row_splits[i + 1]]`.

    `values` is an array, or another RaggedTensor.
    """

    # The slots are in the constructor's order, on which the kernel that copies results relies.
    __slots__ = ("values", "row_splits")  # noqa: RUF023

    def __init__(self, values: Any, row_splits: Any) -> None:
        self.values: Array | RaggedTensor = (
            values if isinstance(values, RaggedTensor) else to_array(values)
        )
        self.row_splits: Array = _integers(row_splits, "row_splits")
        splits = self.row_splits
        if (
            splits.ndim != 1
            or not len(splits)
            or splits[0] != 0
            or splits[-1] != len(self.values)
            or (splits[1:] < splits[:-1]).any()
        ):
            raise ValueError(
                f"row_splits must rise from 0 to the number of values, {len(self.values)}, "
                f"but is {splits!r}"
            )

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def nbytes(self) -> int:
        """About how many bytes of memory the tensor takes, strings included."""
        return self.row_splits.nbytes + estimate_bytes(self.values)

    def __len__(self) -> int:
        return len(self.row_splits) - 1

    def row_lengths(self) -> Array:
        return np.diff(self.row_splits)

    def to_list(self) -> list[Any]:
        """The rows as nested Python lists."""
        inner = self.values
        values = inner.to_list() if isinstance(inner, RaggedTensor) else inner.tolist()
        return [values[start:stop] for start, stop in itertools.pairwise(self.row_splits.tolist())]

    def to_dense(self, default_value: Any = None) -> Array:
        """The rows padded to the longest with `default_value` (0 or an empty string)."""
        inner = self.values
        values = inner.to_dense(default_value) if isinstance(inner, RaggedTensor) else inner
        lengths = self.row_lengths()
        longest = int(lengths.max(initial=0))
        dense = _filled((len(self), longest, *values.shape[1:]), values, default_value)
        dense[np.arange(longest) < lengths[:, None]] = values
        return dense

    def __repr__(self) -> str:
        return f"RaggedTensor(values={self.values!r}, row_splits={self.row_splits!r})"


def trusted_sparse(indices: Indices, values: Array, dense_shape: Indices) -> SparseTensor:
    """A SparseTensor of parts that a kernel made, without the constructor's checks."""
    sparse = SparseTensor.__new__(SparseTensor)
    sparse.indices, sparse.values, sparse.dense_shape = indices, values, dense_shape
    return sparse


def trusted_ragged(values: Array | RaggedTensor, row_splits: Array) -> RaggedTensor:
    """A RaggedTensor of parts that a kernel made, without the constructor's checks."""
    ragged = RaggedTensor.__new__(RaggedTensor)
    ragged.values, ragged.row_splits = values, row_splits
    return ragged


def sparse_vector(values: Array) -> SparseTensor:
    count = len(values)
    return trusted_sparse(np.arange(count).reshape(count, 1), values, np.array([count]))


def flat_values(leaf: Array | RaggedTensor | SparseTensor) -> Array:
    """All the values that a leaf stores, as a vector."""
    return leaf.reshape(-1) if isinstance(leaf, np.ndarray) else flat_values(leaf.values)


def with_flat_values(leaf: Array | RaggedTensor | SparseTensor, values: Array) -> Any:
    """A leaf of the same form whose `flat_values` are `values`. It shares the leaf's indices."""
    if isinstance(leaf, RaggedTensor):
        return trusted_ragged(with_flat_values(leaf.values, values), leaf.row_splits)
    if isinstance(leaf, SparseTensor):
        return trusted_sparse(leaf.indices, values, leaf.dense_shape)
    return values.reshape(leaf.shape)


def splits_of(lengths: Array | list[int], dtype: Any = np.int64) -> Array:
    """The row splits for rows of these lengths: where each starts, and where the last ends."""
    splits = np.zeros(len(lengths) + 1, dtype)
    np.cumsum(lengths, dtype=dtype, out=splits[1:])
    return splits


def rows_of(value: SparseTensor | RaggedTensor) -> list[Any]:
    """The slices along the first axis."""
    if isinstance(value, RaggedTensor):
        bounds = itertools.pairwise(value.row_splits.tolist())
        return [_slice_rows(value.values, start, stop) for start, stop in bounds]
    if len(value.shape) < 1 or ((value.indices < 0) | (value.indices >= value.dense_shape)).any():
        raise ValueError(f"the SparseTensor has no rows, or indices outside {value.shape}")
    order = np.argsort(value.indices[:, 0], kind="stable")
    indices, values = value.indices[order], value.values[order]
    splits = np.searchsorted(indices[:, 0], np.arange(value.shape[0] + 1)).tolist()
    return [
        SparseTensor(indices[start:stop, 1:], values[start:stop], value.dense_shape[1:])
        for start, stop in itertools.pairwise(splits)
    ]


def _slice_rows(value: Array | RaggedTensor, start: int, stop: int) -> Array | RaggedTensor:
    if not isinstance(value, RaggedTensor):
        return value[start:stop]
    splits = value.row_splits[start : stop + 1]
    return RaggedTensor(_slice_rows(value.values, splits[0], splits[-1]), splits - splits[0])


def empty_value(like: Array) -> Any:
    """Zero, or the empty string of the kind that `like` holds."""
    if like.dtype != object:
        return np.zeros((), like.dtype)
    return "" if like.size and isinstance(like.flat[0], str) else b""


def _integers(value: Any, what: str) -> Array:
    array = np.asarray(value)
    if array.dtype in (np.int32, np.int64):
        return array
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{what} must be integers, not {array.dtype}")
    return array.astype(np.int64)


def _filled(shape: tuple[int, ...], like: Array, default: Any) -> Array:
    if default is None and like.dtype != object:
        return np.zeros(shape, like.dtype)
    if default is None:
        default = empty_value(like)
    filled = np.empty(shape, like.dtype)
    filled[...] = default
    return filled
