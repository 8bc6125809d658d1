"""What sources that read a list of files share."""

from __future__ import annotations

import math
import os
from abc import abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np

from feedline import _kernels
from feedline.engine.data.block import Block
from feedline.engine.execute.indexed import Indexed
from feedline.engine.plan.capabilities import Files, ReadsFiles, Rows
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import CountOf, Plan, Source, SpecOf, node
from feedline.engine.plan.tree import walk
from feedline.engine.state.seeds import Seed
from feedline.io.errors import NoFilesError
from feedline.io.names import as_path, base_name
from feedline.io.passes import in_current_pass, once_for_all
from feedline.io.paths import find_files
from feedline.io.storage import Storage
from feedline.ops.select.shuffle import Shuffle
from feedline.sources.memory import Slices
from feedline.spec.dtypes import Indices
from feedline.spec.specs import TensorSpec

# A state has this many fingerprints at most: one for each file, or for each group of files.
_FINGERPRINTS = 16
_DIGITS = 6
_UNKNOWN = "?" * _DIGITS


class Dealt(NamedTuple):
    """What `part` deals of a source, and how the source reads it."""

    files: FileSource
    cycle: int | None = None  # how many files are read at once
    order: Seed | None = None  # shuffles the files


class Dealable(Plan):
    """A source whose files `part` can deal. Subclasses write `dealt`."""

    @abstractmethod
    def dealt(self) -> Dealt | None:
        """None if this node's files are not known without running it."""


@node()
class FileSource(Source, ReadsFiles):
    """The base of the sources that read a list of files.

    A state knows the files by their base names and sizes, so they may move. Subclasses write
    `framing` if arguments decide which records a file has.
    """

    paths: tuple[str, ...]
    storage: Storage = field(kw_only=True)

    def framing(self) -> dict[str, Any]:
        """The arguments that decide which records a file has."""
        return {}

    def dealing_key(self) -> Hashable:
        """A value that is equal for the sources which `part` deals alike."""
        return self.op, self.paths, repr((self.storage.options, self.framing()))

    def ordering(self) -> dict[str, Any]:
        known = once_for_all(
            (type(self).__name__, self.paths), self.storage, self._fingerprint_files
        )
        return {**known, **self.framing()}

    def _fingerprint_files(self) -> dict[str, Any]:
        groups, storage = self._groups(), in_current_pass(self.storage)
        storage.statuses(self.paths)  # all at once, which takes one listing
        return {
            "files": len(self.paths),
            "names": "".join(fingerprint(map(base_name, paths)) for paths in groups),
            "sizes": "".join(self._fingerprint_sizes(paths, storage) for paths in groups),
        }

    def explain_change(self, saved: Mapping[str, Any], current: Mapping[str, Any]) -> str | None:
        cure = "Use the same files to continue that run"
        if saved["files"] != current["files"]:
            return f"was saved with {saved['files']} files, but now has {current['files']}. {cure}"
        for number, paths in enumerate(self._groups()):
            which = repr(paths[0]) if len(paths) == 1 else f"one of {paths[0]!r} to {paths[-1]!r}"
            part = slice(number * _DIGITS, (number + 1) * _DIGITS)
            if saved["names"][part] != current["names"][part]:
                return f"was saved with a file of another name in the place of {which}. {cure}"
            if saved["sizes"][part] not in (current["sizes"][part], _UNKNOWN):
                return f"reads a changed file: {which} had another size when it was saved. {cure}"
        then, now = ({key: stage.get(key) for key in self.framing()} for stage in (saved, current))
        return None if then == now else super().explain_change(then, now)

    def spec(self, of: SpecOf) -> Any:
        return TensorSpec((), "string")

    def files(self) -> Files:
        return dict.fromkeys(self.paths, self.storage)

    def describe_files(self) -> str:
        return f"the file {self.paths[0]!r}" if len(self.paths) == 1 else self.label

    def _fingerprint_sizes(self, paths: tuple[str, ...], storage: Storage) -> str:
        return fingerprint(version.size for version in storage.versions(paths))

    def _groups(self) -> list[tuple[str, ...]]:
        size = math.ceil(len(self.paths) / _FINGERPRINTS) or 1
        return [self.paths[at : at + size] for at in range(0, len(self.paths), size)]


@node("FileNames", op="files")
class FileNames(FileSource, Indexed):
    """The paths themselves, for reading several files at once."""

    def rows(self, context: OpenContext) -> Rows:
        context.files.expect(self.paths, self.storage)
        return Rows(len(self.paths), self._make)

    def cardinality(self, of: CountOf) -> int:
        return len(self.paths)

    def _make(self, indices: Indices) -> Block:
        return Block.of([os.fsencode(self.paths[index]) for index in indices.tolist()])


@node("CandidateFiles")
class CandidateFiles(FileNames):
    """The paths that a dataset of paths starts from. Not all of them need be files."""

    @staticmethod
    def behind(paths: Plan, storage: Storage, name: str | None) -> CandidateFiles | None:
        source = walk(paths)[0]
        if not isinstance(source, Slices) or source.structure is not None:
            return None
        items = source.tables[0].copy_rows(np.arange(source.length)).rows()
        if not all(isinstance(item, str | bytes | os.PathLike) for item in items):
            return None
        return CandidateFiles(tuple(map(as_path, items)), storage=storage, name=name)

    def _fingerprint_sizes(self, paths: tuple[str, ...], storage: Storage) -> str:
        # The files may appear later, or the paths be names that a function makes paths of.
        are_files = all(storage.are_files(paths))
        return super()._fingerprint_sizes(paths, storage) if are_files else _UNKNOWN


@node("ListedFiles", op="list_files")
class ListedFiles(CandidateFiles, Dealable):
    @staticmethod
    def matching(patterns: Any, storage: Storage, name: str | None = None) -> ListedFiles:
        """The files that a reader would take, in its order. Raises NoFilesError if none."""
        if not (paths := find_files(patterns, storage)):
            raise NoFilesError("No files match an empty list of patterns")
        return ListedFiles(paths, storage=storage, name=name)

    def dealt(self) -> Dealt:
        return Dealt(self)

    def shuffled(self, seed: Seed) -> Plan:
        return _ShuffledFiles(self, len(self.paths), seed, True, name=self.name)


@node("ShuffledFiles", op=ListedFiles.op)
class _ShuffledFiles(Shuffle, Dealable):
    source: ListedFiles

    def dealt(self) -> Dealt:
        return Dealt(self.source, order=self.seed)


def fingerprint(values: Any) -> str:
    text = os.fsencode("/".join(map(str, values)))
    return f"{_kernels.crc32c(text):08x}"[:_DIGITS]
