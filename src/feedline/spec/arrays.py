"""Converting lists and other libraries' tensors to NumPy arrays."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.spec.dtypes import Array

_NO_OPAQUE_OBJECTS = (numbers.Number, np.generic, np.ndarray, list, tuple, dict, bytes, str)


def object_array(items: Sequence[Any]) -> Array:
    """A vector that holds the `items` themselves, even those that are lists or arrays."""
    return np.fromiter(items, dtype=object, count=len(items))


def is_foreign_array(value: Any) -> bool:
    """Whether `value` is another library's tensor, such as torch's or JAX's."""
    return hasattr(type(value), "__dlpack__") and not isinstance(value, np.ndarray | np.generic)


def to_array(value: Any) -> Array:
    """`value` as an array, in which strings are objects.

    NumPy's own string dtypes drop trailing zero bytes, and turn numbers beside strings into text.
    """
    if isinstance(value, list | tuple):
        return list_to_array(value)
    try:
        array = np.asarray(value, dtype=object if isinstance(value, bytes | str) else None)
    except RuntimeError as error:  # torch's, for a tensor that needs gradients
        raise TypeError(f"NumPy cannot read this {type(value).__name__}: {error}") from None
    return array.astype(object) if array.dtype.kind in "SUT" else array


def list_to_array(items: Sequence[Any]) -> Array:
    first: Any = items
    for _ in range(64):  # NumPy's most axes; a list can contain itself
        if not (isinstance(first, list | tuple) and first):
            break
        first = first[0]
    try:
        array = np.array(items, dtype=object if isinstance(first, bytes | str) else None)
        if array.dtype.kind in "SUT":
            array = np.array(items, dtype=object)
    except ValueError:
        raise ValueError(_not_an_array("its items differ in shape")) from None
    if array.dtype == object:
        types = set(map(type, array.flat))
        if not all(issubclass(kind, bytes | str) for kind in types) and any(
            issubclass(kind, _NO_OPAQUE_OBJECTS) for kind in types
        ):
            names = ", ".join(sorted(kind.__name__ for kind in types))
            raise ValueError(_not_an_array(f"no dtype holds its items ({names})"))
    return array


def _not_an_array(reason: str) -> str:
    return (
        f"a list stands for one array, and this one cannot be an array: {reason}. Use a tuple for "
        "several values, a dict of lists for a list of dicts, or a RaggedTensor for uneven rows"
    )
