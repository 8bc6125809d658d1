"""Work for `make tsan`, in which threads are inside the kernels at the same time.

The GIL orders all that happens under it, so a race can only show between calls that release it.
They do that for large inputs, which the tests seldom have.
"""

import json
import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tfds_by_hand import node, prepare, tensor

import feedline as fl

THREADS = 4
FILES, RECORDS = 4, 2000
IDS = list(range(FILES * RECORDS))
FEATURES = {
    "id": fl.FixedLenFeature([], "int64"),
    "blob": fl.FixedLenFeature([], "string"),
    "floats": fl.FixedLenFeature([64], "float32"),
    "tokens": fl.RaggedFeature("int64"),
    "some": fl.VarLenFeature("int64"),
}


def together(work):
    """The results of `work(number)` on threads that start at once."""
    barrier = threading.Barrier(THREADS)

    def run(number):
        barrier.wait()
        return work(number)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(run, range(THREADS)))


def example(id):
    features = {
        "id": id,
        "blob": bytes(40_000 if id % 50 == 0 else id % 3 * 1500),
        "floats": np.full(64, id, np.float32),
        "tokens": np.arange(id % 200) * id,
    }
    return fl.serialize_example(features if id % 3 else {**features, "some": [id]})


def sorted_ids(batches):
    return sorted(np.concatenate([batch["id"] for batch in batches]).tolist())


