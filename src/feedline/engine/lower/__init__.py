"""Lowering: from the tree that the user built to the tree that runs.

Every decision about two operators is made here, by passes that are pure functions. A lowered node
reads and writes the marks of the nodes that it replaces, so states do not notice.
"""

from collections.abc import Callable

from feedline.engine.lower.annotate import annotate
from feedline.engine.lower.expand import expand
from feedline.engine.lower.fuse import fuse
from feedline.engine.lower.probe import rewrite_for_probe
from feedline.engine.lower.selections import push_selections_upstream
from feedline.engine.lower.spans import leave_spans
from feedline.engine.plan.node import Plan
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.traits import Trait
from feedline.engine.plan.tree import allow_recursion, has

# These passes only change the speed. Tests leave them out, and must find the same outputs.
OPTIMIZATIONS: list[Callable[[Plan], Plan]] = [push_selections_upstream, fuse, leave_spans]

_REWRITABLE = Trait.EXPANDS | Trait.TAKES_PURPOSE | Trait.MOVES_UPSTREAM | Trait.FUSES


def lower(plan: Plan, purpose: Purpose) -> Plan:
    """The tree to open for `purpose`. It shares the nodes that need no change with `plan`."""
    allow_recursion(plan)
    if not (purpose.is_probe or has(plan, _REWRITABLE)):
        return plan  # at once, since an `interleave` lowers each of its children
    plan = expand(plan)
    if purpose.is_probe:
        plan = rewrite_for_probe(plan)
    plan = annotate(plan, purpose)
    for optimize in OPTIMIZATIONS:
        plan = optimize(plan)
    return plan
