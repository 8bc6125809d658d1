"""`pack`: sequences of tokens, end to end in rows of one length."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline.engine.block import BLOCK_BYTES, Block
from feedline.engine.calls import call_on_each
from feedline.engine.cursor import Cursor, ReadingCursor
from feedline.engine.lookahead import Lookahead
from feedline.engine.marks import START, Mark
from feedline.engine.plan import Plan, Run, SpecOf
from feedline.engine.transform import Transform
from feedline.engine.workers import Scope
from feedline.spec import nest
from feedline.spec.arrays import is_foreign_array, to_array
from feedline.spec.dtypes import Array
from feedline.spec.specs import NeedsData, TensorSpec, as_dense
from feedline.spec.stack import join_rows
from feedline.spec.uneven import padding_of


@dataclass(frozen=True, eq=False)
class Pack(Plan):
    """A failed input ends the row before it, and fills a position of its own."""

    op = "pack"

    source: Plan
    length: int
    split: bool
    padding: Any
    drop_remainder: bool

    def open(self, run: Run, mark: Mark) -> Cursor:
        longest = None if self.split else self.length
        sequences = _Sequences(self.source, None, longest, name=self.name)
        source = Lookahead(run.open(sequences, mark.get("input", START)))
        return _PackCursor(self, source, run.scope, mark.get("offset", 0))

    def ordering(self) -> dict[str, Any]:
        return {"length": self.length, "split": self.split, "drop_remainder": self.drop_remainder}

    def spec(self, of: SpecOf) -> Any:
        def describe(path: nest.Path, leaf: Any) -> TensorSpec:
            if not isinstance(leaf := as_dense(leaf), TensorSpec) or leaf.shape == ():
                raise TypeError(_not_a_sequence(path, f"a {leaf}"))
            if leaf.shape is None:
                raise NeedsData
            return leaf.with_shape((self.length, *leaf.shape[1:]))

        numbers = TensorSpec([self.length], np.int32)
        tokens = nest.map_leaves(describe, of(self.source))
        return {"tokens": tokens, "segment_ids": numbers, "positions": numbers}

    def make_row(self, pieces: list[Any], sizes: list[int]) -> dict[str, Any]:
        """`pieces` are nests of arrays, whose `sizes` add up to a row's at most."""
        gap = self.length - sum(sizes)

        def join(path: nest.Path, *parts: Array) -> Array:
            values = join_rows(list(parts), path)
            if not gap:
                return values
            row = np.empty((self.length, *values.shape[1:]), values.dtype)
            row[:-gap], row[-gap:] = values, padding_of(self.padding, values, path)
            return row

        segment_ids, positions = np.zeros(self.length, np.int32), np.zeros(self.length, np.int32)
        counting, start = np.arange(max(sizes), dtype=np.int32), 0
        for number, size in enumerate(sizes, start=1):
            segment_ids[start : start + size] = number
            positions[start : start + size] = counting[:size]
            start += size
        tokens = nest.map_leaves(join, *pieces)
        return {"tokens": tokens, "segment_ids": segment_ids, "positions": positions}


class _Sequence(NamedTuple):
    size: int
    arrays: Any


@dataclass(frozen=True, eq=False)
class _Sequences(Transform):
    """Measures each element, and fails those that cannot be packed."""

    op = Pack.op

    longest: int | None

    def apply(self, block: Block, scope: Scope) -> Block:
        return Block.of(*call_on_each(self._measure, block, scope, self.label, False, unpack=False))

    def _measure(self, element: Any) -> _Sequence:
        sizes: dict[int, nest.Path] = {}

        def check(path: nest.Path, leaf: Any) -> Array:
            array = (
                leaf if type(leaf) is np.ndarray or not is_foreign_array(leaf) else to_array(leaf)
            )
            if not isinstance(array, np.ndarray) or not array.ndim:
                raise TypeError(_not_a_sequence(path, nest.describe(leaf)))
            sizes.setdefault(len(array), path)
            return array

        arrays = nest.map_leaves(check, element)
        if len(sizes) != 1:
            found = ", ".join(f"{nest.describe_path(path)} has {n}" for n, path in sizes.items())
            raise ValueError(f"the leaves must be equally long, but {found or 'there are none'}")
        [size] = sizes
        if self.longest is not None and size > self.longest:
            raise ValueError(
                f"a sequence of {size} does not fit a row of {self.longest}. Use split=True or a "
                "larger length, or cut or drop it first"
            )
        return _Sequence(size, arrays)


def _not_a_sequence(path: nest.Path, found: str) -> str:
    return (
        f"{nest.describe_path(path)} must be an array of tokens, but is {found}. Select the "
        "sequences with map() first"
    )


class _PackCursor(ReadingCursor):
    def __init__(self, plan: Pack, source: Lookahead, scope: Scope, offset: int) -> None:
        super().__init__()
        self._plan = plan
        self._source = source
        self._scope = scope
        self._offset = offset  # how much of the next sequence is in earlier rows
        self._inputs_per_row = 1

    def read(self, n: int) -> Block | None:
        rows: list[Any] = []
        most = min(n, max(1, BLOCK_BYTES // (16 * self._plan.length)))
        # A further row is begun only on inputs that are at hand, since the source may block.
        while len(rows) < most and (not rows or self._source.at_hand()):
            if (row := self._next_row(most - len(rows))) is None:
                break
            rows.append(row)
        return Block.of_outcomes(rows) or None

    def mark(self) -> Mark:
        return {"input": self._source.mark(), "offset": self._offset}

    def close(self) -> None:
        self._source.close()

    def _next_row(self, rows_wanted: int) -> Any:
        """A row, a failure, or None at the end."""
        plan, room = self._plan, self._plan.length
        pieces: list[Any] = []
        sizes = []
        while room and self._source.stock(rows_wanted * self._inputs_per_row):
            self._scope.check()
            block = self._source.peek(1) or Block.of([])
            if block.failures:
                if not pieces:
                    self._source.skip(1)
                    return block.first_failure()
                break
            [(size, arrays)] = block.elements()
            if size > room and not plan.split:
                break
            start, stop = self._offset, min(size, self._offset + room)
            if stop > start:
                pieces.append(arrays if stop - start == size else _cut(arrays, start, stop))
                sizes.append(stop - start)
                room -= stop - start
            self._offset = stop if stop < size else 0
            if not self._offset:
                self._source.skip(1)
        else:
            if not pieces or (room and plan.drop_remainder):
                return None
        self._inputs_per_row = len(pieces)
        try:
            return plan.make_row(pieces, sizes)
        except (TypeError, ValueError) as error:
            return plan.sign(error.with_traceback(None))


def _cut(arrays: Any, start: int, stop: int) -> Any:
    return nest.map_leaves(lambda _, array: array[start:stop], arrays)
