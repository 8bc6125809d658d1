"""The specs of an element's leaves."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np

from feedline.spec import nest
from feedline.spec.arguments import integer, tensorflow_classes
from feedline.spec.arrays import is_foreign_array, to_array
from feedline.spec.dtypes import DType, as_dtype, dtype_name

# None in a shape is an unknown dimension, and None for a shape an unknown rank.
Shape: TypeAlias = tuple[int | None, ...] | None


class NeedsData(Exception):
    """Raised where a spec cannot be known without running a user's function. Users never see it."""


class DatasetValue(ABC):
    """The base of `Dataset`, by which this layer recognises a dataset inside an element.

    A subclass writes `element_spec`, which may run a user's functions to find the spec, and
    `_derived_spec`, which may not.
    """

    @property
    @abstractmethod
    def element_spec(self) -> Any: ...

    @abstractmethod
    def _derived_spec(self) -> Any:
        """The element spec, if it is known without reading data. Else raises `NeedsData`."""


def as_shape(value: Any) -> Shape:
    if hasattr(value, "as_list"):  # TensorFlow's
        value = None if value.rank is None else value.as_list()
    if isinstance(value, np.ndarray | np.integer) or is_foreign_array(value):
        value = to_array(value).tolist()
    if value is None:
        return None
    if not isinstance(value, int | list | tuple):
        raise TypeError(f"a shape must be a list of integers and Nones, or None, not {value!r}")
    sizes = [value] if isinstance(value, int) else value
    return tuple(None if size is None else integer(size, "each dimension", 0) for size in sizes)


@dataclass(frozen=True, init=False, repr=False)
class ArraySpec:
    """The base of the specs of dense, sparse and ragged values.

    A subclass gets `shape`, `dtype`, `with_shape` and a `repr`. One that adds fields sets them in
    its `__init__`, and extends `_arguments` to show them in the `repr`.
    """

    shape: Shape
    dtype: DType

    def __init__(self, shape: Any = None, dtype: Any = "float32") -> None:
        vars(self).update(shape=as_shape(shape), dtype=as_dtype(dtype))

    def with_shape(self, shape: Shape) -> Self:
        return replace(self, shape=shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._arguments()})"

    def _arguments(self) -> str:
        return f"shape={self.shape}, dtype={dtype_name(self.dtype)!r}"


@dataclass(frozen=True, init=False, repr=False)
class TensorSpec(ArraySpec):
    """Describes an array, a NumPy scalar or a string.

    Attributes:
        shape: A tuple with None for each unknown dimension, or None if the rank is unknown.
        dtype: A NumPy dtype. Strings, and objects that pass through, have `object`.
        name: A label, which comparisons ignore.
    """

    name: str | None = field(compare=False)

    def __init__(self, shape: Any, dtype: Any = "float32", name: str | None = None) -> None:
        super().__init__(shape, dtype)
        vars(self).update(name=name)


@dataclass(frozen=True, init=False, repr=False)
class SparseTensorSpec(ArraySpec):
    """Describes a `SparseTensor` by its dense `shape` and its values' `dtype`."""


@dataclass(frozen=True, init=False, repr=False)
class RaggedTensorSpec(ArraySpec):
    """Describes a `RaggedTensor` with `ragged_rank` levels of splits; by default, rank - 1.

    With a `ragged_rank` of 0 it describes one row: an array, which `batch` makes ragged again.
    """

    ragged_rank: int
    row_splits_dtype: DType

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = "float32",
        ragged_rank: int | None = None,
        row_splits_dtype: Any = "int64",
    ) -> None:
        super().__init__(shape, dtype)
        if ragged_rank is None:
            if not self.shape:
                raise ValueError("a RaggedTensorSpec needs a ragged_rank, or a shape with axes")
            ragged_rank = len(self.shape) - 1
        rank = integer(ragged_rank, "ragged_rank", 0)
        if self.shape is not None and rank >= len(self.shape):
            raise ValueError(f"ragged_rank must be below the rank of {self.shape}, not {rank}")
        vars(self).update(ragged_rank=rank, row_splits_dtype=as_splits_dtype(row_splits_dtype))

    def _arguments(self) -> str:
        return (
            f"{super()._arguments()}, ragged_rank={self.ragged_rank}, "
            f"row_splits_dtype={self.row_splits_dtype.name!r}"
        )


