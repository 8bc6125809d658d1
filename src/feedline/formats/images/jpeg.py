"""JPEG, through libjpeg-turbo; or through Pillow, in a build that did not find it."""

import io
from typing import Any, NamedTuple

import numpy as np

from feedline import _kernels
from feedline.errors import ParseError
from feedline.formats.images.by_pillow import read_by_pillow, require_pillow
from feedline.formats.images.claims import check_claim
from feedline.spec.dtypes import Array

HAS_LIBJPEG_TURBO = _kernels.libjpeg_turbo_version() > 0
SLOW_BUILD = (
    "This feedline was built without libjpeg-turbo, so Pillow decodes each JPEG whole, which is "
    "much slower. Install that library's headers (Debian's libjpeg-dev), and build feedline again."
)

_END_OF_IMAGE = b"\xff\xd9"
_XMP_SEGMENT = b"http://ns.adobe.com/xap/1.0/\0"
_MOST_SEGMENT_BYTES = 65533
_CM_IN_AN_INCH = 2.54

Window = tuple[int, int, int, int]  # top, left, height, width


class JpegDecoding(NamedTuple):
    """How to decode. Pillow has no say in the upsampling or the DCT."""

    ratio: int = 1
    fancy_upsampling: bool = True
    fast_dct: bool = False
    recovers_cut: bool = False


class JpegEncoding(NamedTuple):
    quality: int
    progressive: bool
    optimizes: bool
    downsamples_chroma: bool
    is_density_in_cm: bool
    density: tuple[int, int]
    xmp: bytes


def jpeg_shape(encoded: bytes) -> tuple[int, int, int]:
    """The height, the width and the number of components that the header gives."""
    try:
        return _kernels.jpeg_shape(encoded)
    except _kernels.ImageError as error:
        raise ParseError(str(error)) from None


def read_jpeg(
    encoded: bytes,
    channels: int,
    limit: int,
    options: JpegDecoding = JpegDecoding(),  # noqa: B008 (it is immutable)
    window: Window | None = None,
) -> Array:
    """The pixels, as uint8. The window must lie inside the image."""
    if not HAS_LIBJPEG_TURBO:
        return _read_by_pillow(encoded, channels, limit, options, window)
    height, width, components = jpeg_shape(encoded)
    try:
        check_claim(width, height, components, len(encoded), limit)
        pixels = _kernels.decode_jpeg(
            encoded, 1 if channels == 2 else channels, limit, window, *options
        )
    except ValueError as error:
        raise ParseError(f"the image cannot be decoded: {error}") from None
    return np.concatenate([pixels, np.full_like(pixels, 255)], -1) if channels == 2 else pixels


def write_jpeg(pixels: Array, options: JpegEncoding) -> bytes:
    """Encodes an array of uint8 that has 1 or 3 channels."""
    segment = options.xmp and _XMP_SEGMENT + options.xmp
    if len(segment) > _MOST_SEGMENT_BYTES:
        most = _MOST_SEGMENT_BYTES - len(_XMP_SEGMENT)
        raise ValueError(f"xmp_metadata has {len(options.xmp)} bytes, but a JPEG holds {most}")
    if not HAS_LIBJPEG_TURBO:
        return _write_by_pillow(pixels, options)
    images, unit = np.ascontiguousarray(pixels[None]), 2 if options.is_density_in_cm else 1
    return _kernels.encode_jpeg(images, *options[:4], unit, *options.density, segment)


def _read_by_pillow(
    encoded: bytes, channels: int, limit: int, options: JpegDecoding, window: Window | None
) -> Array:
    pixels = read_by_pillow(encoded + _END_OF_IMAGE * options.recovers_cut, channels, None, limit)
    if options.ratio > 1:
        planes = [require_pillow().fromarray(plane) for plane in np.moveaxis(pixels, -1, 0)]
        pixels = np.stack([plane.reduce(options.ratio) for plane in planes], -1)
    if window is None:
        return pixels
    top, left, height, width = window
    return pixels[top : top + height, left : left + width].copy()


def _write_by_pillow(pixels: Array, options: JpegEncoding) -> bytes:
    image: Any = require_pillow().fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    scale = _CM_IN_AN_INCH if options.is_density_in_cm else 1
    image.save(
        file := io.BytesIO(),
        "JPEG",
        quality=max(options.quality, 1),
        progressive=options.progressive,
        optimize=options.optimizes,
        subsampling="4:2:0" if options.downsamples_chroma else "4:4:4",
        dpi=[scale * each for each in options.density],
        xmp=options.xmp,
    )
    return file.getvalue()
