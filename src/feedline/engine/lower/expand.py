"""The pass that replaces each node which runs as several others by those."""

from feedline.engine.lower.rewriting import rewrite_from_sources
from feedline.engine.plan.capabilities import Expands
from feedline.engine.plan.node import Plan
from feedline.engine.plan.traits import Trait


def expand(plan: Plan) -> Plan:
    return rewrite_from_sources(plan, Trait.EXPANDS, _expanded)


def _expanded(node: Plan) -> Plan:
    assert isinstance(node, Expands)
    return node.expanded()
