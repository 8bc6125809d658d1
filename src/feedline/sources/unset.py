"""What an iterator reads before it has a dataset."""

from typing import Any

from feedline.engine.cursor import Cursor
from feedline.engine.marks import Mark
from feedline.engine.plan import Plan, SpecOf, plan_node
from feedline.engine.run import Run
from feedline.errors import StateError


@plan_node
class Unset(Plan):
    op = "from_structure"

    signature: Any

    def open(self, run: Run, mark: Mark) -> Cursor:
        raise self.error()

    def ordering(self) -> dict[str, Any]:
        return {}

    def spec(self, of: SpecOf) -> Any:
        return self.signature

    def why_unsaveable(self) -> str:
        return "the iterator has no dataset yet; call its reset(dataset) or restore(path) first"

    def error(self) -> StateError:
        return StateError(self.why_unsaveable())
