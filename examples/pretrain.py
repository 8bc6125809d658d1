"""Language-model pretraining: from corpora in JSON Lines to packed batches, in lanes.

`python examples/pretrain.py` writes two corpora, and resumes on two ranks with other weights.
pretrain_ddp.py trains a model on this pipeline.
"""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import feedline as fl

LANES = 8  # fixed for the whole run, whatever the number of ranks
SHUFFLE_BUFFER = 200  # documents, for each lane and corpus; real corpora need thousands


def byte_tokens(line: bytes) -> np.ndarray:
    """A stand-in for a tokenizer: a document's bytes, and then 256 for its end."""
    return np.array([*json.loads(line)["text"].encode(), 256])


def pipeline(
    folder: Path,
    weights: dict[str, float],
    tokenize: Callable[[bytes], np.ndarray] = byte_tokens,
    length: int = 4096,
    global_batch: int = 32,
    rank: int = 0,
    world_size: int = 1,
    executor: str = "thread",
) -> fl.Dataset:
    """A corpus is the files `name-*` in `folder`. Use "process" if `tokenize` holds the GIL."""

    def lane(index: int) -> fl.Dataset:
        def corpus(name: str) -> fl.Dataset:
            lines = fl.TextLineDataset(folder / f"{name}-*").part(LANES, index, seed=0)
            return lines.repeat().shuffle(SHUFFLE_BUFFER, seed=0).map(tokenize)

        corpora = {name: corpus(name) for name in weights}
        return fl.Dataset.mix(corpora, weights, by=len).pack(length)  # the shares are of tokens

    batches = fl.Dataset.from_lanes(lane, LANES, global_batch, rank, world_size, executor=executor)
    return batches.prefetch(fl.AUTOTUNE)


def main(folder: Path) -> None:
    import samples

    samples.write_corpora(folder, LANES)
    batches = iter(pipeline(folder, {"code": 3, "prose": 1}, length=1024))
    for _ in range(30):
        batch = next(batches)
    print({key: f"{value.dtype}{list(value.shape)}" for key, value in batch.items()})
    print(batches.progress())
    print(batches.stats())

    for rank in range(2):  # each would be a process of its own
        dataset = pipeline(folder, {"code": 1, "prose": 3}, length=1024, rank=rank, world_size=2)
        resumed = iter(dataset)
        resumed.load_state_dict(batches.state_dict(), allow_changes=True)
        print(f"rank {rank} of 2 goes on with {len(next(resumed)['tokens'])} rows of each batch")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name) / "corpora")
