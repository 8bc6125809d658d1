"""The pass that lets a parser leave strings in their records, if only native steps read them.

It goes from each `map_fields` towards the sources, for as long as the nodes only pass columns on.
"""

import itertools

from feedline.engine.lower.rewriting import map_inputs
from feedline.engine.plan.capabilities import LeavesSpans
from feedline.engine.plan.node import NO_FIELDS, FieldPaths, Plan
from feedline.engine.plan.traits import Trait
from feedline.engine.plan.tree import has


def leave_spans(plan: Plan, wanted: FieldPaths = NO_FIELDS) -> Plan:
    if not (wanted or has(plan, Trait.READS_SPANS)):
        return plan
    numbers = itertools.count()
    changed = map_inputs(
        plan, lambda each: leave_spans(each, plan.input_spans(next(numbers), wanted))
    )
    return changed.leaving_spans(wanted) if wanted and isinstance(changed, LeavesSpans) else changed
