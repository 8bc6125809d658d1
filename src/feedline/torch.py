"""A dataset as PyTorch's `IterableDataset`, which `Dataset.to_torch` returns."""

from __future__ import annotations

import multiprocessing
import os
import weakref
from collections.abc import Mapping
from typing import Any, Self, TypeAlias

from torch.utils.data import IterableDataset, get_worker_info

from feedline.dataset import Dataset
from feedline.dataset.base import plan_of
from feedline.dataset.callers import is_trainer_reading, warn_if_trainer_is_reading
from feedline.dataset.iterator import Iterator
from feedline.devices.torch import ToTensors
from feedline.distributed.shared_epoch import SharedEpoch
from feedline.engine.execute.epochs import warn_of_discarded_state, warn_of_unfinished_pass
from feedline.engine.execute.iteration import Iteration
from feedline.engine.execute.states import SavedState, draws_in, progress_in
from feedline.engine.plan.capabilities import ChangeableCount
from feedline.engine.plan.fingerprint import Fingerprint
from feedline.engine.plan.node import INFINITE_CARDINALITY, Plan
from feedline.engine.plan.tree import cardinality_of, has_own_start, is_per_rank, seeds_of, walk
from feedline.engine.state.layout import as_state, require_version, verified
from feedline.engine.state.seeds import Seed, SeedAndEpoch
from feedline.errors import StateError
from feedline.io.passes import PassFiles
from feedline.ops.ranks.shard import Turns
from feedline.readers.queue import QueuedFiles
from feedline.spec.arguments import flag, integer
from feedline.stats import NOTHING_READ, Stats, stats_of

__all__ = ["TorchDataset"]

_VERSION = 1
# How many passes the shared record keeps, since the workers of a few earlier passes may still be
# starting when the next begins.
_PASSES_KEPT = 4

_Data: TypeAlias = dict[str, Any]

# The latest shared record for each seed. A program that calls `to_torch()` again for each epoch
# then goes on after the epochs that workers have read.
_boards: weakref.WeakKeyDictionary[Seed, SharedEpoch] = weakref.WeakKeyDictionary()


