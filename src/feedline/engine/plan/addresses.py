"""Addresses: names for a pipeline's nodes that stay the same when a mixture gains a source."""

from collections import Counter
from collections.abc import Iterator

from feedline.engine.plan.capabilities import Mixture
from feedline.engine.plan.node import Plan
from feedline.engine.plan.tree import own_seed, walk_to_mixtures


def addressed(plan: Plan, prefix: str = "") -> Iterator[tuple[str, Plan]]:
    """The mixtures and the nodes that have seeds, each with an address like "mix/web/shuffle"."""
    counts: Counter[str] = Counter()
    for node in walk_to_mixtures(plan):
        if isinstance(node, Mixture) or own_seed(node):
            counts[node.op] += 1
            address = prefix + node.op + (str(counts[node.op]) if counts[node.op] > 1 else "")
            yield address, node
            for name, source in node.named_inputs().items() if isinstance(node, Mixture) else ():
                yield from addressed(source, f"{address}/{name}/")
