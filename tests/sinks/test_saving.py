"""`save`, `load` and `write_tfrecords`."""

import collections
import os
import pickle
import pty
import subprocess
import sys

import numpy as np
import pytest
from common import PATIENCE, check_every_break, outcomes, run_python, to_plain, values
from saved_samples import COMPRESSIONS, Pair, expected, our_samples

import feedline as fl

D = fl.Dataset


def saved(dataset, path, **options):
    dataset.save(path, **options)
    return D.load(path)


def of(*elements):
    """They come from a function, so nothing is known about them beforehand."""
    return D.range(len(elements)).map(lambda n: elements[n])


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_every_kind_of_leaf_survives(tmp_path, compression):
    loaded = saved(our_samples(), tmp_path, compression=compression)
    assert (outcomes(loaded), len(loaded)) == (expected(), 5)
    for element in loaded:
        assert fl.spec.is_assignable(loaded.element_spec, fl.spec.spec_of(element))
        assert element["numbers"]["int8"].flags.writeable
    assert outcomes(D.load(tmp_path, compression=compression or "NONE")) == expected()


def test_text_and_the_types_of_nests_come_back(tmp_path):
    element = collections.OrderedDict(z=Pair("é\udc80", b"b"), a={"y": ["", "x"], "x": None})
    [loaded] = saved(D.from_tensors(element), tmp_path)
    assert (type(loaded), list(loaded), list(loaded["a"])) == (
        type(element),
        ["z", "a"],
        ["y", "x"],
    )
    assert (type(loaded["z"]), loaded["z"]) == (Pair, element["z"])
    assert loaded["a"]["y"].tolist() == ["", "x"]


def test_a_namedtuple_whose_class_is_not_at_hand(tmp_path):
    [loaded] = saved(D.from_tensors(collections.namedtuple("Local", "a b")(1, 2)), tmp_path)
    assert (type(loaded).__name__, loaded.b) == ("Local", 2)
    assert pickle.loads(pickle.dumps(loaded)).a == 1


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        (np.arange(6).reshape(2, 3).T, np.arange(6).reshape(2, 3).T.copy()),
        (np.arange(3, dtype=">i4"), np.arange(3, dtype=np.int32)),
        (np.array(["a", "bc"]), np.array(["a", "bc"], object)),
        (np.array(1.5), np.float64(1.5)),
    ],
    ids=["transposed", "big-endian", "fixed-width", "no axes"],
)
def test_unusual_arrays(tmp_path, given, stored):
    assert outcomes(saved(of(given, given), tmp_path)) == [to_plain(stored)] * 2


