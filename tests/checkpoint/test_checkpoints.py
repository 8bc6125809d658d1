"""Writing checkpoints, and reading them back."""

import collections
import mmap
import os
import pickle
import shutil
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from checkpoints_by_hand import (
    LISTED_TYPES,
    V1_TYPES,
    V2_TYPES,
    as_given,
    same,
    sample,
)
from common import FIXTURES

import feedline as fl
from feedline import checkpoint as ck

WRITERS = {"v1": ck.TensorSliceWriter, "v2": ck.BundleWriter}
FORMATS = [*WRITERS, "safetensors"]
W = np.arange(20, dtype=np.float32).reshape(4, 5)


@pytest.fixture(params=WRITERS)
def writer(request, tmp_path):
    with WRITERS[request.param](tmp_path / "c") as writer:
        yield writer


def reader_of(writer, tmp_path):
    writer.finish()
    return ck.open(tmp_path / "c")


@pytest.mark.parametrize(("format", "kinds"), [("v1", V1_TYPES + LISTED_TYPES), ("v2", V2_TYPES)])
def test_every_dtype_comes_back(tmp_path, format, kinds, each_instruction_set):
    shapes = [(), (0, 3), (1,), (3, 700)]
    arrays = {f"{kind} {shape}": sample(kind, shape) for kind in kinds for shape in shapes}
    ck.save(tmp_path / "c", {n: as_given(n.split()[0], a) for n, a in arrays.items()}, format)
    ck.save(tmp_path / "c", ck.load(tmp_path / "c"), format)  # which keeps the quantized types
    reader = ck.open(tmp_path / "c")
    assert same(reader, arrays)
    for name, array in arrays.items():
        described = reader.shape(name), reader.dtype(name), reader.stored_type(name)
        assert described == (array.shape, array.dtype, name.split()[0])


