"""A one-to-one operator's work, done in a worker."""

from __future__ import annotations

import contextlib
import reprlib
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from feedline.engine.data.block import Block, concatenate
from feedline.engine.data.columns import Strings
from feedline.engine.execute.transform import PartlyDone, Transform
from feedline.errors import WorkerError
from feedline.executors.connection import WorkerDied
from feedline.executors.service import HostedObject, Reply
from feedline.executors.wire import LARGE_BYTES, Packed, Unsendable, is_plain, unpack
from feedline.executors.worker_pool import ATTEMPTS, WorkerPool
from feedline.formats.example.parse_errors import origin_of
from feedline.runtime.scope import Scope
from feedline.spec import nest
from feedline.spec.arrays import is_foreign_array

_Send: TypeAlias = Callable[[Block], Block]

_STOWED_BYTES = 128 << 10

_brief = reprlib.Repr()
_brief.maxother = _brief.maxstring = 120


class RemoteTransform:
    """`plan.apply`, in a worker that is borrowed for each block.

    With `is_stacked`, the consumer only copies the results into batches, so they may stay where
    the worker has put them.
    """

    def __init__(self, plan: Transform, executor: str, is_stacked: bool) -> None:
        self._plan = plan
        self._executor = executor
        self._unpack = _unpack_for_stacking if is_stacked else unpack
        changes: dict[str, Any] = {"source": None}  # the worker needs no input plan
        self._work = _Work(replace(plan, **changes))

    def __call__(self, block: Block, scope: Scope) -> Block:
        pool = WorkerPool.of(self._executor, scope)
        work = pool.remote_object(self._plan, self._work, f"{self._plan.label}: the function")
        worker = pool.borrow()
        send = partial(worker.call, [work], "apply", unpack=self._unpack)
        try:
            if len(block) > 1:
                with contextlib.suppress(WorkerDied, Unsendable):
                    return _apply(send, block)
            return self._apply_to_each(send, block, scope)
        finally:
            pool.give_back(worker)

    def _apply_to_each(self, send: _Send, block: Block, scope: Scope) -> Block:
        """Sends the elements one at a time, which finds the element at fault, if one is."""
        done: list[Block] = []
        for at in range(len(block)):
            scope.check()
            try:
                done.append(self._apply_to_one(send, block.slice(at, at + 1)))
            except (WorkerError, TypeError) as error:
                if not done:
                    raise
                raise PartlyDone(concatenate(done), error) from None
        return concatenate(done)

    def _apply_to_one(self, send: _Send, block: Block) -> Block:
        plan = self._plan
        for _ in range(ATTEMPTS):
            try:
                return _apply(send, block)
            except WorkerDied as death:
                cause = str(death)
            except Unsendable as error:
                raise TypeError(
                    f"{plan.label}: the function, the element {describe(plan, block)} or its "
                    f"result {error}. They must pass between processes; or use executor='thread'"
                ) from error.__cause__
        raise lost(plan.label, f"the element {describe(plan, block)}", cause)


class _Work(HostedObject):
    def __init__(self, plan: Any) -> None:
        self._plan = plan
        self._has_large_results = False

    def apply(self, block: Block) -> Block:
        # A large result is copied while it is in the cache, and the next is made in its memory.
        finish = self._stowed if self._has_large_results and self.stow else None
        results: Block = self._plan.apply_with(finish, block, Scope(), sys.maxsize)
        self._has_large_results = results.nbytes() >= _STOWED_BYTES * len(results)
        return results

    def _stowed(self, value: Any) -> Any:
        if type(value) is np.ndarray:
            is_worth_it = value.nbytes >= LARGE_BYTES and is_plain(value)
            return self.stow(value) if self.stow and is_worth_it else value
        if type(value) is dict:
            return {key: self._stowed(item) for key, item in value.items()}
        return tuple(map(self._stowed, value)) if type(value) is tuple else value


def _apply(send: _Send, block: Block) -> Block:
    if not block.failures:
        return send(block)
    # Earlier failures stay here, and so stay the very same objects.
    sound = np.delete(np.arange(len(block)), list(block.failures))
    elements, failures = [None] * len(block), dict(block.failures)
    if len(sound):
        results = send(block.take(sound))
        for at, element in zip(sound.tolist(), results.elements(), strict=True):
            elements[at] = element
        failures.update((int(sound[at]), error) for at, error in results.failures.items())
    return Block.of(elements, failures)


def _unpack_for_stacking(packed: Packed) -> Reply:
    """Unpacks a reply with no copy, unless a view of the worker's memory could reach a user."""
    reply: Reply = unpack(packed, lends=True)
    block = reply.result
    if packed.buffers and not (
        block and not block.failures and all(map(_is_copied, block.elements()))
    ):
        reply = unpack(packed)
    return reply


def _is_copied(value: Any) -> bool:
    if type(value) is np.ndarray:
        return not value.dtype.hasobject
    if nest.is_nest(value):
        return all(_is_copied(value[key]) for key in nest.keys_of(value))
    return isinstance(value, np.generic | bytes | str) or is_foreign_array(value)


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
        if isinstance(column, Strings) and (origin := origin_of(column.strings, 0)):
            return f"{text} ({origin})"
    return text
