"""Robot frames, as Octo trains on them: a mixture of RLDS datasets, fully shuffled in flat memory.

`python examples/robots.py FOLDER...` reads your datasets; with no folder it writes three.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import feedline as fl

HISTORY, CHUNK = 2, 4
IMAGE, ACTION = "steps/observation/image_0", "steps/action"


def action_statistics(folder: Path, kept: Path) -> np.ndarray:
    """The actions' mean and standard deviation. A file keeps them, so a restart reads no shard."""
    if not kept.exists():
        episodes = fl.load_tfds(folder, steps="arrays", features=[ACTION])
        actions = np.concatenate([episode["steps"]["action"] for episode in episodes])
        fl.Dataset.from_tensors(np.stack([actions.mean(0), actions.std(0)])).save(kept)
    return fl.Dataset.load(kept).get_single_element()


def to_frames(statistics: np.ndarray, episode: dict) -> dict:
    """A row for each step. The images are only references, so repeating them costs nothing."""
    images, actions = episode["steps"]["observation"]["image_0"], episode["steps"]["action"]
    mean, deviation = statistics
    now = np.arange(len(actions))[:, None]
    past, future = now + np.arange(1 - HISTORY, 1), now + np.arange(CHUNK)
    return {
        "images": images[past.clip(min=0)],
        "image_mask": past >= 0,
        "goal": np.repeat(images[-1:], len(images)),
        "actions": ((actions - mean) / (deviation + 1e-8))[future.clip(max=len(actions) - 1)],
        "action_mask": future < len(actions),
    }


def pipeline(datasets: dict, cache: Path, batch=256, rank=0, world_size=1) -> fl.Dataset:
    """This rank's share of each batch. `datasets` has a folder and a weight for each name."""
    sources, shares = {}, {}
    for name, (folder, weight) in datasets.items():
        transform = partial(to_frames, action_statistics(folder, cache / f"{name}-statistics"))
        episodes = fl.load_tfds(
            folder, decode_images="reference", steps="arrays", features=[IMAGE, ACTION]
        )
        frames = episodes.map(transform).unbatch().cache(cache / name)
        sources[name], shares[name] = frames.global_shuffle(seed=0).repeat(), weight
    decode = [fl.Fetch([folder for folder, _ in datasets.values()]), fl.image.Decode()]
    decoded = fl.Dataset.mix(sources, shares).map_fields({"images": decode, "goal": decode})
    return decoded.sharded_batch(batch, rank, world_size).prefetch(fl.AUTOTUNE)


def main(scratch: Path, folders: list[Path]) -> None:
    if not folders:
        import samples

        for folder in (folders := [scratch / name for name in ("kitchen", "desk", "shelf")]):
            samples.write_episodes(folder, 200)
    datasets = {f"{at}-{folder.name}": (folder, 1.0) for at, folder in enumerate(folders)}
    batches = iter(pipeline(datasets, scratch / "cache"))
    for _ in range(50):
        batch = next(batches)
    print({key: f"{value.dtype}{list(value.shape)}" for key, value in batch.items()})
    print(batches.stats())

    restarted = iter(pipeline(datasets, scratch / "cache"))
    restarted.load_state_dict(batches.state_dict())
    print("resumed at the next batch:", (next(restarted)["goal"] == next(batches)["goal"]).all())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), list(map(Path, sys.argv[1:])))
