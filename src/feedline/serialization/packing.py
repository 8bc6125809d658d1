"""From a plan to JSON data, blobs and the user's objects, and back, with no user's code run."""

from __future__ import annotations

import collections
import functools
import pathlib
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.engine.data.block import Block
from feedline.engine.execute.specs import PlanHolder
from feedline.engine.plan.node import Plan
from feedline.engine.plan.tree import walk, why_unsaveable
from feedline.engine.state.codec import decode, encode
from feedline.errors import StateError
from feedline.io.streams import Bytes
from feedline.serialization import catalog
from feedline.spec import nest
from feedline.spec.dtypes import Array, DType, as_dtype
from feedline.spec.nest_types import namedtuple_type, place_of
from feedline.spec.values import RaggedTensor, SparseTensor

# What the codec stores by itself.
_COLLECTIONS = (tuple, set, frozenset, dict, collections.OrderedDict, SparseTensor, RaggedTensor)
_ARRAYS = (np.ndarray, np.memmap)
# Longer strings become blobs.
_INLINE_BYTES = 64


def name_of(value: Any) -> str:
    """A function's name, or the name of another object's class."""
    name = getattr(value, "__name__", None) if callable(value) else None
    return name if isinstance(name, str) else type(value).__name__


class Packer:
    """Turns a plan into data. Each of feedline's objects is listed once, after its parts.

    So what was shared stays shared. A subclass may override `_add_blob`, `_add_object` and
    `_add_code` to store those differently.

    Attributes:
        code: The objects that are no data, each with the label of the operator that holds it.
    """

    def __init__(self, keeps_classes: bool = False) -> None:
        """With `keeps_classes`, a namedtuple is code, so that its class is sure to come back."""
        self.objects: list[Any] = []
        self.blobs: list[Bytes] = []
        self.code: list[tuple[Any, str]] = []
        self._keeps_classes = keeps_classes
        self._seen: dict[int, tuple[Any, Any]] = {}  # which keeps each alive, and so its id its own
        self._label = ""

    def pack(self, plan: Plan) -> Any:
        for node in walk(plan):  # inputs first, so that a long chain needs no deep recursion
            self._label = node.label
            try:
                data = self._encode(node)
            except RecursionError:
                raise StateError(f"cannot save {node.label}: its data contains itself") from None
        return data

    def _encode(self, value: Any) -> Any:
        return encode(value, self._special)

    def _special(self, value: Any) -> Any:
        kind = type(value)
        if kind is bytes:
            return {"long": self._add_blob(value)} if len(value) > _INLINE_BYTES else None
        if kind in _COLLECTIONS:
            return None
        if kind in _ARRAYS or isinstance(value, np.generic):
            if value.dtype == object:
                return None
            if _describe_dtype(value.dtype) is not None:
                return self._encode_array(value)
        elif id(value) not in self._seen and (data := self._encode_simple(value)):
            return data
        if id(value) not in self._seen:
            tag = catalog.class_tag(value)
            data = self._add_object(value, tag) if tag else self._add_code(value)
            self._seen[id(value)] = value, data
        return self._seen[id(value)][1]

    def _encode_array(self, value: Any) -> Any:
        array = np.asarray(value, order="C")
        raw = array.reshape(-1).view(np.uint8).data if array.nbytes else b""
        parts = [self._encode(_describe_dtype(array.dtype)), list(array.shape), self._add_blob(raw)]
        return {"number" if isinstance(value, np.generic) else "numbers": parts}

    def _encode_simple(self, value: Any) -> Any:
        """Encodes a value that is rebuilt from parts, and need not keep its identity."""
        if catalog.class_tag(value):
            return None
        if tag := catalog.function_tag(value):
            return {"function": tag}
        parts: dict[str, Any] = {}
        if isinstance(value, np.dtype) and (description := _describe_dtype(value)) is not None:
            parts["dtype"] = description
        elif type(value) is range:
            parts["range"] = [value.start, value.stop, value.step]
        elif type(value) is complex:
            parts["complex"] = [value.real, value.imag]
        elif type(value) is pathlib.PosixPath:
            parts["path"] = str(value)
        elif isinstance(value, PlanHolder):
            parts["dataset"] = value._plan
        elif type(value) is Block:
            parts["block"] = value.elements(views=True)
        elif type(value).__module__.startswith("optree") and hasattr(value, "unflatten"):
            parts["structure"] = value.unflatten(range(value.num_leaves))
        elif nest.is_nest(value) and isinstance(value, tuple) and not self._keeps_classes:
            kind: Any = type(value)
            parts["namedtuple"] = [kind.__name__, list(kind._fields), place_of(kind), list(value)]
        elif type(value) is types.MethodType and catalog.function_tag(value.__func__):
            parts["method"] = [value.__func__, value.__self__]
        elif type(value) is functools.partial and self._looks_into(value):
            parts["partial"] = [value.func, list(value.args), value.keywords]
        return {tag: self._encode(contents) for tag, contents in parts.items()}

    def _looks_into(self, call: functools.partial[Any]) -> bool:
        return catalog.function_tag(call.func) is not None

    def _add_blob(self, data: Bytes) -> Any:
        self.blobs.append(data)
        return len(self.blobs) - 1

    def _add_object(self, value: Any, tag: str) -> Any:
        arguments = catalog.arguments_of(value, tag)
        self.objects.append([tag, {name: self._encode(part) for name, part in arguments.items()}])
        return {"object": len(self.objects) - 1}

    def _add_code(self, value: Any) -> Any:
        if isinstance(value, Plan):
            raise StateError(f"cannot save this pipeline: {why_unsaveable(value) or value.label}")
        self.code.append((value, self._label))
        return {"code": len(self.code) - 1}


