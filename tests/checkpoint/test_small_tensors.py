"""Checkpoints of many small tensors, which take shortcuts that must change no result."""

import os
import sys

import numpy as np
import pytest
from checkpoints_by_hand import (
    LISTED_TYPES,
    V1_TYPES,
    V2_TYPES,
    as_given,
    rows_on_a_url,
    same,
    sample,
)
from common import flip

import feedline as fl
from feedline import checkpoint as ck
from feedline.io.atomic import AtomicFile

FORMATS = ["v1", "v2", "safetensors"]
MANY = {
    f"layer_{n}/bias": sample("int16" if n % 2 else "float32", (n % 5, 3), n) for n in range(500)
}


def calls_in(work):
    """How many Python functions run. Unlike a time, that does not depend on the machine."""
    events = []
    work()
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        work()
    finally:
        sys.setprofile(None)
    return events.count("call")


@pytest.mark.parametrize(("format", "most"), [("v1", 60), ("v2", 3)])
def test_little_python_runs_to_read_each(tmp_path, format, most):
    arrays = {name: array for name, array in MANY.items() if array.size}
    ck.save(path := tmp_path / "c", arrays, format)
    reader = ck.open(path)
    assert calls_in(lambda: ck.open(path)) < 3 * len(arrays)
    assert calls_in(lambda: ck.load(path)) < (most + 1) * len(arrays)
    assert calls_in(lambda: [reader.read(name) for name in arrays]) < (most + 1) * len(arrays)
    for loaded in ck.load(path), dict(reader):
        assert same(loaded, arrays) and all(array.flags.carray for array in loaded.values())


@pytest.mark.parametrize("format", ["v1", "v2"])
def test_little_python_runs_to_save_each(tmp_path, format):
    arrays = {name: array for name, array in MANY.items() if array.size}
    assert calls_in(lambda: ck.save(tmp_path / "c", arrays, format)) < 25 * len(arrays)


@pytest.mark.parametrize(
    ("kind", "types"),
    [(ck.TensorSliceWriter, V1_TYPES + LISTED_TYPES), (ck.BundleWriter, V2_TYPES)],
)
def test_the_shortcut_writes_the_same_bytes(tmp_path, kind, types):
    arrays = {
        f"é/{name} {shape}": sample(name, shape).T
        for name in types
        if name != "string"
        for shape in [(), (3, 200)]
    }
    arrays["any byte"] = np.uint8([0, 1, 7]).view(bool)
    ck.save(tmp_path / "quantized", {"q": as_given("qint8", sample("int8", (2,)))})
    arrays |= ck.load(tmp_path / "quantized")
    written = []
    for whole in None, ...:  # only None takes the shortcut
        with kind(tmp_path / "c") as writer:
            for name, array in arrays.items():
                writer.add(name, array.shape, whole, array)
        written.append({file.name: file.read_bytes() for file in tmp_path.glob("c*")})
    assert written[0] == written[1]


@pytest.mark.parametrize("kind", [ck.TensorSliceWriter, ck.BundleWriter])
def test_a_small_tensor_cannot_be_added_twice(tmp_path, kind):
    with kind(tmp_path / "c") as writer:
        writer.add("w", (2,), None, array := np.ones(2))
        for shape, part, data, message in [
            ((2,), None, array, "overlaps"),
            ((2,), 1, array[:1], "overlaps"),
            ((1,), None, array[:1], "earlier slice had"),
        ]:
            with pytest.raises(ValueError, match=message):
                writer.add("w", shape, part, data)
    assert same(ck.load(tmp_path / "c"), {"w": array})


@pytest.mark.parametrize("kind", [ck.TensorSliceWriter, ck.BundleWriter])
def test_a_failed_write_of_a_small_tensor_ends_the_writer(tmp_path, monkeypatch, kind):
    writer = kind(tmp_path / "c")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(AtomicFile, "write", lambda *_: 1 / 0)
        for name in range(100):
            writer.add(str(name), (1000,), None, np.ones(1000))
    with pytest.raises(OSError, match="a write failed"):
        writer.finish()
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("format", FORMATS)
def test_a_load_from_a_url_needs_few_requests(tmp_path, server, format):
    arrays = MANY | {"large": sample("float32", (2**20,))}
    if format != "safetensors":
        arrays |= {f"text_{n}": sample("string", (3,), n) for n in range(100)}
    ck.save(tmp_path / "c", arrays, format)
    assert same(ck.load(f"watched://{tmp_path}/c", storage_options={"server": server}), arrays)
    assert len(server.requests) < 20
    size = sum(map(os.path.getsize, tmp_path.iterdir()))
    assert sum(end - start for start, end in server.requests) < 1.1 * size


@pytest.mark.parametrize("kind", [ck.TensorSliceWriter, ck.BundleWriter])
def test_small_pieces_on_a_url_share_a_request(tmp_path, server, kind):
    array = sample("int32", (300, 4))
    reader = rows_on_a_url(tmp_path, server, kind, array)
    for verify in True, False:
        server.requests.clear()
        assert same(reader.read("w", (slice(None, None, -2), 1), verify=verify), array[::-2, 1])
        assert len(server.requests) == 1


@pytest.mark.parametrize("format", ["v1", "v2"])
@pytest.mark.parametrize("scheme", ["", "watched://"])
def test_damage_names_the_one_tensor_that_it_hit(tmp_path, server, format, scheme):
    arrays = {str(n): sample("float32", (8,), n) for n in range(20)}
    ck.save(tmp_path / "c", arrays, format)
    [file] = (file for file in tmp_path.iterdir() if file.suffix != ".index")
    file.write_bytes(flip(data := file.read_bytes(), data.index(arrays["13"].tobytes())))
    path, options = f"{scheme}{tmp_path}/c", {"server": server}
    reader = ck.open(path, storage_options=options)
    for read in lambda: ck.load(path, storage_options=options), lambda: reader["13"]:
        with pytest.raises(fl.DataLossError, match=r"'13'.*checksum"):
            read()
    assert same(reader["14"], arrays["14"])


@pytest.mark.parametrize("format", ["v1", "v2"])
def test_a_replaced_checkpoint_is_noticed_even_where_a_tensor_is_the_same(tmp_path, format):
    ck.save(tmp_path / "c", {"same": 1, "step": 1}, format)
    reader = ck.open(tmp_path / "c")
    assert reader["same"] == reader["same"] == 1
    ck.save(tmp_path / "c", {"same": 1, "step": 2}, format)
    for _ in range(2):
        with pytest.raises(fl.DataLossError, match="was changed"):
            reader["same"]
