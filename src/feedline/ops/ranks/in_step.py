"""Which operators may follow a `sharded_batch`.

Those that choose by position alone: then all ranks take as many steps, and have equal states.
"""

from feedline.engine.plan.node import UNKNOWN_CARDINALITY, OneToOne, Plan, cardinality_of
from feedline.ops.combine.choose import Choose
from feedline.ops.ranks.shard import require_shared_order
from feedline.ops.select.shuffle import Shuffle
from feedline.spec.arguments import checking

_BY_POSITION = {
    *("assert_cardinality", "cache", "concatenate", "random_map", "repeat", "skip", "take"),
    *("batch", "padded_batch", "ragged_batch", "sparse_batch", "window", "zip"),
}


def require_in_step(plan: Plan) -> None:
    """Raises ValueError if an operator could put the ranks out of step."""
    if not plan.is_per_rank():
        return
    for node in plan.walk():
        if any(source.is_per_rank() for source in node.inputs()):
            with checking("it cannot follow sharded_batch"):
                _check(node)


def _check(node: Plan) -> None:
    for other in node.inputs():
        if not other.is_per_rank() and cardinality_of(other) == UNKNOWN_CARDINALITY:
            require_shared_order(other, "the ranks would fall out of step")
    if isinstance(node, OneToOne) or node.op in _BY_POSITION:
        return
    if isinstance(node, Shuffle):
        if node.seed.given is None:
            raise ValueError("without a seed, each rank would find another order. Pass seed=")
    elif isinstance(node, Choose) and not node.choices.is_per_rank():
        require_shared_order(node.choices, "the ranks would fall out of step")
    elif node.op == "scan":
        raise ValueError("each rank would have a state of its own. Put it before sharded_batch")
    else:
        cure = 'Pass sharded_batch on_error="mask", or put' if node.op == "ignore_errors" else "Put"
        raise ValueError(
            "it could give the ranks different numbers of steps, and a collective would hang. "
            f"{cure} it before sharded_batch"
        )
