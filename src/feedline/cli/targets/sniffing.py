"""Tells a file's kind from its contents."""

from __future__ import annotations

import re
from typing import NamedTuple

from feedline.cli.targets.target import CHECKPOINT, ITERATOR, JSONL, TFRECORD
from feedline.formats.encodings import guess_wide_encoding
from feedline.io import signatures
from feedline.io.heads import heads_of
from feedline.io.signatures import HEAD_BYTES, describe_contents, identify, is_text
from feedline.io.storage import Storage
from feedline.readers.custom.known import READERS

# The kinds that no command takes as they are.
SIGNPOST = "signpost"  # holds no tensors, but leads to a checkpoint
JSON = "json"  # JSON with no sign of an Example
FOREIGN = "foreign"  # a known format that feedline does not read
UNKNOWN = "unknown"  # unrecognised, as a file with a damaged start is
EMPTY = "empty"

_EXAMPLE = re.compile(r'^[\s\ufeff]*\{\s*"features"\s*:', re.MULTILINE)


class Sniffed(NamedTuple):
    path: str
    kind: str
    looks_like: str | None = None
    encoding: str | None = None  # of a text that is not in UTF-8


def sniff(path: str, storage: Storage) -> Sniffed:
    stored, head, is_broken = heads_of(path, storage)
    if identify(head).name == signatures.TFRECORD:
        return Sniffed(path, TFRECORD)
    if identify(stored).name == signatures.CONTAINER:
        return Sniffed(path, ITERATOR)
    if kind := _part_of_checkpoint(path, stored, storage):
        return Sniffed(path, kind)
    if (kind := identify(head).name) in READERS:
        return Sniffed(path, kind)
    if not head:
        return Sniffed(path, UNKNOWN if is_broken else EMPTY)
    encoding = None if is_text(head) else guess_wide_encoding(head)
    text = head.decode(encoding or "utf-8", "replace").lstrip("\ufeff \t\r\n")
    if _EXAMPLE.search(text) or not text:
        return Sniffed(path, JSONL, None, encoding)
    looks_like = describe_contents(head[:HEAD_BYTES]) if any(head[:HEAD_BYTES]) else None
    if looks_like and text.startswith(("{", "[")):
        return Sniffed(path, JSON, looks_like, encoding)
    return Sniffed(path, FOREIGN if looks_like else UNKNOWN, looks_like)


def _part_of_checkpoint(path: str, head: bytes, storage: Storage) -> str | None:
    from feedline.checkpoint.locate.finder import is_data_file, is_signpost
    from feedline.checkpoint.versions.listing import seems_a_checkpoint
    from feedline.checkpoint.versions.v2 import INDEX
    from feedline.checkpoint.write.bundle_files import data_files

    if is_data_file(path) or seems_a_checkpoint(path, storage):
        return CHECKPOINT
    # A broken index or safetensors file is known only by its name.
    if path.endswith(INDEX) and data_files(path.removesuffix(INDEX), storage):
        return CHECKPOINT
    if path.endswith(".safetensors") and not (head and is_text(head)):
        return CHECKPOINT
    return SIGNPOST if is_signpost(path) else None
