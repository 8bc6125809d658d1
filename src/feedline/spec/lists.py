"""How a feature's list of any length appears, in one element and in a batch."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from feedline import _kernels
from feedline.spec.dtypes import Array, DType, Indices
from feedline.spec.stack import require_same
from feedline.spec.values import sparse_vector, trusted_ragged, trusted_sparse


class ListStyle(Protocol):
    """How a parsed feature's lists are presented: as sparse, ragged or dense values.

    A style writes `single` and `batch`. Both get the lists' values, end to end in one array.
    """

    def single(self, values: Array) -> Any:
        """The value of one element, whose list is `values`."""

    def batch(self, values: Array, splits: Indices) -> Any:
        """The batch whose row i is `values[splits[i]:splits[i + 1]]`."""


@dataclass(frozen=True)
class SparseStyle:
    def single(self, values: Array) -> Any:
        return sparse_vector(values)

    def batch(self, values: Array, splits: Indices) -> Any:
        indices, dense_shape = _kernels.sparse_indices_and_shape(splits)
        return trusted_sparse(indices, values, dense_shape)


@dataclass(frozen=True)
class RaggedStyle:
    splits_dtype: DType

    def single(self, values: Array) -> Any:
        return values

    def batch(self, values: Array, splits: Indices) -> Any:
        if len(values) >= 1 << (8 * self.splits_dtype.itemsize - 1):
            raise ValueError(f"{len(values)} values are too many for {self.splits_dtype} splits")
        return trusted_ragged(values, splits.astype(self.splits_dtype, copy=False))


@dataclass(frozen=True)
class DenseStyle:
    """Presents lists as plain arrays, so they can be batched only if they are equally long."""

    name: str

    def single(self, values: Array) -> Any:
        return values

    def batch(self, values: Array, splits: Indices) -> Any:
        lengths = np.diff(splits)
        if (lengths != lengths[0]).any():
            cure = "Use padded_batch, or parse after batch(), which pads a FixedLenSequenceFeature"
            require_same(lengths.tolist(), int, "length", (self.name,), cure)
        return values.reshape(len(lengths), lengths[0], *values.shape[1:])
