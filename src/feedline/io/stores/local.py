"""Files on this machine's disks and mounts."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from feedline.io.errors import FileChangedError, folder_error, own_failure
from feedline.io.names import hidden_beside
from feedline.io.stores.store import CheckStop, Entry, FileStatus, FileVersion, Reply, Store

# These file systems may number a file anew whenever the kernel has forgotten it.
_UNSTABLE_INODES = ("fuse", "cifs", "smb", "vfat", "exfat", "msdos", "9p", "vboxsf")
_NOTHING_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def version_of(status: os.stat_result) -> FileVersion:
    return FileVersion(status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)


def check_regular(path: str, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise folder_error(path)
    if not stat.S_ISREG(status.st_mode):
        raise OSError(f"{path!r} is a pipe or a device, not a regular file; save it to one first")


def open_descriptor(path: str) -> int:
    try:
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # opening a pipe would block
    except OSError as error:
        raise own_failure(error) from None


def read_through(
    path: str,
    kernel: Callable[Concatenate[int, _Arguments], _Result],
    *arguments: _Arguments.args,
    **options: _Arguments.kwargs,
) -> _Result:
    """Calls a kernel with a descriptor of the file, and names the file in its errors."""
    descriptor = open_descriptor(path)
    try:
        return kernel(descriptor, *arguments, **options)
    except OSError as error:
        error.filename = path
        raise
    finally:
        os.close(descriptor)


class LocalStore(Store):
    def status(self, path: str) -> FileStatus | None:
        try:
            found = os.stat(path)
        except ValueError:  # the path has a NUL in it
            return None
        except OSError as error:
            if error.errno in _NOTHING_THERE:
                return None
            raise own_failure(error) from None
        return FileStatus(stat.S_ISDIR(found.st_mode), version_of(found))

    def is_folder(self, path: str) -> bool | None:
        try:
            if (is_folder := super().is_folder(path)) is not None:
                return is_folder
        except PermissionError:
            if not _is_lost_and_found(path):
                raise
        # A dangling link counts as a file, to fail when it is opened and not go missing unnoticed.
        return False if os.path.islink(path) else None

    def entries(self, folder: str, prefix: str = "") -> list[Entry]:
        def is_folder(entry: os.DirEntry[str]) -> bool:
            return bool(self.is_folder(entry.path)) if entry.is_symlink() else entry.is_dir()

        try:
            with os.scandir(folder or ".") as found:
                return [
                    (each.name, is_folder(each)) for each in found if each.name.startswith(prefix)
                ]
        except OSError as error:
            if error.errno in _NOTHING_THERE or _is_lost_and_found(folder):
                return []
            problem = f"cannot list the folder ({error.strerror}), so files could go missing"
            raise own_failure(OSError(error.errno, problem, error.filename or folder)) from None

    def read(
        self, path: str, version: FileVersion, offset: int, size: int, check_stop: CheckStop
    ) -> Reply:
        with open(open_descriptor(path), "rb") as file:
            file.seek(offset)
            if len(data := file.read(size)) < size:
                raise FileChangedError(f"it now ends before byte {offset + size}")
        return Reply(data)

    def keeps_identities(self, path: str) -> bool:
        with contextlib.suppress(OSError), open("/proc/self/mountinfo", "rb") as mounts:
            device = os.stat(path).st_dev
            number = b"%d:%d" % (os.major(device), os.minor(device))
            for fields in map(bytes.split, mounts):
                if fields[2] == number:
                    kind = os.fsdecode(fields[fields.index(b"-") + 1])
                    return not kind.startswith(_UNSTABLE_INODES)
        return True

    def copy(self, source: str, target: str) -> bool:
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

    def make_folder(self, path: str) -> None:
        try:
            os.makedirs(path, exist_ok=True)
        except FileExistsError:
            raise NotADirectoryError(f"{path!r} is a file, where a folder is needed") from None

    def remove(self, path: str) -> None:
        import shutil  # slow to import

        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        else:
            os.unlink(path)


def sync_folder(path: str) -> None:
    with contextlib.suppress(OSError):  # some file systems cannot sync a folder
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _is_lost_and_found(path: str) -> bool:
    """Whether the path is in the folder that a disk keeps for repairs, which only root may read."""
    return "lost+found" in path.split("/")


LOCAL = LocalStore()
