"""The image jobs, for feedline, for tf.data, and with OpenCV for the other loaders.

All sides give channels last. `data` writes the files, and `workloads` lists the rows.
"""

import io
import math
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
from racing import example

BATCH, SHUFFLE, SIZE = 256, 1000, 224
PHOTOS, EPISODES, FRAMES, ARRAYS = 4096, 8192, 5, 4096
PASSES = 4  # over the arrays, since one is over too soon to time more than its start
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
SCALE, RATIO = (0.08, 1.0), (3 / 4, 4 / 3)

Batch = dict[str, Any]


def crops(rng: np.random.Generator, width: int, height: int) -> Iterator[Any]:
    """Random parts of scikit-learn's two photographs, without end."""
    from PIL import Image
    from sklearn.datasets import load_sample_images

    photographs = [Image.fromarray(each) for each in load_sample_images().images]
    while True:
        photograph = photographs[rng.integers(2)]
        zoom = rng.uniform(1, min(photograph.width / width, photograph.height / height, 3))
        across, down = zoom * width, zoom * height
        left, top = rng.uniform(0, [photograph.width - across, photograph.height - down])
        yield photograph.resize((width, height), box=(left, top, left + across, top + down))


def as_jpeg(rng: np.random.Generator, picture: Any) -> bytes:
    """With ImageNet's mix: most at a high quality with all their colour, and the rest smaller."""
    quality, subsampling = int(rng.choice([75, 85, 90, 96, 96, 96])), int(rng.choice([0, 0, 1, 2]))
    picture.save(file := io.BytesIO(), "JPEG", quality=quality, subsampling=subsampling)
    return file.getvalue()


def photos(rng: np.random.Generator, count: int) -> Iterator[Batch]:
    for _, picture in zip(range(count), crops(rng, 500, 375), strict=False):
        yield {"image": [as_jpeg(rng, picture)], "label": [int(rng.integers(1000))]}


def episodes(rng: np.random.Generator, count: int) -> Iterator[Batch]:
    pictures = crops(rng, 64, 64)
    for _ in range(count):
        frames = [as_jpeg(rng, next(pictures)) for _ in range(FRAMES)]
        yield {"image": frames, "label": [int(rng.integers(1000))]}


