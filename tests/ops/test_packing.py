"""`pack` against a plain model, with `bins` and `carry`; and `cu_seqlens`."""

import collections
import itertools
import json
import random

import numpy as np
import pytest
from common import check_every_break, outcomes, through_json
from compositions import random_block_sizes

import feedline as fl
from feedline.engine.cursors.sizing import block_sizes_from
from feedline.testing import assert_same

D = fl.Dataset
FAILS = -1


def document(number, size):
    if size == FAILS:
        raise KeyError(number)
    return {"ids": np.arange(size) + 100 * number, "id": number, "name": f"doc {number}"}


def documents(sizes):
    return D.from_tensor_slices(np.int64(sizes)).enumerate(1).map(document)


def in_order(sizes, length, split, drop):
    """The rows as lists of (document, token), with None for a failure."""
    row = []
    for number, size in enumerate(sizes, 1):
        if row and (size == FAILS or (not split and len(row) + size > length)):
            yield row
            row = []
        if size == FAILS:
            yield None
        for at in range(size):
            row.append((number, at))
            if len(row) == length:
                yield row
                row = []
    if row and not drop:
        yield row


def best_fit(sizes, length, bins, drop):
    rows = []  # the oldest first
    for number, size in enumerate(sizes, 1):
        if size == FAILS:
            yield None
        elif size:
            if not (fitting := [row for row in rows if len(row) + size <= length]):
                rows += (fitting := [[]])
            max(fitting, key=len).extend((number, at) for at in range(size))
        while rows:
            held = len({number for row in rows for number, _ in row})
            if len(row := max(rows, key=len)) < length and len(rows) <= bins:
                row = rows[0]
                if number - row[0][0] < 4 * (held + bins):
                    break
            rows.remove(row)
            yield row
    if not drop:
        yield from sorted(rows, key=len, reverse=True)


def expected_row(tokens, length):
    def padded(items, filler=0, dtype=np.int64):
        return np.array([*items, *[filler] * (length - len(tokens))], dtype)

    runs = [len(list(run)) for _, run in itertools.groupby(number for number, _ in tokens)]
    return {
        "tokens": {
            "ids": padded([100 * number + at for number, at in tokens], -1),
            "id": padded([number for number, _ in tokens]),
            "name": padded([f"doc {number}" for number, _ in tokens], "", object),
        },
        "segment_ids": padded(np.repeat(np.arange(len(runs)) + 1, runs), dtype=np.int32),
        "positions": padded([at for run in runs for at in range(run)], dtype=np.int32),
    }


@pytest.mark.parametrize("seed", range(40))
def test_rows_are_the_models_and_resume_at_each_step(seed):
    rng = random.Random(seed)
    length, drop = rng.choice([1, 5, 8, 13]), rng.random() < 0.3
    split, bins = [(True, None), (False, None), (False, 1), (False, 2), (False, 5)][seed % 5]
    choices = [FAILS, 0, *rng.choices(range(1, length * (1 + 2 * split) + 1), k=rng.randint(1, 6))]
    sizes = rng.choices(choices, k=rng.choice([0, 3, 25, 40]))
    model = best_fit(sizes, length, bins, drop) if bins else in_order(sizes, length, split, drop)

    def make():
        return documents(sizes).pack(length, split, -1, drop, bins=bins, carry=["id", "name"])

    with random_block_sizes(seed):
        for row, tokens in zip(outcomes(make(), None, lambda row: row), model, strict=True):
            if tokens is None:
                assert isinstance(row, KeyError)
            else:
                assert_same(row, expected_row(tokens, length))
        check_every_break(make)


def test_a_row_of_very_many_pieces():
    sizes = [1, 2, 3] * 40
    rows = documents(sizes).pack(151, padding_value=-1, carry=("id", "name"))
    for row, tokens in zip(rows, in_order(sizes, 151, True, False), strict=True):
        assert_same(row, expected_row(tokens, 151))


def test_bins_fill_typical_rows_from_a_small_state():
    sizes = np.random.default_rng(0).lognormal(np.log(600), 1, 4000).clip(1, 4096).astype(int)
    rows = D.from_tensor_slices(sizes).map(np.ones).pack(4096, False, None, True, bins=16)
    iterator, filled = iter(rows), []
    for row in iterator:
        filled.append(row["tokens"].mean())
        assert len(iterator.state_dict()["position"]) < 200
    assert np.mean(filled) > 0.99


@pytest.mark.parametrize("later", [10, 0], ids=["full rows", "empty sequences"])
def test_no_row_stays_open_for_ever(later):
    calls = []

    def sequence(n):
        calls.append(n)
        return np.full(3 if n == 0 else 10 if n % 2 else later, n)

    rows = D.counter().map(sequence).pack(10, False, bins=4)
    with iter(rows) as iterator:
        assert 0 in [row["tokens"][0] for row in itertools.islice(iterator, 25)]
        iterator.skip(2000)
        state = iterator.state_dict()
    assert json.loads(state["position"])["input"]["first"] > 1000
    calls.clear()
    iter(rows).load_state_dict(state)
    assert 0 not in calls


