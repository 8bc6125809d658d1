"""Strings that stay in their records, from a parser to the steps of `map_fields`."""

from functools import partial
from unittest import mock

import numpy as np
import pytest
from common import check_every_break, frame, summarize, to_plain, write
from compositions import random_block_sizes
from tfds_by_hand import prepare, tensor

import feedline as fl
from feedline.engine import lower
from feedline.engine.data.spans import SpanBatches, Spans
from feedline.formats.example.parse_errors import origin_of
from feedline.steps.step import Chain, Fault, Step
from feedline.steps.strings_of import strings_of
from feedline.strings import HashBucket, Vocabulary
from feedline.strings.chain import IdChain

D = fl.Dataset
HASH = HashBucket(2**40)
FEATURES = {
    "one": fl.FixedLenFeature([], "string"),
    "grid": fl.FixedLenFeature([2, 2], "string"),
    "rare": fl.FixedLenFeature([2], "string", ["no", "x" * 2000]),
    "steps": fl.FixedLenSequenceFeature([2], "string", True, "pad"),
    "sparse": fl.VarLenFeature("string"),
    "ragged": fl.RaggedFeature("string", "sparse", row_splits_dtype="int32"),
    "hashed": fl.FixedLenFeature([], "string", "absent"),
    "boxed": fl.FixedLenFeature([1], "string"),
    "kept": fl.VarLenFeature("string"),
    "n": fl.FixedLenFeature([], "int64"),
}
STEPS = dict.fromkeys(["grid", "rare", "steps", "sparse", "ragged", "hashed", "boxed"], HASH)
STEPS["one"] = Vocabulary(["w3", ""], 1000)


def example(n):
    words = [f"w{n + at}" * ((n + at) % 3) for at in range(4)]
    values = {"one": f"w{n}", "grid": words, "n": n, "kept": ["k"] * (1 + n % 2)}
    values |= {"boxed": words[0]} | ({"hashed": "h" * (115 + n)} if n % 7 else {})
    values |= {"rare": words[:2]} if n % 5 == 0 else {}
    values |= {"sparse": words[: n % 4]} if n % 4 else {}
    values |= {"steps": words if n == 20 else words[:2]}
    # Large records make the parser copy the strings out.
    return fl.serialize_example(values | ({"unread": bytes(9000)} if n > 16 else {}))


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    data = frame(*[b"\xff" if n == 9 else example(n) for n in range(23)])
    return fl.TFRecordDataset(write(tmp_path_factory.mktemp("spans") / "a", data))


def parsed(ds):
    return ds.parse_example(FEATURES)


def called(ds):
    features = {name: each for name, each in FEATURES.items() if name != "ragged"}
    return ds.map(partial(fl.parse_example, features=features))


# Each has the start of the fields' paths, and whether the strings reach the steps as spans.
PIPELINES = {
    "parse": (parsed, (), True),
    "batch, parse": (lambda ds: parsed(ds.batch(4)).shuffle(3, 0).ignore_errors(), (), True),
    "parse, batch": (lambda ds: parsed(ds).batch(3).prefetch(2).shuffle(3, 0), (), True),
    "shuffle": (lambda ds: parsed(ds).shuffle(7, 0).ignore_errors().repeat(2).batch(2), (), True),
    "select": (lambda ds: parsed(ds).skip(1).shard(2, 0).take(9).prefetch(1), (), True),
    "global_shuffle": (lambda ds: parsed(ds).global_shuffle(0), (), True),
    "concatenate": (lambda ds: parsed(ds).concatenate(parsed(ds).cache()).batch(3), (), True),
    "zip": (lambda ds: parsed(ds).enumerate().batch(2), (1,), True),
    "rank": (lambda ds: parsed(ds).sharded_batch(4, 1, 2), (), True),
    "masks": (lambda ds: parsed(ds).sharded_batch(6, 1, 2, "pad", on_error="mask"), (0,), True),
    "pairs": (lambda ds: parsed(ds.sharded_batch(6, 1, 2, "pad")), (0,), True),
    "map_fields": (lambda ds: parsed(ds).map_fields({"kept": HASH}).batch(2), (), True),
    "partial": (lambda ds: called(ds.take(9)), (), True),
    "batch, partial": (lambda ds: called(ds.batch(1)), (), True),
    "two batches": (lambda ds: parsed(ds).batch(2).batch(2), (), False),
    "filter": (lambda ds: parsed(ds).filter(lambda x: x["one"] != b"w2"), (), False),
    "ragged_batch": (lambda ds: parsed(ds).ragged_batch(2), (), False),
    "bytes": (lambda ds: parsed(ds.map(bytes)), (), False),
}


def check(dataset, are_spans, seeds=3):
    """Compares the outcomes with those from `bytes`, and returns them."""
    with mock.patch.object(lower, "OPTIMIZATIONS", []):
        expected = summarize(dataset.iterator(epoch=0))
    with mock.patch.object(IdChain, "apply", autospec=True, side_effect=IdChain.apply) as spy:
        for seed in range(seeds):
            with random_block_sizes(seed):
                assert summarize(dataset.iterator(epoch=0)) == expected
    assert any(type(call.args[1]) in (Spans, SpanBatches) for call in spy.mock_calls) == are_spans
    return expected


