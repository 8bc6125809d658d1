"""Pretrains a tiny language model on the pipeline of pretrain.py, on any number of ranks.

    torchrun --nproc-per-node 2 examples/pretrain_ddp.py --steps 100
    python examples/pretrain_ddp.py --steps 200 --weights '{"code": 1, "prose": 3}'

The second run goes on from the first one's checkpoint, on one rank and with other weights. No
document is repeated or lost. The corpora are Python's own library and manual, so nothing is
downloaded. They and the checkpoint are kept in `--folder`.
"""

import argparse
import json
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from pretrain import LANES, byte_tokens, pipeline
from samples import write_corpora
from torch import nn

import feedline as fl

GLOBAL_BATCH = 24
LENGTH = 64
WIDTH = 64
CHECKPOINT_EVERY = 20


def load_tokenizer(path: str | None) -> tuple[Callable[[bytes], np.ndarray], int]:
    """A function from a line to its tokens, and the token that ends a document."""
    if path is None:
        return byte_tokens, 256
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(path)
    end = tokenizer.get_vocab_size()
    return lambda line: np.array([*tokenizer.encode(json.loads(line)["text"]).ids, end]), end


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
        write_corpora(folder / "corpora", LANES)
    if world_size > 1:
        dist.barrier()
    tokenize, end = load_tokenizer(tokenizer)
    dataset = pipeline(
        folder / "corpora", weights, tokenize, LENGTH, GLOBAL_BATCH, rank, world_size
    )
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
