"""Saves that are killed or run out of space, and folders that are damaged or TensorFlow's."""

import errno
import itertools
import json
import os
import shutil
import signal

import numpy as np
import pytest
from common import FIXTURES, flip, frame, outcomes, run_python, values
from protobuf_by_hand import field
from saved_samples import COMPRESSIONS, expected

import feedline as fl

D = fl.Dataset
OLD, NEW = [0, 1, 2], [[0.5], [1.5], [2.5], [3.5]]
# Every call by which a save changes the disk.
STEPS = [
    (os, "fsync"),
    (os, "mkdir"),
    (os, "replace"),
    (os, "rmdir"),
    (os, "unlink"),
    (fl.io.atomic.AtomicFile, "write"),
]


@pytest.fixture
def theirs(tmp_path):
    """Folders that TensorFlow wrote; scripts/write_fixtures.py says what is in them."""
    shutil.unpack_archive(FIXTURES / "saved-by-tensorflow.zip", tmp_path / "tf")
    return tmp_path / "tf"


def shard_files(folder):
    return sorted(folder.glob("*/*.shard/*.snapshot"))


def edit(path, change):
    path.write_bytes(change(path.read_bytes()))


def errors_in(dataset):
    return [str(outcome) for outcome in outcomes(dataset) if isinstance(outcome, fl.DataLossError)]


def put_earlier(kind, folder, theirs):
    """Returns its elements."""
    shutil.rmtree(folder, ignore_errors=True)
    if kind == "TensorFlow's":
        shutil.copytree(theirs / "range", folder)
    elif kind:
        (D.range(3) if kind == "another spec" else D.from_elements([[9.0]])).save(folder)
    return kind and values(D.load(folder))


def found_in(folder):
    if not (folder / "snapshot.metadata").exists():
        return None
    return values(D.load(folder))


@pytest.mark.slow
@pytest.mark.parametrize("earlier", [None, "the same spec", "another spec", "TensorFlow's"])
def test_a_save_is_killed_at_each_step(tmp_path, theirs, earlier):
    code = f"""
        import itertools, os, shutil, signal, sys, feedline as fl
        from feedline.io.atomic import AtomicFile
        new = fl.Dataset.from_elements({NEW})
        for step in itertools.count():
            folder = f"{{sys.argv[1]}}/{{step}}"
            if os.path.exists(sys.argv[2]):
                shutil.copytree(sys.argv[2], folder)
            if not os.fork():
                calls = itertools.count()
                def deadly(call):
                    def counted(*args, **kwargs):
                        if next(calls) == step:
                            os.kill(os.getpid(), signal.SIGKILL)
                        return call(*args, **kwargs)
                    return counted
                for name in {[name for _, name in STEPS]}:
                    owner = os if hasattr(os, name) and name != "write" else AtomicFile
                    setattr(owner, name, deadly(getattr(owner, name)))
                new.save(folder, shard_func=lambda x: int(x[0]) % 2, overwrite=True)
                os._exit(0)
            print(status := os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
            if status != -signal.SIGKILL:
                break
    """
    before = put_earlier(earlier, tmp_path / "earlier", theirs)
    *killed, last = map(int, run_python(code, tmp_path, tmp_path / "earlier").split())
    assert (set(killed), last) == ({-signal.SIGKILL}, 0)
    assert len(killed) > 20
    folders = [tmp_path / str(step) for step in range(len(killed) + 1)]
    found = [found_in(folder) for folder in folders]
    assert [contents for contents, _ in itertools.groupby(found)] == [before, NEW]
    for folder in folders:  # the next save sweeps up
        D.range(1).save(folder, overwrite=True)
        assert len([path for path in folder.iterdir() if len(path.name) > 20]) == 1


