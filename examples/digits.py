"""Trains on scikit-learn's digits, is killed in mid-epoch, resumes, and ends on the same weights.

Run it with `python examples/digits.py`. `train` is the part to copy.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import feedline as fl

FEATURES = {
    "pixels": fl.FixedLenFeature([64], "float32"),
    "label": fl.FixedLenFeature([], "int64"),
}
EPOCHS = 10
CHECKPOINT_EVERY = 20
KILL_AT_STEP = 215


def write_records(folder: Path) -> None:
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    shards = np.array_split(order[300:], 4)
    files = {"test": order[:300]} | {f"train-{n}": rows for n, rows in enumerate(shards)}
    for name, rows in files.items():
        with fl.TFRecordWriter(folder / f"{name}.tfrecord") as writer:
            for row in rows:
                example = {"pixels": pixels[row] / 16, "label": labels[row]}
                writer.write(fl.serialize_example(example))


def gradient(weights: np.ndarray, batch: dict[str, np.ndarray]) -> np.ndarray:
    """Of a softmax classifier's loss."""
    scores = np.exp(batch["pixels"] @ weights)
    errors = scores / scores.sum(axis=1, keepdims=True) - np.eye(10)[batch["label"]]
    return batch["pixels"].T @ errors / len(errors)


def train(folder: Path, checkpoint: Path, kill_at: int | None = None) -> np.ndarray:
    dataset = (
        fl.TFRecordDataset(folder / "train-*.tfrecord")
        .shuffle(500, seed=0)
        .batch(32)
        .parse_example(FEATURES)
        .repeat(EPOCHS)
        .prefetch(fl.AUTOTUNE)
    )
    batches = iter(dataset)
    weights, step = np.zeros((64, 10)), 0
    if checkpoint.exists():
        saved = json.loads(checkpoint.read_text())
        weights, step = np.array(saved["weights"]), saved["step"]
        batches.load_state_dict(saved["data"])
        print(f"  resumed after step {step}, from {len(json.dumps(saved['data']))} bytes of state")

    for batch in batches:
        weights -= 0.5 * gradient(weights, batch)
        step += 1
        if step % CHECKPOINT_EVERY == 0:
            saved = {"weights": weights.tolist(), "step": step, "data": batches.state_dict()}
            checkpoint.with_suffix(".tmp").write_text(json.dumps(saved))
            checkpoint.with_suffix(".tmp").replace(checkpoint)
        if step == kill_at:
            print(f"  kill -9 at step {step}", flush=True)
            os.kill(os.getpid(), signal.SIGKILL)

    [test] = fl.TFRecordDataset(folder / "test.tfrecord").batch(1000).parse_example(FEATURES)
    accuracy = np.mean((test["pixels"] @ weights).argmax(axis=1) == test["label"])
    print(f"  {step} steps, test accuracy {accuracy:.1%}")
    return weights


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_records(folder)
        print("An unbroken run:")
        unbroken = train(folder, folder / "unbroken.json")
        print("A run that is killed:", flush=True)
        killed = subprocess.run([sys.executable, __file__, name])
        if killed.returncode != -signal.SIGKILL:
            sys.exit(f"the run ended with {killed.returncode} before it was killed")
        print("The same run, started again:")
        resumed = train(folder, folder / "killed.json")
    if not np.array_equal(unbroken, resumed):
        sys.exit("The final weights differ.")
    print("The final weights are identical, bit for bit.")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        train(Path(sys.argv[1]), Path(sys.argv[1]) / "killed.json", KILL_AT_STEP)
    else:
        main()
