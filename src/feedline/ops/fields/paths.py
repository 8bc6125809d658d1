"""Finding and replacing a field, in a spec, in an element or in a block's columns."""

from collections.abc import Callable
from typing import Any

from feedline.engine.data.block import Failures
from feedline.engine.data.columns import Column, Objects
from feedline.spec import nest
from feedline.spec.nest import Path


class MissingField(ValueError):
    """Says what a value has in place of a field."""


def describe_field(path: Path) -> str:
    return f"field {path[0] if len(path) == 1 else path!r}" if path else "the element"


def field_of(value: Any, path: Path) -> Any:
    """The leaf at `path`. Raises `MissingField`."""
    for depth, key in enumerate(path):
        if (found := _key_in(value, key)) is _ABSENT:
            hint = "" if depth or nest.is_nest(value) else ". The field () is the whole element"
            raise MissingField(
                f"it is missing: {nest.describe_path(path[:depth])} is {_describe(value)}{hint}"
            )
        value = value[found]
    if nest.is_nest(value):
        inner = next(iter(nest.keys_of(value)), None)
        cure = "" if inner is None else f". Name one by its path, such as {(*path, inner)!r}"
        raise MissingField(
            f"it is {nest.describe(value)}, but steps take one array or string{cure}"
        )
    return value


def with_field(value: Any, path: Path, leaf: Any) -> Any:
    """A copy of the nests on the way to `path`, with `leaf` there."""
    if not path:
        return leaf
    found = _key_in(value, path[0])
    items = [
        with_field(value[key], path[1:], leaf) if key == found else value[key]
        for key in nest.keys_of(value)
    ]
    return nest.rebuild(value, items)


def change_column(
    columns: Any,
    path: Path,
    failed: Failures,
    change: Callable[[Column], Column],
    refuse: Callable[[int, MissingField], None],
) -> Any:
    """A block's nested columns, with what `change` makes of the one at `path`.

    `refuse` is told of each row that lacks the field, and must add it to `failed`. Raises
    `MissingField` if the columns show that all rows lack it.
    """
    inner, depth = columns, 0
    while depth < len(path) and (found := _key_in(inner, path[depth])) is not _ABSENT:
        inner, depth = inner[found], depth + 1
    if depth < len(path) and isinstance(inner, Column):
        inner = inner.loaded()  # a source may hold whole nests by their indices
    if type(inner) is not Objects:
        return with_field(columns, path, change(field_of(columns, path)))
    # The rest of the path lies inside each row, as after a `map` or a `batch`.
    outer, rest, leaves = path[:depth], path[depth:], []
    for row, item in enumerate(inner.items):
        try:
            leaves.append(None if row in failed else field_of(item, rest))
        except MissingField as error:
            leaves.append(None)
            refuse(row, error)
    changed = change(Objects(leaves))
    if rest:
        pairs = enumerate(zip(inner.items, changed.rows(), strict=True))
        changed = Objects(
            [None if at in failed else with_field(a, rest, b) for at, (a, b) in pairs]
        )
    return with_field(columns, outer, changed)


_ABSENT = object()


def _key_in(value: Any, key: Any) -> Any:
    """The dict's key or the tuple's index that `key` stands for."""
    if isinstance(value, dict):
        return key if key in value else _ABSENT
    if value is None or not nest.is_nest(value):
        return _ABSENT
    if key in (names := getattr(value, "_fields", ())):
        return names.index(key)
    return key % len(value) if type(key) is int and -len(value) <= key < len(value) else _ABSENT


def _describe(value: Any) -> str:
    return nest.describe(value) if nest.is_nest(value) else "a single value"
