"""The latest positions of an iteration, for a consumer that has read ahead of what it has used."""

from collections.abc import Collection
from typing import NamedTuple, TypeAlias

from feedline.engine.state.marks import Mark, advanced

# How far back a state can go. Marks may hold copies of a `scan`'s state, so few are kept.
MOST_AHEAD = 32


class Stretch(NamedTuple):
    """One block's positions.

    Attributes:
        first: How many elements came before the block. Failed positions are not elements.
        failed: The places in the block that failed, in order.
    """

    first: int
    size: int
    failed: Collection[int]
    before: Mark
    after: Mark

    @property
    def stop(self) -> int:
        return self.first + self.size - len(self.failed)


History: TypeAlias = tuple[Stretch, ...]


def extended(
    history: History, size: int, failed: Collection[int], before: Mark, after: Mark
) -> History:
    """The history with one more block, and without those that no state can go back to."""
    first = history[-1].stop if history else 0
    # A block of failures alone is in no state but the very first, so such blocks are not kept.
    if history and len(failed) == size:
        return history
    oldest = 0
    while history and history[oldest].stop < first - MOST_AHEAD:
        oldest += 1
    return (*history[oldest:], Stretch(first, size, failed, before, after))


def position_after(history: History, count: int) -> Mark:
    """The position right after the first `count` elements."""
    stretch = next(each for each in history if count <= each.stop)
    place = count - stretch.first
    for failure in stretch.failed:
        place += failure < place
    return stretch.after if place == stretch.size else advanced(stretch.before, place)
