"""Warning when a trainer reads `to_torch()` directly, which it cannot do exactly."""

import sys
import traceback
import warnings

_LIGHTNING = (
    "Lightning is reading a dataset from to_torch(). It reads ahead and does not restore the "
    "epoch, so a resume from its checkpoint would repeat or miss batches. Pass the dataset itself "
    "to feedline.lightning.DataModule"
)
_HUGGING_FACE = (
    "Accelerate or transformers' Trainer is reading a dataset from to_torch(). It reads ahead and "
    "restarts the epoch, so a resume would repeat or miss batches; and on several ranks it splits "
    "the data itself, so a dataset that is split already loses most of its records. Pass the "
    "dataset itself to feedline.huggingface.prepare or feedline.huggingface.Trainer"
)
# By the module that drives the loader. An evaluation is never resumed, so it needs no warning.
_WARNINGS = {
    "accelerate.data_loader": _HUGGING_FACE,
    "lightning.pytorch.loops.evaluation_loop": None,
    "lightning.pytorch.loops.fit_loop": _LIGHTNING,
    "pytorch_lightning.loops.evaluation_loop": None,
    "pytorch_lightning.loops.fit_loop": _LIGHTNING,
}
# A hook that Lightning calls may read a dataset in a loop of its own, which is exact.
_HOOK_CALLERS = ("lightning.pytorch.trainer.call", "pytorch_lightning.trainer.call")


def warn_if_trainer_is_reading() -> bool:
    """Returns whether it warned. Only the call stack shows who reads a dataset."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = frame.f_globals.get("__name__")
        if module in _WARNINGS or module in _HOOK_CALLERS:
            if message := _WARNINGS.get(module):
                warnings.warn(message, stacklevel=1)
            return bool(message)
    return False
