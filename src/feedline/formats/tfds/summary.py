"""Reads what `tfds_info` says of a folder."""

from __future__ import annotations

from feedline.errors import DataLossError
from feedline.formats.tfds.features import Node, leaves_of, named_leaves
from feedline.formats.tfds.folder import Folder
from feedline.formats.tfds.info import TfdsInfo
from feedline.formats.tfds.shards import SplitShards

_LARGEST_NAMES_FILE = 256 << 20


def summary_of(folder: Folder, tree: Node) -> TfdsInfo:
    # TFDS joins the names of nested features with "-", and writes "." for a "/" inside a name.
    files = {
        leaf.key: "-".join(name.replace("/", ".") for name in names) + ".labels.txt"
        for names, leaf in named_leaves(tree)
        if leaf.dtype.kind in "iu"
    }
    paths = {key: folder.path_of(name) for key, name in files.items()}
    are_there = folder.storage.are_files(list(paths.values()))
    return TfdsInfo(
        folder.name,
        str(folder.info.get("version", "")),
        folder.path,
        {name: SplitShards(folder, name).declared_count() for name in folder.split_names},
        tuple(leaf.key for leaf in leaves_of(tree)),
        {
            key: _read_names(folder, path)
            for (key, path), is_there in zip(paths.items(), are_there, strict=True)
            if is_there
        },
    )


def _read_names(folder: Folder, path: str) -> list[str]:
    """A file's lines, as TFDS takes them: stripped, and without the blank ones."""
    data = folder.storage.read(path, _LARGEST_NAMES_FILE)
    try:
        lines = [line.decode("utf-8-sig").strip() for line in data.splitlines()]
    except UnicodeDecodeError as error:
        raise DataLossError(f"{path!r} is not UTF-8 ({error}); save it as that.", path) from None
    if any("\0" in line for line in lines):
        raise DataLossError(f"{path!r} has zero bytes, as UTF-16 does; save it as UTF-8.", path)
    return list(filter(None, lines))
