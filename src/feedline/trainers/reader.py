"""The reader that all the trainers' loaders share, and its state."""

import contextlib
import warnings
from collections.abc import Generator, Mapping
from typing import Any, NamedTuple, Self

import torch

from feedline.dataset import Dataset
from feedline.dataset.base import plan_of
from feedline.dataset.iterator import Iterator
from feedline.devices.torch import ToTensors
from feedline.engine.execute.epochs import warn_user
from feedline.engine.execute.iteration import Iteration
from feedline.engine.execute.merging import merge_states
from feedline.engine.execute.states import progress_in
from feedline.engine.plan.capabilities import ChangeableCount, ChangeableSize, Mixture
from feedline.engine.plan.fingerprint import Change
from feedline.engine.plan.node import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Plan
from feedline.engine.plan.tree import cardinality_of, is_per_rank
from feedline.engine.state.layout import require_version, verified
from feedline.engine.state.progress import Tally, progress_at
from feedline.errors import StateError
from feedline.trainers.last_batches import drops_records, last_split, real_rows_at_end
from feedline.trainers.ranks import Place, has_position_of_its_own, may_merge, require_split

_VERSION = 1
_KEYS = {"version", "epoch", "ended", "iterators"}


class Resizing(NamedTuple):
    """How the changes that a load accepted have altered the length of an epoch."""

    length: int
    has_other_batch_size: bool


class Reader:
    """Gives a trainer a dataset's batches as tensors, epoch after epoch, with their position.

    A finite dataset is read once in each epoch; an endless one goes on from epoch to epoch. A
    trainer may read ahead, so several methods take `used`: how many of the batches counted in
    `taken` it has trained on.
    """

    epoch: int
    is_changed = False  # whether the latest `load` accepted a change

    def __init__(self, dataset: Dataset, place: Place, what: str) -> None:
        self.plan = plan_of(dataset, what)
        require_split(self.plan, place, what)
        self.is_endless = _is_endless(self.plan)
        self._length = cardinality_of(self.plan)
        self.has_length = self._length >= 0
        self._dataset, self._place, self._what = dataset, place, what
        self._send = ToTensors().send
        # The epoch before this one, and how many of its batches were used, for `progress`.
        self._previous: tuple[Iteration, int] | None = None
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
            self._previous = (self._stream, used) if used else self._previous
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
        state = {"version": _VERSION, "epoch": epoch, "ended": ended, "length": self._length}
        return {**state, "iterators": self._of_all(own)}

    def progress(self, used: int, all_ranks: bool) -> dict[str, dict[str, float]]:
        """`Iterator.progress` after the latest batch that was used, in that batch's epoch."""
        stream, used = (None if used else self._previous) or (self._stream, used)
        own = stream.progress(used)
        if not all_ranks or not self._has_own_position():
            return own
        states = self._of_all(stream.state(used))
        # Processes that share a batch have the same position, which must count once.
        parts = states[:: max(1, len(states) // self._place.world_size)]
        tallies = [
            Tally(name, int(each["elements"]), each["size"], each["passes"])  # type: ignore[arg-type]
            for state in parts
            for name, each in progress_in(state).items()
        ]
        return progress_at({"drawn": tallies}, own)

    def load(self, state: Any, allow_changes: bool, flag_of: str) -> Resizing | None:
        """Goes to a state. `flag_of` names the adapter's function that takes `allow_changes`.

        Returns:
            None, unless an epoch now has another length, which trainers count their batches by.
        """
        if not isinstance(state, Mapping) or not state.keys() >= _KEYS:
            raise StateError(
                f"cannot resume {self._what}: the checkpoint holds a {type(state).__name__} that "
                "is no state of a trainer's loader."
            )
        require_version(state, _VERSION)
        iterator = Iterator(stream := Iteration(self.plan, state["epoch"]))
        if (own := self._own(state["iterators"])) is None:
            warn_of_missing_position(self._what)
        changes = [] if own is None else stream.load(own, self.plan, allow_changes, flag_of)
        self._stream, self._iterator, self.epoch = stream, iterator, state["epoch"]
        self._previous, self.is_changed = None, bool(changes)
        if self.epoch and _recounts_endless_data(changes) and not _has_begun(own):
            warn_user(
                f"the new count of {self._what} does not make epoch {self.epoch - 1} longer: that "
                "had ended when the checkpoint was made, so the next epoch reads the data from "
                "its start. To go on for longer, leave out take(), and end the run by its steps."
            )
        if not (changes and self.has_length) or state.get("length") == self._length:
            return None
        return Resizing(self._length, any(isinstance(c.node, ChangeableSize) for c in changes))

    def warn_if_records_are_dropped(self) -> None:
        """Warns if the split into ranks drops the last records, which an evaluation should count.

        For a dataset of unknown length, that shows only once its end has been read.
        """
        if (split := last_split(self.plan)) and drops_records(split, self._stream.status):
            warnings.warn(
                f"{split.op} leaves the last records of {self._what} out of this evaluation, "
                'since they do not fill a global batch. Pass it remainder="pad"',
                stacklevel=1,
            )

    def records_in_padded_batch(self) -> int | None:
        """Once the end is found, `real_rows_at_end` of the split into ranks; 0 if there is none."""
        split = last_split(self.plan)
        return real_rows_at_end(split, self._stream.status) if split else 0

    def peek(self) -> Generator[Any, None, None]:
        """Yields the current epoch from its start, without moving the training position."""
        yield from map(self._send, self._dataset.iterator(self.epoch))

    def _open(self, epoch: int) -> None:
        self._stream = Iteration(self.plan, epoch)
        self._iterator = Iterator(self._stream)
        self.epoch = epoch

    def _has_own_position(self) -> bool:
        return self._place.world_size > 1 and has_position_of_its_own(self.plan)

    def _of_all(self, own: Any) -> list[Any]:
        """Gathers the processes' states: one for each, or a single one that suits them all."""
        if not self._has_own_position():
            return [own]
        states: list[Any] = [None] * torch.distributed.get_world_size()
        torch.distributed.all_gather_object(states, own)
        if may_merge(self.plan):
            # States that do not merge, as after a `shard`, still resume on as many processes.
            with contextlib.suppress(StateError):
                return [merge_states(states)]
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
                "only sharded_batch or from_lanes splits can resume on any number."
            )
        return states[torch.distributed.get_rank()]


def warn_of_missing_position(what: str) -> None:
    warnings.warn(
        f"the checkpoint has no position for {what}, so this resume is not exact: the data starts "
        "again at the beginning of an epoch",
        stacklevel=1,
    )


def _recounts_endless_data(changes: list[Change]) -> bool:
    counted = [change.node for change in changes if isinstance(change.node, ChangeableCount)]
    return any(_is_endless(node.inputs()[0]) for node in counted)


def _has_begun(state: Any) -> bool:
    return bool(verified(state)["position"])


def _is_endless(plan: Plan) -> bool:
    """Whether the plan never ends, as is assumed of a `filter` or the like on an endless input."""
    if (count := cardinality_of(plan)) != UNKNOWN_CARDINALITY or plan.op in ("take", "take_while"):
        return count == INFINITE_CARDINALITY
    if isinstance(plan, Mixture):
        shares = plan.shares_in(plan.ordering() or {})
        return all(
            _is_endless(each) for name, each in plan.named_inputs().items() if name in shares
        )
    return (all if plan.op == "zip" else any)(map(_is_endless, plan.inputs()))
