"""Checkpoints that are damaged, unusual or made up, and saves that are cut off."""

import errno
import itertools
import os
import random
import shutil
import signal
import struct
from threading import Event

import numpy as np
import pytest
from checkpoints_by_hand import (
    key_of,
    number,
    same,
    shape_field,
    slice_field,
    table,
    v1_entries,
    v2_entry,
    v2_header,
    write_bundle,
)
from common import PATIENCE, flip, masked, run_python
from protobuf_by_hand import field, varint

import feedline as fl
from feedline import checkpoint as ck
from feedline.checkpoint.tensors.values import Destination
from feedline.io.atomic import AtomicFile
from feedline.io.file import File
from feedline.runtime import background

ARRAYS = {
    "f": np.array([1.5, -2], "f4"),
    "i": np.array([[-1, 300]], "i2"),
    "s": np.array([b"ab", b""], object),
}
FLOATS = ARRAYS["f"].tobytes()
V1_TENSORS = [
    ("f", 1, (2,), {(None,): field(5, FLOATS)}),
    ("i", 5, (1, 2), {(None, (n, 1)): field(7, varint(v)) for n, v in enumerate([-1, 300])}),
    ("s", 7, (2,), {(None,): field(8, b"ab") + field(8)}),
]


def by_hand(order="<"):
    """ARRAYS as a bundle's entries and data."""
    floats, shorts = ARRAYS["f"].astype(order + "f4").tobytes(), struct.pack(order + "2h", -1, 300)
    lengths = struct.pack(order + "2I", 2, 0)
    strings = masked(lengths)[:: 1 if order == "<" else -1] + b"ab"
    parts = [(None, (0, 1)), (None, (1, 1))]
    entries = [
        v2_header(is_big_endian=order == ">"),
        *[
            (key_of("i", part), v2_entry(5, (1, 1), shorts[2 * n :][:2], 8 + 2 * n))
            for n, part in enumerate(parts)
        ],
        (b"f", v2_entry(1, (2,), floats)),
        (b"i", number(1, 5) + shape_field((1, 2)) + b"".join(slice_field(7, p) for p in parts)),
        (b"s", v2_entry(7, (2,), b"\2\0" + strings, 12, summed=lengths + strings)),
    ]
    return entries, floats + shorts + b"\2\0" + strings


def write_v1(folder, *tensors, **how):
    (folder / "c").write_bytes(table(v1_entries(*tensors, **how)))
    return folder / "c"


@pytest.mark.parametrize("snappy", [False, True])
@pytest.mark.parametrize("order", "<>")
def test_snappy_blocks_any_block_size_and_both_byte_orders(tmp_path, snappy, order):
    assert same(ck.load(write_bundle(tmp_path / "v2", *by_hand(order), snappy=snappy)), ARRAYS)
    zeros = np.zeros(140_000, "f4")
    large = [(name, 1, zeros.shape, {(None,): field(5, zeros.tobytes())}) for name in "ab"]
    entries = v1_entries(*large, *V1_TENSORS)
    (tmp_path / "v1").write_bytes(table(entries[:4], entries[4:], snappy=snappy))
    assert same(ck.load(tmp_path / "v1"), ARRAYS | {"a": zeros, "b": zeros})


@pytest.mark.parametrize(
    "values",
    [
        number(7, -1) + number(7, 300),
        field(7, varint(-1)) + number(7, 300),
        number(1, 5) + shape_field((2,)) + field(7, varint(-1), varint(300)),
        field(4, struct.pack("<2h", -1, 300)),
    ],
)
def test_v1_values_in_any_spelling(tmp_path, values):
    path = write_v1(tmp_path, ("i", 5, (1, 2), {(None, None): values}))
    assert same(ck.load(path)["i"], ARRAYS["i"])


@pytest.mark.parametrize("format", ["v1", "v2"])
def test_every_cut_and_flip_is_noticed(tmp_path, format):
    ck.save(tmp_path / "c", ARRAYS, format)
    for file in list(tmp_path.iterdir()):
        data = file.read_bytes()
        for at in range(len(data)):
            for damaged in (data[:at], flip(data, at)):
                file.write_bytes(damaged)
                with pytest.raises(fl.DataLossError) as caught:
                    ck.load(tmp_path / "c")
                assert caught.value.path == str(file) and file.name in str(caught.value)
                assert "the tensor '" in str(caught.value) or ".data" not in file.name
        file.write_bytes(data)


