"""`sharded_batch(on_error="mask")`."""

import pickle

import numpy as np
import pytest
from common import check_every_break, summarize, through_json
from compositions import random_block_sizes

import feedline as fl

D = fl.Dataset
pytestmark = pytest.mark.filterwarnings("ignore:sharded_batch. this starts")
BAD = {0, 5, 8, 9, 10, 11, 21}


def decode(n):
    if n in BAD:
        raise ValueError(f"record {n} is broken")
    return n + 100


def masked(rank=0, world_size=1, remainder="drop", workers=None):
    return (
        D.range(22)
        .map(decode, workers)
        .sharded_batch(4, rank, world_size, remainder, on_error="mask")
    )


@pytest.mark.parametrize("workers", [None, 2])
@pytest.mark.parametrize(("remainder", "count"), [("drop", 20), ("pad", 22)])
@pytest.mark.parametrize("world_size", [1, 2, 4])
def test_a_failed_row_is_a_masked_copy_of_a_sound_one(world_size, remainder, count, workers):
    ranks = [iter(masked(rank, world_size, remainder, workers)) for rank in range(world_size)]
    parts = [part for step in zip(*ranks, strict=True) for part in step]
    rows, mask = (np.concatenate(each) for each in zip(*parts, strict=True))
    assert mask.tolist() == [n < count and n not in BAD for n in range(-(-count // 4) * 4)]
    assert (rows[mask] == np.flatnonzero(mask) + 100).all()
    assert set(rows[~mask]) <= set(rows[mask])
    assert sum(rank.errors_ignored for rank in ranks) == len(BAD & set(range(count)))


def test_the_spec_has_the_mask():
    assert masked(1, 2).element_spec == (fl.TensorSpec((2,), np.int64), fl.TensorSpec((2,), bool))


@pytest.mark.parametrize("remainder", ["drop", "pad"])
def test_it_resumes_with_the_same_copies_at_any_block_size(remainder):
    expected = check_every_break(lambda: masked(0, 2, remainder).repeat(2).prefetch(2))
    for seed in range(5):
        with random_block_sizes(seed):
            assert summarize(iter(masked(0, 2, remainder).repeat(2))) == expected


def test_steps_that_are_skipped_keep_the_masks_in_place():
    dataset = masked(remainder="pad")
    fl.testing.assert_same(list(dataset.skip(2)), list(dataset)[2:])


def test_a_pickle_keeps_it():
    fl.testing.assert_same(pickle.loads(pickle.dumps(masked())), masked())


def test_a_job_that_failed_resumes_with_it():
    failing = iter(D.range(1, 22).map(decode).sharded_batch(4, 0, 1))
    next(failing)
    resumed = iter(D.range(1, 22).map(decode).sharded_batch(4, 0, 1, on_error="mask"))
    resumed.load_state_dict(through_json(failing.state_dict()))
    assert [part.tolist() for part in next(resumed)] == [
        [106, 106, 107, 106],
        [False, True, True, False],
    ]


def test_a_rank_maps_only_its_own_rows_and_logs_each_failure(caplog):
    seen = []
    rows = D.range(1, 1025).map(lambda n: seen.append(int(n)) or decode(n))
    list(rows.sharded_batch(64, 0, 8, on_error="mask"))
    assert seen == [n + 1 for n in range(1024) if n % 64 < 8]
    assert [record.message for record in caplog.records] == [
        f"sharded_batch masked ValueError: record {n} is broken" for n in (5, 8)
    ]


def test_damaged_and_unparsable_records_are_masked_and_the_ranks_keep_step(tmp_path):
    path = tmp_path / "records"
    with fl.TFRecordWriter(path) as writer:
        for n in range(10):
            writer.write(b"\xff" if n == 2 else fl.serialize_example({"n": n, "name": b"%d" % n}))
    path.write_bytes(path.read_bytes()[:-5])
    features = {"n": fl.FixedLenFeature([], "int64"), "name": fl.FixedLenFeature([], "string")}
    rows = fl.TFRecordDataset(path).parse_example(features)
    ranks = [iter(rows.sharded_batch(4, rank, 2, on_error="mask")) for rank in (0, 1)]
    kept = [batch["n"][mask].tolist() for step in zip(*ranks, strict=True) for batch, mask in step]
    assert kept == [[0, 1], [3], [4, 5], [6, 7], [], []]
    assert [rank.errors_ignored for rank in ranks] == [1, 2]


def test_a_generator_is_not_started_again_for_a_row_to_copy():
    items = iter(range(6, 14))
    batches = D.from_generator(lambda: items).map(decode).sharded_batch(2, 0, 1, on_error="mask")
    assert [rows.tolist() for rows, _ in batches] == [
        [106, 107],
        [106, 106],
        [106, 106],
        [112, 113],
    ]


def test_with_no_sound_row_the_error_is_raised():
    iterator = iter(D.range(8, 12).map(decode).sharded_batch(2, 0, 1, on_error="mask"))
    with pytest.raises(ValueError, match="record 8 is broken"):
        next(iterator)
    assert iterator.errors_ignored == 0


def test_other_values_are_refused_and_ignore_errors_names_it():
    with pytest.raises(ValueError, match="on_error must be 'raise' or 'mask', not 'skip'"):
        D.range(4).sharded_batch(2, 0, 1, on_error="skip")
    with pytest.raises(ValueError, match='on_error="mask"'):
        D.range(4).sharded_batch(2, 0, 1).ignore_errors()
