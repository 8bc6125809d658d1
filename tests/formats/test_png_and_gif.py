"""PNG and GIF. tests/live compares their pixels with TensorFlow's."""

import io
import pickle
import struct
import sys
import zlib

import numpy as np
import pytest
from common import to_plain
from images_by_hand import (
    GRAY,
    GRAY_ALPHA,
    PALETTE,
    RGB,
    RGBA,
    SAMPLES,
    gif,
    gif_frame,
    png,
    png_header,
    png_of_chunks,
    png_of_rows,
)
from PIL import Image

import feedline as fl

BLACK, RED, GREEN, BLUE = [0, 0, 0], [255, 0, 0], [0, 255, 0], [0, 0, 255]
COLOURS = [RED, GREEN, BLUE, [9, 9, 9]]
INDICES = np.array([[0, 1], [2, 3]])
PLTE = (b"PLTE", bytes(np.ravel(COLOURS).tolist()))
MASK = png(INDICES[..., None], PALETTE, 2, [PLTE, (b"tRNS", b"\xff\x07")])
ANIMATION = gif(
    [gif_frame(INDICES, clear=3, disposal=2), gif_frame(INDICES[:1, :1], [BLUE, RED], at=(1, 0))],
    COLOURS,
)
END = (b"IEND", b"")


def saved(array, kind):
    Image.fromarray(array).save(file := io.BytesIO(), kind)
    return file.getvalue()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("kind", [GRAY, GRAY_ALPHA, RGB, RGBA])
def test_pixels_survive_filters_interlacing_and_encoding(kind, dtype):
    top = np.iinfo(dtype).max
    pixels = np.random.default_rng(0).integers(0, top, (19, 13, SAMPLES[kind]), dtype)
    files = [png(pixels, kind, top.bit_length(), interlaced=each) for each in (False, True)]
    for data in (*files, fl.encode_png(pixels), fl.encode_png(np.asfortranarray(pixels), 0)):
        assert to_plain(fl.decode_png(data, dtype=dtype)) == to_plain(pixels)


def test_a_batch_and_a_large_image_are_encoded():
    images = np.arange(24, dtype=">u2").reshape(2, 2, 2, 3)
    assert fl.decode_png(fl.encode_png(images)[1], dtype="uint16").tolist() == images[1].tolist()
    assert fl.encode_png(images[:0]).shape == (0,)
    noise = np.random.default_rng(0).integers(0, 256, (600, 600, 3), np.uint8)
    assert np.array_equal(Image.open(io.BytesIO(fl.encode_png(noise, 0))), noise)


def test_a_palette_gains_alpha_only_with_a_dtype():
    assert fl.decode_image(MASK)[0].tolist() == fl.decode_image(MASK, 0)[0].tolist() == [RED, GREEN]
    for pixels in (fl.decode_image(MASK, dtype="uint8"), fl.decode_png(MASK)):
        assert pixels[0].tolist() == [[*RED, 255], [*GREEN, 7]]


def test_gray_is_mixed_in_linear_light_if_the_file_has_a_gamma():
    def gray(*chunks):
        return fl.decode_png(png(np.array([COLOURS]), RGB, 8, chunks), 1).ravel().tolist()

    assert gray() == [76, 149, 29, 9]
    # Only the checksum at the end of a profile is looked at.
    srgb_profile = (b"iCCP", b"sRGB\0\0" + bytes.fromhex("f784f3fb"))
    for chunk in ((b"sRGB", b"\0"), (b"gAMA", (45455).to_bytes(4)), srgb_profile):
        assert gray(chunk) == [147, 200, 95, 9]


def test_each_format_is_scaled_to_the_dtype():
    gray = np.array([[0, 51, 255]], np.uint8)
    for kind, factor in [("PNG", 257), ("GIF", 256), ("BMP", 256)]:
        data = saved(gray, kind)
        assert fl.decode_image(data, 1, "uint16").ravel().tolist() == [0, 51 * factor, 255 * factor]
        assert np.allclose(fl.decode_image(data, 1, "float32").ravel(), [0, 0.2, 1])
    for kind in ("PNG", "TIFF", "PPM"):
        data = saved(np.array([[0x1234]], np.uint16), kind)
        assert fl.decode_image(data, 4, "uint8").tolist() == [[[0x12, 0x12, 0x12, 255]]]
        assert fl.decode_image(data, 1, "float16").item() == np.float16(0x1234 / 65535)
    floats = saved(np.array([[7.5]], np.float32), "TIFF")
    assert fl.decode_image(floats, dtype="float32").item() == 7.5
    with pytest.raises(fl.ParseError, match="float32 have no fixed range"):
        fl.decode_image(floats, dtype="uint8")


def test_an_animation():
    frames = [[[RED, GREEN], [BLUE, BLACK]], [[RED, BLUE], [BLUE, BLACK]]]
    assert fl.decode_image(ANIMATION, expand_animations=True).tolist() == frames
    assert fl.decode_image(ANIMATION).tolist() == frames[0]
    assert fl.decode_image(ANIMATION, 2).tolist() == [[[76, 255], [150, 255]], [[29, 255], [0, 0]]]
    assert fl.decode_image(MASK, expand_animations=True).ndim == 3
    with pytest.raises(fl.ParseError, match=r"mask: .*2 frames.*expand_animations"):
        fl.decode_png(ANIMATION, name="mask")


