"""Works out which one target the paths on a command line name."""

from __future__ import annotations

import contextlib
import glob
import os
from collections.abc import Sequence
from functools import partial

from feedline.cli.failures import Misuse
from feedline.cli.invocation import Invocation
from feedline.cli.render import output
from feedline.cli.targets.opening import open_files, open_saved, open_tfds
from feedline.cli.targets.shards import Kin, find_absent, is_named_as_records
from feedline.cli.targets.sniffing import EMPTY, FOREIGN, JSON, SIGNPOST, UNKNOWN, Sniffed, sniff
from feedline.cli.targets.target import (
    ARRAY_RECORD,
    CHECKPOINT,
    ITERATOR,
    JSONL,
    NAMES,
    PARQUET,
    RECORD_KINDS,
    SAVED,
    TAR,
    TFDS,
    TFRECORD,
    Checkpoint,
    IteratorFile,
    Records,
    Target,
)
from feedline.formats.saved.manifest import METADATA, SPEC
from feedline.formats.tfds.folder import INFO
from feedline.io.errors import NoFilesError
from feedline.io.names import base_name, is_url, path_in
from feedline.io.paths import find_files, status_unless_refused
from feedline.io.shard_set import ShardSet
from feedline.io.signatures import format_by_name
from feedline.io.storage import threads_for
from feedline.runtime.background import concurrently

# The files by which a folder is known.
_MARKERS = {METADATA: SAVED, SPEC: SAVED, INFO: TFDS}
# TensorBoard's event files are TFRecords too, and lie beside checkpoints.
_EVENTS = ".tfevents."
_READABLE = (
    "TFRecords, Examples in JSON Lines, Parquet, WebDataset and ArrayRecord files, saved datasets, "
    "TFDS folders, checkpoints"
)
# What Spark and Dask write beside Parquet files. None of them holds rows.
_PARQUET_EXTRAS = ("_metadata", "_common_metadata", "_SUCCESS")
_KNOWN_BY_NAME = (PARQUET, TAR, ARRAY_RECORD)


def detect(invocation: Invocation, expects_damage: bool = False) -> Target:
    """Returns the target that the paths name.

    It warns of missing shards, unless `expects_damage` says that the caller reports them.
    """
    target = _Detector(invocation, expects_damage).detect()
    if invocation.split is not None and target.kind != TFDS:
        raise Misuse(f"--split is for TFDS folders, and this is {NAMES[target.kind]}")
    if isinstance(target, Records) and target.absent and not expects_damage:
        output.warn(_lack_of(target.absent))
    return target