@pytest.mark.parametrize(("name", "kinds"), [("v1", V1_TYPES), ("v2", V2_TYPES)])
def test_checkpoints_that_tensorflow_wrote(tmp_path, name, kinds):
    shutil.unpack_archive(FIXTURES / "checkpoints-by-tensorflow.zip", tmp_path)
    reader = ck.open(tmp_path / name)
    assert (list(reader), reader.num_files) == (sorted(kinds), 2)
    assert all(same(reader[kind], sample(kind, (4, 3))) for kind in kinds)
    assert list(map(str, reader.slices("int8"))) == ["0,1:-", "1,3:-"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("kind", ["float32", "int16", "bfloat16", "bool"])
def test_large_tensors_in_any_layout_and_slice(tmp_path, format, kind):
    array = sample(kind, (3, 700, 1100))
    arrays = {"plain": array, "turned": array.transpose(2, 0, 1), "strided": array[::-1, ::2]}
    ck.save(tmp_path / "c", arrays, format)
    assert same(ck.load(tmp_path / "c"), arrays)
    reader = ck.open(tmp_path / "c")
    for index in 1, (2, 699), np.s_[:, 5:650, 1000:], np.s_[..., 7], np.s_[1:, 300:]:
        assert same(reader.read("plain", index), array[index])


@pytest.mark.parametrize("format", FORMATS)
def test_the_other_byte_order_is_converted(tmp_path, format):
    arrays = {kind: sample(kind, (9,)) for kind in ("int32", "float16", "complex64")}
    swapped = {n: a.byteswap().view(a.dtype.newbyteorder()) for n, a in arrays.items()}
    ck.save(tmp_path / "c", swapped, format)
    assert same(ck.load(tmp_path / "c"), arrays)


def test_slices_of_two_files_are_read_in_another_slicing(tmp_path):
    with ck.TensorSliceWriter(tmp_path / "c_0") as writer:
        writer.add("w", (4, 5), "0,2:-", W[:2])
    with ck.TensorSliceWriter(tmp_path / "c_1") as writer:
        writer.add("w", [4, 5], np.s_[2:, :3], W[2:, :3].ravel())
        writer.add("w", (4, 5), ck.TensorSlice.parse("3,1:3,2"), W[3, 3:])
    reader = ck.TensorSliceReader(tmp_path / "c_*")
    assert (reader.num_files, reader.has_tensor("w"), reader.has_tensor("x")) == (2, True, False)
    assert same(reader.read("w", "1,2:0,3"), W[1:3, :3])
    assert same(reader.read("w", 3), W[3])
    out = np.full((4, 5), -1.0)
    with pytest.raises(ck.MissingSliceError, match=r"'w'.*'2,1:3,2', 2 value\(s\).*c_\*"):
        reader.read("w", out=out)
    assert (out == -1).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("w", (4, 5), "3,2:-", W[2:]), "out of bounds"),
        (("w", (4, 5), "2,2:-", W[3:]), r"data has the shape \(1, 5\).*\(2, 5\)"),
        (("w", (4, 5), "2,2:-", W[2:].T), r"data has the shape \(5, 2\)"),
        (("w", (5, 5), "2,2:-", W[2:]), r"earlier slice had \(4, 5\)"),
        (("w", (4, 5), "2,2:-", W[2:].astype(float)), "float64, but an earlier slice had float32"),
        (("w", (4, 5), "1,2:-", W[1:3]), "'1,2:-' overlaps '0,2:-'"),
        (("s", (), None, 2), "overlaps"),
        (("x", (-1,), None, [1]), "at least 0"),
        (("x", (2**40, 2**40), "0,1:0,1", 1), "too large"),
        (("x", (1,), None, np.array(["2020"], "M8[Y]")), "cannot hold the dtype datetime64"),
        (("x", (2,), None, np.array([b"a", None])), "no dtype for this NoneType"),
        (("", (), None, 1), "cannot be empty"),
        ((b"x", (), None, 1), "must be a str"),
    ],
)
def test_a_wrong_slice_is_refused_and_the_writer_goes_on(writer, tmp_path, arguments, message):
    writer.add("w", (4, 5), "0,2:-", W[:2])
    writer.add("s", (), "", 1)
    with pytest.raises((ValueError, TypeError), match=f"the tensor {arguments[0]!r}: .*{message}"):
        writer.add(*arguments)
    writer.add("w", (4, 5), np.s_[2:2], W[:0])
    writer.add("w", (4, 5), np.s_[2:], W[2:])
    assert same(reader_of(writer, tmp_path), {"w": W, "s": 1})


@pytest.mark.parametrize(
    "data",
    [
        np.broadcast_to(np.float32(1), 2**29),
        np.broadcast_to(np.int8(-1), (220, 10**6)),  # each takes ten bytes
        np.broadcast_to(np.array(b"x" * 2**20, object), 2**11),
    ],
)
def test_a_slice_too_large_for_v1_is_refused(tmp_path, data):
    with ck.TensorSliceWriter(tmp_path / "c") as writer:
        with pytest.raises(ValueError, match="too large for V1"):
            writer.add("w", data.shape, None, data)
        with pytest.raises(TypeError, match="V1 cannot hold int4"):
            writer.add("w", (1,), None, sample("int4", (1,)))
    assert not ck.load(tmp_path / "c")


def test_added_data_can_be_changed_at_once(writer, tmp_path):
    for size in (3, 2**20):
        row = np.zeros(size, np.float32)
        for at in (2, 0, 1):
            row[:] = at
            writer.add(str(size), (3, size), at, row)
    assert all((a.T == [0, 1, 2]).all() for a in reader_of(writer, tmp_path).values())


