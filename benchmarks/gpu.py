"""Batches of images, shuffled from memory onto a GPU."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from racing import print_table, race, require

BATCH_SHAPE = (256, 224, 224, 3)
BATCHES = 64
MUST, GOAL = 8, 16


def prepare(args: argparse.Namespace) -> Callable[[], None]:
    import torch

    size, *shape = BATCH_SHAPE
    images = np.empty((1 if args.side == "bare" else BATCHES, size, *shape), np.uint8)
    images[:] = np.arange(size, dtype=np.uint8).reshape(-1, 1, 1, 1)
    images = images.reshape(-1, *shape)
    if args.side == "feedline":
        import feedline as fl

        shuffled = fl.Dataset.from_tensor_slices(images).shuffle(len(images))
        batches = shuffled.batch(size).prefetch_to_device("cuda")
    elif args.side == "torch":
        data, more = (
            torch.utils.data,
            {"persistent_workers": bool(args.workers), "pin_memory": True},
        )
        tensor = torch.from_numpy(images)
        if args.alternative:  # one gather for each batch
            sampler = data.BatchSampler(data.RandomSampler(tensor), size, False)
            batches = data.DataLoader(
                tensor, None, sampler=sampler, num_workers=args.workers, **more
            )
        else:
            batches = data.DataLoader(tensor, size, True, num_workers=args.workers, **more)
    else:
        batches = [torch.from_numpy(images).pin_memory()] * BATCHES

    def run() -> None:
        total = sum(batch.to("cuda", non_blocking=True)[:, -1, -1, -1].sum() for batch in batches)
        if int(total) != BATCHES * sum(range(size)):
            sys.exit("the images are not all there")

    return run


def race_row(root: Path) -> None:
    import torch

    if not torch.cuda.is_available():
        print("\ngpu: not measured, since there is no CUDA device")
        return
    sides = {"ours": ["gpu", "feedline"], "bare": ["gpu", "bare"]}
    for workers in (0, 4, 8, 16):
        sides[f"{workers} workers"] = ["gpu", "torch", "--workers", workers]
        sides[f"{workers} workers, gathering"] = [*sides[f"{workers} workers"], "--alternative"]
    gigabytes = BATCHES * np.prod(BATCH_SHAPE) / 1e9
    rates = {name: gigabytes / run["seconds"] for name, run in race(root, sides).items()}
    ours, bare = rates.pop("ours"), rates.pop("bare")
    best = max(rates, key=rates.get)
    ratio = ours / rates[best]
    row = [
        torch.cuda.get_device_name(),
        f"**{ratio:.1f}x**" + require(ratio >= MUST, "gpu: speed"),
        f"{MUST} / {GOAL}",
        f"{ours:.1f}",
        f"{rates[best]:.1f} ({best})",
        f"{bare:.1f}",
    ]
    print_table(
        "device | ratio | must / goal | feedline GB/s | DataLoader GB/s | bare pinned copy GB/s",
        [row],
    )
