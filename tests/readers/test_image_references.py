"""`load_tfds(decode_images="reference")` and `Fetch`."""

import base64
import gzip
import pickle
import shutil

import numpy as np
import pytest
from common import flip, outcomes
from tfds_by_hand import node, prepare, sequence, tensor

import feedline as fl
from feedline import _kernels
from feedline.formats.images import references
from feedline.testing import check_resume

IMAGE = node("Image", shape=[4, 6, 3], dtype="uint8")
FEATURES = {
    "cover": IMAGE,
    "pair": sequence(IMAGE, 2),
    "clips": sequence(sequence(IMAGE)),
    "steps": node("Dataset", feature={"image": IMAGE, "reward": tensor("float32")}),
}


def png(shade):
    return fl.encode_png(np.full((4, 6, 3), shade, np.uint8))


def episode(n):
    return {
        "cover": png(n),
        "pair": [png(n + 1), png(n + 2)],
        "clips/ragged_flat_values": [png(n + 3)] * 3,
        "clips/ragged_row_lengths_0": [1, 2],
        "steps/image": [png(10 * n + at) for at in range(1 + n % 4)],
        "steps/reward": [1.0] * (1 + n % 4),
    }


def robot(folder, first=0, **info):
    shards = [[episode(first + 4 * shard + at) for at in range(4)] for shard in range(3)]
    return prepare(folder, FEATURES, {"train": shards}, **info)


def covers(folder, decode_images="reference", **options):
    return fl.load_tfds(folder, decode_images=decode_images, features=["cover"], **options)


@pytest.fixture
def folder(tmp_path):
    return robot(tmp_path / "toy" / "1.0.0")


def test_a_reference_stands_for_each_kind_of_image(folder):
    fetch = fl.Fetch(folder)
    by_reference, as_bytes = (
        fl.load_tfds(folder, decode_images=how, steps="arrays") for how in ("reference", False)
    )
    assert by_reference.element_spec == as_bytes.element_spec
    for ours, theirs in zip(by_reference, as_bytes, strict=True):
        assert (type(ours["cover"]), len(ours["cover"])) == (bytes, 32)
        assert fetch(ours["cover"]) == theirs["cover"]
        assert fetch(ours["pair"]).tolist() == theirs["pair"].tolist()
        assert fetch(ours["clips"].values).tolist() == theirs["clips"].values.tolist()
        assert fetch(ours["steps"]["image"]).tolist() == theirs["steps"]["image"].tolist()


def test_the_steps_of_an_episode_have_references_too(folder):
    def steps(how):
        return fl.load_tfds(folder, decode_images=how).flat_map(lambda episode: episode["steps"])

    decoded = steps("reference").map_fields({"image": [fl.Fetch(folder), fl.image.Decode()]})
    np.testing.assert_equal(list(decoded), list(steps(True)))


@pytest.mark.parametrize(
    "read",
    [
        lambda load: load(split="train[3:9]"),
        lambda load: load(shuffle_files=True, seed=1),
        lambda load: load().global_shuffle(0),
        lambda load: load().part(3, 1, seed=2),
        lambda load: load().part(2, 1).global_shuffle(0),
        lambda load: load().shard(5, 2),
        lambda load: load().batch(5),
        lambda load: load().map(dict, 2, executor="process"),
    ],
)
def test_references_hold_however_the_records_are_reached(folder, read):
    fetched = read(lambda **options: covers(folder, **options))
    fetched = fetched.map_fields({"cover": fl.Fetch(folder)})
    expected = read(lambda **options: covers(folder, False, **options))
    np.testing.assert_equal(list(fetched.as_numpy_iterator()), list(expected.as_numpy_iterator()))


def windows(episode):
    images = episode["steps"]["image"]
    past = (np.arange(len(images))[:, None] + [-1, 0]).clip(min=0)
    return {"history": images[past], "goal": np.repeat(images[-1], len(images))}


