"""`cache`, in memory and in a folder."""

import copy
import dataclasses
import datetime
import enum
import functools
import json
import operator
import os
import shutil

import numpy as np
import pytest
from common import (
    PATIENCE,
    check_every_break,
    flip,
    outcomes,
    run_python,
    start_python,
    through_json,
    values,
    write,
)
from saved_samples import expected, our_samples

import feedline as fl

D = fl.Dataset


class Counted:
    def __init__(self):
        self.calls = 0

    def __call__(self, element):
        self.calls += 1
        return element


@pytest.fixture(params=["memory", "folder"])
def path(request, tmp_path):
    return tmp_path / "cache" if request.param == "folder" else ""


def is_filled(cached, counted):
    """It reads one element, which fills nothing."""
    before = counted.calls
    outcomes(cached, 1)
    return counted.calls == before


def test_later_passes_call_nothing(path):
    counted = Counted()
    cached = our_samples().map(counted).cache(path)
    assert outcomes(cached.repeat(2)) == expected() * 2
    assert (outcomes(cached), counted.calls, len(cached)) == (expected(), 5, 5)


def test_many_blocks_of_changing_shapes(path):
    rows = D.range(3000).map(lambda n: {"row": np.full(500 + n // 2000, n), "name": b"%d" % n})
    cached = rows.cache(path)
    assert outcomes(cached) == outcomes(cached) == outcomes(rows)
    assert outcomes(cached.shard(7, 3).skip(300)) == outcomes(rows)[3::7][300:]


def test_memory_keeps_anything():
    elements = [1, (2, 3), {"a": np.array(4)}, {"a": np.array(5)}, object(), None, D.range(2)]
    cached = D.range(7).map(lambda n: elements[n]).cache()
    assert outcomes(cached) == outcomes(cached)
    assert type(list(cached)[2]["a"]) is np.ndarray
    assert len(list(copy.deepcopy(cached))) == 7


@pytest.mark.parametrize("shapes", [[2] * 9, range(1, 10)], ids=["even", "uneven"])
def test_changing_an_element_does_not_reach_the_cache(path, shapes):
    def spoil(element):
        element["x"] += 1
        return element.pop("x").sum() / 2

    cached = D.from_tensor_slices(list(shapes)).map(lambda n: {"x": np.ones(n)}).cache(path)
    assert values(cached.map(spoil).repeat(3)) == list(shapes) * 3


@pytest.mark.parametrize("seed", [None, 4])
def test_the_input_is_that_of_epoch_0(path, seed):
    def draws(n):
        return D.range(2).random_map(lambda x, rng: n + rng.random(), seed=1)

    source = D.range(20).shuffle(20, seed).flat_map(draws)
    first = values(source)
    cached = source.cache(path)
    assert values(cached.take(5).repeat(2)) == first[:5] * 2
    assert values(cached.concatenate(cached).iterator(epoch=3)) == first * 2


def fail_at_7(n):
    return 1 // (int(n) - 7)


@pytest.mark.parametrize(
    "use",
    [
        lambda cached: outcomes(cached, 9),
        lambda cached: list(cached.take(9)),
        lambda cached: list(cached.skip(1)),
        lambda cached: list(cached.shard(2, 0)),
        lambda cached: cached.map(float).element_spec,
    ],
    ids=["stopped", "take", "skip", "shard", "element_spec"],
)
def test_a_part_of_a_pass_commits_nothing(path, use):
    counted = Counted()
    cached = D.range(10).map(counted).cache(path)
    use(cached)
    assert not is_filled(cached, counted)
    assert not path or not list(path.iterdir())
    assert values(cached) == list(range(10))
    assert is_filled(cached, counted)


@pytest.mark.parametrize("spoil", [lambda d: d.map(fail_at_7), lambda d: d.assert_cardinality(9)])
def test_a_pass_with_an_error_commits_nothing(path, spoil):
    counted = Counted()
    source = spoil(D.range(10).map(counted))
    cached = source.cache(path)
    assert values(cached) == values(source)
    assert len(list(cached.ignore_errors())) == 9
    assert not is_filled(cached, counted)


@pytest.mark.parametrize(
    "use",
    [
        lambda source, cache: cache(source).take(10),
        lambda source, cache: cache(source).shard(1, 0),
        lambda source, cache: D.zip(D.range(10), cache(source.filter(lambda n: True))),
    ],
    ids=["take", "one shard", "zip"],
)
def test_a_whole_pass_commits_though_nobody_asks_for_more(path, use):
    counted = Counted()
    dataset = use(D.range(10).map(counted), lambda source: source.cache(path))
    assert values(dataset) == values(dataset)
    assert counted.calls == 10


def test_an_empty_input(path):
    for cached in (D.range(0).cache(path), D.range(0).map(float).cache(path)):
        assert list(cached.repeat()) == list(cached) == []


@pytest.mark.parametrize("emptied", [False, True])
def test_it_resumes_whether_or_not_it_is_filled(path, emptied):
    def make():
        return D.range(30).filter(lambda n: n % 3 > 0).shuffle(7).cache(path).repeat(3).shuffle(5)

    def make_emptied():
        shutil.rmtree(path or "no such folder", ignore_errors=True)
        return make()

    assert len(check_every_break(make, make_emptied if emptied else None, 1 + emptied)) == 60
    fl.testing.check_resume(make, make_other=lambda: D.range(3))


@pytest.mark.parametrize("meanwhile", ["removed", "filled in another order"])
@pytest.mark.parametrize(
    "use",
    [
        lambda cached: cached().shuffle(9, 0).repeat(2).batch(3),
        lambda cached: D.range(3).concatenate(cached()),
        lambda cached: D.range(2).flat_map(lambda _: cached()).shuffle(9),
    ],
    ids=["repeat", "concatenate", "in a function"],
)
def test_a_state_keeps_to_the_order_that_it_has_seen(tmp_path, use, meanwhile):
    """An unseeded order is that of the process which filled the cache."""
    path, counted = tmp_path / "cache", Counted()

    def make():
        return use(lambda: D.range(20).shuffle(20).map(counted).cache(path))

    list(make())
    iterator, states, order = iter(make()), [], []
    while states.append(through_json(iterator.state_dict())) or (step := values(iterator, 1)):
        order += step
    assert counted.calls == 20
    for at, state in enumerate(states):
        shutil.rmtree(path, ignore_errors=True)
        if meanwhile != "removed":
            list(make())
        resumed = iter(make())
        resumed.load_state_dict(state)
        assert values(resumed) == order[at:]


def test_ranks_share_what_one_process_has_filled(tmp_path):
    counted = Counted()

    def make():
        return D.range(3).flat_map(lambda n: D.range(4).shuffle(4)).map(counted).cache(tmp_path)

    before, whole = values(make().shard(2, 1)), values(make())
    counted.calls = 0
    assert (values(make().shard(2, 1)), before, counted.calls) == (whole[1::2], whole[1::2], 0)


def test_memory_is_filled_again_for_a_state_of_another_seed():
    iterator, filled = iter(D.range(20).shuffle(20).cache()), D.range(20).shuffle(20).cache()
    list(filled)
    resumed = iter(filled)
    resumed.load_state_dict(iterator.state_dict())
    assert values(resumed) == values(iterator) == values(filled)


@pytest.mark.parametrize("taken", [4, 14], ids=["filling", "reading"])
def test_a_new_process_resumes(path, taken):
    code = """
        import json, os, sys, feedline as fl
        it = iter(fl.Dataset.range(10).shuffle(10).cache(sys.argv[1]).repeat(3))
        if sys.argv[2].isdigit():
            print(json.dumps([[int(next(it)) for _ in range(int(sys.argv[2]))], it.state_dict()]))
            sys.stdout.flush()
            os._exit(0)
        it.load_state_dict(json.loads(sys.argv[2]))
        print(list(map(int, it)))
    """
    first, state = json.loads(run_python(code, path, taken))
    order = first + json.loads(run_python(code, path, json.dumps(state)))
    assert sorted(order[:10]) == list(range(10))
    assert order == order[:10] * 3
    assert not path or len(list(path.iterdir())) == 3


def test_two_processes_fill_it_at_once(tmp_path):
    code = """
        import sys, feedline as fl
        cached = fl.Dataset.range(100).shuffle(100).cache(sys.argv[1])
        it = iter(cached)
        first = next(it)
        print("filling", flush=True)
        input()
        print([int(n) for n in (first, *it, *cached)])
    """
    with start_python(code, tmp_path) as one, start_python(code, tmp_path) as other:
        assert one.stdout.readline() == other.stdout.readline() == "filling\n"
        assert len(list(tmp_path.iterdir())) == 2
        for process in (one, other):
            print(file=process.stdin, flush=True)
        passes = [json.loads(process.communicate(timeout=PATIENCE)[0]) for process in (one, other)]
    kept = values(D.load(tmp_path))
    assert kept in (passes[0][:100], passes[1][:100])
    assert passes[0][100:] == passes[1][100:] == kept
    assert len(list(tmp_path.iterdir())) == 3


def scaled(n, by=1):
    return n * by


def configured(n, config):
    return n * config.by


@dataclasses.dataclass(frozen=True)
class Config:
    by: int

    def scale(self, n):
        return n * self.by


Level = enum.IntEnum("Level", "LOW HIGH")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (D.range(3), D.range(4)),
        (D.range(3), D.range(3, output_type="int32")),
        (D.range(3).map(scaled), D.range(3).map(operator.neg)),
        (D.range(3), D.range(3).map(operator.neg)),
        (D.range(9).shuffle(9, 1), D.range(9).shuffle(9, 2)),
        (D.from_tensor_slices([1, 2]), D.from_tensor_slices([1, 3])),
        (D.from_sequence(["a"]), D.from_sequence(["b"])),
        tuple(D.range(3).map(functools.partial(scaled, by=by)) for by in (2, 3)),
        tuple(D.range(3).map(functools.partial(scaled, by=by)) for by in Level),
        tuple(D.range(3).map(functools.partial(configured, config=Config(by))) for by in (2, 3)),
        tuple(D.range(3).map(Config(by).scale) for by in (2, 3)),
        tuple(D.from_tensors(datetime.date(year, 1, 1)).map(str) for year in (2020, 2021)),
        tuple(
            D.from_tensors(b"").parse_example({"a": fl.FixedLenFeature([], "int64", default)})
            for default in (1, 2)
        ),
    ],
)
def test_another_pipeline_replaces_it(tmp_path, caplog, first, second):
    list(first.cache(tmp_path))
    wanted = outcomes(second.iterator(epoch=0))
    assert outcomes(second.cache(tmp_path)) == outcomes(D.load(tmp_path)) == wanted
    assert "another pipeline made it" in caplog.text


def test_what_changes_no_element_keeps_it(tmp_path):
    counted = Counted()
    list(D.range(5).map(counted).cache(tmp_path))
    tuned = D.range(5, name="n").prefetch(3).map(counted, 2).with_options(fl.Options(max_threads=2))
    assert is_filled(tuned.cache(filename=tmp_path), counted)


def test_a_version_covers_an_edit(tmp_path, caplog):
    assert values(D.range(2).map(lambda n: n + 1).cache(tmp_path, 1)) == [1, 2]
    assert values(D.range(2).map(lambda n: n + 2).cache(tmp_path, 1)) == [1, 2]
    assert values(D.range(2).map(lambda n: n + 2).cache(tmp_path, "b")) == [2, 3]
    assert "it has version=1, not 'b'" in caplog.text
    with pytest.raises(TypeError, match="version"):
        D.range(2).cache(tmp_path, 1.5)


@pytest.mark.parametrize(
    "read",
    [
        fl.TextLineDataset,
        lambda file: D.list_files(file).interleave(fl.TextLineDataset),
        lambda file: D.range(1).flat_map(lambda _: fl.TextLineDataset(file)),
        lambda file: D.range(1).flat_map(lambda _: fl.TextLineDataset(file)).cache(file + ".inner"),
    ],
    ids=["named", "listed", "opened by a function", "behind another cache"],
)
def test_a_changed_file_of_the_same_size_replaces_it(tmp_path, caplog, read):
    file, counted = write(tmp_path / "f", b"old"), Counted()
    os.utime(file, (1, 1))
    assert list(read(file)) == list(read(file).map(counted).cache(tmp_path / "c")) == [b"old"]
    assert is_filled(read(file).map(counted).cache(tmp_path / "c"), counted)
    write(tmp_path / "f", b"new")
    assert list(read(file).map(counted).cache(tmp_path / "c")) == [b"new"]
    assert "changed" in caplog.text


def test_a_file_that_is_listed_twice_replaces_it(tmp_path):
    file = write(tmp_path / "f", b"line")
    for count in (1, 2):
        assert len(list(fl.TextLineDataset([file] * count).cache(tmp_path / "c"))) == count


def test_damage_says_that_a_cache_can_be_removed(tmp_path):
    list(cached := D.range(5).cache(tmp_path))
    for pattern in ("*/*/*.snapshot", "snapshot.metadata"):
        [path] = tmp_path.glob(pattern)
        path.write_bytes(flip(path.read_bytes(), 20))
        with pytest.raises(fl.DataLossError, match=r"cache \(remove .* to have it filled again"):
            list(cached)


def test_a_dataset_that_was_saved_again_replaces_it(tmp_path):
    for start in (0, 5):
        D.range(start, start + 2).save(tmp_path / "d", overwrite=True)
        assert values(D.load(tmp_path / "d").cache(tmp_path / "c")) == [start, start + 1]


def test_a_shortened_cache_is_filled_again(tmp_path, caplog):
    list(cached := D.range(5).cache(tmp_path))
    [shard] = tmp_path.glob("*/*/*.snapshot")
    shard.write_bytes(shard.read_bytes()[:30])
    assert values(cached) == values(D.load(tmp_path)) == list(range(5))
    assert "has 30 bytes" in caplog.text


def test_it_never_replaces_a_saved_dataset(tmp_path):
    D.range(2).save(tmp_path)
    with pytest.raises(FileExistsError, match="holds a saved dataset"):
        list(D.range(3).cache(tmp_path))
    assert values(D.load(tmp_path)) == [0, 1]


def test_a_leaf_that_a_folder_cannot_hold(tmp_path):
    cached = D.range(3).map(lambda n: {"a": object()}).cache(tmp_path, name="mine")
    with pytest.raises(TypeError, match=r"cache 'mine': cannot store element 0: element\['a'\]"):
        list(cached.ignore_errors())
