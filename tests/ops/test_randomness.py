"""`global_shuffle`, `random_map`, `sample_from_datasets`, and `shard` after random orders."""

import collections
import itertools
import os
import threading
import warnings

import numpy as np
import pytest
from common import (
    PATIENCE,
    check_every_break,
    flip,
    frame,
    outcomes,
    run_python,
    summarize,
    values,
    write,
)
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline import _kernels
from feedline.formats.records.tfrecord_reader import TFRecordFile

D = fl.Dataset


def assert_uniform(counts):
    """Pearson's chi-squared, to five standard deviations either way."""
    counts = np.ravel(counts)
    statistic, freedom = ((counts - counts.mean()) ** 2 / counts.mean()).sum(), len(counts) - 1
    assert abs(statistic - freedom) < 5 * (2 * freedom) ** 0.5


@pytest.mark.parametrize("shuffle", [lambda d: d.global_shuffle(0), lambda d: d.shuffle(5, 0)])
def test_every_order_of_five_is_equally_likely(shuffle):
    orders = collections.Counter(map(tuple, shuffle(D.range(5)).repeat(6000).batch(5)))
    assert_uniform([orders[order] for order in itertools.permutations(range(5))])


@pytest.mark.parametrize("length", [1025, 2048, 3000])
def test_a_long_permutation_has_uniform_places_and_unrelated_neighbours(length):
    orders = np.stack(list(D.range(length).global_shuffle(1).repeat(3000).batch(length)))
    assert_uniform(np.bincount(orders[:, [0, 1, 500, -1]].ravel(), minlength=length))
    steps = (orders[:, 1:] - orders[:, :-1]) % length
    assert_uniform(np.bincount(steps.ravel(), minlength=length)[1:])


@given(st.integers(0, 5000), st.integers())
def test_global_shuffle_visits_each_element_once(length, seed):
    dataset = D.range(length).global_shuffle(seed).batch(997)
    assert sorted(itertools.chain(*values(dataset))) == list(range(length))


def test_global_shuffle_needs_no_memory_or_time_for_its_length():
    dataset = D.range(1 << 60).global_shuffle(0).skip(1 << 59).take(1000)
    assert len(set(values(dataset))) == 1000


def test_the_permutation_and_the_draws_never_change():
    assert values(D.range(6).global_shuffle(0)) == [0, 5, 2, 3, 4, 1]
    assert values(D.range(10**6).global_shuffle(0).take(3)) == [593125, 161604, 589761]
    assert values(D.random(0).take(2)) == [1743218699, 3974430154]
    assert values(
        D.range(2).random_map(lambda _, rng: rng.bit_generator.random_raw() % 1000, 0)
    ) == [200, 114]


def test_global_shuffles_epochs():
    varying, fixed = D.range(30).global_shuffle(1), D.range(30).global_shuffle(1, False)
    assert values(varying) != values(varying)
    assert values(fixed) == values(fixed) != values(D.range(30).global_shuffle(2, False))


@pytest.mark.parametrize(
    "dataset",
    [
        D.from_tensor_slices({"a": np.arange(20)}).map(lambda d: d["a"], 2).prefetch(2),
        D.from_sequence(list(range(9))).concatenate(D.range(0)).concatenate(D.range(20, 30)),
        D.range(50).skip(3).shard(3, 1).take(11).assert_cardinality(11),
        D.range(9, 20).enumerate().map(np.multiply).take(9),
        D.range(20).random_map(lambda x, rng: rng.integers(999), 0),
    ],
)
def test_global_shuffle_reaches_through_operators_that_keep_indices(dataset):
    plain = values(dataset.iterator(0))
    order = values(D.range(len(plain)).global_shuffle(3))
    assert values(dataset.global_shuffle(3).iterator(0)) == [plain[at] for at in order]


def test_global_shuffle_says_why_it_cannot(tmp_path):
    with fl.TFRecordWriter(tmp_path / "z", "GZIP") as writer:
        writer.write(b"x")
    plain = write(tmp_path / "p", frame(b"x"))
    for dataset, why in [
        (D.range(3).filter(bool).map(abs), "filter can only give its elements in order"),
        (D.from_generator(list), "from_generator"),
        (D.counter(), "endless"),
        (fl.TFRecordDataset([plain, tmp_path / "z"]), "z' is GZIP-compressed"),
        (fl.TFRecordDataset(plain, num_parallel_reads=2), "num_parallel_reads"),
    ]:
        with pytest.raises(ValueError, match=f"global_shuffle: .*{why}"):
            dataset.global_shuffle()


@pytest.fixture
def files(tmp_path):
    records = [bytes([n]) * (n * n * 40) for n in range(24)]
    return [
        write(tmp_path / "sound", frame(*records)),
        write(tmp_path / "empty", b""),
        write(tmp_path / "bad payload", flip(frame(*records[1:5]), 20)),
        write(tmp_path / "bad length", frame(*records[:2]) + flip(frame(*records[2:5]), 1)),
        write(tmp_path / "cut", frame(*records[:3])[:-1]),
    ]


