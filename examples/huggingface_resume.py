"""A tiny GPT-2 is trained twice, once from a checkpoint in mid-epoch, and ends on the same weights.

Run it with `python examples/huggingface_resume.py`. `train` is the part to copy; it also runs under
`torchrun`. Nothing is downloaded.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

import feedline as fl
from feedline.huggingface import Trainer

FEATURES = {"input_ids": fl.FixedLenFeature([16], "int64")}
CONFIG = transformers.GPT2Config(
    vocab_size=64, n_positions=16, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
)


def with_labels(row: dict) -> dict:
    return {**row, "labels": row["input_ids"]}


def train(folder: Path, checkpoint: Path | None = None) -> torch.Tensor:
    arguments = transformers.TrainingArguments(
        str(folder / "run"),
        max_steps=30,  # TFRecords have no length, so the Trainer needs this
        gradient_accumulation_steps=2,
        learning_rate=0.01,
        save_steps=12,
        report_to="none",
        disable_tqdm=True,
    )

    def batches(records: fl.Dataset, remainder: str) -> fl.Dataset:
        rows = records.parse_example(FEATURES).map(with_labels)
        place = arguments.process_index, arguments.world_size
        return rows.sharded_batch(16, *place, remainder).prefetch(fl.AUTOTUNE)

    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(CONFIG)
    trainer = Trainer(
        model,
        arguments,
        train_dataset=batches(fl.TFRecordDataset(folder / "train-*").shuffle(200, seed=0), "drop"),
        eval_dataset=batches(fl.TFRecordDataset(folder / "val-*"), "pad"),
    )
    trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    print(f"The validation loss is {trainer.evaluate()['eval_loss']:.4f}.")
    return model.lm_head.weight


def main() -> None:
    counting = (np.arange(350)[:, None] + np.arange(16)) % CONFIG.vocab_size
    rows = fl.Dataset.from_tensor_slices({"input_ids": counting})
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows.take(300).write_tfrecords(folder / "train", 4, progress=False)
        rows.skip(300).write_tfrecords(folder / "val", 1, progress=False)
        unbroken = train(folder)
        resumed = train(folder, folder / "run" / "checkpoint-12")
    if not torch.equal(resumed, unbroken):
        sys.exit("The weights differ.")
    print("The weights after a resume from step 12 are identical to an unbroken run's.")


if __name__ == "__main__":
    main()
