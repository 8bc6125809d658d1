"""One call from file patterns to batches."""

import itertools
import json
from collections import Counter

import numpy as np
import pytest
from common import frame, outcomes, to_plain, write

import feedline as fl

FEATURES = {"n": fl.FixedLenFeature([], "int64")}
ONCE = {"randomize_input": False, "num_epochs": 1}
LINES = [b"%d" % n for n in range(20)]


@pytest.fixture
def files(tmp_path):
    """The numbers to 20, in four files of each format. It returns their path without the ending."""
    for file in range(4):
        numbers = range(5 * file, 5 * file + 5)
        examples = [
            {"features": {"feature": {"n": {"int64List": {"value": [n]}}}}} for n in numbers
        ]
        write(tmp_path / f"{file}.txt", b"\n".join(LINES[n] for n in numbers))
        write(tmp_path / f"{file}.json", "\n\n".join(map(json.dumps, examples)).encode())
        write(tmp_path / f"{file}.tfr", frame(*[fl.serialize_example({"n": n}) for n in numbers]))
    return lambda name: str(tmp_path / name)


def flat(batches):
    return [item for batch in batches for item in batch.tolist()]


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("reader", [fl.TextLineReader, lambda path: fl.TextLineDataset(path)])
def test_unshuffled_the_order_is_the_files_own(files, threads, reader):
    patterns = [files("[23].txt"), files("[01].txt")]
    dataset = fl.read_batch_examples(patterns, 6, reader, False, 2, 7, threads, 3, int)
    assert flat(dataset) == [*range(10, 20), *range(10)] * 2
    assert [len(batch) for batch in dataset] == [6] * 6 + [4]
    assert dataset.element_spec == fl.TensorSpec([None], "int64")


def test_an_endless_stream_has_full_batches(files):
    dataset = fl.read_batch_record_features(files("*.tfr"), 8, FEATURES, randomize_input=False)
    assert dataset.element_spec == {"n": fl.TensorSpec([8], "int64")}
    assert flat(batch["n"] for batch in dataset.take(10)) == list(range(20)) * 4