@pytest.mark.parametrize("through", ["nothing", "cache", "save"])
def test_references_pass_through_numpy_and_storage_and_outlast_a_move(folder, tmp_path, through):
    def frames(how):
        return fl.load_tfds(folder, decode_images=how, steps="arrays")

    expected = [
        (images[max(at - 1, 0)], images[at], images[-1])
        for images in (episode["steps"]["image"] for episode in frames(True))
        for at in range(len(images))
    ]
    dataset = frames("reference").map(windows).unbatch()
    if through == "cache":
        list(dataset := dataset.cache(tmp_path / "cache"))
    if through == "save":
        dataset.save(tmp_path / "saved")
        dataset = fl.Dataset.load(tmp_path / "saved")
        folder = folder.rename(tmp_path / "elsewhere")
    steps = [fl.Fetch([folder]), fl.image.Decode()]
    both = {"history": steps, "goal": steps}
    for batches in (dataset.batch(4).map_fields(both), dataset.map_fields(both).batch(4)):
        found = [(*frame["history"], frame["goal"]) for frame in batches.unbatch()]
        np.testing.assert_equal(found, expected)


def test_a_repeated_reference_is_read_once_for_all_of_an_elements_fields(folder, monkeypatch):
    asked, gather = [], _kernels.gather_summed
    monkeypatch.setattr(_kernels, "gather_summed", lambda *a: asked.extend(a[3]) or gather(*a))
    [cover] = [element["cover"] for element in covers(folder).take(1)]
    element = fl.Dataset.from_tensors({"a": np.array([cover] * 3, object), "b": cover})
    [fetched] = element.map_fields({"a": fl.Fetch(folder), "b": fl.Fetch(str(folder))})
    assert [*fetched["a"], fetched["b"]] == [png(0)] * 4
    assert len(asked) == 1


def test_a_pipeline_with_references_resumes_and_is_stored(folder):
    steps = [fl.Fetch(folder), fl.image.Decode(), fl.image.RandomCrop((2, 2))]
    check_resume(lambda: covers(folder).shuffle(5, 0).map_fields({"cover": steps}, 0).batch(5))
    fetched = covers(folder).map_fields({"cover": fl.Fetch(folder)})
    assert list(pickle.loads(pickle.dumps(fetched))) == list(covers(folder, False))


def test_datasets_of_one_name_are_told_apart_and_found_under_a_parent(tmp_path):
    folders = [robot(tmp_path / name / "1.0.0", first) for name, first in (("a", 0), ("b", 12))]
    both = covers(folders[0]).concatenate(covers(folders[1]))
    for given in (folders, folders[::-1], tmp_path):
        fetched = both.map_fields({"cover": fl.Fetch(given)})
        assert [element["cover"] for element in fetched] == [png(n) for n in range(24)]


def test_a_parent_may_hold_folders_of_any_name_and_of_other_formats(tmp_path):
    folder = robot(tmp_path / "kitchen")
    robot(tmp_path / "tables" / "1.0.0", fileFormat="parquet")
    fetched = covers(folder).map_fields({"cover": fl.Fetch(tmp_path)})
    assert list(fetched) == list(covers(folder, False))
    with pytest.raises(fl.ParseError, match="put Fetch before Decode"):
        list(covers(folder).map_fields({"cover": fl.image.Decode()}))


def test_references_work_on_a_url(folder):
    import fsspec

    store = fsspec.filesystem("memory")
    store.put(str(folder), "/references/toy", recursive=True)
    try:
        url = "memory://references/toy"
        assert list(covers(url)) == list(covers(folder))
        assert list(covers(folder).map_fields({"cover": fl.Fetch(url)})) == list(covers(url, False))
    finally:
        store.rm("/references", recursive=True)


@pytest.mark.parametrize("harm", ["flip", "cut"])
def test_a_damaged_image_fails_only_its_element(folder, harm):
    held = fl.Dataset.from_tensor_slices(next(iter(covers(folder).batch(12))))
    path = folder / "toy-train.tfrecord-00001-of-00003"
    data = path.read_bytes()
    [offset] = references.decode([list(held)[7]["cover"]]).offsets
    path.write_bytes(flip(data, offset + 20) if harm == "flip" else data[: offset + 20])
    decoded = held.map_fields({"cover": [fl.Fetch(folder), fl.image.Decode()]})
    iterator = iter(decoded.skip(7))
    with pytest.raises(fl.DataLossError, match=f"record 3 of .*'cover'.*at byte {offset}") as info:
        next(iterator)
    assert (info.value.path, info.value.record) == (str(path), 3)
    shades = [element["cover"][0, 0, 0] for element in decoded.ignore_errors()]
    assert shades == [n for n in range(12) if n != 7]


