"""Counts the records and the damage in a target's files, on all cores."""

from __future__ import annotations

import threading
from typing import NamedTuple

from feedline.cli.render import output
from feedline.cli.targets.damage_report import DamageReport
from feedline.cli.targets.target import Part, Records, Saved, errors_of
from feedline.io.names import is_url
from feedline.runtime.background import concurrently
from feedline.runtime.cores import usable_cores

# Each remote file holds two ranges in memory.
_REMOTE_FILES_AT_ONCE = 8
_MOST_THREADS = 32
# From this many files on, the progress bar counts files, since the records' total is unknown.
_MANY_FILES = 16


class RecordCounts(NamedTuple):
    counts: list[int]  # of each file's sound records
    damage: DamageReport


def count_records(records: Records, label: str, quick: bool = False) -> RecordCounts:
    parts, stop = records.parts, threading.Event()
    by_file = len(parts) >= _MANY_FILES

    def read(part: Part) -> tuple[int, DamageReport]:
        count, damage = 0, DamageReport()
        for scan in records.scans(part, quick):
            if stop.is_set():
                break
            count += scan.passed - len(scan.errors)
            damage.add(errors_of(scan))
            advance(0 if by_file else scan.passed)
        advance(by_file)
        return count, damage

    is_remote = any(is_url(part.path) for part in parts)
    threads = _REMOTE_FILES_AT_ONCE if is_remote else min(usable_cores(), _MOST_THREADS)
    unit, total = ("files", len(parts)) if by_file else (records.unit, None)
    with output.progress(f"{label} {unit}", total) as advance:
        try:
            results = concurrently(read, parts, threads)
        finally:
            stop.set()
    counted = RecordCounts([count for count, _ in results], DamageReport())
    for _, damage in results:
        counted.damage.merge(damage)
    if isinstance(records, Saved) and not counted.damage:
        _check_total(records, counted)
    return counted


def _check_total(saved: Saved, counted: RecordCounts) -> None:
    """Compares the count with the saved total. TensorFlow's folders have none for each shard."""
    from feedline.formats.saved.shard_file import miscount

    if saved.folder.length is not None and (found := sum(counted.counts)) != saved.folder.length:
        counted.damage.add([miscount(saved.folder.path, found, saved.folder.length)])
