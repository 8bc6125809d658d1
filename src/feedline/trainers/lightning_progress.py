"""Reading Lightning's counters at a checkpoint, and setting them for an exact resume.

Lightning decides from the counters which epoch and batch come next. Left as they were saved, they
repeat an epoch that `limit_train_batches` has cut, skip the epoch after the last batch of a dataset
of unknown length, and drop the rest of an epoch that `max_steps` or `max_time` has interrupted.
"""

from typing import Any, NamedTuple

_BEGUN = ("ready", "started")
_STAGES = (*_BEGUN, "processed", "completed")


class Progress(NamedTuple):
    """The point at which training resumes, in batches.

    Attributes:
        in_epoch: How many batches of the epoch lie before that point.
        in_all: How many batches of the whole run lie before it.
    """

    in_epoch: int
    in_all: int


def batches_trained(trainer: Any) -> int:
    return int(trainer.fit_loop.epoch_loop.batch_progress.total.processed)


def current_epoch(trainer: Any) -> int:
    return int(trainer.fit_loop.epoch_progress.current.processed)


def epochs_started(trainer: Any) -> int:
    return int(trainer.fit_loop.epoch_progress.current.started)


def batches_in_epoch(trainer: Any) -> int:
    return int(trainer.fit_loop.epoch_loop.batch_progress.current.processed)


def has_finished_epoch(trainer: Any) -> bool:
    """Whether the epoch's last batch has been trained on."""
    batches = trainer.fit_loop.epoch_loop.batch_progress
    if batches.current.processed < batches.current.ready:
        return False
    return bool(batches.is_last_batch or batches.current.ready == trainer.num_training_batches)


def batches_since_step(trainer: Any) -> int:
    """How many batches have only added to the gradients, which no checkpoint holds."""
    if has_finished_epoch(trainer) or trainer.strategy.handles_gradient_accumulation:
        return 0
    return batches_in_epoch(trainer) % int(trainer.accumulate_grad_batches)


def set_counters(loop: dict[str, Any], epoch: int, progress: Progress) -> None:
    """Edits the fit loop's part of a checkpoint that Lightning has read but not yet restored."""
    epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
    saved = batches["current"]
    is_where_saved = progress.in_epoch == saved["ready"] == saved["processed"]
    # If the checkpoint was saved while a batch was ending, Lightning counts that batch's step only
    # when it resumes at the same place.
    if saved["completed"] < saved["processed"] and not progress.in_epoch:
        loop["epoch_loop.state_dict"]["_batches_that_stepped"] += 1
    for counters in (epochs["total"], epochs["current"]):
        counters.update(dict.fromkeys(_STAGES, epoch))
        if progress.in_epoch:
            counters.update(dict.fromkeys(_BEGUN, epoch + 1))
    if not (is_where_saved and progress.in_epoch):
        batches["total"].update(dict.fromkeys(_STAGES, progress.in_all))
        batches["current"].update(dict.fromkeys(_STAGES, progress.in_epoch))
        batches["is_last_batch"] = False
