"""Dicts as serialized Examples and SequenceExamples."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline import _kernels
from feedline.formats.proto.protobuf import delimited
from feedline.spec.arrays import to_array
from feedline.spec.dtypes import Array
from feedline.spec.values import RaggedTensor, rows_of

_STRINGS = (bytes, str, bytearray, memoryview)
_STORED = (np.dtype(np.int64), np.dtype(np.float32))


def serialize_example(features: Mapping[str, Any]) -> bytes:
    """Serializes a dict as a `tf.train.Example`, with its keys sorted.

    A value is a scalar, a list or an array of any shape, which is flattened. Integers and bools
    are stored as int64, floats as float32, and `bytes` and `str` (in UTF-8) as bytes. `None` and
    an empty list, which have no type, are stored as a feature of no kind: it parses as missing.

    Raises:
        TypeError, ValueError: An Example cannot hold a value. The message names its key.
    """
    items = _sorted_items(features, "serialize_example takes a dict")
    return _kernels.encode_example([(k.encode(), to_feature_values(v, k)) for k, v in items])


def serialize_sequence_example(
    context: Mapping[str, Any] | None = None, feature_lists: Mapping[str, Any] | None = None
) -> bytes:
    """Serializes a `tf.train.SequenceExample`, with its keys sorted.

    Args:
        context: A dict, as for `serialize_example`.
        feature_lists: For each name its steps: a list, an array's rows or a `RaggedTensor`'s. A
            step is any value that `serialize_example` takes, and all must be of one kind.

    Raises:
        TypeError, ValueError: It cannot hold a value. The message names its key.
    """
    lists = {} if feature_lists is None else feature_lists
    entries = [
        delimited(1, delimited(1, name.encode()) + delimited(2, _encode_steps(steps, name)))
        for name, steps in _sorted_items(lists, "feature_lists must be a dict")
    ]
    start = b"" if context is None else serialize_example(context)
    return start if feature_lists is None else start + delimited(2, b"".join(entries))


def _sorted_items(features: Any, requirement: str) -> list[tuple[str, Any]]:
    if not isinstance(features, Mapping):
        raise TypeError(f"{requirement}, not {type(features).__name__}")
    for key in features:
        if not isinstance(key, str):
            raise TypeError(f"a feature's name must be a str, not {key!r}")
    return [(key, features[key]) for key in sorted(features)]


def _encode_steps(steps: Any, name: str) -> bytes:
    if isinstance(steps, RaggedTensor):
        steps = rows_of(steps)
    elif not isinstance(steps, list | tuple) and not (steps := to_array(steps)).ndim:
        raise TypeError(f"feature list {name!r} must be a list of steps, not a single value")
    values = [to_feature_values(step, name) for step in steps]
    kinds = {
        step.dtype.name if isinstance(step, np.ndarray) else "string"
        for step in values
        if step is not None
    }
    if kinds == {"float32", "int64"}:  # as in [[1, 2], [0.5]]
        values = [
            step.astype(np.float32) if isinstance(step, np.ndarray) else step for step in values
        ]
    elif len(kinds) > 1:
        raise TypeError(f"feature list {name!r} has steps of strings and steps of numbers")
    return b"".join([delimited(1, _kernels.encode_feature(step)) for step in values])


def to_feature_values(value: Any, name: str) -> tuple[bytes, ...] | Array | None:
    """`value` as the encoder takes it. `name` is for errors."""
    if type(value) is int and -(1 << 63) <= value < 1 << 63:
        return np.array(value, np.int64)
    if type(value) is float and abs(value) < 3e38:
        return np.array(value, np.float32)
    if type(value) is np.ndarray and value.dtype in _STORED and value.flags.carray:
        return value
    if isinstance(value, _STRINGS):
        return (_to_bytes(value, name),)
    if isinstance(value, list | tuple) and value and isinstance(value[0], _STRINGS):
        return tuple(_to_bytes(item, name) for item in value)
    if value is None or (isinstance(value, list | tuple) and not value):
        return None
    try:
        array = to_array(value)
    except ValueError:
        raise ValueError(
            f"feature {name!r} must be all strings, or numbers that fit int64 or float32, in rows "
            "of equal length"
        ) from None
    kind = array.dtype.kind
    if kind == "O":
        return tuple(_to_bytes(item, name) for item in array.flat)
    if kind == "u" and array.itemsize == 8 and array.size and array.max() >= 1 << 63:
        raise ValueError(f"feature {name!r} holds {array.max()}, which does not fit int64")
    if kind in "biu":
        return np.require(array, np.int64, ["C", "A"])
    if kind == "f" or array.dtype.name == "bfloat16":
        return _to_float32(array, value, name)
    raise TypeError(f"feature {name!r} is of the dtype {array.dtype}, which an Example cannot hold")


def _to_float32(array: Array, value: Any, name: str) -> Array:
    if array.itemsize <= 4:
        return np.require(array, np.float32, ["C", "A"])
    # NumPy makes floats of a list of integers when one of them is too large.
    if isinstance(value, list | tuple) and all(type(item) is int for item in value):
        raise ValueError(f"feature {name!r} holds {max(value)}, which does not fit int64")
    try:
        with np.errstate(over="raise"):
            return array.astype(np.float32, order="C")
    except FloatingPointError:
        raise ValueError(f"feature {name!r} holds a number too large for float32") from None


def _to_bytes(item: Any, name: str) -> bytes:
    if isinstance(item, _STRINGS):
        return item.encode() if isinstance(item, str) else bytes(item)
    if isinstance(item, int) and not -(1 << 63) <= item < 1 << 63:
        raise ValueError(f"feature {name!r} holds {item}, which does not fit int64")
    raise TypeError(
        f"feature {name!r} holds a value of type {type(item).__name__}; a feature must be all "
        "strings or all numbers"
    )
