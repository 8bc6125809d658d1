"""Files that the runtime's threads read ahead give what one thread reads, damage included."""

import gzip
import itertools
import os
import random
import threading
from functools import partial

import numpy as np
import pytest
from common import summarize, through_json, values, write

import feedline as fl
from feedline import _kernels
from feedline.engine.cursors.sizing import block_sizes_from
from feedline.readers import record_cursors

D = fl.Dataset


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(record_cursors, "_WARM_UP_BYTES", 100)
    monkeypatch.setattr(record_cursors, "_LEAST_BUSY_SHARE", 0)
    monkeypatch.setattr("feedline.readers.records.BLOCK_BYTES", 4000)
    for module in ("runtime.threads", "readers.records"):
        monkeypatch.setattr(f"feedline.{module}.usable_cores", lambda: 3)


def without_help(dataset):
    """A reader among many others reads on its consumer's thread alone."""
    return D.zip(dataset, D.counter(), D.counter()).map(lambda record, *_: record)


def has_threads():
    return any(thread.name == "feedline" for thread in threading.enumerate())


def three_files(tmp_path, compression):
    """Also waits for the writer's threads, which end a moment after their work."""
    paths = D.range(9000).map(lambda n: b"%50d" % n).write_tfrecords(tmp_path / "t", 3, compression)
    for thread in threading.enumerate():
        if thread.name == "feedline":
            thread.join()
    return paths


