"""Folders of TensorFlow Datasets, and RLDS episodes."""

import io
import json
import sys
import zlib

import ml_dtypes
import numpy as np
import pytest
from common import check_every_break, frame, outcomes, to_plain, values
from PIL import Image
from tfds_by_hand import FORMS, describe, node, numbered, prepare, sequence, tensor

import feedline as fl

PIXELS = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
DEPTH = np.array([[[0.5], [-2]]], np.float32)
GRID = np.arange(6.0).reshape(2, 3) / 7


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def gif(*frames):
    file, images = io.BytesIO(), [Image.fromarray(frame) for frame in frames]
    images[0].save(file, "GIF", save_all=True, append_images=images[1:])
    return file.getvalue()


def strings(*items):
    return np.array(items, object)


def numbers(dataset):
    return values(dataset.map(lambda element: element["n"]))


IMAGE = node("Image", shape=[None, None, 3], dtype="uint8")
# Each is a description, what is stored under "x" and the keys below it, and the value.
FEATURES = {
    "label": (node("ClassLabel", numClasses=3), {"": 2}, np.int64(2)),
    "text": (node("Text"), {"": "caf\u00e9"}, "caf\u00e9".encode()),
    "bool": (node("Scalar", dtype="bool", shape=[]), {"": 1}, np.True_),
    "uint64": (tensor("uint64"), {"": -1}, np.uint64(2**64 - 1)),
    "matrix": (tensor("int8", 2, 1), {"": [1, -2]}, np.int8([[1], [-2]])),
    "rows": (tensor("float64", None, 2), {"": [0.5, 1.0]}, np.float64([[0.5, 1]])),
    "no rows": (tensor("int32", None, 2), {"": []}, np.empty((0, 2), np.int32)),
    "strings": (tensor("string", 2), {"": ["a", ""]}, strings(b"a", b"")),
    "raw": (tensor("float64", 2, None, encoding="bytes"), {"": GRID.tobytes()}, GRID),
    "zlib": (
        tensor("float64", None, None, encoding="ZLIB"),
        {"/value": zlib.compress(GRID.tobytes()), "/shape": [2, 3]},
        GRID,
    ),
    "optional": (tensor("int32", optional=True), {}, np.int32(-(2**31))),
    "optional float64": (tensor("float64", 2, optional=True), {}, np.full(2, -np.inf)),
    "optional text": (tensor("string", optional=True), {}, b""),
    "float16": (tensor("float16"), {"": 0.5}, np.float16(0.5)),
    "bfloat16": (tensor("bfloat16", None), {"": [0.5]}, np.array([0.5], ml_dtypes.bfloat16)),
    "raw bools": (tensor("bool", 2, encoding="bytes"), {"": b"\1\0"}, np.array([True, False])),
    "raw uint64": (tensor("uint64", encoding="bytes"), {"": b"\xff" * 8}, np.uint64(2**64 - 1)),
    "rows of 3": (
        tensor("float64", None, None, 3, encoding="bytes"),
        {"/value": GRID.tobytes(), "/shape": [1, 2, 3]},
        GRID[None],
    ),
    "stereo": (
        node("Audio", shape=[None, 2], dtype="int16", encoding="ZLIB"),
        {"": zlib.compress(np.int16([1, -1]).tobytes())},
        np.int16([[1, -1]]),
    ),
    "image of no shape": (node("Image", shape=[]), {"": png(PIXELS)}, PIXELS),
    "own channels": (node("Image", shape=[2, 3, 0]), {"": png(PIXELS)}, PIXELS),
    "mask": (node("LabeledImage"), {"": png(PIXELS[..., 0])}, PIXELS[..., :1]),
    "mask in colour": (
        node("LabeledImage", shape=[1, 2, 1]),
        {"": png(np.uint8([[[0, 128, 0], [0, 0, 128]]]))},
        np.uint8([[[75], [14]]]),
    ),
    "widened": (
        node("Image", shape=[2, 3, 3], dtype="uint16"),
        {"": png(PIXELS)},
        PIXELS * np.uint16(257),
    ),
    "animation": (
        node("Image", shape=[None, 2, 3, 3]),
        {"": gif(PIXELS, PIXELS + 50)},
        np.stack([PIXELS, PIXELS + 50]),
    ),
    "images": (sequence(IMAGE), {"": [png(PIXELS)]}, PIXELS[None]),
    "no images": (sequence(IMAGE), {"": []}, np.empty((0, 0, 0, 3), np.uint8)),
    "raw rows": (
        sequence(tensor("uint8", None, encoding="bytes")),
        {"": [b"\1", b"\2"]},
        np.uint8([[1], [2]]),
    ),
    "no rows of rows": (sequence(tensor("int64", None)), {"": []}, np.empty((0, 0), np.int64)),
    "box": (node("BBoxFeature"), {"": [0, 0.25, 0.5, 1]}, np.float32([0, 0.25, 0.5, 1])),
    "audio": (node("Audio"), {"": [1, -1, 0]}, np.int64([1, -1, 0])),
    "image": (IMAGE, {"": png(PIXELS)}, PIXELS),
    "gray": (node("Image", shape=[2, 3, 1]), {"": png(PIXELS[..., 0])}, PIXELS[..., :1]),
    "depth": (
        node("Image", shape=[1, 2, 1], dtype="float32"),
        {"": png(DEPTH.view(np.uint8))},
        DEPTH,
    ),
    "video": (
        node("Video", shape=[None, 2, 3, 3]),
        {"": [png(PIXELS)] * 2},
        np.stack([PIXELS] * 2),
    ),
    "translation": (
        node("Translation", languages=["fr", "en"]),
        {"/en": "cat", "/fr": "chat"},
        {"en": b"cat", "fr": b"chat"},
    ),
    "any languages": (
        node("TranslationVariableLanguages", languages=["fr"]),
        {"/language": ["fr"], "/translation": ["chat"]},
        {"language": strings(b"fr"), "translation": strings(b"chat")},
    ),
    "sequence of dicts": (
        sequence({"a": tensor("int32", 2), "b": {"c": node("Text")}}),
        {"/a": [1, 2, 3, 4], "/b/c": ["p", "q"]},
        {"a": np.int32([[1, 2], [3, 4]]), "b": {"c": strings(b"p", b"q")}},
    ),
    "nested sequences": (
        sequence(sequence(tensor("int32"))),
        {"/ragged_flat_values": [1, 2, 3], "/ragged_row_lengths_0": [2, 0, 1]},
        fl.RaggedTensor(np.int32([1, 2, 3]), np.int64([0, 2, 2, 3])),
    ),
    "nested, of one length": (
        sequence(sequence(tensor("int32"), 2)),
        {"/ragged_flat_values": [1, 2], "/ragged_row_lengths_0": [2]},
        np.int32([[1, 2]]),
    ),
}


