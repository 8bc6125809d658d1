"""`feedline count`."""

from __future__ import annotations

from typing import Any

from feedline.cli.failures import DAMAGED, OK, Misuse
from feedline.cli.invocation import Invocation
from feedline.cli.render import output
from feedline.cli.targets.damage_report import DamageReport
from feedline.cli.targets.detection import detect
from feedline.cli.targets.record_counts import count_records
from feedline.cli.targets.target import Checkpoint, IteratorFile, Tfds, missing


def run(invocation: Invocation, quick: bool) -> int:
    target = detect(invocation, expects_damage=True)
    if isinstance(target, IteratorFile):
        raise Misuse(
            f"{target.path!r} is an iterator file, which holds a pipeline and no records; "
            "`feedline inspect` shows it"
        )
    details: dict[str, Any] = {}
    splits: dict[str | None, int] = {}
    if isinstance(target, Checkpoint):
        for _, error in target.reader.find_short_files():
            raise error
        total, damage = len(target.reader), DamageReport()
    else:
        counts, damage = count_records(target, "Counting", quick)
        damage.add(map(missing, target.absent))
        total, pairs = sum(counts), list(zip(target.parts, counts, strict=True))
        details["files"] = [{"path": part.path, "count": count} for part, count in pairs]
        if isinstance(target, Tfds):
            details["splits"] = splits
            for part, count in pairs:
                splits[part.split] = splits.get(part.split, 0) + count

    damage.warn()
    if damage:
        output.warn(f"{output.counted(total, target.unit)} can be read")
    if invocation.as_json:
        report = {"kind": target.kind, "count": total, "unit": target.unit}
        output.print_json({**report, **details, **damage.to_json()})
    elif not damage:  # a script would take a partial count for the whole
        if len(splits) > 1 and output.is_terminal():
            output.print_table(["split", "records"], list(splits.items()))
        output.say(str(total))
    return DAMAGED if damage else OK
