"""One version of a file, on a disk or behind a URL. Reading any other version is an error."""

from __future__ import annotations

import contextlib
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from feedline import _kernels
from feedline._kernels import ByteStrings
from feedline.io.errors import (
    FileChangedError,
    as_own_failure,
    changed_file,
    missing_file,
    own_failure,
    replaced,
)
from feedline.io.names import is_url
from feedline.io.ranges import Source
from feedline.io.stores.local import check_regular, open_descriptor, read_through, version_of
from feedline.io.stores.router import Router
from feedline.io.stores.store import CheckStop, FileVersion, never_stop
from feedline.io.streams import Bytes, OpenFile
from feedline.redaction import redact_path
from feedline.runtime.background import concurrently, in_background, result_of
from feedline.runtime.cores import usable_cores
from feedline.runtime.threads import Stopped
from feedline.spec.dtypes import Indices

RANGE_BYTES = 8 << 20
_SAMPLE_BYTES = 4 << 10
# With more threads, copies are bound by memory's speed, and requests hold too much memory.
_MOST_THREADS = 16


class File(Source):
    """A file, with the version that it had when it was found.

    It keeps nothing open, so any thread or forked child can use it. `open` is for reading in
    sequence, and `fetch` and `read_into` are for exact ranges.

    A file that is written in place keeps its inode, like one that only grows or is touched. To tell
    these apart, it keeps the checksums of some samples, and reads those again if its time moves.
    """

    _samples: tuple[tuple[int, int, int], ...] = ()  # each an offset, a size and a CRC

    def __init__(self, path: str, version: FileVersion, storage: Router) -> None:
        self.path, self.version = path, version
        self._storage = storage

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        size, identity, *_ = self.version
        if self.is_remote and isinstance(identity, int):  # older pickles have a hash there
            self.version = FileVersion(size, "", identity)

    @property
    def size(self) -> int:
        return self.version.size

    @property
    def is_remote(self) -> bool:
        return is_url(self.path)

    @property
    def threads(self) -> int:
        store, _ = self._storage.locate(self.path)
        return min(store.threads if store.is_remote else usable_cores(), _MOST_THREADS)

    @property
    def chunk_bytes(self) -> int:
        return (4 if self.is_remote else 1) << 20

    def open(self, range_bytes: int | None = None, check_stop: CheckStop = never_stop) -> OpenFile:
        """`range_bytes` is how much of a remote file one request fetches."""
        if self.is_remote:
            return RangeReader(self, range_bytes or RANGE_BYTES, check_stop)
        return _Descriptor(self)

    def open_lightly(self, range_bytes: int, check_stop: CheckStop = never_stop) -> OpenFile:
        """Like `open`, but between reads it holds no descriptor, and it fetches nothing ahead.

        A request to a store fetches what one read asks for, and at least `range_bytes`.
        """
        if self.is_remote:
            return _LightRangeReader(self, range_bytes, check_stop)
        return _Reopening(self)

    def fetch(self, offset: int, size: int, check_stop: CheckStop = never_stop) -> Bytes:
        """Returns exactly these bytes. Call `check_fetched` before using them."""
        store, path = self._storage.locate(self.path)
        try:
            data, now = store.read(path, self.version, offset, size, check_stop)
            if now and now.size != self.size and not self._samples:  # which could show it grew
                raise FileChangedError(
                    f"it had {self.size} bytes, and the server now has {now.size}"
                )
        except FileChangedError as cause:
            raise changed_file(self.path, cause) from None
        if now:
            self._accept(now, lambda at, size: store.read(path, now, at, size, check_stop).data)
        if (now or not store.checks_versions) and (size := min(size, _SAMPLE_BYTES)):
            sample = offset + len(data) - size, size, _kernels.crc32c(data[-size:])
            self._samples = (*self._samples[:1], sample)  # the first and the latest
        return data

    def check_fetched(self) -> None:
        if not self._storage.locate(self.path)[0].checks_versions:
            self.check()

    def read_into(self, offset: int, buffer: memoryview, crc: int = 0) -> int:
        """Call `check` before using the bytes. A file that ends too soon raises ValueError."""
        if self.is_remote:
            if encoding := self.version.encoding:
                raise OSError(
                    f"{redact_path(self.path)!r} is stored with Content-Encoding: {encoding}, "
                    "so parts of it cannot be read; store it without, or download it first"
                )
            for at in range(0, len(buffer), self.chunk_bytes):
                part = buffer[at : at + self.chunk_bytes]
                part[:] = self.fetch(offset + at, len(part))
            return _kernels.crc32c(buffer, crc)
        size, crc = read_through(self.path, _kernels.read_summed, offset, buffer, crc)
        if size < len(buffer):
            raise ValueError(f"it is cut short, before byte {offset + len(buffer)}")
        return crc

    def read_ranges(
        self, offsets: Indices, sizes: Indices, numbers: Indices, threads: int
    ) -> ByteStrings:
        """Returns exactly these ranges, which must lie in the file, as its records `numbers`."""
        shown = os.fsencode(redact_path(self.path))
        if self.is_remote:
            places = list(zip(offsets.tolist(), sizes.tolist(), strict=True))
            data = concurrently(lambda at: at[1] and bytes(self.fetch(*at)), places, threads)
            self.check_fetched()
            return ByteStrings.of_records(tuple(each or b"" for each in data), shown, numbers)
        with as_own_failure(), contextlib.closing(_Descriptor(self)) as opened:
            ranges = _kernels.read_ranges(opened.descriptor, offsets, sizes, shown, numbers)
            opened.check()
        return ranges

    def sample(self, count: int) -> None:
        """Takes evenly spaced samples of a local file, from its start to its end."""
        if not self.is_remote:
            _Descriptor(self, count).close()

    def check(self) -> None:
        """Raises unless the path still has this file. It may have grown, or been touched."""
        store, path = self._storage.locate(self.path)
        if not (status := store.status(path)) or status.is_folder:
            raise missing_file(self.path)
        now = status.version
        self._accept(now, lambda at, size: store.read(path, now, at, size, never_stop).data)

    def has_changed(self) -> bool:
        try:
            self.check()
        except (FileChangedError, FileNotFoundError):
            return True
        return False

    def _accept(self, now: FileVersion, read: Callable[[int, int], Bytes]) -> None:
        """Makes `now` the version if it is of the same file, and raises if it is not."""
        then = self.version
        if now[:3] == then[:3]:
            return
        store, path = self._storage.locate(self.path)
        try:
            if then.identity and now.identity != then.identity and store.keeps_identities(path):
                raise replaced()
            if now.size < then.size:
                raise FileChangedError(f"it had {then.size} bytes, and has {now.size}")
            if any(_kernels.crc32c(read(at, size)) != crc for at, size, crc in self._samples):
                raise FileChangedError("it was written over")
        except FileChangedError as cause:
            raise changed_file(self.path, cause) from None
        self.version = now


