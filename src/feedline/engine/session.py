"""An open tree of cursors, from a plan's root."""

import contextlib
import sys
from collections.abc import Generator

from feedline.engine.block import Block
from feedline.engine.cursor import Cursor
from feedline.engine.failures import for_consumer
from feedline.engine.marks import START, Mark
from feedline.engine.options import Options, merge_options
from feedline.engine.pace import Pace
from feedline.engine.plan import Plan
from feedline.engine.run import Run, Status
from feedline.engine.seeds import Draw, FreshSeed
from feedline.engine.workers import Scope


def options_of(plan: Plan) -> Options:
    parts = (part for node in plan.walk() for part in node.parts())
    return merge_options(part for part in parts if isinstance(part, Options))


def draw_seeds(plan: Plan, epoch: int | None) -> list[Draw]:
    draws = {seed: seed.draw(epoch) for seed in plan.seeds()}
    return list(plan.settle(draws, in_function=False).values()) if draws else []


class Session:
    def __init__(self, plan: Plan, draws: list[Draw], status: Status, mark: Mark) -> None:
        options = options_of(plan)
        self.scope = Scope(max_threads=options.max_threads)
        self.pace = Pace()
        self.has_overrun = False  # whether the cursors may be past the delivered block
        self._status = status
        by_seed = dict(zip(plan.seeds(), draws, strict=True))
        # So that two workers of a queue never share a `random_map`'s draws.
        salts = tuple(draw.seed for seed, draw in by_seed.items() if isinstance(seed, FreshSeed))
        devices = dict(pair for node in plan.walk() for pair in node.pin_device().items())
        self._run = Run(by_seed, self.scope, status, options, salts=salts, grain=1, devices=devices)
        self._plan, self._mark = plan, mark
        self._cursor: Cursor | None = None

    def cursor(self) -> Cursor:
        if self._cursor is None:
            self._status.restoring = True
            try:
                self._cursor = self._run.open(self._plan, self._mark)
            finally:
                self._status.restoring = False
        return self._cursor

    def read_elements(self, n: int) -> Block | None:
        block = self.cursor().read(n)
        return block and for_consumer(block)

    def close(self) -> None:
        self._run.close(self._cursor)


def blocks_of(plan: Plan) -> Generator[Block, None, None]:
    """The next epoch as the cursors give it, for a consumer that needs no states."""
    with contextlib.closing(Session(plan, draw_seeds(plan, None), Status(), START)) as session:
        while block := session.pace.read(session.cursor().read, sys.maxsize)[0]:
            yield block