@pytest.mark.parametrize("format", ["v1", "v2"])
@pytest.mark.parametrize("kind", ["float32", "uint8"])
def test_a_flip_in_a_large_tensor_spares_the_others(tmp_path, format, kind):
    ck.save(tmp_path / "c", {"large": np.zeros((3, 2**20), kind), **ARRAYS}, format)
    file = max(tmp_path.iterdir(), key=os.path.getsize)
    file.write_bytes(flip(file.read_bytes(), 3_000_000))
    reader = ck.open(tmp_path / "c")
    for index in (None, (0, 0)):
        with pytest.raises(fl.DataLossError, match=f"'large'.*{file.name}.*checksum"):
            reader.read("large", index)
    assert same(reader["f"], ARRAYS["f"])


def test_a_cut_safetensors_file(tmp_path):
    ck.save(path := tmp_path / "c", {"f": ARRAYS["f"]}, "safetensors")
    data = path.read_bytes()
    for size in range(len(data)):
        path.write_bytes(data[:size])
        with pytest.raises(fl.DataLossError, match=str(path)):
            ck.load(path)


@pytest.mark.parametrize(
    ("code", "shape", "pieces", "message"),
    [
        (1, (2**40,), {(None,): field(5, FLOATS)}, "claims 1099511627776 values"),
        (7, (2**40,), {(None,): field(8)}, "claims"),
        (1, (0, 2**62, 2**62), {}, "too large"),
        (1, (-1,), {}, "not fully known"),
        (1, (3,), {(None,): field(5, FLOATS)}, "8 bytes for 3 value"),
        (3, (2,), {(None,): field(7, b"\1")}, "fewer values"),
        (3, (1,), {(None,): field(7, b"\1\2")}, "more values"),
        (3, (2,), {(None,): number(7, 1)}, "1 listed for 2"),
        (6, (1,), {(None,): field(7, varint(300))}, "too large for its dtype"),
        (3, (2,), {(None,): field(5, FLOATS)}, "0 listed for 2"),
        (1, (2,), {(None,): None}, "has no data"),
        (1, (2,), {((1, 2),): field(5, FLOATS)}, "does not fit its shape"),
        (1, (3,), {((n, 2),): field(5, FLOATS) for n in (0, 1)}, "'0,2' in .* overlaps '1,2'"),
    ],
)
def test_false_claims_in_v1(tmp_path, code, shape, pieces, message):
    with pytest.raises(fl.DataLossError, match=f"'w'.*{message}") as caught:
        ck.load(path := write_v1(tmp_path, ("w", code, shape, pieces)))
    assert caught.value.path == str(path)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (v2_entry(1, (2**40,), FLOATS), "8 bytes for 1099511627776 value"),
        (v2_entry(1, (2**40,), FLOATS, size=2**42), "cut short"),
        (v2_entry(7, (2**40,), FLOATS), "8 bytes for 1099511627776 string"),
        (v2_entry(1, (2,), FLOATS, offset=-1), "cut short"),
        (v2_entry(1, (2,), FLOATS, shard=1), "shard 1, of only 1"),
        (number(1, 1) + shape_field((2,)) + slice_field(7, [(0, 1)]), "no entry"),
    ],
)
def test_false_claims_in_v2(tmp_path, entry, message):
    with pytest.raises(fl.DataLossError, match=f"'w'.*{message}"):
        ck.load(write_bundle(tmp_path / "c", [v2_header(), (b"w", entry)], FLOATS))


@pytest.mark.parametrize("format", ["v1", "v2"])
@pytest.mark.parametrize("other", [np.zeros(3, "f4"), np.zeros(2, "f8"), np.zeros(2, "f4")])
def test_files_that_disagree(tmp_path, format, other):
    ck.save(tmp_path / "c0", ARRAYS, format)
    ck.save(tmp_path / "c1", {"f": other}, format)
    with pytest.raises(fl.DataLossError, match=r"disagree about the tensor 'f'.*/c0.*/c1"):
        ck.TensorSliceReader(tmp_path / "c*")


