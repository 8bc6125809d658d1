"""The stores that need only small corrections to their fsspec drivers, and the table of all."""

from __future__ import annotations

import os
import posixpath
import re
import threading
from collections.abc import Mapping
from typing import Any

import fsspec
from fsspec.archive import AbstractArchiveFileSystem

from feedline.io.errors import replaced
from feedline.io.stores.buckets import GcsStore, S3Store
from feedline.io.stores.remote import Facts, RemoteStore, exactly
from feedline.io.stores.retries import Attempt, status_in
from feedline.io.stores.store import FileStatus, FileVersion, Reply, Store
from feedline.io.stores.web import WebStore, check_status, range_header, span_of_reply


class HubStore(RemoteStore):
    """`hf://`. Its driver lists a whole folder for each look-up, and again for each read."""

    checks_versions = True

    def _look_up(self, attempt: Attempt, path: str) -> Any:
        # Only the expanded form has the blob's id.
        return self._system.info(path, refresh=True, expand_info=True)

    def _list(self, attempt: Attempt, folder: str) -> Any:
        return self._system.ls(folder, detail=True, refresh=True)

    def _identity_in(self, facts: Facts) -> str:
        """A file has up to three ids, and a reply carries one of them."""
        ids = facts.get("blobid"), (facts.get("lfs") or {}).get("sha256"), facts.get("xethash")
        return " ".join(filter(None, ids))

    def _fetch(
        self, attempt: Attempt, path: str, version: FileVersion, offset: int, size: int
    ) -> Reply:
        from huggingface_hub import hf_hub_url
        from huggingface_hub.utils import build_hf_headers, get_session

        system, place = self._system, self._system.resolve_path(path)
        if hasattr(place, "repo_id"):
            where = {"repo_type": place.repo_type, "revision": place.revision}
            url = hf_hub_url(place.repo_id, place.path_in_repo, endpoint=system.endpoint, **where)
        else:
            url = system.url(path)  # of a file in a bucket
        headers = {"Range": range_header(offset, size), "Accept-Encoding": "identity"}
        attempt.expect(size)
        headers |= build_hf_headers(token=system.token)
        timeout = min(self._patience.stall_seconds, threading.TIMEOUT_MAX)
        reply = get_session().get(url, headers=headers, timeout=timeout)
        start, _ = span_of_reply(reply.status_code, reply.headers, version, offset)
        # The Hub's own reply names the blob, and then redirects to another server.
        named = (reply.history or [reply])[0].headers
        tags = [named.get(name) for name in ("x-linked-etag", "x-xet-hash", "etag")]
        ids = {tag.removeprefix("W/").strip('"') for tag in tags if tag}
        if ids and version.identity and ids.isdisjoint(str(version.identity).split()):
            raise replaced()
        is_whole = reply.status_code == 200
        return Reply(exactly(size, reply.content[offset - start :][: size if is_whole else None]))


class AzureStore(RemoteStore):
    """`az://` and `abfs://`. The driver's `cp_file` only starts a copy, so it is never used."""

    checks_versions = True

    def _status_from(self, facts: Facts) -> Any:
        encoding = (facts.get("content_settings") or {}).get("content_encoding")
        return super()._status_from({**facts, "contentEncoding": encoding})

    async def _fetch(
        self, attempt: Attempt, path: str, version: FileVersion, offset: int, size: int
    ) -> Reply:
        from azure.core import MatchConditions

        attempt.expect(size)
        container, name, version_id = self._system.split_path(path)
        options = {"version_id": version_id, "decompress": False}
        if version.identity:
            options |= {"etag": version.identity, "match_condition": MatchConditions.IfNotModified}
        async with self._system.service_client.get_blob_client(container, name) as blob:
            try:
                download = await blob.download_blob(offset, size, retry_total=0, **options)
                return Reply(exactly(size, await download.readall()))
            except Exception as error:
                check_status(status_in(error))
                raise


