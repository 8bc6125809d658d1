"""`cache(path)`: a saved dataset whose side file says what it was made from."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
import logging
import os
import tempfile
import weakref
from collections.abc import Hashable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from feedline.engine.data.block import Block
from feedline.engine.execute.specs import NoElementError
from feedline.engine.plan.capabilities import Files, FixesSeeds
from feedline.engine.plan.context import FilesOpened, OpenContext
from feedline.engine.plan.node import node
from feedline.engine.plan.tree import cardinality_of, files_of, nodes_of, seeds_of
from feedline.engine.state.seeds import FreshSeed, Seed, derive_key
from feedline.errors import DataLossError, add_label
from feedline.formats.container import checksum_of
from feedline.formats.records.record_table import has_position_index, index_positions
from feedline.formats.saved.folder import SavedFolder, read_folder
from feedline.formats.saved.manifest import METADATA
from feedline.formats.saved.pending_save import PendingSave
from feedline.io.locks import in_turn
from feedline.io.names import full_name, is_url
from feedline.io.signatures import PLAIN
from feedline.io.storage import Storage
from feedline.ops.cache.cache import Cache, Contents, Filling
from feedline.readers.saved import SavedShard, elements_of
from feedline.redaction import has_secrets
from feedline.sinks.progress import progress_bar
from feedline.sinks.saver import Saver

_LOCK_FILE = ".filling.lock"


@node("FolderCache")
class FolderCache(Cache, FixesSeeds):
    path: str
    storage: Storage
    pipeline: str  # the input's digest

    def __post_init__(self) -> None:
        if any(isinstance(seed, FreshSeed) for seed in seeds_of(self.source)):
            raise ValueError(
                "each unnamed worker of a FileQueue gets other files, so they cannot share a "
                "cache. Give each worker a name, and a path of its own"
            )

    def find(self, context: OpenContext, warns: bool = True) -> Contents | None:
        if not (folder := self.folder()) or not (facts := folder.cache):
            return None
        if reason := self.why_stale(folder):
            if self.fills and warns:
                self._warn(f", and a whole pass will replace it: {reason}")
            return None
        context.report(FilesOpened(dict.fromkeys(facts["opened"], Storage())))
        return Contents(elements_of(folder), facts["seeds"], folder.identity, self._cure)

    def new_filling(self, seeds: list[int]) -> Filling:
        return _FolderFilling(self.logical, seeds)

    def store_key(self) -> Hashable:
        return self.path, self.pipeline, self.version

    def why_not_indexed(self) -> str | None:
        if any(each.path == self.path for each in nodes_of(self.source, FolderCache)):
            return self._shared_path
        return super().why_not_indexed()

    def filled(self, context: OpenContext) -> Contents | None:
        if context.status.files.share((self.op, self.path), self.store_key) != self.store_key():
            raise ValueError(f"{self.label}: {self._shared_path}")
        if not (contents := self.find(context, warns=False)):
            with self._turn_to_write(context):
                if not (contents := self.find(context, warns=False)):
                    total = cardinality_of(self.source)
                    label = f"filling {self.path}"
                    with progress_bar(label, total if total >= 0 else None, True) as count:
                        contents = self.fill(context, count)
        if contents and isinstance(shard := contents.plan, SavedShard):
            paths, width = shard.paths, shard.records_per_position()
            # Without an index, as in a read-only folder, each machine finds the offsets itself.
            with contextlib.suppress(OSError, ValueError, DataLossError):
                if not has_position_index(paths, self.storage, width):
                    with self._turn_to_write(context):
                        index_positions(paths, self.storage, width)
        return contents

    def _turn_to_write(self, context: OpenContext) -> AbstractContextManager[None]:
        """Waits for other processes that write here. For a URL, only this machine's are known."""
        if is_url(self.path):
            name = f"feedline-{os.getuid()}-{checksum_of(full_name(self.path))}.lock"
            lock = os.path.join(tempfile.gettempdir(), name)
        else:
            self.storage.make_folder(self.path)
            lock = os.path.join(self.path, _LOCK_FILE)
        log = logging.getLogger("feedline").warning
        on_wait = partial(log, "%s: waiting for another process to fill %r", self.label, self.path)
        return in_turn(lock, on_wait, context.scope.check)

    def fixed_seeds(self, in_function: bool) -> dict[Seed, int]:
        """The seeds that the folder was filled with. With others, no later process could use it."""
        if not (seeds := self.unseeded()):
            return {}
        if in_function:  # where a state holds no draws, so they must not depend on what is there
            key = checksum_of(os.path.basename(self.path.rstrip("/")))
            return {seed: derive_key(key, at) >> 16 for at, seed in enumerate(seeds)}
        if (folder := self.folder()) and folder.cache and not self.why_stale(folder):
            return dict(zip(seeds, folder.cache["seeds"], strict=False))
        return {}

    def keeps_other_order(self) -> bool:
        self._warn(
            " by this iterator, which drew another seed. Seed the random operators before it"
        )
        return True

    def folder(self) -> SavedFolder | None:
        if not self.storage.status(os.path.join(self.path, METADATA)):
            return None
        try:
            folder = read_folder(self.path, self.storage)
        except DataLossError as error:
            add_label(error, self._cure)
            raise
        if folder.cache is None:
            raise FileExistsError(
                f"{self.label}: {self.path!r} holds a saved dataset, which a cache never replaces. "
                "Read it with Dataset.load, or give the cache another path"
            )
        return folder

    def origin(self) -> dict[str, Any]:
        """What the cache would be made from now, as far as is known without reading the input."""
        stamps = list(_stamps(files_of(self.logical.source)).items())
        files = hashlib.sha256(json.dumps(stamps).encode()).hexdigest()
        return {"pipeline": self.pipeline, "version": self.version, "files": files}

    def why_stale(self, folder: SavedFolder) -> str | None:
        then, now = folder.cache or {}, self.origin()
        if then["version"] != now["version"]:
            return f"it has version={then['version']!r}, not {now['version']!r}"
        if then["pipeline"] != now["pipeline"]:
            return "another pipeline made it"
        if then["files"] != now["files"]:
            return "it was made from other files, or they have changed"
        for path, stamp in _stamps(dict.fromkeys(then["opened"], Storage())).items():
            if stamp != then["opened"][path]:
                return f"{path!r} has changed"
        return folder.find_changed_shard()

    @property
    def _shared_path(self) -> str:
        return f"two caches of different inputs use {self.path!r}. Give each a path of its own"

    @property
    def _cure(self) -> str:
        return f"{self.label} (remove {self.path!r} to have it filled again)"

    def _warn(self, why: str) -> None:
        logging.getLogger("feedline").warning("%s: %r is not used%s", self.label, self.path, why)


