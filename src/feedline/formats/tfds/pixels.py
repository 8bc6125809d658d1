"""Decodes an image into the shape and the dtype that its TFDS feature declares."""

from __future__ import annotations

import io

import numpy as np

from feedline.faults import is_machine_fault
from feedline.formats.images.decode import decode_image, image_format, require_pillow
from feedline.formats.records.record_file import MAX_RECORD_BYTES
from feedline.formats.tfds.features import Leaf, Shape
from feedline.spec.dtypes import Array

_WAY_OUT = "pass decode_images=False, and decode it yourself"
# Where a PNG's header has its bits per sample and its colour type.
_DEPTH_AT, _COLOUR_TYPE_AT = 24, 25
_RGB, _PALETTE, _GRAY_AND_ALPHA, _RGBA = 2, 3, 4, 6
# The weights, in 32768ths, with which TensorFlow has libpng turn colours gray. Pillow rounds
# otherwise, which would change the labels of a mask that is stored with a palette.
_GRAY_WEIGHTS = np.array([9797, 19234, 3737], np.uint32)


def decode_pixels(encoded: bytes, leaf: Leaf) -> Array:
    """Raises ValueError, worded to follow the feature's name."""
    shape, is_float = leaf.shape, leaf.dtype == np.float32
    channels = 4 if is_float else shape[-1] if len(shape) > 2 else 1
    kind = image_format(encoded)
    try:
        if kind == "GIF" and len(shape) == 4:
            pixels = _decode_frames(encoded, channels)
        elif kind == "PNG" and len(encoded) > _COLOUR_TYPE_AT:
            pixels = _decode_png(encoded, channels)
        else:
            pixels = decode_image(encoded, channels)
    except ValueError as error:
        raise ValueError(f"fails: {error}") from None
    if is_float and pixels.dtype == np.uint8:
        pixels = pixels.view("<f4")  # the four bytes of each pixel are one float
    if leaf.dtype == np.uint16 and pixels.dtype == np.uint8:
        if kind == "PNG" and encoded[_DEPTH_AT] == 16:
            raise ValueError(
                "is a PNG with several channels of 16 bits, of which Pillow keeps only 8; "
                f"{_WAY_OUT}, as with OpenCV's imdecode"
            )
        # TensorFlow repeats the byte of a PNG, and shifts that of any other format.
        pixels = pixels.astype(np.uint16) * (257 if kind == "PNG" else 256)
    if pixels.dtype != leaf.dtype:
        raise ValueError(
            f"is an image of {leaf.dtype}, but Pillow gives {pixels.dtype}; {_WAY_OUT}"
        )
    pixels = pixels if len(shape) > 2 else pixels[..., 0]
    if not fits(pixels.shape, shape):
        raise ValueError(
            f"is an image of the shape {list(pixels.shape)}, but should have {list(shape)}; "
            f"{_WAY_OUT}"
        )
    return pixels


def fits(found: Shape, declared: Shape) -> bool:
    pairs = zip(found, declared, strict=False)
    return len(found) == len(declared) and all(size in (None, own) for own, size in pairs)


def _decode_png(encoded: bytes, channels: int | None) -> Array:
    colour_type = encoded[_COLOUR_TYPE_AT]
    if channels is None and colour_type == _GRAY_AND_ALPHA:
        channels = 2  # at 16 bits Pillow would make it RGBA
    if channels is None and colour_type == _PALETTE:
        channels = 4 if encoded.find(b"tRNS", 0, encoded.find(b"IDAT")) >= 0 else 3
    if channels == 1 and colour_type in (_RGB, _PALETTE, _RGBA):
        return (decode_image(encoded, 3) @ _GRAY_WEIGHTS >> 15).astype(np.uint8)[..., None]
    return decode_image(encoded, channels)


def _decode_frames(encoded: bytes, channels: int | None) -> Array:
    """All the frames of a GIF."""
    pillow, frames = require_pillow(), []
    try:
        with pillow.open(io.BytesIO(encoded), formats=["GIF"]) as image:
            for at in range(image.n_frames):
                image.seek(at)
                # A few bytes can repeat a large frame, so the file's size is no bound.
                if image.n_frames * image.height * image.width * 4 > MAX_RECORD_BYTES:
                    raise ValueError("its frames would take over 2 GiB")
                frames.append(np.asarray(image.convert("RGBA")))
        pixels = np.stack(frames)
    except Exception as error:  # Pillow's decoders raise many kinds
        if is_machine_fault(error):
            raise
        raise ValueError(f"the GIF cannot be decoded: {error}") from None
    return np.ascontiguousarray(pixels[..., : 4 if channels == 4 else 3])
