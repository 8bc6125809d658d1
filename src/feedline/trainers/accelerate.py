"""A loader for a training loop that is written with Accelerate."""

from collections.abc import Generator, Mapping
from typing import Any

import torch
from accelerate.utils import send_to_device

from feedline.dataset import Dataset
from feedline.engine.passes import warn_of_discarded_state, warn_of_unfinished_pass
from feedline.ops.sharded_batch import ShardedBatch
from feedline.spec.arguments import integer
from feedline.trainers.ranks import Place
from feedline.trainers.reader import Reader

_END: Any = object()


class Loader:
    """What `prepare` returns. Each `for` over it is the next epoch, in tensors on the device.

    It reads one batch ahead, so that Accelerate knows an epoch's last batch, and steps the
    optimizer there even if the accumulation is not full.
    """

    def __init__(self, accelerator: Any, dataset: Dataset, _what: str = "the dataset") -> None:
        self.end_of_dataloader = False  # like `remainder`, for Accelerate to read
        self._accelerator = accelerator
        self._reader = Reader(dataset, place_of(accelerator), _what)
        self._used = 0
        self._has_begun = False
        self._loaded: Mapping[str, Any] | None = None  # a state that no pass has used yet
        self._last_mask: Any = None
        self._remainder: int | None = None

    @property
    def epoch(self) -> int:
        """The epoch that is being read, or that the next pass will read. A state restores it."""
        return self._reader.epoch

    def set_epoch(self, epoch: int) -> None:
        """Names the next pass's epoch. If a state of that epoch was loaded, the pass resumes it."""
        epoch = integer(epoch, "epoch", 0)
        if self._has_begun or epoch != self.epoch:
            saved = self._loaded
            is_used_up = saved and saved["ended"] and epoch == self.epoch + 1
            if saved and not (is_used_up or self._reader.is_endless):
                warn_of_discarded_state(self.epoch, epoch)
            self._start(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches that the loop has been given. All ranks must call it."""
        return dict(self._loaded or self._reader.state(self._used, at_next_epoch=False))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass resume there."""
        self._reader.load(state)
        self._used, self._has_begun, self._loaded = 0, False, state

    def __len__(self) -> int:
        return self._reader.length()

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Generator[Any, None, None]:
        reader, gradients = self._reader, self._accelerator.gradient_state
        if self._has_begun:
            if reader.plan.is_per_rank() and not (reader.is_endless or self.end_of_dataloader):
                warn_of_unfinished_pass("Name the epoch with set_epoch(k)")
            self._start(self.epoch + 1)
        self._has_begun, self._loaded, self._remainder = True, None, None
        self.end_of_dataloader = False
        gradients._add_dataloader(self)
        try:
            following = self._next()
            while following is not _END:
                batch, following = following, self._next()
                self._used = reader.taken - (following is not _END)
                self.end_of_dataloader = following is _END
                self._last_mask = mask_of(batch)
                yield batch
        finally:
            gradients._remove_dataloader(self)
        self._note_end()
        self._start(self.epoch + 1)

    @property
    def remainder(self) -> int:
        """How many rows of the last global batch `gather_for_metrics` keeps; 0 is all of them."""
        if not self.end_of_dataloader or self._last_mask is None or not self._is_padded():
            return 0
        if self._remainder is None:  # asked for by all ranks, and only if they gather
            mask = self._accelerator.gather(self._last_mask.to(self._accelerator.device))
            self._remainder = int(mask.nonzero().max()) + 1 if mask.any() else 0
        return self._remainder

    def _is_padded(self) -> bool:
        return any(
            isinstance(node, ShardedBatch) and node.pads for node in self._reader.plan.walk()
        )

    def _next(self) -> Any:
        batch, accelerator = next(self._reader, _END), self._accelerator
        if batch is _END or not accelerator.device_placement:
            return batch
        return send_to_device(batch, accelerator.device, accelerator.non_blocking)

    def _note_end(self) -> None:
        pass

    def _start(self, epoch: int) -> None:
        self._reader.start(epoch, self._used)
        self._used, self._has_begun, self._loaded = self._reader.taken, False, None


def place_of(accelerator: Any) -> Place:
    """Processes that share a batch, for tensor or context parallelism, are next to each other."""
    mesh = accelerator._prepare_device_mesh()
    sharing = 1
    for name in ("tp", "cp"):
        if mesh is not None and name in mesh.mesh_dim_names:
            sharing *= mesh[name].size()
    return Place(accelerator.process_index // sharing, accelerator.num_processes // sharing)


def mask_of(element: Any) -> Any:
    """The mask of `sharded_batch`'s `(batch, mask)`, or None for any other element."""
    mask = element[1] if type(element) is tuple and len(element) == 2 else None
    is_mask = isinstance(mask, torch.Tensor) and mask.dtype == torch.bool and mask.ndim == 1
    return mask if is_mask else None
