"""`from_string_handle`: drawing from a live iterator of this process."""

import os
import weakref
from typing import Any

from feedline.engine.cursors.cursor import Cursor, ReadingCursor
from feedline.engine.data.block import Block
from feedline.engine.execute.iteration import Iteration
from feedline.engine.execute.specs import known_spec
from feedline.engine.plan.capabilities import OutsideSource, Probeable
from feedline.engine.plan.context import OpenContext
from feedline.engine.plan.node import NOT_STORED, Plan, Source, node, set_by_lowering
from feedline.engine.plan.traits import Trait
from feedline.engine.state.marks import START, Mark
from feedline.spec.arguments import checking
from feedline.spec.compare import require_fit

_lenders: weakref.WeakValueDictionary[str, Iteration] = weakref.WeakValueDictionary()


def lend(iteration: Iteration) -> str:
    handle = f"feedline-iterator-{os.urandom(12).hex()}"
    _lenders[handle] = iteration
    return handle


def withdraw(handle: str) -> None:
    _lenders.pop(handle, None)


@node(NOT_STORED, op="from_string_handle", traits=Trait.LIVE | Trait.READS_SKIPPED)
class Borrowed(Source, OutsideSource, Probeable):
    """The elements of another iterator, taken one at a time since others may draw from it too."""

    handle: str
    may_draw: bool = set_by_lowering(default=True)

    @staticmethod
    def of(handle: Any, spec: Any, name: str | None) -> "Borrowed":
        if not isinstance(handle, str | bytes):
            raise TypeError(f"the handle must be what string_handle() returned, not {handle!r}")
        plan = Borrowed(os.fsdecode(handle), name=name)
        if (actual := known_spec(plan.lender().plan)) is not None:
            with checking("element_spec does not fit the iterator"):
                require_fit(spec, actual)
        return plan

    def lender(self) -> Iteration:
        if (iteration := _lenders.get(self.handle)) is None:
            raise ValueError(
                f"no live iterator has the handle {self.handle!r}. A handle works only in its own "
                "process, and only while something else refers to the iterator"
            )
        return iteration

    def open(self, context: OpenContext, mark: Mark) -> Cursor:
        if not self.may_draw:
            raise ValueError(
                f"finding the element spec would take elements from the iterator of {self.label}; "
                "declare it with output_signature= on the function after it"
            )
        return _BorrowingCursor(self, context)

    def for_probe(self) -> Plan:
        return self.rewritten(may_draw=False)

    def ordering(self) -> dict[str, Any]:
        return {}

    def why_unsaveable(self) -> str:
        return (
            f"{self.label} draws from another iterator, which it cannot move back. Save that "
            "iterator's state instead"
        )


class _BorrowingCursor(ReadingCursor):
    def __init__(self, plan: Borrowed, context: OpenContext) -> None:
        self._plan = plan
        self._context = context
        self._ended = False

    def read(self, n: int) -> Block | None:
        self._context.scope.check()
        if self._ended:
            return None
        with checking(self._plan.label):
            lender = self._plan.lender()
            self._context.status.unsaveable = self._plan.why_unsaveable()
            block = lender.pull()
        self._ended = block is None
        return block

    def mark(self) -> Mark:
        return START

    def close(self) -> None:
        pass
