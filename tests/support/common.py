"""What the tests share. Nothing here uses feedline's kernels, so it can check them."""

import itertools
import json
import re
import struct
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
# How long a test waits for an event before it fails.
PATIENCE = 60


def _crc_of_byte(crc):
    for _ in range(8):
        crc = (crc >> 1) ^ (0x82F63B78 if crc & 1 else 0)
    return crc


_CRC_TABLE = [_crc_of_byte(byte) for byte in range(256)]


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = (crc >> 8) ^ _CRC_TABLE[(crc ^ byte) & 255]
    return crc ^ 0xFFFFFFFF


def masked(data):
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def header(length):
    return struct.pack("<Q", length) + masked(struct.pack("<Q", length))


def frame(*records):
    return b"".join(header(len(record)) + record + masked(record) for record in records)


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def write(path, data):
    path.write_bytes(data)
    return str(path)


def fixture_features(io):
    return {
        "label": io.FixedLenFeature([], "int64"),
        "a": io.FixedLenFeature([], "int64"),
        "a_key_of_some_length": io.FixedLenFeature([1], "int64"),
        "b": io.FixedLenFeature([], "float32"),
        "c": io.FixedLenFeature([], "string"),
        "d": io.FixedLenFeature([2, 1], "int64"),
        "score": io.FixedLenFeature([], "float32", default_value=-1.0),
        "absent": io.FixedLenFeature([2], "string", default_value=["x", "y"]),
        "e": io.FixedLenSequenceFeature([2], "float32", allow_missing=True, default_value=9.0),
        "f": io.RaggedFeature("int64"),
        "g": io.VarLenFeature("string"),
    }


def to_plain(value):
    """feedline's or TensorFlow's element as JSON data, with its nesting, dtypes and shapes."""
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    if hasattr(value, "dense_shape"):
        return ["sparse", *map(to_plain, (value.indices, value.values, value.dense_shape))]
    if hasattr(value, "row_splits"):
        return ["ragged", to_plain(value.values), to_plain(value.row_splits)]
    if isinstance(value, tuple):
        return ["tuple", *map(to_plain, value)]
    if hasattr(value, "numpy"):
        value = value.numpy()
    if isinstance(value, bytes):
        return ["bytes", value.hex()]
    if isinstance(value, np.ndarray) and value.dtype == object:
        return ["objects", list(value.shape), [to_plain(item) for item in value.flat]]
    if isinstance(value, np.ndarray | np.generic):
        return [value.dtype.name, list(value.shape), value.tobytes().hex()]
    return [type(value).__name__, repr(value)]


def outcomes(iterable, limit=None, convert=to_plain):
    """What each `next()` gives: an element, or the error that it raises."""
    iterator, results = iter(iterable), []
    for _ in itertools.count() if limit is None else range(limit):
        try:
            element = next(iterator)
        except StopIteration:
            break
        except OSError:
            raise
        except Exception as error:
            results.append(error)
        else:
            results.append(convert(element))
    return results


def summarize(iterable, limit=None):
    """Outcomes that can be compared across runs and folders."""
    return [
        [type(item).__name__, getattr(item, "record", None), getattr(item, "offset", None)]
        + ([] if hasattr(item, "record") else [str(item)])
        if isinstance(item, Exception)
        else item
        for item in outcomes(iterable, limit)
    ]


def values(iterable, limit=None):
    """Outcomes as Python values, with an error's type in its place."""
    results = outcomes(iterable, limit, lambda x: x.tolist() if hasattr(x, "tolist") else x)
    return [type(item) if isinstance(item, Exception) else item for item in results]


def through_json(state):
    return json.loads(json.dumps(state))


def check_every_break(make, make_other=None, stride=1):
    """Breaks a run at every position, resumes in a new pipeline, and does that again soon after."""
    make_other = make_other or make
    iterator, states, expected = iter(make()), [], []
    while True:
        states.append(through_json(iterator.state_dict()))
        if not (step := summarize(iterator, 1)):
            break
        expected += step
    states.append(through_json(iterator.state_dict()))  # after the end has been seen

    for position in [*range(0, len(states), stride), len(states) - 1]:
        first, second = iter(make_other()), iter(make())
        first.load_state_dict(states[position])
        rest = summarize(first, position % 3)
        second.load_state_dict(through_json(first.state_dict()))
        assert rest + summarize(second) == expected[position:], f"second break after {position}"
        assert rest + summarize(first) == expected[position:], f"break at {position}"
    return expected


def examples_in(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def start_python(code, *args):
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, args)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run_python(code, *args):
    with start_python(code, *args) as process:
        try:
            output, errors = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
    assert (process.returncode, errors) == (0, "")
    return output
