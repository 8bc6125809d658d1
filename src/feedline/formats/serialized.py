"""One serialized record, or a batch of them, as users pass it."""

from typing import Any, TypeAlias

import numpy as np

from feedline._kernels import ByteStrings
from feedline.spec.dtypes import Array

Records: TypeAlias = ByteStrings | tuple[bytes, ...]


def as_record(value: Any, what: str = "a serialized Example") -> bytes:
    if isinstance(value, np.ndarray) and value.shape == () and value.dtype == object:
        value = value.item()
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str):
        return value.encode()
    is_batch = isinstance(value, list | np.ndarray) and "Example" in what
    hint = "; for a batch, use parse_example" if is_batch else ""
    raise TypeError(f"{what} must be bytes, not {type(value).__name__}{hint}")


def as_batch(serialized: Any, example_names: Any = None) -> tuple[bytes, ...] | None:
    """The records of a list or a vector; None for a single record."""
    if isinstance(serialized, np.ndarray):
        if serialized.ndim > 1:
            raise ValueError(f"expected a vector of records, not the shape {serialized.shape}")
        serialized = _refuse_padded(serialized).tolist()
    if not isinstance(serialized, list | tuple):
        return None
    if example_names is not None and len(example_names) not in (0, len(serialized)):
        raise ValueError(f"{len(example_names)} example_names for {len(serialized)} records")
    if set(map(type, serialized)) != {bytes}:
        return tuple(map(as_record, serialized))
    return tuple(serialized)


def as_strings(value: Any, what: str) -> tuple[tuple[bytes, ...], tuple[int, ...]]:
    """The strings of an array of any shape, a list or a single one, and that shape."""
    if not isinstance(value, np.ndarray | list | tuple):
        return (as_record(value, what),), ()
    array = _refuse_padded(value) if isinstance(value, np.ndarray) else np.array(value, object)
    strings = array.ravel().tolist()
    if set(map(type, strings)) != {bytes}:
        strings = [as_record(string, what) for string in strings]
    return tuple(strings), array.shape


def _refuse_padded(array: Array) -> Array:
    if array.dtype.kind == "S":
        raise TypeError(
            "NumPy's fixed-width strings drop the zero bytes that end a record; pass a list of "
            "bytes, or an array with dtype=object"
        )
    return array
