"""`part`: disjoint, complete, balanced and resumable, for every kind of source."""

import gzip
import importlib
import itertools
import json
import random
import shutil
from collections import Counter

import pytest
from common import check_every_break, flip, frame, outcomes, through_json, values, write
from stores import Server
from tfds_by_hand import numbered

import feedline as fl
from feedline.engine.plan.context import OpenContext
from feedline.io.decompression import ZSTD_MODULE

D = fl.Dataset
zstd = importlib.import_module(ZSTD_MODULE)


def parts_of(dataset, count, seed=None, epoch=0):
    return [values(dataset.part(count, at, seed).iterator(epoch=epoch)) for at in range(count)]


def joined(parts):
    return [item for part in parts for item in part]


def lines(records, end=b"\n"):
    return b"".join(record + end for record in records)


# How each kind of file is written, and read.
KINDS = {
    "lines": (lines, fl.TextLineDataset),
    "crlf": (
        lambda r: b"\xef\xbb\xbf" + lines(r, b"\r\n").removesuffix(b"\r\n"),
        fl.TextLineDataset,
    ),
    "blank": (
        lambda r: b"\n" * 200 + lines(r, b"\n \n\n"),
        lambda paths, **more: fl.TextLineDataset(paths, skip_blank=True, **more),
    ),
    "utf-16": (
        lambda r: lines(r).decode().encode("utf-16"),
        lambda paths, **more: fl.TextLineDataset(paths, encoding="utf-16", **more),
    ),
    "zstd": (lambda r: zstd.compress(lines(r)), fl.TextLineDataset),
    "some gzip": (
        lambda r: gzip.compress(lines(r)) if len(r) % 2 else lines(r),
        fl.TextLineDataset,
    ),
    "csv": (
        lambda r: b"name\n" + lines(b'"%s"' % each for each in r),
        lambda paths, **more: fl.CsvDataset(paths, ["string"], header=True, **more),
    ),
    "fixed": (
        lambda r: b"head" + b"".join(each[:8].ljust(8) for each in r) + b"!",
        lambda paths, **more: fl.FixedLengthRecordDataset(paths, 8, 4, 1, **more),
    ),
    "records": (lambda r: frame(*r), fl.TFRecordDataset),
    "indexed": (lambda r: frame(*r), fl.TFRecordDataset),
    "indexed gzip": (lambda r: gzip.compress(frame(*r)), fl.TFRecordDataset),
}


@pytest.mark.parametrize("kind", KINDS)
def test_random_files_are_dealt_once_and_resume(kind, tmp_path):
    rng, (encode, reader) = random.Random(kind), KINDS[kind]
    for case in range(12):
        paths, total = [], 0
        for number in range(rng.choice([1, 2, 3, 7])):
            sizes = [rng.choice([0, 0, 0, 5, 1500]) for _ in range(rng.choice([0, 1, 2, 9, 20]))]
            records = [b"%d-%d" % (number, at) + b"x" * size for at, size in enumerate(sizes)]
            paths.append(write(tmp_path / f"{case}-{number}", encode(records)))
            total += len(records)
        if kind.startswith("indexed"):
            assert fl.write_index(paths) == total
        more = {"keyed": rng.random() < 0.3, "num_parallel_reads": rng.choice([None, None, 2])}
        whole, count, seed = reader(paths, **more), rng.choice([1, 2, 3, 8]), rng.choice([None, 5])
        parts = parts_of(whole, count, seed, epoch=case)
        assert len(expected := values(whole)) == total
        assert Counter(joined(parts)) == Counter(expected), case
        assert sum(map(bool, parts)) == min(count, total), case
        lengths = [whole.part(count, at, seed).cardinality() for at in range(count)]
        assert lengths in ([fl.UNKNOWN_CARDINALITY] * count, list(map(len, parts)))
        if kind in ("fixed", "indexed"):
            assert max(lengths) - min(lengths) <= 1 and sum(lengths) == total

        index = rng.randrange(count)
        own = whole.part(count, index, seed).repeat(2)
        stream = values(own.iterator(epoch=1))
        iterator, at = own.iterator(epoch=1), rng.randint(0, len(stream))
        assert values(iterator, at) == stream[:at]
        resumed = iter(reader(paths, **more).part(count, index, seed).repeat(2))
        resumed.load_state_dict(through_json(iterator.state_dict()))
        assert values(resumed) == stream[at:], case
        assert values(own.skip(at).shard(2, 1).iterator(epoch=1)) == stream[at + 1 :: 2], case


