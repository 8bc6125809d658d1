"""Slices as text and as indices, and tensors that are cut into tiles."""

import itertools
import re

import numpy as np
import pytest
from checkpoints_by_hand import same, sample
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline import checkpoint as ck
from feedline.checkpoint import TensorSlice
from feedline.checkpoint.versions.messages import slice_key

STEPPED = [
    *(np.s_[::2], np.s_[::-1], np.s_[:, 3::8], np.s_[1, ::-7, 5], np.s_[..., ::2]),
    *(np.s_[::-2, 650:20:-90, 1::299], np.s_[:, :: 10**30], np.s_[3:-4:-1], np.s_[:, 5:9:-2]),
]


def test_text_and_indices_name_the_same_slice():
    part = TensorSlice.parse("1,2:-")
    assert (str(part), part.extents, part.index) == ("1,2:-", ((1, 2), None), np.s_[1:3, :])
    assert part == TensorSlice.parse(np.s_[1:3, :]) == eval(repr(part))
    assert {part} == {TensorSlice.parse(index, (4, 5)) for index in (np.s_[1:-1], np.s_[-3:3, ...])}
    assert part.shape((4, 5)) == (2, 5)
    assert TensorSlice.parse("1,2:0,3").shape() == (2, 3)
    assert TensorSlice.parse("").shape((4, 5)) == (4, 5)
    with pytest.raises(ValueError, match="pass the tensor's shape"):
        part.shape()


@pytest.mark.parametrize(
    ("other", "common"),
    [
        ("2,5:-:1,1", "2,1:-:1,1"),
        ("-:-:-", "1,2:-:0,4"),
        (np.s_[2:, 3], "2,1:3,1:0,4"),
        ("3,1:-:-", "None"),
    ],
)
def test_intersection(other, common):
    assert str(TensorSlice.parse("1,2:-:0,4").intersection(other)) == common


@pytest.mark.parametrize(
    ("spelling", "shape", "message"),
    [
        *[
            (text, None, "is no slice")
            for text in ("1", "0,0", "-1,2", "0,2:", "0:2", "a,b", "1,2,3")
        ],
        ("0," + "9" * 19, None, "no axis reaches"),
        ("0,2", (4, 5), "has 1 axes, not 2"),
        ("3,2:-", (4, 5), "out of bounds.*axis 0 has the size 4"),
        (np.s_[:, 2:6], (4, 5), "out of bounds.*axis 1"),
        (np.s_[-5], (4, 5), "out of bounds"),
        (np.s_[0, 0, 0], (4, 5), "has 3 axes, not 2"),
        (np.s_[::2], (4,), "no step"),
        *[(index, None, "needs the tensor's shape") for index in (np.s_[2:], -1, ...)],
        *[
            (index, (4,), "cannot be part|must be an integer")
            for index in ([0], (None,), True, 1.0)
        ],
    ],
)
def test_wrong_slices_are_refused(spelling, shape, message):
    with pytest.raises((ValueError, TypeError), match=message):
        TensorSlice.parse(spelling, shape)


def test_keys_are_in_the_ordered_code():
    assert slice_key("w", ((1, 2), None)).hex(" ") == "00 77 00 01 01 02 81 82 80 7f"
    assert (
        slice_key("\0\udcff", ((64, 8192),)).hex(" ") == "00 00 ff ff 00 00 01 01 01 c0 40 e0 20 00"
    )
    starts = sorted({2**bits + step for bits in range(63) for step in (-1, 0)})
    keys = [slice_key("w", ((start, 1),)) for start in starts]
    assert keys == sorted(set(keys))


@pytest.mark.parametrize("format", ["v1", "v2", "safetensors"])
@pytest.mark.parametrize("kind", ["float32", "int16"])
def test_steps_in_a_large_tensor(tmp_path, format, kind):
    ck.save(tmp_path / "c", {"w": (array := sample(kind, (3, 700, 600)))}, format)
    reader = ck.open(tmp_path / "c")
    for index in STEPPED:
        out = np.zeros(array[index].shape[::-1], "float64" if kind == "int16" else kind).T
        assert same(result := reader.read("w", index), array[index]) and result.flags.c_contiguous
        assert reader.read("w", index, out) is out and same(out.astype(kind), array[index])


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (np.s_[::0], "cannot be 0"),
        (np.s_[::2.0], "step of a slice must be an integer"),
        (np.s_[0.0::2], "bound of a slice must be an integer"),
        (np.s_[:5:2], "5 is out of bounds.*axis 0 has the size 4"),
        (np.s_[:, -6::-1], "-6 is out of bounds.*axis 1"),
        (np.s_[::2, 5], "out of bounds.*axis 1"),
    ],
)
def test_wrong_steps_are_refused(tmp_path, index, message):
    ck.save(tmp_path / "c", {"w": np.zeros((4, 5))})
    with pytest.raises((ValueError, TypeError), match=f"'w': .*{message}"):
        ck.open(tmp_path / "c").read("w", index)