class _FolderFilling(Filling):
    def __init__(self, plan: FolderCache, seeds: list[int]) -> None:
        self._plan = plan
        # Before the files are read, so that a change meanwhile counts.
        self._opened: dict[str, Any] = {}
        self._facts = {**plan.origin(), "seeds": seeds, "opened": self._opened}
        self._saver: Saver | None = None

    def watching(self, context: OpenContext) -> OpenContext:
        known, opened = files_of(self._plan.source), self._opened

        def note(event: FilesOpened) -> None:
            # Credentials stay out of the side file, so a file that needs them cannot be checked.
            new = {
                path: storage
                for path, storage in event.files.items()
                if path not in known
                and full_name(path) not in opened
                and not (is_url(path) and (storage.options or "?" in path or has_secrets(path)))
            }
            for path, stamp in _stamps(new).items():
                opened.setdefault(path, stamp)
            context.report(event)

        return context.listening(FilesOpened, note)

    def add(self, block: Block) -> None:
        self._started().add(block)

    def commit(self) -> None:
        def may_commit() -> bool:
            """False if another process has filled the folder meanwhile, and may be reading it."""
            folder = self._plan.folder()
            return not folder or self._plan.why_stale(folder) is not None

        with contextlib.suppress(NoElementError):  # then there is nothing to keep
            self._started().commit(may_commit, self._facts)

    def close(self) -> None:
        if self._saver:
            self._close_pending()

    def _started(self) -> Saver:
        """The saver, which is made on first use since many cursors are opened and never read."""
        if self._saver is None:
            plan = self._plan
            saver = Saver(
                plan.source, plan.label, lambda: PendingSave(plan.path, PLAIN, plan.storage)
            )
            self._close_pending = weakref.finalize(self, saver.pending.close)  # also runs at exit
            self._saver = saver
        return self._saver


def _stamps(files: Files) -> dict[str, list[int] | None]:
    """For each file's full name, something that differs once it has changed."""
    stamps: dict[str, list[int] | None] = {}
    for _, group in itertools.groupby(files, lambda path: files[path].options):
        paths = list(group)
        for path, status in zip(paths, files[paths[0]].statuses(paths), strict=True):
            stamps[full_name(path)] = status and [status.version.size, status.version.modified]
    return stamps
