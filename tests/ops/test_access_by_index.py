"""`global_shuffle` after `batch` and `repeat`, and over records of one length."""

import gzip

import numpy as np
import pytest
from common import check_every_break, frame, outcomes, summarize, values, write

import feedline as fl

D = fl.Dataset


def in_shuffled_order(dataset, seed=3):
    """The sequential outcomes, permuted as `global_shuffle` permutes a range."""
    sequential = summarize(dataset)
    return [sequential[at] for at in values(D.range(len(sequential)).global_shuffle(seed))]


def uneven():
    return D.range(11).map(lambda n: np.arange(n % 4))


@pytest.mark.parametrize(
    "make",
    [
        lambda: D.range(11).batch(3),
        lambda: D.range(11).batch(3, drop_remainder=True),
        lambda: D.range(2).batch(3),
        lambda: D.range(2).batch(3, drop_remainder=True),
        lambda: D.range(20).batch(3).batch(2, drop_remainder=True),
        lambda: D.range(11).map(lambda n: {"x": 12 // int(n - 4), "y": b"a"}).batch(2),
        lambda: uneven().padded_batch(3),
        lambda: uneven().ragged_batch(3),
        lambda: D.range(5).repeat(3),
        lambda: D.range(5).repeat(0),
        lambda: D.range(0).repeat(2),
        lambda: D.range(5).repeat().take(13),
        lambda: D.range(5).batch(2).repeat(4),
        lambda: D.range(5).repeat(4).batch(3),
        lambda: D.range(6).global_shuffle(1).repeat(3),
        lambda: D.range(6).random_map(lambda n, rng: rng.integers(1000), seed=2).repeat(3),
    ],
)
def test_batches_and_passes_are_those_of_a_sequential_read(make):
    assert check_every_break(lambda: make().global_shuffle(3)) == in_shuffled_order(make())


def test_an_endless_repeat_is_refused():
    with pytest.raises(ValueError, match="endless; take"):
        D.range(5).repeat().global_shuffle(0)


def test_a_remainder_that_holds_a_cut_is_not_dropped(tmp_path):
    path = write(tmp_path / "f", frame(*[b"abc"] * 5)[:-2])
    batches = fl.TFRecordDataset(path).batch(3, drop_remainder=True).global_shuffle(0)
    assert sorted(map(str, values(batches))) == [str(fl.DataLossError), str([b"abc"] * 3)]


@pytest.fixture
def fixed_files(tmp_path):
    bodies = [
        b"".join(b"%d%02d" % (file, n) for n in range(count))
        for file, count in enumerate([7, 0, 1, 20])
    ]
    return [write(tmp_path / f"f{at}", b"HH" + body + b"F") for at, body in enumerate(bodies)]


@pytest.mark.parametrize("keyed", [False, True])
@pytest.mark.parametrize("is_remote", [False, True])
def test_records_of_one_length(tmp_path, fixed_files, keyed, is_remote, server):
    write(tmp_path / "f2", b"HHabcdF")  # the wrong size, which is one error
    paths = ["watched://" * is_remote + str(path) for path in fixed_files]
    options = {"server": server} if is_remote else None

    def make():
        return fl.FixedLengthRecordDataset(paths, 3, 2, 1, keyed=keyed, storage_options=options)

    found = summarize(make().global_shuffle(3))
    assert found == in_shuffled_order(make())
    assert len(found) == 28


def test_parts_of_records_of_one_length_can_be_shuffled(fixed_files):
    def part(index):
        return fl.FixedLengthRecordDataset(fixed_files, 3, 2, 1).part(3, index, seed=1)

    for index in range(3):
        shuffled = check_every_break(lambda index=index: part(index).global_shuffle(3))
        assert shuffled == in_shuffled_order(part(index))


def test_a_parse_error_names_the_record_of_one_length(tmp_path):
    path = write(tmp_path / "f", b"\n\0" * 4 + b"\xff\xff" + b"\n\0")
    features = {"x": fl.FixedLenFeature([], "int64", 0)}
    parsed = fl.FixedLengthRecordDataset(path, 2).global_shuffle(0).parse_example(features)
    [error] = [each for each in outcomes(parsed) if isinstance(each, Exception)]
    assert (error.path, error.record) == (str(path), 4)


def test_compressed_records_of_one_length_are_refused(tmp_path):
    with pytest.raises(ValueError, match="GZIP-compressed"):
        fl.FixedLengthRecordDataset(write(tmp_path / "f", gzip.compress(b"ab")), 1).global_shuffle()
