"""The loaders that `feedline.huggingface.Trainer` reads, and the inputs that they make."""

from collections.abc import Generator, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from accelerate.utils import find_batch_size, recursively_apply

from feedline.dataset import Dataset
from feedline.engine.execute.epochs import warn_user
from feedline.engine.plan.tree import is_per_rank
from feedline.errors import StateError
from feedline.trainers.accelerate import Loader, place_of
from feedline.trainers.reader import Reader


class Filler(dict[str, Any]):
    """A batch of one row that counts for nothing, used when all of a rank's rows are masked."""


class TrainingLoader:
    """The model's inputs for training.

    The Trainer reads no further than the step that it saves, so each batch taken has been used.
    """

    def __init__(self, reader: Reader, columns: set[str] | None) -> None:
        self._reader = reader
        self._columns = columns
        self._is_loaded = self._is_training_next = False

    def __iter__(self) -> Iterator[Any]:
        # The Trainer calls `set_epoch` right before each of its passes. Any other is a callback's.
        is_training, self._is_training_next = self._is_training_next, False
        elements = self._reader if is_training else self._reader.peek()
        return (inputs_of(element, self._columns) for element in elements)

    def __len__(self) -> int:
        return self._reader.length()

    def set_epoch(self, epoch: int) -> None:
        reader = self._reader
        if not reader.has_length:  # then the Trainer counts its epochs from 0 again after a resume
            epoch = reader.epoch + reader.has_ended
        if epoch != reader.epoch:
            if self._is_loaded:
                warn_user(
                    f"the checkpoint's position in epoch {reader.epoch} is discarded: the Trainer "
                    f"goes on in epoch {epoch}, which it works out from the step. Resume with the "
                    "gradient_accumulation_steps that the checkpoint was made with."
                )
            reader.start(epoch, reader.taken)
        self._is_loaded, self._is_training_next = False, True

    def state(self, epochs_trained: float) -> dict[str, Any]:
        reader = self._reader
        is_over = reader.has_ended or (reader.has_length and epochs_trained == reader.epoch + 1)
        return reader.state(reader.taken, is_over)

    def progress(self, all_ranks: bool) -> dict[str, dict[str, float]]:
        return self._reader.progress(self._reader.taken, all_ranks)

    def load(self, state: Any, allow_changes: bool) -> None:
        resizing = self._reader.load(state, allow_changes, "feedline.huggingface.Trainer")
        if resizing and (resizing.has_other_batch_size or self._reader.epoch):
            raise StateError(
                f"cannot resume train_dataset with its new length, {resizing.length} batches: the "
                "Trainer works out its place in the epoch from the step and the length, so it "
                "would repeat or miss batches. Keep the batch size and the counts. A run that may "
                "need to change them should use an endless dataset, and end it with max_steps."
            )
        self._is_loaded = True


class EvaluationLoader(Loader):
    """The model's inputs for an evaluation, and the gathering of its results.

    Masked rows are left out, so the ranks' batches may differ in size.
    """

    _is_evaluation = True

    def __init__(
        self, accelerator: Any, dataset: Dataset, what: str, columns: set[str] | None
    ) -> None:
        super().__init__(accelerator, dataset, what)
        place = place_of(accelerator)
        if place.world_size > 1 and not is_per_rank(self._reader.plan):
            raise ValueError(
                f"the ranks may get different numbers of batches from {what}, and the Trainer "
                'would hang. Split it only with sharded_batch or from_lanes, with remainder="pad"'
            )
        self._columns = columns
        # Of the processes that share a batch, only the first one's results count.
        sharing = accelerator.num_processes // place.world_size
        self._is_first = not accelerator.process_index % sharing
        self._rows = self._records = 0

    def __iter__(self) -> Generator[Any, None, None]:
        self.set_epoch(0)
        self._records = 0
        for element in super().__iter__():
            inputs = inputs_of(element, self._columns)
            counts = self._is_first and not isinstance(inputs, Filler)
            self._rows = _rows_in(inputs) if counts else 0
            self._records += self._rows
            yield inputs

    def for_each_row(self, loss: Any) -> Any:
        return _BatchLoss(loss, self._rows)

    def gather(self, results: Any) -> Any:
        """All the ranks' rows of each tensor, in the dataset's order."""
        return recursively_apply(self._gather_rows, results)

    def records_in_all(self) -> int:
        return sum(self._of_each_rank(self._records))

    def _gather_rows(self, tensor: Any) -> Any:
        tensor = torch.atleast_1d(tensor)[: None if self._rows else 0]
        if self._accelerator.num_processes == 1:
            return tensor
        counts = self._of_each_rank(len(tensor))
        padded = tensor.new_zeros((max(1, *counts), *tensor.shape[1:]))
        padded[: len(tensor)] = tensor
        parts = self._accelerator.gather(padded).split(len(padded))
        return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])

    def _of_each_rank(self, number: int) -> list[int]:
        own = torch.tensor([number], device=self._accelerator.device)
        return list(self._accelerator.gather(own).tolist())


class _BatchLoss(NamedTuple):
    """A batch's loss, whose `repeat` uses the batch's real number of rows.

    The Trainer repeats a loss by its own batch size, which is unrelated to the dataset's.
    """

    loss: Any
    rows: int

    def repeat(self, _: int) -> Any:
        return self.loss.repeat(self.rows)


def inputs_of(element: Any, columns: set[str] | None) -> dict[str, Any]:
    """The model's arguments, with the labels named as the Trainer's default collator names them."""
    mask = _mask_of(element)
    batch = element if mask is None else element[0]
    if not isinstance(batch, Mapping):
        raise TypeError(
            "the Trainer needs each batch to be a dict of the model's inputs, or (dict, mask), not "
            f"a {type(batch).__name__}. Make one with map()"
        )
    inputs = {
        "labels" if name in ("label", "label_ids") else name: value
        for name, value in batch.items()
        if columns is None or name in columns
    }
    if not inputs:
        raise ValueError(f"the model takes none of the batch's keys, {sorted(batch)}")
    if mask is None or mask.all():
        return inputs
    rows = mask.nonzero()[:, 0].tolist()
    kept = {name: _take(value, rows or [0], len(mask)) for name, value in inputs.items()}
    return kept if rows else Filler(kept)


def _take(value: Any, rows: list[int], size: int) -> Any:
    if isinstance(value, Mapping):
        return {name: _take(each, rows, size) for name, each in value.items()}
    if isinstance(value, list) and len(value) == size:  # of strings
        return [value[row] for row in rows]
    return value[rows] if isinstance(value, torch.Tensor) and value.shape[:1] == (size,) else value


def _rows_in(inputs: dict[str, Any]) -> int:
    return int(find_batch_size([v for v in inputs.values() if isinstance(v, torch.Tensor)]))


def _mask_of(element: Any) -> Any:
    """The mask of `sharded_batch`'s `(batch, mask)`, or None for any other element."""
    mask = element[1] if type(element) is tuple and len(element) == 2 else None
    is_mask = isinstance(mask, torch.Tensor) and mask.dtype == torch.bool and mask.ndim == 1
    return mask if is_mask else None