class _Descriptor(OpenFile):
    """An open local file. It ends where the file ended when it was opened."""

    descriptor: int

    def __init__(self, file: File, samples: int = 2) -> None:
        self._file = file
        self.descriptor = -1
        try:
            self.descriptor = open_descriptor(file.path)
            check_regular(file.path, status := os.fstat(self.descriptor))
            self.size = size = status.st_size
            file._accept(version_of(status), self.read_at)
            if not file._samples:
                step = max(_SAMPLE_BYTES, (size - _SAMPLE_BYTES) // (samples - 1))
                for at in range(0, size, step)[:samples]:
                    data = self.read_at(at, _SAMPLE_BYTES)
                    file._samples += ((at, len(data), _kernels.crc32c(data)),)
        except OSError as error:
            raise own_failure(error) from None

    def __del__(self) -> None:
        self.close()

    def read_at(self, offset: int, size: int, /) -> bytes:
        return os.pread(self.descriptor, max(0, min(size, self.size - offset)), offset)

    def check(self) -> None:
        status, then = os.fstat(self.descriptor), self._file.version
        if status.st_mtime_ns != then.modified or status.st_size != then.size:
            self._file._accept(version_of(status), lambda at, n: os.pread(self.descriptor, n, at))

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)


class _Reopening(OpenFile):
    """A local file that has a descriptor only during a read, so that thousands can be open."""

    is_light = True

    def __init__(self, file: File) -> None:
        self._file = file
        with contextlib.closing(_Descriptor(file)) as opened:
            self.size = opened.size

    def read_at(self, offset: int, size: int, /) -> bytes:
        if (size := min(size, self.size - offset)) <= 0:
            return b""
        with contextlib.closing(_Descriptor(self._file)) as opened:
            data = opened.read_at(offset, size)
            opened.check()
        return data

    def close(self) -> None:
        pass


