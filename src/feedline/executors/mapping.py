"""A one-to-one operator's work, done in a worker."""

from __future__ import annotations

import os
import reprlib
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.engine.block import Block, concatenate
from feedline.engine.columns import Strings
from feedline.engine.transform import PartlyDone, Transform
from feedline.engine.workers import Scope
from feedline.errors import WorkerError
from feedline.executors import THREAD
from feedline.executors.team import ATTEMPTS, Resident, Team, Worker, WorkerDied
from feedline.executors.wire import Unsendable

_brief = reprlib.Repr()
_brief.maxother = _brief.maxstring = 120


def apply_remotely(plan: Transform, executor: str, block: Block, scope: Scope) -> Block:
    team = Team.of(executor, scope)
    changes: dict[str, Any] = {"source": None, "executor": THREAD}
    work = team.resident(plan, _Work(replace(plan, **changes)), f"{plan.label}: the function")
    worker = team.borrow()
    try:
        if len(block) == 1:
            return _apply_to_one(plan, worker, work, block)
        try:
            return _apply(worker, work, block)
        except (WorkerDied, Unsendable):
            pass  # one at a time, to find the element at fault, if one is
        done: list[Block] = []
        for at in range(len(block)):
            scope.check()
            try:
                done.append(_apply_to_one(plan, worker, work, block.slice(at, at + 1)))
            except (WorkerError, TypeError) as error:
                if not done:
                    raise
                raise PartlyDone(concatenate(done), error) from None
        return concatenate(done)
    finally:
        team.give_back(worker)


class _Work:
    def __init__(self, plan: Transform) -> None:
        self._plan = plan

    def apply(self, block: Block) -> Block:
        return self._plan.apply(block, Scope())


def _apply(worker: Worker, work: Resident, block: Block) -> Block:
    if not block.failures:
        results: Block = worker.call([work], "apply", block)
        return results
    # Earlier failures stay here, and so stay the very same objects.
    sound = np.delete(np.arange(len(block)), list(block.failures))
    elements, failures = [None] * len(block), dict(block.failures)
    if len(sound):
        results = _apply(worker, work, block.take(sound))
        for at, element in zip(sound.tolist(), results.elements(), strict=True):
            elements[at] = element
        failures.update((int(sound[at]), error) for at, error in results.failures.items())
    return Block.of(elements, failures)


def _apply_to_one(plan: Transform, worker: Worker, work: Resident, block: Block) -> Block:
    for _ in range(ATTEMPTS):
        try:
            return _apply(worker, work, block)
        except WorkerDied as death:
            cause = str(death)
        except Unsendable as error:
            raise TypeError(
                f"{plan.label}: the function, the element {describe(plan, block)} or its result "
                f"{error}. All three must pass between processes; or use executor='thread'"
            ) from error.__cause__
    raise lost(plan.label, f"the element {describe(plan, block)}", cause)


def lost(label: str, work: str, cause: str) -> WorkerError:
    return WorkerError(
        f"{label}: a worker died {ATTEMPTS} times on {work}; the last {cause}. Look for a crash or "
        "a lack of memory in the function. The position is unchanged, so nothing is lost"
    )


def describe(plan: Transform | None, block: Block) -> str:
    """A block's only element, briefly, with its file and record if those are known."""
    [element] = block.elements(views=True)
    if plan and plan.op == "random_map":
        element = element[0]  # without its key
    text = _brief.repr(element.item() if isinstance(element, np.generic) else element)
    for column in block.columns:
        if isinstance(column, Strings) and (origin := column.strings.origin(0)):
            path, number, is_line = origin
            place = f"line {number + 1}" if is_line else f"record {number}"
            return f"{text} ({place} of {os.fsdecode(path)!r})"
    return text
