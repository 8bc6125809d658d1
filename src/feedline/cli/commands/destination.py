"""Where `convert` writes, and what it must not harm there."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from feedline.cli.failures import Misuse
from feedline.cli.targets.damage_report import DamageReport
from feedline.io.names import is_url
from feedline.io.storage import Storage, threads_for
from feedline.runtime.background import concurrently


class Order(NamedTuple):
    """The arguments of `convert` that are about the result."""

    path: str
    format: str | None
    compression: str | None
    shards: int | None
    skip_damaged: bool
    resync: bool
    skip_unsupported: bool
    force: bool


class Outcome(NamedTuple):
    format: str
    paths: list[str]
    written: int
    losses: DamageReport
    loss: str  # the losses in a few words
    left_out: Sequence[str] = ()  # the tensors that the format cannot hold


def check_name(path: str, storage: Storage) -> None:
    if path in ("", "-"):
        raise Misuse(f"{path!r} is no path; convert writes only files")
    if path.endswith("/") or ((status := storage.status(path)) and status.is_folder):
        raise Misuse(f"{path!r} is a folder; add a name, as in {os.path.join(path, 'name')!r}")


def check_free(
    targets: Sequence[str], sources: Iterable[str], force: bool, storage: Storage
) -> list[str]:
    """Raises if a path in `targets` may not be overwritten. Returns the paths that are free."""

    def is_taken(path: str) -> bool:
        return storage.status(path) is not None or os.path.islink(path)

    verdicts = dict(
        zip(targets, concurrently(is_taken, targets, threads_for(targets)), strict=True)
    )
    if taken := [path for path in targets if verdicts[path]]:
        own = {identity for path in sources for identity in _identities(path, storage)}
        for path in taken:
            if not own.isdisjoint(_identities(path, storage)):
                raise Misuse(f"{path!r} belongs to the source; write under another name")
        if not force:
            more = f", as do {len(taken) - 1:,} more" if len(taken) > 1 else ""
            raise Misuse(f"{taken[0]!r} exists{more}; pass --force to overwrite")
    return [path for path in targets if not verdicts[path]]


@contextlib.contextmanager
def undone_on_failure(path: str, fresh: Sequence[str], storage: Storage) -> Iterator[None]:
    """Removes the `fresh` files, and the folders that the block has made on the way to `path`."""
    folders = []
    folder = "" if is_url(path) else os.path.dirname(path)
    while folder and not os.path.lexists(folder):
        folders.append(folder)
        folder = os.path.dirname(folder)
    try:
        yield
    except BaseException:
        with contextlib.suppress(OSError):
            for file in fresh:
                storage.remove(file)
        for folder in folders:
            with contextlib.suppress(OSError):
                os.rmdir(folder)
        raise


def _identities(path: str, storage: Storage) -> Iterator[Hashable]:
    """Yields keys that all names of a file share. A file in an archive has the archive's too."""
    if is_url(path) and "::" in path:
        yield from _identities(path.partition("::")[2], storage)
        return
    store, own_path = storage.locate(path)
    path = store.unchained(own_path)[0]
    try:
        status = os.stat(path)
    except OSError:
        yield path
    else:
        yield status.st_dev, status.st_ino