@pytest.mark.parametrize("earlier", [None, "another spec", "TensorFlow's"])
@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_save_fails_at_each_step(tmp_path, theirs, earlier, failure):
    folder, refused = tmp_path / "d", 0
    for step in itertools.count():
        before, calls = put_earlier(earlier, folder, theirs), itertools.count()

        def failing(call, step=step, calls=calls):
            def counted(*args, **kwargs):
                if next(calls) == step:
                    raise failure
                return call(*args, **kwargs)

            return counted

        with pytest.MonkeyPatch.context() as patch:
            for owner, name in STEPS:
                patch.setattr(owner, name, failing(getattr(owner, name)))
            try:
                D.from_elements(NEW).save(folder, overwrite=True)
            except type(failure):
                refused += 1
                assert found_in(folder) in (before, NEW)
            else:
                assert found_in(folder) == NEW
        if earlier and found_in(folder) == before:
            assert (folder / "dataset_spec.pb").exists()  # which TensorFlow needs
        if next(calls) <= step:
            break
    assert refused > 10


def test_a_file_size_limit_stops_a_save(tmp_path):
    code = """
        import resource, signal, sys, feedline as fl
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        try:
            fl.Dataset.range(10**6).save(sys.argv[1], overwrite=True)
        except OSError as error:
            print(error)
    """
    D.range(3).save(tmp_path)
    before = sorted(tmp_path.rglob("*"))
    assert "00000000.snapshot" in run_python(code, tmp_path)
    assert (sorted(tmp_path.rglob("*")), found_in(tmp_path)) == (before, OLD)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_shard_cut_anywhere_is_an_error_after_what_is_whole(tmp_path, compression):
    D.range(3).map(lambda n: (n, str(n))).save(tmp_path, compression)
    [path] = shard_files(tmp_path)
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        *elements, last = values(D.load(tmp_path))
        assert (elements, last) == ([(n, str(n)) for n in range(len(elements))], fl.DataLossError)
        assert len(values(D.load(tmp_path).skip(1))) == len(elements)


def test_a_missing_shard_costs_only_itself(tmp_path, caplog):
    D.range(6).save(tmp_path, shard_func=lambda n: n % 3)
    (path := shard_files(tmp_path)[1]).unlink()
    assert values(D.load(tmp_path).ignore_errors()) == [0, 2, 3, 5]
    assert f"load: {str(path)!r} is missing" in caplog.text
    [error] = errors_in(D.load(tmp_path))
    assert f"{str(path)!r} is missing" in error
    assert errors_in(D.load(tmp_path, reader_func=lambda shards: shards.flat_map(lambda s: s)))


def test_a_bad_record_costs_its_element(tmp_path):
    D.range(9).map(lambda n: (n, str(n), np.arange(n))).save(tmp_path)
    [path] = shard_files(tmp_path)
    edit(path, lambda data: flip(data, data.index(b"\x014") + 1))
    numbers = D.load(tmp_path).map(lambda n, text, row: n)
    assert values(numbers) == [0, 1, 2, 3, fl.DataLossError, 5, 6, 7, 8]
    assert values(numbers.global_shuffle(1)).count(fl.DataLossError) == 1
    assert len(check := errors_in(numbers)) == 1
    assert "does not match its checksum" in check[0]


@pytest.mark.parametrize("name", ["snapshot.metadata", "dataset_spec.pb", "*/feedline.json"])
def test_a_damaged_description_never_gives_other_elements(tmp_path, name):
    D.range(3).save(tmp_path)
    [path] = tmp_path.glob(name)
    whole, refused = path.read_bytes(), 0
    for at in range(len(whole)):
        for damaged in (whole[:at], flip(whole, at)):
            path.write_bytes(damaged)
            try:
                assert values(D.load(tmp_path)) == OLD
            except fl.DataLossError as error:
                assert str(tmp_path) in str(error)
                refused += 1
    assert refused > 1.7 * len(whole)  # a bit of the time of day may change


