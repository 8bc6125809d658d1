"""What follows for a whole tree of nodes from what each of them declares."""

import sys
from collections.abc import Iterator
from typing import TypeAlias, TypeVar

from feedline.engine.plan.capabilities import (
    Files,
    FixesSeeds,
    Mixture,
    OutsideSource,
    ReadsFiles,
    Salted,
    SetsOptions,
)
from feedline.engine.plan.node import INFINITE_CARDINALITY, Plan
from feedline.engine.plan.options import Options, merge_options
from feedline.engine.plan.traits import Trait
from feedline.engine.state.seeds import Seed, SeedAndEpoch

MAX_DEPTH = 400
# Opening a node nests up to `_CALLS_PER_NODE` calls. Python's default recursion limit has room for
# a chain of `_SHALLOW` nodes.
_CALLS_PER_NODE = 12
_SHALLOW = 40

_Kind = TypeVar("_Kind", bound=Plan)


# The traits of all a tree's nodes together, and the length of its longest chain.
Summary: TypeAlias = tuple[int, int]


def summary_of(plan: Plan) -> Summary:
    """The tree's `Summary`. Each node keeps its own, so a new dataset need not walk its tree."""
    if summary := plan.summary or _summarize(plan):
        return summary
    waiting = [plan]
    while waiting:
        if summary := _summarize(waiting[-1]):
            waiting.pop()
        else:
            waiting += [each for each in waiting[-1].inputs() if not each.summary]
    assert summary
    return summary


def _summarize(node: Plan) -> Summary | None:
    """Works out and stores one node's summary; None if an input has none yet."""
    traits, depth = node.traits(), 0
    inherited = ~Trait.OF_CURSORS if traits & Trait.READS_BY_INDEX else -1
    for each in node.inputs():
        if not (known := each.summary):
            return None
        traits |= known[0] & inherited
        if known[1] > depth:
            depth = known[1]
    summary = node.__dict__["summary"] = traits, depth + node.declared.is_stored
    return summary


def has(plan: Plan, traits: int) -> bool:
    """Whether any node of the tree has any of these traits."""
    return (plan.summary or summary_of(plan))[0] & traits != 0


def is_per_rank(plan: Plan) -> bool:
    """Whether the elements are one rank's part of something, because of a `sharded_batch`."""
    return (plan.summary or summary_of(plan))[0] & Trait.PER_RANK != 0


def allow_recursion(plan: Plan) -> None:
    """Makes Python's recursion limit fit the tree, or raises ValueError if it is too deep."""
    depth = (plan.summary or summary_of(plan))[1]
    if depth > MAX_DEPTH:
        raise ValueError(
            f"the pipeline is a chain of {depth} operators, over the limit of {MAX_DEPTH}. Join "
            "steps that a loop adds, for example by calling several functions in one map"
        )
    if depth > _SHALLOW:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + _CALLS_PER_NODE * depth))


def walk(plan: Plan, last: type[Plan] | None = None) -> list[Plan]:
    """Every node of the tree, inputs before the nodes that read them.

    The inputs of nodes of the type `last` are left out.
    """
    nodes, waiting = [], [plan]
    while waiting:
        nodes.append(node := waiting.pop())
        if not (last and isinstance(node, last)):
            waiting += node.inputs()
    return nodes[::-1]


def walk_to_mixtures(plan: Plan) -> list[Plan]:
    """`walk`, without the sources of mixtures, which may come and go in the course of a run."""
    return walk(plan, Mixture if has(plan, Trait.MIXES) else None)


def nodes_of(plan: Plan, kind: type[_Kind]) -> Iterator[_Kind]:
    return (node for node in walk(plan) if isinstance(node, kind))


def cardinality_of(plan: Plan) -> int:
    allow_recursion(plan)
    return _cardinality_of(plan)


def _cardinality_of(plan: Plan) -> int:
    return plan.cardinality(_cardinality_of)


def is_endless_and_not_live(plan: Plan) -> bool:
    """Whether any number of elements can be skipped, without reading them to see that they come."""
    return cardinality_of(plan) == INFINITE_CARDINALITY and not has(plan, Trait.LIVE)


def own_seed(node: Plan) -> Seed | None:
    seed = node.declared.seed and getattr(node, node.declared.seed)
    return seed if isinstance(seed, Seed) else None


def seeds_of(plan: Plan) -> list[Seed]:
    """The seeds of the tree's random operators, each once. States list them in this order."""
    if not has(plan, Trait.SEEDED):
        return []
    return list(dict.fromkeys(filter(None, map(own_seed, walk(plan)))))


def with_fixed_seeds(
    plan: Plan, draws: dict[Seed, SeedAndEpoch], in_function: bool
) -> dict[Seed, SeedAndEpoch]:
    """The draws of the tree's seeds, after its nodes have fixed some of them."""
    for node in nodes_of(plan, FixesSeeds):
        for seed, value in node.fixed_seeds(in_function).items():
            draws[seed] = draws[seed]._replace(seed=value)
    return draws


def salts_of(plan: Plan) -> list[int]:
    salted = (node for node in walk_to_mixtures(plan) if isinstance(node, Salted))
    return [salt for node in salted if (salt := node.salt()) is not None]


def files_of(plan: Plan) -> Files:
    return dict(item for node in nodes_of(plan, ReadsFiles) for item in node.files().items())


def options_of(plan: Plan) -> Options:
    return merge_options(node.options for node in nodes_of(plan, SetsOptions))


def why_unsaveable(plan: Plan) -> str | None:
    reasons = (node.why_unsaveable() for node in nodes_of(plan, OutsideSource))
    return next(filter(None, reasons), None)


def has_own_start(plan: Plan) -> bool:
    return has(plan, Trait.LIVE) and any(n.has_own_start() for n in nodes_of(plan, OutsideSource))
