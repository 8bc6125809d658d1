"""A training loop that waits to be killed. It resumes from its checkpoint, and keeps that current.

It prints a line of JSON for each element, and `null` at the end.
"""

import json
import logging
import random
import sys
from pathlib import Path

from common import summarize
from pipelines import Pipeline


def save(checkpoint: Path, position: int, state: dict) -> None:
    aside = checkpoint.with_suffix(".tmp")
    aside.write_text(json.dumps([position, state]))
    aside.replace(checkpoint)


def load(checkpoint: Path) -> tuple[int, dict]:
    return json.loads(checkpoint.read_text())


def main() -> None:
    checkpoint, (seed, tuning, most) = Path(sys.argv[1]), map(int, sys.argv[2:])
    logging.getLogger("feedline").setLevel(logging.ERROR)  # the damaged files are meant
    rng = random.Random(tuning)
    position, state = load(checkpoint)
    iterator = iter(Pipeline(checkpoint.parent, seed).build(tuning))
    iterator.load_state_dict(state)
    for _ in range(most):
        [outcome] = summarize(iterator, 1) or [None]
        sys.stdout.write(json.dumps(outcome) + "\n")
        sys.stdout.flush()
        if outcome is None:
            return
        position += 1
        if rng.random() < 0.3:
            save(checkpoint, position, iterator.state_dict())
    sys.stdin.read()


if __name__ == "__main__":
    main()