def with_one(folder, description, stored, form="current"):
    record = {"x" + key: value for key, value in stored.items()}
    return prepare(folder, {"x": description}, {"train": [[record] * 2]}, form)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", FEATURES)
def test_each_kind_of_feature(tmp_path, name, form, caplog):
    description, stored, expected = FEATURES[name]
    dataset = fl.load_tfds(with_one(tmp_path, description, stored, form))
    assert outcomes(dataset) == [to_plain({"x": expected})] * 2
    checked = fl.Dataset.from_generator(lambda: dataset, output_signature=dataset.element_spec)
    assert outcomes(checked) == outcomes(dataset)
    assert outcomes(dataset.batch(2).unbatch()) == outcomes(dataset)
    assert not caplog.messages


@pytest.mark.parametrize(
    ("name", "stored", "message"),
    [
        ("matrix", {"": [1]}, "1 value"),
        ("rows", {"": [0.5]}, "do not make the shape"),
        ("raw", {"": b"abc"}, "3 bytes"),
        ("zlib", {"/value": b"abc", "/shape": [1, 1]}, "not zlib data"),
        ("rows of 3", {"/value": GRID.tobytes(), "/shape": [1, 3, 2]}, "have [None, None, 3]"),
        ("no rows of rows", {"": [1, 2]}, "TFDS cannot read it either"),
        ("animation", {"": png(PIXELS)}, "shape [2, 3, 3]"),
        ("animation", {"": gif(PIXELS)[:20]}, "GIF cannot be decoded"),
        ("images", {"": [png(PIXELS), png(PIXELS[:1])]}, "[2, 3, 3] and [1, 3, 3]"),
        ("raw rows", {"": [b"a", b"bc"]}, "shapes [1] and [2]"),
        ("image", {"": b"abc"}, "cannot be decoded"),
        ("gray", {"": png(PIXELS[:1, :, 0])}, "decode_images=False"),
        ("nested sequences", {"/ragged_flat_values": [1], "/ragged_row_lengths_0": [2]}, "lengths"),
    ],
)
def test_a_record_that_does_not_fit_costs_only_itself(tmp_path, name, stored, message):
    description, good, expected = FEATURES[name]
    shard = [{"x" + key: value for key, value in s.items()} for s in (good, stored, good)]
    first, error, last = outcomes(
        fl.load_tfds(prepare(tmp_path, {"x": description}, {"train": [shard]}))
    )
    assert first == last == to_plain({"x": expected})
    assert (error.feature, error.record) == ("x", 1)
    assert message in str(error)
    assert "toy-train.tfrecord-00000" in str(error)