def test_they_need_no_pillow(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert fl.decode_image(fl.encode_png(fl.decode_image(ANIMATION))).shape == (2, 2, 3)


@pytest.mark.parametrize("data", [MASK, ANIMATION], ids=["PNG", "GIF"])
def test_a_cut_anywhere_is_an_error(data):
    for size in range(6, len(data)):
        with pytest.raises(fl.ParseError, match="truncated"):
            fl.decode_image(data[:size])
    assert np.array_equal(fl.decode_image(data + b"more"), fl.decode_image(data))


def deflated(data):
    return png_of_chunks(png_header(1, 1), (b"IDAT", data), END)


def with_codes(codes):
    """A GIF of 2 x 2 pixels. The codes have three bits; 4 resets the table, and 5 is the end."""
    return gif([b"," + struct.pack("<4H", 0, 0, 2, 2) + b"\0\2\2" + codes + b"\0"], COLOURS)


DAMAGED = {
    "PLTE chunk at byte 33 is damaged": MASK.replace(b"\t\t\t", b"\t\t\0"),
    "no chunk starts at byte 33": MASK.replace(b"PLTE", b"PL?E"),
    "3 bits with the colour type 0": png_of_rows(png_header(1, 1, depth=3), b"\0\0"),
    "claims 0 x 1 pixels": png_of_rows(png_header(0, 1), b""),
    "before any palette": png_of_rows(png_header(1, 1, PALETTE), b"\0\0"),
    "before any pixels": png_of_chunks(png_header(1, 1), END),
    "before the header": png_of_chunks(END),
    "WHAT chunk at byte 33 is of an unknown kind": png_of_chunks(png_header(1, 1), (b"WHAT", b"")),
    "holds 2 of its rows' 4 bytes": png_of_rows(png_header(1, 2), b"\0\0"),
    "unknown filter 5": png_of_rows(png_header(1, 1), b"\5\0"),
    "lack their checksum": deflated(zlib.compress(b"\0\0")[:-4]),
    "incorrect data check": deflated(zlib.compress(b"\0\0")[:-4] + b"oops"),
    "it has no frame": gif([], COLOURS),
    "has no palette": gif([gif_frame(INDICES)]),
    "no block starts with the byte 63": gif([b"?"], COLOURS),
    "frame 0 is damaged: it uses the colour 2 of 2": gif([gif_frame(INDICES)], [RED, BLUE]),
    "too few pixels": with_codes(0b101_000_100.to_bytes(2, "little")),
    "has not defined": with_codes(0b111_000_100.to_bytes(2, "little")),
}


@pytest.mark.parametrize("message", DAMAGED)
def test_damage_is_named(message):
    with pytest.raises(fl.ParseError, match=f"mask: .*{message}"):
        fl.decode_image(DAMAGED[message], name="mask")


def test_claimed_sizes(monkeypatch):
    with pytest.raises(fl.ParseError, match=r"9000 x 9000 pixels.*max_implied_bytes"):
        fl.decode_png(png_of_rows(png_header(9000, 9000), b""))
    with pytest.raises(fl.ParseError, match="truncated"):
        fl.decode_png(png_of_rows(png_header(9000, 9000), b""), max_implied_bytes=1 << 30)
    with pytest.raises(fl.ParseError, match=r"60000 x 60000 pixels.*MAX_IMAGE_PIXELS"):
        fl.decode_png(png_of_rows(png_header(60_000, 60_000), b""), max_implied_bytes=1 << 40)
    line = np.zeros((1, 2000), int)
    repeats = gif([gif_frame(line), gif_frame(line.T), *[gif_frame(line[:, :1])] * 98], COLOURS)
    with pytest.raises(fl.ParseError, match=r"100 frames of 2000 x 2000.*max_implied_bytes"):
        fl.decode_image(repeats, expand_animations=True)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1)
    with pytest.raises(fl.ParseError, match="over the limit of 2"):
        fl.decode_image(ANIMATION)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    assert fl.decode_image(ANIMATION).shape == (2, 2, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fl.decode_png(MASK, 5), ValueError, "channels"),
        (lambda: fl.decode_png(MASK, dtype="float32"), TypeError, "uint8 or uint16"),
        (lambda: fl.decode_image(MASK, dtype="string"), TypeError, "integers or floats"),
        (lambda: fl.encode_png(np.zeros((1, 1, 1))), TypeError, "not float64"),
        (lambda: fl.encode_png(np.zeros((1, 1), np.uint8)), ValueError, r"shape \[1, 1\]"),
        (lambda: fl.encode_png(np.zeros((0, 1, 1), np.uint8)), ValueError, "some pixels"),
        (lambda: fl.encode_png(np.zeros((1, 1, 5), np.uint8)), ValueError, "1 to 4 channels"),
        (lambda: fl.encode_png(np.zeros((1, 1, 1), np.uint8), 10), ValueError, "-1 to 9"),
    ],
)
def test_wrong_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_pickle_that_names_the_old_module():
    assert pickle.loads(b"cfeedline.formats.images\ndecode_image\n.") is fl.decode_image
