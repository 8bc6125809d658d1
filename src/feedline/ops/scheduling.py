"""Operators that change how elements are made, and not which, such as `prefetch`."""

from feedline.engine.block import Block
from feedline.engine.cursor import Cursor
from feedline.engine.lookahead import Lookahead
from feedline.engine.marks import Mark
from feedline.engine.options import Options
from feedline.engine.plan import OneToOne, plan_node
from feedline.engine.prefetcher import Prefetcher
from feedline.engine.run import Run


@plan_node
class Prefetch(OneToOne):
    op = "prefetch"

    size: int

    def open(self, run: Run, mark: Mark) -> Cursor:
        if not self.size or any(node.needs_consumers_thread() for node in self.source.walk()):
            return run.open(self.source, mark)
        return Prefetcher(self.source, run, mark, self.size, run.buffer_bytes)


@plan_node
class OnDemand(OneToOne):
    """Asks for one element at a time, so that requests do not grow ahead of the consumer."""

    op = "on demand"

    def open(self, run: Run, mark: Mark) -> Cursor:
        return _SingleReader(run.open(self.source, mark))


class _SingleReader(Lookahead):
    def _fetch(self, n: int) -> tuple[Block, Mark] | None:
        return super()._fetch(1)


@plan_node
class WithOptions(OneToOne):
    """Only holds the options: an iterator collects them from its whole pipeline."""

    op = "with_options"

    options: Options

    def open(self, run: Run, mark: Mark) -> Cursor:
        return run.open(self.source, mark)
