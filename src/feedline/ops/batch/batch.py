"""`batch`."""

import contextlib
import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.engine.cursors.cursor import Cursor, Picked, pick_fully, read_fully
from feedline.engine.data.block import Block, concatenate
from feedline.engine.data.columns import (
    Allocate,
    Column,
    Dense,
    Objects,
    StringBatches,
    Strings,
    is_ragged,
)
from feedline.engine.execute.specs import known_spec
from feedline.engine.plan.context import OpenContext, Status
from feedline.engine.plan.node import CountOf, Plan, SpecOf, Unary, plan_node
from feedline.engine.state.marks import START, Mark, advanced
from feedline.spec import nest
from feedline.spec.dtypes import Indices
from feedline.spec.specs import batched, is_ragged_row
from feedline.spec.uneven import to_ragged


@plan_node
class Batch(Unary):
    """A batch covers `size` positions, and is one error if any of them failed.

    A remainder that holds an error is never dropped: the error may stand for the rest of a file.
    """

    op = "batch"
    allows_sloppy_input = True

    size: int
    drop_remainder: bool

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        cut = self.cutter(context)
        if mark.get("ended"):
            return _BatchCursor(self, context, cut, None)
        stacked = self.source if type(self).stack is Batch.stack else None
        grain = context.grain * self.size
        context = context._replace(
            grain=grain, stacked=stacked, batch_size=self.size, unstacked=False
        )
        return _BatchCursor(
            self, context, cut, context.open(self.source, mark.get("source", START))
        )

    def cutter(self, context: OpenContext) -> Callable[[Block], Block]:
        return self._cut_unstacked if context.unstacked else self.cut

    def ordering(self) -> dict[str, Any]:
        return {"batch_size": self.size, "drop_remainder": self.drop_remainder}

    def spec(self, of: SpecOf) -> Any:
        return nest.map_leaves(lambda _, leaf: batched(leaf, self.fixed_size), of(self.source))

    def cardinality(self, of: CountOf) -> int:
        if (count := of(self.source)) < 0:
            return count
        return count // self.size if self.drop_remainder else -(-count // self.size)

    @property
    def fixed_size(self) -> int | None:
        """The leading dimension in the spec."""
        return self.size if self.drop_remainder else None

    def drops(self, remainder: list[Block]) -> bool:
        return self.drop_remainder and may_drop(self, remainder)

    def stack(self, block: Block, start: int, stop: int) -> Any:
        """One batch of a loaded block. Raises TypeError or ValueError if they make none."""
        spec, count = self._ragged_input
        if not count or count == sum(map(is_ragged, block.columns)):
            return block.stack(start, stop)

        def stack_leaf(path: nest.Path, column: Column, leaf: Any) -> Any:
            if is_ragged_row(leaf):
                return to_ragged(column.rows(), 1, leaf.row_splits_dtype, path)
            return column.stack(0, stop - start)

        return nest.map_leaves(stack_leaf, block.slice(start, stop).columns_by_leaf(), spec)

    @functools.cached_property
    def _ragged_input(self) -> tuple[Any, int]:
        """The input's spec, and how many rows of ragged values are in it."""
        spec = known_spec(self.source)
        return spec, sum(is_ragged_row(leaf) for _, leaf in nest.leaves_of(spec))

    def cut(self, block: Block) -> Block:
        """The batches of `block`; the last may be short."""
        bounds, failures = self._bounds_and_failures(block)
        if self._can_put_off_strings(block):
            columns = [_cut_lazily(column, bounds) for column in block.columns]
            return Block(columns, len(bounds), block.structure, failures)
        block = block.loaded()  # one long gather beats one for each batch
        batches = []
        for index, (start, stop) in enumerate(bounds):
            try:
                batches.append(None if index in failures else self.stack(block, start, stop))
            except (TypeError, ValueError) as error:
                batches.append(None)
                failures[index] = self.label_error(error.with_traceback(None))
        return Block.of(batches, failures)

    def _cut_unstacked(self, block: Block) -> Block:
        bounds, failures = self._bounds_and_failures(block)
        return Block.of([Unstacked(self, block.slice(*each)) for each in bounds], failures)

    def _bounds_and_failures(
        self, block: Block
    ) -> tuple[list[tuple[int, int]], dict[int, Exception]]:
        failures: dict[int, Exception] = {}
        for at in sorted(block.failures):
            failures.setdefault(at // self.size, block.failures[at])
        starts = range(0, len(block), self.size)
        return [(at, min(at + self.size, len(block))) for at in starts], failures

    def _can_put_off_strings(self, block: Block) -> bool:
        """Then a parser needs no `bytes`, and a consumer makes its own while a prefetch goes on."""
        kinds = set(map(type, block.columns))
        if type(self).stack is not Batch.stack or Strings not in kinds:
            return False
        return kinds == {Strings} or (kinds == {Strings, Dense} and not self._ragged_input[1])


@dataclass
class Unstacked:
    """A batch's elements, for a consumer that has its own memory to stack them in."""

    plan: Batch
    block: Block

    @property
    def nbytes(self) -> int:
        return self.block.nbytes()

    def stack(self, allocate: Allocate) -> Any:
        block, size = self.block, len(self.block)
        block = Block([each.gathered(allocate) for each in block.columns], size, block.structure)
        with contextlib.suppress(ValueError):  # stacking says better what is wrong
            leaves = nest.map_leaves(
                lambda _, each: each.gathered(allocate), block.columns_by_leaf()
            )
            block = Block.of_columns(leaves, size)
        try:
            return self.plan.stack(block, 0, size)
        except (TypeError, ValueError) as error:
            raise self.plan.label_error(error) from None


def may_drop(plan: Plan, remainder: list[Block]) -> bool:
    """Not if it holds an error; but one rank alone must not take a step more, so it logs that."""
    errors = [error for part in remainder for error in part.failures.values()]
    if errors and plan.is_per_rank():
        log_dropped_error(plan.label, errors[0])
    return not errors or plan.is_per_rank()


def log_dropped_error(label: str, error: Exception) -> None:
    logging.getLogger("feedline").warning("%s dropped a remainder with an error: %s", label, error)


def _cut_lazily(column: Column, bounds: list[tuple[int, int]]) -> Column:
    if not isinstance(column, Strings):
        return Objects([column.stack(start, stop) for start, stop in bounds])
    if len(bounds) == 1:
        return StringBatches([column.strings])
    return StringBatches([column.strings.slice(start, stop) for start, stop in bounds])


@dataclass
class _BatchCursor(Cursor):
    plan: Batch
    context: OpenContext
    cut: Callable[[Block], Block]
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
        return concatenate([self.cut(part) for part in parts]) if parts else None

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
        if self.context.status.unsaveable:
            return whole  # the source cannot go back
        # Only reading the remainder tells whether it holds an error, and so fills a position.
        replay = self.context._replace(status=Status(restoring=True))
        self.source = replay.open(self.plan.source, advanced(before, whole * self.plan.size))
        return whole + bool(self._complete([]))

    def pick(self, positions: Indices) -> Picked:
        if positions[-1] == len(positions) - 1 and len(positions) > 1:
            return super().pick(positions)
        # Its elements are picked too: reading them would let a parallel map run on into the gap.
        gap, size = int(positions[0]), self.plan.size
        passed = self.skip(gap) if gap else 0
        block = self.source and pick_fully(self.source, np.arange(size), size)[0]
        whole = block and self._complete([block])
        return (self.cut(whole), passed + 1) if whole else (None, passed)

    def mark(self) -> Mark:
        return {"source": self.source.mark()} if self.source else {"ended": True}

    def close(self) -> None:
        if self.source:
            self.source.close()

    def _complete(self, parts: list[Block]) -> Block | None:
        """The elements of the batch that starts with `parts`, unless it is dropped."""
        if self.source:
            parts += read_fully(self.source, self.plan.size - sum(map(len, parts)))
        if sum(map(len, parts)) < self.plan.size:
            self._end()
            if self.plan.drops(parts):
                return None
        return concatenate(parts)

    def _end(self) -> None:
        self.close()
        self.source = None
