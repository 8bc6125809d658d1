"""`pack`: sequences of tokens, end to end in rows of one length."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from feedline.engine.cursors.buffered import PeekingCursor
from feedline.engine.cursors.cursor import Cursor, ReadingCursor
from feedline.engine.data.block import BLOCK_BYTES, Block
from feedline.engine.execute.calls import call_on_each
from feedline.engine.execute.transform import Transform
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import NOT_STORED, Plan, SpecOf, node
from feedline.engine.plan.traits import Drains, Selects, Trait
from feedline.engine.state.marks import START, Mark
from feedline.runtime.scope import Scope
from feedline.spec import nest
from feedline.spec.arrays import is_foreign_array, to_array
from feedline.spec.dtypes import Array
from feedline.spec.specs import NeedsData, TensorSpec, as_dense
from feedline.spec.stack import join_rows
from feedline.spec.uneven import padding_of


class _Sequence(NamedTuple):
    size: int
    arrays: list[Array]
    structure: nest.Structure

    def cut(self, start: int, stop: int) -> "_Sequence":
        return _Sequence(stop - start, [array[start:stop] for array in self.arrays], self.structure)


@node(
    "Pack",
    op="pack",
    selects=Selects.BY_CONTENT,
    drains=Drains.ALWAYS,
    inputs=("source",),
    traits=Trait.READS_SKIPPED,
)
class Pack(Plan):
    """Packs sequences into rows. A failed input ends the row before it, and fills a position."""

    source: Plan
    length: int
    split: bool
    padding: Any
    drop_remainder: bool

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        longest = None if self.split else self.length
        sequences = _Sequences(self.source, None, longest, name=self.name)
        source = context.open(sequences, mark.get("input", START))
        return _PackCursor(self, source, context.scope, mark.get("offset", 0))

    def ordering(self) -> dict[str, Any]:
        return {"length": self.length, "split": self.split, "drop_remainder": self.drop_remainder}

    def spec(self, of: SpecOf) -> Any:
        def describe(path: nest.Path, leaf: Any) -> TensorSpec:
            if not isinstance(leaf := as_dense(leaf), TensorSpec) or leaf.shape == ():
                raise TypeError(_not_a_sequence(path, f"a {leaf}"))
            if leaf.shape is None:
                raise NeedsData
            self._padding_for(np.empty(0, leaf.dtype), path)
            return leaf.with_shape((self.length, *leaf.shape[1:]))

        numbers = TensorSpec([self.length], np.int32)
        tokens = nest.map_leaves(describe, of(self.source))
        return {"tokens": tokens, "segment_ids": numbers, "positions": numbers}

    def _padding_for(self, values: Array, path: nest.Path) -> Array:
        padding = self.padding
        for key in path:
            if padding is None or not nest.is_nest(padding):
                break  # it stands for all the leaves below
            if key not in nest.keys_of(padding):
                raise ValueError(f"padding_value has no value for {nest.describe_path(path)}")
            padding = padding[key]
        return padding_of(padding, values, path)

    def make_row(self, pieces: list[_Sequence]) -> dict[str, Any]:
        """Joins pieces, whose sizes add up to `length` at most, into one padded row."""
        sizes, structure = [piece.size for piece in pieces], pieces[0].structure
        gap = self.length - sum(sizes)
        if any(piece.structure != structure for piece in pieces):
            raise ValueError("the sequences of one row differ in their nesting")

        def join(path: nest.Path, *parts: Array) -> Array:
            values = join_rows(list(parts), path)
            if not gap:
                return values
            row = np.empty((self.length, *values.shape[1:]), values.dtype)
            row[:-gap], row[-gap:] = values, self._padding_for(values, path)
            return row

        segment_ids, positions = np.zeros(self.length, np.int32), np.zeros(self.length, np.int32)
        counting, start = np.arange(max(sizes), dtype=np.int32), 0
        for number, size in enumerate(sizes, start=1):
            segment_ids[start : start + size] = number
            positions[start : start + size] = counting[:size]
            start += size
        tokens = structure.unflatten(map(join, structure.paths(), *[p.arrays for p in pieces]))
        return {"tokens": tokens, "segment_ids": segment_ids, "positions": positions}


@node(NOT_STORED, op=Pack.op)
class _Sequences(Transform):
    """Measures each element, and fails those that cannot be packed."""

    longest: int | None

    def apply(self, block: Block, scope: Scope) -> Block:
        return Block.of(*call_on_each(self._measure, block, scope, self.label, False, unpack=False))

    def _measure(self, element: Any) -> _Sequence:
        arrays, structure = nest.flatten(element)
        for at, leaf in enumerate(arrays):
            if type(leaf) is not np.ndarray and is_foreign_array(leaf):
                arrays[at] = leaf = to_array(leaf)
            if not isinstance(leaf, np.ndarray) or not leaf.ndim:
                raise TypeError(_not_a_sequence(structure.paths()[at], nest.describe(leaf)))
        if len(set(map(len, arrays))) != 1:
            lengths = zip(map(nest.describe_path, structure.paths()), map(len, arrays), strict=True)
            raise ValueError(
                f"the leaves must be equally long, but have the lengths {dict(lengths)}"
            )
        size = len(arrays[0])
        if self.longest is not None and size > self.longest:
            raise ValueError(
                f"a sequence of {size} does not fit a row of {self.longest}. Use split=True or a "
                "larger length, or cut or drop it first"
            )
        return _Sequence(size, arrays, structure)


def _not_a_sequence(path: nest.Path, found: str) -> str:
    return (
        f"{nest.describe_path(path)} must be an array of tokens, but is {found}. Select the "
        "sequences with map() first"
    )


class _PackCursor(ReadingCursor):
    def __init__(self, plan: Pack, source: Cursor, scope: Scope, offset: int) -> None:
        self._plan = plan
        self._source = PeekingCursor(source)
        self._scope = scope
        self._offset = offset  # how much of the next sequence is in earlier rows
        self._inputs_per_row = 1
        # The inputs that were peeked at and are not used up, in reverse; and how many there were.
        self._at_hand: list[Any] = []
        self._peeked = 0

    def read(self, n: int) -> Block | None:
        rows: list[Any] = []
        most = min(n, max(1, BLOCK_BYTES // (16 * self._plan.length)))
        # A further row is begun only on inputs that are at hand, since the source may block.
        while len(rows) < most and (not rows or self._at_hand):
            if (row := self._next_row(most - len(rows))) is None:
                break
            rows.append(row)
        return Block.of_outcomes(rows) or None

    def mark(self) -> Mark:
        self._pass_used_inputs()
        return {"input": self._source.mark(), "offset": self._offset}

    def close(self) -> None:
        self._source.close()

    def _next_row(self, rows_wanted: int) -> Any:
        """A row, a failure, or None at the end."""
        plan, room = self._plan, self._plan.length
        pieces: list[_Sequence] = []
        for item in self._upcoming(rows_wanted * self._inputs_per_row):
            if isinstance(item, Exception):
                if pieces:
                    break
                self._at_hand.pop()
                return item
            size = item.size
            if size > room and not plan.split:
                break
            start, stop = self._offset, min(size, self._offset + room)
            if stop > start:
                pieces.append(item if stop - start == size else item.cut(start, stop))
                room -= stop - start
            self._offset = stop if stop < size else 0
            if not self._offset:
                self._at_hand.pop()
            if not room:
                break
        else:
            if not pieces or plan.drop_remainder:
                return None
        self._inputs_per_row = len(pieces)
        try:
            return plan.make_row(pieces)
        except (TypeError, ValueError) as error:
            return plan.label_error(error.with_traceback(None))

    def _upcoming(self, request: int) -> Iterator[_Sequence | Exception]:
        """Gives the first input that is not used up, again and again, until there is none."""
        while self._at_hand or self._fetch(request):
            yield self._at_hand[-1]

    def _fetch(self, request: int) -> bool:
        self._scope.check()
        self._pass_used_inputs()
        if block := self._source.peek(request):
            items = enumerate(block.elements())
            self._at_hand = [block.failures.get(at, item) for at, item in items][::-1]
            self._peeked = len(block)
        return bool(block)

    def _pass_used_inputs(self) -> None:
        self._source.skip(self._peeked - len(self._at_hand))
        self._peeked = len(self._at_hand)
