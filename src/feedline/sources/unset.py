"""What an iterator reads before it has a dataset."""

from typing import Any

from feedline.engine.cursors.cursor import Cursor
from feedline.engine.plan.capabilities import OutsideSource
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import NOT_STORED, Source, SpecOf, node
from feedline.engine.state.marks import Mark
from feedline.errors import StateError


@node(NOT_STORED, op="from_structure")
class Unset(Source, OutsideSource):
    signature: Any

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        raise self.error()

    def ordering(self) -> dict[str, Any]:
        return {}

    def spec(self, of: SpecOf) -> Any:
        return self.signature

    def why_unsaveable(self) -> str:
        return "the iterator has no dataset yet; call its reset(dataset) or restore(path) first"

    def error(self) -> StateError:
        return StateError(self.why_unsaveable())
