"""V2's tensors that are stored whole, with shortcuts that read the small ones of numbers."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from feedline import _kernels
from feedline.checkpoint.tensors.scattered import clusters
from feedline.checkpoint.tensors.stored import SMALL_BYTES, StoredTensor, WholeTensors
from feedline.formats.proto.data_types import CODES, dtype_for
from feedline.io.file import File
from feedline.runtime.background import concurrently
from feedline.spec.dtypes import Array

if TYPE_CHECKING:
    from feedline.checkpoint.versions.v2 import Bundle

# A description is a DataType, a shape, a shard, an offset, a size and a checksum.
_SHARD, _SIZE = 2, 4
_NUMBER_CODES = {code for name, code in CODES.items() if name != "string"}


class _Cluster(NamedTuple):
    file: File
    start: int
    size: int
    names: tuple[str, ...]


class V2WholeTensors(WholeTensors):
    def __init__(self, bundle: Bundle, descriptions: dict[str, tuple[Any, ...]]) -> None:
        super().__init__(descriptions)
        self._bundle = bundle
        self._index_path = os.fsencode(bundle.index.path)
        self._reads_by_path = not (bundle.index.is_remote or bundle.is_big_endian)
        self._data_paths: dict[int, bytes] = {}
        self._stamp = b""  # what `stat` said of the index when it was last found unchanged

    def tensor(self, name: str) -> StoredTensor:
        return self._bundle.whole_tensor(name, *self.descriptions[name])

    def read_small(self, name: str) -> Array | None:
        bundle, description = self._bundle, self.descriptions[name]
        if description[_SIZE] >= SMALL_BYTES or not self._reads_by_path:
            return None
        shard, dtype = description[_SHARD], dtype_for(description[0])
        if not (path := self._data_paths.get(shard)):
            path = self._data_paths[shard] = os.fsencode(bundle.path_of(shard))
        if not (found := _kernels.read_small_tensor(path, description, dtype, self._index_path)):
            return None
        array, stamp = found
        if stamp != self._stamp:  # `has_changed` would take longer than the read did
            if bundle.index.has_changed():
                return None
            self._stamp = stamp
        return array

    def load_small(self) -> dict[str, Array]:
        index = self._bundle.index
        if self._bundle.is_big_endian or not (groups := self._clusters()):
            return {}
        arrays: dict[str, Array] = {}
        for found in concurrently(self._load, groups, index.threads if index.is_remote else 1):
            arrays |= found
        return {} if index.has_changed() else arrays

    def _clusters(self) -> list[_Cluster]:
        by_shard: dict[int, list[tuple[int, int, str]]] = {}
        for name, (code, _, shard, offset, size, _) in self.descriptions.items():
            if size < SMALL_BYTES and code in _NUMBER_CODES:
                by_shard.setdefault(shard, []).append((offset, size, name))
        index, found = self._bundle.index, []
        files = concurrently(
            self._bundle.find_file, list(by_shard), index.threads if index.is_remote else 1
        )
        for file, listed in zip(files, by_shard.values(), strict=True):
            if not file or not (rows := sorted(r for r in listed if r[0] + r[1] <= file.size)):
                continue
            starts, sizes, names = zip(*rows, strict=True)
            for part in clusters(file, np.array(starts), np.array(sizes)):
                start, last = starts[part.start], part.stop - 1
                found.append(_Cluster(file, start, starts[last] + sizes[last] - start, names[part]))
        return found

    def _load(self, cluster: _Cluster) -> dict[str, Array]:
        try:
            data = cluster.file.read(cluster.start, cluster.size)
        except (ValueError, FileNotFoundError):
            return {}
        arrays = {}
        for name in cluster.names:
            description = self.descriptions[name]
            dtype = dtype_for(description[0])
            array = _kernels.cut_small_tensor(data, cluster.start, description, dtype)
            if array is not None:
                arrays[name] = array
        return arrays
