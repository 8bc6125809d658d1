"""`map`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from feedline.engine.block import Block
from feedline.engine.calls import call_on_each
from feedline.engine.transform import Transform
from feedline.engine.workers import Scope


@dataclass(frozen=True, eq=False)
class Map(Transform):
    op = "map"

    function: Callable[..., Any]

    def apply(self, block: Block, scope: Scope) -> Block:
        return Block.of(*call_on_each(self.function, block, scope, self.label, adopt=True))
