"""Specs from their shorthands, and from values."""

import contextlib
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from feedline.spec import nest
from feedline.spec.arrays import is_foreign_array, to_array
from feedline.spec.dtypes import STRING, as_dtype
from feedline.spec.specs import (
    ArraySpec,
    DatasetSpec,
    DatasetValue,
    RaggedTensorSpec,
    SparseTensorSpec,
    TensorSpec,
)
from feedline.spec.values import RaggedTensor, SparseTensor


def to_spec(x: Any) -> Any:
    """The spec, or nest of specs, that `x` stands for.

    `x` is a dtype (a scalar), a `(dtype, shape)` pair, a spec, or a nest of these. A pair of dtypes
    is a tuple of two scalars. Each dict keeps its type and order.
    """
    if x is None:
        raise TypeError("None is not a spec; use a dtype, a (dtype, shape) pair or a TensorSpec")
    return _to_spec(x, ())


def spec_of(value: Any) -> Any:
    """The most exact spec of a value, or of a nest of them. Python's numbers and lists count as
    NumPy's.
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
    """`spec_of`, given the way to find a dataset's element spec."""

    def describe(_: nest.Path, leaf: Any) -> Any:
        if isinstance(leaf, DatasetValue):
            return DatasetSpec(spec_of_elements(leaf))
        return spec_of_leaf(leaf)

    return nest.map_leaves(describe, value)


def spec_of_leaf(leaf: Any) -> ArraySpec:
    if isinstance(leaf, SparseTensor):
        return SparseTensorSpec(leaf.shape, leaf.dtype)
    if isinstance(leaf, RaggedTensor):
        rank, values = 1, leaf.values
        while isinstance(values, RaggedTensor):
            rank, values = rank + 1, values.values
        shape = (len(leaf), *[None] * rank, *values.shape[1:])
        return RaggedTensorSpec(shape, leaf.dtype, rank, leaf.row_splits.dtype)
    if isinstance(leaf, list | int | float | complex):
        leaf = to_array(leaf)
    if is_foreign_array(leaf):
        with contextlib.suppress(AttributeError, TypeError):  # reading it would fail on a GPU
            return TensorSpec(tuple(leaf.shape), leaf.dtype)
        leaf = to_array(leaf)
    if isinstance(leaf, np.ndarray | np.generic):
        return TensorSpec(leaf.shape, leaf.dtype)
    return TensorSpec((), STRING)


def _to_spec(x: Any, path: nest.Path) -> Any:
    if isinstance(x, ArraySpec | DatasetSpec):
        return x
    if type(x) is tuple and len(x) == 2 and _is_dtype(x[0]) and _is_shape(x[1]):
        return TensorSpec(x[1], x[0])
    if nest.is_nest(x):
        return nest.rebuild(x, [_to_spec(x[key], (*path, key)) for key in nest.keys_of(x)])
    if type(x).__module__.startswith("tensorflow") and type(x).__name__.endswith("Spec"):
        return _from_tensorflow(x, path)
    if _is_dtype(x):
        return TensorSpec((), x)
    hint = "; a list is no nest, so use a tuple" if isinstance(x, list) else ""
    raise TypeError(
        f"the spec of {nest.describe_path(path)} must be a dtype, a (dtype, shape) pair or a spec, "
        f"not {x!r}{hint}"
    )


def _from_tensorflow(spec: Any, path: nest.Path) -> Any:
    if hasattr(spec, "element_spec"):
        return DatasetSpec(_to_spec(spec.element_spec, path))
    if hasattr(spec, "ragged_rank"):
        return RaggedTensorSpec(spec.shape, spec.dtype, spec.ragged_rank, spec.row_splits_dtype)
    kind = SparseTensorSpec if type(spec).__name__ == "SparseTensorSpec" else TensorSpec
    return kind(spec.shape, spec.dtype)


def _is_dtype(value: Any) -> bool:
    # NumPy would make a dtype of each of these.
    if isinstance(value, tuple | list | dict | ArraySpec | np.generic | np.ndarray):
        return False
    try:
        as_dtype(value)
    except TypeError:
        return False
    return True


def _is_shape(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(size is None or isinstance(size, int | np.integer) for size in value)
    return value is None or isinstance(value, int | np.ndarray) or hasattr(value, "as_list")