@dataclass(frozen=True, init=False)
class DatasetSpec:
    """Describes a dataset that is a leaf of an element, as the windows of `window` are."""

    element_spec: Any

    def __init__(self, element_spec: Any) -> None:
        vars(self).update(element_spec=to_spec(element_spec))

    def __hash__(self) -> int:
        return hash(frozenset(nest.leaves_of(self.element_spec)))


def as_splits_dtype(value: Any) -> DType:
    if (dtype := as_dtype(value)) not in (np.int32, np.int64):
        raise TypeError(f"row_splits_dtype must be int32 or int64, not {dtype}")
    return dtype


def is_ragged_row(spec: Any) -> bool:
    return isinstance(spec, RaggedTensorSpec) and not spec.ragged_rank


def as_dense(spec: Any) -> Any:
    """The `TensorSpec` of a ragged value's row; any other spec as it is."""
    return TensorSpec(spec.shape, spec.dtype) if is_ragged_row(spec) else spec


def without_sizes(spec: Any, keep_rank: bool = True) -> Any:
    """The nest of specs with every dimension unknown."""

    def forget(_: nest.Path, leaf: Any) -> Any:
        if isinstance(leaf, DatasetSpec):
            return DatasetSpec(without_sizes(leaf.element_spec, keep_rank))
        known = keep_rank and leaf.shape is not None
        return leaf.with_shape((None,) * len(leaf.shape) if known else None)

    return nest.map_leaves(forget, spec)


def batched(spec: Any, size: int | None) -> Any:
    """The spec of a batch of `size` leaves that each fit `spec`."""
    if isinstance(spec, DatasetSpec):
        return TensorSpec((size,), object)
    shape = None if spec.shape is None else (size, *spec.shape)
    if isinstance(spec, RaggedTensorSpec):
        return replace(spec, shape=shape, ragged_rank=spec.ragged_rank + 1)
    return spec.with_shape(shape)


def unbatched(path: nest.Path, spec: Any) -> Any:
    """The spec of each row of a leaf that fits `spec`. `path` names the leaf in errors."""
    if isinstance(spec, DatasetSpec) or spec.shape == ():
        raise ValueError(f"{nest.describe_path(path)} has no rows: it is a {spec}")
    spec = as_dense(spec)
    shape = None if spec.shape is None else spec.shape[1:]
    if isinstance(spec, RaggedTensorSpec):
        return replace(spec, shape=shape, ragged_rank=spec.ragged_rank - 1)
    return spec.with_shape(shape)


def to_spec(x: Any) -> Any:
    """The spec, or nest of specs, that `x` stands for.

    `x` is a dtype (a scalar), a `(dtype, shape)` pair, a spec, or a nest of these. A pair of dtypes
    is a tuple of two scalars. Each dict keeps its type and order.
    """
    if x is None:
        raise TypeError("None is not a spec; use a dtype, a (dtype, shape) pair or a TensorSpec")
    return _to_spec(x, ())


def _to_spec(x: Any, path: nest.Path) -> Any:
    if isinstance(x, ArraySpec | DatasetSpec):
        return x
    if type(x) is tuple and len(x) == 2 and _is_dtype(x[0]) and _is_shape(x[1]):
        return TensorSpec(x[1], x[0])
    if nest.is_nest(x):
        return nest.rebuild(x, [_to_spec(x[key], (*path, key)) for key in nest.keys_of(x)])
    if "TypeSpec" in tensorflow_classes(type(x)):
        return _from_tensorflow(x, path)
    if _is_dtype(x):
        return TensorSpec((), x)
    hint = "; a list is no nest, so use a tuple" if isinstance(x, list) else ""
    raise TypeError(
        f"the spec of {nest.describe_path(path)} must be a dtype, a (dtype, shape) pair or a spec, "
        f"not {x!r}{hint}"
    )


def _from_tensorflow(spec: Any, path: nest.Path) -> Any:
    kinds = tensorflow_classes(type(spec))
    if "TensorSpec" in kinds:
        return TensorSpec(spec.shape, spec.dtype, spec.name)
    if "SparseTensorSpec" in kinds:
        return SparseTensorSpec(spec.shape, spec.dtype)
    if "RaggedTensorSpec" in kinds:
        return RaggedTensorSpec(spec.shape, spec.dtype, spec.ragged_rank, spec.row_splits_dtype)
    if "DatasetSpec" in kinds:
        return DatasetSpec(_to_spec(spec.element_spec, path))
    if "NoneTensorSpec" in kinds:
        return None
    raise TypeError(
        f"the spec of {nest.describe_path(path)} is TensorFlow's {type(spec).__name__}, and "
        "feedline has no such value. Describe its tensors instead"
    )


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
