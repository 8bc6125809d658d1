"""Stacking arrays of different shapes: padded, ragged or sparse."""

import math
from typing import Any

import numpy as np

from feedline import _kernels
from feedline.spec.arrays import is_foreign_array, to_array
from feedline.spec.conform import cast
from feedline.spec.dtypes import Array, DType, Indices
from feedline.spec.nest import Path, describe_path
from feedline.spec.specs import ArraySpec, RaggedTensorSpec, Shape, SparseTensorSpec, as_shape
from feedline.spec.stack import join_rows, require_same
from feedline.spec.values import (
    RaggedTensor,
    SparseTensor,
    as_kind_of,
    empty_value,
    splits_of,
    trusted_ragged,
)


def as_outer_shape(value: Any) -> Shape:
    """A shape to pad to, in which -1 stands for None."""
    if isinstance(value, np.ndarray) or is_foreign_array(value):
        value = to_array(value).tolist()
    sizes = [value] if isinstance(value, int | np.integer) else value
    if isinstance(sizes, list | tuple):
        sizes = [
            None if isinstance(size, int | np.integer) and size == -1 else size for size in sizes
        ]
    return as_shape(sizes)


def outer_shape(largest: tuple[Any, ...], wanted: Shape, path: Path) -> tuple[Any, ...]:
    """The shape to pad to: `wanted`, with its unknown dimensions taken from `largest`.

    Raises ValueError if `largest` does not fit into `wanted`.
    """
    if wanted is None:
        return largest
    if len(wanted) != len(largest):
        raise ValueError(
            f"{describe_path(path)} has the rank {len(largest)}, but the shape to fit it into, "
            f"{list(wanted)}, has the rank {len(wanted)}"
        )
    shape = []
    for axis, (size, limit) in enumerate(zip(largest, wanted, strict=True)):
        if size is not None and limit is not None and size > limit:
            raise ValueError(
                f"{describe_path(path)} has the length {size} on axis {axis}, which does not fit "
                f"into the shape {list(wanted)}. Use a larger shape, or cut it with map() first"
            )
        shape.append(size if limit is None else limit)
    return tuple(shape)


def padding_of(value: Any, like: Array, path: Path) -> Array:
    """The scalar that pads arrays such as `like`: the user's `value`, or for None the default."""
    if value is None:
        return np.array(empty_value(like), like.dtype)
    padding = cast(as_kind_of(like, value), like.dtype, f"the padding of {describe_path(path)}")
    if padding.ndim:
        raise ValueError(f"the padding of {describe_path(path)} must be a scalar, not {value!r}")
    return padding


def pad_arrays(arrays: list[Array], wanted: Shape, value: Any, path: Path) -> Array:
    """Pads arrays of one axis or more to one shape, at the end of each axis, and stacks them."""
    shapes = _shapes_of(arrays, path)
    if (shapes[:, 1:] == shapes[0, 1:]).all():
        return pad_lists(join_rows(arrays, path), splits_of(shapes[:, 0]), wanted, value, path)
    values = join_rows([array.ravel() for array in arrays], path)
    shape = outer_shape(tuple(shapes.max(axis=0).tolist()), wanted, path)
    padded = np.full((len(arrays), *shape), padding_of(value, values, path), values.dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return padded


def pad_lists(values: Array, splits: Indices, wanted: Shape, value: Any, path: Path) -> Array:
    """`pad_arrays` for the arrays `values[splits[i]:splits[i + 1]]`."""
    longest = int((splits[1:] - splits[:-1]).max())
    width, *inner = outer_shape((longest, *values.shape[1:]), wanted, path)
    padding = padding_of(value, values, path)
    if not width:  # the shape of a step may be huge, and nothing needs one
        return np.empty((len(splits) - 1, 0, *inner), values.dtype)
    if tuple(inner) != values.shape[1:]:
        wider = np.full((len(values), *inner), padding, values.dtype)
        wider[tuple(map(slice, values.shape))] = values
        values = wider
    filler = np.full((1, *inner), padding, values.dtype)
    return _kernels.pad_lists(np.ascontiguousarray(values), splits, width, filler)


def to_ragged(arrays: list[Array], ragged_rank: int, splits_dtype: DType, path: Path) -> Any:
    """Stacks the arrays into a RaggedTensor, in which their first `ragged_rank` axes are ragged."""
    shapes = _shapes_of(arrays, path)
    if ragged_rank > 1:
        arrays = [
            a.reshape(math.prod(a.shape[:ragged_rank]), *a.shape[ragged_rank:]) for a in arrays
        ]
    values: Array | RaggedTensor = join_rows(arrays, path)
    for axis in reversed(range(ragged_rank)):
        lengths = np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1))
        if lengths.sum() > np.iinfo(splits_dtype).max:
            raise ValueError(f"{lengths.sum()} values are too many for {splits_dtype} splits")
        values = trusted_ragged(values, splits_of(lengths, splits_dtype))
    return values


def to_sparse(arrays: list[Array], wanted: Shape, path: Path) -> SparseTensor:
    """The SparseTensor that holds every value of the arrays, zeros too."""
    shapes = _shapes_of(arrays, path)
    shape = outer_shape(tuple(shapes.max(axis=0).tolist()), wanted, path)
    indices, _ = _kernels.sparse_indices_and_shape(splits_of(shapes.prod(axis=1)))
    if len(shape) != 1:
        rows, rest = indices.T
        coordinates = []
        for axis in reversed(range(len(shape))):
            rest, coordinate = np.divmod(rest, shapes[rows, axis])
            coordinates.append(coordinate)
        indices = np.column_stack([rows, *reversed(coordinates)])
    values = join_rows([array.ravel() for array in arrays], path)
    return SparseTensor(indices, values, [len(arrays), *shape])


def without_rows(spec: ArraySpec) -> Any:
    """An empty batch of this spec. Its unknown dimensions are 0."""
    shape = [0, *(size or 0 for size in (spec.shape or ())[1:])]
    if isinstance(spec, SparseTensorSpec):
        return SparseTensor([], np.empty(0, spec.dtype), shape)
    if not isinstance(spec, RaggedTensorSpec):
        return np.empty(shape, spec.dtype)
    batch: Any = np.empty([0, *shape[1 + spec.ragged_rank :]], spec.dtype)
    for _ in range(spec.ragged_rank):
        batch = RaggedTensor(batch, np.zeros(1, spec.row_splits_dtype))
    return batch


def _shapes_of(arrays: list[Array], path: Path) -> Indices:
    shapes = [array.shape for array in arrays]
    if len(set(map(len, shapes))) > 1:
        require_same(shapes, len, "rank", path)
    return np.array(shapes, np.int64)
