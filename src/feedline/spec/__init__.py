"""Specs: the nesting, dtypes and shapes of elements."""

from feedline.spec.binding import bind, unbind
from feedline.spec.compare import is_assignable
from feedline.spec.convert import dtypes_and_shapes, from_dtypes_and_shapes, spec_of
from feedline.spec.specs import DatasetSpec, RaggedTensorSpec, SparseTensorSpec, TensorSpec, to_spec

__all__ = [
    "DatasetSpec",
    "RaggedTensorSpec",
    "SparseTensorSpec",
    "TensorSpec",
    "bind",
    "dtypes_and_shapes",
    "from_dtypes_and_shapes",
    "is_assignable",
    "spec_of",
    "to_spec",
    "unbind",
]
