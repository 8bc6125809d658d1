"""What `feedline convert` writes, as TensorFlow and protobuf read it."""

import json

import numpy as np
import tensorflow as tf
from command_line import run, weights, write_records
from google.protobuf import json_format

import feedline as fl


def test_json_agrees_with_protobuf_both_ways(tmp_path):
    floats = np.random.default_rng(0).integers(0, 2**32, 2000, dtype="uint32").view("float32")
    floats = floats[np.abs(floats) >= np.finfo("float32").tiny]  # TensorFlow's ops flush the rest
    features = [
        {"floats": floats, "edges": np.array([np.inf, -np.inf, 0], "float32")},
        {"ints": [-(2**63), 2**63 - 1], "bytes": [b"", bytes(range(256))], "é": None},
        {"no floats": np.empty(0, "float32"), "no bytes": np.empty(0, object)},
    ]
    records = list(map(fl.serialize_example, features))
    messages = list(map(tf.train.Example.FromString, records))

    run("convert", write_records(tmp_path / "a", records), tmp_path / "ours.jsonl")
    lines = (tmp_path / "ours.jsonl").read_text().splitlines()
    assert [json_format.Parse(line, tf.train.Example()) for line in lines] == messages
    assert list(map(json.loads, lines[1:])) == list(map(json_format.MessageToDict, messages[1:]))
    decoded = tf.io.decode_json_example(lines).numpy()
    assert list(map(tf.train.Example.FromString, decoded)) == messages

    theirs = "\n".join(json_format.MessageToJson(message, indent=None) for message in messages)
    (tmp_path / "theirs").write_text(theirs)
    run("convert", tmp_path / "theirs", tmp_path / "back@2.gz")
    back = tf.data.TFRecordDataset(sorted(map(str, tmp_path.glob("back-*"))), "GZIP")
    assert [tf.train.Example.FromString(record.numpy()) for record in back] == messages


def test_an_object_based_checkpoint_through_each_format(tmp_path):
    path = tf.train.Checkpoint(w=tf.Variable(weights()["dense/kernel"])).write(str(tmp_path / "tf"))
    for format in ("safetensors", "v1", "v2"):
        run("convert", path, path := str(tmp_path / format), "--to", format)
        if format != "safetensors":
            found = tf.train.load_checkpoint(path).get_tensor("w/.ATTRIBUTES/VARIABLE_VALUE")
            np.testing.assert_array_equal(found, weights()["dense/kernel"])
