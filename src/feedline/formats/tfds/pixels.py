"""Decodes an image into the shape and the dtype that its TFDS feature declares."""

from __future__ import annotations

import numpy as np

from feedline.formats.images.decode import decode_image
from feedline.formats.implied import MAX_IMPLIED_BYTES
from feedline.formats.records.record_file import MAX_RECORD_BYTES
from feedline.formats.tfds.features import Leaf, Shape
from feedline.spec.dtypes import Array


def decode_pixels(encoded: bytes, leaf: Leaf) -> Array:
    """Raises ValueError, worded to follow the feature's name."""
    shape, is_float = leaf.shape, leaf.dtype == np.float32
    is_animation = len(shape) == 4
    try:
        pixels = decode_image(
            encoded,
            channels=4 if is_float else shape[-1] if len(shape) > 2 else 1,
            dtype=np.uint8 if is_float else leaf.dtype,
            expand_animations=is_animation,
            # A few bytes can rightly repeat a large frame.
            max_implied_bytes=MAX_RECORD_BYTES if is_animation else MAX_IMPLIED_BYTES,
        )
    except (TypeError, ValueError) as error:  # the feature may declare any dtype
        raise ValueError(f"fails: {error}") from None
    if is_float:
        pixels = pixels.view("<f4")  # the four bytes of each pixel are one float
    pixels = pixels if len(shape) > 2 else pixels[..., 0]
    if not fits(pixels.shape, shape):
        raise ValueError(
            f"is an image of the shape {list(pixels.shape)}, but should have {list(shape)}; "
            "pass decode_images=False, and decode it yourself"
        )
    return pixels


def fits(found: Shape, declared: Shape) -> bool:
    pairs = zip(found, declared, strict=False)
    return len(found) == len(declared) and all(size in (None, own) for own, size in pairs)
