"""The loaders that `feedline.lightning.DataModule` gives to Lightning."""

from collections.abc import Generator, Mapping
from typing import Any

from feedline.dataset.callers import USERS_CODE, find_caller
from feedline.engine.state.history import MOST_AHEAD
from feedline.errors import StateError
from feedline.trainers import lightning_progress as counters
from feedline.trainers.lightning_progress import Progress
from feedline.trainers.reader import Reader


class EvaluationLoader:
    """A dataset's batches for evaluation. Each pass reads epoch 0, so that results compare."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def __iter__(self) -> Generator[Any, None, None]:
        reader = self._reader
        reader.restart()
        if reader.has_length:  # then Lightning never asks for the end
            reader.warn_if_records_are_dropped()
        yield from reader
        reader.warn_if_records_are_dropped()

    def __len__(self) -> int:
        return self._reader.length()


class TrainingLoader:
    """A dataset's batches for training, and their position.

    The position follows Lightning's counters, since Lightning takes batches before it needs them.
    """

    def __init__(self, reader: Reader, trainer: Any) -> None:
        self._reader = reader
        self.trainer = trainer
        # How many batches had been trained on when the reader's count began.
        self._before = counters.batches_trained(trainer)

    def __iter__(self) -> Generator[Any, None, None]:
        return self._reader.peek() if find_caller() == USERS_CODE else self._pass()

    def _pass(self) -> Generator[Any, None, None]:
        reader, used = self._reader, self._used()
        # The first batch may be asked for before Lightning has restored its counters.
        if (epoch := counters.current_epoch(self.trainer)) > reader.epoch:
            reader.start(epoch, used)
        else:
            reader.rewind(used)
        if not reader.taken:
            self._before += used
        yield from reader

    def __len__(self) -> int:
        return self._reader.length()

    def position(self) -> dict[str, Any]:
        trainer, reader, used = self.trainer, self._reader, self._used()
        is_over = counters.has_finished_epoch(trainer) or reader.has_ended_at(used)
        in_epoch = counters.batches_in_epoch(trainer)
        if counters.epochs_started(trainer) <= reader.epoch:  # the counters are the last epoch's
            is_over, in_epoch = False, 0
        elif trainer.validating:  # then the epoch's end is still to come, with its hooks
            is_over = False
        if (
            not is_over
            and (again := min(counters.batches_since_step(trainer), used, in_epoch)) < MOST_AHEAD
        ):
            used, in_epoch = used - again, in_epoch - again
        progress = Progress(0 if is_over else in_epoch, self._before + used)
        return {**reader.state(used, is_over), "progress": progress._asdict()}

    def drawn(self, all_ranks: bool) -> dict[str, dict[str, float]]:
        """What the mixtures have given for the batches that have been trained on."""
        return self._reader.progress(self._used(), all_ranks)

    def go_to(self, position: Mapping[str, Any], allow_changes: bool) -> Progress:
        resizing = self._reader.load(position, allow_changes, "the DataModule")
        progress = Progress(**position["progress"])
        if resizing and resizing.has_other_batch_size and progress.in_epoch:
            raise StateError(
                "cannot resume the DataModule's train with another batch size inside an epoch: "
                f"Lightning has counted {progress.in_epoch} batches of the old size, and would end "
                f"the epoch when it has counted {resizing.length}. Change the batch size at a "
                "checkpoint from the end of an epoch."
            )
        self._before = progress.in_all
        return progress

    # Lightning warns of a loader that lacks these two methods. But it does not load a loader's
    # state at the end of an epoch, so the position is kept in the DataModule's state instead.

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        pass

    def _used(self) -> int:
        return max(0, counters.batches_trained(self.trainer) - self._before)
