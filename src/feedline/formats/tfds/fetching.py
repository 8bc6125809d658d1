"""Reads the images that references name, from the shards of some TFDS folders."""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from feedline import _kernels
from feedline._kernels import ByteStrings
from feedline.errors import DataLossError
from feedline.formats.images.references import Places, shard_id
from feedline.formats.tfds.folder import Folder, versions_under
from feedline.formats.tfds.shards import SplitShards
from feedline.io.errors import FileChangedError, as_own_failure, own_failure
from feedline.io.file import File
from feedline.io.names import is_url
from feedline.io.storage import Storage, threads_for
from feedline.redaction import redact_path
from feedline.runtime.background import concurrently

# A larger size is compared with the file's before any memory is taken for it.
_TRUSTED_BYTES = 16 << 20


class ImageStore:
    """The shards that the folders' metadata names. No other file is ever opened.

    Threads share a store.
    """

    def __init__(self, directories: Sequence[str], storage: Storage) -> None:
        self._directories, self._storage = directories, storage
        # Datasets of one name and version have shards of one id. The checksum tells them apart.
        by_id: defaultdict[int, dict[str, None]] = defaultdict(dict)
        for directory in directories:
            for folder in _folders_under(directory, storage):
                for path in _shards_in(folder):
                    by_id[shard_id(folder.full_name, path)][path] = None
        self._ids = np.array(sorted(by_id), np.int64)
        self._candidates = [list(by_id[number]) for number in self._ids.tolist()]
        firsts = [paths[0] for paths in self._candidates]
        self._encoded_paths = [os.fsencode(redact_path(path)) for path in firsts]
        self._is_remote = np.array(list(map(is_url, firsts)), bool)
        self._threads = threads_for(directories)
        self._files: dict[str, File] = {}

    def read(self, places: Places) -> tuple[ByteStrings, dict[int, str]]:
        """The images, and what is wrong with each that does not have its checksum.

        Raises OSError if a shard is in none of the folders, or cannot be read.
        """
        order = np.lexsort((places.offsets, places.shards))  # so that each file is opened once
        shards, records, offsets, sizes, crcs = places = places.take(order)
        files = np.searchsorted(self._ids, shards)
        if files[-1] == len(self._ids) or (self._ids[files] != shards).any():
            raise self._unknown_shard()
        for_kernel = np.where(self._is_remote[files] | (sizes > _TRUSTED_BYTES), 0, sizes)
        images, missed = _kernels.gather_summed(
            self._encoded_paths, files, records, offsets, for_kernel, crcs
        )
        ranks, damage = np.arange(len(order)), {}
        if missed:
            found = concurrently(
                lambda at: self._read_one(self._candidates[files[at]], places, at),
                missed,
                self._threads,
            )
            parts = [images]
            for at, outcome in zip(missed, found, strict=True):
                if isinstance(outcome, str):
                    damage[int(order[at])] = outcome
                else:
                    ranks[at] = len(images) + len(parts) - 1
                    parts.append(outcome)
            images = ByteStrings.join(parts)
        chosen = np.empty_like(ranks)
        chosen[order] = ranks
        return images.take(chosen), damage

    def _read_one(self, paths: list[str], places: Places, at: int) -> ByteStrings | str:
        """One image, from the first of these files that has it; or else what is wrong."""
        _, record, offset, size, crc = (numbers.item(at) for numbers in places)
        absent: FileNotFoundError | None = None
        for path in paths:
            try:
                data = self._fetch(path, offset, size)
            except FileNotFoundError as error:
                absent = error
                continue
            if len(data) == size and _kernels.crc32c(data) == crc:
                shown = os.fsencode(redact_path(path))
                return ByteStrings.of_records((data,), shown, np.array([record]))
        if absent:
            raise absent
        problem = "does not have its checksum" if len(data) == size else "is past the file's end"
        return (
            f"the image of {size} bytes at byte {offset} {problem}. The shard is damaged, or has "
            "changed since the reference was made. Restore it, or make the references again"
        )

    def _fetch(self, path: str, offset: int, size: int) -> bytes:
        """The bytes as the file has them now; none if it is too short."""
        with contextlib.suppress(FileChangedError):
            if (file := self._files.get(path)) and offset + size <= file.size:
                return bytes(file.fetch(offset, size))
        with as_own_failure():
            file = self._files[path] = self._storage.file(path)
            return bytes(file.fetch(offset, size)) if offset + size <= file.size else b""

    def _unknown_shard(self) -> OSError:
        shown = ", ".join(repr(redact_path(each)) for each in self._directories[:8])
        return own_failure(
            FileNotFoundError(
                f"Fetch: a reference names a shard of a dataset that is not in {shown}"
                f"{' and more' * (len(self._directories) > 8)}. Give Fetch the folder of every "
                "dataset that load_tfds read, in the same version"
            )
        )


def _folders_under(directory: str, storage: Storage) -> Iterator[Folder]:
    paths = versions_under(directory, storage)
    # Among several, one that `load_tfds` cannot read has given no references.
    skipped = (ValueError, DataLossError) if len(paths) > 1 else ()
    for path in paths:
        with contextlib.suppress(*skipped):
            yield Folder(path, storage)


def _shards_in(folder: Folder) -> list[str]:
    paths = []
    for name in folder.split_names:
        with contextlib.suppress(DataLossError):  # `load_tfds` cannot read that split either
            paths += [shard.path for shard in SplitShards(folder, name).find(check_counts=False)]
    return paths
