"""A prepared folder: where it is, and its metadata files."""

from __future__ import annotations

import contextlib
import glob
import itertools
import json
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from feedline.errors import DataLossError
from feedline.io.errors import NoFilesError
from feedline.io.names import path_in
from feedline.io.signatures import HEAD_BYTES, describe_contents
from feedline.io.storage import Storage

INFO = "dataset_info.json"
TFRECORD, ARRAY_RECORD = "tfrecord", "array_record"
_LARGEST_METADATA = 256 << 20
_VERSION = re.compile(r"\d+\.\d+\.\d+")
_ANY_NAME = re.compile(".*")


class Folder:
    """The folder of one version of a TFDS dataset.

    Attributes:
        file_format: That of the shards to read: `TFRECORD` if the folder has them.
    """

    def __init__(self, directory: str, storage: Storage) -> None:
        self.storage = storage
        self.path = _find_version(directory, storage)
        with self.reading(INFO) as info:
            self.info: dict[str, Any] = info
            self._splits: dict[str, dict[str, Any]] = {
                str(split["name"]): split for split in info.get("splits", [])
            }
            self.name = str(info["name"])
            formats = [json_field(info, "file_format") or TFRECORD]
            formats += json_field(info, "alternative_file_formats") or []
        self.file_format = TFRECORD if TFRECORD in formats else ARRAY_RECORD
        if self.file_format not in formats:
            raise ValueError(
                f"{self.path!r} holds {' and '.join(map(repr, formats))} files, and only "
                "'tfrecord' and 'array_record' can be read; prepare the dataset with one of those "
                "as its file_format, or add one with `tfds convert_format "
                "--out_file_format=tfrecord`"
            )

    @property
    def full_name(self) -> str:
        """The dataset's name, config and version, which no move of the folder changes."""
        config = json_field(self.info, "config_name") or ""
        return f"{self.name}/{config}/{self.info.get('version', '')}"

    @property
    def split_names(self) -> list[str]:
        return list(self._splits)

    def has(self, name: str) -> bool:
        return self.storage.are_files([self.path_of(name)])[0]

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[Any]:
        """Gives a JSON file's contents. If the block fails on them, the error names the file."""
        path = self.path_of(name)
        text = self.storage.read(path, _LARGEST_METADATA)
        try:
            contents = json.loads(text)
        except (ValueError, RecursionError) as error:
            found = describe_contents(bytes(text[:HEAD_BYTES])) or "no text"
            raise DataLossError(f"{path!r} is not JSON ({error}); it is {found}.", path) from None
        with self.blaming(name):
            yield contents

    def split(self, name: str) -> dict[str, Any]:
        if name not in self._splits:
            raise ValueError(f"{self.path!r} has no split {name!r}, only {self.split_names}")
        return self._splits[name]

    def path_of(self, name: str) -> str:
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
            path, reason = self.path_of(name), f"{type(error).__name__}: {error}"
            raise DataLossError(f"{path!r} is not as TFDS writes it ({reason}).", path) from error


def json_field(message: dict[str, Any], snake_name: str) -> Any:
    """A field of a proto3 message in JSON, which may be spelled `like_this` or `likeThis`."""
    camel_name = re.sub("_(.)", lambda found: found[1].upper(), snake_name)
    return message.get(snake_name, message.get(camel_name))


def versions_under(directory: str, storage: Storage) -> list[str]:
    """The folder itself, or else all the prepared folders under it, whatever their names."""
    return list(itertools.chain.from_iterable(_versions_by_depth(directory, storage, _ANY_NAME)))


def _find_version(directory: str, storage: Storage) -> str:
    """The folder itself, or the latest version of the one dataset under it."""
    versions = next(_versions_by_depth(directory, storage, _VERSION))
    if len(versions) == 1:
        return versions[0]
    if len(set(map(posixpath.dirname, versions))) > 1:
        raise ValueError(
            f"{directory!r} holds several datasets; name one of {sorted(versions)[:20]}"
        )
    return max(versions, key=lambda path: [*map(int, posixpath.basename(path).split("."))])


def _versions_by_depth(
    directory: str, storage: Storage, names: re.Pattern[str]
) -> Iterator[list[str]]:
    """The prepared folders at each depth that has any. Raises if there is none at all."""
    directory, is_empty = directory.rstrip("/") or directory, True
    if posixpath.basename(directory) == INFO:
        yield [posixpath.dirname(directory) or "."]
        return
    if storage.are_files([path_in(directory, INFO)])[0]:
        yield [directory]
        return
    for depth in (1, 2, 3):  # name, config and version
        matches = storage.glob(path_in(glob.escape(directory), "*/" * depth + INFO), folders=False)
        found = [path.replace(f"/{INFO}", "") for path in matches]
        if versions := [path for path in found if names.fullmatch(posixpath.basename(path))]:
            is_empty = False
            yield versions
    if is_empty:
        raise NoFilesError(
            f"No files match {path_in(directory, INFO)!r}; name the folder that TFDS prepared, "
            "such as 'tensorflow_datasets/mnist/3.0.1'"
        )
