"""`read_file`, which users call for each element."""

import errno
import os
from collections.abc import Mapping
from typing import Any

from feedline import _kernels
from feedline.faults import mark_as_machine_fault
from feedline.io.errors import FileChangedError
from feedline.io.names import as_path, is_url
from feedline.io.storage import Storage
from feedline.redaction import redact_path

# These say that one local path is wrong. The others, such as EIO and EMFILE, are the machine's.
_FAULTS_OF_A_PATH = (None, errno.EACCES, errno.EPERM, errno.ENXIO)

# The `Storage`s of the latest options, which keep their connections from one call to the next.
_recent: list[Storage] = []


def read_file(
    filename: Any, name: str | None = None, *, storage_options: Mapping[str, Any] | None = None
) -> bytes:
    """All the bytes of a file, as `tf.io.read_file` gives them. It releases the GIL.

    Inside `map`, a file that is missing, or a local one that may not be read, fails its element,
    and `ignore_errors` drops it. A failure of the disk or the store is never dropped, and the next
    `next()` tries again.

    Args:
        filename: A path or a URL, as a `str`, `bytes` or a `PathLike`. It is no pattern.
        name: Has no effect.
        storage_options: For fsspec, if `filename` is a URL.

    Raises:
        FileNotFoundError: There is no such file.
        OSError: The file cannot be read.
    """
    path = as_path(filename)
    if not is_url(path) and (data := _kernels.read_small_file(os.fsencode(path))) is not None:
        return data
    try:
        return bytes(_storage_for(storage_options).read(path))
    except OSError as error:
        if not _is_fault_of(path, error):
            mark_as_machine_fault(error)
            raise
        # A new error lacks the mark of feedline's own failures, which end an `interleave`.
        code = errno.EISDIR if isinstance(error, IsADirectoryError) else error.errno
        details = (code, os.strerror(code), redact_path(path)) if code else error.args
        raise (OSError if code else type(error))(*details) from None


def _is_fault_of(path: str, error: OSError) -> bool:
    """Whether the error concerns this file alone. A store's refusal may well concern all files."""
    if isinstance(error, FileNotFoundError | IsADirectoryError):
        return True
    is_lasting = not is_url(path) and not isinstance(error, FileChangedError)
    return is_lasting and error.errno in _FAULTS_OF_A_PATH


def _storage_for(options: Mapping[str, Any] | None) -> Storage:
    for storage in _recent.copy():
        if storage.options == ({} if options is None else options):
            return storage
    storage = Storage(options)
    _recent[:] = [storage, *_recent[:7]]
    return storage
