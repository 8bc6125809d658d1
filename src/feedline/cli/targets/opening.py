"""Lists a target's files of records, once the target's kind is known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from feedline.cli.targets.sniffing import Sniffed
from feedline.cli.targets.target import (
    JSONL,
    PARQUET,
    SAVED,
    TAR,
    TFDS,
    TFRECORD,
    Part,
    Records,
    Saved,
    Tfds,
)
from feedline.formats.records.record_file import OpenRecords, ReadOptions
from feedline.formats.records.tfrecord_reader import TFRecordFile
from feedline.formats.tfds.folder import Folder
from feedline.formats.tfds.shards import SplitShards
from feedline.formats.tfds.splits import check_names, find_spans
from feedline.io.storage import Storage
from feedline.readers.custom.custom_file import Format, RecordsFile
from feedline.readers.custom.known import reader_of
from feedline.readers.tfds import open_shard


def open_files(kind: str, files: Sequence[Sniffed], storage: Storage, absent: list[str]) -> Records:
    """Returns a target that reads every file as `kind`, so an unrecognised one shows its damage."""

    def open_file(file: Sniffed, options: ReadOptions) -> OpenRecords:
        if kind == TFRECORD:
            return TFRecordFile(file.path, options)
        if kind == JSONL:
            from feedline.formats.example.json_lines import JsonLinesFile

            return JsonLinesFile(file.path, options, file.encoding)
        return RecordsFile(file.path, options, {}, Format(reader_of(kind), {}))

    if kind in (PARQUET, TAR):
        from feedline.cli.targets.tables import open_table

        return open_table(kind, [file.path for file in files], storage, absent)
    parts = [Part(file.path, partial(open_file, file)) for file in files]
    return Records(kind, storage, parts, absent=absent)


def open_tfds(path: str, split: str | None, storage: Storage) -> Tfds:
    folder = Folder(path, storage)
    if split is None or split == "all":
        filled = [name for name in folder.split_names if SplitShards(folder, name).find(True)]
        # Training is what most people want to see first.
        names = sorted(filled, key=lambda name: name != "train") or ["all"]
    else:
        names = [split]
    parts = []
    for name in names:
        spans = find_spans(folder, name, check_counts=True)
        if spans and not storage.are_files([spans[0][0]])[0]:
            check_names(folder, name)
        parts += [
            Part(shard, partial(open_shard, folder, shard, span), name) for shard, span in spans
        ]
    return Tfds(TFDS, storage, parts, folder)


def open_saved(path: str, storage: Storage) -> Saved:
    from feedline.formats.saved.folder import read_folder
    from feedline.formats.saved.shard_file import ShardFile

    folder = read_folder(path, storage)

    def open_saved_shard(file: str, length: int | None, options: ReadOptions) -> OpenRecords:
        return ShardFile(file, replace(options, compression=folder.compression), {}, folder, length)

    parts = [
        Part(file, partial(open_saved_shard, file, shard.length))
        for shard in folder.shards
        for file in folder.paths_of(shard)
    ]
    return Saved(SAVED, storage, parts, folder)