def random_file(rng, path):
    def payload():
        size = rng.choice([0, 5, 60, 60, 300, 300, 20_000 if rng.random() < 0.1 else 9])
        # A record that holds records has false headers in it.
        nested = _kernels.frame_record(rng.randbytes(30)) * (size // 40)
        return rng.choice([rng.randbytes(size), bytes(size), nested])

    data = bytearray(b"".join(_kernels.frame_record(payload()) for _ in range(rng.randrange(400))))
    for _ in range(rng.choice([0, 0, 3]) if data else 0):
        data[rng.randrange(len(data))] ^= 1
    data = bytes(data[: len(data) - rng.choice([0, 0, 7])])
    return write(path, gzip.compress(data) if rng.random() < 0.4 else data)


@pytest.mark.parametrize("seed", range(40))
def test_random_files_with_skips_and_resumes(tmp_path, seed):
    rng = random.Random(seed)
    paths = [random_file(rng, tmp_path / str(number)) for number in range(5)]
    dataset = fl.TFRecordDataset(paths, buffer_size=rng.choice([1, 200]), keyed=seed % 2)
    expected = summarize(without_help(dataset))
    assert summarize(dataset) == expected
    iterator, at = iter(dataset), 0
    while at < len(expected):
        count = rng.choice([1, 40, 300])
        assert summarize(iterator, count) == expected[at : at + count]
        at += count + iterator.skip(rng.choice([0, 0, 2, 500]))
        if rng.random() < 0.3:
            state, iterator = through_json(iterator.state_dict()), iter(dataset)
            iterator.load_state_dict(state)


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_threads_help_once_reading_has_warmed_up_and_close_their_files(tmp_path, compression):
    paths = three_files(tmp_path, compression)
    dataset, descriptors = fl.TFRecordDataset(paths, buffer_size=200), os.listdir("/dev/fd")
    assert "reads ahead" in dataset.explain()
    assert "reads ahead" not in without_help(dataset).explain() + dataset.shard(2, 0).explain()
    with iter(dataset) as iterator:
        next(iterator)
        assert not has_threads()
        values(iterator, 100)
        assert has_threads()
    assert not has_threads() and len(os.listdir("/dev/fd")) <= len(descriptors)


def test_no_threads_help_a_reader_that_mostly_waits_for_its_consumer(tmp_path, monkeypatch):
    paths = three_files(tmp_path, "GZIP")
    # By this clock, each read takes a second, after a pause of a minute.
    times = itertools.accumulate(itertools.cycle([1, 60]))
    monkeypatch.setattr(record_cursors, "perf_counter", lambda: next(times))
    monkeypatch.setattr(record_cursors, "_LEAST_BUSY_SHARE", 0.15)
    with iter(fl.TFRecordDataset(paths, buffer_size=200)) as iterator:
        values(iterator, 2000)
        assert not has_threads()


def test_a_next_file_that_is_missing_is_raised_at_its_place(tmp_path):
    paths = D.range(900).map(lambda n: b"%50d" % n).write_tfrecords(tmp_path / "t", 3, "GZIP")
    iterator = iter(fl.TFRecordDataset(paths))
    os.rename(paths[1], tmp_path / "away")
    assert len(values(iterator, 300)) == 300
    with pytest.raises(FileNotFoundError):
        next(iterator)
    os.rename(tmp_path / "away", paths[1])
    assert len(values(iterator)) == 600


@pytest.mark.parametrize("keyed", [False, True])
@pytest.mark.parametrize("compress", [bytes, gzip.compress, lambda text: gzip.compress(text)[:-99]])
@pytest.mark.slow
def test_csv_rows_are_parsed_in_parallel_to_the_same_values(tmp_path, compress, keyed):
    lines = [f"{n},{'x' if n % 997 == 5 else n / 4},city {n % 7},{n:040}" for n in range(6000)]
    paths = [write(tmp_path / name, compress("\n".join(lines).encode())) for name in "ab"]
    dataset = fl.CsvDataset(paths, ["int64", "float32", "string", "string"], keyed=keyed)
    assert "parses the rows; parallel" in dataset.explain()
    for tail in (lambda d: d.shuffle(50, 0), lambda d: d.ignore_errors().batch(700)):
        assert summarize(tail(dataset)) == summarize(tail(without_help(dataset)))


def test_unparsed_csv_rows_can_be_taken_in_parts_from_a_block_that_was_inflated_ahead(tmp_path):
    text = "".join(f"{n},{'x' if n == 2001 else n}\n" for n in range(20_000)).encode()
    dataset = fl.CsvDataset([write(tmp_path / "t", gzip.compress(text))], ["int64", "int64"])
    expected, sizes = summarize(without_help(dataset)), itertools.cycle([1, 7, 500, 30, 3])
    with block_sizes_from(lambda: next(sizes)), iter(dataset) as iterator:
        assert summarize(iterator, 3000) == expected[:3000]
        iterator.skip(5000)
        assert summarize(iterator) == expected[8000:]


FEATURES = {"n": fl.FixedLenFeature([], "int64")}


@pytest.mark.parametrize("is_batched", [False, True])
def test_a_map_of_a_partial_parser_is_fused_and_fails_as_the_function_does(tmp_path, is_batched):
    examples = D.range(3000).map(lambda n: fl.serialize_example({"m" if n == 1500 else "n": n}))
    records = fl.TFRecordDataset(examples.write_tfrecords(tmp_path / "t"))
    function = fl.parse_example if is_batched else fl.parse_single_example
    records, call = (
        records.batch(7) if is_batched else records,
        partial(function, features=FEATURES),
    )
    assert "fused: parses the records where they lie; parallel" in records.map(call).explain()
    assert summarize(records.map(call)) == summarize(records.map(lambda x: call(x)))
    # After a user's function, it must not read ahead.
    assert "at once" not in records.filter(lambda _: True).map(call).explain()


def test_a_shuffle_buffer_pins_little_more_than_its_strings(tmp_path):
    rng, size = np.random.default_rng(0), 40_000
    path = write(tmp_path / "t", _kernels.frame_record(bytes(1000)) * 4000)
    plan, slots, most = fl.TFRecordDataset(path)._plan, _kernels.StringSlots(), 0
    for round_ in range(60):
        records = plan.open_file(0, plan.options, {}).scan(4000, None, 1 << 30).records
        if round_ < 10:
            slots.append(records)
        else:
            assert slots.exchange(rng.integers(0, size, 4000), records).nbytes == 4_000_000
        most = max(most, slots.pinned_bytes)
    assert size * 1000 < most < 1.3 * size * 1000 + (17 << 20)


def test_later_files_start_with_the_block_size_that_the_first_reached(tmp_path, monkeypatch):
    paths = D.range(40_000).map(lambda n: b"%d" % n).write_tfrecords(tmp_path / "t", 8, "GZIP")
    monkeypatch.setattr("feedline.engine.cursors.sizing.clock", lambda: 0.0)  # each read is quick
    first_requests, read = {}, record_cursors.RecordCursor.read

    def noting(cursor, n):
        first_requests.setdefault(cursor.number, n)
        return read(cursor, n)

    monkeypatch.setattr(record_cursors.RecordCursor, "read", noting)
    assert len(values(fl.TFRecordDataset(paths))) == 40_000
    assert min(first_requests[number] for number in range(3, 8)) >= 1024
