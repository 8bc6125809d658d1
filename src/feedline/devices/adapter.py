"""The base classes that a framework subclasses to receive elements on its devices."""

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
    """A `RaggedTensor` of a framework's arrays, as a namedtuple that the framework can traverse."""

    values: Any
    row_splits: Any


class SparseParts(NamedTuple):
    """A `SparseTensor` for which the framework has no type."""

    indices: Any
    values: Any
    dense_shape: Any


class RowsHeld(NamedTuple):
    """This host's share of an array that is split between hosts.

    The array's `axis` is cut into `parts` for `hosts` hosts, and this host holds number `part`.
    """

    axis: int
    part: int
    parts: int
    hosts: int

    @property
    def has_replicas(self) -> bool:
        """Whether several hosts hold the same part."""
        return self.parts < self.hosts


class Transfer(ABC):
    """Converts elements to a framework's arrays.

    A subclass writes `send_array`, which gets each NumPy array or scalar with its path in the
    element. It inherits the walk over nests and over the parts of ragged and sparse values. It may
    override `send_sparse`, `send_other` for all other leaves, and `allocate`. These methods raise
    TypeError or ValueError for an element that cannot be converted.
    """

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
        """An array for the caller to fill, which `send` need not copy on the host, or None."""
        return None


class Adapter(ABC):
    """The base of the classes that put elements on one device, and run functions there.

    A subclass writes `transfer`, and gets its device as `self.device`. The other members have
    defaults, which suit a device that orders its own work. ops/device.py reads them all.
    """

    # Whether a transfer first copies elements into staging buffers, which is worth several threads.
    stages = False
    # Whether any thread may drive the device.
    is_thread_safe = True

    def __init__(self, device: Any) -> None:
        self.device = device

    @staticmethod
    def current(device: Any) -> Any:
        """The exact device that a name such as "cuda" means in this thread, at this moment."""
        return device

    @abstractmethod
    def transfer(self, ranks: int) -> AbstractContextManager[Transfer]:
        """A context that gives a `Transfer`. After it exits, any thread may use what was sent.

        `ranks` is the world size of the `sharded_batch` that made the elements, or 0 if none did.
        """

    def computing(self) -> AbstractContextManager[object]:
        """A context around a user's function. After it exits, any thread may use the results."""
        return contextlib.nullcontext()

    def finish_result(self, result: Any) -> Any:
        """A function's result, with its strings in the form that `Transfer.send` gives them."""
        return result

    def column_of(self, elements: list[Any]) -> Column:
        """The column that holds elements which are on the device."""
        return Objects(elements)

    @staticmethod
    def rows_held(device: Any) -> RowsHeld | None:
        """This host's share of each array, or None unless `device` spans several hosts."""
        return None
