"""A prepared folder: its metadata files, and the shards of its splits."""

from __future__ import annotations

import contextlib
import glob
import json
import posixpath
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from feedline.errors import DataLossError
from feedline.io.errors import NoFilesError
from feedline.io.names import path_in
from feedline.io.signatures import HEAD_BYTES, describe_contents
from feedline.io.storage import Storage

INFO = "dataset_info.json"
_DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_LARGEST_METADATA = 256 << 20
_MOST_SHARDS = 1 << 20
_VERSION = re.compile(r"\d+\.\d+\.\d+")


class DeclaredShard(NamedTuple):
    path: str
    declared: int | None  # how many records it should have


class Folder:
    """The folder of one version of a TFDS dataset."""

    def __init__(self, directory: str, storage: Storage) -> None:
        self.storage = storage
        self.path = _find_version(directory.rstrip("/") or directory, storage)
        with self.reading(INFO) as info:
            self.info: dict[str, Any] = info
            self._splits = {str(split["name"]): split for split in info.get("splits", [])}
            self._name, kind = str(info["name"]), info.get("fileFormat", "tfrecord")
        if kind != "tfrecord":
            raise ValueError(
                f"{self.path!r} holds {kind!r} files, and only 'tfrecord' can be read; prepare the "
                "dataset with file_format='tfrecord'"
            )

    @property
    def split_names(self) -> list[str]:
        return list(self._splits)

    def has(self, name: str) -> bool:
        return self.storage.are_files([self._path_of(name)])[0]

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[Any]:
        """Gives a JSON file's contents. If the block fails on them, the error names the file."""
        path = self._path_of(name)
        text = self.storage.read(path, _LARGEST_METADATA)
        try:
            contents = json.loads(text)
        except (ValueError, RecursionError) as error:
            found = describe_contents(bytes(text[:HEAD_BYTES])) or "no text"
            raise DataLossError(f"{path!r} is not JSON ({error}); it is {found}.", path) from None
        with self.blaming(name):
            yield contents

    def shards(self, split_name: str) -> list[DeclaredShard]:
        if split_name not in self._splits:
            raise ValueError(f"{self.path!r} has no split {split_name!r}, only {self.split_names}")
        split = self._splits[split_name]
        with self.blaming():
            lengths: list[int | None] = [int(length) for length in split.get("shardLengths", [])]
            lengths = lengths or [None] * min(int(split.get("numShards", 0)), _MOST_SHARDS)
            template = str(split.get("filepathTemplate") or _DEFAULT_TEMPLATE)
        digits, shards = max(5, len(str(len(lengths)))), []
        for index, length in enumerate(lengths):
            number, count = f"{index:0{digits}}", f"{len(lengths):0{digits}}"
            name = template
            for variable, value in {
                "DATASET": self._name,
                "SPLIT": split_name,
                "FILEFORMAT": "tfrecord",
                "SHARD_X_OF_Y": f"{number}-of-{count}",
                "SHARD_INDEX": number,
                "NUM_SHARDS": count,
            }.items():
                name = name.replace(f"{{{variable}}}", value)
            shards.append(DeclaredShard(self._path_of(name), length))
        return shards

    def _path_of(self, name: str) -> str:
        if name.startswith("/") or ".." in name.split("/") or "::" in name:
            raise DataLossError(
                f"the metadata of {self.path!r} names {name!r}, which lies outside it.", self.path
            )
        return path_in(self.path, name)

    @contextlib.contextmanager
    def blaming(self, name: str = INFO) -> Iterator[None]:
        try:
            yield
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            path, reason = self._path_of(name), f"{type(error).__name__}: {error}"
            raise DataLossError(f"{path!r} is not as TFDS writes it ({reason}).", path) from error


def _find_version(directory: str, storage: Storage) -> str:
    """The folder itself, or the latest version of the one dataset under it."""
    if posixpath.basename(directory) == INFO:
        return posixpath.dirname(directory) or "."
    if storage.are_files([path_in(directory, INFO)])[0]:
        return directory
    for depth in (1, 2, 3):  # name, config and version
        matches = storage.glob(path_in(glob.escape(directory), "*/" * depth + INFO), folders=False)
        found = [path.replace(f"/{INFO}", "") for path in matches]
        if versions := [path for path in found if _VERSION.fullmatch(posixpath.basename(path))]:
            if len(set(map(posixpath.dirname, versions))) > 1:
                raise ValueError(
                    f"{directory!r} holds several datasets; name one of {sorted(versions)[:20]}"
                )
            return max(versions, key=lambda path: [*map(int, posixpath.basename(path).split("."))])
    raise NoFilesError(
        f"No files match {path_in(directory, INFO)!r}; name the folder that TFDS prepared, such as "
        "'tensorflow_datasets/mnist/3.0.1'"
    )
