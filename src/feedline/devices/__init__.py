"""Putting elements on PyTorch's and JAX's devices. A framework is imported on first use."""

import functools
import logging
import sys
from typing import Any

from feedline.devices.adapter import Adapter
from feedline.extras import require_extra


def as_device(device: Any) -> Any:
    """Checks a user's device. Returns a JAX device or sharding as it is, and torch's by name."""
    if (jax := sys.modules.get("jax")) and isinstance(device, jax.Device | jax.sharding.Sharding):
        return device
    if type(device) not in (str, int) and type(device).__module__ != "torch":
        raise TypeError(
            f"device must be a torch device, its name, or a JAX device or sharding, not {device!r}"
        )
    require_extra("torch")
    from feedline.devices.torch import device_name

    return device_name(device)


def default_device() -> str:
    require_extra("torch")
    import torch

    if torch.cuda.device_count():  # unlike is_available(), it does not start CUDA
        return "cuda"
    logging.getLogger("feedline").warning("map_on_gpu: there is no CUDA device, so it uses the CPU")
    return "cpu"


@functools.lru_cache(maxsize=64)
def adapter_kind(device: Any) -> type[Adapter]:
    """The adapter class for `device`, which is a result of `as_device`."""
    if not isinstance(device, str):
        from feedline.devices.jax import JaxAdapter

        return JaxAdapter
    require_extra("torch")
    from feedline.devices.cuda import CudaAdapter
    from feedline.devices.torch import MpsAdapter, TorchAdapter

    return {"cuda": CudaAdapter, "mps": MpsAdapter}.get(device.partition(":")[0], TorchAdapter)


@functools.lru_cache(maxsize=64)
def adapter_for(device: Any) -> Adapter:
    """The shared adapter for `device`, which is a result of `Adapter.current`.

    Making an adapter may start its device.
    """
    return adapter_kind(device)(device)
