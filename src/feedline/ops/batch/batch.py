"""`batch`."""

import contextlib
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from feedline.engine.cursors.cursor import Cursor, Picked, pick_fully, read_fully
from feedline.engine.cursors.unary import UnaryCursor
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
from feedline.engine.data.spans import SpanBatch, SpanBatches, Spans
from feedline.engine.execute.specs import known_spec
from feedline.engine.plan.capabilities import ChangeableSize, FeedsBatch, Fuses, RandomAccess, Rows
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import (
    NO_FIELDS,
    CountOf,
    FieldPaths,
    Plan,
    SpecOf,
    Unary,
    node,
    set_by_lowering,
)
from feedline.engine.plan.options import Options
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.traits import Drains, Selects, Trait, Work
from feedline.engine.plan.tree import is_per_rank
from feedline.engine.state.marks import Mark, advanced
from feedline.spec import nest
from feedline.spec.dtypes import Indices
from feedline.spec.specs import TensorSpec, batched, is_ragged_row
from feedline.spec.uneven import to_ragged


@node("Batch", op="batch", selects=Selects.BY_POSITION, drains=Drains.ALWAYS, work=Work.COPYING)
class Batch(Unary, Fuses, ChangeableSize, RandomAccess):
    """Stacks each `size` positions into a batch, which is one error if any of them failed.

    Subclasses that join elements in another way write `stack` and `spec`, and clear `only_copies`.
    They get the cursor, skipping, marks and access by index.

    A remainder that holds an error is never dropped: the error may stand for the rest of a file.
    """

    size: int
    drop_remainder: bool

    # Whether its consumer stacks each batch, in memory of its own.
    leaves_unstacked: bool = set_by_lowering(default=False)
    # Whether `stack` only copies the elements, as it does unless a subclass pads them.
    only_copies: ClassVar[bool] = True

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return BatchCursor(self, context, context.open_input(self.source, mark), self.cut)

    def rows(self, context: OpenContext) -> Rows:
        length, make, row_bytes, least_request = context.rows(self.source)
        size = self.size
        whole, rest = divmod(length, size)

        def remainder() -> Block:
            return make(np.arange(length - rest, length))

        def make_batches(indices: Indices) -> Block:
            is_last = indices == whole
            starts, parts = indices[~is_last] * size, []
            if len(starts):
                parts.append(self.cut(make((starts[:, None] + np.arange(size)).ravel())))
            if not is_last.any():
                return parts[0]
            places = np.where(is_last, len(starts), np.cumsum(~is_last) - 1)
            return concatenate([*parts, self.cut(remainder())]).copy_rows(places)

        has_last = bool(rest) and not (self.drop_remainder and self.drops([remainder()]))
        return Rows(whole + has_last, make_batches, row_bytes * size, -(-least_request // size))

    def input_purpose(self, purpose: Purpose) -> Purpose:
        multiple = purpose.sloppy_multiple * self.size
        return purpose._replace(sloppy_multiple=multiple, awaited=purpose.awaited * self.size)

    def input_spans(self, number: int, wanted: FieldPaths) -> FieldPaths:
        return wanted if self.only_copies else NO_FIELDS

    def traits(self) -> int:
        can_fuse = self.only_copies and isinstance(self.source, FeedsBatch)
        return self.declared.traits if can_fuse else self.declared.traits & ~Trait.FUSES

    def fused(self) -> Plan:
        if isinstance(self.source, FeedsBatch):
            return self.rewritten(source=self.source.feeding_batch(self.size))
        return self

    def notes(self, options: Options) -> list[str]:
        return ["fused: the next stage stacks each batch in its own memory"] * self.leaves_unstacked

    def ordering(self) -> dict[str, Any]:
        return {"batch_size": self.size, "drop_remainder": self.drop_remainder}

    def can_change_from(self, saved: Mapping[str, Any]) -> bool:
        return {**saved, "batch_size": self.size} == {"op": self.op, **self.ordering()}

    def as_saved(self, saved: Mapping[str, Any]) -> Plan:
        return self.rewritten(size=saved["batch_size"])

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
        """One batch of a loaded block. Raises TypeError or ValueError if its rows do not stack."""
        spec, count = _ragged_rows_in(self.source)
        if not count or count == sum(map(is_ragged, block.columns)):
            return block.stack(start, stop)

        def stack_leaf(path: nest.Path, column: Column, leaf: Any) -> Any:
            if is_ragged_row(leaf):
                return to_ragged(column.rows(), 1, leaf.row_splits_dtype, path)
            return column.stack(0, stop - start)

        return nest.map_leaves(stack_leaf, block.slice(start, stop).columns_by_leaf(), spec)

    def cut(self, block: Block) -> Block:
        """The batches of `block`; the last may be short."""
        bounds, failures = self._bounds_and_failures(block)
        if self.leaves_unstacked:
            return Block.of([Unstacked(self, block.slice(*each)) for each in bounds], failures)
        if self._can_put_off_strings(block):
            columns = [_cut_lazily(column, bounds) for column in block.columns]
            return Block(columns, len(bounds), block.structure, failures)
        block = block.loaded()  # one long gather beats one for each batch
        if Spans in map(type, block.columns):
            return self._cut_around_spans(block, bounds, failures)
        return Block.of(self._stack_each(block, bounds, failures), failures)

    def _stack_each(
        self, block: Block, bounds: list[tuple[int, int]], failures: dict[int, Exception]
    ) -> list[Any]:
        """The batches. One that does not stack is None, and is added to `failures`."""
        batches = []
        for index, (start, stop) in enumerate(bounds):
            try:
                batches.append(None if index in failures else self.stack(block, start, stop))
            except (TypeError, ValueError) as error:
                batches.append(None)
                failures[index] = self.label_error(error.with_traceback(None))
        return batches

    def _cut_around_spans(
        self, block: Block, bounds: list[tuple[int, int]], failures: dict[int, Exception]
    ) -> Block:
        """Stacks the frames of the spans with the other columns, and leaves their strings alone."""
        structure = block.structure
        frames = [each.frame if isinstance(each, Spans) else each for each in block.columns]
        batches = self._stack_each(Block(frames, len(block), structure), bounds, failures)
        filler = [None] * len(frames)
        leaves_of = structure.flatten_up_to if structure else lambda batch: [batch]
        rows = [filler if batch is None else leaves_of(batch) for batch in batches]
        columns: list[Column] = []
        for column, leaves in zip(block.columns, zip(*rows, strict=True), strict=True):
            if isinstance(column, Spans):
                parts = [
                    None if frame is None else SpanBatch(column.strings_in(*each), frame)
                    for each, frame in zip(bounds, leaves, strict=True)
                ]
                columns.append(SpanBatches(parts))
            else:
                columns.append(Objects(list(leaves)))
        return Block(columns, len(bounds), structure, failures)

    def _bounds_and_failures(
        self, block: Block
    ) -> tuple[list[tuple[int, int]], dict[int, Exception]]:
        failures: dict[int, Exception] = {}
        length, size = len(block), self.size
        for at in sorted(block.failures) if block.failures else ():
            failures.setdefault(at // size, block.failures[at])
        if length <= size:
            return [(0, length)], failures
        return [(at, min(at + size, length)) for at in range(0, length, size)], failures

    def _can_put_off_strings(self, block: Block) -> bool:
        """Whether strings can stay in their buffers, so that a parser needs no `bytes` of them."""
        kinds = set(map(type, block.columns))
        if not self.only_copies or Strings not in kinds:
            return False
        return kinds == {Strings} or (
            kinds == {Strings, Dense} and not _ragged_rows_in(self.source)[1]
        )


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


def _ragged_rows_in(plan: Plan) -> tuple[Any, int]:
    """The plan's spec, and how many rows of ragged values are in it."""
    if type(spec := known_spec(plan)) is TensorSpec:
        return spec, 0
    if (count := vars(plan).get("_ragged_rows")) is None:
        count = vars(plan)["_ragged_rows"] = sum(
            is_ragged_row(leaf) for _, leaf in nest.leaves_of(spec)
        )
    return spec, count


def may_drop(plan: Plan, remainder: list[Block]) -> bool:
    """Whether a remainder can be dropped, which it cannot if it holds an error.

    After `sharded_batch` the error is logged instead, since no rank may take one step more.
    """
    errors = [error for part in remainder for error in part.failures.values()]
    if errors and is_per_rank(plan):
        log_dropped_error(plan.label, errors[0])
    return not errors or is_per_rank(plan)


def log_dropped_error(label: str, error: Exception) -> None:
    logging.getLogger("feedline").warning("%s dropped a remainder with an error: %s", label, error)


def _cut_lazily(column: Column, bounds: list[tuple[int, int]]) -> Column:
    if not isinstance(column, Strings):
        return Objects([column.stack(start, stop) for start, stop in bounds])
    if len(bounds) == 1:
        return StringBatches([column.strings])
    return StringBatches([column.strings.slice(start, stop) for start, stop in bounds])


class BatchCursor(UnaryCursor):
    def __init__(
        self, plan: Batch, context: OpenContext, source: Cursor, cut: Callable[[Block], Block]
    ) -> None:
        """`cut` makes batches of whole batches' elements."""
        super().__init__(source)
        self._plan = plan
        self._context = context
        self._cut = cut

    def read(self, n: int) -> Block | None:
        size = self._plan.size
        if not (block := self.source.read(n * size)):
            return None
        # Whole batches are cut where they lie; only the last is joined from several blocks.
        if not (rest := len(block) % size):
            return self._cut(block)
        whole = len(block) - rest
        parts = [block.slice(0, whole)] if whole else []
        if last := self._complete([block.slice(whole, len(block))]):
            parts.append(last)
        return concatenate([self._cut(part) for part in parts]) if parts else None

    def skip(self, n: int) -> int:
        plan, before = self._plan, self.source.mark()
        whole, rest = divmod(self.source.skip(n * plan.size), plan.size)
        if whole == n:
            return n
        self.end()
        if not rest or not plan.drop_remainder:
            return whole + bool(rest)
        if self._context.status.unsaveable:
            return whole  # the source cannot go back
        # Only reading the remainder tells whether it holds an error, and so fills a position.
        self.source = self._context.replaying().open(
            plan.source, advanced(before, whole * plan.size)
        )
        return whole + bool(self._complete([]))

    def pick(self, positions: Indices) -> Picked:
        if positions[-1] == len(positions) - 1 and len(positions) > 1:
            return super().pick(positions)
        # Its elements are picked too: reading them would let a parallel map run on into the gap.
        gap, size = int(positions[0]), self._plan.size
        passed = self.skip(gap) if gap else 0
        block = pick_fully(self.source, np.arange(size), size)[0]
        whole = block and self._complete([block])
        return (self._cut(whole), passed + 1) if whole else (None, passed)

    def _complete(self, parts: list[Block]) -> Block | None:
        """The elements of the batch that starts with `parts`, unless it is dropped."""
        parts += read_fully(self.source, self._plan.size - sum(map(len, parts)))
        if sum(map(len, parts)) < self._plan.size:
            self.end()
            if self._plan.drops(parts):
                return None
        return concatenate(parts)
