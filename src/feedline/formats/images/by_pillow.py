"""The formats that Pillow decodes."""

import io
import re
from typing import Any

import numpy as np

from feedline.errors import ParseError
from feedline.faults import is_machine_fault
from feedline.formats.images import references
from feedline.formats.images.claims import check_claim
from feedline.formats.images.samples import UINT16
from feedline.io.errors import as_own_failure
from feedline.io.signatures import HEAD_BYTES, describe_contents
from feedline.spec.dtypes import Array, DType

# Not all of Pillow's formats: some of its readers run other programs.
_FORMATS = ("JPEG", "BMP", "WEBP", "TIFF", "PPM")
# How all files of those formats start. Anything else is a bad image, with or without Pillow.
_STARTS = re.compile(rb"\xff\xd8|BM|RIFF|II|MM|P[0-6fy]")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_OWN_CHANNELS = {"1": 1, "L": 1, "LA": 2, "RGBA": 4}  # any other mode has 3
_DEEP_MODES = ("I", "F")  # one channel of over 8 bits


def require_pillow() -> Any:
    with as_own_failure():
        try:
            from PIL import Image
        except ImportError:
            raise ImportError(
                "this image format needs Pillow. Run `pip install pillow`, or, in a clone of "
                "feedline, `pip install '.[images]'`"
            ) from None
    return Image


def read_by_pillow(
    encoded: bytes, channels: int, dtype: DType | None, limit: int, all_frames: bool = False
) -> Array:
    """The pixels as uint8, unless they are gray with more bits.

    With a `dtype`, those are uint16 or have that dtype, so that `convert_samples` takes them. With
    `all_frames`, the first of four axes is the frames'.
    """
    if not _STARTS.match(encoded):
        raise ParseError(f"the image cannot be decoded: {_why_unknown(encoded)}")
    pillow = require_pillow()
    try:
        image = pillow.open(io.BytesIO(encoded), formats=_FORMATS)
        count = image.n_frames if all_frames else 1
        # Before the decoder runs, which makes up what a JPEG lacks.
        check_claim(image.width, image.height, _pixel_bytes(image), len(encoded), limit, count)
        frames = [_pixels_of(image, channels, dtype)]
        for at in range(1, count):
            image.seek(at)
            frames.append(_pixels_of(image, channels, dtype))
    except Exception as error:  # Pillow's decoders raise many kinds
        if is_machine_fault(error):
            raise
        raise ParseError(f"the image cannot be decoded: {_why(error, encoded)}") from None
    return np.stack(frames) if all_frames else frames[0]


def _pixel_bytes(image: Any) -> int:
    return 2 if ";16" in image.mode else 4 if image.mode in _DEEP_MODES else len(image.getbands())


def _pixels_of(image: Any, channels: int, dtype: DType | None) -> Array:
    image.load()
    if image.mode.split(";")[0] in _DEEP_MODES:
        return _widen(_deep_gray(image, dtype), channels or 1)
    mode = _MODES[channels or _OWN_CHANNELS.get(image.mode, 3)]
    pixels = np.array(image if image.mode == mode else image.convert(mode))
    return pixels.reshape(image.height, image.width, len(mode))


def _deep_gray(image: Any, dtype: DType | None) -> Array:
    gray = np.array(image)
    gray = gray.astype(gray.dtype.newbyteorder("="), copy=False)
    if dtype is not None and image.format == "PPM" and image.mode == "I":
        return gray.astype(UINT16)  # Pillow holds its 16 bits in 32
    if dtype is not None and gray.dtype not in (dtype, UINT16):
        raise ValueError(
            f"its values of {gray.dtype} have no fixed range to scale to {dtype}; call "
            "decode_image without a dtype, and convert them yourself"
        )
    return gray


def _widen(gray: Array, channels: int) -> Array:
    """Adds channels to a gray image of over 8 bits, which Pillow would clip to 8."""
    planes = [gray] * (1 if channels < 3 else 3)
    if channels % 2 == 0:
        planes.append(np.full_like(gray, 1 if gray.dtype.kind == "f" else np.iinfo(gray.dtype).max))
    return np.stack(planes, axis=-1)


def _why(error: Exception, encoded: bytes) -> str:
    if type(error).__name__ == "DecompressionBombError":
        return f"{error} If that size is right, raise PIL.Image.MAX_IMAGE_PIXELS"
    if type(error).__name__ != "UnidentifiedImageError":
        return str(error)
    return _why_unknown(encoded)


def _why_unknown(encoded: bytes) -> str:
    if references.decode([encoded]):
        return "it is only a reference to an image, so put Fetch before Decode"
    found = describe_contents(encoded[:HEAD_BYTES])
    known = ", ".join(("PNG", "GIF", *_FORMATS))
    reason = f"its {len(encoded)} bytes do not start as a sound {known} file does"
    return f"{reason}; they look like {found}" if found else reason
