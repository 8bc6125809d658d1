"""`feedline convert`."""

from __future__ import annotations

from feedline.cli.commands.destination import Order
from feedline.cli.failures import OK, Misuse
from feedline.cli.render import output
from feedline.cli.request import Request
from feedline.cli.targets.detection import detect
from feedline.cli.targets.subjects import NAMES, Checkpoint, IteratorFile, Saved


def run(request: Request, order: Order) -> int:
    subject = detect(request, expects_damage=True)
    if isinstance(subject, IteratorFile | Saved):
        raise Misuse(
            f"convert takes records or a checkpoint, and this is {NAMES[subject.kind]}. In Python, "
            "load it, and then use `save` or `write_tfrecords`"
        )
    if isinstance(subject, Checkpoint):
        from feedline.cli.commands.tensor_conversion import convert_tensors

        outcome = convert_tensors(subject, order)
    else:
        from feedline.cli.commands.record_conversion import convert_records

        outcome = convert_records(subject, request.split, order)

    paths, losses = outcome.paths, outcome.losses
    losses.warn("lost: ")
    if request.as_json:
        sizes = [version.size for version in request.storage.versions(paths)]
        files = [{"path": p, "bytes": size} for p, size in zip(paths, sizes, strict=True)]
        facts: dict[str, object] = {"kind": subject.kind, "format": outcome.format, "files": files}
        facts |= {"count": outcome.written, "unit": subject.unit, "left_out": outcome.left_out}
        output.print_json({**facts, **losses.to_json()})
        return OK
    place = repr(paths[0]) + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")
    lost = f"; lost {outcome.loss}" if losses else ""
    output.say(f"wrote {output.counted(outcome.written, subject.unit)} to {place}{lost}")
    return OK
