"""Files that appear whole or not at all."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from io import FileIO

from feedline.formats.open_file import Bytes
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
            self._file = FileIO(self._aside, "x")
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
        self._mode = stat.S_IMODE(existing.st_mode) if existing else None
        self._is_synced = False
        self._keep_mode(stat.S_IWUSR)

    def write(self, data: Bytes | bytearray) -> None:
        with memoryview(data) as view, self._naming_errors():
            file, done = self._opened(), 0
            while done < len(view):
                done += file.write(view[done:])

    def rest(self) -> None:
        """Gives up the descriptor until the next write."""
        with self._naming_errors():
            self._file.close()

    def sync(self) -> None:
        """Ends the writing, after which `commit` needs no space and little time."""
        if not self._is_synced:
            with self._naming_errors(), self._opened() as file:
                self._keep_mode(0)
                os.fsync(file.fileno())
            self._is_synced = True

    def commit(self) -> None:
        self.sync()
        os.replace(self._aside, self._path)
        sync_folder(os.path.dirname(self._path))

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._aside)

    def _opened(self) -> FileIO:
        if self._file.closed:
            # Not "a", which would start a new file if somebody had removed this one.
            self._file = FileIO(self._aside, "r+")
            self._file.seek(0, os.SEEK_END)
        return self._file

    def _keep_mode(self, more: int) -> None:
        if self._mode is not None:
            with contextlib.suppress(OSError):  # some file systems have no modes
                os.chmod(self._aside, self._mode | more)

    @contextlib.contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno:
                error.filename = self._path
            raise


class _Upload(AtomicFile):
    """Written to a temporary file, which `commit` uploads."""

    def __init__(self, url: Url) -> None:
        import tempfile  # slow to import

        self._url, self._path = url, url.text
        descriptor, self._aside = tempfile.mkstemp(prefix="feedline-")
        self._file = FileIO(descriptor, "w")

    def sync(self) -> None:
        self.rest()

    def commit(self) -> None:
        self.sync()
        self._url.upload(self._aside)
        self.discard()


def create_atomic(path: str, storage: Storage) -> AtomicFile:
    return _Upload(Url(path, storage.options)) if is_url(path) else AtomicFile(path)


@contextlib.contextmanager
def prepared(path: str, pieces: Iterable[Bytes], storage: Storage) -> Iterator[AtomicFile]:
    """A whole file that is ready to commit. It is discarded unless the block does that."""
    file = create_atomic(path, storage)
    try:
        for piece in pieces:
            file.write(piece)
        file.sync()
        yield file
    finally:
        file.discard()


def write_atomic(path: str, pieces: Iterable[Bytes], storage: Storage) -> None:
    with prepared(path, pieces, storage) as file:
        file.commit()


def sync_folder(path: str) -> None:
    with contextlib.suppress(OSError):  # some file systems cannot sync a folder
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
