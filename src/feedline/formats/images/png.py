"""PNG files. The kernels do all but inflating and deflating."""

import struct
from typing import Any

import numpy as np

from feedline import _kernels
from feedline.errors import ParseError
from feedline.formats.images.claims import check_claim
from feedline.formats.images.samples import UINT8, UINT16
from feedline.io.signatures import zlib_ng
from feedline.spec.arguments import integer
from feedline.spec.dtypes import Array, DType

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by the number of channels
_CHUNK_BYTES = 1 << 20  # some readers refuse much larger chunks


def read_png(encoded: bytes, channels: int, dtype: DType | None, limit: int) -> Array:
    """The pixels as uint8, or as uint16 where `dtype` has room for more.

    Without a `dtype`, only 16-bit gray is uint16, and a palette's transparency adds no channel.
    """
    try:
        png = _kernels.Png(encoded)
        is_deep_gray = png.depth == 16 and png.samples == 1
        own = 3 + (png.has_transparency and dtype is not None) if png.has_palette else png.samples
        check_claim(png.width, png.height, png.samples + is_deep_gray, len(encoded), limit)
        is_deep = is_deep_gray if dtype is None else dtype != UINT8
        return png.decode(_inflate(png), channels or own, is_deep)
    except (ValueError, zlib_ng.error) as error:
        raise ParseError(f"the PNG cannot be decoded: {error}") from None


def _inflate(png: _kernels.Png) -> bytes:
    size, inflater = png.inflated_size, zlib_ng.decompressobj()
    # The spare byte takes it on to the checksum. Like libpng, it ignores data after the last row.
    rows: bytes = inflater.decompress(png.deflated(), size + 1)
    if len(rows) < size:
        raise ValueError(f"it is truncated: it holds {len(rows)} of its rows' {size} bytes")
    if len(rows) == size and not inflater.eof:
        raise ValueError("it is truncated: its rows lack their checksum")
    return rows


def encode_png(image: Any, compression: int = -1, name: str | None = None) -> Any:
    """A PNG file's `bytes`, as from `tf.io.encode_png`. It releases the GIL.

    Args:
        image: An array of uint8 or uint16, as height x width x channels. The channels are gray,
            gray and alpha, RGB, or RGBA. With leading axes, the result is an array of `bytes`.
        compression: zlib's level, from 0 (none) to 9 (the smallest file), or -1 for its default.
        name: Accepted as in TensorFlow, and not used.
    """
    pixels = np.asarray(image)
    if pixels.dtype.newbyteorder("=") not in (UINT8, UINT16):
        raise TypeError(f"a PNG holds uint8 or uint16, not {pixels.dtype}; convert the image first")
    if pixels.ndim < 3 or pixels.shape[-1] not in _COLOUR_TYPES or 0 in pixels.shape[-3:]:
        raise ValueError(
            "the image must be height x width x channels, with some pixels and 1 to 4 channels, "
            f"but has the shape {list(pixels.shape)}"
        )
    if (level := integer(compression, "compression", -1)) > 9:
        raise ValueError(f"compression must be -1 to 9, not {compression}")
    pixels = np.require(pixels, pixels.dtype.newbyteorder("="), ["C", "A"])
    if pixels.ndim == 3:
        return _encode_one(pixels, level)
    files = [_encode_one(each, level) for each in pixels.reshape(-1, *pixels.shape[-3:])]
    return np.array(files, object).reshape(pixels.shape[:-3])


def _encode_one(pixels: Array, level: int) -> bytes:
    height, width, channels = pixels.shape
    header = struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, _COLOUR_TYPES[channels])
    deflater = zlib_ng.compressobj(level, strategy=zlib_ng.Z_FILTERED)
    rows = deflater.compress(_kernels.filter_png_rows(pixels)) + deflater.flush()
    chunks = [
        (b"IHDR", header),
        *((b"IDAT", rows[at : at + _CHUNK_BYTES]) for at in range(0, len(rows), _CHUNK_BYTES)),
        (b"IEND", b""),
    ]
    parts = [_SIGNATURE]
    for kind, data in chunks:
        checksum = zlib_ng.crc32(data, zlib_ng.crc32(kind))
        parts += [len(data).to_bytes(4), kind, data, checksum.to_bytes(4)]
    return b"".join(parts)