@pytest.mark.parametrize(
    ("version", "start"),
    [
        (number(2, 2), "Checkpoint min consumer version 2 above current version 1 for TensorFlow"),
        (
            number(1, -1),
            "Checkpoint producer version -1 below min producer 0 supported by TensorFlow",
        ),
        (number(3, 1), "Checkpoint disallows consumer version 1"),
        (field(3, b"\5\1"), "Checkpoint disallows consumer version 1"),
        (b"", None),
        (number(1, 99) + number(2, 1) + number(3, 2), None),
    ],
)
def test_versions(tmp_path, version, start):
    assert issubclass(ck.VersionError, ValueError)
    v2 = write_bundle(tmp_path / "v2", [v2_header(version=version)], b"")
    for path in write_v1(tmp_path, version=version), v2:
        if start:
            with pytest.raises(ck.VersionError, match=f"^{start}.*{path}"):
                ck.open(path)
        else:
            assert ck.load(path) == {}


def test_an_entry_of_an_unknown_type_blocks_no_other(tmp_path, caplog):
    entries, data = by_hand()
    entries += [(b"v", v2_entry(21, (), data)), (b"w", v2_entry(77, (3,), data))]
    ck.merge([write_bundle(tmp_path / "part", entries, data)], tmp_path / "c")
    reader = ck.open(tmp_path / "c")
    assert [reader.stored_type(name) for name in reader][-2:] == ["variant", "DataType 77"]
    assert (reader.shape("w"), reader.dtype("w").kind) == ((3,), "V")
    with pytest.raises(TypeError, match="'v': its type is variant"):
        reader["v"]
    assert same(ck.load(tmp_path / "c"), ARRAYS)
    assert "'v' (variant), 'w' (DataType 77)" in caplog.text


def test_other_files_are_described(tmp_path):
    (tmp_path / "c.index").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(fl.DataLossError, match="git lfs pull"):
        ck.open(tmp_path / "c")


@pytest.mark.parametrize("snappy", [False, True])
@pytest.mark.parametrize("version", [1, 2])
def test_fuzzed_blocks_with_valid_checksums(tmp_path, version, snappy):
    """CHECKPOINT_FUZZ_RUNS makes it longer."""
    rng, failures = random.Random(version), set()

    def edit(contents):
        data = bytearray(contents)
        for _ in range(rng.choice([0, 0, 0, 1, 1, 3]) if data else 0):
            at, bits = rng.randrange(len(data)), 1 << rng.randrange(8)
            new = rng.choice([bytes([data[at] ^ bits]), rng.randbytes(1), varint(bits << 40)])
            data[at : at + rng.choice([0, 1, len(new), len(new)])] = new
        return bytes(data)

    entries, data = by_hand() if version == 2 else (v1_entries(*V1_TENSORS), b"")
    for _ in range(int(os.environ.get("CHECKPOINT_FUZZ_RUNS", 500))):
        edited = [(key, edit(value)) for key, value in entries] if rng.random() < 0.7 else None
        path = write_bundle(
            tmp_path / "c", edited or entries, data, snappy=snappy, edit=bytes if edited else edit
        )
        try:
            assert sum(array.nbytes for array in ck.load(path).values()) < 10_000
        except (fl.DataLossError, ck.VersionError) as error:
            failures.add(str(error).rpartition(": ")[2][:12])
    assert len(failures) > 10


@pytest.mark.parametrize("kind", ["float32", "int32"])
def test_ctrl_c_leaves_no_thread_writing_to_out(tmp_path, monkeypatch, kind):
    with ck.TensorSliceWriter(tmp_path / "c") as writer:
        for row in range(2):
            writer.add("w", (2, 2**20), row, np.ones(2**20, kind))
    reader, has_begun, is_waited_for = ck.open(tmp_path / "c"), Event(), Event()
    fill, wait_for, running = Destination.fill, background.wait_for, []

    def fill_late(*args):
        running.append(True)
        has_begun.set()
        assert is_waited_for.wait(PATIENCE)
        try:
            return fill(*args)
        finally:
            running.pop()

    def interrupt(future):
        assert has_begun.wait(PATIENCE)
        monkeypatch.setattr(background, "wait_for", lambda f: (is_waited_for.set(), wait_for(f)))
        raise KeyboardInterrupt

    monkeypatch.setattr(File, "threads", 2)
    monkeypatch.setattr(Destination, "fill", fill_late)
    monkeypatch.setattr(background, "wait_for", interrupt)
    with pytest.raises(KeyboardInterrupt):
        reader.read("w", out=np.zeros((2, 2**20), kind))
    assert not running


