"""The paths that one worker claims from a shared queue."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from feedline import _kernels
from feedline.engine.cursors.cursor import Cursor, ReadingCursor
from feedline.engine.data.block import Block
from feedline.engine.plan.capabilities import OutsideSource, Probeable, Salted
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import OPERATORS, Plan, Unary, node
from feedline.engine.plan.traits import Drains, Selects, Trait
from feedline.engine.state.marks import Mark, dicts_in
from feedline.engine.state.seeds import FreshSeed, derive_key
from feedline.errors import StateError
from feedline.io.errors import as_own_failure
from feedline.io.names import full_name
from feedline.io.paths import each_pattern
from feedline.readers.files import ListedFiles

if TYPE_CHECKING:
    from feedline.formats.claim_log import ClaimLog

RAY_PREFIX = "ray://"
_OWN = "process://"

_own_logs: dict[str, ClaimLog] = {}
os.register_at_fork(after_in_child=_own_logs.clear)


def own_address(name: str | None, file_pattern: Any) -> str:
    """The address of a queue which lives in this process's memory."""
    return f"{_OWN}{name or ''}:{list(map(full_name, each_pattern(file_pattern)))}"


def is_on_disk(address: str) -> bool:
    return not address.startswith((RAY_PREFIX, _OWN))


def log_at(address: str, may_create: bool = False) -> ClaimLog:
    from feedline.formats.claim_log import ClaimLog  # sqlite3 is slow to import

    if address.startswith(RAY_PREFIX):
        from feedline.executors.ray import NamedActor

        name, label = address.removeprefix(RAY_PREFIX), f"the queue {address!r}"
        return cast(ClaimLog, NamedActor(name, may_create, ClaimLog, None, label))
    if is_on_disk(address):
        return ClaimLog(address)
    if may_create:
        return _own_logs.setdefault(address, ClaimLog(None, "this process's queue"))
    if address not in _own_logs:
        raise StateError(
            "this dataset's queue lives in the process that made it. To share a queue between "
            "processes, pass queue= a path."
        )
    return _own_logs[address]


@node(
    "QueuedFiles",
    op="FileQueue",
    selects=Selects.BY_CONTENT,
    drains=Drains.ALWAYS,
    seed="worker",
    traits=Trait.LIVE | Trait.READS_SKIPPED,
)
class QueuedFiles(Unary, OutsideSource, Salted, Probeable):
    """A worker's files. Its mark counts claims, which the queue's log turns into files again."""

    source: ListedFiles
    address: str
    identity: str  # drawn when the queue was made
    order: int | None  # the seed, if it shuffles
    worker: str | FreshSeed  # a seed names a new worker in each iteration

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        worker = self.worker
        name = worker if isinstance(worker, str) else _drawn_name(context.draws[worker].seed)
        return _ClaimingCursor(self, name, mark)

    def for_probe(self) -> Plan:
        return self.source  # which claims nothing

    def ordering(self) -> dict[str, Any]:
        return {"queue": self.identity, "worker": self.worker if self.is_named else None}

    def explain_change(self, saved: Mapping[str, Any], current: Mapping[str, Any]) -> str | None:
        if saved["queue"] == current["queue"]:
            return super().explain_change(saved, current)
        if self.address.startswith(_OWN):
            return (
                "was saved with a queue that lived in another process. Pass queue= a path, so that "
                "the claims outlast the process"
            )
        return f"was saved with another queue than is at {self.address!r} now. Restore that queue"

    def salt(self) -> int | None:
        """A hash of the worker's name. None if unnamed: then `OpenContext` has a drawn salt."""
        name = self.worker
        return _kernels.crc32c(name.encode(errors="replace")) if isinstance(name, str) else None

    def why_not_shared(self) -> str:
        return (
            "a FileQueue before it has split the files already, and gives each worker others. "
            "Use one way of splitting"
        )

    @property
    def is_named(self) -> bool:
        return isinstance(self.worker, str)

    def path_of(self, ticket: int) -> str:
        paths = self.source.paths
        epoch, place = divmod(ticket, len(paths))
        if self.order is not None:
            key = derive_key(0, self.order, epoch)
            place = _kernels.permute(key, len(paths), np.array([place])).item()
        return paths[place]


class _ClaimingCursor(ReadingCursor):
    def __init__(self, plan: QueuedFiles, worker: str, mark: Mark) -> None:
        self._plan = plan
        self._worker = worker
        self._claims: int = mark.get("claims", 0)
        self._ended = False

    def read(self, n: int) -> Block | None:
        if self._ended:
            return None
        plan = self._plan
        with as_own_failure():
            ticket = log_at(plan.address).claim(plan.identity, self._worker, self._claims)
        if ticket is None:
            self._ended = True
            return None
        self._claims += 1
        return Block.of([os.fsencode(plan.path_of(ticket))])

    def mark(self) -> Mark:
        return {"queue": self._plan.identity, "worker": self._worker, "claims": self._claims}

    def close(self) -> None:
        pass


def claims_done(state: dict[str, Any], identity: str, worker: str) -> int | None:
    """How many of the worker's first claims a state has no more use for; None for all of them.

    Raises:
        StateError: It is another queue's or another worker's.
    """
    marks = list(dicts_in(state["position"]))
    stages = [each for each in dicts_in(state["pipeline"]) if each.get("op") == QueuedFiles.op]
    if not (own := [part for part in (*stages, *marks) if part.get("queue") == identity]):
        raise StateError("the state is not from a pipeline that reads this queue")
    names = {part["worker"] for part in own} - {None}
    names = names or {_drawn_name(draw["seed"]) for draw in state["seeds"]}
    if worker not in names:
        raise StateError(f"the state is not that of worker {worker!r}")
    if counts := [p["claims"] for p in own if p["worker"] == worker and "claims" in p]:
        return int(min(counts))
    # An operator that has ended forgets its input's mark.
    has_ended = any(mark.get("ended") is True for mark in marks)
    return None if has_ended and _reads_all([stage["op"] for stage in state["pipeline"]]) else 0


def _reads_all(ops: list[str]) -> bool:
    """Whether a pipeline of these operators has read all of its queue's files when it ends."""
    stages = [[kind.declared for kind in OPERATORS if kind.op == op] for op in ops]
    drains = {each.drains for stage in stages for each in stage}
    finite_sources = sum(
        any(not each.inputs and not each.traits & Trait.ENDLESS for each in stage)
        for stage in stages
    )
    # The queue is the shortest input of a `zip` if all other sources are endless.
    is_shortest = Drains.SHORTEST_INPUT not in drains or finite_sources == 1
    return all(stages) and Drains.NOT_ALWAYS not in drains and is_shortest


def _drawn_name(seed: int) -> str:
    return f"worker-{seed:012x}"
