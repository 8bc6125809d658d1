"""The tags by which a stored pipeline names feedline's classes and functions.

A tag, and the parameters of its class's constructor or its function, are part of the stored format.
"""

from collections.abc import Callable
from typing import Any, TypeVar

_Tagged = TypeVar("_Tagged")

CLASSES: dict[str, Any] = {}
FUNCTIONS: dict[str, Any] = {}
_tags: dict[int, str] = {}


def stored(tag: str) -> Callable[[_Tagged], _Tagged]:
    """Lets stored pipelines hold instances of a class, and load them without `allow_code`.

    An instance is stored as its constructor's arguments, each read from `_name` or `name`.
    """
    return _registering(CLASSES, tag)


def stored_function(tag: str) -> Callable[[_Tagged], _Tagged]:
    """Lets stored pipelines name a function, and load it without `allow_code`.

    A stored pipeline may call it with any arguments, so it must not write, import or unpickle.
    """
    return _registering(FUNCTIONS, tag)


def _registering(table: dict[str, Any], tag: str) -> Callable[[_Tagged], _Tagged]:
    def register(value: _Tagged) -> _Tagged:
        if table.setdefault(tag, value) is not value:
            raise ValueError(f"the tag {tag!r} is taken by {table[tag]!r}")
        _tags[id(value)] = tag
        return value

    return register


def tag_of(value: Any) -> str | None:
    """The tag of a class or a function whose module has been imported, if it has one."""
    return _tags.get(id(value))
