"""The pass that tells nodes what the nodes after them need: see `Purpose`."""

from feedline.engine.lower.rewriting import map_inputs
from feedline.engine.plan.capabilities import TakesPurpose
from feedline.engine.plan.node import Plan
from feedline.engine.plan.purpose import Purpose
from feedline.engine.plan.traits import Trait
from feedline.engine.plan.tree import has


def annotate(plan: Plan, purpose: Purpose) -> Plan:
    if not has(plan, Trait.TAKES_PURPOSE):
        return plan
    inner = plan.input_purpose(purpose)
    if plan.traits() & Trait.CALLS_USER:
        # A user's function may share state with a generator before it, so the two take turns.
        inner = inner._replace(awaited=1)
    plan = map_inputs(plan, lambda each: annotate(each, inner))
    if isinstance(plan, TakesPurpose) and plan.traits() & Trait.TAKES_PURPOSE:
        return plan.for_purpose(purpose)
    return plan
