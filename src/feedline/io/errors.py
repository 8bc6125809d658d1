"""The failures of I/O. None of them is an element, so `ignore_errors` never drops one."""

import contextlib
import errno
import os
from collections.abc import Iterator
from typing import TypeVar

from feedline.redaction import redact, redact_path

_OWN = "_is_feedlines_own"

_Error = TypeVar("_Error", bound=Exception)


class NoFilesError(FileNotFoundError, ValueError):
    """A pattern matches nothing, which is both a missing file and a wrong argument."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class FileChangedError(OSError):
    """A file is no longer the one that was first seen. A store raises it with just the cause."""


def own_failure(error: _Error) -> _Error:
    """Marks a failure as feedline's own. The mark holds even through a user's function."""
    setattr(error, _OWN, True)
    return error


def is_own_failure(error: Exception) -> bool:
    return hasattr(error, _OWN)


@contextlib.contextmanager
def as_own_failure() -> Iterator[None]:
    try:
        yield
    except (OSError, ImportError) as error:
        own_failure(error)
        raise


def missing_file(path: str) -> OSError:
    return own_failure(
        FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), redact_path(path))
    )


def replaced() -> FileChangedError:
    return FileChangedError("another file has taken its place")


def changed_file(path: str, cause: object) -> OSError:
    message = (
        f"{path!r} changed while it was being read: {cause}. A new iterator reads it as it is "
        "now. If it has its old contents again, give that iterator this one's state_dict()"
    )
    return own_failure(FileChangedError(redact(message)))


def folder_error(path: str) -> OSError:
    shown = redact_path(path)
    everything = os.path.join(shown, "*")
    return IsADirectoryError(f"{shown!r} is a folder; name its files, as in {everything!r}")
