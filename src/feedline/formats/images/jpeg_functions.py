"""`tf.io`'s functions for JPEG."""

from typing import Any

import numpy as np

from feedline.formats.images.decode import decode_png
from feedline.formats.images.jpeg import (
    JpegDecoding,
    JpegEncoding,
    jpeg_shape,
    read_jpeg,
    write_jpeg,
)
from feedline.formats.implied import MAX_IMPLIED_BYTES, check_implied_limit
from feedline.formats.serialized import as_record
from feedline.spec.arguments import checking, choice, flag, integer
from feedline.spec.dtypes import Array, as_dtype

_START = b"\xff\xd8\xff"
_LONGEST_SIDE = 65500
_CHANNELS_OF_FORMATS = {"": (1, 3), "grayscale": (1,), "rgb": (3,)}


def decode_jpeg(
    contents: Any,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: str | None = None,
    *,
    max_implied_bytes: int = MAX_IMPLIED_BYTES,
) -> Array:
    """A JPEG file's pixels, as uint8 of height x width x channels, as from `tf.io.decode_jpeg`.

    Like that, it also takes a PNG or a still GIF. It releases the GIL.

    Args:
        contents: The file's bytes.
        channels: 1 for gray, 3 for RGB, 4 for RGBA. 0 keeps the image's own, but CMYK becomes RGB.
        ratio: 1, 2, 4 or 8, by which the height and the width are divided while decoding.
        fancy_upscaling: Whether the colours are interpolated, and not repeated, to full size.
        try_recover_truncated: Whether the part that a cut file lacks is filled in.
        acceptable_fraction: Has no effect; a cut file that is recovered has all its rows.
        dct_method: `"INTEGER_FAST"`, which is TensorFlow's default and this one's; or
            `"INTEGER_ACCURATE"`, which gives the pixels of Pillow, `decode_image` and `Decode`.
        name: A name for this call, for errors.
        max_implied_bytes: As for `decode_image`.

    Raises:
        ParseError: The bytes are no whole, still image, or it is over a limit.
    """
    with checking(name or ""):
        encoded, count = as_record(contents, "an encoded image"), as_channels(channels)
        options = _as_options(ratio, fancy_upscaling, dct_method, try_recover_truncated)
        if not encoded.startswith(_START):
            return decode_png(encoded, count, max_implied_bytes=max_implied_bytes)
        return read_jpeg(encoded, count, check_implied_limit(max_implied_bytes), options)


def decode_and_crop_jpeg(
    contents: Any,
    crop_window: Any,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: str | None = None,
    *,
    max_implied_bytes: int = MAX_IMPLIED_BYTES,
) -> Array:
    """A part of what `decode_jpeg` gives, in less time, as from `tf.io.decode_and_crop_jpeg`.

    `crop_window` is `(top, left, height, width)`, in the size that `ratio` gives. It must lie
    inside the image. The other arguments are those of `decode_jpeg`.
    """
    with checking(name or ""):
        encoded, count = as_record(contents, "an encoded image"), as_channels(channels)
        options = _as_options(ratio, fancy_upscaling, dct_method, try_recover_truncated)
        if np.shape(crop_window) != (4,):
            raise ValueError(f"crop_window must be (top, left, height, width), not {crop_window!r}")
        top, left, height, width = (integer(each, "each of crop_window") for each in crop_window)
        rows, columns = (-(-side // options.ratio) for side in jpeg_shape(encoded)[:2])
        if not (0 <= top < top + height <= rows and 0 <= left < left + width <= columns):
            raise ValueError(
                f"crop_window {[top, left, height, width]}, as (top, left, height, width), is "
                f"empty or not inside the image, which has {rows} rows and {columns} columns"
            )
        limit = check_implied_limit(max_implied_bytes)
        return read_jpeg(encoded, count, limit, options, (top, left, height, width))


def extract_jpeg_shape(contents: Any, output_type: Any = "int32", name: str | None = None) -> Array:
    """A JPEG's height, width and channels, from its header, as from `tf.io.extract_jpeg_shape`.

    `output_type` is int32 or int64.
    """
    with checking(name or ""):
        dtype = choice(as_dtype(output_type).name, "output_type", ("int32", "int64"))
        return np.array(jpeg_shape(as_record(contents, "an encoded image")), dtype)


def encode_jpeg(
    image: Any,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str | bytes = "",
    name: str | None = None,
) -> bytes:
    """An image as a JPEG file, as from `tf.io.encode_jpeg`. It releases the GIL.

    Args:
        image: An array of uint8, of height x width x 1 or 3 channels.
        format: `"grayscale"` or `"rgb"`, which the channels must then fit.
        quality: From 0 to 100. More is larger.
        progressive: Whether the file goes from coarse to fine. That is slower to decode.
        optimize_size: Whether to spend time on a smaller file with the same pixels.
        chroma_downsampling: Whether colours are stored at half the height and width (4:2:0).
        density_unit: `"in"` or `"cm"`.
        x_density: The pixels in that unit, across.
        y_density: The pixels in that unit, down.
        xmp_metadata: Text for the file's header.
        name: A name for this call, for errors.
    """
    with checking(name or ""):
        pixels = np.asarray(image)
        allowed = _CHANNELS_OF_FORMATS[choice(format, "format", _CHANNELS_OF_FORMATS)]
        if pixels.dtype != np.uint8:
            raise TypeError(f"image must be uint8, not {pixels.dtype}; scale and convert it")
        if pixels.ndim != 3 or pixels.shape[2] not in allowed or 0 in pixels.shape:
            raise ValueError(
                f"image must be height x width x {' or '.join(map(str, allowed))} channels, not of "
                f"the shape {list(pixels.shape)}"
            )
        if max(pixels.shape) > _LONGEST_SIDE:
            raise ValueError(f"a JPEG's sides are at most {_LONGEST_SIDE}, not {max(pixels.shape)}")
        options = JpegEncoding(
            _up_to(quality, "quality", 100),
            flag(progressive, "progressive"),
            flag(optimize_size, "optimize_size"),
            flag(chroma_downsampling, "chroma_downsampling"),
            choice(density_unit, "density_unit", ("in", "cm")) == "cm",
            (_up_to(x_density, "x_density", 65535), _up_to(y_density, "y_density", 65535)),
            as_record(xmp_metadata, "xmp_metadata"),
        )
        return write_jpeg(pixels, options)


def _up_to(value: Any, what: str, most: int) -> int:
    if (number := integer(value, what, 0)) > most:
        raise ValueError(f"{what} must be at most {most}, not {number}")
    return number


def as_channels(channels: Any) -> int:
    if (count := 0 if channels is None else integer(channels, "channels")) not in (0, 1, 3, 4):
        raise ValueError(f"channels must be 0, 1, 3 or 4, not {count}")
    return count


def _as_options(ratio: Any, is_fancy: Any, dct_method: Any, recovers: Any) -> JpegDecoding:
    if (divisor := integer(ratio, "ratio")) not in (1, 2, 4, 8):
        raise ValueError(f"ratio must be 1, 2, 4 or 8, not {divisor}")
    method = choice(dct_method, "dct_method", ("", "INTEGER_FAST", "INTEGER_ACCURATE"))
    return JpegDecoding(
        divisor,
        flag(is_fancy, "fancy_upscaling"),
        method != "INTEGER_ACCURATE",
        flag(recovers, "try_recover_truncated"),
    )
