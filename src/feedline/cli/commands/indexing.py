"""`feedline index`."""

from __future__ import annotations

from collections.abc import Callable

from feedline.cli.failures import OK, Misuse
from feedline.cli.invocation import Invocation
from feedline.cli.render import output
from feedline.cli.targets.detection import detect
from feedline.cli.targets.target import (
    ARRAY_RECORD,
    NAMES,
    PARQUET,
    SAVED,
    TAR,
    TFDS,
    TFRECORD,
    Records,
    Tfds,
)
from feedline.formats.records.record_index import write_index
from feedline.readers.custom.files import files_in


def _index_tfrecords(target: Records, on_file: Callable[[], object]) -> list[int]:
    parts = {part.path: part for part in target.parts}
    paths = [part.path for part in target.parts]
    return write_index(paths, target.storage, lambda path, how: parts[path].open(how), on_file)


def _index_tars(target: Records, on_file: Callable[[], object]) -> list[int]:
    return files_in(TAR, [part.path for part in target.parts], target.storage).write_index(on_file)


# For each kind of target that can have an index, what writes it and returns each file's count.
_INDEXERS = dict.fromkeys((TFRECORD, TFDS, SAVED), _index_tfrecords) | {TAR: _index_tars}


def run(invocation: Invocation) -> int:
    target = detect(invocation)
    format = target.folder.file_format if isinstance(target, Tfds) else target.kind
    if format in (PARQUET, ARRAY_RECORD):
        raise Misuse(f"{NAMES[format]} hold their own counts and offsets, and need no index")
    if not isinstance(target, Records) or target.kind not in _INDEXERS:
        raise Misuse(f"only TFRecords and tars have an index, and this is {NAMES[target.kind]}")
    with output.progress("Indexing files", len(target.parts)) as advance:
        counts = _INDEXERS[target.kind](target, lambda: advance(1))
    if invocation.as_json:
        pairs = zip(target.parts, counts, strict=True)
        files = [{"path": part.path, "count": count} for part, count in pairs]
        output.print_json({"kind": target.kind, "count": sum(counts), "files": files})
    else:
        records, size = (
            output.counted(sum(counts), "samples" if format == TAR else "records"),
            output.counted(len(counts), "files"),
        )
        output.say(f"indexed {records} in {size}")
    return OK
