"""Files on web servers, and the checks of a reply to a range, which the object stores share."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from feedline.io.errors import FileChangedError, replaced
from feedline.io.stores.remote import Facts, RemoteStore, compressing_encoding, exactly
from feedline.io.stores.retries import Attempt, HttpError
from feedline.io.stores.store import Entry, FileStatus, FileVersion, Reply
from feedline.io.streams import Bytes

_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+|\*)")
# From a server that ignores ranges, up to this much is fetched and thrown away.
_MOST_PASSED_BYTES = 16 << 20
# aiohttp's buffer for each reply. With its default of 64 KiB it stops and starts reading too often.
_BUFFER_BYTES = 4 << 20


def range_header(offset: int, size: int) -> str:
    return f"bytes={offset}-{offset + size - 1}"


def check_status(status: int) -> None:
    """Raises if a conditional request for a range has failed because of the file."""
    if status == 412:
        raise replaced()
    if status == 416:
        raise FileChangedError("it has become shorter")


def span_of_reply(
    status: int, headers: Mapping[str, str], version: FileVersion, offset: int
) -> tuple[int, int]:
    """Checks a reply's headers against the file. Returns where its body starts and ends in it."""
    check_status(status)
    if status not in (200, 206):
        raise HttpError(status, headers)
    start, end, total = 0, version.size, headers.get("content-length", "*")
    if status == 206:
        found = _CONTENT_RANGE.fullmatch(headers.get("content-range", ""))
        if not found or not int(found[1]) <= offset <= int(found[2]):
            raise ConnectionError(f"the reply has the range {headers.get('content-range')!r}")
        start, end, total = int(found[1]), int(found[2]) + 1, found[3]
    # Only the caller can tell whether a file without an identity has grown, or is another.
    may_have_grown = not version.identity and status == 206 and total != "*"
    if total not in ("*", str(version.size)) and not may_have_grown:
        raise FileChangedError(f"it had {version.size} bytes, and the server now has {total}")
    if offset - start > _MOST_PASSED_BYTES:
        raise NotImplementedError("the server ignores byte ranges; download the file first")
    return start, end


async def read_body(
    next_piece: Callable[[], Awaitable[bytes]],
    span: tuple[int, int],
    offset: int,
    size: int,
    attempt: Attempt,
) -> Bytes:
    """Returns `size` bytes from `offset`, out of a body that holds the `span` of the file."""
    (start, end), pieces = span, []
    at = start
    # A body that should end with these bytes is read to its end, to see that it does.
    while (at < offset + size or end <= offset + size) and (piece := await next_piece()):
        attempt.hear()
        pieces.append(piece)
        if (at := at + len(piece)) > end:
            raise FileChangedError(f"the reply goes on after byte {end}, where it should end")
    return exactly(size, memoryview(b"".join(pieces))[offset - start :][:size])


async def fetch_range(
    send: Callable[..., Any],
    headers: Mapping[str, str],
    tag_header: str,
    version: FileVersion,
    offset: int,
    size: int,
    attempt: Attempt,
) -> tuple[Bytes, Mapping[str, str]]:
    """Returns stored bytes through aiohttp, and their headers. `tag_header` has the `identity`."""
    # Asked for any other encoding than the stored one, a server recodes, and ignores the range.
    wanted = version.encoding or "identity"
    headers = {**headers, "Range": range_header(offset, size), "Accept-Encoding": wanted}
    async with send(headers=headers, auto_decompress=False, read_bufsize=_BUFFER_BYTES) as reply:
        attempt.hear()
        found = compressing_encoding(reply.headers.get("content-encoding")) or "identity"
        if reply.ok and found != wanted:
            raise NotImplementedError(
                f"the file's Content-Encoding is {wanted!r}, but the server sends it as {found!r}; "
                "download it first"
            )
        tag = reply.headers.get(tag_header, "").removeprefix("W/")
        if (
            reply.ok
            and version.identity
            and tag not in ("", str(version.identity).removeprefix("W/"))
        ):
            raise replaced()
        span = span_of_reply(reply.status, reply.headers, version, offset)
        return await read_body(reply.content.readany, span, offset, size, attempt), reply.headers


class WebStore(RemoteStore):
    """`http://` and `https://`.

    It makes its own requests on fsspec's session. fsspec's report any failed look-up as a missing
    file, and hide a reply's headers, which say what range of which version it holds.
    """

    checks_versions = True

    def entries(self, folder: str, prefix: str = "") -> list[Entry]:
        # The headings of an index page link to the same page in other orders.
        return [entry for entry in super().entries(folder) if entry[0][0] not in "?#"]

    def _listed(self, paths: Sequence[str]) -> dict[str, FileStatus | None]:
        return {}  # an index page gives no sizes

    async def _list(self, attempt: Attempt, folder: str) -> Any:
        return await self._system._ls_real(folder.rstrip("/") + "/")

    async def _look_up(self, attempt: Attempt, path: str) -> Facts:
        # A URL that is signed for GET refuses HEAD.
        for method, more in (("HEAD", {}), ("GET", {"Range": range_header(0, 1)})):
            send, headers = await self._sender(method, path)
            headers = {**headers, **more, "Accept-Encoding": "identity"}
            async with send(headers=headers, auto_decompress=False) as reply:
                status, found = reply.status, reply.headers
            size = found.get("content-length")
            if status in (206, 416):  # the second is the reply of an empty file
                size = found.get("content-range", "/0" * (status == 416)).partition("/")[2]
            elif status >= 400 and (method == "GET" or status == 429 or status > 501):
                raise HttpError(status, found)
            if (status < 400 or status == 416) and size and size.isdecimal():
                tags = {name: found[name] for name in ("ETag", "Last-Modified") if found.get(name)}
                encoding = found.get("content-encoding")
                return {"type": "file", "size": int(size), "contentEncoding": encoding, **tags}
        return {"type": "file"}

    async def _fetch(
        self, attempt: Attempt, path: str, version: FileVersion, offset: int, size: int
    ) -> Reply:
        send, headers = await self._sender("GET", path)
        if str(version.identity).startswith('"'):  # a weak ETag matches nothing
            headers = {**headers, "If-Match": version.identity}
        data, found = await fetch_range(send, headers, "etag", version, offset, size, attempt)
        if version.identity:
            return Reply(data)
        total = found.get("content-range", "").partition("/")[2]
        facts = {"type": "file", "size": int(total) if total.isdecimal() else version.size}
        facts |= {"Last-Modified": found["last-modified"]} if "last-modified" in found else {}
        status = self._status_from(facts)
        return Reply(data, status and status.version._replace(encoding=version.encoding))

    async def _sender(self, method: str, url: str) -> tuple[Callable[..., Any], dict[str, Any]]:
        """Returns a function that sends a request with the user's options, and their headers."""
        system, session = self._system, await self._system.set_session()
        options = {"allow_redirects": True, **system.kwargs}
        headers = options.pop("headers", None) or {}
        address = system.encode_url(url)
        return lambda **more: session.request(method, address, **{**options, **more}), headers
