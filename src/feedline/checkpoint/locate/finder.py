"""Finds the files that list a checkpoint's tensors, from any path that a user may give."""

import glob
import itertools
import logging
import os
import re
from collections.abc import Iterable

from feedline.checkpoint.locate import state_file
from feedline.checkpoint.locate.shard_sets import ANY_SHARD, set_of
from feedline.checkpoint.versions.listing import seems_a_checkpoint
from feedline.checkpoint.versions.v2 import INDEX
from feedline.errors import Cure, DataLossError, Explanation, make_error
from feedline.io.errors import NoFilesError
from feedline.io.names import split_query, unnumbered
from feedline.io.paths import find_files, status_unless_refused
from feedline.io.storage import Storage, threads_for
from feedline.runtime.background import concurrently

_DATA = re.compile(r"(.*)\.data-[0-9]{5,}-of-[0-9]{5,}", re.DOTALL)
_V1_GLOB = re.compile(r"(.*)(-\?{5}-of-[0-9?]{5})", re.DOTALL)
_GRAPH = ".meta"
_SAVED_MODELS = ("saved_model.pb", "saved_model.pbtxt")
# What else TensorFlow leaves in a training folder.
_BYSTANDER = re.compile(r".*\.(meta|pb|pbtxt|json)|.*\.(tfevents\.|tempstate).*", re.DOTALL)
_NAMES_SHOWN = 8
_ABSOLUTE = re.compile(r"[/\\]|[\w+.-]+:")
_LOG = logging.getLogger("feedline")


def is_data_file(path: str) -> bool:
    """Whether the path is named like a V2 data file, whose contents could be anything."""
    return bool(_DATA.fullmatch(split_query(path)[0]))


def is_signpost(path: str) -> bool:
    """Whether the path is named like a file that holds no tensors, but leads to a checkpoint."""
    name = os.path.basename(path)
    return name in (*_SAVED_MODELS, state_file.NAME) or name.endswith(_GRAPH)