@pytest.mark.parametrize("kind", ["crlf", "zstd", "fixed", "indexed", "indexed gzip"])
def test_a_part_resumes_at_every_position(kind, tmp_path):
    encode, reader = KINDS[kind]
    paths = [
        write(tmp_path / f"{n}", encode([b"%d-%d" % (n, at) for at in range(7)])) for n in (0, 1)
    ]
    if kind.startswith("indexed"):
        fl.write_index(paths)
    assert len(check_every_break(lambda: reader(paths).part(3, 1, seed=1).repeat(2))) >= 6


@pytest.mark.parametrize(
    "sizes", [[9000, 1, 1, 1], [1, 1, 1, 9000], [1] * 50 + [9000], [1, 9000, 9000, 1], [0] * 4]
)
@pytest.mark.parametrize("end", [b"\n", b"\r"])
def test_long_lines_leave_no_part_empty(sizes, end, tmp_path):
    dataset = fl.TextLineDataset(write(tmp_path / "a", lines((b"x" * n for n in sizes), end)))
    assert all(parts := parts_of(dataset, 4)) and list(map(len, joined(parts))) == sizes
    assert all(parts_of(dataset, 4, seed=0))


def test_compressed_files_go_whole_to_one_part_and_are_balanced(tmp_path):
    rng = random.Random(0)
    for number in range(40):
        rows = [b"%d %s" % (number, rng.randbytes(50).hex().encode()) for _ in range(number + 3)]
        write(tmp_path / f"{number}.gz", gzip.compress(lines(rows)))
    dataset, deals = fl.TextLineDataset(tmp_path / "*.gz"), set()
    for seed, epoch in ((None, 0), (None, 1), (0, 0), (0, 1)):
        parts = parts_of(dataset, 4, seed, epoch)
        files = [frozenset(line.split()[0] for line in part) for part in parts]
        assert sum(map(len, files)) == 40
        assert max(map(len, parts)) < 1.05 * min(map(len, parts))
        deals.add(frozenset(files))
    assert len(deals) == 3


def test_as_few_parts_as_possible_share_a_file(tmp_path):
    for name, count in (("a", 300), ("b", 900), ("c", 0)):
        rows = [name.encode() + random.Random(n).randbytes(9).hex().encode() for n in range(count)]
        write(tmp_path / f"{name}.gz", gzip.compress(lines(rows)))
    parts = parts_of(fl.TextLineDataset(tmp_path / "*.gz"), 4)
    assert sorted((len(part), *{row[:1] for row in part}) for part in parts) == [
        (300, b"a"),
        *[(300, b"b")] * 3,
    ]


def test_the_deals_never_change(tmp_path):
    """States depend on them."""
    for n in range(5):
        rows = [b"%d" % (10 * n + at) for at in range(n + 2)]
        write(tmp_path / f"{n}.txt", lines(rows))
        write(tmp_path / f"{n}.tfrecord", frame(*rows))

    def first(dataset):
        return [int(row) for row in parts_of(dataset, 3, seed=7)[0]]

    records = fl.TFRecordDataset(tmp_path / "*.tfrecord")
    found = [first(D.range(10)), first(fl.TextLineDataset(tmp_path / "*.txt")), first(records)]
    fl.write_index(tmp_path / "*.tfrecord")
    assert [*found, first(records)] == [
        [4, 6, 1, 0],
        [10, 11, 0, 1, 32, 33, 34],
        [0, 1, 30, 31, 32, 33, 34],
        [1, 40, 41, 42, 43, 44, 45],
    ]


