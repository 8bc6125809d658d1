"""Joins V2 checkpoints."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from feedline.checkpoint.locate.locating import Location, is_chained
from feedline.checkpoint.tensors.stored import Listing, combine
from feedline.checkpoint.versions.listing import list_file
from feedline.checkpoint.versions.v2 import INDEX, Bundle, V2Piece
from feedline.checkpoint.write.bundle_files import Index, install_bundle, remove_bundle
from feedline.checkpoint.write.v2_writer import prefix_to_write
from feedline.checkpoint.write.writer import make_parent
from feedline.errors import DataLossError
from feedline.io.atomic import copy_atomic, write_atomic
from feedline.io.names import Path, is_url
from feedline.io.paths import each_pattern
from feedline.io.storage import Storage
from feedline.spec.arguments import flag


def merge(
    prefixes: Sequence[Path] | Path,
    prefix: Path,
    *,
    delete_inputs: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Joins the V2 checkpoints of several writers into one.

    Only the indexes are read. Each data file becomes a shard of the result: by a hard link on one
    disk, and otherwise by a copy.

    Args:
        prefixes: The checkpoints, or a glob of them.
        prefix: The result, which replaces any checkpoint there as `BundleWriter` does.
        delete_inputs: Whether to remove the others once the result stands, as TensorFlow does.
        storage_options: For fsspec, for the paths that are URLs.

    Raises:
        DataLossError: They disagree about a tensor or overlap, or a data file is missing or short.
    """
    target, storage = prefix_to_write(prefix), Storage(storage_options)
    deletes = flag(delete_inputs, "delete_inputs")
    if any(map(is_chained, patterns := each_pattern(prefixes))):
        raise ValueError("merge takes no checkpoint in an archive; unpack it first")
    location = Location.of(patterns, storage_options)
    listings, bundles = zip(*(_open(path, storage) for path in location.find()), strict=True)
    if len({bundle.is_big_endian for bundle in bundles}) > 1:
        raise DataLossError(f"cannot merge {location}: they differ in their byte order")

    index = Index(bundles[0].is_big_endian)
    pieces = [
        (tensor, piece)
        for tensor in combine(listings).values()
        for piece in tensor.pieces
        if isinstance(piece, V2Piece)
    ]
    for tensor, piece in pieces:
        piece.check_size(tensor)
    sources = {path: shard for shard, path in enumerate(sorted({p.path for _, p in pieces}))}
    for tensor, piece in pieces:
        place = piece.place._replace(shard=sources[piece.path])
        index.add(tensor.name, tensor.code, tensor.shape, piece.extents, place)

    make_parent(target, storage)
    shards = [partial(copy_atomic, source, storage=storage) for source in sources]
    install_bundle(
        target, index, shards or [partial(write_atomic, pieces=[], storage=storage)], storage
    )
    for bundle in bundles if deletes else ():
        if not _is_same(bundle.index.path, target + INDEX, storage):
            remove_bundle(bundle.index.path.removesuffix(INDEX), storage)


def _open(path: str, storage: Storage) -> tuple[Listing, Bundle]:
    listing, bundle = list_file(path, storage)
    if bundle is None:
        raise ValueError(
            f"{path!r} is no V2 checkpoint; a reader takes several V1 files as they are"
        )
    return listing, bundle


def _is_same(first: str, second: str, storage: Storage) -> bool:
    """Whether two paths name one file. In doubt the answer is yes, so that nothing is lost."""
    if not is_url(first) and not is_url(second):
        return os.path.exists(first) and os.path.samefile(first, second)
    if os.path.basename(first) != os.path.basename(second):
        return False
    return storage.status(first) is not None and storage.read(first) == storage.read(second)