@pytest.fixture(autouse=True)
def eager_switching(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(before)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    """The last is gzipped."""
    paths = [tmp_path_factory.mktemp("records") / "f" for _ in range(FILES)]
    for number, path in enumerate(paths):
        with fl.TFRecordWriter(path, "GZIP" if number == FILES - 1 else None) as writer:
            for id in IDS[number::FILES]:
                writer.write(example(id))
    return paths


@pytest.fixture
def batches(paths):
    records = fl.TFRecordDataset(paths, num_parallel_reads=FILES).shuffle(1000, seed=0)
    return records.prefetch(1000).batch(500).parse_example(FEATURES, THREADS).prefetch(2)


def test_iterators_share_a_plan_and_its_parser(batches):
    assert together(lambda _: sorted_ids(batches)) == [IDS] * THREADS


def test_threads_share_an_iterator(batches):
    iterator = iter(batches.repeat(2))
    shares = together(lambda _: list(iterator))
    assert sorted_ids(batch for share in shares for batch in share) == sorted(IDS * 2)


def test_iterators_are_restored_closed_and_dropped_at_work(batches):
    def work(number):
        iterator = iter(batches)
        for _ in range(3):
            next(iterator)
            state, expected = iterator.state_dict(), next(iterator)["id"]
            if number % 2:
                iterator.close()
            iterator = iter(batches)
            iterator.load_state_dict(state)
            assert np.array_equal(next(iterator)["id"], expected)

    together(work)


def test_buffers_are_freed_by_other_threads_than_made_them(batches):
    made = queue.SimpleQueue()

    def work(number):
        if number % 2:
            return sum(len(batch["id"]) for batch in iter(made.get, None))
        try:
            for batch in batches:
                made.put(batch)
        finally:
            made.put(None)
        return 0

    assert sum(together(work)) == len(IDS) * THREADS // 2


def test_iterators_share_cached_records(paths):
    cached = fl.TFRecordDataset(paths).cache()
    assert sum(map(len, cached.batch(1000))) == len(IDS)
    parsed = cached.shuffle(500).batch(500).parse_example(FEATURES, 2)
    assert together(lambda _: sorted_ids(parsed)) == [IDS] * THREADS


def test_records_are_gathered_by_index(paths):
    parsed = fl.TFRecordDataset(paths[:1]).global_shuffle(0).batch(500).parse_example(FEATURES, 2)
    assert together(lambda _: sorted_ids(parsed)) == [IDS[::FILES]] * THREADS


def test_images_are_fetched_through_a_cache_by_index(tmp_path):
    """The threads race to fill the cache, and then share its table and Fetch's open shards."""
    pixels = np.random.default_rng(0).integers(0, 256, (64, 96, 96, 3), np.uint8)
    rows = [{"id": id, "image": fl.encode_png(image)} for id, image in enumerate(pixels)]
    features = {"id": tensor("int64"), "image": node("Image", shape=[96, 96, 3], dtype="uint8")}
    folder = prepare(tmp_path / "toy", features, {"train": [rows[:32], rows[32:]]})
    cached = fl.load_tfds(folder, decode_images="reference").repeat(8).cache(tmp_path / "c")
    steps = {"image": [fl.Fetch(folder), fl.image.Decode()]}
    dataset = cached.global_shuffle(0).batch(64).map_fields(steps, num_parallel_calls=2)

    def work(_):
        batches = list(dataset)
        assert all(np.array_equal(batch["image"], pixels[batch["id"]]) for batch in batches)
        return sorted_ids(batches)

    assert together(work) == [sorted([*range(64)] * 8)] * THREADS


def test_parsed_columns_are_shuffled_and_batched(paths):
    features = {name: FEATURES[name] for name in ("id", "blob", "floats", "tokens")}
    parsed = fl.TFRecordDataset(paths).parse_example(features, 2).shuffle(2000)
    dataset = parsed.padded_batch(1000).prefetch(2)
    assert together(lambda _: sorted_ids(dataset)) == [IDS] * THREADS


def test_arrays_are_gathered_and_stacked():
    rows = fl.Dataset.from_tensor_slices({"id": np.array(IDS), "x": np.ones((len(IDS), 256))})
    dataset = rows.global_shuffle(0).map(dict, 2).shuffle(1000).batch(1000, num_parallel_calls=2)
    assert together(lambda _: sorted_ids(dataset)) == [IDS] * THREADS


def test_csv_is_parsed(tmp_path):
    rows = (f'{id},{id / 7},"{"text " * 20}"\n' for id in IDS)
    (tmp_path / "f").write_text("id,x,text\n" + "".join(rows))
    dataset = fl.CsvDataset([tmp_path / "f"] * 2, num_parallel_reads=2).batch(4000)
    assert together(lambda _: sorted_ids(dataset)) == [sorted(IDS * 2)] * THREADS


def test_json_is_decoded(tmp_path):
    def line(id):
        feature = {"id": {"int64List": {"value": [id]}}, "x": {"floatList": {"value": [0.1] * 30}}}
        return json.dumps({"features": {"feature": feature}}) + "\n"

    (tmp_path / "f").write_text("".join(map(line, IDS)))
    examples = fl.TextLineDataset(tmp_path / "f").batch(2000).map(fl.decode_json_example, 2)
    dataset = examples.parse_example({"id": FEATURES["id"]}, 2)
    assert together(lambda _: sorted_ids(dataset)) == [IDS] * THREADS


def test_sequence_examples_are_parsed():
    records = [fl.serialize_sequence_example({}, {"x": np.ones((50, 20), np.int64)})] * 1000
    lists = {"x": fl.FixedLenSequenceFeature([20], "int64")}
    sums = together(lambda _: fl.parse_sequence_example(records, None, lists)[1]["x"].sum())
    assert sums == [50 * 20 * 1000] * THREADS


def test_threads_share_a_record_writer(tmp_path):
    records = [bytes(size) for size in (10, 200_000, 3 << 20)] * 3
    with fl.TFRecordWriter(tmp_path / "f", "GZIP") as writer:
        together(lambda _: list(map(writer.write, records)))
    assert sorted(fl.TFRecordDataset(tmp_path / "f")) == sorted(records * THREADS)


def test_datasets_are_written_saved_and_loaded(paths, tmp_path):
    records = fl.TFRecordDataset(paths)
    parsed = records.batch(500).parse_example({name: FEATURES[name] for name in ("id", "blob")})

    def work(number):
        if number % 2:
            shards = records.write_tfrecords(tmp_path / f"{number}", 3)
            return sorted_ids(fl.TFRecordDataset(shards).batch(500).parse_example(FEATURES))
        parsed.save(tmp_path / f"{number}")
        return sorted_ids(fl.Dataset.load(tmp_path / f"{number}"))

    assert together(work) == [IDS] * THREADS


@pytest.mark.parametrize(
    "make_writer", [fl.checkpoint.BundleWriter, fl.checkpoint.TensorSliceWriter]
)
def test_threads_share_a_checkpoint_writer_and_reader(tmp_path, make_writer):
    tensors = {
        "floats": np.ones((1000, 1000), np.float32),
        "integers": np.arange(300_000).reshape(1000, 300),
        "strings": np.full((1000, 2), bytes(200), object),
    }

    def add(number):
        for name, value in tensors.items():
            writer.add(f"{name}{number}", value.shape, np.s_[:, :], value)

    with make_writer(tmp_path / "f") as writer:
        together(add)
    reader = fl.checkpoint.open(tmp_path / "f")

    def read(number):
        for name in reader:
            expected = tensors[name[:-1]]
            assert np.array_equal(reader[name], expected)
            assert np.array_equal(reader.read(name, np.s_[number:, :1]), expected[number:, :1])

    together(read)
