"""Sources whose data is in memory."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from feedline.engine.data.block import Block
from feedline.engine.data.columns import Column
from feedline.engine.data.tables import ArrayTable, ListTable, ObjectTable, Selection, Table
from feedline.engine.execute.calls import adopted
from feedline.engine.execute.indexed import Indexed
from feedline.engine.plan.capabilities import Rows
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import CountOf, SpecOf, node
from feedline.engine.plan.traits import Work
from feedline.spec import nest
from feedline.spec.arrays import to_array
from feedline.spec.compare import common_spec
from feedline.spec.convert import describe_values, spec_of_leaf
from feedline.spec.copies import copy_element
from feedline.spec.dtypes import Indices
from feedline.spec.elements import conform_all
from feedline.spec.specs import DatasetValue, NeedsData, TensorSpec, unbatched
from feedline.spec.values import RaggedTensor, SparseTensor, rows_of


@node("Slices", op="from_tensor_slices")
class Slices(Indexed):
    """The rows of a table for each leaf. Subclasses only build the tables in other ways."""

    tables: tuple[Table, ...]
    structure: nest.Structure | None
    length: int

    @staticmethod
    def of(tensors: Any, name: str | None) -> Slices:
        leaves, structure = nest.flatten(tensors)
        if not leaves:
            raise ValueError(f"there is no array to slice in {tensors!r}")

        def place(leaf: int) -> str:
            return nest.describe_path(structure.paths()[leaf])

        tables: list[Table] = []
        lengths: list[int] = []
        for at, leaf in enumerate(leaves):
            try:
                table, length = _to_table(leaf)
            except ValueError as error:
                raise ValueError(f"cannot slice {place(at)}: {error}") from None
            if lengths and length != lengths[0]:
                raise ValueError(
                    f"all arrays must be equally long, but {place(0)} has {lengths[0]} "
                    f"rows and {place(at)} has {length}"
                )
            tables.append(table)
            lengths.append(length)
        return Slices(tuple(tables), None if structure.is_leaf() else structure, length, name=name)

    def rows(self, context: OpenContext) -> Rows:
        return Rows(self.length, self._make, sum(table.row_bytes for table in self.tables))

    def ordering(self) -> dict[str, Any]:
        return {"length": self.length}

    def spec(self, of: SpecOf) -> Any:
        specs = [_spec_of_rows(table, of) for table in self.tables]
        return specs[0] if self.structure is None else self.structure.unflatten(specs)

    def cardinality(self, of: CountOf) -> int:
        return self.length

    def _make(self, indices: Indices) -> Block:
        columns: list[Column] = [Selection(table, indices) for table in self.tables]
        return Block(columns, len(indices), self.structure)


@node("Elements", op="from_elements")
class Elements(Slices):
    """Whole elements, each given by the user."""

    @classmethod
    def holding(cls, elements: list[Any], spec: Any, name: str | None) -> Elements:
        return cls((ObjectTable(elements, spec),), None, len(elements), name=name)

    @classmethod
    def checked(cls, elements: list[Any], spec: Any, name: str | None) -> Elements:
        fitting, spec = conform_all(elements, spec)
        return cls.holding([adopted(element) for element in fitting], spec, name)


@node("OneElement", op="from_tensors")
class OneElement(Elements):
    pass


@node("SparseSlices", op="from_sparse_tensor_slices")
class SparseSlices(Elements):
    """Each row of a sparse value, as its indices, values and dense shape."""

    @classmethod
    def of_sparse(cls, sparse: Any, name: str | None) -> Elements:
        if not isinstance(sparse, SparseTensor):
            raise TypeError(f"expected a SparseTensor, not {type(sparse).__name__}")
        rows = [(row.indices, row.values, row.dense_shape) for row in rows_of(sparse)]
        rank = len(sparse.shape) - 1
        indices, dense_shape = TensorSpec([None, rank], np.int64), TensorSpec([rank], np.int64)
        spec = indices, TensorSpec([None], sparse.dtype), dense_shape
        return cls.holding([copy_element(row) for row in rows], spec, name)


@node("Stored", op="window", work=Work.WINDOWS)
class Stored(Indexed):
    """A window: elements of a pipeline, held so that a user can read them again and again."""

    block: Block
    known_spec: Any
    read_once: bool = False  # whether its only reader may have the elements themselves

    def rows(self, context: OpenContext) -> Rows:
        return Rows(len(self.block), self._make)

    def ordering(self) -> dict[str, Any]:
        return {"length": len(self.block)}

    def spec(self, of: SpecOf) -> Any:
        if self.known_spec is None:
            raise NeedsData
        return self.known_spec

    def cardinality(self, of: CountOf) -> int:
        return len(self.block)

    def _make(self, indices: Indices) -> Block:
        if self.read_once and len(indices) == len(self.block):
            return self.block
        return self.block.copy_rows(indices)


def _spec_of_rows(table: Table, of: SpecOf) -> Any:
    if (spec := table.spec()) is not None or not isinstance(table, ObjectTable):
        return spec
    leaves = nest.leaves_of(table.items[0] if table.items else None)
    if len(table.items) != 1 and not any(isinstance(leaf, DatasetValue) for _, leaf in leaves):
        raise NeedsData  # `batch` asks, and must not wait for a look at a million objects
    try:
        specs = [describe_values(item, lambda dataset: of(dataset._plan)) for item in table.items]
        return functools.reduce(common_spec, specs)
    except (TypeError, ValueError):
        return TensorSpec((), object)


def _to_table(leaf: Any) -> tuple[Table, int]:
    if isinstance(leaf, RaggedTensor) and isinstance(leaf.values, np.ndarray):
        return ListTable(leaf), len(leaf)
    if isinstance(leaf, RaggedTensor | SparseTensor):
        rows = rows_of(leaf)
        return ObjectTable(rows, unbatched((), spec_of_leaf(leaf))), len(rows)
    array = to_array(leaf)
    if not array.ndim:
        raise ValueError(f"a {type(leaf).__name__} has no rows; pass an array or a list")
    if array.dtype.hasobject and not all(isinstance(item, bytes | str) for item in array.flat):
        return ObjectTable(list(array.copy())), len(array)
    # Later changes to the caller's array must not change the dataset. One that is read-only or
    # mapped from a file is used where it lies, since it may be larger than memory.
    if array.flags.writeable and not isinstance(leaf, list | np.memmap):
        array = array.copy()
    return ArrayTable(array), len(array)
