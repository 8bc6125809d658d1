"""Finding a checkpoint from whatever a user has; what is read of it; and the cache of readers."""

import os
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pytest
from checkpoints_by_hand import rows_on_a_url, same, sample, table, v1_entries
from common import PATIENCE, flip
from protobuf_by_hand import field

import feedline as fl
from feedline import checkpoint as ck
from feedline.checkpoint import reader as reader_module

BOTH = {"a": 1, "b": 2}


def save_shards(folder, format, name="m.ckpt-5"):
    shards = [f"{folder}/{name}-{shard:05}-of-00002" for shard in range(2)]
    for path, key in zip(shards, BOTH, strict=True):
        ck.save(path, {key: BOTH[key]}, format)
    if format == "v2":
        ck.merge(shards, folder / name, delete_inputs=True)
    return folder / name


@pytest.mark.parametrize("scheme", ["", "file://"])
@pytest.mark.parametrize("format", ["v1", "v2"])
def test_whatever_the_user_has(tmp_path, format, scheme):
    folder = tmp_path / "run [1]"
    prefix = save_shards(folder, format)
    (folder / "m.ckpt-5.meta").write_text("a graph")
    (folder / "checkpoint").write_text('model_checkpoint_path: "m.ckpt-5"\n')
    files = list(folder.iterdir())
    (folder / "events.out.tfevents.1.host").write_text("events")
    for path in prefix, *files, folder, f"{folder}/", f"{prefix}*", folder / "*", f"{prefix}*1*":
        reader = ck.open(f"{scheme}{path}")
        assert (reader.num_files, same(reader, BOTH)) == (2, True)
    (folder / "checkpoint").unlink()
    assert same(ck.load(f"{scheme}{folder}"), BOTH)


