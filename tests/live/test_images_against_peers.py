"""JPEG and resizing against live TensorFlow, and the image steps against live torch."""

import colorsys

import numpy as np
import pytest
import tensorflow as tf
import torch
from pictures import MEAN, STD, noise, pick, random_jpeg

import feedline as fl
from feedline import image
from feedline.formats.images.jpeg import HAS_LIBJPEG_TURBO

METHODS = ["nearest", "bilinear", "bicubic", "area", "lanczos3", "lanczos5", "gaussian"]
needs_libjpeg = pytest.mark.skipif(not HAS_LIBJPEG_TURBO, reason="built without libjpeg-turbo")


def assert_close(ours, theirs, tolerance):
    theirs = np.asarray(theirs)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert np.abs(ours.astype(float) - theirs).max(initial=0) <= tolerance


def random_images(rng):
    largest = pick(rng, [4, 40, 40, 300])
    pixels = noise(rng, *rng.integers(1, largest, 2), pick(rng, [1, 2, 3, 3, 4, 5]))
    pixels = pixels.astype(pick(rng, ["u1", "u1", "f4", "f8", "i4", "u2", "f2"]))
    return np.stack([pixels, pixels[::-1]]) if rng.random() < 0.3 else pixels


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("method", [*METHODS, "mitchellcubic"])
def test_resize(method, antialias):
    rng = np.random.default_rng(0)
    for _ in range(60):
        pixels, size = random_images(rng), rng.integers(1, pick(rng, [5, 70, 200]), 2)
        theirs = tf.image.resize(pixels, size, method, antialias=antialias)
        # The stepped cubic may round a position the other way, by 1/1024 of a pixel.
        assert_close(image.resize(pixels, size, method, antialias=antialias), theirs, 0.5)


def test_sizes_that_keep_the_aspect_ratio():
    rng = np.random.default_rng(1)
    for _ in range(150):
        pixels, size = noise(rng, *rng.integers(20, 120, 2)), rng.integers(20, 120, 2).tolist()
        method, antialias = pick(rng, METHODS), rng.random() < 0.5
        theirs = tf.image.resize(pixels, size, method, True, antialias)
        assert_close(image.resize(pixels, size, method, True, antialias), theirs, 0.5)
        theirs = tf.image.resize_with_pad(pixels, *size, method, antialias)
        assert_close(image.resize_with_pad(pixels, *size, method, antialias), theirs, 0.5)


@pytest.mark.parametrize("method", ["bilinear", "nearest"])
def test_crop_and_resize(method):
    rng = np.random.default_rng(2)
    for _ in range(150):
        pixels = random_images(rng)
        pixels = pixels if pixels.ndim == 4 else pixels[None]
        boxes = rng.uniform(-0.3, 1.3, (rng.integers(0, 5), 4)).astype("f4")
        boxes = boxes.round().clip(0, 1) if rng.random() < 0.3 else boxes
        indices = rng.integers(0, len(pixels), len(boxes), np.int32)
        arguments = pixels, boxes, indices, rng.integers(1, 30, 2, np.int32), method, -7.0
        assert_close(image.crop_and_resize(*arguments), tf.image.crop_and_resize(*arguments), 0.01)


@needs_libjpeg
def test_decode_jpeg_gives_tensorflows_pixels():
    rng = np.random.default_rng(3)
    for _ in range(400):
        encoded = random_jpeg(rng)
        shape = fl.extract_jpeg_shape(encoded)
        assert_close(shape, tf.io.extract_jpeg_shape(encoded), 0)
        options = {
            "channels": pick(rng, [0, 3] if shape[2] == 4 else [0, 1, 3]),
            "ratio": pick(rng, [1, 1, 1, 2, 4, 8]),
            "fancy_upscaling": rng.random() < 0.7,
            "dct_method": pick(rng, ["", "INTEGER_FAST", "INTEGER_ACCURATE"]),
        }
        whole = tf.io.decode_jpeg(encoded, **options).numpy()
        assert_close(fl.decode_jpeg(encoded, **options), whole, 0)
        (top, bottom), (left, right) = (
            np.sort(rng.choice(n + 1, 2, False)) for n in whole.shape[:2]
        )
        window = [top, left, bottom - top, right - left]
        ours = fl.decode_and_crop_jpeg(encoded, window, **options)
        assert_close(ours, whole[top:bottom, left:right], 0)
        if options["fancy_upscaling"] and options["ratio"] == 1 and window[3] > 4:
            # TensorFlow's own crop has other colours in its first and last columns.
            theirs = tf.io.decode_and_crop_jpeg(encoded, window, **options)
            assert_close(ours[:, 1:-1], theirs[:, 1:-1], 0)