def test_a_later_side_file_asks_for_an_upgrade(tmp_path):
    D.range(3).save(tmp_path)
    [path] = tmp_path.glob("*/feedline.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), "version": 2}))
    with pytest.raises(fl.DataLossError, match=r"format version 2.*Upgrade feedline"):
        D.load(tmp_path)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_what_tensorflow_saved(theirs, compression):
    loaded = D.load(theirs / str(compression), compression=compression)
    assert (outcomes(loaded), len(loaded)) == (expected(), 5)
    with pytest.raises(ValueError, match="leave compression at None"):
        D.load(theirs / str(compression), compression="ZLIB" if compression != "ZLIB" else "")


def test_tensorflows_shards_rows_and_empty_dataset(theirs):
    assert values(D.load(theirs / "sharded")) == [0, 3, 6, 1, 4, 2, 5]
    assert (list(D.load(theirs / "empty")), len(D.load(theirs / "empty"))) == ([], 0)
    assert D.load(theirs / "rows").batch(3).get_single_element().to_list() == [[1], [], [2, 3]]
    ragged, sparse = D.load(theirs / "batch").get_single_element()
    assert ragged.to_dense().tolist() == sparse.to_dense().tolist() == [[1, 0], [0, 0], [2, 3]]
    fl.testing.check_resume(lambda: D.load(theirs / "sharded").shuffle(3), 7)


def test_tensorflows_folder_without_its_spec(theirs):
    (theirs / "range" / "dataset_spec.pb").unlink()
    with pytest.raises(FileNotFoundError, match="pass element_spec"):
        D.load(theirs / "range")
    assert values(D.load(theirs / "range", "int64")) == OLD
    with pytest.raises(fl.DataLossError, match="dtypes are not those of the spec"):
        D.load(theirs / "range", "int32")


def test_a_second_file_in_a_shard_is_read(theirs):
    [path] = shard_files(theirs / "range")
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 3])
    path.with_name("00000001.snapshot").write_bytes(data[len(data) // 3 :])
    assert values(D.load(theirs / "range")) == OLD


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.removesuffix(b"\xc0>\x01"), "not finalized"),
        (lambda data: data + b"\x20\x03", "it has version 3"),
        (lambda data: data + field(2, b"../range"), "no folder beside it"),
        (lambda data: data + field(2, b"gone"), "should have 3 elements, but .* has no shards"),
    ],
)
def test_tensorflows_metadata_is_checked(theirs, change, message):
    edit(theirs / "range" / "snapshot.metadata", change)
    with pytest.raises(fl.DataLossError, match=message):
        D.load(theirs / "range")


def test_what_tensorflow_would_lose_silently(theirs):
    shutil.rmtree(shard_files(theirs / "sharded")[1].parent)
    [error] = errors_in(D.load(theirs / "sharded"))
    assert "has only 4 elements, but was saved with 7" in error
    [error] = errors_in(D.load(theirs / "sharded", reader_func=lambda s: s.flat_map(lambda x: x)))
    assert "has 4 elements, but was saved with 7" in error
    [path] = shard_files(theirs / "None")
    path.write_bytes(frame(*list(fl.TFRecordDataset(path))[:-1]))
    [error] = errors_in(D.load(theirs / "None"))
    assert "cut short inside element 4" in error


def test_any_record_gives_an_element_or_an_error(theirs):
    [path] = shard_files(theirs / "None")
    records, rng = list(fl.TFRecordDataset(path)), np.random.default_rng(0)
    refused = 0
    for _ in range(150):
        changed, at = records.copy(), rng.integers(len(records))
        place = rng.integers(min(len(records[at]), 60))
        changed[at] = records[at][:place] + rng.bytes(1) + records[at][place + 1 :]
        D.from_elements(changed).write_tfrecords(path.parent / "t")
        (path.parent / "t-00000-of-00001").replace(path)
        results = values(D.load(theirs / "None").map(lambda element: 1))
        assert sorted(results, key=str) in ([1] * 5, [1] * 4 + [fl.DataLossError])
        refused += fl.DataLossError in results
    assert refused > 50
