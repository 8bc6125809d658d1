"""Operators that change how elements are made, and not which, such as `prefetch`."""

from feedline.engine.cursors.buffered import Lookahead
from feedline.engine.cursors.cursor import Cursor
from feedline.engine.data.block import Block
from feedline.engine.execute.prefetcher import Prefetcher
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import OneToOne, plan_node
from feedline.engine.plan.options import Options
from feedline.engine.state.marks import Mark


@plan_node
class Prefetch(OneToOne):
    op = "prefetch"

    size: int

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        if not self.size or any(node.needs_consumers_thread() for node in self.source.walk()):
            return context.open(self.source, mark)
        return Prefetcher(self.source, context, mark, self.size, context.buffer_bytes)


@plan_node
class OnDemand(OneToOne):
    """Asks for one element at a time, so that requests do not grow ahead of the consumer."""

    op = "on demand"

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _SingleReader(context.open(self.source, mark))


class _SingleReader(Lookahead):
    def _fetch(self, n: int) -> tuple[Block, Mark] | None:
        return super()._fetch(1)


@plan_node
class WithOptions(OneToOne):
    """Only holds the options: an iterator collects them from its whole pipeline."""

    op = "with_options"

    options: Options

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return context.open(self.source, mark)
