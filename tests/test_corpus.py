"""Real public files, from the folder that FEEDLINE_CORPUS names."""

import hashlib
import json
import os
from pathlib import Path

import pytest

import feedline as fl

if "FEEDLINE_CORPUS" not in os.environ:
    pytest.skip("FEEDLINE_CORPUS is not set", allow_module_level=True)

CORPUS = Path(os.environ["FEEDLINE_CORPUS"])
MANIFEST = json.loads((CORPUS / "manifest.json").read_text())


def entries(kind):
    found = [entry for entry in MANIFEST if entry["kind"] == kind]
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
def test_the_shards_of_tfds_folders(entry):
    for split, count in entry["expect"]["splits"].items():
        shards = fl.TFRecordDataset(CORPUS / entry["path"] / f"*-{split}.tfrecord-*")
        assert len(list(shards)) == count
