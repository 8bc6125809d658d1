"""Writing TFRecord files."""

import os
import threading
import warnings
from collections.abc import Mapping
from types import TracebackType
from typing import Any, Self

from feedline import _kernels
from feedline.formats.atomic import AtomicFile, create_atomic
from feedline.formats.compression import Compressor, check_compression
from feedline.formats.paths import Path, as_path
from feedline.formats.storage import Storage

_BUFFER_BYTES = 1 << 20


class TFRecordWriter:
    """Writes records to a file, which appears whole when the writer is closed, or not at all.

    Use it in a `with` block. If the block raises, or a write fails, nothing appears, and a file
    that was at `path` stays as it was.

    Args:
        path: The file to write. For a URL, a temporary file is uploaded on `close`.
        compression_type: `"GZIP"`, `"ZLIB"`, or None for none.
        storage_options: For fsspec, if `path` is a URL.
    """

    _file: AtomicFile | None = None

    def __init__(
        self,
        path: Path,
        compression_type: str | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        compression = check_compression(compression_type)
        self._path = as_path(path)
        self._compressor = Compressor(compression) if compression else None
        self._buffer = bytearray()
        self._lock = threading.Lock()
        self._pid = os.getpid()
        self._failure: BaseException | None = None
        self._file = create_atomic(self._path, Storage(storage_options))

    def write(self, record: bytes | bytearray | memoryview | str) -> None:
        """Adds one record, such as the result of `serialize_example`. A `str` becomes UTF-8."""
        if isinstance(record, str):
            record = record.encode()
        elif not isinstance(record, bytes | bytearray | memoryview):
            hint = "; serialize_example makes them of a dict" if isinstance(record, dict) else ""
            raise TypeError(f"a record must be bytes, not {type(record).__name__}{hint}")
        framed = _kernels.frame_record(record)
        with self._lock:
            self._check_open()
            self._buffer += framed
            if len(self._buffer) >= _BUFFER_BYTES:
                self._drain(last=False)

    def flush(self) -> None:
        """Hands uncompressed records to the system. The file still appears only on `close`."""
        with self._lock:
            self._check_open()
            if not self._compressor:  # short pieces would compress badly
                self._drain(last=False)

    def close(self) -> None:
        """Syncs the file to disk and puts it at its path. Closing again does nothing."""
        with self._lock:
            if self._file or self._failure:
                self._drain(last=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is None:
            self.close()
        else:
            self._discard()

    def __del__(self) -> None:
        if self._file and self._pid == os.getpid():
            self._discard()
            warnings.warn(
                f"{self._path!r} was not written, because its TFRecordWriter was never closed; "
                "use it in a `with` block",
                RuntimeWarning,
                stacklevel=1,
            )

    def _check_open(self) -> AtomicFile:
        if self._failure:
            raise OSError(f"{self._path!r} was not written: a write failed") from self._failure
        if not self._file:
            raise ValueError(f"the TFRecordWriter for {self._path!r} is closed")
        if self._pid != os.getpid():
            raise RuntimeError(f"the TFRecordWriter for {self._path!r} belongs to another process")
        return self._file

    def _drain(self, last: bool) -> None:
        file = self._check_open()
        try:
            data, self._buffer = self._buffer, bytearray()
            file.write(self._compressor.compress(data, last) if self._compressor else data)
            if last:
                file.commit()
                self._file = None
        except BaseException as error:
            self._failure = error
            self._discard()
            raise

    def _discard(self) -> None:
        file, self._file = self._file, None
        if file and self._pid == os.getpid():
            file.discard()