def test_an_absent_feature_of_a_huge_shape(tmp_path):
    folder = with_one(tmp_path, tensor("int64", 10**12, optional=True), {})
    with pytest.raises(fl.ParseError, match="over 2 GiB"):
        list(fl.load_tfds(folder))


def test_images_can_stay_encoded_and_a_png_needs_no_pillow(tmp_path, monkeypatch):
    folder = with_one(tmp_path, IMAGE, {"": png(PIXELS)})
    expected = [{"x": png(PIXELS)}] * 2
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert list(fl.load_tfds(folder, decode_images=False)) == expected
    assert (next(iter(fl.load_tfds(folder)))["x"] == PIXELS).all()


def test_an_unknown_class_is_read_as_stored_and_never_imported(tmp_path):
    folder = with_one(tmp_path, node("Text"), {"/a": [1, 2], "/b": "z"})
    description = describe({"x": node("Text")}, "current")
    description["featuresDict"]["features"]["x"] = {
        "pythonClassName": "antigravity.Custom",
        "jsonFeature": {"json": "{}"},
    }
    (folder / "features.json").write_text(json.dumps(description))
    assert (
        outcomes(fl.load_tfds(folder)) == [to_plain({"x": {"a": np.int64([1, 2]), "b": b"z"}})] * 2
    )
    assert "antigravity" not in sys.modules


@pytest.fixture
def episodes(tmp_path):
    step = {
        "action": tensor("float32", 2),
        "is_last": tensor("bool"),
        "observation": {"image": IMAGE, "objects": sequence(tensor("int64"))},
    }

    def episode(length):
        return {
            "id": length,
            "steps/action": np.arange(2.0 * length),
            "steps/is_last": np.arange(length) == length - 1,
            "steps/observation/image": [png(PIXELS + at) for at in range(length)],
            "steps/observation/objects/ragged_flat_values": np.arange(sum(range(length))),
            "steps/observation/objects/ragged_row_lengths_0": np.arange(length),
        }

    features = {"id": tensor("int64"), "steps": node("Dataset", feature=step)}
    return prepare(tmp_path, features, {"train": [[episode(3), episode(0)], [episode(2)]]})


def test_an_episodes_steps_are_a_dataset(episodes):
    dataset = fl.load_tfds(episodes)
    first, empty, _ = dataset
    assert (first["id"], len(first["steps"]), list(empty["steps"])) == (3, 3, [])
    observation = {"image": PIXELS + 2, "objects": np.int64([1, 2])}
    last = {"action": np.float32([4, 5]), "is_last": np.True_, "observation": observation}
    assert outcomes(first["steps"])[2] == to_plain(last)
    assert dataset.element_spec["steps"] == fl.DatasetSpec(first["steps"].element_spec)
    assert first["steps"].element_spec["observation"]["image"].shape == (None, None, 3)


def test_an_episodes_steps_as_arrays(episodes):
    first, empty, _ = (episode["steps"] for episode in fl.load_tfds(episodes, steps="arrays"))
    assert first["action"].tolist() == [[0, 1], [2, 3], [4, 5]]
    assert np.array_equal(first["observation"]["image"], [PIXELS, PIXELS + 1, PIXELS + 2])
    assert first["observation"]["objects"].to_list() == [[], [0], [1, 2]]
    assert empty["action"].shape == (0, 2)


