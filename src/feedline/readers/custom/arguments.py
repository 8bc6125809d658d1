"""Digests of a reader's arguments, by which states, indexes and remembered counts know them."""

import contextlib
import dataclasses
import enum
import functools
import hashlib
import json
import os
import re
import sys
import types
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from feedline.engine.state.codec import encode
from feedline.formats.container import checksum_of
from feedline.spec.arrays import is_foreign_array, to_array
from feedline.spec.nest_types import place_of
from feedline.spec.values import RaggedTensor, SparseTensor

# Their objects are values, which `repr` spells in full.
_VALUE_MODULES = {"datetime", "decimal", "fractions", "uuid"}
# `encode` spells these itself.
_ENCODED = (bytes, dict, tuple, RaggedTensor, SparseTensor)
_CONTAINERS = (Mapping, list, tuple, str, bytes, int, float)


class Digests:
    """What is known of the contents of some arguments.

    Attributes:
        checksums: A number for each argument, which is the same in every process.
        opaque: The names of the arguments that hold an object whose contents are not all known.
        identity: A value that is equal in this process only if the arguments are.
    """

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self.opaque: list[str] = []
        self._code: list[Any] = []  # a name may be defined again, as in a notebook
        data = {name: self._data_of(name, arguments[name]) for name in sorted(arguments)}
        self.checksums = {name: checksum_of(each) for name, each in data.items()}
        digest = hashlib.sha256(json.dumps(data).encode()).digest()
        self.identity: Hashable = object() if self.opaque else (digest, *self._code)

    def _data_of(self, name: str, argument: Any) -> Any:
        def special(value: Any) -> Any:
            if type(value) in _ENCODED:
                return None
            if isinstance(value, set | frozenset):  # whose order differs between processes
                return {"set": sorted(json.dumps(encode(item, special)) for item in value)}
            if _is_known_by_name(value):
                self._code.append(value)
                return {"code": value.__qualname__}
            if (contents := _contents_of(value)) is None or _has_other_attributes(value):
                self.opaque.append(name)
            return {"object": [type(value).__name__, encode(contents, special)]}

        try:
            return encode(argument, special)
        except RecursionError:  # it contains itself
            self.opaque.append(name)
            return type(argument).__name__


def _is_known_by_name(value: Any) -> bool:
    """Whether it is a function or a class at the top of a module, and so holds no settings."""
    if not isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        return False
    return getattr(sys.modules.get(value.__module__), value.__qualname__, None) is value


def _contents_of(value: Any) -> Any:
    """All that an object holds, or None if it may hold handles, counters or hidden settings."""
    modules = {kind.__module__ for kind in type(value).__mro__}
    if isinstance(value, enum.Enum):
        return [value.name, value.value]
    if isinstance(value, slice | range | complex | np.dtype) or modules & _VALUE_MODULES:
        return repr(value)
    if isinstance(value, np.ndarray | np.generic) or is_foreign_array(value):
        with contextlib.suppress(TypeError):
            return _contents_of_array(value)
        return None
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, re.Pattern):
        return [value.pattern, value.flags]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    if isinstance(value, types.SimpleNamespace) or place_of(type(value)) == "argparse:Namespace":
        return vars(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytearray):
        return bytes(value)
    kinds: tuple[Any, ...] = (list, tuple, str, bytes, int, float)
    return next((kind(value) for kind in kinds if isinstance(value, kind)), None)


def _has_other_attributes(value: Any) -> bool:
    """Whether a dataclass holds more than its fields, or a container more than its items."""
    if isinstance(value, enum.Enum | type):
        return False
    names = set(getattr(value, "__dict__", ()))
    if dataclasses.is_dataclass(value):
        return not names <= {each.name for each in dataclasses.fields(value)}
    return isinstance(value, _CONTAINERS) and bool(names or getattr(value, "default_factory", None))


def _contents_of_array(value: Any) -> Any:
    array = to_array(value) if is_foreign_array(value) else np.asanyarray(value)
    if array.dtype.hasobject or hasattr(array, "mask"):
        return [str(array.dtype), array.shape, array.tolist()]
    return [str(array.dtype), array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
