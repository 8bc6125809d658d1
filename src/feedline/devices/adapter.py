"""What the frameworks' adapters share."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from feedline.engine.data.columns import Column, Objects
from feedline.spec import nest
from feedline.spec.arrays import is_foreign_array, to_array
from feedline.spec.dtypes import Array, DType
from feedline.spec.values import RaggedTensor, SparseTensor


class RaggedParts(NamedTuple):
    """A `RaggedTensor` of a framework's arrays. As a namedtuple, its tools can look inside."""

    values: Any
    row_splits: Any


class SparseParts(NamedTuple):
    """A `SparseTensor` for which the framework has no type."""

    indices: Any
    values: Any
    dense_shape: Any


class RowsHeld(NamedTuple):
    """Of the `parts` that `hosts` hosts split an array's `axis` into, this host holds `part`."""

    axis: int
    part: int
    parts: int
    hosts: int

    @property
    def has_replicas(self) -> bool:
        """Whether several hosts hold the same part."""
        return self.parts < self.hosts


class Transfer(ABC):
    """Turns elements into a framework's. Raises TypeError or ValueError for one that cannot be."""

    def send(self, element: Any) -> Any:
        return nest.map_leaves(self.send_leaf, element)

    def send_leaf(self, path: nest.Path, leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray | np.generic) and not isinstance(leaf, bytes | str):
            return self.send_array(path, leaf)
        if isinstance(leaf, RaggedTensor):
            return RaggedParts(*(self.send_leaf(path, p) for p in (leaf.values, leaf.row_splits)))
        if isinstance(leaf, SparseTensor):
            return self.send_sparse(path, leaf)
        return self.send_other(path, leaf)

    @abstractmethod
    def send_array(self, path: nest.Path, array: Array | np.generic) -> Any: ...

    def send_sparse(self, path: nest.Path, sparse: SparseTensor) -> Any:
        parts = sparse.indices, sparse.values, sparse.dense_shape
        return SparseParts(*(self.send_array(path, part) for part in parts))

    def send_other(self, path: nest.Path, leaf: Any) -> Any:
        return self.send_array(path, to_array(leaf)) if is_foreign_array(leaf) else leaf

    def allocate(self, shape: tuple[int, ...], dtype: DType) -> Array | None:
        """An array that `send` then need not copy on the host."""
        return None


class Adapter(ABC):
    """One device."""

    # Whether elements are first copied into buffers of its own, which is worth several threads.
    stages = False
    # Whether any thread may drive the device.
    is_thread_safe = True

    def __init__(self, device: Any) -> None:
        self.device = device

    @staticmethod
    def current(device: Any) -> Any:
        """The very device that `device` means in this thread, at this moment."""
        return device

    @abstractmethod
    def transfer(self, ranks: int) -> AbstractContextManager[Transfer]:
        """When it exits, any thread may use what was sent.

        `ranks` is the world size of the `sharded_batch` that made the elements, or 0 if none did.
        """

    def computing(self) -> AbstractContextManager[object]:
        """Around a user's function. When it exits, any thread may use the results."""
        return contextlib.nullcontext()

    def finish_result(self, result: Any) -> Any:
        """A function's result, with its strings as `send` leaves them."""
        return result

    def column_of(self, elements: list[Any]) -> Column:
        return Objects(elements)

    @staticmethod
    def rows_held(device: Any) -> RowsHeld | None:
        """None unless the device spans several hosts."""
        return None
