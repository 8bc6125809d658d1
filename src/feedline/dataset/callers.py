"""Finding the trainer that reads a dataset, and warning if it does so without an adapter.

Only the call stack shows it: a trainer hands a dataset nothing by which it could be known.
"""

import sys
import warnings
from types import FrameType

USERS_CODE = "a hook, or a function in another pipeline"
_LIGHTNING_TRAINING = "Lightning's training loop"
_LIGHTNING_EVALUATION = "Lightning's evaluation loop"
_ACCELERATE = "Accelerate's loader"
_LIGHTNING_PACKAGES = ("lightning.pytorch", "pytorch_lightning")

# The nearest of these modules on the stack decides.
_CALLERS = {
    "accelerate.data_loader": _ACCELERATE,
    **{f"{name}.loops.fit_loop": _LIGHTNING_TRAINING for name in _LIGHTNING_PACKAGES},
    **{f"{name}.loops.evaluation_loop": _LIGHTNING_EVALUATION for name in _LIGHTNING_PACKAGES},
    **{f"{name}.trainer.call": USERS_CODE for name in _LIGHTNING_PACKAGES},
    "feedline.engine.execute.calls": USERS_CODE,
}
# An evaluation is never resumed, so it needs no warning.
_WARNINGS = {
    _LIGHTNING_TRAINING: (
        "Lightning is training on a feedline dataset directly. It reads ahead and does not restore "
        "the epoch, so a resume from its checkpoint would repeat or miss batches. Give it "
        "feedline.lightning.DataModule(train=dataset), without to_torch()"
    ),
    _ACCELERATE: (
        "Accelerate or transformers' Trainer is reading a dataset from to_torch(). It reads ahead "
        "and restarts the epoch, so a resume would repeat or miss batches; and on several ranks it "
        "splits the data itself, so a dataset that is split already loses most of its records. Use "
        "feedline.huggingface.prepare or feedline.huggingface.Trainer, without to_torch()"
    ),
}


def find_caller() -> str | None:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") not in _CALLERS:
        frame = frame.f_back
    return _CALLERS[frame.f_globals["__name__"]] if frame else None


def is_trainer_reading() -> bool:
    return find_caller() not in (None, USERS_CODE)


def warn_if_trainer_is_reading() -> None:
    if (caller := find_caller()) in _WARNINGS:
        warnings.warn(_WARNINGS[caller], stacklevel=1)


def warn_if_lightning_is_iterating(caller: FrameType | None) -> None:
    """Warns only if Lightning itself iterates the `Dataset`; the user's hooks may well do so."""
    if caller and str(caller.f_globals.get("__name__")).startswith(_LIGHTNING_PACKAGES):
        warn_if_trainer_is_reading()
