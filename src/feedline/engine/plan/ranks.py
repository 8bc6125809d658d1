"""The checks that keep several processes' copies of a pipeline in agreement."""

from feedline.engine.plan.capabilities import ChecksRanks, OutsideSource
from feedline.engine.plan.node import UNKNOWN_CARDINALITY, Plan
from feedline.engine.plan.traits import Selects, Trait
from feedline.engine.plan.tree import cardinality_of, has, is_per_rank, nodes_of, own_seed
from feedline.engine.state.seeds import Seed
from feedline.spec.arguments import checking

MAY_HANG = "it could give the ranks different numbers of steps, and a collective would hang"
OUT_OF_STEP = "the ranks would fall out of step"


def require_shared_order(plan: Plan, harm: str, other_cure: str = "", values: bool = False) -> None:
    """Raises ValueError unless every process finds the same elements in the same order.

    With `values`, a `random_map` must also draw the same in every process.
    """
    for node in nodes_of(plan, OutsideSource):
        if reason := node.why_not_shared():
            raise ValueError(reason)
    if unseeded := _unseeded_order(plan, values):
        other = ", or shuffle=False" if unseeded.op == "list_files" else ""
        raise ValueError(
            f"{unseeded.label} before it has no seed, so each process would find another order "
            f"and {harm}. Pass the same seed= to {unseeded.op} in every process{other}{other_cure}"
        )


def _unseeded_order(plan: Plan, values_count: bool) -> Plan | None:
    """A node whose drawn seed decides which element comes where."""
    waiting = [(plan, values_count)]
    while waiting:
        node, values_count = waiting.pop()
        # The datasets that a function makes are seeded alike before a shard.
        harmless = Trait.SEEDS_CHILDREN | (0 if values_count else Trait.SEEDS_VALUES)
        seed = own_seed(node)
        if type(seed) is Seed and seed.given is None and not node.traits() & harmless:
            return node
        if node.inputs():  # a source may have to look at its files for its count
            values_count |= node.cardinality(lambda _: 1) == UNKNOWN_CARDINALITY
        waiting += [(each, values_count) for each in reversed(node.inputs())]
    return None


def require_in_step(plan: Plan) -> None:
    """Raises ValueError if a node after a `sharded_batch` could put the ranks out of step.

    Nodes that select by position alone cannot: all ranks take as many steps, and have equal states.
    """
    if not is_per_rank(plan):
        return
    unchecked, waiting = [], [plan]
    while waiting:
        if is_per_rank(node := waiting.pop()) and "_is_in_step" not in vars(node):
            unchecked.append(node)
            waiting += node.inputs()
    for node in reversed(unchecked):
        if any(map(is_per_rank, node.inputs())):
            _require_in_step(node)
        vars(node)["_is_in_step"] = True


def _require_in_step(node: Plan) -> None:
    has_lanes = has(node, Trait.HAS_LANES)
    with checking(f"it cannot follow {'from_lanes' if has_lanes else 'sharded_batch'}"):
        _check(node, "inside each lane" if has_lanes else "before sharded_batch")


def _check(node: Plan, right_place: str) -> None:
    for other in node.inputs():
        if not is_per_rank(other) and cardinality_of(other) == UNKNOWN_CARDINALITY:
            require_shared_order(other, OUT_OF_STEP)
    if isinstance(node, ChecksRanks) and (reason := node.why_out_of_step()):
        raise ValueError(reason)
    if node.declared.selects is Selects.BY_CONTENT or node.traits() & Trait.SPLITS:
        raise ValueError(f"{MAY_HANG}. Put it {right_place}")
