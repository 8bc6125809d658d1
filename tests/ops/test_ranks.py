"""`sharded_batch`."""

import itertools
import warnings

import numpy as np
import pytest
from common import check_every_break, frame, outcomes, through_json, values, write
from compositions import STEPS, Library, build, compositions, random_block_sizes
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline.errors import is_loss

D = fl.Dataset
pytestmark = pytest.mark.filterwarnings("ignore:sharded_batch. (this starts|a shard before)")


def joined(ranks):
    """The global batches; None for one in which a rank failed."""
    steps = zip(*(values(rank) for rank in ranks), strict=True)
    return [
        [*itertools.chain(*step)] if all(type(part) is list for part in step) else None
        for step in steps
    ]


def with_mask(batch, mask):
    return np.where(mask, batch, -1)


def examples(path, count):
    with fl.TFRecordWriter(path) as writer:
        for n in range(count):
            writer.write(fl.serialize_example({"n": n}))
    return str(path)


@pytest.mark.parametrize("world_size", [1, 2, 3, 6])
def test_each_rank_has_a_contiguous_slice(world_size):
    ranks = [D.range(20).sharded_batch(6, rank, world_size) for rank in range(world_size)]
    assert joined(ranks) == np.arange(18).reshape(3, 6).tolist()
    assert {len(rank) for rank in ranks} == {3}
    assert ranks[0].element_spec == fl.TensorSpec([6 // world_size], "int64")


@settings(max_examples=200)
@given(compositions(STEPS.keys() - {"random children"}), st.integers(0, 999), st.booleans())
def test_any_ranks_state_resumes_any_pipeline_at_any_world_size(composition, seed, pads):
    library = Library(seed)

    def ranks(count):
        for rank in range(count):
            batches = build(library, composition).sharded_batch(
                6, rank, count, "pad" if pads else "drop"
            )
            yield batches.map(with_mask) if pads else batches

    with random_block_sizes(seed):
        elements = values(build(library, composition))
        whole = [elements[at : at + 6] for at in range(0, len(elements), 6)]
        whole = [batch + [-1] * (6 - len(batch)) for batch in whole if pads or len(batch) == 6]
        expected = [batch if all(type(n) is int for n in batch) else None for batch in whole]
        dropped = outcomes(build(library, composition))[6 * len(whole) :]
        expected += [None] * any(isinstance(each, Exception) and is_loss(each) for each in dropped)
        before, after = [1, 2, 3, 6][seed % 4], [1, 2, 3, 6][seed // 4 % 4]
        assert joined(ranks(before)) == expected

        steps = seed // 16 % (len(expected) + 1)
        iterator = iter(list(ranks(before))[seed % before])
        outcomes(iterator, steps)
        resumed = [iter(rank) for rank in ranks(after)]
        for each in resumed:
            each.load_state_dict(through_json(iterator.state_dict()))
        assert joined(resumed) == expected[steps:]
        assert joined(rank.skip(steps) for rank in ranks(after)) == expected[steps:]


@pytest.mark.parametrize("remainder", ["drop", "pad"])
@pytest.mark.parametrize("rank", [0, 2])
def test_it_resumes_at_every_position_with_operators_around_it(remainder, rank):
    def make():
        before = D.range(27).shuffle(5, 1).map(np.negative, 2).prefetch(3)
        return before.sharded_batch(6, rank, 3, remainder).shuffle(2, 0).repeat(2).prefetch(2)

    with random_block_sizes(0):
        assert len(check_every_break(make)) == (10 if remainder == "pad" else 8)
    fl.testing.check_resume(make)


@pytest.mark.parametrize("length", [1, 7, 8, 13])
@pytest.mark.parametrize("source", ["range", "generator", "used-up generator"])
def test_padding_counts_each_record_once_and_keeps_the_shapes(length, source):
    def make():
        if source == "range":
            return D.range(5, 5 + length)
        once = iter(range(5, 5 + length))
        return D.from_generator(lambda: range(5, 5 + length) if source == "generator" else once)

    if source == "used-up generator" and length == 1:
        with pytest.raises(ValueError, match="no record to pad with"):
            list(make().sharded_batch(4, 1, 2, "pad"))
        return
    ranks = [list(make().sharded_batch(4, rank, 2, "pad")) for rank in range(2)]
    steps = [pair for step in zip(*ranks, strict=True) for pair in step]
    assert {(batch.shape, mask.shape, mask.dtype.name) for batch, mask in steps} == {
        ((2,), (2,), "bool")
    }
    assert np.concatenate([batch[mask] for batch, mask in steps]).tolist() == [
        *range(5, 5 + length)
    ]
    assert min(batch.min() for batch, _ in steps) >= 5  # the padding is real records


def test_padded_records_can_be_parsed_afterwards(tmp_path):
    records = fl.TFRecordDataset(examples(tmp_path / "f", 5)).sharded_batch(4, 1, 2, "pad")
    parsed = records.parse_example({"n": fl.FixedLenFeature([], "int64")})
    assert [(b["n"].tolist(), mask.tolist()) for b, mask in parsed] == [
        ([2, 3], [True, True]),
        ([0, 0], [False, False]),
    ]
    assert parsed.element_spec == ({"n": fl.TensorSpec([2], "int64")}, fl.TensorSpec([2], "bool"))


@pytest.mark.parametrize("workers", [None, 3])
@pytest.mark.parametrize(
    "between",
    [
        lambda d: d,
        lambda d: d.prefetch(5),
        lambda d: d.repeat(1).take(99).skip(0),
        lambda d: d.assert_cardinality(48),
        lambda d: d.enumerate().random_map(lambda _, n, rng: n, 0),
    ],
)
def test_other_ranks_elements_are_not_mapped(workers, between):
    calls = []
    mapped = D.range(48).map(lambda n: calls.append(n) or n, workers)
    own = np.concatenate(list(between(mapped).sharded_batch(8, 1, 4))).tolist()
    assert sorted(calls) == own == [n for n in range(48) if n % 8 in (2, 3)]


@pytest.mark.parametrize("gather", [D.batch, D.window])
def test_an_error_in_a_later_remainder_is_no_step_of_one_rank(gather, caplog):
    failing = D.range(12).map(lambda n: 1 // int(n != 9) * n)
    for rank in range(2):
        assert len(list(gather(failing.sharded_batch(4, rank, 2), 2, drop_remainder=True))) == 1
    assert "dropped a remainder with an error" in caplog.text


def test_a_loss_elsewhere_makes_no_step_of_an_ordinary_error_in_the_remainder(tmp_path):
    cut = fl.TFRecordDataset(write(tmp_path / "f", frame(*[b"1"] * 4)[:-3])).map(int)
    records = cut.concatenate(D.range(1).map(lambda n: 1 // int(n))).take(9)
    assert values(records.sharded_batch(4, 0, 2)) == [[1, 1]]


def test_a_record_that_fails_is_not_the_padding():
    failing = D.range(5).map(lambda n: 1 // int(n > 0) * 0 + n).sharded_batch(4, 0, 2, "pad")
    assert values(failing.map(lambda batch, _: batch)) == [ZeroDivisionError, [4, 1]]


def test_a_shard_by_the_same_rank_warns():
    with pytest.warns(UserWarning, match="split twice"):
        D.range(8).shard(2, 1).sharded_batch(4, 1, 2)
    with pytest.warns(UserWarning, match="split twice"):
        D.range(8).part(2, 1).sharded_batch(4, 1, 2)


def test_a_bad_record_fails_one_step_of_one_rank():
    failing = D.range(12).map(lambda n: 1 // int(n != 6) * n)
    assert values(failing.sharded_batch(4, 0, 2)) == [[0, 1], [4, 5], [8, 9]]
    assert values(failing.sharded_batch(4, 1, 2)) == [[2, 3], ZeroDivisionError, [10, 11]]


@pytest.mark.parametrize(
    "shuffle", [lambda d: d, lambda d: d.shuffle(1, 0), lambda d: d.prefetch(2)]
)
def test_a_cut_file_in_the_remainder_fails_a_last_step_on_every_rank(tmp_path, shuffle):
    path = write(tmp_path / "f", frame(*[b"record"] * 20)[: 22 * 8 + 5])
    for rank in range(2):

        def make(rank=rank):
            return shuffle(fl.TFRecordDataset(path)).sharded_batch(4, rank, 2)

        assert values(make()) == [[b"record"] * 2] * 2 + [fl.DataLossError]
        assert values(make().repeat(2).skip(3))[0] == [b"record"] * 2
        check_every_break(make)


def test_another_error_in_the_remainder_is_logged(caplog):
    failing = D.range(5).map(lambda n: 1 // int(n != 4) * n).take(5)
    assert joined(failing.sharded_batch(4, rank, 2) for rank in range(2)) == [[0, 1, 2, 3]]
    assert "dropped a remainder with an error" in caplog.text


@pytest.mark.parametrize(
    "after",
    [
        lambda d: d.filter(np.any),
        lambda d: d.ignore_errors(),
        lambda d: d.map(np.sum).prefetch(1).repeat(2).filter(bool),
        lambda d: d.take_while(np.any),
        lambda d: d.unique(),
        lambda d: d.unbatch(),
        lambda d: d.rebatch(3),
        lambda d: d.flat_map(D.from_tensor_slices),
        lambda d: d.interleave(D.from_tensor_slices),
        lambda d: d.bucket_by_sequence_length(len, [2], [1, 1]),
        lambda d: d.pack(3),
        lambda d: d.scan(0, lambda s, x: (s, x)),
        lambda d: d.shuffle(4),
        lambda d: d.shard(2, 0),
        lambda d: d.sharded_batch(2, 0, 2),
        lambda d: D.zip(D.range(3), d).filter(bool),
        lambda d: D.sample_from_datasets([d, d]),
        lambda d: D.zip(d, D.random().take(9).filter(lambda n: n % 2 == 0)),
    ],
)
def test_what_could_put_ranks_out_of_step_is_refused(after):
    with pytest.raises(ValueError, match="cannot follow sharded_batch"):
        after(D.range(8).sharded_batch(4, 0, 2))


def test_what_chooses_by_position_may_follow():
    batches = D.range(16).sharded_batch(4, 0, 2)
    mixed = D.sample_from_datasets([batches, batches], seed=0).concatenate(batches)
    assert len(list(mixed.cache().shuffle(3, 0).enumerate().skip(1).take(10).batch(2))) == 5


def test_it_is_refused_inside_a_function():
    inner = D.range(2).flat_map(lambda _: D.range(8).sharded_batch(4, 0, 2)).ignore_errors()
    with pytest.raises(ValueError, match="Call sharded_batch on the result"):
        list(inner)


@pytest.mark.parametrize(
    "before",
    [
        lambda d: d.shuffle(4).map(abs),
        lambda d: d.global_shuffle(),
        lambda d: d.random_map(lambda n, rng: rng.random()).filter(lambda x: x < 0.5),
        lambda d: D.sample_from_datasets([d, d]),
    ],
)
def test_an_unseeded_order_before_it_is_refused(before):
    with pytest.raises(ValueError, match=r"sharded_batch: .* has no seed"):
        before(D.range(8)).sharded_batch(4, 0, 2)


def test_sloppy_and_unseeded_children_have_one_order_on_all_ranks():
    def make(rank):
        children = D.range(6).interleave(
            lambda n: D.range(10 * n, 10 * n + 10).shuffle(10), 3, deterministic=False
        )
        return children.sharded_batch(6, rank, 3)

    assert sorted(itertools.chain(*joined(map(make, range(3))))) == list(range(60))


@pytest.mark.parametrize("seed", [0, None])
def test_a_random_map_after_it_draws_differently_on_each_rank(seed):
    def make(rank):
        batches = D.range(40).sharded_batch(4, rank, 4)
        return iter(batches.random_map(lambda _, rng: rng.integers(1 << 62), seed))

    ranks = list(map(make, range(4)))
    for rank in ranks:
        rank.load_state_dict(ranks[0].state_dict())
    assert len({draw for rank in ranks for draw in values(rank)}) == 40


def test_a_state_refuses_another_global_batch_size():
    state = iter(D.range(8).sharded_batch(4, 0, 2)).state_dict()
    with pytest.raises(fl.StateError, match="global_batch_size=4"):
        iter(D.range(8).sharded_batch(2, 0, 1)).load_state_dict(state)


def test_the_next_epoch_after_an_unfinished_pass_warns():
    shuffled = D.range(12).shuffle(4, 0)
    batches = shuffled.sharded_batch(4, 0, 2)
    with warnings.catch_warnings(action="error"):
        list(batches), list(batches.take(2)), list(batches.take(2).map(abs))
        with pytest.warns(UserWarning, match="unfinished"):
            list(batches)
        next(batches.iterator(epoch=7))
        whole = iter(batches)
        [next(whole) for _ in range(len(batches))]
        next(iter(batches))
    for peeked in (batches, shuffled, batches.map(abs)):
        with pytest.warns(UserWarning, match=r"iterator\(epoch=k\)") as caught:
            list(batches)
        assert caught[0].filename == __file__
        next(iter(peeked))


def test_the_rank_comes_from_the_environment(monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.delenv("WORLD_SIZE", raising=False)
    with pytest.raises(ValueError, match="cannot tell this process's rank"):
        D.range(8).sharded_batch(4)
    monkeypatch.setenv("RANK", "1")
    with pytest.raises(ValueError, match="both must be set"):
        D.range(8).sharded_batch(4)
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert values(D.range(8).sharded_batch(4)) == [[2, 3], [6, 7]]
    assert values(D.range(8).sharded_batch(4, rank=0)) == [[0, 1], [4, 5]]
    with pytest.raises(ValueError, match="this job has 2 ranks"):
        D.range(8).sharded_batch(4, world_size=4)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ((5, 0, 2), "multiple of world_size"),
        ((4, 2, 2), "rank must be below"),
        ((4, -1, 2), "rank must be at least 0"),
        ((0, 0, 1), "global_batch_size must be at least 1"),
        ((4, 0, 2, "keep"), "'drop' or 'pad'"),
    ],
)
def test_wrong_arguments(arguments, said):
    with pytest.raises(ValueError, match=said):
        D.range(8).sharded_batch(*arguments)


def test_what_each_way_of_splitting_fetches(tmp_path, server):
    for part in range(4):
        write(tmp_path / f"part-{part}", frame(*[bytes(1000)] * 16))
    pattern, options = f"watched://{tmp_path}/part-*", {"storage_options": {"server": server}}
    records, total = fl.TFRecordDataset(pattern, **options), 64 * 1016
    list(records.global_shuffle(0).take(1))  # which finds the offsets, once

    def fetched(dataset):
        server.requests.clear()
        assert sum(map(len, dataset)) == 16
        return sum(end - start for start, end in server.requests)

    indexed = records.global_shuffle(0).sharded_batch(8, 1, 4)
    assert fetched(indexed) == total // 4
    assert fetched(records.shuffle(16, 0).sharded_batch(8, 1, 4)) == total
    files = D.list_files(pattern, shuffle=False, **options).shard(4, 1)
    assert fetched(fl.TFRecordDataset(files, **options).batch(2)) == total // 4
