"""`map_fields` with image steps."""

import collections
import threading

import numpy as np
import pytest
from pictures import MEAN, STD, by_pillow, jpeg_of, noise, random_jpeg, random_steps

import feedline as fl
from feedline import _kernels, image
from feedline.engine import lower
from feedline.image import chain
from feedline.testing import check_resume

FEATURES = {"image": fl.FixedLenFeature([], "string"), "label": fl.FixedLenFeature([], "int64")}
TRAINING = [
    image.Decode(),
    image.RandomResizedCrop(8),
    image.RandomFlip(),
    image.Normalize(MEAN, STD, channels_first=True),
]
RNG = np.random.default_rng(0)
FILES = [random_jpeg(RNG, 40, ["RGB", "L"]) for _ in range(24)]
PIXELS = noise(RNG, 20, 30)


def records(folder, files=FILES, features=FEATURES):
    with fl.TFRecordWriter(path := folder / "images.tfrecord") as writer:
        for label, file in enumerate(files):
            writer.write(fl.serialize_example({"image": file, "label": label}))
    return fl.TFRecordDataset(path).parse_example(features)


def images_of(dataset):
    return np.concatenate([batch["image"] for batch in dataset.iterator(epoch=0)])


def test_fusing_never_changes_a_pixel(monkeypatch):
    rng = np.random.default_rng(1)
    for _ in range(120):
        files = fl.Dataset.from_tensor_slices([random_jpeg(rng, modes=["RGB", "L"]) for _ in "ab"])
        steps = random_steps(rng)
        dataset = files.map_fields({(): [image.Decode(), *steps]}, 0, num_parallel_calls=None)
        assert "fused" in dataset.explain()
        fused = list(dataset.iterator(epoch=0))
        with monkeypatch.context() as patch:
            patch.setattr(lower, "OPTIMIZATIONS", [])
            assert "fused" not in dataset.explain()
            apart = files.map(by_pillow).map_fields({(): steps}, 0, num_parallel_calls=None)
            for unfused in (dataset, apart):
                for ours, theirs in zip(fused, unfused.iterator(epoch=0), strict=True):
                    assert (ours.shape, ours.tobytes()) == (theirs.shape, theirs.tobytes()), steps


def test_a_pipeline_gives_what_its_steps_do_one_by_one(tmp_path):
    steps = [image.Decode(), image.Resize(16), image.CenterCrop(12), TRAINING[-1]]
    files = [*FILES, fl.encode_png(PIXELS)]
    expected = files
    for step in steps:
        expected = list(map(step, expected))
    parsed = records(tmp_path, files)
    before = parsed.map_fields({"image": steps}).batch(7)
    after = parsed.batch(7).map_fields({"image": steps})
    later = parsed.map(lambda each: each).map_fields({"image": steps}).shuffle(1).batch(7)
    for dataset in (before, after, later):
        assert (images_of(dataset) == expected).all()
    assert before.element_spec == after.element_spec
    assert before.element_spec["image"] == fl.TensorSpec([None, 3, 12, 12], "float32")
    assert np.concatenate([batch["label"] for batch in before]).tolist() == list(range(25))


def test_threads_batches_and_ranks_change_no_pixel(tmp_path, monkeypatch):
    monkeypatch.setattr(chain, "_SHORTEST_PART_SECONDS", 1e-9)
    parsed = records(tmp_path).shuffle(5, seed=1)

    def augmented(workers=fl.AUTOTUNE):
        return parsed.map_fields({"image": TRAINING}, 3, num_parallel_calls=workers)

    expected = images_of(augmented(None).batch(1))
    for workers, size in [(1, 5), (4, 24), (None, 7), (fl.AUTOTUNE, 100)]:
        assert (images_of(augmented(workers).batch(size)) == expected).all()
    for rank in range(3):
        own = expected.reshape(4, 3, 2, 3, 8, 8)[:, rank].reshape(-1, 3, 8, 8)
        assert (images_of(augmented().sharded_batch(6, rank, 3)) == own).all()
    assert (images_of(augmented().batch(4).shard(2, 1))[:4] == expected[4:8]).all()


@pytest.mark.parametrize("workers", [None, 2])
def test_resume(tmp_path, workers):
    parsed = records(tmp_path, [*FILES[:6], b"broken", *FILES[6:9]])
    check_resume(
        lambda: (
            parsed.shuffle(4, 0, False)
            .map_fields({"image": TRAINING}, 5, num_parallel_calls=workers)
            .batch(3)
            .repeat(2)
        )
    )


def test_each_epoch_seed_and_stage_has_its_own_draws():
    same = fl.Dataset.from_tensors({"image": PIXELS}).repeat(6)
    crop = {"image": image.RandomCrop(5)}
    dataset = same.map_fields(crop, seed=0).batch(6)
    [first], [second], [other] = dataset, dataset, same.map_fields(crop, seed=1).batch(6)
    assert len({each["image"].tobytes() for each in (first, second, other)}) == 3
    flip = {"image": image.RandomFlip()}
    twice = same.repeat(5).map_fields(flip, seed=0).map_fields(flip, seed=0).batch(30)
    assert (images_of(twice) != PIXELS).any()
    with pytest.raises(fl.StateError, match=r"map_fields.*seed=0"):
        iter(same.map_fields(crop, seed=1).batch(6)).load_state_dict(iter(dataset).state_dict())