@pytest.mark.parametrize("kind", ["lines", "zstd", "fixed", "indexed"])
@pytest.mark.parametrize("seed", [None, 0])
def test_a_part_fetches_only_its_own_bytes(kind, seed, tmp_path):
    rng, (encode, reader), server = random.Random(0), KINDS[kind], Server()
    for number in range(4 if kind == "zstd" else 1):
        if kind == "indexed":
            with fl.TFRecordWriter(tmp_path / "0") as writer:
                for _ in range(2000):
                    writer.write(bytes(2000))
            fl.write_index(tmp_path / "0")
        elif kind == "fixed":
            write(tmp_path / "0", bytes(5 + 8 * 400_000))
        else:
            rows = [
                rng.randbytes(500).hex().encode() for _ in range(500 if kind == "zstd" else 5000)
            ]
            write(tmp_path / str(number), encode(rows))
    for path in tmp_path.glob("*") if kind == "zstd" else ():
        path.rename(path.with_suffix(".zst"))
    whole = reader(f"watched://{tmp_path}/*", storage_options={"server": server})
    assert sum(map(len, whole.part(4, 2, seed).batch(100_000)))
    total = sum(path.stat().st_size for path in tmp_path.glob("[0-9]*"))
    assert sum(stop - start for start, stop in server.requests) < 1.1 * total / 4, server.requests


@pytest.mark.parametrize("count", [1, 2, 5])
def test_damage_is_reported_once(count, tmp_path):
    data = frame(*[b"%02d" % n for n in range(12)])
    sources = [
        fl.TFRecordDataset(write(tmp_path / "payload", flip(data, 18 * 7 + 12))),
        fl.TFRecordDataset(write(tmp_path / "length", flip(data, 18 * 7))),
        fl.TextLineDataset(write(tmp_path / "cut.gz", gzip.compress(lines([b"a"] * 9))[:-6])),
        fl.TextLineDataset(write(tmp_path / "wide", "a\nb\nc\n".encode("utf-16") * 50)),
        fl.TextLineDataset(write(tmp_path / "long", b"a\nb\nlong\nc\nd\n"), max_record_bytes=2),
        fl.FixedLengthRecordDataset([write(tmp_path / "odd", bytes(9)), tmp_path / "length"], 2),
    ]
    for source in sources:
        assert any(isinstance(each, type) for each in values(source))
        assert Counter(joined(parts_of(source, count, 1))) == Counter(values(source))


def test_errors_in_a_cut_file_say_where_their_lines_are_counted_from(tmp_path):
    path = write(tmp_path / "a", b"{}\n" * 6 + b"no\n{}\n")
    dataset = fl.TextLineDataset(path).part(2, 1).map(fl.decode_json_example)
    [error] = [each for each in outcomes(dataset) if isinstance(each, Exception)]
    assert f"line 3 after byte 12 of {path!r}" in str(error)
    assert (error.path, error.record) == (path, None)

    iterator = iter(fl.TextLineDataset(path).part(2, 1))
    next(iterator)
    keyed = iter(fl.TextLineDataset(path, keyed=True).part(2, 1))
    keyed.load_state_dict(iterator.state_dict())
    assert next(keyed)[0] == f"{path}:6".encode()