def array_data() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    pictures = crops(rng, 256, 256)
    some = np.stack([next(pictures) for _ in range(64)])
    return np.tile(some, (ARRAYS // len(some), 1, 1, 1)), rng.integers(0, 1000, ARRAYS)


def array_totals(labels: np.ndarray) -> list[int]:
    return [PASSES * ARRAYS, PASSES * int(labels.sum())]


def features(io: Any, shape: list[int]) -> dict[str, Any]:
    return {"image": io.FixedLenFeature(shape, "string"), "label": io.FixedLenFeature([], "int64")}


def training_steps() -> list[Any]:
    from feedline import image

    crop = image.RandomResizedCrop(SIZE, SCALE, RATIO, antialias=False)
    return [crop, image.RandomFlip(), image.Normalize(MEAN, STD)]


def tensorflow_box(shape: Any) -> tuple[Any, Any]:
    """The usual way, in one operation. Its boxes are a little smaller than torchvision's."""
    import tensorflow as tf

    options = {"min_object_covered": 0, "max_attempts": 10, "use_image_if_no_bounding_boxes": True}
    return tf.image.sample_distorted_bounding_box(
        shape, tf.zeros([1, 0, 4]), aspect_ratio_range=RATIO, area_range=SCALE, **options
    )[:2]


def tensorflow_finish(crop: Any, antialias: bool) -> Any:
    import tensorflow as tf

    resized = tf.image.resize(crop, (SIZE, SIZE), antialias=antialias)
    # Constants of the full size are several times as fast as broadcasting three numbers.
    scale, shift = (np.tile(each, (SIZE, SIZE, 1)) for each in (1 / (255 * STD), -MEAN / STD))
    return tf.image.random_flip_left_right(tf.ensure_shape(resized, scale.shape)) * scale + shift


def imagenet(lib: Any, paths: list[str], antialias: bool) -> Any:
    if not lib.is_tensorflow:
        return example("images").pipeline(paths, SIZE, BATCH, antialias)
    import tensorflow as tf

    records, tuned = lib.data.TFRecordDataset(paths).shuffle(SHUFFLE, 0), lib.data.AUTOTUNE
    wanted = features(lib.io, [])

    def prepare(record: Any) -> Batch:
        parsed = tf.io.parse_single_example(record, wanted)
        corner, size = tensorflow_box(tf.io.extract_jpeg_shape(parsed["image"]))
        crop = tf.io.decode_and_crop_jpeg(parsed["image"], tf.concat([corner[:2], size[:2]], 0), 3)
        return {**parsed, "image": tensorflow_finish(crop, antialias)}

    return records.map(prepare, tuned).batch(BATCH).prefetch(tuned)


def from_arrays(lib: Any) -> tuple[Any, list[int]]:
    pixels, labels = array_data()
    rows = lib.data.Dataset.from_tensor_slices({"image": pixels, "label": labels})
    rows, tuned = rows.shuffle(SHUFFLE, 0).repeat(PASSES), lib.data.AUTOTUNE
    if lib.is_tensorflow:
        import tensorflow as tf

        def prepare(row: Batch) -> Batch:
            crop = tf.slice(row["image"], *tensorflow_box(pixels.shape[1:]))
            return {**row, "image": tensorflow_finish(crop, False)}

        images = rows.map(prepare, tuned)
    else:
        images = rows.map_fields({"image": training_steps()}, seed=0)
    return images.batch(BATCH).prefetch(tuned), array_totals(labels)


def frames(lib: Any, paths: list[str]) -> Any:
    records, tuned = lib.data.TFRecordDataset(paths).shuffle(SHUFFLE, 0), lib.data.AUTOTUNE
    wanted = features(lib.io, [FRAMES])
    if not lib.is_tensorflow:
        images = records.parse_example(wanted).map_fields({"image": lib.data.image.Decode()})
        return images.batch(BATCH).prefetch(tuned)
    import tensorflow as tf

    def prepare(record: Any) -> Batch:
        """With one operation for each frame, which is faster than `tf.map_fn`."""
        parsed = tf.io.parse_single_example(record, wanted)
        decoded = [tf.io.decode_jpeg(each, 3) for each in tf.unstack(parsed["image"])]
        return {**parsed, "image": tf.stack(decoded)}

    return records.map(prepare, tuned).batch(BATCH).prefetch(tuned)


def random_box(height: int, width: int) -> tuple[slice, slice]:
    for _ in range(10):
        area = height * width * random.uniform(*SCALE)
        ratio = math.exp(random.uniform(*map(math.log, RATIO)))
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if rows <= height and columns <= width:
            top, left = random.randint(0, height - rows), random.randint(0, width - columns)
            return slice(top, top + rows), slice(left, left + columns)
    return slice(None), slice(None)


def opencv_decode(file: Any) -> np.ndarray:
    import cv2

    return cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR_RGB)


def opencv_training(images: Any, count: int, antialias: bool) -> np.ndarray:
    """A batch of `count` images. One look-up in a table normalises each, into the batch."""
    import cv2

    cv2.setNumThreads(0)
    table = ((np.arange(256, dtype=np.float32)[:, None] / 255 - MEAN) / STD)[None]
    batch = np.empty((count, SIZE, SIZE, 3), np.float32)
    for pixels, row in zip(images, batch, strict=True):
        crop = pixels[random_box(*pixels.shape[:2])]
        method = cv2.INTER_AREA if antialias else cv2.INTER_LINEAR
        resized = cv2.resize(crop, (SIZE, SIZE), interpolation=method)
        cv2.LUT(cv2.flip(resized, 1) if random.random() < 0.5 else resized, table, row)
    return batch
