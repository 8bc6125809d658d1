"""Decodes the records of a saved dataset's elements into their leaves."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline import _kernels
from feedline._kernels import ByteStrings, Wrapping
from feedline.formats.proto.data_types import code_of_dtype
from feedline.formats.saved.leaves import wrapping_of
from feedline.spec.dtypes import STRING, DType
from feedline.spec.specs import (
    ArraySpec,
    RaggedTensorSpec,
    Shape,
    SparseTensorSpec,
    TensorSpec,
    unbatched,
)
from feedline.spec.stack import stack, stack_ragged
from feedline.spec.values import RaggedTensor, SparseTensor

if TYPE_CHECKING:
    from feedline._kernels import _TensorRequest, _Tensors

_INT64 = np.dtype(np.int64)


class Decoder:
    """Decodes many elements at once. Threads can share a decoder."""

    def __init__(self, specs: Sequence[ArraySpec], text: Collection[int]) -> None:
        self._specs = specs
        self._requests = [
            (wrapping_of(spec), _requests_for(spec, at in text)) for at, spec in enumerate(specs)
        ]

    def decode(self, records: ByteStrings) -> tuple[list[_Tensors], dict[int, tuple[int, str]]]:
        """The rows of each leaf, and for each element that failed, the leaf and the problem."""
        parts_by_leaf, found = _kernels.decode_elements(records, self._requests)
        problems = {(leaf, row): problem for row, leaf, problem in found}
        leaves = [
            parts[0]
            if isinstance(spec, TensorSpec)
            else self._assemble(records, leaf, parts, problems)
            for leaf, (spec, parts) in enumerate(zip(self._specs, parts_by_leaf, strict=True))
        ]
        return leaves, {row: (leaf, problem) for (leaf, row), problem in problems.items()}

    def _assemble(
        self,
        records: ByteStrings,
        leaf: int,
        parts: list[Any],
        problems: dict[tuple[int, int], str],
    ) -> list[Any]:
        """Builds a leaf's sparse or ragged values from their parts, and updates `problems`."""
        spec, values = self._specs[leaf], []
        if len(parts) == 1:
            return list(parts[0])
        for row, arrays in enumerate(zip(*parts, strict=True)):
            try:
                if problem := problems.pop((leaf, row), None):
                    batch = _kernels.split_variant(records, row * len(self._specs) + leaf)
                    values.append(_join_batch(spec, *batch, problem))
                else:
                    values.append(_make_value(spec, arrays))
            except (TypeError, ValueError) as error:
                values.append(None)
                problems[leaf, row] = str(error)
        return values


def _make_value(spec: ArraySpec, parts: Sequence[Any]) -> Any:
    if isinstance(spec, SparseTensorSpec):
        return SparseTensor(*parts)
    value = parts[-1]
    for splits in parts[-2::-1]:
        value = RaggedTensor(value, splits)
    return value


def _join_batch(spec: Any, shape: list[int], tensors: ByteStrings, problem: str) -> Any:
    """Joins the serialized rows that tf.data's `batch` stacked, and left for the reader to join."""
    is_sparse = isinstance(spec, SparseTensorSpec)
    sizes = shape[:-1] if is_sparse else shape
    if not sizes or (not is_sparse and len(sizes) > spec.ragged_rank):
        raise ValueError(problem)
    row_spec = spec
    for _ in sizes:
        row_spec = unbatched((), row_spec)
    requests = _requests_for(row_spec, is_text=False)
    if not tensors or len(tensors) != math.prod(sizes) * len(requests):
        raise ValueError(problem)
    parts, found = _kernels.decode_elements(tensors, [(Wrapping.NONE, [each]) for each in requests])
    if found or any(isinstance(part, ByteStrings) for [part] in parts):
        raise ValueError(found[0][2] if found else problem)
    columns: list[Any] = [part for [part] in parts]
    rows = [_make_value(row_spec, arrays) for arrays in zip(*columns, strict=True)]
    for size in reversed(sizes):
        groups = [rows[at : at + size] for at in range(0, len(rows), size)]
        rows = [stack(g) if is_sparse else stack_ragged(g, spec.row_splits_dtype) for g in groups]
    return rows[0]


def _requests_for(spec: ArraySpec, is_text: bool) -> list[_TensorRequest]:
    def request(dtype: DType, shape: Shape) -> _TensorRequest:
        sizes = None if shape is None else [-1 if size is None else size for size in shape]
        return code_of_dtype(dtype), dtype, sizes, is_text and dtype == STRING

    if isinstance(spec, SparseTensorSpec):
        rank = None if spec.shape is None else len(spec.shape)
        return [
            request(_INT64, (None, rank)),
            request(spec.dtype, (None,)),
            request(_INT64, (rank,)),
        ]
    if not isinstance(spec, RaggedTensorSpec) or not spec.ragged_rank:
        return [request(spec.dtype, spec.shape)]
    inner = spec.shape and (None, *spec.shape[spec.ragged_rank + 1 :])
    return [request(spec.row_splits_dtype, (None,))] * spec.ragged_rank + [
        request(spec.dtype, inner)
    ]
