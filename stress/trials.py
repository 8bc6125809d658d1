"""The ways in which the soak breaks off a run. Each must give what an uninterrupted run gave."""

import json
import random
import signal
import subprocess
import sys
from collections import Counter

import consumer
from common import PATIENCE, summarize, through_json
from pipelines import MOST_ELEMENTS, Pipeline

import feedline as fl

CONSUMER = [sys.executable, consumer.__file__]
# Only an error that every `next()` raises again can make a run this long.
ENDLESS = 5 * MOST_ELEMENTS


class Failure(Exception):
    pass


class Trial:
    """One pipeline, with its uninterrupted run. What is done to it is counted in `tally`."""

    def __init__(self, pipeline: Pipeline, tally: Counter) -> None:
        self._pipeline = pipeline
        self._tally = tally
        self._rng = random.Random(f"trial {pipeline.seed}")
        iterator = iter(pipeline.build(self._tuning()))
        self._start = through_json(iterator.state_dict())  # holds the seeds that were drawn
        self._expected = summarize(iterator, ENDLESS)
        self.length = len(self._expected)
        if self.length == ENDLESS:
            raise Failure(
                f"the uninterrupted run does not end; it goes on with {self._expected[-1]}"
            )
        tally["elements"] += self.length

    def restore(self) -> None:
        """Goes on from states, in new iterators and in running ones that have gone past them."""
        self._maybe_remove_caches()
        iterator, position = self._resumed(self._start), 0
        for stop in sorted(self._rng.choices(range(self.length + 1), k=3)):
            self._read(iterator, position, stop - position)
            state, position = through_json(iterator.state_dict()), stop
            self._read(iterator, position, self._rng.randrange(20))
            if self._rng.random() < 0.5:
                iterator.load_state_dict(state)
            else:
                iterator.close()
                iterator = self._resumed(state)
            self._tally["restores"] += 1
        self._read(iterator, position, self.length + 1)

    def abandon(self) -> None:
        """Drops iterators that run side by side. Only the collector can free those in a cycle."""
        iterators = [self._resumed(self._start) for _ in range(2)]
        for iterator in iterators:
            self._read(iterator, 0, self._rng.randint(0, self.length))
            self._tally["abandoned iterators"] += 1
        if self._rng.random() < 0.3:
            iterators.append(iterators)

    def kill(self) -> None:
        """Kills a consumer once or twice, and then lets one run to the end."""
        checkpoint = self._pipeline.folder / "checkpoint.json"
        consumer.save(checkpoint, 0, self._start)
        self._maybe_remove_caches()
        for is_last in [*[False] * self._rng.randint(1, 2), True]:
            position = consumer.load(checkpoint)[0]
            left = self.length - position
            # The signal is sent a little before it would stop, and so finds it at work.
            most = left + 1 if is_last else self._rng.randint(min(1, left), left)
            kill_after = None if is_last else max(min(1, most), most - 20)
            outcomes = self._consume(checkpoint, most, kill_after)
            self._compare(outcomes, position, most if is_last else len(outcomes), "a kill")

    def _consume(self, checkpoint, most: int, kill_after: int | None) -> list:
        arguments = map(str, (checkpoint, self._pipeline.seed, self._tuning(), most))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with subprocess.Popen([*CONSUMER, *arguments], **pipes) as process:
            try:
                output = b"".join(process.stdout.readline() for _ in range(kill_after or 0))
                if kill_after is not None:
                    process.kill()
                    self._tally["kills"] += 1
                # Its workers share the pipe, which therefore ends only when they all have.
                output += process.communicate(timeout=PATIENCE)[0]
            except subprocess.TimeoutExpired:
                raise Failure("a consumer, or a worker of a dead one, did not end") from None
            finally:
                process.kill()
        if process.returncode != (0 if kill_after is None else -signal.SIGKILL):
            raise Failure(f"a consumer ended with status {process.returncode}")
        return [outcome for line in output.split(b"\n")[:-1] if (outcome := json.loads(line))]

    def _resumed(self, state: dict) -> fl.Iterator:
        iterator = iter(self._pipeline.build(self._tuning()))
        iterator.load_state_dict(state)
        return iterator

    def _maybe_remove_caches(self) -> None:
        """A job may go on where no cache has been filled, as on another machine."""
        if self._rng.random() < 0.5:
            self._pipeline.remove_caches()

    def _tuning(self) -> int:
        return self._rng.getrandbits(32)

    def _read(self, iterator: fl.Iterator, position: int, count: int) -> None:
        self._compare(summarize(iterator, count), position, count, "a restore")

    def _compare(self, outcomes: list, position: int, count: int, after: str) -> None:
        expected = self._expected[position : position + count]
        if outcomes != expected:
            pairs = enumerate(zip([*outcomes, "the end"], [*expected, "the end"], strict=False))
            at, (got, wanted) = next((at, pair) for at, pair in pairs if pair[0] != pair[1])
            raise Failure(
                f"after {after} at element {position}, element {position + at} is {got}, where "
                f"the uninterrupted run had {wanted}"
            )
