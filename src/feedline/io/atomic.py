"""Files that appear whole or not at all."""

import contextlib
import fcntl
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from io import FileIO
from typing import Self

from feedline.io.open_file import Bytes, FileStream, hidden_beside
from feedline.io.remote import RANGE_BYTES, Url
from feedline.io.storage import Storage, anchored, check_regular, is_url


class AtomicFile:
    """A file that is written under a hidden name beside `path`, and renamed by `commit`.

    It buffers nothing, so a forked child has nothing to flush into it. The end of a `with` block
    discards it, unless it was committed.
    """

    def __init__(self, path: str, through_link: bool = True) -> None:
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
            self._file = FileIO(self._aside, "x")
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
        self._mode = stat.S_IMODE(existing.st_mode) if existing else None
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


class _Upload(AtomicFile):
    """An atomic file for a URL: a temporary file, which `commit` uploads."""

    def __init__(self, path: str, storage: Storage) -> None:
        import tempfile  # slow to import

        self._url, self._path, self._storage = Url(path, storage.options), path, storage
        descriptor, self._aside = tempfile.mkstemp(prefix="feedline-")
        self._file = FileIO(descriptor, "w")

    def sync(self) -> None:
        self.rest()

    def commit(self, beside: str | None = None) -> None:
        self.sync()
        (Url(beside, self._storage.options) if beside else self._url).upload(self._aside)
        self.discard()


def create_atomic(path: str, storage: Storage, through_link: bool = True) -> AtomicFile:
    """Starts an atomic file. Without `through_link`, it replaces a link, not the link's target."""
    return _Upload(path, storage) if is_url(path) else AtomicFile(path, through_link)


@contextlib.contextmanager
def prepared(path: str, pieces: Iterable[Bytes], storage: Storage) -> Iterator[AtomicFile]:
    """Writes a whole file, which is discarded unless the block commits it."""
    with create_atomic(path, storage) as file:
        for piece in pieces:
            file.write(piece)
        file.sync()
        yield file


def write_atomic(path: str, pieces: Iterable[Bytes], storage: Storage) -> None:
    with prepared(path, pieces, storage) as file:
        file.commit()


def copy_atomic(source: str, target: str, storage: Storage) -> None:
    """Copies a file, by a hard link or within a store if it can. A link at `target` is replaced."""
    if is_url(source) and is_url(target):
        if Url(target, storage.options).copy_within_store(Url(source, storage.options)):
            return
    elif not is_url(source) and not is_url(target) and _link(source, target):
        return
    with create_atomic(target, storage, through_link=False) as copy:
        with contextlib.closing(storage.open(source)) as file:
            stream = FileStream(file)
            while piece := stream.read(RANGE_BYTES):
                copy.write(piece)
        copy.commit()


def _link(source: str, target: str) -> bool:
    aside = hidden_beside(target)
    try:
        try:
            os.link(os.path.realpath(source), aside)
        except OSError:  # another device, or a file system without links
            return False
        os.replace(aside, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(aside)
    sync_folder(os.path.dirname(os.path.abspath(target)))
    return True


def sync_folder(path: str) -> None:
    with contextlib.suppress(OSError):  # some file systems cannot sync a folder
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextlib.contextmanager
def locked(folder: str, wait: bool = True) -> Iterator[bool]:
    """Locks a folder, and gives whether that worked. URLs and some network disks have no locks."""
    descriptor, is_locked, pid = None, False, os.getpid()
    try:
        with contextlib.suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            is_locked = True
        yield is_locked
    finally:
        if descriptor is not None:
            if is_locked and pid == os.getpid():
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child's copy would hold it
            os.close(descriptor)
