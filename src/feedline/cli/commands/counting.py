"""`feedline count`."""

from __future__ import annotations

from typing import Any

from feedline.cli.failures import DAMAGED, OK, Misuse
from feedline.cli.render import output
from feedline.cli.request import Request
from feedline.cli.targets.census import take_census
from feedline.cli.targets.detection import detect
from feedline.cli.targets.findings import Findings
from feedline.cli.targets.subjects import Checkpoint, IteratorFile, Tfds, missing


def run(request: Request, quick: bool) -> int:
    subject = detect(request, expects_damage=True)
    if isinstance(subject, IteratorFile):
        raise Misuse(
            f"{subject.path!r} is an iterator file, which holds a pipeline and no records; "
            "`feedline inspect` shows it"
        )
    details: dict[str, Any] = {}
    splits: dict[str | None, int] = {}
    if isinstance(subject, Checkpoint):
        for _, error in subject.reader.find_short_files():
            raise error
        total, findings = len(subject.reader), Findings()
    else:
        counts, findings = take_census(subject, "Counting", quick)
        findings.add(map(missing, subject.absent))
        total, pairs = sum(counts), list(zip(subject.parts, counts, strict=True))
        details["files"] = [{"path": part.path, "count": count} for part, count in pairs]
        if isinstance(subject, Tfds):
            details["splits"] = splits
            for part, count in pairs:
                splits[part.split] = splits.get(part.split, 0) + count

    findings.warn()
    if findings:
        output.warn(f"{output.counted(total, subject.unit)} can be read")
    if request.as_json:
        report = {"kind": subject.kind, "count": total, "unit": subject.unit}
        output.print_json({**report, **details, **findings.to_json()})
    elif not findings:  # or a script would take it for the whole
        if len(splits) > 1 and output.is_terminal():
            output.print_table(["split", "records"], list(splits.items()))
        output.say(str(total))
    return DAMAGED if findings else OK
