"""Tensors, raw bytes and images, and Examples that nobody has described."""

import io
import sys

import numpy as np
import pytest
from common import frame, to_plain, write
from PIL import Image
from protobuf_by_hand import entry, example, field, varint

import feedline as fl


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6, dtype=np.int16).reshape(2, 3).T,
        np.float32(1.5),
        np.zeros((2, 0), bool),
        np.array([1 + 2j]),
        np.array([[b"a\0", b""]], object),
    ],
    ids=repr,
)
def test_a_tensor_survives(array):
    parsed = fl.parse_tensor(fl.serialize_tensor(array), array.dtype)
    assert to_plain(parsed) == to_plain(array)
    assert not parsed.shape or parsed.flags.writeable


def test_a_tensor_with_listed_values():
    int32_of_3 = b"\x08\x03" + field(2, field(2, b"\x08\x03"))
    assert fl.parse_tensor(int32_of_3 + field(7, varint(-1), varint(5))).tolist() == [-1, 5, 5]


def test_a_bad_tensor():
    data = fl.serialize_tensor(np.arange(3))
    with pytest.raises(fl.ParseError, match="holds int64 values, but out_type is float32"):
        fl.parse_tensor(data, "float32")
    huge = b"\x08\x01" + field(2, field(2, b"\x08" + varint(2**50)))
    for bad in (b"", b"text", data[:-1], huge):
        with pytest.raises(fl.ParseError, match="not a tensor"):
            fl.parse_tensor(bad)


def test_decode_raw():
    assert fl.decode_raw(b"\1\0\0\1", "uint16").tolist() == [1, 256]
    assert fl.decode_raw([b"\1\0", b"\0\1"], "int16", little_endian=False).tolist() == [[256], [1]]
    assert fl.decode_raw([b"\1", b"\2\3\4"], "uint8", fixed_length=2).tolist() == [[1, 0], [2, 3]]
    with pytest.raises(fl.ParseError, match=r"string 1 has 3 bytes.*fixed_length"):
        fl.decode_raw([b"\1", b"\2\3\4"], "uint8")
    with pytest.raises(fl.ParseError, match="3 bytes are no multiple of 4"):
        fl.decode_raw(b"abc", "float32")


def encode(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("mode", "kind", "pixel"),
    [
        ("RGB", "PNG", [255, 0, 0]),
        ("RGBA", "PNG", [255, 0, 0, 255]),
        ("P", "PNG", [255, 0, 0]),
        ("P", "GIF", [255, 0, 0]),
        ("L", "PNG", [76]),
        ("LA", "PNG", [76, 255]),
        ("L", "JPEG", [76]),
        ("RGB", "JPEG", [255, 0, 0]),
        ("CMYK", "JPEG", [255, 0, 0]),
        ("RGB", "BMP", [255, 0, 0]),
    ],
)
def test_an_image_has_three_axes(mode, kind, pixel):
    data = encode(Image.new("RGB", (5, 3), "red").convert(mode), kind)
    pixels = fl.decode_image(data)
    assert (pixels.shape, pixels.dtype) == ((3, 5, len(pixel)), np.uint8)
    assert np.allclose(pixels, pixel, atol=2)
    assert pixels.flags.writeable
    for channels in (1, 2, 3, 4):
        assert fl.decode_image(data, channels).shape == (3, 5, channels)


def test_a_depth_image_keeps_its_bits():
    depth = np.array([[0, 300, 65535]], np.uint16)
    data = encode(Image.fromarray(depth), "PNG")
    assert to_plain(fl.decode_image(data)) == to_plain(depth[..., None])
    assert fl.decode_image(data, 4)[0, 1].tolist() == [300, 300, 300, 65535]


def test_a_bad_image():
    noise = np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8)
    with pytest.raises(fl.ParseError, match=r"cut short|truncated"):
        fl.decode_image(encode(Image.fromarray(noise), "JPEG")[:-500])
    with pytest.raises(fl.ParseError, match="its 13 bytes do not start as"):
        fl.decode_image(b"<html></html>")


def test_without_pillow_no_image_is_dropped_as_bad(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(ImportError, match=r"\[images\]"):
        list(fl.Dataset.from_tensors(b"P5 1 1 255 x").map(fl.decode_image).ignore_errors())
    assert not list(fl.Dataset.from_tensors(b"no image").map(fl.decode_image).ignore_errors())


def test_decode_example():
    record = fl.serialize_sequence_example(
        {"b": "x", "a": [1, 2], "c": 0.5, "none": None}, {"a": [[1], []], "s": ["y"]}
    )
    found = fl.decode_example(record)
    assert list(found) == ["a", "b", "c", "none", "feature_lists/a", "s"]
    assert [found[name].tolist() for name in "abc"] == [[1, 2], [b"x"], [0.5]]
    assert found["none"] is None
    assert (found["feature_lists/a"].to_list(), found["s"].to_list()) == ([[1], []], [[b"y"]])
    for bad in (b"plain text", example(entry("a", b"\x1a\x05"))):
        with pytest.raises(fl.ParseError, match=r"neither a serialized tf\.train\.Example"):
            fl.decode_example(bad)


def test_inferred_features_print_as_code_and_parse_the_files(tmp_path):
    def record(n):
        rare = {"rare": "x"} if n == 5 else {}
        return fl.serialize_example({"id": n, "it's": [0.5] * 3, "ids": np.arange(n), **rare})

    write(tmp_path / "0", b"")
    write(tmp_path / "1", frame(*map(record, range(3))))
    write(tmp_path / "2", frame(*map(record, range(3, 6))))
    features = fl.infer_features(tmp_path / "*")
    assert features == {
        "id": fl.FixedLenFeature([], "int64"),
        "ids": fl.VarLenFeature("int64"),
        "it's": fl.FixedLenFeature([3], "float32"),
        "rare": fl.VarLenFeature("string"),
    }
    assert eval(str(features)) == features
    [batch] = fl.TFRecordDataset(tmp_path / "*").batch(9).parse_example(features)
    assert batch["id"].tolist() == list(range(6))
    assert "rare" not in fl.infer_features(tmp_path / "*", num_records=2)


def test_inferring_feature_lists(tmp_path, caplog):
    records = [
        fl.serialize_sequence_example({"id": n}, {"xy": [[1, 2]] * n, "s": [["a"] * n]})
        for n in (1, 2)
    ]
    path = write(tmp_path / "f", frame(*records))
    assert list(fl.infer_features(path)) == ["id"]
    assert "feature_lists=True" in caplog.text
    lists = fl.infer_features(path, feature_lists=True)
    assert lists == {
        "s": fl.VarLenFeature("string"),
        "xy": fl.FixedLenSequenceFeature([2], "int64"),
    }
    assert eval(str(lists)) == lists


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([fl.serialize_example({"a": 1}), fl.serialize_example({"a": 1.0})], "record 1 .*float32"),
        ([b"plain text"], "record 0 .*neither"),
        ([], "no record"),
    ],
)
def test_records_that_no_features_describe(tmp_path, records, message):
    with pytest.raises(ValueError, match=message):
        fl.infer_features(write(tmp_path / "f", frame(*records)))
