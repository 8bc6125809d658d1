"""A DDP run on two ranks is killed, and goes on with three, through the same global batches.

Run it with `python examples/torch_ddp.py`. `train` is the part to copy; under `torchrun`, call
`init_process_group()` with no address or rank.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import feedline as fl

FEATURES = {
    "id": fl.FixedLenFeature([], "int64"),
    "x": fl.FixedLenFeature([8], "float32"),
    "y": fl.FixedLenFeature([1], "float32"),
}
GLOBAL_BATCH = 24
EPOCHS = 3
CHECKPOINT_EVERY = 10
KILL_AT_STEP = 33


def pipeline(folder: Path, **place: int) -> fl.Dataset:
    return (
        fl.TFRecordDataset(folder / "train-*")
        .global_shuffle(seed=0)
        .sharded_batch(GLOBAL_BATCH, **place)  # by default, torch.distributed's rank and size
        .parse_example(FEATURES)
        .prefetch(fl.AUTOTUNE)
    )


def train(folder: Path, kill_at: int) -> None:
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    batches, step, first_epoch = pipeline(folder).to_torch(), 0, 0
    if (checkpoint := folder / "checkpoint.pt").exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        batches.load_state_dict(saved["data"])  # rank 0's state, on every rank
        step, first_epoch = saved["step"], saved["epoch"]

    for epoch in range(first_epoch, EPOCHS):
        batches.set_epoch(epoch)
        for batch in batches:
            loss = torch.nn.functional.mse_loss(model(batch["x"]), batch["y"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            report(step, batch["id"], loss.item())
            if step % CHECKPOINT_EVERY == 0 and dist.get_rank() == 0:
                saved = {"model": model.state_dict(), "data": batches.state_dict()}
                torch.save(saved | {"step": step, "epoch": epoch}, folder / "new.pt")
                os.replace(folder / "new.pt", checkpoint)
            if step == kill_at:
                dist.barrier()
                os.kill(os.getpid(), signal.SIGKILL)


def report(step: int, ids: torch.Tensor, loss: float) -> None:
    parts = [torch.empty_like(ids) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, ids)
    if dist.get_rank() == 0:
        print(
            json.dumps({"step": step, "ids": torch.cat(parts).tolist(), "loss": loss}), flush=True
        )


def launch(folder: Path, world_size: int, kill_at: int = 0) -> list[dict]:
    """Runs the ranks, which talk over loopback. Returns rank 0's reports."""
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    ranks = [
        subprocess.Popen(
            [sys.executable, __file__, *map(str, (folder, rank, world_size, kill_at))],
            env=os.environ | loopback,
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(world_size)
    ]
    outputs = [rank.communicate()[0] for rank in ranks]
    if any(rank.returncode for rank in ranks) != bool(kill_at):
        sys.exit(f"the ranks ended with {[rank.returncode for rank in ranks]}")
    steps = [json.loads(line) for line in outputs[0].splitlines() if line.startswith("{")]
    first, last = steps[0], steps[-1]
    print(
        f"{world_size} ranks: steps {first['step']} to {last['step']}, "
        f"loss {first['loss']:.4f} to {last['loss']:.4f}{', then kill -9' if kill_at else ''}"
    )
    return steps


def main() -> None:
    x = np.random.default_rng(0).normal(size=(500, 8)).astype(np.float32)
    rows = {"id": np.arange(len(x)), "x": x, "y": x.sum(axis=1, keepdims=True)}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fl.Dataset.from_tensor_slices(rows).write_tfrecords(folder / "train", 4, progress=False)
        steps = launch(folder, 2, KILL_AT_STEP) + launch(folder, 3)
        whole = pipeline(folder, rank=0, world_size=1)
        unbroken = [batch["id"].tolist() for _ in range(EPOCHS) for batch in whole]
    if {each["step"] for each in steps} != set(range(1, len(unbroken) + 1)):
        sys.exit("Steps are missing.")
    if any(each["ids"] != unbroken[each["step"] - 1] for each in steps):
        sys.exit("The global batches differ.")
    print(f"All {len(unbroken)} global batches are those of an unbroken run on one rank.")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        path, (rank, size, kill) = Path(sys.argv[1]), map(int, sys.argv[2:])
        dist.init_process_group("gloo", f"file://{path}/group-{size}", rank=rank, world_size=size)
        train(path, kill)
        dist.destroy_process_group()
