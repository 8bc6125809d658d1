"""The sequences that `pack` reads, and the rows that it makes of them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.engine.data.block import BLOCK_BYTES, Block
from feedline.engine.execute.calls import call_on_each
from feedline.engine.execute.transform import Transform
from feedline.engine.plan.node import NOT_STORED, node
from feedline.engine.plan.traits import Work
from feedline.runtime.scope import Scope
from feedline.spec import nest
from feedline.spec.arrays import is_foreign_array, to_array
from feedline.spec.dtypes import Array, DType
from feedline.spec.stack import join_rows
from feedline.spec.uneven import padding_of
from feedline.spec.values import RaggedTensor, SparseTensor

if TYPE_CHECKING:
    from feedline.ops.batch.pack import Pack

# Over so many pieces, NumPy numbers a row's tokens sooner than a loop over the pieces does.
_MANY_PIECES = 48
# `Demand` averages the sizes of about so many inputs.
_RECENT_INPUTS = 64
# `Demand` reads up to so many rows ahead, but only this share of the tokens that came before.
_ROWS_AHEAD = 4
_SHARE_AHEAD = 1 / 16


@dataclass(slots=True)
class Sequence:
    """An input, or a piece of one."""

    size: int
    arrays: list[Array]
    structure: nest.Structure | None = None  # None for a lone array
    # The places in `arrays` of the carried leaves. Each is an array that holds its one value.
    carried: tuple[int, ...] = ()

    def cut(self, start: int, stop: int) -> Sequence:
        arrays = [array[start:stop] for array in self.arrays]
        for at in self.carried:
            arrays[at] = self.arrays[at]
        return Sequence(stop - start, arrays, self.structure, self.carried)


@node(NOT_STORED, op="pack", work=Work.BOOKKEEPING)
class Sequences(Transform):
    """Makes a `Sequence` of each element, and fails those that cannot be packed."""

    longest: float
    carry: tuple[Any, ...] | None

    def apply(self, block: Block, scope: Scope) -> Block:
        if not (block.failures or self.carry) and block.structure is None:
            block = Block.of(elements := block.elements(views=True))
            sequences = [
                Sequence(len(element), [element])
                for element in elements
                if type(element) is np.ndarray and element.ndim and len(element) <= self.longest
            ]
            if len(sequences) == len(elements):
                return Block.of(sequences)
        return Block.of(*call_on_each(self._measure, block, scope, self.label, False, unpack=False))

    def _measure(self, element: Any) -> Sequence:
        arrays, structure = nest.flatten(element)
        carried: tuple[int, ...] = ()
        if self.carry:
            keys = carried_keys(self.carry, element)
            carried = tuple([at for at, path in enumerate(structure.paths()) if path[0] in keys])
        sizes = set()
        for at, leaf in enumerate(arrays):
            if at in carried:
                if isinstance(leaf, (SparseTensor, RaggedTensor)):
                    raise TypeError(not_carriable(structure.paths()[at], nest.describe(leaf)))
                arrays[at] = to_array(leaf)[None]
                continue
            if type(leaf) is not np.ndarray and is_foreign_array(leaf):
                arrays[at] = leaf = to_array(leaf)
            if not isinstance(leaf, np.ndarray) or not leaf.ndim:
                raise TypeError(not_a_sequence(structure.paths()[at], nest.describe(leaf)))
            sizes.add(len(leaf))
        if len(sizes) != 1:
            lengths = {
                nest.describe_path(path): len(arrays[at])
                for at, path in enumerate(structure.paths())
                if at not in carried
            }
            raise ValueError(
                f"the leaves must be equally long, but have the lengths {lengths}. If one is a "
                "value for the whole sequence, name its key in carry="
            )
        if (size := sizes.pop()) > self.longest:
            raise ValueError(
                f"a sequence of {size} does not fit a row of {self.longest}. Use split=True or a "
                "larger length, or cut or drop it first"
            )
        return Sequence(size, arrays, None if structure.is_leaf() else structure, carried)


def carried_keys(carry: tuple[Any, ...] | None, element: Any) -> set[Any]:
    """The keys or indices of an element, or of its spec, that `carry` names."""
    if not carry:
        return set()
    known = {key: key for key in nest.keys_of(element)} if nest.is_nest(element) else {}
    known |= {name: at for at, name in enumerate(getattr(element, "_fields", ()))}
    for key in carry:
        if key not in known:
            raise ValueError(
                f"carry names {key!r}, but the element is {nest.describe(element)}. Name keys of "
                "a dict, or indices of a tuple, that holds the tokens too"
            )
    keys = {known[key] for key in carry}
    if len(keys) == len(element):
        raise ValueError("carry names every field, so no tokens are left. Leave out the tokens")
    return keys


def not_a_sequence(path: nest.Path, found: str) -> str:
    cure = "Select the sequences with map() first"
    if path:
        cure = f"To keep one value for each sequence, pass carry={path[0]!r}; or drop it with map()"
    return f"{nest.describe_path(path)} must be an array of tokens, but is {found}. {cure}"


def not_carriable(path: nest.Path, found: str) -> str:
    return (
        f"{nest.describe_path(path)} is carried, so it must be a number, a string or an array, but "
        f"is {found}. Convert it with map() first"
    )


def padding_for(padding: Any, values: Array, path: nest.Path, is_carried: bool) -> Array:
    """The scalar that pads the leaf at `path`. A carried leaf takes only one that names it."""
    if is_carried and not (nest.is_nest(padding) and path[0] in nest.keys_of(padding)):
        padding = None
    for key in path:
        if padding is None or not nest.is_nest(padding):
            break  # it stands for all the leaves below
        if key not in nest.keys_of(padding):
            raise ValueError(f"padding_value has no value for {nest.describe_path(path)}")
        padding = padding[key]
    return padding_of(padding, values, path)


class RowMaker:
    """Joins pieces into padded rows, for one cursor."""

    def __init__(self, plan: Pack) -> None:
        self._plan = plan
        self._length = plan.length
        self._counting = np.arange(plan.length, dtype=np.int32)
        self._paddings: dict[tuple[nest.Path, DType], Array] = {}

    def make(self, pieces: list[Sequence]) -> dict[str, Any] | Exception:
        """The row of pieces whose sizes add up to `length` at most, or its failure."""
        sizes = [piece.size for piece in pieces]
        used = sum(sizes)
        try:
            tokens = self._tokens(pieces, sizes, used)
        except (TypeError, ValueError) as error:
            return self._plan.label_error(error.with_traceback(None))
        segment_ids, positions = np.zeros(self._length, np.int32), np.zeros(self._length, np.int32)
        counting, start = self._counting, 0
        if len(sizes) > _MANY_PIECES:
            counts = np.array(sizes)
            starts = counts.cumsum(dtype=np.int32) - counts.astype(np.int32)
            segment_ids[:used] = (counting[: len(sizes)] + 1).repeat(counts)
            np.subtract(counting[:used], starts.repeat(counts), out=positions[:used])
        else:
            for number, size in enumerate(sizes, start=1):
                stop = start + size
                segment_ids[start:stop] = number
                positions[start:stop] = counting[:size]
                start = stop
        return {"tokens": tokens, "segment_ids": segment_ids, "positions": positions}

    def _tokens(self, pieces: list[Sequence], sizes: list[int], used: int) -> Any:
        structure, carried = pieces[0].structure, pieces[0].carried
        for piece in pieces:
            if piece.structure != structure:
                raise ValueError("the sequences of one row differ in their nesting")
        if structure is None:
            return self._join([piece.arrays[0] for piece in pieces], used, ())
        leaves = []
        for at, path in enumerate(structure.paths()):
            parts = [piece.arrays[at] for piece in pieces]
            leaves.append(
                self._repeat(parts, sizes, path) if at in carried else self._join(parts, used, path)
            )
        return structure.unflatten(leaves)

    def _join(self, parts: list[Array], used: int, path: nest.Path) -> Array:
        dtype = parts[0].dtype
        for part in parts:
            if part.dtype is not dtype or part.ndim != 1:
                parts = [join_rows(parts, path)]
                if used == self._length:
                    return parts[0]
                break
        row = np.empty((self._length, *parts[0].shape[1:]), parts[0].dtype)
        np.concatenate(parts, out=row[:used])
        if used < self._length:
            row[used:] = self._padding(row[:used], path, False)
        return row

    def _repeat(self, parts: list[Array], sizes: list[int], path: nest.Path) -> Array:
        values = join_rows(parts, path)
        if values.dtype.kind == "f" and all(part.dtype.kind in "iu" for part in parts):
            raise ValueError(
                f"{nest.describe_path(path)} is signed in one sequence and uint64 in another, and "
                "no dtype holds both. Give it one dtype with map() first, such as np.uint64"
            )
        if gap := self._length - sum(sizes):
            filler = np.empty_like(values[:1])
            filler[...] = self._padding(values, path, True)
            values, sizes = np.concatenate([values, filler]), [*sizes, gap]
        return values.repeat(sizes, axis=0)

    def _padding(self, values: Array, path: nest.Path, is_carried: bool) -> Array:
        key = path, values.dtype
        # An object array's padding depends on whether it holds `bytes` or `str`.
        if key not in self._paddings or values.dtype.hasobject:
            self._paddings[key] = padding_for(self._plan.padding, values, path, is_carried)
        return self._paddings[key]


class Demand:
    """Says how many inputs to ask for. Each read runs all the earlier operators, so few are best.

    Attributes:
        most_rows: How many rows one block may have.
    """

    def __init__(self, length: int) -> None:
        self.most_rows = max(1, BLOCK_BYTES // (16 * length))
        self._most_ahead = min(_ROWS_AHEAD, self.most_rows) * length
        self._ahead = 0.0
        # The number and the total size of the recent inputs.
        self._inputs = 0.0
        self._tokens = 0.0

    def request(self, tokens: int) -> int:
        """How many inputs hold about `tokens`; but few while the mean size is a guess."""
        inputs, wanted = self._inputs, max(tokens, self._ahead)
        return 1 + int(min(wanted * inputs / (self._tokens + inputs or 1), 2 * inputs))

    def items_of(self, block: Block) -> list[Any]:
        """The `Sequence` or the failure at each position. Their sizes inform later requests."""
        items = block.elements()
        tokens = sum([item.size for item in items if item])
        kept = max(0.5, 1 - len(items) / _RECENT_INPUTS)
        self._inputs = self._inputs * kept + len(items)
        self._tokens = self._tokens * kept + tokens
        self._ahead = min(self._ahead + tokens * _SHARE_AHEAD, self._most_ahead)
        if block.failures:
            return [block.failures.get(at, item) for at, item in enumerate(items)]
        return items
