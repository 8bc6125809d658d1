"""`tf.image`'s resizing functions."""

from typing import Any

import numpy as np

from feedline import _kernels
from feedline._kernels import Filter
from feedline.image.arguments import as_size
from feedline.image.inputs import KERNEL_DTYPES
from feedline.spec.arguments import checking, choice, flag
from feedline.spec.dtypes import Array

_FILTERS = {
    "nearest": Filter.NEAREST,
    "bilinear": Filter.TRIANGLE,
    "bicubic": Filter.CUBIC,
    "area": Filter.AREA,
    "lanczos3": Filter.LANCZOS3,
    "lanczos5": Filter.LANCZOS5,
    "gaussian": Filter.GAUSSIAN,
    "mitchellcubic": Filter.MITCHELL,
}


def resize(
    images: Any,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: str | None = None,
) -> Array:
    """Resizes images as `tf.image.resize` does. It releases the GIL.

    The result is float32, in the input's range. Only `"nearest"` keeps the dtype.

    Args:
        images: An array of height x width x channels, with any leading axes.
        size: `(height, width)`.
        method: `"bilinear"`, `"nearest"`, `"bicubic"`, `"area"`, `"lanczos3"`, `"lanczos5"`,
            `"gaussian"` or `"mitchellcubic"`.
        preserve_aspect_ratio: Whether to take the largest size of the same ratio that fits.
        antialias: Whether shrinking averages over all the pixels that it covers. It has no effect
            on `"nearest"` and `"area"`.
        name: A name for this call, for errors.
    """
    with checking(name or "resize"):
        array, (height, width) = _as_images(images), as_size(size, may_be_one=False)
        if flag(preserve_aspect_ratio, "preserve_aspect_ratio"):
            own = np.array(array.shape[-3:-1], np.float32)
            scale = (np.array([height, width], np.float32) / own).min()
            height, width = _fitted(np.rint(scale * own), array)
        return _resized(array, height, width, method, antialias)


def resize_with_pad(
    image: Any,
    target_height: int,
    target_width: int,
    method: str = "bilinear",
    antialias: bool = False,
) -> Array:
    """Fits images into a size and pads them with zeros, as `tf.image.resize_with_pad` does.

    They keep their aspect ratio, and lie in the middle. The rest is as for `resize`.
    """
    with checking("resize_with_pad"):
        array, size = _as_images(image), as_size((target_height, target_width), "the target size")
        own, target = np.array(array.shape[-3:-1], np.float32), np.array(size, np.float32)
        exact = own / (own / target).max()
        height, width = _fitted(np.floor(exact), array)
        top, left = np.maximum(np.floor((target - exact) / 2), 0).astype(int)
        resized = _resized(array, height, width, method, antialias)
    padded = np.zeros((*array.shape[:-3], *size, array.shape[-1]), resized.dtype)
    padded[..., top : top + height, left : left + width, :] = resized
    return padded


def crop_and_resize(
    image: Any,
    boxes: Any,
    box_indices: Any,
    crop_size: Any,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
    name: str | None = None,
) -> Array:
    """Samples boxes of a batch as `tf.image.crop_and_resize` does. It releases the GIL.

    The result is float32, of boxes x height x width x channels.

    Args:
        image: An array of batch x height x width x channels.
        boxes: For each, `(y1, x1, y2, x2)`, from 0 at the first pixel to 1 at the last. A box whose
            corners are swapped is flipped.
        box_indices: For each box, its image's index in the batch.
        crop_size: `(height, width)`.
        method: `"bilinear"` or `"nearest"`.
        extrapolation_value: The value of what lies outside the image.
        name: A name for this call, for errors.
    """
    with checking(name or "crop_and_resize"):
        array, size = _as_images(image), as_size(crop_size, "crop_size", may_be_one=False)
        corners, indices = np.ascontiguousarray(boxes, np.float32), np.asarray(box_indices)
        if array.ndim != 4:
            raise ValueError(f"image must have 4 axes, not the shape {list(array.shape)}")
        if indices.ndim != 1 or (
            (corners.size or indices.size) and corners.shape != (len(indices), 4)
        ):
            raise ValueError(
                "boxes and box_indices must have the shapes [n, 4] and [n], not "
                f"{list(corners.shape)} and {list(indices.shape)}"
            )
        if indices.size and indices.dtype.kind not in "iu":
            raise TypeError(f"box_indices must be integers, not {indices.dtype}")
        if ((indices < 0) | (indices >= len(array))).any():
            raise ValueError(f"box_indices must be from 0 to {len(array) - 1}, not {indices}")
        if not np.isfinite(corners).all():
            raise ValueError(f"boxes must be finite, not {corners}")
        is_nearest = choice(method, "method", ("bilinear", "nearest")) == "nearest"
        chosen, outside = indices.astype(np.int64), float(extrapolation_value)
        return _kernels.sample_boxes(
            _for_kernel(array), corners, chosen, *size, is_nearest, outside
        )


def _as_images(value: Any) -> Array:
    array = np.asarray(value)
    if array.dtype.kind in "OSUcMm":
        raise TypeError(f"expected an array of pixels, not of {array.dtype}; decode images first")
    if array.ndim < 3 or 0 in array.shape[-3:]:
        raise ValueError(
            f"the last axes must be height, width and channels; the shape is {list(array.shape)}"
        )
    return array


def _fitted(size: Array, images: Array) -> tuple[int, int]:
    if not size.all():
        raise ValueError(f"an image of the shape {list(images.shape[-3:])} is too narrow to fit")
    return int(size[0]), int(size[1])


def _resized(images: Array, height: int, width: int, method: Any, antialias: Any) -> Array:
    kind, is_smooth = _FILTERS[choice(method, "method", _FILTERS)], flag(antialias, "antialias")
    if kind is Filter.NEAREST:
        rows = images.take(_kernels.nearest_inputs(images.shape[-3], height), axis=-3)
        return rows.take(_kernels.nearest_inputs(images.shape[-2], width), axis=-2)
    if kind is Filter.CUBIC and not is_smooth:
        kind = Filter.STEPPED_CUBIC
    resized = _kernels.resize_images(_for_kernel(images), height, width, kind, is_smooth)
    return resized.reshape(*images.shape[:-3], *resized.shape[1:])


def _for_kernel(images: Array) -> Array:
    dtype = images.dtype if images.dtype in KERNEL_DTYPES else np.float32
    return np.require(images, dtype, ["C", "A"]).reshape(-1, *images.shape[-3:])