# Every call by which a save changes the disk.
STEPS = [(os, "fsync"), (os, "link"), (os, "replace"), (os, "unlink"), (AtomicFile, "write")]
OLD, NEW = {"a": 1, "b": 2}, {"a": 3, "b": 4}


def put_earlier(folder, earlier):
    shutil.rmtree(folder, ignore_errors=True)
    for name, tensors in [("in/a", {"a": 3}), ("in/b", {"b": 4}), ("a", {"a": 1}), ("b", {"b": 2})]:
        ck.save(folder / name, tensors)
    if earlier == "merged":
        ck.merge([folder / "a", folder / "b"], folder / "out/c")
    elif earlier:
        ck.save(folder / "out/c", OLD, earlier)


def found_in(folder):
    reader = (folder / "out/c").exists() or (folder / "out/c.index").exists()
    return {name: int(a) for name, a in ck.load(folder / "out/c").items()} if reader else None


CHANGES = {
    "v1": f"fl.checkpoint.save(folder + '/out/c', {NEW}, 'v1')",
    "v2": f"fl.checkpoint.save(folder + '/out/c', {NEW})",
    "merged": "fl.checkpoint.merge(folder + '/in/*', folder + '/out/c')",
}
PAIRS = [(None, "v2"), *itertools.product(CHANGES, repeat=2)]


@pytest.mark.slow
@pytest.mark.parametrize(("earlier", "later"), PAIRS)
def test_a_save_is_killed_at_each_step(tmp_path, earlier, later):
    code = f"""
        import itertools, os, shutil, signal, sys, feedline as fl
        from feedline.io.atomic import AtomicFile
        for step in itertools.count():
            shutil.copytree(sys.argv[1] + "/earlier", folder := f"{{sys.argv[1]}}/{{step}}")
            if not os.fork():
                calls = itertools.count()
                def deadly(call):
                    def counted(*args):
                        if next(calls) == step:
                            os.kill(os.getpid(), signal.SIGKILL)
                        return call(*args)
                    return counted
                for name in {[name for _, name in STEPS]}:
                    owner = AtomicFile if name == "write" else os
                    setattr(owner, name, deadly(getattr(owner, name)))
                {CHANGES[later]}
                os._exit(0)
            print(status := os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
            if status != -signal.SIGKILL:
                break
    """
    put_earlier(tmp_path / "earlier", earlier)
    *killed, last = map(int, run_python(code, tmp_path).split())
    assert (set(killed), last) == ({-signal.SIGKILL}, 0)
    folders = [tmp_path / str(step) for step in range(len(killed) + 1)]
    found = [contents for contents, _ in itertools.groupby(map(found_in, folders))]
    assert found == [earlier and OLD, NEW]
    for folder in folders:
        ck.save(folder / "out/c", OLD)
        assert (found_in(folder), len(list(folder.glob("out/c.data*")))) == (OLD, 1)


@pytest.mark.parametrize("format", CHANGES)
@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_save_fails_at_each_step(tmp_path, format, failure):
    for step in itertools.count():
        put_earlier(tmp_path, format)
        calls = itertools.count()

        def failing(call, calls=calls, step=step):
            def counted(*args):
                if next(calls) == step:
                    raise failure
                return call(*args)

            return counted

        with pytest.MonkeyPatch.context() as patch:
            for owner, name in STEPS:
                if name != "unlink":
                    patch.setattr(owner, name, failing(getattr(owner, name)))
            try:
                exec(CHANGES[format], {"fl": fl, "folder": str(tmp_path)})
                allowed = [NEW]
            except type(failure):
                allowed = [OLD, NEW] if step else [OLD]
        assert found_in(tmp_path) in allowed
        assert not list(tmp_path.glob("out/.*"))
        if next(calls) <= step:
            break
    assert step > 3
