"""Writes a bundle's index, and puts its files in place without ever mixing two checkpoints."""

import contextlib
import functools
import os
from collections.abc import Callable, Sequence

from feedline.checkpoint.table.writer import TableWriter
from feedline.checkpoint.tensors.boxes import Shape, shape_of
from feedline.checkpoint.tensors.slices import Extents, box_of
from feedline.checkpoint.versions import v2
from feedline.checkpoint.versions.listing import shards_of_index
from feedline.checkpoint.versions.messages import (
    HEADER_KEY,
    WRITTEN_VERSION,
    encode_name,
    encode_slice,
    slice_key,
)
from feedline.checkpoint.versions.v2 import INDEX, Place, data_path
from feedline.formats.proto.protobuf import delimited, fixed32_field, number_field
from feedline.formats.proto.tensor_proto import encode_shape
from feedline.io.atomic import AtomicFile, copy_atomic, create_atomic
from feedline.io.locks import locked
from feedline.io.shard_set import ShardSet
from feedline.io.storage import Storage


class Index:
    def __init__(self, is_big_endian: bool = False) -> None:
        self._is_big_endian = is_big_endian
        self._entries: dict[bytes, list[bytes]] = {}

    def add(self, name: str, code: int, shape: Shape, extents: Extents, place: Place) -> None:
        key, own_shape = encode_name(name), shape_of(box_of(extents, shape))
        if own_shape != shape:
            entry = self._entries.setdefault(key, [_describe(code, shape)])
            entry.append(delimited(7, encode_slice(extents)))
            key = slice_key(name, extents)
        self._entries[key] = [
            _describe(code, own_shape),
            number_field(3, place.shard),
            number_field(4, place.offset),
            number_field(5, place.size),
            fixed32_field(6, place.checksum),
        ]

    def add_encoded(self, key: bytes, entry: bytes) -> None:
        """Adds a whole tensor whose entry a kernel has encoded."""
        self._entries[key] = [entry]

    def write(self, file: AtomicFile, shards: int) -> None:
        header = [
            number_field(v2.SHARDS, shards),
            number_field(v2.IS_BIG_ENDIAN, self._is_big_endian),
            delimited(v2.VERSION, WRITTEN_VERSION),
        ]
        table, entries = TableWriter(file), {HEADER_KEY: header, **self._entries}
        table.add_sorted((key, b"".join(entries[key])) for key in sorted(entries))
        table.finish()
        file.sync()


def install_bundle(
    prefix: str, index: Index, shards: Sequence[Callable[[str], None]], storage: Storage
) -> None:
    """Puts a V2 checkpoint in place. Each of `shards` makes its data file appear at a given path.

    One rename cannot replace an index and its data. But a data file's name has the number of
    shards in it. So if the old index uses the new names, the new checkpoint first appears with one
    more shard, which holds nothing and need not exist. That frees the names.
    """
    count = len(shards)
    with locked(os.path.dirname(prefix)), contextlib.ExitStack() as stack:

        def prepare_index(count: int) -> AtomicFile:
            # Through a link, it would land beside another checkpoint's data.
            file = stack.enter_context(create_atomic(prefix + INDEX, storage, through_link=False))
            index.write(file, count)
            return file

        final = prepare_index(count)
        interim = None
        if shards_of_index(prefix + INDEX, storage) == count:
            interim = prepare_index(count + 1)
        for shard, place_data in enumerate(shards):
            place_data(data_path(prefix, shard, count + 1 if interim else count))
        if interim:
            interim.commit()
            for shard in range(count):
                source = data_path(prefix, shard, count + 1)
                copy_atomic(source, data_path(prefix, shard, count), storage)
        final.commit()
        with contextlib.suppress(OSError):  # no index names them, so they only take space
            named = ShardSet(f"{prefix}.data", count).paths()
            for path in sorted(set(data_files(prefix, storage)).difference(named)):
                storage.remove(path)


def remove_bundle(prefix: str, storage: Storage) -> None:
    """Removes any V2 checkpoint at `prefix`, even a broken one: it would hide a file there."""
    with locked(os.path.dirname(prefix)):
        data = data_files(prefix, storage)
        if data or shards_of_index(prefix + INDEX, storage) is not None:
            for path in prefix + INDEX, *data:
                storage.remove(path)


@functools.lru_cache(maxsize=256)
def _describe(code: int, shape: Shape) -> bytes:
    return number_field(1, code) + delimited(2, encode_shape(shape))


def data_files(prefix: str, storage: Storage) -> list[str]:
    try:
        return ShardSet(f"{prefix}.data", 0).existing(storage, any_size=True)
    except PermissionError:  # a store may allow writing but not listing
        return []
