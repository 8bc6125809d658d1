"""Operators that change how elements are made, and not which, such as `prefetch`."""

from functools import partial

from feedline.engine.cursors.buffered import PeekingCursor
from feedline.engine.cursors.cursor import Cursor
from feedline.engine.cursors.sizing import BlockSizer
from feedline.engine.data.block import Block
from feedline.engine.execute.prefetcher import Prefetcher
from feedline.engine.execute.transform import OneToOne
from feedline.engine.plan.capabilities import SetsOptions
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import node
from feedline.engine.plan.options import Options
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.traits import Trait, Work
from feedline.engine.plan.tree import has
from feedline.engine.state.marks import Mark


@node("Prefetch", op="prefetch", work=Work.HANDING_OVER, traits=Trait.PASSES_COLUMNS)
class Prefetch(OneToOne):
    size: int

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        if not self._runs_ahead():
            return context.open(self.source, mark)
        opening = partial(OpenContext.open, plan=self.source, mark=mark)
        sizer = BlockSizer.for_buffer(context.buffer_bytes, not has(self.source, Trait.HAS_EFFECTS))
        return Prefetcher(opening, context, self.size, context.buffer_bytes, sizer=sizer)

    def input_purpose(self, purpose: Purpose) -> Purpose:
        return purpose._replace(awaited=1)  # its blocks do not end where its consumer's do

    def notes(self, options: Options) -> list[str]:
        return ["runs its input on another thread"] * self._runs_ahead()

    def _runs_ahead(self) -> bool:
        return bool(self.size) and not has(self.source, Trait.CONSUMERS_THREAD)


@node("OnDemand", op="on demand")
class OnDemand(OneToOne):
    """Asks for one element at a time, so that requests do not grow ahead of the consumer."""

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _SingleReader(context.open(self.source, mark))


class _SingleReader(PeekingCursor):
    def _fill(self, n: int) -> Block | None:
        return super()._fill(1)


@node("WithOptions", op="with_options", traits=Trait.PASSES_COLUMNS)
class WithOptions(OneToOne, SetsOptions):
    """Holds options, and does nothing else: an iterator collects them from its whole pipeline."""

    options: Options

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return context.open(self.source, mark)
