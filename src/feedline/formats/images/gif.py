"""GIF files, which the kernels decode."""

from feedline import _kernels
from feedline.errors import ParseError
from feedline.formats.images.claims import check_claim
from feedline.spec.dtypes import Array


def read_gif(encoded: bytes, channels: int, all_frames: bool, limit: int) -> Array:
    """The pixels as uint8. With `all_frames`, the first of four axes is the frames'."""
    try:
        gif = _kernels.Gif(encoded)
        frames = gif.frames if all_frames else 1
        check_claim(gif.width, gif.height, 3, len(encoded), limit, frames)
        pixels = gif.decode(frames, channels or 3)
    except ValueError as error:
        raise ParseError(f"the GIF cannot be decoded: {error}") from None
    return pixels if all_frames else pixels[0]
