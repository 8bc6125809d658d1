"""From paths, globs and shard patterns to lists of files."""

import glob
import logging
import os
import re
import stat
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_SHARDS = re.compile(r"(?P<prefix>.*)@(?P<count>[1-9][0-9]*)(?P<suffix>\.[^/@]*)?", re.DOTALL)


class NoFilesError(FileNotFoundError, ValueError):
    """A pattern matches nothing, which is both a missing file and a wrong argument."""


def as_path(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.shape == ():
        value = value.item()
    if not isinstance(value, str | bytes | os.PathLike):
        raise TypeError(f"a path must be a str, bytes or a PathLike, not {value!r}")
    return str(os.fsdecode(value))


def find_files(patterns: Any) -> tuple[str, ...]:
    """The files that a pattern, or a list of them, names. Each must name some."""
    return tuple(path for pattern in _each_of(patterns) for path in _expand(pattern))


def list_paths(patterns: Any) -> tuple[str, ...]:
    """The files and folders that the patterns name, sorted. Only one of them must name some."""
    paths: list[str] = []
    misses = []
    for pattern in _each_of(patterns):
        try:
            paths += _expand(pattern, folders=True)
        except NoFilesError as error:
            misses.append(str(error))
    if not paths:
        raise NoFilesError("; ".join(misses) or "No files match an empty list of patterns")
    for miss in misses:
        logging.getLogger("feedline").warning("list_files: %s", miss)
    return tuple(sorted(paths, key=os.fsencode))


def _each_of(patterns: Any) -> list[str]:
    if isinstance(patterns, np.ndarray):
        patterns = patterns.tolist()
    if isinstance(patterns, set | frozenset):
        patterns = sorted(map(as_path, patterns))  # a set's order differs between processes
    if isinstance(patterns, Iterable) and not isinstance(patterns, str | bytes):
        return [pattern for item in patterns for pattern in _each_of(item)]
    return [as_path(patterns)]


def check_regular(path: str, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        everything = os.path.join(path, "*")
        raise IsADirectoryError(f"{path!r} is a folder; name its files, as in {everything!r}")
    if not stat.S_ISREG(status.st_mode):
        raise OSError(f"{path!r} is a pipe or a device, not a regular file; save it to one first")


def _expand(pattern: str, folders: bool = False) -> list[str]:
    if os.path.exists(pattern):
        if not folders:
            check_regular(pattern, os.stat(pattern))
        return [pattern]
    if shards := _SHARDS.fullmatch(pattern):
        count, paths = int(shards["count"]), []
        for index in range(count):
            paths.append(f"{shards['prefix']}-{index:05}-of-{count:05}{shards['suffix'] or ''}")
            if not os.path.isfile(paths[-1]):
                raise NoFilesError(f"No files match {paths[-1]!r}, a shard of {pattern!r}")
        return paths
    # A dangling link stays in, to fail when it is opened instead of going missing unnoticed.
    matches = sorted(
        path for path in glob.glob(pattern, recursive=True) if folders or not os.path.isdir(path)
    )
    if not matches:
        hint = "" if os.path.isabs(pattern) else f" in {os.getcwd()!r}"
        if "://" in pattern:
            hint = "; only local files can be read"
        raise NoFilesError(f"No files match {pattern!r}{hint}")
    return matches
