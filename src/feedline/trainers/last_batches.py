"""What becomes of the records that do not fill a last global batch, which evaluations count."""

from feedline.engine.execute.transform import OneToOne
from feedline.engine.plan.context import Status
from feedline.engine.plan.node import Plan
from feedline.engine.plan.tree import cardinality_of
from feedline.ops.ranks.lanes import Lanes
from feedline.ops.ranks.rank_batches import RankBatches


def last_split(plan: Plan) -> RankBatches | None:
    """The `sharded_batch` or `from_lanes` whose last batch is the pipeline's last, if any is."""
    while isinstance(plan, OneToOne) or plan.op in ("assert_cardinality", "random_map"):
        plan = plan.inputs()[0]
    return plan if isinstance(plan, RankBatches) else None


def drops_records(split: RankBatches, status: Status) -> bool:
    if isinstance(split, Lanes):
        return split.dropped_rows() > 0
    return not split.pads and _remainder(split, status) > 0


def real_rows_at_end(split: RankBatches, status: Status) -> int | None:
    """How many rows of the last global batch come before the padding; 0 if there is no padding.

    Returns None if padding also lies between real rows, as it does when an early lane is short.
    """
    if not split.pads:
        return 0
    if not isinstance(split, Lanes):
        return _remainder(split, status)
    lengths, rows = split.lengths or (), split.rows_per_step
    steps, remainder = divmod(sum(lengths), split.size)
    # These would be the lengths if all the padding followed the last real row.
    filled = [steps * rows + min(rows, max(0, remainder - at * rows)) for at in range(len(lengths))]
    return remainder if list(lengths) == filled else None


def _remainder(split: RankBatches, status: Status) -> int:
    """How many records a `sharded_batch` has for a last global batch that they do not fill."""
    count = cardinality_of(split.inputs()[0])
    return count % split.size if count >= 0 else status.remainder
