"""Text to packed batches on one rank, beside Grain and beside the tokenizer alone.

Two corpora of JSON Lines, made of Python's own library, are mixed, tokenised for GPT-2 and packed.
"""

import argparse
import functools
import itertools
import json
import multiprocessing
import os
import random
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import peers
from racing import example, print_table, race, require

# A run is long, since each side works a few batches ahead while the others have their turns.
ROW, LENGTH, BATCH, LANES, STEPS = "text", 4096, 32, 8, 96
WEIGHTS = {"prose": 0.7, "code": 0.3}
WORKERS = 2


def documents(name: str) -> list[str]:
    """Pieces of the library's source or of its docstrings, with log-normal lengths."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = "".join(file.read_text(errors="replace") for file in files)
    if name == "prose":
        text = " ".join(" ".join(re.findall(r'"""(.*?)"""', text, re.DOTALL)).split())
    rng, pieces = random.Random(0), []
    for _ in range(4000):
        start = rng.randrange(len(text))
        pieces.append(text[start : start + 1 + int(rng.lognormvariate(7.5, 1))])
    return pieces


def write_corpora(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in WEIGHTS:
        lines = [json.dumps({"text": text}) + "\n" for text in documents(name)]
        for number in range(LANES):
            (folder / f"{name}-{number}.jsonl").write_text("".join(lines[number::LANES]))


@functools.cache
def tokenizer() -> Any:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # each side brings its own threads or processes
    from tokenizers import Tokenizer

    return Tokenizer.from_pretrained("openai-community/gpt2")


def tokenize(line: bytes) -> np.ndarray:
    """Through the batch call, which releases the GIL and computes no offsets."""
    [encoding] = tokenizer().encode_batch_fast([json.loads(line)["text"]])
    return np.array(encoding.ids, np.int32)


def lines_of(folder: Path, name: str) -> list[bytes]:
    files = sorted(folder.glob(f"{name}-*"))
    return [line for file in files for line in file.read_bytes().splitlines()]


def feedline_batches(folder: Path, workers: int) -> Iterator[np.ndarray]:
    executor = "process" if workers else "thread"
    pipeline = example("pretrain").pipeline
    batches = pipeline(folder, WEIGHTS, tokenize, LENGTH, BATCH, executor=executor)
    return (batch["tokens"] for batch in batches)


def named_tokens(line: bytes) -> dict[str, np.ndarray]:
    return {"tokens": tokenize(line)}


def grain_batches(folder: Path, workers: int) -> Iterator[np.ndarray]:
    """Grain has no reader of lines, so it gets them in memory."""
    import grain

    corpora = {name: lines_of(folder, name) for name in WEIGHTS}
    # It mixes by documents, so these weights give it the same shares of the tokens.
    weights = [WEIGHTS[name] * len(lines) / count_tokens(lines) for name, lines in corpora.items()]
    sources = [grain.MapDataset.source(lines).shuffle(0).repeat() for lines in corpora.values()]
    mixed = grain.MapDataset.mix(sources, weights)
    threads = 0 if workers else WORKERS
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=16 * threads)
    tokens = mixed.map(named_tokens).to_iter_dataset(options)
    rows = grain.experimental.ConcatThenSplitIterDataset(tokens, length_struct={"tokens": LENGTH})
    batches = rows.batch(BATCH)
    return (batch["tokens"] for batch in peers.in_grain_workers(batches, workers))


def count_tokens(lines: list[bytes]) -> int:
    return sum(len(tokenize(line)) for line in lines)


def bare_run(folder: Path) -> Callable[[], None]:
    """Only the calls of `tokenize`, for as many tokens of each corpus, in two forks."""
    lines = []
    for name, weight in WEIGHTS.items():
        left = weight * STEPS * BATCH * LENGTH
        for line in itertools.cycle(lines_of(folder, name)):
            if (left := left - len(tokenize(line))) < 0:
                break
            lines.append(line)
    pool = ProcessPoolExecutor(WORKERS, multiprocessing.get_context("fork"))
    return lambda: list(pool.map(count_tokens, [lines[at::32] for at in range(32)]))


def prepare(args: argparse.Namespace) -> Callable[[], None]:
    folder = args.root / ROW
    if args.side == "bare":
        return bare_run(folder)
    batches = (grain_batches if args.side == "grain" else feedline_batches)(folder, args.workers)

    def run() -> None:
        shapes = [batch.shape for batch in itertools.islice(batches, STEPS)]
        if shapes != [(BATCH, LENGTH)] * STEPS:
            sys.exit(f"got batches of the shapes {shapes}")

    return run


def race_row(root: Path) -> None:
    write_corpora(root / ROW)
    sides = {
        f"{side} {workers}": [ROW, side, "--workers", workers]
        for side in ("feedline", "grain")
        for workers in (0, WORKERS)
    }
    results = race(root, {**sides, "bare": [ROW, "bare"]}, repeats=3)
    *times, bare = (run["seconds"] for run in results.values())
    ours, theirs = min(times[:2]), min(times[2:])
    missed = require(theirs / ours >= 1.5 or bare / ours >= 0.85, "text: speed")
    row = [ROW, f"**{theirs / ours:.2f}x**", f"**{bare / ours:.0%}**{missed}"]
    row += [" / ".join(f"{each:.2f}" for each in pair) for pair in (times[:2], times[2:])]
    print_table(
        "workload | to Grain (must: 1.5, or) | of the bare tokenizer's rate (must: 85%) | "
        "feedline s: threads / processes | Grain s: threads / processes | bare s",
        [[*row, f"{bare:.2f}"]],
    )
