"""JPEG, through libjpeg-turbo and through Pillow. tests/live compares it with TensorFlow."""

import numpy as np
import pytest
from pictures import by_pillow, jpeg_of, noise, random_jpeg

import feedline as fl
from feedline import image
from feedline.formats.images import jpeg

PIXELS = noise(np.random.default_rng(0), 48, 64)
FILE = jpeg_of(PIXELS)
needs_libjpeg = pytest.mark.skipif(not jpeg.HAS_LIBJPEG_TURBO, reason="built without it")


@pytest.fixture(params=[pytest.param(True, marks=needs_libjpeg), False], ids=["turbo", "pillow"])
def either_decoder(request, monkeypatch):
    monkeypatch.setattr(jpeg, "HAS_LIBJPEG_TURBO", request.param)


def top_corner(encoded):
    steps = [image.Decode(), image.Resize(48, "nearest"), image.CenterCrop(2)]
    return next(iter(fl.Dataset.from_tensors(encoded).map_fields({(): steps})))


DECODERS = [fl.decode_jpeg, fl.decode_image, image.Decode(), top_corner]


def test_the_pixels_are_pillows(either_decoder):
    rng = np.random.default_rng(1)
    for _ in range(40):
        encoded = random_jpeg(rng, modes=["RGB", "L"])
        accurate = fl.decode_jpeg(encoded, 3, dct_method="INTEGER_ACCURATE")
        for ours in (accurate, fl.decode_image(encoded, 3), image.Decode()(encoded)):
            assert (ours == by_pillow(encoded)).all()
    inks = jpeg_of(PIXELS, "CMYK")
    assert np.abs(image.Decode()(inks).astype(int) - by_pillow(inks)).max() <= 1


def test_a_cropped_decode_is_a_crop_of_the_whole(either_decoder):
    rng = np.random.default_rng(2)
    for _ in range(40):
        whole = fl.decode_jpeg(encoded := random_jpeg(rng))
        for _ in range(10):
            (y, bottom), (x, right) = (
                np.sort(rng.choice(n + 1, 2, False)) for n in whole.shape[:2]
            )
            part = fl.decode_and_crop_jpeg(encoded, [y, x, bottom - y, right - x])
            assert (part == whole[y:bottom, x:right]).all()


def test_shapes_and_a_round_trip(either_decoder):
    smooth = image.Resize((45, 70))(PIXELS[:3, :3])
    encoded = fl.encode_jpeg(smooth, quality=100, chroma_downsampling=False, xmp_metadata="<a/>")
    assert np.abs(fl.decode_jpeg(encoded).astype(int) - smooth).mean() < 2
    assert b"<a/>" in encoded
    assert fl.extract_jpeg_shape(encoded).tolist() == [45, 70, 3]
    assert fl.decode_jpeg(encoded, 1, ratio=4).shape == (12, 18, 1)
    assert (fl.decode_jpeg(fl.encode_png(PIXELS)) == PIXELS).all()


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("decode", DECODERS)
def test_a_cut_file_is_an_error_even_below_the_crop(either_decoder, decode, progressive):
    whole = jpeg_of(PIXELS, progressive=progressive)
    for size in [3, 4, 21, 170, 600, len(whole) // 2, len(whole) - 10]:
        with pytest.raises(fl.ParseError):
            decode(whole[:size])


@needs_libjpeg
def test_a_cut_file_that_was_given_an_end_is_an_error_unless_it_is_to_be_recovered():
    cut = FILE[: len(FILE) * 2 // 3]
    with pytest.raises(fl.ParseError, match="cut short"):
        image.Decode()(cut + b"\xff\xd9")
    recovered = fl.decode_jpeg(cut, try_recover_truncated=True)
    assert (recovered[:8] == fl.decode_jpeg(FILE)[:8]).all()
    assert (recovered[-1] == 128).all()


@pytest.mark.parametrize("decode", DECODERS)
def test_files_as_cameras_and_editors_save_them(either_decoder, decode):
    thumbnail = jpeg_of(PIXELS[:5, :7])
    exif = b"\xff\xe1" + (len(thumbnail) + 8).to_bytes(2) + b"Exif\0\0" + thumbnail
    for saved in (
        FILE + bytes(500),
        FILE[:2] + exif + FILE[2:],
        FILE[:20] + b"\xff\xff" + FILE[20:],
    ):
        assert (decode(saved) == decode(FILE)).all()
        assert fl.extract_jpeg_shape(saved).tolist() == [48, 64, 3]


@pytest.mark.parametrize("decode", DECODERS)
def test_a_claimed_size_is_checked(either_decoder, decode):
    at = FILE.index(b"\xff\xc0") + 5
    with pytest.raises(fl.ParseError, match=r"9000 x 9000 pixels.*max_implied_bytes"):
        decode(FILE[:at] + (9000).to_bytes(2) * 2 + FILE[at + 4 :])


@needs_libjpeg
def test_endless_scans_are_refused():
    whole = jpeg_of(PIXELS, progressive=True)
    last = whole[whole.rindex(b"\xff\xda") : -2]
    with pytest.raises(fl.ParseError, match=r"over 500 scans|damaged"):
        fl.decode_jpeg(whole[:-2] + last * 600 + whole[-2:], try_recover_truncated=True)


@needs_libjpeg
def test_damage_gives_pixels_or_a_parse_error():
    rng, outcomes = np.random.default_rng(3), set()
    for _ in range(400):
        damaged = np.frombuffer(random_jpeg(rng, 30), np.uint8).copy()
        damaged[rng.integers(3, len(damaged), 3)] = rng.choice([0, 1, 17, 200, 255], 3)
        try:
            outcomes.add(image.Decode()(damaged.tobytes()).ndim)
        except fl.ParseError:
            outcomes.add("error")
    assert outcomes == {3, "error"}


def test_stats_say_when_pillow_decodes(either_decoder):
    with iter(fl.Dataset.from_tensors(FILE).map_fields({(): image.Decode()})) as iterator:
        next(iterator)
        assert ("without libjpeg-turbo" in iterator.stats().advice) != jpeg.HAS_LIBJPEG_TURBO


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fl.decode_jpeg(FILE, ratio=3), "ratio must be"),
        (lambda: fl.decode_jpeg(FILE, dct_method="FLOAT"), "dct_method must be"),
        (lambda: fl.decode_jpeg(b"hello", name="photo"), "^photo: the image cannot be decoded"),
        (lambda: fl.decode_and_crop_jpeg(FILE, [40, 0, 9, 9]), "48 rows and 64 columns"),
        (lambda: fl.extract_jpeg_shape(b"hello"), "do not start as a JPEG"),
        (lambda: fl.encode_jpeg(PIXELS / 255), "must be uint8"),
        (lambda: fl.encode_jpeg(PIXELS, "grayscale"), "width x 1 channels"),
        (lambda: fl.encode_jpeg(PIXELS, quality=101), "at most 100"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