@pytest.mark.parametrize("options", [{}, {"split": False}, {"split": False, "bins": 3}])
def test_a_slow_source_is_read_only_as_far_as_the_next_row_needs(options):
    sizes, taken = random.Random(0).choices(range(9), k=60), [0]

    def generate():
        for taken[0], size in enumerate(sizes, 1):
            yield np.arange(size)

    def rows(count):
        sequences = D.from_tensor_slices(sizes).take(count).map(np.arange)
        return sequences.pack(8, drop_remainder=True, **options)

    lengths = [len(list(rows(count))) for count in range(len(sizes) + 1)]
    slow = D.from_generator(generate, replayable=True).pack(8, **options)
    with random_block_sizes(0), iter(slow) as iterator:
        states = [through_json(iterator.state_dict()) for _ in iterator]
    for done, state in enumerate(states[: lengths[-1] - 1], 1):
        with block_sizes_from(lambda: 1), iter(slow) as iterator:
            iterator.load_state_dict(state)
            next(iterator)
            assert taken[0] == np.searchsorted(lengths, done + 1)


def test_bins_fix_the_order_and_carry_does_not():
    def rows(**options):
        return documents([2, 3, 1, 2]).pack(4, False, carry=["id", "name"], **options)

    state = iter(rows()).state_dict()
    stage = {"op": "pack", "length": 4, "split": False, "drop_remainder": False}
    assert state["pipeline"][-1] == stage
    with pytest.raises(fl.StateError, match="bins=None, but this pipeline has bins=2"):
        iter(rows(bins=2)).load_state_dict(state)


def test_a_replay_that_finds_other_lengths_is_refused():
    size = [3]
    rows = D.range(99).map(lambda n: np.ones(size[0] + n % 2)).pack(10, False, bins=3)
    iterator = iter(rows)
    next(iterator)
    state, size[0] = iterator.state_dict(), 9
    with pytest.raises(fl.StateError, match="other lengths"):
        iter(rows).load_state_dict(state)


def test_carried_fields_of_each_kind_batch():
    elements = [
        {"ids": [7] * n, "key": b"k%d\0" % n, "meta": {"at": np.float32([n, -n]), "ok": True}}
        for n in (3, 2, 1)
    ]
    rows = D.from_elements(elements).pack(4, padding_value={"ids": 9}, carry=["key", "meta"])
    assert rows.element_spec == fl.spec.spec_of(next(iter(rows)))
    tokens = rows.batch(2).get_single_element()["tokens"]
    assert tokens["ids"].tolist() == [[7, 7, 7, 7], [7, 7, 9, 9]]
    assert tokens["key"].tolist() == [[b"k3\0"] * 3 + [b"k2\0"], [b"k2\0", b"k1\0", b"", b""]]
    assert_same(tokens["meta"]["at"][1], np.float32([[2, -2], [1, -1], [0, 0], [0, 0]]))
    assert_same(next(iter(rows.sharded_batch(2, 1, 2)))["tokens"]["key"], tokens["key"][1:])


Labelled = collections.namedtuple("Labelled", ["ids", "label"])


@pytest.mark.parametrize(("element", "carry"), [(([1], 5), 1), (Labelled([1], 5), "label")])
def test_a_tuples_field_is_carried_with_its_own_padding(element, carry):
    row = D.from_elements([element]).pack(2, padding_value=(0, -1), carry=carry)
    assert [leaf.tolist() for leaf in row.get_single_element()["tokens"]] == [[1, 0], [5, -1]]


@pytest.mark.parametrize("is_spec_known", [True, False])
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, TypeError, r"element\['id'\] must be an array of tokens.*carry='id'"),
        ({"carry": "di"}, ValueError, r"carry names 'di'.*\['id', 'ids'\]"),
        ({"carry": ["id", "ids"]}, ValueError, "no tokens are left"),
        ({"carry": True}, TypeError, "carry must be a key"),
        ({"carry": "id", "bins": 2}, ValueError, "bins needs split=False"),
        ({"carry": "id", "bins": 0, "split": False}, ValueError, "bins"),
    ],
)
def test_wrong_arguments(options, error, message, is_spec_known):
    dataset = D.from_elements([{"ids": [1, 2], "id": 3}])
    with pytest.raises(error, match=message):
        list((dataset if is_spec_known else dataset.map(dict)).pack(4, **options))


def test_carried_ids_are_never_rounded():
    ids = [np.int64(1), np.uint64(2**63 + 1)]
    with pytest.raises(ValueError, match="no dtype holds both"):
        list(D.range(2).map(lambda n: ([1], ids[n])).pack(2, carry=1))


@pytest.mark.parametrize(
    ("ids", "offsets", "without_padding"),
    [
        ([1, 1, 2, 0, 0], [0, 2, 3, 5], [0, 2, 3]),
        ([[1, 1], [1, 1], [1, 0], [0, 0], [1, 2]], [0, 2, 4, 5, 6, 8, 9, 10], [0, 2, 4, 5, 6, 7]),
        (np.zeros((0, 4), np.int32), [0], [0]),
    ],
)
def test_cu_seqlens(ids, offsets, without_padding):
    assert_same(fl.cu_seqlens(ids), np.int32(offsets))
    assert_same(fl.cu_seqlens(ids, skip_padding=True), np.int32(without_padding))


@pytest.mark.parametrize("wrong", [{"segment_ids": [1]}, [1.0], 3])
def test_cu_seqlens_takes_only_segment_ids(wrong):
    with pytest.raises(TypeError, match=r"cu_seqlens.*segment_ids"):
        fl.cu_seqlens(wrong)
