"""States: exact resume, and refusing the ones that do not fit."""

import json
import random
import shutil

import numpy as np
import pytest
from common import (
    FIXTURES,
    check_every_break,
    flip,
    frame,
    start_python,
    through_json,
    values,
    write,
)
from compositions import Library, build

import feedline as fl

numbers = fl.Dataset.range
FEATURES = {"n": fl.FixedLenFeature([], "int64"), "list": fl.RaggedFeature("int64")}


@pytest.fixture
def folder(tmp_path):
    """Plain, compressed, empty and damaged files, with one record that does not parse."""

    def records(start, stop):
        return [fl.serialize_example({"n": n, "list": [n] * (n % 3)}) for n in range(start, stop)]

    folder = tmp_path / "data"
    folder.mkdir()
    write(folder / "0", frame(*records(0, 7), b"\xff", *records(7, 9)))
    with fl.TFRecordWriter(folder / "1", "GZIP") as writer:
        for record in records(9, 17):
            writer.write(record)
    write(folder / "2", b"")
    write(folder / "3", flip(frame(*records(17, 24)), 20)[:-3])
    write(folder / "4", (folder / "1").read_bytes()[:-30])
    return folder


PIPELINES = {
    "records": lambda d: d,
    "the opening example": lambda d: d.shuffle(8, 0).batch(3).parse_example(FEATURES).prefetch(-1),
    "epoch edges": lambda d: d.shuffle(5, 1).batch(4, drop_remainder=True).repeat(3).prefetch(3),
    "shuffle across epochs": lambda d: d.repeat(2).shuffle(9, 2),
    "nothing but the drain": lambda d: d.shuffle(1000, 3),
    "no seed": lambda d: d.shuffle(4).repeat(2).shuffle(3),
    "errors before a shuffle": lambda d: d.parse_example(FEATURES).shuffle(6, 4),
    "errors inside a batch": lambda d: d.parse_example(FEATURES).batch(3),
    "errors ignored": lambda d: d.parse_example(FEATURES).ignore_errors().shuffle(5, 5).batch(2),
    "filter first": lambda d: d.filter(lambda r: len(r) % 2 == 0).prefetch(2).shuffle(3, 6),
    "take and skip": lambda d: d.skip(3).repeat().take(40).shuffle(4, 7).skip(2),
    "shuffled batches": lambda d: d.batch(2).shuffle(3, 8).parse_example(FEATURES, 2),
}


@pytest.mark.parametrize("parallel_reads", [None, 3])
@pytest.mark.parametrize("name", PIPELINES)
def test_every_position(folder, name, parallel_reads):
    def make():
        return PIPELINES[name](fl.TFRecordDataset(folder / "*", num_parallel_reads=parallel_reads))

    assert len(check_every_break(make)) > 5


@pytest.mark.parametrize("parallel_reads", [None, 2])
def test_every_position_of_shuffled_paths(folder, parallel_reads):
    def make():
        paths = fl.Dataset.from_tensor_slices(sorted(folder.iterdir())).shuffle(3).repeat(2)
        return fl.TFRecordDataset(paths, num_parallel_reads=parallel_reads).shuffle(4)

    assert len(check_every_break(make)) > 50


def test_workers_prefetching_and_the_files_place_may_change(folder, tmp_path):
    shutil.copytree(folder, tmp_path / "moved")

    def make():
        records = fl.TFRecordDataset(folder / "*").map(bytes).shuffle(5, 0)
        return records.parse_example(FEATURES, None).batch(2)

    def make_other():
        records = fl.TFRecordDataset(tmp_path / "moved/*", buffer_size=9, name="other").prefetch(4)
        records = records.map(bytes, 3).shuffle(5, 0).prefetch(1)
        return records.parse_example(FEATURES, 4).batch(2).prefetch(fl.AUTOTUNE)

    check_every_break(make, make_other)


