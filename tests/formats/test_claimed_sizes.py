"""The size that a tensor or an image claims is checked before it takes memory."""

import io
import struct

import numpy as np
import pytest
from peaks import growth_of
from PIL import Image
from protobuf_by_hand import field, varint

import feedline as fl
from feedline.cli.render.values import to_json


def claiming(code, count, *listed):
    return bytes([8, code]) + field(2, field(2, b"\x08" + varint(count))) + b"".join(listed)


def test_a_tensor_may_imply_only_so_much():
    one = field(5, struct.pack("<f", 1))
    with pytest.raises(fl.ParseError, match=r"\(500000000,\).* 67108864\..*max_implied_bytes"):
        fl.parse_tensor(claiming(1, 500_000_000, one))
    assert fl.parse_tensor(claiming(1, 11, one), max_implied_bytes=40).sum() == 11
    with pytest.raises(fl.ParseError, match="would take 44 bytes"):
        fl.parse_tensor(claiming(1, 12, one), max_implied_bytes=40)
    assert len(fl.parse_tensor(fl.serialize_tensor(np.ones(9)), max_implied_bytes=0)) == 9
    with pytest.raises(fl.ParseError, match="out_type is int64"):
        fl.parse_tensor(claiming(1, 2**40, one), "int64", max_implied_bytes=2**99)


def test_implied_strings_share_their_bytes():
    strings = fl.parse_tensor(claiming(7, 4, field(8, b"first"), field(8, b"rest")))
    assert strings.tolist() == [b"first", b"rest", b"rest", b"rest"]
    assert strings[1] is strings[3]
    assert fl.parse_tensor(claiming(7, 2)).tolist() == [b"", b""]


def test_a_saved_element_that_does_not_fit_takes_no_memory(tmp_path):
    rows = [np.zeros(1)] * 2000 + [np.ones(50_000)] + [np.zeros(1)] * 2000
    spec = fl.TensorSpec([None], "float64")
    fl.Dataset.from_generator(lambda: rows, output_signature=spec).save(tmp_path / "s")
    load = "fl.Dataset.load(path, fl.TensorSpec([50_000], 'float64')).batch(4001)"
    growth, outcome = growth_of(f"list({load})", tmp_path / "s")
    assert growth < 30
    assert "its shape is (1,)" in outcome


def test_an_empty_array_of_many_rows_is_spelled_by_its_shape():
    assert to_json(np.empty((2**40, 0))) == {"empty": [2**40, 0]}
    assert to_json(np.empty((2, 0))) == [[], []]


def encoded(image, kind):
    image.save(file := io.BytesIO(), kind)
    return file.getvalue()


def test_an_image_may_imply_only_so_much():
    data = encoded(Image.new("RGB", (8, 8)), "JPEG")

    def claiming_side(side):
        at = data.index(b"\xff\xc0") + 5
        return data[:at] + struct.pack(">HH", side, side) + data[at + 4 :]

    with pytest.raises(fl.ParseError, match=r"9000 x 9000 pixels.*max_implied_bytes"):
        fl.decode_image(claiming_side(9000))
    with pytest.raises(fl.ParseError, match="over the limit of 9"):
        fl.decode_image(claiming_side(1500), max_implied_bytes=9)
    with pytest.raises(fl.ParseError, match="MAX_IMAGE_PIXELS"):
        fl.decode_image(claiming_side(60_000))
    blank = encoded(Image.new("1", (2000, 2000)), "PNG")
    assert fl.decode_image(blank, max_implied_bytes=0).shape == (2000, 2000, 1)


def test_a_fixed_length_is_checked_first_and_allocated_once():
    with pytest.raises(fl.ParseError, match="no multiple of 4"):
        fl.decode_raw(b"a", "float32", fixed_length=2**50 + 1)
    padded = fl.decode_raw([b"\0\1", b"\2" * 9000], "uint16", False, fixed_length=8000)
    assert padded.sum(axis=1).tolist() == [1, 0x202 * 4000]
    assert padded.flags.writeable
    assert growth_of("fl.decode_raw([b'a'] * 2, 'uint8', fixed_length=100 << 20)")[0] < 30
