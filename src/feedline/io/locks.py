"""Locks between processes, which the system releases when their holder is killed."""

import contextlib
import fcntl
import itertools
import os
import socket
import time
from collections.abc import Callable, Iterator

from feedline import _kernels

_POLL_SECONDS = 0.05


@contextlib.contextmanager
def locked(folder: str, wait: bool = True) -> Iterator[bool]:
    """Locks a folder, and gives whether that worked.

    URLs and some network disks have no locks. On NFS, Lustre and FUSE, it works but holds only for
    the processes that have the same `lock_domain`.
    """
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


@contextlib.contextmanager
def in_turn(
    path: str, on_wait: Callable[[], object], check_stop: Callable[[], None]
) -> Iterator[None]:
    """Waits for the lock on a file, which it makes. Where a disk has no locks, it does not wait.

    The file is opened for writing, with which NFS locks it for all machines.
    """
    descriptor, pid = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), os.getpid()
    try:
        for tries in itertools.count():
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if not tries:
                    on_wait()
                check_stop()
                time.sleep(_POLL_SECONDS)
                continue
            except OSError:
                pass
            break
        yield
    finally:
        with contextlib.suppress(OSError):
            if pid == os.getpid():
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child's copy would hold it
        os.close(descriptor)


def lock_domain(folder: str) -> int:
    """Returns a 32-bit number that is equal for processes that see each other's locks on `folder`.

    They run on one machine, since one start of it, and reach the folder through one mount.
    """
    facts = [socket.gethostname()]
    with contextlib.suppress(OSError):
        facts.append(str(os.stat(folder).st_dev))
        with open("/proc/sys/kernel/random/boot_id") as file:
            facts.append(file.read())
    return _kernels.crc32c(repr(facts).encode())
