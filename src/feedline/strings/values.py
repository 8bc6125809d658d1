"""The strings and integers that users pass, in the forms that the kernels take."""

from typing import Any, NamedTuple

import numpy as np

from feedline import _kernels
from feedline._kernels import ByteStrings, WordTable
from feedline.spec.arguments import integer, tensorflow_classes
from feedline.spec.arrays import to_array
from feedline.spec.dtypes import Array, Indices
from feedline.spec.values import RaggedTensor, SparseTensor

LARGEST_ID = (1 << 63) - 1
_PARTS = {
    "RaggedTensor": "x.values, x.row_splits",
    "SparseTensor": "x.indices, x.values, x.dense_shape",
}


class Rule(NamedTuple):
    """How strings get their ids. `write_ids` in the kernels' stubs explains the fields."""

    table: WordTable | None
    buckets: int
    otherwise: int = 0

    def ids_of(self, strings: ByteStrings | tuple[Any, ...]) -> Indices:
        ids = np.empty(len(strings), np.int64)
        _kernels.write_ids([(strings, *self, ids)])
        return ids


def as_leaf(value: Any) -> Array | RaggedTensor | SparseTensor:
    """A single value, a list or any array as an array; ragged and sparse values as they are."""
    if isinstance(value, RaggedTensor | SparseTensor):
        return value
    if (kind := type(value)).__name__ in _PARTS and tensorflow_classes(kind):
        own = f"fl.{kind.__name__}({_PARTS[kind.__name__]})"
        raise TypeError(f"this {kind.__name__} is TensorFlow's; pass {own}")
    return to_array(bytes(value) if isinstance(value, bytearray | memoryview) else value)


def as_texts(flat: Array) -> tuple[Any, ...]:
    """The items of a vector of strings. The kernel checks each one's type."""
    if flat.size and flat.dtype.kind not in "OSUT":
        raise TypeError(f"expected bytes or str, not {flat.dtype}")
    return tuple(flat.tolist())


def as_integers(flat: Array) -> Indices:
    """A vector of integers, as a new one of int64."""
    if flat.size and flat.dtype.kind not in "iu":
        found = type(flat[0]).__name__ if flat.dtype == object else flat.dtype
        raise TypeError(f"expected integers, not {found}")
    if flat.dtype == np.uint64 and flat.max(initial=0) > LARGEST_ID:
        raise ValueError(f"{flat.max()} does not fit int64")
    return flat.astype(np.int64)


def bounded(value: Any, what: str, minimum: int, maximum: int = LARGEST_ID) -> int:
    if (number := integer(value, what, minimum)) > maximum:
        raise ValueError(f"{what} must be at most {maximum}, not {number}")
    return number
