"""`prefetch`."""

from dataclasses import dataclass

from feedline.engine.marks import Mark
from feedline.engine.plan import Cursor, Plan, Run
from feedline.engine.prefetcher import Prefetcher


@dataclass(frozen=True, eq=False)
class Prefetch(Plan):
    op = "prefetch"

    source: Plan
    size: int

    def open(self, run: Run, mark: Mark) -> Cursor:
        if not self.size:
            return run.open(self.source, mark)
        return Prefetcher(self.source, run, mark, self.size)

    def ordering(self) -> None:
        return None
