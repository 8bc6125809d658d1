"""Elements and their leaves: cut short for a reader, or whole for JSON."""

from __future__ import annotations

import base64
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.cli.render.output import counted
from feedline.formats.example.json_lines import spell_non_finite
from feedline.formats.images.decode import image_format
from feedline.spec.dtypes import Array, dtype_name
from feedline.spec.values import RaggedTensor, SparseTensor, rows_of

SHOWN_VALUES = 8
_SHOWN_CHARACTERS = 80
_SHOWN_BYTES = 24
# A list takes no further value once it is this wide.
_WIDTH = 100
# An array with no values is spelled by its shape if it would be more empty lists than this.
_MOST_EMPTY_LISTS = 1 << 16


class ListWithNulls:
    """Stands for a Parquet list with a null among its items, which no array can hold."""

    def __repr__(self) -> str:
        return "a list that holds a null"


def named_leaves(element: Any, steps: tuple[str, ...] = ()) -> list[tuple[str, Any]]:
    """Lists the leaves, each named by the keys, fields and positions above it, joined by `/`."""
    if isinstance(element, dict):
        items = list(element.items())
    elif isinstance(element, tuple):
        items = list(zip(getattr(element, "_fields", range(len(element))), element, strict=True))
    else:
        return [("/".join(steps), element)]
    return [leaf for key, item in items for leaf in named_leaves(item, (*steps, str(key)))]


def spell_shape(shape: Any) -> str:
    if shape is None:
        return "[...]"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def summarize(leaf: Any) -> tuple[str, str]:
    """Returns two texts for a leaf: its dtype and shape, and its first values."""
    if isinstance(leaf, RaggedTensor):
        return f"{dtype_name(leaf.dtype)}{spell_shape(_shape_of(leaf))}", _first_rows(leaf)
    if isinstance(leaf, SparseTensor):
        shape = spell_shape(leaf.dense_shape.tolist())
        places = _listed([str(index) for index in leaf.indices[:3].tolist()], len(leaf.indices))
        values = first_values(leaf.values, len(leaf.values))
        return f"sparse {dtype_name(leaf.dtype)}{shape}", f"{values} at {places}"
    if isinstance(leaf, bytes | str):
        return "string", _spell(leaf)
    if isinstance(leaf, np.ndarray | np.generic):
        array = np.asarray(leaf)
        kind = dtype_name(array.dtype) + (spell_shape(array.shape) if array.ndim else "")
        return kind, first_values(array, array.size) if array.ndim else _spell(array[()])
    if isinstance(leaf, ListWithNulls):
        return "", repr(leaf)
    return ("", "no value") if leaf is None else (type(leaf).__name__, _cut(repr(leaf)))


def first_values(array: Array, size: int) -> str:
    """Spells the first of `size` values in row-major order. `array` may hold only their start."""
    return _listed([_spell(value) for value in array.flat[:SHOWN_VALUES]], size)


def to_json(value: Any) -> Any:
    """Converts a value to JSON. A type that JSON lacks becomes an object whose one key names it."""
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, np.ndarray | np.generic):
        return _array_to_json(np.asarray(value))
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": spell_non_finite(value)}
    if isinstance(value, complex):
        return {"complex": [to_json(value.real), to_json(value.imag)]}
    if isinstance(value, SparseTensor):
        parts = ("indices", "values", "dense_shape")
        return {"sparse": {part: to_json(getattr(value, part)) for part in parts}}
    if isinstance(value, RaggedTensor):
        return list(map(to_json, rows_of(value)))
    if isinstance(value, Mapping):
        return {str(key): to_json(item) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, map(to_json, value), strict=True))
    if isinstance(value, tuple | list):
        return list(map(to_json, value))
    return {"repr": repr(value)}


def _array_to_json(array: Array) -> Any:
    if not array.size and math.prod(array.shape[: array.shape.index(0)]) > _MOST_EMPTY_LISTS:
        return {"empty": list(array.shape)}
    if array.dtype.kind in "biu":
        return array.tolist()
    if array.dtype.kind in "mM":
        return array.astype(str).tolist()
    if array.dtype == np.float32:  # whose 0.1 would be 0.10000000149011612
        with np.errstate(all="ignore"):
            short = array.astype(str).astype(np.float64)
            array = np.where(short.astype(np.float32) == array, short, array)
    is_plain = array.dtype == np.float64 and np.isfinite(array).all()
    return array.tolist() if is_plain else to_json(array.tolist())


def _shape_of(value: Array | RaggedTensor) -> tuple[int | None, ...]:
    if isinstance(value, RaggedTensor):
        return len(value), None, *_shape_of(value.values)[1:]
    return value.shape


def _first_rows(ragged: RaggedTensor) -> str:
    rows = [summarize(row)[1] for row in rows_of(ragged)[:SHOWN_VALUES]]
    return _listed(rows, len(ragged))


def _listed(texts: list[str], count: int) -> str:
    while len(texts) > 1 and len(", ".join(texts)) > _WIDTH:
        texts.pop()
    more = [f"... {count - len(texts):,} more"] if count > len(texts) else []
    return f"[{', '.join(texts + more)}]"


def _spell(value: Any) -> str:
    if isinstance(value, bytes):
        size = counted(len(value), "bytes")
        if found := image_format(value):
            return f"<{found} image, {size}>"
        try:
            text = value.decode()
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:
            cut = f"... ({size})" if len(value) > _SHOWN_BYTES else ""
            return f"{value[:_SHOWN_BYTES]!r}{cut}"
        value = text
    if isinstance(value, str):
        cut = f"... ({len(value):,} characters)" if len(value) > _SHOWN_CHARACTERS else ""
        return f"{value[:_SHOWN_CHARACTERS]!r}{cut}"
    return _cut(str(value))


def _cut(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."
