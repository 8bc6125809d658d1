"""Writes stand-ins for the four jobs' datasets, so that the examples download nothing."""

import argparse
import gzip
import json
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import feedline as fl


def write_photos(path: Path, count: int, seed: int) -> None:
    """JPEG crops of scikit-learn's two photographs. A label says which one a crop is from."""
    from sklearn.datasets import load_sample_images

    rng = np.random.default_rng(seed)
    photographs, crop = load_sample_images().images, fl.image.RandomCrop((180, 240))
    with fl.TFRecordWriter(path) as writer:
        for label in rng.integers(2, size=count):
            jpeg = fl.encode_jpeg(crop(photographs[label], rng), quality=90)
            writer.write(fl.serialize_example({"image": jpeg, "label": label}))


def write_episodes(folder: Path, episodes: int, jpegs: list[bytes] | None = None) -> None:
    """An RLDS dataset, as TFDS prepares it. An episode has 20 to 80 steps, each with a JPEG."""
    rng = np.random.default_rng(list(folder.name.encode()))
    if jpegs is None:
        colours = rng.integers(256, size=(100, 4, 4, 3), dtype=np.uint8)
        jpegs = [fl.encode_jpeg(pixels) for pixels in fl.image.Resize((64, 64))(colours)]
    folder.mkdir(parents=True)
    lengths = [len(each) for each in np.array_split(range(episodes), 1 + episodes // 500)]
    for number, length in enumerate(lengths):
        name = f"{folder.name}-train.tfrecord-{number:05}-of-{len(lengths):05}"
        with fl.TFRecordWriter(folder / name) as writer:
            for steps in rng.integers(20, 81, length):
                images = [jpegs[at] for at in rng.integers(len(jpegs), size=steps)]
                episode = {"steps/observation/image_0": images}
                for key in ("steps/action", "steps/observation/state"):
                    episode[key] = rng.normal(0.5, 0.1, 7 * steps).astype(np.float32)
                writer.write(fl.serialize_example(episode))

    def group(**features: dict) -> dict:
        return {"featuresDict": {"features": features}}

    vector = {"tensor": {"shape": {"dimensions": ["7"]}, "dtype": "float32"}}
    step = group(action=vector, observation=group(image_0={"image": {}}, state=vector))
    features = group(steps={"pythonClassName": "Dataset", "sequence": {"feature": step}})
    info = {"name": folder.name, "splits": [{"name": "train", "shardLengths": lengths}]}
    (folder / "features.json").write_text(json.dumps(features))
    (folder / "dataset_info.json").write_text(json.dumps(info))


def write_corpora(folder: Path, files: int) -> None:
    """Python's own library and manual, as the corpora "code" and "prose" in JSON Lines."""
    modules = sorted(Path(argparse.__file__).parent.glob("*.py"))[:40]
    texts = {"code": [path.read_text("utf-8") for path in modules], "prose": topics.values()}
    (unfinished := folder.with_suffix(".new")).mkdir(parents=True, exist_ok=True)
    for name, own in texts.items():
        documents = [paragraph for text in own for paragraph in text.split("\n\n")]
        for index in range(files):
            with gzip.open(unfinished / f"{name}-{index}.jsonl.gz", "wt") as file:
                file.writelines(json.dumps({"text": d}) + "\n" for d in documents[index::files])
    unfinished.rename(folder)


def write_clicks(path: Path, count: int) -> None:
    """Rows of 13 floats, 26 categories and an item. Users click on the items of even numbers."""
    rng = np.random.default_rng(0)
    items = rng.integers(200, size=count)
    columns = {"label": 1 - items % 2, "item": [b"item-%d" % item for item in items]}
    columns |= {f"float_{at}": rng.exponential(3, count).astype(np.float32) for at in range(13)}
    for at in range(26):
        columns[f"category_{at}"] = [b"%x" % kind for kind in rng.integers(10 + at, size=count)]
    with fl.TFRecordWriter(path) as writer:
        for row in fl.Dataset.from_tensor_slices(columns):
            writer.write(fl.serialize_example(row))
