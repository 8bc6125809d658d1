"""The file object that a `FileReader` is given."""

from __future__ import annotations

import io
import os
import posixpath
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import IO, Any, TypeVar

import numpy as np

from feedline.formats.records.record_file import ReadOptions
from feedline.io.decompression import compression_in_store, detect_compression
from feedline.io.errors import own_failure
from feedline.io.file import RANGE_BYTES
from feedline.io.inflated import Inflated
from feedline.io.names import base_name, path_in, split_archive, split_query
from feedline.io.signatures import HEAD_BYTES, PLAIN
from feedline.io.streams import Bytes
from feedline.redaction import redact_path
from feedline.runtime.background import concurrently

_BUFFER_BYTES = 16 << 10
# A longer read is done in pieces, since its length may be one that a damaged file claims.
_PIECE_BYTES = 16 << 20
_MOST_DOWNLOADS = 8

_Result = TypeVar("_Result")


class InputFile(io.BufferedReader):
    """One version of a file, on a disk or behind a URL, and already decompressed.

    It is an ordinary binary file with `read`, `readline`, `seek` and `tell`, which suit reading
    forwards: they fetch a URL in large ranges, and ahead. `read_at` and `read_ranges` fetch only
    what they are asked for. Failing requests are retried. `fileno` raises `OSError` unless a
    descriptor is open on just these contents. feedline closes the file.
    """

    raw: Contents

    @property
    def path(self) -> str:
        """The path or the URL, without secrets. It is for messages."""
        return redact_path(self.raw.file.path)

    @property
    def name(self) -> str:
        """The last part of the path."""
        return base_name(self.raw.file.path)

    @property
    def is_remote(self) -> bool:
        """Whether each read may have to wait for a request."""
        return self.raw.file.is_remote

    @property
    def size(self) -> int:
        """The number of bytes. A compressed file is inflated to its end to find it."""
        return self.raw.length()

    @property
    def max_record_bytes(self) -> int:
        """The dataset's limit for one record, which the reader should refuse to exceed."""
        return self.raw.options.max_record_bytes

    def read(self, size: int | None = -1, /) -> bytes:
        """The next `size` bytes, or fewer at the end. No memory is taken for missing bytes."""
        if size is None or size <= _PIECE_BYTES:
            return super().read(size)
        if not self.raw.compression:
            return super().read(max(0, min(size, self.size - self.tell())))
        pieces = []
        while size and (piece := super().read(min(size, _PIECE_BYTES))):
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)

    def read_at(self, offset: int, size: int) -> bytes:
        """`size` bytes from `offset`, or fewer at the end. It does not move the file's position."""
        if offset < 0 or size < 0:
            raise ValueError(f"cannot read {size} bytes at the offset {offset}")
        return self.raw.guarded(self.raw.exactly, int(offset), int(size))

    def read_ranges(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        """`read_at` for many ranges at once: with no Python for each, or in parallel for a URL."""
        starts, lengths = (np.array(each, np.int64) for each in (offsets, sizes))
        if starts.shape != lengths.shape or starts.ndim != 1 or (starts | lengths < 0).any():
            raise ValueError("offsets and sizes must be two equally long lists, with no negative")
        raw = self.raw
        if raw.compression:
            return list(map(self.read_at, starts.tolist(), lengths.tolist()))
        lengths = np.minimum(lengths, np.maximum(self.size - starts, 0))
        ranges = raw.guarded(raw.file.read_ranges, starts, lengths, starts, raw.threads)
        found: list[bytes] = ranges.to_array().tolist()
        return found

    def open_beside(self, name: str) -> InputFile:
        """Another file of the same folder, such as this one's index. It is not decompressed.

        A state that is saved while this file is being read holds the other's size, and checks it.
        """
        if "/" in name or "::" in name or name in ("", ".", ".."):
            raise ValueError(f"open_beside takes the name of a file in the same folder: {name!r}")
        return self.raw.guarded(self.raw.beside, name)

    def local_path(self, tail: int | None = None) -> str:
        """A path on the disk with these contents, for a library that takes no file object.

        A URL or a compressed file is copied to a temporary file, which lasts until this one closes.

        Args:
            tail: If given, only so many bytes at the end need be there, as for reading a footer. A
                later call fills in more, at the same path.
        """
        return self.raw.guarded(self.raw.on_disk, tail)


def open_input(path: str, options: ReadOptions) -> InputFile:
    return InputFile(Contents(path, options), _BUFFER_BYTES)


class Contents(io.RawIOBase):
    """The unbuffered side of an `InputFile`, and what feedline itself needs to know of that.

    Attributes:
        has_streamed: Whether the reader has read it in sequence, so that fetching ahead pays.
        threads: How many requests `read_ranges` may have under way.
    """

    has_streamed = False
    _opened = _copy = None

    def __init__(self, path: str, options: ReadOptions) -> None:
        self.options = options
        self._offset = 0
        self._others: dict[str, InputFile] = {}
        self._failure: BaseException | None = None
        self._is_read_by_path = False
        self.file = options.storage.file(path)
        self._opened = self._stored = opened = options.storage.open(path, options.range_bytes)
        self.threads = self.file.threads if opened.is_remote else 1
        self._size = opened.size
        self._missing = opened.size  # the bytes before this offset are not in `_copy`
        compression = compression_in_store(opened, path) or options.compression
        if compression is None:
            compression = detect_compression(opened, self._fetch(0, HEAD_BYTES), path)
        self.compression = compression
        self._inflated = compression and Inflated(
            opened, compression, options.small_steps, redact_path(path)
        )

    @property
    def has_copy(self) -> bool:
        return self._copy is not None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def fileno(self) -> int:
        if self._stored.descriptor is None or self._inflated:
            raise io.UnsupportedOperation("only a plain file on a disk may have a descriptor")
        return self._stored.descriptor

    def tell(self) -> int:
        return self._offset

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if whence != os.SEEK_SET:
            offset += self._offset if whence == os.SEEK_CUR else self.length()
        if offset < 0:
            raise ValueError(f"cannot seek to {offset}, before the file's start")
        self._offset = offset
        return offset

    def readinto(self, buffer: Any, /) -> int:
        count = self.guarded(self._read_into, memoryview(buffer).cast("B"))
        self._offset += count
        return count

    def guarded(self, work: Callable[..., _Result], *arguments: Any) -> _Result:
        """Calls `work`, and keeps its I/O failure for `check`, since a library may hide that."""
        try:
            return work(*arguments)
        except BaseException as error:
            if isinstance(error, OSError):
                self._failure = own_failure(error)
            elif not isinstance(error, Exception):
                self._failure = error
            raise

    def check(self) -> None:
        """Raises if reading has failed, or the file has changed."""
        if failure := self._failure:
            self._failure = None
            raise failure
        self.file.check() if self._is_read_by_path else self._stored.check()
        for other in self._others.values():
            other.raw.check()

    def expect_end(self, offset: int) -> None:
        """Says that little will be read past this offset, so that no large range goes past it."""
        if self.file.is_remote and not self._inflated:
            self._stored.size = min(self._size, offset)

    def length(self) -> int:
        return self.guarded(self._inflated.length) if self._inflated else self._size

    def exactly(self, offset: int, size: int) -> bytes:
        if not self._inflated:
            return self._fetch(offset, size)
        pieces: list[Bytes] = []
        while size and (piece := self._inflated.read_at(offset, size)):
            pieces.append(piece)
            offset, size = offset + len(piece), size - len(piece)
        return b"".join(pieces)

    def beside(self, name: str) -> InputFile:
        if name not in self._others:
            inner, rest = split_archive(self.file.path)
            inner, rest = (inner, rest) if rest else split_query(inner)
            path = path_in(posixpath.dirname(inner), name) + rest
            self._others[name] = open_input(path, replace(self.options, compression=PLAIN))
        other = self._others[name]
        other.seek(0)
        other.raw.threads = self.threads
        return other

    def sizes_beside(self) -> dict[str, int]:
        """The size of each file that has been opened beside this one, by its name."""
        sizes: dict[str, int] = {}
        for name, other in self._others.items():
            sizes |= {name: other.raw.file.size, **other.raw.sizes_beside()}
        return sizes

    def on_disk(self, tail: int | None) -> str:
        if not (self.file.is_remote or self._inflated):
            self._is_read_by_path = True
            return self.file.path
        if self._copy is None:
            import tempfile  # slow to import

            # It has no name, so a killed job leaves nothing behind.
            self._copy = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        if self._inflated:
            self._inflate_into(self._copy, self._inflated)
        else:
            self._download(self._copy, 0 if tail is None else max(self._size - tail, 0))
        return f"/dev/fd/{self._copy.fileno()}"

    def close(self) -> None:
        for each in (self._opened, self._copy, *self._others.values()):
            if each:
                each.close()
        super().close()

    def _read_into(self, buffer: memoryview) -> int:
        self.has_streamed, stored = True, self._stored
        if stored.descriptor is not None and not self._inflated:
            room = stored.size - self._offset
            return os.preadv(stored.descriptor, [buffer[:room]], self._offset) if room > 0 else 0
        data = (self._inflated or stored).read_at(self._offset, len(buffer))
        if not (data or self._inflated):  # it may be past the end that was expected
            data = self._fetch(self._offset, len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _fetch(self, offset: int, size: int) -> bytes:
        """Exactly these bytes of the stored file."""
        if (size := min(size, self._size - offset)) <= 0:
            return b""
        if self.file.is_remote:
            data = self.file.fetch(offset, size)
            self.file.check_fetched()
            return bytes(data)
        data = bytes(self._stored.read_at(offset, size))
        # One call reads 2 GiB at most.
        return data + self._fetch(offset + len(data), size - len(data)) if data else data

    def _download(self, copy: IO[bytes], start: int) -> None:
        def fetch(at: int) -> None:
            view = memoryview(self._fetch(at, min(RANGE_BYTES, self._missing - at)))
            while view:
                count = os.pwrite(copy.fileno(), view, at)
                view, at = view[count:], at + count

        ranges = range(start, self._missing, RANGE_BYTES)
        concurrently(fetch, ranges, min(self.threads, _MOST_DOWNLOADS), patient=True)
        self._missing = min(start, self._missing)

    def _inflate_into(self, copy: IO[bytes], inflated: Inflated) -> None:
        while self._missing and (piece := inflated.read_at(copy.tell(), _PIECE_BYTES)):
            copy.write(piece)
        copy.flush()
        self._missing = 0
