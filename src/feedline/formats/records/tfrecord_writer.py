"""Writing TFRecord files."""

from collections.abc import Mapping
from typing import Any

from feedline import _kernels
from feedline.io.atomic import AtomicFile, create_atomic
from feedline.io.compression import WRITABLE, Compressor, check_compression
from feedline.io.file_writer import FileWriter
from feedline.io.names import Path, as_path
from feedline.io.storage import Storage

_BUFFER_BYTES = 1 << 20
# How much of a large record is compressed at once.
_SLICE_BYTES = 16 << 20


class TFRecordWriter(FileWriter):
    """Writes records to a file, which appears whole when the writer is closed, or not at all.

    Use it in a `with` block. If the block raises, or a write fails, nothing appears, and a file
    that was at `path` stays as it was.

    Args:
        path: The file to write. For a URL, a temporary file is uploaded on `close`.
        compression_type: `"GZIP"`, `"ZLIB"`, `"ZSTD"`, or None for none.
        storage_options: For fsspec, if `path` is a URL.
    """

    def __init__(
        self,
        path: Path,
        compression_type: str | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        compression = check_compression(compression_type, WRITABLE)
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
        if isinstance(record, bytes) and len(record) >= _BUFFER_BYTES:
            return self._write_uncopied(record)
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

    def _write_uncopied(self, record: bytes) -> None:
        """Writes a record in place. It must be `bytes`, which cannot change after its checksum."""
        length = len(record).to_bytes(8, "little")
        header, footer = length + _checksum(length), _checksum(record)
        with self._lock, self._writing() as file:
            self._buffer += header
            self._drain(file, last=False)
            for at in range(0, len(record), _SLICE_BYTES):
                self._store(file, memoryview(record)[at : at + _SLICE_BYTES], last=False)
            self._buffer += footer

    def _drain(self, file: AtomicFile, last: bool) -> None:
        data, self._buffer = self._buffer, bytearray()
        self._store(file, data, last)

    def _store(self, file: AtomicFile, data: bytearray | memoryview, last: bool) -> None:
        file.write(self._compressor.compress(data, last) if self._compressor else data)


def _checksum(data: bytes) -> bytes:
    return _kernels.mask_crc32c(_kernels.crc32c(data)).to_bytes(4, "little")