def test_shuffled_files_have_the_positions_of_a_sequential_read(files):
    def make():
        return fl.TFRecordDataset(files, max_record_bytes=20_000)

    plain = summarize(make())
    order = values(D.range(len(plain)).global_shuffle(0))
    assert sum(item[0] == "DataLossError" for item in plain) == 4
    assert check_every_break(lambda: make().global_shuffle(0)) == [plain[at] for at in order]


def test_a_parse_error_names_the_shuffled_record(tmp_path):
    path = write(tmp_path / "f", frame(*[fl.serialize_example({"a": 1})] * 5, b"\xff"))
    dataset = (
        fl.TFRecordDataset(path).global_shuffle().parse_example({"a": fl.VarLenFeature("int64")})
    )
    assert [(x.path, x.record) for x in outcomes(dataset) if isinstance(x, Exception)] == [
        (path, 5)
    ]


def test_offsets_are_cached_until_the_file_changes(tmp_path, cache_folder, monkeypatch):
    def shuffled():
        return sorted(fl.TFRecordDataset(path).global_shuffle())

    path = write(tmp_path / "f", frame(b"a", b"bcd"))
    assert shuffled() == [b"a", b"bcd"]
    [entry] = [entry for entry in cache_folder.rglob("*") if entry.is_file()]
    assert os.listdir(tmp_path) == ["f"]
    with monkeypatch.context() as patched:
        patched.delattr(TFRecordFile, "find_ends")
        assert shuffled() == [b"a", b"bcd"]

    write(entry, flip(entry.read_bytes(), 48))
    assert shuffled() == [b"a", b"bcd"]
    before = os.stat(path)
    write(tmp_path / "new", frame(b"ab", b"cd"))
    os.utime(tmp_path / "new", ns=(before.st_atime_ns, before.st_mtime_ns))
    os.replace(tmp_path / "new", path)
    assert shuffled() == [b"ab", b"cd"]
    monkeypatch.setenv("XDG_CACHE_HOME", path)  # no folder can be made there
    assert shuffled() == [b"ab", b"cd"]


def test_a_file_that_changes_under_a_global_shuffle_is_no_damaged_record(tmp_path):
    path = write(tmp_path / "f", frame(*[b"abc"] * 9))
    iterator = iter(fl.TFRecordDataset(path).global_shuffle().ignore_errors())
    next(iterator)
    write(tmp_path / "f", frame(b"x"))
    for _ in range(2):
        with pytest.raises(OSError, match="changed while"):
            list(iterator)


def test_the_list_kernels_check_their_arguments():
    table, splits = np.arange(3), np.array([0, 1, 4])
    for call in (
        lambda: _kernels.take_lists(table, splits, np.array([1])),
        lambda: _kernels.take_lists(table, splits, np.array([2])),
        lambda: _kernels.pad_lists(table, splits, 9, table[:1]),
        lambda: _kernels.pad_lists(table, np.array([0, 3]), 2, table[:1]),
        lambda: _kernels.permute(0, 3, np.array([3])),
    ):
        with pytest.raises((ValueError, IndexError)):
            call()


def draws(dataset, workers=None, seed=0):
    return dataset.random_map(lambda *args: args[-1].integers(1 << 62), seed, workers)


def test_draws_depend_on_the_seed_the_epoch_and_the_position_alone():
    dataset = draws(D.range(200))
    first = values(dataset)
    assert first == values(draws(D.range(5, 205).map(lambda x: (x, x)).prefetch(3), workers=3))
    assert first[50:] == values(draws(D.range(200)).skip(50))
    assert len({*first, *values(dataset), *values(draws(D.range(200), seed=1))}) == 600
    assert (
        run_python(
            "import feedline as fl\n"
            "print(*fl.Dataset.range(1).random_map(lambda x, rng: rng.integers(1 << 62), 0))"
        )
        == f"{first[0]}\n"
    )


def test_stages_passes_shards_and_children_never_share_draws():
    ten = D.range(10)
    streams = [
        draws(ten).concatenate(draws(ten)),
        draws(draws(ten)),
        draws(ten).repeat(2),
        *[draws(D.range(20).shard(2, index)) for index in (0, 1)],
        *[D.range(4).shard(2, index).flat_map(lambda _: draws(ten)) for index in (0, 1)],
    ]
    numbers = [number for stream in streams for number in values(stream)]
    assert len(set(numbers)) == len(numbers) == 110


def test_a_generator_is_uniform_and_can_spawn():
    dataset = D.range(5000).random_map(
        lambda _, rng: rng.spawn(1)[0].integers(9) * 9 + rng.integers(9), 0
    )
    assert_uniform(np.bincount(values(dataset)))


