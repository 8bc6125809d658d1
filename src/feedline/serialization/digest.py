"""A digest of what decides a plan's elements, by which a cache knows its pipeline."""

import contextlib
import dataclasses
import enum
import functools
import hashlib
import json
import re
import types
from typing import Any

import numpy as np

from feedline.engine.lower.selections import push_selections_upstream
from feedline.engine.plan.node import Plan
from feedline.io.names import full_name
from feedline.io.streams import Bytes
from feedline.ops.scheduling import Prefetch, WithOptions
from feedline.serialization import catalog
from feedline.serialization.packing import Packer, name_of
from feedline.spec.arrays import is_foreign_array, to_array
from feedline.spec.nest_types import place_of

# These change no element. A saved dataset's path is checked with its files.
_INCIDENTAL = {
    *("name", "workers", "executor", "parallelism", "buffer_size", "storage", "memory"),
    *("drawn", "next_epoch", "path", "storage_options"),
}
# Their objects are values, which `repr` spells in full.
_VALUE_MODULES = {"datetime", "decimal", "fractions", "uuid"}


def digest_of(plan: Plan) -> str:
    """A digest of operators, arguments and arrays; of a user's code, only names and settings."""
    # `map` then `shard` has the digest of `shard` then `map`. Existing caches rely on that.
    plan = push_selections_upstream(plan)
    return _hash(json.dumps(_Digester().pack(plan)).encode())


class _Digester(Packer):
    def _special(self, value: Any) -> Any:
        if type(value) in (set, frozenset):  # whose order differs between processes
            return {"set": sorted(json.dumps(self._encode(item)) for item in value)}
        if isinstance(value, tuple) and type(value) is not tuple and not catalog.class_tag(value):
            return {"fields": self._encode([getattr(value, "_fields", None), list(value)])}
        return super()._special(value)

    def _looks_into(self, call: functools.partial[Any]) -> bool:
        return True

    def _add_blob(self, data: Bytes) -> Any:
        return _hash(data)

    def _add_object(self, value: Any, tag: str) -> Any:
        if isinstance(value, Prefetch | WithOptions):
            return self._encode(value.source)
        defaults, parts = catalog.parameters_of(tag), catalog.arguments_of(value, tag)
        if "paths" in parts:
            parts["paths"] = list(map(full_name, parts["paths"]))
        # Without defaults, so that a new parameter leaves existing caches valid.
        arguments = {
            name: self._encode(part)
            for name, part in parts.items()
            if name not in _INCIDENTAL and not _is_default(part, defaults[name])
        }
        return {"object": _hash(json.dumps([tag, arguments], sort_keys=True).encode())}

    def _add_code(self, value: Any) -> Any:
        self._seen[id(value)] = value, {"code": name_of(value)}  # in case it contains itself
        return {"code": name_of(value), "settings": self._encode(_settings_of(value))}


def _settings_of(value: Any) -> Any:
    """What an object holds, if it is of a kind that holds settings.

    Other objects may hold counters, handles or addresses, with which no cache would ever match.
    """
    if isinstance(value, type):
        return None
    if isinstance(value, enum.Enum | slice) or type(value).__module__ in _VALUE_MODULES:
        return repr(value)
    if isinstance(value, re.Pattern):
        return [value.pattern, value.flags]
    if isinstance(value, types.MethodType | types.BuiltinMethodType):
        return None if isinstance(value.__self__, types.ModuleType) else value.__self__
    if dataclasses.is_dataclass(value) and (not callable(value) or _is_frozen(value)):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    if isinstance(value, types.SimpleNamespace) or place_of(type(value)) == "argparse:Namespace":
        return vars(value)
    if isinstance(value, np.ndarray) or is_foreign_array(value):
        with contextlib.suppress(TypeError):
            return to_array(value)
    kind = next((k for k in (dict, list, str, bytes, int, float) if isinstance(value, k)), None)
    return kind and kind(value)


def _is_frozen(value: Any) -> bool:
    return bool(value.__dataclass_params__.frozen)


def _is_default(value: Any, default: Any) -> bool:
    return isinstance(value, int | None) and value == default


def _hash(data: Bytes) -> str:
    return hashlib.sha256(data).hexdigest()