def test_a_part_of_an_indexed_dataset():
    calls = []
    dataset = D.range(10).map(lambda x: calls.append(x) or x)
    assert parts_of(dataset, 3) == [[0, 1, 2, 3], [4, 5, 6], [7, 8, 9]] and len(calls) == 10
    passes = [values(dataset.part(3, at, seed=0).repeat(2)) for at in range(3)]
    first, second = (
        [part[: len(part) // 2] for part in passes],
        [p[len(p) // 2 :] for p in passes],
    )
    assert sorted(joined(first)) == sorted(joined(second)) == list(range(10))
    assert list(map(set, first)) != list(map(set, second))
    assert [len(dataset.part(3, at, seed=0)) for at in range(3)] == [4, 3, 3]
    assert dataset.part(20, 19).element_spec == dataset.element_spec


@pytest.mark.parametrize("seed", [None, 3])
def test_saved_datasets_and_tfds(seed, tmp_path):
    pairs = D.range(23).map(lambda n: (n, str(n)))
    pairs.save(tmp_path / "one")
    pairs.save(tmp_path / "packed", "GZIP")
    pairs.save(tmp_path / "many", shard_func=lambda n, _: n % 3)
    shutil.copytree(tmp_path / "many", tmp_path / "tf", ignore=shutil.ignore_patterns("feedline.*"))
    folder = numbered(tmp_path / "tfds")
    counted = [D.load(tmp_path / name) for name in ("one", "packed", "many")]
    counted += [fl.load_tfds(folder, "train[1:-1]", shuffle_files=flag) for flag in (False, True)]
    for dataset in [*counted, D.load(tmp_path / "tf"), fl.load_tfds(folder, check_counts=False)]:
        parts = parts_of(dataset.map(lambda *x: repr(x)), 4, seed)
        assert sorted(joined(parts)) == sorted(dataset.map(lambda *x: repr(x))) and all(parts)
        if dataset in counted:
            lengths = [len(dataset.part(4, at, seed)) for at in range(4)]
            assert lengths == list(map(len, parts)) and max(lengths) - min(lengths) <= 1
    for dataset in counted[0], counted[3]:
        own = dataset.map(lambda *x: repr(x)).part(4, 1, seed)
        assert sorted(own.global_shuffle(0).iterator(epoch=0)) == sorted(own.iterator(epoch=0))


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_shards_without_counts_are_checked_against_the_total(compression, tmp_path, caplog):
    pairs, folder = D.range(30).map(lambda n: (n, -n)), tmp_path / "tf"
    pairs.save(tmp_path / "own", compression, shard_func=lambda n, _: n % 3)
    shutil.copytree(tmp_path / "own", folder, ignore=shutil.ignore_patterns("feedline.*"))
    shards = sorted(folder.glob("*/*.shard/*.snapshot"))

    parts = parts_of(D.load(folder), 4, seed=0)
    assert sorted(joined(parts)) == values(pairs) and list(map(len, parts)) == [8, 8, 7, 7]
    assert caplog.text.count("Run `feedline index`") == 1

    shards[2].rename(aside := tmp_path / "aside")
    for _ in ("by reading", "by the index"):
        with pytest.raises(fl.DataLossError, match="has 20 elements, but was saved with 30"):
            D.load(folder).part(4, 0)
        fl.write_index(shards[:2])

    shards[2].write_bytes(aside.read_bytes()[:-9])
    assert joined(parts_of(D.load(folder), 4)).count(fl.DataLossError) == 1

    aside.replace(shards[2])
    fl.write_index(shards)
    caplog.clear()
    assert parts_of(D.load(folder), 4, seed=0) == parts and not caplog.text


def test_listed_files_are_dealt_evenly_and_by_size(tmp_path):
    for number in range(9):
        write(tmp_path / f"{number}", b"%d\n" % number * (100 if number < 3 else 1))
    for seed in (None, 0):
        # Each call draws another seed for its own shuffle, as another process would.
        parts = [list(D.list_files(tmp_path / "*").part(3, at, seed)) for at in range(3)]
        assert len(set(joined(parts))) == 9
        assert [sum(path[-1:] < b"3" for path in part) for part in parts] == [1, 1, 1]
    assert len(D.list_files(tmp_path / "*").part(2, 1, seed=0)) == 4
    read = [fl.TextLineDataset(D.list_files(tmp_path / "*")).part(2, at) for at in range(2)]
    assert Counter(joined(read)) == Counter(fl.TextLineDataset(tmp_path / "*"))


def test_parts_never_share_random_draws(tmp_path):
    text = fl.TextLineDataset(write(tmp_path / "a", b"a\n" * 8))

    def draw(_, rng):
        return rng.integers(1 << 60)

    assert len(set(joined(parts_of(text.random_map(draw, 0), 2)))) == 8
    assert len({x for at in (0, 1) for x in text.part(2, at).random_map(draw, 0)}) == 8


@pytest.mark.parametrize("executor", ["thread", "process"])
def test_the_children_of_an_interleave_find_the_same_deal(tmp_path, executor):
    text = fl.TextLineDataset(write(tmp_path / "a", lines(b"%d" % n for n in range(50))))
    for whole in (text, D.range(50).global_shuffle(0)):
        parts = D.range(4).interleave(lambda at, ds=whole: ds.part(4, at, 0), executor=executor)
        found = list(map(int, parts.repeat(2)))
        assert sorted(found[:50]) == sorted(found[50:]) == list(range(50))
        assert found[:50] != found[50:]


def test_all_lanes_find_the_same_deal(tmp_path, monkeypatch):
    text = fl.TextLineDataset(write(tmp_path / "a", lines(b"%d" % n for n in range(50))))
    datasets = [each.part(5, 1, seed=0).repeat(2) for each in (text, D.range(50).global_shuffle(0))]
    expected = [values(dataset.iterator(epoch=0)) for dataset in datasets]
    child = OpenContext.child
    monkeypatch.setattr(OpenContext, "child", lambda *given: child(*given)._replace(lane=3))
    assert [values(dataset.iterator(epoch=0)) for dataset in datasets] == expected


def test_a_global_shuffle_can_follow(tmp_path):
    paths = [
        write(tmp_path / f"{n}", frame(*[b"%d%d" % (n, at) for at in range(9)])) for n in (0, 1)
    ]
    for count in (2, 5, 30):
        for at in (0, count - 1):
            own = fl.TFRecordDataset(paths).part(count, at)
            assert sorted(own.global_shuffle(0)) == sorted(own)


def test_a_mark_is_small_and_holds_where_the_files_lie_elsewhere(tmp_path):
    (tmp_path / "a").mkdir()
    for number in range(300):
        write(tmp_path / "a" / f"{number}", b"%d\n" % number * 3)
    iterator = iter(fl.TextLineDataset(tmp_path / "a" / "*").part(7, 3, seed=0))
    assert len(list(itertools.islice(iterator, 50))) == 50
    state, rest = iterator.state_dict(), list(iterator)
    assert len(json.dumps(json.loads(state["position"]))) < 100
    (tmp_path / "a").rename(tmp_path / "b")
    moved = iter(fl.TextLineDataset(tmp_path / "b" / "*").part(7, 3, seed=0))
    moved.load_state_dict(state)
    assert list(moved) == rest


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda text: text.shuffle(3).part(2, 0), "Put part before it, or a cache.*, or use shard"),
        (
            lambda text: text.skip(1).part(2, 0),
            "between the files and part, but skip does",
        ),
        (lambda _: D.from_generator(list).part(2, 0), "it needs files, or each element by its"),
        (lambda _: D.range(5).global_shuffle().part(2, 0), "the parts would overlap"),
        (lambda _: D.random(0).part(2, 0), "the input is endless"),
        (lambda text: text.part(2, 1).part(3, 2), r"cannot be divided again.*part\(6, 5\)"),
        (lambda text: text.part(2, 2), "index must be below count, 2, not 2"),
        (lambda text: text.part(0, 0), "count must be at least 1"),
        (lambda _: D.range(8).sharded_batch(2, 0, 1).part(2, 0), "part"),
    ],
)
def test_what_cannot_be_parted_is_refused(make, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        make(fl.TextLineDataset(write(tmp_path / "a", b"a\n")))


@pytest.mark.parametrize("kind", ["lines", "fixed", "indexed"])
@pytest.mark.parametrize("count", [1, 30])
def test_a_file_that_changes_between_two_passes_is_still_dealt_once(kind, count, tmp_path):
    (encode, reader), path = KINDS[kind], tmp_path / "a"
    write(path, encode([b"%d" % n for n in range(9)]))
    if kind == "indexed":
        fl.write_index(path)
    iterators = [iter(reader(path).part(3, at)) for at in range(3)]
    repeats = [iter(reader(path).part(3, at).repeat(2)) for at in range(3)]
    for iterator, repeat in zip(iterators, repeats, strict=True):
        assert values(repeat, 3) == list(iterator)
    (tmp_path / "b").write_bytes(encode([b"new %d" % n for n in range(count)]))
    (tmp_path / "b").replace(path)
    assert joined(repeats) == list(reader(path))
