"""Which fields of a Parquet file the arguments `columns` and `defaults` name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import feedline as fl

# The names of a column and of the struct fields within it. A list adds no name.
Path = tuple[str, ...]

_MOST_NAMES = 30


class Selection(NamedTuple):
    """What to read of one file.

    Attributes:
        paths: The fields that a row has, in order. The empty path stands for all of them.
        absent: Those of `paths` that the file lacks.
        leaves: The numbers of the stored columns to read.
    """

    paths: list[Path]
    absent: list[Path]
    leaves: list[int]


def select(
    stored: Sequence[Path], columns: Sequence[str] | None, defaults: Mapping[str, Any]
) -> Selection:
    """Finds `columns` among the paths of a file's stored columns. Raises ParseError for a typo."""
    known = {path[:length] for path in stored for length in range(1, len(path) + 1)}
    # A column with a dot in its name comes before a struct's field that is spelled alike.
    by_name = {".".join(path): path for path in sorted(known, key=lambda p: (-len(p), p))}
    paths = [_path_of(name, by_name, stored, defaults) for name in columns or ()] or [()]
    absent = [path for path in paths if path and path not in known]
    for path in absent:
        if not _has_default(path, defaults):
            raise fl.ParseError(
                f"it has no column {'.'.join(path)!r}, only {_shown(stored, path)}. If only some "
                f"files lack it, pass defaults={spell_default(path)}"
                + (", with a nested dict for a struct's field" if "." in path[0] else ""),
                ".".join(path),
            )
    ends = {*stored, *absent}
    known |= {path[:length] for path in absent for length in range(1, len(path) + 1)}
    for path in _paths_in(defaults):
        # What lies within a stored column is checked against that column's type.
        if path not in known and not _is_within(path, ends):
            raise fl.ParseError(
                f"defaults names {'.'.join(path)!r}, but it has only {_shown(stored, path)}. For a "
                "struct's field, nest a dict; for a column or a field that only some files have, "
                "name it in columns too",
                ".".join(path),
            )
    wanted = set(paths)
    leaves = [at for at, path in enumerate(stored) if _is_within(path, wanted)]
    for path in absent:
        # A field that the file lacks takes the lengths of its lists from a field beside it.
        if (beside := _nearest(stored, path)) and not set(beside) & set(leaves):
            leaves.append(beside[0])
    return Selection(paths, absent, sorted(leaves))


def spell_default(path: Path, value: str = "...") -> str:
    """The argument `defaults` that gives this field a value, for a message."""
    for name in reversed(path):
        value = f"{{{name!r}: {value}}}"
    return value


def _path_of(
    name: str, by_name: Mapping[str, Path], stored: Sequence[Path], defaults: Mapping[str, Any]
) -> Path:
    """The field that a name in `columns` means, also if the file lacks it."""
    if name in by_name:
        return by_name[name]
    parts = tuple(name.split("."))
    for length in range(len(parts) - 1, 0, -1):
        outer = by_name.get(".".join(parts[:length]))
        if outer and outer not in stored:  # a struct
            return outer + parts[length:]
    return parts if name not in defaults and _has_default(parts, defaults) else (name,)


def _has_default(path: Path, default: Any) -> bool:
    """Whether this field has a default, or a list around it has."""
    for name in path:
        if not isinstance(default, Mapping):
            return isinstance(default, list | tuple)
        if name not in default:
            return False
        default = default[name]
    return True


def _paths_in(default: Any, path: Path = ()) -> Iterator[Path]:
    if isinstance(default, Mapping):
        for name, inner in default.items():
            yield (*path, str(name))
            yield from _paths_in(inner, (*path, str(name)))


def _is_within(path: Path, outer: set[Path]) -> bool:
    return any(path[:length] in outer for length in range(len(path) + 1))


def _nearest(stored: Sequence[Path], path: Path) -> list[int]:
    """The stored columns of the innermost struct around `path` that the file has."""
    for length in range(len(path) - 1, 0, -1):
        if found := [at for at, each in enumerate(stored) if each[:length] == path[:length]]:
            return found
    return []


def _shown(stored: Sequence[Path], path: Path) -> str:
    """The names that may have been meant in place of `path`."""
    near = [".".join(stored[at]) for at in _nearest(stored, path)]
    names = list(dict.fromkeys(near or (each[0] for each in stored)))
    return f"{names[:_MOST_NAMES]}{' and more' * (len(names) > _MOST_NAMES)}"
