"""Sets of files that are named like `train-00003-of-00008.gz`."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from feedline.io.names import split_query
from feedline.io.storage import Storage

_STANDARD = "-{:05}-of-{:05}"
_PATTERN = re.compile(r"(.*)@([1-9][0-9]*)(\.[^/@]*)?", re.DOTALL)
# Not every program pads its numbers to five digits, or joins them with hyphens.
_NAME = re.compile(r"(.*)([-_.])([0-9]{1,6})([-_]of[-_])([0-9]{1,6})(\.[^/]*)?", re.DOTALL)


class ShardSet(NamedTuple):
    """The files `<prefix>-<index>-of-<size><suffix><query>`."""

    prefix: str
    size: int
    suffix: str = ""
    query: str = ""
    # How the two numbers are spelled.
    template: str = _STANDARD

    @staticmethod
    def parse(pattern: str) -> ShardSet | None:
        """Returns the set that a pattern such as `train@8.gz` names, or None for any other."""
        name, query = split_query(pattern)
        found = _PATTERN.fullmatch(name)
        return found and ShardSet(found[1], int(found[2]), found[3] or "", query)

    @staticmethod
    def containing(path: str) -> ShardSet | None:
        """Returns the set that a file's name says it belongs to, if any."""
        name, query = split_query(path)
        if not (found := _NAME.fullmatch(name)):
            return None
        prefix, dash, index, of, size, suffix = found.groups("")
        template = f"{dash}{{:0{len(index)}}}{of}{{:0{len(size)}}}"
        return ShardSet(prefix, int(size), suffix, query, template)

    @staticmethod
    def all_of(paths: Iterable[str]) -> list[ShardSet]:
        """Returns the sets that these files belong to."""
        sets = sorted(filter(None, set(map(ShardSet.containing, paths))), reverse=True)
        # Among numbers that are not padded, the shortest shows the true width.
        return sorted({each[:4]: each for each in sets}.values())

    @property
    def is_standard(self) -> bool:
        """Whether the numbers are spelled as TensorFlow spells them."""
        return self.template == _STANDARD

    def path(self, index: int) -> str:
        return self.prefix + self.template.format(index, self.size) + self.suffix + self.query

    def paths(self) -> list[str]:
        return list(map(self.path, range(self.size)))

    def existing(self, storage: Storage, any_size: bool = False) -> list[str]:
        """Lists the set's files. With `any_size`, those of other sets with its name come too."""
        pattern = f"{glob.escape(self.prefix)}-[0-9]*-of-[0-9]*{glob.escape(self.suffix)}"
        sets = {path: ShardSet.containing(path) for path in storage.glob(pattern, False)}
        return sorted(
            path
            for path, found in sets.items()
            if found and (found.prefix, found.suffix) == (self.prefix, self.suffix)
            if any_size or found.size == self.size
        )

    def others(
        self, given: Sequence[str], storage: Storage, may_count_from_one: bool = True
    ) -> tuple[list[str], list[str]]:
        """Returns the shards besides `given` that exist, and those that are missing."""
        named = set(given)
        names = list(map(self.path, range(self.size + may_count_from_one)))
        rest = [name for name in names if name not in named]
        exists = dict(zip(rest, storage.are_files(rest), strict=True))
        if may_count_from_one:
            # Most sets count from 0. safetensors mostly count from 1, and some have both ends.
            has_last, has_first = exists.get(names[-1], True), exists.get(names[0], True)
            is_from_one = not has_first and (has_last or self.suffix == ".safetensors")
            names = names[1:] if is_from_one else names[:-1]
        missing = [name for name in names if not exists.get(name, True)]
        return [name for name in rest if exists[name]], missing