@pytest.mark.parametrize(
    "text",
    [
        'model_checkpoint_path: "/home/someone/run/é-2"\nall_model_checkpoint_paths: "é-1"\n',
        'all_model_checkpoint_paths: "é-3"\r\nmodel_checkpoint_path: "./\\303\\251-2"\r\n',
        'model_checkpoint_path: "C:\\\\Users\\\\x\\\\\\xc3\\xa9-2"',
        'model_checkpoint_path: "D:\\runs\\new\\é-2"',
        "\ufeffmodel_checkpoint_path:'../elsewhere/é-2' # model_checkpoint_path: \"é-1\"",
        'model_checkpoint_path: "{outside}/é-2"',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_training_folder_names_its_latest(tmp_path, text, encoding):
    for step in (1, 2, 3):
        ck.save(tmp_path / f"run/é-{step}", {"step": step})
    ck.save(tmp_path / "elsewhere/é-2", {"step": -1})
    (tmp_path / "run/checkpoint").write_text(text.format(outside=tmp_path / "elsewhere"), encoding)
    assert ck.load(tmp_path / "run")["step"] == 2


def test_a_v1_folder_names_its_shards_by_a_pattern(tmp_path):
    ck.save(tmp_path / "m.ckpt-4", {"old": 1}, "v1")
    save_shards(tmp_path / "sub", "v1")
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "/x/sub/m.ckpt-5-?????-of-00002"')
    assert same(ck.load(tmp_path), BOTH)


def test_a_folder_is_never_guessed_at(tmp_path, caplog):
    with pytest.raises(FileNotFoundError, match="holds no checkpoint"):
        ck.open(tmp_path)
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "gone"')
    with pytest.raises(FileNotFoundError, match="names 'gone', which is not in that folder"):
        ck.open(tmp_path)
    ck.save(tmp_path / "renamed", BOTH)
    assert same(ck.load(tmp_path), BOTH)
    assert "opening its only one" in caplog.text
    ck.save(tmp_path / "second", BOTH)
    with pytest.raises(ValueError, match=r"names 'gone'.*open one of .*renamed', .*second'"):
        ck.open(tmp_path)
    with pytest.raises(fl.DataLossError, match="if they are two checkpoints, name only one"):
        ck.open(tmp_path / "*.index")


@pytest.mark.parametrize("format", ["v1", "v2", "safetensors"])
def test_a_broken_or_different_checkpoint_is_not_passed_over(tmp_path, format):
    ck.save(tmp_path / "new", {"w": np.zeros(100)}, format)
    file = max(tmp_path.iterdir())
    file.unlink() if format == "v2" else file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(fl.DataLossError, match=file.name):
        ck.open(tmp_path)
    ck.save(tmp_path / "old", BOTH)
    with pytest.raises(ValueError, match=r"open one of .*new', .*old'"):
        ck.open(tmp_path)


def test_an_empty_file_or_a_saved_model_is_not_passed_over(tmp_path):
    ck.save(tmp_path / "m-9", BOTH, "v1")
    (tmp_path / "m-10").touch()
    (tmp_path / "log").touch()
    ck.save(tmp_path / "variables/variables", BOTH)
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "m-11"')
    with pytest.raises(ValueError, match=r"open one of '[^ ]*m-10', '[^ ]*m-9', '[^ ]*variables'$"):
        ck.open(tmp_path)


@pytest.mark.parametrize(
    ("named", "warns"), [("best/c", True), ("x/run/c", False), ("/x/c", False)]
)
def test_a_relative_path_that_is_gone_warns(tmp_path, caplog, named, warns):
    ck.save(tmp_path / "run/c", BOTH)
    (tmp_path / "run/checkpoint").write_text(f'model_checkpoint_path: "{named}"')
    assert same(ck.load(tmp_path / "run"), BOTH)
    assert bool(caplog.text) == warns


def test_a_glob_of_prefixes_misses_no_part(tmp_path):
    for name, value in BOTH.items():
        ck.save(tmp_path / f"part-{name}", {name: value})
    assert same(ck.load(tmp_path / "part-?"), BOTH)
    (tmp_path / "part-b.index").unlink()
    with pytest.raises(fl.DataLossError, match=r"part-b\.index', is missing"):
        ck.merge(tmp_path / "part-?", tmp_path / "all")


def test_a_single_file_replaces_a_broken_bundle(tmp_path):
    ck.save(tmp_path / "c", {"old": 1})
    (tmp_path / "c.index").write_bytes(b"")
    ck.save(tmp_path / "c", BOTH, "v1")
    assert os.listdir(tmp_path) == ["c"]


def test_shards_of_two_saves_are_not_mixed(tmp_path):
    prefix = save_shards(tmp_path, "v1")
    ck.save(f"{prefix}-00000-of-00001", {"c": 3}, "v1")
    for path in prefix, tmp_path:
        with pytest.raises(ValueError, match=r"open one of .*of-00001', .*of-00002'"):
            ck.open(path)
    assert same(ck.load(f"{prefix}-?????-of-00002"), BOTH)


@pytest.mark.parametrize("numbers", [(1, 2, 3), (0, 1, 2), (0, 1, 2, 3)])
def test_sharded_safetensors(tmp_path, numbers):
    paths = {n: tmp_path / f"model-{n:05}-of-00003.safetensors" for n in numbers}
    for n, path in paths.items():
        ck.save(path, {str(n): n}, "safetensors")
    for path in tmp_path, paths[1]:
        assert same(ck.load(path), {str(n): n for n in numbers})
    paths[2].unlink()
    with pytest.raises(fl.DataLossError, match=f"{paths[2].name}' is missing;"):
        ck.open(tmp_path)


def test_saved_models_and_odd_names(tmp_path):
    ck.save(tmp_path / "model/variables/variables", BOTH)
    (tmp_path / "model/saved_model.pb").touch()
    ck.save(tmp_path / "v1/checkpoint", BOTH, "v1")
    ck.save(tmp_path / "hub/model.safetensors", BOTH, "safetensors")
    ck.save(tmp_path / "keras/x", BOTH)
    for file in list((tmp_path / "keras").iterdir()):  # as saving to "keras/" names them
        file.rename(file.with_name(file.name[1:]))
    for name in "model model/saved_model.pb model/variables v1 v1/checkpoint hub keras".split():  # noqa: SIM905
        assert same(ck.load(tmp_path / name), BOTH)


def test_a_relative_path_outlasts_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ck.BundleWriter("c") as writer:
        writer.add("a", (), None, 1)
        monkeypatch.chdir("..")
    reader = ck.open(f"{tmp_path.name}/c")
    monkeypatch.chdir(tmp_path)
    assert reader["a"] == 1


def test_a_missing_v1_shard(tmp_path, caplog):
    prefix = save_shards(tmp_path, "v1")
    assert list(ck.TensorSliceReader(f"{prefix}-00001-of-00002")) == ["b"]
    assert not caplog.text
    os.unlink(f"{prefix}-00000-of-00002")
    with pytest.raises(fl.DataLossError, match="00000-of-00002' is missing"):
        ck.load(prefix)
    reader = ck.TensorSliceReader(f"{prefix}-*")
    assert "00000-of-00002' is missing" in caplog.text
    with pytest.raises(KeyError, match="00000-of-00002' is missing"):
        reader["a"]


def test_missing_v2_files(tmp_path):
    prefix = save_shards(tmp_path, "v2")
    os.unlink(f"{prefix}.data-00000-of-00002")
    reader = ck.open(prefix)
    assert (reader["b"], reader.shape("a")) == (2, ())
    with pytest.raises(fl.DataLossError, match=r"'a'.*00000-of-00002' is missing") as caught:
        reader["a"]
    assert caught.value.path == f"{prefix}.data-00000-of-00002"
    os.unlink(f"{prefix}.index")
    for path in prefix, tmp_path, f"{prefix}.data-00001-of-00002":
        with pytest.raises(fl.DataLossError, match=r"its index, .* is missing"):
            ck.open(path)


def test_a_checkpoint_in_an_archive(tmp_path):
    arrays = {str(n): sample("float32", (50_000,), n) for n in range(20)}
    ck.save(tmp_path / "run/c", arrays)
    archive = shutil.make_archive(tmp_path / "all", "tar", tmp_path, "run")
    assert same(ck.load(f"tar://run/c::{archive}"), arrays)


@pytest.mark.parametrize("format", ["v1", "v2", "safetensors"])
def test_checkpoints_in_s3(s3, format):
    arrays = {"large": sample("float32", (3, 2**20)), "small": sample("int16", (5,))}
    url = f"s3://data/{format} [1]/c"
    for tensors in (BOTH, arrays):
        ck.save(url, tensors, format, storage_options=s3)
        assert same(ck.load(url, storage_options=s3), tensors)
    files = fsspec.filesystem("s3", **s3).find(f"data/{format} [1]")
    expected = ["c.data-00000-of-00001", "c.index"] if format == "v2" else ["c"]
    assert list(map(os.path.basename, files)) == expected


def test_merging_between_a_disk_and_s3(s3, tmp_path):
    ck.save(tmp_path / "a", {"a": 1})
    ck.save("s3://data/merge/b", {"b": 2}, storage_options=s3)
    parts = [tmp_path / "a", "s3://data/merge/b"]
    ck.merge(parts, tmp_path / "all", storage_options=s3)
    ck.merge(parts, "s3://data/merge/all", delete_inputs=True, storage_options=s3)
    assert same(ck.load("s3://data/merge", storage_options=s3), BOTH)
    assert same(ck.load(tmp_path), BOTH)


def fetched(server):
    total = sum(end - start for start, end in server.requests)
    server.requests.clear()
    return total


@pytest.mark.parametrize("kind", [ck.TensorSliceWriter, ck.BundleWriter])
def test_only_the_index_and_the_touched_pieces_are_read(tmp_path, server, kind):
    array = sample("float32", (8, 200_000))
    reader = rows_on_a_url(tmp_path, server, kind, array)
    assert fetched(server) < 1000
    assert same(reader.read("w", np.s_[3:5, :10]), array[3:5, :10])
    assert 0 <= fetched(server) - array[3:5].nbytes < 30_000


def test_a_shared_block_is_checked_whole_and_read_once(tmp_path, server):
    """The largest that TensorFlow makes of a list of tensors and the first small ones."""
    arrays = {
        name: sample("float32", (n,)) for name, n in [("a", 60_000), ("b", 2), ("c", 130_000)]
    }
    tensors = [(name, 1, a.shape, {(None,): field(5, a.tobytes())}) for name, a in arrays.items()]
    (tmp_path / "c").write_bytes(data := table(v1_entries(*tensors)))
    assert same(ck.open(f"watched://{tmp_path}/c", storage_options={"server": server}), arrays)
    assert fetched(server) < 1.1 * len(data)
    for at in [*range(100), 500_000]:
        (tmp_path / "c").write_bytes(flip(data, at))
        with pytest.raises(fl.DataLossError, match="fails its checksum"):
            ck.open(tmp_path / "c")


@pytest.mark.parametrize("format", ["v1", "v2", "safetensors"])
def test_the_cache_opens_again_only_after_a_change(tmp_path, format):
    cache, path = ck.TensorSliceReaderCache(), tmp_path / "c"
    assert cache.get(path) is None
    ck.save(path, {"step": 1}, format)
    first = cache.get(path)
    assert first is cache.get(str(path)) and first["step"] == 1
    ck.save(path, {"step": 2}, format)
    assert cache.get(path)["step"] == 2
    with pytest.raises(fl.DataLossError, match=r"'step'.*changed or removed after it was opened"):
        first["step"]
    assert pickle.loads(pickle.dumps(cache)).get(path)["step"] == 2
    one = cache.get(tmp_path / "*")
    ck.save(tmp_path / "d", BOTH, format)
    assert (len(one), len(cache.get(tmp_path / "*"))) == (1, 3)
    shutil.rmtree(tmp_path)
    assert cache.get(path) is cache.get(tmp_path / "*") is None


def test_racing_threads_open_once_and_hold_up_no_other_pattern(tmp_path, monkeypatch):
    for name in ("slow", "quick"):
        ck.save(tmp_path / name, BOTH, "v1")
    cache, opened, list_file = ck.TensorSliceReaderCache(), [], reader_module.list_file
    everyone, has_begun, may_end = threading.Barrier(8), threading.Event(), threading.Event()

    def list_slowly(path, storage):
        opened.append(os.path.basename(path))
        if path.endswith("slow"):
            has_begun.set()
            assert may_end.wait(PATIENCE)
        return list_file(path, storage)

    def get(_):
        everyone.wait(PATIENCE)
        return cache.get(tmp_path / "slow")

    monkeypatch.setattr(reader_module, "list_file", list_slowly)
    with ThreadPoolExecutor(8) as pool:
        readers = pool.map(get, range(8))
        assert has_begun.wait(PATIENCE)
        assert same(cache.get(tmp_path / "quick"), BOTH)
        may_end.set()
        assert len(set(readers)) == 1
    assert opened == ["slow", "quick"]
