"""`feedline verify`."""

from __future__ import annotations

from dataclasses import dataclass, field

from feedline.cli.failures import DAMAGED, OK, is_damage
from feedline.cli.invocation import Invocation
from feedline.cli.render import output
from feedline.cli.targets.damage_report import DamageReport
from feedline.cli.targets.detection import detect
from feedline.cli.targets.record_counts import count_records
from feedline.cli.targets.tables import Table
from feedline.cli.targets.target import (
    JSONL,
    PARQUET,
    TAR,
    Checkpoint,
    IteratorFile,
    Records,
    Tfds,
    missing,
)

_UNCHECKED = {
    JSONL: "JSON has no checksums, so only each line's form was checked",
    PARQUET: "every value was decoded, but pages have checksums only if their writer added them",
    TAR: "only a tar's headers have checksums, unless it is compressed",
}


@dataclass
class _Verdict:
    kind: str | None = None  # None if damage hides the kind
    files: list[str] = field(default_factory=list)
    count: int | None = None  # of the sound records, elements or tensors
    unit: str | None = None
    notes: list[str] = field(default_factory=list)  # on what cannot be checked
    damage: DamageReport = field(default_factory=DamageReport)


def run(invocation: Invocation) -> int:
    verdict = _Verdict()
    try:
        target = detect(invocation, expects_damage=True)
        verdict.kind = target.kind
        if isinstance(target, Checkpoint):
            _check_tensors(target, verdict)
        elif isinstance(target, IteratorFile):
            verdict.files = [target.path]
            _ = target.contents
        else:
            _check_records(target, verdict)
    except Exception as error:
        if not is_damage(error):
            raise
        verdict.damage.add([error])
    if invocation.as_json:
        facts = {name: value for name, value in vars(verdict).items() if name != "damage"}
        facts["files"] = [
            {"path": path, "ok": path not in verdict.damage.by_file} for path in verdict.files
        ]
        output.print_json({"ok": not verdict.damage, **facts, **verdict.damage.to_json()})
    else:
        _print(verdict)
    if verdict.damage and not output.is_terminal():  # where the list may go unseen
        problems = output.counted(len(verdict.damage), "problems")
        output.warn(f"{problems}, first: {verdict.damage.listed[0].message}")
    return DAMAGED if verdict.damage else OK


def _check_records(records: Records, verdict: _Verdict) -> None:
    counts, verdict.damage = count_records(records, "Verifying")
    verdict.damage.add(map(missing, records.absent))
    verdict.files = [*(part.path for part in records.parts), *records.absent]
    verdict.count, verdict.unit = sum(counts), records.unit
    empty = [part.path for part, count in zip(records.parts, counts, strict=True) if not count]
    if empty := [path for path in empty if path not in verdict.damage.by_file]:
        more = f", nor in {len(empty) - 1:,} more" if len(empty) > 1 else ""
        verdict.notes.append(f"there is no record in {empty[0]!r}{more}")
    if isinstance(records, Table):
        verdict.notes += records.differences(records.parts)
    if records.kind in _UNCHECKED:
        verdict.notes.append(_UNCHECKED[records.kind])
    if isinstance(records, Tfds):
        from feedline.formats.tfds.features import read_features

        read_features(records.folder, lambda: ({}, 0))


def _check_tensors(checkpoint: Checkpoint, verdict: _Verdict) -> None:
    reader, sound = checkpoint.remains, 0
    verdict.files = reader.files()
    verdict.damage.add(reader.losses)
    with output.progress("Verifying tensors", len(reader)) as advance:
        for name in reader:
            verdict.damage.add(errors := reader.find_damage(name), name)
            sound += not errors
            advance(1)
    verdict.count, verdict.unit = sound, checkpoint.unit
    if (status := checkpoint.storage.status(checkpoint.paths[0])) and status.is_folder:
        verdict.notes.append(f"the folder stands for {verdict.files[0]!r}")
    if reader.format == "safetensors":
        verdict.notes.append("safetensors has no checksums, so only the sizes were checked")
    verdict.notes += [
        f"{name!r} is of the type {reader.stored_type(name)}, so only its size was checked"
        for name in reader
        if not reader.is_readable(name)
    ]


def _print(verdict: _Verdict) -> None:
    damage = verdict.damage
    if damage:
        which = "tensor" if verdict.unit == Checkpoint.unit else "record"
        rows = [
            [failure.path, failure.offset, getattr(failure, which), failure.message_without_place]
            for failure in damage.listed
        ]
        output.print_table(["file", "offset", which, "problem"], rows)
    for note in (*damage.remarks(), *verdict.notes):
        output.say(note)
    files = output.counted(max(len({*verdict.files, *damage.by_file}), 1), "files")
    amount = "" if verdict.count is None else output.counted(verdict.count, str(verdict.unit))
    if damage:
        rest = f"; {amount} can be read" if amount else ""
        output.say(f"damaged: {len(damage.by_file):,} of {files}{rest}")
    else:
        output.say(f"ok: {amount} in {files}" if amount else f"ok: {files}")
