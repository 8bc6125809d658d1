"""Features of several keys: sparse ones, and ragged ones with partitions."""

from __future__ import annotations

import itertools
from typing import Any, TypeAlias

import numpy as np

from feedline.formats.example.features import Feature, RaggedFeature, SparseFeature
from feedline.formats.example.partitions import RowFaults, StoredPartition, UniformRowLength
from feedline.spec.dtypes import Array, DType, Indices
from feedline.spec.specs import RaggedTensorSpec, SparseTensorSpec
from feedline.spec.values import (
    RaggedTensor,
    SparseTensor,
    rows_of,
    splits_of,
    trusted_ragged,
    trusted_sparse,
)

# One key's values in a batch, and the offset at which each Example's values start.
Part: TypeAlias = tuple[Array, Indices]

_INT64 = np.dtype(np.int64)


class RaggedRecipe:
    def __init__(self, name: str, feature: RaggedFeature) -> None:
        self._feature = feature
        stored = [p.key for p in feature.partitions if isinstance(p, StoredPartition)]
        value_key = name if feature.value_key is None else feature.value_key
        self.parts: list[tuple[str, DType]] = [(value_key, feature.dtype)]
        self.parts += [(key, _INT64) for key in stored]

    def batch(self, parts: list[Part]) -> RaggedTensor:
        (flat, splits), *stored = parts
        values: Array | RaggedTensor = flat
        counts, dtype = np.diff(splits), self._feature.row_splits_dtype
        for partition in reversed(self._feature.partitions):
            if isinstance(partition, UniformRowLength):
                counts = partition.count_rows(counts)
                if isinstance(values, np.ndarray):
                    values = values.reshape(counts.sum(), partition.length, *values.shape[1:])
                    continue
                lengths = np.full(counts.sum(), partition.length)
            elif isinstance(partition, StoredPartition):
                lengths, counts = partition.row_lengths(*stored.pop(), counts)
            values = trusted_ragged(values, splits_of(lengths, dtype))
        return trusted_ragged(values, splits_of(counts, dtype))

    def rows_of(self, batch: RaggedTensor) -> list[Any]:
        return rows_of(batch)

    def spec(self) -> RaggedTensorSpec:
        feature = self._feature
        dense = itertools.takewhile(
            lambda partition: isinstance(partition, UniformRowLength), reversed(feature.partitions)
        )
        inner = [p.length for p in dense if isinstance(p, UniformRowLength)][::-1]
        rank = len(feature.partitions) - len(inner)
        shape = [None] * (rank + 1) + inner
        return RaggedTensorSpec(shape, feature.dtype, rank, feature.row_splits_dtype)


class SparseRecipe:
    def __init__(self, feature: SparseFeature) -> None:
        self._feature = feature
        self.parts: list[tuple[str, DType]] = [(feature.value_key, feature.dtype)]
        self.parts += [(key, _INT64) for key in feature._index_keys]

    def batch(self, parts: list[Part]) -> SparseTensor:
        (values, splits), *axes = parts
        counts = np.diff(splits)
        for key, (_, index_splits) in zip(self._feature._index_keys, axes, strict=True):
            found = np.diff(index_splits)
            if bad := np.flatnonzero(found != counts).tolist():
                raise RowFaults(
                    {
                        row: f"has {counts[row]} value(s), but {found[row]} indices in {key!r}"
                        for row in bad
                    }
                )
        columns = [np.repeat(np.arange(len(counts)), counts), *(numbers for numbers, _ in axes)]
        indices = np.column_stack(columns)
        if not self._feature.already_sorted:
            order = np.lexsort(columns[::-1])
            indices, values = indices[order], values[order]
        return trusted_sparse(indices, values, np.array([len(counts), *self._feature._shape]))

    def rows_of(self, batch: SparseTensor) -> list[Any]:
        """Splits a batch into rows. Unlike the general routine, it takes indices out of bounds."""
        splits = np.searchsorted(batch.indices[:, 0], np.arange(batch.shape[0] + 1)).tolist()
        indices, shape = np.ascontiguousarray(batch.indices[:, 1:]), batch.dense_shape[1:]
        return [
            trusted_sparse(indices[start:stop], batch.values[start:stop], shape.copy())
            for start, stop in itertools.pairwise(splits)
        ]

    def spec(self) -> SparseTensorSpec:
        return SparseTensorSpec(self._feature._shape, self._feature.dtype)


Recipe: TypeAlias = RaggedRecipe | SparseRecipe


def recipe_for(name: str, feature: Feature) -> Recipe | None:
    if isinstance(feature, RaggedFeature) and feature.partitions:
        return RaggedRecipe(name, feature)
    return SparseRecipe(feature) if isinstance(feature, SparseFeature) else None


def compose(recipe: Recipe, parts: list[Part]) -> tuple[Any, dict[int, str]]:
    """Returns the batch, and the problem of each Example that does not fit and is left empty."""
    problems: dict[int, str] = {}
    while True:
        try:
            return recipe.batch(parts), problems
        except RowFaults as faults:
            problems |= faults.problems
            parts = [_emptied(part, list(faults.problems)) for part in parts]


def _emptied(part: Part, rows: list[int]) -> Part:
    values, splits = part
    lengths = np.diff(splits)
    is_kept = np.ones(len(lengths), bool)
    is_kept[rows] = False
    return values[np.repeat(is_kept, lengths)], splits_of(lengths * is_kept)
