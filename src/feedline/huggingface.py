"""Exact resume inside Accelerate and transformers' Trainer, with the extra `huggingface`."""

from typing import TYPE_CHECKING, Any

from feedline._moved import publish
from feedline.dataset import Dataset
from feedline.extras import require_extra

require_extra("accelerate", "huggingface")

from feedline.trainers.accelerate import Loader  # noqa: E402

if TYPE_CHECKING:
    from feedline.trainers.transformers import Trainer

__all__ = ["Loader", "Trainer", "prepare"]

publish(__name__, ["Loader"])


def prepare(accelerator: Any, dataset: Dataset, *, allow_changes: bool = False) -> Loader:
    """A loader of a batched dataset, in place of `accelerator.prepare(DataLoader(...))`.

    `accelerator.save_state` and `load_state` then save and load the loader's position. So call
    `prepare` before `load_state`, and for the same datasets in each run.

    Args:
        allow_changes: Whether `load_state` accepts a changed pipeline, such as other weights in a
            `mix`; see `Iterator.load_state_dict`.

    Raises:
        ValueError: There are several ranks, and the dataset is not split between them.
    """
    loader = Loader(accelerator, dataset, allow_changes=allow_changes)
    accelerator.register_for_checkpointing(loader)
    return loader


def __getattr__(name: str) -> Any:
    if name != "Trainer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_extra("transformers", "huggingface")  # which `prepare` does without
    from feedline.trainers.transformers import Trainer

    globals()[name] = Trainer
    publish(__name__, [name])
    return Trainer
