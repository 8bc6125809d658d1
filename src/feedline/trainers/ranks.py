"""Checking that a dataset is split between a trainer's ranks."""

import math
from typing import NamedTuple

from feedline.engine.plan.node import Plan
from feedline.engine.plan.tree import is_per_rank, nodes_of, walk
from feedline.ops.ranks.lanes import Lanes
from feedline.ops.ranks.part import Part
from feedline.ops.ranks.rank_batches import RankBatches
from feedline.ops.ranks.shard import Shard
from feedline.ops.ranks.splits import Split, splits_in
from feedline.readers.queue import QueuedFiles


class Place(NamedTuple):
    """The part of the data that a process trains on: number `rank` of `world_size` parts."""

    rank: int
    world_size: int


def require_split(plan: Plan, place: Place, what: str) -> None:
    """Raises ValueError unless the ranks would read each record once between them."""
    splits = splits_in(plan) + [
        Split(each, each.index, each.count) for each in nodes_of(plan, Part)
    ]
    for split in splits:
        if isinstance(split.node, RankBatches) and (split.rank, split.world_size) != place:
            raise ValueError(
                f"{what} has {split.node.label} with "
                f"{split.arguments_for(split.rank, split.world_size)}, but this process is rank "
                f"{place.rank} of {place.world_size}, so records would be repeated or missed. "
                f"Pass it {split.arguments_for(*place)}"
            )
    shards = [split for split in splits if isinstance(split.node, Shard | Part)]
    # Files may be split between machines, and then their records between a machine's ranks.
    is_nested = len(shards) > 1 and math.prod(s.world_size for s in shards) == place.world_size
    if not (
        place.world_size == 1
        or any((split.rank, split.world_size) == place for split in splits)
        or is_nested
        or _has_queue(plan)
    ):
        raise ValueError(
            f"{what} is not split between the {place.world_size} ranks, so they would read the "
            "same records. In place of batch(), use sharded_batch(global_batch_size, "
            f"rank={place.rank}, world_size={place.world_size})"
        )


def has_position_of_its_own(plan: Plan) -> bool:
    """Whether a rank's state may hold what the others' lack. After `sharded_batch` it does not."""
    return _has_queue(plan) or any(isinstance(node, Shard | Part | Lanes) for node in walk(plan))


def may_merge(plan: Plan) -> bool:
    """Whether the ranks' states can be joined into one, given that their pipelines are the same."""
    return is_per_rank(plan) and not _has_queue(plan)


def _has_queue(plan: Plan) -> bool:
    return any(isinstance(node, QueuedFiles) for node in walk(plan))
