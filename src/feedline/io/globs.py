"""Matching a glob in any store. Python's and fsspec's pass over a folder that cannot be listed."""

import fnmatch
import posixpath
import re
from collections.abc import Sequence

from feedline.io.stores.store import Entry, Store
from feedline.runtime.background import concurrently

WILDCARD = re.compile(r"[*?\[]")
# What `glob.escape` makes of a special character.
_ESCAPED = re.compile(r"\[([*?\[])\]")


def match(store: Store, root: str, pattern: str) -> list[Entry]:
    """Returns the paths below `root` that match, without `root`, and whether each is a folder.

    The rules are those of Python's `glob` with `recursive=True`: `**` is any number of folders, and
    no wildcard matches the dot that hides a name, such as that of a write under way.
    """
    walk, (*inner, last) = _Walk(store, root), pattern.split("/")
    folders = [""]
    for part in inner:
        if part == "**":
            folders = walk.below(folders)
        elif (name := _literal(part)) is not None:
            folders = [f"{folder}{name}/" for folder in folders]
        else:
            folders = [f"{path}/" for path, is_folder in walk.step(folders, part) if is_folder]
    if last == "**":
        tops = walk.existing([folder for folder in folders if root + folder])
        return tops + walk.step(walk.below(folders), "*")
    if (name := _literal(last)) is None:
        return walk.step(folders, last)
    return walk.existing([folder + name for folder in folders if root + folder + name])


class _Walk:
    """Lists folders, each once, and many at a time. Their paths are empty or end in a slash."""

    def __init__(self, store: Store, root: str) -> None:
        self._store, self._root = store, root
        self._whole: dict[str, list[Entry]] = {}

    def step(self, folders: Sequence[str], part: str) -> list[Entry]:
        """Returns what is in the folders and matches one part of a pattern."""
        prefix, matches = WILDCARD.split(part)[0], re.compile(fnmatch.translate(part)).match

        def entries(folder: str) -> list[Entry]:
            if (found := self._whole.get(folder)) is None:
                found = self._store.entries(self._root + folder, prefix)
                if not prefix:
                    self._whole[folder] = found
            return found

        listings = concurrently(entries, folders, self._store.threads)
        return [
            (folder + name, is_folder)
            for folder, listing in zip(folders, listings, strict=True)
            for name, is_folder in listing
            if matches(name) and (part.startswith(".") or not name.startswith("."))
        ]

    def below(self, folders: list[str]) -> list[str]:
        """Returns the folders, and all the folders inside them."""
        found = list(folders)
        while folders := [f"{path}/" for path, is_folder in self.step(folders, "*") if is_folder]:
            found += folders
        return found

    def existing(self, paths: Sequence[str]) -> list[Entry]:
        def is_folder(path: str) -> bool | None:
            folder, name = posixpath.split(path)
            for found, kind in self._whole.get(folder and f"{folder}/", ()):
                if found == name:
                    return kind
            own = self._root + path
            return self._store.is_folder(own.rstrip("/") if self._store.is_remote else own)

        kinds = concurrently(is_folder, paths, self._store.threads)
        return [(path, kind) for path, kind in zip(paths, kinds, strict=True) if kind is not None]


def _literal(part: str) -> str | None:
    """The one name that a part of a pattern matches, or None if it has a wildcard."""
    return None if WILDCARD.search(_ESCAPED.sub("", part)) else _ESCAPED.sub(r"\1", part)