class _Detector:
    def __init__(self, invocation: Invocation, expects_damage: bool) -> None:
        self._patterns, self._storage, self._split, _ = invocation
        self._expects_damage = expects_damage
        self._files: list[str] = []
        self._folders: list[str] = []

    def detect(self) -> Target:
        try:
            return self._by_listing()
        except (Misuse, OSError):  # a web server has no folders, or gives a page for one
            first, *more = self._patterns
            if more or not is_url(first) or glob.has_magic(first):
                raise
            if target := self._marked_folder(first):
                return target
            raise

    def _by_listing(self) -> Target:
        for pattern in self._patterns:
            self._expand(pattern)
        if target := self._folder_of_marker():
            return target
        if len(self._folders) == 1 and not self._files:
            return self._in_folder(self._folders[0])
        sniffed = self._sniff(self._files)
        if checkpoint := self._checkpoint_among(sniffed):
            return checkpoint
        for folder in self._folders:
            inner = self._in_folder(folder)
            if inner.kind not in RECORD_KINDS:
                raise Misuse(f"{folder!r} is {NAMES[inner.kind]}; name it alone")
            sniffed += self._records_in(folder, self._contents_of(folder), quietly=True)
        return self._named_files(sniffed)

    def _expand(self, pattern: str) -> None:
        storage = self._storage
        if pattern in ("", "-"):
            raise Misuse(f"{pattern!r} is no path; only files are read, so save a stream to one")
        if (status := status_unless_refused(pattern, storage)) and status.is_folder:
            self._folders.append(pattern)
            return
        try:
            self._files += find_files(pattern, storage)
        except NoFilesError:
            if not self._expand_loosely(pattern):
                raise

    def _expand_loosely(self, pattern: str) -> bool:
        """Tries the pattern as an incomplete set of shards, a glob of folders or a checkpoint."""
        from feedline.checkpoint.locate.locating import Location

        found: list[str] = []
        if shards := ShardSet.parse(pattern):
            if self._expects_damage:
                found = shards.existing(self._storage)
        elif folders := self._storage.glob(pattern, True):
            self._folders += sorted(folders)
            return True
        else:
            with contextlib.suppress(NoFilesError):
                found = Location.of(pattern, self._storage.options).find()
        self._files += found
        return bool(found)

    def _marked_folder(self, folder: str) -> Target | None:
        try:
            there = self._storage.are_files([path_in(folder, name) for name in _MARKERS])
        except OSError:  # a store may refuse all but the file that was named
            return None
        kinds = [kind for kind, is_there in zip(_MARKERS.values(), there, strict=True) if is_there]
        return self._open_folder(kinds[0], folder) if kinds else None

    def _folder_of_marker(self) -> Target | None:
        """Opens the folder of a marker file that was named, alone or with its neighbours."""
        folders = {os.path.dirname(path.rstrip("/")) for path in (*self._files, *self._folders)}
        kinds = [_MARKERS[name] for name in map(base_name, self._files) if name in _MARKERS]
        if kinds and len(folders) == 1:
            return self._open_folder(kinds[0], folders.pop() or ".")
        return None

    def _open_folder(self, kind: str, path: str) -> Target:
        if kind == SAVED:
            return open_saved(path, self._storage)
        return open_tfds(path, self._split, self._storage)

    def _in_folder(self, folder: str) -> Target:
        if target := self._marked_folder(folder):
            return target
        sniffed = self._contents_of(folder)
        kinds = {each.kind for each in sniffed if _EVENTS not in base_name(each.path)}
        if CHECKPOINT in kinds and TFRECORD in kinds:
            raise Misuse(f"{folder!r} holds both TFRecords and a checkpoint; name the files of one")
        if CHECKPOINT in kinds or (SIGNPOST in kinds and not kinds & {TFRECORD, JSONL}):
            return Checkpoint([folder], self._storage)
        # A tar or a Parquet file may just lie beside a model or a TFDS dataset.
        comes_first = _kind_among(sniffed) in (TFRECORD, JSONL)
        if comes_first and (target := self._files_in(folder, sniffed)):
            return target
        if self._storage.are_files([path_in(folder, "variables/variables.index")])[0]:
            return Checkpoint([folder], self._storage)
        with contextlib.suppress(NoFilesError):
            return self._open_folder(TFDS, folder)
        if not comes_first and (target := self._files_in(folder, sniffed)):
            return target
        if ITERATOR in kinds:
            raise Misuse(f"{folder!r} holds iterator files; name one")
        raise Misuse(
            f"the folder {folder!r} holds no TFRecords, Parquet, tar or ArrayRecord files, dataset "
            "or checkpoint. For the files in its folders, name those, or a glob of only them, as "
            f"in {path_in(folder, '**')!r}"
        )

    def _files_in(self, folder: str, sniffed: list[Sniffed]) -> Target | None:
        if not (records := self._records_in(folder, sniffed, quietly=False)):
            return None
        self._warn_of_folders_in(folder)
        return self._named_files(records)

    def _warn_of_folders_in(self, folder: str) -> None:
        entries = self._storage.glob(path_in(glob.escape(folder), "*"), True)
        files = self._storage.glob(path_in(glob.escape(folder), "*"), False)
        if inner := set(entries) - set(files):
            output.warn(
                f"passing over {output.counted(len(inner), 'folders')} in {folder!r}, such as "
                f"{min(inner)!r}. For their files too, name them, or a glob with **"
            )

    def _contents_of(self, folder: str) -> list[Sniffed]:
        paths = sorted(self._storage.glob(path_in(glob.escape(folder), "*"), False))
        # A dangling link stays in, but a pipe or a socket does not.
        return self._sniff([p for p in paths if os.path.isfile(p) or not os.path.exists(p)])

    def _records_in(self, folder: str, sniffed: list[Sniffed], quietly: bool) -> list[Sniffed]:
        """Returns the files that hold records, and the files whose names say that they should."""
        sniffed = _without_parquet_extras(sniffed)
        kind = _kind_among(sniffed)
        names = Kin([each.path for each in sniffed if each.kind == kind])
        kept = [
            each
            for each in sniffed
            if each.kind == kind or names.includes(each) or _is_named_as(kind, each)
        ]
        if kept and not quietly and len(kept) < len(sniffed):
            others = sorted({each.path for each in sniffed} - {each.path for each in kept})
            shown = ", ".join(repr(base_name(path)) for path in others[:3])
            rest = f" and {len(others) - 3} more" if len(others) > 3 else ""
            output.warn(f"passing over what are not {NAMES[kind]} in {folder!r}: {shown}{rest}")
        return kept

    def _checkpoint_among(self, sniffed: list[Sniffed]) -> Checkpoint | None:
        parts = [each.path for each in sniffed if each.kind == CHECKPOINT]
        records = [
            each.path
            for each in sniffed
            if each.kind in (TFRECORD, JSONL, ITERATOR) and _EVENTS not in base_name(each.path)
        ]
        if parts and records:
            raise Misuse(
                f"{parts[0]!r} is part of a checkpoint, and {records[0]!r} is not; name one kind "
                "at a time"
            )
        paths = parts or [each.path for each in sniffed if each.kind == SIGNPOST and not records]
        return Checkpoint(paths, self._storage) if paths else None

    def _named_files(self, sniffed: list[Sniffed]) -> Target:
        sniffed = _without_parquet_extras(sniffed) or sniffed
        kinds = {each.kind for each in sniffed}
        if ITERATOR in kinds:
            if len(sniffed) > 1:
                path = next(each.path for each in sniffed if each.kind == ITERATOR)
                raise Misuse(f"{path!r} is an iterator file; name it alone")
            return IteratorFile(sniffed[0].path, self._storage)
        kind = JSONL if JSON in kinds and kinds.isdisjoint(RECORD_KINDS) else _kind_among(sniffed)
        fitting = (JSONL, JSON) if kind == JSONL else (kind,)
        names = Kin([each.path for each in sniffed if each.kind == kind])
        for each in sniffed:
            if each.kind in (*fitting, UNKNOWN, EMPTY) or names.includes(each):
                continue
            if each.kind == FOREIGN and not kinds & set(fitting):
                raise Misuse(
                    f"{each.path!r} looks like {each.looks_like}. feedline reads {_READABLE} and "
                    "iterator files"
                )
            found = NAMES.get(each.kind) or each.looks_like or "something else"
            raise Misuse(
                f"{each.path!r} looks like {found}, but other files are {NAMES[kind]}; name only "
                "those, or their folder"
            )
        paths = [each.path for each in sniffed]
        # Whoever names one shard means that one.
        is_one = paths == self._patterns and len(paths) == 1
        absent = [] if is_one else find_absent(paths, self._storage)
        return open_files(kind, sniffed, self._storage, absent)

    def _sniff(self, paths: Sequence[str]) -> list[Sniffed]:
        return concurrently(partial(sniff, storage=self._storage), paths, threads_for(paths))


def _kind_among(sniffed: list[Sniffed]) -> str:
    """Returns the kind of records that these files hold, or else that their names suggest."""
    kinds = {each.kind for each in sniffed}
    named = (kind for kind in _KNOWN_BY_NAME if any(_is_named_as(kind, each) for each in sniffed))
    return next((kind for kind in RECORD_KINDS if kind in kinds), None) or next(named, TFRECORD)


def _without_parquet_extras(sniffed: list[Sniffed]) -> list[Sniffed]:
    if _kind_among(sniffed) != PARQUET:
        return sniffed
    return [each for each in sniffed if base_name(each.path) not in _PARQUET_EXTRAS]


def _is_named_as(kind: str, file: Sniffed) -> bool:
    if kind not in _KNOWN_BY_NAME:
        return is_named_as_records(file)
    return file.kind in (UNKNOWN, EMPTY) and format_by_name(base_name(file.path)) == kind


def _lack_of(absent: Sequence[str]) -> str:
    more = f", as are {len(absent) - 1:,} more" if len(absent) > 1 else ""
    return f"by the other files' names, the shard {absent[0]!r} is missing{more}"
