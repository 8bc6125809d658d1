"""`tfds_info`, and `load_tfds(features=)`."""

import numpy as np
import pytest
from tfds_by_hand import node, prepare, tensor

import feedline as fl

LABEL = node("ClassLabel")
FEATURES = {
    "label": LABEL,
    "odd": node("Mine"),
    "steps": node("Dataset", feature={"verb": LABEL, "arm": {"x": tensor("float32"), "y": LABEL}}),
}
RECORD = {"label": 1, "odd": 2, "steps/verb": [0], "steps/arm/x": [0.5], "steps/arm/y": [3]}


@pytest.fixture
def folder(tmp_path):
    splits = {"train": [[RECORD] * 2, [RECORD]], "test": [[RECORD]]}
    return prepare(tmp_path / "toy" / "1.2.0", FEATURES, splits, version="1.2.0")


def test_the_splits_counts_features_and_label_names(folder):
    (folder / "label.labels.txt").write_text("cat\ndog\n")
    (folder / "steps-arm-y.labels.txt").write_text("up\n")
    assert fl.tfds_info(folder.parent) == fl.TfdsInfo(
        name="toy",
        version="1.2.0",
        path=str(folder),
        splits={"train": 3, "test": 1},
        features=("label", "odd", "steps/arm/x", "steps/arm/y", "steps/verb"),
        label_names={"label": ["cat", "dog"], "steps/arm/y": ["up"]},
    )


@pytest.mark.parametrize("text", ["\ufeffcafé\r\ndog\r\n", "café \rdog", "\ncafé\n\n dog\n\n"])
def test_label_names_as_people_save_them(folder, text):
    (folder / "label.labels.txt").write_bytes(text.encode())
    assert fl.tfds_info(folder).label_names == {"label": ["café", "dog"]}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_label_names_in_another_encoding_are_refused(folder, encoding):
    (folder / "label.labels.txt").write_bytes("café\n".encode(encoding))
    with pytest.raises(fl.DataLossError, match=r"label.labels.txt.*UTF-8"):
        fl.tfds_info(folder)


def test_only_the_named_features_are_parsed_and_warned_of(tmp_path, caplog):
    wrong = {**RECORD, "label": b"no number"}
    folder = prepare(tmp_path, FEATURES, {"train": [[wrong]]})
    [element] = fl.load_tfds(folder, steps="arrays", features=["steps/arm"])
    np.testing.assert_equal(element, {"steps": {"arm": {"x": [0.5], "y": [3]}}})
    [element] = fl.load_tfds(folder, features=("steps/verb",))
    assert list(element["steps"]) == [{"verb": 0}]
    assert not caplog.records
    assert list(fl.load_tfds(folder, features=["odd"])) == [{"odd": 2}]
    assert "'odd'" in caplog.text


@pytest.mark.parametrize(
    ("features", "error", "message"),
    [
        (["lable"], ValueError, "did you mean 'label'"),
        (["x"], ValueError, "did you mean 'steps/arm/x'"),
        (["steps/ar"], ValueError, "no feature 'steps/ar'"),
        ([], ValueError, "at least one"),
        ("label", TypeError, "a list of names"),
    ],
)
def test_wrong_features_are_refused(folder, features, error, message):
    with pytest.raises(error, match=message):
        fl.load_tfds(folder, features=features)