class Finder:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def find(self, pattern: str) -> list[str]:
        try:  # as in TensorFlow, V2 comes before a V1 file of that name
            if self._is_file(index := INDEX.join(split_query(pattern))):
                return [index]
        except PermissionError:  # a signed URL allows no other name
            if not self._is_file(pattern):
                raise
        status = None if pattern.endswith("/") else status_unless_refused(pattern, self._storage)
        if pattern.endswith("/") or (status and status.is_folder):
            return self._in_folder(pattern)
        if status:
            return self._for_file(pattern)
        return self._in_shards(pattern) or self._matching(pattern)

    def _for_file(self, path: str) -> list[str]:
        folder, name = os.path.split(path)
        if name in _SAVED_MODELS or (
            name == state_file.NAME and not self._seems_a_checkpoint(path)
        ):
            return self._in_folder(folder)
        if name.endswith(_GRAPH) and not self._seems_a_checkpoint(path):
            if not (found := self._at_prefix(path.removesuffix(_GRAPH))):
                raise NoFilesError(
                    f"No files match: the graph {path!r} has no checkpoint beside it"
                )
            return found
        return [self._index_for(path)]

    def _matching(self, pattern: str) -> list[str]:
        try:
            matches = list(find_files(pattern, self._storage))
        except NoFilesError:
            endings = (INDEX, ".data" + ANY_SHARD) if glob.has_magic(pattern) else ()
            matches = sorted(p for end in endings for p in self._storage.glob(pattern + end, False))
        if not matches:
            raise NoFilesError(f"No files match {pattern!r}, with or without {INDEX!r}")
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
        if has_state := self._is_file(state) and not self._seems_a_checkpoint(state):
            text = self._storage.read(state, state_file.LARGEST_BYTES)
            readings = state_file.latest_in(bytes(text))
        for named in readings:
            if found := self._named_in(folder, named):
                return found
        variables = os.path.join(folder, "variables", "variables")
        saved_model = {variables: [variables + INDEX]} if self._is_file(variables + INDEX) else {}
        if saved_model and not has_state:
            return saved_model[variables]

        if readings:
            problem = f"{state!r} names {readings[0]!r}, which is not in that folder"
        elif has_state:
            problem = f'{state!r} has no line such as: model_checkpoint_path: "ckpt-1"'
        else:
            problem = f"{folder!r} has no file {state_file.NAME!r} to name the latest checkpoint"
        candidates = self._checkpoints_in(folder) | saved_model
        if len(candidates) > 1:
            raise _ambiguity(problem, candidates)
        if not candidates:
            cause = problem if has_state else f"the folder {folder!r} holds no checkpoint"
            raise NoFilesError(f"No files match: {cause}")
        [(name, paths)] = candidates.items()
        if has_state:
            _LOG.warning("%s; opening its only one, %r", problem, name)
        return list(map(self._index_for, paths))

    def _named_in(self, folder: str, named: str) -> list[str]:
        """Finds the checkpoint that a state file names, but only among the folder's own files.

        The folder may have been moved or copied since the state file was written.
        """
        steps = [step for step in re.split(r"[/\\]", named) if step not in ("", ".")]
        for start in range(len(steps)):
            if ".." not in steps[start:] and "\0" not in named:
                prefix = os.path.join(folder, *steps[start:]).removesuffix(INDEX)
                if found := self._at_prefix(prefix):
                    # Old versions wrote a path from where the training ran, through this folder.
                    is_usual = not start or steps[start - 1] == os.path.basename(folder.rstrip("/"))
                    if not is_usual and not _ABSOLUTE.match(named):
                        _LOG.warning("%r is not in %r; opening %r", named, folder, prefix)
                    return found
        return []

    def _checkpoints_in(self, folder: str) -> dict[str, list[str]]:
        """Returns the files of each checkpoint in the folder, by a name that opens it.

        A broken checkpoint counts too, or an older one would open in its place.
        """
        paths = sorted(self._storage.glob(os.path.join(glob.escape(folder), "*"), False))
        if self._is_file(nameless := os.path.join(folder, INDEX)):  # saved to "folder/"
            paths.append(nameless)
        orphans = {data[1]: [path] for path in paths if (data := _DATA.fullmatch(path))}
        bundles = {path.removesuffix(INDEX): [path] for path in paths if path.endswith(INDEX)}
        others = self._without_bystanders(
            path for path in paths if not path.endswith(INDEX) and not _DATA.fullmatch(path)
        )
        verdicts = concurrently(self._seems_a_checkpoint, others, threads_for(others))
        # An empty file shows what it was only by its name.
        graphs = (path.removesuffix(_GRAPH) for path in paths if path.endswith(_GRAPH))
        known = set(map(unnumbered, [*itertools.compress(others, verdicts), *graphs]))
        singles: dict[str, list[str]] = {}
        for path in others:
            if unnumbered(path) in known:
                singles.setdefault(set_of(path), []).append(path)
        return orphans | singles | bundles

    def _at_prefix(self, prefix: str) -> list[str]:
        for path in (prefix + INDEX, prefix):
            if self._is_file(path):
                return [path]
        return self._in_shards(prefix)

    def _in_shards(self, prefix: str) -> list[str]:
        """Finds the shards of a prefix that has no index and no file, or of V1's glob of shards."""
        if split_query(prefix)[1]:
            return []
        pattern = glob.escape(prefix) + ANY_SHARD
        if found := _V1_GLOB.fullmatch(prefix):
            pattern = glob.escape(found[1]) + found[2]
        elif data := self._storage.glob(f"{glob.escape(prefix)}.data{ANY_SHARD}", False):
            return [self._index_for(min(data))]
        shards = sorted(self._storage.glob(pattern, False))
        if len(sets := dict.fromkeys(map(set_of, shards))) > 1:
            raise _ambiguity(f"{prefix!r} has shards of several saves", sets)
        return shards

    def _index_for(self, path: str) -> str:
        """Returns the index of a V2 data file. Any other path is returned as it is."""
        name, query = split_query(path)
        if not (data := _DATA.fullmatch(name)):
            return path
        if not self._is_file(index := data[1] + INDEX + query):
            raise DataLossError(f"cannot open {path!r}: its index, {index!r}, is missing", index)
        return index

    def _without_bystanders(self, paths: Iterable[str]) -> list[str]:
        return [
            path
            for path in paths
            if not _BYSTANDER.fullmatch(name := os.path.basename(path))
            and (name != state_file.NAME or self._seems_a_checkpoint(path))
        ]

    def _is_file(self, path: str) -> bool:
        status = status_unless_refused(path, self._storage)
        return bool(status and not status.is_folder)

    def _seems_a_checkpoint(self, path: str) -> bool:
        return seems_a_checkpoint(path, self._storage)


def _ambiguity(problem: str, names: Iterable[str]) -> ValueError:
    return make_error(ValueError, Explanation(problem, (Cure.OPEN_ONE_OF,), f" {_listed(names)}"))


def _listed(paths: Iterable[str]) -> str:
    names = [repr(path) for path in sorted(paths)]
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
