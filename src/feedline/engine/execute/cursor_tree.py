"""An open tree of cursors, from a plan's root."""

import contextlib
import itertools
import sys
from collections.abc import Generator
from typing import Any

from feedline.engine.cursors.cursor import Cursor
from feedline.engine.cursors.sizing import BlockSizer
from feedline.engine.data.block import Block
from feedline.engine.execute.failures import for_consumer
from feedline.engine.execute.tracking import is_tracked, tracked
from feedline.engine.lower import lower
from feedline.engine.plan.addresses import addressed
from feedline.engine.plan.capabilities import HasLanes
from feedline.engine.plan.context import OpenContext, PassBegun, Run, Status
from feedline.engine.plan.node import Plan
from feedline.engine.plan.options import Options
from feedline.engine.plan.purpose import ITERATING, Purpose
from feedline.engine.plan.tree import options_of, seeds_of, with_fixed_seeds
from feedline.engine.state.marks import START, Mark
from feedline.engine.state.past import Eras
from feedline.engine.state.progress import Closed
from feedline.engine.state.seeds import FreshSeed, SeedAndEpoch
from feedline.runtime.scope import Scope

_run_numbers = itertools.count(1)


def draw_seeds(plan: Plan, epoch: int | None) -> list[SeedAndEpoch]:
    """The draws of the plan's seeds for `epoch`, or for the next epoch if that is None."""
    draws = {seed: seed.draw(epoch) for seed in seeds_of(plan)}
    return list(with_fixed_seeds(plan, draws, in_function=False).values()) if draws else []


def root_scope(options: Options, purpose: Purpose) -> Scope:
    """The scope of a whole tree of cursors. A probe's has no threads, so nothing runs ahead."""
    return Scope(max_threads=0 if purpose.is_probe else options.max_threads)


def root_context(
    plan: Plan, draws: list[SeedAndEpoch], status: Status, purpose: Purpose
) -> OpenContext:
    """The context of a logical plan's last node, with a scope of its own."""
    options, by_seed = options_of(plan), dict(zip(seeds_of(plan), draws, strict=True))
    # A queue's worker mixes its drawn name in, so that no two share a `random_map`'s draws.
    salts = tuple(draw.seed for seed, draw in by_seed.items() if isinstance(seed, FreshSeed))
    scope, past = root_scope(options, purpose), past_by_node(plan, status.past.eras)
    return OpenContext(by_seed, scope, status, options, status.files, salts=salts, past=past)


def lane_context(
    context: OpenContext, lane: Plan, index: int, epoch: int, eras: Eras
) -> OpenContext:
    """The context of one lane. Every rank must find the same, so a missing seed counts as 0."""
    draws = {seed: SeedAndEpoch(seed.given or 0, epoch) for seed in seeds_of(lane)}
    draws = with_fixed_seeds(lane, draws, in_function=True)
    context = context._replace(draws=draws, lane=index, past=past_by_node(lane, eras))
    return context.deaf_to(Closed, PassBegun)


def past_by_node(plan: Plan, eras: Eras) -> dict[Plan, Any]:
    """What `OpenContext.past` holds for a logical plan."""
    if not is_tracked(plan):
        return {}
    return {
        node: address if isinstance(node, HasLanes) else eras[address]
        for address, node in reversed(list(addressed(plan)))
        if isinstance(node, HasLanes) or address in eras
    }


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
        keeps_count: bool = True,
    ) -> None:
        self.sizer = BlockSizer()
        self.has_overrun = False
        status.run = Run(next(_run_numbers), bool(mark) or status.run.goes_back)
        self._context = root_context(plan, draws, status, purpose)
        self.scope = self._context.scope
        self._plan, self._mark = lower(plan, purpose), mark
        if keeps_count:
            self._plan = tracked(self._plan)
        self._cursor: Cursor | None = None

    def cursor(self) -> Cursor:
        if self._cursor is None:
            status = self._context.status
            status.restoring = True
            try:
                self._cursor = self._context.restore(self._plan, self._mark)
            finally:
                status.restoring = False
        return self._cursor

    def read_elements(self, n: int) -> Block | None:
        block = self.cursor().read(n)
        return block and for_consumer(block)

    def close(self) -> None:
        self._context.close(self._cursor)


def blocks_of(
    plan: Plan, draws: list[SeedAndEpoch] | None = None, goes_back: bool = False
) -> Generator[Block, None, None]:
    """An epoch as the cursors give it, for a consumer that needs no states; by default the next.

    With `goes_back`, a source that was left in mid-pass is treated as after a `reset`.
    """
    status = Status(run=Run(goes_back=goes_back))
    tree = CursorTree(plan, draws or draw_seeds(plan, None), status, START, keeps_count=False)
    with contextlib.closing(tree):
        while block := tree.sizer.read(tree.cursor().read, sys.maxsize)[0]:
            yield block
