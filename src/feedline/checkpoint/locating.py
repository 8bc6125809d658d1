"""From whatever a user has to the files that list a checkpoint's tensors."""

import glob
import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from feedline.checkpoint import safetensors, state_file
from feedline.checkpoint.v2 import INDEX
from feedline.errors import DataLossError
from feedline.formats.background import concurrently
from feedline.formats.paths import NoFilesError, each_pattern, find_files, status_unless_refused
from feedline.formats.ranges import RangedFile
from feedline.formats.remote import Url
from feedline.formats.storage import Storage, is_url, threads_for
from feedline.formats.table import is_table

_DATA = re.compile(r"(.*)\.data-[0-9]{5,}-of-[0-9]{5,}", re.DOTALL)
_V1_SHARD = re.compile(r"(.*)-[0-9]{5}-of-([0-9]{5})", re.DOTALL)
_V1_SHARDS = "-?????-of-?????"
_GRAPH = ".meta"
_SAVED_MODELS = ("saved_model.pb", "saved_model.pbtxt")
# What else TensorFlow leaves in a training folder.
_BYSTANDER = re.compile(r".*\.(meta|pb|pbtxt|json)|.*\.(tfevents\.|tempstate).*", re.DOTALL)
_NAMES_SHOWN = 8


class Location(NamedTuple):
    """Patterns that mean the same after a `chdir`, and to which a suffix can be added."""

    patterns: tuple[str, ...]
    storage: Storage

    @classmethod
    def of(cls, patterns: Any, storage_options: Mapping[str, Any] | None) -> "Location":
        found, storage = each_pattern(patterns), Storage(storage_options)
        if len(found) == 1 and is_url(found[0]) and "::" in found[0].partition("://")[2]:
            found[0], options = Url(found[0], storage.options).unchained()
            storage = Storage(options)
        if not found or not all(found):
            raise NoFilesError(f"No files match {patterns!r}")
        return cls(tuple(map(anchored, found)), storage)

    def __str__(self) -> str:
        return ", ".join(map(repr, self.patterns))

    def find(self) -> list[str]:
        """V1 files, V2 indexes and safetensors files."""
        finder = _Finder(self.storage)
        return list(dict.fromkeys(path for each in self.patterns for path in finder.find(each)))


def anchored(path: str) -> str:
    return path if is_url(path) or os.path.isabs(path) else os.path.join(os.getcwd(), path)


def other_shards(paths: Sequence[str], storage: Storage) -> tuple[list[str], list[str]]:
    """The further V1 files that these ones' names promise: those there, and those missing."""
    sets = dict.fromkeys(match.groups() for path in paths if (match := _V1_SHARD.fullmatch(path)))
    promised = (f"{name}-{at:05}-of-{count}" for name, count in sets for at in range(int(count)))
    others = sorted(set(promised) - set(paths))
    found = dict(zip(others, storage.are_files(others), strict=True))
    return [path for path in others if found[path]], [path for path in others if not found[path]]


