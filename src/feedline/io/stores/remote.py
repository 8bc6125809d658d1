"""Files behind any of fsspec's URLs. The modules beside this one adapt it to particular stores."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import inspect
import math
import os
import posixpath
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from datetime import datetime
from typing import Any, TypeAlias

import fsspec
import fsspec.asyn

from feedline.faults import mark_as_machine_fault
from feedline.io.errors import FileChangedError, own_failure
from feedline.io.names import hidden_beside, split_archive
from feedline.io.stores.retries import Attempt, Patience, retry
from feedline.io.stores.store import (
    CONCURRENT_REQUESTS,
    FOLDER,
    CheckStop,
    Entry,
    FileStatus,
    FileVersion,
    Reply,
    Store,
    never_stop,
)
from feedline.io.streams import Bytes
from feedline.redaction import redact_path
from feedline.runtime.background import concurrently, in_background

# What fsspec says about one file or folder.
Facts: TypeAlias = Mapping[str, Any]

# From this many files on, a listing is cheaper than a request for each.
FILES_WORTH_LISTING = 4
# The names of facts, without case or punctuation. The first that a store gives identifies a file.
_IDENTITIES = ("generation", "etag", "crc", "ino", "unique", "created")
# These go into `FileVersion.modified`, which caches store. With others, every cache would be stale.
_STAMPS = {"etag", "generation", "crc", "mtime", "lastmodified", "updated", "created", "blobid"}
_COMPRESSING = re.compile(r"\b(br|compress|deflate|gzip|zstd)\b")
# Besides the asynchronous file systems and the disk, these are safe across threads.
_THREAD_SAFE = {"memory", "hf", "hdfs", "webhdfs"}

# Older versions of fsspec leave a forked child with an event loop whose thread is gone.
os.register_at_fork(after_in_child=fsspec.asyn.reset_lock)


class RemoteStore(Store):
    """A store behind an fsspec file system. Every request goes through `_request`.

    A subclass may override `_look_up`, `_list` and `_fetch`, each of which makes one attempt, as
    a function or as a coroutine. One that has `checks_versions` must override `_fetch`.

    Attributes:
        is_object_store: Whether it has no real folders, and an upload appears whole.
        is_archive: Whether it holds another file open, whose contents it serves.
    """

    is_remote = True
    is_archive = False
    # Whether it works on another store's files. That may take minutes, such as to inflate them.
    _is_layered = False

    def __init__(self, kind: Any, url: str, options: Mapping[str, Any]) -> None:
        """`kind` is the class of the file system that `url` starts with."""
        self._url, self._kind = url, kind
        self._patience = Patience.of(options)
        self._options = {key: options[key] for key in options if key not in Patience._fields}
        # Other file systems have one connection or one position, so their requests take turns.
        self._turn = None if _is_thread_safe(kind) and not self._is_layered else threading.Lock()
        self.threads = 1 if self._turn else CONCURRENT_REQUESTS
        self.is_object_store = bool(kind.async_impl)
        self._system: Any = None
        if self._turn:
            self._request("open", url, lambda _: None)
            return
        try:
            self._system = self._connect()
        except Exception as error:
            mark_as_machine_fault(error)  # a driver that refuses its settings refuses every file
            raise

    def own_path(self, path: str) -> str:
        return str(self._system._strip_protocol(split_archive(path)[0]))

    def unchained(self, path: str) -> tuple[str, dict[str, Any]]:
        if getattr(self._system, "local_file", False) and not self._is_layered:
            return path, {}
        options = {**self._system.storage_options, **self._patience._asdict()}
        return self._system.unstrip_protocol(path), options

    def status(self, path: str) -> FileStatus | None:
        try:
            facts = self._request("look up", path, self._look_up, path)
        except FileNotFoundError:
            return None
        if status := self._status_from(facts):
            return status
        problem = f"the server does not give the size of {self._name(path)!r}; download it first"
        raise own_failure(OSError(problem))

    def statuses(self, paths: Sequence[str]) -> list[FileStatus | None]:
        known = self._listed(paths) if len(paths) >= FILES_WORTH_LISTING else {}
        rest = [path for path in dict.fromkeys(paths) if path not in known]
        known.update(zip(rest, concurrently(self.status, rest, self.threads), strict=True))
        return [known[path] for path in paths]

    def entries(self, folder: str, prefix: str = "") -> list[Entry]:
        found = self._facts_in(folder)
        return [(name, facts["type"] == "directory") for name, facts in found.items()]

    def read(
        self, path: str, version: FileVersion, offset: int, size: int, check_stop: CheckStop
    ) -> Reply:
        if not size:
            return Reply(b"")
        doing, arguments = f"read byte {offset} of", (path, version, offset, size)
        reply: Reply = self._request(doing, path, self._fetch, *arguments, check_stop=check_stop)
        return reply

    def upload(self, local_path: str, path: str) -> None:
        def put(attempt: Attempt) -> None:
            attempt.expect(os.path.getsize(local_path))
            if self.is_object_store:
                self._system.put_file(local_path, path)
            else:
                _put_aside_and_move(self._system, local_path, path)

        if not self.is_object_store and self.is_folder(path):  # a move would put the file inside
            raise IsADirectoryError(f"{self._name(path)!r} names a folder; add a file's name")
        self._request("write", path, put)

    def make_folder(self, path: str) -> None:
        if not self.is_object_store:
            self._request("make", path, lambda _: self._system.makedirs(path, exist_ok=True))

    def remove(self, path: str) -> None:
        # Not by `rm`, which takes brackets for a pattern, and a failed listing for an empty one.
        if is_folder := self.is_folder(path):
            inside = [posixpath.join(path, name) for name, _ in self.entries(path)]
            concurrently(self.remove, inside, self.threads)
        with contextlib.suppress(FileNotFoundError):  # an attempt that seemed to fail removed it
            if is_folder is False:
                self._request("remove", path, lambda _: self._system.rm_file(path))
        if is_folder and not self.is_object_store:
            with contextlib.suppress(OSError):
                self._request("remove", path, lambda _: _remove_if_empty(self._system, path))

    def _connect(self) -> Any:
        # A connection of feedline's own cannot be disturbed by the user's calls to fsspec.
        private = {"skip_instance_cache": True} if self._turn else {}
        return self._system_with(private)

    def _system_with(self, more: Mapping[str, Any]) -> Any:
        # fsspec writes into the dict of a protocol's options.
        options = {k: dict(v) if type(v) is dict else v for k, v in self._options.items()}
        return fsspec.core.url_to_fs(self._url, **{**options, **more})[0]

    def _look_up(self, attempt: Attempt, path: str) -> Any:
        """Returns a path's `Facts`, or raises FileNotFoundError."""
        self._system.invalidate_cache()  # an old listing's size would cut a read short
        return self._system.info(path)

    def _list(self, attempt: Attempt, folder: str) -> Any:
        """Returns the `Facts` of all that is in a folder."""
        self._system.invalidate_cache()
        return self._system.ls(folder, detail=True)

    def _fetch(
        self, attempt: Attempt, path: str, version: FileVersion, offset: int, size: int
    ) -> Any:
        system = self._system
        attempt.expect(size)
        # fsspec's default `cat_file` would read megabytes beyond the range.
        is_default = type(system).cat_file is fsspec.AbstractFileSystem.cat_file
        exact = {"cache_type": "none"} if is_default else {}
        data = system.cat_file(path, start=offset, end=offset + size, **exact)
        if len(data) < size:
            now = self._status_from(self._look_up(attempt, path))
            if now and now.version.size < offset + size:
                raise FileChangedError(f"it had {version.size} bytes, and has {now.version.size}")
        return Reply(exactly(size, data))

    def _facts_in(self, folder: str) -> dict[str, Facts]:
        """Returns the facts of what is in a folder, by name."""
        try:
            listing = self._request("list", folder, self._list, folder)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        start, found = posixpath.join(folder.strip("/"), ""), dict[str, Facts]()
        for facts in listing:
            # A listing may hold the folder itself, and a web page may link to anything.
            if (path := facts["name"].strip("/")).startswith(start):
                name, is_deeper, _ = path.removeprefix(start).partition("/")
                # Some tools mark a folder with an empty file of its name.
                if facts.get("size") or found.get(name, {}).get("type") != "directory":
                    found[name] = {"type": "directory"} if is_deeper else facts
        found.pop("", None)
        return found

    def _listed(self, paths: Sequence[str]) -> dict[str, FileStatus | None]:
        """Returns the statuses of those paths for which listings are the cheapest way."""
        folders = defaultdict(list)
        for path in paths:
            folders[posixpath.dirname(path)].append(path)

        def look(folder: str) -> dict[str, FileStatus | None]:
            with contextlib.suppress(PermissionError):  # a store may allow reading but not listing
                facts = self._facts_in(folder)
                listed = {path: facts.get(posixpath.basename(path)) for path in folders[folder]}
                # What the listing lacks, or gives no size of, gets a request of its own.
                return {
                    path: status
                    for path, each in listed.items()
                    if each and not each.get("islink") and (status := self._status_from(each))
                }
            return {}

        full = [folder for folder, some in folders.items() if len(some) >= FILES_WORTH_LISTING]
        return {k: v for part in concurrently(look, full, self.threads) for k, v in part.items()}

    def _status_from(self, facts: Facts) -> FileStatus | None:
        """Returns None for a file of unknown size."""
        if facts["type"] == "directory":
            return FOLDER
        if facts.get("size") is None:
            return None
        plain = [(re.sub("[^a-z]", "", name.lower()), value) for name, value in facts.items()]
        stamps = sorted(str(value) for name, value in plain if name in _STAMPS)
        modified = int.from_bytes(hashlib.sha256(repr(stamps).encode()).digest()[:8])
        identity = self._identity_in(dict(plain))
        encoding = compressing_encoding(facts.get("contentEncoding"))
        return FileStatus(False, FileVersion(int(facts["size"]), identity, modified, 0, encoding))

    def _identity_in(self, facts: Facts) -> str:
        found = next(filter(None, map(facts.get, _IDENTITIES)), "")
        # A listing may give a time as a number where a look-up gives a datetime.
        return str(found.timestamp() if isinstance(found, datetime) else found)

    def _name(self, path: str) -> str:
        """What errors call a path."""
        if "://" not in path:
            scheme, _, rest = self._url.partition("://")
            # Some drivers, such as FTP's, keep the server apart from the path.
            has_host = "host" in self._kind._get_kwargs_from_urls(self._url)
            host = rest.partition("/")[0] if has_host else ""
            path = f"{scheme}://{host}{path}{split_archive(self._url)[1]}"
        return redact_path(path)

    def _request(
        self,
        verb: str,
        path: str,
        request: Callable[..., Any],
        *arguments: Any,
        check_stop: CheckStop = never_stop,
    ) -> Any:
        """Returns `request(attempt, *arguments)`, which is tried again if it fails or stalls."""

        def call(attempt: Attempt) -> Any:
            # After a failure, a lone connection may be broken, or still in use by that attempt.
            if self._system is None or (self._turn and attempt.number > 1):
                self._system = self._connect()
            return request(attempt, *arguments)

        def start(attempt: Attempt) -> Future[Any]:
            if inspect.iscoroutinefunction(request):
                coroutine = request(attempt, *arguments)
                reply = asyncio.run_coroutine_threadsafe(coroutine, self._system.loop)
                attempt.cancel = reply.cancel
                return reply
            # A plain call shows no progress, and may just be slow, so each attempt gets longer.
            attempt.stalls_allowed = math.inf if self._is_layered else attempt.number
            return in_background(lambda: call(attempt))

        with self._turn or contextlib.nullcontext():
            return retry(f"{verb} {self._name(path)!r}", path, start, self._patience, check_stop)


