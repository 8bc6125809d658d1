"""Rectangular parts of a tensor: where they meet, and what they leave uncovered."""

import array
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from feedline.spec.dtypes import Indices

Shape: TypeAlias = tuple[int, ...]
# A scalar's box is (), so test with `is None`. Only a box that is read may have steps, all above 0.
Box: TypeAlias = tuple[range, ...]

# The same limit as in src/kernels/checkpoint_index.cpp, which says why.
_MOST_VALUES = 2**58


def is_too_large(shape: Shape) -> bool:
    return math.prod(filter(None, shape)) > _MOST_VALUES


def whole(shape: Shape) -> Box:
    return tuple(map(range, shape))


def shape_of(box: Box) -> Shape:
    return tuple(map(len, box))


def volume(box: Box) -> int:
    return math.prod(map(len, box))


def overlap(first: Box, second: Box) -> Box | None:
    """Returns what lies in both. If both have steps, one must be a part of the other."""
    if first == second:
        return first if all(first) else None
    common = tuple(
        a[_between(a, b)] if a.step >= b.step else b[_between(b, a)]
        for a, b in zip(first, second, strict=True)
    )
    return common if all(common) else None


def _between(axis: range, bounds: range) -> slice:
    """Returns the index of what `axis` has from the start of `bounds` to their stop."""
    first, end = ((axis.start - bound) // axis.step for bound in (bounds.start, bounds.stop))
    return slice(max(0, -first), max(0, -end))


def index_of(part: Box, within: Box) -> tuple[Any, ...]:
    """Returns the index of `part` in an array that holds `within`. It always gives a view."""
    return (*(slice(a.start, a.stop, a.step) for a in _places_of(part, within)), ...)


def _places_of(part: Box, within: Box) -> Box:
    places = []
    for a, b in zip(part, within, strict=True):
        start, step = (a.start - b.start) // b.step, max(1, a.step // b.step)
        places.append(range(start, start + len(a) * step, step))
    return tuple(places)


def runs_of(box: Box, most: int) -> list[tuple[int, Box]]:
    """Cuts a box in row-major order into boxes of up to `most` values, each with its offset."""
    if volume(box) <= most:
        return [(0, box)]
    axis = next(axis for axis in range(len(box)) if volume(box[axis + 1 :]) <= most)
    step = most // volume(box[axis + 1 :])
    runs, place = [], 0
    for outer in itertools.product(*box[:axis]):
        for at in range(0, len(box[axis]), step):
            run = (*(range(i, i + 1) for i in outer), box[axis][at : at + step], *box[axis + 1 :])
            runs.append((place, run))
            place += volume(run)
    return runs


def without_small_gaps(part: Box, within: Box, most: int) -> Box:
    """Widens `part` over the gaps between values that lie at most so far apart in `within`."""
    for at, axis in enumerate(part):
        if len(axis) > 1 and axis.step * volume(within[at + 1 :]) <= most:
            return (*part[:at], range(axis.start, axis[-1] + 1), *within[at + 1 :])
    return part


def run_length(part: Box, within: Box) -> int:
    """Returns how many values of `part` lie side by side in an array that holds `within`."""
    length = 1
    for inner, outer in zip(part[::-1], within[::-1], strict=True):
        if inner.step == 1:
            length *= len(inner)
        if inner != outer:
            break
    return length


def run_starts(part: Box, within: Box) -> Indices:
    """Returns where each such run of values starts in that array, once it is flat."""
    starts, length, stride = np.zeros(1, np.int64), run_length(part, within), 1
    for axis, size in zip(_places_of(part, within)[::-1], shape_of(within)[::-1], strict=True):
        if stride < length:  # one run takes in this axis
            starts += axis.start * stride
        else:
            offsets = np.arange(axis.start, axis.stop, axis.step) * stride
            starts = np.add.outer(offsets, starts).ravel()
        stride *= size
    return starts


def holes(box: Box, tiles: Sequence[Box]) -> Iterator[Box]:
    """What the tiles, which do not overlap, leave of the box."""
    # Counted from the box's start, and in its steps, nothing has a step.
    commons = (overlap(tile, box) for tile in tiles)
    waiting = [(whole(shape_of(box)), [_places_of(c, box) for c in commons if c is not None])]
    while waiting:
        region, near = waiting.pop()
        inside = [common for tile in near if (common := overlap(tile, region)) is not None]
        if not inside:
            yield tuple(a[b.start : b.stop] for a, b in zip(box, region, strict=True))
        elif sum(map(volume, inside)) < volume(region):
            around = _without(region, inside[len(inside) // 2])
            waiting += [(part, inside) for part in reversed(around)]


def _without(box: Box, part: Box) -> list[Box]:
    return [
        (*part[:axis], side, *box[axis + 1 :])
        for axis, (outer, inner) in enumerate(zip(box, part, strict=True))
        for side in (range(outer.start, inner.start), range(inner.stop, outer.stop))
        if side
    ]


class Tiling:
    """The boxes of one tensor, which may be many thousands."""

    def __init__(self) -> None:
        self._count = 0
        self._edges: list[tuple[array.array[int], array.array[int]]] = []
        self._hull: Box | None = None

    def add(self, box: Box) -> None:
        self._count += 1
        self._edges = self._edges or [(array.array("q"), array.array("q")) for _ in box]
        for axis, (starts, stops) in zip(box, self._edges, strict=True):
            starts.append(axis.start)
            stops.append(axis.stop if axis else 0)  # an empty one touches nothing
        if self._hull:
            axes = zip(box, self._hull, strict=True)
            box = tuple(range(min(a.start, b.start), max(a.stop, b.stop)) for a, b in axes)
        self._hull = box

    def touching(self, box: Box) -> list[int]:
        """Returns the numbers of the boxes that overlap `box`, or lie between its steps."""
        if self._hull is None or overlap(box, self._hull) is None:
            return []
        touches = np.ones(self._count, bool)
        for axis, (starts, stops) in zip(box, self._edges, strict=True):
            touches &= np.frombuffer(starts, np.int64) < axis.stop
            touches &= np.frombuffer(stops, np.int64) > axis.start
        found: list[int] = np.flatnonzero(touches).tolist()
        return found
