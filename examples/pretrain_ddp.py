"""Pretrains a tiny language model on a mixture of two corpora, with lanes.

    torchrun --nproc-per-node 2 examples/pretrain.py --steps 100
    python examples/pretrain.py --steps 200 --weights '{"code": 1, "prose": 3}'

The second run goes on from the first one's checkpoint, on one rank and with other weights. No
document is repeated or lost. The corpora are Python's own library and manual, so nothing is
downloaded. They and the checkpoint are kept in `--folder`.
"""

import argparse
import gzip
import json
import os
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

import feedline as fl

LANES = 8  # fixed for the whole run, whatever the number of ranks
GLOBAL_BATCH = 24
SHUFFLE_BUFFER = 50  # documents, for each lane and corpus; real corpora need thousands
LENGTH = 64
WIDTH = 64
CHECKPOINT_EVERY = 20


def write_corpora(folder: Path) -> None:
    """Writes each corpus as compressed JSON Lines, with a file for each lane."""
    modules = sorted(Path(argparse.__file__).parent.glob("*.py"))[:40]
    texts = {"code": [path.read_text("utf-8") for path in modules], "prose": topics.values()}
    (unfinished := folder.with_suffix(".new")).mkdir(parents=True, exist_ok=True)
    for name, own in texts.items():
        documents = [paragraph for text in own for paragraph in text.split("\n\n")]
        for index in range(LANES):
            with gzip.open(unfinished / f"{name}-{index}.jsonl.gz", "wt") as file:
                file.writelines(json.dumps({"text": d}) + "\n" for d in documents[index::LANES])
    unfinished.rename(folder)


def load_tokenizer(path: str | None) -> tuple[Callable[[str], list[int]], int]:
    """A function from text to tokens, and how many different tokens there are."""
    if path is None:
        return lambda text: list(text.encode()), 256
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(path)
    return lambda text: tokenizer.encode(text).ids, tokenizer.get_vocab_size()


def pipeline(folder: Path, weights: dict, encode: Callable, end: int, **place: int) -> fl.Dataset:
    def tokenize(line: bytes) -> np.ndarray:
        return np.array([*encode(json.loads(line)["text"]), end])

    def lane(index: int) -> fl.Dataset:
        def corpus(name: str) -> fl.Dataset:
            lines = fl.TextLineDataset(folder / f"{name}-*.jsonl.gz").part(LANES, index, seed=0)
            return lines.repeat().shuffle(SHUFFLE_BUFFER, seed=0).map(tokenize)

        corpora = {name: corpus(name) for name in weights}
        return fl.Dataset.mix(corpora, weights, by=len).pack(LENGTH)  # the shares are of tokens

    return fl.Dataset.from_lanes(lane, LANES, GLOBAL_BATCH, **place).prefetch(2)


class Model(nn.Module):
    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 1, 4 * WIDTH, 0.0, batch_first=True)
        self.head = nn.Linear(WIDTH, vocabulary)

    def forward(self, tokens: torch.Tensor, segment_ids: torch.Tensor, positions: torch.Tensor):
        """The loss. A token sees, and is predicted from, only the earlier ones of its document."""
        visible = (segment_ids[:, :, None] == segment_ids[:, None, :]).tril()
        logits = self.head(self.layer(self.tokens(tokens) + self.positions(positions), ~visible))
        follows = segment_ids[:, 1:] == segment_ids[:, :-1]
        return nn.functional.cross_entropy(logits[:, :-1][follows], tokens[:, 1:][follows])


def train(folder: Path, steps: int, weights: dict, tokenizer: str | None) -> None:
    rank, world_size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    if rank == 0 and not (folder / "corpora").exists():
        write_corpora(folder / "corpora")
    if world_size > 1:
        dist.barrier()
    encode, end = load_tokenizer(tokenizer)
    dataset = pipeline(folder / "corpora", weights, encode, end, rank=rank, world_size=world_size)
    batches, first = dataset.to_torch(), 0

    torch.manual_seed(0)
    model = Model(end + 1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    if (checkpoint := folder / "checkpoint.pt").exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        batches.load_state_dict(saved["data"], allow_changes=True)  # each rank takes its lanes
        first = saved["step"]
        if rank == 0:
            print(f"resumed after step {first} on {world_size} rank(s), with the weights {weights}")
    parallel = nn.parallel.DistributedDataParallel(model) if world_size > 1 else model

    for step, batch in zip(range(first + 1, steps + 1), batches, strict=False):
        loss = parallel(**batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % CHECKPOINT_EVERY and step < steps:
            continue
        states = [batches.state_dict()] * world_size
        if world_size > 1:
            dist.all_gather_object(states, states[rank])
        if rank == 0:
            data = fl.merge_states(states)
            saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save({**saved, "data": data, "step": step}, folder / "new.pt")
            os.replace(folder / "new.pt", checkpoint)
            print(f"step {step}, loss {loss.item():.2f}: {batches.progress(data)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Pretrains a tiny language model.")
    parser.add_argument("--folder", type=Path, default="pretraining")
    parser.add_argument("--steps", type=int, default=100, help="the step to train up to")
    parser.add_argument("--weights", type=json.loads, default={"code": 3, "prose": 1})
    parser.add_argument("--tokenizer", help="a tokenizer.json; by default, tokens are bytes")
    arguments = parser.parse_args()
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    train(**vars(arguments))
    if dist.is_initialized():
        dist.destroy_process_group()
