"""A Lightning run crashes in mid-epoch, resumes from its checkpoint, and ends on the same weights.

Run it with `python examples/lightning_resume.py`. `train` is the part to copy.
"""

import sys
import tempfile
from pathlib import Path

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import feedline as fl
from feedline.lightning import DataModule

FEATURES = {"x": fl.FixedLenFeature([8], "float32"), "y": fl.FixedLenFeature([1], "float32")}
CRASH_AT_STEP = 33


class Regression(lightning.LightningModule):
    def __init__(self, crash_at: int | None) -> None:
        super().__init__()
        self.linear, self.crash_at = torch.nn.Linear(8, 1), crash_at

    def training_step(self, batch: dict) -> torch.Tensor:
        if self.global_step == self.crash_at:
            raise ConnectionError("the machine was taken away")
        return torch.nn.functional.mse_loss(self.linear(batch["x"]), batch["y"])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.01)


def train(files: Path, folder: Path, crash_at: int | None = None) -> torch.Tensor:
    def batches(rank: int, world_size: int) -> fl.Dataset:
        records = fl.TFRecordDataset(files).shuffle(200, seed=0)
        return records.sharded_batch(24, rank, world_size).parse_example(FEATURES).prefetch(2)

    torch.manual_seed(0)
    model, latest = Regression(crash_at), folder / "latest.ckpt"
    saver = ModelCheckpoint(folder, "latest", every_n_train_steps=6)
    trainer = lightning.Trainer(
        max_epochs=3, devices=1, callbacks=[saver], logger=False, enable_progress_bar=False
    )
    trainer.fit(model, DataModule(train=batches), ckpt_path=latest if latest.exists() else None)
    return model.linear.weight


def main() -> None:
    x = np.random.default_rng(0).normal(size=(500, 8)).astype(np.float32)
    rows = fl.Dataset.from_tensor_slices({"x": x, "y": x.sum(axis=1, keepdims=True)})
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows.write_tfrecords(folder / "train", 4, progress=False)
        unbroken = train(folder / "train-*", folder / "unbroken")
        try:
            train(folder / "train-*", folder / "broken", CRASH_AT_STEP)
        except ConnectionError:
            print(f"The run crashed at step {CRASH_AT_STEP}.")
        resumed = train(folder / "train-*", folder / "broken")
    if not torch.equal(resumed, unbroken):
        sys.exit("The weights differ.")
    print("The resumed run's weights are identical to an unbroken run's.")


if __name__ == "__main__":
    main()
