"""`Dataset.explain`."""

from common import write

import feedline as fl

D = fl.Dataset
OWN, REPEATED = "only for this rank's elements", "repeated on every rank"


def never(*_):
    raise AssertionError


def notes(dataset):
    lines = dataset.explain().splitlines()
    return [line.lstrip("│├└─ ").partition("  ")[2].strip() for line in lines]


def test_it_shows_what_was_moved_and_fused_and_what_each_rank_repeats():
    dataset = D.range(9).filter(never).map(never, 3, name="decode").sharded_batch(8, 1, 4)
    assert repr(dataset.prefetch(1).explain()).splitlines() == [
        "prefetch                runs its input on another thread",
        "└─ sharded_batch        stacks 2 elements",
        "   └─ map 'decode'      parallel, 3 at once; fused: its results go straight into the "
        "batch's columns",
        "      └─ sharded_batch  takes rank 1's 2 of every 8 elements",
        "         └─ filter      repeated on every rank",
        "            └─ range    repeated on every rank",
    ]


def test_a_mixture_of_endless_datasets_is_not_repeated():
    parts = [D.range(5).repeat(), D.range(7).repeat()]
    rows = notes(D.sample_from_datasets(parts, seed=0).shard(2, 0))
    assert rows[1:] == [
        "every rank goes through all the choices",
        *[OWN] * 4,
        f"draws the choices; {REPEATED}",
        REPEATED,
    ]
    assert (
        notes(D.sample_from_datasets([D.range(5)] * 2, seed=0).shard(2, 0))[1:3] == [REPEATED] * 2
    )


def test_it_shows_the_work_that_skipping_leaves(tmp_path):
    files = fl.TFRecordDataset(write(tmp_path / "empty", b""))
    assert "every rank passes over all the records" in notes(files.shard(2, 0))[1]
    for calls, verb in [(None, "skips in"), (2, "reads")]:
        _, own, below = notes(D.range(4).interleave(never, 2, 1, calls).shard(2, 0))
        assert own.endswith(f"every rank makes each dataset and {verb} it")
        assert below == REPEATED


def test_an_earlier_shard_still_splits_the_work_before_it():
    dataset = D.range(9).enumerate().shard(2, 0).filter(never).shard(3, 0)
    assert notes(dataset)[1:4] == [REPEATED, REPEATED, OWN]


def test_a_limit_on_threads_is_shown():
    dataset = D.range(9).map(never, 4).with_options(fl.Options(max_threads=1))
    assert "share max_threads=1" in dataset.explain().splitlines()[-1]


def test_many_inputs_are_cut_short():
    lines = D.zip(*[D.range(1)] * 1000).explain().splitlines()
    assert (len(lines), lines[-1]) == (10, "└─ 992 more inputs")


def test_an_order_is_called_sloppy_only_where_it_is():
    sloppy = fl.Options(deterministic=False)
    interleaved = D.range(4).interleave(D.range, 2, num_parallel_calls=2)
    assert "sloppy" not in interleaved.explain()
    assert "sloppy" in interleaved.with_options(sloppy).explain()
    assert "sloppy" not in interleaved.filter(never).with_options(sloppy).explain()
