"""Runs the `feedline` command, and makes files for it."""

import contextlib
import io
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import flip

import feedline as fl
from feedline.cli import main

COMMANDS = ("inspect", "head", "count", "verify")
# Each of the records of `examples` takes this much of a file.
FRAME_BYTES = 48


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line, parse_constant=_refuse) for line in self.out.splitlines()]

    @property
    def json(self):
        [value] = self.lines
        return value


def _refuse(token):
    raise AssertionError(f"{token} is no JSON")


def run(*arguments, status=0):
    """In this process. Unless `status` is None, the command must end with it."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        found = main(list(map(str, arguments)))
    result = Result(found, out.getvalue(), err.getvalue())
    assert status in (None, found), result
    assert result.err or not found or not arguments, "a failure says why"
    return result


def start(*arguments, env=None, **streams):
    command = [sys.executable, "-m", "feedline", *map(str, arguments)]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    return subprocess.Popen(command, env={**os.environ, **(env or {})}, **streams)


def examples(count, first=0):
    return [fl.serialize_example({"n": n, "text": f"{n:04}"}) for n in range(first, first + count)]


def write_records(path, records, compression=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with fl.TFRecordWriter(path, compression) as writer:
        for record in records:
            writer.write(record)
    return path


def write_shards(prefix="data/train", counts=(4, 3, 5), compression=None):
    return [
        write_records(
            f"{prefix}-{at:05}-of-{len(counts):05}", examples(count, sum(counts[:at])), compression
        )
        for at, count in enumerate(counts)
    ]


def damage(path, at):
    Path(path).write_bytes(flip(Path(path).read_bytes(), at))


def weights():
    random = np.random.default_rng(0)
    return {
        "dense/bias": np.arange(5, dtype="int64"),
        "dense/kernel": random.normal(size=(4, 5)).astype("float32"),
        "step": np.array(7, "int32"),
    }


def snapshot(folder="."):
    """All that is in a folder, with hidden files and empty folders."""
    return {str(path): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}
