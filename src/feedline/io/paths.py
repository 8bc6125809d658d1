"""From paths, globs and shard patterns to lists of files."""

import logging
import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from feedline.io.open_file import FileStatus
from feedline.io.storage import Storage, check_regular, folder_error, is_url

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_SHARDS = re.compile(r"(?P<prefix>.*)@(?P<count>[1-9][0-9]*)(?P<suffix>\.[^/@]*)?", re.DOTALL)
_SHARDS_AT_ONCE = 256
_QUERY = re.compile(r"(.*\bhttps?://[^?]*)(\?[\w-]+=.*)", re.DOTALL)
_SIGNED = re.compile(r"https?://.*[?&]([\w-]*signature|sig)=", re.IGNORECASE)

_Item = TypeVar("_Item")


class NoFilesError(FileNotFoundError, ValueError):
    """A pattern matches nothing, which is both a missing file and a wrong argument."""


def as_path(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.shape == ():
        value = value.item()
    if not isinstance(value, str | bytes | os.PathLike):
        raise TypeError(f"a path must be a str, bytes or a PathLike, not {value!r}")
    return str(os.fsdecode(value))


def find_files(patterns: Any, storage: Storage) -> tuple[str, ...]:
    """Returns the files that a pattern, or a list of them, names. Every pattern must match."""
    return tuple(path for pattern in each_pattern(patterns) for path in _expand(pattern, storage))


def list_paths(patterns: Any, storage: Storage) -> tuple[str, ...]:
    """Returns the files and folders that the patterns name, sorted. One match is enough."""
    paths: list[str] = []
    misses = []
    for pattern in each_pattern(patterns):
        try:
            paths += _expand(pattern, storage, folders=True)
        except NoFilesError as error:
            misses.append(str(error))
    if not paths:
        raise NoFilesError("; ".join(misses) or "No files match an empty list of patterns")
    for miss in misses:
        logging.getLogger("feedline").warning("list_files: %s", miss)
    return tuple(sorted(paths, key=os.fsencode))


def base_name(path: str) -> str:
    return os.path.basename(_unsigned(path))


def unnumbered(path: str) -> str:
    """Replaces each number with 0, so that names which differ only in numbers become equal."""
    return re.sub("[0-9]+", "0", path)


def full_name(path: str) -> str:
    return _unsigned(path) if is_url(path) else os.path.abspath(path)


def split_query(path: str) -> tuple[str, str]:
    """Splits a web address from its `?query`, so that a suffix can go between them."""
    found = _QUERY.fullmatch(path)
    return (found[1], found[2]) if found else (path, "")


def _unsigned(path: str) -> str:
    """Drops the query of a signed URL, which changes each time that the URL is signed."""
    return path.partition("?")[0] if _SIGNED.match(path) else path


def path_in(folder: str, name: str) -> str:
    """Joins a folder and a name, even in a chained URL such as `zip://folder::all.zip`."""
    if (inner := re.match(r"(.*?://.*?)(::(?![^/]*\]).+)", folder, re.DOTALL)) is not None:
        return posixpath.join(inner[1], name) + inner[2]
    return posixpath.join(folder, name)


class ShardSet(NamedTuple):
    """Files that are named like `train-00003-of-00008.gz`."""

    prefix: str
    size: int
    suffix: str = ""

    @staticmethod
    def parse(pattern: str) -> "ShardSet | None":
        """Returns the set that a pattern such as `train@8.gz` names, or None for any other."""
        found = _SHARDS.fullmatch(pattern)
        return found and ShardSet(found["prefix"], int(found["count"]), found["suffix"] or "")

    def path(self, index: int) -> str:
        return f"{self.prefix}-{index:05}-of-{self.size:05}{self.suffix}"


def spread(paths: Sequence[_Item], count: int) -> Sequence[_Item]:
    """Up to `count` of the paths, evenly spaced from the first."""
    return paths[:: -(-len(paths) // count) or 1]


def each_pattern(patterns: Any) -> list[str]:
    if isinstance(patterns, np.ndarray):
        patterns = patterns.tolist()
    if isinstance(patterns, set | frozenset):
        patterns = sorted(map(as_path, patterns))  # a set's order differs between processes
    if isinstance(patterns, Iterable) and not isinstance(patterns, str | bytes):
        return [pattern for item in patterns for pattern in each_pattern(item)]
    return [as_path(patterns)]


def _expand(pattern: str, storage: Storage, folders: bool = False) -> list[str]:
    if is_url(pattern):
        if status := status_unless_refused(pattern, storage):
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
    hint = "" if os.path.isabs(pattern) or is_url(pattern) else f" in {os.getcwd()!r}"
    raise NoFilesError(f"No files match {pattern!r}{hint}")


def status_unless_refused(url: str, storage: Storage) -> FileStatus | None:
    """Like `Storage.status`, but gives None if a server refuses a pattern, as some do."""
    try:
        return storage.status(url)
    except OSError:
        if _SHARDS.fullmatch(url) or "*" in url:
            return None
        raise


def _expand_shards(shards: ShardSet, pattern: str, storage: Storage) -> list[str]:
    paths = []
    for start in range(0, shards.size, _SHARDS_AT_ONCE):
        some = list(map(shards.path, range(shards.size)[start : start + _SHARDS_AT_ONCE]))
        for path, is_there in zip(some, storage.are_files(some), strict=True):
            if not is_there:
                raise NoFilesError(f"No files match {path!r}, a shard of {pattern!r}")
        paths += some
    return paths


def _readings_of(pattern: str) -> list[str]:
    """Returns the globs to try: first with literal brackets, then with ever more as classes."""
    parts = pattern.split("/")
    readings = (
        "/".join([part.replace("[", "[[]") for part in parts[:literal]] + parts[literal:])
        for literal in range(len(parts), -1, -1)
    )
    return list(dict.fromkeys(readings))
