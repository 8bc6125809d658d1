"""The rows that `sharded_batch` and `from_lanes` put in the place of missing and failed ones."""

import contextlib
import functools
from collections import deque
from collections.abc import Callable

import numpy as np

from feedline.engine.cursors.cursor import Cursor, pick_fully
from feedline.engine.data.block import Block, concatenate
from feedline.engine.execute.ignored import note_ignored
from feedline.engine.lower import lower
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import Plan
from feedline.engine.plan.purpose import Purpose
from feedline.engine.state.marks import START, Mark
from feedline.errors import is_loss
from feedline.spec.dtypes import Array

_MOST_TRIED = 100


def reopened(context: OpenContext, plan: Plan, mark: Mark = START) -> contextlib.closing[Cursor]:
    """A second cursor of a lowered plan, which reads nothing ahead and reports nothing again."""
    return contextlib.closing(context.replaying().open(plan, mark))


def first_sound_row(context: OpenContext, plan: Plan) -> tuple[int, Block] | None:
    """A logical plan's first sound row and its position: the same at any world size and time."""
    with reopened(context, lower(plan, Purpose(shard_follows=True))) as cursor:
        for index in range(_MOST_TRIED):
            if not (block := pick_fully(cursor, np.arange(1), 1)[0]):
                break
            if not block.failures:
                return index, block.loaded()
    return None


class Mender:
    """Replaces each failed row by the first sound one of its batch, or else of the dataset.

    Attributes:
        sound: For each batch that has been cut and not yet given out, which rows are its own.
    """

    def __init__(
        self,
        context: OpenContext,
        first_row: Callable[[], Block | None],
        batch_size: int,
        label: str,
    ) -> None:
        self.sound: deque[Array] = deque()
        self._context = context
        self._first_row = functools.cache(first_row)
        self._size = batch_size
        self._label = label
        self._spare: Block | None = None  # for a dataset that cannot start again

    def cut(self, cut: Callable[[Block], Block], block: Block) -> Block:
        """Replaces the failed rows of `block`, which holds whole batches, and calls `cut` on it."""
        sound = np.ones(len(block), bool)
        sound[list(block.failures)] = False
        by_batch = sound.reshape(-1, self._size)
        self.sound.extend(by_batch)
        if self._context.status.unsaveable and not self._spare and sound.any():
            self._spare = block.copy_rows(np.flatnonzero(sound)[:1]).loaded()
        return cut(self._mended(block, by_batch) if block.failures else block)

    def _mended(self, block: Block, sound: Array) -> Block:
        rows = np.arange(len(block)).reshape(sound.shape)
        stand_ins = rows[:, :1] + sound.argmax(axis=1, keepdims=True)
        all_failed = ~sound.any(axis=1)
        if all_failed.any() and (filler := self._spare or self._first_row()):
            stand_ins[all_failed] = len(block)
            whole = concatenate([block, filler.copy_rows(np.arange(1))])
        else:
            whole = block  # with no row to copy, such a batch stays a failure
        mended = whole.take(np.where(sound, rows, stand_ins).reshape(-1))
        previous = None
        for at, error in sorted(block.failures.items()):
            # A loss in a dropped remainder is one error that fills a whole batch.
            if at not in mended.failures and not (error is previous and is_loss(error)):
                note_ignored(error, self._context.status, self._label, "masked", log_all=False)
            previous = error
        return mended
