"""Converting elements to JAX's arrays."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np

from feedline.devices.adapter import Adapter, RowsHeld, Transfer
from feedline.faults import is_machine_fault
from feedline.spec import nest
from feedline.spec.dtypes import Array
from feedline.spec.values import RaggedTensor, SparseTensor


class JaxAdapter(Adapter):
    """The adapter for a JAX device or sharding. JAX orders its own copies and kernels."""

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        self._rows = self.rows_held(device)

    def transfer(self, ranks: int) -> AbstractContextManager[Transfer]:
        return contextlib.nullcontext(_ToArrays(self.device, ranks, self._rows))

    @staticmethod
    def rows_held(device: Any) -> RowsHeld | None:
        """This host's share of the first axis that the sharding names a mesh axis for."""
        if not isinstance(device, jax.sharding.NamedSharding) or device.is_fully_addressable:
            return None
        axis, names = next(((at, each) for at, each in enumerate(device.spec) if each), (0, None))
        along = jax.sharding.NamedSharding(device.mesh, jax.sharding.PartitionSpec(names))
        starts: dict[int, list[int]] = defaultdict(list)
        for each, (rows,) in along.devices_indices_map((device.mesh.size,)).items():
            starts[each.process_index].append(rows.start or 0)
        parts = sorted({min(held) for held in starts.values()})
        mine = starts.get(jax.process_index())
        return RowsHeld(axis, parts.index(min(mine)), len(parts), len(starts)) if mine else None


class _ToArrays(Transfer):
    def __init__(self, place: Any, ranks: int, rows: RowsHeld | None) -> None:
        is_device = isinstance(place, jax.Device)
        self._sharding = jax.sharding.SingleDeviceSharding(place) if is_device else place
        self._ranks = ranks
        self._rows = rows

    def send_leaf(self, path: nest.Path, leaf: Any) -> Any:
        if isinstance(leaf, RaggedTensor | SparseTensor) and not self._is_local_copy():
            raise TypeError(
                f"{nest.describe_path(path)} is a {type(leaf).__name__}, whose parts cannot be "
                "split by rows. Make it dense first, with to_dense() or padded_batch"
            )
        return super().send_leaf(path, leaf)

    def send_array(self, path: nest.Path, array: Array | np.generic) -> Any:
        if array.dtype.kind in "OSUTMm" or array.dtype.names:
            return array
        return self._put(path, _narrowed(path, np.asarray(array)))

    def send_other(self, path: nest.Path, leaf: Any) -> Any:
        return (
            self._put(path, leaf) if isinstance(leaf, jax.Array) else super().send_other(path, leaf)
        )

    def _put(self, path: nest.Path, array: Any) -> Any:
        sharding = self._sharding
        if not array.ndim and isinstance(sharding, jax.sharding.NamedSharding):
            sharding = jax.sharding.NamedSharding(sharding.mesh, jax.sharding.PartitionSpec())
        try:
            if sharding.is_fully_addressable:
                return jax.device_put(array, sharding)
            whole = jax.make_array_from_process_local_data(
                sharding, array, self._whole_shape(array)
            )
        except ValueError as error:
            if is_machine_fault(error):
                raise
            raise ValueError(f"{nest.describe_path(path)} does not fit: {error}") from None
        if self._ranks > 1 and array.ndim and whole.shape == array.shape:
            raise ValueError(
                f"the sharding does not split {nest.describe_path(path)} between the hosts, so JAX "
                "would take the ranks' different batches for copies of one. Split its first axis "
                "between them, or pass sharded_batch rank=0, world_size=1 on every host"
            )
        return whole

    def _whole_shape(self, array: Any) -> tuple[int, ...] | None:
        """The shape of the global array that `array` is a part of, or None to let JAX infer it.

        A rank holds whole rows. Left to guess, JAX would take them for parts of wider rows.
        """
        if not (self._ranks and self._rows and self._rows.axis < array.ndim):
            return None
        shape = list(array.shape)
        shape[self._rows.axis] *= self._rows.parts
        return tuple(shape)

    def _is_local_copy(self) -> bool:
        return bool(self._sharding.is_fully_addressable and self._sharding.is_fully_replicated)


def _narrowed(path: nest.Path, array: Array) -> Array:
    """`array` in the dtype that JAX keeps, which has 32 bits unless JAX's x64 mode is on."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype.newbyteorder("="))
    if dtype.kind in "iu" and dtype.itemsize < array.itemsize and array.size:
        bounds = np.iinfo(dtype)
        for value in (int(array.min()), int(array.max())):
            if not bounds.min <= value <= bounds.max:
                raise ValueError(
                    f"{nest.describe_path(path)} holds the {array.dtype} {value}, which JAX would "
                    f"truncate to {dtype}. Turn on jax_enable_x64, or make it smaller with map()"
                )
    return array.astype(dtype, copy=False)
