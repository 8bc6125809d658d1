"""TFDS's images, against the TensorFlow function with which TFDS decodes them."""

import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tfds_by_hand import node, prepare

import feedline as fl

NOISE = np.random.default_rng(0).integers(0, 1 << 16, (16, 16, 4), np.uint16)
COLOURS = Image.fromarray(NOISE[..., :3].astype(np.uint8))


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def png(dtype, channels):
    return tf.io.encode_png(NOISE[..., :channels].astype(dtype)).numpy()


PNGS = {f"{channels} channels": png(np.uint8, channels) for channels in (1, 2, 3, 4)} | {
    "palette": saved(COLOURS.quantize(20), "PNG"),
    "clear palette": saved(COLOURS.quantize(20), "PNG", transparency=0),
}


def load(folder, encoded, shape, dtype):
    image = node("Image", shape=shape, dtype=dtype)
    [element] = fl.load_tfds(prepare(folder, {"x": image}, {"train": [[{"x": encoded}]]}))
    return element["x"]


def check(folder, encoded, channels, dtype):
    expected = tf.image.decode_image(encoded, channels, dtype=dtype).numpy()
    found = load(folder, encoded, [None] * (expected.ndim - 1) + [channels], dtype)
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channels", [None, 0, 1, 3, 4])
@pytest.mark.parametrize("name", PNGS)
def test_pngs_of_8_bits(tmp_path, name, channels, dtype):
    check(tmp_path, PNGS[name], channels, dtype)


def test_pngs_of_16_bits(tmp_path):
    check(tmp_path, png(np.uint16, 1), 1, "uint16")
    check(tmp_path, png(np.uint16, 2), None, "uint8")
    check(tmp_path, png(np.uint16, 3), 3, "uint8")
    check(tmp_path, png(np.uint16, 3), 3, "uint16")
    check(tmp_path, png(np.uint16, 1), 1, "uint8")


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_other_formats(tmp_path, dtype):
    check(tmp_path, saved(COLOURS, "BMP"), 3, dtype)
    animation = saved(COLOURS, "GIF", save_all=True, append_images=[COLOURS.rotate(90)])
    check(tmp_path, animation, 3, dtype)
