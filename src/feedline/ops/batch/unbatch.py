"""`unbatch`, and `rebatch`, which batches its rows again."""

from typing import Any

import numpy as np

from feedline.engine.cursors.buffered import BufferedCursor, PeekingCursor
from feedline.engine.cursors.cursor import Cursor, ReadingCursor, read_fully
from feedline.engine.cursors.unary import NO_INPUT, UnaryCursor
from feedline.engine.data.block import Block, concatenate
from feedline.engine.data.columns import Column, Dense, Lists, Objects, StringBatches, Strings
from feedline.engine.execute.specs import known_spec
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import UNKNOWN_CARDINALITY, CountOf, SpecOf, Unary, node
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.traits import Drains, Selects, Trait
from feedline.engine.state.marks import START, Mark
from feedline.ops.batch.batch import Batch
from feedline.spec import nest
from feedline.spec.arrays import is_foreign_array, to_array
from feedline.spec.convert import spec_of
from feedline.spec.specs import unbatched
from feedline.spec.uneven import without_rows
from feedline.spec.values import RaggedTensor, SparseTensor, rows_of


@node(
    "Unbatch",
    op="unbatch",
    selects=Selects.BY_CONTENT,
    drains=Drains.ALWAYS,
    traits=Trait.READS_SKIPPED,
)
class Unbatch(Unary):
    """Gives the rows of each input. A failed input fills one position."""

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _UnbatchCursor(self, context, mark)

    def ordering(self) -> dict[str, Any]:
        return {}

    def spec(self, of: SpecOf) -> Any:
        batch = of(self.source)
        rows = nest.map_leaves(unbatched, batch)
        if len(sizes := _leading_sizes(batch) - {None}) > 1:
            raise ValueError(f"the leaves must have equally many rows, but have {sizes}")
        return rows

    def cardinality(self, of: CountOf) -> int:
        if (count := of(self.source)) <= 0:
            return count
        size = self.rows_per_input()
        return UNKNOWN_CARDINALITY if size is None else count * size

    def rows_per_input(self) -> int | None:
        # A batch knows its size even after a function, which hides the rest of the spec.
        source = self.source
        while isinstance(source, Unary) and type(source).spec is Unary.spec:
            source = source.source
        if isinstance(source, Batch):
            return source.fixed_size
        return next(iter(_leading_sizes(known_spec(source)) - {None}), None)

    def split(self, block: Block) -> Block:
        """The rows of all the elements; there may be none."""
        if block.failures:
            parts = self._split_each(block)
        elif type(column := block.sole_column()) is StringBatches:
            parts = [Block([Strings(strings)], len(strings)) for strings in column.items]
        else:
            block = block.loaded()
            arrays = [column.array for column in block.columns if type(column) is Dense]
            sizes = {array.shape[1] if array.ndim > 1 else None for array in arrays}
            if len(arrays) == len(block.columns) and len(sizes) == 1 and None not in sizes:
                size = len(block) * arrays[0].shape[1]
                rows: list[Column] = [Dense(a.reshape(size, *a.shape[2:])) for a in arrays]
                return Block(rows, size, block.structure)
            parts = self._split_each(block)
        return concatenate([part for part in parts if part] or [Block.of([])])

    def _split_each(self, block: Block) -> list[Block]:
        parts = []
        for at, element in enumerate(block.elements()):
            try:
                failure = block.failures.get(at)
                parts.append(_rows(element) if failure is None else Block.of_outcomes([failure]))
            except (TypeError, ValueError) as error:
                parts.append(Block.of_outcomes([self.label_error(error.with_traceback(None))]))
        return parts