def test_files_and_records_are_shuffled_in_each_epoch(files):
    def epochs(capacity, seed):
        dataset = fl.read_batch_examples(
            files("*.txt"), 1, fl.TextLineDataset, True, 12, capacity, parse_fn=int, seed=seed
        )
        return np.reshape(flat(dataset), (12, 20))

    # So small a buffer cannot bring a record from one file before those of another.
    assert len(set(epochs(2, 1)[:, 0] // 5)) > 2
    mixed = epochs(100, 1)
    assert (np.sort(mixed) == np.arange(20)).all()
    assert len(set(map(tuple, mixed))) == 12
    assert (np.diff(mixed) == 1).mean() < 0.2
    assert (epochs(100, 1) == mixed).all()
    assert (epochs(100, 2) != mixed).any()


@pytest.mark.parametrize(
    ("name", "reader", "numbers"),
    [
        ("0.txt", fl.TextLineReader, [1, 2, 3, 4, 5]),
        ("0.tfr", fl.TFRecordReader, [0, 30, 60, 90, 120]),
        ("0.txt", lambda path: fl.TextLineDataset(path).skip(2), [3, 4, 5]),
        ("0.txt", lambda path: fl.Dataset.range(2), [1, 2]),
    ],
)
def test_keys(files, name, reader, numbers):
    [(keys, records)] = fl.read_keyed_batch_examples(files(name), 9, reader, **ONCE)
    assert keys.tolist() == [f"{files(name)}:{n}".encode() for n in numbers]
    assert records.tolist() == list(reader(files(name)))


@pytest.mark.parametrize("threads", [1, 3])
def test_batches_are_filled_from_what_the_filter_leaves(files, threads):
    sizes = Counter()

    def keep(keys, records):
        sizes[len(keys)] += len(keys) == len(records)
        return [not key.endswith(b":1") and r != b"7" for key, r in zip(keys, records, strict=True)]

    options = {"read_batch_size": 3, "filter_fn": keep, "num_threads": threads, **ONCE}
    batches = fl.read_batch_examples(files("*.txt"), 4, fl.TextLineReader, parse_fn=int, **options)
    expected = [[1, 2, 3, 4], [6, 8, 9, 11], [12, 13, 14, 16], [17, 18, 19]]
    assert [batch.tolist() for batch in batches] == expected
    assert set(sizes) == {3, 2}
    keyed = fl.read_keyed_batch_examples(files("*.txt"), 4, fl.TextLineReader, **options)
    assert [key[-7:] for key in flat(keys for keys, _ in keyed)[3:5]] == [b"0.txt:5", b"1.txt:2"]


def test_a_filter_that_returns_no_mask(files):
    dataset = fl.read_batch_examples(
        files("0.txt"), 2, fl.TextLineReader, filter_fn=lambda keys, records: True, **ONCE
    )
    with pytest.raises(ValueError, match=r"filter_fn must return 1 bool"):
        list(dataset)


@pytest.mark.parametrize(
    ("ending", "reader", "parse_fn"),
    [
        ("tfr", fl.TFRecordReader, None),
        ("json", fl.TextLineReader, fl.decode_json_example),
        ("txt", fl.TextLineReader, lambda line: fl.serialize_example({"n": int(line)})),
    ],
)
def test_features(files, ending, reader, parse_fn):
    arguments = files(f"*.{ending}"), 8, FEATURES, reader
    dataset = fl.read_batch_features(*arguments, parse_fn=parse_fn, **ONCE)
    assert flat(batch["n"] for batch in dataset) == list(range(20))
    assert dataset.element_spec == {"n": fl.TensorSpec([None], "int64")}

    def keyed():
        return fl.read_keyed_batch_features(*arguments, True, None, 9, 2, 2, parse_fn, seed=3)

    assert keyed().element_spec == (
        fl.TensorSpec([8], "string"),
        {"n": fl.TensorSpec([8], "int64")},
    )
    for keys, batch in keyed().take(5):
        names = [key.rpartition(b":")[0].decode() for key in keys]
        assert names == [files(f"{n // 5}.{ending}") for n in batch["n"]]
    fl.testing.check_resume(keyed, 7, verify_exhausted=False)


@pytest.mark.parametrize("reader", [fl.TextLineReader, lambda path: fl.TextLineDataset(path)])
def test_a_reader_resumes_through_its_filter_and_shuffle(files, reader):
    def keep(keys, records):
        return records != b"3"

    def make():
        return fl.read_keyed_batch_examples(
            files("*.txt"), 4, reader, True, 2, 6, 2, 3, int, keep, 1
        )

    fl.testing.check_resume(make, 10)


def test_csv_files_share_their_types(tmp_path):
    write(tmp_path / "0", b"id,v\n00123,1\n")
    write(tmp_path / "1", b"id,v\n10123,1.5\n")
    [batch] = fl.read_batch_examples(tmp_path / "*", 2, fl.CsvDataset, num_epochs=1)
    assert sorted(zip(batch["id"], batch["v"], strict=True)) == [(b"00123", 1), (b"10123", 1.5)]


def test_an_error_names_its_record(files):
    read = fl.read_batch_record_features
    with pytest.raises(fl.ParseError, match=r"record 0 of .*0\.tfr"):
        list(read(files("*.tfr"), 2, {"m": FEATURES["n"]}, **ONCE))
    with pytest.raises(ZeroDivisionError, match=r"0\.txt:4"):
        list(
            fl.read_keyed_batch_examples(
                files("*.txt"), 2, fl.TextLineReader, parse_fn=lambda x: 1 / (int(x) - 3), **ONCE
            )
        )


def test_endless_epochs_of_nothing_end(tmp_path):
    path = write(tmp_path / "empty", b"")
    assert list(fl.read_batch_examples(path, 2, fl.TextLineReader)) == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"file_pattern": []}, "No files match"),
        ({"file_pattern": "no such *"}, "No files match"),
        ({"batch_size": None}, "Invalid batch_size"),
        ({"batch_size": 0}, "Invalid batch_size"),
        ({"batch_size": 10000}, "Invalid batch_size"),
        ({"queue_capacity": 0}, "Invalid queue_capacity"),
        ({"queue_capacity": None}, "Invalid queue_capacity"),
        ({"num_threads": 0}, "Invalid num_threads"),
        ({"num_epochs": -1}, "Invalid num_epochs"),
        ({"read_batch_size": 0}, "Invalid read_batch_size"),
    ],
)
def test_bad_arguments_fail_at_the_call(files, options, words):
    options = {"file_pattern": files("*.tfr"), "batch_size": 2, **options}
    for read in (fl.read_batch_examples, fl.read_keyed_batch_examples):
        with pytest.raises(ValueError, match=f"^{words}"):
            read(reader=fl.TFRecordReader, **options)
    options = {name.replace("num_threads", "reader_num_threads"): options[name] for name in options}
    with pytest.raises(ValueError, match=f"^{words}"):
        fl.read_batch_record_features(features=FEATURES, **options)


