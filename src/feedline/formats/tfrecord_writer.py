"""Writing TFRecord files."""

from collections.abc import Mapping
from typing import Any

from feedline import _kernels
from feedline.formats.atomic import AtomicFile, create_atomic
from feedline.formats.compression import Compressor, check_compression
from feedline.formats.file_writer import FileWriter
from feedline.formats.paths import Path, as_path
from feedline.formats.storage import Storage

_BUFFER_BYTES = 1 << 20


class TFRecordWriter(FileWriter):
    """Writes records to a file, which appears whole when the writer is closed, or not at all.

    Use it in a `with` block. If the block raises, or a write fails, nothing appears, and a file
    that was at `path` stays as it was.

    Args:
        path: The file to write. For a URL, a temporary file is uploaded on `close`.
        compression_type: `"GZIP"`, `"ZLIB"`, or None for none.
        storage_options: For fsspec, if `path` is a URL.
    """

    def __init__(
        self,
        path: Path,
        compression_type: str | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        compression = check_compression(compression_type)
        self._compressor = Compressor(compression) if compression else None
        self._buffer = bytearray()
        path = as_path(path)
        super().__init__(path, create_atomic(path, Storage(storage_options)))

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
                with self._writing() as file:
                    self._drain(file, last=False)

    def flush(self) -> None:
        """Hands uncompressed records to the system. The file still appears only on `close`."""
        with self._lock:
            self._check_open()
            if not self._compressor:  # short pieces would compress badly
                with self._writing() as file:
                    self._drain(file, last=False)

    def close(self) -> None:
        """Syncs the file to disk and puts it at its path. Closing again does nothing."""
        self._end()

    def _leave(self) -> None:
        self.close()

    def _complete(self, file: AtomicFile) -> None:
        self._drain(file, last=True)
        file.commit()

    def _drain(self, file: AtomicFile, last: bool) -> None:
        data, self._buffer = self._buffer, bytearray()
        file.write(self._compressor.compress(data, last) if self._compressor else data)
