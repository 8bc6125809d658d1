"""The shards of a split: those that dataset_info.json declares, checked against the files."""

from __future__ import annotations

import contextlib
import glob
import re
import reprlib
from collections import defaultdict
from typing import Any, NamedTuple

from feedline.errors import Cure, DataLossError, Explanation, make_error
from feedline.formats.tfds.folder import INFO, TFRECORD, Folder, json_field
from feedline.io.errors import NoFilesError
from feedline.io.names import path_in

_DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_INDEX, _COUNT, _FORMAT = "{SHARD_INDEX}", "{NUM_SHARDS}", "{FILEFORMAT}"
_PATTERNS = {_INDEX: r"\d{5,9}", _COUNT: r"\d{5,9}", _FORMAT: r"\w+"}
_VARIABLE = re.compile(f"({'|'.join(map(re.escape, _PATTERNS))})")
_MOST_SHARDS = 1 << 20


class DeclaredShard(NamedTuple):
    path: str
    declared: int | None  # how many records it should have


class _FileSet(NamedTuple):
    """The files of a split whose names differ only in their numbers."""

    file_format: str
    size: int  # as the names give it, or else as the highest number implies
    indices: list[int]


class SplitShards:
    """The shards of one split. Only a split that looks wrong costs a listing of the folder."""

    def __init__(self, folder: Folder, name: str) -> None:
        self._folder, self._name, self._split = folder, name, folder.split(name)
        self._format = folder.file_format
        template = str(json_field(self._split, "filepath_template") or _DEFAULT_TEMPLATE)
        template = template.replace("{SHARD_X_OF_Y}", f"{_INDEX}-of-{_COUNT}")
        self._template = template.replace("{DATASET}", folder.name).replace("{SPLIT}", name)
        folder.path_of(self._template)  # refuses a name outside the folder before any listing

    def find(self, check_counts: bool) -> list[DeclaredShard]:
        """The shards to read. Without `check_counts`, files stand in for unusable lengths."""
        lengths, flaw = self._lengths()
        if flaw and (check_counts or not lengths):
            return self._without_lengths(flaw, check_counts)
        if _INDEX not in self._template and len(lengths) > 1:
            raise self._error(f"{len(lengths)} shards, but one name for all, {self._template!r}")
        shards = self._named(lengths)
        if check_counts and _INDEX in self._template and _COUNT not in self._template:
            # These names do not say how many files there are, so more could go unnoticed.
            count = len(shards)
            if self._folder.has(self._file_name(count, count)):
                raise self._error(f"{count} shard(s)")
        # TFDS never opens a shard that is declared empty, so its file need not exist.
        empty = [shard.path for shard in shards if shard.declared == 0]
        found = dict(zip(empty, self._folder.storage.are_files(empty), strict=True))
        return [shard for shard in shards if found.get(shard.path, True)]

    def declared(self) -> list[DeclaredShard]:
        """The shards that the metadata names, with no count where it has no usable one."""
        return self._named(self._lengths()[0])

    def declared_count(self) -> int | None:
        """How many records the metadata gives the split, if it has a count for each shard."""
        lengths, flaw = self._lengths()
        return None if flaw or None in lengths else sum(filter(None, lengths))

    def check_names(self) -> None:
        """Raises if the split's files are there only in another number or format."""
        count = len(self._lengths()[0])
        sets = self._list_if_possible()
        if count and sets and not any(self._is_declared(each, count) for each in sets):
            kind = "TFRecord" if self._format == TFRECORD else "ArrayRecord"
            raise NoFilesError(
                f"No files match {self.declared()[0].path!r}; {INFO} gives the split "
                f"{self._name!r} {count} {kind} shard(s), and {self._describe(sets)}. Copy "
                f"the files and the {INFO} that TFDS wrote together"
            )

    def _is_declared(self, files: _FileSet, count: int) -> bool:
        has_count = files.size == count or _COUNT not in self._template
        return files.file_format == self._format and has_count

    def _lengths(self) -> tuple[list[int | None], str | None]:
        """Each shard's length, and what is wrong with the metadata, if anything."""
        listed, count = (json_field(self._split, key) for key in ("shard_lengths", "num_shards"))
        if listed not in (None, []):
            if not isinstance(listed, list):
                return [], f"the shardLengths {reprlib.repr(listed)}, which are no list"
            lengths = [_as_count(length) for length in listed]
            if None not in lengths:
                return lengths, None
            at = lengths.index(None)
            flaw = f"the length {reprlib.repr(listed[at])} for shard {at}, which is no count"
            return [None] * len(listed), flaw
        if (number := _as_count(count or 0)) is None or number > _MOST_SHARDS:
            return [], f"no shardLengths, and {reprlib.repr(count)} as numShards"
        return [None] * number, None if number else "no shardLengths"

    def _without_lengths(self, flaw: str, check_counts: bool) -> list[DeclaredShard]:
        keys = ("shard_lengths", "num_shards", "num_bytes")
        claims_data = any(json_field(self._split, key) not in (None, [], 0, "0") for key in keys)
        # A split counts as empty only after a listing that worked.
        sets = self._list_if_possible() if claims_data else self._list()
        if not sets and not claims_data:
            return []
        own = [each for each in sets or () if each.file_format == self._format]
        is_whole = len(own) == 1 and len(own[0].indices) == own[0].size == own[0].indices[-1] + 1
        if is_whole and not check_counts:
            return self._named([None] * own[0].size)
        raise self._error(flaw, *[Cure.READ_UNCOUNTED] * is_whole, sets=sets)

    def _named(self, lengths: list[int | None]) -> list[DeclaredShard]:
        return [
            DeclaredShard(self._folder.path_of(self._file_name(index, len(lengths))), length)
            for index, length in enumerate(lengths)
        ]

    def _file_name(self, index: int, count: int, file_format: str | None = None) -> str:
        file_format = file_format or self._format
        digits = max(5, len(str(count)))
        values = {_INDEX: f"{index:0{digits}}", _COUNT: f"{count:0{digits}}", _FORMAT: file_format}
        return _VARIABLE.sub(lambda found: values[found[0]], self._template)

    def _list(self) -> list[_FileSet]:
        """The files that fit the split's template, in any format and number."""
        pieces = _VARIABLE.split(self._template)
        wildcards = re.sub(f"{_VARIABLE.pattern}+", "*", glob.escape(self._template))
        body = "".join(f"({_PATTERNS[p]})" if p in _PATTERNS else re.escape(p) for p in pieces)
        fitting = re.compile(f"(?:^|/){body}(?:$|::)")
        pattern = path_in(glob.escape(self._folder.path), wildcards)
        groups: dict[tuple[str, int], set[int]] = defaultdict(set)
        for path in self._folder.storage.glob(pattern, folders=False):
            if found := fitting.search(path):
                values = dict(zip(pieces[1::2], found.groups(), strict=True))
                key = values.get(_FORMAT, self._format), int(values.get(_COUNT, 0))
                groups[key].add(int(values.get(_INDEX, 0)))
        return [
            _FileSet(file_format, size or max(indices) + 1, sorted(indices))
            for (file_format, size), indices in sorted(groups.items())
        ]

    def _list_if_possible(self) -> list[_FileSet] | None:
        with contextlib.suppress(OSError):  # a store may allow reading but not listing
            return self._list()
        return None

    def _describe(self, sets: list[_FileSet] | None) -> str:
        if sets is None:
            return "the folder cannot be listed"
        found = [
            f"{len(indices)} file(s) named like {self._file_name(indices[0], size, file_format)!r}"
            for file_format, size, indices in sets[:4]
        ]
        return f"the folder has {' and '.join(found) or f'no file named like {self._template!r}'}"

    def _error(self, flaw: str, *cures: str, sets: list[_FileSet] | None = None) -> DataLossError:
        path = self._folder.path_of(INFO)
        found = self._describe(self._list_if_possible() if sets is None else sets)
        problem = f"{path!r} gives the split {self._name!r} {flaw}, and {found}"
        cure = "Correct its shardLengths, which list the number of records in each file"
        return make_error(DataLossError, Explanation(problem, (cure, *cures), "."), path)


def _as_count(value: Any) -> int | None:
    """The number of a JSON value, which proto3 writes as a string, or None if it is no count."""
    if isinstance(value, str) and re.fullmatch(r"\s*\+?\d{1,19}\s*", value):
        value = int(value)
    is_whole = type(value) is int or (type(value) is float and value.is_integer())
    return int(value) if is_whole and 0 <= value < 1 << 63 else None
