"""Files behind fsspec's URLs: large ranged reads, retried when a connection drops."""

from __future__ import annotations

import contextlib
import hashlib
import re
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

from feedline.errors import Cure, Explanation, make_error
from feedline.io.open_file import (
    Bytes,
    FileStatus,
    FileVersion,
    OpenFile,
    as_own_failure,
    hidden_beside,
)
from feedline.runtime.background import concurrently, in_background, result_of

RANGE_BYTES = 8 << 20
CONCURRENT_REQUESTS = 32
# The pause after each failed attempt but the last.
_RETRY_SECONDS = (0.05, 0.2, 0.5, 1.5)
# The errors with which another attempt would fail too.
_LASTING = (
    FileNotFoundError,
    PermissionError,
    IsADirectoryError,
    NotADirectoryError,
    ImportError,
    MemoryError,
    NotImplementedError,
    TypeError,
    ValueError,
)
# What file systems call the facts that change with a file's contents, without case or punctuation.
_VERSION_FACTS = {"etag", "generation", "crc", "mtime", "lastmodified", "updated", "created"}

_Result = TypeVar("_Result")


class Url:
    def __init__(self, text: str, options: Mapping[str, Any]) -> None:
        import fsspec  # slow to import

        self.text = text
        with as_own_failure():
            self._system, self._path = fsspec.core.url_to_fs(text, **options)

    @property
    def is_store(self) -> bool:
        """Whether the URL is of an object store or a web server, which many threads can use."""
        return bool(self._system.async_impl)

    @property
    def plain_name(self) -> str:
        """A name that all spellings of the URL share. For a local file, it is the path."""
        is_local = getattr(self._system, "local_file", False)
        return str(self._path if is_local else self.unchained()[0])

    def unchained(self) -> tuple[str, dict[str, Any]]:
        """A URL without `::`, so that a suffix names a file beside it, and its options."""
        return self._system.unstrip_protocol(self._path), dict(self._system.storage_options)

    def status(self) -> FileStatus | None:
        self._system.invalidate_cache(self._path)  # an old listing's size would cut a read short
        try:
            facts = self._attempt("look up", lambda: self._system.info(self._path))
        except FileNotFoundError:
            return None
        if facts["type"] == "directory":
            return FileStatus(True, FileVersion(0, 0))
        if facts.get("size") is None:
            raise OSError(f"the server does not give the size of {self.text!r}; download it first")
        known = sorted(
            str(value)
            for name, value in facts.items()
            if re.sub("[^a-z]", "", name.lower()) in _VERSION_FACTS
        )
        identity = int.from_bytes(hashlib.sha256(repr(known).encode()).digest()[:8])
        return FileStatus(False, FileVersion(int(facts["size"]), identity))

    def glob(self, folders: bool) -> list[str]:
        """The URLs that match, spelled as this one is."""
        if not (magic := re.search(r"[*?\[]", self._path)):
            return []
        root = self._path.rfind("/", 0, magic.start()) + 1
        before, _, after = self.text.partition(self._path[root:])
        self._system.invalidate_cache()
        try:
            found = self._attempt("list", lambda: self._system.glob(self._path, detail=True))
        except FileNotFoundError:
            return []
        # As on a disk, a wildcard matches no hidden name, such as that of a write under way.
        hides = "/." not in "/" + self._path[root:]
        return [
            before + path[root:] + after
            for path, facts in found.items()
            if (folders or (facts["type"] != "directory" and path[root:][-1:] not in ("", "/")))
            and not (hides and "/." in "/" + path[root:])
        ]

    def fetch(self, offset: int, size: int) -> bytes:
        """Returns exactly `size` bytes from `offset`."""

        def request() -> bytes:
            data: bytes = self._system.cat_file(self._path, start=offset, end=offset + size)
            if len(data) < size:
                raise ConnectionError(f"{len(data)} of {size} bytes came")
            if len(data) > size and offset:
                raise NotImplementedError("the server ignores byte ranges; download the file first")
            return bytes(data[:size])

        return self._attempt(f"read byte {offset} of", request) if size else b""

    def upload(self, local_path: str) -> None:
        """Copies a local file to this URL, where it appears whole, or not at all."""
        system, path = self._system, self._path
        if self.is_store:  # where an upload is atomic
            self._attempt("write", lambda: system.put_file(local_path, path))
            return
        if system.isdir(path):  # a move would put the file inside
            raise IsADirectoryError(f"{self.text!r} names a folder; add a file's name")
        aside = hidden_beside(path)
        try:
            self._attempt("write", lambda: system.put_file(local_path, aside))
            self._attempt("write", lambda: _move(system, aside, path))
        except BaseException:
            with contextlib.suppress(Exception):
                system.rm_file(aside)
            raise

    def copy_within_store(self, source: Url) -> bool:
        """Copies `source` here if both are in one object store. Returns whether it did."""
        if can_copy := self.is_store and self._system == source._system:
            self._attempt("write", lambda: self._system.cp_file(source._path, self._path))
        return bool(can_copy)

    def make_folder(self) -> None:
        if not self.is_store:  # which has no folders
            self._attempt("make", lambda: self._system.makedirs(self._path, exist_ok=True))

    def remove(self) -> None:
        """Removes a file, or a folder with all in it."""
        system = self._system
        system.invalidate_cache()
        # Not by `rm`, which takes brackets for a pattern.
        found = self._attempt("list", lambda: system.find(self._path, withdirs=True, detail=True))
        folders = {path for path, facts in found.items() if facts["type"] == "directory"}
        concurrently(
            lambda path: self._attempt("remove", lambda: system.rm_file(path)),
            sorted(found.keys() - folders),
            CONCURRENT_REQUESTS if self.is_store else 1,
        )
        for path in () if self.is_store else sorted(folders, reverse=True):
            with contextlib.suppress(OSError):
                system.rmdir(path)

    def _attempt(self, doing: str, request: Callable[[], _Result]) -> _Result:
        with as_own_failure():
            for attempts, pause in enumerate((*_RETRY_SECONDS, None), start=1):
                try:
                    with _as_true_cause():
                        return request()
                except (FileNotFoundError, PermissionError) as error:
                    cures = (Cure.CHECK_STORAGE_OPTIONS,) if type(error) is PermissionError else ()
                    problem = f"cannot {doing} {self.text!r}: {type(error).__name__}: {error}"
                    raise make_error(type(error), Explanation(problem, cures)) from error
                except (ImportError, MemoryError):
                    raise
                except Exception as error:  # each driver has its own kinds
                    if pause is None or isinstance(error, _LASTING):
                        raise OSError(
                            f"cannot {doing} {self.text!r}, in {attempts} attempt(s): "
                            f"{type(error).__name__}: {error}"
                        ) from error
                    time.sleep(pause)
        raise AssertionError("the last attempt returns or raises")


