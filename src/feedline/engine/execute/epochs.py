"""Warning of a pass that was left unfinished, and of a loaded state that no pass will use."""

import os
import sys
import warnings
import weakref
from collections.abc import Callable

from feedline.engine.plan.node import Plan
from feedline.engine.plan.traits import Trait
from feedline.engine.plan.tree import is_per_rank, seeds_of, walk

_PACKAGE = __file__.removesuffix(os.path.join("engine", "execute", "epochs.py"))


class Pass:
    """One epoch that a bare `iter()` began. Making one warns if ranks may be out of step."""

    def __init__(self, plan: Plan, is_finished: Callable[[], bool]) -> None:
        self._is_finished = weakref.WeakMethod(is_finished)
        self._has_finished = False
        nodes = walk(plan)
        # A pass that ends at a `take` is a peek, unless the next one ends there too.
        after_split = [node for node in nodes if is_per_rank(node) == is_per_rank(plan)]
        self._takes = {str(node.ordering()) for node in after_split if node.op == "take"}
        # A peek at any dataset that shares a seed moves the epoch on.
        shared = [*seeds_of(plan), *(node for node in nodes if node.traits() & Trait.PER_RANK)]
        earlier = [_latest[part] for part in shared if is_per_rank(plan) and part in _latest]
        if not all(each.settle() and each._takes <= self._takes for each in earlier):
            warn_of_unfinished_pass("Name the epoch with ds.iterator(epoch=k)")
        for part in shared:
            _latest[part] = self

    def settle(self) -> bool:
        """Whether the pass has finished. The answer is kept, so it outlasts the iterator."""
        if not self._has_finished and (is_finished := self._is_finished()):
            self._has_finished = is_finished()
        return self._has_finished


_latest: weakref.WeakKeyDictionary[object, Pass] = weakref.WeakKeyDictionary()


def warn_of_unfinished_pass(cure: str) -> None:
    warn_user(
        "sharded_batch or from_lanes: this starts the next epoch, but the pass before it was left "
        "unfinished. If that was a peek on this rank alone, the ranks are now out of step, and "
        f"will repeat and miss records. {cure}, both for a peek and for training."
    )


def warn_of_discarded_state(saved_epoch: int, epoch: int) -> None:
    warn_user(
        f"set_epoch({epoch}) discards the state that was loaded, which resumes epoch "
        f"{saved_epoch}. To resume, start the loop at epoch {saved_epoch}."
    )


def warn_user(message: str) -> None:
    """Warns at the line of the first caller outside feedline."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
