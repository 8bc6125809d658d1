"""`load_tfds` says so, once, where a feature does not come as TFDS gives it."""

import json
import re

import numpy as np
import pytest
from command_line import run
from common import outcomes, to_plain
from tfds_by_hand import FORMS, describe, node, prepare, sequence, tensor

import feedline as fl

NUMBER = tensor("int64")
NESTED = {"x/ragged_flat_values": [1, 2], "x/ragged_row_lengths_0": [2]}
# Each is a description, a record, the value of "x", and what the warning says.
DIFFERENT = {
    "lazy audio": (
        node("Audio", shape=[None], lazy_decode=True, file_format="flac"),
        {"x": b"fLaC"},
        b"fLaC",
        "bytes of its flac file, where TFDS gives samples. Decode it",
    ),
    "encoded text": (node("Text", use_encoder=True), {"x": [1, 2]}, np.int64([1, 2]), "token ids"),
    "unknown": (node("Flow"), {"x": 0.5}, np.float32(0.5), r"unknown class '.*\.Flow'"),
    "datasets in a sequence": (
        sequence(node("Dataset", feature=NUMBER)),
        NESTED,
        fl.RaggedTensor(np.int64([1, 2]), [0, 2]),
        "comes as arrays, where TFDS gives a dataset",
    ),
    "fixed rows": (
        sequence(sequence(sequence(NUMBER, 1))),
        {**NESTED, "x/ragged_row_lengths_1": [1, 1]},
        fl.RaggedTensor(np.int64([[1], [2]]), [0, 2]),
        "fixed length 1",
    ),
}


def holding(folder, description, record, form="current"):
    return prepare(folder, {"x": description}, {"train": [[record]], "test": [[record]]}, form)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", DIFFERENT)
def test_a_difference_is_logged_once(tmp_path, caplog, name, form):
    description, record, expected, words = DIFFERENT[name]
    for split in ("train", "test"):
        dataset = fl.load_tfds(holding(tmp_path, description, record, form), split)
        checked = fl.Dataset.from_generator(dataset.__iter__, output_signature=dataset.element_spec)
        assert outcomes(dataset) == outcomes(checked) == [to_plain({"x": expected})]
    [message] = caplog.messages
    assert re.match(f"load_tfds: in 'toy', the feature 'x' .*{words}", message)
    assert any(note in message for note in run("inspect", tmp_path, "--json").json["notes"])


@pytest.mark.parametrize("name", ["mine.Flow", "mine.Tensor"])
@pytest.mark.parametrize("is_current", [True, False])
def test_a_subclass_comes_as_its_base(tmp_path, caplog, name, is_current):
    body = {"dtype": "int8"}
    own = {"pythonClassName": name, "tensor": body}
    old = {"type": name, "content": body, "proto_cls": "tensorflow_datasets.TensorFeature"}
    description = describe({}, "oldest") | {"content": {"x": own if is_current else old}}
    (holding(tmp_path, NUMBER, {"x": 1}) / "features.json").write_text(json.dumps(description))
    assert outcomes(fl.load_tfds(tmp_path)) == [to_plain({"x": np.int8(1)})]
    [message] = caplog.messages
    assert f"{name!r}, which is not imported, so it comes as a plain Tensor" in message


def test_a_dataset_in_a_dataset(tmp_path, caplog):
    folder = holding(tmp_path, node("Dataset", feature=node("Dataset", feature=NUMBER)), NESTED)
    fl.load_tfds(folder, steps="arrays")
    assert not caplog.messages
    [episode] = fl.load_tfds(folder)
    assert outcomes(episode["x"]) == [to_plain(np.int64([1, 2]))]
    [message] = caplog.messages
    assert "from_tensor_slices" in message


def test_an_unknown_class_among_the_steps(tmp_path, caplog):
    fl.load_tfds(holding(tmp_path, node("Dataset", feature={"a": node("Flow")}), {"x/a": [1, 2]}))
    unknown, steps = caplog.messages
    assert "'x/a' is of the unknown class" in unknown
    assert "'x' is a Dataset that holds" in steps


def test_no_features_json(tmp_path, caplog):
    fl.load_tfds(prepare(tmp_path, None, {"train": [[{"x": 1}]]}))
    [message] = caplog.messages
    assert "there is no features.json" in message


def test_fields_in_snake_case(tmp_path, caplog):
    description = {"features_dict": {"features": {"x": {"bounding_box": {}}}}}
    folder = holding(tmp_path, NUMBER, {"x": [0.0] * 4})
    (folder / "features.json").write_text(json.dumps(description))
    assert fl.load_tfds(folder).element_spec == {"x": fl.TensorSpec([4], "float32")}
    assert not caplog.messages
