"""Files that appear whole or not at all."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from io import FileIO
from typing import Self

from feedline.io.file import RANGE_BYTES
from feedline.io.names import anchored, hidden_beside, is_url
from feedline.io.storage import Storage
from feedline.io.stores.local import check_regular, sync_folder
from feedline.io.streams import Bytes, FileStream
from feedline.redaction import redact_path

_OWNER_ONLY = 0o600


class AtomicFile:
    """A file that is written under a hidden name beside `path`, and renamed by `commit`.

    It buffers nothing, so a forked child has nothing to flush into it. The end of a `with` block
    discards it, unless it was committed.
    """

    def __init__(self, path: str, through_link: bool = True, is_private: bool = False) -> None:
        if not os.path.basename(path):
            raise IsADirectoryError(f"{path!r} names a folder; add a file's name")
        self._path = os.path.realpath(path) if through_link else anchored(path)
        self._aside = hidden_beside(self._path)
        try:
            existing = os.stat(self._path)
            check_regular(path, existing)
        except FileNotFoundError:
            existing = None
        try:
            self._file = FileIO(self._aside, "x", opener=_open_privately if is_private else None)
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
        self._mode = stat.S_IMODE(existing.st_mode) if existing else None
        if is_private and self._mode is not None:
            self._mode &= _OWNER_ONLY
        self._is_synced = False
        self._keep_mode(stat.S_IWUSR)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.discard()

    def write(self, data: Bytes | bytearray) -> None:
        with memoryview(data) as view, self._naming_errors():
            file, done = self._opened(), 0
            while done < len(view):
                done += file.write(view[done:])

    def fill(self, write: Callable[[str], None]) -> None:
        """Has `write`, such as a library's function, write the whole file at its hidden path."""
        self.rest()
        mode = stat.S_IMODE(os.stat(self._aside).st_mode)
        write(self._aside)
        with contextlib.suppress(OSError):  # `write` may have put a private file in its place
            os.chmod(self._aside, mode)

    def rest(self) -> None:
        """Closes the file's descriptor until the next write."""
        with self._naming_errors():
            self._file.close()

    def sync(self) -> None:
        """Ends the writing, after which `commit` needs no space and little time."""
        if not self._is_synced:
            with self._naming_errors(), self._opened() as file:
                self._keep_mode(0)
                os.fsync(file.fileno())
            self._is_synced = True

    def commit(self, beside: str | None = None) -> None:
        """Renames the file to its path, or to `beside`, another path in the same folder."""
        self.sync()
        os.replace(self._aside, beside or self._path)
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


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, _OWNER_ONLY)


class _Upload(AtomicFile):
    """An atomic file for a URL: a temporary file, which `commit` uploads."""

    def __init__(self, path: str, storage: Storage) -> None:
        import tempfile  # slow to import

        storage.locate(path)  # so that a wrong URL fails before anything is written
        self._path, self._storage = redact_path(path), storage
        self._url = path
        descriptor, self._aside = tempfile.mkstemp(prefix="feedline-")
        self._file = FileIO(descriptor, "w")

    def sync(self) -> None:
        self.rest()

    def commit(self, beside: str | None = None) -> None:
        self.sync()
        store, own_path = self._storage.locate(beside or self._url)
        store.upload(self._aside, own_path)
        self.discard()


def create_atomic(
    path: str, storage: Storage, through_link: bool = True, is_private: bool = False
) -> AtomicFile:
    """Starts an atomic file.

    Without `through_link`, it replaces a link, not the link's target. If `is_private`, only its
    owner may read it; a store's own rules decide that for a URL.
    """
    return _Upload(path, storage) if is_url(path) else AtomicFile(path, through_link, is_private)


@contextlib.contextmanager
def prepared(
    path: str, pieces: Iterable[Bytes], storage: Storage, is_private: bool = False
) -> Iterator[AtomicFile]:
    """Writes a whole file, which is discarded unless the block commits it."""
    with create_atomic(path, storage, is_private=is_private) as file:
        for piece in pieces:
            file.write(piece)
        file.sync()
        yield file


def write_atomic(
    path: str, pieces: Iterable[Bytes], storage: Storage, is_private: bool = False
) -> None:
    with prepared(path, pieces, storage, is_private) as file:
        file.commit()


def copy_atomic(source: str, target: str, storage: Storage) -> None:
    """Copies a file, by a hard link or within a store if it can. A link at `target` is replaced."""
    (store, own_source), (other, own_target) = storage.locate(source), storage.locate(target)
    if store is other and store.copy(own_source, own_target):
        return
    with create_atomic(target, storage, through_link=False) as copy:
        with contextlib.closing(storage.open(source)) as file:
            stream = FileStream(file)
            while piece := stream.read(RANGE_BYTES):
                copy.write(piece)
            file.check()
        copy.commit()
