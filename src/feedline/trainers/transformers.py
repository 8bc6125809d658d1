"""transformers' Trainer for feedline's datasets."""

import json
import os
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR
from transformers.utils.versions import require_version

from feedline.dataset import Dataset
from feedline.errors import StateError
from feedline.spec.arguments import flag
from feedline.trainers.accelerate import place_of
from feedline.trainers.reader import Reader, warn_of_missing_position
from feedline.trainers.transformers_loaders import EvaluationLoader, Filler, TrainingLoader

_STATE_FILE = "feedline_state.json"
_IGNORED_LABEL = -100

# Earlier versions carry an epoch's last gradients into the next, and no checkpoint holds them.
require_version("transformers>=5.27.1", "feedline.huggingface.Trainer needs it")


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """transformers' `Trainer`, whose `train_dataset` and `eval_dataset` may be batched `Dataset`s.

    A batch is a dict of the model's inputs, or `(dict, mask)`, whose masked rows are left out. Each
    checkpoint holds the position, and `resume_from_checkpoint` goes straight to it. On several
    ranks, the datasets must be split between them with `sharded_batch` or `from_lanes`.

    Args:
        allow_changes: Whether a resume accepts a changed `train_dataset`, such as other weights in
            a `mix`; see `Iterator.load_state_dict`. The other arguments are transformers'.
    """

    _feedline_loader: TrainingLoader | None = None

    def __init__(self, *args: Any, allow_changes: bool = False, **kwargs: Any) -> None:
        self._allow_changes = flag(allow_changes, "allow_changes")
        super().__init__(*args, **kwargs)

    def progress(self, all_ranks: bool = False) -> dict[str, dict[str, float]]:
        """`Iterator.progress` after the batches that have been trained on.

        Args:
            all_ranks: Whether to give the whole job's figures, and not this rank's part of them.
                Every rank must then call this.
        """
        if self._feedline_loader is None:
            raise RuntimeError(
                "the Trainer has not trained on a feedline dataset, so it has no progress. Call "
                "progress() from a callback, or after train()"
            )
        return self._feedline_loader.progress(flag(all_ranks, "all_ranks"))

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, Dataset):
            return super().get_train_dataloader()
        reader = Reader(self.train_dataset, place_of(self.accelerator), "train_dataset")
        return TrainingLoader(reader, self._columns())

    def set_initial_training_values(self, args: Any, dataloader: Any, *more: Any) -> Any:
        # This is the loader that is trained on. Callbacks may make others.
        self._feedline_loader = dataloader if isinstance(dataloader, TrainingLoader) else None
        return super().set_initial_training_values(args, dataloader, *more)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if not isinstance(dataloader, TrainingLoader):
            return super().get_resumed_dataloader(dataloader, num_batches)
        return dataloader  # which has been given its position

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        dataset = self.eval_dataset[dataset] if isinstance(dataset, str) else dataset
        if not isinstance(dataset, Dataset):
            return super().get_eval_dataloader(eval_dataset)
        return EvaluationLoader(self.accelerator, dataset, "eval_dataset", self._columns())

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not isinstance(test_dataset, Dataset):
            return super().get_test_dataloader(test_dataset)
        return EvaluationLoader(self.accelerator, test_dataset, "test_dataset", self._columns())

    def training_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(inputs, Filler):
            return super().training_step(model, inputs, *args, **kwargs)
        # The step must run, since the other ranks wait for this one's gradients.
        compute_loss = self.compute_loss
        with _replaced(self, "compute_loss", lambda *a, **k: compute_loss(*a, **k) * 0):
            return super().training_step(model, inputs, *args, **kwargs)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(dataloader, EvaluationLoader):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        prediction_step = self.prediction_step

        def step(*args: Any, **kwargs: Any) -> Any:
            loss, *others = prediction_step(*args, **kwargs)
            return None if loss is None else dataloader.for_each_row(loss), *others

        self.gather_function = dataloader.gather  # the loop restores the default at its end
        # Each rank's loss is weighted by its rows here, so it must be the mean of its own tokens.
        own_mean = _replaced(self.args, "average_tokens_across_devices", False)
        with own_mean, _replaced(self, "prediction_step", step):
            output = super().evaluation_loop(dataloader, *args, **kwargs)
        return output._replace(num_samples=dataloader.records_in_all())

    def _get_num_items_in_batch(self, batch_samples: list[Any], device: Any) -> Any:
        def without_labels(batch: Any) -> Any:
            names = batch.keys() & {"labels", "shift_labels"}
            return {name: torch.full_like(batch[name], _IGNORED_LABEL) for name in names}

        counted = [without_labels(b) if isinstance(b, Filler) else b for b in batch_samples]
        return super()._get_num_items_in_batch(counted, device)

    def _save_checkpoint(self, model: Any, trial: Any, *args: Any, **kwargs: Any) -> None:
        if self._feedline_loader is not None:
            state = self._feedline_loader.state(self.state.epoch or 0)
            if self.args.should_save:
                # The position is written first, so that an otherwise whole checkpoint has it.
                name = f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}"
                folder = os.path.join(self._get_output_dir(trial=trial), name)
                os.makedirs(folder, exist_ok=True)
                with open(os.path.join(folder, _STATE_FILE), "w", encoding="utf-8") as file:
                    json.dump(state, file)
        super()._save_checkpoint(model, trial, *args, **kwargs)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint is None or self._feedline_loader is None or self.args.ignore_data_skip:
            return
        path = os.path.join(checkpoint, _STATE_FILE)
        try:
            with open(path, encoding="utf-8") as file:
                state = json.load(file)
        except FileNotFoundError:
            warn_of_missing_position("train_dataset")
        except ValueError as error:
            raise StateError(f"cannot resume: {path} is damaged: {error}") from None
        else:
            self._feedline_loader.load(state, self._allow_changes)

    def _columns(self) -> set[str] | None:
        """The keys of a batch that the model takes, or None for all."""
        own = self.data_collator is transformers.default_data_collator
        if not (own or type(self.data_collator) is transformers.DataCollatorWithPadding):
            raise ValueError(
                "data_collator would not be called, since a feedline dataset is batched already. "
                "Do its work in the dataset's map() or padded_batch(), and leave it out"
            )
        if not self.args.remove_unused_columns:
            return None
        self._set_signature_columns_if_needed()
        return set(self._signature_columns)


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Generator[None, None, None]:
    """Sets an attribute on the instance `owner` for the length of a `with` block.

    A method that is replaced this way is wrapped even if a subclass overrides it.
    """
    before = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        delattr(owner, name)
        if before is not None:
            setattr(owner, name, before)
