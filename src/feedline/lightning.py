"""Exact resume inside Lightning. This module needs the extra `lightning`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from feedline.dataset import Dataset
from feedline.extras import require_extra
from feedline.spec.arguments import flag

require_extra("lightning")

from lightning.pytorch import LightningDataModule  # noqa: E402

from feedline.trainers.lightning_loaders import EvaluationLoader, TrainingLoader  # noqa: E402
from feedline.trainers.lightning_progress import set_counters  # noqa: E402
from feedline.trainers.ranks import Place  # noqa: E402
from feedline.trainers.reader import Reader, warn_of_missing_position  # noqa: E402

__all__ = ["DataModule"]

_Source: TypeAlias = Dataset | Callable[[int, int], Dataset]
_Sources: TypeAlias = _Source | Sequence[_Source] | Mapping[str, _Source]


class DataModule(LightningDataModule):  # type: ignore[misc]
    """Batched datasets for Lightning's `Trainer`, whose checkpoints then hold the position.

    Each argument is a dataset, or a function `(rank, world_size)` that returns one. The function is
    for ranks that Lightning starts itself, since they do not exist before `fit`. Batches are
    tensors, as from `Dataset.to_torch`.

    Args:
        train: A finite dataset is read once in each epoch; an endless one goes on where it was.
        val: The validation data. Like `test` and `predict`, it may be a list or a dict of several.
        allow_changes: Whether a resume accepts a changed `train`, such as other weights in a
            `mix`; see `Iterator.load_state_dict`.

    Raises:
        ValueError: A dataset is read on several ranks, but is not split between them.
    """

    _allow_changes = False  # for a pickle that lacks it

    def __init__(
        self,
        train: _Source | None = None,
        val: _Sources | None = None,
        test: _Sources | None = None,
        predict: _Sources | None = None,
        *,
        allow_changes: bool = False,
    ) -> None:
        super().__init__()
        self._allow_changes = flag(allow_changes, "allow_changes")
        self._sources: dict[str, Any] = {
            "train": train,
            "val": val,
            "test": test,
            "predict": predict,
        }
        self._training: TrainingLoader | None = None
        for stage, source in self._sources.items():
            hook = f"{stage}_dataloader"
            if source is not None:
                (_check if stage == "train" else partial(_for_each, _check))(source, stage)
            elif getattr(type(self), hook) is getattr(DataModule, hook):
                # Lightning runs each stage whose hook is overridden, so this one must not be.
                setattr(self, hook, partial(getattr(LightningDataModule, hook), self))

    def train_dataloader(self) -> Any:
        if not self._is_fitting():
            return self._plain(self._sources["train"])
        if not self._is_training() and self.trainer.ckpt_path:
            warn_of_missing_position("the DataModule's train")
        return self._training_loader()

    def val_dataloader(self) -> Any:
        return self._evaluation_loaders("val")

    def test_dataloader(self) -> Any:
        return self._evaluation_loaders("test")

    def predict_dataloader(self) -> Any:
        return self._evaluation_loaders("predict")

    def state_dict(self) -> dict[str, Any]:
        """What Lightning puts in its checkpoint. A subclass may add keys of its own."""
        if not (self._is_training() or self._is_fitting()):
            return {}
        return {"feedline": self._training_loader().position()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores the training position. Lightning calls this in `fit(ckpt_path=...)`."""
        if "feedline" not in state_dict or not self._is_fitting():
            return
        position = state_dict["feedline"]
        progress = self._training_loader().go_to(position, self._allow_changes)
        if loops := self.trainer._checkpoint_connector._loaded_checkpoint.get("loops"):
            set_counters(loops["fit_loop"], position["epoch"], progress)
        # FSDP and DeepSpeed restore so late that Lightning may hold a batch from before.
        self.trainer.fit_loop._combined_loader = None

    def progress(self, all_ranks: bool = False) -> dict[str, dict[str, float]]:
        """`Iterator.progress` after the batches that have been trained on.

        Args:
            all_ranks: Whether to give the whole job's figures, and not this rank's part of them.
                Every rank must then call this.
        """
        if not (self._is_training() or self._is_fitting()):
            raise RuntimeError(
                "the DataModule has not been trained on in this process, so it has no progress. "
                "Call progress() from a hook or a callback during fit"
            )
        return self._training_loader().drawn(flag(all_ranks, "all_ranks"))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_training": None}

    def _is_fitting(self) -> bool:
        is_in_fit = self.trainer is not None and self.trainer.state.fn == "fit"
        return is_in_fit and self._sources["train"] is not None

    def _is_training(self) -> bool:
        return self._training is not None and self._training.trainer is self.trainer

    def _training_loader(self) -> TrainingLoader:
        if self._training is None or not self._is_training():
            reader = self._reader(self._sources["train"], "train")
            self._training = TrainingLoader(reader, self.trainer)
        return self._training

    def _evaluation_loaders(self, stage: str) -> Any:
        def loader(source: _Source, what: str) -> Any:
            if self.trainer is None:
                return self._plain(source)
            return EvaluationLoader(self._reader(source, what))

        return _for_each(loader, self._sources[stage], stage)

    def _plain(self, source: _Source) -> Any:
        """A loader for a look at the data with no Trainer at work, such as for its `len()`."""
        return self._dataset(source).to_torch()

    def _reader(self, source: _Source, stage: str) -> Reader:
        return Reader(self._dataset(source), self._place(), f"the DataModule's {stage}")

    def _dataset(self, source: _Source) -> Dataset:
        return source if isinstance(source, Dataset) else source(*self._place())

    def _place(self) -> Place:
        # With tensor parallelism, the sampler's rank and replicas differ from the process's own
        # rank and the number of processes.
        given = (self.trainer and self.trainer.distributed_sampler_kwargs) or {}
        return Place(given.get("rank", 0), given.get("num_replicas", 1))


def _for_each(make: Callable[[Any, str], Any], sources: Any, stage: str) -> Any:
    if isinstance(sources, Mapping):
        return {key: make(source, f"{stage}[{key!r}]") for key, source in sources.items()}
    if isinstance(sources, list | tuple):
        return [make(source, f"{stage}[{at}]") for at, source in enumerate(sources)]
    return make(sources, stage)


def _check(source: Any, stage: str) -> None:
    if not (isinstance(source, Dataset) or callable(source)):
        raise TypeError(
            f"DataModule: {stage} must be a batched feedline Dataset, or a function of the rank "
            f"and the world size that returns one, not {type(source).__name__}"
        )