def _move(system: Any, source: str, target: str) -> None:
    import fsspec

    if type(system).mv is fsspec.AbstractFileSystem.mv:  # which takes brackets for a pattern
        system.cp_file(source, target)
        system.rm_file(source)
    else:
        system.mv(source, target)


@contextlib.contextmanager
def _as_true_cause() -> Iterator[None]:
    """fsspec's HTTP driver reports every failed look-up as a missing file."""
    try:
        yield
    except FileNotFoundError as error:
        cause = error.__cause__
        status = getattr(cause, "status", None)
        is_http = type(cause).__module__.startswith("aiohttp") or isinstance(cause, TimeoutError)
        if not is_http or status in (404, 410):
            raise
        kind = PermissionError if status in (401, 403) else ConnectionError
        raise kind(f"{type(cause).__name__}: {cause}") from cause


class RemoteFile(OpenFile):
    """A file behind a URL. It holds one range, and fetches the next ahead if read in sequence."""

    def __init__(self, url: Url, range_bytes: int | None) -> None:
        status = url.status()
        if not status or status.is_folder:
            with as_own_failure():
                raise FileNotFoundError(2, "No such file", url.text)
        self.size = status.version.size
        self._url = url
        self._range_bytes = range_bytes or RANGE_BYTES
        self._start = 0
        self._data = memoryview(b"")
        self._next: Future[bytes] | None = None

    def read_at(self, offset: int, size: int, /) -> Bytes:
        if offset < self.size and not 0 <= offset - self._start < len(self._data):
            self._move_to(offset)
        return self._data[offset - self._start :][:size]

    def close(self) -> None:
        self._data, self._next = memoryview(b""), None

    def _move_to(self, offset: int) -> None:
        end = self._start + len(self._data)
        in_sequence = bool(self._data) and 0 <= offset - end < self._range_bytes
        fetched, self._next = self._next, None
        if fetched and in_sequence:
            self._start, self._data = end, memoryview(result_of(fetched))
        else:
            self._start, self._data = offset, memoryview(self._fetch(offset))
        if in_sequence and (end := self._start + len(self._data)) < self.size:
            self._next = in_background(lambda: self._fetch(end))

    def _fetch(self, offset: int) -> bytes:
        return self._url.fetch(offset, min(self._range_bytes, self.size - offset))
