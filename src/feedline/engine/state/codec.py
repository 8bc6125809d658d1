"""Values as JSON data, for stored pipelines and the few states that hold more than positions.

Decoding runs no code. Lists, strings, bools, None and short integers stand for themselves; any
other value is `{tag: contents}`. Saved states depend on the tags.
"""

import base64
import collections
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from feedline.spec.arrays import object_array
from feedline.spec.values import RaggedTensor, SparseTensor

_COLLECTIONS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "dict": dict,
    "OrderedDict": collections.OrderedDict,
    "SparseTensor": lambda parts: SparseTensor(*parts),
    "RaggedTensor": lambda parts: RaggedTensor(*parts),
}
# Longer integers do not survive every JSON reader.
_LONG_INTEGER = 1 << 53


def encode(value: Any, special: Callable[[Any], Any] | None = None) -> Any:
    """`value` as JSON data. Raises TypeError if it holds a type not Python's or NumPy's own.

    `special` is asked first about all but the plainest values, and returns their data or None.
    """
    kind = type(value)
    if value is None or kind in (bool, str) or (kind is int and abs(value) < _LONG_INTEGER):
        return value
    if kind is list:
        return [encode(item, special) for item in value]
    if kind in (int, float):
        return {kind.__name__: hex(value) if kind is int else value.hex()}
    if special and (data := special(value)) is not None:
        return data
    if kind is bytes:
        return {"bytes": base64.b64encode(value).decode()}
    if isinstance(value, np.ndarray | np.generic) and np.dtype(value.dtype.str) == value.dtype:
        contents = list(value.flat) if value.dtype == object else value.tobytes()
        tag = "array" if isinstance(value, np.ndarray) else "scalar"
        return {tag: [value.dtype.str, list(value.shape), encode(contents, special)]}
    if kind in (SparseTensor, RaggedTensor):
        return {kind.__name__: encode([getattr(value, part) for part in value.__slots__], special)}
    if kind in (dict, collections.OrderedDict):
        return {kind.__name__: encode(list(map(list, value.items())), special)}
    if kind in (tuple, set, frozenset):
        return {kind.__name__: encode(list(value), special)}
    raise TypeError(
        f"it holds a {kind.__name__}, which cannot be stored as data. Keep it in arrays, numbers, "
        "strings, tuples, sets and dicts"
    )


def decode(data: Any, special: Mapping[str, Callable[[Any], Any]] | None = None) -> Any:
    """The inverse of `encode`. `special` has a function of the contents for each further tag."""
    if isinstance(data, list):
        return [decode(item, special) for item in data]
    if not isinstance(data, dict):
        return data
    [(tag, contents)] = data.items()
    if tag in ("int", "float"):
        return int(contents, 16) if tag == "int" else float.fromhex(contents)
    if tag == "bytes":
        return base64.b64decode(contents)
    contents = decode(contents, special)
    if tag in ("array", "scalar"):
        dtype, shape, items = contents
        flat = (
            object_array(items) if isinstance(items, list) else np.frombuffer(items, dtype).copy()
        )
        return flat.reshape(shape) if tag == "array" else flat[0]
    return special[tag](contents) if special and tag in special else _COLLECTIONS[tag](contents)
