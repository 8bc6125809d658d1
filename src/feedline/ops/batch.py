"""`batch`."""

from dataclasses import dataclass, replace
from typing import Any

from feedline.engine.block import Block, concatenate
from feedline.engine.columns import StringBatches, Strings
from feedline.engine.marks import START, Mark, advanced
from feedline.engine.plan import Cursor, Plan, Run, Status


@dataclass(frozen=True, eq=False)
class Batch(Plan):
    """A batch covers `size` positions, and is one error if any of them failed.

    A remainder that holds an error is never dropped: the error may stand for the rest of a file.
    """

    op = "batch"

    source: Plan
    size: int
    drop_remainder: bool

    def open(self, run: Run, mark: Mark) -> Cursor:
        if mark.get("ended"):
            return _BatchCursor(self, run, None)
        return _BatchCursor(self, run, run.open(self.source, mark.get("source", START)))

    def ordering(self) -> dict[str, Any]:
        return {"batch_size": self.size, "drop_remainder": self.drop_remainder}

    def cut(self, block: Block) -> Block:
        """The batches of `block`; the last may be short."""
        failures: dict[int, Exception] = {}
        for at in sorted(block.failures):
            failures.setdefault(at // self.size, block.failures[at])
        bounds = [(at, min(at + self.size, len(block))) for at in range(0, len(block), self.size)]
        if isinstance(column := block.sole_column(), Strings):
            lazy = StringBatches([column.strings.slice(start, stop) for start, stop in bounds])
            return Block([lazy], len(bounds), None, failures)
        block = block.loaded()  # one long gather beats one for each batch
        batches = []
        for index, (start, stop) in enumerate(bounds):
            try:
                batches.append(None if index in failures else block.stack(start, stop))
            except (TypeError, ValueError) as error:
                batches.append(None)
                failures[index] = self.sign(error.with_traceback(None))
        return Block.of(batches, failures)


@dataclass
class _BatchCursor(Cursor):
    plan: Batch
    run: Run
    source: Cursor | None  # None once it has ended

    def read(self, n: int) -> Block | None:
        block = self.source and self.source.read(n * self.plan.size)
        if not block:
            return None
        # Whole batches are cut where they lie; only the last is joined from several blocks.
        whole = len(block) - len(block) % self.plan.size
        parts = [block.slice(0, whole)] if whole else []
        if whole < len(block) and (last := self._complete([block.slice(whole, len(block))])):
            parts.append(last)
        return concatenate([self.plan.cut(part) for part in parts]) if parts else None

    def skip(self, n: int) -> int:
        if not self.source:
            return 0
        before = self.source.mark()
        whole, rest = divmod(self.source.skip(n * self.plan.size), self.plan.size)
        if whole == n:
            return n
        self._end()
        if not rest or not self.plan.drop_remainder:
            return whole + bool(rest)
        # Only reading the remainder tells whether it holds an error, and so fills a position.
        replay = replace(self.run, status=Status(restoring=True))
        self.source = replay.open(self.plan.source, advanced(before, whole * self.plan.size))
        return whole + bool(self._complete([]))

    def mark(self) -> Mark:
        return {"source": self.source.mark()} if self.source else {"ended": True}

    def close(self) -> None:
        if self.source:
            self.source.close()

    def _complete(self, parts: list[Block]) -> Block | None:
        """The elements of the batch that starts with `parts`, unless it is dropped."""
        missing = self.plan.size - sum(map(len, parts))
        while missing and self.source and (block := self.source.read(missing)):
            parts.append(block)
            missing -= len(block)
        if missing:
            self._end()
            if self.plan.drop_remainder and not any(part.failures for part in parts):
                return None
        return concatenate(parts)

    def _end(self) -> None:
        self.close()
        self.source = None
