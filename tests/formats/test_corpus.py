"""Real public files, from the folder that FEEDLINE_CORPUS names."""

import csv
import hashlib
import json
import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from common import outcomes

import feedline as fl

if "FEEDLINE_CORPUS" not in os.environ:
    pytest.skip("FEEDLINE_CORPUS is not set", allow_module_level=True)

CORPUS = Path(os.environ["FEEDLINE_CORPUS"])
MANIFEST = json.loads((CORPUS / "manifest.json").read_text())


def entries(*kinds):
    found = [entry for entry in MANIFEST if entry["kind"] in kinds]
    assert found
    return pytest.mark.parametrize("entry", found, ids=lambda entry: entry["name"])


def sha256(pieces):
    return hashlib.sha256(b"".join(pieces)).hexdigest()


@entries("tfrecord")
def test_tfrecord_files(entry, each_instruction_set):
    expected, path = entry["expect"], CORPUS / entry["path"]
    for compression in (None, expected["compression"]):
        records = list(fl.TFRecordDataset(path, compression))
        assert (len(records), sha256(records)) == (expected["records"], expected["sha256"])

    for name, feature in expected.get("features", {}).items():
        dtype = feature["dtype"]
        parsed = fl.TFRecordDataset(path).batch(7).parse_example({name: fl.RaggedFeature(dtype)})
        columns = [batch[name].values for batch in parsed]
        pieces = [b"".join(c) if c.dtype == object else c.tobytes() for c in columns]
        assert (sum(map(len, columns)), sha256(pieces)) == (feature["values"], feature["sha256"])


@entries("tfds")
def test_tfds_folders(entry):
    for split, count in entry["expect"]["splits"].items():
        load = partial(fl.load_tfds, CORPUS / entry["path"], split, check_counts=False)
        shards = fl.TFRecordDataset(CORPUS / entry["path"] / f"*-{split}.tfrecord-*")
        for element, record in zip(load(steps="arrays", decode_images=False), shards, strict=True):
            stored = fl.decode_example(record)
            assert dict(flattened(element)) == {key: stored[key].tolist() for key in stored}
        fl.testing.check_resume(partial(load, steps="arrays"), count)


def flattened(tree, prefix=""):
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{name}/")
        else:
            yield prefix + name, [value] if isinstance(value, bytes) else np.ravel(value).tolist()


def test_episodes_from_a_shard_that_was_cut_short():
    *episodes, error = outcomes(fl.load_tfds(CORPUS / "octo-bridge"), convert=dict)
    assert len(episodes) == 4
    assert "has 4 records, but dataset_info.json declares 25" in str(error)
    steps = list(episodes[0]["steps"])
    assert [step["is_first"] for step in steps] == [True] + [False] * (len(steps) - 1)
    assert steps[0]["observation"]["image_0"].shape[2:] == (3,)


def test_images_in_a_folder_with_no_features_json():
    element = next(iter(fl.load_tfds(CORPUS / "larq-flowers")))
    assert (element["image"].dtype, element["image"].shape[2:]) == (np.uint8, (3,))


@entries("csv")
def test_csv_files(entry):
    expected, path = entry["expect"], CORPUS / entry["path"]
    [columns] = fl.CsvDataset(path).batch(1000)
    assert [len(column) for column in columns.values()] == [expected["rows"]] * expected["columns"]

    with path.open(newline="") as file:
        header, *rows = csv.reader(file)
    assert (list(columns) == header) == expected["header"]
    for column, cells in zip(columns.values(), zip(*rows, strict=True), strict=True):
        convert = str.encode if column.dtype == object else float
        np.testing.assert_array_equal(column, list(map(convert, cells)))


@entries("checkpoint_v1", "checkpoint_v2")
def test_checkpoints(entry, tmp_path):
    def summary(arrays):
        return {
            "count": len(arrays),
            "tensors": {
                name: {
                    "dtype": "string" if array.dtype == object else array.dtype.name,
                    "shape": list(array.shape),
                    "sha256": sha256(array.flat if array.dtype == object else [array.tobytes()]),
                }
                for name, array in sorted(arrays.items())[:60]
            },
        }

    folder = CORPUS / entry["name"]
    for path in (CORPUS / entry["path"], folder, folder / "*", *folder.iterdir()):
        assert summary(fl.checkpoint.load(path)) == entry["expect"]
    for format in ("v1", "v2"):
        fl.checkpoint.save(tmp_path / format, fl.checkpoint.open(folder), format)
        assert summary(fl.checkpoint.open(tmp_path / format)) == entry["expect"]
