"""A digest of what decides a plan's elements, by which a cache knows its pipeline."""

import functools
import hashlib
import json
from typing import Any

from feedline.engine.plan import Plan
from feedline.formats.open_file import Bytes
from feedline.ops.scheduling import Prefetch, WithOptions
from feedline.variant import catalog
from feedline.variant.packing import Packer, name_of

# These change no element, but for the paths, which a cache checks together with their files.
_INCIDENTAL = {
    *("name", "workers", "parallelism", "buffer_size", "storage", "memory"),
    *("drawn", "next_epoch", "paths", "path"),
}


def digest_of(plan: Plan) -> str:
    """It covers operators, their arguments and arrays, and of a user's code only the names."""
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
        defaults = catalog.parameters_of(tag)
        # Without defaults, so that a new parameter leaves existing caches valid.
        arguments = {
            name: self._encode(part)
            for name, part in catalog.arguments_of(value, tag).items()
            if name not in _INCIDENTAL and not _is_default(part, defaults[name])
        }
        return {"object": _hash(json.dumps([tag, arguments], sort_keys=True).encode())}

    def _add_code(self, value: Any) -> Any:
        return {"code": name_of(value)}


def _is_default(value: Any, default: Any) -> bool:
    return isinstance(value, int | None) and value == default


def _hash(data: Bytes) -> str:
    return hashlib.sha256(data).hexdigest()
