"""Seeded images and JPEGs for the tests of the image steps."""

import io

import numpy as np
from PIL import Image

from feedline import image

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
INTERPOLATIONS = ["nearest", "nearest-exact", "bilinear", "bicubic", "lanczos"]


def noise(rng, height, width, channels=3):
    return rng.integers(0, 256, (height, width, channels), np.uint8)


def jpeg_of(pixels, mode=None, **options):
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    picture.convert(mode or picture.mode).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def by_pillow(encoded):
    return np.asarray(Image.open(io.BytesIO(encoded)).convert("RGB"))


def random_jpeg(rng, largest=90, modes=("RGB",) * 4 + ("L", "CMYK")):
    """Noise, in which a decoder's slightest slip shows, in any of the usual kinds of JPEG."""
    return jpeg_of(
        noise(rng, *rng.integers(1, largest, 2)),
        pick(rng, modes),
        quality=int(rng.integers(30, 101)),
        subsampling=int(rng.integers(3)),
        progressive=rng.random() < 0.2,
        restart_marker_blocks=pick(rng, [0, 0, 3]),
    )


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_step(rng):
    size = rng.integers(1, 60, 2).tolist()
    sampling = {"interpolation": pick(rng, INTERPOLATIONS), "antialias": rng.random() < 0.5}
    mode = pick(rng, ["constant", "constant", "edge", "reflect", "symmetric"])
    return pick(
        rng,
        [
            image.Resize(size, **sampling),
            image.Resize(size[0], max_size=80, **sampling),
            image.CenterCrop(size),
            image.RandomCrop(size, rng.integers(0, 5, 4), True, int(rng.integers(256)), mode),
            image.RandomResizedCrop(size, **sampling),
            image.RandomFlip(vertical=rng.random() < 0.3),
            image.ColorJitter(0.4, 0.4, 0.4, 0.2),
        ],
    )


def random_steps(rng):
    steps = [random_step(rng) for _ in range(rng.integers(1, 5))]
    if rng.random() < 0.2:
        steps.insert(rng.integers(len(steps)), image.Normalize(0, 1))
    if rng.random() < 0.6:
        dtype = pick(rng, ["float32", "float32", "float16", "bfloat16"])
        steps.append(image.Normalize(0.4, 0.25, dtype, rng.random() < 0.5))
    return steps
