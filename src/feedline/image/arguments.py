"""Checks of the image steps' arguments, each of which returns one plain form of its value."""

import math
import numbers
from typing import Any

import numpy as np

from feedline._kernels import Filter
from feedline.spec.arguments import choice, integer

Range = tuple[float, float]

# At four channels of float32, an image of more pixels would be over the kernels' 2 GiB.
_MOST_PIXELS = (1 << 27) - 1
_FILTERS = {
    "nearest": Filter.NEAREST_FLOOR,
    "nearest-exact": Filter.NEAREST,
    "bilinear": Filter.TRIANGLE,
    "bicubic": Filter.CUBIC,
    "lanczos": Filter.LANCZOS3,
}
# torchvision also takes Pillow's constants.
_PILLOW_NAMES = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}


def as_items(value: Any) -> list[Any]:
    """A list, a tuple or any library's array as a list; anything else as a list of one."""
    if hasattr(value, "__array__"):
        return list(np.asarray(value).ravel().tolist())
    return list(value) if isinstance(value, list | tuple) else [value]


def as_length(value: Any, what: str, minimum: int = 1) -> int:
    if (length := integer(value, what, minimum)) > _MOST_PIXELS:
        raise ValueError(f"{what} must be at most {_MOST_PIXELS}, not {length}")
    return length


def as_size(value: Any, what: str = "size", may_be_one: bool = True) -> tuple[int, int]:
    """The height and the width. One number stands for both."""
    sides = [as_length(side, what) for side in as_items(value)]
    if len(sides) != 2 and not (may_be_one and len(sides) == 1):
        raise ValueError(f"{what} must be {'a number, or ' * may_be_one}(height, width): {value!r}")
    if sides[0] * sides[-1] > _MOST_PIXELS:
        raise ValueError(f"{what}, {value!r}, is over the limit of {_MOST_PIXELS} pixels")
    return sides[0], sides[-1]


def as_numbers(value: Any, what: str) -> tuple[float, ...]:
    items = as_items(value)
    if not items or not all(isinstance(item, numbers.Real) for item in items):
        raise TypeError(f"{what} must be a number or a list of numbers, not {value!r}")
    if not all(map(math.isfinite, items)):
        raise ValueError(f"{what} must be finite, not {value!r}")
    return tuple(map(float, items))


def as_range(value: Any, what: str, low: float, high: float = math.inf) -> Range:
    bounds = as_numbers(value, what)
    if len(bounds) != 2 or not low <= bounds[0] <= bounds[1] <= high:
        limits = f"{low} <= min <= max" + f" <= {high}" * (high < math.inf)
        raise ValueError(f"{what} must be (min, max), with {limits}, not {value!r}")
    return bounds


def as_interpolation(value: Any) -> str:
    """The name for a name, for torchvision's `InterpolationMode`, or for Pillow's constant."""
    name = getattr(value, "value", value)
    name = _PILLOW_NAMES.get(name, name) if type(name) is int else name
    return choice(name, "interpolation", _FILTERS)


def filter_of(interpolation: str, antialias: bool) -> Filter:
    is_sharp = interpolation == "bicubic" and not antialias
    return Filter.SHARP_CUBIC if is_sharp else _FILTERS[interpolation]
