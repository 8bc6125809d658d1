"""`feedline index`."""

from __future__ import annotations

from collections.abc import Callable

from feedline.cli.failures import OK, Misuse
from feedline.cli.invocation import Invocation
from feedline.cli.render import output
from feedline.cli.targets.detection import detect
from feedline.cli.targets.target import NAMES, SAVED, TFDS, TFRECORD, Records
from feedline.formats.records.record_file import ReadOptions
from feedline.formats.records.record_index import write_index
from feedline.formats.records.tfrecord_reader import TFRecordFile


def _index_tfrecords(target: Records, on_file: Callable[[], object]) -> list[int]:
    parts = {part.path: part for part in target.parts}

    def open_file(path: str, options: ReadOptions) -> TFRecordFile:
        file = parts[path].open(options)
        assert isinstance(file, TFRecordFile)
        return file

    return write_index([part.path for part in target.parts], target.storage, open_file, on_file)


# For each kind of target that can have an index, what writes it and returns each file's count.
_INDEXERS = dict.fromkeys((TFRECORD, TFDS, SAVED), _index_tfrecords)


def run(invocation: Invocation) -> int:
    target = detect(invocation)
    if not isinstance(target, Records) or target.kind not in _INDEXERS:
        raise Misuse(f"only TFRecords have an index, and this is {NAMES[target.kind]}")
    with output.progress("Indexing files", len(target.parts)) as advance:
        counts = _INDEXERS[target.kind](target, lambda: advance(1))
    if invocation.as_json:
        pairs = zip(target.parts, counts, strict=True)
        files = [{"path": part.path, "count": count} for part, count in pairs]
        output.print_json({"kind": target.kind, "count": sum(counts), "files": files})
    else:
        records, size = output.counted(sum(counts), "records"), output.counted(len(counts), "files")
        output.say(f"indexed {records} in {size}")
    return OK
