"""`feedline convert`."""

from __future__ import annotations

from feedline.cli.commands.destination import Order
from feedline.cli.failures import OK, Misuse
from feedline.cli.invocation import Invocation
from feedline.cli.render import output
from feedline.cli.targets.detection import detect
from feedline.cli.targets.target import NAMES, Checkpoint, IteratorFile, Saved


def run(invocation: Invocation, order: Order) -> int:
    target = detect(invocation, expects_damage=True)
    if isinstance(target, IteratorFile | Saved):
        raise Misuse(
            f"convert takes records or a checkpoint, and this is {NAMES[target.kind]}. In Python, "
            "load it, and then use `save` or `write_tfrecords`"
        )
    if isinstance(target, Checkpoint):
        from feedline.cli.commands.tensor_conversion import convert_tensors

        outcome = convert_tensors(target, order)
    else:
        from feedline.cli.commands.record_conversion import convert_records

        outcome = convert_records(target, invocation.split, order)

    paths, losses = outcome.paths, outcome.losses
    losses.warn("lost: ")
    if invocation.as_json:
        sizes = [version.size for version in invocation.storage.versions(paths)]
        files = [{"path": p, "bytes": size} for p, size in zip(paths, sizes, strict=True)]
        facts: dict[str, object] = {"kind": target.kind, "format": outcome.format, "files": files}
        facts |= {"count": outcome.written, "unit": target.unit, "left_out": outcome.left_out}
        output.print_json({**facts, **losses.to_json()})
        return OK
    place = repr(paths[0]) + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")
    lost = f"; lost {outcome.loss}" if losses else ""
    output.say(f"wrote {output.counted(outcome.written, target.unit)} to {place}{lost}")
    return OK
