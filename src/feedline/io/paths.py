"""From paths, globs and shard patterns to lists of files."""

import logging
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from feedline.io.errors import NoFilesError, folder_error
from feedline.io.names import as_path, is_url
from feedline.io.passes import in_current_pass, once_for_all
from feedline.io.shard_set import ShardSet
from feedline.io.storage import Storage
from feedline.io.stores.local import check_regular
from feedline.io.stores.retries import has_outlasted_retries
from feedline.io.stores.store import FileStatus

_Item = TypeVar("_Item")

_BRACES = re.compile(r"\{[^{}]*(\.\.|,)[^{}]*\}")
_MOST_FROM_BRACES = 1 << 20


def find_files(patterns: Any, storage: Storage) -> tuple[str, ...]:
    """Returns the files that a pattern, or a list of them, names. Every pattern must match."""
    listed = tuple(each_pattern(patterns))

    def find() -> tuple[str, ...]:
        view = _looked_at(listed, storage)
        return tuple(path for pattern in listed for path in _expand(pattern, view))

    return once_for_all(("files", listed), storage, find)


def list_paths(patterns: Any, storage: Storage) -> tuple[str, ...]:
    """Returns the files and folders that the patterns name, sorted. One match is enough."""
    listed = tuple(each_pattern(patterns))
    return once_for_all(("paths", listed), storage, lambda: _list_paths(listed, storage))


def _list_paths(patterns: Sequence[str], storage: Storage) -> tuple[str, ...]:
    paths: list[str] = []
    misses = []
    storage = _looked_at(patterns, storage)
    for pattern in patterns:
        try:
            paths += _expand(pattern, storage, folders=True)
        except NoFilesError as error:
            misses.append(str(error))
    if not paths:
        raise NoFilesError("; ".join(misses) or "No files match an empty list of patterns")
    for miss in misses:
        logging.getLogger("feedline").warning("list_files: %s", miss)
    return tuple(sorted(paths, key=os.fsencode))


def spread(paths: Sequence[_Item], count: int) -> Sequence[_Item]:
    """Up to `count` of the paths, evenly spaced from the first."""
    return paths[:: -(-len(paths) // count) or 1]


def each_pattern(patterns: Any) -> list[str]:
    if isinstance(patterns, np.ndarray):
        patterns = patterns.tolist()
    if isinstance(patterns, set | frozenset):
        patterns = sorted(map(as_path, patterns))  # a set's order differs between processes
    if isinstance(patterns, Iterable) and not isinstance(patterns, str | bytes):
        patterns = list(patterns)
        # A long list of plain paths, which each lane of a job may pass, needs no work.
        if set(map(type, patterns)) <= {str} and "~" not in "".join(patterns):
            return list(patterns)
        return [pattern for item in patterns for pattern in each_pattern(item)]
    return [as_path(patterns)]


def _looked_at(patterns: Sequence[str], storage: Storage) -> Storage:
    """Returns a view that has looked at the plain URLs among the patterns all at once."""
    view = in_current_pass(storage)
    if urls := [pattern for pattern in patterns if is_url(pattern) and not _is_pattern(pattern)]:
        view.statuses(urls)
    return view


def _is_pattern(url: str) -> bool:
    return "*" in url or bool(ShardSet.parse(url) or _BRACES.search(url))


def _expand(pattern: str, storage: Storage, folders: bool = False) -> list[str]:
    if is_url(pattern):
        status = None if _is_pattern(pattern) else storage.statuses([pattern])[0]
        if status := status or status_unless_refused(pattern, storage):
            if status.is_folder and not folders:
                raise folder_error(pattern)
            return [pattern]
    elif os.path.exists(pattern):
        if not folders:
            check_regular(pattern, os.stat(pattern))
        return [pattern]
    if shards := ShardSet.parse(pattern):
        return _expand_shards(shards, pattern, storage)
    for reading in _readings_of(pattern):
        if matches := storage.glob(reading, folders):
            return sorted(matches)
    if _BRACES.search(pattern) and (names := _expand_braces(pattern)) != [pattern]:
        view = _looked_at(names, storage)
        return [path for name in names for path in _expand(name, view, folders)]
    hint = "" if os.path.isabs(pattern) or is_url(pattern) else f" in {os.getcwd()!r}"
    raise NoFilesError(f"No files match {pattern!r}{hint}")


def status_unless_refused(url: str, storage: Storage) -> FileStatus | None:
    """Like `Storage.status`, but gives None if a server refuses a pattern, as some do."""
    try:
        return storage.status(url)
    except OSError as error:
        if _is_pattern(url) and not has_outlasted_retries(error):
            return None
        raise


def _expand_braces(pattern: str) -> list[str]:
    """Returns what a shell makes of `{000..127}` and `{train,test}`."""
    import bracex

    try:
        return bracex.expand(pattern, keep_escapes=True, limit=_MOST_FROM_BRACES)
    except bracex.ExpansionLimitException:
        raise NoFilesError(f"{pattern!r} stands for over {_MOST_FROM_BRACES:,} files") from None


def _expand_shards(shards: ShardSet, pattern: str, storage: Storage) -> list[str]:
    def require(paths: list[str]) -> list[str]:
        for path, is_there in zip(paths, storage.are_files(paths), strict=True):
            if not is_there:
                raise NoFilesError(f"No files match {path!r}, a shard of {pattern!r}")
        return paths

    require([shards.path(0)])  # so that a wrong count is refused at once, however large it is
    return require(shards.paths())


def _readings_of(pattern: str) -> list[str]:
    """Returns the globs to try: first with literal brackets, then with ever more as classes."""
    parts = pattern.split("/")
    readings = (
        "/".join([part.replace("[", "[[]") for part in parts[:literal]] + parts[literal:])
        for literal in range(len(parts), -1, -1)
    )
    return list(dict.fromkeys(readings))
