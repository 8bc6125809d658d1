"""`unique`."""

import hashlib
import json
from functools import partial
from typing import Any

import numpy as np

from feedline.engine.cursors.buffered import BufferedCursor
from feedline.engine.cursors.cursor import Cursor
from feedline.engine.data.block import Block
from feedline.engine.execute.calls import call_on_each
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import Unary, node
from feedline.engine.plan.traits import Drains, Selects, Trait
from feedline.engine.state.codec import encode
from feedline.engine.state.marks import START, Deferred, Mark, recall
from feedline.spec import nest


@node(
    "Unique",
    op="unique",
    selects=Selects.BY_CONTENT,
    drains=Drains.ALWAYS,
    traits=Trait.READS_SKIPPED,
)
class Unique(Unary):
    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        return _UniqueCursor(self, context, mark)

    def ordering(self) -> dict[str, Any]:
        return {}


class _UniqueCursor(BufferedCursor):
    def __init__(self, plan: Unique, context: OpenContext, mark: Mark) -> None:
        self._label = plan.label
        self._scope = context.scope
        # Only ever appended to, so a mark needs no copy of it.
        self._order: list[int | str] = recall(mark.get("known", []))
        self._known = set(self._order)
        self._source = context.open(plan.source, mark.get("input", START))

    def close(self) -> None:
        self._source.close()

    def _fill(self, n: int) -> Block | None:
        if not (block := self._source.read(n)):
            return None
        identities, block.failures = call_on_each(
            _identity, block, self._scope, self._label, adopt=False, unpack=False
        )
        kept = []
        for at, identity in enumerate(identities):
            if identity not in self._known:
                kept.append(at)
                if identity is not None:
                    self._known.add(identity)
                    self._order.append(identity)
        return block.take(np.array(kept, np.int64)).compacted()

    def _mark_between_blocks(self) -> Mark:
        known = partial(self._order.__getitem__, slice(len(self._order)))
        return {"input": self._source.mark(), "known": Deferred(self._label, known)}


def _identity(element: Any) -> int | str:
    """An integer, or a hash of 128 bits. Saved states depend on it."""
    if isinstance(element, np.integer):
        return int(element)
    if isinstance(element, bytes | str):
        data = b"s" + (
            element if isinstance(element, bytes) else element.encode(errors="surrogatepass")
        )
    else:
        leaves = sorted(
            (repr(path), json.dumps(encode(leaf))) for path, leaf in nest.leaves_of(element)
        )
        data = json.dumps(leaves).encode()
    return hashlib.blake2b(data, digest_size=16).hexdigest()
