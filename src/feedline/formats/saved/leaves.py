"""The leaves of an element, as records."""

from typing import Any

from feedline._kernels import Wrapping
from feedline.formats.proto.data_types import VARIANT, code_of_dtype
from feedline.spec import nest
from feedline.spec.specs import ArraySpec, SparseTensorSpec, TensorSpec


def stored_leaves(nested: Any) -> list[tuple[nest.Path, Any]]:
    """The leaves in the order of their records, in which dicts are sorted by key."""
    return sorted(nest.leaves_of(nested), key=lambda leaf: leaf[0])


def stored_code(spec: ArraySpec) -> int:
    """The DataType of a leaf's records."""
    return code_of_dtype(spec.dtype) if isinstance(spec, TensorSpec) else VARIANT


def wrapping_of(spec: ArraySpec) -> Wrapping:
    if isinstance(spec, TensorSpec):
        return Wrapping.NONE
    return Wrapping.SPARSE if isinstance(spec, SparseTensorSpec) else Wrapping.RAGGED