def test_queue_parsed_features():
    dicts, keys = fl.Dataset.range(3).map(lambda n: {"n": n}), fl.Dataset.range(5, 8)
    pairs = [(key, {"n": n}) for n, key in enumerate([5, 6, 7])]
    assert list(fl.queue_parsed_features(dicts, keys)) == pairs
    assert list(fl.queue_parsed_features(fl.Dataset.zip(keys, dicts))) == pairs
    assert list(fl.queue_parsed_features(dicts)) == list(zip(itertools.repeat(None), dicts))
    fl.testing.check_resume(lambda: fl.queue_parsed_features(dicts, feature_queue_capacity=1), 3)

    batch = fl.parse_example([fl.serialize_example({"v": [1]})], {"v": fl.VarLenFeature("int64")})
    names = np.array([b"a"], object)
    assert outcomes(fl.queue_parsed_features(batch, names)) == [to_plain((names, batch))]
    with pytest.raises(TypeError, match="not a list"):
        fl.queue_parsed_features([batch])


@pytest.mark.parametrize(
    "read",
    [
        fl.read_batch_examples,
        fl.read_keyed_batch_examples,
        fl.read_keyed_batch_examples_shared_queue,
    ],
)
def test_the_declared_spec_of_a_parse_function(files, read):
    options = {"parse_fn": lambda line: [int(line)], "output_signature": ("int32", [1]), **ONCE}
    dataset = read(files("0.txt"), 5, fl.TextLineReader, name=files("queue"), **options)
    spec, [batch] = dataset.element_spec, dataset
    if read is not fl.read_batch_examples:
        (keys_spec, spec), (_, batch) = spec, batch
        assert keys_spec == fl.TensorSpec([None], "string")
    assert spec == fl.TensorSpec([None, 1], "int32")
    assert to_plain(batch) == to_plain(np.arange(5, dtype=np.int32).reshape(5, 1))


def test_a_declared_record_gives_the_features_spec_without_data(tmp_path):
    empty = write(tmp_path / "empty", b"")
    for parse_fn in (None, bytes, fl.decode_json_example):
        dataset = fl.read_keyed_batch_features(
            empty, 2, FEATURES, lambda path: 1 / 0, parse_fn=parse_fn, output_signature="string"
        )
        assert dataset.element_spec[1] == {"n": fl.TensorSpec([2], "int64")}


@pytest.mark.parametrize("read", [fl.read_batch_features, fl.read_keyed_batch_features])
def test_queued_features_keep_their_spec(files, read):
    dataset = read(files("*.tfr"), 2, FEATURES, fl.TFRecordReader, parse_fn=bytes)
    assert fl.queue_parsed_features(dataset).element_spec[1] == {"n": fl.TensorSpec([2], "int64")}
