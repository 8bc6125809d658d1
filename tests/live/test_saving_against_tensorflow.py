"""Saved datasets, in both directions."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
from common import outcomes, to_plain
from saved_samples import COMPRESSIONS, expected, our_samples, their_samples

import feedline as fl

pytestmark = pytest.mark.filterwarnings("ignore:Encoding a StructuredValue")


def theirs(path, compression=None, **options):
    return tf.data.Dataset.load(str(path), compression=compression, **options)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_tensorflow_loads_ours(tmp_path, compression):
    our_samples().save(tmp_path, compression)
    loaded = theirs(tmp_path, compression)
    assert outcomes(loaded) == expected()
    assert len(loaded) == 5
    assert fl.spec.to_spec(loaded.element_spec) == fl.Dataset.load(tmp_path).element_spec


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_we_load_tensorflows(tmp_path, compression):
    dataset = their_samples(tf)
    dataset.save(str(tmp_path), compression)
    loaded = fl.Dataset.load(tmp_path)
    assert (outcomes(loaded), len(loaded)) == (expected(), 5)
    assert loaded.element_spec == fl.spec.to_spec(dataset.element_spec)
    assert outcomes(fl.Dataset.load(tmp_path, dataset.element_spec, compression)) == expected()


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_elements_larger_than_a_compressed_block(tmp_path, compression):
    rows = np.random.default_rng(0).integers(0, 9, (7, 150_000))
    fl.Dataset.from_tensor_slices(rows).save(tmp_path / "ours", compression)
    assert np.array_equal(list(theirs(tmp_path / "ours", compression)), rows)
    tf.data.Dataset.from_tensor_slices(rows).save(str(tmp_path / "theirs"), compression)
    assert np.array_equal(list(fl.Dataset.load(tmp_path / "theirs")), rows)


@pytest.mark.parametrize(
    "make",
    [
        lambda D, rows: D.range(0),
        lambda D, rows: D.from_tensors((np.int64(1), None, {"a": None, "b": b"b"})),
        lambda D, rows: D.from_tensor_slices(rows),
        lambda D, rows: D.from_tensor_slices(rows).batch(3, drop_remainder=True),
    ],
    ids=["empty", "None", "ragged rows", "ragged batches"],
)
def test_both_write_the_same(tmp_path, make):
    parts = np.arange(5), np.array([0, 2, 2, 5])
    make(fl.Dataset, fl.RaggedTensor(*parts)).save(tmp_path / "a")
    make(tf.data.Dataset, tf.RaggedTensor.from_row_splits(*parts)).save(str(tmp_path / "b"))
    assert theirs(tmp_path / "a").element_spec == theirs(tmp_path / "b").element_spec
    wanted = outcomes(theirs(tmp_path / "b").batch(2))
    for path in (tmp_path / "a", tmp_path / "b"):
        assert outcomes(theirs(path).batch(2)) == wanted
        assert outcomes(fl.Dataset.load(path).batch(2)) == wanted


@pytest.mark.parametrize("dtype", [tf.int32, tf.int64])
@pytest.mark.parametrize(
    "batch",
    [
        lambda rows: rows.batch(3),
        lambda rows: rows.batch(2).batch(2),
        lambda rows: rows.batch(2).map(lambda *leaves: leaves).batch(2),
    ],
    ids=["once", "twice", "joined in between"],
)
def test_batches_that_tensorflow_saves_as_their_rows(tmp_path, batch, dtype):
    rows = [[[b"a"]], [], [[b"b", b"c"], [b"d", b""]], [[b"e", b"f"]]]
    ragged = tf.ragged.constant(rows, row_splits_dtype=dtype)
    pairs = tf.ragged.constant([[[1, 2]], [], [[3, 4]] * 2, []], ragged_rank=1)
    dataset = batch(tf.data.Dataset.from_tensor_slices((ragged, pairs, ragged.to_sparse())))
    dataset.save(str(tmp_path))
    assert outcomes(fl.Dataset.load(tmp_path)) == outcomes(dataset)


def test_shards_come_in_the_same_order(tmp_path):
    def shard(n):
        return (n * n % 23 - 2) * 9_999_999

    def sixteen(shards):
        return shards.interleave(lambda shard: shard, cycle_length=16)

    fl.Dataset.range(200).save(tmp_path / "a", shard_func=shard)
    tf.data.Dataset.range(200).save(str(tmp_path / "b"), shard_func=shard)
    wanted = outcomes(theirs(tmp_path / "b", reader_func=sixteen))
    assert outcomes(theirs(tmp_path / "a", reader_func=sixteen)) == wanted
    assert outcomes(fl.Dataset.load(tmp_path / "a")) == wanted
    assert outcomes(fl.Dataset.load(tmp_path / "b")) == wanted


def test_each_saves_over_the_other(tmp_path):
    fl.Dataset.from_tensors("text").save(tmp_path)
    tf.data.Dataset.from_tensors(b"bytes").save(str(tmp_path))
    assert list(fl.Dataset.load(tmp_path)) == [b"bytes"]
    fl.Dataset.range(2).save(tmp_path, overwrite=True)
    assert outcomes(theirs(tmp_path)) == [to_plain(np.int64(n)) for n in range(2)]
    assert len(list(tmp_path.iterdir())) == 3


def test_tensorflows_nested_datasets_are_refused(tmp_path):
    tf.data.Dataset.range(4).window(2).save(str(tmp_path))
    with pytest.raises(fl.DataLossError, match="element is a DatasetSpec, and only arrays"):
        fl.Dataset.load(tmp_path)


@pytest.mark.parametrize("compression", [None, "GZIP", "ZLIB"])
def test_tensorflow_reads_written_tfrecords(tmp_path, compression):
    records = [np.random.default_rng(n).bytes(300_000) for n in range(20)]
    paths = fl.Dataset.from_elements(records).write_tfrecords(tmp_path / "t", 3, compression)
    read = tf.data.TFRecordDataset(paths, compression, num_parallel_reads=3)
    assert list(read.as_numpy_iterator()) == records


@pytest.mark.parametrize("compression", ["AUTO", "GZIP", None])
@pytest.mark.parametrize("count", [0, 1, 3000])
def test_we_load_a_snapshot_in_its_order(tmp_path, compression, count):
    dataset = tf.data.Dataset.range(count).map(lambda n: {"n": n, "s": tf.strings.as_string(n)})
    list(dataset.snapshot(str(tmp_path), compression))
    for path in (tmp_path, *tmp_path.iterdir()):
        loaded = fl.Dataset.load(path, dataset.element_spec)
        assert list(loaded) == [{"n": n, "s": b"%d" % n} for n in range(count)]
    if count > 1:
        fl.testing.check_resume(lambda: fl.Dataset.load(tmp_path, dataset.element_spec).batch(700))


def test_a_snapshot_with_shards_of_its_own(tmp_path):
    dataset = tf.data.Dataset.range(20)
    list(dataset.snapshot(str(tmp_path), shard_func=lambda n: n % 5))
    assert list(fl.Dataset.load(tmp_path, dataset.element_spec)) == list(range(20))
    with pytest.raises(FileNotFoundError, match="usual for a snapshot; pass element_spec"):
        fl.Dataset.load(tmp_path)
    list(dataset.skip(1).snapshot(str(tmp_path)))
    with pytest.raises(ValueError, match="snapshots of 2 pipelines; open one of"):
        fl.Dataset.load(tmp_path, dataset.element_spec)


def test_a_snapshot_that_is_unfinished_or_lacks_a_shard(tmp_path, monkeypatch):
    monkeypatch.setattr("multiprocessing.cpu_count", lambda: 20)
    dataset = tf.data.Dataset.range(100)
    next(iter(dataset.snapshot(str(tmp_path / "unfinished"))))
    with pytest.raises(fl.DataLossError, match="did not finish"):
        fl.Dataset.load(tmp_path / "unfinished", dataset.element_spec)

    list(dataset.snapshot(str(tmp_path / "whole")))
    assert list(fl.Dataset.load(tmp_path / "whole", dataset.element_spec)) == list(range(100))
    shutil.rmtree(max(tmp_path.glob("whole/*/*/*.shard")))
    with pytest.raises(fl.DataLossError, match="was not dealt to the 19 shard"):
        list(fl.Dataset.load(tmp_path / "whole", dataset.element_spec))
