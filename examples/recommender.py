"""A recommender: from click logs in TFRecords to floats and embedding ids, and a model on them.

It needs torch. `python examples/recommender.py` writes some logs, and trains on them.
"""

import tempfile
from pathlib import Path

import feedline as fl
from feedline import strings

FLOATS = [f"float_{number}" for number in range(13)]
HASHED = [f"category_{number}" for number in range(26)]
BUCKETS, UNKNOWN_ITEMS = 1_000_000, 1000
FEATURES = {
    "label": fl.FixedLenFeature([], "int64"),
    **dict.fromkeys(FLOATS, fl.FixedLenFeature([], "float32")),
    **dict.fromkeys([*HASHED, "item"], fl.FixedLenFeature([], "string")),
}


def to_ids(items: list[bytes]) -> dict:
    """The step for each string. Items outside the vocabulary share some buckets after it."""
    hashed = dict.fromkeys(HASHED, strings.HashBucket(BUCKETS))
    return {**hashed, "item": strings.Vocabulary(items, UNKNOWN_ITEMS)}


def pipeline(files, items: list[bytes], batch: int = 8192) -> fl.Dataset:
    return (
        fl.TFRecordDataset(files)
        .shuffle(10_000, seed=0)
        .batch(batch)
        .parse_example(FEATURES)
        .map_fields(to_ids(items))
        .prefetch(fl.AUTOTUNE)
    )


def main(folder: Path) -> None:
    import samples
    import torch
    from torch import nn

    samples.write_clicks(folder / "clicks.tfrecord", 20_000)
    items = [b"item-%d" % number for number in range(150)]
    batches = pipeline(folder / "clicks.tfrecord", items, batch=512).to_torch()

    torch.manual_seed(0)
    categories, dense = nn.EmbeddingBag(BUCKETS, 1), nn.Linear(len(FLOATS), 1)
    item = nn.Embedding(len(items) + UNKNOWN_ITEMS, 1)
    optimizer = torch.optim.Adam(nn.ModuleList([categories, dense, item]).parameters(), 0.1)
    for epoch in (1, 2, 3):
        for batch in batches:
            floats = torch.stack([batch[key] for key in FLOATS], 1).log1p()
            ids = torch.stack([batch[key] for key in HASHED], 1)
            scores = (dense(floats) + categories(ids) + item(batch["item"]))[:, 0]
            loss = nn.functional.binary_cross_entropy_with_logits(scores, batch["label"].float())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.2f}")
    print(batches.stats())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
