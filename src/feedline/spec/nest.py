"""Nests: tuples, namedtuples and dicts, around leaves. A list is a leaf."""

from collections import deque
from collections.abc import Iterable
from typing import Any, Protocol


class Structure(Protocol):
    """A nest without its leaves."""

    def unflatten(self, leaves: Iterable[Any], /) -> Any: ...
    def paths(self) -> list[tuple[Any, ...]]: ...
    def is_leaf(self) -> bool: ...


def flatten(nest: Any) -> tuple[list[Any], Structure]:
    import optree  # on first use, to keep `import feedline` quick

    return optree.tree_flatten(nest, _is_list)


def describe_path(path: tuple[Any, ...]) -> str:
    """The place of a leaf, as in `element['image'][0]`."""
    return "element" + "".join(f"[{step!r}]" for step in path)


def _is_list(value: Any) -> bool:
    return isinstance(value, (list, deque))