@needs_libjpeg
def test_a_cut_jpeg_is_recovered_as_if_it_had_an_end():
    encoded = fl.encode_jpeg(noise(np.random.default_rng(4), 64, 64))[:2000]
    theirs = tf.io.decode_jpeg(encoded + b"\xff\xd9")
    assert_close(fl.decode_jpeg(encoded, try_recover_truncated=True), theirs, 0)


@needs_libjpeg
def test_encode_jpeg_gives_tensorflows_bytes():
    rng = np.random.default_rng(5)
    for _ in range(100):
        pixels = noise(rng, *rng.integers(1, 150, 2), pick(rng, [1, 3]))
        flags = ["progressive", "optimize_size", "chroma_downsampling"]
        options = {name: rng.random() < 0.5 for name in flags} | {
            "quality": int(rng.integers(101)),
            "density_unit": pick(rng, ["in", "cm"]),
            "x_density": int(rng.integers(1, 999)),
            "xmp_metadata": pick(rng, ["", "<x/>"]),
        }
        assert fl.encode_jpeg(pixels, **options) == tf.io.encode_jpeg(pixels, **options).numpy()


def by_torch(pixels, size, mode, antialias):
    planes = torch.from_numpy(pixels).permute(2, 0, 1)[None].float()
    options = {} if "nearest" in mode else {"antialias": antialias}
    return torch.nn.functional.interpolate(planes, size, mode=mode, **options)[0].permute(1, 2, 0)


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_the_resize_step(mode, antialias):
    rng = np.random.default_rng(6)
    for _ in range(80):
        pixels = noise(rng, *rng.integers(2, pick(rng, [6, 60, 400]), 2), pick(rng, [1, 3, 4, 6]))
        size = rng.integers(2, pick(rng, [6, 70, 250]), 2).tolist()
        step, theirs = (
            image.Resize(size, mode, antialias=antialias),
            by_torch(pixels, size, mode, antialias),
        )
        assert_close(step(pixels.astype("f4")), theirs, 0.02)
        assert_close(step(pixels), theirs.round().clamp(0, 255).byte(), 1)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_normalize(dtype):
    pixels = noise(np.random.default_rng(7), 19, 37)
    exact = image.Normalize(MEAN, STD, channels_first=True)(pixels)
    mean, std = torch.tensor(MEAN)[:, None, None], torch.tensor(STD)[:, None, None]
    assert_close(exact, (torch.from_numpy(pixels).permute(2, 0, 1) / 255 - mean) / std, 1e-6)
    narrow = image.Normalize(
        torch.tensor(MEAN, dtype=torch.float64), STD, getattr(torch, dtype), True
    )
    assert_close(
        narrow(pixels).astype("f4"), torch.from_numpy(exact).to(getattr(torch, dtype)).float(), 0
    )


def test_the_hue_turns_as_in_tensorflow_and_colorsys():
    rng = np.random.default_rng(8)
    pixels = noise(rng, 16, 16).astype("f4") / 255
    for turn in (-0.5, -0.31, 0.02, 0.4):
        ours = image.ColorJitter(hue=(turn, turn))(pixels, rng)
        assert_close(ours, tf.image.adjust_hue(pixels, turn), 1e-5)
        hue, *rest = colorsys.rgb_to_hsv(*pixels[0, 0].tolist())
        assert ours[0, 0] == pytest.approx(colorsys.hsv_to_rgb((hue + turn) % 1, *rest), abs=1e-5)