@pytest.mark.parametrize("parallel_reads", [None, 4])
@pytest.mark.parametrize("record_bytes", [10, 20_000])
def test_a_long_run_keeps_a_small_state(tmp_path, parallel_reads, record_bytes):
    count = 3000 if record_bytes < 100 else 100
    with fl.TFRecordWriter(tmp_path / "f") as writer:
        for n in range(count):
            writer.write(b"%*d" % (record_bytes, n))

    def make():
        records = fl.TFRecordDataset([tmp_path / "f"] * 20, num_parallel_reads=parallel_reads)
        return records.shuffle(count // 2, 0).map(int).batch(count // 10).prefetch(2)

    check_every_break(make, stride=41)
    iterator = iter(make())
    assert max(len(json.dumps(iterator.state_dict())) for _ in iterator) < 1500


def test_a_late_restore_maps_only_what_the_buffer_holds():
    calls = []
    dataset = numbers(10**6).map(lambda n: calls.append(n) or n).prefetch(4).shuffle(100, 0)
    with iter(dataset.batch(10)) as iterator:
        values(iterator, 3000)
        state = iterator.state_dict()
    calls.clear()
    iterator.load_state_dict(state)
    replayed = 10 * json.loads(state["position"]).get("skip", 0)
    assert len(calls) == 100 + replayed
    assert min(calls) > 30_000 - replayed - 2000


def test_after_kill_9_twice(folder, tmp_path):
    code = """
        import json, sys, feedline as fl
        dataset = fl.TFRecordDataset(sys.argv[1] + "/*").shuffle(6).parse_example(
            {"n": fl.FixedLenFeature([], "int64")}).ignore_errors().repeat(9).batch(4).prefetch(3)
        iterator = iter(dataset)
        if len(sys.argv) > 2:
            iterator.load_state_dict(json.loads(sys.argv[2]))
        print(json.dumps([None, iterator.state_dict()]), flush=True)
        for batch in iterator:
            sys.stdin.readline()
            print(json.dumps([batch["n"].tolist(), iterator.state_dict()]), flush=True)
    """

    def run(steps, *state):
        with start_python(code, folder, *map(json.dumps, state)) as process:
            print("\n" * (steps - 1), file=process.stdin, flush=True)
            lines = [json.loads(process.stdout.readline()) for _ in range(steps + 1)]
            process.kill()
        assert process.returncode == -9
        return [batch for batch, _ in lines[1:]], lines[0][1], lines[-1][1]

    first, start, state = run(7)
    second, _, state = run(11, state)
    third, _, _ = run(12, state)
    assert first + second + third == run(30, start)[0]


class TestIterator:
    def test_a_state_loads_into_a_used_exhausted_or_closed_iterator(self):
        iterator = iter(numbers(30).shuffle(5).prefetch(2))
        values(iterator, 10)
        state, rest = iterator.state_dict(), values(iterator)
        for use in (lambda: None, lambda: next(iterator), iterator.close):
            iterator.load_state_dict(state)
            use()
            iterator.load_state_dict(state)
            assert values(iterator) == rest

    def test_loading_adopts_the_seed_and_the_epoch(self):
        original, other = numbers(30).shuffle(30), numbers(30).shuffle(30)
        saved, restored = original.iterator(epoch=4), iter(other)
        next(saved)
        restored.load_state_dict(saved.state_dict())
        assert values(other) == values(original.iterator(epoch=5))
        restored.reset()
        assert values(restored) == values(original.iterator(epoch=4))

    def test_closing_keeps_the_position(self):
        with iter(numbers(100).prefetch(5)) as iterator:
            values(iterator, 40)
        with pytest.raises(ValueError, match="closed"):
            next(iterator)
        iterator.load_state_dict(iterator.state_dict())
        assert next(iterator) == 40

    def test_a_state_is_a_copy_and_may_come_back_as_numpy(self):
        def to_numpy(value):
            if isinstance(value, dict):
                return {key: to_numpy(item) for key, item in reversed(value.items())}
            return np.int32(value) if type(value) is int else value

        iterator = iter(numbers(9).take(5))
        next(iterator)
        iterator.state_dict()["pipeline"].clear()
        iterator.load_state_dict(to_numpy(iterator.state_dict()))
        assert values(iterator) == [1, 2, 3, 4]


def state_after(dataset, count):
    with iter(dataset) as iterator:
        values(iterator, count)
        return through_json(iterator.state_dict())


def assert_refused(dataset, state, said):
    iterator = dataset.iterator(epoch=0)
    before = iterator.state_dict()
    with pytest.raises(fl.StateError, match=said):
        iterator.load_state_dict(state)
    assert iterator.state_dict() == before


class TestRefusals:
    @pytest.mark.parametrize(
        ("other", "said"),
        [
            (numbers(50).shuffle(9, 8, name="s").batch(2), r"2 \(shuffle 's'\).*seed=7.*seed=8"),
            (numbers(50).shuffle(9).batch(2), "seed=7.*seed=None"),
            (numbers(50).shuffle(10, 7).batch(2), "buffer_size=9"),
            (numbers(50).shuffle(9, 7).batch(3), "batch_size=2"),
            (numbers(51).shuffle(9, 7).batch(2), "stop=50"),
            (
                numbers(50).batch(2),
                "range -> shuffle -> batch, but this pipeline is range -> batch",
            ),
        ],
    )
    def test_a_changed_pipeline(self, other, said):
        assert_refused(other, state_after(numbers(50).shuffle(9, 7).batch(2), 3), said)

    @pytest.mark.parametrize("parallel_reads", [None, 2])
    def test_changed_files(self, folder, parallel_reads):
        def make():
            return fl.TFRecordDataset(folder / "*", num_parallel_reads=parallel_reads)

        state = state_after(make(), 3)
        write(folder / "2", frame(b"new"))
        assert_refused(make(), state, "data/2' had another size")
        (folder / "2").rename(folder / "2b")
        assert_refused(make(), state, "another name in the place of .*2b")
        (folder / "2b").unlink()
        assert_refused(make(), state, "saved with 5 files, but now has 4")

    def test_changed_files_behind_a_dataset_of_paths(self, folder):
        def make(names):
            paths = fl.Dataset.from_tensor_slices([folder / name for name in names])
            return fl.TFRecordDataset(paths.shuffle(3, 0)).shuffle(20, 0)

        state = state_after(make("013"), 3)
        assert_refused(make("310"), state, "another name in the place of .*3'")
        write(folder / "1", frame(b"new"))
        assert_refused(make("013"), state, "data/1' had another size")

    def test_a_file_that_was_missing_may_appear(self, folder):
        dataset = fl.TFRecordDataset(fl.Dataset.from_tensor_slices([folder / "0", folder / "late"]))
        state = state_after(dataset.take(99), 1)
        write(folder / "late", frame(b"new"))
        iterator = iter(dataset.take(99))
        iterator.load_state_dict(state)
        assert values(iterator)[9:] == [b"new"]

    def test_a_changed_file_whose_path_a_function_makes(self, folder):
        dataset = fl.TFRecordDataset(numbers(1).map(lambda n: folder / str(n)))
        state = state_after(dataset, 3)
        write(folder / "0", frame(b"new") * 50)
        assert_refused(dataset, state, "data/0', has changed")

    def test_a_filter_that_decides_differently(self):
        rng = random.Random(0)
        dataset = numbers(10_000).filter(lambda _: rng.random() < 0.5).shuffle(100, 0)
        assert_refused(dataset, state_after(dataset, 500), "does not decide the same way twice")

    def test_what_is_no_state(self):
        dataset = numbers(9)
        state = state_after(dataset, 3)
        assert_refused(dataset, {**state, "position": '{"index":4}'}, "edited or damaged")
        assert_refused(dataset, {**state, "version": 4}, "version 4.*Upgrade")
        assert_refused(dataset, json.dumps(state), "json.loads")
        assert_refused(dataset, {}, "not a state")

    def test_a_failed_load_leaves_the_stream_and_the_epoch_alone(self):
        keep = [True]
        dataset = numbers(200).filter(lambda n: keep[0] or n < 0).shuffle(10, 0)
        state = state_after(dataset.iterator(epoch=7), 50)
        iterator = iter(dataset)
        start = values(iterator, 20)
        keep[0] = False
        with pytest.raises(fl.StateError):
            iterator.load_state_dict(state)
        keep[0] = True
        assert start + values(iterator) == values(dataset.iterator(epoch=0))
        assert values(dataset) == values(dataset.iterator(epoch=1))


def stored_pipelines():
    """Together they use every field of every mark. Add new ones; never change these."""
    paths = [FIXTURES / f"{name}.tfrecord" for name in ("plain", "gzip", "zlib")]
    label = {"label": fl.FixedLenFeature([], "int64")}
    shuffled_paths = fl.Dataset.from_tensor_slices(paths).shuffle(3, 1)
    sources = {
        "files": fl.TFRecordDataset(paths),
        "parallel": fl.TFRecordDataset(paths, num_parallel_reads=2),
        "paths": fl.TFRecordDataset(shuffled_paths),
    }
    return (
        {
            name: source.parse_example(label)
            .map(lambda example: example["label"])
            .ignore_errors()
            .filter(lambda n: n != 3)
            .shuffle(5)
            .skip(1)
            .batch(3)
            .repeat(2)
            .take(21)
            for name, source in sources.items()
        }
        | {"range": numbers(3, 90, 2).shuffle(20, -1, reshuffle_each_iteration=False).prefetch(9)}
        | {
            "arrays": fl.Dataset.from_tensors(7)
            .repeat(4)
            .concatenate(fl.Dataset.random(1).take(9)),
            "files listed": fl.Dataset.list_files(paths).interleave(fl.TFRecordDataset, 2).map(len),
            "records": fl.TFRecordDataset(paths[0]).global_shuffle().map(len),
            "generator": fl.Dataset.from_generator(lambda: iter(numbers(9).shuffle(4, 0))),
            "replayed": fl.Dataset.from_generator(
                lambda: [b"a", b"b"] * 4 + [b"cc"], replayable=True
            )
            .unique()
            .map(len),
        }
    )


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("states-v*.json")), ids=lambda p: p.name)
def test_states_of_every_version_still_resume(path):
    for case in json.loads(path.read_text()):
        if "steps" in case:
            iterator = iter(build(Library(), (20, case["steps"])))
        else:
            iterator = iter(stored_pipelines()[case["pipeline"]])
        iterator.load_state_dict(case["state"])
        assert values(iterator) == case["rest"]