def test_sampling_follows_the_weights_and_loses_nothing():
    constants = [D.from_tensors(n).repeat() for n in range(3)]
    counts = np.bincount(values(D.sample_from_datasets(constants, [1, 0, 3], seed=0), 8000))
    assert counts[1] == 0
    assert abs(counts[0] - 2000) < 5 * (8000 * 0.25 * 0.75) ** 0.5
    varying = D.from_tensor_slices(np.eye(3)[[2, 0, 1, 1]])
    assert values(D.sample_from_datasets(constants, varying)) == [2, 0, 1, 1]

    mixed = values(D.sample_from_datasets([D.range(500), D.range(500, 520)], [1, 1e-4], seed=0))
    assert sorted(mixed, key=lambda x: x >= 500) == list(range(520))
    stopped = values(D.sample_from_datasets([D.range(3), D.counter(9)], None, 0, True))
    assert [x for x in stopped if x < 9] == [0, 1, 2]


@pytest.mark.parametrize("again", [None, True])
def test_sampling_varies_by_epoch_only_if_asked_to(again):
    dataset = D.sample_from_datasets([D.range(30), D.range(30)], rerandomize_each_iteration=again)
    assert (values(dataset) != values(dataset)) == bool(again)


def test_a_dataset_that_is_concatenated_twice_reshuffles():
    shuffled = D.range(20).shuffle(20, 0)
    first, second = values(shuffled.concatenate(shuffled).batch(20))
    assert values(shuffled.iterator(0)) == first != second


@pytest.mark.parametrize(
    ("make", "cure"),
    [
        (lambda seed: D.range(9).shuffle(3, seed).batch(2), "seed= to shuffle"),
        (lambda seed: D.range(9).global_shuffle(seed).enumerate(), "seed= to global_shuffle"),
        (lambda seed: D.list_files(__file__, seed=seed), "seed= to list_files.*shuffle=False"),
        (lambda seed: D.sample_from_datasets([D.range(2)] * 2, seed=seed), "seed= to sample_from"),
        (lambda seed: draws(D.range(9), seed=seed).filter(bool), "seed= to random_map"),
    ],
)
def test_shard_refuses_an_unseeded_order(make, cure):
    with pytest.raises(ValueError, match=f"shard: .*overlap.*{cure}"):
        make(None).shard(2, 0)
    assert summarize(make(1).shard(2, 0)) == summarize(make(1))[::2]


def test_shard_allows_unseeded_augmentation_and_maps_only_its_own():
    seen = []
    dataset = D.range(9).random_map(lambda x, _: seen.append(x) or x).shard(4, 1)
    assert values(dataset) == seen == [1, 5]


@pytest.mark.parametrize(
    "select",
    [
        lambda d: d.prefetch(2).shard(2, 0),
        lambda d: d.global_shuffle(0).shard(2, 0),
        lambda d: d.shard(2, 0).global_shuffle(0).take(12),
        lambda d: d.take(12).enumerate().global_shuffle(0).batch(6).repeat(2),
    ],
)
def test_a_map_keeps_its_threads_before_shard_and_global_shuffle(select):
    threads, both = set(), threading.Event()

    def meet(x):
        threads.add(threading.current_thread())
        if len(threads) > 1:
            both.set()
        return both.wait(PATIENCE / 10)

    assert all(np.all(x[1] if type(x) is tuple else x) for x in select(D.range(24).map(meet, 2)))


@pytest.mark.parametrize(
    "order", [lambda d: d, lambda d: d.shuffle(3, 0), lambda d: d.global_shuffle(0)]
)
def test_every_shard_hears_of_a_file_that_is_cut_short(order, files, caplog):
    raised = 0
    for index in range(2):
        caplog.clear()
        raised += values(order(fl.TFRecordDataset(files[-1])).shard(2, index)).count(
            fl.DataLossError
        )
        assert files[-1] in caplog.text
    assert raised == 1


@pytest.mark.parametrize("stop", [False, True])
@pytest.mark.parametrize("weight", [1, 1e-9], ids=["chosen early", "left as the last"])
@pytest.mark.parametrize("empty", [D.range(0), D.range(3).filter(lambda n: False).repeat()])
def test_sampling_warns_once_of_an_empty_input(empty, weight, stop, recwarn):
    mixture = D.sample_from_datasets([D.range(0), D.range(9), empty], [0, 1, weight], 0, stop)
    warnings.simplefilter("always")
    for _ in range(2):
        recwarn.clear()
        list(mixture.repeat(3))
        is_reached = weight == 1 or not stop
        assert ["datasets[2] has weight" in str(w.message) for w in recwarn] == [True] * is_reached


@pytest.mark.filterwarnings("error")
def test_sampling_warns_neither_on_a_restore_nor_of_inputs_that_run_out():
    list(D.sample_from_datasets([D.range(1), D.range(9)], seed=0))
    list(D.choose_from_datasets([D.range(0), D.range(9)], D.range(2), False))
    mixture = D.sample_from_datasets([D.range(9), D.range(0)], seed=0).repeat(2)
    for dataset in (mixture, mixture.shuffle(3, 0), mixture.prefetch(4)):
        with pytest.warns(UserWarning, match="drops out"), iter(dataset) as iterator:
            states = [iterator.state_dict() for _ in iterator]
        for done, state in enumerate(states, 1):
            with iter(dataset) as iterator:
                iterator.load_state_dict(state)
                assert len(list(iterator)) == 18 - done
