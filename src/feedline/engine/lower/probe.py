"""The pass that readies a tree to give one element, from which a spec is found."""

from feedline.engine.lower.rewriting import map_inputs
from feedline.engine.plan.capabilities import Probeable
from feedline.engine.plan.node import Plan


def rewrite_for_probe(plan: Plan) -> Plan:
    plan = map_inputs(plan, rewrite_for_probe)
    return plan.for_probe() if isinstance(plan, Probeable) else plan
