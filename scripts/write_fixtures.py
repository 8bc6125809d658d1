"""Has TensorFlow write tests/fixtures, so that `make test` can check against it without it."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

TESTS = Path(__file__).parent.parent / "tests"
sys.path.insert(0, str(TESTS / "support"))

from checkpoints_by_hand import V1_TYPES, V2_TYPES, as_given, sample  # noqa: E402
from common import fixture_features, to_plain  # noqa: E402
from saved_samples import COMPRESSIONS, their_samples  # noqa: E402


def examples() -> list[bytes]:
    rng = np.random.default_rng(0)
    lists = {float: "float_list", int: "int64_list", bytes: "bytes_list"}
    extremes = [0, -1, 2**63 - 1, -(2**63), 127, 128, 2**56, 2**56 - 1]
    records = []
    for index in range(12):
        values = {
            "label": [index],
            "a": [extremes[index % len(extremes)]],
            "a_key_of_some_length": [int(rng.integers(2**40))],
            "b": [float(rng.standard_normal())],
            "c": [rng.bytes(index) + b"\0"],
            "d": rng.integers(-5, 5, 2).tolist(),
            "e": rng.standard_normal(2 * (index % 3)).tolist(),
            "f": rng.integers(0, 50_000, index * index % 50).tolist(),
            "g": [b"word", b"", "é".encode()][: index % 4],
            "score": [0.25] * (index % 2),
            "unused": [rng.bytes(20 * index)],
        }
        example = tf.train.Example()
        for key, value in values.items():
            if value:
                getattr(example.features.feature[key], lists[type(value[0])]).value.extend(value)
        records.append(example.SerializeToString(deterministic=True))
    return records


def save_datasets(archive: Path) -> None:
    datasets = tf.data.Dataset
    with tempfile.TemporaryDirectory() as folder:
        for compression in COMPRESSIONS:
            their_samples(tf).save(f"{folder}/{compression}", compression)
        datasets.range(3).save(f"{folder}/range")
        datasets.range(0).save(f"{folder}/empty")
        datasets.range(7).save(f"{folder}/sharded", shard_func=lambda n: n // 3)
        rows = tf.ragged.constant([[1], [], [2, 3]])
        datasets.from_tensor_slices(rows).save(f"{folder}/rows")
        datasets.from_tensor_slices((rows, rows.to_sparse())).batch(3).save(f"{folder}/batch")
        shutil.make_archive(str(archive), "zip", folder)


def save_checkpoints(archive: Path) -> None:
    """Each has a tensor of each dtype, in two slices and two files."""

    def tensors(kinds: list[str], rows: slice) -> list[tf.Tensor]:
        return [tf.constant(as_given(kind, sample(kind, (4, 3))[rows]), kind) for kind in kinds]

    ops, parts = tf.raw_ops, {"4 3 0,1:-": slice(0, 1), "4 3 1,3:-": slice(1, 4)}
    with tempfile.TemporaryDirectory() as folder:
        for shard, (text, rows) in enumerate(parts.items()):
            ops.SaveSlices(
                filename=f"{folder}/v1-{shard:05}-of-00002",
                tensor_names=V1_TYPES,
                shapes_and_slices=[text] * len(V1_TYPES),
                data=tensors(V1_TYPES, rows),
            )
            ops.SaveV2(
                prefix=f"{folder}/part{shard}",
                tensor_names=V2_TYPES,
                shape_and_slices=[text] * len(V2_TYPES),
                tensors=tensors(V2_TYPES, rows),
            )
        ops.MergeV2Checkpoints(
            checkpoint_prefixes=[f"{folder}/part0", f"{folder}/part1"],
            destination_prefix=f"{folder}/v2",
        )
        shutil.make_archive(str(archive), "zip", folder)


def main() -> None:
    folder, records = TESTS / "fixtures", examples()
    for compression in ("", "GZIP", "ZLIB"):
        path = folder / f"{compression.lower() or 'plain'}.tfrecord"
        with tf.io.TFRecordWriter(str(path), compression) as writer:
            for record in records:
                writer.write(record)
    (folder / "example.pb").write_bytes(records[5])  # also where the fuzzers start from
    save_datasets(folder / "saved-by-tensorflow")
    save_checkpoints(folder / "checkpoints-by-tensorflow")
    (folder / "tensor.pb").write_bytes(tf.io.serialize_tensor([[1, -2]]).numpy())  # for a fuzzer
    features = fixture_features(tf.io)
    expected = {
        "records": [record.hex() for record in records],
        "batch": to_plain(tf.io.parse_example(records, features)),
        "single": to_plain(tf.io.parse_single_example(records[5], features)),
    }
    (folder / "parsed.json").write_text(json.dumps(expected, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
