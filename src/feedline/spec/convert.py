"""Specs from values, and from nests of dtypes and shapes."""

import contextlib
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from feedline.spec import nest
from feedline.spec.arrays import is_foreign_array, to_array
from feedline.spec.dtypes import STRING
from feedline.spec.specs import (
    ArraySpec,
    DatasetSpec,
    DatasetValue,
    RaggedTensorSpec,
    SparseTensorSpec,
    TensorSpec,
    to_spec,
)
from feedline.spec.values import RaggedTensor, SparseTensor


def spec_of(value: Any) -> Any:
    """The most exact spec of a value, or of a nest of values.

    Python's numbers and lists count as NumPy's.
    """
    return describe_values(value, attrgetter("element_spec"))


def dtypes_and_shapes(spec: Any) -> tuple[Any, Any]:
    """A nest of dtypes and a nest of shapes, both nested like `spec`.

    Raises:
        TypeError: A leaf is no `TensorSpec`, so that a dtype and a shape cannot describe it.
    """
    spec = to_spec(spec)
    for path, leaf in nest.leaves_of(spec):
        if not isinstance(leaf, TensorSpec):
            raise TypeError(
                f"a dtype and a shape cannot describe {nest.describe_path(path)}, a {leaf}; read "
                "its attributes instead"
            )
    dtypes = nest.map_leaves(lambda _, leaf: leaf.dtype, spec)
    return dtypes, nest.map_leaves(lambda _, leaf: leaf.shape, spec)


def from_dtypes_and_shapes(dtypes: Any, shapes: Any) -> Any:
    """The nest of `TensorSpec`s with these dtypes and shapes: `dtypes_and_shapes` undone."""
    return nest.map_leaves(lambda _, dtype, shape: TensorSpec(shape, dtype), dtypes, shapes)


def describe_values(value: Any, spec_of_elements: Callable[[Any], Any]) -> Any:
    """Like `spec_of`, but calls `spec_of_elements` for the element spec of each dataset in it."""

    def describe(_: nest.Path, leaf: Any) -> Any:
        if isinstance(leaf, DatasetValue):
            return DatasetSpec(spec_of_elements(leaf))
        return spec_of_leaf(leaf)

    return nest.map_leaves(describe, value)


def spec_of_leaf(leaf: Any) -> ArraySpec:
    if isinstance(leaf, SparseTensor):
        return SparseTensorSpec(leaf.shape, leaf.dtype)
    if isinstance(leaf, RaggedTensor):
        return RaggedTensorSpec(leaf.shape, leaf.dtype, leaf.ragged_rank, leaf.row_splits.dtype)
    if isinstance(leaf, list | int | float | complex):
        leaf = to_array(leaf)
    if is_foreign_array(leaf):
        with contextlib.suppress(AttributeError, TypeError):  # reading it would fail on a GPU
            return TensorSpec(tuple(leaf.shape), leaf.dtype)
        leaf = to_array(leaf)
    if isinstance(leaf, np.ndarray | np.generic):
        return TensorSpec(leaf.shape, leaf.dtype)
    return TensorSpec((), STRING)