class TorchDataset(IterableDataset):  # type: ignore[misc]
    """A dataset as an `IterableDataset` of tensors. Each pass over it is the next epoch.

    A DataLoader's workers take the elements in turn, and each skips those of the others. So the
    order is the same with any `num_workers`.
    """

    def __init__(self, dataset: Dataset) -> None:
        seeds = seeds_of(plan_of(dataset, "dataset"))
        epochs = [seed.next_epoch for seed in seeds]
        for board in {_boards[seed] for seed in seeds if seed in _boards}:
            with board.edit(_consumer()) as record:
                epochs.append(record["epoch"] if record["by_workers"] else 0)
        self._dataset = dataset
        self._board = SharedEpoch(
            {
                # How the next pass starts. A loaded state counts only in its own epoch.
                "epoch": max(epochs, default=0),
                "seeds": None,
                "state": None,
                "is_loaded": False,  # whether that state is the user's
                # About the latest pass, unless the user has since said where to go on.
                "by_workers": False,
                "unfinished": False,
                "passes": [],
            }
        )
        _boards.update(dict.fromkeys(seeds, self._board))
        self._reading: _Reading | None = None
        self._own_state: _Data | None = None  # what a worker was given to resume from
        self._passes_here = 0

    def set_epoch(self, epoch: int) -> None:
        """Names the next pass's epoch, also for persistent workers.

        If a state of that epoch has just been loaded, the pass still resumes from it. Naming
        another epoch warns, unless it is the next one and the state's epoch has nothing left.
        """
        epoch = integer(epoch, "epoch", 0)
        with self._board.edit(_consumer()) as record:
            saved = record["state"] if record["is_loaded"] else None
        if saved and _discards(epoch, saved, self._plan):
            warn_of_discarded_state(saved["epoch"] + saved["ended"], epoch)
        self._go_on_from(epoch=epoch)

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """Where the latest pass stands, or where the next will start, as JSON data.

        Args:
            consumed: For a consumer that reads ahead, how many elements it has used since that
                pass began or resumed; see `Iterator.state_dict`.

        Raises:
            StateError: A plain DataLoader's workers are reading, and only they know the position.
        """
        consumed = None if consumed is None else integer(consumed, "consumed", 0)
        if get_worker_info() and self._reading:
            return self._reading.state(consumed)
        with self._board.edit(_consumer()) as record:
            if record["by_workers"]:
                raise StateError(
                    "cannot save this dataset's state: DataLoader workers read copies of it, and "
                    "only they know where they stand. Use torchdata's StatefulDataLoader and its "
                    "state_dict(), or num_workers=0 with the pipeline's own parallelism."
                )
            if self._reading:
                return self._reading.state(consumed)
            if consumed:
                raise ValueError(f"consumed is {consumed}, but the next pass has not begun")
            if not (state := _start_in(record)["state"]):
                _adopt_seeds(self._plan, record["seeds"], record["epoch"] - 1)
                state = _Reading(
                    Iteration(self._plan, record["epoch"]), record["epoch"], None
                ).state()
                record.update(state=state, is_loaded=False)  # which fixes a queue worker's name
            return dict(state)

    def load_state_dict(self, state: Mapping[str, Any], allow_changes: bool = False) -> None:
        """Makes the next pass resume from `state`, or start the next epoch if it was at its end.

        Args:
            allow_changes: As in `Iterator.load_state_dict`. If a larger count makes a finished
                epoch longer, that epoch goes on.

        Raises:
            StateError: The pipeline or its files have changed, or the state is damaged.
        """
        saved = _checked(state, self._plan, flag(allow_changes, "allow_changes"))
        if get_worker_info():
            self._own_state = saved
        else:
            epoch, seeds = saved["epoch"] + saved["ended"], _seeds_of(saved, self._plan)
            self._go_on_from(epoch=epoch, seeds=seeds, state=saved, is_loaded=True)

    def stats(self) -> Stats:
        """`Iterator.stats` for the latest pass in this process. Passes in workers are not seen."""
        return stats_of(self._reading.stream) if self._reading else NOTHING_READ

    def progress(self, state: Mapping[str, Any] | None = None) -> dict[str, dict[str, float]]:
        """`Iterator.progress` for the latest pass, or for the state that the next starts from.

        Args:
            state: A state to describe instead, which may also be a `StatefulDataLoader`'s.

        Raises:
            StateError: A DataLoader's workers are reading, and no `state` is given.
        """
        if state is not None:
            # Each worker passes over the others' elements, so the furthest has counted them all.
            found = [progress_in(each) for each in _iterators_in(state) or [state]]
            return max(found, key=lambda own: sum(each["elements"] for each in own.values()))
        with self._board.edit(_consumer()) as record:
            if record["by_workers"] and not get_worker_info():
                raise StateError(
                    "cannot tell this dataset's progress: DataLoader workers read copies of it. "
                    "Use torchdata's StatefulDataLoader, and call progress(loader.state_dict())."
                )
        if self._reading:
            return self._reading.stream.progress()
        with _iterator_at(self.state_dict(), self._plan) as iterator:
            return iterator.progress()

    def __iter__(self) -> _Pass:
        warn_if_trainer_is_reading()
        tensors = _Pass(self)
        if get_worker_info():
            tensors.begin()  # each worker must count each pass, even one that it gives nothing in
        return tensors

    def __len__(self) -> int:
        return len(self._dataset)

    def __bool__(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        warn_if_trainer_is_reading()  # here, since a spawned worker cannot see the trainer
        return {**vars(self), "_reading": None}

    def __repr__(self) -> str:
        return f"<TorchDataset of {self._dataset!r}>"

    @property
    def _plan(self) -> Plan:
        return self._dataset._plan

    def _go_on_from(self, **start: Any) -> None:
        with self._board.edit(_consumer()) as record:
            record.update(start, by_workers=False, unfinished=False)
        self._reading = None

    def _begin(self) -> _Reading:
        worker, state, self._own_state = get_worker_info(), self._own_state, None
        has_finished = bool(self._reading and self._reading.stream.is_finished())
        self._passes_here += 1
        with self._board.edit(_consumer()) as record:
            if state:
                record.update(epoch=state["epoch"], seeds=_seeds_of(state, self._plan), state=state)
            loader = worker and not state and [worker.seed - worker.id, self._passes_here]
            start = loader and _join(record["passes"], loader, worker.id)
            if not start:
                if (
                    record["unfinished"]
                    and not (state or has_finished)
                    and is_per_rank(self._plan)
                    and not is_trainer_reading()  # a trainer leaves a pass on all ranks at once
                ):
                    warn_of_unfinished_pass("Name the epoch with set_epoch(k)")
                start = _start_in(record)
                if loader:
                    opened = {**start, "loader": loader, "workers": [worker.id]}
                    record["passes"] = [*record["passes"], opened][-_PASSES_KEPT:]
                record.update(epoch=start["epoch"] + 1, state=None)
                record.update(by_workers=bool(worker), unfinished=True)
        self._reading = None
        self._reading = _Reading.start(self._plan, start["epoch"], start["seeds"], start["state"])
        return self._reading

    def _note_end(self, reading: _Reading) -> None:
        with self._board.edit(_consumer()) as record:
            if record["epoch"] == reading.epoch + 1:
                record["unfinished"] = False


class _Reading:
    """One process's part of a pass."""

    def __init__(self, stream: Iteration, epoch: int, share: _Data | None) -> None:
        self.stream = stream
        self.epoch = epoch
        self._share = share

    @staticmethod
    def start(plan: Plan, epoch: int, seeds: list[int] | None, state: _Data | None) -> _Reading:
        _adopt_seeds(plan, seeds, epoch)
        saved, share = state and state["iterator"], state and state["share"]
        worker = get_worker_info()
        if worker and worker.num_workers > 1 and not share:
            stride = worker.num_workers if saved or not _is_split_by_queue(plan) else 1
            share = {"worker": worker.id, "workers": worker.num_workers, "stride": stride}
            if saved:
                contents = verified(saved)
                saved = as_state({**contents, "position": {"input": contents["position"]}})
        if share:
            index = share["worker"] % share["stride"]
            plan = Turns(plan, share["stride"], index)
        stream = Iteration(plan, epoch)
        if saved:
            stream.load(saved, plan)
        return _Reading(stream, epoch, share)

    def state(self, consumed: int | None = None) -> _Data:
        return {
            "version": _VERSION,
            "epoch": self.epoch,
            "ended": self.stream.has_ended_at(consumed),
            "share": self._share,
            "iterator": self.stream.state(consumed),
        }


class _Pass:
    """The iterator of one pass over a `TorchDataset`.

    The pass begins at the first `next()`, since loaders make iterators that they never read.
    """

    def __init__(self, dataset: TorchDataset) -> None:
        self._dataset = dataset
        self._begun: tuple[_Reading, Iterator] | None = None
        self._send = ToTensors().send

    def begin(self) -> tuple[_Reading, Iterator]:
        reading = self._dataset._begin()
        self._begun = reading, Iterator(reading.stream)  # dropping it ends the threads
        return self._begun

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        reading, elements = self._begun or self.begin()
        try:
            return self._send(next(elements))
        except StopIteration:
            self._dataset._note_end(reading)
            raise


def _consumer() -> int:
    """The id of the process that the elements are for."""
    parent = multiprocessing.parent_process() if get_worker_info() else None
    return (parent and parent.pid) or os.getpid()


def _start_in(record: _Data) -> _Data:
    state = record["state"]
    applies = state and state["epoch"] == record["epoch"]
    return {"epoch": record["epoch"], "seeds": record["seeds"], "state": state if applies else None}


def _discards(epoch: int, saved: _Data, plan: Plan) -> bool:
    """Whether a pass over `epoch` would leave out something that the state has still to give."""
    if epoch != saved["epoch"] + 1:
        return bool(epoch != saved["epoch"])
    if saved["ended"]:
        return False
    if has_own_start(plan):
        return True  # looking would take from a queue or a generator
    with _iterator_at(saved, plan) as rest:
        return rest._iteration.pull() is not None


def _iterator_at(saved: Mapping[str, Any], plan: Plan, allow_changes: bool = False) -> Iterator:
    iterator = Iterator(Iteration(plan, int(saved["epoch"])))
    iterator.load_state_dict(saved["iterator"], allow_changes)
    return iterator


def _iterators_in(state: Any) -> list[Any]:
    """The iterator's state in a dataset's state, or those of all the workers in a loader's."""
    if not isinstance(state, Mapping):
        return []
    if "iterator" in state:
        return [state["iterator"]]
    return [found for part in state.values() for found in _iterators_in(part)]


def _join(passes: list[_Data], loader: list[int], worker: int) -> _Data | None:
    """Adds `worker` to the pass that another worker of its loader opened, and returns that pass.

    Returns None if there is none. Seeded loaders can look alike, so a pass that already has this
    worker belongs to an earlier loader.
    """
    for each in reversed(passes):
        if each["loader"] == loader:
            if worker in each["workers"]:
                return None
            each["workers"].append(worker)
            return each
    return None


def _seeds_of(state: _Data, plan: Plan) -> list[int]:
    return [draw.seed for draw in draws_in(verified(state["iterator"]), plan)]


def _adopt_seeds(plan: Plan, values: list[int] | None, last_epoch: int) -> None:
    for at, seed in enumerate(seeds_of(plan)):
        seed.continue_after(SeedAndEpoch(values[at] if values else seed.draw(0).seed, last_epoch))


def _is_split_by_queue(plan: Plan) -> bool:
    """Whether each worker claims files under a name of its own, and so has no others' to skip."""
    queues = [node for node in walk(plan) if isinstance(node, QueuedFiles) and not node.is_named]
    sources = [node for node in walk(plan) if not node.inputs()]
    finite = [node for node in sources if cardinality_of(node) != INFINITE_CARDINALITY]
    if queues and len(finite) > len(queues):
        raise ValueError(
            "each DataLoader worker would claim its own files from the FileQueue, but read all of "
            "the pipeline's other sources. Give queue.dataset() a worker name, or use num_workers=0"
        )
    return bool(queues)


def _checked(state: Any, plan: Plan, allow_changes: bool) -> _Data:
    """Checks that this process can resume from `state`, and returns a plain copy of it."""
    keys = {"version", "epoch", "ended", "share", "iterator"}
    if not isinstance(state, Mapping) or not keys <= state.keys():
        raise StateError(
            f"cannot resume: this {type(state).__name__} is not a state that the state_dict() of "
            "a dataset from to_torch() returned."
        )
    require_version(state, _VERSION)
    with PassFiles():  # so that the lanes share one look at their files
        saved, worker = SavedState(state["iterator"], plan, Fingerprint(plan)), get_worker_info()
    iterator, ended = as_state(saved.contents), bool(state["ended"])
    if saved.changes and state["share"]:
        raise StateError(
            "cannot resume: the pipeline has changed, and a DataLoader's workers, which each have "
            "a state, cannot agree on where a change starts. Build the same pipeline."
        )
    if not allow_changes:
        saved.require_unchanged("the load_state_dict of the to_torch() dataset")
    elif saved.changes:
        with _iterator_at(state, plan, allow_changes) as rest:
            iterator = rest.state_dict()
            if ended and any(isinstance(each.node, ChangeableCount) for each in saved.changes):
                ended = rest._iteration.pull() is None
    share = state["share"] and {key: int(value) for key, value in state["share"].items()}
    here = worker and (worker.id, worker.num_workers)
    if share and (share["worker"], share["workers"]) != here:
        raise StateError(
            f"cannot resume: the state is that of worker {share['worker']} of {share['workers']}. "
            f"Load the whole loader's state into one with num_workers={share['workers']}."
        )
    plain = {"epoch": int(state["epoch"]), "ended": ended, "share": share}
    return {"version": _VERSION, **plain, "iterator": iterator}
