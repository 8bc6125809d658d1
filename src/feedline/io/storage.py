"""Files on a disk or behind a URL, through one interface."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import stat
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from feedline.io import remote
from feedline.io.open_file import FileStatus, FileVersion, OpenFile, as_own_failure
from feedline.runtime.background import concurrently

_URL = re.compile(r"[A-Za-z][\w+.-]*(::[\w+.-]+)*://")


def is_url(path: str) -> bool:
    return "://" in path and bool(_URL.match(path))


def anchored(path: str) -> str:
    """Makes a path absolute. Unlike `abspath`, it keeps a final slash, and `..` after a link."""
    return path if is_url(path) or os.path.isabs(path) else os.path.join(os.getcwd(), path)


def threads_for(paths: Sequence[str]) -> int:
    """How many requests about these files to have under way at once."""
    return remote.CONCURRENT_REQUESTS if any(map(is_url, paths)) else 1


def check_regular(path: str, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise folder_error(path)
    if not stat.S_ISREG(status.st_mode):
        raise OSError(f"{path!r} is a pipe or a device, not a regular file; save it to one first")


def folder_error(path: str) -> OSError:
    everything = os.path.join(path, "*")
    return IsADirectoryError(f"{path!r} is a folder; name its files, as in {everything!r}")


class Storage:
    """Opens and lists paths. A URL goes to fsspec, with `options`."""

    def __init__(self, options: Any = None) -> None:
        if options is not None and not isinstance(options, Mapping):
            raise TypeError(f"storage_options must be a dict, not {type(options).__name__}")
        self.options = dict(options or {})

    def open(self, path: str, range_bytes: int | None = None) -> OpenFile:
        """Opens a file. `range_bytes` is how much of a remote file one request fetches."""
        if is_url(path):
            return remote.RemoteFile(remote.Url(path, self.options), range_bytes)
        return _LocalFile(path)

    def read(self, path: str, limit: int = sys.maxsize) -> bytearray:
        """The whole file, or its first `limit` bytes."""
        with contextlib.closing(self.open(path)) as file:
            data = bytearray()
            while (size := min(limit - len(data), remote.RANGE_BYTES)) and (
                piece := file.read_at(len(data), size)
            ):
                data += piece
            return data

    def status(self, path: str) -> FileStatus | None:
        """Returns the status of a file or folder, or None if there is nothing at `path`."""
        if is_url(path):
            return remote.Url(path, self.options).status()
        try:
            found = os.stat(path)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None
        version = FileVersion(found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns)
        return FileStatus(stat.S_ISDIR(found.st_mode), version)

    def versions(self, paths: Sequence[str]) -> list[FileVersion]:
        def version_of(path: str) -> FileVersion:
            if status := self.status(path):
                return status.version
            raise FileNotFoundError(2, "No such file", path)

        return concurrently(version_of, paths, threads_for(paths))

    def are_files(self, paths: Sequence[str]) -> list[bool]:
        def is_file(path: str) -> bool:
            if not is_url(path):
                return os.path.isfile(path)
            return bool((status := self.status(path)) and not status.is_folder)

        return concurrently(is_file, paths, threads_for(paths))

    def glob(self, pattern: str, folders: bool) -> list[str]:
        if is_url(pattern):
            return remote.Url(pattern, self.options).glob(folders)
        # A dangling link stays in, to fail when it is opened instead of going missing unnoticed.
        matches = glob.glob(pattern, recursive=True)
        return [path for path in matches if folders or not os.path.isdir(path)]

    def make_folder(self, path: str) -> None:
        if is_url(path):
            remote.Url(path, self.options).make_folder()
            return
        try:
            os.makedirs(path, exist_ok=True)
        except FileExistsError:
            raise NotADirectoryError(f"{path!r} is a file, where a folder is needed") from None

    def remove(self, path: str) -> None:
        """Removes a file, or a folder with all in it, if it exists."""
        import shutil  # slow to import

        with contextlib.suppress(FileNotFoundError):
            if is_url(path):
                remote.Url(path, self.options).remove()
            elif os.path.isdir(path) and not os.path.islink(path):
                shutil.rmtree(path)
            else:
                os.unlink(path)


class _LocalFile(OpenFile):
    def __init__(self, path: str) -> None:
        with as_own_failure():
            check_regular(path, os.stat(path))  # opening a pipe would block
            self._file = open(path, "rb", buffering=0)  # noqa: SIM115
        self.descriptor = self._file.fileno()
        self.size = os.fstat(self.descriptor).st_size

    def read_at(self, offset: int, size: int, /) -> bytes:
        return os.pread(self._file.fileno(), max(0, min(size, self.size - offset)), offset)

    def close(self) -> None:
        self._file.close()