def test_each_image_has_its_own_draws_unless_they_are_shared():
    history = np.tile(PIXELS, (3, 1, 1, 1))
    source = fl.Dataset.from_tensors({"a": history, "b": history}).repeat(4)
    steps = dict.fromkeys("ab", image.RandomResizedCrop(6))
    for share, distinct in [(False, 24), (True, 4)]:
        elements = list(source.map_fields(steps, 0, share))
        assert (
            len({crop.tobytes() for each in elements for v in each.values() for crop in v})
            == distinct
        )


def test_an_image_and_its_mask_stay_aligned():
    geometry = [image.RandomResizedCrop(9, interpolation="nearest"), image.RandomFlip()]
    steps = {0: [image.ColorJitter(brightness=(1, 1.000001)), *geometry], 1: geometry}
    pairs = fl.Dataset.from_tensors((PIXELS, PIXELS[..., 0].astype(np.int64))).repeat(20)
    for picture, mask in pairs.map_fields(steps, seed=0, share_draws=True):
        assert (picture[..., 0] == mask).all()


def test_a_history_of_encoded_frames(tmp_path):
    frames = [[jpeg_of(noise(RNG, 6, 7)) for _ in range(3)] for _ in range(5)]
    parsed = records(tmp_path, frames, {"image": fl.FixedLenFeature([3], "string")})
    expected, decode = [list(map(by_pillow, each)) for each in frames], {"image": image.Decode()}
    assert (images_of(parsed.map_fields(decode).batch(2)) == expected).all()
    assert (images_of(parsed.batch(2).map_fields(decode)) == expected).all()


def test_histories_of_several_lengths(tmp_path):
    frames, steps = [FILES[:1], FILES[:3]], {"image": [image.Decode(), image.CenterCrop(4)]}
    with pytest.raises(TypeError, match="with FixedLenSequenceFeature"):
        records(tmp_path, frames, {"image": fl.VarLenFeature("string")}).map_fields(steps)
    feature = fl.FixedLenSequenceFeature([], "string", allow_missing=True)
    decoded = records(tmp_path, frames, {"image": feature}).map_fields(steps)
    assert [each["image"].shape for each in decoded] == [(1, 4, 4, 3), (3, 4, 4, 3)]


@pytest.mark.parametrize("through_python", [False, True])
def test_fields_are_keys_indices_and_paths(through_python):
    pair = collections.namedtuple("pair", "left right")
    source = fl.Dataset.from_tensors((PIXELS, {"eyes": pair(PIXELS, PIXELS), "n": 3})).repeat(2)
    source = source.map(lambda *parts: parts) if through_python else source
    fields = [0, (1, "eyes", "left"), (-1, "eyes", 1)]
    steps = {field: image.CenterCrop(size) for size, field in enumerate(fields, 1)}
    for first, rest in source.map_fields(steps):
        assert [len(first), len(rest["eyes"].left), len(rest["eyes"].right), rest["n"]] == [
            1,
            2,
            3,
            3,
        ]


@pytest.mark.parametrize("bad", [FILES[0][:-30], b"", b"\x89PNG\r\n\x1a\n", b"<html>"])
def test_a_bad_image_fails_its_element_and_names_its_record(tmp_path, bad):
    parsed = records(tmp_path, [*FILES[:2], bad, *FILES[2:5]])
    dataset = parsed.map_fields({"image": TRAINING}, seed=0)
    assert [each["label"] for each in dataset.ignore_errors()] == [0, 1, 3, 4, 5]
    for batches in (dataset.batch(2), parsed.batch(2).map_fields({"image": TRAINING})):
        with iter(batches) as iterator:
            next(iterator)
            message = r"^map_fields: record 2 of '.*images.tfrecord': field 'image': "
            with pytest.raises(fl.ParseError, match=message) as caught:
                next(iterator)
            assert (caught.value.feature, caught.value.record) == ("image", 2)
            assert next(iterator)["label"].tolist() == [4, 5]


def test_earlier_failures_and_odd_elements_fail_alone():
    elements = [{"x": PIXELS}, {"y": 1}, {"x": PIXELS[:2]}, {"x": "text"}, None, {"x": PIXELS}]
    dataset = fl.Dataset.range(6).map(lambda at: dict(elements[at]))
    with iter(dataset.map_fields({"x": image.RandomCrop(3)})) as iterator:
        assert next(iterator)["x"].shape == (3, 3, 3)
        for message in [r"missing.*\['y'\]", "RandomCrop wants 3 rows", "Decode", "NoneType"]:
            with pytest.raises((TypeError, ValueError), match=message):
                next(iterator)
        assert next(iterator)["x"].shape == (3, 3, 3)