class _UnbatchCursor(BufferedCursor):
    def __init__(self, plan: Unbatch, context: OpenContext, mark: Mark) -> None:
        self._plan = plan
        self._scope = context.scope
        self._source = context.open(plan.source, mark.get("input", START))
        self._rows_per_input = 0

    def close(self) -> None:
        self._source.close()

    def _fill(self, n: int) -> Block | None:
        self._scope.check()
        request = max(1, n // self._rows_per_input) if self._rows_per_input else 1
        if not (block := self._source.read(request)):
            return None
        rows = self._plan.split(block)
        self._rows_per_input = -(-len(rows) // len(block))
        return rows

    def _mark_between_blocks(self) -> Mark:
        return {"input": self._source.mark()}


def _leading_sizes(spec: Any) -> set[int | None]:
    shapes = (getattr(leaf, "shape", None) for _, leaf in nest.leaves_of(spec))
    return {shape[0] if shape else None for shape in shapes}


def _rows(element: Any) -> Block:
    sizes: dict[int, nest.Path] = {}

    def to_column(path: nest.Path, leaf: Any) -> Column:
        leaf = to_array(leaf) if is_foreign_array(leaf) else leaf
        if isinstance(leaf, np.ndarray) and leaf.ndim:
            sizes.setdefault(len(leaf), path)
            return Dense(np.ascontiguousarray(leaf))
        if not isinstance(leaf, RaggedTensor | SparseTensor):
            raise ValueError(f"{nest.describe_path(path)} has no rows: it is {nest.describe(leaf)}")
        if isinstance(leaf, RaggedTensor) and isinstance(leaf.values, np.ndarray):
            sizes.setdefault(len(leaf), path)
            return Lists.of(leaf)
        rows = rows_of(leaf)
        sizes.setdefault(len(rows), path)
        return Objects(rows)

    columns = nest.map_leaves(to_column, element)
    if len(sizes) != 1:
        found = ", ".join(f"{nest.describe_path(path)} has {size}" for size, path in sizes.items())
        raise ValueError(f"the leaves must have equally many rows, but {found or 'there are none'}")
    return Block.of_columns(columns, next(iter(sizes)))


@node("Rebatch", op="rebatch")
class Rebatch(Batch):
    """Batches the rows of `source`, by each of `sizes` in turn. `size` is the largest."""

    source: Unbatch
    sizes: tuple[int, ...]

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return (
            super().open(context, mark) if self._is_even() else _UnevenCursor(self, context, mark)
        )

    def input_purpose(self, purpose: Purpose) -> Purpose:
        return purpose.in_fixed_order()

    def ordering(self) -> dict[str, Any]:
        return {"batch_size": list(self.sizes), "drop_remainder": self.drop_remainder}

    def cardinality(self, of: CountOf) -> int:
        return UNKNOWN_CARDINALITY

    @property
    def fixed_size(self) -> int | None:
        rows = self.source.rows_per_input()
        whole = self.drop_remainder or (rows is not None and not rows % self.size)
        return self.size if whole and self._is_even() else None

    def _is_even(self) -> bool:
        return min(self.sizes) == self.size


class _UnevenCursor(UnaryCursor, ReadingCursor):
    def __init__(self, plan: Rebatch, context: OpenContext, mark: Mark) -> None:
        source = context.open_input(plan.source, mark, "input")
        self._rows = PeekingCursor(source)
        super().__init__(source if source is NO_INPUT else self._rows)
        self._plan = plan
        self._turn: int = mark.get("turn", 0)

    def read(self, n: int) -> Block | None:
        if self.has_ended:
            return None
        plan = self._plan
        while not (size := self._next_size()):
            if empty := self._make_empty_batch():
                return empty
        parts = read_fully(self._rows, size)
        if sum(map(len, parts)) < size:
            self.end()
        dropped = self.has_ended and plan.drops(parts)
        return plan.cut(concatenate(parts)) if parts and not dropped else None

    def position(self) -> Mark:
        return {"input": self._rows.mark(), "turn": self._turn}

    def _next_size(self) -> int:
        turn, self._turn = self._turn, (self._turn + 1) % len(self._plan.sizes)
        return self._plan.sizes[turn]

    def _make_empty_batch(self) -> Block | None:
        """A batch of no rows, like the spec or like the next row; None if there is neither."""
        if (spec := known_spec(self._plan)) is None:
            row = self._rows.peek(1)
            if not row or (batch := self._plan.cut(row)).failures:
                return None
            spec = spec_of(batch.elements()[0])
        return Block.of([nest.map_leaves(lambda _, leaf: without_rows(leaf), spec)])
