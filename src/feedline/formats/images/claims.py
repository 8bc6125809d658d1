"""The limits on the size that an image's header claims, checked before anything is allocated."""

import sys

from feedline.formats.implied import over_implied_limit

# The most that one byte of a PNG can hold: deflate packs 1032 bytes into it, of 8 pixels each.
_VALUES_IN_A_BYTE = 1032 * 8
# What a file's size can account for, however large it is. Only an animation gets near this.
_MOST_ACCOUNTED_BYTES = 2 << 30
# The default of Pillow's `Image.MAX_IMAGE_PIXELS`. It refuses images of over twice as many.
_PILLOWS_MAX_PIXELS = 89_478_485


def check_claim(
    width: int, height: int, pixel_bytes: int, stored_bytes: int, limit: int, frames: int = 1
) -> None:
    """Raises ValueError if a file of `stored_bytes` claims too many pixels."""
    # One setting holds for all formats, whether or not Pillow decodes them.
    most = getattr(sys.modules.get("PIL.Image"), "MAX_IMAGE_PIXELS", _PILLOWS_MAX_PIXELS)
    if most is not None and width * height > 2 * most:
        raise ValueError(
            f"it claims {width} x {height} pixels, over the limit of {2 * most}. If that size is "
            "right, raise PIL.Image.MAX_IMAGE_PIXELS, which is half of that limit"
        )
    accounted = _VALUES_IN_A_BYTE * stored_bytes
    if frames > 1:
        accounted = min(accounted, _MOST_ACCOUNTED_BYTES)
    if (implied := frames * width * height * pixel_bytes - accounted) > limit:
        size = f"{frames} frames of " * (frames > 1) + f"{width} x {height} pixels"
        claim = f"its {stored_bytes} bytes claim {size}, which implies {implied} bytes"
        raise ValueError(over_implied_limit(claim, limit))