class _Finder:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def find(self, pattern: str) -> list[str]:
        if self._is_file(pattern + INDEX):  # as in TensorFlow, before a V1 file of that name
            return [pattern + INDEX]
        status = None if pattern.endswith("/") else status_unless_refused(pattern, self._storage)
        if pattern.endswith("/") or (status and status.is_folder):
            return self._in_folder(pattern)
        if status:
            return self._for_file(pattern)
        return self._v1_shards_of(pattern) or self._matching(pattern)

    def _for_file(self, path: str) -> list[str]:
        folder, name = os.path.split(path)
        if name in _SAVED_MODELS or (name == state_file.NAME and not self._is_table(path)):
            return self._in_folder(folder)
        if name.endswith(_GRAPH) and (found := self._at_prefix(path.removesuffix(_GRAPH))):
            return found
        return [self._index_for(path)]

    def _matching(self, pattern: str) -> list[str]:
        try:
            matches = find_files(pattern, self._storage)
        except NoFilesError:
            if glob.has_magic(pattern) and (indexes := self._storage.glob(pattern + INDEX, False)):
                return sorted(indexes)
            if data := self._storage.glob(f"{glob.escape(pattern)}.data{_V1_SHARDS}", False):
                self._index_for(min(data))
            raise NoFilesError(f"No files match {pattern!r}, nor {pattern + INDEX!r}") from None
        if not (wanted := self._without_bystanders(matches)):
            raise NoFilesError(f"No files match {pattern!r} but {_listed(matches)}")
        indexes = [path for path in wanted if path.endswith(INDEX)]
        prefixes = {path.removesuffix(INDEX) for path in indexes}
        return indexes + [
            self._index_for(path)
            for path in wanted
            if not path.endswith(INDEX) and _DATA.sub(r"\1", path) not in prefixes
        ]

    def _in_folder(self, folder: str) -> list[str]:
        state, readings = os.path.join(folder, state_file.NAME), []
        if has_state := self._is_file(state) and not self._is_table(state):
            readings = state_file.latest_in(
                bytes(self._storage.read(state, state_file.LARGEST_BYTES))
            )
        for named in readings:
            if found := self._named_in(folder, named):
                return found
        if self._is_file(index := os.path.join(folder, "variables", "variables" + INDEX)):
            return [index]
        candidates = self._checkpoints_in(folder)
        if not has_state:
            if not candidates:
                raise NoFilesError(f"No files match: the folder {folder!r} holds no checkpoint")
            problem = f"{folder!r} has no file {state_file.NAME!r} to name the latest checkpoint"
        elif readings:
            problem = f"{state!r} names {readings[0]!r}, which is not in that folder"
        else:
            problem = f'{state!r} has no line such as: model_checkpoint_path: "ckpt-1"'
        if len(candidates) == 1:
            [(prefix, paths)] = candidates.items()
            if has_state:
                logging.getLogger("feedline").warning(
                    "%s; opening its only one, %r", problem, prefix
                )
            return paths
        if candidates:
            raise ValueError(f"{problem}; open one of {_listed(candidates)}")
        raise (
            NoFilesError(f"No files match: {problem}")
            if readings
            else DataLossError(problem, state)
        )

    def _named_in(self, folder: str, named: str) -> list[str]:
        """The folder may have been moved or copied, so only its own files count."""
        steps = [step for step in re.split(r"[/\\]", named) if step not in ("", ".")]
        for start in range(len(steps)):
            if ".." not in steps[start:] and "\0" not in named:
                prefix = os.path.join(folder, *steps[start:]).removesuffix(INDEX)
                sharded = re.sub(r"-\?{5}-of-[0-9?]{5}$", "", prefix)
                if found := self._at_prefix(prefix) or self._v1_shards_of(sharded):
                    return found
        return []

    def _checkpoints_in(self, folder: str) -> dict[str, list[str]]:
        """The files of each, by its prefix."""
        paths = sorted(self._storage.glob(os.path.join(glob.escape(folder), "*"), False))
        if self._is_file(nameless := os.path.join(folder, INDEX)):  # saved to "folder/"
            paths.append(nameless)
        if indexes := [path for path in paths if path.endswith(INDEX)]:
            return {path.removesuffix(INDEX): [path] for path in indexes}
        paths = self._without_bystanders(paths)
        found: dict[str, list[str]] = {}
        are_tables = concurrently(self._is_table, paths, threads_for(paths))
        for path, is_v1 in zip(paths, are_tables, strict=True):
            if _DATA.fullmatch(path):
                self._index_for(path)
            elif is_v1 or path.endswith(safetensors.SUFFIX):
                found.setdefault(_V1_SHARD.sub(r"\1", path), []).append(path)
        return found

    def _at_prefix(self, prefix: str) -> list[str]:
        for path in (prefix + INDEX, prefix):
            if self._is_file(path):
                return [path]
        return self._v1_shards_of(prefix)

    def _v1_shards_of(self, prefix: str) -> list[str]:
        return sorted(self._storage.glob(glob.escape(prefix) + _V1_SHARDS, False))

    def _index_for(self, path: str) -> str:
        """That of a V2 data file. Any other file stands for itself."""
        if not (data := _DATA.fullmatch(path)):
            return path
        if not self._is_file(index := data[1] + INDEX):
            raise DataLossError(f"cannot open {path!r}: its index, {index!r}, is missing", index)
        return index

    def _without_bystanders(self, paths: Iterable[str]) -> list[str]:
        return [
            path
            for path in paths
            if not _BYSTANDER.fullmatch(name := os.path.basename(path))
            and (name != state_file.NAME or self._is_table(path))
        ]

    def _is_file(self, path: str) -> bool:
        status = status_unless_refused(path, self._storage)
        return bool(status and not status.is_folder)

    def _is_table(self, path: str) -> bool:
        return bool((file := RangedFile.find(path, self._storage)) and is_table(file))


def _listed(paths: Iterable[str]) -> str:
    names = [repr(path) for path in paths]
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
