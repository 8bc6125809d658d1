"""The reader that all the trainers' loaders share, and its state."""

import warnings
from collections.abc import Generator, Mapping
from typing import Any, Self

import torch

from feedline.dataset import Dataset
from feedline.dataset.base import plan_of
from feedline.dataset.iterator import Iterator
from feedline.devices.torch import ToTensors
from feedline.engine.execute.iteration import Iteration
from feedline.engine.execute.transform import OneToOne
from feedline.engine.plan.node import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Plan
from feedline.engine.plan.tree import cardinality_of, is_per_rank
from feedline.engine.state.layout import require_version
from feedline.errors import StateError
from feedline.ops.ranks.sharded_batch import ShardedBatch
from feedline.trainers.ranks import Place, has_position_of_its_own, require_split

_VERSION = 1
_KEYS = {"version", "epoch", "ended", "iterators"}


class Reader:
    """Gives a trainer a dataset's batches as tensors, epoch after epoch, with their position.

    A finite dataset is read once in each epoch; an endless one goes on from epoch to epoch. A
    trainer may read ahead, so several methods take `used`: how many of the batches counted in
    `taken` it has trained on.
    """

    epoch: int

    def __init__(self, dataset: Dataset, place: Place, what: str) -> None:
        self.plan = plan_of(dataset, what)
        require_split(self.plan, place, what)
        self.is_endless = _is_endless(self.plan)
        self.has_length = cardinality_of(self.plan) >= 0
        self._dataset, self._place, self._what = dataset, place, what
        self._send = ToTensors().send
        self._open(0)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return self._send(next(self._iterator))

    @property
    def taken(self) -> int:
        """How many batches have come since a finite dataset's `start`, a `load` or a `rewind`."""
        return self._stream.elements_taken()

    @property
    def has_ended(self) -> bool:
        """Whether `next()` has found the end of the epoch."""
        return self._stream.has_ended

    def has_ended_at(self, used: int) -> bool:
        return self._stream.has_ended_at(used)

    def length(self) -> int:
        """The number of batches. If that is unknown or endless, TypeError, as trainers expect."""
        return len(self._dataset)

    def start(self, epoch: int, used: int) -> None:
        if self.is_endless and not self.has_ended:
            self.epoch = epoch
            self.rewind(used)
        else:
            self._open(epoch)

    def restart(self) -> None:
        self._open(0)

    def rewind(self, used: int) -> None:
        """Makes the batches that were read ahead come again."""
        if used < self.taken:
            self._iterator.load_state_dict(self._iterator.state_dict(used))

    def state(self, used: int, at_next_epoch: bool) -> dict[str, Any]:
        """The state of all the ranks. Every rank must call this.

        A pipeline that cannot be saved only warns, so that the model's checkpoint is not lost.
        """
        epoch = self.epoch + at_next_epoch
        try:
            if at_next_epoch and (self.has_ended or not self.is_endless):
                own = self._dataset.iterator(epoch).state_dict()
            else:
                own = self._iterator.state_dict(used)
        except StateError as error:
            warnings.warn(
                f"this checkpoint has no position for {self._what}: {error}", stacklevel=1
            )
            own = None
        ended = self.has_ended_at(used) and not at_next_epoch
        return {"version": _VERSION, "epoch": epoch, "ended": ended, "iterators": self._of_all(own)}

    def load(self, state: Any) -> None:
        if not isinstance(state, Mapping) or not state.keys() >= _KEYS:
            raise StateError(
                f"cannot resume {self._what}: the checkpoint holds a {type(state).__name__} that "
                "is no state of a trainer's loader."
            )
        require_version(state, _VERSION)
        iterator = Iterator(stream := Iteration(self.plan, state["epoch"]))
        if (own := self._own(state["iterators"])) is None:
            warn_of_missing_position(self._what)
        else:
            iterator.load_state_dict(own)
        self._stream, self._iterator, self.epoch = stream, iterator, state["epoch"]

    def warn_if_records_are_dropped(self) -> None:
        """Warns if `sharded_batch` drops the last records, which an evaluation should count.

        For a dataset of unknown length, that shows only once its end has been read.
        """
        if (split := _last_split(self.plan)) and not split.pads and self._remainder(split):
            warnings.warn(
                f"sharded_batch leaves the last records of {self._what} out of this evaluation, "
                'since they do not fill a global batch. Pass it remainder="pad"',
                stacklevel=1,
            )

    def records_in_padded_batch(self) -> int:
        """Once the end is found, how many rows of the last global batch are real; 0 if all are."""
        return self._remainder(split) if (split := _last_split(self.plan)) and split.pads else 0

    def peek(self) -> Generator[Any, None, None]:
        """Yields the current epoch from its start, without moving the training position."""
        yield from map(self._send, self._dataset.iterator(self.epoch))

    def _remainder(self, split: ShardedBatch) -> int:
        count = cardinality_of(split.source)
        return count % split.size if count >= 0 else self._stream.status.remainder

    def _open(self, epoch: int) -> None:
        self._stream = Iteration(self.plan, epoch)
        self._iterator = Iterator(self._stream)
        self.epoch = epoch

    def _of_all(self, own: Any) -> list[Any]:
        """Gathers the processes' states: one for each, or a single one that suits them all."""
        if self._place.world_size == 1 or not has_position_of_its_own(self.plan):
            return [own]
        states = [None] * torch.distributed.get_world_size()
        torch.distributed.all_gather_object(states, own)
        return [own] if all(state == own for state in states) else states

    def _own(self, states: list[Any]) -> Any:
        is_alone = self._place.world_size == 1
        if len(states) == 1 and (is_alone or is_per_rank(self.plan) or states == [None]):
            return states[0]
        processes = 1 if is_alone else torch.distributed.get_world_size()
        if len(states) != processes:
            raise StateError(
                f"cannot resume {self._what} on {processes} process(es): it was saved by "
                f"{len(states)}, each with its own position. Resume on as many. A dataset that "
                "only sharded_batch splits can resume on any number."
            )
        return states[torch.distributed.get_rank()]


def warn_of_missing_position(what: str) -> None:
    warnings.warn(
        f"the checkpoint has no position for {what}, so this resume is not exact: the data starts "
        "again at the beginning of an epoch",
        stacklevel=1,
    )


def _is_endless(plan: Plan) -> bool:
    """Whether the plan never ends, as is assumed of a `filter` or the like on an endless input."""
    if (count := cardinality_of(plan)) != UNKNOWN_CARDINALITY or plan.op in ("take", "take_while"):
        return count == INFINITE_CARDINALITY
    return (all if plan.op == "zip" else any)(map(_is_endless, plan.inputs()))


def _last_split(plan: Plan) -> ShardedBatch | None:
    """The `sharded_batch` whose last batch is the pipeline's last, if there is one."""
    while isinstance(plan, OneToOne) or plan.op in ("assert_cardinality", "random_map"):
        plan = plan.inputs()[0]
    return plan if isinstance(plan, ShardedBatch) else None