class RangeReader(OpenFile):
    """An open remote file. It holds one range, and fetches the next ahead if read in sequence.

    Attributes:
        has_waited: Whether a range that was fetched ahead has come too late.
    """

    is_remote = True

    def __init__(self, file: File, range_bytes: int, check_stop: CheckStop) -> None:
        self._store, _ = file._storage.locate(file.path)  # which keeps an archive open
        file.check_fetched()  # it may have grown
        self.size, self.encoding = file.size, file.version.encoding
        self._file = file
        self._range_bytes = range_bytes
        self._check_stop = check_stop
        self._start = 0
        self._data = memoryview(b"")
        self._ahead: deque[Future[Bytes]] = deque()  # the ranges that follow `_data`
        self._is_closed = self.has_waited = False

    def read_at(self, offset: int, size: int, /) -> Bytes:
        if offset < self.size and not 0 <= offset - self._start < len(self._data):
            self._move_to(offset)
        return self._data[offset - self._start :][:size]

    def expect(self, offset: int) -> None:
        if not (self._data or self._ahead):
            self._start = offset

    def fetch_ahead(self, nbytes: int) -> int:
        """Has about the next `nbytes` fetched meanwhile. Returns how many are on their way."""
        end = self._start + len(self._data)
        while (at := end + len(self._ahead) * self._range_bytes) < min(end + nbytes, self.size):
            if len(self._ahead) >= min(self._store.threads, _MOST_THREADS):
                return nbytes
            self._ahead.append(in_background(partial(self._fetch, at)))
        return min(at, self.size) - end

    def close(self) -> None:
        self._data, self._is_closed = memoryview(b""), True
        self._ahead.clear()

    def _move_to(self, offset: int) -> None:
        end = self._start + len(self._data)
        passed = (offset - end) // self._range_bytes
        in_sequence = bool(self._data) and passed == 0
        ahead, self._ahead = self._ahead, deque()
        if 0 <= passed < len(ahead):
            self.has_waited |= not ahead[passed].done()
            data = memoryview(result_of(ahead[passed]))
            self._start, self._data = end + passed * self._range_bytes, data
            self._ahead.extend(list(ahead)[passed + 1 :])
        else:
            self._start, self._data = offset, memoryview(self._fetch(offset))
        if in_sequence:
            self.fetch_ahead(self._range_bytes)

    def _fetch(self, offset: int) -> Bytes:
        def check_stop() -> None:
            self._check_stop()
            if self._is_closed:
                raise Stopped

        data = self._file.fetch(offset, min(self._range_bytes, self.size - offset), check_stop)
        self._file.check_fetched()
        return data


class _LightRangeReader(RangeReader):
    is_light = True

    def __init__(self, file: File, range_bytes: int, check_stop: CheckStop) -> None:
        super().__init__(file, range_bytes, check_stop)
        self._least_bytes = range_bytes

    def read_at(self, offset: int, size: int, /) -> Bytes:
        self._range_bytes = max(self._least_bytes, min(size, RANGE_BYTES))
        return super().read_at(offset, size)

    def fetch_ahead(self, nbytes: int) -> int:
        return nbytes
