"""An open tree of cursors, from a plan's root."""

import contextlib
import sys
from collections.abc import Generator

from feedline.engine.cursors.cursor import Cursor
from feedline.engine.cursors.sizing import BlockSizer
from feedline.engine.data.block import Block
from feedline.engine.execute.failures import for_consumer
from feedline.engine.lower import lower
from feedline.engine.plan.context import OpenContext, Status
from feedline.engine.plan.node import Plan
from feedline.engine.plan.options import Options
from feedline.engine.plan.purpose import ITERATING, Purpose
from feedline.engine.plan.tree import options_of, seeds_of, with_fixed_seeds
from feedline.engine.state.marks import START, Mark
from feedline.engine.state.seeds import FreshSeed, SeedAndEpoch
from feedline.runtime.scope import Scope


def draw_seeds(plan: Plan, epoch: int | None) -> list[SeedAndEpoch]:
    """The draws of the plan's seeds for `epoch`, or for the next epoch if that is None."""
    draws = {seed: seed.draw(epoch) for seed in seeds_of(plan)}
    return list(with_fixed_seeds(plan, draws, in_function=False).values()) if draws else []


def root_scope(options: Options, purpose: Purpose) -> Scope:
    """The scope of a whole tree of cursors. A probe's has no threads, so nothing runs ahead."""
    return Scope(max_threads=0 if purpose.is_probe else options.max_threads)


class CursorTree:
    """The cursors of one iteration, which are opened at `mark` on first use.

    Attributes:
        has_overrun: Whether the cursors may be past the block that was last delivered.
    """

    def __init__(
        self,
        plan: Plan,
        draws: list[SeedAndEpoch],
        status: Status,
        mark: Mark,
        purpose: Purpose = ITERATING,
    ) -> None:
        options = options_of(plan)
        self.scope = root_scope(options, purpose)
        self.sizer = BlockSizer()
        self.has_overrun = False
        by_seed = dict(zip(seeds_of(plan), draws, strict=True))
        # A queue's worker mixes its drawn name in, so that no two share a `random_map`'s draws.
        salts = tuple(draw.seed for seed, draw in by_seed.items() if isinstance(seed, FreshSeed))
        self._context = OpenContext(by_seed, self.scope, status, options, status.files, salts=salts)
        self._plan, self._mark = lower(plan, purpose), mark
        self._cursor: Cursor | None = None

    def cursor(self) -> Cursor:
        if self._cursor is None:
            status = self._context.status
            status.restoring = True
            try:
                self._cursor = self._context.open(self._plan, self._mark)
                while status.after_restore:
                    status.after_restore.pop()()
            finally:
                status.restoring = False
                status.after_restore.clear()
        return self._cursor

    def read_elements(self, n: int) -> Block | None:
        block = self.cursor().read(n)
        return block and for_consumer(block)

    def close(self) -> None:
        self._context.close(self._cursor)


def blocks_of(plan: Plan) -> Generator[Block, None, None]:
    """The next epoch as the cursors give it, for a consumer that needs no states."""
    with contextlib.closing(CursorTree(plan, draw_seeds(plan, None), Status(), START)) as tree:
        while block := tree.sizer.read(tree.cursor().read, sys.maxsize)[0]:
            yield block
