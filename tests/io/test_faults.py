"""Every reader and writer, with each fault at each of its requests: exact, or an error."""

import contextlib
import gzip
import io
import itertools
import json
import threading

import numpy as np
import pytest
from common import frame, to_plain
from servers import on_stores
from tfds_by_hand import numbered

import feedline as fl
from feedline.cli import main

RANGE = 64 << 10
# After one of these, a retry must succeed.
PASSING = ["busy", "dropped", "cut"]
ANSWERS = ["forbidden", "long", "whole"]
CHANGES = {
    "replaced": lambda data: data.replace(b"old", b"new"),
    "shrunk": lambda data: data[: len(data) // 2],
    "removed": None,
}
RECORDS = [b"old,%05d" % n + b"0" * 991 for n in range(70)]
TEXT = b"".join(record + b"\n" for record in RECORDS)
TENSORS = {"w": np.frombuffer(b"old!" * 6, np.uint8), "step": 7}


def put_folder(store, folder):
    for path in folder.rglob("*"):
        if path.is_file():
            store.put(str(path.relative_to(folder)), path.read_bytes())


def two_files(data):
    def prepare(folder):
        for n in range(2):
            (folder / f"part-0000{n}-of-00002").write_bytes(data)

    return prepare


def elements(make):
    def read(url, **options):
        return list(map(to_plain, make(url, **options).ignore_errors()))

    read.make = make
    return read


def checkpoint_in(format):
    return (
        lambda folder: fl.checkpoint.save(folder / "model", TENSORS, format),
        lambda url, **options: to_plain(fl.checkpoint.load(f"{url}/model", **options)),
    )


def by_command(url, storage_options):
    options = [f"--storage-option={key}={json.dumps(v)}" for key, v in storage_options.items()]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        if main(["count", "--json", f"{url}/part-*", *options]):
            raise OSError(output.getvalue())
    return output.getvalue()


# Each writes its files to a folder, and reads them from a URL.
READERS = {
    "TFRecord": (
        two_files(frame(*RECORDS)),
        elements(lambda url, **o: fl.TFRecordDataset(f"{url}/part-*", None, RANGE, **o)),
    ),
    "gzip": (
        two_files(gzip.compress(frame(*RECORDS), 0)),
        elements(lambda url, **o: fl.TFRecordDataset(f"{url}/part@2", None, RANGE, **o)),
    ),
    "lines": (
        two_files(TEXT),
        elements(lambda url, **o: fl.TextLineDataset(f"{url}/part-*", None, RANGE, 2, **o)),
    ),
    "fixed": (
        two_files(TEXT),
        elements(
            lambda url, **o: fl.Dataset.list_files(f"{url}/*", False, **o).interleave(
                lambda path: fl.FixedLengthRecordDataset(path, 1001, buffer_size=RANGE, **o)
            )
        ),
    ),
    "CSV": (
        two_files(TEXT),
        elements(lambda url, **o: fl.CsvDataset(f"{url}/*", ["", ""], None, RANGE, False, **o)),
    ),
    "global_shuffle": (
        two_files(frame(*RECORDS[:2])),
        elements(lambda url, **o: fl.TFRecordDataset(f"{url}/*", **o).global_shuffle(0)),
    ),
    "load": (
        lambda folder: fl.Dataset.from_tensor_slices([b"old"] * 3).save(folder),
        elements(fl.Dataset.load),
    ),
    "TFDS": (numbered, elements(fl.load_tfds)),
    "iterator": (
        lambda folder: iter(fl.Dataset.from_tensors(b"old")).save(folder / "it"),
        lambda url, **options: list(fl.Iterator.load(f"{url}/it", **options)),
    ),
    **{format: checkpoint_in(format) for format in ("v1", "v2", "safetensors")},
}


def at_request(number, fault):
    count, lock = itertools.count(), threading.Lock()

    def choose(request):
        with lock:
            return fault(request) if next(count) == number else None

    return choose


def attempt(use, store):
    try:
        return use(store.url, storage_options=store.options)
    except (OSError, fl.FeedlineError) as error:
        return error


def check_reader(store, folder, prepare, read):
    prepare(folder)
    put_folder(store, folder)
    expected = read(store.url, storage_options=store.options)
    assert expected and store.requests
    for number, request in enumerate(list(store.requests)):
        # Azure's client retries a listing by itself, after 15 s. A cut body it retries after 1 s.
        is_slow = store.url.startswith("az:")
        for fault in ANSWERS if is_slow and "bytes=" not in request else PASSING + ANSWERS:
            store.fault = at_request(number, lambda _, fault=fault: fault)
            found = attempt(read, store)
            assert found == expected or (fault in ANSWERS and isinstance(found, Exception)), fault


@on_stores("driver")
@pytest.mark.parametrize("name", READERS)
@pytest.mark.slow
def test_each_reader_with_each_fault_at_each_request(store, no_pauses, tmp_path, name):
    check_reader(store, tmp_path, *READERS[name])


@on_stores("http", "s3", "gs", "hf", "az")
@pytest.mark.slow
def test_each_store_with_each_fault_at_each_request(store, no_pauses, tmp_path):
    def read(url, **options):
        return list(fl.TextLineDataset(f"{url}/*-00000-*", None, RANGE, **options).ignore_errors())

    check_reader(store, tmp_path, two_files(TEXT), read)


@on_stores("gs")
def test_a_command_with_each_fault_at_each_request(store, no_pauses, tmp_path):
    check_reader(store, tmp_path, two_files(frame(*RECORDS[:3])), by_command)


@on_stores("driver", "gs")
@pytest.mark.parametrize("name", ["TFRecord", "gzip", "lines", "fixed", "CSV", "global_shuffle"])
def test_each_reader_with_each_change_at_each_request(store, tmp_path, name):
    prepare, read = READERS[name]
    prepare(tmp_path)
    put_folder(store, tmp_path)
    victim, errors = "part-00001-of-00002", 0
    data = store.get(victim)

    def run(number, change):
        store.reset()
        store.put(victim, data)
        iterator = iter(read.make(store.url, storage_options=store.options).ignore_errors())
        store.reset()
        store.fault = at_request(
            number, lambda _: store.put(victim, change(data)) if change else store.remove(victim)
        )
        return attempt(lambda *_, **__: list(iterator), store)

    expected = run(None, None)
    for number, change in itertools.product(range(len(store.requests)), CHANGES):
        found = run(number, CHANGES[change])
        errors += isinstance(found, OSError)
        assert found == expected or isinstance(found, OSError), (number, change)
    assert errors


def write_records(url, step, **options):
    with fl.TFRecordWriter(f"{url}/records", "ZSTD", **options) as writer:
        writer.write(b"%d" % step)


def saving_checkpoint(format):
    return (
        lambda url, step, **o: fl.checkpoint.save(f"{url}/model", {"step": step}, format, **o),
        lambda url, **o: int(fl.checkpoint.load(f"{url}/model", **o)["step"]),
    )


def stepped(step):
    return fl.Dataset.from_tensors(step)


def only(dataset):
    [element] = dataset
    return int(element)


# Each writes a step's number to a URL, and reads it back.
WRITERS = {
    "TFRecordWriter": (
        write_records,
        lambda url, **o: only(fl.TFRecordDataset(f"{url}/records", **o)),
    ),
    "write_tfrecords": (
        lambda url, step, **o: stepped(b"%d" % step).write_tfrecords(f"{url}/t", 1, **o),
        lambda url, **o: only(fl.TFRecordDataset(f"{url}/t@1", **o)),
    ),
    "save": (
        lambda url, step, **o: stepped(step).save(f"{url}/d", overwrite=True, **o),
        lambda url, **o: only(fl.Dataset.load(f"{url}/d", **o)),
    ),
    "cache": (
        lambda url, step, **o: list(stepped(step).cache(f"{url}/c", **o)),
        lambda url, **o: only(fl.Dataset.load(f"{url}/c", **o)),
    ),
    "iterator": (
        lambda url, step, **o: iter(stepped(step)).save(f"{url}/it", **o),
        lambda url, **o: only(fl.Iterator.load(f"{url}/it", **o)),
    ),
    **{format: saving_checkpoint(format) for format in ("v1", "v2", "safetensors")},
}


@pytest.mark.slow
@on_stores("driver")
@pytest.mark.parametrize("name", WRITERS)
def test_each_writer_with_each_fault_at_each_request(store, no_pauses, name):
    """What is there afterwards is the new data, or after an error perhaps the old."""
    (write, read), options = WRITERS[name], {"storage_options": store.options}
    write(store.url, 1, **options)
    old = {name: store.get(name) for name in store.names()}
    store.reset()
    write(store.url, 2, **options)
    for number, fault in itertools.product(
        range(len(store.requests)), ["dropped", "cut", "forbidden"]
    ):
        store.files.clear()
        for file, data in old.items():
            store.put(file, data)
        store.fault = at_request(number, lambda _, fault=fault: fault)
        failure = attempt(lambda url, **options: write(url, 2, **options), store)
        has_failed = isinstance(failure, Exception)
        store.reset()
        assert fault == "forbidden" or not has_failed, (number, fault)
        assert read(store.url, **options) in ((1, 2) if has_failed else (2,)), (number, fault)
