"""A save under way. It fills a run's folder that nothing names, and one rename commits it."""

from __future__ import annotations

import base64
import contextlib
import logging
import os
import re
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from feedline.formats.container import checksum_of
from feedline.formats.records.shard_writer import ShardWriter
from feedline.formats.saved.folder import current_run, read_if_there
from feedline.formats.saved.leaves import stored_code, stored_leaves
from feedline.formats.saved.manifest import (
    METADATA,
    SIDE_FILE,
    SPEC,
    Metadata,
    encode_side_file,
    shard_file,
)
from feedline.formats.saved.spec_proto import encode_spec, nest_types
from feedline.io.atomic import prepared, write_atomic
from feedline.io.locks import lock_domain, locked
from feedline.io.names import is_url
from feedline.io.storage import Storage
from feedline.io.stores.local import sync_folder
from feedline.io.streams import Bytes

# TensorFlow's runs have 20 digits at most, so only feedline's are ever swept away.
_RUN_DIGITS = 24
# A run's name starts with its writer's `lock_domain`. The other digits are random.
_DOMAIN_DIGITS = 10
_STALE_SECONDS = 24 * 3600
_OWN_RUN = re.compile(rf"\d{{{_RUN_DIGITS}}}")
_ASIDE = re.compile(rf"\.({METADATA}|{SPEC})\.[0-9a-f]+\.tmp")


class PendingSave:
    """A save that is not committed yet. Call `close` in the end, even after a commit.

    On a disk, it holds a lock on its run, which tells the other processes of its machine that the
    run is not abandoned. It commits under a lock on the folder.
    """

    def __init__(self, path: str, compression: str, storage: Storage) -> None:
        self._path = path if is_url(path) else os.path.abspath(path)
        self._compression = compression
        self._storage = storage
        storage.make_folder(self._path)
        self._domain = f"{lock_domain(self._path):0{_DOMAIN_DIGITS}}"
        self._run = f"{self._domain}{int.from_bytes(os.urandom(16))}"[:_RUN_DIGITS]
        self._run_path = run_path = os.path.join(self._path, self._run)
        self._lengths: Counter[int] = Counter()
        self._writer = ShardWriter(
            lambda number: os.path.join(run_path, shard_file(number)), compression, storage
        )
        self._pid = os.getpid()
        self._held = contextlib.ExitStack()
        with locked(self._path) as is_locked:
            if is_locked:
                self._sweep()
            storage.make_folder(run_path)
            self._held.enter_context(locked(run_path))

    def keep_private(self) -> None:
        """Lets only the owner read the elements."""
        with contextlib.suppress(OSError):  # a URL, or a file system without modes
            os.chmod(self._run_path, 0o700)

    def add(self, shard: int, records: Bytes, elements: int) -> None:
        self._lengths[shard] += elements
        self._writer.write(shard, records)

    def commit(
        self,
        spec: Any,
        text: list[int],
        may_commit: Callable[[], bool],
        cache: dict[str, Any] | None = None,
    ) -> None:
        """Makes this run the folder's dataset, if `may_commit` agrees.

        `may_commit` is called while no other save can commit.
        """
        self._writer.commit()
        message = encode_spec(spec)
        shards = sorted(self._writer.shards.items(), key=lambda item: shard_file(item[0]))
        facts = {
            "spec": base64.b64encode(message).decode(),
            "types": nest_types(spec),
            "text": text,
            "compression": self._compression,
            "shards": [[number, self._lengths[number], shard.size] for number, shard in shards],
            "contents": checksum_of([[s.size, s.compressor.checksum] for _, s in shards]),
            **({"cache": cache} if cache else {}),
        }
        side_path = os.path.join(self._run_path, SIDE_FILE)
        write_atomic(side_path, [encode_side_file(facts)], self._storage)
        sync_folder(self._path)
        codes = bytes(stored_code(leaf) for _, leaf in stored_leaves(spec))
        metadata = Metadata(self._run, codes, self._lengths.total()).encode()
        with locked(self._path):
            if may_commit():
                earlier = current_run(self._path, self._storage)
                self._switch(metadata, message, earlier)
                if earlier:
                    self._remove_run(earlier)

    def close(self) -> None:
        if self._pid != os.getpid():
            return  # the save belongs to the parent of a fork
        with self._held, contextlib.suppress(OSError):
            self._writer.close()
            if self._is_unnamed(self._run):
                self._storage.remove(self._run_path)

    def _switch(self, metadata: bytes, message: bytes, earlier: str | None) -> None:
        """Replaces the metadata and the spec, so that no spec ever lies beside another's metadata.

        That takes several steps, since no rename can move both files.
        """
        storage, spec_path = self._storage, os.path.join(self._path, SPEC)
        with (
            prepared(os.path.join(self._path, METADATA), [metadata], storage) as new_metadata,
            prepared(spec_path, [message], storage) as new_spec,
        ):
            old_message = read_if_there(spec_path, storage)
            if earlier is None or old_message == message:
                new_spec.commit()
                new_metadata.commit()
                return
            if old_message is not None:
                storage.make_folder(os.path.join(self._path, earlier))
                write_atomic(os.path.join(self._path, earlier, SPEC), [old_message], storage)
            try:
                storage.remove(spec_path)
                sync_folder(self._path)
                new_metadata.commit()
            finally:
                if current_run(self._path, storage) == self._run:
                    new_spec.commit()
                elif old_message is not None:
                    write_atomic(spec_path, [old_message], storage)

    def _is_unnamed(self, run: str) -> bool:
        """Whether the folder's metadata certainly does not name `run`."""
        current = current_run(self._path, self._storage)
        if current is None:  # damaged metadata may be mended, and then needs its run
            return run == self._run or not self._storage.status(os.path.join(self._path, METADATA))
        return run != current

    def _remove_run(self, run: str) -> None:
        path = os.path.join(self._path, run)
        with contextlib.suppress(OSError):  # the commit stands, and the next save sweeps
            names = [] if is_url(path) else os.listdir(path)
            if _OWN_RUN.fullmatch(run) or all(n == SPEC or n.endswith(".shard") for n in names):
                self._storage.remove(path)

    def _sweep(self) -> None:
        """Removes what killed saves have left, if their locks can be seen from here."""
        names = os.listdir(self._path)
        runs = [name for name in names if _OWN_RUN.fullmatch(name) and self._is_unnamed(name)]
        foreign = [run for run in runs if not run.startswith(self._domain)]
        for run in runs:
            path = os.path.join(self._path, run)
            if run in foreign:
                _warn_if_stale(path)
                continue
            with locked(path, wait=False) as is_abandoned:
                if is_abandoned:
                    self._remove_run(run)
        for name in () if foreign else filter(_ASIDE.fullmatch, names):
            self._storage.remove(os.path.join(self._path, name))


def _warn_if_stale(run_path: str) -> None:
    with contextlib.suppress(OSError):  # its writer may be removing it
        paths = [os.path.join(at, name) for at, _, names in os.walk(run_path) for name in names]
        if time.time() - max(map(os.path.getmtime, [run_path, *paths])) > _STALE_SECONDS:
            logging.getLogger("feedline").warning(
                "%r is an unfinished save from another machine, or from before a restart, and has "
                "not changed for a day. Remove it if nothing is writing there",
                run_path,
            )