@pytest.mark.parametrize("name", PIPELINES)
def test_spans_give_the_ids_that_bytes_give(records, name):
    make, prefix, are_spans = PIPELINES[name]
    steps = {key: step for key, step in STEPS.items() if key != "ragged" or "partial" not in name}
    dataset = make(records).map_fields({(*prefix, key): step for key, step in steps.items()})
    assert (
        sum(isinstance(each, dict) or each[0] == "tuple" for each in check(dataset, are_spans)) > 1
    )


def test_a_parser_hashes_single_strings_itself(records):
    steps = {"hashed": HASH, "boxed": HashBucket(7)}
    for source in (records, records.batch(2), records.map(bytes, output_signature="string")):
        dataset = parsed(source).shuffle(3, 0).map_fields({"one": HASH}).map_fields(steps)
        assert (
            "hashes 3 field(s)" in dataset.explain()
            and "map_fields" not in dataset.explain().split()[0]
        )
        check(dataset, False)
    # The other half of a pair has a field of the same name.
    pair = D.zip(D.from_elements([{"one": b"key"}]), records).map(
        lambda *pair: pair, output_signature=({"one": "string"}, "string")
    )
    [(key, features)] = parsed(pair).map_fields({(0, "one"): HASH})
    assert (key, features["one"]) == ({"one": HASH("key")}, b"w0")


def test_resuming(records):
    check_every_break(lambda: parsed(records).shuffle(5, 0).batch(2).map_fields(STEPS), stride=3)


def test_a_wide_feature_beside_a_bad_record(records):
    features = {"wide": fl.FixedLenFeature([3000], "string", ["a"] * 3000), "one": FEATURES["one"]}
    for source in (records.take(12), records.take(12).batch(5)):
        check(source.parse_example(features).map_fields(dict.fromkeys(features, HASH)), True, 1)


@pytest.mark.parametrize("cores", [1, 2])
def test_csv(tmp_path, cores):
    path = write(tmp_path / "a.csv", b'a,n,b\nx,1,y\n"q""",2,\nz,oops,z\n,4,w\n')
    step = Vocabulary(["x", "y"], 2**40)
    defaults = [b"none", np.int64(0), b""]
    with mock.patch("feedline.readers.records.usable_cores", lambda: cores):
        rows = fl.CsvDataset(path, defaults, header=True)
        hashed = check(rows.shuffle(2, 0).map_fields({0: HASH, 2: HashBucket(5)}), False)
        found = check(rows.ignore_errors().batch(3).map_fields({0: step}), True)
        named = fl.CsvDataset(path, dtypes={"n": "int64"})
        check(named.map_fields({"a": HASH, "b": step}), True)
        assert "hashes 1 field" in named.map_fields({"a": HASH}).explain()
    assert to_plain((HASH("none"), np.int64(4), HashBucket(5)("w"))) in hashed
    kept = np.array([b"y", b"", b"w"], object)
    assert found == [to_plain((step(["x", 'q"', "none"]), np.int64([1, 2, 4]), kept))]


def test_tfds(tmp_path):
    features = {"a": {"b": tensor("string")}, "c": tensor("string", 2)}
    folder = prepare(tmp_path, features, {"train": [[{"a/b": "x", "c": ["y", "z"]}] * 3]})
    check(fl.load_tfds(folder).batch(2).map_fields({("a", "b"): HASH, "c": HASH}), True)


def test_lines_are_spans_already(tmp_path):
    lines = fl.TextLineDataset(write(tmp_path / "a", b"a\nb\nc"))
    assert list(lines.map_fields({(): HASH})) == list(HASH(["a", "b", "c"]))
    assert next(iter(lines.batch(3).map_fields({(): HASH}))).tolist() == list(HASH(list("abc")))


class _Refuse(Step):
    """Fails each row, with its shape and the origin of its last string, as `Decode` would."""

    class Refusing(Chain):
        def spec(self, leaf):
            return leaf

        def apply(self, column, job):
            strings, shapes, _ = strings_of(column, job, "a string")
            ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes]).tolist()
            origins = [origin_of(strings, end - 1) for end in ends]
            return column, dict(enumerate(map(Fault, map(str, shapes), origins)))

    @staticmethod
    def _chain_type():
        return _Refuse.Refusing


@pytest.mark.parametrize("field", ["one", "grid", "rare", "steps"])
def test_a_span_knows_its_record(records, field):
    shape = {"one": (), "grid": (2, 2), "rare": (2,), "steps": (1, 2)}[field]
    for first in (1, 17):
        rows = parsed(records.skip(first)).shuffle(1)
        for source, record, leading in ((rows, first, ()), (rows.batch(3), first + 2, (3,))):
            with pytest.raises(fl.ParseError, match=f"record {record} of ") as caught:
                next(iter(source.map_fields({field: _Refuse()})))
            assert str(caught.value).endswith(str((*leading, *shape)))


def test_short_strings_do_not_hold_large_records(records):
    with mock.patch.object(IdChain, "apply", autospec=True, side_effect=IdChain.apply) as spy:
        list(records.skip(17).batch(6).parse_example(FEATURES).map_fields({"grid": HASH}))
    [(strings, _)] = spy.call_args.args[1].items
    assert strings.compacted() is strings
