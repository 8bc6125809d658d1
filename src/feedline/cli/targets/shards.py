"""What the names of shards tell: which are missing, and which are damaged beyond recognition."""

from __future__ import annotations

import os
from collections.abc import Sequence

from feedline.cli.targets.sniffing import UNKNOWN, Sniffed
from feedline.cli.targets.target import ITERATOR, JSONL
from feedline.io.names import base_name, unnumbered
from feedline.io.shard_set import ShardSet
from feedline.io.storage import Storage


class Kin:
    """Recognises the files that are named like some sound files, given by `paths`."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._names = {unnumbered(base_name(path)) for path in paths}
        self._endings = {os.path.splitext(name)[1] for name in self._names}

    def includes(self, file: Sniffed) -> bool:
        if (name := unnumbered(base_name(file.path))) in self._names:
            return file.kind != ITERATOR
        ending = os.path.splitext(name)[1]
        # A README has no ending either, and a config may end as JSON Lines do.
        is_telling = file.kind == UNKNOWN or (ending not in ("", ".json") and file.kind != JSONL)
        return is_telling and ending in self._endings


def is_named_as_records(file: Sniffed) -> bool:
    if os.path.splitext(name := base_name(file.path))[1].startswith(".tfrec"):
        return file.kind != ITERATOR
    shards = ShardSet.containing(name)
    return file.kind == UNKNOWN and bool(shards and shards.suffix in ("", ".gz", ".zst"))


def find_siblings(paths: Sequence[str]) -> list[str]:
    """Returns the other names that the shard sets of `paths` may have."""
    names = (each.path(n) for each in _sets_of(paths) for n in range(each.size + 1))
    return sorted(set(names) - set(paths))


def find_absent(paths: Sequence[str], storage: Storage) -> list[str]:
    """Returns the shards of these sets that do not exist, as opposed to not being in `paths`."""
    return [path for each in _sets_of(paths) for path in each.others(paths, storage)[1]]


def _sets_of(paths: Sequence[str]) -> list[ShardSet]:
    return [each for each in ShardSet.all_of(paths) if not each.query]  # a signature fits one file
