"""Batches of elements whose shapes differ: `padded_batch`, `ragged_batch` and `sparse_batch`."""

from abc import abstractmethod
from typing import Any

import numpy as np

from feedline.engine.data.block import Block
from feedline.engine.data.columns import Column, Dense, Lists
from feedline.engine.plan.node import SpecOf, node
from feedline.ops.batch.batch import Batch
from feedline.spec import nest, uneven
from feedline.spec.arguments import checking
from feedline.spec.arrays import is_foreign_array, to_array
from feedline.spec.dtypes import Array, DType
from feedline.spec.lists import RaggedStyle, SparseStyle
from feedline.spec.nest import Path
from feedline.spec.specs import (
    NeedsData,
    RaggedTensorSpec,
    Shape,
    SparseTensorSpec,
    TensorSpec,
    as_dense,
    batched,
)
from feedline.spec.stack import stack


@node()
class _Leafwise(Batch):
    """The base of the batches that treat each array by settings of its own.

    Subclasses write `settings`, `join_arrays` and `joined_spec`, and may add faster ways to join a
    whole column. Sparse and ragged values are stacked as by `batch`.
    """

    only_copies = False

    @abstractmethod
    def settings(self, leaves: Any) -> list[Any]:
        """Nests shaped like `leaves`, with each leaf's further arguments for the methods below."""

    @abstractmethod
    def join_arrays(self, path: Path, arrays: list[Array], /, *settings: Any) -> Any: ...

    def join_lists(self, path: Path, lists: Lists, /, *settings: Any) -> Any:
        return self.join_arrays(path, lists.rows(), *settings)

    def join_dense(self, path: Path, rows: Array, /, *settings: Any) -> Any:
        return self.join_arrays(path, [rows[at, ...] for at in range(len(rows))], *settings)

    @abstractmethod
    def joined_spec(self, path: Path, spec: TensorSpec, /, *settings: Any) -> Any: ...

    def stack(self, block: Block, start: int, stop: int) -> Any:
        columns = block.slice(start, stop).columns_by_leaf()
        return nest.map_leaves(self._join, columns, *self.settings(columns))

    def spec(self, of: SpecOf) -> Any:
        def describe(path: Path, leaf: Any, *settings: Any) -> Any:
            if isinstance(leaf := as_dense(leaf), TensorSpec):
                return self.joined_spec(path, leaf, *settings)
            return batched(leaf, self.fixed_size)

        leaves = of(self.source)
        return nest.map_leaves(describe, leaves, *self.settings(leaves))

    def _join(self, path: Path, column: Column, *settings: Any) -> Any:
        if isinstance(column, Lists):
            if isinstance(column.style, SparseStyle):
                return column.stack(0, len(column.splits) - 1)
            return self.join_lists(path, column, *settings)
        if isinstance(column, Dense):
            return self.join_dense(path, column.array, *settings)
        rows = column.rows()
        if is_foreign_array(rows[0]):
            rows = [to_array(row) for row in rows]
        if set(map(type, rows)) == {np.ndarray} and rows[0].ndim:
            return self.join_arrays(path, rows, *settings)
        stacked = stack(rows, path)
        return self.join_dense(path, stacked, *settings) if type(stacked) is np.ndarray else stacked


