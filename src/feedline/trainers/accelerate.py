"""A loader for a training loop that is written with Accelerate."""

from collections.abc import Generator, Mapping
from typing import Any, NoReturn

from accelerate.utils import send_to_device

from feedline.dataset import Dataset
from feedline.engine.execute.epochs import (
    warn_of_discarded_state,
    warn_of_unfinished_pass,
    warn_user,
)
from feedline.engine.plan.tree import is_per_rank
from feedline.spec.arguments import flag, integer
from feedline.trainers.ranks import Place
from feedline.trainers.reader import Reader

_END: Any = object()


class Loader:
    """The loader that `prepare` returns. Each `for` over it is the next epoch, on the device.

    Batches are tensors. The loader reads one batch ahead, so that Accelerate knows an epoch's last
    batch, and steps the optimizer there even if the accumulation is not full.
    """

    # A subclass for evaluation sets this, and each pass then warns of records that were dropped.
    _is_evaluation = False

    def __init__(
        self,
        accelerator: Any,
        dataset: Dataset,
        _what: str = "the dataset",
        *,
        allow_changes: bool = False,
    ) -> None:
        self._allow_changes = flag(allow_changes, "allow_changes")
        self.end_of_dataloader = False  # Accelerate reads this, and `remainder`
        self._accelerator = accelerator
        self._reader = Reader(dataset, place_of(accelerator), _what)
        self._used = 0
        self._has_begun = False  # whether a pass has read from this epoch
        self._is_in_loop = self._is_resumed = self._is_saved_since_left = False
        self._loaded: Mapping[str, Any] | None = None  # a state that no pass has used yet

    @property
    def epoch(self) -> int:
        """The epoch that a state resumes in. It moves on at a pass's end, and at `set_epoch`."""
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
        self._is_saved_since_left = self._has_begun and not self._is_in_loop
        if self._loaded and not self._reader.is_changed:
            return dict(self._loaded)
        return self._reader.state(self._used, at_next_epoch=False)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass resume from `state`."""
        if self._reader.load(state, self._allow_changes, "feedline.huggingface.prepare"):
            state = {**state, "ended": False}  # the epoch may have become longer
        self._used, self._has_begun, self._loaded = 0, False, state

    def progress(self, all_ranks: bool = False) -> dict[str, dict[str, float]]:
        """`Iterator.progress` after the batches that the loop has been given.

        Args:
            all_ranks: Whether to give the whole job's figures, and not this rank's part of them.
                Every rank must then call this.
        """
        return self._reader.progress(self._used, flag(all_ranks, "all_ranks"))

    def __len__(self) -> int:
        return self._reader.length()

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Generator[Any, None, None]:
        reader, gradients = self._reader, self._accelerator.gradient_state
        if self._has_begun:
            self._warn_of_pass_left()
            self._start(self.epoch + 1)
        self._is_resumed, self._is_saved_since_left = self._loaded is not None, False
        self._has_begun, self._loaded, self.end_of_dataloader = True, None, False
        gradients._add_dataloader(self)
        try:
            self._is_in_loop = True
            following = self._next()
            while following is not _END:
                batch, taken = following, reader.taken
                try:
                    following = self._next()
                except Exception:
                    self._used = taken
                    yield batch  # the batch before the error comes first
                    raise
                self._used, self.end_of_dataloader = taken, following is _END
                yield batch
        finally:
            self._is_in_loop = False
            gradients._remove_dataloader(self)
        if self._is_evaluation:
            reader.warn_if_records_are_dropped()
        self._start(self.epoch + 1)

    @property
    def remainder(self) -> int:
        """How many rows of the last global batch `gather_for_metrics` keeps; 0 is all of them."""
        if (rows := self._reader.records_in_padded_batch()) is None:
            warn_user(
                "gather_for_metrics has kept the padding of from_lanes, so the metrics count some "
                "records twice: it can only cut off the end of the last batch, and these lanes "
                "are padded elsewhere too. Gather the results and the mask with "
                "accelerator.gather, and apply the mask."
            )
        return rows or 0

    @property
    def dataset(self) -> NoReturn:
        """Raises AttributeError, so that `skip_first_batches` cannot skip batches a second time."""
        raise AttributeError(
            "feedline's loader is no DataLoader, and has no dataset. It needs no "
            "skip_first_batches either: load_state puts it at the next batch"
        )

    def _warn_of_pass_left(self) -> None:
        """Warns, as the next epoch starts, if leaving the last pass early looks like a mistake."""
        if self._reader.is_endless or self.end_of_dataloader:
            return
        is_peek = self._used <= 1
        if self._is_saved_since_left:
            warn_user(
                f"this starts epoch {self.epoch + 1}, but the state that was saved after the break "
                f"resumes inside epoch {self.epoch}. Call set_epoch({self.epoch + 1}) before "
                "saving."
            )
        elif is_peek and self._is_resumed:
            warn_user(
                f"this starts epoch {self.epoch + 1}, and discards the rest of the loaded epoch, "
                "which was left after one batch. To look at a batch, read the dataset itself."
            )
        elif is_peek and is_per_rank(self._reader.plan):
            warn_of_unfinished_pass("Name the epoch with set_epoch(k)")

    def _next(self) -> Any:
        batch, accelerator = next(self._reader, _END), self._accelerator
        if batch is _END or not accelerator.device_placement:
            return batch
        return send_to_device(batch, accelerator.device, accelerator.non_blocking)

    def _start(self, epoch: int) -> None:
        self._reader.start(epoch, self._used)
        self._used, self._has_begun, self._loaded = self._reader.taken, False, None


def place_of(accelerator: Any) -> Place:
    """The part of the data that this process trains on.

    Processes that share a batch, for tensor or context parallelism, have neighbouring indices.
    """
    mesh = accelerator._prepare_device_mesh()
    sharing = 1
    for name in ("tp", "cp"):
        if mesh is not None and name in mesh.mesh_dim_names:
            sharing *= mesh[name].size()
    return Place(accelerator.process_index // sharing, accelerator.num_processes // sharing)