def test_steps_may_pass_over_what_was_never_saved(tmp_path):
    array = sample("int32", (10, 2))
    with ck.BundleWriter(tmp_path / "c") as writer:
        for rows in np.s_[0:1, 3:4, 9:10]:
            writer.add("w", array.shape, rows, array[rows])
        with pytest.raises(ValueError, match="stored can have no step"):
            writer.add("w", array.shape, np.s_[4:8:2], array[4:8:2])
    reader = ck.open(tmp_path / "c")
    assert same(reader.read("w", np.s_[3::-3]), array[3::-3])
    with pytest.raises(
        ck.MissingSliceError, match=r"read \[1:10:2, 0:2\].* '1,1:-', \[5:8:2, 0:2\], 6 v"
    ):
        reader.read("w", np.s_[1::2])


def draw_tiles(draw, index, cuts):
    axes = [at for at, axis in enumerate(index) if axis.stop - axis.start > 1]
    if not axes or not cuts or not draw(st.integers(0, 5)):
        return [index]
    at = draw(st.sampled_from(axes))
    start, stop = index[at].start, index[at].stop
    cut = draw(st.integers(start + 1, stop - 1))
    halves = ((*index[:at], half, *index[at + 1 :]) for half in np.s_[start:cut, cut:stop])
    return [tile for half in halves for tile in draw_tiles(draw, half, cuts - 1)]


def draw_index(draw, shape):
    bounds = (sorted(draw(st.tuples(st.integers(0, n), st.integers(0, n)))) for n in shape)
    return tuple(slice(a, b) if a < b or draw(st.booleans()) else slice(None) for a, b in bounds)


def draw_steps(draw, shape):
    def axis(size):
        bound = st.none() | st.integers(-size, size)
        step = st.sampled_from([-3, -2, -1, 2, 3, 5])
        return st.integers(-size, size - 1) | st.builds(slice, bound, bound, step)

    return tuple(draw(st.just(slice(None)) | axis(size)) for size in shape)


@settings(max_examples=150)
@given(st.data())
def test_random_tiles_in_several_files_read_as_numpy_does(tmp_path_factory, data):
    draw, folder = data.draw, tmp_path_factory.mktemp("tiles")
    shape = draw(st.integers(0, 4).flatmap(lambda rank: st.tuples(*[st.integers(1, 6)] * rank)))
    array = sample(draw(st.sampled_from(["float32", "int16", "string", "float16"])), shape)
    tiles = draw(st.permutations(draw_tiles(draw, tuple(slice(0, n) for n in shape), 5)))
    if draw(st.booleans()):
        tiles = tiles[: draw(st.integers(1, len(tiles)))]
    kind, files = (
        draw(st.sampled_from([ck.TensorSliceWriter, ck.BundleWriter])),
        draw(st.integers(1, 3)),
    )
    saved = np.zeros(shape, bool)
    for file in range(files):
        with kind(folder / f"part{file}") as writer:
            for tile in tiles[file::files]:
                writer.add("w", shape, tile, array[(*tile, ...)])
                saved[tile] = True
    if kind is ck.BundleWriter and draw(st.booleans()):
        ck.merge(folder / "part*", folder / "partial", delete_inputs=True)

    reader = ck.TensorSliceReader(folder / "part*")
    assert {TensorSlice.parse(tile) for tile in tiles} == {
        part.intersection(tuple(slice(0, n) for n in shape)) for part in reader.slices("w")
    }
    for index in (draw_steps(draw, shape) for _ in range(6)):
        if saved[index].all():
            assert same(reader.read("w", index), array[(*index, ...)])
            assert same(reader.read("w", index, verify=False), array[(*index, ...)])
        else:
            with pytest.raises(ck.MissingSliceError, match=f" {(~saved[index]).sum()} value"):
                reader.read("w", index)
    for index in [(), *(draw_index(draw, shape) for _ in range(6))]:
        if saved[index].all():
            assert same(reader.read("w", index), array[(*index, ...)])
            assert same(reader.read("w", index, verify=False), array[(*index, ...)])
            continue
        with pytest.raises(ck.MissingSliceError) as caught:
            reader.read("w", index)
        named, count = re.search(r"\): (.*), (\d+) value", str(caught.value)).groups()
        lacking = np.zeros(shape, bool)
        lacking[index] = ~saved[index]
        assert int(count) == lacking.sum()
        holes = [TensorSlice.parse(text).index for text in re.findall("'(.*?)'", named)]
        assert all(lacking[hole].all() for hole in holes)
        assert ("more" in named) == (sum(lacking[hole].size for hole in holes) < lacking.sum())


def test_thousands_of_tiles_in_any_order(tmp_path):
    array = sample("int64", (60, 50))
    cells = list(itertools.product(*map(range, array.shape)))
    np.random.default_rng(0).shuffle(cells)
    with ck.BundleWriter(tmp_path / "c") as writer:
        for cell in cells:
            writer.add("w", array.shape, cell, array[cell])
        with pytest.raises(ValueError, match="overlaps '7,1:9,1'"):
            writer.add("w", array.shape, (7, 9), array[7, 9])
    reader = ck.open(tmp_path / "c")
    assert same(reader["w"], array)
    assert same(reader.read("w", np.s_[-1, 3:9]), array[-1, 3:9])
