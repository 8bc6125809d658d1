"""References to images that stay in their shards. docs/formats.md has the layout.

A reference is base64 text, since NumPy's fixed-width strings would drop zero bytes at its end.
"""

from __future__ import annotations

import base64
import binascii
import contextlib
import hashlib
import os
import posixpath
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from feedline.io.names import split_archive, split_query
from feedline.spec.dtypes import Array, Indices

# It ends in the format's version, and takes the first 18 bits of the decoded bytes.
PREFIX = b"fl1"
LENGTH = 32

_SHARD_BITS, _OFFSET_BITS, _RECORD_BITS = 46, 40, 24
_TAG = int.from_bytes(base64.b64decode(PREFIX + b"A")) >> 6
_LAYOUT = np.dtype([("shard", ">u8"), ("place", ">u8"), ("size", ">u4"), ("crc", ">u4")])


class Places(NamedTuple):
    """Where some images lie. Each field has a number for each image."""

    shards: Indices  # from `shard_id`
    records: Indices
    offsets: Indices  # in the shard
    sizes: Indices
    crcs: Indices  # the CRC32C of the image's bytes

    def take(self, indices: Indices) -> Places:
        return Places(*(numbers[indices] for numbers in self))


@lru_cache(maxsize=1024)
def shard_id(dataset: str, path: str) -> int:
    """A number for a shard that stays the same wherever its folder is moved."""
    name = posixpath.basename(split_query(split_archive(path)[0])[0])
    digest = hashlib.sha256(os.fsencode(f"{dataset}/{name}")).digest()
    return int.from_bytes(digest[:8]) >> (64 - _SHARD_BITS)


def encode(places: Places) -> Array:
    """An object array of references. An image of no bytes stays `b""`."""
    if (places.offsets >> _OFFSET_BITS).any() or (places.records >> _RECORD_BITS).any():
        raise ValueError(
            "a reference reaches only the first TiB and the first 16,777,216 records of a shard; "
            "prepare the dataset with more shards"
        )
    shards, records, offsets, sizes, crcs = (numbers.astype(np.uint64) for numbers in places)
    packed = np.empty(len(shards), _LAYOUT)
    packed["shard"] = shards | np.uint64(_TAG << _SHARD_BITS)
    packed["place"] = records << np.uint64(_OFFSET_BITS) | offsets
    packed["size"], packed["crc"] = sizes, crcs
    references = np.frombuffer(base64.b64encode(packed.tobytes()), f"S{LENGTH}").astype(object)
    references[sizes == 0] = b""
    return references


def decode(references: Sequence[bytes]) -> Places | None:
    """The places that these values name; None if any of them is no reference."""
    if set(map(len, references)) - {LENGTH}:
        return None
    with contextlib.suppress(binascii.Error):
        data = binascii.a2b_base64(b"".join(references), strict_mode=True)
        if len(data) == len(references) * _LAYOUT.itemsize:
            packed = np.frombuffer(data, _LAYOUT)
            tags, shards = np.divmod(packed["shard"], np.uint64(1 << _SHARD_BITS))
            records, offsets = np.divmod(packed["place"], np.uint64(1 << _OFFSET_BITS))
            fields = shards, records, offsets, packed["size"], packed["crc"]
            if (tags == _TAG).all():
                return Places(*(numbers.astype(np.int64) for numbers in fields))
    return None