def unpack(root: Any, objects: list[Any], blobs: Sequence[memoryview], code: Sequence[Any]) -> Plan:
    made: list[Any] = []

    def array_of(parts: list[Any]) -> Array:
        description, shape, blob = parts
        dtype = _read_dtype(description)
        if not blobs[blob]:
            return np.zeros(shape if 0 in shape else (), dtype)
        return np.frombuffer(blobs[blob], dtype).reshape(shape)

    special: dict[str, Callable[[Any], Any]] = {
        "object": made.__getitem__,
        "code": code.__getitem__,
        "long": lambda blob: bytes(blobs[blob]),
        "numbers": array_of,
        "number": lambda parts: array_of(parts)[()],
        "function": functools.partial(catalog.find, catalog.functions()),
        "dtype": _read_dtype,
        "range": lambda parts: range(*parts),
        "complex": lambda parts: complex(*parts),
        "path": pathlib.Path,
        "dataset": catalog.find(catalog.functions(), "wrap"),
        "block": Block.of,
        "structure": lambda skeleton: nest.flatten(skeleton)[1],
        "namedtuple": lambda p: tuple.__new__(namedtuple_type(p[0], tuple(p[1]), p[2]), p[3]),
        "method": lambda parts: types.MethodType(*parts),
        "partial": lambda parts: functools.partial(parts[0], *parts[1], **parts[2]),
    }
    for tag, arguments in objects:
        kind = catalog.find(catalog.classes(), tag)
        if unknown := arguments.keys() - catalog.parameters_of(tag).keys():
            raise LookupError(f"this feedline's {tag} has no {min(unknown)!r}. Upgrade feedline")
        made.append(kind(**{name: decode(data, special) for name, data in arguments.items()}))
    if not isinstance(plan := decode(root, special), Plan):
        raise TypeError("it holds no pipeline")
    return plan


@functools.lru_cache(maxsize=256)
def _describe_dtype(dtype: DType) -> Any:
    """A dtype as data; None if no data can stand for it."""
    if dtype.name == "bfloat16":
        return dtype.name
    description = dtype.descr if dtype.names and not dtype.hasobject else dtype.str
    try:
        return description if _read_dtype(description) == dtype else None
    except (TypeError, ValueError):
        return None


def _read_dtype(description: Any) -> DType:
    return as_dtype(description) if description == "bfloat16" else np.dtype(description)
