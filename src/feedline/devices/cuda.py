"""Copies to a CUDA device, through pinned memory and on side streams.

Two rules keep the streams in order. A thread that queues work on a side stream waits for that work
before it publishes the result, so no consumer sees a tensor too early, and the staging memory is
free again. And a consumer's stream is recorded on each tensor that the consumer takes, so the
allocator does not give that memory to a side stream while the consumer's kernels still read it.
"""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from feedline.devices.adapter import Transfer
from feedline.devices.torch import TorchAdapter, ToTensors, torch_dtype
from feedline.engine.data.columns import Column, Objects
from feedline.spec import nest
from feedline.spec.dtypes import Array, DType


class CudaAdapter(TorchAdapter):
    """The adapter for a CUDA device, with one side stream for copies and one for functions.

    The two streams are never replaced, since torch caches device memory for each stream.
    """

    stages = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._copy_stream = torch.cuda.Stream(self.device)
        self._compute_stream = torch.cuda.Stream(self.device)
        self._thread = threading.local()

    @staticmethod
    def current(device: Any) -> Any:
        return f"cuda:{torch.cuda.current_device()}" if device == "cuda" else device

    @contextlib.contextmanager
    def transfer(self, ranks: int) -> Iterator[Transfer]:
        staging = _Staging(self.device)  # which keeps its buffers until the copies are done
        with self._on(self._copy_stream):
            yield staging

    @contextlib.contextmanager
    def computing(self) -> Iterator[None]:
        if not hasattr(self._thread, "has_begun"):
            # The function may use tensors, such as weights, whose kernels are still queued. A
            # thread waits for them only once: a wait in each batch would end the overlap with
            # training.
            self._compute_stream.wait_stream(torch.cuda.default_stream(self.device))
            self._thread.has_begun = True
        with self._on(self._compute_stream):
            yield

    def column_of(self, elements: list[Any]) -> Column:
        return _OnDevice(elements)

    @contextlib.contextmanager
    def _on(self, stream: Any) -> Iterator[None]:
        # The device is entered first. Without it, leaving the stream's block would make a CUDA
        # context on this thread's device 0.
        with torch.cuda.device(self.device), torch.cuda.stream(stream):
            try:
                yield
            finally:
                done = torch.cuda.Event(blocking=True)  # so that the wait sleeps, and does not spin
                done.record(stream)
                done.synchronize()


class _Staging(ToTensors):
    """A transfer that copies each array through a buffer of pinned memory.

    The buffers come from torch's cache, and go back there when the transfer is dropped.
    """

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        self._buffers: dict[int, tuple[Array, Any]] = {}  # by the array's id

    def allocate(self, shape: tuple[int, ...], dtype: DType) -> Array | None:
        if torch_dtype(dtype) is None or not dtype.isnative or not math.prod(shape):
            return None
        pinned = torch.empty(shape, dtype=torch_dtype(dtype), device="cpu", pin_memory=True)
        array: Array = pinned.view(-1).view(torch.uint8).numpy().view(dtype).reshape(shape)
        self._buffers[id(array)] = array, pinned
        return array

    def send_numbers(self, array: Array) -> Any:
        if id(array) not in self._buffers:
            if (staged := self.allocate(array.shape, array.dtype.newbyteorder("="))) is None:
                return super().send_numbers(array)
            np.copyto(staged, array)
            array = staged
        return self._buffers[id(array)][1].to(self.device, non_blocking=True)

    def send_tensor(self, tensor: Any) -> Any:
        if tensor.device.type == "cpu" and tensor.layout == torch.strided and tensor.numel():
            # torch's cache keeps this buffer until the copy is done.
            return tensor.pin_memory().to(self.device, non_blocking=True)
        if tensor.is_cuda:  # an earlier function made it, and its kernels may still be queued
            made_on = torch.cuda.default_stream(tensor.device)
            torch.cuda.current_stream(self.device).wait_stream(made_on)
        return super().send_tensor(tensor)


class _OnDevice(Objects):
    """A column of CUDA tensors. Reading it records the reader's current stream on each tensor."""

    __slots__ = ()

    def rows(self) -> list[Any]:
        for element in self.items:
            nest.map_leaves(_record_use, element)
        return self.items


def _record_use(_: nest.Path, leaf: Any) -> None:
    if isinstance(leaf, torch.Tensor) and leaf.is_cuda:
        for part in _dense_parts(leaf):
            part.record_stream(torch.cuda.current_stream(leaf.device))


def _dense_parts(tensor: Any) -> tuple[Any, ...]:
    """The dense tensors that hold `tensor`'s data, since only those can record a stream."""
    if tensor.is_sparse:
        return tensor._indices(), tensor._values()
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return tensor.crow_indices(), tensor.col_indices(), tensor.values()
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return tensor.ccol_indices(), tensor.row_indices(), tensor.values()
    if tensor.layout == torch.jagged:
        return tensor.values(), tensor.offsets()
    return (tensor.values() if tensor.is_nested else tensor,)
