"""Image classification: from JPEGs in TFRecords to augmented batches, and a small network on them.

The task is to tell which of scikit-learn's two photographs a crop is from. It needs torch, Pillow
and scikit-learn. `python examples/images.py` trains, stops in mid-epoch, and resumes.
"""

import tempfile
from pathlib import Path

import feedline as fl
from feedline import image

FEATURES = {"image": fl.FixedLenFeature([], "string"), "label": fl.FixedLenFeature([], "int64")}
NORMALIZE = image.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def pipeline(files, size: int = 224, batch: int = 256, antialias: bool = True) -> fl.Dataset:
    crop = image.RandomResizedCrop(size, antialias=antialias)
    return (
        fl.TFRecordDataset(files)
        .shuffle(1000, seed=0)
        .parse_example(FEATURES)
        .map_fields({"image": [image.Decode(), crop, image.RandomFlip(), NORMALIZE]}, seed=0)
        .batch(batch)
        .prefetch(fl.AUTOTUNE)
    )


def evaluation(files, size: int = 224, batch: int = 256) -> fl.Dataset:
    steps = [image.Decode(), image.Resize(size * 8 // 7), image.CenterCrop(size), NORMALIZE]
    examples = fl.TFRecordDataset(files).parse_example(FEATURES)
    return examples.map_fields({"image": steps}).batch(batch)


def main(folder: Path) -> None:
    import samples
    import torch
    from torch import nn

    samples.write_photos(folder / "train.tfrecord", 512, seed=0)
    samples.write_photos(folder / "test.tfrecord", 128, seed=1)
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 2)),
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.01)

    def predict(batch: dict) -> torch.Tensor:
        return model(batch["image"].permute(0, 3, 1, 2))  # a view, in the channels_last format

    state, step = None, 0
    for last_step in (25, 48):  # the second run stands for a restarted job
        batches = pipeline(folder / "train.tfrecord", size=64, batch=32).repeat().to_torch()
        if state:
            batches.load_state_dict(state)
            print(f"resumed after step {step}, from a state of {len(str(state))} bytes")
        for step, batch in enumerate(batches, step + 1):  # noqa: B020
            optimizer.zero_grad()
            nn.functional.cross_entropy(predict(batch), batch["label"]).backward()
            optimizer.step()
            if step == last_step:
                break
        state = batches.state_dict()
    print(batches.stats())
    [batch] = evaluation(folder / "test.tfrecord", size=64).to_torch()
    print(f"test accuracy {(predict(batch).argmax(1) == batch['label']).float().mean():.0%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
