"""Files on a disk or behind a URL, through one interface."""

from __future__ import annotations

import contextlib
import sys
from collections import defaultdict
from collections.abc import Hashable, Sequence

from feedline.io import globs
from feedline.io.decompression import compression_in_store, decompressed
from feedline.io.errors import FileChangedError, missing_file
from feedline.io.file import File
from feedline.io.names import is_url, split_query
from feedline.io.stores.router import Router, store_key
from feedline.io.stores.store import CONCURRENT_REQUESTS, FileStatus, FileVersion
from feedline.io.streams import FileStream, OpenFile, read_all

# How often `Storage.read` starts again when the file is replaced under it.
_REREADS = 3


def threads_for(paths: Sequence[str]) -> int:
    """How many requests about these files to have under way at once."""
    return CONCURRENT_REQUESTS if any(map(is_url, paths)) else 1


class Storage(Router):
    """Finds, opens and lists paths as they are now. `PassStorage` keeps to one version of each."""

    def as_it_is_now(self) -> Storage:
        """The storage behind any pass's view of it."""
        return self

    def find(self, path: str) -> File | None:
        """Returns the file at `path`, or None if there is none."""
        status = self.status(path)
        return File(path, status.version, self) if status and not status.is_folder else None

    def file(self, path: str) -> File:
        return self.file_with(path, self.status(path))

    def file_with(self, path: str, status: FileStatus | None) -> File:
        if not status or (status.is_folder and is_url(path)):  # opening a local one explains more
            raise missing_file(path)
        return File(path, status.version, self)

    def open(self, path: str, range_bytes: int | None = None) -> OpenFile:
        """Opens a file. `range_bytes` is how much of a remote file one request fetches."""
        return self.file(path).open(range_bytes)

    def read(self, path: str, limit: int = sys.maxsize) -> bytearray:
        """The whole file, or its first `limit` bytes."""

        def read_once() -> bytearray:
            with contextlib.closing(self.open(path)) as file:
                stream = decompressed(file, compression_in_store(file, path))
                data = read_all(stream or FileStream(file), limit, path)
                file.check()
                return data

        for _ in range(_REREADS):
            with contextlib.suppress(FileChangedError):
                return read_once()
        return read_once()

    def status(self, path: str) -> FileStatus | None:
        """Returns the status of a file or folder, or None if there is nothing at `path`."""
        store, own_path = self.locate(path)
        return store.status(own_path)

    def statuses(self, paths: Sequence[str]) -> list[FileStatus | None]:
        """Does the same for many files, from a listing if that is cheaper. It may miss folders."""
        if not any(map(is_url, paths)):
            return list(map(self.status, paths))
        by_store: defaultdict[Hashable, list[str]] = defaultdict(list)
        for path in paths:
            by_store[store_key(path)].append(path)
        # One store at a time, since each archive holds a descriptor while its store is in use.
        found: dict[str, FileStatus | None] = {}
        for some in by_store.values():
            store, _ = self.locate(some[0])
            found.update(zip(some, store.statuses(list(map(store.own_path, some))), strict=True))
        return [found[path] for path in paths]

    def versions(self, paths: Sequence[str]) -> list[FileVersion]:
        versions = []
        for path, status in zip(paths, self.statuses(paths), strict=True):
            if not status:
                raise missing_file(path)
            versions.append(status.version)
        return versions

    def are_files(self, paths: Sequence[str]) -> list[bool]:
        return [bool(status and not status.is_folder) for status in self.statuses(paths)]

    def glob(self, pattern: str, folders: bool) -> list[str]:
        """The paths that match, spelled as the pattern is. A listing that fails is an error."""
        store, own = self.locate(pattern)
        if not store.is_remote:
            before = root = after = ""
        elif wildcard := globs.WILDCARD.search(split_query(own)[0]):
            root = own[: own.rfind("/", 0, wildcard.start()) + 1]
            before, _, after = pattern.partition(own[len(root) :])
        else:
            return []
        matches = globs.match(store, root, own[len(root) :])
        return [before + path + after for path, is_folder in matches if folders or not is_folder]

    def make_folder(self, path: str) -> None:
        store, own_path = self.locate(path)
        store.make_folder(own_path)

    def remove(self, path: str) -> None:
        """Removes a file, or a folder with all in it, if it exists."""
        store, own_path = self.locate(path)
        with contextlib.suppress(FileNotFoundError):
            store.remove(own_path)