@node("PaddedBatch", op="padded_batch")
class PaddedBatch(_Leafwise):
    """Pads each leaf's arrays to one shape, and stacks them."""

    shapes: Any
    values: Any
    # If set, the length of each unknown dimension; of the first, where no shape is given.
    open_length: int | None = None

    def settings(self, leaves: Any) -> list[Any]:
        with checking("padded_shapes must be nested like the elements"):
            shapes = nest.spread(self.shapes, leaves, lambda shape: shape is None)
        with checking("padding_values must be nested like the elements"):
            values = nest.spread(self.values, leaves, lambda x: x is None or not nest.is_nest(x))
        return [shapes, values]

    def join_arrays(self, path: Path, arrays: list[Array], /, *settings: Any) -> Any:
        return uneven.pad_arrays(
            arrays, self._shape(settings[0], arrays[0].ndim), settings[1], path
        )

    def join_lists(self, path: Path, lists: Lists, /, *settings: Any) -> Any:
        shape = self._shape(settings[0], lists.values.ndim)
        return uneven.pad_lists(lists.values, lists.splits, shape, settings[1], path)

    def join_dense(self, path: Path, rows: Array, /, *settings: Any) -> Any:
        shape = self._shape(settings[0], rows.ndim - 1)
        if uneven.outer_shape(rows.shape[1:], shape, path) == rows.shape[1:]:
            return rows
        return super().join_dense(path, rows, *settings)

    def joined_spec(self, path: Path, spec: TensorSpec, /, *settings: Any) -> Any:
        shape = uneven.as_outer_shape(settings[0])
        if spec.shape is not None:
            uneven.outer_shape(spec.shape, shape, path)
        if spec.shape != ():
            uneven.padding_of(settings[1], np.empty(0, spec.dtype), path)
        return batched(spec if shape is None else spec.with_shape(shape), self.fixed_size)

    def _shape(self, given: Any, rank: int) -> Shape:
        shape = None if given is None else uneven.as_outer_shape(given)
        if self.open_length is None or not rank:
            return shape
        if shape is None:
            return (self.open_length, *[None] * (rank - 1))
        return tuple(self.open_length if size is None else size for size in shape)


@node("RaggedBatch", op="ragged_batch")
class RaggedBatch(_Leafwise):
    """Batches arrays as ragged values. The spec says which axes are ragged, never the data."""

    splits_dtype: DType
    input_spec: Any  # None if a function hides it; then every axis is ragged

    def settings(self, leaves: Any) -> list[Any]:
        if self.input_spec is None:
            return [nest.map_leaves(lambda *_: None, leaves)]
        return [self.input_spec]

    def join_arrays(self, path: Path, arrays: list[Array], /, *settings: Any) -> Any:
        if rank := _ragged_rank(settings[0], arrays[0].ndim):
            return uneven.to_ragged(arrays, rank, self.splits_dtype, path)
        return stack(arrays, path)

    def join_lists(self, path: Path, lists: Lists, /, *settings: Any) -> Any:
        if _ragged_rank(settings[0], lists.values.ndim) == 1:
            return RaggedStyle(self.splits_dtype).batch(lists.values, lists.splits)
        return super().join_lists(path, lists, *settings)

    def join_dense(self, path: Path, rows: Array, /, *settings: Any) -> Any:
        if _ragged_rank(settings[0], rows.ndim - 1):
            return super().join_dense(path, rows, *settings)
        return rows

    def joined_spec(self, path: Path, spec: TensorSpec, /, *settings: Any) -> Any:
        if spec.shape is None:
            raise NeedsData
        if not (rank := _ragged_rank(settings[0], len(spec.shape))):
            return batched(spec, self.fixed_size)
        return RaggedTensorSpec((self.fixed_size, *spec.shape), spec.dtype, rank, self.splits_dtype)


def _ragged_rank(spec: Any, rank: int) -> int:
    """How many axes there are up to the last of unknown length."""
    if spec is None or getattr(spec, "shape", ()) is None:
        return rank
    shape = getattr(spec, "shape", ())
    return max((axis + 1 for axis, size in enumerate(shape) if size is None), default=0)


@node("SparseBatch", op="sparse_batch")
class SparseBatch(_Leafwise):
    row_shape: Shape

    def settings(self, leaves: Any) -> list[Any]:
        if nest.is_nest(leaves):
            raise TypeError(f"each element must be one array, not {nest.describe(leaves)}")
        return []

    def join_arrays(self, path: Path, arrays: list[Array], /, *settings: Any) -> Any:
        return uneven.to_sparse(arrays, self.row_shape, path)

    def joined_spec(self, path: Path, spec: TensorSpec, /, *settings: Any) -> Any:
        if spec.shape is not None:
            uneven.outer_shape(spec.shape, self.row_shape, path)
        return batched(SparseTensorSpec(self.row_shape, spec.dtype), None)
