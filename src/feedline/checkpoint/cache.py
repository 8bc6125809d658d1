"""Readers that are shared until their files change."""

import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from feedline.checkpoint.locate.locating import Location
from feedline.checkpoint.reader import TensorSliceReader
from feedline.io.names import Path
from feedline.io.storage import Storage
from feedline.io.stores.store import FileVersion


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    versions: dict[str, FileVersion] = field(default_factory=dict)
    reader: TensorSliceReader | None = None


class TensorSliceReaderCache:
    """Opens each pattern once, for any number of threads.

    Args:
        storage_options: For fsspec, for the patterns that are URLs.
    """

    def __init__(self, *, storage_options: Mapping[str, Any] | None = None) -> None:
        self._options = Storage(storage_options).options
        self._entries: dict[tuple[int, tuple[str, ...], str], _Entry] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_entries": {}}

    def get(self, pattern: Path | Sequence[Path]) -> TensorSliceReader | None:
        """The pattern's reader, which is a new one if its files changed. None if nothing matches.

        Other failures raise as they do in `TensorSliceReader`, and the next call tries again.
        """
        try:
            location = Location.of(pattern, self._options)
            # The pid is in the key since a lock that was held at a fork is never released.
            # The options are, since they hold an archive's name.
            key = os.getpid(), location.patterns, repr(location.storage.options)
            with (entry := self._entries.setdefault(key, _Entry())).lock:
                reader, entry.reader = entry.reader, None
                paths = location.find()
                # The versions come first, so that a change during the opening shows next time.
                versions = dict(zip(paths, location.storage.versions(paths), strict=True))
                if reader is None or versions != entry.versions:
                    reader = TensorSliceReader(pattern, storage_options=self._options)
                entry.reader, entry.versions = reader, versions
                return reader
        except FileNotFoundError:
            return None