def test_the_spec_covers_every_element(tmp_path):
    def element(n):
        return np.zeros((2, n // 900)), np.zeros((1,) * (n // 999)), np.zeros(3)

    shapes = [spec.shape for spec in saved(D.range(1000).map(element), tmp_path).element_spec]
    assert shapes == [(2, None), None, (3,)]


@pytest.mark.parametrize("item", [1, "word"])
@pytest.mark.parametrize("lengths", [[2, 0, 1], [0] * 20 + [1, 0]])
def test_an_empty_list_takes_the_dtype_of_the_others(tmp_path, item, lengths):
    lists = [[item] * length for length in lengths]
    loaded = saved(of(*lists), tmp_path)
    assert values(loaded) == lists
    assert {row.dtype for row in loaded} == {np.dtype(np.int64 if item == 1 else object)}
    assert values(saved(of([], []), tmp_path / "empty")) == [[], []]


def test_a_declared_spec_is_kept(tmp_path):
    batches = D.range(4).batch(2)
    assert saved(batches, tmp_path).element_spec == batches.element_spec


def test_parsed_lists_batch_as_before(tmp_path):
    features = {"r": fl.RaggedFeature("int64"), "s": fl.VarLenFeature("string")}
    records = D.range(9).map(lambda n: fl.serialize_example({"r": [n] * n, "s": [b"s"] * n}))
    parsed = records.parse_example(features)
    assert outcomes(saved(parsed, tmp_path).batch(4)) == outcomes(parsed.batch(4))


def test_an_empty_dataset(tmp_path):
    loaded = saved(D.range(3).map(float).filter(lambda x: False), tmp_path / "a")
    assert (list(loaded), len(loaded), loaded.element_spec) == ([], 0, fl.TensorSpec([], "float64"))
    with pytest.raises(ValueError, match="output_signature"):
        D.range(0).map(float).save(tmp_path / "b")


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (of({"a": (1, object())}), r"element 0: element\['a'\]\[1\] is a object"),
        (
            of(*[{"a": 1}] * 9, {"a": 1.5}),
            r"element 9: element\['a'\] should be int64, but is float",
        ),
        (of(*[{"a": 1}] * 9, {"b": 1}), r"element 9: element should be a dict with the keys \['a"),
        (of({"a": 1}, {"a": (1, 2)}), r"element 1: element\['a'\] should be .* a tuple of 2"),
        (of({"a": "s"}, {"a": b"s"}), r"element\['a'\] holds both bytes and str"),
        (of({"a": np.datetime64("2020")}), r"element\['a'\] has the dtype datetime64"),
        (of({"a": 2**70}), r"element\['a'\] holds a int"),
        (of({"a": np.ma.masked_array([1], [True])}), r"element\['a'\] is a MaskedArray"),
        (
            of(fl.SparseTensor([[0]], [1], [1]), 1),
            "element 1: element should be a SparseTensorSpec",
        ),
        (of({1: 1}), r"the key of element\[1\] is no str"),
        (of(None), "holds no array"),
        (D.range(4).window(2), "element is a dataset"),
    ],
)
def test_what_cannot_be_stored_is_named(tmp_path, dataset, message):
    D.range(2).save(tmp_path)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(TypeError, match=message):
        dataset.save(tmp_path, overwrite=True)
    assert sorted(tmp_path.rglob("*")) == before
    assert values(D.load(tmp_path)) == [0, 1]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda p: D.range(2).repeat().save(p), ValueError, "endless"),
        (lambda p: D.range(2).save(p, "LZ4"), ValueError, "'GZIP', 'SNAPPY'"),
        (lambda p: D.range(2).save(__file__), NotADirectoryError, "is a file"),
        (lambda p: D.range(2).save(""), ValueError, "the path is empty"),
        (lambda p: D.range(2).save(p, shard_func=3), TypeError, "shard_func must be a function"),
        (lambda p: D.range(2).save(p, shard_func=float), ValueError, "shard_func must return"),
        (lambda p: D.range(2).save(p, shard_func=lambda n: {}[n]), KeyError, "0"),
        (lambda p: D.range(9).map(lambda n: 1 // (8 - int(n))).save(p), ZeroDivisionError, "zero"),
    ],
)
def test_a_failed_save_leaves_no_dataset(tmp_path, call, error, message):
    with pytest.raises(error, match=message):
        call(tmp_path)
    assert not list(tmp_path.iterdir())
    with pytest.raises(FileNotFoundError, match="no dataset is saved in"):
        D.load(tmp_path)


def test_given_arguments_must_agree(tmp_path):
    of({"a": [1]}, {"a": [2, 3]}).save(tmp_path, "GZIP")
    with pytest.raises(TypeError, match=r"element_spec does not fit.*element\['a'\]"):
        D.load(tmp_path, {"a": ("int32", [None])})
    with pytest.raises(ValueError, match="should have the shape"):
        D.load(tmp_path, {"a": "int64"})
    with pytest.raises(ValueError, match="has GZIP compression, not SNAPPY"):
        D.load(tmp_path, compression="SNAPPY")
    first, second = outcomes(D.load(tmp_path, {"a": ("int64", [1])}), convert=lambda e: e)
    assert first["a"].tolist() == [1]
    assert "element 1 of" in str(second)
    assert "its shape is (2,), not (1,)" in str(second)


