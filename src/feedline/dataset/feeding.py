"""The methods that hand elements to PyTorch and JAX."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from feedline.dataset.arguments import as_buffer_size
from feedline.dataset.base import DatasetBase, wrap
from feedline.devices import as_device, default_device
from feedline.engine.plan.node import label_of
from feedline.extras import require_extra
from feedline.ops.device import DeviceMap, ToDevice, ahead_of_consumer
from feedline.runtime.cores import AUTOTUNE
from feedline.spec.arguments import checking, function

if TYPE_CHECKING:
    from feedline.dataset import Dataset
    from feedline.torch import TorchDataset

_BUFFER_SIZE = 2


class Feeding(DatasetBase):
    def to_torch(self) -> TorchDataset:
        """A `torch.utils.data.IterableDataset` of these elements as tensors, which are no copies.

        Strings become lists, sparse values torch's, and ragged ones a namedtuple `(values,
        row_splits)`. It works alone, in `DataLoader(batch_size=None)` with any `num_workers`, and
        in torchdata's `StatefulDataLoader`.
        """
        require_extra("torch")
        from feedline.torch import TorchDataset

        return TorchDataset(wrap(self._plan))

    def prefetch_to_device(
        self, device: Any, buffer_size: int | None = _BUFFER_SIZE, name: str | None = None
    ) -> Dataset:
        """Puts the elements on a device, `buffer_size` ahead of time. Strings stay on the host.

        Args:
            device: torch's, or its name; then leaves are as in `to_torch`. `"cuda"` is the current
                device when an iteration starts. Or a JAX device or sharding. Across hosts, each
                rank's batch becomes its part of a global array. An integer that JAX would truncate
                fails its element.

        Raises:
            ValueError: Hosts that hold the same rows of a sharding would read different data.
        """
        with checking(label_of("prefetch_to_device", name)):
            size = as_buffer_size(buffer_size)
            count = _BUFFER_SIZE if size == AUTOTUNE else size
            return wrap(ToDevice.of(self._plan, as_device(device), count, name))

    def map_on_gpu(
        self, fn: Callable[..., Any], device: Any = None, name: str | None = None
    ) -> Dataset:
        """`prefetch_to_device`, then `map` on a side stream of that device, then `prefetch`.

        Args:
            device: By default the current CUDA device; if there is none, the CPU, with a warning.
        """
        with checking(label_of("map_on_gpu", name)):
            call = function(fn, "fn")
            place = as_device(default_device() if device is None else device)
            source = wrap(self._plan).prefetch_to_device(place, name=name)._plan
            mapped = DeviceMap(source, None, call, device=place, name=name)
            return wrap(ahead_of_consumer(mapped, _BUFFER_SIZE, name))
