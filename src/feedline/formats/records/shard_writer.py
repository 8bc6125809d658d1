"""Writing to any number of files at once, with few descriptors and bounded memory."""

import os
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass

from feedline.io.atomic import AtomicFile, create_atomic
from feedline.io.compression import Compressor
from feedline.io.storage import Storage
from feedline.io.streams import Bytes
from feedline.runtime.background import concurrently, in_background, result_of

# How much waits in memory before it is written: for each shard, and in all.
_SHARD_BYTES = 1 << 20
_MOST_BYTES = 16 << 20
# An open frame of ZSTD holds about 3 MB.
_MOST_OPEN_FRAMES = 32
# A disk commits this many syncs in about the time of one.
_SYNCS_AT_ONCE = 16
# `close` waits no longer: the garbage collector may call it on the very thread that it waits for.
_DISCARD_SECONDS = 5.0


@dataclass
class OutputShard:
    file: AtomicFile
    compressor: Compressor
    size: int = 0  # as stored


class ShardWriter:
    """Writes numbered shards. A thread compresses and stores data while the caller makes more."""

    def __init__(self, path_of: Callable[[int], str], compression: str, storage: Storage) -> None:
        self.shards: dict[int, OutputShard] = {}  # complete only after `commit`
        self._path_of = path_of
        self._compression = compression
        self._storage = storage
        self._waiting: dict[int, list[Bytes]] = {}
        self._waiting_bytes = 0
        self._writing: Future[None] | None = None

    def start(self, number: int) -> OutputShard:
        """Makes a shard that may stay empty. Call it before any `write`."""
        path = self._path_of(number)
        self._storage.make_folder(os.path.dirname(path) or ".")
        shard = OutputShard(create_atomic(path, self._storage), Compressor(self._compression))
        self.shards[number] = shard
        shard.file.rest()
        return shard

    def write(self, number: int, data: Bytes) -> None:
        """Queues `data` for a shard. It is not copied, so it must not change afterwards."""
        self._waiting.setdefault(number, []).append(data)
        self._waiting_bytes += len(data)
        if self._waiting_bytes >= min(_SHARD_BYTES * (1 + len(self._waiting)), _MOST_BYTES):
            by_shard = self._take_waiting()
            self._writing = in_background(lambda: self._store(by_shard, last=False))

    def commit(self) -> None:
        """Puts the shards at their paths. No file appears until all are on the disk."""
        by_shard = self._take_waiting()
        self._store({number: [] for number in self.shards} | by_shard, last=True)
        files = [shard.file for shard in self.shards.values()]
        concurrently(lambda file: file.sync(), files, _SYNCS_AT_ONCE)
        concurrently(lambda file: file.commit(), files, _SYNCS_AT_ONCE)

    def close(self) -> None:
        """Discards what was not committed."""
        self._waiting = {}
        if self._writing:
            wait([self._writing], _DISCARD_SECONDS)
        for shard in self.shards.values():
            shard.file.discard()

    def _take_waiting(self) -> dict[int, list[Bytes]]:
        if self._writing:
            result_of(self._writing)
        by_shard, self._waiting, self._waiting_bytes = self._waiting, {}, 0
        return by_shard

    def _store(self, by_shard: dict[int, list[Bytes]], last: bool) -> None:
        while by_shard:
            number, pieces = by_shard.popitem()
            shard = self.shards.get(number) or self.start(number)
            data = pieces[0] if len(pieces) == 1 else b"".join(pieces)
            stored = shard.compressor.compress(data, last)
            ending = shard.compressor.rest() if len(self.shards) > _MOST_OPEN_FRAMES else b""
            for piece in filter(None, (stored, ending)):
                shard.file.write(piece)
                shard.size += len(piece)
            shard.file.rest()
