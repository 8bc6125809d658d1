"""Converting elements to PyTorch's tensors."""

from __future__ import annotations

import contextlib
import functools
import re
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch

from feedline.devices.adapter import Adapter, Transfer
from feedline.spec import nest
from feedline.spec.dtypes import Array, DType
from feedline.spec.values import SparseTensor

_TENSORFLOWS = re.compile(r"/(?:device:)?(cpu|gpu):(\d+)", re.IGNORECASE)
# torch has these dtypes, but cannot work with tensors of them.
_ONLY_NAMED = {"int1", "int2", "int4", "uint1", "uint2", "uint4"}


def device_name(device: Any) -> str:
    """torch's name for a device. CUDA is not started, so a plain "cuda" gets no index."""
    if isinstance(device, str) and (found := _TENSORFLOWS.fullmatch(device)):
        device = "cpu" if found[1].lower() == "cpu" else f"cuda:{found[2]}"
    try:
        parsed = torch.device(device)
    except RuntimeError as error:
        raise ValueError(f"{device!r} is no device of torch's: {error}") from None
    if parsed.type == "cuda" and (parsed.index or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(f"there is no device {str(parsed)!r}: torch sees {count} CUDA device(s)")
    return str(parsed)


@functools.cache
def torch_dtype(dtype: DType) -> Any:
    """torch's dtype for a NumPy dtype, or None if torch has none that it can use."""
    found = getattr(torch, dtype.name, None)
    return found if isinstance(found, torch.dtype) and dtype.name not in _ONLY_NAMED else None


def as_tensor(array: Array) -> Any:
    """A tensor over the array's own memory, or over a copy if torch cannot use that memory."""
    flags = array.flags
    has_usable_strides = flags.c_contiguous or all(
        stride >= 0 and not stride % array.itemsize for stride in array.strides
    )
    if not (flags.writeable and array.dtype.isnative and has_usable_strides):
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
    try:
        return torch.from_numpy(array)
    except TypeError:  # bfloat16 and the other types of ml_dtypes
        return torch.from_numpy(array.view(f"u{array.itemsize}")).view(torch_dtype(array.dtype))


class ToTensors(Transfer):
    """Converts elements to tensors, without a copy on the host if torch can use their memory.

    The tensors are moved to `device`, or stay where they are if that is None. A subclass may
    override `send_numbers`, which gets each numeric array, and `send_tensor`, which gets each
    tensor.
    """

    def __init__(self, device: Any = None) -> None:
        self.device = device

    def send_array(self, path: nest.Path, array: Array | np.generic) -> Any:
        if array.dtype.kind in "OSUT":
            return array.tolist()
        if torch_dtype(array.dtype) is None:
            return array
        return self.send_numbers(np.asarray(array))

    def send_numbers(self, array: Array) -> Any:
        return self.send_tensor(as_tensor(array))

    def send_tensor(self, tensor: Any) -> Any:
        return tensor if self.device is None else tensor.to(self.device)

    def send_sparse(self, path: nest.Path, sparse: SparseTensor) -> Any:
        if torch_dtype(sparse.dtype) is None:
            return super().send_sparse(path, sparse)
        # torch would crash on a bad index later, and its own check would wait for the device.
        if ((sparse.indices < 0) | (sparse.indices >= sparse.dense_shape)).any():
            raise ValueError(f"{nest.describe_path(path)} has an index outside {sparse.shape}")
        indices, values = self.send_numbers(sparse.indices), self.send_numbers(sparse.values)
        return torch.sparse_coo_tensor(indices.T, values, sparse.shape, check_invariants=False)

    def send_other(self, path: nest.Path, leaf: Any) -> Any:
        return (
            self.send_tensor(leaf)
            if isinstance(leaf, torch.Tensor)
            else super().send_other(path, leaf)
        )


class TorchAdapter(Adapter):
    """The adapter for a torch device that needs no streams, and the base of those for the others.

    A subclass gets `self.device` as a `torch.device`, and may override any member of `Adapter`.
    """

    def __init__(self, name: str) -> None:
        super().__init__(torch.device(name))

    def transfer(self, ranks: int) -> AbstractContextManager[Transfer]:
        return contextlib.nullcontext(ToTensors(self.device))

    def finish_result(self, result: Any) -> Any:
        def listed(_: nest.Path, leaf: Any) -> Any:
            return leaf.tolist() if type(leaf) is np.ndarray and leaf.dtype == object else leaf

        return nest.map_leaves(listed, result)


class MpsAdapter(TorchAdapter):
    """The adapter for Apple's GPUs, which only one thread may drive.

    torch's Metal backend has one command buffer, and two threads that fill it can crash.
    """

    is_thread_safe = False
