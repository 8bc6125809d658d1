"""An open tree of cursors, from a plan's root."""

import contextlib
import sys
from collections.abc import Generator

from feedline.engine.cursors.cursor import Cursor
from feedline.engine.cursors.sizing import BlockSizer
from feedline.engine.data.block import Block
from feedline.engine.execute.failures import for_consumer
from feedline.engine.plan.context import OpenContext, Status
from feedline.engine.plan.node import Plan
from feedline.engine.plan.options import Options, merge_options
from feedline.engine.state.marks import START, Mark
from feedline.engine.state.seeds import FreshSeed, SeedAndEpoch
from feedline.runtime.workers import Scope


def options_of(plan: Plan) -> Options:
    parts = (part for node in plan.walk() for part in node.parts())
    return merge_options(part for part in parts if isinstance(part, Options))


def draw_seeds(plan: Plan, epoch: int | None) -> list[SeedAndEpoch]:
    draws = {seed: seed.draw(epoch) for seed in plan.seeds()}
    return list(plan.settle(draws, in_function=False).values()) if draws else []


class CursorTree:
    def __init__(self, plan: Plan, draws: list[SeedAndEpoch], status: Status, mark: Mark) -> None:
        options = options_of(plan)
        self.scope = Scope(max_threads=options.max_threads)
        self.sizer = BlockSizer()
        self.has_overrun = False  # whether the cursors may be past the delivered block
        self._status = status
        by_seed = dict(zip(plan.seeds(), draws, strict=True))
        # So that two workers of a queue never share a `random_map`'s draws.
        salts = tuple(draw.seed for seed, draw in by_seed.items() if isinstance(seed, FreshSeed))
        devices = dict(pair for node in plan.walk() for pair in node.pin_device().items())
        self._context = OpenContext(
            by_seed, self.scope, status, options, salts=salts, grain=1, devices=devices
        )
        self._plan, self._mark = plan, mark
        self._cursor: Cursor | None = None

    def cursor(self) -> Cursor:
        if self._cursor is None:
            self._status.restoring = True
            try:
                self._cursor = self._context.open(self._plan, self._mark)
            finally:
                self._status.restoring = False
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