class FtpStore(RemoteStore):
    """`ftp://`. Its driver gives an empty list for a folder that it could not list."""

    def _look_up(self, attempt: Attempt, path: str) -> Any:
        if not path.strip("/"):
            return {"type": "directory"}
        for facts in self._list(attempt, posixpath.dirname(path)):
            if facts["name"] == path:
                return facts
        raise FileNotFoundError(path)

    def _list(self, attempt: Attempt, folder: str) -> Any:
        import ftplib

        try:
            if listing := super()._list(attempt, folder):
                return [{**facts, "mtime": facts.get("modify")} for facts in listing]
        except FileNotFoundError:
            pass
        lines: list[str] = []
        try:
            self._system.ftp.dir(folder, lines.append)
        except ftplib.error_perm as error:
            is_missing = re.search("no such|not found|not exist|not a dir", str(error), re.I)
            raise (FileNotFoundError if is_missing else PermissionError)(str(error)) from None
        if any(line.split()[-1] not in (".", "..") for line in lines if line[:1] in "-dl"):
            raise ConnectionError("the listing failed")
        return []


class ArchiveStore(RemoteStore):
    """`zip://name::all.zip` and its like. A member has changed when its archive has."""

    is_archive = _is_layered = True
    _outer: tuple[Store, str] | None = None
    _opened: FileStatus | None = None  # of the archive that `_system` has open

    def _connect(self) -> Any:
        system = super()._connect()
        options = system.storage_options
        if self._outer is None and isinstance(path := options.get("fo"), str):
            protocol = options.get("target_protocol") or "file"
            url = path if "://" in path else f"{protocol}://{path}"
            outer = {**(options.get("target_options") or {}), **self._patience._asdict()}
            store = open_store(driver_of(url), url, outer)
            self._outer = store, store.own_path(url)
            self._opened = store.status(self._outer[1])
        return system

    def _look_up(self, attempt: Attempt, path: str) -> Any:
        self._follow_archive()
        return super()._look_up(attempt, path)

    def _list(self, attempt: Attempt, folder: str) -> Any:
        self._follow_archive()
        return super()._list(attempt, folder)

    def _identity_in(self, facts: Facts) -> str:
        archive = self._opened.version.identity if self._opened else ""
        return f"{archive} {super()._identity_in(facts)}".strip()

    def _follow_archive(self) -> None:
        """Opens the archive again if it has changed, since its index is then out of date."""
        if self._outer and (now := self._outer[0].status(self._outer[1])) != self._opened:
            self._system, self._opened = self._connect(), now


class CacheStore(RemoteStore):
    """`simplecache::s3://` and its like, which look a file up in the store but read a copy."""

    _is_layered = True

    def own_path(self, path: str) -> str:
        return super().own_path(re.sub(r"^([\w+.-]+::)+", "", path))

    def _connect(self) -> Any:
        return self._system_with({})  # fsspec's shared instance, which has the copies

    def _fetch(
        self, attempt: Attempt, path: str, version: FileVersion, offset: int, size: int
    ) -> Reply:
        with self._system.open(path, "rb") as copy:
            if (found := copy.seek(0, os.SEEK_END)) != version.size:
                cause = f"Content-Encoding: {version.encoding}" if version.encoding else "old cache"
                raise NotImplementedError(
                    f"it has {version.size} bytes, but its cached copy has {found} ({cause}). "
                    "Empty the cache, or read without it"
                )
            copy.seek(offset)
            return Reply(exactly(size, copy.read(size)))


# The store for each driver, by the module that its class is in.
_STORES = {
    "adlfs": AzureStore,
    "fsspec.implementations.cached": CacheStore,
    "fsspec.implementations.ftp": FtpStore,
    "fsspec.implementations.http": WebStore,
    "gcsfs": GcsStore,
    "huggingface_hub": HubStore,
    "s3fs": S3Store,
}


def driver_of(url: str) -> Any:
    """The class of the fsspec file system that a URL starts with."""
    return fsspec.get_filesystem_class(re.split("::|://", url)[0])


def open_store(driver: Any, url: str, options: Mapping[str, Any]) -> RemoteStore:
    module = driver.__module__
    store = _STORES.get(module) or _STORES.get(module.partition(".")[0], RemoteStore)
    if "::" in url.partition("://")[0]:
        store = CacheStore
    elif issubclass(driver, AbstractArchiveFileSystem):
        store = ArchiveStore
    return store(driver, url, options)
