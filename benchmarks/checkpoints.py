"""The rows that write and read a checkpoint. As a script, it has TensorFlow write one to read."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from racing import ENVIRONMENT, command, print_table, race, require
from saving import Job

SPELLINGS = ("op", "threads", "reader")
Shapes = dict[str, tuple[int, ...]]


def transformer() -> Shapes:
    shapes: Shapes = {"embedding": (33_600, 768)}
    blocks = dict.fromkeys(("query", "key", "value", "output"), (768, 768))
    for layer in range(14):
        for name, shape in (blocks | {"up": (768, 3072), "down": (3072, 768)}).items():
            shapes[f"layer_{layer}/{name}/kernel"] = shape
            shapes[f"layer_{layer}/{name}/bias"] = shape[1:]
    return shapes


@dataclass(frozen=True)
class Model:
    shapes: Shapes
    dtype: str = "float32"

    @property
    def megabytes(self) -> float:
        return sum(map(np.prod, self.shapes.values())) * np.dtype(self.dtype).itemsize / 1e6

    def arrays(self) -> dict[str, Any]:
        """Each ends in its own number, modulo 100."""
        arrays, rng = {}, np.random.default_rng(0)
        for number, (name, shape) in enumerate(self.shapes.items()):
            array = arrays[name] = np.empty(shape, self.dtype)
            for start in range(0, array.size, 2**16):  # in parts, to keep the peak at their size
                part = array.reshape(-1)[start : start + 2**16]
                part[:] = 20 * rng.standard_normal(len(part), np.float32)
            array.reshape(-1)[-1] = number % 100
        return arrays

    def check(self, arrays: dict[str, Any]) -> None:
        for number, (name, shape) in enumerate(self.shapes.items()):
            array = np.asarray(arrays[name])
            if (array.shape, array.dtype, array.flat[-1]) != (shape, self.dtype, number % 100):
                sys.exit(f"{name} came back wrong")


@dataclass(frozen=True)
class CheckpointRow:
    model: Model
    format: str
    reads: bool
    must: float = 0
    goal: float = 0
    step: str = ""  # "open", or "each" for reads by name from an open reader, to time only that

    @property
    def spellings(self) -> tuple[str, ...]:
        # In V1, TensorFlow's op takes minutes for the small tensors.
        if self.step or (self.format, self.model) == ("v1", SMALL):
            return SPELLINGS[2:]
        # TensorFlow's reader has no float16 in V1.
        return SPELLINGS[:2] if self.model.dtype == "float16" else SPELLINGS


TRANSFORMER = Model(transformer())
SMALL = Model({f"layer_{number}/bias": (256,) for number in range(10_000)})
ROWS = {
    "v1-write": CheckpointRow(TRANSFORMER, "v1", False, 2, 3),
    "v1-read": CheckpointRow(TRANSFORMER, "v1", True, 1.3, 2),
    "v2-write": CheckpointRow(TRANSFORMER, "v2", False, 1),
    "v2-read": CheckpointRow(TRANSFORMER, "v2", True, 1, 1.5),
    **{
        f"{format}-{'read' if reads else 'write'}-{name}": CheckpointRow(model, format, reads)
        for format, name, model in [
            ("v1", "float16", Model(transformer(), "float16")),
            ("v1", "int8", Model(transformer(), "int8")),
        ]
        for reads in (False, True)
    },
    **{
        f"{format}-{step}-small": CheckpointRow(
            SMALL, format, step != "write", 1, step=step if step in ("open", "each") else ""
        )
        for format in ("v1", "v2")
        for step in ("write", "read", "open", "each")
    },
}


def folder_in(root: Path) -> Path:
    return root / "checkpoints"


def their_write(row: CheckpointRow, path: str) -> Job:
    import tensorflow as tf

    names = tf.constant(list(row.model.shapes))
    whole = tf.constant([""] * len(names))
    arrays = row.model.arrays()
    tensors = [tf.constant(arrays.pop(name)) for name in row.model.shapes]
    if row.format == "v1":
        return lambda: tf.raw_ops.Save(filename=path, tensor_names=names, data=tensors)
    return lambda: tf.raw_ops.SaveV2(
        prefix=path, tensor_names=names, shape_and_slices=whole, tensors=tensors
    )


def their_read(row: CheckpointRow, path: str, spelling: str) -> Callable[[], dict[str, Any]]:
    import tensorflow as tf

    shapes = row.model.shapes

    def by_op(names: list[str]) -> dict[str, Any]:
        tensors = tf.raw_ops.RestoreV2(
            prefix=path,
            tensor_names=names,
            shape_and_slices=[""] * len(names),
            dtypes=[tf.as_dtype(row.model.dtype)] * len(names),
        )
        return dict(zip(names, tensors, strict=True))

    halves: list[list[str]] = [[], []]
    sizes = [0, 0]
    for name in sorted(shapes, key=lambda name: -np.prod(shapes[name])):
        halves[lighter := sizes[1] < sizes[0]].append(name)
        sizes[lighter] += int(np.prod(shapes[name]))

    def on_threads() -> dict[str, Any]:
        with ThreadPoolExecutor(2) as pool:
            first, second = pool.map(by_op, halves)
        return first | second

    def by_reader() -> dict[str, Any]:
        reader = tf.train.load_checkpoint(path)
        return {name: reader.get_tensor(name) for name in shapes}

    return {"op": lambda: by_op(list(shapes)), "threads": on_threads, "reader": by_reader}[spelling]


def prepare_step(row: CheckpointRow, path: str, side: str) -> tuple[Job, Job]:
    if side == "feedline":
        from feedline.checkpoint import open as open_reader
    else:
        import tensorflow as tf

        open_reader = tf.train.load_checkpoint

    def read_each(reader: Any) -> dict[str, Any]:
        read = reader.read if side == "feedline" else reader.get_tensor
        return {name: read(name) for name in row.model.shapes}

    results: list[Any] = []
    if row.step == "open":
        return (
            lambda: results.append(open_reader(path)),
            lambda: row.model.check(read_each(results.pop())),
        )
    reader = open_reader(path)
    return lambda: results.append(read_each(reader)), lambda: row.model.check(results.pop())


def prepare(root: Path, name: str, side: str, spelling: str | None, syncs: bool) -> tuple[Job, Job]:
    """What is timed, and what checks and clears up after each run."""
    from feedline import checkpoint

    row, found = ROWS[name], {}
    if row.reads:
        path = str(folder_in(root) / "theirs")
        if row.step:
            return prepare_step(row, path, side)
        ours = (lambda: dict(checkpoint.open(path))) if spelling else lambda: checkpoint.load(path)
        read = ours if side == "feedline" else their_read(row, path, spelling)
        return lambda: found.update(read()), lambda: (row.model.check(found), found.clear())

    folder = folder_in(root) / f"{side}-{os.getpid()}"
    folder.mkdir(parents=True)
    if not syncs:
        os.fsync = lambda descriptor: None  # TensorFlow never syncs
    if side == "feedline":
        write = partial(checkpoint.save, folder / "c", row.model.arrays(), row.format)
    else:
        write = their_write(row, str(folder / "c"))

    def check_and_clear() -> None:
        size = sum(file.stat().st_size for file in folder.iterdir())
        if size < row.model.megabytes * 1e6 or len(checkpoint.open(folder)) != len(
            row.model.shapes
        ):
            sys.exit(f"only {size} bytes were written")
        shutil.rmtree(folder)
        folder.mkdir()
        os.sync()  # so that no run pays for an earlier one's writes

    return write, check_and_clear


def race_rows(root: Path, names: list[str]) -> None:
    rows = []
    for name in names:
        print(f"racing {name}", file=sys.stderr)
        row, sides = ROWS[name], {"ours": [name, "feedline"]}
        if row.reads:
            subprocess.run(command("checkpoints.py", root, name), env=ENVIRONMENT, check=True)
            sides["other"] = [name, "feedline", "--spelling", "reader"]
            sides |= {f"tf {how}": [name, "tensorflow", "--spelling", how] for how in row.spellings}
        else:
            sides |= {"other": [name, "feedline", "--sync"], "tf": [name, "tensorflow"]}
        try:
            # A virtual machine can hand idle memory back to its host, which then costs twice as
            # much to touch. Without a second run, that would favour whoever follows a quick side.
            results = race(root, sides, streak=2)
        finally:
            shutil.rmtree(folder_in(root), ignore_errors=True)
        ours, other, *theirs = results.values()
        fastest = min(theirs, key=lambda run: run["seconds"])
        ratio, added = fastest["seconds"] / ours["seconds"], ours["peak"] - ours["idle"]
        is_lean = added < 1.05 * row.model.megabytes * row.reads + 32
        rows.append(
            [
                name,
                f"**{ratio:.1f}x**" + require(ratio >= row.must, f"{name}: speed"),
                " / ".join(f"{target:g}" for target in (row.must, row.goal) if target),
                f"{ours['seconds']:.3f} ({ours['cpu']:.2f})",
                f"{other['seconds']:.3f}",
                " / ".join(f"{run['seconds']:.3f}" for run in theirs),
                f"{added:.0f}" + require(is_lean, f"{name}: memory"),
                f"{fastest['peak'] - fastest['idle']:.0f}",
            ]
        )
    print_table(
        "workload | ratio | must / goal | feedline s (CPU s) | with fsync, or one by one | "
        "TensorFlow s: op / on two threads / reader | feedline MB | TensorFlow MB",
        rows,
    )


if __name__ == "__main__":
    folder = folder_in(Path(sys.argv[1]))
    folder.mkdir(parents=True, exist_ok=True)
    their_write(ROWS[sys.argv[2]], str(folder / "theirs"))()
    os.sync()
