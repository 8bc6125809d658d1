"""`Dataset.explain`."""

import feedline as fl

D = fl.Dataset


def never(*_):
    raise AssertionError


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
    assert "repeated" not in D.sample_from_datasets(parts, seed=0).shard(2, 0).explain()
    assert "repeated" in D.sample_from_datasets([D.range(5)] * 2, seed=0).shard(2, 0).explain()


def test_many_inputs_are_cut_short():
    lines = D.zip(*[D.range(1)] * 1000).explain().splitlines()
    assert (len(lines), lines[-1]) == (10, "└─ 992 more inputs")


def test_an_order_is_called_sloppy_only_where_it_is():
    sloppy = fl.Options(deterministic=False)
    interleaved = D.range(4).interleave(D.range, 2, num_parallel_calls=2)
    assert "sloppy" not in interleaved.explain()
    assert "sloppy" in interleaved.with_options(sloppy).explain()
    assert "sloppy" not in interleaved.filter(never).with_options(sloppy).explain()
