"""Moves the `HashBucket` steps of a `map_fields` into the parser before it.

The parser then hashes each string while its record is in the cache, and needs no span for it.
"""

from feedline.engine.plan.capabilities import BucketCounts, Hashes
from feedline.engine.plan.node import NO_FIELDS, FieldPaths, Plan, Unary


def hashed_by_parser(plan: Plan, counts: BucketCounts) -> tuple[Plan, FieldPaths]:
    """A plan that gives ids in the place of some of these fields' strings, and those fields."""
    if isinstance(plan, Hashes):
        return plan.hashing(counts)
    # A node that could pass spans on never looks at the values, so it can pass ids on too.
    if isinstance(plan, Unary) and counts.keys() <= plan.input_spans(0, frozenset(counts)):
        source, hashed = hashed_by_parser(plan.source, counts)
        if hashed:
            return plan.rewritten(source=source), hashed
    return plan, NO_FIELDS