def test_images_of_one_value_must_end_in_one_size(tmp_path):
    with pytest.raises(fl.ParseError, match=r"record 1 of .*image \[1\]: .*differ in shape"):
        next(iter(records(tmp_path).batch(2).map_fields({"image": image.Decode()})))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([image.Decode()], "must be a dict"),
        ({"imgae": image.Decode()}, r"'imgae': it is missing.*\['image', 'label'\]"),
        ({"imgae": TRAINING}, "'imgae': it is missing"),
        ({"label": TRAINING}, "not values of int64"),
        ({"image": image.Decode}, "call the class"),
        ({"image": len}, "use map"),
        ({"camera": {"left": image.Decode()}}, r"by its path, such as \('camera', 'left'\)"),
        ({"image": [TRAINING[:2], TRAINING[2]]}, "one flat list"),
        ({"image": image.Resize(3)}, None),
        ({"label": image.Decode()}, "not values of int64"),
        ({"image": [image.Decode(), image.Decode()]}, "must be the first"),
        ({"image": [*TRAINING, image.RandomFlip()]}, "must be the last"),
        ({"image": [image.Decode(1), TRAINING[-1]]}, "but the image has 1"),
        ({"image": [image.Decode(4), image.ColorJitter(0.1)]}, "1 or 3 channels, not 4"),
        ({"image": [image.Decode(), fl.strings.HashBucket(2)]}, "cannot follow"),
        ({"image": image.Decode(), ("image",): image.Decode()}, "named twice"),
    ],
)
def test_mistakes_are_found_early(tmp_path, steps, message):
    with pytest.raises((TypeError, ValueError), match=message or r"begin with Decode\(\)"):
        dataset = records(tmp_path).map_fields(steps)
        assert message is None  # only the data tells whether an object is an image
        next(iter(dataset))


def test_random_steps_go_with_string_steps(tmp_path):
    features = {**FEATURES, "tag": fl.FixedLenFeature([], "string", "cat")}
    steps = {"image": TRAINING, "tag": fl.strings.HashBucket(1000)}
    [batch] = records(tmp_path, FILES[:3], features).map_fields(steps, seed=0).batch(3)
    assert (batch["tag"] == fl.strings.to_hash_bucket_fast(b"cat", 1000)).all()


@pytest.mark.parametrize("step", [image.Normalize(0, 1), image.ColorJitter(0.1)])
def test_a_dtype_with_no_white_is_refused_when_the_pipeline_is_built(step):
    with pytest.raises(ValueError, match="float64, not int64; convert"):
        fl.Dataset.from_tensors(PIXELS.astype(np.int64)).map_fields({(): step})


def test_what_is_skipped_is_not_decoded(tmp_path, monkeypatch):
    seen, apply = [], chain.ImageChain.apply
    monkeypatch.setattr(
        chain.ImageChain, "apply", lambda self, x, job: seen.append(job.rows) or apply(self, x, job)
    )
    dataset = records(tmp_path).map_fields({"image": TRAINING}, seed=0)
    assert len(list(dataset.skip(21))) == sum(seen) == 3
    seen.clear()
    assert len(list(dataset.sharded_batch(8, 1, 4))) * 2 == sum(seen) == 6


def test_the_threads_share_one_batch(monkeypatch):
    together, do_part = threading.Barrier(2, timeout=30), chain._Run.do_part

    def meet(self, start, stop):
        together.wait()
        do_part(self, start, stop)

    monkeypatch.setattr(chain, "_SHORTEST_PART_SECONDS", 1e-9)
    monkeypatch.setattr(chain._Run, "do_part", meet)
    source = fl.Dataset.from_tensors(PIXELS).repeat(2)
    [batch] = source.map_fields({(): image.CenterCrop(20)}, num_parallel_calls=2).batch(2)
    assert (batch == PIXELS[:, 5:25]).all()


def test_a_large_request_does_not_become_a_large_task(monkeypatch):
    sizes, apply = [], chain.ImageChain.apply
    monkeypatch.setattr(
        chain.ImageChain,
        "apply",
        lambda self, x, job: sizes.append(job.rows) or apply(self, x, job),
    )
    for workers in (None, 2):
        dots = fl.Dataset.from_tensor_slices(np.zeros((100, 1, 1, 1), np.uint8))
        large = dots.map_fields({(): image.CenterCrop(1024)}, num_parallel_calls=workers)
        assert len(list(large.map(np.max).batch(100))) == 1
    assert max(sizes) <= 16


def test_a_batchs_memory_is_used_again_only_once_it_is_dropped():
    recycler, shape, dtype = _kernels.Recycler(), (65 << 20,), np.dtype("u1")
    first = recycler.empty(shape, dtype)
    view, address = first[5:], first.ctypes.data
    del first
    second = recycler.empty(shape, dtype)
    assert second.ctypes.data != address
    del view
    assert recycler.empty(shape, dtype).ctypes.data == address