@pytest.mark.parametrize("kind", WRITERS.values())
def test_nothing_appears_before_the_end_or_after_an_exception(tmp_path, kind):
    with pytest.raises(ZeroDivisionError), kind(tmp_path / "c") as writer:
        writer.add("w", W.shape, None, W)
        assert [name[0] for name in os.listdir(tmp_path)] == ["."]
        raise ZeroDivisionError
    with pytest.raises(ValueError, match="is finished"):
        writer.add("x", (), None, 1)
    with pytest.warns(RuntimeWarning, match="never finished"):
        kind(tmp_path / "c").add("w", W.shape, None, W)
    assert not os.listdir(tmp_path)


def test_names_of_any_bytes(writer, tmp_path):
    names = ["a\0b", "é/\n", "\udcff", "x" * 5000, "x" * 5001]
    for name in names:
        writer.add(name, (2,), "0,1", [1])
        writer.add(name, (2,), "1,1", [len(name)])
    assert same(reader_of(writer, tmp_path), {name: [1, len(name)] for name in names})


@pytest.mark.parametrize(
    ("stored", "wide", "narrow"),
    [
        ("float32", "float64", "float16"),
        ("int8", "int64", "uint8"),
        ("int32", "float64", "float32"),
        ("int64", ">i8", "float64"),
        ("bfloat16", "float32", "float16"),
        ("float16", "complex64", ml_dtypes.bfloat16),
        ("uint8", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2),
        ("float32", "complex64", "V8"),
        ("string", object, "S300"),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_out_may_be_wider(writer, tmp_path, stored, wide, narrow):
    writer.add("w", (4, 5), None, array := sample(stored, (4, 5)))
    reader, out = reader_of(writer, tmp_path), np.zeros((9, 4), wide).T[:, 1:7:2]
    assert reader.read("w", np.s_[:, 2:], out) is out
    assert same(out.copy(), array[:, 2:].astype(wide))
    with pytest.raises(TypeError, match="cannot hold every"):
        reader.read("w", out=np.zeros((4, 5), narrow))
    with pytest.raises(ValueError, match=r"out has the shape \(4, 3\), but the slice has \(4, 5\)"):
        reader.read("w", out=out)


@pytest.mark.parametrize("format", FORMATS)
def test_a_reader_is_a_read_only_mapping(tmp_path, format):
    arrays = {"dense/kernel/.ATTRIBUTES/VARIABLE_VALUE": W, "dense/bias": W[0], "step": 3}
    ck.save(tmp_path / "c", arrays, format)
    with ck.open(tmp_path / "c") as reader:
        assert isinstance(reader, collections.abc.Mapping)
        assert same(dict(reader), arrays) and same(pickle.loads(pickle.dumps(reader)), arrays)
        assert (len(reader), reader.get("x", 5), 5 in reader) == (3, 5, False)
    reader["dense/bias"][:] = 0
    assert same(reader.get("dense/bias"), W[0])
    with pytest.raises(TypeError):
        reader["step"] = 4
    with pytest.raises(KeyError, match=r"'dense/bais' is in .*nearest names are 'dense/bias'"):
        reader.shape("dense/bais")
    with pytest.raises(KeyError, match="nearest names are 'dense/kernel/"):
        reader["dense/kernel"]


def test_threads_share_a_writer_and_a_reader(writer, tmp_path):
    array = sample("int32", (64, 3000))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda row: writer.add("w", array.shape, row, array[row]), range(64)))
        reader = reader_of(writer, tmp_path)
        parts = [np.s_[row : row + 9, row:] for row in range(55)]
        assert all(pool.map(lambda part: same(reader.read("w", part), array[part]), parts))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("kind", ["float32", "int8"])
def test_memory_is_little_more_than_the_result(tmp_path, monkeypatch, format, kind):
    monkeypatch.setenv("NUMPY_MADVISE_HUGEPAGE", "0")  # tracemalloc does not see huge pages
    array = np.full((2000, 2000), -1, kind)

    def peak_of(work):
        tracemalloc.start()
        try:
            work()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_of(lambda: ck.save(tmp_path / "c", {"w": array}, format)) < 2**20
    assert array.nbytes < peak_of(lambda: ck.load(tmp_path / "c")) < array.nbytes + 2**21
    reader = ck.open(tmp_path / "c")
    assert array.nbytes < peak_of(lambda: reader.read("w")) < array.nbytes + 2**21
    assert peak_of(lambda: reader.read("w", np.s_[:, 0])) < 2**20 * (2 + min(os.cpu_count(), 16))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.skipif("TSAN_OPTIONS" in os.environ, reason="the sanitizer's own memory would count")
