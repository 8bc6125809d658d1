"""What is held in memory does not grow with what has been read."""

import sys

import pytest
from common import run_python

import feedline as fl
from feedline import _kernels

GROWTH = """
    import sys, feedline as fl
    def peak():
        return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024
    records = fl.TFRecordDataset([sys.argv[1]] * 100)
    before = peak()
    for _ in {}:
        pass
    print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "pipeline",
    [
        "records.shuffle(4000).batch(100)",
        "records.batch(2).shuffle(2000)",
        "records.filter(lambda record: int(record) % 250 == 0).batch(1024)",
    ],
)
def test_held_records_do_not_pin_their_neighbours(tmp_path, pipeline):
    with fl.TFRecordWriter(tmp_path / "f") as writer:
        for n in range(2500):
            writer.write(b"%1000d" % n)
    assert int(run_python(GROWTH.format(pipeline), tmp_path / "f")) < 32  # MiB, of 240 read


def test_uneven_elements_are_measured_whole():
    assert 1_000_000 < _kernels.estimate_bytes([b"", {"x": (bytes(1_000_000),)}, b""]) < 1_001_000