def test_shards_take_turns(tmp_path):
    pairs = D.range(8).map(lambda n: (n, n // 3 * 5))
    loaded = saved(pairs, tmp_path, shard_func=lambda n, shard: shard)
    assert ([n for n, _ in loaded], len(loaded)) == ([0, 3, 6, 1, 4, 7, 2, 5], 8)
    names = sorted(path.name for path in tmp_path.glob("*/*.shard"))
    assert names == ["00000000.shard", "00000005.shard", "00000010.shard"]

    def reader(shards):
        assert (len(shards), shards.element_spec) == (3, fl.DatasetSpec(loaded.element_spec))
        assert list(map(len, shards)) == [3, 3, 2]
        return shards.skip(1).flat_map(lambda shard: shard)

    assert [n for n, _ in D.load(tmp_path, reader_func=reader)] == [3, 4, 5, 6, 7]
    with pytest.raises(TypeError, match="reader_func's result must be a Dataset"):
        D.load(tmp_path, reader_func=list)


def test_a_shard_function_cannot_change_what_is_saved(tmp_path):
    def spoil(row):
        row[:] = 0
        return 0

    rows = D.from_tensor_slices(np.ones((5, 2)))
    assert values(saved(rows, tmp_path, shard_func=spoil)) == [[1, 1]] * 5


@pytest.mark.parametrize("compression", [None, "GZIP", "SNAPPY"])
@pytest.mark.parametrize("shards", [1, 19])
def test_a_loaded_dataset_resumes(tmp_path, compression, shards):
    elements = D.range(45).map(lambda n: {"n": n, "v": np.arange(n % 3), "s": str(n)})
    elements.save(tmp_path, compression, lambda element: element["n"] % shards)

    def make():
        return D.load(tmp_path).shard(2, 1).shuffle(5, 1).repeat(2)

    def shuffled(shards):
        return shards.shuffle(9).interleave(lambda shard: shard, 3, 2, fl.AUTOTUNE)

    assert len(check_every_break(make)) == 44
    fl.testing.check_resume(make, make_other=lambda: elements)
    fl.testing.check_resume(lambda: D.load(tmp_path, reader_func=shuffled), 45)


def test_elements_that_straddle_a_reads_byte_limit(tmp_path):
    rows = D.range(9).map(lambda n: (n, np.full(3 << 20, n, np.uint8), n))
    loaded = saved(rows, tmp_path).batch(9)
    for dataset in (loaded, D.load(tmp_path).shard(1, 0).batch(9)):
        [(first, large, last)] = dataset
        assert first.tolist() == large[:, -1].tolist() == last.tolist() == list(range(9))


def test_a_state_follows_the_contents(tmp_path):
    iterator = iter(saved(D.range(5), tmp_path / "a"))
    next(iterator)
    state = iterator.state_dict()
    same = iter(saved(D.range(5), tmp_path / "b"))
    same.load_state_dict(state)
    assert values(same) == [1, 2, 3, 4]
    with pytest.raises(fl.StateError, match="reads other elements"):
        iter(saved(D.range(5, 10), tmp_path / "c")).load_state_dict(state)


def test_one_plain_shard_has_an_index(tmp_path):
    loaded = saved(our_samples(), tmp_path / "a")
    order = values(D.range(5).global_shuffle(3))
    assert outcomes(loaded.global_shuffle(3)) == [expected()[n] for n in order]
    with pytest.raises(ValueError, match="SNAPPY-compressed"):
        saved(D.range(5), tmp_path / "b", compression="SNAPPY").global_shuffle()
    with pytest.raises(ValueError, match="several shards"):
        saved(D.range(5), tmp_path / "c", shard_func=int).global_shuffle()


def test_saving_over_the_dataset_that_is_read(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    loaded = saved(D.range(50), tmp_path, shard_func=lambda n: n % 25)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        loaded.save(tmp_path)
    doubled = saved(loaded.map(lambda n: n * 2.0).prefetch(2), tmp_path, overwrite=True)
    assert sorted(doubled) == list(range(0, 100, 2))
    assert len(list(tmp_path.iterdir())) == 4
    with pytest.raises(FileNotFoundError, match="saved over since it was loaded"):
        list(loaded.ignore_errors())


def test_a_dataset_that_appears_during_a_save_is_not_replaced(tmp_path):
    with pytest.raises(FileExistsError):
        D.range(1).map(lambda n: D.range(3).save(tmp_path) or n).save(tmp_path)
    assert values(D.load(tmp_path)) == [0, 1, 2]


@pytest.mark.slow
def test_ten_thousand_shards_need_few_descriptors(tmp_path):
    code = """
        import os, resource, sys, feedline as fl
        resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
        os.fsync = lambda descriptor: None  # which only takes time
        fl.Dataset.range(20_000).save(sys.argv[1], "GZIP", lambda n: n % 10_000)
        print(sorted(fl.Dataset.load(sys.argv[1])) == list(range(20_000)))
        print(len(fl.Dataset.range(9).map(str).write_tfrecords(sys.argv[1] + "/t", 200)))
    """
    assert run_python(code, tmp_path).split() == ["True", "200"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_the_dataset(tmp_path):
    code = """
        import sys, numpy as np, feedline as fl
        def peak():
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024
        before = peak()
        fl.Dataset.from_tensors(np.zeros(10_000)).repeat(5000).save(sys.argv[1], "SNAPPY")
        assert sum(1 for _ in fl.Dataset.load(sys.argv[1])) == 5000
        print(peak() - before)
    """
    assert int(run_python(code, tmp_path)) < 100  # MiB, of 380


@pytest.mark.parametrize("compression", [None, "GZIP", "ZLIB"])
def test_write_tfrecords(tmp_path, compression):
    dicts = D.range(100).map(lambda n: {"n": n, "text": f"é{n}"})
    paths = dicts.write_tfrecords(tmp_path / "new" / "t", 8, compression)
    assert paths == [f"{tmp_path}/new/t-0000{n}-of-00008" for n in range(8)]
    assert sorted(map(str, (tmp_path / "new").iterdir())) == paths
    records = fl.TFRecordDataset(f"{tmp_path}/new/t@8", compression or "", num_parallel_reads=8)
    assert list(records) == list(map(fl.serialize_example, dicts))
    few = records.take(1).write_tfrecords(tmp_path / "few", 3, compression)
    assert [len(list(fl.TFRecordDataset(path))) for path in few] == [1, 0, 0]


def test_a_failed_write_leaves_the_earlier_tfrecords(tmp_path, caplog):
    paths = of(b"a", "b").write_tfrecords(tmp_path / "t", 2)
    with pytest.raises(TypeError, match=r"element 2: it must be bytes.*a tuple of 2"):
        of(b"c", b"d", (1, 2)).write_tfrecords(tmp_path / "t", 2)
    assert sorted(map(str, tmp_path.iterdir())) == paths
    assert list(fl.TFRecordDataset(paths)) == [b"a", b"b"]
    of(b"e").write_tfrecords(tmp_path / "t")
    assert "t-00000-of-00002' is of another write" in caplog.text


@pytest.mark.parametrize("call", ["save(sys.argv[1]", "map(str).write_tfrecords(sys.argv[1]"])
@pytest.mark.parametrize(("quiet", "progress"), [(0, True), (0, False), (999, True)])
@pytest.mark.slow
def test_only_a_long_write_on_a_terminal_shows_progress(tmp_path, call, quiet, progress):
    code = (
        "import sys, feedline as fl, feedline.sinks.progress as progress\n"
        f"progress._QUIET_SECONDS = {quiet}\n"
        f"fl.Dataset.range(77).{call}, progress={progress})"
    )
    assert run_python(code, tmp_path / "a") == ""
    screen, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "300"}
    command = [sys.executable, "-c", code, tmp_path / "b"]
    subprocess.run(command, stderr=terminal, env=environment, timeout=PATIENCE, check=True)
    os.write(terminal, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)
    assert b"77/77" in shown if progress and not quiet else shown == b"end"