def compressing_encoding(header: str | None) -> str:
    """The compressions in a `Content-Encoding`. Other values, such as `UTF-8`, change no byte."""
    return ", ".join(_COMPRESSING.findall((header or "").lower()))


def exactly(size: int, data: Bytes) -> Bytes:
    if len(data) < size:
        raise ConnectionError(f"{len(data)} of {size} bytes came")
    if len(data) > size:
        raise FileChangedError(f"the reply has {len(data)} bytes, where {size} were asked for")
    return data


def _is_thread_safe(kind: Any) -> bool:
    protocols = [kind.protocol] if isinstance(kind.protocol, str) else kind.protocol
    is_local = getattr(kind, "local_file", False)
    return bool(kind.async_impl or is_local or _THREAD_SAFE.intersection(protocols))


def _put_aside_and_move(system: Any, local_path: str, path: str) -> None:
    aside = hidden_beside(path)
    try:
        system.put_file(local_path, aside)
        if type(system).mv is fsspec.AbstractFileSystem.mv:  # which takes brackets for a pattern
            system.cp_file(aside, path)
            system.rm_file(aside)
        else:
            system.mv(aside, path)
    except BaseException:
        with contextlib.suppress(Exception):
            system.rm_file(aside)
        raise


def _remove_if_empty(system: Any, folder: str) -> None:
    with contextlib.suppress(OSError):
        system.rmdir(folder)
