"""The two files that say what a folder holds: TensorFlow's metadata, and feedline's side file."""

from __future__ import annotations

import json
import time
from typing import Any, NamedTuple

from feedline.formats.container import checksum_of
from feedline.formats.proto.protobuf import (
    by_number,
    bytes_in,
    delimited,
    number_field,
    number_in,
    varint,
)

METADATA = "snapshot.metadata"
SPEC = "dataset_spec.pb"
SIDE_FILE = "feedline.json"  # in the run's folder, so that the metadata commits it too
SIDE_VERSION = 1

_GRAPH_HASH, _RUN, _TIME, _VERSION, _DTYPES, _COUNT, _FINALIZED = 1, 2, 3, 4, 5, 6, 1000
_LAYOUT_VERSION = 2


class Unsupported(ValueError):
    """What a file describes is sound, but this feedline cannot read it."""


class Metadata(NamedTuple):
    run: str
    codes: bytes  # each leaf's DataType
    length: int | None  # None from tf.data's `snapshot`, which does not count

    def encode(self) -> bytes:
        return b"".join(
            [
                delimited(_RUN, self.run.encode()),
                number_field(_TIME, time.time_ns() // 1000),
                number_field(_VERSION, _LAYOUT_VERSION),
                delimited(_DTYPES, b"".join(map(varint, self.codes))),
                number_field(_COUNT, self.length or 0),
                number_field(_FINALIZED, 1),
            ]
        )

    @staticmethod
    def decode(data: bytes) -> Metadata:
        """Parses the metadata. Raises ValueError unless it describes a finished save."""
        fields = by_number(memoryview(data))
        run, version = str(bytes_in(fields, _RUN), "utf-8"), number_in(fields, _VERSION)
        if run in ("", ".", "..") or "/" in run or "\0" in run or "::" in run:
            raise ValueError(f"it names the run {run!r}, which is no folder beside it")
        if version != _LAYOUT_VERSION:
            raise Unsupported(f"it has version {version}, and feedline reads {_LAYOUT_VERSION}")
        if not number_in(fields, _FINALIZED):
            raise ValueError("it is not finalized, so its save did not finish")
        if (length := number_in(fields, _COUNT)) >> 63:
            raise ValueError("its number of elements is negative")
        is_snapshot = bool(bytes_in(fields, _GRAPH_HASH)) and not length
        return Metadata(run, b"".join(fields[_DTYPES]), None if is_snapshot else length)


def shard_file(number: int) -> str:
    """Returns a shard's path inside the run's folder."""
    return f"{number:08}.shard/00000000.snapshot"


def encode_side_file(facts: dict[str, Any]) -> bytes:
    facts = {"version": SIDE_VERSION, **facts}
    return json.dumps({**facts, "checksum": checksum_of(facts)}).encode() + b"\n"


def decode_side_file(data: bytes) -> dict[str, Any]:
    facts = json.loads(data)
    if not isinstance(facts, dict) or "version" not in facts:
        raise ValueError("it has no version")
    if facts["version"] != SIDE_VERSION:
        raise Unsupported(
            f"it has format version {facts['version']!r}, and this feedline reads version "
            f"{SIDE_VERSION}. Upgrade feedline"
        )
    if facts.pop("checksum", None) != checksum_of(facts):
        raise ValueError("it does not match its checksum")
    return facts
