"""Nests: tuples, namedtuples and dicts, around leaves. A list is a leaf, and None an empty nest."""

import copy
import functools
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeAlias

Path: TypeAlias = tuple[Any, ...]

DEEPEST = 100


class Structure(Protocol):
    """A nest without its leaves."""

    def unflatten(self, leaves: Iterable[Any], /) -> Any: ...
    def flatten_up_to(self, nest: Any, /) -> list[Any]: ...
    def paths(self) -> list[Path]: ...
    def is_leaf(self) -> bool: ...


def flatten(nest: Any) -> tuple[list[Any], Structure]:
    flat: tuple[list[Any], Structure] = _optree().tree_flatten(nest, _is_list)
    return flat


def is_nest(value: Any) -> bool:
    if isinstance(value, tuple):
        return type(value) is tuple or hasattr(value, "_fields")
    return value is None or isinstance(value, dict)


def keys_of(nest: Any) -> Iterable[Any]:
    return nest.keys() if isinstance(nest, dict) else range(len(nest or ()))


def rebuild(nest: Any, items: list[Any]) -> Any:
    """A nest of the same type and keys, one level deep, around `items`."""
    if type(nest) is dict:
        return dict(zip(nest, items, strict=True))
    if isinstance(nest, dict):
        rebuilt = copy.copy(nest)
        for key, item in zip(nest, items, strict=True):
            rebuilt[key] = item
        return rebuilt
    if nest is None:
        return None
    return tuple(items) if type(nest) is tuple else nest._make(items)


def map_leaves(function: Callable[..., Any], nest: Any, *others: Any, path: Path = ()) -> Any:
    """Replaces each leaf by `function(path, leaf, *what the others have there)`.

    Unlike `flatten`, this says where the nests differ. Dicts of different types match each other,
    and so do namedtuples with the same fields.

    Raises:
        TypeError: One of `others` is not nested like `nest`.
    """
    if not is_nest(nest):
        return function(path, nest, *others)
    if len(path) >= DEEPEST:
        raise ValueError(f"an element is nested over {DEEPEST} levels deep")
    for other in others:
        is_quick_match = type(nest) is type(other) is dict and nest.keys() == other.keys()
        if not is_quick_match and layout(other) != layout(nest):
            raise nesting_error(path, nest, other)
    items = [
        map_leaves(function, nest[key], *[other[key] for other in others], path=(*path, key))
        for key in keys_of(nest)
    ]
    return rebuild(nest, items)


def spread(given: Any, like: Any, stands_for_all: Callable[[Any], bool], path: Path = ()) -> Any:
    """`given`, nested like `like`: a value that `stands_for_all` goes to each leaf below its place.

    Raises:
        TypeError: `given` is nested differently in any other way.
    """
    if not is_nest(like):
        return given
    if stands_for_all(given):
        return map_leaves(lambda *_: given, like, path=path)
    if layout(given) != layout(like):
        raise nesting_error(path, like, given)
    items = [spread(given[key], like[key], stands_for_all, (*path, key)) for key in keys_of(like)]
    return rebuild(like, items)


def leaves_of(nest: Any) -> list[tuple[Path, Any]]:
    """Each leaf with its path."""
    found: list[tuple[Path, Any]] = []
    map_leaves(lambda path, leaf: found.append((path, leaf)), nest)
    return found


def nesting_error(path: Path, expected: Any, found: Any) -> TypeError:
    hint = ". A list is one array; use a tuple" if isinstance(found, list) else ""
    return TypeError(
        f"{describe_path(path)} should be {describe(expected)}, but is {describe(found)}{hint}"
    )


def describe(value: Any) -> str:
    if not is_nest(value):
        return f"a single {type(value).__name__}"
    if isinstance(value, dict):
        return f"a dict with the keys {sorted(value, key=str)}"
    if hasattr(value, "_fields"):
        return f"a namedtuple with the fields {list(value._fields)}"
    return "None" if value is None else f"a tuple of {len(value)}"


def describe_path(path: Path) -> str:
    """The place of a leaf, as in `element['image'][0]`."""
    return "element" + "".join(f"[{step!r}]" for step in path)


def layout(value: Any) -> Any:
    """A summary of a nest's first level, which is equal for nests whose first levels match."""
    if not is_nest(value):
        return "leaf"
    if isinstance(value, dict):
        return frozenset(value)
    return None if value is None else getattr(value, "_fields", len(value))


@functools.cache
def _optree() -> Any:
    import optree  # on first use, to keep `import feedline` quick

    return optree


def _is_list(value: Any) -> bool:
    return isinstance(value, (list, deque))
