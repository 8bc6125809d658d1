"""Puts references in the place of the images that a parser has found."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from feedline import _kernels
from feedline._kernels import SpanArray
from feedline.formats.example.parse_errors import origin_of
from feedline.formats.images import references
from feedline.formats.records.tfrecord_reader import HEADER_BYTES
from feedline.formats.serialized import Records
from feedline.spec.dtypes import Array, Indices


class RecordPlaces:
    """Where a block's records lie, which their keys say."""

    def __init__(self, dataset: str, keys: list[bytes | None], records: Records) -> None:
        self._records = records
        found = np.zeros((len(keys), 3), np.int64)
        for row, key in enumerate(keys):
            path, _, offset = (key or b"").rpartition(b":")
            if path and (origin := origin_of(records, row)):
                shard = references.shard_id(dataset, os.fsdecode(path))
                found[row] = shard, origin.record, int(offset) + HEADER_BYTES
        self._shards, self._numbers, self._starts = found.T

    def with_references(self, parsed: Any) -> Any:
        """One feature of `ExampleParser.parse_columns`, with a reference for each string."""
        if isinstance(parsed, list):
            return [
                None if own is None else self._refer(own, np.full(own.size, row))
                for row, own in enumerate(parsed)
            ]
        rows = np.arange(len(self._records))
        if isinstance(parsed, tuple):
            values, splits = parsed
            return self._refer(values, np.repeat(rows, np.diff(splits))), splits
        return self._refer(parsed, np.repeat(rows, np.prod(parsed.shape[1:], dtype=int)))

    def _refer(self, images: SpanArray | Array, rows: Indices) -> Array:
        strings = images.strings if isinstance(images, SpanArray) else tuple(images.flat)
        offsets, sizes, crcs = _kernels.locate_in_records(strings, self._records, rows)
        places = references.Places(
            self._shards[rows], self._numbers[rows], self._starts[rows] + offsets, sizes, crcs
        )
        return references.encode(places).reshape(images.shape)
