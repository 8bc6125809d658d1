"""Naming a nest's class in stored data, and finding the class again without importing anything."""

import collections
import functools
import sys
from typing import Any


def place_of(kind: Any) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def dict_type(place: str | None) -> type[dict[Any, Any]]:
    return collections.OrderedDict if place == place_of(collections.OrderedDict) else dict


def namedtuple_type(name: str, fields: tuple[str, ...], place: str | None) -> Any:
    """The namedtuple class at `place` if it is already imported, or else a stand-in for it.

    The stand-in has the same name and fields.
    """
    module, _, qualified = (place or "").partition(":")
    found: Any = sys.modules.get(module)
    for part in qualified.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # a module's getattr may import
    is_tuple = isinstance(found, type) and issubclass(found, tuple)
    if is_tuple and getattr(found, "_fields", None) == fields:
        return found
    return _stand_in(name if name.isidentifier() else "Element", fields)


@functools.cache
def _stand_in(name: str, fields: tuple[str, ...]) -> Any:
    make: Any = collections.namedtuple
    kind = make(name, fields, rename=True)
    kind.__reduce__ = lambda self: (_remake, (name, fields, tuple(self)))
    return kind


def _remake(name: str, fields: tuple[str, ...], items: tuple[Any, ...]) -> Any:
    return _stand_in(name, fields)._make(items)
