"""S3 and GCS, whose buckets are sorted lists of keys that are read a page at a time."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import urllib.parse
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from feedline.io.errors import replaced
from feedline.io.stores.remote import FILES_WORTH_LISTING, Facts, RemoteStore, compressing_encoding
from feedline.io.stores.retries import Attempt, HttpError, status_in
from feedline.io.stores.store import (
    CONCURRENT_REQUESTS,
    FOLDER,
    Entry,
    FileStatus,
    FileVersion,
    Reply,
)
from feedline.io.stores.web import check_status, fetch_range, range_header, read_body, span_of_reply

_PIECE_BYTES = 1 << 20


class _Query(NamedTuple):
    bucket: str
    prefix: str
    delimiter: str = ""  # with "/", the keys in folders come as those folders
    start: str = ""  # keys up to this one may be left out
    most: int = 1000
    token: str = ""  # from the page before


class _Page(NamedTuple):
    files: dict[str, Facts]  # by key
    folders: list[str]
    token: str | None  # None on the last page


class _BucketStore(RemoteStore):
    """A subclass writes `_page`, `_fetch`, and a `_look_up` that knows only files.

    They go around the driver's own retries, which ignore `Retry-After`, and its cached listings.
    """

    checks_versions = True

    def status(self, path: str) -> FileStatus | None:
        bucket, key, _ = self._system.split_path(path)
        if key and (status := super().status(path)):
            return status
        with contextlib.suppress(FileNotFoundError):
            for page in self._pages(_Query(bucket, key and f"{key}/", "/", most=1)):
                if page.files or page.folders or not key:
                    return FOLDER
        return None

    def copy(self, source: str, target: str) -> bool:
        def copy_within(attempt: Attempt) -> None:
            attempt.stalls_allowed = math.inf  # the server says nothing until a large copy ends
            self._system.invalidate_cache()
            self._system.cp_file(source, target)

        self._request("write", target, copy_within)
        return True

    @abstractmethod
    async def _page(self, attempt: Attempt, query: _Query) -> _Page: ...

    def _pages(self, query: _Query) -> Iterator[_Page]:
        while True:
            page = self._request("list", f"{query.bucket}/{query.prefix}", self._page, query)
            yield page
            if not page.token:
                return
            query = query._replace(token=page.token)

    def entries(self, folder: str, prefix: str = "") -> list[Entry]:
        bucket, key, _ = self._system.split_path(folder.strip("/"))
        if not bucket:
            return super().entries(folder)
        start, folders, files = key and f"{key}/", set[str](), dict[str, Facts]()
        with contextlib.suppress(FileNotFoundError):
            for page in self._pages(_Query(bucket, start + prefix, "/")):
                folders.update(name[:-1] for name in page.folders)
                files |= page.files
        # Some tools mark a folder with an empty file of its name, with or without the slash.
        found = [(name, True) for name in sorted(folders)]
        found += [(name, False) for name in files if files[name]["size"] or name not in folders]
        return [(name[len(start) :], kind) for name, kind in found if not name.endswith("/")]

    def _listed(self, paths: Sequence[str]) -> dict[str, FileStatus | None]:
        buckets = defaultdict(list)
        for path in paths:
            if "?" not in path and "#" not in path:  # which may name an older version
                bucket, key, _ = self._system.split_path(path)
                buckets[bucket].append(key)
        known: dict[str, FileStatus | None] = {}
        for bucket, keys in buckets.items():
            # A store may allow reading but not listing.
            with contextlib.suppress(PermissionError, FileNotFoundError):
                for key, facts in self._scan(bucket, sorted(keys)):
                    known[f"{bucket}/{key}"] = self._status_from(facts) if facts else None
        return known

    def _scan(self, bucket: str, keys: list[str]) -> Iterator[tuple[str, Facts | None]]:
        """Yields the facts of the first keys, until a page holds too few of them to pay."""
        prefix, done = os.path.commonprefix(keys), 0  # noqa: RUF071
        delimiter = "" if any("/" in key[len(prefix) :] for key in keys) else "/"
        start = keys[0][:-1] if len(keys[0]) > len(prefix) + 1 else ""
        for page in self._pages(_Query(bucket, prefix, delimiter, start)):
            last, before = max([*page.files, *page.folders], default=""), done
            while done < len(keys) and (not page.token or keys[done] <= last):
                yield keys[done], page.files.get(keys[done])
                done += 1
            if done == len(keys) or done - before < FILES_WORTH_LISTING:
                return


class S3Store(_BucketStore):
    def _connect(self) -> Any:
        system = super()._connect()
        options = dict(system.storage_options)
        defaults = {
            "retries": {"total_max_attempts": 1},
            "max_pool_connections": 2 * CONCURRENT_REQUESTS,
            "read_timeout": None,
        }
        options["config_kwargs"] = {**defaults, **(options.get("config_kwargs") or {})}
        # Uploads keep the driver's retries, which repeat one part and not the whole file.
        self._reader = type(system)(**options)
        self._reader.retries = 1
        return system

    async def _page(self, attempt: Attempt, query: _Query) -> _Page:
        optional = {"Delimiter": query.delimiter, "ContinuationToken": query.token}
        # Directory buckets list in no order, so they take no start, and only whole folders.
        if not query.bucket.endswith("--x-s3"):
            optional |= {"Prefix": query.prefix, "StartAfter": query.start}
        else:
            optional["Prefix"] = query.prefix[: query.prefix.rfind("/") + 1]
        given = {name: value for name, value in optional.items() if value}
        reply = await self._call("list_objects_v2", query.bucket, MaxKeys=query.most, **given)
        files = {each["Key"]: _s3_facts(each, each["Size"]) for each in reply.get("Contents", ())}
        folders = [each["Prefix"] for each in reply.get("CommonPrefixes", ())]
        if reply.get("IsTruncated") and not reply.get("NextContinuationToken"):
            raise NotImplementedError("the server cuts its listing short, and offers no next page")
        return _Page(files, folders, reply.get("NextContinuationToken"))

    def _scan(self, bucket: str, keys: list[str]) -> Iterator[tuple[str, Facts | None]]:
        return iter(()) if bucket.endswith("--x-s3") else super()._scan(bucket, keys)

    async def _look_up(self, attempt: Attempt, path: str) -> Facts:
        reply = await self._call("head_object", path)
        return _s3_facts(reply, reply["ContentLength"])

    async def _fetch(
        self, attempt: Attempt, path: str, version: FileVersion, offset: int, size: int
    ) -> Reply:
        condition = {"IfMatch": version.identity} if version.identity else {}
        try:
            reply = await self._call(
                "get_object", path, Range=range_header(offset, size), **condition
            )
        except OSError as error:
            check_status(status_in(error))
            raise
        try:
            if version.identity and reply.get("ETag", version.identity) != version.identity:
                raise replaced()
            # A listing has no encodings. The readers know the others by their contents.
            if (encoding := compressing_encoding(reply.get("ContentEncoding"))) == "br":
                raise NotImplementedError(f"its Content-Encoding is {encoding}; download it first")
            facts = reply["ResponseMetadata"]
            span = span_of_reply(facts["HTTPStatusCode"], facts["HTTPHeaders"], version, offset)
            next_piece = functools.partial(reply["Body"].read, _PIECE_BYTES)
            return Reply(await read_body(next_piece, span, offset, size, attempt))
        finally:
            reply["Body"].close()

    async def _call(self, method: str, path: str, **arguments: Any) -> Any:
        bucket, key, version_id = self._reader.split_path(path)
        place = {"Bucket": bucket, "Key": key, "VersionId": version_id}
        given = {name: value for name, value in place.items() if value}
        reader = self._reader
        return await reader._call_s3(method, reader.kwargs, reader.req_kw, **given, **arguments)


def _s3_facts(reply: Facts, size: int) -> Facts:
    # Some servers list a time in milliseconds, but a look-up has only seconds.
    time = reply["LastModified"].replace(microsecond=0) if reply.get("LastModified") else ""
    return {"type": "file", "size": size, "ETag": reply.get("ETag", ""), "LastModified": time}


class GcsStore(_BucketStore):
    def _connect(self) -> Any:
        from gcsfs.core import GCSFileSystem

        # gcsfs's default class starts gRPC, after which a forked child crashes.
        options = {**self._kind._get_kwargs_from_urls(self._url), **self._options}
        own = options.pop(self._url.partition("://")[0], {})  # as in `{"gs": {"token": ...}}`
        return GCSFileSystem(**{**own, **options})

    async def _page(self, attempt: Attempt, query: _Query) -> _Page:
        reply = await self._json(
            f"b/{query.bucket}/o",
            prefix=query.prefix,
            delimiter=query.delimiter,
            startOffset=query.start,
            maxResults=query.most,
            pageToken=query.token,
        )
        process = functools.partial(self._system._process_object, query.bucket)
        files = {each["name"]: process(each) for each in reply.get("items", ())}
        return _Page(files, reply.get("prefixes", []), reply.get("nextPageToken"))

    async def _look_up(self, attempt: Attempt, path: str) -> Facts:
        bucket, key, generation = self._system.split_path(path)
        address = f"b/{bucket}/o/{urllib.parse.quote(key, safe='')}"
        reply = await self._json(address, generation=generation)
        facts: Facts = self._system._process_object(bucket, reply)
        return facts

    async def _fetch(
        self, attempt: Attempt, path: str, version: FileVersion, offset: int, size: int
    ) -> Reply:
        send = await self._sender(self._system.url(path), ifGenerationMatch=version.identity)
        headers = self._system._get_headers(None)
        tag = "x-goog-generation"
        return Reply((await fetch_range(send, headers, tag, version, offset, size, attempt))[0])

    async def _json(self, address: str, **parameters: Any) -> Any:
        send = await self._sender(self._system.base + address, **parameters)
        async with send(headers=self._system._get_headers(None)) as reply:
            if not reply.ok:
                text = " ".join((await reply.text(errors="replace")).split())
                raise HttpError(reply.status, reply.headers, text[:300])
            return await reply.json(content_type=None)

    async def _sender(self, url: str, **parameters: Any) -> Callable[..., Any]:
        session = await self._system._set_session()
        given = self._system._get_params({name: v or None for name, v in parameters.items()})
        return functools.partial(session.get, url, params=given)
