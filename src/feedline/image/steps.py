"""The image steps. Their arguments, defaults and results are torchvision's, where it has them."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from feedline import _kernels
from feedline.formats.images.jpeg_functions import as_channels
from feedline.formats.implied import MAX_IMPLIED_BYTES, check_implied_limit
from feedline.image.arguments import (
    Range,
    as_interpolation,
    as_items,
    as_length,
    as_numbers,
    as_range,
    as_size,
    filter_of,
)
from feedline.image.chain import ImageStep
from feedline.image.inputs import Decoding, Layout
from feedline.spec.arguments import choice, flag
from feedline.spec.dtypes import as_dtype
from feedline.tags import stored

_PADDING_MODES = ("constant", "edge", "reflect", "symmetric")
_FLOATS = ("float32", "float16", "bfloat16")


@stored("image.Decode")
@dataclass(frozen=True)
class Decode(ImageStep):
    """Decodes a JPEG, PNG, GIF, BMP, WebP, TIFF or PPM file to uint8.

    It must be the first step, or follow `Fetch`.

    Of an animation it gives the first frame. EXIF's orientation is not applied. A cut file fails.

    Args:
        channels: 1 for gray, 3 for RGB, 4 for RGBA. 0 keeps each image's own.
        max_implied_bytes: As for `feedline.decode_image`.
    """

    channels: int = 3
    _: KW_ONLY
    max_implied_bytes: int = MAX_IMPLIED_BYTES

    def _checked(self) -> dict[str, Any]:
        limit = check_implied_limit(self.max_implied_bytes)
        return {"channels": as_channels(self.channels), "max_implied_bytes": limit}

    def _kernel(self) -> Decoding:
        return Decoding(self.channels, self.max_implied_bytes)


@stored("image.Resize")
@dataclass(frozen=True)
class Resize(ImageStep):
    """Resizes an image, and keeps its dtype.

    Args:
        size: `(height, width)`, or the length of the shorter side, which keeps the aspect ratio.
            With None, the longer side gets `max_size`.
        interpolation: `"bilinear"`, `"bicubic"`, `"lanczos"`, `"nearest"` or `"nearest-exact"`, or
            torchvision's `InterpolationMode`. A mask needs one of the last two.
        max_size: A limit on the longer side, if the aspect ratio is kept.
        antialias: Whether shrinking averages over all the pixels that it covers.
    """

    size: int | Sequence[int] | None
    interpolation: Any = "bilinear"
    max_size: int | None = None
    antialias: bool = True

    def _checked(self) -> dict[str, Any]:
        size: Any = self.size
        longest = None if self.max_size is None else as_length(self.max_size, "max_size")
        if size is not None or longest is None:
            size = as_size(size)[0] if len(as_items(size)) == 1 else as_size(size)
        if longest and size and (type(size) is tuple or longest <= size):
            raise ValueError(f"max_size needs a size that is one smaller number, not {self.size!r}")
        return {"size": size, "max_size": longest, **_sampling(self.interpolation, self.antialias)}

    def _kernel(self) -> _kernels.Resize:
        size: Any = self.size
        sides = (*size, 0) if type(size) is tuple else (0, 0, size or 0)
        method = filter_of(self.interpolation, self.antialias)
        return _kernels.Resize(*sides, self.max_size or 0, method, self.antialias)

    def _after(self, layout: Layout) -> Layout:
        if type(self.size) is tuple:
            return layout.resized(self.size)
        if layout.height and layout.width:
            return layout.resized(self._kernel().size_for(layout.height, layout.width))
        return layout.resized((None, None))


@dataclass(frozen=True)
class _Crop(ImageStep):
    size: Any

    def _after(self, layout: Layout) -> Layout:
        return layout.resized(self.size)


@stored("image.CenterCrop")
@dataclass(frozen=True)
class CenterCrop(_Crop):
    """Crops the middle of an image. A smaller image is padded with zeros.

    Args:
        size: `(height, width)`, or one number for both.
    """

    def _checked(self) -> dict[str, Any]:
        return {"size": as_size(self.size)}

    def _kernel(self) -> _kernels.CenterCrop:
        return _kernels.CenterCrop(*self.size)


@stored("image.RandomCrop")
@dataclass(frozen=True)
class RandomCrop(_Crop):
    """Crops an image at a random place, after any padding.

    Args:
        size: `(height, width)`, or one number for both.
        padding: One number for all sides, `(left and right, top and bottom)`, or
            `(left, top, right, bottom)`.
        pad_if_needed: Whether an image that is too small is padded. Otherwise it fails.
        fill: The value of constant padding, or one for each channel. It must fit the image's dtype.
        padding_mode: `"constant"`, `"edge"`, `"reflect"` or `"symmetric"`, as in `np.pad`.
    """

    _is_random = True

    padding: Any = None
    pad_if_needed: bool = False
    fill: Any = 0
    padding_mode: str = "constant"

    def _checked(self) -> dict[str, Any]:
        sides = [0] if self.padding is None else as_items(self.padding)
        if len(sides) not in (1, 2, 4):
            raise ValueError(f"padding must be 1, 2 or 4 numbers, not {self.padding!r}")
        return {
            "size": as_size(self.size),
            "padding": tuple(as_length(side, "padding", 0) for side in sides) * (4 // len(sides)),
            "pad_if_needed": flag(self.pad_if_needed, "pad_if_needed"),
            "fill": as_numbers(self.fill, "fill"),
            "padding_mode": choice(self.padding_mode, "padding_mode", _PADDING_MODES),
        }

    def _kernel(self) -> _kernels.RandomCrop:
        (height, width), mode = self.size, _kernels.Padding[self.padding_mode.upper()]
        return _kernels.RandomCrop(height, width, self.padding, self.pad_if_needed, self.fill, mode)

    def _after(self, layout: Layout) -> Layout:
        if self.padding_mode == "constant":
            _check_fill(self.fill, layout)
        return super()._after(layout)


@stored("image.RandomResizedCrop")
@dataclass(frozen=True)
class RandomResizedCrop(_Crop):
    """Crops a random part of an image, and resizes that.

    If ten draws all fall outside the image, it takes the middle.

    Args:
        size: `(height, width)`, or one number for both.
        scale: The least and the most of the image's area that the part covers.
        ratio: The least and the most of the part's width over its height.
        interpolation: As for `Resize`.
        antialias: As for `Resize`.
    """

    _is_random = True

    scale: Range = (0.08, 1.0)
    ratio: Range = (3 / 4, 4 / 3)
    interpolation: Any = "bilinear"
    antialias: bool = True

    def _checked(self) -> dict[str, Any]:
        if not (ratio := as_range(self.ratio, "ratio", 0))[0]:
            raise ValueError(f"ratio must be above 0, not {self.ratio!r}")
        ranges = {"scale": as_range(self.scale, "scale", 0), "ratio": ratio}
        return {
            "size": as_size(self.size),
            **ranges,
            **_sampling(self.interpolation, self.antialias),
        }

    def _kernel(self) -> _kernels.RandomResizedCrop:
        (height, width), method = self.size, filter_of(self.interpolation, self.antialias)
        return _kernels.RandomResizedCrop(
            height, width, self.scale, self.ratio, method, self.antialias
        )


@stored("image.RandomFlip")
@dataclass(frozen=True)
class RandomFlip(ImageStep):
    """Mirrors an image from left to right, with the probability `p`.

    Args:
        vertical: Whether it turns the image upside down instead.
    """

    _is_random = True

    p: float = 0.5
    vertical: bool = False

    def _checked(self) -> dict[str, Any]:
        p = as_numbers(self.p, "p")
        if len(p) > 1 or not 0 <= p[0] <= 1:
            raise ValueError(f"p must be a number from 0 to 1, not {self.p!r}")
        return {"p": p[0], "vertical": flag(self.vertical, "vertical")}

    def _kernel(self) -> _kernels.RandomFlip:
        return _kernels.RandomFlip(self.p, self.vertical)


@stored("image.ColorJitter")
@dataclass(frozen=True)
class ColorJitter(ImageStep):
    """Changes a gray or RGB image's colours by random amounts, in a random order.

    Each argument is a range `(min, max)`, or one number: how far the range reaches on both sides
    of no change. A float image's values must be from 0 to 1.

    Args:
        brightness: A factor, of which 0 gives black.
        contrast: A factor, of which 0 gives the image's mean gray.
        saturation: A factor, of which 0 gives a gray image.
        hue: A part of a turn round the colour wheel, from -0.5 to 0.5.
    """

    _is_random = True

    brightness: float | Range | None = 0
    contrast: float | Range | None = 0
    saturation: float | Range | None = 0
    hue: float | Range | None = 0

    def _checked(self) -> dict[str, Any]:
        factors = ("brightness", "contrast", "saturation")
        ranges = {name: _jitter_range(getattr(self, name), name, 1, 0, np.inf) for name in factors}
        return {**ranges, "hue": _jitter_range(self.hue, "hue", 0, -0.5, 0.5)}

    def _kernel(self) -> _kernels.ColorJitter:
        return _kernels.ColorJitter([self.brightness, self.contrast, self.saturation, self.hue])

    def _after(self, layout: Layout) -> Layout:
        if any((self.brightness, self.contrast, self.saturation, self.hue)):
            _require_white("ColorJitter", layout)
            if layout.channels not in (None, 1, 3):
                raise ValueError(
                    f"ColorJitter takes 1 or 3 channels, not {layout.channels}; Decode(3) gives RGB"
                )
        return layout


@stored("image.Normalize")
@dataclass(frozen=True)
class Normalize(ImageStep):
    """Scales an image of uint8 or uint16 to values from 0 to 1, then gives `(value - mean) / std`.

    A float image is taken to be from 0 to 1 already.

    Args:
        mean: A number for each channel, or one for all.
        std: Likewise.
        dtype: `"float32"`, `"float16"` or `"bfloat16"`. No step can follow the last two.
        channels_first: Whether the result is channels x height x width, as torch's models take
            it. No step can follow that either.
    """

    mean: Any
    std: Any
    dtype: Any = "float32"
    channels_first: bool = False

    def _checked(self) -> dict[str, Any]:
        mean, std = as_numbers(self.mean, "mean"), as_numbers(self.std, "std")
        if len(mean) != len(std) and min(len(mean), len(std)) > 1:
            raise ValueError(f"mean has {len(mean)} numbers, but std has {len(std)}")
        if 0 in std:
            raise ValueError(f"std must not hold a 0, as {self.std!r} does")
        count = max(len(mean), len(std))
        return {
            "mean": mean * (count // len(mean)),
            "std": std * (count // len(std)),
            "dtype": choice(as_dtype(self.dtype).name, "dtype", _FLOATS),
            "channels_first": flag(self.channels_first, "channels_first"),
        }

    def _kernel(self) -> _kernels.Normalization:
        kind = _kernels.FloatType[self.dtype.upper()]
        return _kernels.Normalization(self.mean, self.std, kind, self.channels_first)

    def _after(self, layout: Layout) -> Layout:
        _require_white("Normalize", layout)
        if layout.channels and len(self.mean) not in (1, layout.channels):
            raise ValueError(
                f"Normalize has a mean and a std for {len(self.mean)} channels, but the image has "
                f"{layout.channels}"
            )
        return layout._replace(dtype=as_dtype(self.dtype), channels_first=self.channels_first)


def _require_white(step: str, layout: Layout) -> None:
    """Refuses the dtypes that have no usual value for full brightness."""
    if layout.dtype.kind not in "uf":
        raise ValueError(
            f"{step} takes images of uint8, uint16, float32 or float64, not {layout.dtype}; "
            "convert the image to one of those first"
        )


def _check_fill(fill: tuple[float, ...], layout: Layout) -> None:
    if layout.channels and len(fill) not in (1, layout.channels):
        raise ValueError(
            f"fill has {len(fill)} values, but the image has {layout.channels} channels"
        )
    if layout.dtype.kind in "iu":
        limits = np.iinfo(layout.dtype)
        if outside := [value for value in fill if not limits.min <= value <= limits.max]:
            raise ValueError(
                f"fill is {outside[0]:g}, but an image of {layout.dtype} holds {limits.min} to "
                f"{limits.max}; choose another fill, or give the image a wider dtype"
            )


def _sampling(interpolation: Any, antialias: Any) -> dict[str, Any]:
    is_on = antialias is not None and flag(antialias, "antialias")
    return {"interpolation": as_interpolation(interpolation), "antialias": is_on}


def _jitter_range(value: Any, what: str, none: float, low: float, high: float) -> Range | None:
    """The range to draw from, or None if it holds only `none`, which changes nothing."""
    if value is None:
        return None
    if len(reach := as_numbers(value, what)) == 1:
        if not 0 <= reach[0] <= high:
            raise ValueError(f"{what} must be from 0 to {high}, not {value!r}")
        value = max(none - reach[0], low), none + reach[0]
    bounds = as_range(value, what, low, high)
    return None if bounds == (none, none) else bounds