def test_a_missing_shard_or_folder_is_never_ignored(folder, tmp_path):
    held = fl.Dataset.from_tensor_slices(next(iter(covers(folder).batch(12))))
    other = robot(tmp_path / "other", version="2.0.0")
    with pytest.raises(FileNotFoundError, match="Give Fetch the folder of every dataset"):
        list(held.map_fields({"cover": fl.Fetch(other)}).ignore_errors())
    shutil.move(folder / "toy-train.tfrecord-00001-of-00003", tmp_path)
    with pytest.raises(FileNotFoundError, match="00001-of-00003"):
        list(held.map_fields({"cover": fl.Fetch(folder)}).ignore_errors())
    with pytest.raises(FileNotFoundError, match="name the folder that TFDS prepared"):
        held.map_fields({"cover": fl.Fetch(tmp_path / "nowhere")})


def test_values_that_are_no_references_fail_their_elements(folder):
    [cover] = [element["cover"] for element in covers(folder).take(1)]
    raw = base64.b64decode(cover)
    huge = base64.b64encode(raw[:16] + b"\xff" * 4 + raw[20:])
    values = [cover, b"", png(0), b"x" * 32, b"fl2" + cover[3:], cover[:30] + b"==", huge]
    dataset = fl.Dataset.from_tensor_slices(np.array(values, object))
    iterator = iter(dataset.map_fields({(): fl.Fetch(folder)}))
    assert [next(iterator), next(iterator)] == [png(0), b""]
    for message in ["is no reference"] * 2 + ["Upgrade feedline", "is no reference"]:
        with pytest.raises(ValueError, match=message):
            next(iterator)
    with pytest.raises(fl.DataLossError, match="past the file's end"):
        next(iterator)


def test_a_damaged_record_takes_its_place_among_the_references(folder):
    path = folder / "toy-train.tfrecord-00000-of-00003"
    path.write_bytes(flip(path.read_bytes(), 40))
    fetched = fl.load_tfds(folder, decode_images="reference", steps="arrays")
    fetched = fetched.map_fields({"cover": fl.Fetch(folder)}).map(lambda each: each["cover"])
    assert len(outcomes(fetched)) == 12
    assert list(fetched.ignore_errors()) == [png(n) for n in range(1, 12)]


def test_wrong_uses_are_refused_when_the_pipeline_is_built(folder):
    with pytest.raises(ValueError, match=r"put Decode\(\) before Resize"):
        covers(folder).map_fields({"cover": [fl.Fetch(folder), fl.image.Resize(2)]})
    with pytest.raises(TypeError, match="Fetch cannot follow Decode"):
        covers(folder).map_fields({"cover": [fl.image.Decode(), fl.Fetch(folder)]})
    with pytest.raises(TypeError, match="Fetch takes references, not values of uint8"):
        covers(folder, True).map_fields({"cover": fl.Fetch(folder)})
    with pytest.raises(TypeError, match="True, False or 'reference'"):
        covers(folder, "references")
    path = folder / "toy-train.tfrecord-00002-of-00003"
    path.write_bytes(gzip.compress(path.read_bytes()))
    with pytest.raises(
        ValueError, match=r"00002-of-00003' is GZIP-compressed.*decode_images=False"
    ):
        covers(folder)


def test_the_format_of_a_reference_is_frozen():
    shard = references.shard_id("toy//", "any/where/toy-train.tfrecord-00000-of-00003")
    places = references.Places(*np.array([[shard], [3], [1 << 39], [70], [0xFFFFFFFF]]))
    assert references.encode(places).tolist() == [b"fl1deYOr4zEAAAOAAAAAAAAAAEb/////"]
    np.testing.assert_equal(references.decode([b"fl1deYOr4zEAAAOAAAAAAAAAAEb/////"]), places)
