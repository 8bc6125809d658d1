"""Trains a small network on JPEGs with augmentation, and draws a sheet of its augmented batches.

The task is to tell which of scikit-learn's two photographs a crop is from. It needs torch, Pillow
and scikit-learn. `python examples/images.py sheet.png` names the sheet's file.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_sample_images

import feedline as fl
from feedline import image

FEATURES = {"image": fl.FixedLenFeature([], "string"), "label": fl.FixedLenFeature([], "int64")}
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NORMALIZE = image.Normalize(MEAN, STD, channels_first=True)
TRAINING = [
    image.Decode(),
    image.RandomResizedCrop(64),
    image.RandomFlip(),
    image.ColorJitter(0.3, 0.3, 0.3, 0.05),
    NORMALIZE,
]
EVALUATION = [image.Decode(), image.Resize(72), image.CenterCrop(64), NORMALIZE]


def write_records(path: Path, count: int, rng: np.random.Generator) -> None:
    photographs, crop = load_sample_images().images, image.RandomCrop((180, 240))
    with fl.TFRecordWriter(path) as writer:
        for label in rng.integers(2, size=count):
            jpeg = fl.encode_jpeg(crop(photographs[label], rng), quality=90)
            writer.write(fl.serialize_example({"image": jpeg, "label": label}))


def draw_sheet(batches: list[np.ndarray], path: Path) -> None:
    """Each row of the sheet is the start of one batch, with its normalising undone."""
    rows = np.stack([batch[:12] for batch in batches]).transpose(0, 3, 1, 4, 2) * STD + MEAN
    sheet = rows.reshape(len(batches) * 64, -1, 3)
    path.write_bytes(fl.encode_png(np.rint(255 * sheet).clip(0, 255).astype(np.uint8)))


def main(folder: Path, sheet: Path) -> None:
    rng = np.random.default_rng(0)
    write_records(folder / "train.tfrecord", 512, rng)
    write_records(folder / "test.tfrecord", 128, rng)
    train = (
        fl.TFRecordDataset(folder / "train.tfrecord")
        .shuffle(512, seed=0)
        .parse_example(FEATURES)
        .map_fields({"image": TRAINING}, seed=0)
        .batch(32)
        .prefetch(fl.AUTOTUNE)
    )
    test = fl.TFRecordDataset(folder / "test.tfrecord").parse_example(FEATURES)
    test = test.map_fields({"image": EVALUATION}).batch(128)

    draw_sheet([batch["image"] for batch in train.take(6)], sheet)
    print(f"drew {sheet}")

    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 2)),
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for epoch in range(1, 4):
        for batch in train.prefetch_to_device("cpu"):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch["image"]), batch["label"]).backward()
            optimizer.step()
        [batch] = test.prefetch_to_device("cpu")
        accuracy = (model(batch["image"]).argmax(1) == batch["label"]).float().mean()
        print(f"epoch {epoch}: test accuracy {accuracy:.0%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), Path(sys.argv[1] if len(sys.argv) > 1 else "sheet.png"))