@pytest.mark.parametrize("shuffle_files", [False, True])
def test_steps_resume(episodes, shuffle_files):
    def make():
        dataset = fl.load_tfds(episodes, shuffle_files=shuffle_files, seed=1).repeat(2)
        return dataset.interleave(lambda episode: episode["steps"], 2).shuffle(3, seed=2)

    assert len(check_every_break(make)) == 10
    fl.testing.check_resume(make)
    fl.testing.check_resume(lambda: fl.load_tfds(episodes, steps="arrays"), 3)


def nested(items, *row_lengths):
    lengths = {f"/ragged_row_lengths_{at}": rows for at, rows in enumerate(row_lengths)}
    return {"/ragged_flat_values": items, **lengths}


SMALL = PIXELS[:1]
RAW = tensor("uint8", None, encoding="bytes")
# Each is a step's description, what two steps store, and their values.
UNLIKE_STEPS = {
    "image": (IMAGE, {"": [png(PIXELS), png(SMALL)]}, [PIXELS, SMALL]),
    "raw": (RAW, {"": [b"\1", b"\2\3"]}, [np.uint8([1]), np.uint8([2, 3])]),
    "images": (
        sequence(IMAGE),
        nested([png(PIXELS), png(PIXELS), png(SMALL)], [2, 1]),
        [np.stack([PIXELS] * 2), SMALL[None]],
    ),
    "one image": (
        sequence(IMAGE, 1),
        nested([png(PIXELS), png(SMALL)], [1, 1]),
        [PIXELS[None], SMALL[None]],
    ),
    "ragged raw": (
        sequence(sequence(RAW)),
        nested([b"\1", b"\2\3"], [2, 1], [0, 1, 1]),
        [fl.RaggedTensor(np.uint8([[1]]), [0, 0, 1]), fl.RaggedTensor(np.uint8([[2, 3]]), [0, 1])],
    ),
}


@pytest.mark.parametrize("name", UNLIKE_STEPS)
def test_steps_whose_shapes_differ(tmp_path, name):
    step, stored, expected = UNLIKE_STEPS[name]
    folder = with_one(tmp_path, node("Dataset", feature=step), stored)
    steps = next(iter(fl.load_tfds(folder)))["x"]
    assert outcomes(steps) == list(map(to_plain, expected))
    for dataset in (steps, steps.batch(1)):
        checked = fl.Dataset.from_generator(dataset.__iter__, output_signature=dataset.element_spec)
        assert outcomes(checked) == outcomes(dataset)
    with pytest.raises(fl.ParseError, match=r"'x'.* make no one array.*steps='dataset'"):
        list(fl.load_tfds(folder, steps="arrays"))


def test_steps_of_unequal_lengths(tmp_path):
    features = {"steps": node("Dataset", feature={"a": tensor("int64"), "b": tensor("int64")})}
    folder = prepare(tmp_path, features, {"train": [[{"steps/a": [1], "steps/b": [1, 2]}]]})
    with pytest.raises(fl.ParseError, match="unequal numbers of steps: 1 in 'a', 2 in 'b'"):
        list(fl.load_tfds(folder))


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("train", range(10)),
        ("train[:10%]", [0]),
        ("train[25%:75%]", range(2, 8)),
        ("train[-20%:]", [8, 9]),
        ("train[3:8]", range(3, 8)),
        ("train[:-9]", [0]),
        ("train[5:5]", []),
        ("train[1shard]", [4, 5, 6]),
        ("train[-1shard]", [7, 8, 9]),
        ("train[:2shard]", range(7)),
        ("test + train[:1]", [10, 11, 0]),
        ("all", [10, 11, *range(10)]),
    ],
)
def test_splits(tmp_path, split, expected):
    folder = numbered(tmp_path)
    dataset = fl.load_tfds(folder, split)
    assert numbers(dataset) == list(expected)
    assert len(dataset) == len(expected)
    assert numbers(dataset.skip(1).shard(2, 0)) == list(expected)[1::2]
    assert sorted(numbers(dataset.global_shuffle(seed=1))) == sorted(expected)
    check_every_break(lambda: fl.load_tfds(folder, split, True, 1).repeat(2))


def test_shards_are_whole_files(tmp_path):
    folder = numbered(tmp_path)
    assert numbers(fl.load_tfds(folder, shard=(2, 0))) == [0, 1, 2, 3, 7, 8, 9]
    assert numbers(fl.load_tfds(folder, "train[5:]", shard=(2, 0))) == [5, 6]
    assert sorted(numbers(fl.load_tfds(folder, "train", True, shard=(2, 1)))) == [4, 5, 6]


