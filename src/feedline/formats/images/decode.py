"""Encoded images as arrays, through Pillow."""

import io
from typing import Any

import numpy as np

from feedline.errors import ParseError
from feedline.faults import is_machine_fault
from feedline.formats.implied import MAX_IMPLIED_BYTES, check_implied_limit, over_implied_limit
from feedline.formats.serialized import as_record
from feedline.io.errors import as_own_failure
from feedline.io.signatures import HEAD_BYTES, IMAGES, describe_contents, identify
from feedline.spec.arguments import integer
from feedline.spec.dtypes import Array

# Not all of Pillow's formats: some of its readers run other programs.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_OWN_CHANNELS = {"1": 1, "L": 1, "LA": 2, "RGBA": 4}  # any other mode has 3
_DEEP_MODES = ("I", "F")  # one channel of over 8 bits
# The most that one byte of a PNG can hold: deflate packs 1032 bytes into it, of 8 pixels each.
_VALUES_IN_A_BYTE = 1032 * 8


def require_pillow() -> Any:
    with as_own_failure():
        try:
            from PIL import Image
        except ImportError:
            raise ImportError(
                "decoding images needs Pillow. Run `pip install pillow`, or, in a clone of "
                "feedline, `pip install '.[images]'`"
            ) from None
    return Image


def image_format(data: bytes) -> str | None:
    """Returns the format that the data starts like, such as "PNG". It needs no Pillow."""
    return name if (name := identify(data).name) in IMAGES else None


def decode_image(
    data: Any, channels: int | None = None, *, max_implied_bytes: int = MAX_IMPLIED_BYTES
) -> Array:
    """A JPEG, PNG, GIF, BMP, WebP, TIFF or PPM file's pixels, as height x width x channels.

    The dtype is uint8, unless the image is gray with more bits, which it keeps. Of an animation it
    gives the first frame. EXIF's orientation is not applied. It needs Pillow.

    Args:
        data: The file's bytes.
        channels: 1 for gray, 2 for gray and alpha, 3 for RGB, 4 for RGBA. None or 0 keeps the
            image's own, except that palette and CMYK images become RGB.
        max_implied_bytes: How many bytes of pixels the image may claim beyond 8256 for each of its
            own, which no sound PNG exceeds. Pillow's `Image.MAX_IMAGE_PIXELS` applies as well.

    Raises:
        ParseError: The bytes are no whole image, or it is over a limit.
    """
    pillow, encoded = require_pillow(), as_record(data, "an encoded image")
    if channels is not None and integer(channels, "channels", 0) > 4:
        raise ValueError(f"channels must be None, or 0 to 4, not {channels}")
    limit = check_implied_limit(max_implied_bytes)
    try:
        image = pillow.open(io.BytesIO(encoded), formats=_FORMATS)
        _check_claim(image, len(encoded), limit)
        image.load()
    except Exception as error:  # Pillow's decoders raise many kinds
        if is_machine_fault(error):
            raise
        raise ParseError(f"the image cannot be decoded: {_why(error, encoded)}") from None
    if image.mode.split(";")[0] in _DEEP_MODES:
        return _widen(np.array(image), channels or 1)
    mode = _MODES[channels or _OWN_CHANNELS.get(image.mode, 3)]
    if image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")  # Pillow warns if one step also drops the transparency
    pixels = np.array(image if image.mode == mode else image.convert(mode))
    return pixels.reshape(image.height, image.width, len(mode))


def _check_claim(image: Any, stored_bytes: int, limit: int) -> None:
    """Refuses the size in a header before the decoder, which makes up what a JPEG lacks, runs."""
    width, height = image.size
    if 4 * width * height <= limit:
        return
    depth = 2 if ";16" in image.mode else 4 if image.mode in _DEEP_MODES else len(image.getbands())
    if (implied := width * height * depth - _VALUES_IN_A_BYTE * stored_bytes) > limit:
        claim = f"its {stored_bytes} bytes claim {width} x {height} pixels"
        raise ValueError(over_implied_limit(f"{claim}, which implies {implied} bytes", limit))


def _widen(gray: Array, channels: int) -> Array:
    """Adds channels to a gray image of over 8 bits, which Pillow would clip to 8."""
    gray = gray.astype(gray.dtype.newbyteorder("="), copy=False)
    planes = [gray] * (1 if channels < 3 else 3)
    if channels % 2 == 0:
        planes.append(np.full_like(gray, 1 if gray.dtype.kind == "f" else np.iinfo(gray.dtype).max))
    return np.stack(planes, axis=-1)


def _why(error: Exception, encoded: bytes) -> str:
    if type(error).__name__ == "DecompressionBombError":
        return f"{error} If that size is right, raise PIL.Image.MAX_IMAGE_PIXELS"
    if type(error).__name__ != "UnidentifiedImageError":
        return str(error)
    found = describe_contents(encoded[:HEAD_BYTES])
    reason = f"its {len(encoded)} bytes do not start as a sound {', '.join(_FORMATS)} file does"
    return f"{reason}; they look like {found}" if found else reason