def test_a_load_in_huge_pages_holds_only_its_results_and_gives_them_back(tmp_path):
    def resident():
        with open("/proc/self/statm") as figures:
            return int(figures.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    array = np.ones(2**21 + 2**16, np.uint8)  # just over one huge page
    ck.save(tmp_path / "c", dict.fromkeys(range(40), array))
    before, arrays = resident(), ck.load(tmp_path / "c")
    loaded = resident()
    assert loaded - before < 1.25 * 40 * array.nbytes
    kept = arrays["7"]
    del arrays
    assert loaded - resident() > 30 * array.nbytes
    assert same(kept, array)


@pytest.mark.parametrize("format", ["v1", "v2"])
@pytest.mark.parametrize("lacks_huge_pages", [False, True])
def test_large_loaded_tensors_are_ordinary_arrays(tmp_path, monkeypatch, format, lacks_huge_pages):
    if lacks_huge_pages:
        monkeypatch.setattr(mmap, "MADV_HUGEPAGE", -1, raising=False)
    numbers = np.arange(2**21 + 2).reshape(2, -1) % 251
    tensors = {kind: numbers.astype(kind) for kind in ("bool", "int8", "float16", "complex64")}
    tensors["bfloat16"] = numbers.astype(ml_dtypes.bfloat16)
    tensors["quantized"] = numbers.astype([("qint32", "i4")])
    tensors["strings"] = np.full(2**18 + 1, b"s", object)
    ck.save(tmp_path / "c", tensors, format)
    loaded = ck.load(tmp_path / "c")
    assert same(loaded, {**tensors, "quantized": numbers.astype("i4")})
    assert all(array.flags.carray for array in loaded.values())
    assert same(pickle.loads(pickle.dumps(loaded)), loaded)
    ck.save(tmp_path / "again", loaded)
    assert ck.open(tmp_path / "again").stored_type("quantized") == "qint32"


def test_nests_are_named_by_their_paths(tmp_path):
    layer = collections.namedtuple("Layer", "w b")
    ck.save(tmp_path / "new/c", {"net": (layer(W, None), {7: [1.5]}), "é": "ü"})
    expected = {"net/0/w": W, "net/1/7": [1.5], "é": np.array("ü".encode(), object)}
    assert same(ck.load(tmp_path / "new/c"), expected)


@pytest.mark.parametrize(
    ("name", "tensors", "format", "message"),
    [
        ("c", {"a/b": 1, "a": {"b": 2}}, "v2", "'a/b': two places"),
        ("c", {"a": [{"w": W}]}, "v1", "'a': .*Use a tuple"),
        ("c", {"a": np.ma.masked_less(W, 3)}, "v2", "'a': .*no masks"),
        ("c", W, "v2", "must be a dict"),
        ("c", {"a": 1}, "V3", "format must be"),
        ("c", {"a": 1, "s": "x"}, "safetensors", "'s': safetensors cannot hold string"),
        ("c.safetensors", {"a": 1}, "v2", "pass format='safetensors'"),
        ("c/", {"a": 1}, "v2", "names a folder"),
        ("../{folder}", {"a": 1}, "v2", "names a folder"),
    ],
)
def test_a_wrong_save_leaves_nothing(tmp_path, name, tensors, format, message):
    with pytest.raises((ValueError, TypeError, IsADirectoryError), match=message):
        ck.save(f"{tmp_path}/{name.format(folder=tmp_path.name)}", tensors, format)
    assert not os.listdir(tmp_path)


def test_safetensors_agree_with_their_library(tmp_path):
    kinds = [
        k for k in V1_TYPES + LISTED_TYPES if k[0] != "q" and k not in ("string", "complex128")
    ]
    arrays = {kind: sample(kind, (2, 3)) for kind in kinds} | {"s": W[0, 1, ...], "e": W[:0]}
    ck.save(tmp_path / "ours", arrays, "safetensors")
    assert same(dict(sorted(safetensors.numpy.load_file(tmp_path / "ours").items())), arrays)
    arrays |= {kind: sample(kind, (2,)) for kind in ("float8_e5m2", "float8_e4m3fn")}
    safetensors.numpy.save_file(arrays, tmp_path / "theirs", {"by": "them"})
    assert same(ck.load(tmp_path / "theirs"), arrays)
    (tmp_path / "plain").touch()
    assert (tmp_path / "ours").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_the_last_save_opens_whatever_the_formats(tmp_path):
    for step, format in enumerate(["v2", "v1", "v2", "safetensors", "v2", "v2", "v1"]):
        ck.save(tmp_path / "c", {"step": step}, format)
        assert ck.load(tmp_path / "c")["step"] == step
    assert os.listdir(tmp_path) == ["c"]


def test_saving_over_links_spares_the_checkpoint_behind_them(tmp_path):
    ck.save(tmp_path / "old", {"w": W})
    for file in list(tmp_path.iterdir()):
        (tmp_path / file.name.replace("old", "latest")).symlink_to(file)
    ck.save(tmp_path / "latest", {"w": -W})
    assert same(ck.load(tmp_path / "old"), {"w": W})
    assert same(ck.load(tmp_path / "latest"), {"w": -W})


@pytest.fixture
def parts(tmp_path):
    for part in range(2):
        with ck.BundleWriter(tmp_path / f"part{part}") as writer:
            writer.add("w", W.shape, f"{2 * part},2:-", W[2 * part :][:2])
            writer.add(f"own{part}", (), None, part)
    return [tmp_path / "part0", tmp_path / "part1"]


MERGED = {"w": W, "own0": 0, "own1": 1}


@pytest.mark.parametrize("has_links", [True, False])
def test_merged_bundles_stand_alone(tmp_path, parts, monkeypatch, has_links):
    if not has_links:
        monkeypatch.setattr(os, "link", lambda *paths: os.stat("no links"))
    ck.merge(parts, tmp_path / "all")
    assert same(ck.load(parts), MERGED)
    ck.merge(parts[::-1], tmp_path / "all", delete_inputs=True)
    names = ["all.data-00000-of-00002", "all.data-00001-of-00002", "all.index"]
    assert sorted(os.listdir(tmp_path)) == names
    assert same(ck.load(tmp_path / "all"), MERGED)


def test_merging_into_one_of_the_inputs(tmp_path, parts):
    for inputs in (parts, parts[1:]):
        ck.merge(inputs, tmp_path / "." / "part1", delete_inputs=True)
        assert same(ck.load(tmp_path), MERGED)


def test_a_wrong_merge_changes_nothing(tmp_path, parts):
    ck.save(tmp_path / "again", {"own1": 1})
    ck.save(tmp_path / "v1", {"x": 1}, "v1")
    (tmp_path / "part0.data-00000-of-00001").write_bytes(b"cut")
    before = sorted(os.listdir(tmp_path))
    for other, kind, message in [
        ("again", fl.DataLossError, "disagree about the tensor 'own1'"),
        ("part0", fl.DataLossError, "'own0'.*part0.data.*cut short"),
        ("v1", ValueError, "no V2 checkpoint"),
        ("absent", FileNotFoundError, "absent"),
    ]:
        with pytest.raises(kind, match=message):
            ck.merge([parts[1], tmp_path / other], tmp_path / "all", delete_inputs=True)
    assert sorted(os.listdir(tmp_path)) == before
