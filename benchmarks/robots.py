"""Octo's pipeline on three RLDS datasets: examples/robots.py, and the same in tf.data.

Run as a script, it measures one thing in a fresh process, and prints that as JSON.
"""

import argparse
import itertools
import json
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import images
import numpy as np
from racing import ask, example, peak_megabytes, print_table, require

ROW, BATCH, STEPS = "robots", 256, 200
# Each dataset's episodes, which have 50 frames on average, and its weight in the mixture.
DATASETS = {"kitchen": (10_000, 0.5), "desk": (6_000, 0.3), "shelf": (4_000, 0.2)}
SIZES = {"all": 1, "a tenth": 10}
SHUFFLE_BUFFER = 250_000  # tf.data's; feedline shuffles all the frames
RESTORED_STEPS = (10, 2_000, 100_000)  # the last is in the 26th epoch


def write_missing(root: Path) -> None:
    rng, jpegs = np.random.default_rng(0), []
    for size, divisor in SIZES.items():
        for name, (episodes, _) in DATASETS.items():
            if not ((folder := root / ROW / size / name) / "dataset_info.json").exists():
                crops = itertools.islice(images.crops(rng, 64, 64), 2000)
                jpegs = jpegs or [images.as_jpeg(rng, crop) for crop in crops]
                shutil.rmtree(folder, ignore_errors=True)
                example("samples").write_episodes(folder, episodes // divisor, jpegs)


def feedline_frames(folder: Path, rank: int = 0, world_size: int = 1) -> Any:
    datasets = {name: (folder / name, weight) for name, (_, weight) in DATASETS.items()}
    return example("robots").pipeline(datasets, folder / "cache", BATCH, rank, world_size)


def tensorflow_frames(episodes: Any, mean: Any, deviation: Any) -> Any:
    """Serialized episodes as frames, whose images are still JPEGs."""
    import tensorflow as tf

    features = {
        "steps/observation/image_0": tf.io.FixedLenSequenceFeature([], tf.string, True),
        "steps/action": tf.io.FixedLenSequenceFeature([7], tf.float32, True),
    }

    def to_frames(record: Any) -> dict[str, Any]:
        episode = tf.io.parse_single_example(record, features)
        files, actions = (episode[key] for key in features)
        steps = tf.shape(actions)[0]
        now = tf.range(steps)[:, None]
        past, future = now + tf.range(-1, 1), now + tf.range(4)
        return {
            "images": tf.gather(files, tf.maximum(past, 0)),
            "image_mask": past >= 0,
            "goal": tf.fill([steps], files[-1]),
            "actions": tf.gather((actions - mean) / deviation, tf.minimum(future, steps - 1)),
            "action_mask": future < steps,
        }

    return episodes.map(to_frames, tf.data.AUTOTUNE).unbatch()


def tensorflow_batches(folder: Path) -> Iterator[dict[str, Any]]:
    import tensorflow as tf

    def decode(frame: dict[str, Any]) -> dict[str, Any]:
        """With one operation for each image, which is faster than `tf.map_fn`."""
        history = [tf.io.decode_jpeg(each, 3) for each in tf.unstack(frame["images"], 2)]
        return {**frame, "images": tf.stack(history), "goal": tf.io.decode_jpeg(frame["goal"], 3)}

    sources = []
    for name in DATASETS:
        paths = sorted(map(str, (folder / name).glob("*.tfrecord-*")))
        sources.append(tensorflow_frames(tf.data.TFRecordDataset(paths).repeat(), 0.5, 0.1))
    weights = [weight for _, weight in DATASETS.values()]
    frames = tf.data.Dataset.sample_from_datasets(sources, weights, 0).shuffle(SHUFFLE_BUFFER, 0)
    batches = frames.map(decode, tf.data.AUTOTUNE).batch(BATCH).prefetch(tf.data.AUTOTUNE)
    return batches.as_numpy_iterator()


def consume(batches: Iterator[dict[str, Any]], steps: int = STEPS, rows: int = BATCH) -> None:
    wanted = {"images": (2, 64, 64, 3), "goal": (64, 64, 3), "actions": (4, 7)}
    for _ in range(steps):
        batch = next(batches)
        if any(batch[key].shape != (rows, *shape) for key, shape in wanted.items()):
            sys.exit(f"got the shapes {[value.shape for value in batch.values()]}")
    if not 0.8 < batch["actions"].std() < 1.2 or batch["goal"].std() < 10:
        sys.exit("the actions are not normalised, or the images are blank")


def prepare(args: argparse.Namespace) -> Callable[[], None]:
    """The warm-up fills feedline's cache and tf.data's shuffle buffer."""
    folder = args.root / ROW / "all"
    is_ours = args.side == "feedline"
    batches = iter(feedline_frames(folder)) if is_ours else tensorflow_batches(folder)
    return lambda: consume(batches)


def first_run(folder: Path) -> dict[str, float]:
    """A run that finds the actions' statistics and fills the cache."""
    shutil.rmtree(folder / "cache", ignore_errors=True)
    start = time.perf_counter()
    next(batches := iter(feedline_frames(folder)))
    seconds = time.perf_counter() - start
    consume(batches, 5 * STEPS)
    cache = sum(path.stat().st_size for path in (folder / "cache").rglob("*")) / 1e6
    return {"seconds": seconds, "peak": peak_megabytes(), "cache": cache}


def state_at(folder: Path, step: str) -> Any:
    batches = iter(feedline_frames(folder))
    batches.skip(int(step))
    next(batches)
    return batches.state_dict()


def restore(folder: Path, state: str) -> float:
    """From building the pipeline to its first batch."""
    example("robots")
    start = time.perf_counter()
    batches = iter(feedline_frames(folder))
    batches.load_state_dict(json.loads(state))
    next(batches)
    return time.perf_counter() - start


def bytes_read(folder: Path, world_size: str) -> int:
    """All that the last rank reads for some steps: images, the cache, and its offsets."""

    def so_far() -> int:
        return int(Path("/proc/self/io").read_text().split()[1])

    ranks = int(world_size)
    dataset, before = feedline_frames(folder, ranks - 1, ranks), so_far()
    consume(iter(dataset), 10 * STEPS, BATCH // ranks)
    return so_far() - before


def measure(root: Path) -> None:
    write_missing(root)
    whole, tenth = (ask("robots.py", "first_run", root / ROW / size) for size in SIZES)
    folder = root / ROW / "all"
    states = [json.dumps(ask("robots.py", "state_at", folder, step)) for step in RESTORED_STEPS]
    restores = [ask("robots.py", "restore", folder, state) for state in states]
    is_flat = whole["peak"] < min(1000, 1.25 * tenth["peak"])
    rows = [
        [
            "peak MB: all / a tenth (must: under 1,000, and about the same)",
            f"{whole['peak']:.0f} / {tenth['peak']:.0f}{require(is_flat, 'robots: memory')}",
        ],
        ["s to the first batch, filling the cache", f"{whole['seconds']:.1f}"],
        ["MB in the cache", f"{whole['cache']:.0f}"],
        [
            f"s for a restore at the steps {RESTORED_STEPS} (must: 1)",
            " / ".join(f"{each:.2f}" for each in restores)
            + require(max(restores) < 1, "robots: restore"),
        ],
        ["state bytes", str(max(map(len, states)))],
    ]
    if sys.platform == "linux":
        one, eighth = (ask("robots.py", "bytes_read", folder, ranks) for ranks in (1, 8))
        share = 8 * eighth / one
        missed = require(share <= 1.1, "robots: bytes read")
        rows.append(["bytes read by one rank of 8, times 8 (must: 1.1)", f"{share:.2f}{missed}"])
    print_table("a million robot frames | result", rows)


if __name__ == "__main__":
    measures = {each.__name__: each for each in (first_run, state_at, restore, bytes_read)}
    print(json.dumps(measures[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])))
