"""PNG and GIF, which must give exactly TensorFlow's pixels."""

import io
import itertools
import zlib

import numpy as np
import pytest
import tensorflow as tf
from images_by_hand import GRAY, KINDS, PALETTE, RGB, RGBA, SAMPLES, gif, gif_frame, png
from PIL import Image

import feedline as fl

DTYPES = (tf.uint8, tf.uint16, tf.float32)
COLOURS = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 11, 3), np.uint8))
SRGB = (b"sRGB", b"\0")
PRIMARIES = np.array([31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000], ">u4")
WIDE_PRIMARIES = np.array([31270, 32900, 70800, 29200, 17000, 79700, 13100, 4600], ">u4")


def gamma(value):
    return b"gAMA", value.to_bytes(4)


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def check(data, channels=(0, 1, 3, 4), dtypes=DTYPES, expand=True):
    for count, dtype in itertools.product(channels, dtypes):
        arguments = (data, count, dtype, None, expand)
        expected = tf.io.decode_image(*arguments).numpy()
        found = fl.decode_image(*arguments)
        np.testing.assert_array_equal(found, expected, f"{count} of {dtype}", strict=True)


def random_png(rng, kind, depth, chunks=(), side=20, is_clear=False, interlaced=False):
    samples = rng.integers(0, 1 << depth, (*rng.integers(1, side, 2), SAMPLES[kind]))
    # Gray pixels take another path through libpng.
    is_gray = rng.random(samples.shape[:2]) < 0.3
    samples[is_gray, :3] = samples[is_gray, :1]
    chunks, colours = list(chunks), rng.integers(1, (1 << min(depth, 8)) + 1)
    if kind == PALETTE:
        chunks.append((b"PLTE", rng.bytes(3 * colours)))  # some pixels may lie beyond it
    if is_clear and kind == PALETTE:
        chunks.append((b"tRNS", rng.bytes(rng.integers(0, colours + 2))))
    elif is_clear:
        unused_bits = rng.choice([0, 1 << depth]) & 0xFFFF
        chunks.append((b"tRNS", (samples[0, 0] | unused_bits).astype(">u2").tobytes()))
    return png(samples, kind, depth, chunks, interlaced)


@pytest.mark.parametrize(("kind", "depth"), KINDS)
def test_every_kind_of_png(kind, depth):
    rng = np.random.default_rng([kind, depth])
    for side, is_clear, interlaced in itertools.product((3, 6, 20, 40), (False, True), (0, 1)):
        check(random_png(rng, kind, depth, (), side, is_clear, interlaced))


COLOUR_CHUNKS = {
    "sRGB": [SRGB],
    "all three": [SRGB, gamma(45455), (b"cHRM", PRIMARIES.tobytes())],
    "primaries": [(b"cHRM", WIDE_PRIMARIES.tobytes())],
    "primaries and gamma": [(b"cHRM", WIDE_PRIMARIES.tobytes()), gamma(55556)],
    "a gamma near sRGB's": [SRGB, gamma(44000)],
    "a gamma far from sRGB's": [SRGB, gamma(70000)],
    "sRGB after a gamma": [gamma(70000), SRGB],
    "two gammas": [gamma(70000), gamma(45455), SRGB],
    "a gamma of 0": [gamma(0), SRGB],
    "a short gamma": [(b"gAMA", b"\1"), gamma(50000)],
    "an unknown intent": [(b"sRGB", b"\7"), gamma(50000)],
    "no profile": [(b"iCCP", b"name\0\0" + zlib.compress(bytes(range(200))))],
} | {
    f"gamma {value}": [gamma(value)]
    for value in (16, 45455, 94999, 95000, 95300, 100000, 105000, 105100, 220000, 625000000)
}


@pytest.mark.parametrize("name", COLOUR_CHUNKS)
def test_gray_follows_the_colour_space(name):
    rng = np.random.default_rng(0)
    for kind, depth in [(GRAY, 8), (PALETTE, 8), (RGB, 8), (RGBA, 8), (RGB, 16), (RGBA, 16)]:
        check(random_png(rng, kind, depth, COLOUR_CHUNKS[name], 100), (1, 3), DTYPES[:2])


def test_gray_with_any_gamma_and_significant_bits():
    rng = np.random.default_rng(0)
    for depth, bits in itertools.product((8, 16), range(18)):
        chunks = [gamma(int(rng.integers(10_000, 300_000))), (b"sBIT", bytes([1, bits, 2]))]
        check(random_png(rng, RGB, depth, chunks, 100), [1], DTYPES[:2])


