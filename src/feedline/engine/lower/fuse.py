"""The pass that lets each node take on a faster form, now that it can see its input."""

from feedline.engine.lower.rewriting import rewrite_from_sources
from feedline.engine.plan.capabilities import Fuses
from feedline.engine.plan.node import Plan
from feedline.engine.plan.traits import Trait


def fuse(plan: Plan) -> Plan:
    return rewrite_from_sources(plan, Trait.FUSES, _fused)


def _fused(node: Plan) -> Plan:
    assert isinstance(node, Fuses)
    return node.fused()
