"""What the names of shards tell: which are missing, and which are damaged beyond recognition."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from feedline.cli.targets.sniffing import UNKNOWN, Sniffed
from feedline.cli.targets.target import ITERATOR, JSONL
from feedline.io.paths import base_name, split_query, unnumbered
from feedline.io.storage import Storage

# Not every program pads its numbers to five digits.
_SHARD = re.compile(r"(.*[-_.])([0-9]{1,6})([-_]of[-_]([0-9]{1,6})(?:\.[^/]*)?)", re.DOTALL)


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
    return file.kind == UNKNOWN and bool(re.search(r"-[0-9]+-of-[0-9]+(\.gz)?\Z", name))


def find_siblings(paths: Sequence[str]) -> list[str]:
    """Returns the other names that the shard sets of `paths` may have."""
    return [name for _, names in _unnamed(paths) for name in names.values()]


def find_absent(paths: Sequence[str], storage: Storage) -> list[str]:
    """Returns the shards of these sets that do not exist, as opposed to not being in `paths`."""
    absent = []
    for count, names in _unnamed(paths):
        there = storage.are_files(list(names.values()))
        lacking = [number for number, is_there in zip(names, there, strict=True) if not is_there]
        # Most sets count from 0, and some from 1.
        unused = count if count in lacking else 0
        absent += [names[number] for number in lacking if number != unused]
    return absent


def _unnamed(paths: Sequence[str]) -> Iterator[tuple[int, dict[int, str]]]:
    """Each set's size, and the names from 0 to that number which are not among `paths`."""
    sets: dict[tuple[str, str, int], list[str]] = {}
    for path in paths:
        if not split_query(path)[1] and (found := _SHARD.fullmatch(path)):
            sets.setdefault((found[1], found[3], int(found[4])), []).append(found[2])
    for (start, end, count), spelled in sets.items():
        width, given = min(map(len, spelled)), set(map(int, spelled))
        yield count, {n: f"{start}{n:0{width}}{end}" for n in range(count + 1) if n not in given}
