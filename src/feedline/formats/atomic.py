"""Files that appear whole or not at all."""

import contextlib
import os
import stat

from feedline.formats.remote import Url
from feedline.formats.storage import Storage, check_regular, is_url


class AtomicFile:
    """Written under a hidden name beside `path`, and renamed to it by `commit`.

    It buffers nothing, so a forked child has nothing to flush into it.
    """

    def __init__(self, path: str) -> None:
        if not os.path.basename(path):
            raise IsADirectoryError(f"{path!r} names a folder; add a file's name")
        self._path = os.path.realpath(path)  # a link is written through, not replaced
        folder, name = os.path.split(self._path)
        self._aside = os.path.join(folder, f".{name[:48]}.{os.urandom(6).hex()}.tmp")
        try:
            existing = os.stat(self._path)
            check_regular(path, existing)
        except FileNotFoundError:
            existing = None
        try:
            self._file = open(self._aside, "xb", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
        if existing:
            with contextlib.suppress(OSError):  # some file systems have no modes
                os.chmod(self._aside, stat.S_IMODE(existing.st_mode))

    def write(self, data: bytes | bytearray) -> None:
        with memoryview(data) as view:
            done = 0
            while done < len(view):
                done += self._file.write(view[done:])

    def commit(self) -> None:
        os.fsync(self._file.fileno())
        self._file.close()
        os.replace(self._aside, self._path)
        with contextlib.suppress(OSError):  # some file systems cannot sync a folder
            folder = os.open(os.path.dirname(self._path), os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._aside)


class _Upload(AtomicFile):
    """Written to a temporary file, which `commit` uploads."""

    def __init__(self, url: Url) -> None:
        import tempfile  # slow to import

        self._url = url
        descriptor, self._aside = tempfile.mkstemp(prefix="feedline-")
        self._file = open(descriptor, "wb", buffering=0)  # noqa: SIM115

    def commit(self) -> None:
        self._file.close()
        self._url.upload(self._aside)
        self.discard()


def create_atomic(path: str, storage: Storage) -> AtomicFile:
    return _Upload(Url(path, storage.options)) if is_url(path) else AtomicFile(path)
