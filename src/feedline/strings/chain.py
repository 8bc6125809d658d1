"""Runs the steps that give ids on each kind of column."""

from __future__ import annotations

import contextlib
import itertools
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline import _kernels
from feedline._kernels import ByteStrings
from feedline.engine.data.columns import Column, Dense, Lists, Objects, StringBatches, Strings
from feedline.engine.data.spans import SpanBatches, Spans
from feedline.spec.dtypes import STRING, Array, Indices, dtype_name
from feedline.spec.specs import RaggedTensorSpec, SparseTensorSpec, TensorSpec
from feedline.spec.values import flat_values, with_flat_values
from feedline.steps.step import Chain, Fault, Faults, Job, Step
from feedline.strings.values import Rule, as_integers, as_leaf, as_texts

_INT64 = np.dtype(np.int64)
_FOR_NUMBERS = (
    ". If CsvDataset took this column for numbers, give it 'string' in dtypes=. Integers can go "
    "through a Vocabulary of integers"
)


class IdStep(Step):
    """The base of the steps that give an int64 for each value. Subclasses write `_rule`."""

    @staticmethod
    def _chain_type() -> type[Chain]:
        return IdChain

    @property
    @abstractmethod
    def _rule(self) -> Rule: ...

    @property
    def _reads_integers(self) -> bool:
        """Whether the values are integers. The rule then gets their digits, as in TensorFlow."""
        return False


class IdChain(Chain):
    """One step on strings or integers, and any further ones on its ids."""

    steps: tuple[IdStep, ...]

    def __init__(self, steps: Sequence[IdStep]) -> None:
        super().__init__(steps)
        for before, step in itertools.pairwise(steps):
            if not step._reads_integers:
                raise ValueError(
                    f"{type(step).__name__} takes strings, but {type(before).__name__} gives ids"
                )

    @property
    def reads_strings(self) -> bool:
        return not self.steps[0]._reads_integers

    @property
    def hash_buckets(self) -> int | None:
        rule = self.steps[0]._rule
        return rule.buckets if len(self.steps) == 1 and rule.table is None else None

    def spec(self, leaf: Any) -> Any:
        name, wanted = type(self.steps[0]).__name__, "strings" if self.reads_strings else "integers"
        if not isinstance(leaf, TensorSpec | RaggedTensorSpec | SparseTensorSpec):
            raise TypeError(f"{name} takes {wanted}, not {leaf!r}")
        if not (leaf.dtype == STRING if self.reads_strings else leaf.dtype.kind in "iu"):
            cure = _FOR_NUMBERS if self.reads_strings and leaf.dtype.kind in "iuf" else ""
            raise TypeError(f"{name} takes {wanted}, not {dtype_name(leaf.dtype)}{cure}")
        return replace(leaf, dtype=_INT64)

    def apply(self, column: Column, job: Job) -> tuple[Column, Faults]:
        if self.reads_strings and (changed := self._of_spans(column, job)):
            return changed, {}
        column = column.loaded()
        # If a whole column is refused, only some rows may be at fault, or only failed ones.
        with contextlib.suppress(TypeError, ValueError):
            if type(column) is Dense:
                return Dense(self.ids_like(column.array)), {}
            if type(column) is Lists:
                return Lists(self.ids_like(column.values), column.splits, column.style), {}
            if type(column) is Objects and self.reads_strings and _are_texts(column.items):
                return Dense(self._ids_of(tuple(column.items))), {}
        return self._by_row(column, job)

    def ids_like(self, value: Any) -> Any:
        """The ids of one value, in its shape. Raises TypeError or ValueError."""
        flat = flat_values(leaf := as_leaf(value))
        ids = with_flat_values(leaf, self._ids_of(as_texts(flat) if self.reads_strings else flat))
        return ids[()] if isinstance(ids, np.ndarray) and not ids.ndim else ids

    def _ids_of(self, values: Any) -> Indices:
        for step in self.steps:
            if step._reads_integers:
                values = ByteStrings.numbered(b"", as_integers(values))
            values = step._rule.ids_of(values)
        return values  # type: ignore[no-any-return]

    def _of_spans(self, column: Column, job: Job) -> Column | None:
        """The ids of a column whose strings are no `bytes`; None for any other."""

        def ids_of(strings: ByteStrings) -> Array:
            if len(self.steps) > 1:
                return self._ids_of(strings)
            ids = _kernels.new_indices(len(strings))
            job.put_off(_kernels.write_ids, (strings, *self.steps[0]._rule, ids))
            return ids

        if isinstance(column, Spans):
            return column.filled(ids_of(column.strings))
        if isinstance(column, SpanBatches):
            return Objects([row and row.filled(ids_of(row.strings)) for row in column.items])
        if isinstance(column, StringBatches):
            return Objects(list(map(ids_of, column.items)))
        return Dense(ids_of(column.strings)) if isinstance(column, Strings) else None

    def _by_row(self, column: Column, job: Job) -> tuple[Column, Faults]:
        results: list[Any] = [None] * job.rows
        faults: Faults = {}
        for row, value in enumerate(column.views()):
            try:
                results[row] = None if row in job.failed else self.ids_like(value)
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                faults[row] = Fault(str(error), kind=kind)
        return Objects(results), faults


def _are_texts(items: list[Any]) -> bool:
    return set(map(type, items)) <= {bytes, str}
