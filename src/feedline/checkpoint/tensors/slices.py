"""Slices of a tensor: as text, as NumPy indices, and as checkpoints store them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from feedline.checkpoint.tensors.boxes import Box, Shape, shape_of, whole
from feedline.spec.arguments import integer

# A start and a length for each axis, or None for all of it. The files tell None from (0, size).
Extents: TypeAlias = tuple[tuple[int, int] | None, ...]

_EXTENT = re.compile(r"\s*(?:-|([0-9]+)\s*,\s*0*([1-9][0-9]*))\s*")
_ENDLESS = 2**63 - 1
_MOST_AXES = 64


@dataclass(frozen=True)
class TensorSlice:
    """A rectangular part of a tensor. Make one with `parse`.

    Attributes:
        extents: A `(start, length)` for each axis, or None for the whole axis.
    """

    extents: Extents

    def __post_init__(self) -> None:
        try:
            extents = tuple(None if pair is None else _checked(*pair) for pair in self.extents)
        except TypeError:
            raise TypeError(
                f"extents are pairs of a start and a length, not {self.extents!r}; "
                "TensorSlice.parse takes text and NumPy indices"
            ) from None
        object.__setattr__(self, "extents", extents)

    @classmethod
    def parse(cls, slice: Any, shape: Iterable[int] | None = None) -> TensorSlice:
        """Makes a slice from text such as `"0,2:-"`, or a NumPy index such as `np.s_[0:2, :]`.

        Args:
            slice: In text, `:` parts the axes, and each is `start,length` or `-` for all of it.
            shape: The tensor's shape, to check bounds. An index needs it if it leaves out axes, or
                has a bound such as `2:` or `-1`.
        """
        if shape is not None:
            return cls(resolve(slice, as_shape(shape))[0])
        return cls(_bounded(_extents_of(slice, None), slice))

    def __str__(self) -> str:
        return as_text(self.extents)

    def __repr__(self) -> str:
        if any(pair and not pair[1] for pair in self.extents):  # which text cannot say
            return f"TensorSlice({self.extents})"
        return f"TensorSlice.parse({str(self)!r})"

    @property
    def index(self) -> tuple[slice, ...]:
        """The same as a NumPy index: `array[part.index]`."""
        return tuple(slice(pair[0], sum(pair)) if pair else slice(None) for pair in self.extents)

    def shape(self, full_shape: Iterable[int] | None = None) -> Shape:
        """The slice's shape. Only a slice with a whole axis needs the tensor's `full_shape`."""
        if full_shape is not None:
            return resolve(self, as_shape(full_shape))[1]
        if None in self.extents:
            raise ValueError(
                f"the slice {str(self)!r} has a whole axis, so pass the tensor's shape"
            )
        return tuple(pair[1] for pair in self.extents if pair)

    def intersection(self, other: Any) -> TensorSlice | None:
        """What lies in both slices, or None if nothing does."""
        if not self.extents:
            return TensorSlice.parse(other)
        theirs = _extents_of(other, [None] * len(self.extents))
        common: list[tuple[int, int] | None] = []
        for pairs in zip(self.extents, theirs, strict=True):
            bounds = [pair for pair in pairs if pair]
            start = max((pair[0] for pair in bounds), default=0)
            stop = min(map(sum, bounds), default=_ENDLESS)
            if stop <= start:
                return None
            common.append((start, stop - start) if bounds else None)
        return TensorSlice(_bounded(tuple(common), other))

    __and__ = intersection


def as_shape(shape: Any) -> Shape:
    if isinstance(shape, int | np.integer):
        shape = [shape]
    if not isinstance(shape, Iterable) or isinstance(shape, str | bytes):
        raise TypeError(f"a shape must be a sequence of sizes, not {shape!r}")
    sizes = tuple(integer(size, "each size of a shape", 0) for size in shape)
    if len(sizes) > _MOST_AXES:
        raise ValueError(f"a shape has at most {_MOST_AXES} axes, not {len(sizes)}")
    return sizes


def as_text(extents: Extents) -> str:
    return ":".join(f"{pair[0]},{pair[1]}" if pair else "-" for pair in extents)


def describe(box: Box, shape: Shape) -> str:
    if any(axis.step > 1 and len(axis) > 1 for axis in box):  # which text cannot say
        spelled = (f"{a.start}:{a[-1] + 1}" + f":{a.step}" * (a.step > 1) for a in box)
        return f"[{', '.join(spelled)}]"
    axes = zip(box, shape, strict=True)
    return repr(as_text(tuple(None if len(a) == size else (a.start, len(a)) for a, size in axes)))


def box_of(extents: Extents, shape: Shape) -> Box:
    if not any(extents):
        return whole(shape)
    axes = zip(extents, shape, strict=True)
    return tuple(range(pair[0], pair[0] + pair[1]) if pair else range(size) for pair, size in axes)


def resolve(spelling: Any, shape: Shape) -> tuple[Extents, Shape]:
    """Checks a slice in any spelling, and returns its extents and the shape of its array.

    An integer index drops its axis from that shape.
    """
    if spelling is None:
        return (None,) * len(shape), shape
    extents = _extents_of(spelling, shape)
    for axis, (pair, size) in enumerate(zip(extents, shape, strict=True)):
        if pair and (pair[0] < 0 or sum(pair) > size):
            raise ValueError(
                f"the slice {as_text(extents)!r} is out of bounds for the shape {shape}: axis "
                f"{axis} has the size {size}"
            )
    sizes = shape_of(box_of(extents, shape))
    if isinstance(spelling, str | bytes | TensorSlice):
        return extents, sizes
    parts = zip(_parts_of(spelling, len(shape)), sizes, strict=True)
    return extents, tuple(size for part, size in parts if isinstance(part, slice))


class Selection(NamedTuple):
    """What a read takes of a tensor."""

    box: Box
    shape: Shape  # of the result, in which an integer index drops its axis
    backwards: tuple[int, ...] = ()  # the axes of `box` that the result has in reverse


def select(spelling: Any, shape: Shape) -> Selection:
    """Checks a slice to read. Unlike one that is stored, it may have steps."""
    is_index = not (spelling is None or isinstance(spelling, str | bytes | TensorSlice))
    parts = _parts_of(spelling, len(shape)) if is_index else []
    stepped = {
        axis: _stepped(part, axis, shape) for axis, part in enumerate(parts) if _has_step(part)
    }
    if stepped:
        spelling = tuple(slice(None) if at in stepped else part for at, part in enumerate(parts))
    extents, sizes = resolve(spelling, shape)
    if not stepped:
        return Selection(box_of(extents, shape), sizes)
    axes = [stepped.get(at, axis) for at, axis in enumerate(box_of(extents, shape))]
    return Selection(
        tuple(axis if axis.step > 0 else axis[::-1] for axis in axes),
        tuple(len(axis) for axis, part in zip(axes, parts, strict=True) if isinstance(part, slice)),
        tuple(at for at, axis in enumerate(axes) if axis.step < 0),
    )


def _has_step(part: Any) -> bool:
    return isinstance(part, slice) and part.step not in (None, 1)


def _stepped(part: slice, axis: int, shape: Shape) -> range:
    """Returns the positions that a range with a step takes, in their order."""
    size, step = shape[axis], integer(part.step, "the step of a slice")
    if not step:
        raise ValueError("the step of a slice cannot be 0")
    # Going backwards, a stop that includes the first position lies one before it.
    for bound, lowest in (part.start, -size), (part.stop, -size - (step < 0)):
        if bound is not None and not lowest <= integer(bound, "a bound of a slice") <= size:
            raise ValueError(
                f"the index {bound} is out of bounds for the shape {shape}: axis {axis} has the "
                f"size {size}"
            )
    positions = range(size)[part]
    if len(positions) > 1:
        return positions
    return range(positions[0], positions[0] + 1) if positions else range(0)


def _extents_of(spelling: Any, shape: Sequence[int | None] | None) -> Extents:
    if isinstance(spelling, bytes):
        spelling = spelling.decode(errors="replace")
    if isinstance(spelling, str):
        extents = _parse_text(spelling)
    elif isinstance(spelling, TensorSlice):
        extents = spelling.extents
    else:
        parts = _parts_of(spelling, None if shape is None else len(shape))
        return tuple(map(_extent_of, parts, [None] * len(parts) if shape is None else shape))
    if shape is None or len(extents) == len(shape):
        return extents
    if not extents:
        return (None,) * len(shape)
    raise ValueError(
        f"the slice {as_text(extents)!r} has {len(extents)} axes, not {len(shape)}; it needs one "
        "for each of the tensor's, with '-' for a whole one"
    )


def _parse_text(text: str) -> Extents:
    extents = []
    for axis in text.split(":") if text else ():
        if not (match := _EXTENT.fullmatch(axis)):
            raise ValueError(
                f"{text!r} is no slice: each axis must be 'start,length', with a length above 0, "
                f"or '-' for all of it, not {axis!r}"
            )
        extents.append(_checked(int(match[1]), int(match[2])) if match[1] else None)
    return tuple(extents)


def _parts_of(index: Any, rank: int | None) -> list[Any]:
    """A NumPy index with a part for each axis."""
    parts = list(index) if isinstance(index, tuple) else [index]
    gap = next((at for at, part in enumerate(parts) if part is ...), None)
    if rank is None:
        if gap is not None:
            raise ValueError(f"the index {index!r} needs the tensor's shape")
        return parts
    at = len(parts) if gap is None else gap
    before, after = parts[:at], parts[at + 1 :]
    if (missing := rank - len(before) - len(after)) < 0:
        raise ValueError(f"the index {index!r} has {rank - missing} axes, not {rank}")
    return [*before, *[slice(None)] * missing, *after]


def _extent_of(part: Any, size: int | None) -> tuple[int, int] | None:
    def place(bound: Any) -> int:
        number = integer(bound, "a bound of a slice")
        if number >= 0:
            return number
        if size is None:
            raise ValueError(f"the index {number} needs the tensor's shape")
        if number < -size:
            raise ValueError(f"the index {number} is out of bounds for an axis of size {size}")
        return number + size

    if isinstance(part, int | np.integer):
        return place(part), 1
    if not isinstance(part, slice):
        raise TypeError(
            f"a slice is a TensorSlice, text such as '0,2:-', or an index of integers and ranges "
            f"such as np.s_[0:2, :]; {part!r} cannot be part of one"
        )
    if _has_step(part):
        raise ValueError(
            f"a slice that is stored can have no step, but this has {part.step!r}; only `read` "
            "takes one, in a NumPy index"
        )
    if part.start is None and part.stop is None:
        return None
    start = 0 if part.start is None else place(part.start)
    end = _ENDLESS if size is None else size
    return start, max(0, (end if part.stop is None else place(part.stop)) - start)


def _bounded(extents: Extents, spelling: Any) -> Extents:
    if any(pair and sum(pair) >= _ENDLESS for pair in extents):
        raise ValueError(f"the index {spelling!r} has an open end, so it needs the tensor's shape")
    return extents


def _checked(start: Any, length: Any) -> tuple[int, int]:
    pair = integer(start, "a start", 0), integer(length, "a length", 0)
    if sum(pair) >= _ENDLESS:
        raise ValueError(f"no axis reaches to {sum(pair)}")
    return pair