def test_chunks_that_are_out_of_place_or_damaged():
    samples, palette = np.arange(64).reshape(8, 8, 1), (b"PLTE", bytes(range(192))[::-1])
    for chunks in (
        [palette, gamma(45455)],
        [(b"tRNS", b"\1"), palette],
        [palette, (b"tRNS", b"\1"), (b"tRNS", b"\2")],
    ):
        check(png(samples, PALETTE, 8, chunks))
    check(png(samples, PALETTE, 8, [palette, (b"tRNS", b"abc")]).replace(b"abc", b"abd"))


def test_the_rarer_dtypes():
    dtypes = (tf.int8, tf.int16, tf.int32, tf.int64, tf.uint32, tf.float64)
    check(random_png(np.random.default_rng(0), RGB, 16), [0], dtypes)
    check(saved(COLOURS, "PNG"), [0], dtypes)
    check(saved(COLOURS, "GIF"), [0], dtypes)


def test_other_formats():
    check(saved(COLOURS, "BMP"), (0, 3, 4))
    check(saved(Image.new("L", (8, 8), 200), "JPEG"), (0, 1, 3))
    still = saved(COLOURS, "WEBP", lossless=True)
    check(still, [0], [tf.uint8])
    check(still, [0], [tf.uint8], expand=False)
    frames = [COLOURS.rotate(angle).convert("RGBA") for angle in (0, 90)]
    frames[0].putpixel((0, 0), (0, 0, 0, 0))
    moving = saved(frames[0], "WEBP", lossless=True, save_all=True, append_images=frames[1:])
    check(moving, [4], [tf.uint8])


def random_gif(rng, side):
    def palette():
        return rng.integers(0, 256, (2 ** rng.integers(1, 9), 3))

    shared, frames = palette(), []
    for _ in range(rng.integers(1, 5)):
        own = palette() if rng.random() < 0.5 else None
        indices = rng.integers(0, len(shared if own is None else own), rng.integers(1, side, 2))
        indices[rng.random(indices.shape) < rng.random()] = 1  # long runs
        frame = gif_frame(
            indices,
            own,
            at=rng.integers(0, side // 2, 2) * rng.integers(2),
            clear=rng.choice([None, 0, 1, 200]),
            disposal=rng.integers(4),
            interlaced=rng.random() < 0.5,
            resets=rng.random() < 0.5,
        )
        frames.append(frame + rng.choice(np.array([b"", b"!\xfe\2hi\0"], object)))
    return gif(frames, shared, rng.integers(1, 2 * side, 2))


@pytest.mark.parametrize(("side", "count"), [(4, 40), (24, 60), (200, 15)])
def test_any_gif(side, count):
    rng = np.random.default_rng(side)
    for _ in range(count):
        data = random_gif(rng, side)
        check(data, [0])
        check(data, [3], [tf.uint8], expand=False)


@pytest.mark.parametrize("dtype", DTYPES[:2])
def test_decode_png_takes_other_formats(dtype):
    for data in (
        saved(COLOURS.quantize(9), "PNG", transparency=1),
        saved(COLOURS, "GIF"),
        saved(Image.new("L", (8, 8), 200), "JPEG"),
    ):
        expected = tf.io.decode_png(data, dtype=dtype).numpy()
        np.testing.assert_array_equal(fl.decode_png(data, dtype=dtype), expected, strict=True)
    moving = saved(COLOURS, "GIF", save_all=True, append_images=[COLOURS.rotate(90)])
    for decode in (tf.io.decode_png, fl.decode_png):
        with pytest.raises((tf.errors.InvalidArgumentError, fl.ParseError), match="2 frames"):
            decode(moving)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_encode_png(dtype, channels):
    rng = np.random.default_rng(channels)
    images = rng.integers(0, 3, (2, 3, 40, 30, channels)).cumsum(2).cumsum(3).astype(dtype)
    for level in (-1, 0, 9):
        found, expected = fl.encode_png(images, level), tf.io.encode_png(images, level).numpy()
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert sum(map(len, found.flat)) < 1.1 * sum(map(len, expected.flat))
        for at in np.ndindex(2, 3):
            assert found[at][:33] == expected[at][:33]  # the header
            assert np.array_equal(tf.io.decode_png(found[at], dtype=dtype), images[at])
