"""States over each kind of file, as a release wrote them. Never change these pipelines or files."""

import json

import pytest
from common import FIXTURES, outcomes, write
from tfds_by_hand import numbered

import feedline as fl

CASES = json.loads((FIXTURES / "file-states-v1.json").read_text())


def pipelines(folder):
    for part in range(3):
        numbers = range(10 * part, 10 * part + 10)
        rows = "".join(f'{n};"a\r\nb"\r\n\r\n' for n in numbers)
        write(folder / f"{part}.csv", f"\ufeffA title\r\nn;text\r\n{rows}".encode())
        write(folder / f"{part}.txt", "".join(f"{n}\r \r" for n in numbers).encode())
        write(folder / f"{part}.u16", "\n".join(map(str, numbers)).encode("utf-16"))
        write(folder / f"{part}.bin", bytes([99, *numbers, 99, 99]))
    tfds = numbered(folder / "tfds", train=(9, 8, 7, 6))
    sources = {
        "lines": fl.TextLineDataset(folder / "*.txt", skip_blank=True).map(int),
        "UTF-16": fl.TextLineDataset(folder / "*.u16", None, None, 2, encoding="utf-16").map(int),
        "fixed": fl.FixedLengthRecordDataset(folder / "*.bin", 1, 1, 2).map(ord),
        "dicts": fl.CsvDataset(folder / "*.csv").map(lambda row: row["n"]),
        "tuples": fl.CsvDataset(folder / "*.csv", [0, ""]).map(lambda n, _: n),
        "TFDS": fl.load_tfds(tfds, "train[10%:]").map(lambda row: row["n"]),
        "TFDS, shuffled": fl.load_tfds(tfds, "all", True, 3).map(lambda row: row["n"]),
    }
    common = {"num_epochs": 2, "queue_capacity": 4, "seed": 5}
    features = {"n": fl.FixedLenFeature([], "int64")}
    return {name: source.shuffle(3, 1).repeat(2).batch(3) for name, source in sources.items()} | {
        "features": fl.read_batch_record_features(tfds / "toy-*", 3, features, **common).map(
            lambda batch: batch["n"]
        ),
        "filtered": fl.read_keyed_batch_examples(
            folder / "*.txt",
            3,
            lambda path: fl.TextLineDataset(path).skip(1),
            read_batch_size=4,
            parse_fn=int,
            filter_fn=lambda keys, lines: lines != b" ",
            **common,
        ).map(lambda keys, numbers: numbers),
    }


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["pipeline"])
def test_a_stored_state_resumes(tmp_path, case):
    iterator = iter(pipelines(tmp_path)[case["pipeline"]])
    iterator.load_state_dict(case["state"])
    assert outcomes(iterator, convert=lambda batch: batch.tolist()) == case["rest"]
