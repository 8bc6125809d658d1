"""What every store can do, and the facts that it gives about files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from feedline.io.streams import Bytes

CONCURRENT_REQUESTS = 32

# A function that raises once nobody wants a request's result. A store calls it while it waits.
CheckStop: TypeAlias = Callable[[], None]
# A name in a folder, and whether it is a folder. In a bucket, one name can be both.
Entry: TypeAlias = tuple[str, bool]


def never_stop() -> None:
    pass


class FileVersion(NamedTuple):
    """The facts about a file that differ after it has changed."""

    size: int
    identity: int | str  # the inode, ETag, generation or blob id; empty if there is none
    modified: int = 0  # the mtime; for a URL, a hash of its times and tags
    changed: int = 0  # the ctime, which no program can set back, unlike `modified`
    encoding: str = ""  # the `Content-Encoding` that the bytes are stored with


class FileStatus(NamedTuple):
    is_folder: bool
    version: FileVersion


class Reply(NamedTuple):
    data: Bytes
    # For a file without an identity: what the reply says of it, which the caller must judge.
    version: FileVersion | None = None


FOLDER = FileStatus(True, FileVersion(0, 0))


class Store(ABC):
    """A place where files live. Its methods take paths in the store's own spelling.

    A failure is an OSError, and never looks like a missing file or an empty folder.

    Attributes:
        is_remote: Whether the files are behind URLs, and so have no descriptors.
        threads: How many requests are worth having under way at once.
        checks_versions: Whether `read` itself refuses any other version of the file, or reports it.
    """

    is_remote = False
    threads = 1
    checks_versions = False

    def own_path(self, path: str) -> str:
        """Turns a user's path or URL into the store's spelling."""
        return path

    @abstractmethod
    def status(self, path: str) -> FileStatus | None:
        """Returns the status of a file or folder, or None if there is nothing at `path`."""

    def statuses(self, paths: Sequence[str]) -> list[FileStatus | None]:
        """Does the same for many paths, in few requests. A folder may come as None."""
        return list(map(self.status, paths))

    def is_folder(self, path: str) -> bool | None:
        """Whether a listing would show a folder or a file at `path`; None if neither."""
        status = self.status(path)
        return status.is_folder if status else None

    @abstractmethod
    def entries(self, folder: str, prefix: str = "") -> list[Entry]:
        """Returns what is in a folder. A missing folder holds nothing.

        Names that do not start with `prefix` may be left out.
        """

    @abstractmethod
    def read(
        self, path: str, version: FileVersion, offset: int, size: int, check_stop: CheckStop
    ) -> Reply:
        """Fetches exactly `size` bytes from `offset`, or raises FileChangedError."""

    def keeps_identities(self, path: str) -> bool:
        """Whether a file here always has the same `FileVersion.identity`."""
        return True

    def upload(self, local_path: str, path: str) -> None:
        """Copies a local file to a remote `path`, where it appears whole or not at all."""
        raise NotImplementedError

    def copy(self, source: str, target: str) -> bool:
        """Makes a whole copy without reading the file, if the store can. Returns whether it did."""
        return False

    def unchained(self, path: str) -> tuple[str, dict[str, Any]]:
        """Returns a name without `::` that all spellings of the path share, and options for it."""
        return path, {}

    @abstractmethod
    def make_folder(self, path: str) -> None: ...

    @abstractmethod
    def remove(self, path: str) -> None:
        """Removes a file, or a folder with all in it."""
