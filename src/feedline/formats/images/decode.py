"""The functions that decode an image of any format."""

from typing import Any

from feedline import _kernels
from feedline.errors import ParseError, add_label
from feedline.formats.images.by_pillow import read_by_pillow
from feedline.formats.images.gif import read_gif
from feedline.formats.images.jpeg import read_jpeg
from feedline.formats.images.png import read_png
from feedline.formats.images.samples import UINT8, UINT16, as_sample_dtype, convert_samples
from feedline.formats.implied import MAX_IMPLIED_BYTES, check_implied_limit
from feedline.formats.serialized import as_record
from feedline.io.signatures import IMAGES, identify
from feedline.spec.arguments import flag, integer
from feedline.spec.dtypes import Array, DType, as_dtype, dtype_name


def image_format(data: bytes) -> str | None:
    """Returns the format that the data starts like, such as "PNG". It needs no Pillow."""
    return name if (name := identify(data).name) in IMAGES else None


def decode_image(
    data: Any,
    channels: int | None = None,
    dtype: Any = None,
    name: str | None = None,
    expand_animations: bool = False,
    *,
    max_implied_bytes: int = MAX_IMPLIED_BYTES,
) -> Array:
    """A JPEG, PNG, GIF, BMP, WebP, TIFF or PPM file's pixels, as height x width x channels.

    With `dtype="uint8"` and `expand_animations=True`, which are TensorFlow's defaults, PNG and GIF
    give exactly what `tf.io.decode_image` does. They need no Pillow. EXIF's orientation is not
    applied. It releases the GIL.

    Args:
        data: The file's bytes.
        channels: 1 for gray, 2 for gray and alpha, 3 for RGB, 4 for RGBA. None or 0 keeps the
            image's own, except that palette and CMYK images become RGB. If `dtype` is given, a PNG
            whose palette has transparency becomes RGBA, as in TensorFlow.
        dtype: The pixels are scaled to its range, which is 0 to 1 for floats. None means uint8,
            unless the image is gray with more bits, which it keeps.
        name: A name for this call, for errors.
        expand_animations: Whether a GIF or a WebP, even a still one, gives all its frames along a
            new first axis. Otherwise it gives the first frame.
        max_implied_bytes: How many bytes of pixels the image may claim beyond 8256 for each of its
            own, which no sound PNG exceeds. Pillow's `Image.MAX_IMAGE_PIXELS` applies as well.

    Raises:
        ParseError: The bytes are no whole image, or it is over a limit.
    """
    encoded = as_record(data, "an encoded image")
    if (count := 0 if channels is None else integer(channels, "channels", 0)) > 4:
        raise ValueError(f"channels must be None, or 0 to 4, not {channels}")
    wanted = None if dtype is None else as_sample_dtype(dtype)
    all_frames = flag(expand_animations, "expand_animations")
    limit = check_implied_limit(max_implied_bytes)
    try:
        return convert_samples(_read(encoded, count, wanted, all_frames, limit), wanted)
    except ParseError as error:
        add_label(error, name)
        raise


def _read(
    encoded: bytes, channels: int, dtype: DType | None, all_frames: bool, limit: int
) -> Array:
    """Picks the format's decoder. The result may not have `dtype` yet."""
    kind = image_format(encoded)
    if kind == "JPEG":
        return read_jpeg(encoded, channels, limit)
    if kind == "PNG":
        return read_png(encoded, channels, dtype, limit)
    if kind == "GIF":
        return read_gif(encoded, channels, all_frames, limit)
    return read_by_pillow(encoded, channels, dtype, limit, all_frames and kind == "WebP")


def decode_png(
    contents: Any,
    channels: int = 0,
    dtype: Any = "uint8",
    name: str | None = None,
    *,
    max_implied_bytes: int = MAX_IMPLIED_BYTES,
) -> Array:
    """A PNG file's pixels, as height x width x channels, exactly as from `tf.io.decode_png`.

    Like that, it also takes a JPEG or a still GIF. It releases the GIL.

    Args:
        contents: The file's bytes.
        channels: 1 for gray, 2 for gray and alpha, 3 for RGB, 4 for RGBA. 0 keeps the image's own;
            a palette becomes RGB, or RGBA if it has transparency.
        dtype: uint8 or uint16.
        name: A name for this call, for errors.
        max_implied_bytes: As for `decode_image`.

    Raises:
        ParseError: The bytes are no whole, still image, or it is over a limit.
    """
    if (wanted := as_dtype(dtype)) not in (UINT8, UINT16):
        raise TypeError(f"dtype must be uint8 or uint16, not {dtype_name(wanted)}")
    encoded = as_record(contents, "an encoded image")
    pixels = decode_image(encoded, channels, wanted, name, max_implied_bytes=max_implied_bytes)
    refuse_animation(encoded, name)
    return pixels


def refuse_animation(encoded: bytes, name: str | None) -> None:
    """Raises ParseError if an image that has been decoded is a GIF of several frames."""
    if encoded.startswith(b"GIF") and (frames := _kernels.Gif(encoded).frames) > 1:
        error = ParseError(
            f"the image is a GIF of {frames} frames. Use decode_image, which gives the first, or "
            "all with expand_animations=True"
        )
        add_label(error, name)
        raise error
