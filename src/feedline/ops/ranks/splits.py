"""How a pipeline divides its data between processes."""

from typing import NamedTuple

from feedline.engine.plan.node import Plan
from feedline.engine.plan.tree import walk
from feedline.ops.ranks.rank_batches import RankBatches
from feedline.ops.ranks.shard import Shard


class Split(NamedTuple):
    """A `sharded_batch`, a `from_lanes` or a `shard`, and which of how many parts it takes."""

    node: Plan
    rank: int
    world_size: int

    def arguments_for(self, rank: int, world_size: int) -> str:
        """The arguments that a user would pass to this operator to take that part."""
        if isinstance(self.node, Shard):
            return f"num_shards={world_size}, index={rank}"
        return f"rank={rank}, world_size={world_size}"


def splits_in(plan: Plan) -> list[Split]:
    splits = []
    for node in walk(plan):
        if isinstance(node, RankBatches):
            splits.append(Split(node, node.rank, node.world_size))
        elif isinstance(node, Shard):
            splits.append(Split(node, node.index, node.count))
    return splits
