"""The pass that moves a selection of positions before the one-to-one nodes that it follows.

The elements stay the same, and those nodes can work ahead on their threads on what is selected.
"""

from feedline.engine.lower.rewriting import rewrite_from_sources
from feedline.engine.plan.node import Plan, Unary
from feedline.engine.plan.traits import Selects, Trait


def push_selections_upstream(plan: Plan) -> Plan:
    return rewrite_from_sources(plan, Trait.MOVES_UPSTREAM, _pushed)


def _pushed(selection: Plan) -> Plan:
    assert isinstance(selection, Unary)
    before = selection.source
    if not (isinstance(before, Unary) and before.declared.selects is Selects.ONE_TO_ONE):
        return selection
    return before.rewritten(source=_pushed(selection.rewritten(source=before.source)))
