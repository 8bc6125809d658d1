"""A queue of files that several workers share."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from feedline.dataset import Dataset
from feedline.engine.state.layout import verified
from feedline.engine.state.seeds import FreshSeed, new_seed
from feedline.io.names import Path, as_path, is_url
from feedline.io.storage import Storage
from feedline.readers.files import ListedFiles
from feedline.readers.queue import RAY_PREFIX, QueuedFiles, claims_done, is_on_disk, log_at
from feedline.redaction import redact
from feedline.spec.arguments import checking, flag, integer


class FileQueue:
    """Hands each file of each epoch to exactly one worker, across processes.

    The first process to open a path makes the queue there; all others must give the same arguments.

    Args:
        path: An SQLite file, on a disk with working locks. Or `"ray://<name>"`, for a named actor
            in the Ray cluster that this process is connected to.
        file_pattern: A path, URL or glob, or a list of them. Each must match.
        num_epochs: How many times each file is handed out; for ever with None.
        shuffle: Whether each epoch has its files in a random order.
        seed: The seed of that order. None draws one, which the queue keeps.
        storage_options: For fsspec, if the files are URLs.

    Raises:
        ValueError: The queue exists, with other files or settings.
    """

    def __init__(
        self,
        path: Path,
        file_pattern: Any,
        num_epochs: int | None = 1,
        shuffle: bool = False,
        seed: int | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        with checking("FileQueue"):
            address, storage = _as_address(path), Storage(storage_options)
            epochs = None if num_epochs is None else integer(num_epochs, "num_epochs", 1)
            given = None if seed is None else integer(seed, "seed")
            settings: dict[str, Any] = {"num_epochs": epochs, "seed": given}
            settings["shuffle"] = flag(shuffle, "shuffle")
            files = ListedFiles.matching(file_pattern, storage)
            settings["files"] = files.ordering()
            if is_on_disk(address):
                Storage().make_folder(os.path.dirname(address) or ".")
            drawn = {
                "identity": os.urandom(8).hex(),
                "order": new_seed() if seed is None else given,
            }
            tickets = epochs and min(epochs * len(files.paths), sys.maxsize)
            kept = log_at(address, may_create=True).settle(settings | drawn, tickets)
            _require_same(address, kept, settings)
        order = kept["order"] if shuffle else None
        self._plan = QueuedFiles(files, address, kept["identity"], order, "")

    def dataset(self, worker: str | int | None = None) -> Dataset:
        """The paths, as `bytes`, that this worker claims, each only when it is needed.

        Args:
            worker: The worker's name. Its claims are logged, and come again for any iterator of
                that name, so a restart from a state sees each record once. With None, each iterator
                is a new worker, and the iterator's states keep that worker's name.
        """
        with checking("FileQueue.dataset"):
            name = FreshSeed(None) if worker is None else _as_name(worker)
        return Dataset(replace(self._plan, worker=name))

    def release(self, worker: str | int, state: Mapping[str, Any] | None = None) -> list[str]:
        """Retires a worker that will not return. Returns the paths that go back into the queue.

        Records may then repeat, but none is lost. A worker that has found the queue empty stays
        ended. So if all workers have ended, one of a new name must take the returned files.

        Args:
            state: The last state of the worker's iterator. The files finished by then stay done.

        Raises:
            StateError: The state is damaged, or another queue's or worker's.
        """
        with checking("FileQueue.release"):
            name, plan = _as_name(worker), self._plan
        if isinstance(state, Mapping):
            state = state.get("iterator", state)  # that of a `to_torch()` dataset
        done = 0 if state is None else claims_done(verified(state), plan.identity, name)
        kept = sys.maxsize if done is None else done
        tickets = log_at(plan.address).release(plan.identity, name, kept)
        if tickets is None:
            logging.getLogger("feedline").warning(
                "%r has no claim of a worker %r, and now refuses that name", self, name
            )
        return list(map(plan.path_of, tickets or ()))

    def workers(self) -> list[str]:
        """The names of the workers that have made a claim and have not been released, sorted."""
        return log_at(self._plan.address).workers(self._plan.identity)

    def __repr__(self) -> str:
        return redact(f"<FileQueue {self._plan.address!r} of {len(self._plan.source.paths)} files>")


def _as_address(path: Any) -> str:
    address = as_path(path)
    if address in ("", RAY_PREFIX) or (is_url(address) and is_on_disk(address)):
        raise ValueError(f"path must be a file on a disk, or 'ray://<name>', not {address!r}")
    return address


def _as_name(worker: Any) -> str:
    if isinstance(worker, str) and worker:
        return worker
    try:
        return str(integer(worker, "worker"))
    except TypeError:
        raise TypeError(f"worker must be a name or a number, not {worker!r}") from None


def _require_same(address: str, kept: dict[str, Any], settings: dict[str, Any]) -> None:
    for key, value in settings.items():
        if kept[key] == value:
            continue
        if key != "files":
            change = f"{key}={kept[key]!r}, not {value!r}"
        elif kept[key]["files"] != value["files"]:
            change = f"{kept[key]['files']} files, not {value['files']}"
        else:
            has_same_names = kept[key]["names"] == value["names"]
            change = "files of other sizes" if has_same_names else "files of other names"
        raise ValueError(
            f"the queue at {address!r} was made with {change}. Give all workers the same files and "
            "settings, or give a new queue a path or name of its own"
        )