def test_shuffled_files_have_a_new_order_in_each_epoch(tmp_path):
    folder = numbered(tmp_path, train=[2] * 8)
    epochs = np.reshape(numbers(fl.load_tfds(folder, "train", True, 5).repeat(2)), (2, 16))
    assert (np.sort(epochs) == np.arange(16)).all()
    assert (epochs[:, 1::2] == epochs[:, ::2] + 1).all()
    assert (epochs[0] != epochs[1]).any()
    assert numbers(fl.load_tfds(folder, "train", True, 5).repeat(2)) == epochs.ravel().tolist()


def test_a_shard_with_fewer_records_than_declared(tmp_path):
    folder = numbered(tmp_path)
    (folder / "toy-train.tfrecord-00001-of-00003").write_bytes(
        frame(fl.serialize_example({"n": 4}))
    )
    assert numbers(fl.load_tfds(folder)) == [0, 1, 2, 3, 4, fl.DataLossError, 7, 8, 9]
    assert numbers(fl.load_tfds(folder, "train[3:6]")) == [3, 4, fl.DataLossError]
    with pytest.raises(fl.DataLossError, match=r"has 1 records, but .* 3\. .*check_counts=False"):
        list(fl.load_tfds(folder).global_shuffle(seed=1))
    assert numbers(fl.load_tfds(folder, check_counts=False)) == [0, 1, 2, 3, 4, 7, 8, 9]
    check_every_break(lambda: fl.load_tfds(folder))


def test_an_old_folder_has_no_features_json(tmp_path):
    shard = [{"image": png(PIXELS), "a/label": n, "a/ids": np.arange(n)} for n in (1, 2)]
    folder = prepare(tmp_path, None, {"train": [shard]})
    (folder / "image.image.json").write_text('{"shape": [-1, -1, 3]}')
    info = {"name": "toy", "splits": [{"name": "train", "numShards": "1"}]}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    expected = {"a": {"ids": np.int64([0, 1]), "label": np.int64(2)}, "image": PIXELS}
    assert outcomes(fl.load_tfds(folder, "train[50%:]")) == [to_plain(expected)]


def test_the_latest_version_under_a_folder(tmp_path):
    numbered(tmp_path / "[a]" / "toy" / "1.9.0", train=[1])
    numbered(tmp_path / "[a]" / "toy" / "1.10.0", train=[2])
    assert len(fl.load_tfds(tmp_path / "[a]")) == 2
    numbered(tmp_path / "[a]" / "other" / "1.0.0")
    with pytest.raises(ValueError, match="several datasets"):
        fl.load_tfds(tmp_path / "[a]")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "val"}, r"no split 'val', only \['train', 'test'\]"),
        ({"split": "train[10]"}, "cannot read the split"),
        ({"split": "train[:11]"}, "past the split's end"),
        ({"split": "train[1%:2shard]"}, "one unit"),
        ({"shard": (4, 0)}, "too few for 4 shards"),
        ({"shard": (1, 2)}, "index must be below"),
        ({"steps": "lists"}, "steps must be"),
    ],
)
def test_bad_arguments(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        fl.load_tfds(numbered(tmp_path), **options)


def _info(**split):
    return json.dumps({"name": "toy", "splits": [{"name": "train", "numShards": 1, **split}]})


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("dataset_info.json", None, "No files match .*dataset_info.json"),
        ("toy-train.tfrecord-00002-of-00003", None, "1 of the 3 shards to read are missing"),
        ("dataset_info.json", "{", "dataset_info.json' is not JSON"),
        ("features.json", "[]", "features.json' is not as TFDS writes it"),
        ("dataset_info.json", '{"name": "toy", "fileFormat": "riegeli"}', "'riegeli'"),
        ("dataset_info.json", _info(filepathTemplate="../{SPLIT}"), "lies outside"),
    ],
)
def test_a_folder_that_cannot_be_read(tmp_path, name, contents, message):
    (numbered(tmp_path) / name).unlink()
    if contents:
        (tmp_path / name).write_text(contents)
    with pytest.raises((ValueError, fl.DataLossError), match=message):
        fl.load_tfds(tmp_path)
