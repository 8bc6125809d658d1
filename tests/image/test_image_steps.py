"""The image steps, called on one value."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from pictures import MEAN, STD, by_pillow, jpeg_of, noise, pick, random_steps
from PIL import Image

import feedline as fl
from feedline import _kernels, image


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def coordinates(height, width):
    """An image whose pixels hold their own row and column."""
    return np.stack(np.indices((height, width), np.int32), -1)


@pytest.mark.parametrize(
    ("step", "before", "after"),
    [
        (image.Resize(256), (375, 500), (256, 341)),
        (image.Resize([256]), (500, 375), (341, 256)),
        (image.Resize(20, max_size=30), (10, 100), (3, 30)),
        (image.Resize(None, max_size=50), (10, 100), (5, 50)),
        (image.Resize((7, 9)), (1, 1), (7, 9)),
    ],
)
def test_the_size_of_a_resize(step, before, after):
    assert step(np.full((*before, 3), 77, np.uint8)).tolist() == np.full((*after, 3), 77).tolist()


@pytest.mark.parametrize("name", ["bilinear", "bicubic", "lanczos"])
def test_an_antialiased_resize_is_pillows(rng, name):
    pixels = noise(rng, 50, 70, 1).astype(np.float32)[..., 0]
    for size in [(13, 31), (80, 20)]:
        theirs = Image.fromarray(pixels).resize(size[::-1], Image.Resampling[name.upper()])
        assert image.Resize(size, name)(pixels) == pytest.approx(np.asarray(theirs), abs=0.01)


def test_a_nan_spreads_only_to_the_pixels_that_it_is_part_of(each_instruction_set):
    depth = np.ones((8, 8, 1), np.float32)
    depth[3, 3] = np.nan
    assert np.argwhere(np.isnan(image.Resize(4, antialias=False)(depth))).tolist() == [[1, 1, 0]]


@pytest.mark.parametrize("dtype", ["?", "u1", "u2", "i2", "i4", "i8", "f4", "f8", ">u2"])
def test_a_mask_keeps_its_labels_and_dtype(rng, dtype):
    mask = noise(rng, 6, 8, 1).astype(dtype)
    doubled = image.Resize((12, 16), "nearest")(mask)
    assert doubled.dtype.name == mask.dtype.name
    assert (doubled == mask.repeat(2, 0).repeat(2, 1)).all()


def test_center_crop_rounds_and_pads_as_torchvision_does():
    assert image.CenterCrop(2)(coordinates(7, 5))[0, 0].tolist() == [2, 2]
    assert image.CenterCrop((1, 5))(np.ones((1, 2))).tolist() == [[0, 1, 1, 0, 0]]


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_padding_is_numpys(rng, mode):
    pixels, options = noise(rng, 3, 4), {"constant_values": 9} if mode == "constant" else {}
    step = image.RandomCrop((13, 8), (1, 2, 3, 8), fill=9, padding_mode=mode)
    assert (step(pixels, rng) == np.pad(pixels, [(2, 8), (1, 3), (0, 0)], mode, **options)).all()


@pytest.mark.parametrize(
    ("fill", "message"),
    [(-100, "fill is -100, but an image of uint8"), (256, "0 to 255"), ((1, 2), "has 2 values")],
)
def test_a_fill_that_does_not_fit_is_refused_whatever_is_drawn(rng, fill, message):
    step = image.RandomCrop(2, padding=1, fill=fill)
    for _ in range(5):
        with pytest.raises(ValueError, match=message):
            step(noise(rng, 40, 40), rng)
    with pytest.raises(ValueError, match=message):
        fl.Dataset.from_tensors(b"").map_fields({(): [image.Decode(), step]})


def test_a_fill_is_judged_by_each_images_own_dtype():
    masks = fl.Dataset.range(3).map(lambda at: np.ones((1, 1), ["i2", "u1", "i2"][at]))
    steps = [image.RandomCrop((1, 3), (1, 0), fill=-100), image.RandomFlip()]
    padded = masks.map_fields({(): steps}, seed=0).ignore_errors()
    assert [mask.tolist() for mask in padded] == [[[-100, 1, -100]]] * 2


def test_random_crop_reaches_every_place(rng):
    crops = image.RandomCrop(2)(np.tile(coordinates(4, 5), (200, 1, 1, 1)), rng)
    assert set(map(tuple, crops[:, 0, 0].tolist())) == set(np.ndindex(3, 4))
    padded = image.RandomCrop((1, 3), pad_if_needed=True)(np.ones((50, 1, 1, 1)), rng)
    assert set(padded.argmax(2).ravel().tolist()) == {0, 1, 2}


def test_random_resized_crop_draws_its_area_and_ratio(rng):
    step = image.RandomResizedCrop(64, (0.1, 0.4), (0.5, 2), "nearest-exact")
    crops = step(np.tile(coordinates(64, 64), (1000, 1, 1, 1)), rng)
    height, width = (crops[:, -1, -1] - crops[:, 0, 0] + 1).T
    quantiles = [0, 0.25, 0.5, 1]
    area, ratio = np.quantile([height * width / 64**2, np.log2(width / height)], quantiles, 1).T
    assert area == pytest.approx([0.1, 0.175, 0.25, 0.4], abs=0.02)
    assert ratio == pytest.approx([-1, -0.5, 0, 1], abs=0.1)
    assert (crops.min(), crops.max()) == (0, 63)


def test_random_resized_crop_falls_back_on_the_middle(rng):
    crop = image.RandomResizedCrop((3, 4), (0.9, 1))(coordinates(3, 100), rng)
    assert (crop == coordinates(3, 100)[:, 48:52]).all()


def test_flips(rng):
    pixels = coordinates(2, 3)
    assert (image.RandomFlip(1)(pixels, rng) == pixels[:, ::-1]).all()
    assert (image.RandomFlip(1, vertical=True)(pixels, rng) == pixels[::-1]).all()
    flipped = image.RandomFlip(0.2)(np.tile(pixels, (2000, 1, 1, 1)), rng)[:, 0, 0, 1] > 0
    assert flipped.mean() == pytest.approx(0.2, abs=0.03)


def test_each_colour_change(rng):
    pixels = noise(rng, 9, 11)
    gray = np.floor(pixels @ [0.2989, 0.587, 0.114])[..., None]
    for name, other in {"brightness": 0, "contrast": gray.mean(), "saturation": gray}.items():
        changed = image.ColorJitter(**{name: (1.37, 1.37)})(pixels, rng)
        assert np.abs(changed - (1.37 * pixels - 0.37 * other).clip(0, 255)).max() <= 1
    assert (image.ColorJitter(hue=(1 / 3, 1 / 3))(pixels, rng) == np.roll(pixels, 1, -1)).all()
    assert (image.ColorJitter()(pixels, rng) == pixels).all()


def test_colour_changes_come_in_a_random_order(rng):
    pixels = np.tile(np.uint8([[[0], [200]]]), (100, 1, 1, 1))
    changed = image.ColorJitter(brightness=(2, 2), contrast=(0, 0))(pixels, rng)
    assert set(changed.ravel().tolist()) == {127, 200}


def test_normalize(rng, each_instruction_set):
    pixels = noise(rng, 5, 21)
    expected = (pixels / 255 - MEAN) / STD
    for given in (pixels, pixels / 255, pixels.astype(np.uint16) * 257):
        assert image.Normalize(MEAN, STD)(given) == pytest.approx(expected, abs=1e-6)
        planes = image.Normalize(MEAN, STD, channels_first=True)(given)
        assert planes == pytest.approx(expected.transpose(2, 0, 1), abs=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_are_rounded_as_numpy_does(rng, dtype, each_instruction_set):
    values = rng.integers(0, 1 << 32, (100, 100), np.uint32)
    values[::2] &= 0xFFFFF000  # ties
    values = values.view(np.float32)
    values[0, :3] = np.inf, -np.inf, 65520
    with np.errstate(all="ignore"):
        ours, theirs = image.Normalize(0, 1, dtype)(values), values.astype(dtype)
        assert ours.dtype == dtype
        np.testing.assert_array_equal(ours.astype("f4"), theirs.astype("f4"))


def test_every_instruction_set_gives_the_same_pixels(rng):
    for _ in range(150):
        pixels = noise(rng, *rng.integers(1, 200, 2), pick(rng, [1, 3, 3]))
        pixels = pick(rng, [pixels, pixels, pixels.astype("u2") * 257, pixels.astype("f4") / 255])
        dataset = fl.Dataset.from_tensors(pixels).map_fields(
            {(): random_steps(rng)}, 0, False, None
        )
        results = set()
        for name in _kernels.instruction_sets():
            _kernels.use_instruction_set(name)
            [result] = dataset.iterator(epoch=0)
            results.add((result.tobytes(), image.resize(pixels, (9, 30), "lanczos3").tobytes()))
        assert len(results) == 1


def test_decode_takes_every_format_and_any_leading_axes(rng):
    pixels = noise(rng, 9, 12)
    jpeg, png = jpeg_of(pixels), fl.encode_png(pixels)
    both = image.Decode()(np.array([[jpeg], [png]], object))
    assert (both[:, 0] == [by_pillow(jpeg), pixels]).all()
    assert image.Decode()(np.empty(0, object)).shape == (0, 0, 0, 3)
    for channels, count in {0: 1, 1: 1, 3: 3, 4: 4}.items():
        assert image.Decode(channels)(jpeg_of(pixels, "L")).shape == (9, 12, count)


def test_a_step_takes_any_array_and_leaves_it_alone(rng):
    pixels = noise(rng, 8, 8)
    step, kept = image.ColorJitter(brightness=(0.5, 0.5)), pixels.copy()
    for given in (pixels, np.asfortranarray(pixels), Image.fromarray(pixels)):
        assert (step(given, rng) == kept // 2).all()
    assert (pixels == kept).all()


def test_steps_are_frozen_values():
    step = image.Resize([4, 4], Image.Resampling.BICUBIC)
    step(np.ones((2, 2)))
    assert {step, pickle.loads(pickle.dumps(step))} == {image.Resize((4, 4), "bicubic")}
    with pytest.raises(AttributeError):
        step.size = 5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: image.Decode(2), "Decode: channels must be 0, 1, 3 or 4"),
        (lambda: image.Resize(0), "size must be at least 1"),
        (lambda: image.Resize((1, 2, 3)), r"\(height, width\)"),
        (lambda: image.Resize((9, 9), max_size=20), "max_size needs"),
        (lambda: image.Resize(8, "cubic"), "interpolation must be one of"),
        (lambda: image.CenterCrop(100_000), "over the limit"),
        (lambda: image.RandomCrop(2, (1, 2, 3)), "1, 2 or 4 numbers"),
        (lambda: image.RandomResizedCrop(2, (1, 0.5)), "scale must be"),
        (lambda: image.RandomResizedCrop(2, ratio=(0, 1)), "above 0"),
        (lambda: image.RandomFlip(2), "from 0 to 1"),
        (lambda: image.ColorJitter(hue=0.6), "hue must be from 0 to 0.5"),
        (lambda: image.Normalize(MEAN, (1, 1)), "mean has 3 numbers"),
        (lambda: image.Normalize(0, 0), "must not hold a 0"),
        (lambda: image.Normalize(0, 1, "int8"), "dtype must be one of"),
        (lambda: image.RandomFlip()(np.ones((2, 2))), "rng must be"),
        (lambda: image.Resize(2)(b"\xff\xd8"), r"begin with Decode\(\)"),
        (lambda: image.Resize(2)(np.ones((3, 32, 32))), "Move channels last"),
        (lambda: image.Resize(2)(np.ones((0, 4, 3))), "is no image"),
        (lambda: image.Resize(2)(np.ones((4, 4), "f2")), "not float16"),
        (lambda: image.Resize(2)(np.ones((4, 4), "?")), "only 'nearest'"),
        (lambda: image.Resize(9000)(np.ones((1, 9000))), "over the limit of 2 GiB"),
        (lambda: image.Decode()(np.ones((4, 4))), "must be bytes"),
        (lambda: image.Normalize(MEAN, STD)(np.ones((4, 4, 1))), "but the image has 1"),
        (lambda: image.Normalize(0, 1)(np.ones((4, 4), "i8")), "takes images of uint8"),
        (lambda: image.resize(np.ones((4, 4)), (2, 2)), "height, width and channels"),
        (lambda: image.resize(np.ones((4, 4, 1)), 2), r"\(height, width\)"),
        (lambda: image.resize_with_pad(np.ones((1, 99, 1)), 4, 4), "too narrow"),
        (lambda: image.crop_and_resize(np.ones((1, 2, 2, 1)), [[0] * 4], [1], (1, 1)), "0 to 0"),
    ],
)
def test_bad_arguments_and_values(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
