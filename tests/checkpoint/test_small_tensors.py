"""Checkpoints of many small tensors, which take shortcuts that must change no result."""

import os
import sys

import pytest
from checkpoints_by_hand import same, sample
from common import flip

import feedline as fl
from feedline import checkpoint as ck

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
    with kind(tmp_path / "c") as writer:
        for row in range(300):
            writer.add("w", array.shape, row, array[row])
    reader = ck.open(f"watched://{tmp_path}/c", storage_options={"server": server})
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
