"""Sparse and ragged values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline._kernels import estimate_bytes
from feedline.spec.arguments import integer
from feedline.spec.arrays import to_array
from feedline.spec.dtypes import Array, Indices
from feedline.spec.ragged_keys import keys_by_axis, run_positions, slice_runs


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

    def with_values(self, new_values: Any) -> SparseTensor:
        """Other values at the same indices."""
        return SparseTensor(self.indices, new_values, self.dense_shape)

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

    `values` is an array, or another RaggedTensor. It has `len()`, iterates over its rows, and takes
    integers and slices as indices, as in `x[0]`, `x[0, 1]` and `x[:, :8]`. A row is a view. NumPy
    takes the whole for one object, so use `to_dense()` or `flat_values` to compute.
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

    @staticmethod
    def from_row_splits(values: Any, row_splits: Any) -> RaggedTensor:
        """The same as the constructor."""
        return RaggedTensor(values, row_splits)

    @staticmethod
    def from_row_lengths(values: Any, row_lengths: Any) -> RaggedTensor:
        """Cuts `values` into rows of these lengths."""
        lengths = _counts(row_lengths, "row_lengths")
        return RaggedTensor(values, splits_of(lengths, lengths.dtype))

    @staticmethod
    def from_value_rowids(values: Any, value_rowids: Any, nrows: int | None = None) -> RaggedTensor:
        """Puts each value into the row with its id. The ids must not fall."""
        ids = _counts(value_rowids, "value_rowids")
        if (ids[1:] < ids[:-1]).any():
            raise ValueError(f"value_rowids must not fall, but is {ids!r}")
        fewest = int(ids.max(initial=-1)) + 1
        count = fewest if nrows is None else integer(nrows, "nrows", fewest)
        return RaggedTensor(values, splits_of(np.bincount(ids, minlength=count), ids.dtype))

    @staticmethod
    def from_tensor(tensor: Any, lengths: Any = None, padding: Any = None) -> RaggedTensor:
        """The rows of an array: cut to `lengths`, or without the `padding` at their ends."""
        dense = to_array(tensor)
        if dense.ndim < 2:
            raise ValueError(f"the tensor must have two axes or more, not the shape {dense.shape}")
        if lengths is not None and padding is not None:
            raise ValueError("give lengths or padding, not both")
        count, width = dense.shape[:2]
        if padding is not None:
            is_value = dense != _filled(dense.shape[2:], dense, as_kind_of(dense, padding))
            ends = is_value.any(axis=tuple(range(2, dense.ndim))) * np.arange(1, width + 1)
            lengths = ends.max(axis=1, initial=0)
        kept = np.full(count, width) if lengths is None else _integers(lengths, "lengths")
        if kept.shape != (count,):
            raise ValueError(f"lengths must have the shape {(count,)}, not {kept.shape}")
        kept = kept.clip(0, width)
        return trusted_ragged(dense[np.arange(width) < kept[:, None]], splits_of(kept))

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The length of each axis, with None for the ragged ones."""
        return len(self), None, *self.values.shape[1:]

    @property
    def ragged_rank(self) -> int:
        """How many axes are ragged."""
        return len(self.nested_row_splits)

    @property
    def flat_values(self) -> Array:
        """The innermost `values`."""
        return self.values.flat_values if isinstance(self.values, RaggedTensor) else self.values

    @property
    def nested_row_splits(self) -> tuple[Array, ...]:
        """The `row_splits` of each ragged axis, the outermost first."""
        inner = self.values
        return self.row_splits, *(
            inner.nested_row_splits if isinstance(inner, RaggedTensor) else ()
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

    def __getitem__(self, key: Any) -> Any:
        return _select(self, [key] if type(key) is int else keys_by_axis(key, len(self.shape)))

    if TYPE_CHECKING:
        # Python iterates by `__getitem__`. With an `__iter__`, code that descends into each
        # `Iterable` of a batch would take a RaggedTensor apart.
        def __iter__(self) -> Iterator[Any]: ...

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """Keeps it one object, where NumPy would otherwise try to stack its rows."""
        if dtype not in (None, object):
            raise TypeError("a RaggedTensor is no array; use its to_dense() or its flat_values")
        holder = np.empty((), object)
        holder[()] = self
        return holder

    def nrows(self) -> int:
        """The same as `len()`."""
        return len(self)

    def row_lengths(self, axis: int = 1) -> Any:
        """The length of each row along `axis`. Past axis 1, these are a RaggedTensor too."""
        if (axis := self._axis(axis)) == 0:
            return len(self)
        if axis == 1:
            return np.diff(self.row_splits)
        inner = self.values
        if isinstance(inner, RaggedTensor):
            return self.with_values(inner.row_lengths(axis - 1))
        lengths = np.full(inner.shape[: axis - 1], inner.shape[axis - 1], self.row_splits.dtype)
        return self.with_values(lengths)

    def nested_row_lengths(self) -> tuple[Array, ...]:
        """The row lengths of each ragged axis, the outermost first."""
        return tuple(map(np.diff, self.nested_row_splits))

    def row_starts(self) -> Array:
        """Where each row starts among the `values`."""
        return self.row_splits[:-1].copy()

    def row_limits(self) -> Array:
        """Where each row ends among the `values`."""
        return self.row_splits[1:].copy()

    def value_rowids(self) -> Array:
        """The row of each of the `values`."""
        return np.repeat(np.arange(len(self), dtype=self.row_splits.dtype), self.row_lengths())

    def bounding_shape(self, axis: Any = None) -> Any:
        """The shape of `to_dense()` as an array, or its part at `axis`."""
        longest = [lengths.max(initial=0) for lengths in self.nested_row_lengths()]
        shape = np.array([len(self), *longest, *self.flat_values.shape[1:]], self.row_splits.dtype)
        return shape if axis is None else shape[np.asarray(axis)]

    def with_values(self, new_values: Any) -> RaggedTensor:
        """Other `values` in the same rows."""
        return RaggedTensor(new_values, self.row_splits)

    def with_flat_values(self, new_values: Any) -> RaggedTensor:
        """Other `flat_values` in the same rows, as in `x.with_flat_values(x.flat_values + 1)`."""
        if isinstance(self.values, RaggedTensor):
            new_values = self.values.with_flat_values(new_values)
        return self.with_values(new_values)

    def merge_dims(self, outer_axis: int, inner_axis: int) -> Array | RaggedTensor:
        """Makes one axis of those from `outer_axis` to `inner_axis`, both included."""
        outer, inner = self._axis(outer_axis), self._axis(inner_axis)
        if outer > inner:
            raise ValueError(f"outer_axis, {outer_axis}, comes after inner_axis, {inner_axis}")
        merged: Array | RaggedTensor = self
        for _ in range(inner - outer):
            merged = _merge_with_next(merged, outer)
        return merged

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

    def to_tensor(
        self, default_value: Any = None, name: str | None = None, shape: Any = None
    ) -> Array:
        """`to_dense`, cut or padded to `shape`, in which None or -1 keeps an axis's length."""
        default = as_kind_of(self.flat_values, default_value)
        if shape is None:
            return self.to_dense(default)
        if len(shape) != len(self.shape):
            raise ValueError(f"shape must have {len(self.shape)} axes, but is {shape!r}")
        sizes = [
            int(longest) if size is None or size == -1 else integer(size, "each dimension", 0)
            for size, longest in zip(shape, self.bounding_shape(), strict=True)
        ]
        kept = self[tuple(map(slice, sizes))].to_dense(default)
        dense = _filled(tuple(sizes), self.flat_values, default)
        dense[tuple(map(slice, kept.shape))] = kept
        return dense

    def to_sparse(self) -> SparseTensor:
        """The same values, in a SparseTensor of the `bounding_shape()`."""
        indices = np.arange(len(self)).reshape(-1, 1)
        flat = self.flat_values
        for lengths in (*self.nested_row_lengths(), *flat.shape[1:]):
            counts = np.broadcast_to(lengths, len(indices))
            within = run_positions(np.zeros_like(counts), counts)
            indices = np.column_stack([np.repeat(indices, counts, axis=0), within])
        return SparseTensor(indices, flat.ravel(), self.bounding_shape())

    def __repr__(self) -> str:
        return f"RaggedTensor(values={self.values!r}, row_splits={self.row_splits!r})"

    def _axis(self, axis: int) -> int:
        rank = len(self.shape)
        if not -rank <= integer(axis, "an axis") < rank:
            raise ValueError(f"a RaggedTensor of {rank} axes has no axis {axis}")
        return axis % rank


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


def _select(value: Array | RaggedTensor, keys: list[int | slice]) -> Any:
    """`value[keys]`."""
    if not keys:
        return value
    if not isinstance(value, RaggedTensor):
        return value[tuple(keys)]
    first, *rest = keys
    if not isinstance(first, slice):
        if not -len(value) <= first < len(value):
            raise IndexError(f"a RaggedTensor of {len(value)} rows has no row {first}")
        row = first % len(value)
        return _select(_slice_rows(value.values, *value.row_splits[row : row + 2].tolist()), rest)
    rows = range(len(value))[first]
    if rows.step == 1:
        return _select_in_rows(_slice_rows(value, rows.start, rows.start + len(rows)), rest)
    return _select_in_rows(_take_rows(value, np.array(rows, np.int64)), rest)


def _select_in_rows(value: Array | RaggedTensor, keys: list[int | slice]) -> Any:
    """`value[:, keys]`."""
    if not keys:
        return value
    if not isinstance(value, RaggedTensor):
        return value[(slice(None), *keys)]
    first, *rest = keys
    if not isinstance(first, slice):
        raise ValueError(
            f"the index {first} falls on a ragged axis, where some rows may lack it; use a slice, "
            "or index to_dense()"
        )
    values, splits = value.values, value.row_splits
    if first != slice(None):
        starts, counts, step = slice_runs(value.row_lengths(), first)
        values = _take_rows(values, run_positions(splits[:-1] + starts, counts, step))
        splits = splits_of(counts, splits.dtype)
    return trusted_ragged(_select_in_rows(values, rest), splits)


def _take_rows(value: Array | RaggedTensor, rows: Array) -> Array | RaggedTensor:
    if not isinstance(value, RaggedTensor):
        return value[rows]
    splits, counts = value.row_splits, value.row_lengths()[rows]
    values = _take_rows(value.values, run_positions(splits[rows], counts))
    return trusted_ragged(values, splits_of(counts, splits.dtype))


def _merge_with_next(value: Array | RaggedTensor, axis: int) -> Array | RaggedTensor:
    if not isinstance(value, RaggedTensor):
        shape = value.shape
        return value.reshape(*shape[:axis], math.prod(shape[axis : axis + 2]), *shape[axis + 2 :])
    inner, splits = value.values, value.row_splits
    if axis == 0:
        return inner
    if axis == 1 and isinstance(inner, RaggedTensor):
        splits = inner.row_splits[splits]
    elif axis == 1:
        splits = splits * inner.shape[1]
    return trusted_ragged(_merge_with_next(inner, axis - 1), splits)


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


def _counts(value: Any, what: str) -> Array:
    array = _integers(value, what)
    if array.ndim != 1 or (array < 0).any():
        raise ValueError(f"{what} must be a vector of numbers from 0, but is {array!r}")
    return array


def as_kind_of(like: Array, value: Any) -> Any:
    """`value`, as `bytes` if it is a `str` and `like` holds `bytes`."""
    if isinstance(value, str) and like.dtype == object and like.size and empty_value(like) == b"":
        return value.encode()
    return value


def _filled(shape: tuple[int, ...], like: Array, default: Any) -> Array:
    if default is None and like.dtype != object:
        return np.zeros(shape, like.dtype)
    if default is None:
        default = empty_value(like)
    filled = np.empty(shape, like.dtype)
    filled[...] = default
    return filled
